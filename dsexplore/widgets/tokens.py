"""Token ids for a view: as numbers and as text, with padding and ignored labels marked. static/tokens.js draws them.

>>> found = tokens_of("input_ids", row, tokenizer)
>>> found.brief()  # for a cell
>>> found.stretch(0)  # in full, and its "next" leads on to the end
"""

import re
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.errors import OptionError
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.base.optional import is_instance
from dsexplore.base.unicode import writable
from dsexplore.base.units import counted
from dsexplore.media.arrays import Array
from dsexplore.media.tokens import Tokenizer
from dsexplore.media.values import describe
from dsexplore.widgets.base import View

MARKS = ("", "padding", "ignored", "unknown")
PLAIN, PADDING, IGNORED, UNKNOWN = range(len(MARKS))
BRIEF_ENDS = 12  # tokens at each end of a long run, in a cell
BRIEF_RUNS = 4  # at each end of a value that has many
STRETCH_TOKENS = 8192  # in one message
LEAST_REPEATS = 4  # from which "0 ×4" reads better than the numbers
CONTEXT_TOKENS = 4  # decoded before a run, as its first space depends on what precedes it
TEXT_NAMES = re.compile(r"ids|token|label|target|input|src|tgt|prompt|text|^(batch|x|y)$|\]$", re.IGNORECASE)
OTHER_NAMES = re.compile(r"mask|type|position|segment|word_ids|length|offset|tag", re.IGNORECASE)
IDS_OR_LABELS = re.compile(r"(input_ids|labels?|ids)$")


def checked(tokenizer: Tokenizer) -> Tokenizer:
    """What the user gave as `tokenizer=`, or the one inside a processor."""
    inner = getattr(tokenizer, "tokenizer", None)
    if hasattr(inner, "decode"):
        return inner
    if tokenizer is not None and (isinstance(tokenizer, bytes) or not hasattr(tokenizer, "decode")):
        raise OptionError(
            f"tokenizer is a {type(tokenizer).__name__}, which cannot decode ids. "
            "Pass the object, as in tokenizer=AutoTokenizer.from_pretrained(name)."
        )
    return tokenizer


@dataclass(frozen=True)
class Tokens:
    """A row of whole numbers. `marks` has a place in MARKS for each, and `tokenizer` is None where they are no text."""

    ids: Array
    marks: Array
    tokenizer: Tokenizer = None

    @property
    def is_plain(self) -> bool:
        """Whether they are mere numbers."""
        return self.tokenizer is None and not self.marks.any()

    def brief(self) -> View:
        """Both ends of each run of one mark, so that it shows where a prompt ends and where padding starts."""
        spans = self._spans(0, len(self.ids))
        if len(spans) <= 2 * BRIEF_RUNS:
            return self._view([run for span in spans for run in self._ends(*span)])
        head = [run for span in spans[:BRIEF_RUNS] for run in self._ends(*span)]
        tail = [run for span in spans[-BRIEF_RUNS:] for run in self._ends(*span)]
        return self._view([*head, _gap(spans[-BRIEF_RUNS][0] - spans[BRIEF_RUNS][0]), *tail])

    def stretch(self, first: int = 0) -> View:
        """Every token from `first` on, up to a bound. "next" is where to go on, and None at the end."""
        stop = min(len(self.ids), first + STRETCH_TOKENS)
        view = self._view([self._folded(*span) for span in self._spans(first, stop)])
        return {**view, "next": stop if stop < len(self.ids) else None}

    def _folded(self, first: int, stop: int) -> View:
        """A run in full. Padding also has a "short" text, as it would push the rest out of sight."""
        run = self._run(first, stop)
        if "text" in run and self.marks[first] == PADDING and self._repeats(first, stop):
            run["short"] = self._ends(first, stop)[0]["text"]
        return run

    def _repeats(self, first: int, stop: int) -> bool:
        return stop - first >= LEAST_REPEATS and bool((self.ids[first:stop] == self.ids[first]).all())

    def _view(self, runs: list[View]) -> View:
        """Its "text" is for where only plain text shows."""
        counts = np.bincount(self.marks, minlength=len(MARKS))
        facts = [["", counted(len(self.ids), "number" if self.tokenizer is None else "token")]]
        words = {PADDING: "padding", IGNORED: "ignored", UNKNOWN: "not in the vocabulary"}
        facts += [[MARKS[mark], f"{counts[mark]:,} {word}"] for mark, word in words.items() if counts[mark]]
        text = " ".join(str(run.get("text", run.get("numbers", "…"))).strip() for run in runs)
        return {"kind": "tokens", "text": text, "facts": facts, "runs": runs}

    def _spans(self, first: int, stop: int) -> list[tuple[int, int]]:
        changes = np.flatnonzero(np.diff(self.marks[first:stop])) + first + 1
        return list(pairwise([first, *changes.tolist(), stop]))

    def _ends(self, first: int, stop: int) -> list[View]:
        count = stop - first
        if self._repeats(first, stop):
            run = {**self._run(first, first + 1), "numbers": f"{self.ids[first]}×{count}"}
            return [{**run, "text": f"{run['text']} ×{count:,}"} if "text" in run else run]
        if count <= 3 * BRIEF_ENDS:
            return [self._run(first, stop)]
        gap = _gap(count - 2 * BRIEF_ENDS)
        return [self._run(first, first + BRIEF_ENDS), gap, self._run(stop - BRIEF_ENDS, stop)]

    def _run(self, first: int, stop: int) -> View:
        ids = self.ids[first:stop]
        run = {"mark": MARKS[self.marks[first]], "numbers": _numbers(ids.tolist())}
        if not self._is_text(first, stop):
            return run
        start = max(0, first - CONTEXT_TOKENS)
        if start < first and self._is_text(start, first):
            before = self._decode(start, first)
            whole = self._decode(start, stop)
            if whole.startswith(before):
                return {**run, "text": whole[len(before) :]}
        return {**run, "text": self._decode(first, stop)}

    def _is_text(self, first: int, stop: int) -> bool:
        is_known = self.ids[first:stop].min() >= 0 and UNKNOWN not in self.marks[first:stop]
        return bool(self.tokenizer is not None and is_known)

    def _decode(self, first: int, stop: int) -> str:
        # That library alone drops the special tokens by default, and they are what one looks for.
        options = {"skip_special_tokens": False} if is_instance(self.tokenizer, "tokenizers", "Tokenizer") else {}
        return writable(self.tokenizer.decode(self.ids[first:stop].tolist(), **options))


def _gap(count: int) -> View:
    return {"mark": "gap", "count": count}


def _numbers(ids: list[int]) -> str:
    words = []
    for number, same in groupby(ids):
        count = len(list(same))
        words += [f"{number}×{count}"] if count >= LEAST_REPEATS else [str(number)] * count
    return " ".join(words)


def tokens_of(name: str, row: Mapping[str, Value], tokenizer: Tokenizer = None) -> Tokens | None:
    """`row[name]`, if it is a row of whole numbers. The rest of the row tells what is padding and what is ignored."""
    ids = _ids(row[name])
    if ids is None:
        return None
    marks = np.zeros(len(ids), np.int8)
    labels = _beside(name, "labels", row, len(ids))
    for source in (ids, labels):
        # In a sound or a series of readings, -100 is one of many negative numbers.
        if source is not None and (source is labels or (source[source < 0] == IGNORED_LABEL).all()):
            marks[source == IGNORED_LABEL] = IGNORED
    if tokenizer is not None and not _are_text(name, ids, row):
        tokenizer = None
    is_padding = _padding(name, ids, row, tokenizer)
    # Of labels, the point is whether the loss skips them, and padding that it does not skip must stand out.
    marks[is_padding & (ids != IGNORED_LABEL)] = PADDING
    if tokenizer is not None:
        marks[((ids < 0) & (ids != IGNORED_LABEL)) | (ids >= _vocabulary_size(tokenizer))] = UNKNOWN
    return Tokens(ids, marks, tokenizer)


def _ids(value: Value) -> Array | None:
    if not isinstance(value, list | tuple) and not hasattr(value, "shape"):
        return None
    array = describe(value).array
    if array is None or array.dtype.kind not in "biu" or not array.ndim or not 0 < array.size == array.shape[-1]:
        return None
    if array.dtype == np.uint64:  # hashes, which no signed type holds
        return array.ravel()
    return array.ravel().astype(np.int64)


def _beside(name: str, ending: str, row: Mapping[str, Value], length: int) -> Array | None:
    """As "chosen_attention_mask" stands beside "chosen_input_ids"."""
    other = _ids(row.get(IDS_OR_LABELS.sub(ending, name))) if IDS_OR_LABELS.search(name) else None
    return other if other is not None and len(other) == length else None


def _are_text(name: str, ids: Array, row: Mapping[str, Value]) -> bool:
    if OTHER_NAMES.search(name) or np.isin(ids, (0, 1)).all():
        return False
    # Where no name tells, the tokenizer can only have been given for such as these.
    if not TEXT_NAMES.search(name):
        return not any(TEXT_NAMES.search(other) and _ids(value) is not None for other, value in row.items())
    inputs = _beside(name, "input_ids", row, len(ids))
    kept = ids[ids >= 0]
    # The labels of a language model are its inputs, or are shifted by one. Those of a tagger are classes.
    if inputs is None or not len(kept):
        return True
    return bool(np.isin(kept, inputs).mean() > 0.5 or kept.max() > inputs.max() / 4)


def _padding(name: str, ids: Array, row: Mapping[str, Value], tokenizer: Tokenizer) -> Array:
    if name.endswith("attention_mask"):
        return np.equal(ids, 0)
    mask = _beside(name, "attention_mask", row, len(ids))
    if mask is None and name.endswith("]") and ids.max() > 1:
        mask = _unnamed_mask(ids, row)
    # The labels of an encoder and decoder may be as long as its inputs, and are padded apart from them.
    if mask is not None and len(np.unique(ids[mask == 0])) <= 1:
        return np.equal(mask, 0)
    is_pad = ids == getattr(tokenizer, "pad_token_id", None)
    at_start = np.logical_and.accumulate(is_pad)
    at_end = np.logical_and.accumulate(is_pad[::-1])[::-1].copy()
    if at_end.any() and tokenizer.pad_token_id == getattr(tokenizer, "eos_token_id", None):
        at_end[at_end.argmax()] = False  # which ends the text
    if at_start.sum() == 1 and tokenizer.pad_token_id == getattr(tokenizer, "bos_token_id", None):
        at_start[0] = False
    return np.logical_or(at_start, at_end)


def _unnamed_mask(ids: Array, row: Mapping[str, Value]) -> Array | None:
    """In a tuple: zeros and ones, with one and the same id under all the zeros."""
    for other in map(_ids, row.values()):
        is_mask = other is not None and len(other) == len(ids) and np.unique(other).tolist() == [0, 1]
        if is_mask and len(np.unique(ids[other == 0])) == 1:
            return other
    return None


def _vocabulary_size(tokenizer: Tokenizer) -> float:
    if isinstance(tokenizer, Sized):
        return len(tokenizer)
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        return int(tokenizer.get_vocab_size())
    return float(getattr(tokenizer, "n_vocab", "inf"))
