"""Which tokens count in the loss, and which are padding."""

from collections.abc import Mapping
from typing import Any

import torch

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.report.findings import Finding
from dsexplore.trainer.model import IGNORED, Model, is_ids
from dsexplore.trainer.notes import Notes, at, edit
from dsexplore.trainer.ranges import Tally
from dsexplore.trainer.recipes.trainer_fixes import _fix_masked_ends, _fix_padding
from dsexplore.trainer.sets import Feed

MOSTLY = 0.5
LEAST_RUN = 3  # with no mask to tell, fewer pad ids in a row may be text
LEAST_COMPARED = 20
COPY = 'batch["labels"] = batch["input_ids"].clone()'
MASK_BY_ATTENTION = 'batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)'


def padding_of(batch: Mapping[str, Any], model: Model, in_labels: bool = False) -> Any:
    """Which tokens of the inputs, or of a decoder's labels, are padding."""
    padding = _fix_padding(batch, model.pad_id, model.end_ids, in_labels)
    mask = None if in_labels else batch.get("attention_mask")
    is_told = mask is not None and mask.shape == padding.shape
    is_own_token = getattr(model.tokenizer, "pad_token_id", None) not in (None, *model.end_ids)
    if is_told or is_own_token:
        return padding
    given = batch["labels"] == IGNORED if in_labels else torch.zeros_like(padding)
    return padding if (padding & ~given).sum(1).max() >= LEAST_RUN else padding & given


def has_tokens(batch: Any) -> bool:
    """Whether the batch has token ids, and no mask but a tensor."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else False
    return (mask is None or torch.is_tensor(mask)) and is_ids(batch.get("input_ids"), 2)


def has_token_labels(batch: Mapping[str, Any], model: Model) -> bool:
    """Whether there is a label for each token, of the inputs or of a decoder."""
    if not is_ids(batch.get("labels"), 2) or model.kind == "classifier":
        return False
    return model.kind == "seq2seq" or (has_tokens(batch) and batch["labels"].shape == batch["input_ids"].shape)


class Masks:
    def __init__(self, feed: Feed, model: Model) -> None:
        self.feed = feed
        self.model = model
        self.unlearnt = Tally()
        self.padded = Tally()
        self.ends = Tally()
        self.tokens = self.padding = self.needless = 0  # over the batches that were not picked for being odd
        self.labelled_rows = self.counted = self.counted_padding = self.counted_ends = 0
        self.compared = self.next_labels = 0  # labels, and those that are the next token and not their own
        self.has_mask = self.masks_text = False
        self.counts_padding: bool | None = None if model.has_own_loss else True

    @property
    def padding_share(self) -> float | None:
        return self.padding / self.tokens if self.tokens else None

    def measure(self, batch: Mapping[str, Any]) -> None:
        if has_tokens(batch):
            padding = padding_of(batch, self.model)
            self.tokens += padding.numel()
            self.padding += int(padding.sum())
            self.needless += int(padding.sum(1).min()) * len(padding)

    def add(self, batch: dict[str, Any], rows: Mapping[int, Any], runnable: dict[str, Any]) -> None:
        """`runnable` is the batch as the model can take it."""
        model = self.model
        numbers = list(rows)
        is_seq2seq = self.model.kind == "seq2seq"
        if not has_token_labels(batch, model):
            return
        labels = batch["labels"]
        counted = labels != IGNORED
        self.has_mask = batch.get("attention_mask") is not None
        if model.kind == "causal" and not model.has_own_loss:
            counted[:, 0] = False  # nothing predicts the first token
            ids = batch["input_ids"]
            given_labels = labels[:, :-1]
            telling = (given_labels != IGNORED) & (ids[:, :-1] != ids[:, 1:]) & ("shift_labels" not in batch)
            self.compared += int(telling.sum())
            self.next_labels += int((telling & (given_labels == ids[:, 1:])).sum())
        self.labelled_rows += len(labels)
        self.counted += int(counted.sum())
        self.unlearnt.add(~counted.any(1), counted.sum(1), numbers)

        is_end = torch.isin(labels, labels.new_tensor(model.end_ids))
        padding = padding_of(batch, model, is_seq2seq)
        # Many keep the first pad token in the loss on purpose, as the end of the text.
        wasted = padding & counted & ~(is_end & ~padding.roll(1, 1))
        if wasted.any() and self._counts_padding(runnable):
            self.padded.add(wasted.any(1), wasted.sum(1), numbers)
            self.counted_padding += int(wasted.sum())

        self.counted_ends += int((is_end & counted).sum())
        if not model.end_ids or (model.tokenizer is not None and model.pad_id not in model.end_ids):
            return
        if model.kind == "causal":
            is_text = ~padding & (batch["input_ids"] != model.end_ids[0])
            self.masks_text |= bool((is_text & (labels == IGNORED)).any())
            ends = _fix_masked_ends(batch, model.end_ids).any(1)
            self.ends.add(ends, ends.long(), numbers)
        elif is_seq2seq and len(rows) == len(labels):
            given: list[Any] = [row.get("labels", []) if isinstance(row, Mapping) else [] for row in rows.values()]
            ends = torch.tensor([not isinstance(ids, str) and model.end_ids[0] in ids for ids in given])
            self.ends.add(ends, ends.long(), numbers)

    def _counts_padding(self, batch: dict[str, Any]) -> bool:
        """A loss of the user's own may skip padding by itself. It does if other labels there leave it the same."""
        if self.counts_padding is None:
            model = self.model
            padding = padding_of(batch, model, model.kind == "seq2seq") & (batch["labels"] != IGNORED)
            masked = {**batch, "labels": batch["labels"].masked_fill(padding, IGNORED)}
            given = model.run(batch, True)
            other = model.run(masked, True)
            is_run = torch.is_tensor(given.loss) and torch.is_tensor(other.loss)
            self.counts_padding = is_run and not torch.allclose(given.loss, other.loss, rtol=1e-6, equal_nan=True)
            if given.target is not None and other.target is not None and torch.equal(given.target, other.target):
                self.counts_padding = False
        return bool(self.counts_padding)

    def report(self, notes: Notes, columns: list[str]) -> None:
        model = self.model
        where = self.feed.name
        total = self.labelled_rows
        tokens: dict[str, Any] = {
            "pad_id": model.pad_id,
            "end_ids": model.end_ids,
            "is_seq2seq": model.kind == "seq2seq",
        }
        is_safe = not (self.feed.has_own_loader or model.has_own_loss)
        # Random masking leaves some short rows without a label.
        if (tally := self.unlearnt).count and (model.kind not in ("masked", "other") or tally.count == total):
            severity: Severity = "error" if tally.count == total and self.feed.is_training else "warning"
            message = (
                f"Every label is masked in {tally.among(total)}, such as {at(tally.row, where)}. "
                "They teach nothing, and a batch of them has no loss."
            )
            fix = "Check that truncation leaves the answer, and that the mask finds its start. Leave out the rest"
            if "labels" in columns:
                labels = 'row["labels"]' + "[1:]" * (model.kind == "causal")
                fix = edit(f"{fix}:", f"dataset = dataset.filter(lambda row: any(label != -100 for label in {labels}))")
            elif "attention_mask" in columns:
                fix = edit(f"{fix}:", 'dataset = dataset.filter(lambda row: sum(row["attention_mask"]) > 1)')
            else:
                fix = edit(f"{fix}, or cut later:", "tokenizer(..., truncation=True, max_length=LONGER)")
            notes.add(where, Finding(codes.ALL_LABELS_MASKED, severity, message, fix, row=tally.row))
        if self.next_labels == self.compared >= LEAST_COMPARED:
            message = (
                f"The labels of the {where} are the next tokens, and the model shifts them once more. "
                "It would learn to predict two tokens ahead."
            )
            fix = self.feed.in_collator("Leave the shift to the model.", MASK_BY_ATTENTION if self.has_mask else COPY)
            notes.add(where, Finding.of(codes.LABELS_SHIFTED, message, fix))
        if (tally := self.padded).count:
            message = (
                f"Padding makes up {self.counted_padding / self.counted:.0%} of the labels in the loss, so the model "
                f"learns to predict it. There are {tally.worst:,} such labels in {at(tally.row, where)}."
            )
            test = 'batch["attention_mask"] == 0' if self.has_mask else f'batch["labels"] == {model.pad_id}'
            line = f'batch["labels"] = batch["labels"].masked_fill({test}, -100)'
            fix = self.feed.in_collator("Mask them.", line)
            if model.kind == "seq2seq":
                line = "Trainer(..., data_collator=DataCollatorForSeq2Seq(tokenizer, model=model))"
                fix = edit("Tokenise the targets with no padding, and let the collator pad them with -100:", line)
            settings = {"mask_padding": True, **tokens} if is_safe else {}
            notes.add(where, Finding.of(codes.PADDING_IN_LOSS, message, fix, row=tally.row), **settings)
        if (tally := self.ends).count and not self.counted_ends:
            message = (
                f"The pad token is the end token, and the labels mask both: in {tally.among(total)}, such as "
                f"{at(tally.row, where)}, a real end is left out of the loss. The model will not learn to stop."
            )
            fix = self.feed.in_collator("Mask by the attention mask, not by the token's id.", self._unmasking())
            if model.kind == "seq2seq":
                fix = edit("Let this collator pad the labels:", "DataCollatorForSeq2Seq(tokenizer, model=model)")
            settings = {"unmask_ends": True, **tokens} if is_safe and model.kind == "causal" else {}
            notes.add(where, Finding.of(codes.EOS_MASKED, message, fix, row=tally.row), **settings)
        if (share := self.padding_share) is not None:
            notes.stages[where]["Padding"] = f"{share:.0%} of {self.tokens:,} tokens"
            self._report_share(notes, share)

    def _unmasking(self) -> str:
        """Where prompts are masked too, only the ends may be put back."""
        if self.has_mask and not self.masks_text:
            return MASK_BY_ATTENTION
        end = self.model.end_ids[0]
        real = ' & (batch["attention_mask"] != 0)' * self.has_mask
        return f'batch["labels"][(batch["input_ids"] == {end}){real}] = {end}'

    def _report_share(self, notes: Notes, share: float) -> None:
        args = self.model.trainer.args
        where = self.feed.name
        strategy = getattr(args, "train_sampling_strategy", None)
        is_grouped = strategy in ("group_by_length", "batch_rebalance") or getattr(args, "group_by_length", False)
        message = f"Padding is {share:.0%} of the tokens in the {where}, and takes as long as text."
        if share > MOSTLY and self.needless > self.padding / 4:
            message += f" Padding each batch to its longest row would save {self.needless / self.tokens:.0%}."
            fix = edit('Pad in the collator, in place of padding="max_length":', 'tokenizer(..., padding="longest")')
        elif share > MOSTLY and not is_grouped:
            option = 'train_sampling_strategy="group_by_length"' if strategy else "group_by_length=True"
            fix = edit("Batch rows of like length, which needs tokenised rows:", f"TrainingArguments(..., {option})")
        else:
            return
        notes.add(where, Finding.of(codes.MOSTLY_PADDING, message, fix))
