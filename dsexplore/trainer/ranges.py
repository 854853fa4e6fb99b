"""Token ids, labels and lengths that the model cannot take."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from dsexplore.base import codes
from dsexplore.base.aliases import Tensor
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.report.findings import Finding
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.model import CheckedModel, Inputs, is_ids
from dsexplore.trainer.sets import SampledSet
from dsexplore.trainer.wording import at, edit

ID_NAMES = ("input_ids", "decoder_input_ids")
RESIZE = edit(
    "Load the model's own tokenizer or, if you added tokens:", "model.resize_token_embeddings(len(tokenizer))"
)


@dataclass
class FaultyRows:
    """The rows that have one fault: how many, and the worst of them with its value."""

    count: int = 0
    row: int | None = None
    worst: int = 0

    def add(self, wrong: Tensor, values: Tensor, rows: list[int]) -> None:
        """`wrong` and `values` have a line for each row of a batch."""
        wrong = wrong.reshape(len(wrong), -1)
        values = values.reshape(len(wrong), -1)
        for line in wrong.any(1).nonzero().flatten().tolist():
            value = max(values[line][wrong[line]].tolist(), key=abs)
            row = rows[line] if len(rows) == len(wrong) else None
            is_earlier_tie = abs(value) == abs(self.worst) and (row or 0) < (self.row or 0)
            if not self.count or abs(value) > abs(self.worst) or is_earlier_tie:
                self.row = row
                self.worst = value
            self.count += 1

    def among(self, total: int) -> str:
        return f"{self.count:,} of the {total:,} rows checked"


class RangeCheck:
    """Where the model may know better, as with image tokens or a loss of the user's own, it is asked once."""

    def __init__(self, sampled: SampledSet, model: CheckedModel) -> None:
        self.sampled = sampled
        self.model = model
        self.tokens = FaultyRows()
        self.labels = FaultyRows()
        self.lengths = FaultyRows()
        self._long_name = "input_ids"
        self._has_asked_classes = False
        # The model's answers, each None until it has been asked.
        self._refuses_tokens: bool | None = None
        self._refuses_labels: bool | None = None
        self._refuses_length: bool | None = None

    def mended(self, whole: Inputs, rows: list[int]) -> Inputs:
        """Count what is out of range, and give the batch with that cut off or replaced."""
        model = self.model
        ids = _zeroed(whole, ID_NAMES, model.vocabulary)
        short, lengths = self._cut(whole)
        short_ids = _zeroed(short, ID_NAMES, model.vocabulary)
        self._ask_classes(short | short_ids)
        labels = {} if self._has_soft_labels(short) else _zeroed(whole, ["labels"], model.classes, IGNORED_LABEL)
        short_labels = _zeroed(short, labels, model.classes, IGNORED_LABEL)
        if ids and self._are_tokens_refused(short | short_labels, is_fault_left=bool(short_ids)):
            name = next(iter(ids))
            if name == "input_ids" or not labels:  # a decoder's inputs are its labels
                self.tokens.add(ids[name] != whole[name], whole[name], rows)
            short |= short_ids
        if labels and self._are_labels_refused(short, is_fault_left=bool(short_labels)):
            self.labels.add(labels["labels"] != whole["labels"], whole["labels"], rows)
            short |= short_labels
        if lengths is not None:
            self.lengths.add(lengths > model.length, lengths, rows)
            self._ask_length(whole | ids | labels)
        return short

    def _has_soft_labels(self, batch: Inputs) -> bool:
        return self.model.kind == "classifier" and is_ids(batch.get("labels")) and batch["labels"][0].numel() > 1

    def _ask_classes(self, batch: Inputs) -> None:
        """Only its loss tells how many classes a model of unknown kind has."""
        model = self.model
        is_unknown = model.classes is None and model.kind == "other"
        if is_unknown and is_ids(batch.get("labels")) and not self._has_asked_classes:
            self._has_asked_classes = True
            model.classes = model.run({**batch, "labels": torch.zeros_like(batch["labels"])}).classes

    def _are_tokens_refused(self, batch: Inputs, is_fault_left: bool) -> bool:
        """`is_fault_left` is false where the cut has taken the wrong values, so that the batch can show nothing."""
        if self._refuses_tokens is None:
            self._refuses_tokens = not is_fault_left or bool(self.model.obstacle) or self._fails_on(batch)
        return self._refuses_tokens

    def _are_labels_refused(self, batch: Inputs, is_fault_left: bool) -> bool:
        if not self.model.has_own_loss:
            return True
        if self._refuses_labels is None:
            self._refuses_labels = not self.model.obstacle and (not is_fault_left or self._fails_on(batch))
        return self._refuses_labels

    def _fails_on(self, batch: Inputs) -> bool:
        error = self.model.run(batch).error
        return error is not None and (isinstance(error, IndexError) or not self.model.has_own_loss)

    def _ask_length(self, batch: Inputs) -> None:
        model = self.model
        if self._refuses_length is None:
            longer, _ = self._cut(batch, spare=1)
            self._refuses_length = not model.is_rotary and bool(model.obstacle or model.run(longer).error)

    def _cut(self, batch: Inputs, spare: int = 0) -> tuple[Inputs, Tensor]:
        """The batch within the model's length, and the length of each row if any is beyond it, or else None."""
        batch = dict(batch)
        limit = self.model.length
        lengths = None
        for name in ("input_ids", "labels") if self.model.kind == "seq2seq" else ("input_ids",):
            if not limit or not _is_too_long(batch, name, limit):
                continue
            if lengths is None:
                lengths = _row_lengths(batch, name, limit)
                self._long_name = name
            shape = batch[name].shape
            for other, value in batch.items():
                if torch.is_tensor(value) and value.shape[:2] == shape:
                    batch[other] = value[:, : limit + spare].contiguous()
        return batch, lengths

    def report(self, draft: ReportDraft, total: int, columns: list[str]) -> None:
        model = self.model
        where = self.sampled.name
        if self.tokens.count:
            draft.add(where, self._token_finding(total))
        is_same_fault = self.labels == self.tokens and model.classes == model.vocabulary  # the labels are the ids
        if self.labels.count and model.classes and not is_same_fault:
            draft.add(where, self._label_finding(model.classes, total, columns))
        if self.lengths.count:
            draft.add(where, self._length_finding(total, columns))

    def _token_finding(self, total: int) -> Finding:
        faulty = self.tokens
        message = (
            f"The embedding has {self.model.vocabulary:,} tokens, but {at(faulty.row, self.sampled.name)} has the id "
            f"{faulty.worst}. Ids are out of range in {faulty.among(total)}."
        )
        fix = RESIZE
        if faulty.worst < 0:
            fix = edit("Mask a copy, and leave input_ids as they are:", "labels = input_ids.clone()")
        return Finding.of(codes.TOKEN_OUT_OF_RANGE, message, fix, row=faulty.row)

    def _label_finding(self, classes: int, total: int, columns: list[str]) -> Finding:
        faulty = self.labels
        message = (
            f"The model takes the labels 0 to {classes - 1}, but {at(faulty.row, self.sampled.name)} has "
            f"{faulty.worst}. Labels are out of range in {faulty.among(total)}."
        )
        return Finding.of(codes.LABEL_OUT_OF_RANGE, message, self._label_fix(columns), row=faulty.row)

    def _label_fix(self, columns: list[str]) -> str:
        worst = self.labels.worst
        kind = self.model.kind
        if worst < 0 and kind == "classifier":
            test = f"row[{'labels' if 'labels' in columns else 'label'!r}] >= 0"
            return edit("Leave out the rows that have no label:", f"dataset = dataset.filter(lambda row: {test})")
        if worst < 0:
            return edit("The loss skips only -100:", f"labels[labels == {worst}] = -100")
        if kind in ("causal", "masked", "seq2seq"):
            return RESIZE
        if kind == "other":
            return edit("Count the classes from 0, and give the last layer as many:", f"nn.Linear(..., {worst + 1})")
        return edit(
            "Count the classes from 0, and give the model as many:", f"from_pretrained(..., num_labels={worst + 1})"
        )

    def _length_finding(self, total: int, columns: list[str]) -> Finding:
        faulty = self.lengths
        limit = self.model.length
        message = (
            f"The model {'takes' if self._refuses_length else 'is made for'} {limit:,} tokens, but "
            f"{at(faulty.row, self.sampled.name)} has {faulty.worst:,} in {self._long_name}. "
            f"The limit is passed in {faulty.among(total)}."
        )
        fix = edit("Cut the rows, and pad no further:", f"tokenizer(..., truncation=True, max_length={limit})")
        if self.model.writes_down_media:
            labels = 'row["labels"]' if "labels" in columns else "tokenizer(row[TEXT]).input_ids"
            words = "A text that is cut no longer matches its sound or picture. Pad no further, and leave the rows out:"
            fix = edit(words, f"dataset = dataset.filter(lambda row: len({labels}) <= {limit})")
        if self._refuses_length:
            return Finding.of(codes.SEQUENCE_TOO_LONG, message, fix, row=faulty.row)
        return Finding.of(codes.SEQUENCE_TOO_LONG, message, fix, severity="warning", row=faulty.row)


def _is_too_long(batch: Inputs, name: str, limit: int) -> bool:
    if not is_ids(batch.get(name), 2) or batch[name].shape[1] <= limit:
        return False
    is_packed = is_ids(batch.get("position_ids")) and batch["position_ids"].max() < limit
    return not is_packed


def _row_lengths(batch: Inputs, name: str, limit: int) -> Tensor:
    """Without their padding, unless it is only the padding that passes the limit."""
    ids = batch[name]
    mask: Tensor = batch.get("attention_mask") if name == "input_ids" else ids != IGNORED_LABEL
    if torch.is_tensor(mask) and mask.shape == ids.shape and (mask != 0).sum(1).max() > limit:
        return (mask != 0).sum(1)
    return torch.full((len(ids),), ids.shape[1])


def _zeroed(batch: Inputs, names: Iterable[str], limit: int | None, allowed: int = 0) -> Inputs:
    """Those of the tensors that have values out of range, with zeros in their place."""
    tensors = {name: batch[name] for name in names if limit and is_ids(batch.get(name)) and batch[name].ndim}
    wrong = {name: ((ids < 0) | (ids >= limit)) & (ids != allowed) for name, ids in tensors.items()}
    return {name: tensors[name].masked_fill(where, 0) for name, where in wrong.items() if where.any()}
