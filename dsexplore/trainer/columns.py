"""Which of the columns that the Trainer drops are needed after all. That is found by trying, not by their names."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers.trainer_utils import has_length

from dsexplore.base import codes
from dsexplore.base.units import counted
from dsexplore.report.findings import Finding
from dsexplore.trainer.model import Model
from dsexplore.trainer.notes import Notes, edit, quoted
from dsexplore.trainer.restoring import same_random_state
from dsexplore.trainer.sets import Feed, without

TRIED_BATCHES = 2  # at each end of the sample, as a collator may read a column only for some rows
# What a forward that takes **kwargs may be passing on.
MODEL_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "labels", "pixel_values", "input_values"}
TRANSFORM = "the dataset's transform"


@dataclass
class _Try:
    batch: Any = None
    fails: bool = False
    is_bare: bool = False  # no column was left
    missed: dict[Any, str] = field(default_factory=dict)  # the names that were asked for in vain, and by whom


def _watched(row: Any, attempt: _Try, reader: str) -> Any:
    class Row(dict[Any, Any]):
        def __contains__(self, name: Any) -> bool:
            if not (is_there := super().__contains__(name)):
                attempt.missed.setdefault(name, reader)
            return is_there

        def get(self, name: Any, default: Any = None) -> Any:
            return self[name] if name in self else default  # noqa: SIM401

        def pop(self, name: Any, *default: Any) -> Any:
            return super().pop(name) if name in self or not default else default[0]

    return Row(row) if type(row) is dict else row


def _try(feed: Feed, model: Model, group: list[int], hidden: Collection[str], into_model: bool = False) -> _Try:
    attempt = _Try()
    reader = TRANSFORM
    with same_random_state(model.trainer.args.device):
        try:
            rows = feed.read(group, hidden)
            reader = "the collator"
            attempt.is_bare = all(isinstance(row, dict) and not row for row in rows)
            attempt.batch = feed.collate([_watched(row, attempt, reader) for row in rows])
            attempt.fails = not len(attempt.batch)
            reader = "your loss or model"
            if into_model and (error := model.run(_watched(attempt.batch, attempt, reader), True).error):
                raise error
        except Exception as error:
            attempt.fails = True
            if isinstance(error, KeyError) and error.args:
                attempt.missed.setdefault(str(error.args[0]), reader)
    return attempt


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return set(one) == set(other) and all(_same(one[name], other[name]) for name in one)
    return torch.equal(one, other) if torch.is_tensor(one) and torch.is_tensor(other) else repr(one) == repr(other)


def _needed(feed: Feed, model: Model, group: list[int], dropped: set[str], into_model: bool) -> dict[str, str]:
    """The dropped columns that make a difference to this batch, each with its reader."""
    needed = dict.fromkeys(dropped & model.parameters.keys(), "the model") if model.is_compiled else {}
    plain = _try(feed, model, group, dropped, into_model)
    last = _try(feed, model, group, dropped - needed.keys(), into_model) if needed else plain
    while more := {name: reader for name, reader in last.missed.items() if name in dropped - needed.keys()}:
        needed |= more
        last = _try(feed, model, group, dropped - needed.keys(), into_model)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in model.parameters.values())
    if last.fails and model.has_own_forward and takes_any and dropped & MODEL_INPUTS:
        needed = dict.fromkeys(dropped & MODEL_INPUTS, "the model") | needed
        last = _try(feed, model, group, dropped - needed.keys())
    is_bare = not needed and plain.is_bare
    if (
        (is_bare or (last.fails and not last.batch))
        and not (whole := _try(feed, model, group, ())).fails
        and _feeds(whole, model)
    ):
        # A collator that goes through the values names no column.
        vital = [name for name in dropped if not _same(_try(feed, model, group, {name}).batch, whole.batch)]
        needed = dict.fromkeys(vital, TRANSFORM if feed.has_transform else "the collator") | needed
        last = whole
    is_no_better = _same(plain.batch, last.batch) or (
        last.fails and not plain.fails and not plain.is_bare and not model.is_compiled
    )
    return {} if plain.batch is not None and is_no_better else needed


def _feeds(attempt: _Try, model: Model) -> bool:
    """Whether the batch holds any input of the model."""
    names = set(attempt.batch) - {"labels"} if isinstance(attempt.batch, Mapping) else set()
    return model.has_own_loss or bool(names & model.parameters.keys())


class Columns:
    """The removal that each set is followed with: the Trainer's own, or else the one that mends it."""

    def __init__(self, feeds: list[Feed], model: Model) -> None:
        self.model = model
        self.stored: dict[str, list[str]] = {}
        self.needed: dict[str, dict[str, str]] = {}
        self.harmful: list[str] = []  # which no one needs, and the collator cannot take
        for feed in feeds:
            self._search(feed)
        self.is_mended = any(self.needed.values())
        readers = [pair for needed in self.needed.values() for pair in needed.items()]
        wanted = {name for name, reader in readers if reader != TRANSFORM}
        for feed in feeds if self.is_mended else []:
            spare = [name for name in self.dropped(feed) if name not in wanted and name not in self.harmful]
            self.harmful += spare if spare and self._do_harm(feed, spare) else []

    def _do_harm(self, feed: Feed, names: list[str]) -> bool:
        """Whether the collator fails on these columns, or hands them on to the model."""
        row = feed.groups[0][:1]
        narrowed = replace(feed, collate=lambda rows: feed.collate([without(each, names) for each in rows]))
        narrow = _try(narrowed, self.model, row, ())
        whole = _try(feed, self.model, row, ())
        if narrow.fails or whole.fails:
            return whole.fails and (not narrow.fails or feed.has_stock_collator)
        return isinstance(whole.batch, Mapping) and set(whole.batch) != set(narrow.batch)

    def _search(self, feed: Feed) -> None:
        stored = self.stored[feed.name] = []
        needed = self.needed[feed.name] = {}
        for number, group in enumerate(feed.groups):
            is_tried = min(number, len(feed.groups) - 1 - number) < TRIED_BATCHES
            new = []
            with suppress(Exception):  # a row that cannot be read is reported when it is followed
                if is_tried or feed.is_stream:
                    new = [name for name in feed.columns(group) if name not in stored]
            stored += new
            if (is_tried or new) and (dropped := set(self.dropped(feed))) - needed.keys():
                needed |= _needed(feed, self.model, group, dropped, self.model.has_own_loss and not number)

    def dropped(self, feed: Feed) -> list[str]:
        """What the Trainer removes as it stands."""
        return [] if feed.accepted is None else [name for name in self.stored[feed.name] if name not in feed.accepted]

    def report(self, feed: Feed, notes: Notes) -> None:
        stored = self.stored[feed.name]
        needed = self.needed[feed.name]
        dropped = self.dropped(feed)
        kept = [name for name in stored if name not in dropped]
        left = f"{quoted(kept) or 'no column'} left; drops {quoted(dropped)}" if dropped else "nothing is dropped"
        size = counted(len(feed.dataset), "row") if has_length(feed.dataset) else "a stream"
        notes.stages[feed.name] |= {"Dataset": size + f" of {quoted(stored)}" * bool(stored), "Column removal": left}
        if not needed:
            return
        readers = " and ".join(
            f"{reader} reads {quoted(name for name in stored if needed.get(name) == reader)}"
            for reader in sorted(set(needed.values()))
        )
        them = "it" if len(needed) == 1 else "them"
        reason = f"{self.model.name}.forward does not name {them}"
        if "the model" in needed.values():
            reason = (
                "torch.compile hides the model's arguments" if self.model.is_compiled else "**kwargs keeps no column"
            )
        message = f"In the {feed.name}, {readers}. The Trainer drops {them} first, as {reason}."
        lines = ["TrainingArguments(..., remove_unused_columns=False)"]
        if self.harmful and feed.has_transform:
            lines.append(f"# In the transform, leave {quoted(self.harmful)} out of what it returns.")
        elif self.harmful:
            lines.append(f"dataset = dataset.remove_columns({self.harmful!r})")
        fix = edit("Keep the columns:", *lines)
        if self.model.is_compiled and set(needed.values()) == {"the model"}:
            fix = edit("Give the Trainer the plain model to compile:", "TrainingArguments(..., torch_compile=True)")
        finding = Finding.of(codes.COLUMNS_DROPPED, message, fix)
        notes.add(feed.name, finding, keep_columns=True, hidden_columns=self.harmful)

    def report_no_inputs(self, feed: Feed, notes: Notes, rows: list[Any]) -> bool:
        """After a failure: whether the removal left the model no input, and keeping the columns would not help."""
        name = getattr(self.model.core, "main_input_name", None)
        dropped = self.dropped(feed)
        left = {column for row in rows if isinstance(row, Mapping) for column in row} - {"label", "labels", "label_ids"}
        if self.needed[feed.name] or not dropped or left & set(self.model.parameters if self.is_mended else left):
            return False
        fix = edit("Name the columns as forward names its arguments:", "dataset = dataset.rename_column(OLD, NEW)")
        if name == "input_ids":
            column = dropped[0] if len(dropped) == 1 else "text" if "text" in dropped else None
            call = f"tokenizer(rows[{'COLUMN' if column is None else repr(column)}], truncation=True)"
            fix = edit("Tokenise the rows first:", f"dataset = dataset.map(lambda rows: {call}, batched=True)")
        message = (
            f"The Trainer drops {quoted(dropped)} from the {feed.name}, which leaves {self.model.name} no "
            f"{name or 'input'}. The collator makes none from what is dropped."
        )
        notes.add(feed.name, Finding.of(codes.COLUMNS_DROPPED, message, fix), "no inputs")
        return True
