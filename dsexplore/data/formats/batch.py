"""Some adjacent rows as columns: what conditions, exact counts, deep checks and packing work on."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dsexplore.base.aliases import Value
from dsexplore.base.unicode import writable
from dsexplore.base.units import MIB
from dsexplore.data.formats.arrow_values import rows_of_batch
from dsexplore.data.formats.base import CHUNK_BYTES, CHUNK_ROWS, BadRow, Column, Keys, Row, unique_keys
from dsexplore.media.values import untensored

Numbers: TypeAlias = NDArray[np.int64]  # of rows
JOINED_BYTES = 4 * MIB  # a query has a fixed cost, which is small beside that of so much
UNFIT = (pa.ArrowException, ValueError, TypeError, OverflowError)  # what pyarrow raises for values of no one type


@dataclass(frozen=True)
class Batch:
    """The rows of a shard from `start` on. A reader stores them as arrays where those hold the values, else as rows.

    In `arrays`, a key that a row lacks is null, and a whole number among floats is a float. Two batches of a file
    without a schema can differ in their columns and types. `keys` are the columns that were asked for.
    """

    start: int
    stored: "pa.RecordBatch | list[Row]"
    keys: Keys = None

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def is_columnar(self) -> bool:
        """Whether it was read as arrays. If so, it has no bad row and no column of several types."""
        return not isinstance(self.stored, list)

    @property
    def arrays(self) -> pa.RecordBatch:
        """The columns by their keys. A bad row is null in all, and the columns named in `mixed` are text."""
        return self._converted[0] if isinstance(self.stored, list) else self.stored

    @property
    def size_bytes(self) -> int:
        """In memory, roughly."""
        return sum(map(_weight, self.stored)) if isinstance(self.stored, list) else self.stored.nbytes

    @property
    def mixed(self) -> list[str]:
        """The keys of the columns whose values Arrow has no one type for."""
        return self._converted[1] if isinstance(self.stored, list) else []

    @cached_property
    def _converted(self) -> tuple[pa.RecordBatch, list[str]]:
        keys = self.keys if self.keys is not None else {key: None for row in self.stored for key in row}
        columns = {}
        mixed = []
        for key in keys:
            values = [row.get(key) for row in self.stored]
            columns[key] = array_of(values)
            if columns[key] is None:
                columns[key] = pa.array(map(as_text, values), pa.string())
                mixed.append(key)
        return record_batch(columns, len(self)), mixed

    def rows(self, preview: bool = False) -> list[Row]:
        """The rows, among which may be a `BadRow`."""
        return self.stored if isinstance(self.stored, list) else rows_of_batch(self.stored, preview)

    def cut(self, start: int, stop: int) -> "Batch":
        """Those of its rows that have these numbers in the shard."""
        first = max(start, self.start)
        return Batch(first, self.stored[first - self.start : max(first, stop) - self.start], self.keys)

    def with_constants(self, columns: Sequence[Column], values: Row) -> "Batch":
        """With those of these columns that are wanted, and that it does not store."""
        columns = [column for column in columns if self.keys is None or column.key in self.keys]
        if isinstance(self.stored, list):
            added = {column.key: values[column.key] for column in columns}
            rows = [row if isinstance(row, BadRow) else {**row, **added, **row} for row in self.stored]
            return Batch(self.start, rows, self.keys)
        arrays = dict(zip(self.stored.schema.names, self.stored.columns, strict=True))
        for column in columns:
            if column.key not in arrays or pa.types.is_null(arrays[column.key].type):
                arrays[column.key] = pa.repeat(pa.scalar(writable(values[column.key]), column.type), len(self))
        return Batch(self.start, record_batch(arrays, len(self)), self.keys)

    def with_nan_as_null(self) -> "Batch":
        if isinstance(self.stored, list):
            rows = [{key: None if _is_nan(value) else value for key, value in row.items()} for row in self.stored]
            return Batch(self.start, rows, self.keys)
        arrays = dict(zip(self.stored.schema.names, self.stored.columns, strict=True))
        for key, array in arrays.items():
            if pa.types.is_floating(array.type):
                floats = array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
                arrays[key] = pc.if_else(pc.is_nan(floats), None, floats)
        return Batch(self.start, record_batch(arrays, len(self)), self.keys)

    def taken(self, places: Numbers, start: int) -> "Batch":
        """The rows at these places in it, as a batch that begins at `start`."""
        if isinstance(self.stored, list):
            return Batch(start, [self.stored[place] for place in places.tolist()], self.keys)
        return Batch(start, take(self.stored, places), self.keys)


def _is_nan(value: Value) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def take(arrays: pa.RecordBatch, places: Sequence[int] | Numbers) -> pa.RecordBatch:
    """Some rows of any record batch. pyarrow's own `take` refuses views of strings, and drops rows with no column."""
    if not arrays.num_columns:
        return record_batch({}, len(places))
    try:
        return arrays.take(pa.array(places, pa.int64()))
    except pa.ArrowNotImplementedError:
        columns = [pa.concat_arrays([column[:0], *(column[at : at + 1] for at in places)]) for column in arrays.columns]
        return pa.RecordBatch.from_arrays(columns, schema=arrays.schema)


def record_batch(columns: dict[str, pa.Array], rows: int) -> pa.RecordBatch:
    """It has so many rows even if it has no column."""
    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
    return pa.RecordBatch.from_arrays(list(columns.values()), [writable(key) for key in columns])


def of_arrays(start: int, arrays: pa.RecordBatch, keys: Keys) -> Batch:
    """The batch for what pyarrow has read, which may repeat a name, or hold a value that cannot be read."""
    own = unique_keys(arrays.schema.names)
    if own != arrays.schema.names:
        arrays = arrays.rename_columns(own)
    if keys is not None and list(keys) != own:
        arrays = record_batch({key: arrays[key] if key in own else pa.nulls(len(arrays)) for key in keys}, len(arrays))
    try:
        arrays.validate(full=True)  # pyarrow and DuckDB trust offsets, so a damaged one would end the process
    except pa.ArrowException:
        return Batch(start, rows_of_batch(arrays, False), keys)
    return Batch(start, arrays, keys)


def of_table(start: int, table: "pa.Table | pa.RecordBatch", keys: Keys) -> Iterator[Batch]:
    """For a table in memory, which may be in chunks of a row each."""
    for arrays in table.combine_chunks().to_batches() if isinstance(table, pa.Table) else [table]:
        yield of_arrays(start, arrays, keys)
        start += len(arrays)


def of_rows(start: int, rows: Iterable[Row], keys: Keys) -> Iterator[Batch]:
    """Batches of a bounded size. Where the rows give out, those before come first."""
    held: list[Row] = []
    size = 0
    try:
        for row in rows:
            is_whole = keys is None or isinstance(row, BadRow)
            held.append(row if is_whole else {key: row[key] for key in keys or () if key in row})
            size += sum(map(_weight, held[-1].values()))
            if len(held) == CHUNK_ROWS or size > CHUNK_BYTES:
                yield Batch(start, held, keys)
                start += len(held)
                held = []
                size = 0
    except Exception:
        if held:
            yield Batch(start, held, keys)
        raise
    if held:
        yield Batch(start, held, keys)


def joined(batches: Iterable[Batch], start: int) -> Iterator[Batch]:
    """Fewer and larger ones, numbered from `start`. They grow from the first, so that first answers come soon."""
    held: list[Batch] = []
    size = 0
    most = 0
    try:
        for batch in batches:
            if held and not (batch.is_columnar and batch.arrays.schema.equals(held[0].arrays.schema)):
                yield (whole := concatenated(held, start))
                start += len(whole)
                held = []
                size = 0
            held.append(batch)
            size += batch.size_bytes
            if size >= most or not batch.is_columnar:
                yield (whole := concatenated(held, start))
                start += len(whole)
                most = min(JOINED_BYTES, 2 * max(most, size))
                held = []
                size = 0
    except Exception:
        if held:
            yield concatenated(held, start)
        raise
    if held:
        yield concatenated(held, start)


def concatenated(batches: Sequence[Batch], start: int) -> Batch:
    """One batch, which is of arrays if all have the same."""
    first = batches[0]
    if len(batches) == 1:
        return Batch(start, first.stored, first.keys)
    if not all(each.is_columnar and each.arrays.schema.equals(first.arrays.schema) for each in batches):
        return Batch(start, [row for each in batches for row in each.rows()], first.keys)
    if not first.arrays.num_columns:
        return Batch(start, record_batch({}, sum(map(len, batches))), first.keys)
    columns = [pa.concat_arrays(parts) for parts in zip(*(each.arrays.columns for each in batches), strict=True)]
    return Batch(start, pa.RecordBatch.from_arrays(columns, schema=first.arrays.schema), first.keys)


def _weight(value: Value) -> int:
    """Roughly its bytes, at a glance."""
    if value is None or isinstance(value, int | float):
        return 8
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_weight, value.values()))
    if isinstance(value, list | tuple):
        return len(value) * _weight(value[0]) if value else 0
    if hasattr(value, "getbands"):  # a Pillow image
        return value.width * value.height
    return int(getattr(value, "nbytes", 8))


def array_of(values: list[Value]) -> "pa.Array | None":
    """None where Arrow has no one type for the values, or would change some to make them fit."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds & {bool, str}:  # True would become 1.0, and text bytes
        return None
    if not kinds <= {int, float, bool, str, bytes}:
        values = [_plain(value) for value in values]
    try:
        array = pa.array(values)
    except UNFIT:
        return None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _plain(value: Value) -> Value:
    """pyarrow takes arrays of one axis only."""
    value = untensored(value)
    if not isinstance(value, np.ndarray) or value.ndim == 1:
        return value
    return [_plain(part) for part in value] if value.ndim else value[()]


def as_text(value: Value) -> str | None:
    """What stands for a value in a column of several types."""
    if value is None:
        return None
    if isinstance(value, dict | list | bool):
        return writable(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True))
    return writable(str(value))
