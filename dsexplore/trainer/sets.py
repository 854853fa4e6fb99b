"""The training and evaluation sets of a Trainer: which rows to read, and how the Trainer would read them."""

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from transformers.trainer_utils import RemoveColumnsCollator, has_length

from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.trainer.model import fresh, overrides
from dsexplore.trainer.notes import edit

# A search for odd rows reads no more of a column, so that it takes milliseconds.
SCANNED_ROWS = 100_000
SCANNED_BYTES = 16 * MIB
SCANNED_COLUMNS = 16
SCANNED_INDICES = 2_000_000


@dataclass
class Feed:
    """One set. `groups` are the rows of the batches to follow; those from `fair` on were picked for being odd."""

    name: str
    dataset: Any
    collate: Any
    batch_size: int
    is_training: bool
    accepted: Collection[str] | None  # the columns that the Trainer keeps, or None for all
    has_own_loader: bool = False
    batches: int | None = None  # in an epoch
    groups: list[list[int]] = field(default_factory=list)
    fair: int = 0
    streamed: list[Any] = field(default_factory=list)
    scanned: int = 0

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
        return str(getattr(self.collate, "__module__", "")).startswith("transformers.")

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
            self.groups = [list(range(number * size, min(total, (number + 1) * size))) for number in numbers]
        else:
            drawn = dice.sample(range(total), min(total, wanted * size))
            odd = sorted(set(odd) - set(drawn))
            order = drawn + odd + drawn[: -len(odd) % size]  # a collator may count on whole batches
            self.groups = [order[start : start + size] for start in range(0, len(order), size)]
        self.fair = wanted

    def _odd_rows(self) -> list[int]:
        """The rows with the longest, shortest, largest, smallest or no value in a column, among the first stored."""
        if not self.is_table:
            return []
        table = self.dataset.data.table.slice(0, SCANNED_ROWS)
        rows = stored = np.arange(len(table))
        if self.dataset._indices is not None:  # after a shuffle, a split, a filter or an interleave
            indices = self.dataset._indices.table.column(0).slice(0, SCANNED_INDICES).to_numpy()
            rows = np.flatnonzero(indices < len(table))
            stored = indices[rows].astype(np.int64)
        found = []
        reaches = []
        for column in table.columns[:SCANNED_COLUMNS]:
            row_bytes = column.slice(0, 100).nbytes / 100
            column = column.slice(0, int(SCANNED_BYTES / max(1.0, row_bytes)))
            inside = stored < len(column)
            for measure in _measures(column) if inside.any() else []:
                values = measure[stored[inside]]
                found += rows[inside][[values.argmin(), values.argmax()]].tolist() * bool(values.min() != values.max())
                reaches.append(int(inside.sum()))
        self.scanned = min(reaches, default=0)
        return found

    def stream(self, rows: float) -> None:
        """Read the first rows of a stream. After an exception, those before it are kept."""
        size = self.batch_size
        try:
            for row in itertools.islice(self.dataset, None if math.isinf(rows) else math.ceil(rows / size) * size):
                self.streamed.append(fresh(row))
        finally:
            order = list(range(len(self.streamed)))
            self.groups = [order[start : start + size] for start in range(0, len(order), size)]
            self.fair = len(self.groups)

    def columns(self, group: list[int]) -> list[str]:
        """The columns that the Trainer could remove. It leaves rows alone that are not dicts."""
        if self.is_table:
            return self.dataset.column_names
        return list(dict.fromkeys(name for row in self.read(group) if isinstance(row, dict) for name in row))

    def read(self, group: list[int], hidden: Collection[str] = ()) -> list[Any]:
        """Copies of these rows. The Trainer removes the columns of a table before its transform sees them."""
        dataset = self.dataset
        if self.has_transform and hidden:
            if set(hidden) >= set(dataset.column_names):  # a table with no column has no row to give
                dataset.format["format_kwargs"]["transform"]({})
            dataset = dataset.remove_columns([name for name in dataset.column_names if name in hidden])
            hidden = ()
        if self.is_stream:
            rows = [self.streamed[row] for row in group]
        else:
            rows = (
                dataset.__getitems__(group) if getattr(dataset, "__getitems__", None) else [dataset[i] for i in group]
            )
        return fresh([without(row, hidden) for row in rows])


def without(row: Any, hidden: Collection[str]) -> Any:
    """The row as the Trainer's column removal leaves it."""
    is_filtered = hidden and isinstance(row, dict)
    return {name: value for name, value in row.items() if name not in hidden} if is_filtered else row


def _measures(column: Any) -> Iterator[Any]:
    """Arrays with a number for each row."""
    kind = column.type
    if column.null_count:
        yield column.is_null().to_numpy()
    if pa.types.is_integer(kind):
        yield column.fill_null(0).to_numpy()
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
        yield pc.binary_length(column).fill_null(0).to_numpy()
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        yield (lengths := pc.list_value_length(column).fill_null(0).to_numpy())
        if pa.types.is_integer(kind.value_type) and lengths.any():
            values = pc.list_flatten(column).fill_null(0).to_numpy()
            starts = (lengths.cumsum() - lengths).clip(max=len(values) - 1)
            yield np.maximum.reduceat(values, starts)
            yield np.minimum.reduceat(np.where(values == -100, 0, values), starts)


def feeds(trainer: Any) -> Iterator[Feed]:
    """The training set, then each evaluation set."""
    args = trainer.args
    accepted = None
    if args.remove_unused_columns:
        trainer._set_signature_columns_if_needed()
        accepted = trainer._signature_columns
    if trainer.train_dataset is not None or overrides(trainer, "get_train_dataloader"):
        size = trainer._train_batch_size
        feed = Feed("training set", trainer.train_dataset, trainer.data_collator, size, True, accepted)
        if has_length(feed.dataset):
            batches = len(feed.dataset) / (size * args.world_size)
            feed.batches = math.floor(batches) if args.dataloader_drop_last else math.ceil(batches)
        yield feed
    sets = trainer.eval_dataset if isinstance(trainer.eval_dataset, Mapping) else {None: trainer.eval_dataset}
    for key, dataset in sets.items():
        if dataset is not None:
            name = "evaluation set" + f" {key!r}" * (key is not None)
            yield Feed(name, dataset, trainer.data_collator, args.eval_batch_size, False, accepted)


def adopt_loader(feed: Feed, trainer: Any) -> None:
    """Where a subclass builds the loader, take the dataset and the collator from it."""
    method = "get_train_dataloader" if feed.is_training else "get_eval_dataloader"
    if not overrides(trainer, method):
        return
    try:
        loader = getattr(trainer, method)(*[feed.dataset] * (not feed.is_training))
    except ValueError as error:
        if "No columns in the dataset match" in str(error):
            return
        raise
    loader = getattr(loader, "base_dataloader", loader)  # behind Accelerate
    feed.batches = len(loader) if has_length(loader) else None
    if not isinstance(loader, torch.utils.data.DataLoader) or loader.batch_sampler is None:  # it yields whole batches
        feed.dataset = Batches(loader)
        feed.collate = lambda rows: rows[0]
        feed.batch_size = 1
    else:
        is_narrowed = feed.is_table and getattr(loader.dataset, "column_names", None) != feed.dataset.column_names
        if feed.accepted is not None and (is_narrowed or isinstance(loader.collate_fn, RemoveColumnsCollator)):
            return
        feed.dataset = loader.dataset
        feed.collate = loader.collate_fn
        feed.batch_size = getattr(loader.batch_sampler, "batch_size", None) or feed.batch_size
    feed.accepted, feed.has_own_loader = None, feed.collate is not trainer.data_collator


@dataclass
class Batches:
    """A loader that makes its own batches, as a stream of them."""

    loader: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(self.loader)
