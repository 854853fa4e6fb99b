"""Takes the sampled batches of one set through every stage."""

from collections.abc import Mapping

import torch

from dsexplore.base.aliases import Batch, Value
from dsexplore.base.units import listed
from dsexplore.trainer.collating import CollatorCheck
from dsexplore.trainer.columns import ColumnRemoval
from dsexplore.trainer.decoding import decoded
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.losses import LossCheck
from dsexplore.trainer.masks import MaskCheck
from dsexplore.trainer.model import CheckedModel
from dsexplore.trainer.ranges import RangeCheck
from dsexplore.trainer.report import DecodedRow
from dsexplore.trainer.sets import Rows, SampledSet

# A forward pass costs about a third of a training step. So it is made for the first batches of training, for its last,
# which has the odd rows, and for each batch with other names or types than those before.
FIRST_PASSES = 2
MOST_PASSES = 5


class SetCheck:
    """The checks of one set. `passes` counts the batches that went through the model, and `shown` is the first."""

    def __init__(self, sampled: SampledSet, model: CheckedModel, removal: ColumnRemoval, draft: ReportDraft) -> None:
        self.sampled = sampled
        self.model = model
        self.removal = removal
        self.draft = draft
        self.collator = CollatorCheck(sampled, model, removal, draft)
        self.losses = LossCheck(sampled, model, removal, draft)
        self.ranges = RangeCheck(sampled, model)
        self.masks = MaskCheck(sampled, model)
        self.passes = 0
        self.shown: list[DecodedRow] = []
        self._rows_read = 0
        self._passed_forms: set[str] = set()
        self._is_first_mended = False

    def check_batch(self, number: int) -> None:
        """One batch of the sample."""
        rows = self.collator.read(self.sampled.batch_rows[number])
        self._rows_read += len(rows)
        for batch, used in self.collator.batches(rows):
            self._check_collated(batch, used, number)

    def _check_collated(self, batch: Batch, rows: Rows, number: int) -> None:
        stages = self.draft.stages[self.sampled.name]
        is_first = "Collator" not in stages
        if is_first:
            self._is_first_mended = bool(self.removal.needed[self.sampled.name]) or self.collator.is_mended
            stages["Collator"] = _outcome(_described(batch), self._is_first_mended)
        runnable = batch
        if isinstance(batch, Mapping):
            has_input = self.model.takes_input_of(batch)
            if not has_input and self.removal.report_no_inputs(self.sampled, self.draft, list(rows.values())):
                return
            runnable = self._check_values(batch, rows, number, is_first)
        form = _described(batch, with_shapes=False)
        if self._is_pass_due(number, form):
            self.passes += 1
            self._passed_forms.add(form)
            outcome = self.losses.run(*self._affordable(runnable, rows))
            stages.setdefault("Forward pass", _outcome(outcome, runnable is not batch or self._is_first_mended))

    def _check_values(self, batch: Mapping[str, Value], rows: Rows, number: int, is_first: bool) -> Batch:
        """Look at the ids, the labels and the masks, and give the batch as the model can take it."""
        given = self.losses.labelled(dict(batch))
        runnable = self.ranges.mended(given, list(rows))
        if number < self.sampled.random_batches:
            self.masks.measure_padding(given)
        if not self.collator.has_made_up_labels:
            self.masks.add(given, rows, runnable)
        if is_first:
            shown = {**given, "labels": None} if self.collator.has_made_up_labels else given
            self.shown = decoded(shown, list(rows), self.model, self.masks.counts_padding is not False)
        if runnable.keys() == batch.keys() and all(runnable[name] is batch[name] for name in batch):
            return batch  # a loss may use its attributes
        return runnable

    def _is_pass_due(self, number: int, form: str) -> bool:
        if self.model.obstacle or self.passes >= MOST_PASSES:
            return False
        is_at_an_end = self.passes < FIRST_PASSES or number == len(self.sampled.batch_rows) - 1
        return (self.sampled.is_training and is_at_an_end) or form not in self._passed_forms

    def _affordable(self, batch: Batch, rows: Rows) -> tuple[Batch, Rows]:
        """A batch for evaluation may be far larger than one for training. Its first rows show as much."""
        most = 2 * self.model.trainer.args.train_batch_size
        if self.sampled.is_training or len(rows) <= most or self.model.has_own_loss or not isinstance(batch, Mapping):
            return batch, rows
        if not all(torch.is_tensor(value) and value.shape[:1] == (len(rows),) for value in batch.values()):
            return batch, rows
        return {name: value[:most] for name, value in batch.items()}, dict(list(rows.items())[:most])

    def report(self) -> None:
        """The findings that rest on counts over all batches."""
        columns = self.removal.stored[self.sampled.name]
        self.ranges.report(self.draft, self._rows_read, columns)
        self.masks.report(self.draft, columns)


def _outcome(words: str, is_mended: bool) -> str:
    return f"once mended: {words}" if is_mended else words


def _described(batch: Batch, with_shapes: bool = True) -> str:
    def one(value: Value) -> str:
        if not torch.is_tensor(value):
            return type(value).__name__
        shape = "×".join(map(str, value.shape)) if with_shapes else value.ndim
        return f"{shape} {str(value.dtype).removeprefix('torch.')}"

    if not isinstance(batch, Mapping):
        return f"a {type(batch).__name__}"
    return listed((f"{name} ({one(value)})" for name, value in batch.items()), 12) or "an empty batch"
