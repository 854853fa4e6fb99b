"""Which of the columns that the Trainer drops are needed after all. That is found by trying, not by their names."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum

import torch
from transformers.trainer_utils import has_length

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Sample, Value
from dsexplore.base.units import counted
from dsexplore.report.findings import Finding
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.model import CheckedModel
from dsexplore.trainer.restoring import same_random_state
from dsexplore.trainer.sets import SampledSet, without
from dsexplore.trainer.wording import edit, quoted

TRIED_BATCHES = 2  # at each end of the sample, as a collator may read a column only for some rows
# What a forward that takes **kwargs may be passing on.
MODEL_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "labels", "pixel_values", "input_values"}
LABEL_COLUMNS = ("labels", "label", "label_ids")


class ColumnReader(Enum):
    """Who can need a column, in the order and the words of a finding."""

    COLLATOR = "the collator"
    TRANSFORM = "the dataset's transform"
    MODEL = "the model"
    LOSS = "your loss or model"


@dataclass
class _Attempt:
    """One batch, made with some columns hidden."""

    batch: Batch = None
    fails: bool = False
    is_bare: bool = False  # no column was left
    missed: dict[str, ColumnReader] = field(default_factory=dict)  # the names that were asked for in vain


def _watched(row: Sample, attempt: _Attempt, reader: ColumnReader) -> Sample:
    """The row, as one that tells `attempt` of each name that it is asked for and lacks."""

    class Row(dict[str, Value]):
        def __contains__(self, name: Value) -> bool:
            is_there = super().__contains__(name)
            if not is_there:
                attempt.missed.setdefault(name, reader)
            return is_there

        def get(self, name: str, default: Value = None) -> Value:
            return self[name] if name in self else default  # noqa: SIM401

        def pop(self, name: str, *default: Value) -> Value:
            return super().pop(name) if name in self or not default else default[0]

    return Row(row) if type(row) is dict else row


def _attempt(
    sampled: SampledSet, model: CheckedModel, numbers: list[int], hidden: Collection[str], into_model: bool = False
) -> _Attempt:
    attempt = _Attempt()
    reader = ColumnReader.TRANSFORM
    error: Exception | None = None
    with same_random_state(model.trainer.args.device):
        try:
            rows = sampled.read(numbers, hidden)
            reader = ColumnReader.COLLATOR
            attempt.is_bare = all(isinstance(row, dict) and not row for row in rows)
            attempt.batch = sampled.collate([_watched(row, attempt, reader) for row in rows])
            attempt.fails = not len(attempt.batch)
        except Exception as raised:
            error = raised
        if into_model and error is None:
            reader = ColumnReader.LOSS
            error = model.run(_watched(attempt.batch, attempt, reader)).error
    if error is not None:
        attempt.fails = True
    if isinstance(error, KeyError) and error.args:
        attempt.missed.setdefault(str(error.args[0]), reader)
    return attempt


def _same(one: Value, other: Value) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return set(one) == set(other) and all(_same(one[name], other[name]) for name in one)
    if torch.is_tensor(one) and torch.is_tensor(other):
        return torch.equal(one, other)
    return repr(one) == repr(other)


class _ColumnSearch:
    """Gives dropped columns back to one batch, until nothing more is missed."""

    def __init__(self, sampled: SampledSet, model: CheckedModel, numbers: list[int], dropped: set[str]) -> None:
        self._sampled = sampled
        self._model = model
        self._numbers = numbers
        self._dropped = dropped
        self._needed: dict[str, ColumnReader] = {}

    def needed(self, into_model: bool) -> dict[str, ColumnReader]:
        """The dropped columns that make a difference to the batch, each with its reader."""
        model = self._model
        plain = self._try(self._dropped, into_model)
        last = plain
        if model.is_compiled and (hidden_arguments := self._dropped & model.parameters.keys()):
            last = self._give_back(dict.fromkeys(hidden_arguments, ColumnReader.MODEL), into_model)
        while missed := self._missed(last):
            last = self._give_back(missed, into_model)
        if last.fails and model.passes_keywords_on and self._dropped & MODEL_INPUTS:
            last = self._give_back(dict.fromkeys(self._dropped & MODEL_INPUTS, ColumnReader.MODEL))
        if (plain.is_bare and not self._needed) or (last.fails and not last.batch):
            last = self._give_back_unnamed() or last
        return self._needed if self._is_better(last, plain) else {}

    def _try(self, hidden: Collection[str], into_model: bool = False) -> _Attempt:
        return _attempt(self._sampled, self._model, self._numbers, hidden, into_model)

    def _missed(self, attempt: _Attempt) -> dict[str, ColumnReader]:
        hidden = self._dropped - self._needed.keys()
        return {name: reader for name, reader in attempt.missed.items() if name in hidden}

    def _give_back(self, columns: dict[str, ColumnReader], into_model: bool = False) -> _Attempt:
        self._needed = columns | self._needed
        return self._try(self._dropped - self._needed.keys(), into_model)

    def _give_back_unnamed(self) -> _Attempt | None:
        """A collator that goes through the values names no column. None if it fails with all of them too."""
        whole = self._try(())
        if whole.fails or not self._model.takes_input_of(whole.batch):
            return None
        vital = [name for name in self._dropped if not _same(self._try({name}).batch, whole.batch)]
        reader = ColumnReader.TRANSFORM if self._sampled.has_transform else ColumnReader.COLLATOR
        self._needed = dict.fromkeys(vital, reader) | self._needed
        return whole

    def _is_better(self, last: _Attempt, plain: _Attempt) -> bool:
        if plain.batch is None:
            return True
        is_worse = last.fails and not plain.fails and not plain.is_bare and not self._model.is_compiled
        return not is_worse and not _same(plain.batch, last.batch)


class ColumnRemoval:
    """The removal that each set is checked with: the Trainer's own, or else the one that mends it."""

    def __init__(self, sets: list[SampledSet], model: CheckedModel) -> None:
        self.model = model
        self.stored: dict[str, list[str]] = {}  # by set, as is `needed`
        self.needed: dict[str, dict[str, ColumnReader]] = {}
        self.harmful: list[str] = []  # which no one needs, and the collator cannot take
        for sampled in sets:
            self._search(sampled)
        self.is_mended = any(self.needed.values())
        if self.is_mended:
            self._find_harmful(sets)

    def _search(self, sampled: SampledSet) -> None:
        stored: list[str] = []
        needed: dict[str, ColumnReader] = {}
        self.stored[sampled.name] = stored
        self.needed[sampled.name] = needed
        for place, numbers in enumerate(sampled.batch_rows):
            is_tried = min(place, len(sampled.batch_rows) - 1 - place) < TRIED_BATCHES
            new = []
            with suppress(Exception):  # a row that cannot be read is reported when its batch is checked
                if is_tried or sampled.is_stream:
                    new = [name for name in sampled.columns(numbers) if name not in stored]
            stored += new
            dropped = set(self.dropped(sampled))
            if (is_tried or new) and dropped - needed.keys():
                search = _ColumnSearch(sampled, self.model, numbers, dropped)
                needed |= search.needed(into_model=self.model.has_own_loss and place == 0)

    def _find_harmful(self, sets: list[SampledSet]) -> None:
        readers = [pair for needed in self.needed.values() for pair in needed.items()]
        wanted = {name for name, reader in readers if reader is not ColumnReader.TRANSFORM}
        for sampled in sets:
            spare = [name for name in self.dropped(sampled) if name not in wanted and name not in self.harmful]
            if spare and self._do_harm(sampled, spare):
                self.harmful += spare

    def _do_harm(self, sampled: SampledSet, names: list[str]) -> bool:
        """Whether the collator fails on these columns, or hands them on to the model."""
        row = sampled.batch_rows[0][:1]
        narrowed = replace(sampled, collate=lambda rows: sampled.collate([without(each, names) for each in rows]))
        narrow = _attempt(narrowed, self.model, row, ())
        whole = _attempt(sampled, self.model, row, ())
        if narrow.fails or whole.fails:
            return whole.fails and (not narrow.fails or sampled.has_stock_collator)
        return isinstance(whole.batch, Mapping) and set(whole.batch) != set(narrow.batch)

    def dropped(self, sampled: SampledSet) -> list[str]:
        """What the Trainer removes as it stands."""
        if sampled.kept_columns is None:
            return []
        return [name for name in self.stored[sampled.name] if name not in sampled.kept_columns]

    def report(self, sampled: SampledSet, draft: ReportDraft) -> None:
        draft.stages[sampled.name] |= self._stages(sampled)
        if self.needed[sampled.name]:
            finding = Finding.of(codes.COLUMNS_DROPPED, self._message(sampled), self._fix(sampled))
            draft.add(sampled.name, finding, fixes={"keep_columns": True, "hidden_columns": self.harmful})

    def _stages(self, sampled: SampledSet) -> dict[str, str]:
        stored = self.stored[sampled.name]
        size = counted(len(sampled.dataset), "row") if has_length(sampled.dataset) else "a stream"
        dropped = self.dropped(sampled)
        kept = [name for name in stored if name not in dropped]
        left = f"{quoted(kept) or 'no column'} left; drops {quoted(dropped)}" if dropped else "nothing is dropped"
        return {"Dataset": f"{size} of {quoted(stored)}" if stored else size, "Column removal": left}

    def _message(self, sampled: SampledSet) -> str:
        needed = self.needed[sampled.name]
        readings = []
        for reader in ColumnReader:
            if reader in needed.values():
                names = (name for name in self.stored[sampled.name] if needed.get(name) is reader)
                readings.append(f"{reader.value} reads {quoted(names)}")
        them = "it" if len(needed) == 1 else "them"
        if ColumnReader.MODEL not in needed.values():
            reason = f"{self.model.name}.forward does not name {them}"
        elif self.model.is_compiled:
            reason = "torch.compile hides the model's arguments"
        else:
            reason = "**kwargs keeps no column"
        return f"In the {sampled.name}, {' and '.join(readings)}. The Trainer drops {them} first, as {reason}."

    def _fix(self, sampled: SampledSet) -> str:
        if self.model.is_compiled and set(self.needed[sampled.name].values()) == {ColumnReader.MODEL}:
            return edit("Give the Trainer the plain model to compile:", "TrainingArguments(..., torch_compile=True)")
        lines = ["TrainingArguments(..., remove_unused_columns=False)"]
        if self.harmful and sampled.has_transform:
            lines.append(f"# In the transform, leave {quoted(self.harmful)} out of what it returns.")
        elif self.harmful:
            lines.append(f"dataset = dataset.remove_columns({self.harmful!r})")
        return edit("Keep the columns:", *lines)

    def report_no_inputs(self, sampled: SampledSet, draft: ReportDraft, rows: list[Sample]) -> bool:
        """After a failure: whether the removal left the model no input, and keeping the columns would not help."""
        dropped = self.dropped(sampled)
        inputs = {column for row in rows if isinstance(row, Mapping) for column in row} - set(LABEL_COLUMNS)
        if self.is_mended:  # so the rows have the dropped columns too
            inputs &= self.model.parameters.keys()
        if self.needed[sampled.name] or not dropped or inputs:
            return False
        name = getattr(self.model.core, "main_input_name", None)
        message = (
            f"The Trainer drops {quoted(dropped)} from the {sampled.name}, which leaves {self.model.name} no "
            f"{name or 'input'}. The collator makes none from what is dropped."
        )
        draft.add(sampled.name, Finding.of(codes.COLUMNS_DROPPED, message, _input_fix(name, dropped)), "no inputs")
        return True


def _input_fix(input_name: str | None, dropped: list[str]) -> str:
    if input_name != "input_ids":
        return edit("Name the columns as forward names its arguments:", "dataset = dataset.rename_column(OLD, NEW)")
    if len(dropped) == 1:
        column = repr(dropped[0])
    elif "text" in dropped:
        column = repr("text")
    else:
        column = "COLUMN"
    call = f"tokenizer(rows[{column}], truncation=True)"
    return edit("Tokenise the rows first:", f"dataset = dataset.map(lambda rows: {call}, batched=True)")
