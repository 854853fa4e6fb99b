"""Objects in memory: a DataFrame, an Arrow table, or any dataset that can be indexed or iterated."""

import dataclasses
import io
import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from typing import TYPE_CHECKING

from dsexplore.base import codes
from dsexplore.base.aliases import Dataset, Sample, Value
from dsexplore.base.errors import DamagedFileError, one_line, safe_cause
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import raised_at
from dsexplore.data.formats.base import (
    CHUNK_ROWS,
    NO_LIMIT,
    BadRow,
    Column,
    Keys,
    Reader,
    Row,
    batch_rows,
    columns_in,
    unique_keys,
)
from dsexplore.data.formats.order import Order
from dsexplore.measure import gate
from dsexplore.measure.randomness import OwnRandomness

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from dsexplore.data.formats.batch import Batch, Numbers

FRAME_ROWS = 65_536  # of a batch
COLUMN_ROWS = 3  # each may be slow to make; more than one, as the first may be the bad one


def reader_for(source: object) -> "ObjectReader | None":
    """The reader of an object, or None if it is no dataset."""
    if is_instance(source, "pandas", "DataFrame", "Series"):
        return FrameReader(source)
    if is_instance(source, "pyarrow", "Table", "RecordBatch") or is_instance(source, "polars", "DataFrame"):
        return TableReader(source)
    if isinstance(source, bytes | bytearray | type | io.IOBase):
        return None
    if isinstance(source, Mapping):
        sizes = {len(each) if _is_indexed(each) and not isinstance(each, str) else None for each in source.values()}
        return ColumnsReader(source) if len(sizes) == 1 and None not in sizes else None
    if _is_indexed(source):
        return IndexedReader(source)
    return IteratedReader(source) if isinstance(source, Iterable) or hasattr(source, "__getitem__") else None


def _is_indexed(source: object) -> bool:
    if is_instance(source, "torch.utils.data", "IterableDataset") or not getattr(source, "shape", True):
        return False
    return hasattr(source, "__getitem__") and hasattr(source, "__len__")


def as_row(sample: Sample) -> Row:
    """A sample's parts by name. Those of a tuple are "0", "1" and so on, and a lone value is "value"."""
    if isinstance(sample, Mapping):
        return {str(key): value for key, value in sample.items()}
    if dataclasses.is_dataclass(sample):
        return {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    if isinstance(sample, tuple):
        return dict(zip(getattr(sample, "_fields", map(str, count())), sample, strict=False))
    return {"value": sample}


class ObjectReader(Reader):
    kind = "object"
    size_bytes: int | None = None

    def __init__(self, source: Dataset) -> None:
        self.source = source
        self.description = type(source).__name__

    def columns(self) -> list[Column]:
        return self.columns_of(list(self.rows(0, COLUMN_ROWS)))

    def columns_of(self, rows: list[Row]) -> list[Column]:
        return columns_in(rows)

    def count(self, limit: int = NO_LIMIT) -> int:
        return len(self.source)

    def _failed(self, row: int, error: Exception) -> BadRow:
        problem = f"raised on row {row:,} ({one_line(error)})"
        damage = DamagedFileError(f"<{self.description}>", problem, "Mend that sample, or skip it.", codes.UNDECODABLE)
        damage.__cause__ = safe_cause(error)
        return BadRow(damage, code_line=raised_at(error))


class CodeReader(ObjectReader):
    """Its samples come from the user's code, whose draws must not change the order of a seeded run."""

    runs_user_code = True

    def __init__(self, source: Dataset) -> None:
        super().__init__(source)
        self._randomness = OwnRandomness({"dataset": source})


class IndexedReader(CodeReader):
    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        for at in range(start, min(stop, self.count())):
            try:
                row = as_row(self._randomness.call(gate.through, self._sample, at))
            except Exception as error:
                row = self._failed(at, error)
            yield row

    def _sample(self, row: int) -> Sample:
        return self.source[row]


class ColumnsReader(IndexedReader):
    """A dict of columns of one length."""

    def count(self, limit: int = NO_LIMIT) -> int:
        return len(next(iter(self.source.values())))

    def _sample(self, row: int) -> Sample:
        return {name: getattr(column, "iloc", column)[row] for name, column in self.source.items()}


class IteratedReader(CodeReader):
    """An iterator can be gone through only once, so the samples that it has given are kept."""

    can_count = False
    can_seek = False
    order: Order

    def __init__(self, source: Dataset) -> None:
        super().__init__(source)
        self.source = _Kept(source) if isinstance(source, Iterator) else source
        self.order = Order()

    def count(self, limit: int = NO_LIMIT) -> int:
        return sum(1 for _ in self.rows(0, limit))

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        at = 0
        try:
            samples = islice(self._randomness.iterate(gate.items(self.source)), stop)
            for row in self.order.watched(map(as_row, samples)):
                if at >= start:
                    yield row
                at += 1
        except Exception as error:
            failed = self._failed(at, error)
            if at < start:
                raise failed.error from safe_cause(error)
            failed.is_last = True
            yield failed


class _Kept:
    """An iterator as something that can be gone through again and again."""

    def __init__(self, iterator: Iterator[Sample]) -> None:
        self._iterator = iterator
        self._samples = list[Sample]()
        self._lock = threading.Lock()
        self._failure: Exception | None = None

    def __getitem__(self, row: int) -> Sample:
        with self._lock:
            if row == len(self._samples) and not self._failure:
                try:
                    self._samples += islice(self._iterator, 1)
                except Exception as error:
                    self._failure = error
            if row == len(self._samples) and self._failure:
                raise RuntimeError(one_line(self._failure)) from self._failure  # an IndexError would pass for the end
            return self._samples[row]


class FrameReader(ObjectReader):
    """An index that says more than the row's number becomes a column."""

    skipped_as = "frame"
    nan_is_null = True
    has_arrays = True
    near_rows = FRAME_ROWS

    def __init__(self, source: Dataset) -> None:
        super().__init__(source)
        frame = source if source.ndim == 2 else source.to_frame("value" if source.name is None else source.name)
        is_plain = frame.index.names == [None] and frame.index.dtype.kind == "i"
        self.source = frame if is_plain else frame.reset_index(allow_duplicates=True)
        self.size_bytes = int(frame.memory_usage().sum())

    def columns(self) -> list[Column]:
        names = [str(name) for name in self.source.columns]
        return [Column(*each) for each in zip(names, unique_keys(names), map(str, self.source.dtypes), strict=True)]

    def columns_of(self, rows: list[Row]) -> list[Column]:
        return self.columns()

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        keys = [column.key for column in self.columns()]
        stop = min(stop, self.count())
        for at in range(start, stop, CHUNK_ROWS):
            chunk = self.source.iloc[at : min(stop, at + CHUNK_ROWS)]
            columns = [_with_nones(column) for _, column in chunk.items()]
            yield from (dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True))

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> "Iterator[Batch]":
        from dsexplore.data.formats.batch import of_arrays, of_rows, record_batch

        places = {column.key: at for at, column in enumerate(self.columns()) if keys is None or column.key in keys}
        stop = min(stop, self.count())
        for at in range(start, stop, FRAME_ROWS):
            end = min(stop, at + FRAME_ROWS)
            arrays = {key: _as_array(self.source.iloc[at:end, place]) for key, place in places.items()}
            if any(array is None for array in arrays.values()):
                yield from of_rows(at, self.rows(at, end), keys)
            else:
                yield of_arrays(at, record_batch(arrays, end - at), keys)

    def rows_at(self, wanted: "Numbers", keys: Keys = None) -> Iterator[Row]:
        for at in range(0, len(wanted), CHUNK_ROWS):
            yield from FrameReader(self.source.iloc[wanted[at : at + CHUNK_ROWS]]).rows()


def _as_array(column: "pd.Series") -> "pa.Array | None":
    import pyarrow as pa

    from dsexplore.data.formats.batch import UNFIT, array_of

    if column.dtype == object:
        return array_of(_with_nones(column))
    try:
        array = pa.array(column, from_pandas=column.dtype not in ("f2", "f4", "f8"))
    except UNFIT:
        return None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _with_nones(column: "pd.Series") -> list[Value]:
    """Each type has its own null. Only among floats is NaN a value."""
    if column.dtype in ("f2", "f4", "f8"):
        return column.tolist()
    return [None if absent else value for value, absent in zip(column, column.isna(), strict=True)]


class TableReader(ObjectReader):
    has_arrays = True
    near_rows = CHUNK_ROWS

    def __init__(self, source: Dataset) -> None:
        super().__init__(source)
        self.source = source.to_arrow() if hasattr(source, "to_arrow") else source
        self.size_bytes = self.source.nbytes

    def columns(self) -> list[Column]:
        from dsexplore.data.formats.arrow_values import columns_of_schema

        return columns_of_schema(self.source.schema)

    def columns_of(self, rows: list[Row]) -> list[Column]:
        return self.columns()

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        from dsexplore.data.formats.arrow_values import rows_of_batch

        for at in range(start, min(stop, self.count()), CHUNK_ROWS):
            yield from rows_of_batch(self.source.slice(at, min(CHUNK_ROWS, stop - at)), preview)

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> "Iterator[Batch]":
        from dsexplore.data.formats.batch import of_table

        step = batch_rows(self.size_bytes or 0, self.count())
        for at in range(start, min(stop, self.count()), step):
            yield from of_table(at, self.source.slice(at, min(step, stop - at)), keys)
