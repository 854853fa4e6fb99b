"""Takes the sampled batches of one set through every stage."""

from collections.abc import Mapping
from typing import Any

import torch

from dsexplore.base.units import listed
from dsexplore.trainer.collating import Collating, Rows
from dsexplore.trainer.columns import Columns
from dsexplore.trainer.decoding import decoded
from dsexplore.trainer.losses import Losses
from dsexplore.trainer.masks import Masks
from dsexplore.trainer.model import Model
from dsexplore.trainer.notes import Notes
from dsexplore.trainer.ranges import Ranges
from dsexplore.trainer.report import DecodedRow
from dsexplore.trainer.sets import Feed

# A forward pass costs about a third of a training step. So it is made for the first batches of training, for its last,
# which has the odd rows, and for each batch of a new make.
FIRST_PASSES = 2
MOST_PASSES = 5


class Follower:
    def __init__(self, feed: Feed, model: Model, columns: Columns, notes: Notes) -> None:
        self.feed = feed
        self.model = model
        self.columns = columns
        self.notes = notes
        self.collating = Collating(feed, model, columns, notes)
        self.losses = Losses(feed, model, columns, notes)
        self.ranges = Ranges(feed, model)
        self.masks = Masks(feed, model)
        self.rows = self.passes = 0
        self.makes: set[str] = set()
        self.shown: list[DecodedRow] = []

    def follow(self, number: int) -> None:
        """One batch of the sample."""
        rows = self.collating.read(self.feed.groups[number])
        self.rows += len(rows)
        for batch, used in self.collating.batches(rows):
            self._batch(batch, used, number)

    def _batch(self, batch: Any, rows: Rows, number: int) -> None:
        feed = self.feed
        model = self.model
        stages = self.notes.stages[self.feed.name]
        is_first = "Collator" not in stages
        if is_first:
            is_mended = self.columns.needed[feed.name] or self.collating.is_mended
            stages["Collator"] = "once mended: " * bool(is_mended) + _described(batch)
        runnable = batch
        if isinstance(batch, Mapping):
            has_input = model.has_own_loss or (set(batch) - {"labels"}) & model.parameters.keys()
            if not has_input and self.columns.report_no_inputs(feed, self.notes, list(rows.values())):
                return
            given = self.losses.labelled(dict(batch))
            runnable = self.ranges.mended(given, list(rows))
            if number < feed.fair:
                self.masks.measure(given)
            if not self.collating.has_stand_ins:
                self.masks.add(given, rows, runnable)
            if is_first:
                shown = {**given, "labels": None} if self.collating.has_stand_ins else given
                self.shown = decoded(shown, list(rows), model, self.masks.counts_padding is not False)
            if runnable.keys() == batch.keys() and all(runnable[name] is batch[name] for name in batch):
                runnable = batch  # a loss may use its attributes
        make = _described(batch, with_shapes=False)
        is_due = feed.is_training and (self.passes < FIRST_PASSES or number == len(feed.groups) - 1)
        if not model.obstacle and self.passes < MOST_PASSES and (is_due or make not in self.makes):
            self.passes += 1
            self.makes.add(make)
            outcome = self.losses.run(*self._affordable(runnable, rows))
            is_mended = runnable is not batch or stages["Collator"].startswith("once")
            stages.setdefault("Forward pass", "once mended: " * is_mended + outcome)

    def _affordable(self, batch: Any, rows: Rows) -> tuple[Any, Rows]:
        """A batch for evaluation may be far larger than one for training. Its first rows show as much."""
        most = 2 * self.model.trainer.args.train_batch_size
        if self.feed.is_training or len(rows) <= most or self.model.has_own_loss or not isinstance(batch, Mapping):
            return batch, rows
        if not all(torch.is_tensor(value) and value.shape[:1] == (len(rows),) for value in batch.values()):
            return batch, rows
        return {name: value[:most] for name, value in batch.items()}, dict(list(rows.items())[:most])

    def report(self) -> None:
        columns = self.columns.stored[self.feed.name]
        self.ranges.report(self.notes, self.rows, columns)
        self.masks.report(self.notes, columns)


def _described(batch: Any, with_shapes: bool = True) -> str:
    def one(value: Any) -> str:
        if not torch.is_tensor(value):
            return type(value).__name__
        shape = "×".join(map(str, value.shape)) if with_shapes else value.ndim
        return f"{shape} {str(value.dtype).removeprefix('torch.')}"

    if not isinstance(batch, Mapping):
        return f"a {type(batch).__name__}"
    return listed((f"{name} ({one(value)})" for name, value in batch.items()), 12) or "an empty batch"
