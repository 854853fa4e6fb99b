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
from dsexplore.data.formats.base import NO_LIMIT, Column, FileReader, ReadOptions, Row, Structure, chunk_rows
from dsexplore.media.values import Unread
from dsexplore.storage.files import File

SPAN_BYTES = 64 * KIB  # in Fortran order a row lies scattered, and one read takes in its values that are this near


class NpyReader(FileReader):
    kind = "npy"
    has_recipe = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open() as stream:
            version = np.lib.format.read_magic(stream)[0]
            read = np.lib.format.read_array_header_1_0 if version == 1 else np.lib.format.read_array_header_2_0
            try:
                shape, self._is_fortran, self._dtype = read(stream)
            except ValueError as error:
                if str(error).startswith("EOF"):  # NumPy has no type or code for it
                    problem = "is cut short, inside its header"
                    raise DamagedFileError(file.path, problem, code=codes.TRUNCATED, offset=file.size_bytes) from None
                raise
            self._start = stream.tell()
        if self._dtype.hasobject:
            fix = "Where you trust it, load it with numpy.load(path, allow_pickle=True) and open the array."
            raise DamagedFileError(file.path, "holds pickled objects, which can run code", fix, codes.UNSUPPORTED)
        if version > 2 and self._dtype.names:  # it differs from version 2 only in that its names are UTF-8
            self._dtype.names = tuple(name.encode("latin-1").decode() for name in self._dtype.names)
        self._length = (shape or (1,))[0]
        self._shape = shape[1:]
        self._row_bytes = math.prod(self._shape) * self._dtype.itemsize
        self._end = self._start + self._length * self._row_bytes

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        return head.startswith(b"\x93NUMPY")

    def columns(self) -> list[Column]:
        types = {name: self._dtype[name] for name in self._dtype.names or ()} or {"value": self._dtype}
        return [
            Column(name, name, f"{kind.base.name} {(self._shape + kind.shape) or ''}".strip())
            for name, kind in types.items()
        ]

    def _cut(self, size: int) -> DamagedFileError:
        problem = f"ends {format_bytes(self._end - size)} early, at byte {size:,}"
        return DamagedFileError(self.file.path, problem, code=codes.TRUNCATED, offset=size)

    def _whole_rows(self) -> int:
        absent = max(0, self._end - (self.file.size_bytes or 0))
        step = self._dtype.itemsize if self._is_fortran else self._row_bytes
        return max(0, self._length - math.ceil(absent / max(1, step)))

    def count(self, limit: int = NO_LIMIT) -> int:
        rows = self._whole_rows()
        if rows < min(limit, self._length):
            raise self._cut(self.file.size_bytes or 0)
        return rows

    def _values(self, stream: BinaryIO, first: int, count: int) -> NDArray[np.generic]:
        stream.seek(self._start + first * self._dtype.itemsize)
        size = count * self._dtype.itemsize
        data = stream.read(size)
        if len(data) < size:
            raise self._cut(stream.seek(0, os.SEEK_END))
        return np.frombuffer(data, self._dtype, count).copy()

    def _read(self, start: int, stop: int) -> NDArray[np.generic]:
        width = math.prod(self._shape)
        count = stop - start
        with self.file.open(scattered=self._is_fortran) as stream:
            if not self._is_fortran:
                return self._values(stream, start * width, count * width).reshape(count, *self._shape)
            block = np.empty((width, count), self._dtype)
            step = max(1, SPAN_BYTES // (self._length * self._dtype.itemsize))
            for at in range(0, width, step):
                runs = min(step, width - at)  # each has one value of every row
                span = self._values(stream, at * self._length + start, (runs - 1) * self._length + count)
                block[at : at + step] = np.lib.stride_tricks.sliding_window_view(span, count)[:: self._length]
            return block.T.reshape((count, *self._shape), order="F")

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        names = self._dtype.names
        end = min(stop, self._whole_rows())
        step = chunk_rows(self._row_bytes, 1)
        for at in range(start, end, step):
            if preview and self._row_bytes > MAX_VALUE_BYTES:
                yield dict.fromkeys(names or ["value"], Unread.too_large(self._row_bytes))
                continue
            for value in self._read(at, min(end, at + step)):
                yield {name: value[name] for name in names} if names else {"value": value}
        self.count(stop)  # which raises if the file is cut before that row

    def ends_well(self) -> bool:
        return self._end <= (self.file.size_bytes or 0)

    def verify(self, found: Structure, deep: bool) -> None:
        found.rows = self._whole_rows()
        found.schema = {column.key: column.type for column in self.columns()}
        self.count()
        if surplus := (self.file.size_bytes or 0) - self._end:
            problem = f"has {format_bytes(surplus)} after its array, which numpy.load passes over"
            fix = "If several arrays were saved into one file, save each to its own."
            found.doubts.append(DamagedFileError(self.file.path, problem, fix, codes.TRAILING_DATA, self._end))
