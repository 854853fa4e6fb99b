"""One batch as text, with the part that each token plays in the loss."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from transformers import PreTrainedTokenizerBase

from dsexplore.base.aliases import Tensor
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.trainer.masks import has_token_labels, has_tokens, padding_of
from dsexplore.trainer.model import CheckedModel, Inputs, is_ids
from dsexplore.trainer.report import DecodedRow, Span, TokenMark

SHOWN_ROWS = 8
SHOWN_TOKENS = 24  # at each end of a span: the faults lie where one span meets the next
SHOWN_SPANS = 60


def decoded(batch: Inputs, rows: list[int], model: CheckedModel, counts_padding: bool) -> list[DecodedRow]:
    """A line for each row, and one more for the labels of a decoder."""
    parts = ["input_ids"] if has_tokens(batch) else []
    if model.kind == "seq2seq" and has_token_labels(batch, model):
        parts.append("labels")
    if not parts:
        return []
    marks = {part: _marks(batch, part, model, counts_padding) for part in parts}
    known = 0 if model.tokenizer is None else len(model.tokenizer)
    text = partial(_text, tokenizer=model.tokenizer, known=known)
    lines = []
    for line in range(min(SHOWN_ROWS, *(len(batch[part]) for part in parts))):
        for part in parts:
            row = rows[line] if len(rows) == len(batch[part]) else None
            spans = _spans(batch[part][line].tolist(), marks[part][line], text)
            lines.append(DecodedRow(row, part, spans, _label(batch, line, model)))
    return lines


def _marks(batch: Inputs, part: str, model: CheckedModel, counts_padding: bool) -> list[list[TokenMark]]:
    """For each of the rows that are shown, the mark of each token."""

    def with_label(is_padding: bool, is_counted: bool) -> TokenMark:
        if is_padding:
            return "padding-in-loss" if is_counted and counts_padding else "padding"
        return "loss" if is_counted else "masked"

    padding = padding_of(batch, model, part == "labels")[:SHOWN_ROWS].tolist()
    if has_token_labels(batch, model) and (part == "labels" or model.kind != "seq2seq"):
        counted = (batch["labels"][:SHOWN_ROWS] != IGNORED_LABEL).tolist()
        return [list(map(with_label, *line)) for line in zip(padding, counted, strict=True)]
    return [["padding" if is_padding else "input" for is_padding in line] for line in padding]


def _spans(ids: list[int], marks: list[TokenMark], decode: Callable[[list[int]], str]) -> list[Span]:
    spans = []
    for mark, pairs in itertools.groupby(zip(marks, ids, strict=True), key=lambda pair: pair[0]):
        run = [token for _, token in pairs]
        if len(run) > 2 and len(set(run)) == 1:
            text = f"{decode(run[:1])} ×{len(run):,}"
        elif len(run) > 3 * SHOWN_TOKENS:
            start = decode(run[:SHOWN_TOKENS])
            end = decode(run[-SHOWN_TOKENS:])
            text = f"{start} … {len(run) - 2 * SHOWN_TOKENS:,} more … {end}"
        else:
            text = decode(run)
        spans.append(Span(text.replace("\n", "↵"), mark, len(run)))
    if rest := spans[SHOWN_SPANS:-1]:
        tokens = sum(span.tokens for span in rest)
        spans[SHOWN_SPANS:-1] = [Span(f"… {tokens:,} more …", "input", tokens)]
    return spans


def _text(ids: list[int], tokenizer: PreTrainedTokenizerBase, known: int) -> str:
    """Ids that no tokenizer knows stay numbers."""
    runs = itertools.groupby(ids, key=lambda token: 0 <= token < known)
    return " ".join(tokenizer.decode(list(run)) if is_known else " ".join(map(str, run)) for is_known, run in runs)


def _label(batch: Inputs, line: int, model: CheckedModel) -> str:
    """The class or the value of a whole row, where it has one."""
    labels: Tensor = batch.get("labels")
    if not torch.is_tensor(labels) or has_token_labels(batch, model):
        return ""
    if labels.shape[:1] != batch["input_ids"].shape[:1]:
        return ""
    values = labels[line].flatten().tolist()
    name = getattr(model.config, "id2label", {}).get(values[0], "") if is_ids(labels, 1) else ""
    text = " ".join(f"{value:g}" for value in values[:SHOWN_TOKENS])
    return f"{text} ({name})" if name and not name.startswith("LABEL_") else text
