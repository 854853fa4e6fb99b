"""What it costs to read a Hugging Face dataset, column by column. None of the user's code runs."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dsexplore.base.aliases import Dataset, Loader, Value
from dsexplore.base.optional import is_instance
from dsexplore.base.units import format_bytes
from dsexplore.loader.profiling.timed import milliseconds
from dsexplore.loader.structure import parts, torch_loader
from dsexplore.measure.reach import walk
from dsexplore.report.results import Table

if TYPE_CHECKING:
    import pyarrow

Reader = Callable[[list[int]], object]  # of the rows of one batch

COLUMNS = ["column", "stored", "seconds", "share", "row_bytes"]
FINDING_ROWS = "(finding the rows)"
ROUNDS = 5
ROUND_SECONDS = 0.03  # where a batch would take longer, a part of it stands for the whole
LEAST_ROUNDS = 3
MOST_COLUMNS = 24  # of a wider table, those that hold the most are timed
SHOWN_COLUMNS = 8
MEDIA = ("Image", "Audio", "Video", "Pdf", "Nifti")


def is_list(kind: "pyarrow.DataType") -> bool:
    from pyarrow import types

    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def number_depth(kind: "pyarrow.DataType") -> int:
    """How deep in lists or in an array its numbers lie. 0 for anything else."""
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    depth = 0
    while is_list(kind):
        kind = kind.value_type
        depth += 1
    return depth if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) else 0


def number_type(kind: "pyarrow.DataType") -> str:
    """Of the numbers in nested lists, such as "float32"."""
    return number_type(kind.value_type) if is_list(kind) else np.dtype(kind.to_pandas_dtype()).name


@dataclass(frozen=True)
class Reading:
    """How a loader reads its dataset. Times are CPU time, which other work on the machine hardly changes."""

    dataset: Dataset
    batches: list[list[int]]  # their rows, in order or scattered as the loader has them
    is_batched: bool  # whether the loader asks the dataset for a batch in one call
    has_tensors: bool
    collates_lists: bool = False  # whether torch's own collator gets rows that have no format

    @classmethod
    def of(cls, loader: Loader, has_tensors: bool) -> "Reading | None":
        """None without a dataset that has rows. One that a class of the user's holds counts if it is as long."""
        inner = torch_loader(loader)
        chain = list(parts(inner))
        dataset = next((part for part in chain if is_instance(part, "datasets", "Dataset")), None)
        is_batched = dataset is not None and all(hasattr(part, "__getitems__") for part in _before(dataset, chain))
        if dataset is None and "datasets" in sys.modules and hasattr(chain[-1], "__len__"):
            held = (value for _, value in walk({"": chain[-1]}) if is_instance(value, "datasets", "Dataset"))
            dataset = next((each for each in held if len(each) == len(chain[-1])), None)
        if dataset is None or not len(dataset):
            return None
        is_plain = is_batched and dataset.format["type"] is None
        collates_lists = is_plain and inner.collate_fn is sys.modules["torch"].utils.data.default_collate
        return cls(dataset, _some_batches(inner, len(dataset)), is_batched, has_tensors, collates_lists)

    @property
    def format_type(self) -> str | None:
        """A transform is given what no format gives."""
        kind = self.dataset.format["type"]
        return None if kind == "custom" else kind

    @cached_property
    def sample(self) -> "pyarrow.Table":
        """One batch of the columns that are read."""
        format = self.dataset.format
        names = self.dataset.column_names if format["output_all_columns"] else format["columns"]
        return self.dataset.with_format("arrow")[self.batches[0]].select(list(names))

    def format_of(self, name: str) -> str | None:
        return self.format_type if name in self.dataset.format["columns"] else None

    def read(self, dataset: Dataset, rows: list[int]) -> list[dict[str, Value]]:
        return [dataset[rows]] if self.is_batched else [dataset[row] for row in rows]

    def seconds(self, read: Reader) -> float:
        """For one batch."""
        size = len(self.batches[0])
        count = max(1, min(size, int(ROUND_SECONDS / max(_cpu_seconds(read, self.batches[0][:1]), 1e-6))))
        rounds: list[float] = []
        for rows in self.batches:
            rounds.append(_cpu_seconds(read, rows[:count]))
            if len(rounds) >= LEAST_ROUNDS and sum(rounds) > LEAST_ROUNDS * ROUND_SECONDS:
                break
        return median(rounds) * size / count

    def column_seconds(self, column: "pyarrow.ChunkedArray", feature: Value, format_type: str | None) -> float:
        """To read a column of the sample if it were stored so. Python's lists still have to become tensors."""
        import datasets

        features = datasets.Features({"x": feature})
        table = datasets.table.InMemoryTable.from_pydict({"x": column}).cast(features.arrow_schema)
        alone = datasets.Dataset(table, datasets.DatasetInfo(features=features), fingerprint="timed")
        alone.set_format(format_type)
        converts = self.has_tensors and format_type is None and number_depth(column.type)

        def read(rows: list[int]) -> None:
            for found in self.read(alone, list(range(len(rows)))):
                for value in (found["x"] if self.is_batched else [found["x"]]) if converts else ():
                    with suppress(TypeError, ValueError, RuntimeError):  # ragged, or with gaps
                        sys.modules["torch"].tensor(value)

        return self.seconds(read)

    @cached_property
    def costs(self) -> dict[str, float]:
        """The seconds that each column takes of a batch, the costliest first."""
        costs = {}
        for name in sorted(self.sample.column_names, key=self._weight, reverse=True)[:MOST_COLUMNS]:
            costs[name] = self.column_seconds(self.sample[name], self.dataset.features[name], self.format_of(name))
        return dict(sorted(costs.items(), key=lambda cost: -cost[1]))

    @cached_property
    def finding_seconds(self) -> float:
        """To gather the rows of a batch, before any is converted."""
        raw = self.dataset.with_format("arrow")
        return self.seconds(lambda rows: self.read(raw, rows))

    def is_media(self, name: str) -> bool:
        return is_instance(self.dataset.features[name], "datasets", *MEDIA)

    def _weight(self, name: str) -> tuple[bool, int]:
        return self.is_media(name), self.sample[name].nbytes  # a path is short, and its file has to be decoded

    def stored(self, name: str) -> str:
        """Such as "Array3D", or "float32 in lists, 3 deep"."""
        feature = self.dataset.features[name]
        kind = self.sample[name].type
        if is_list(kind) and (depth := number_depth(kind)):
            return f"{number_type(kind)} in " + ("a list" if depth == 1 else f"lists, {depth} deep")
        return feature.dtype if is_instance(feature, "datasets", "Value") else type(feature).__name__

    def frame(self) -> pd.DataFrame:
        total = sum(self.costs.values()) + self.finding_seconds or 1
        rows = [
            (name, self.stored(name), seconds, seconds / total, self.sample[name].nbytes // len(self.sample))
            for name, seconds in self.costs.items()
        ]
        rows.append((FINDING_ROWS, "", self.finding_seconds, self.finding_seconds / total, 0))
        return pd.DataFrame(rows, columns=COLUMNS)


def _before(dataset: Dataset, chain: list[Value]) -> list[Value]:
    return chain[1 : chain.index(dataset)]


def _some_batches(loader: Loader, rows: int) -> list[list[int]]:
    size = min(rows, loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or 1)
    chance = np.random.default_rng(0)
    if type(loader.sampler).__name__ == "SequentialSampler":
        return [list(range(at, at + size)) for at in chance.integers(rows - size + 1, size=ROUNDS)]
    return chance.integers(rows, size=(ROUNDS, size)).tolist()


def _cpu_seconds(read: Reader, rows: list[int]) -> float:
    began = time.thread_time()
    read(rows)
    return time.thread_time() - began


def columns_table(columns: pd.DataFrame) -> Table:
    shown = columns.nlargest(SHOWN_COLUMNS, "seconds")
    title = f"Reading the dataset, by column: {milliseconds(columns['seconds'].sum())} a batch"
    rows = []
    for row in shown.itertuples():
        figures = [f"{row.share:.0%}", milliseconds(row.seconds).removesuffix(" ms")]
        rows.append([*figures, row.column, row.stored, format_bytes(row.row_bytes) if row.stored else ""])
    return Table(title, ["share", "ms", "column", "stored as", "a row"], rows, open=True)
