"""How much of a wait for data leaves the GPU idle, found without ever waiting for the GPU.

A step only queues its work, so the loop may wait for a batch while the GPU is still busy. An event goes into the queue
before the wait and another after it. The GPU reaches the first when it has run out of work, so the time between the
two is what it stood idle. They are read some batches later, once the GPU has passed both.
"""

import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")
Event: TypeAlias = Any  # torch.cuda's

MOST_UNREAD = 256  # waits. A GPU that is so far behind has not been idle, and they must not pile up
SEARCH_SECONDS = 1.0  # between looks for the GPU in use, once CUDA is there and none has memory


class IdleClock(Generic[T]):
    """Call `begin` and `end` round each wait. `finished` gives them back in order, each with its idle seconds."""

    def __init__(self) -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream: Any = None
        self._search_at = 0.0
        self._before: Event | None = None
        self._unread: deque[tuple[T, float, Event | None, Event | None]] = deque()

    def begin(self) -> None:
        self._before = self._event()

    def end(self, wait: T, seconds: float) -> None:
        self._unread.append((wait, seconds, self._before, self._event() if self._before else None))

    def finished(self) -> Iterator[tuple[T, float]]:
        """With no GPU at work, all of a wait is idle."""
        while self._unread:
            wait, seconds, before, after = self._unread[0]
            if before and after:
                if not self._cuda.is_current_stream_capturing() and after.query():
                    seconds = min(seconds, before.elapsed_time(after) / 1000)
                elif len(self._unread) > MOST_UNREAD:
                    seconds = 0.0
                else:
                    return
            self._unread.popleft()
            yield wait, seconds

    def _event(self) -> Event | None:
        """None also while a CUDA graph is captured, which an event of ours would spoil."""
        if self._stream is None and self._cuda.is_initialized() and time.monotonic() >= self._search_at:
            self._find_stream()
        if self._stream is None or self._cuda.is_current_stream_capturing():
            return None
        event = self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def _find_stream(self) -> None:
        """Of the GPU that has the model. The current one may be unused, and an event would set up a context there.

        It is the default stream, as a prefetcher asks for its batches on a stream of its own, which is mostly idle.
        """
        self._search_at = time.monotonic() + SEARCH_SECONDS
        reserved = {device: self._cuda.memory_reserved(device) for device in range(self._cuda.device_count())}
        if any(reserved.values()):
            self._stream = self._cuda.default_stream(max(reserved, key=reserved.__getitem__))
