"""Parquet, read page by page, so that one huge row group costs no more than a small one."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dsexplore.base.limits import require_unpackable
from dsexplore.base.units import KIB
from dsexplore.data.formats import kind_by_name
from dsexplore.data.formats.arrow_values import columns_of_schema, rows_of_batch, types_by_column
from dsexplore.data.formats.base import NO_LIMIT, Column, FileReader, Keys, Row, Structure, batch_rows, chunk_rows
from dsexplore.data.formats.batch import Batch, of_arrays
from dsexplore.storage.files import File

BUFFER_BYTES = 64 * KIB  # without a buffer, pyarrow reads a row group's whole column at once
REPEATED_BYTES = 256  # what a text is taken to have, as the footer does not say
WIDTHS = {"INT64": 8, "FLOAT": 4, "DOUBLE": 8, "INT32": 1}  # in bytes; INT32 also stores the narrower types
LARGE = re.compile(r"\blarge_(?=string|binary|list<)")  # Parquet stores both widths alike, and `datasets` casts them


class _Group(NamedTuple):
    """A row group, with the numbers of its rows in the file."""

    number: int
    start: int
    stop: int
    size_bytes: int  # once unpacked


def _groups(parquet: pq.ParquetFile) -> Iterator[_Group]:
    start = 0
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        yield _Group(number, start, start + group.num_rows, group.total_byte_size)
        start += group.num_rows


def _unpacked_bytes(parquet: pq.ParquetFile, group: _Group, names: list[str] | None) -> int:
    """Of these columns, roughly. A text that a dictionary repeats takes more once it is read."""
    metadata = parquet.metadata.row_group(group.number)
    size = 0
    for chunk in map(metadata.column, range(metadata.num_columns)):
        path = chunk.path_in_schema
        if names is None or path in names or path.startswith(tuple(f"{name}." for name in names)):
            least = REPEATED_BYTES if chunk.physical_type == "BYTE_ARRAY" else 8
            size += max(chunk.total_uncompressed_size, least * chunk.num_values)
    return size


def _loaded_bytes(parquet: pq.ParquetFile, group: _Group) -> int:
    """At least. Numbers that a dictionary repeats take their full width once they are read."""
    metadata = parquet.metadata.row_group(group.number)
    chunks = map(metadata.column, range(metadata.num_columns))
    return sum(
        max(each.total_uncompressed_size, each.num_values * WIDTHS.get(each.physical_type, 0)) for each in chunks
    )


TEXT_AFTER_MAGIC = re.compile(rb"PAR1[ -~\t\r\n]{2}")  # as in a table whose first name starts with PAR1


class ParquetReader(FileReader):
    kind = "parquet"
    has_recipe = True
    strict_schema = True
    has_arrays = True
    _metadata: pq.FileMetaData | None = None

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        may_be_header = TEXT_AFTER_MAGIC.match(head) and kind_by_name(file.path) != "parquet"
        return head.startswith(b"PAR1") and not may_be_header

    @contextmanager
    def _open(self, checksums: bool = False) -> Iterator[pq.ParquetFile]:
        if self._metadata is None and not self.ends_well():
            raise self.file.gone_footer()
        with self.file.open() as stream:
            parquet = pq.ParquetFile(
                stream,
                metadata=self._metadata,
                buffer_size=BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=checksums,
                coerce_int96_timestamp_unit="us",  # as nanoseconds, the year 9999 would silently wrap round
            )
            self._metadata = parquet.metadata
            yield parquet

    def columns(self) -> list[Column]:
        with self._open() as parquet:
            return columns_of_schema(parquet.schema_arrow)

    def count(self, limit: int = NO_LIMIT) -> int:
        # Some writers leave the footer's own total at zero.
        with self._open() as parquet:
            return sum(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))

    @property
    def near_rows(self) -> int:
        with self._open() as parquet:
            return max((group.stop - group.start for group in _groups(parquet)), default=1)

    def _batches(self, parquet: pq.ParquetFile, group: _Group, most_rows: int = NO_LIMIT) -> Iterator[pa.RecordBatch]:
        require_unpackable(self.file.path, "a row group", self.file.size_bytes or 0, group.size_bytes)
        step = min(most_rows, chunk_rows(group.size_bytes, group.stop - group.start))
        return parquet.iter_batches(step, row_groups=[group.number], use_threads=False)

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        with self._open() as parquet:
            for group in _groups(parquet):
                at = group.start
                if max(at, start) >= min(group.stop, stop):
                    continue
                for batch in self._batches(parquet, group, stop - at):
                    skip = max(0, start - at)
                    if skip < batch.num_rows:
                        yield from rows_of_batch(batch.slice(skip, min(batch.num_rows, stop - at) - skip), preview)
                    at += batch.num_rows
                    if at >= stop:
                        return

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> Iterator[Batch]:
        with self._open() as parquet:
            stored = parquet.schema_arrow.names
            # pyarrow picks by name, and takes "a.b" also for a field of "a".
            can_pick = keys is not None and len(set(stored)) == len(stored)
            names = [name for name in stored if name in (keys or ())] if can_pick else None
            for group in _groups(parquet):
                if max(group.start, start) >= min(group.stop, stop):
                    continue
                require_unpackable(self.file.path, "a row group", self.file.size_bytes or 0, group.size_bytes)
                step = batch_rows(_unpacked_bytes(parquet, group, names), group.stop - group.start)
                at = group.start
                for arrays in parquet.iter_batches(min(step, stop - at), [group.number], names, use_threads=False):
                    if at + len(arrays) > start:
                        yield of_arrays(at, arrays, keys).cut(start, stop)
                    at += len(arrays)
                    if at >= stop:
                        return

    def take(self, wanted: Sequence[int]) -> Iterator[Row]:
        with self._open() as parquet:
            for group in _groups(parquet):
                left = deque(wanted[bisect_left(wanted, group.start) : bisect_left(wanted, group.stop)])
                if not left:
                    continue
                at = group.start
                batches = self._batches(parquet, group)
                while left:
                    batch = next(batches)
                    while left and left[0] < at + batch.num_rows:
                        yield from rows_of_batch(batch.slice(left.popleft() - at, 1), True)
                    at += batch.num_rows

    def ends_well(self) -> bool:
        return (self.file.size_bytes or 0) > 8 and self.file.tail(4) == b"PAR1"

    def verify(self, found: Structure, deep: bool) -> None:
        with self._open(checksums=True) as parquet:
            types = types_by_column(parquet.schema_arrow)
            found.schema = {name: LARGE.sub("", kind) for name, kind in types.items()}
            for group in _groups(parquet):
                if deep:
                    for _ in self._batches(parquet, group):
                        pass
                found.rows = group.stop
                found.memory_bytes += group.size_bytes
            if largest := max(_groups(parquet), key=lambda group: group.size_bytes, default=None):
                found.group_bytes = _loaded_bytes(parquet, largest)
                found.group_rows = largest.stop - largest.start
