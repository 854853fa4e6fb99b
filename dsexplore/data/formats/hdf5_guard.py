"""Stands between HDF5 and its file. Text and ragged values have no checksum, and two kinds of damage in them are fatal.

A zeroed heap sends the library into an endless loop, and it allocates whatever length a value claims.
"""

import io
import math
import re
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import h5py
import numpy as np
from h5py.h5d import StoreInfo
from numpy.typing import NDArray

from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import MIB, format_bytes
from dsexplore.storage.files import File

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Selection: TypeAlias = tuple[slice, ...]
HEAP = b"GCOL\1"
HEADER = struct.Struct("<H6xQ")  # of an object in a heap, with its index and size; the heap's own is as long
VALUE_BYTES = 16  # such a value is stored as its length, the address of its heap, and its index there
# An attribute in a header of the old kind, which has no checksum: its size, and those of its name, type and shape.
ATTRIBUTE = re.compile(rb"\x0c\0(..)[\0-\x07]\0\0\0\x01\0(..)(..)(..)", re.DOTALL)
VARIABLE_LENGTH = 9  # the class of a type
HARMLESS_BYTES = 16 * MIB


class Guard(io.RawIOBase):
    """It looks at what is read once it has been shown the open file."""

    def __init__(self, stream: BinaryIO, file: File) -> None:
        self._stream = stream
        self._file = file
        self._size = file.size_bytes or 0
        self.seek = stream.seek  # type: ignore[method-assign]
        self.tell = stream.tell  # type: ignore[method-assign]
        self._is_on = False
        self._base = 0
        self._values: range | None = None  # while such values alone are read: their bytes, if those lie together

    def watch(self, file: h5py.File) -> None:
        """Addresses count from the end of any user block. Those of other widths than the usual are not followed."""
        self._is_on = file.id.get_create_plist().get_sizes() == (8, 8)
        self._base = file.userblock_size

    def values(self, array: h5py.Dataset, selection: Selection) -> Value:
        """`array[selection]`. Numbers need no guard, and may look like anything."""
        was_on = self._is_on
        self._is_on = self._is_on and array.dtype.hasobject
        if array.dtype.kind == "O" and not h5py.check_ref_dtype(array.dtype):
            start = array.id.get_offset()
            self._values = range(start, start + array.id.get_storage_size()) if start else range(0)
        try:
            return array[selection]
        finally:
            self._is_on = was_on
            self._values = None

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        start = self._stream.tell()
        view = memoryview(buffer).cast("B")
        count = self._stream.readinto(view)  # type: ignore[attr-defined]
        if count < len(view) and start + count < self._size:  # which HDF5 would take for zeros
            raise self._file.shrunk()
        if self._is_on:
            if view[: len(HEAP)] == HEAP:
                self._check_heap(start)
            else:
                self._check_lengths(view[:count], start)
            self._stream.seek(start + count)
        return count

    def _at(self, place: int, size: int) -> bytes:
        self._stream.seek(place)
        return self._stream.read(size).ljust(size, b"\0")

    def _check_heap(self, start: int) -> None:
        at = start + HEADER.size
        end = start + HEADER.unpack(self._at(start, HEADER.size))[1]
        while at + HEADER.size <= end:
            index, size = HEADER.unpack(self._at(at, HEADER.size))
            step = HEADER.size + (size + 7 & ~7) if index else size  # the index 0 stands for the free space
            if not step or at + step > min(end, self._size):
                raise DamagedFileError(self._file.path, f"has a broken heap of values at byte {at:,}", offset=at)
            at += step

    def _check_lengths(self, content: memoryview, start: int) -> None:
        words = np.frombuffer(content, "<u4", len(content) // 4)
        most = max(self._size, HARMLESS_BYTES)
        large = np.flatnonzero(words[:-3] > most)
        if self._values is None:
            found = self._among_other_things(words, large, start)
            found += [at for at in _attribute_values(content) if words[at // 4] > most]
        else:
            found = [at for at in (4 * large[large % 4 == 0]).tolist() if self._is_value(start + at)]
        if found:
            place = start + found[0]
            problem = f"claims a value of {format_bytes(int(words[found[0] // 4]))} at byte {place:,}"
            raise DamagedFileError(self._file.path, f"{problem}, which is more than the whole file", offset=place)

    def _among_other_things(self, words: NDArray[np.uint32], large: NDArray[np.intp], start: int) -> list[int]:
        """Where the large words stand that are the lengths of values. Only an address after them can tell."""
        has_address = words[large + 2] <= self._size >> 32
        has_index = (words[large + 3] > 0) & (words[large + 3] < 2**16)
        return [at for at in (4 * large[has_address & has_index]).tolist() if self._names_heap(start + at)]

    def _is_value(self, place: int) -> bool:
        """In a chunk, a neighbour tells of a value whose address is damaged too."""
        if self._values:
            return place in self._values
        return any(self._names_heap(place + VALUE_BYTES * step) for step in (0, -1, 1))

    def _names_heap(self, place: int) -> bool:
        address = self._base + int.from_bytes(self._at(place + 4, 8), "little")
        return address < self._size and self._at(address, len(HEAP)) == HEAP


def short_chunk(array: h5py.Dataset) -> StoreInfo | None:
    """A chunk that no filter unpacks, and that is too small for its values. HDF5 would fill them from stray memory."""
    if not array.chunks or array.dtype.hasobject:
        return None
    size = math.prod(array.chunks) * array.id.get_type().get_size()
    every_filter = 2 ** array.id.get_create_plist().get_nfilters() - 1

    def if_short(chunk: StoreInfo) -> StoreInfo | None:
        skips_every_filter = chunk.filter_mask & every_filter == every_filter
        return chunk if skips_every_filter and chunk.size < size else None

    return array.id.chunk_iter(if_short)


def _attribute_values(header: memoryview) -> Iterator[int]:
    """Where the values of variable length stand in the attributes of a header."""
    for match in ATTRIBUTE.finditer(header):
        size, name, kind, shape = (int.from_bytes(each, "little") + 7 & ~7 for each in match.groups())
        start = match.end() + name + kind + shape
        end = min(match.start() + 8 + size, len(header))
        if not start % 8 and start < end and header[match.end() + name] & 15 == VARIABLE_LENGTH:
            yield from range(start, end - VALUE_BYTES + 1, VALUE_BYTES)
