"""The last stage: whether the model gives a loss, and on which row it fails."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from transformers.utils import find_labels

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.report.findings import Finding
from dsexplore.trainer.collating import LABEL_COLUMNS, TOKEN_COLUMNS, cause_of
from dsexplore.trainer.columns import Columns
from dsexplore.trainer.masks import MASK_BY_ATTENTION, has_tokens
from dsexplore.trainer.model import IGNORED, Model, Pass, is_ids, overrides
from dsexplore.trainer.notes import Notes, at, edit, quoted, raised
from dsexplore.trainer.recipes.trainer_fixes import _fix_next_tokens
from dsexplore.trainer.sets import Feed

MISSES_LABELS = re.compile("did not return a loss|'labels'|NoneType")
PROBED_TOKENS = 8  # enough to see whether a model shifts its labels
TRIED_ROWS = 16  # one at a time, in the search for the row that breaks a model


class Losses:
    def __init__(self, feed: Feed, model: Model, columns: Columns, notes: Notes) -> None:
        self.feed = feed
        self.model = model
        self.columns = columns
        self.notes = notes
        self.label_names: list[str] = model.trainer.label_names or find_labels(type(model.core))
        self.lacks_labels: bool | None = None
        self.adds_labels = False

    def labelled(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The batch, with the labels that `apply_fixes` would add."""
        model = self.model
        if any(batch.get(name) is not None for name in ("labels", *self.label_names)):
            return batch
        if self.lacks_labels is None:
            self.lacks_labels = model.kind != "other" and not model.has_own_loss
            if model.kind != "other" and model.has_own_loss:
                self.lacks_labels = bool(MISSES_LABELS.search(str(model.run(batch, True).error)))
            if self.lacks_labels:
                self.adds_labels = self._predicts_its_input(batch)
                self._report_no_labels(batch)
        return {**batch, "labels": _fix_next_tokens(batch)} if self.adds_labels and has_tokens(batch) else batch

    def _predicts_its_input(self, batch: dict[str, Any]) -> bool:
        """Only then does the task define the labels. Some decoders want them shifted, and some data has its own."""
        model = self.model
        stored = self.columns.stored[self.feed.name]
        if model.kind != "causal" or not has_tokens(batch) or set(stored) & set(LABEL_COLUMNS):
            return False
        if any(
            torch.is_tensor(batch[name]) and batch[name].is_floating_point() for name in batch.keys() - TOKEN_COLUMNS
        ):
            return False  # pictures or sound, whose tokens are no target
        ids = torch.arange(1, PROBED_TOKENS + 1)[None]
        target = model.run({"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}, True).target
        return not model.has_own_loss if target is None else ids[0, 0] not in target.cpu()

    def _report_no_labels(self, batch: dict[str, Any]) -> None:
        model = self.model
        stored = self.columns.stored[self.feed.name]
        message = (
            f"{model.name} returns no loss, as the batches of the {self.feed.name} have no labels: "
            f"only {quoted(batch)}."
        )
        if self.adds_labels:
            line = MASK_BY_ATTENTION if "attention_mask" in batch else 'batch["labels"] = batch["input_ids"].clone()'
            fix = self.feed.in_collator("A causal model learns its own input.", line)
        elif given := [name for name in LABEL_COLUMNS if name in stored]:
            line = f'batch["labels"] = torch.tensor([row[{given[0]!r}] for row in rows])'
            fix = self.feed.in_collator(f"Pass the dataset's {given[0]!r} on.", line)
        elif model.kind == "seq2seq":
            fix = edit("Tokenise the targets too:", "tokenizer(sources, text_target=targets, truncation=True)")
        elif model.kind == "masked":
            fix = edit("Mask some tokens:", "Trainer(..., data_collator=DataCollatorForLanguageModeling(tokenizer))")
        else:
            spare = [name for name in stored if name not in batch]
            words = "Only you know the target." + f" The other columns are {quoted(spare)}." * bool(spare)
            fix = edit(
                f"{words} Name it so that the Trainer keeps it:", 'dataset = dataset.rename_column(TARGET, "labels")'
            )
        settings = {"add_labels": True} if self.adds_labels and not self.feed.has_own_loader else {}
        self._report_no_loss(message, fix, "labels", **settings)

    def _report_no_loss(self, message: str, fix: str, cause: str, **settings: Any) -> None:
        args = self.model.trainer.args
        is_needed = self.feed.is_training or args.metric_for_best_model in ("loss", "eval_loss")
        severity: Severity = "error" if is_needed else "warning"
        self.notes.add(self.feed.name, Finding(codes.NO_LOSS, severity, message, fix), cause, **settings)

    def run(self, batch: Any, rows: Mapping[int, Any]) -> str:
        """Report what the forward pass of a batch shows, and say it in a few words."""
        model = self.model
        where = self.feed.name
        record = model.run(batch, self.feed.is_training)
        if record.error is None and record.loss is None and not self.feed.is_training and not self.lacks_labels:
            record = self._name_labels(batch) or record
        has_no_loss = "did not return a loss" in str(record.error) or (
            record.error is None and not _is_scalar(record.loss)
        )
        if (
            self.lacks_labels
            and not self.adds_labels
            and (has_no_loss or model.kind == "seq2seq" or model.has_own_loss)
        ):
            return "no loss"
        if has_no_loss:
            if self.feed.is_training or not overrides(model.trainer, "prediction_step", "evaluate", "evaluation_loop"):
                self._report_no_scalar(batch)
            return "no loss"
        if record.error:
            self._report_error(record.error, batch, list(rows))
            return f"fails with {type(record.error).__name__}"
        labels = batch.get("labels") if isinstance(batch, Mapping) else None
        if not record.loss.isfinite() and not (is_ids(labels) and _counts_nothing(labels, model)):
            row = self._culprit(batch, list(rows), lambda each: _is_scalar(each.loss) and not each.loss.isfinite())
            tensors = batch.items() if isinstance(batch, Mapping) else []
            odd = [name for name, value in tensors if torch.is_tensor(value) and not value.isfinite().all()]
            message = f"The loss is {float(record.loss)} on {at(row, where)}."
            message += f" The batch has NaN or infinity in {quoted(odd)}." * bool(odd)
            fix = "Fill such values, or leave their rows out." if odd else "Look for NaN in the weights, or use bf16."
            self.notes.add(where, Finding.of(codes.LOSS_NOT_FINITE, message, fix, row=row))
        return f"loss {float(record.loss):.3g}"

    def _name_labels(self, batch: Any) -> Pass | None:
        """Evaluation computes a loss only for the labels that the Trainer knows by name."""
        trainer = self.model.trainer
        if not isinstance(batch, Mapping) or overrides(trainer, "prediction_step", "evaluate", "evaluation_loop"):
            return None
        names = [name for name in dict.fromkeys([*self.label_names, "labels"]) if batch.get(name) is not None]
        if not names:
            return None
        message = (
            f"Evaluation reports no loss: the Trainer looks for the labels {trainer.label_names!r}, "
            f"and the batches of the {self.feed.name} have {names!r}."
        )
        fix = edit("Name them:", f"TrainingArguments(..., label_names={names!r})")
        self._report_no_loss(message, fix, "names", label_names=names)
        trainer.label_names = names  # of the stand-in
        return self.model.run(batch, False)

    def _report_no_scalar(self, batch: Any) -> None:
        model = self.model
        where = self.feed.name
        keys = list(batch) if isinstance(batch, Mapping) else []
        if missing := [name for name in self.label_names if name not in keys]:
            message = f"{model.name} returns no loss, as the batches of the {where} have no {quoted(missing)}."
            fix = edit("Name the column of targets so:", f"dataset = dataset.rename_column(TARGET, {missing[0]!r})")
        elif self.feed.is_training or self.label_names:
            message = f"{model.name} returns no single number as its loss for a batch of the {where}: {quoted(keys)}."
            fix = edit("Compute it in forward:", 'return {"loss": loss, "logits": logits}')
        else:
            message = f"Evaluation reports no loss, as the Trainer cannot tell the labels among {quoted(keys)}."
            fix = edit("Name them:", "TrainingArguments(..., label_names=[TARGET])")
        self._report_no_loss(message, fix, "labels" if missing else "model")

    def _report_error(self, error: Exception, batch: Any, rows: list[int]) -> None:
        if self.notes.has(self.feed.name, codes.MODEL_ERROR, cause_of(error)):
            return
        row = self._culprit(batch, rows, lambda each: type(each.error) is type(error))
        message = f"The forward pass fails on {at(row, self.feed.name)}. {raised(error)}"
        message += f" The batch has rows {', '.join(map(str, rows[:TRIED_ROWS]))}." * (row is None)
        fix = _advice(str(error), batch, self.model)
        self.notes.add(self.feed.name, Finding.of(codes.MODEL_ERROR, message, fix, row=row), cause_of(error))

    def _culprit(self, batch: Any, rows: list[int], is_bad: Any) -> int | None:
        """The first row that shows the fault alone."""
        if len(rows) == 1 or not isinstance(batch, Mapping):
            return rows[0] if len(rows) == 1 else None
        names = [name for name, value in batch.items() if torch.is_tensor(value) and value.shape[:1] == (len(rows),)]
        for line, row in enumerate(rows[:TRIED_ROWS] if names else []):
            single = {**batch, **{name: batch[name][line : line + 1] for name in names}}
            if is_bad(self.model.run(single, self.feed.is_training)):
                return row
        return None


def _advice(error: str, batch: Any, model: Model) -> str:
    """The edit for the failures that are met most."""
    if not isinstance(batch, Mapping):
        words = f"The collator returns a {type(batch).__name__}. Name the model's arguments:"
        return edit(words, 'return {"input_ids": ids, "labels": labels}')
    if "unexpected keyword argument 'num_items_in_batch'" in error:
        return edit("Take it:", "def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):")
    if "no padding token is defined" in error:
        return edit("Tell the model its pad token:", "model.config.pad_token_id = tokenizer.pad_token_id")
    if plain := [name for name in batch if name in model.parameters and isinstance(batch[name], list | np.ndarray)]:
        return edit(f"The collator has to make tensors of {quoted(plain)}:", 'tokenizer(..., return_tensors="pt")')
    if is_ids(batch.get("input_ids"), 3) and batch["input_ids"].shape[1] == 1:
        words = "Each row has a batch dimension of its own. Tokenise a single row with no return_tensors, or:"
        return edit(words, "row = {name: value.squeeze(0) for name, value in encoded.items()}")
    return "Compare the collator's batch, in the table of stages, with what the model and its loss take."


def _is_scalar(loss: Any) -> bool:
    return torch.is_tensor(loss) and loss.numel() == 1


def _counts_nothing(labels: Any, model: Model) -> bool:
    return bool(((labels[..., 1:] if model.kind == "causal" else labels) == IGNORED).all())
