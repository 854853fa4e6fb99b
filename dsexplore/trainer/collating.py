"""From rows to batches. Where the collator fails, finds the cause and a way past it, to see what lies behind."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from dsexplore.base import codes
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import raised_at
from dsexplore.report.findings import Finding
from dsexplore.trainer.columns import Columns
from dsexplore.trainer.model import Model, fresh, is_ids
from dsexplore.trainer.notes import Notes, at, edit, quoted, raised
from dsexplore.trainer.recipes.trainer_fixes import _fix_joined
from dsexplore.trainer.sets import Feed, without

LABEL_COLUMNS = ("labels", "label", "label_ids")
TOKEN_COLUMNS = {"input_ids", "attention_mask", "token_type_ids", "position_ids", "labels", "special_tokens_mask"}
TOKEN_COLUMNS |= {"decoder_input_ids", "decoder_attention_mask"}
SHAPE_WORDS = re.compile("length|size|shape|padding|dimension", re.IGNORECASE)
PADDING_COLLATORS = {
    "causal": "DataCollatorForSeq2Seq(tokenizer)",  # the one that pads given labels with -100
    "seq2seq": "DataCollatorForSeq2Seq(tokenizer, model=model)",
    "tagger": "DataCollatorForTokenClassification(tokenizer)",
}
Rows = dict[int, Any]


class Collating:
    """`has_stand_ins` says that the labels of its batches are made up, so that nothing can be told from them."""

    def __init__(self, feed: Feed, model: Model, columns: Columns, notes: Notes) -> None:
        self.feed = feed
        self.model = model
        self.columns = columns
        self.notes = notes
        self.has_stand_ins = self.is_mended = False

    def read(self, group: list[int]) -> Rows:
        """The rows that can be read, as the collator gets them."""
        feed = self.feed
        columns = self.columns
        try:
            if columns.is_mended:
                rows = [without(row, columns.harmful) for row in feed.read(group)]
            else:
                rows = feed.read(group, columns.dropped(feed))
            return dict(zip(group, rows, strict=False))
        except Exception as error:
            if len(group) == 1:
                report_unread(feed, self.notes, error, group[0])
                return {}
            found = {number: row for single in group for number, row in self.read([single]).items()}
            if len(found) == len(group):
                report_unread(feed, self.notes, error, None)
            return found

    def _collate(self, rows: Rows) -> Any:
        """The batch, or the exception."""
        try:
            return self.feed.collate(fresh(list(rows.values())))
        except Exception as error:
            return error

    def batches(self, rows: Rows) -> Iterator[tuple[Any, Rows]]:
        """The batch of these rows, or what can be saved of it, with the rows that went in."""
        if not rows:
            return
        is_bare = self.feed.is_table and all(
            isinstance(row, dict) and not row for row in rows.values()
        )  # which the Trainer refuses
        if is_bare and self.columns.report_no_inputs(self.feed, self.notes, []):
            return
        batch = self._collate(rows)
        if isinstance(batch, Exception) and self._lends_pad_token(batch):
            batch = self._collate(rows)
        if replaced := self._without_text_labels(rows, batch):
            rows = replaced
            batch = self._collate(replaced)
        if not isinstance(batch, Exception):
            yield batch, rows
        elif not self.columns.report_no_inputs(self.feed, self.notes, list(rows.values())):
            yield from self._row_by_row(rows, batch)

    def _row_by_row(self, rows: Rows, error: Exception) -> Iterator[tuple[Any, Rows]]:
        singles = {number: self._collate({number: row}) for number, row in rows.items()}
        if failed := {number: each for number, each in singles.items() if isinstance(each, Exception)}:
            number = min(failed)
            self._report(failed[number], number, rows[number], len(failed) == len(rows) > 1)
            yield from self.batches({number: row for number, row in rows.items() if number not in failed})
        elif (uneven := _uneven(singles)) and SHAPE_WORDS.search(str(error)):
            yield from self._padded(rows, singles, uneven, error)
        else:  # rows that are each fine, and do not go together
            spoiler = self._spoiler(rows)
            self._report(error, spoiler, None if spoiler is None else rows[spoiler], False)
            yield from ((single, {number: rows[number]}) for number, single in singles.items())

    def _spoiler(self, rows: Rows) -> int | None:
        """The one row without which the batch works."""
        rests = ({number: row for number, row in rows.items() if number != left_out} for left_out in rows)
        found = [number for number, rest in zip(rows, rests, strict=True) if isinstance(self._collate(rest), Mapping)]
        return found[0] if len(found) == 1 else None

    def _report(self, error: Exception, number: int | None, row: Any, is_every_row: bool) -> None:
        where = self.feed.name
        place = at(number, where) + ", as on each row of its batch" * is_every_row
        empty = [name for name, value in row.items() if value is None] if isinstance(row, Mapping) else []
        message = f"The collator fails on {place}. {raised(error)}" + f" The row has None in {quoted(empty)}." * bool(
            empty
        )
        dataset = "trainer.train_dataset" if self.feed.is_training else "trainer.eval_dataset"
        one = f"next(itertools.islice({dataset}, {number}, None))" if self.feed.is_stream else f"{dataset}[{number}]"
        if isinstance(error, KeyError) and error.args and error.args[0] in self.columns.dropped(self.feed):
            fix = edit("The Trainer drops that column. Keep it:", "TrainingArguments(..., remove_unused_columns=False)")
        elif empty:
            fix = edit(
                "Fill such rows, or leave them out:",
                f"dataset = dataset.filter(lambda row: row[{empty[0]!r}] is not None)",
            )
        elif number is None:
            fix = "Each of its rows works alone. Make their columns and types alike, or let the collator take the mix."
        else:
            fix = edit("Mend the collator or the row. This tries them alone:", f"trainer.data_collator([{one}])")
        self.notes.add(where, Finding.of(codes.COLLATOR_ERROR, message, fix, row=number), cause_of(error))

    def _lends_pad_token(self, error: Exception) -> bool:
        tokenizer = self.model.tokenizer
        if "does not have a padding token" not in str(error) or tokenizer is None or tokenizer.pad_token is not None:
            return False
        message = f"The collator pads the {self.feed.name}, but the tokenizer has no pad token."
        lines = ["tokenizer.pad_token = tokenizer.eos_token"]
        if tokenizer.eos_token is None:
            lines = [
                'tokenizer.add_special_tokens({"pad_token": "[PAD]"})',
                "model.resize_token_embeddings(len(tokenizer))",
            ]
        self.notes.add(self.feed.name, Finding.of(codes.NO_PAD_TOKEN, message, edit("Give it one:", *lines)))
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)  # until the check ends
        self.is_mended = True
        return True

    def _without_text_labels(self, rows: Rows, batch: Any) -> Rows | None:
        """Rows with zeros for labels, where text labels break the collator or do not come out of it as numbers."""
        texts = {
            number: name
            for number, row in rows.items()
            for name in LABEL_COLUMNS
            if isinstance(row, Mapping) and _is_text(row.get(name))
        }
        labels = batch.get("labels") if isinstance(batch, Mapping) else None
        if not texts or torch.is_tensor(labels) or (self.model.has_own_loss and isinstance(batch, Mapping)):
            return None
        number, name = min(texts.items())
        is_sequence = self.model.kind in ("causal", "seq2seq", "masked", "tagger")
        replaced = {
            each: {**row, name: [0] * len(row.get("input_ids", [0])) if is_sequence else 0}
            for each, row in rows.items()
        }
        if self.model.kind == "causal" and isinstance(batch, Mapping) and "input_ids" not in rows[number]:
            return None
        if isinstance(batch, Exception):
            # A collator that looks the text up is at fault for another reason, and gets no better with zeros.
            before, after = (self._collate({number: each[number]}) for each in (rows, replaced))
            if isinstance(after, Exception) or (isinstance(before, Mapping) and torch.is_tensor(before.get("labels"))):
                return None
        elif not isinstance(after := self._collate({number: replaced[number]}), Mapping) or "labels" not in after:
            return None
        message = f"The labels are text, and the loss needs numbers: {at(number, self.feed.name)} has {name}="
        message += f"{repr(rows[number][name])[:60]}."
        fix = edit("Number the classes, alike in every split:", f"dataset = dataset.class_encode_column({name!r})")
        if not isinstance(rows[number][name], str):
            numbered = f"{{{name!r}: [label2id[label] for label in row[{name!r}]]}}"
            fix = edit("Number the classes:", f"dataset = dataset.map(lambda row: {numbered})")
        elif is_sequence:
            target = f'{{"labels": tokenizer(text_target=row[{name!r}])["input_ids"]}}'
            fix = edit("Tokenise them:", f"dataset = dataset.map(lambda row: {target}, remove_columns={name!r})")
        self.notes.add(self.feed.name, Finding.of(codes.TEXT_LABELS, message, fix, row=number))
        self.has_stand_ins = self.is_mended = True
        return replaced

    def _padded(
        self, rows: Rows, singles: dict[int, Any], uneven: list[str], error: Exception
    ) -> Iterator[tuple[Any, Rows]]:
        model = self.model
        where = self.feed.name
        first = next(iter(singles.values()))
        unlabelled = self._collate({number: without(row, LABEL_COLUMNS) for number, row in rows.items()})
        name = "labels" if "labels" in uneven and isinstance(unlabelled, Mapping) else uneven[0]
        by_size = sorted(singles, key=lambda number: singles[number][name].numel())
        short, long = ("×".join(map(str, singles[number][name].shape[1:])) for number in (by_size[0], by_size[-1]))
        message = (
            f"The collator does not pad {name}, and the rows of the {where} differ in length: "
            f"row {by_size[0]:,} has {short} values and row {by_size[-1]:,} has {long}."
        )
        message += f" Your line: {line}." if (line := raised_at(error)) else ""
        is_tokens = is_ids(first.get("input_ids"), 2) and set(uneven) <= TOKEN_COLUMNS
        is_tokens &= all(
            value is None or (torch.is_tensor(value) and value.shape[:1] == (1,)) for value in first.values()
        )
        collator = PADDING_COLLATORS.get(model.kind) if "labels" in uneven else None
        fix = edit(
            "Use a collator that pads:",
            f"Trainer(..., data_collator={collator or 'DataCollatorWithPadding(tokenizer)'})",
        )
        if not is_tokens:
            fix = edit(
                "Resize the rows alike, or pad them:",
                f"pad_sequence([row[{name!r}] for row in rows], batch_first=True)",
            )
        elif line and not any(isinstance(row, Mapping) and "input_ids" in row for row in rows.values()):
            fix = edit("Pad in the collator:", 'tokenizer(texts, padding=True, truncation=True, return_tensors="pt")')
        is_safe = is_tokens and "attention_mask" in model.parameters and not self.feed.has_own_loader
        is_safe &= model.kind != "other" and (model.kind != "classifier" or "labels" not in uneven)
        settings: dict[str, Any] = {"pad_rows": True, "pad_id": model.pad_id} if is_safe else {}
        self.notes.add(where, Finding.of(codes.UNEQUAL_LENGTHS, message, fix, row=by_size[-1]), **settings)
        self.is_mended = True
        if is_safe:
            yield _fix_joined(list(singles.values()), model.pad_id), rows
        else:
            yield from ((single, {number: rows[number]}) for number, single in singles.items())


def cause_of(error: BaseException) -> str:
    """What tells two exceptions apart, whatever the values in their messages."""
    return f"{type(error).__name__} {raised_at(error)}"


def report_unread(feed: Feed, notes: Notes, error: Exception, row: int | None) -> None:
    message = f"The dataset fails to give {at(row, feed.name)}. {raised(error)}"
    fix = "Mend the row or the code that reads it. `dx.check` on its files looks for damage."
    if isinstance(feed.dataset, Mapping) or is_instance(feed.dataset, "pandas", "DataFrame"):
        kind = type(feed.dataset).__name__
        rows = {"DatasetDict": 'dataset["train"]', "DataFrame": "datasets.Dataset.from_pandas(frame)"}
        fix = edit(
            f"A {kind} has no numbered rows. Give the Trainer:", rows.get(kind, "datasets.Dataset.from_dict(columns)")
        )
    notes.add(feed.name, Finding.of(codes.DATASET_ERROR, message, fix, row=row), cause_of(error))


def _is_text(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)


def _uneven(singles: dict[int, Any]) -> list[str]:
    """The tensors whose size differs between batches of one row."""
    batches = list(singles.values())
    if not all(isinstance(batch, Mapping) and set(batch) == set(batches[0]) for batch in batches):
        return []
    tensors = [name for name in batches[0] if all(torch.is_tensor(batch[name]) for batch in batches)]
    alike = [name for name in tensors if len({batch[name].ndim for batch in batches}) == 1]
    return [name for name in alike if len({batch[name].shape for batch in batches}) > 1]
