"""From rows to batches. Where the collator fails, finds the cause and a way past it, to see what lies behind."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Sample, Value
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import raised_at
from dsexplore.report.findings import Finding
from dsexplore.trainer.columns import LABEL_COLUMNS, ColumnRemoval
from dsexplore.trainer.draft import Fixes, ReportDraft, cause_of
from dsexplore.trainer.model import CheckedModel, fresh, is_ids
from dsexplore.trainer.recipes.trainer_fixes import _fix_joined
from dsexplore.trainer.sets import Rows, SampledSet, attribute_of, without
from dsexplore.trainer.wording import at, edit, quoted, raised

TOKEN_COLUMNS = {"input_ids", "attention_mask", "token_type_ids", "position_ids", "labels", "special_tokens_mask"}
TOKEN_COLUMNS |= {"decoder_input_ids", "decoder_attention_mask"}
# torch, NumPy and transformers raise plain errors for these two, so only their texts tell.
SHAPE_WORDS = re.compile("length|size|shape|padding|dimension", re.IGNORECASE)
NO_PAD_TOKEN_WORDS = "does not have a padding token"
PADDING_COLLATORS = {
    "causal": "DataCollatorForSeq2Seq(tokenizer)",  # the one that pads given labels with -100
    "seq2seq": "DataCollatorForSeq2Seq(tokenizer, model=model)",
    "tagger": "DataCollatorForTokenClassification(tokenizer)",
}
LABELS_EACH_TOKEN = ("causal", "seq2seq", "masked", "tagger")


class Collated(NamedTuple):
    """A batch, and the rows that went into it."""

    batch: Batch
    rows: Rows


class CollatorCheck:
    """Reads and collates the batches of one set. `is_mended` says that it had to work round a fault for that."""

    def __init__(self, sampled: SampledSet, model: CheckedModel, removal: ColumnRemoval, draft: ReportDraft) -> None:
        self.sampled = sampled
        self.model = model
        self.removal = removal
        self.draft = draft
        self.is_mended = False
        self.has_made_up_labels = False  # so that nothing can be told from them

    def read(self, numbers: list[int]) -> Rows:
        """The rows that can be read, as the collator gets them."""
        sampled = self.sampled
        removal = self.removal
        try:
            if removal.is_mended:
                rows = [without(row, removal.harmful) for row in sampled.read(numbers)]
            else:
                rows = sampled.read(numbers, removal.dropped(sampled))
            return dict(zip(numbers, rows, strict=False))
        except Exception as error:
            if len(numbers) == 1:
                report_unread(sampled, self.draft, error, numbers[0])
                return {}
            found = {number: row for single in numbers for number, row in self.read([single]).items()}
            if len(found) == len(numbers):
                report_unread(sampled, self.draft, error, None)
            return found

    def _collate(self, rows: Rows) -> Batch:
        """The batch, or the exception."""
        try:
            return self.sampled.collate(fresh(list(rows.values())))
        except Exception as error:
            return error

    def batches(self, rows: Rows) -> Iterator[Collated]:
        """The batch of these rows, or what can be saved of it."""
        if not rows:
            return
        # The Trainer refuses a table that has no column left.
        is_bare = self.sampled.is_table and all(isinstance(row, dict) and not row for row in rows.values())
        if is_bare and self.removal.report_no_inputs(self.sampled, self.draft, []):
            return
        batch = self._collate(rows)
        if isinstance(batch, Exception) and self._lend_pad_token(batch):
            batch = self._collate(rows)
        if replaced := self._without_text_labels(rows, batch):
            rows = replaced
            batch = self._collate(replaced)
        if not isinstance(batch, Exception):
            yield Collated(batch, rows)
        elif not self.removal.report_no_inputs(self.sampled, self.draft, list(rows.values())):
            yield from self._row_by_row(rows, batch)

    def _row_by_row(self, rows: Rows, error: Exception) -> Iterator[Collated]:
        singles = {number: self._collate({number: row}) for number, row in rows.items()}
        if failed := {number: each for number, each in singles.items() if isinstance(each, Exception)}:
            number = min(failed)
            self._report_error(failed[number], number, rows[number], is_every_row=len(failed) == len(rows) > 1)
            yield from self.batches({number: row for number, row in rows.items() if number not in failed})
        elif (uneven := _uneven(singles)) and SHAPE_WORDS.search(str(error)):
            yield from self._padded(rows, singles, uneven, error)
        else:  # rows that are each fine, and do not go together
            spoiler = self._spoiler(rows)
            self._report_error(error, spoiler, None if spoiler is None else rows[spoiler], is_every_row=False)
            yield from _each_alone(singles, rows)

    def _spoiler(self, rows: Rows) -> int | None:
        """The one row without which the batch works."""
        rests = ({number: row for number, row in rows.items() if number != left_out} for left_out in rows)
        found = [number for number, rest in zip(rows, rests, strict=True) if isinstance(self._collate(rest), Mapping)]
        return found[0] if len(found) == 1 else None

    def _report_error(self, error: Exception, number: int | None, row: Sample, is_every_row: bool) -> None:
        place = at(number, self.sampled.name)
        if is_every_row:
            place += ", as on each row of its batch"
        message = f"The collator fails on {place}. {raised(error)}"
        empty = [name for name, value in row.items() if value is None] if isinstance(row, Mapping) else []
        if empty:
            message += f" The row has None in {quoted(empty)}."
        finding = Finding.of(codes.COLLATOR_ERROR, message, self._error_fix(error, number, empty), row=number)
        self.draft.add(self.sampled.name, finding, cause_of(error))

    def _error_fix(self, error: Exception, number: int | None, empty: list[str]) -> str:
        if isinstance(error, KeyError) and error.args and error.args[0] in self.removal.dropped(self.sampled):
            line = "TrainingArguments(..., remove_unused_columns=False)"
            return edit("The Trainer drops that column. Keep it:", line)
        if empty:
            line = f"dataset = dataset.filter(lambda row: row[{empty[0]!r}] is not None)"
            return edit("Fill such rows, or leave them out:", line)
        if number is None:
            return "Each of its rows works alone. Make their columns and types alike, or let the collator take the mix."
        dataset = f"trainer.{attribute_of(self.model.trainer, self.sampled.name)}"
        row = f"next(itertools.islice({dataset}, {number}, None))" if self.sampled.is_stream else f"{dataset}[{number}]"
        return edit("Mend the collator or the row. This tries them alone:", f"trainer.data_collator([{row}])")

    def _lend_pad_token(self, error: Exception) -> bool:
        """False if the lack of one is not the cause of this error."""
        tokenizer = self.model.tokenizer
        if NO_PAD_TOKEN_WORDS not in str(error) or tokenizer is None or tokenizer.pad_token is not None:
            return False
        message = f"The collator pads the {self.sampled.name}, but the tokenizer has no pad token."
        lines = ["tokenizer.pad_token = tokenizer.eos_token"]
        if tokenizer.eos_token is None:
            lines = [
                'tokenizer.add_special_tokens({"pad_token": "[PAD]"})',
                "model.resize_token_embeddings(len(tokenizer))",
            ]
        self.draft.add(self.sampled.name, Finding.of(codes.NO_PAD_TOKEN, message, edit("Give it one:", *lines)))
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)  # until the check ends
        self.is_mended = True
        return True

    def _without_text_labels(self, rows: Rows, batch: Batch) -> Rows | None:
        """Rows with zeros for labels, where text labels break the collator or do not come out of it as numbers."""
        texts = {number: name for number, row in rows.items() for name in _text_labels(row)}
        if not texts:
            return None
        number, name = min(texts.items())
        if isinstance(batch, Mapping) and self._can_take_text(batch, rows[number]):
            return None
        replaced = {each: {**row, name: self._zero_label(row)} for each, row in rows.items()}
        if not self._do_zeros_help({number: rows[number]}, {number: replaced[number]}, isinstance(batch, Exception)):
            return None
        self._report_text_labels(number, name, rows[number][name])
        self.has_made_up_labels = True
        self.is_mended = True
        return replaced

    def _can_take_text(self, batch: Mapping[str, Value], row: Sample) -> bool:
        """Whether the collator has made numbers of the labels or has put them into the text, or the loss may."""
        is_in_prompt = self.model.kind == "causal" and "input_ids" not in row
        return torch.is_tensor(batch.get("labels")) or self.model.has_own_loss or is_in_prompt

    def _zero_label(self, row: Sample) -> int | list[int]:
        return [0] * len(row.get("input_ids", [0])) if self.model.kind in LABELS_EACH_TOKEN else 0

    def _do_zeros_help(self, with_text: Rows, with_zeros: Rows, has_failed: bool) -> bool:
        if not has_failed:
            after = self._collate(with_zeros)
            return isinstance(after, Mapping) and "labels" in after
        # A collator that looks the text up is at fault for another reason, and gets no better with zeros.
        before = self._collate(with_text)
        looks_text_up = isinstance(before, Mapping) and torch.is_tensor(before.get("labels"))
        return not isinstance(self._collate(with_zeros), Exception) and not looks_text_up

    def _report_text_labels(self, number: int, name: str, label: object) -> None:
        place = at(number, self.sampled.name)
        message = f"The labels are text, and the loss needs numbers: {place} has {name}={repr(label)[:60]}."
        if not isinstance(label, str):
            numbered = f"{{{name!r}: [label2id[label] for label in row[{name!r}]]}}"
            fix = edit("Number the classes:", f"dataset = dataset.map(lambda row: {numbered})")
        elif self.model.kind in LABELS_EACH_TOKEN:
            target = f'{{"labels": tokenizer(text_target=row[{name!r}])["input_ids"]}}'
            fix = edit("Tokenise them:", f"dataset = dataset.map(lambda row: {target}, remove_columns={name!r})")
        else:
            fix = edit("Number the classes, alike in every split:", f"dataset = dataset.class_encode_column({name!r})")
        self.draft.add(self.sampled.name, Finding.of(codes.TEXT_LABELS, message, fix, row=number))

    def _padded(self, rows: Rows, singles: dict[int, Batch], uneven: list[str], error: Exception) -> Iterator[Collated]:
        """Report rows of unequal length, and pad them where `apply_fixes` would. `singles` has a batch for each row."""
        unlabelled = self._collate({number: without(row, LABEL_COLUMNS) for number, row in rows.items()})
        name = "labels" if "labels" in uneven and isinstance(unlabelled, Mapping) else uneven[0]
        by_size = sorted(singles, key=lambda number: singles[number][name].numel())
        shortest = by_size[0]
        longest = by_size[-1]
        message = (
            f"The collator does not pad {name}, and the rows of the {self.sampled.name} differ in length: "
            f"row {shortest:,} has {_row_shape(singles[shortest][name])} values and "
            f"row {longest:,} has {_row_shape(singles[longest][name])}."
        )
        if line := raised_at(error):
            message += f" Your line: {line}."
        is_tokens = _is_row_of_tokens(next(iter(singles.values()))) and set(uneven) <= TOKEN_COLUMNS
        if is_tokens:
            fix = self._token_padding_fix(rows, uneven, is_own_collator=line is not None)
        else:
            value = ", padding_value=-100" if name == "labels" else ""
            padding = f"pad_sequence([torch.as_tensor(row[{name!r}]) for row in rows], batch_first=True{value})"
            fix = edit("Resize the rows alike, or pad them:", padding)
        is_safe = is_tokens and self._is_padding_safe(uneven)
        fixes: Fixes = {"pad_rows": True, "pad_id": self.model.pad_id} if is_safe else {}
        self.draft.add(self.sampled.name, Finding.of(codes.UNEQUAL_LENGTHS, message, fix, row=longest), fixes=fixes)
        self.is_mended = True
        if is_safe:
            yield Collated(_fix_joined(list(singles.values()), self.model.pad_id), rows)
        else:
            yield from _each_alone(singles, rows)

    def _token_padding_fix(self, rows: Rows, uneven: list[str], is_own_collator: bool) -> str:
        is_tokenised = any(isinstance(row, Mapping) and "input_ids" in row for row in rows.values())
        if is_own_collator and not is_tokenised:
            return edit("Pad in the collator:", 'tokenizer(texts, padding=True, truncation=True, return_tensors="pt")')
        collator = "DataCollatorWithPadding(tokenizer)"
        if "labels" in uneven:
            collator = PADDING_COLLATORS.get(self.model.kind, collator)
        return edit("Use a collator that pads:", f"Trainer(..., data_collator={collator})")

    def _is_padding_safe(self, uneven: list[str]) -> bool:
        """Whether padded tokens leave the loss as it is, and `apply_fixes` can reach the collator."""
        model = self.model
        if "attention_mask" not in model.parameters or self.sampled.has_own_loader or model.kind == "other":
            return False
        return model.kind != "classifier" or "labels" not in uneven


def report_unread(sampled: SampledSet, draft: ReportDraft, error: Exception, row: int | None) -> None:
    message = f"The dataset fails to give {at(row, sampled.name)}. {raised(error)}"
    fix = "Mend the row or the code that reads it. `dx.check` on its files looks for damage."
    if isinstance(sampled.dataset, Mapping) or is_instance(sampled.dataset, "pandas", "DataFrame"):
        kind = type(sampled.dataset).__name__
        fix = edit(f"A {kind} has no numbered rows. Give the Trainer a dataset:", *_with_rows(sampled))
    draft.add(sampled.name, Finding.of(codes.DATASET_ERROR, message, fix, row=row), cause_of(error))


def report_columns(sampled: SampledSet, draft: ReportDraft) -> None:
    """For the output of a tokenizer in place of a dataset."""
    message = f"The {sampled.name} is a tokenizer's output, so the Trainer takes its columns for rows."
    draft.add(sampled.name, Finding.of(codes.DATASET_ERROR, message, edit("Give it a dataset:", *_with_rows(sampled))))


def _with_rows(sampled: SampledSet) -> list[str]:
    """The lines that make a dataset of splits, of columns or of a frame."""
    given = sampled.dataset
    if is_instance(given, "datasets", "DatasetDict"):
        split = "train" if "train" in given else next(iter(given), "train")
        return [f"dataset = dataset[{split!r}]"]
    call = "from_dict(dict(dataset))" if isinstance(given, Mapping) else "from_pandas(dataset)"
    return ["import datasets", f"dataset = datasets.Dataset.{call}"]


def _each_alone(singles: dict[int, Batch], rows: Rows) -> Iterator[Collated]:
    return (Collated(single, {number: rows[number]}) for number, single in singles.items())


def _text_labels(row: Sample) -> list[str]:
    """The columns of labels that hold a text, or a list of texts."""
    if not isinstance(row, Mapping):
        return []
    return [name for name in LABEL_COLUMNS if _is_text(row.get(name))]


def _is_text(value: Value) -> bool:
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)


def _row_shape(single: torch.Tensor) -> str:
    return "×".join(map(str, single.shape[1:]))


def _is_row_of_tokens(single: Mapping[str, Value]) -> bool:
    values = (value for value in single.values() if value is not None)
    return is_ids(single.get("input_ids"), 2) and all(torch.is_tensor(v) and v.shape[:1] == (1,) for v in values)


def _uneven(singles: dict[int, Batch]) -> list[str]:
    """The tensors whose size differs between batches of one row."""
    batches = list(singles.values())
    if not all(isinstance(batch, Mapping) and set(batch) == set(batches[0]) for batch in batches):
        return []
    tensors = [name for name in batches[0] if all(torch.is_tensor(batch[name]) for batch in batches)]
    alike = [name for name in tensors if len({batch[name].ndim for batch in batches}) == 1]
    return [name for name in alike if len({batch[name].shape for batch in batches}) > 1]
