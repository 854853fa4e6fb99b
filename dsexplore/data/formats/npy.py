"""NumPy's .npy. A row is one index into the first axis. It is read and not mapped, as the file may shrink."""

import math
import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import MAX_VALUE_BYTES
from dsexplore.base.units import KIB, format_bytes
from dsexplore.data.formats.base import (
    NEAR_BYTES,
    NO_LIMIT,
    Column,
    FileReader,
    ReadOptions,
    Row,
    Structure,
    chunk_rows,
)
from dsexplore.media.values import Unread
from dsexplore.storage.files import File

SPAN_BYTES = 64 * KIB  # in Fortran order a row lies scattered, and one read takes in its values that are this near


def pickled(path: str) -> DamagedFileError:
    """The error for an array of objects."""
    fix = "Where you trust it, load it with numpy.load(path, allow_pickle=True) and open the array."
    return DamagedFileError(path, "holds pickled objects, which can run code", fix, codes.UNSUPPORTED)


class StoredArray:
    """The header at the start of a stream of `size_bytes`, and how to read the rows behind it."""

    def __init__(self, stream: BinaryIO, path: str, size_bytes: int) -> None:
        self._path = path
        self.size_bytes = size_bytes
        version = np.lib.format.read_magic(stream)[0]
        read = np.lib.format.read_array_header_1_0 if version == 1 else np.lib.format.read_array_header_2_0
        try:
            shape, self.is_fortran, self.dtype = read(stream)
        except ValueError as error:
            if str(error).startswith("EOF"):  # NumPy has no type or code for it
                problem = "is cut short, inside its header"
                raise DamagedFileError(path, problem, code=codes.TRUNCATED, offset=size_bytes) from None
            raise
        if version > 2 and self.dtype.names:  # it differs from version 2 only in that its names are UTF-8
            self.dtype.names = tuple(name.encode("latin-1").decode() for name in self.dtype.names)
        self._start = stream.tell()
        self.length = (shape or (1,))[0]
        self._shape = shape[1:]
        self.row_bytes = math.prod(self._shape) * self.dtype.itemsize
        self.end = self._start + self.length * self.row_bytes

    def type_of(self, dtype: np.dtype[np.generic]) -> str:
        """That of a row, or of one of its fields, such as "float32 (3, 4)"."""
        return f"{dtype.base.name} {(self._shape + dtype.shape) or ''}".strip()

    def cut(self, size: int) -> DamagedFileError:
        problem = f"ends {format_bytes(self.end - size)} early, at byte {size:,}"
        return DamagedFileError(self._path, problem, code=codes.TRUNCATED, offset=size)

    def whole_rows(self) -> int:
        absent = max(0, self.end - self.size_bytes)
        step = self.dtype.itemsize if self.is_fortran else self.row_bytes
        return max(0, self.length - math.ceil(absent / max(1, step)))

    def _values(self, stream: BinaryIO, first: int, count: int) -> NDArray[np.generic]:
        stream.seek(self._start + first * self.dtype.itemsize)
        size = count * self.dtype.itemsize
        data = stream.read(size)
        if len(data) < size:
            raise self.cut(stream.seek(0, os.SEEK_END))
        return np.frombuffer(data, self.dtype, count).copy()

    def read(self, stream: BinaryIO, start: int, stop: int) -> NDArray[np.generic]:
        width = math.prod(self._shape)
        count = stop - start
        if not self.is_fortran:
            return self._values(stream, start * width, count * width).reshape(count, *self._shape)
        block = np.empty((width, count), self.dtype)
        step = max(1, SPAN_BYTES // (self.length * self.dtype.itemsize))
        for at in range(0, width, step):
            runs = min(step, width - at)  # each has one value of every row
            span = self._values(stream, at * self.length + start, (runs - 1) * self.length + count)
            block[at : at + step] = np.lib.stride_tricks.sliding_window_view(span, count)[:: self.length]
        return block.T.reshape((count, *self._shape), order="F")


class NpyReader(FileReader):
    kind = "npy"
    has_recipe = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open() as stream:
            self._array = StoredArray(stream, file.path, file.size_bytes or 0)
        if self._array.dtype.hasobject:
            raise pickled(file.path)

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        return head.startswith(b"\x93NUMPY")

    def columns(self) -> list[Column]:
        dtype = self._array.dtype
        types = {name: dtype[name] for name in dtype.names or ()} or {"value": dtype}
        return [Column(name, name, self._array.type_of(kind)) for name, kind in types.items()]

    def count(self, limit: int = NO_LIMIT) -> int:
        array = self._array
        rows = array.whole_rows()
        if rows < min(limit, array.length):
            raise array.cut(array.size_bytes)
        return rows

    @property
    def near_rows(self) -> int:
        return max(1, NEAR_BYTES // max(1, self._array.row_bytes))

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        array = self._array
        names = array.dtype.names
        end = min(stop, array.whole_rows())
        step = chunk_rows(array.row_bytes, 1)
        for at in range(start, end, step):
            if preview and array.row_bytes > MAX_VALUE_BYTES:
                yield dict.fromkeys(names or ["value"], Unread.too_large(array.row_bytes))
                continue
            with self.file.open(scattered=array.is_fortran) as stream:
                block = array.read(stream, at, min(end, at + step))
            for value in block:
                yield {name: value[name] for name in names} if names else {"value": value}
        self.count(stop)  # which raises if the file is cut before that row

    def ends_well(self) -> bool:
        return self._array.end <= self._array.size_bytes

    def verify(self, found: Structure, deep: bool) -> None:
        found.rows = self._array.whole_rows()
        found.schema = {column.key: column.type for column in self.columns()}
        self.count()
        if surplus := self._array.size_bytes - self._array.end:
            problem = f"has {format_bytes(surplus)} after its array, which numpy.load passes over"
            fix = "If several arrays were saved into one file, save each to its own."
            found.doubts.append(DamagedFileError(self.file.path, problem, fix, codes.TRAILING_DATA, self._array.end))
