"""A seekable stream over anything that can fetch a range of bytes."""

import io
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from dsexplore.base.units import KIB, MIB

FIRST_BYTES = 128 * KIB
SCATTERED_BYTES = 4 * KIB
MOST_AHEAD_BYTES = 8 * MIB
KEPT_BYTES, KEPT_RANGES = 32 * MIB, 256  # sniffing, reading and counting go over the same start of a file

_kept: OrderedDict[tuple[str, int], bytes] = OrderedDict()
_lock = threading.Lock()


def _recall(identity: str, position: int) -> tuple[int, bytes] | None:
    with _lock:
        for (owner, start), data in reversed(_kept.items()):
            if owner == identity and start <= position < start + len(data):
                return start, data
    return None


def _keep(identity: str, start: int, data: bytes) -> None:
    with _lock:
        _kept[identity, start] = data
        while len(_kept) > KEPT_RANGES or sum(map(len, _kept.values())) > KEPT_BYTES:
            _kept.popitem(last=False)


class RangeStream(io.RawIOBase):
    """It reads ahead by half of what it has gone through, so a preview fetches little and a whole pass fetches fast.

    `fetch(start, size)` gives fewer bytes only at the end. Without a `size`, a seek has to fetch to find the end.
    """

    def __init__(self, identity: str, size: int | None, fetch: Callable[[int, int], bytes], scattered: bool) -> None:
        self._identity = identity
        self._size = size
        self._fetch = fetch
        self._scattered = scattered
        self._position = self._start = self._streak = 0
        self._data = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0, /) -> int:
        while whence == io.SEEK_END and self._size is None:
            self._load(self._start + len(self._data), MOST_AHEAD_BYTES)
        self._position = max(0, offset + (0, self._position, self._size or 0)[whence])
        if self._size is None and self._position and not self._load(self._position - 1, 1):
            return self._position - 1
        return self._position

    def _load(self, position: int, wanted: int) -> bool:
        """Have the byte at `position` in hand, if there is one."""
        end = self._start + len(self._data)
        if self._start <= position < end:
            return True
        if self._size is not None and position >= self._size:
            return False
        if not (found := _recall(self._identity, position)):
            self._streak = self._streak + len(self._data) if 0 <= position - end < MIB else 0
            ahead = SCATTERED_BYTES if self._scattered else min(MOST_AHEAD_BYTES, FIRST_BYTES + self._streak // 2)
            size = max(min(wanted, 4 * MOST_AHEAD_BYTES), ahead)
            size = size if self._size is None else min(size, self._size - position)
            found = position, self._fetch(position, size)
            if not found[1]:
                self._size = position if self._size is None else self._size
                return False
            _keep(self._identity, *found)
        self._start, self._data = found
        return True

    def read(self, size: int = -1, /) -> bytes:
        parts = []
        left = size if size >= 0 else 2**62
        while left and self._load(self._position, left):
            at = self._position - self._start
            parts.append(self._data[at : at + left])
            self._position = self._position + len(parts[-1])
            left = left - len(parts[-1])
        return b"".join(parts)

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
