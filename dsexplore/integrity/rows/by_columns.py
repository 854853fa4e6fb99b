"""Counts a table of plain columns as arrays, with the counts that by_rows.py would give.

The values of a column are sorted into forms, such as null, finite or empty. One value of each form is then measured.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsexplore.base.aliases import Value
from dsexplore.base.errors import DsexploreError
from dsexplore.data.formats.arrow_values import rows_of_batch
from dsexplore.data.formats.batch import Batch, Numbers, joined, take
from dsexplore.data.formats.text import TextReader
from dsexplore.data.measurements import facts_of
from dsexplore.data.shard import Shard
from dsexplore.integrity.rows import plain_arrays
from dsexplore.integrity.rows.by_rows import FIELDED, RowCounter, decoded, known_rows, traits_of
from dsexplore.integrity.rows.counts import FOLD, UNKNOWN_LINE, Example, Fault, RowCounts, Rows
from dsexplore.integrity.rows.digests import PRINTED
from dsexplore.integrity.rows.pieces import KEY_COLUMNS, Piece, key_of

# A block of text with a bad line comes as rows. Beyond so many of those, and half of all, arrays do not pay.
MOST_ROWS = 50_000
ABSENT = -2  # the form of a field that a row lacks
Forms: TypeAlias = NDArray[np.int64]


def is_plain(shard: Shard) -> bool:
    """Whether the shard has arrays, and its first row only numbers, texts and flat lists of numbers."""
    with suppress(DsexploreError):
        if shard.reader.has_arrays:
            return all(_is_plain_value(value) for row in shard.rows(0, 1, preview=True) for value in row.values())
    return False


def _is_plain_value(value: Value) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, int | float) for item in value)
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and not value.dtype.hasobject
    return value is None or isinstance(value, (str, int, float, *PRINTED))


def count_columns(piece: Piece, start: int, stop: int) -> Iterator[RowCounts]:
    """Counts for each batch, up to the first that is not plain. No media are met, and a failure is left to the rows."""
    if not piece.shard.reader.has_arrays:
        return
    counter = RowCounter(piece, decoded)
    singly = 0
    with suppress(DsexploreError):
        for batch in joined(piece.shard.batches(None, start, stop, keeps_bad=True), start):
            if batch.is_columnar:
                is_counted = _count_arrays(piece, batch, counter)
            else:
                singly += len(batch)
                is_counted = singly <= max(MOST_ROWS, (batch.start - start) / 2) and _count_rows(piece, batch, counter)
            if not is_counted:
                return
            yield counter.handed_in()


def _line_in(shard: Shard) -> int:
    return UNKNOWN_LINE if isinstance(shard.reader, TextReader) else 0


def _count_rows(piece: Piece, batch: Batch, counter: RowCounter) -> bool:
    rows = batch.rows()
    if not all(_is_plain_value(value) for row in rows for value in row.values()):
        return False
    for number, row in enumerate(rows, piece.offset + batch.start):
        counter.add(number, row, _line_in(piece.shard))
    return True


def _count_arrays(piece: Piece, batch: Batch, counter: RowCounter) -> bool:
    reader = piece.shard.reader
    names = batch.arrays.schema.names
    columns = dict(zip(names, (plain_arrays.plain(each, reader.nan_is_null) for each in batch.arrays), strict=True))
    if not len(batch) or not columns or any(column is None for column in columns.values()):
        return False
    forms = {name: plain_arrays.forms_of(column) for name, column in columns.items()}
    if reader.kind == "json" and not _mark_absent(piece.shard, batch, forms):
        return False
    first = piece.offset + batch.start
    counts = _ArrayCounts(piece, first, columns, counter.row_counts)
    for name, own in forms.items():
        counts.add_column(name, own)
    if reader.kind in FIELDED:
        counts.add_fields(forms)
    counter.row_counts.rows += len(batch)
    if batch.start == 0 or not counter.knows(names):
        counter.learn(piece.shard.columns([dict.fromkeys(names)]))
    plain_arrays.add_digests(columns, forms, first, counter.digests, counter.row_counts.contents)
    known = [number - first for number in known_rows(first, first + len(batch), piece.offset)]
    for place, row in zip(known, rows_of_batch(take(batch.arrays, known), preview=True), strict=True):
        counter.remember_sound(first + place, {name: row[name] for name in names if forms[name][place] != ABSENT})
    return True


def _mark_absent(shard: Shard, batch: Batch, forms: Mapping[str, Forms]) -> bool:
    """An array has a null for a field that a line of JSON lacks. The lines with nulls tell which it is."""
    with_nulls = {name: own for name, own in forms.items() if own.min() == plain_arrays.NULL}
    if not with_nulls:
        return True
    if not shard.reader.can_seek:
        return False
    places = np.flatnonzero(np.any([own == plain_arrays.NULL for own in with_nulls.values()], axis=0))
    rows = list(shard.take((places + batch.start).tolist()))
    for name, own in with_nulls.items():
        own[places[np.array([name not in row for row in rows])]] = ABSENT
    return True


def _groups(forms: Forms) -> list[Numbers]:
    """The places of each form, in the order in which the forms first stand."""
    if forms.min() == forms.max():
        return [np.arange(len(forms))]
    order = np.argsort(forms, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(forms[order])) + 1), key=lambda places: places[0])


class _ArrayCounts:
    """Adds the faults and the traits of one batch, whose first row has the number `first`."""

    def __init__(self, piece: Piece, first: int, columns: Mapping[str, pa.Array], row_counts: RowCounts) -> None:
        self._shard = piece.shard
        self._first = first
        self._columns = columns
        self._keys = {name: columns[name] for name in KEY_COLUMNS if name in columns}
        self._row_counts = row_counts
        self._examples: dict[int, Example] = {}

    def add_column(self, name: str, forms: Forms) -> None:
        column = self._columns[name]
        for places in _groups(forms):
            if forms[places[0]] == ABSENT:
                continue
            value = column[places[0]].as_py()
            facts = facts_of(value)
            rows = self._rows(places)
            for trait in traits_of(name, value, facts, self._shard.reader):
                self._row_counts.trait(*trait).merge(rows)
            if facts.fault:
                causes = (facts_of(column[place].as_py()).fault or facts.fault for place in places)
                rows.examples = [each._replace(cause=own[1]) for each, own in zip(rows.examples, causes, strict=False)]
                fault = Fault(facts.fault[0], name, is_empty_text=facts.kind == "text")
                self._row_counts.faults.setdefault(fault, Rows()).merge(rows)

    def add_fields(self, forms: Mapping[str, Forms]) -> None:
        sets = np.zeros(len(next(iter(forms.values()))), np.int64)  # a number for each set of fields
        for own in forms.values():
            if own.min() == ABSENT:
                sets = np.unique(2 * sets + (own == ABSENT), return_inverse=True)[1]
        for places in _groups(sets):
            fields = frozenset(name for name, own in forms.items() if own[places[0]] != ABSENT)
            self._row_counts.trait("fields", "", fields).merge(self._rows(places))

    def _rows(self, places: Numbers) -> Rows:
        return Rows.of(self._first, places, [self._example(place) for place in places[:FOLD].tolist()])

    def _example(self, place: int) -> Example:
        if place not in self._examples:
            key = key_of({name: column[place].as_py() for name, column in self._keys.items()})
            self._examples[place] = Example(self._first + place, key, self._shard.path, _line_in(self._shard))
        return self._examples[place]
