"""A seekable stream over anything that can fetch a range of bytes.

fsspec's caches need the file's size, which a pipe lacks, and have one block size, which suits a preview or a pass but
not both. For a tar of 100 MB, a page takes 1.1 MB here and a pass 22 requests. Its `readahead` takes 92 requests for
the pass with blocks of 1 MiB, and 4.2 MB for the page with blocks of 4 MiB. `blockcache` and `bytes` do no better.
"""

import io
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

from dsexplore.base.units import KIB, MIB

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

FIRST_BYTES = 128 * KIB
SCATTERED_BYTES = 4 * KIB
MOST_AHEAD_BYTES = 8 * MIB
KEPT_BYTES = 32 * MIB  # sniffing, reading and counting go over the same start of a file
KEPT_RANGES = 256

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
        self._position = 0
        self._data = b""  # the range in hand
        self._start = 0  # of that range
        self._streak = 0  # the bytes that were fetched before it, with no far seek between

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0, /) -> int:
        while whence == io.SEEK_END and self._size is None:
            self._load(self._start + len(self._data), MOST_AHEAD_BYTES)
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += self._size or 0
        self._position = max(0, offset)
        if self._size is None and self._position and not self._load(self._position - 1, 1):
            return self._position - 1
        return self._position

    def _load(self, position: int, wanted: int) -> bool:
        """Have the byte at `position` in hand, if there is one."""
        if self._start <= position < self._start + len(self._data):
            return True
        if self._size is not None and position >= self._size:
            return False
        if kept := _recall(self._identity, position):
            self._start, self._data = kept
            return True
        data = self._fetch(position, self._next_size(position, wanted))
        if not data:
            if self._size is None:
                self._size = position
            return False
        _keep(self._identity, position, data)
        self._start = position
        self._data = data
        return True

    def _next_size(self, position: int, wanted: int) -> int:
        """How much to fetch now. It also notes whether the reading goes on from the range in hand."""
        gap = position - self._start - len(self._data)
        self._streak = self._streak + len(self._data) if 0 <= gap < MIB else 0
        ahead = SCATTERED_BYTES if self._scattered else min(MOST_AHEAD_BYTES, FIRST_BYTES + self._streak // 2)
        size = max(min(wanted, 4 * MOST_AHEAD_BYTES), ahead)
        return size if self._size is None else min(size, self._size - position)

    def read(self, size: int = -1, /) -> bytes:
        parts = []
        left = size if size >= 0 else 2**62
        while left and self._load(self._position, left):
            at = self._position - self._start
            parts.append(self._data[at : at + left])
            self._position += len(parts[-1])
            left -= len(parts[-1])
        return b"".join(parts)

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
