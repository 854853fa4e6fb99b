"""The training and evaluation sets of a Trainer: which rows to read, and how the Trainer would read them."""

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from transformers import Trainer
from transformers.trainer_utils import RemoveColumnsCollator, has_length

from dsexplore.base.aliases import Batch, Collator, Dataset, Loader, Sample
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.trainer import _internals
from dsexplore.trainer.model import fresh, overrides
from dsexplore.trainer.wording import edit

# A search for odd rows reads no more of a column, so that it takes milliseconds.
SEARCHED_ROWS = 100_000
SEARCHED_BYTES = 16 * MIB
SEARCHED_COLUMNS = 16
SEARCHED_INDICES = 2_000_000
TRAINING_SET = "training set"
Rows: TypeAlias = dict[int, Sample]  # by their numbers in the set


@dataclass
class SampledSet:
    """The training set or an evaluation set, with the batches that were picked from it."""

    name: str
    dataset: Dataset
    collate: Collator
    batch_size: int
    is_training: bool
    kept_columns: Collection[str] | None  # by the Trainer, or None for all
    has_own_loader: bool = False
    epoch_batches: int | None = None
    batch_rows: list[list[int]] = field(default_factory=list)  # of each batch to check
    random_batches: int = 0  # the first so many; the others were picked for their odd rows
    streamed: list[Sample] = field(default_factory=list)
    searched_rows: int = 0  # among which the odd ones were sought

    @property
    def rows(self) -> set[int]:
        """Those of all picked batches."""
        return {row for rows in self.batch_rows for row in rows}

    @property
    def is_whole(self) -> bool:
        """Whether every row was picked."""
        return has_length(self.dataset) and len(self.rows) >= len(self.dataset)

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, torch.utils.data.IterableDataset) or not hasattr(self.dataset, "__getitem__")

    @property
    def is_table(self) -> bool:
        return is_instance(self.dataset, "datasets", "Dataset")

    @property
    def has_transform(self) -> bool:
        return self.is_table and self.dataset.format["type"] == "custom"

    @property
    def has_stock_collator(self) -> bool:
        return str(getattr(self.collate, "__module__", "")).startswith(("transformers.", "trl."))

    def in_collator(self, reason: str, line: str) -> str:
        """A fix that changes the batch. The collators of transformers have to be wrapped for that."""
        if not self.has_stock_collator:
            return edit(f"{reason} At the end of the collator, add:", line)
        wrapper = ["def collate(rows, collator=trainer.data_collator):", "    batch = collator(rows)", f"    {line}"]
        return edit(f"{reason} Wrap the collator:", *wrapper, "    return batch", "trainer.data_collator = collate")

    def pick(self, rows: float, in_order: bool, drop_last: bool) -> None:
        """Choose the batches of a set with a length: random ones as in training, then those with odd rows."""
        total = len(self.dataset)
        size = self.batch_size
        dice = random.Random(0)
        batches = total // size if drop_last else math.ceil(total / size)
        wanted = math.ceil(min(rows / size, batches))
        odd = [0, total - 1, *self._odd_rows()] if wanted < batches else []
        if in_order:
            numbers = sorted(dice.sample(range(batches), wanted))
            numbers = list(dict.fromkeys([*numbers, *(row // size for row in odd if row // size < batches)]))
            self.batch_rows = [list(range(number * size, min(total, (number + 1) * size))) for number in numbers]
        else:
            drawn = dice.sample(range(total), min(total, wanted * size))
            odd = sorted(set(odd) - set(drawn))
            filling = drawn[: -len(odd) % size]  # a collator may count on whole batches
            self.batch_rows = _batched(drawn + odd + filling, size)
        self.random_batches = wanted

    def _odd_rows(self) -> list[int]:
        """The rows with the longest, shortest, largest, smallest or no value in a column, among the first stored."""
        if not self.is_table:
            return []
        table = self.dataset.data.table.slice(0, SEARCHED_ROWS)
        rows = np.arange(len(table))
        stored = rows
        if (positions := _internals.stored_positions(self.dataset)) is not None:
            indices = positions.slice(0, SEARCHED_INDICES).to_numpy()
            rows = np.flatnonzero(indices < len(table))
            stored = indices[rows].astype(np.int64)
        found = []
        reaches = []
        for column in table.columns[:SEARCHED_COLUMNS]:
            row_bytes = column.slice(0, 100).nbytes / 100
            column = column.slice(0, int(SEARCHED_BYTES / max(1.0, row_bytes)))
            inside = stored < len(column)
            if not inside.any():
                continue
            for measure in _measures(column):
                values = measure[stored[inside]]
                if values.min() != values.max():
                    found += rows[inside][[values.argmin(), values.argmax()]].tolist()
                reaches.append(int(inside.sum()))
        self.searched_rows = min(reaches, default=0)
        return found

    def stream(self, rows: float) -> None:
        """Read the first rows of a stream. After an exception, those before it are kept."""
        size = self.batch_size
        try:
            for row in itertools.islice(self.dataset, None if math.isinf(rows) else math.ceil(rows / size) * size):
                self.streamed.append(fresh(row))
        finally:
            self.batch_rows = _batched(list(range(len(self.streamed))), size)
            self.random_batches = len(self.batch_rows)

    def columns(self, numbers: list[int]) -> list[str]:
        """The columns of these rows that the Trainer could remove. It leaves rows alone that are not dicts."""
        if self.is_table:
            return self.dataset.column_names
        return list(dict.fromkeys(name for row in self.read(numbers) if isinstance(row, dict) for name in row))

    def read(self, numbers: list[int], hidden: Collection[str] = ()) -> list[Sample]:
        """Copies of these rows. The Trainer removes the columns of a table before its transform sees them."""
        dataset = self.dataset
        if self.has_transform and hidden:
            if set(hidden) >= set(dataset.column_names):  # a table with no column has no row to give
                dataset.format["format_kwargs"]["transform"]({})
            dataset = dataset.remove_columns([name for name in dataset.column_names if name in hidden])
            hidden = ()
        if self.is_stream:
            rows = [self.streamed[number] for number in numbers]
        elif getattr(dataset, "__getitems__", None):
            rows = dataset.__getitems__(numbers)
        else:
            rows = [dataset[number] for number in numbers]
        return fresh([without(row, hidden) for row in rows])


def _batched(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def without(row: Sample, hidden: Collection[str]) -> Sample:
    """The row as the Trainer's column removal leaves it."""
    if not hidden or not isinstance(row, dict):
        return row
    return {name: value for name, value in row.items() if name not in hidden}


def _measures(column: pa.ChunkedArray) -> Iterator[NDArray[np.int64]]:
    """Arrays with a number for each row."""
    kind = column.type
    if column.null_count:
        yield column.is_null().to_numpy()
    if pa.types.is_integer(kind):
        yield column.fill_null(0).to_numpy()
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        yield pc.binary_length(column).fill_null(0).to_numpy()
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        yield lengths
        if pa.types.is_integer(kind.value_type) and lengths.any():
            values = pc.list_flatten(column).fill_null(0).to_numpy()
            starts = (lengths.cumsum() - lengths).clip(max=len(values) - 1)
            yield np.maximum.reduceat(values, starts)
            yield np.minimum.reduceat(np.where(values == IGNORED_LABEL, 0, values), starts)


def sets_of(trainer: Trainer) -> Iterator[SampledSet]:
    """The training set, then each evaluation set."""
    args = trainer.args
    kept = _internals.kept_columns(trainer) if args.remove_unused_columns else None
    if trainer.train_dataset is not None or overrides(trainer, "get_train_dataloader"):
        size = _internals.train_batch_size(trainer)
        training = SampledSet(TRAINING_SET, trainer.train_dataset, trainer.data_collator, size, True, kept)
        if has_length(training.dataset):
            batches = len(training.dataset) / (size * args.world_size)
            training.epoch_batches = math.floor(batches) if args.dataloader_drop_last else math.ceil(batches)
        yield training
    for _, name, dataset in evaluation_sets(trainer):
        yield SampledSet(name, dataset, trainer.data_collator, args.eval_batch_size, False, kept)


def evaluation_sets(trainer: Trainer) -> Iterator[tuple[str | None, str, Dataset]]:
    """Each with its key in `eval_dataset`, if that has several, and with its name in findings."""
    sets = trainer.eval_dataset if isinstance(trainer.eval_dataset, Mapping) else {None: trainer.eval_dataset}
    for key, dataset in sets.items():
        if dataset is not None:
            yield key, "evaluation set" if key is None else f"evaluation set {key!r}", dataset


def attribute_of(trainer: Trainer, where: str) -> str:
    """Where the Trainer has the set of this name, such as "eval_dataset['news']". Empty for any other name."""
    for key, name, _ in evaluation_sets(trainer):
        if name == where:
            return "eval_dataset" if key is None else f"eval_dataset[{key!r}]"
    return "train_dataset" if where == TRAINING_SET else ""


def adopt_loader(sampled: SampledSet, trainer: Trainer) -> None:
    """Where a subclass builds the loader, take the dataset and the collator from it."""
    loader = _own_loader(sampled, trainer)
    if loader is None:
        return
    sampled.epoch_batches = len(loader) if has_length(loader) else None
    if not isinstance(loader, torch.utils.data.DataLoader) or loader.batch_sampler is None:
        sampled.dataset = _WholeBatches(loader)
        sampled.collate = lambda rows: rows[0]
        sampled.batch_size = 1
    elif _removes_columns(loader, sampled):  # it is the usual loader, whose removal the check has to see
        return
    else:
        sampled.dataset = loader.dataset
        sampled.collate = loader.collate_fn
        sampled.batch_size = getattr(loader.batch_sampler, "batch_size", None) or sampled.batch_size
    sampled.kept_columns = None
    sampled.has_own_loader = sampled.collate is not trainer.data_collator


def _own_loader(sampled: SampledSet, trainer: Trainer) -> Loader:
    """None where the Trainer's own method builds it, or refuses to."""
    if not overrides(trainer, "get_train_dataloader" if sampled.is_training else "get_eval_dataloader"):
        return None
    try:
        loader = trainer.get_train_dataloader() if sampled.is_training else trainer.get_eval_dataloader(sampled.dataset)
    except ValueError as error:
        if "No columns in the dataset match" in str(error):  # transformers has no type for this error
            return None
        raise
    if loader is None:
        raise TypeError("It returns None in place of a loader")
    return getattr(loader, "base_dataloader", loader)  # behind Accelerate


def _removes_columns(loader: Loader, sampled: SampledSet) -> bool:
    is_narrowed = sampled.is_table and getattr(loader.dataset, "column_names", None) != sampled.dataset.column_names
    return sampled.kept_columns is not None and (is_narrowed or isinstance(loader.collate_fn, RemoveColumnsCollator))


@dataclass
class _WholeBatches:
    """A loader that makes its own batches, as a stream of them."""

    loader: Loader

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.loader)
