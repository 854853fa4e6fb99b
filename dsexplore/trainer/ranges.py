"""Token ids, labels and lengths that the model cannot take."""

from dataclasses import dataclass
from typing import Any

import torch

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.report.findings import Finding
from dsexplore.trainer.model import IGNORED, Model, OutOfRange, is_ids
from dsexplore.trainer.notes import Notes, at, edit
from dsexplore.trainer.sets import Feed

ID_NAMES = ("input_ids", "decoder_input_ids")
RESIZE = edit(
    "Load the model's own tokenizer or, if you added tokens:", "model.resize_token_embeddings(len(tokenizer))"
)


@dataclass
class Tally:
    """The rows that have one fault: how many, and the worst of them."""

    count: int = 0
    row: int | None = None
    worst: int = 0

    def add(self, wrong: Any, values: Any, rows: list[int]) -> None:
        """`wrong` and `values` have a line for each row of a batch."""
        wrong, values = wrong.reshape(len(wrong), -1), values.reshape(len(wrong), -1)
        for line in wrong.any(1).nonzero().flatten().tolist():
            value = max(values[line][wrong[line]].tolist(), key=abs)
            row = rows[line] if len(rows) == len(wrong) else None
            if not self.count or (abs(value), -(row or 0)) > (abs(self.worst), -(self.row or 0)):
                self.row = row
                self.worst = value
            self.count += 1

    def among(self, total: int) -> str:
        return f"{self.count:,} of the {total:,} rows checked"


class Ranges:
    """Where the model may know better, as with image tokens or a loss of the user's own, it is asked once."""

    def __init__(self, feed: Feed, model: Model) -> None:
        self.feed = feed
        self.model = model
        self.tokens = Tally()
        self.labels = Tally()
        self.lengths = Tally()
        self.long_name = "input_ids"
        self.refuses: dict[str, bool] = {}

    def mended(self, batch: dict[str, Any], rows: list[int]) -> dict[str, Any]:
        """Count what is out of range, and give the batch with that cut off or replaced."""
        model = self.model
        ids = _zeroed(batch, ID_NAMES, model.vocabulary)
        whole = batch
        (batch, lengths) = self._cut(batch)
        short_ids = _zeroed(batch, ID_NAMES, model.vocabulary)
        if model.classes is None and model.kind == "other" and is_ids(batch.get("labels")) and not self.refuses:
            self.refuses["asked"] = True  # only its loss tells how many classes such a model has
            model.classes = model.run({**batch, **short_ids, "labels": batch["labels"] * 0}, True).classes
        is_soft = model.kind == "classifier" and is_ids(batch.get("labels")) and batch["labels"][0].numel() > 1
        labels = {} if is_soft else _zeroed(whole, ["labels"], model.classes, IGNORED)
        short_labels = _zeroed(batch, labels, model.classes, IGNORED)
        if ids and self._refuses("tokens", {**batch, **short_labels} if short_ids else None):
            name = next(iter(ids))
            if name == "input_ids" or not labels:  # a decoder's inputs are its labels
                self.tokens.add(ids[name] != whole[name], whole[name], rows)
            batch |= short_ids
        if labels and self._refuses("labels", batch if model.has_own_loss and short_labels else None):
            self.labels.add(labels["labels"] != whole["labels"], whole["labels"], rows)
            batch |= short_labels
        if lengths is not None and model.length:
            self.lengths.add(lengths > model.length, lengths, rows)
            if "length" not in self.refuses:
                longer = self._cut({**whole, **ids, **labels}, spare=1)[0]
                self.refuses["length"] = not model.is_rotary and bool(model.obstacle or model.run(longer, True).error)
        return batch

    def _refuses(self, what: str, batch: dict[str, Any] | None) -> bool:
        if what not in self.refuses:
            is_asked = batch is not None and not self.model.obstacle
            error = self.model.run(batch, True).error if is_asked else OutOfRange()
            self.refuses[what] = error is not None and (isinstance(error, IndexError) or not self.model.has_own_loss)
            if what == "labels" and self.model.obstacle and self.model.has_own_loss:
                self.refuses[what] = False
        return self.refuses[what]

    def _cut(self, batch: dict[str, Any], spare: int = 0) -> tuple[dict[str, Any], Any]:
        """The batch within the model's length, and the length of each row if any is beyond it."""
        batch = dict(batch)
        limit = self.model.length
        lengths = None
        for name in ("input_ids", "labels") if self.model.kind == "seq2seq" else ("input_ids",):
            ids: Any = batch.get(name)
            if not limit or not is_ids(ids, 2) or ids.shape[1] <= limit:
                continue
            if is_ids(batch.get("position_ids")) and batch["position_ids"].max() < limit:  # packed texts
                continue
            if lengths is None:
                mask: Any = batch.get("attention_mask") if name == "input_ids" else ids != IGNORED
                lengths = torch.full((len(ids),), ids.shape[1])
                if torch.is_tensor(mask) and mask.shape == ids.shape and (mask != 0).sum(1).max() > limit:
                    lengths = (mask != 0).sum(1)
                self.long_name = name
            for other, value in batch.items():
                if torch.is_tensor(value) and value.shape[:2] == ids.shape:
                    batch[other] = value[:, : limit + spare].contiguous()
        return batch, lengths

    def report(self, notes: Notes, total: int, columns: list[str]) -> None:
        model = self.model
        where = self.feed.name
        if (tally := self.tokens).count:
            message = (
                f"The embedding has {model.vocabulary:,} tokens, but {at(tally.row, where)} has the id {tally.worst}. "
                f"Ids are out of range in {tally.among(total)}."
            )
            fix = RESIZE
            if tally.worst < 0:
                fix = edit("Mask a copy, and leave input_ids as they are:", "labels = input_ids.clone()")
            notes.add(where, Finding.of(codes.TOKEN_OUT_OF_RANGE, message, fix, row=tally.row))
        is_same_fault = self.labels == self.tokens and model.classes == model.vocabulary  # the labels are the ids
        if (tally := self.labels).count and model.classes and not is_same_fault:
            message = (
                f"The model takes the labels 0 to {model.classes - 1}, but {at(tally.row, where)} has {tally.worst}. "
                f"Labels are out of range in {tally.among(total)}."
            )
            notes.add(where, Finding.of(codes.LABEL_OUT_OF_RANGE, message, self._label_fix(columns), row=tally.row))
        if (tally := self.lengths).count:
            severity: Severity = "error" if self.refuses["length"] else "warning"
            message = (
                f"The model {'takes' if severity == 'error' else 'is made for'} {model.length:,} tokens, but "
                f"{at(tally.row, where)} has {tally.worst:,} in {self.long_name}. "
                f"The limit is passed in {tally.among(total)}."
            )
            fix = edit(
                "Cut the rows, and pad no further:", f"tokenizer(..., truncation=True, max_length={model.length})"
            )
            notes.add(where, Finding(codes.SEQUENCE_TOO_LONG, severity, message, fix, row=tally.row))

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


def _zeroed(batch: dict[str, Any], names: Any, limit: int | None, allowed: int = 0) -> dict[str, Any]:
    """Those of the tensors that have values out of range, with zeros in their place."""
    tensors = {name: batch[name] for name in names if limit and is_ids(batch.get(name)) and batch[name].ndim}
    wrong = {name: ((ids < 0) | (ids >= limit)) & (ids != allowed) for name, ids in tensors.items()}
    return {name: tensors[name].masked_fill(where, 0) for name, where in wrong.items() if where.any()}
