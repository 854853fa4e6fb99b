"""Stand-ins that the user's code gets during a check, where recording the real thing would cost as much as the data."""

import mmap
import random
import sys
from collections.abc import Callable, Iterator
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from dsexplore.base.aliases import Value

MAP_NORESERVE = 0x4000  # without it, Linux refuses a private mapping that is larger than the memory
SHUFFLE = random.Random.shuffle.__code__
Record = Callable[[object], None]


class LentList(list[Value]):
    """A copy of a long list, which has each item recorded as it hands it out."""

    record: Record

    def __getitem__(self, index: SupportsIndex | slice) -> Value:
        found: Value = list.__getitem__(self, index)
        if sys._getframe(1).f_code is SHUFFLE:  # which touches every item, and changes none
            return found
        for item in found if isinstance(index, slice) else [found]:
            self.record(item)
        return found

    def __iter__(self) -> Iterator[Value]:
        for item in super().__iter__():
            self.record(item)
            yield item

    def pop(self, index: SupportsIndex = -1) -> Value:
        item = super().pop(index)
        self.record(item)
        return item

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[type, tuple[object]]:
        return list, (list.copy(self),)


class LentDict(dict[object, Value]):
    """The same for a long dict."""

    record: Record

    def __getitem__(self, key: object) -> Value:
        item = super().__getitem__(key)
        self.record(item)
        return item

    def get(self, key: object, default: Value = None) -> Value:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[type, tuple[object]]:
        return dict, (list(self.items()),)


def lent_container(container: list[Value] | dict[object, Value], record: Record) -> LentList | LentDict:
    lent = LentList(container) if isinstance(container, list) else LentDict(container)
    lent.record = record
    return lent


class PrivateMaps:
    """Arrays that show the files of writable memory maps, and keep what is written to them in memory."""

    def __init__(self) -> None:
        self._maps: dict[int, mmap.mmap] = {}

    def view(self, array: NDArray[np.generic]) -> NDArray[np.generic]:
        """A stand-in for a memory map or a view of one. Any other array is given back."""
        whole: Value = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_shared = isinstance(whole, np.memmap) and whole.filename and whole.mode in ("r+", "w+")
        if not is_shared or not array.flags.writeable or not array.size:
            return array
        try:
            if id(whole) not in self._maps:
                self._maps[id(whole)] = _private_map(whole.filename)
            offset = whole.offset + array.ctypes.data - whole.ctypes.data
            lent = np.ndarray(array.shape, array.dtype, self._maps[id(whole)], offset, array.strides)
        except (OSError, ValueError, TypeError):  # the file is gone, or is shorter now
            return array
        lent = lent.view(type(array))
        if isinstance(array, np.memmap):
            vars(lent).update(filename=array.filename, offset=array.offset, mode=array.mode)
        return lent


def _private_map(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        if sys.platform == "linux":
            return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
