"""Which tokens count in the loss, and which are padding."""

from collections.abc import Mapping

import torch

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Sample, Tensor
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.report.findings import Finding
from dsexplore.trainer.draft import Fixes, ReportDraft
from dsexplore.trainer.model import CheckedModel, Inputs, is_ids
from dsexplore.trainer.ranges import FaultyRows
from dsexplore.trainer.recipes.trainer_fixes import _fix_masked_ends, _fix_padding
from dsexplore.trainer.sets import Rows, SampledSet
from dsexplore.trainer.wording import at, edit

MOSTLY = 0.5
LEAST_RUN = 3  # with no mask to tell, fewer pad ids in a row may be text
LEAST_COMPARED = 20
COPY = 'batch["labels"] = batch["input_ids"].clone()'
MASK_BY_ATTENTION = 'batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)'


def padding_of(batch: Inputs, model: CheckedModel, in_labels: bool = False) -> Tensor:
    """Which tokens of the inputs, or of a decoder's labels, are padding."""
    padding = _fix_padding(batch, model.pad_id, model.end_ids, in_labels)
    mask = None if in_labels else batch.get("attention_mask")
    is_told = mask is not None and mask.shape == padding.shape
    is_own_token = getattr(model.tokenizer, "pad_token_id", None) not in (None, *model.end_ids)
    if is_told or is_own_token:
        return padding
    given = batch["labels"] == IGNORED_LABEL if in_labels else torch.zeros_like(padding)
    return padding if (padding & ~given).sum(1).max() >= LEAST_RUN else padding & given


def has_tokens(batch: Batch) -> bool:
    """Whether the batch has token ids, and no mask but a tensor."""
    if not isinstance(batch, Mapping):
        return False
    mask = batch.get("attention_mask")
    return (mask is None or torch.is_tensor(mask)) and is_ids(batch.get("input_ids"), 2)


def has_token_labels(batch: Inputs, model: CheckedModel) -> bool:
    """Whether there is a label for each token, of the inputs or of a decoder."""
    if not is_ids(batch.get("labels"), 2) or model.kind == "classifier":
        return False
    return model.kind == "seq2seq" or (has_tokens(batch) and batch["labels"].shape == batch["input_ids"].shape)


def _labels_hold(row: Sample, token: int) -> bool:
    labels = row.get("labels", []) if isinstance(row, Mapping) else []
    return not isinstance(labels, str) and token in labels


class MaskCheck:
    """Counts the labels and the padding of one set, batch by batch, and judges them at the end."""

    def __init__(self, sampled: SampledSet, model: CheckedModel) -> None:
        self.sampled = sampled
        self.model = model
        self.counts_padding: bool | None = None if model.has_own_loss else True  # None until the loss is asked
        self._shifts: bool | None = None if model.has_own_loss else True
        self._all_masked = FaultyRows()
        self._padding_in_loss = FaultyRows()
        self._masked_ends = FaultyRows()
        # Over the batches that were not picked for being odd.
        self._tokens = 0
        self._padding = 0
        self._needless_padding = 0  # beyond the longest row of its batch
        # Over all batches. A label counts if it is in the loss.
        self._labelled_rows = 0
        self._counted = 0
        self._counted_padding = 0
        self._counted_ends = 0
        self._compared_labels = 0
        self._next_token_labels = 0  # of those compared: the token after their own
        self._has_mask = False
        self._masks_text = False

    @property
    def padding_share(self) -> float | None:
        return self._padding / self._tokens if self._tokens else None

    def measure_padding(self, batch: Inputs) -> None:
        if has_tokens(batch):
            padding = padding_of(batch, self.model)
            self._tokens += padding.numel()
            self._padding += int(padding.sum())
            self._needless_padding += int(padding.sum(1).min()) * len(padding)

    def add(self, batch: Inputs, rows: Rows, runnable: Inputs) -> None:
        """Count the labels of a batch. `runnable` is the same as the model can take it."""
        model = self.model
        if not has_token_labels(batch, model):
            return
        labels = batch["labels"]
        counted = labels != IGNORED_LABEL
        self._has_mask = batch.get("attention_mask") is not None
        if model.kind == "causal" and not model.has_own_loss:
            counted[:, 0] = False  # nothing predicts the first token
        if model.kind == "causal":
            self._count_shifted(batch, runnable)
        self._labelled_rows += len(labels)
        self._counted += int(counted.sum())
        self._all_masked.add(~counted.any(1), counted.sum(1), list(rows))

        is_end = torch.isin(labels, labels.new_tensor(model.end_ids))
        padding = padding_of(batch, model, model.kind == "seq2seq")
        # Many keep the first pad token in the loss on purpose, as the end of the text.
        wasted = padding & counted & ~(is_end & ~padding.roll(1, 1))
        if wasted.any() and self._loss_counts_padding(runnable):
            self._padding_in_loss.add(wasted.any(1), wasted.sum(1), list(rows))
            self._counted_padding += int(wasted.sum())

        self._counted_ends += int((is_end & counted).sum())
        if model.end_ids and (model.tokenizer is None or model.pad_id in model.end_ids):
            self._count_masked_ends(batch, rows, padding)

    def _count_shifted(self, batch: Inputs, runnable: Inputs) -> None:
        """Only where two neighbours differ does a label tell which of them it is."""
        if "shift_labels" in batch:
            return
        ids = batch["input_ids"]
        labels = batch["labels"][:, :-1]
        telling = (labels != IGNORED_LABEL) & (ids[:, :-1] != ids[:, 1:])
        telling &= ~padding_of(batch, self.model)[:, 1:]  # the last label of a row may be a token that it lacks
        self._compared_labels += int(telling.sum())
        self._next_token_labels += int((telling & (labels == ids[:, 1:])).sum())
        if self._shifts is None and self._next_token_labels == self._compared_labels >= LEAST_COMPARED:
            self._shifts = self._loss_shifts(runnable)

    def _loss_shifts(self, batch: Inputs) -> bool:
        """A loss of the user's own shifts if the last label of a row changes it, and the first does not."""

        def matters(place: int) -> bool:
            losses = []
            for token in (0, 1):
                labels = batch["labels"].clone()
                labels[:, place] = token
                losses.append(self.model.run({**batch, "labels": labels}).loss)
            return all(map(torch.is_tensor, losses)) and not torch.equal(*losses)

        return matters(-1) and not matters(0)

    def _count_masked_ends(self, batch: Inputs, rows: Rows, padding: Tensor) -> None:
        model = self.model
        if model.kind == "causal":
            is_text = ~padding & (batch["input_ids"] != model.end_ids[0])
            self._masks_text |= bool((is_text & (batch["labels"] == IGNORED_LABEL)).any())
            ends = _fix_masked_ends(batch, model.end_ids).any(1)
        elif model.kind == "seq2seq" and len(rows) == len(batch["labels"]):
            ends = torch.tensor([_labels_hold(row, model.end_ids[0]) for row in rows.values()])
        else:
            return
        self._masked_ends.add(ends, ends.long(), list(rows))

    def _loss_counts_padding(self, batch: Inputs) -> bool:
        """A loss of the user's own may skip padding by itself. It does if other labels there leave it the same."""
        if self.counts_padding is None:
            model = self.model
            padding = padding_of(batch, model, model.kind == "seq2seq") & (batch["labels"] != IGNORED_LABEL)
            given = model.run(batch)
            other = model.run({**batch, "labels": batch["labels"].masked_fill(padding, IGNORED_LABEL)})
            is_run = torch.is_tensor(given.loss) and torch.is_tensor(other.loss)
            self.counts_padding = is_run and not torch.allclose(given.loss, other.loss, rtol=1e-6, equal_nan=True)
            if given.target is not None and other.target is not None and torch.equal(given.target, other.target):
                self.counts_padding = False
        return bool(self.counts_padding)

    def report(self, draft: ReportDraft, columns: list[str]) -> None:
        # Random masking leaves some short rows without a label.
        may_be_chance = self.model.kind in ("masked", "other") and self._all_masked.count < self._labelled_rows
        if self._all_masked.count and not may_be_chance:
            self._report_all_masked(draft, columns)
        if self._shifts and self._next_token_labels == self._compared_labels >= LEAST_COMPARED:
            self._report_shifted(draft)
        if self._padding_in_loss.count:
            self._report_padding_in_loss(draft)
        if self._masked_ends.count and not self._counted_ends:
            self._report_masked_ends(draft)
        if (share := self.padding_share) is not None:
            draft.stages[self.sampled.name]["Padding"] = f"{share:.0%} of {self._tokens:,} tokens"
            if share > MOSTLY:
                self._report_share(draft, share)

    def _report_all_masked(self, draft: ReportDraft, columns: list[str]) -> None:
        faulty = self._all_masked
        where = self.sampled.name
        message = (
            f"Every label is masked in {faulty.among(self._labelled_rows)}, such as {at(faulty.row, where)}. "
            "They teach nothing, and a batch of them has no loss."
        )
        advice = "Check that truncation leaves the answer, and that the mask finds its start. Leave out the rest"
        if "labels" in columns:
            labels = 'row["labels"][1:]' if self.model.kind == "causal" else 'row["labels"]'
            fix = edit(f"{advice}:", f"dataset = dataset.filter(lambda row: any(label != -100 for label in {labels}))")
        elif "attention_mask" in columns:
            fix = edit(f"{advice}:", 'dataset = dataset.filter(lambda row: sum(row["attention_mask"]) > 1)')
        else:
            fix = edit(f"{advice}, or cut later:", "tokenizer(..., truncation=True, max_length=LONGER)")
        learns_nothing = faulty.count == self._labelled_rows and self.sampled.is_training
        finding = Finding.of(
            codes.ALL_LABELS_MASKED, message, fix, severity="error" if learns_nothing else None, row=faulty.row
        )
        draft.add(where, finding)

    def _report_shifted(self, draft: ReportDraft) -> None:
        message = (
            f"The labels of the {self.sampled.name} are the next tokens, and the model shifts them once more. "
            "It would learn to predict two tokens ahead."
        )
        masked = 'batch["labels"].roll(1, 1) == -100'  # such as a prompt, which has to stay out of the loss
        if self._has_mask:
            masked = f'({masked}) | (batch["attention_mask"] == 0)'
        line = f'batch["labels"] = batch["input_ids"].masked_fill({masked}, -100)'
        fix = self.sampled.in_collator("Leave the shift to the model.", line)
        draft.add(self.sampled.name, Finding.of(codes.LABELS_SHIFTED, message, fix))

    def _report_padding_in_loss(self, draft: ReportDraft) -> None:
        faulty = self._padding_in_loss
        where = self.sampled.name
        message = (
            f"Padding makes up {self._counted_padding / self._counted:.0%} of the labels in the loss, so the model "
            f"learns to predict it. There are {faulty.worst:,} such labels in {at(faulty.row, where)}."
        )
        if self.model.kind == "seq2seq" and not self.model.writes_down_media:
            line = "Trainer(..., data_collator=DataCollatorForSeq2Seq(tokenizer, model=model))"
            fix = edit("Tokenise the targets with no padding, and let the collator pad them with -100:", line)
        else:
            line = f'batch["labels"] = batch["labels"].masked_fill({self._padding_test()}, -100)'
            fix = self.sampled.in_collator("Mask them.", line)
        finding = Finding.of(codes.PADDING_IN_LOSS, message, fix, row=faulty.row)
        draft.add(where, finding, fixes=self._if_safe({"mask_padding": True}))

    def _padding_test(self) -> str:
        """The attention mask of an encoder says nothing of the labels."""
        model = self.model
        if self._has_mask and model.kind != "seq2seq":
            return 'batch["attention_mask"] == 0'
        test = f'batch["labels"] == {model.pad_id}'
        ends_with_pad = model.kind == "seq2seq" and model.pad_id in model.end_ids
        return f"({test}).cumsum(1) > 1" if ends_with_pad else test

    def _report_masked_ends(self, draft: ReportDraft) -> None:
        faulty = self._masked_ends
        where = self.sampled.name
        message = (
            f"The pad token is the end token, and the labels mask both: in {faulty.among(self._labelled_rows)}, such "
            f"as {at(faulty.row, where)}, a real end is left out of the loss. The model will not learn to stop."
        )
        fixes = None
        if self.model.writes_down_media:
            line = f'batch["labels"][(batch["labels"] == -100).cumsum(1) == 1] = {self.model.end_ids[0]}'
            fix = self.sampled.in_collator("Put the end of each row back.", line)
        elif self.model.kind == "seq2seq":
            fix = edit("Let this collator pad the labels:", "DataCollatorForSeq2Seq(tokenizer, model=model)")
        else:
            fix = self.sampled.in_collator("Mask by the attention mask, not by the token's id.", self._unmasking())
            fixes = self._if_safe({"unmask_ends": True})
        draft.add(where, Finding.of(codes.EOS_MASKED, message, fix, row=faulty.row), fixes=fixes)

    def _if_safe(self, fixes: Fixes) -> Fixes | None:
        """A change of the labels with the ids that it needs. `apply_fixes` leaves a loader or a loss of one's own."""
        model = self.model
        if self.sampled.has_own_loader or model.has_own_loss:
            return None
        return {**fixes, "pad_id": model.pad_id, "end_ids": model.end_ids, "is_seq2seq": model.kind == "seq2seq"}

    def _unmasking(self) -> str:
        """Where prompts are masked too, only the ends may be put back."""
        if self._has_mask and not self._masks_text:
            return MASK_BY_ATTENTION
        end = self.model.end_ids[0]
        real = ' & (batch["attention_mask"] != 0)' if self._has_mask else ""
        return f'batch["labels"][(batch["input_ids"] == {end}){real}] = {end}'

    def _report_share(self, draft: ReportDraft, share: float) -> None:
        args = self.model.trainer.args
        where = self.sampled.name
        strategy = getattr(args, "train_sampling_strategy", None)
        is_grouped = strategy in ("group_by_length", "batch_rebalance") or getattr(args, "group_by_length", False)
        message = f"Padding is {share:.0%} of the tokens in the {where}, and takes as long as text."
        if self._needless_padding > self._padding / 4:
            message += f" Padding each batch to its longest row would save {self._needless_padding / self._tokens:.0%}."
            fix = edit('Pad in the collator, in place of padding="max_length":', 'tokenizer(..., padding="longest")')
        elif not is_grouped:
            option = 'train_sampling_strategy="group_by_length"' if strategy else "group_by_length=True"
            fix = edit("Batch rows of like length, which needs tokenised rows:", f"TrainingArguments(..., {option})")
        else:
            return
        draft.add(where, Finding.of(codes.MOSTLY_PADDING, message, fix))
