"""NumPy's .npz, a zip archive of .npy files. A row is one index into the first axis of the chosen arrays."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import BinaryIO, cast

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.limits import MAX_VALUE_BYTES, require_unpackable
from dsexplore.base.spelling import option
from dsexplore.base.units import MIB, listed
from dsexplore.data.formats import kind_by_name
from dsexplore.data.formats.base import NO_LIMIT, Column, FileReader, ReadOptions, Row, Structure, chunk_rows
from dsexplore.data.formats.npy import StoredArray, pickled
from dsexplore.media.values import Unread
from dsexplore.storage.files import File

SUFFIX = ".npy"
STARTS = re.compile(rb"PK\x03\x04.{26}[^\0]*?\.npy(\x01\0|\x93NUMPY)", re.DOTALL)  # the first member's name


class NpzReader(FileReader):
    kind = "npz"
    takes_key = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.can_seek = False  # zipfile reaches a place in a member by reading up to it
        self._arrays: dict[str, StoredArray] = {}
        with self._open() as archive:
            for member in archive.infolist():
                if not member.filename.endswith(SUFFIX):
                    continue
                require_unpackable(file.path, repr(member.filename), member.compress_size, member.file_size)
                with archive.open(member) as stream:
                    array = StoredArray(cast(BinaryIO, stream), file.path, member.file_size)
                self._arrays[member.filename.removesuffix(SUFFIX)] = array

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        return (head.startswith(b"PK") and kind_by_name(file.path) == "npz") or bool(STARTS.match(head))

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        with self.file.open() as stream:
            if not zipfile.is_zipfile(stream):
                raise self.file.gone_footer()
            with zipfile.ZipFile(stream) as archive:
                yield archive

    @cached_property
    def _chosen(self) -> dict[str, StoredArray]:
        """Those that `key` names, or else those with as many rows as the largest."""
        if self.options.key is not None:
            return self._named(self.options.key)
        plain = {name: array for name, array in self._arrays.items() if not array.dtype.hasobject}
        if not self._arrays:
            raise DamagedFileError(self.file.path, "holds no array", "Write it again.", codes.EMPTY_FILE)
        if not plain:
            raise pickled(self.file.path)
        largest = max(plain.values(), key=lambda array: array.length * array.row_bytes)
        return {name: array for name, array in plain.items() if array.length == largest.length}

    def _named(self, key: str | tuple[str, ...]) -> dict[str, StoredArray]:
        names = [key] if isinstance(key, str) else key
        if not names or not set(names) <= self._arrays.keys():
            raise OptionError(f"{self.file.path} has no array {key!r}. Pass {option('key')}: {listed(self._arrays)}.")
        chosen = {name: self._arrays[name] for name in names}
        if any(array.dtype.hasobject for array in chosen.values()):
            raise pickled(self.file.path)
        if len({array.length for array in chosen.values()}) > 1:
            lengths = listed(f"{name} has {array.length:,}" for name, array in chosen.items())
            raise OptionError(f"In {self.file.path}, {lengths} rows. Pass {option('key')} arrays of one length.")
        return chosen

    def doubts(self) -> list[DamagedFileError]:
        left = [name for name in self._arrays if name not in self._chosen]
        if self.options.key is not None or not left:
            return []
        problem = f"has arrays of another length, or of pickled objects, that are left out: {listed(left)}"
        return [DamagedFileError(self.file.path, problem, f"Pick the arrays with {option('key')}.", codes.LEFT_OUT)]

    def columns(self) -> list[Column]:
        return [Column(name, name, array.type_of(array.dtype)) for name, array in self._chosen.items()]

    def count(self, limit: int = NO_LIMIT) -> int:
        return next(iter(self._chosen.values())).length

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        arrays = self._chosen
        end = min(stop, self.count())
        step = chunk_rows(sum(array.row_bytes for array in arrays.values()), 1)
        read = [name for name, array in arrays.items() if not preview or array.row_bytes <= MAX_VALUE_BYTES]
        with self._open() as archive, ExitStack() as stack:
            streams = {name: cast(BinaryIO, stack.enter_context(archive.open(name + SUFFIX))) for name in read}
            for at in range(start, end, step):
                count = min(step, end - at)
                blocks = {name: arrays[name].read(stream, at, at + count) for name, stream in streams.items()}
                for row in range(count):
                    yield {
                        name: blocks[name][row] if name in blocks else Unread.too_large(array.row_bytes)
                        for name, array in arrays.items()
                    }

    def verify(self, found: Structure, deep: bool) -> None:
        """All arrays count, and not only the chosen. Reading one to its end has zipfile compare its checksum."""
        for array in self._arrays.values():
            if not array.dtype.hasobject and array.end > array.size_bytes:
                raise array.cut(array.size_bytes)
        if deep:
            with self._open() as archive:
                for name in self._arrays:
                    with archive.open(name + SUFFIX) as stream:
                        while stream.read(MIB):
                            pass
        found.schema = {column.key: column.type for column in self.columns()}
        found.rows = self.count()
