"""Live `datasets` objects. They are read as stored, whatever format or transform the user has set."""

from collections.abc import Iterator
from itertools import islice

from dsexplore.base.aliases import Dataset
from dsexplore.data.formats.arrow_values import columns_of_schema, rows_of_batch
from dsexplore.data.formats.base import (
    CHUNK_ROWS,
    NO_LIMIT,
    Column,
    Keys,
    Reader,
    Row,
    batch_rows,
    chunk_rows,
    columns_in,
)
from dsexplore.data.formats.batch import Batch, of_table
from dsexplore.data.formats.order import Order
from dsexplore.measure.randomness import OwnRandomness


class DatasetReader(Reader):
    kind = "hf"
    has_arrays = True
    near_rows = CHUNK_ROWS

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset.with_format("arrow")
        self.size_bytes: int = dataset.data.table.get_total_buffer_size()

    def columns(self) -> list[Column]:
        return columns_of_schema(self.dataset.data.schema, self.dataset.features.to_dict())

    def count(self, limit: int = NO_LIMIT) -> int:
        return len(self.dataset)

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        stop = min(stop, self.count())
        step = chunk_rows(self.size_bytes, self.dataset.data.num_rows)
        for at in range(start, stop, step):
            yield from rows_of_batch(self.dataset[at : min(stop, at + step)], preview)

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> Iterator[Batch]:
        stop = min(stop, self.count())
        step = batch_rows(self.size_bytes, self.dataset.data.num_rows)
        names = [name for name in self.dataset.column_names if keys is None or name in keys]
        dataset = self.dataset.with_format("arrow", columns=names or None)
        for at in range(start, stop, step):
            yield from of_table(at, dataset[at : min(stop, at + step)], keys)


class StreamReader(Reader):
    kind = "hf"
    can_count = False
    can_seek = False
    runs_user_code = True
    size_bytes = None
    order: Order

    def __init__(self, dataset: Dataset) -> None:
        dataset = dataset.with_format(None)
        self.features = dataset.features  # before decoding is turned off
        self.dataset = dataset.decode(False) if dataset.features else dataset
        self._randomness = OwnRandomness({"dataset": self.dataset})  # its `map` may draw
        self.order = Order()

    def columns(self) -> list[Column]:
        return self.columns_of([] if self.dataset.features else list(self.rows(0, 1)))

    def columns_of(self, rows: list[Row]) -> list[Column]:
        if features := self.dataset.features:
            return columns_of_schema(features.arrow_schema, features.to_dict())
        return columns_in(rows)

    def count(self, limit: int = NO_LIMIT) -> int:
        return sum(1 for _ in self.rows(0, limit))

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        return islice(self.order.watched(self._randomness.iterate(self.dataset)), start, stop)
