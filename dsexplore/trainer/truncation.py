"""The rows that a trainer of trl cuts to `max_length`, or drops for it.

trl does both while it is built, and keeps no copy of the set that it was given. But its filter only hides rows of the
table, and the columns of text stay beside the ids.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from transformers import Trainer

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.base.units import counted, listed
from dsexplore.media import tokens
from dsexplore.media.conversations import is_chat
from dsexplore.report.findings import Finding
from dsexplore.trainer import _internals
from dsexplore.trainer.draft import ReportDraft
from dsexplore.trainer.sets import SampledSet
from dsexplore.trainer.wording import edit

RETOKENISED_ROWS = 2000  # which takes seconds. Of the further rows that fill `max_length`, nearly all were cut too.
ANSWERS = ("chosen_ids", "rejected_ids", "completion_ids")
SHOWN_ROWS = 5
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class _Cut:
    """`rows` and `dropped`, which are among them, count in the set as it was given. Packing loses those numbers."""

    total: int
    rows: list[int]
    dropped: list[int]
    longest: int | None
    is_exact: bool = True
    has_numbers: bool = True


def check_truncation(sampled: SampledSet, trainer: Trainer, draft: ReportDraft) -> None:
    limit = getattr(trainer.args, "max_length", None)
    if not limit or not any(each.__module__.startswith("trl.") for each in type(trainer).__mro__):
        return
    if not sampled.is_table or not {"input_ids", *ANSWERS} & set(sampled.dataset.column_names):
        draft.unchecked.append(f"which rows of the {sampled.name} max_length cuts")
        return
    table = sampled.dataset.data.table
    positions = _internals.stored_positions(sampled.dataset)
    is_kept = (
        np.isin(np.arange(len(table)), positions.to_numpy()) if positions is not None else np.ones(len(table), bool)
    )
    if "seq_lengths" in table.column_names:
        cut = _of_packed(table, trainer, limit)
    elif "input_ids" in table.column_names:
        cut = _of_ids(table, is_kept, trainer, limit)
    else:
        cut = _of_parts(table, is_kept, limit)
    if cut.rows:
        draft.add(sampled.name, _finding(cut, sampled.name, trainer, limit), sampled.name)


def _lengths(table: pa.Table, name: str) -> Numbers:
    return pc.list_value_length(table[name]).fill_null(0).to_numpy().astype(np.int64)


def _of_parts(table: pa.Table, is_kept: NDArray[np.bool_], limit: int) -> _Cut:
    """Preferences keep their whole ids, and the collator cuts them. Without a prompt, a long row is dropped."""
    lengths = np.max([_lengths(table, name) for name in ANSWERS if name in table.column_names], axis=0)
    is_dropped = ~is_kept & (lengths > limit)
    if "prompt_ids" in table.column_names:
        prompts = _lengths(table, "prompt_ids")
        lengths += prompts
        is_dropped = ~is_kept & (prompts >= limit)
    is_given = is_kept | is_dropped
    rows = np.flatnonzero(is_given & (lengths > limit)).tolist()
    return _Cut(int(is_given.sum()), rows, np.flatnonzero(is_dropped).tolist(), int(lengths[is_given].max(initial=0)))


def _of_packed(table: pa.Table, trainer: Trainer, limit: int) -> _Cut:
    """Only the strategy "bfd" cuts. What it has cut fills a pack by itself."""
    total = int(_lengths(table, "seq_lengths").sum())
    is_alone = (_lengths(table, "seq_lengths") == 1) & (_lengths(table, "input_ids") == limit)
    cuts = getattr(trainer.args, "packing_strategy", None) == "bfd"
    rows = _unfinished(table, np.flatnonzero(is_alone).tolist(), trainer) if cuts and is_alone.sum() < total else []
    return _Cut(total, rows, [], None, is_exact=False, has_numbers=False)


def _of_ids(table: pa.Table, is_kept: NDArray[np.bool_], trainer: Trainer, limit: int) -> _Cut:
    is_full = _lengths(table, "input_ids") == limit
    hidden = np.flatnonzero(is_full & ~is_kept).tolist() if "labels" in table.column_names else []
    dropped = [row for row in hidden if pc.all(pc.equal(table["labels"][row].values, IGNORED_LABEL)).as_py()]
    full = sorted([*np.flatnonzero(is_full & is_kept).tolist(), *dropped])
    total = int(is_kept.sum()) + len(dropped)
    lengths = _whole_lengths(table, full[:RETOKENISED_ROWS], trainer)
    if lengths and min(lengths) >= limit:
        rows = [row for row, length in zip(full, lengths, strict=False) if length > limit] + full[len(lengths) :]
        return _Cut(total, sorted({*rows, *dropped}), dropped, max(lengths), is_exact=len(lengths) == len(full))
    are_blocks = len(full) == total  # as text is that was joined and cut on purpose
    rows = [] if are_blocks else _unfinished(table, full, trainer)
    return _Cut(total, sorted({*rows, *dropped}), dropped, None, is_exact=False)


def _tokenizer(trainer: Trainer) -> tokens.Tokenizer:
    return getattr(trainer.processing_class, "tokenizer", trainer.processing_class)


def _unfinished(table: pa.Table, rows: list[int], trainer: Trainer) -> list[int]:
    """Those of these rows that end in neither an end token nor padding."""
    ends = {getattr(_tokenizer(trainer), name, None) for name in ("eos_token_id", "pad_token_id")}
    return [row for row in rows if table["input_ids"][row][-1].as_py() not in ends]


def _whole_lengths(table: pa.Table, rows: list[int], trainer: Trainer) -> list[int]:
    """Before the cut. Nothing where the table does not tell."""
    if "attention_mask" in table.column_names:  # of rows that came as ids, which trl leaves whole
        return _lengths(table, "attention_mask")[rows].tolist()
    field = getattr(trainer.args, "dataset_text_field", "text")
    wanted = (field, "messages", "prompt", "completion", "tools", "chat_template_kwargs")
    texts = table.select([name for name in table.column_names if name in wanted])
    try:
        laid = [_laid_out(row, field, trainer) for at in rows for row in texts.slice(at, 1).to_pylist()]
    except Exception:  # a chat template raises what its author likes
        return []
    known = [each for each in laid if each is not None]
    lengths = tokens.lengths_of(known, _tokenizer(trainer), np.inf)
    return [each.tokens for each in lengths] if len(known) == len(rows) else []


def _laid_out(row: dict[str, Value], field: str, trainer: Trainer) -> tokens.Laid | None:
    if "prompt" in row or is_chat(row.get("messages")):
        return tokens.lay_out(row, _tokenizer(trainer), getattr(trainer, "chat_template", None))
    return tokens.Laid(row[field]) if isinstance(row.get(field), str) else None


def _finding(cut: _Cut, where: str, trainer: Trainer, limit: int) -> Finding:
    about = "" if cut.is_exact else "about "
    message = f"max_length={limit} cuts {about}{len(cut.rows):,} of {counted(cut.total, 'row')} of the {where}."
    if cut.dropped:
        message += f" trl drops {len(cut.dropped):,} of those, and {cut.total - len(cut.dropped):,} rows are left."
    if cut.longest:
        message += f" The longest has {'' if cut.is_exact else 'at least '}{cut.longest:,} tokens."
    if cut.has_numbers:
        message += f" In the set as you gave it, the first are rows {listed(map(str, cut.rows[:SHOWN_ROWS]))}."
    fix = edit(
        "A cut row loses part of its text. Shorten those rows, or build the Trainer again with room for them:",
        f"{type(trainer.args).__name__}(..., max_length={cut.longest if cut.is_exact else None})",
    )
    return Finding.of(codes.TRUNCATED_ROWS, message, fix, rows=tuple(cut.rows) if cut.has_numbers else ())
