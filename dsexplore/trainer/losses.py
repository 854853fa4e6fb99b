"""The last stage: whether the model gives a loss, and on which row it fails."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import torch
from transformers.utils import find_labels

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Tensor
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.report.findings import Finding
from dsexplore.trainer.collating import TOKEN_COLUMNS
from dsexplore.trainer.columns import LABEL_COLUMNS, ColumnRemoval
from dsexplore.trainer.draft import Fixes, ReportDraft, cause_of
from dsexplore.trainer.masks import COPY, MASK_BY_ATTENTION, has_tokens
from dsexplore.trainer.model import CheckedModel, ForwardPass, Inputs, is_ids, overrides
from dsexplore.trainer.recipes.trainer_fixes import _fix_next_tokens
from dsexplore.trainer.sets import Rows, SampledSet
from dsexplore.trainer.wording import at, edit, quoted, raised

# transformers and Python raise plain errors for these, so only their texts tell.
NO_LOSS_WORDS = "did not return a loss"
MISSES_LABELS = re.compile(f"{NO_LOSS_WORDS}|'labels'|NoneType")
OLD_SIGNATURE_WORDS = "unexpected keyword argument 'num_items_in_batch'"
NO_PAD_ID_WORDS = "no padding token is defined"

PROBED_TOKENS = 8  # enough to see whether a model shifts its labels
TRIED_ROWS = 16  # one at a time, in the search for the row that breaks a model


class LossCheck:
    """Runs the batches of one set through the model. `adds_labels` says that it gives them the labels they lack."""

    def __init__(self, sampled: SampledSet, model: CheckedModel, removal: ColumnRemoval, draft: ReportDraft) -> None:
        self.sampled = sampled
        self.model = model
        self.draft = draft
        self.adds_labels = False
        self._stored = removal.stored[sampled.name]
        self._label_names: list[str] = model.trainer.label_names or find_labels(type(model.core))
        self._lacks_labels: bool | None = None  # until a batch comes without any
        self._has_own_evaluation = overrides(model.trainer, "prediction_step", "evaluate", "evaluation_loop")

    def labelled(self, batch: Inputs) -> Inputs:
        """The batch, with the labels that `apply_fixes` would add."""
        if any(batch.get(name) is not None for name in ("labels", *self._label_names)):
            return batch
        if self._lacks_labels is None:
            self._lacks_labels = self._needs_labels(batch)
            if self._lacks_labels:
                self.adds_labels = self._predicts_its_input(batch)
                self._report_no_labels(batch)
        return {**batch, "labels": _fix_next_tokens(batch)} if self.adds_labels and has_tokens(batch) else batch

    def _needs_labels(self, batch: Inputs) -> bool:
        model = self.model
        if model.kind == "other":
            return False
        return not model.has_own_loss or bool(MISSES_LABELS.search(str(model.run(batch).error)))

    def _predicts_its_input(self, batch: Inputs) -> bool:
        """Only then does the task define the labels. Some decoders want them shifted, and some data has its own."""
        model = self.model
        if model.kind != "causal" or not has_tokens(batch) or set(self._stored) & set(LABEL_COLUMNS):
            return False
        others = (batch[name] for name in batch.keys() - TOKEN_COLUMNS)
        if any(torch.is_tensor(value) and value.is_floating_point() for value in others):
            return False  # pictures or sound, whose tokens are no target
        ids = torch.arange(1, PROBED_TOKENS + 1)[None]
        target = model.run({"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}).target
        if target is None:
            return not model.has_own_loss
        return ids[0, 0] not in target.cpu()

    def _report_no_labels(self, batch: Inputs) -> None:
        message = (
            f"{self.model.name} returns no loss, as the batches of the {self.sampled.name} have no labels: "
            f"only {quoted(batch)}."
        )
        fixes: Fixes = {"add_labels": True} if self.adds_labels and not self.sampled.has_own_loader else {}
        self._report_no_loss(message, self._labels_fix(batch), "labels", fixes)

    def _labels_fix(self, batch: Inputs) -> str:
        if self.adds_labels:
            line = MASK_BY_ATTENTION if "attention_mask" in batch else COPY
            return self.sampled.in_collator("A causal model learns its own input.", line)
        if given := [name for name in LABEL_COLUMNS if name in self._stored]:
            line = f'batch["labels"] = torch.tensor([row[{given[0]!r}] for row in rows])'
            return self.sampled.in_collator(f"Pass the dataset's {given[0]!r} on.", line)
        if self.model.writes_down_media:
            return edit("Tokenise each row's text:", 'row["labels"] = tokenizer(row[TEXT]).input_ids')
        if self.model.kind == "seq2seq":
            return edit("Tokenise the targets too:", "tokenizer(sources, text_target=targets, truncation=True)")
        if self.model.kind == "masked":
            return edit("Mask some tokens:", "Trainer(..., data_collator=DataCollatorForLanguageModeling(tokenizer))")
        words = "Only you know the target."
        if spare := [name for name in self._stored if name not in batch]:
            words += f" The other columns are {quoted(spare)}."
        line = 'dataset = dataset.rename_column(TARGET, "labels")'
        return edit(f"{words} Name it so that the Trainer keeps it:", line)

    def _report_no_loss(self, message: str, fix: str, cause: str, fixes: Fixes | None = None) -> None:
        is_needed = self.sampled.is_training or self.model.trainer.args.metric_for_best_model in ("loss", "eval_loss")
        finding = Finding.of(codes.NO_LOSS, message, fix, severity=None if is_needed else "warning")
        self.draft.add(self.sampled.name, finding, cause, fixes)

    def run(self, batch: Batch, rows: Rows) -> str:
        """Report what the forward pass of a batch shows, and say it in a few words."""
        record = self._forward(batch)
        if self._is_explained_by_labels(record):
            return "no loss"
        if _has_no_loss(record):
            if self.sampled.is_training or not self._has_own_evaluation:
                self._report_no_scalar(batch)
            return "no loss"
        if record.error:
            self._report_error(record.error, batch, list(rows))
            return f"fails with {type(record.error).__name__}"
        if not record.loss.isfinite() and not _counts_no_label(batch, self.model):
            self._report_not_finite(float(record.loss), batch, list(rows))
        return f"loss {float(record.loss):.3g}"

    def _forward(self, batch: Batch) -> ForwardPass:
        record = self.model.run(batch, self.sampled.is_training)
        is_silent = record.error is None and record.loss is None
        if is_silent and not self.sampled.is_training and not self._lacks_labels:
            return self._name_labels(batch) or record
        return record

    def _is_explained_by_labels(self, record: ForwardPass) -> bool:
        """Whether the lack of labels, which has its finding already, is why the pass came to nothing."""
        if not self._lacks_labels or self.adds_labels:
            return False
        return _has_no_loss(record) or self.model.kind == "seq2seq" or self.model.has_own_loss

    def _name_labels(self, batch: Batch) -> ForwardPass | None:
        """Evaluation computes a loss only for the labels that the Trainer knows by name."""
        trainer = self.model.trainer
        if not isinstance(batch, Mapping) or self._has_own_evaluation:
            return None
        names = [name for name in dict.fromkeys([*self._label_names, "labels"]) if batch.get(name) is not None]
        if not names:
            return None
        message = (
            f"Evaluation reports no loss: the Trainer looks for the labels {trainer.label_names!r}, "
            f"and the batches of the {self.sampled.name} have {names!r}."
        )
        fix = edit("Name them:", f"TrainingArguments(..., label_names={names!r})")
        self._report_no_loss(message, fix, "names", {"label_names": names})
        trainer.label_names = names  # of the stand-in
        return self.model.run(batch, is_training=False)

    def _report_no_scalar(self, batch: Batch) -> None:
        model = self.model
        where = self.sampled.name
        keys = list(batch) if isinstance(batch, Mapping) else []
        if missing := [name for name in self._label_names if name not in keys]:
            message = f"{model.name} returns no loss, as the batches of the {where} have no {quoted(missing)}."
            fix = edit("Name the column of targets so:", f"dataset = dataset.rename_column(TARGET, {missing[0]!r})")
        elif self.sampled.is_training or self._label_names:
            message = f"{model.name} returns no single number as its loss for a batch of the {where}: {quoted(keys)}."
            fix = edit("Compute it in forward:", 'return {"loss": loss, "logits": logits}')
        else:
            message = f"Evaluation reports no loss, as the Trainer cannot tell the labels among {quoted(keys)}."
            fix = edit("Name them:", "TrainingArguments(..., label_names=[TARGET])")
        self._report_no_loss(message, fix, "labels" if missing else "model")

    def _report_error(self, error: Exception, batch: Batch, rows: list[int]) -> None:
        where = self.sampled.name
        if self.draft.has(where, codes.MODEL_ERROR, cause_of(error)):
            return
        row = self._culprit(batch, rows, lambda each: type(each.error) is type(error))
        message = f"The forward pass fails on {at(row, where)}. {raised(error)}"
        if row is None:
            message += f" The batch has rows {', '.join(map(str, rows[:TRIED_ROWS]))}."
        fix = _advice(error, batch, self.model)
        self.draft.add(where, Finding.of(codes.MODEL_ERROR, message, fix, row=row), cause_of(error))

    def _report_not_finite(self, loss: float, batch: Batch, rows: list[int]) -> None:
        row = self._culprit(batch, rows, lambda each: _is_scalar(each.loss) and not each.loss.isfinite())
        message = f"The loss is {loss} on {at(row, self.sampled.name)}."
        fix = "Look for NaN in the weights, or use bf16."
        values = batch.items() if isinstance(batch, Mapping) else []
        if odd := [name for name, value in values if torch.is_tensor(value) and not value.isfinite().all()]:
            message += f" The batch has NaN or infinity in {quoted(odd)}."
            fix = "Fill such values, or leave their rows out."
        self.draft.add(self.sampled.name, Finding.of(codes.LOSS_NOT_FINITE, message, fix, row=row))

    def _culprit(self, batch: Batch, rows: list[int], is_bad: Callable[[ForwardPass], bool]) -> int | None:
        """The first row that shows the fault alone."""
        if len(rows) == 1:
            return rows[0]
        if not isinstance(batch, Mapping):
            return None
        names = [name for name, value in batch.items() if torch.is_tensor(value) and value.shape[:1] == (len(rows),)]
        if not names:
            return None
        for line, row in enumerate(rows[:TRIED_ROWS]):
            single = {**batch, **{name: batch[name][line : line + 1] for name in names}}
            if is_bad(self.model.run(single, self.sampled.is_training)):
                return row
        return None


def _advice(error: Exception, batch: Batch, model: CheckedModel) -> str:
    """The edit for the failures that are met most."""
    if not isinstance(batch, Mapping):
        words = f"The collator returns a {type(batch).__name__}. Name the model's arguments:"
        return edit(words, 'return {"input_ids": ids, "labels": labels}')
    if OLD_SIGNATURE_WORDS in str(error):
        return edit("Take it:", "def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):")
    if NO_PAD_ID_WORDS in str(error):
        return edit("Tell the model its pad token:", "model.config.pad_token_id = tokenizer.pad_token_id")
    if plain := [name for name in batch if name in model.parameters and isinstance(batch[name], list | np.ndarray)]:
        return edit(f"The collator has to make tensors of {quoted(plain)}:", 'tokenizer(..., return_tensors="pt")')
    if is_ids(batch.get("input_ids"), 3) and batch["input_ids"].shape[1] == 1:
        words = "Each row has a batch dimension of its own. Tokenise a single row with no return_tensors, or:"
        return edit(words, "row = {name: value.squeeze(0) for name, value in encoded.items()}")
    return "Compare the collator's batch, in the table of stages, with what the model and its loss take."


def _is_scalar(loss: Tensor) -> bool:
    return torch.is_tensor(loss) and loss.numel() == 1


def _has_no_loss(record: ForwardPass) -> bool:
    if record.error is None:
        return not _is_scalar(record.loss)
    return NO_LOSS_WORDS in str(record.error)


def _counts_no_label(batch: Batch, model: CheckedModel) -> bool:
    """Such a batch has a loss of NaN, and a finding of its own."""
    labels: Tensor = batch.get("labels") if isinstance(batch, Mapping) else None
    if not is_ids(labels):
        return False
    if model.kind == "causal":
        labels = labels[..., 1:]
    return bool((labels == IGNORED_LABEL).all())
