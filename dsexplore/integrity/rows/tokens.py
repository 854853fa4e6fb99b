"""The length of each row in tokens, and the rows that `max_length` cuts. They are counted in the kernel."""

import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import DsexploreError, OptionError, one_line, safe_cause
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.optional import is_instance
from dsexplore.base.progress import progress
from dsexplore.base.spelling import option
from dsexplore.base.units import counted, listed, require_positive
from dsexplore.data.formats.base import BadRow, Row
from dsexplore.integrity.rows.cases import SHOWN, where_of
from dsexplore.integrity.rows.check import Scanned
from dsexplore.media import tokens
from dsexplore.media.conversations import CHAT_COLUMNS, PART_COLUMNS, is_chat
from dsexplore.media.tokens import Laid, Tokenizer
from dsexplore.media.values import describe
from dsexplore.report.findings import Finding

BATCH_ROWS = 256  # which a fast tokenizer shares among the cores
NO_MODEL_LIMIT = 10**9  # transformers gives a huge number where a tokenizer states none
BINS = 40


class Measure(NamedTuple):
    """What the user has asked for."""

    tokenizer: Tokenizer
    max_length: int | None


@dataclass(frozen=True)
class TokenLengths:
    """Of the rows of one split. `counts` is a histogram, with bins between `edges`."""

    split: str | None
    rows: int
    tokens: int
    median: int
    percentile_95: int
    longest: int
    max_length: int | None
    truncated_rows: int
    unanswered_rows: int  # those among them whose whole answer is cut off
    edges: tuple[int, ...] = field(repr=False)
    counts: tuple[int, ...] = field(repr=False)

    def __str__(self) -> str:
        where = f" of {self.split}" if self.split else ""
        return (
            f"Tokens a row{where}: median {self.median:,}, 95% up to {self.percentile_95:,}, longest {self.longest:,}. "
            f"In all, {self.tokens:,}."
        )


def measure_of(tokenizer: Tokenizer, max_length: int | None) -> Measure | None:
    """From the arguments of the check."""
    if tokenizer is None:
        if max_length is not None:
            raise OptionError(f"{option('max_length')} counts tokens. Pass {option('tokenizer')} too.")
        return None
    if max_length is not None:
        require_positive(max_length, "max_length")
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _loaded(os.path.expanduser(tokenizer))
    if is_instance(tokenizer, "transformers", "ProcessorMixin"):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if not is_instance(tokenizer, "transformers", "PreTrainedTokenizerBase"):
        raise OptionError(
            f"{option('tokenizer')} is a {type(tokenizer).__name__}. Give a tokenizer of transformers, or its folder."
        )
    if max_length is None and tokenizer.model_max_length < NO_MODEL_LIMIT:
        max_length = tokenizer.model_max_length
    return Measure(tokenizer, None if max_length is None else int(max_length))


def _loaded(name: str) -> Tokenizer:
    try:
        import transformers

        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (ImportError, OSError, ValueError) as error:
        message = f"The tokenizer {name} cannot be loaded ({one_line(error)}). Load it yourself, and pass that."
        raise OptionError(message) from safe_cause(error)


@dataclass
class _Counted:
    """Of one split."""

    rows: "array[int]" = field(default_factory=lambda: array("q"))
    lengths: "array[int]" = field(default_factory=lambda: array("q"))
    unanswered: list[int] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)  # by the chat template
    refusal: str = ""
    obstacle: str = ""  # why the other rows were not counted


def token_findings(scanned: Scanned, measure: Measure) -> tuple[list[Finding], list[TokenLengths]]:
    findings: list[Finding] = []
    lengths = []
    obstacle = scanned.failure
    with progress("Counting tokens", scanned.rows, "row") as bar:
        for split in scanned.split_counts:
            found = _Counted(obstacle=obstacle)
            try:
                rows = _rows(scanned, split)
                while not found.obstacle and (batch := list(islice(rows, BATCH_ROWS))):
                    _count(batch, measure, found)
                    bar.update(len(batch))
            except DsexploreError as error:
                found.obstacle = str(error).rstrip(".")
            except KeyboardInterrupt:
                stop_after_cell()
                obstacle = "the check was interrupted"
                found.obstacle = obstacle
            findings += _findings(scanned, split, found, measure.max_length)
            if found.rows:
                lengths.append(_summary(split, found, measure.max_length))
    return findings, lengths


def _rows(scanned: Scanned, split: str | None) -> Iterator[tuple[int, Row]]:
    if scanned.split_counts[split].crashed and scanned.is_live:
        raise OptionError("some rows end the process that reads them")
    for piece in scanned.wholes[split]:
        for number, row in enumerate(piece.shard.rows(0, piece.stop, preview=True), piece.offset):
            if not isinstance(row, BadRow):
                yield number, {name: _listed(value) for name, value in row.items()}


def _listed(value: Value) -> Value:
    """pandas holds a chat from Parquet as an array of objects."""
    return describe(value).value if isinstance(value, np.ndarray) and value.dtype.hasobject else value


def _count(batch: list[tuple[int, Row]], measure: Measure, found: _Counted) -> None:
    tokenizer, max_length = measure
    laid: dict[int, Laid] = {}
    lengths: dict[int, tokens.Length] = {}
    for number, row in batch:
        if isinstance(ids := row.get("input_ids"), list) or getattr(ids, "ndim", 0) == 1:
            lengths[number] = tokens.Length(len(ids))  # type: ignore[arg-type]
        elif not tokenizer.chat_template and any(is_chat(row.get(name)) for name in (*CHAT_COLUMNS, *PART_COLUMNS)):
            found.obstacle = "the rows are chats, and the tokenizer has no chat template"
            return
        elif text := _laid_out(number, row, tokenizer, found):
            laid[number] = text
    lengths |= zip(laid, tokens.lengths_of(list(laid.values()), tokenizer, max_length or np.inf), strict=True)
    for number, length in sorted(lengths.items()):
        found.rows.append(number)
        found.lengths.append(length.tokens)
        if max_length and length.answer_start >= max_length:
            found.unanswered.append(number)


def _laid_out(number: int, row: Row, tokenizer: Tokenizer, found: _Counted) -> Laid | None:
    try:
        return tokens.lay_out(row, tokenizer)
    except Exception as error:  # a template raises what its author likes
        found.refused.append(number)
        found.refusal = found.refusal or one_line(error)
        return None


def _summary(split: str | None, found: _Counted, max_length: int | None) -> TokenLengths:
    lengths = np.array(found.lengths)
    median, percentile = np.percentile(lengths, (50, 95), method="higher").tolist()
    longest = int(lengths.max())
    width = longest // BINS + 1
    shift = -(max_length + 1) % width if max_length else 0  # so that no bin holds both cut and whole rows
    counts = np.bincount((lengths + shift) // width)
    return TokenLengths(
        split=split,
        rows=len(lengths),
        tokens=int(lengths.sum()),
        median=median,
        percentile_95=percentile,
        longest=longest,
        max_length=max_length,
        truncated_rows=int((lengths > max_length).sum()) if max_length else 0,
        unanswered_rows=len(found.unanswered),
        edges=tuple(range(-shift, (len(counts) + 1) * width - shift, width)),
        counts=tuple(counts.tolist()),
    )


def _findings(scanned: Scanned, split: str | None, found: _Counted, max_length: int | None) -> Iterator[Finding]:
    where = where_of(scanned, split)

    def finding(code: codes.Code, message: str, fix: str, rows: list[int]) -> Finding:
        path = scanned.locate(split, rows[0])[0].shard.path
        examples = f" The first {'is row' if len(rows) == 1 else 'are rows'} {listed(map(str, rows[:SHOWN]))}."
        return Finding.of(code, message + examples, fix, path=path, row=rows[0], rows=tuple(rows), split=split)

    if found.refused:
        message = f"The chat template refuses {counted(len(found.refused), 'row')}{where} ({found.refusal})."
        yield finding(codes.BAD_CONVERSATION, message, "Training would stop there. Mend or remove them.", found.refused)
    if found.obstacle or (scanned.split_counts[split].rows and not found.rows and not found.refused):
        cause = found.obstacle or f"no row has one of the columns {listed(tokens.KNOWN_COLUMNS, 20)}"
        message = f"The tokens of {'some' if found.rows else 'the'} rows{where} were not counted: {cause}."
        yield Finding.of(codes.NOT_CHECKED, message, "Mend that, and check again.", severity="warning", split=split)
    lengths = np.array(found.lengths)
    if not max_length or not (lengths > max_length).any():
        return
    cut = np.array(found.rows)[lengths > max_length].tolist()
    lost = np.maximum(0, lengths - max_length).sum() / lengths.sum()
    message = (
        f"{option('max_length', max_length)} cuts {len(cut):,} of {counted(len(lengths), 'row')}{where}, "
        f"and takes {lost:.1%} of all tokens. The longest has {lengths.max():,}."
    )
    enough = option("max_length", int(lengths.max()))
    fix = f"A cut row loses its end, so the model does not learn to stop. Shorten or drop those rows, or use {enough}."
    yield finding(codes.TRUNCATED_ROWS, message, fix, cut)
    if found.unanswered:
        message = f"Of the cut rows{where}, {len(found.unanswered):,} would lose the whole answer."
        yield finding(codes.TRUNCATED_ROWS, message, "They teach no answer, and trl may drop them.", found.unanswered)
