"""`skip=`: what a report has found at fault."""

import os
from typing import Any, NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.spelling import option
from dsexplore.data.data import Data
from dsexplore.data.formats.batch import Numbers
from dsexplore.data.numbering import numbering_of
from dsexplore.data.shard import Shard
from dsexplore.data.views.reader import ViewReader
from dsexplore.data.views.view import View
from dsexplore.report.checks import Report
from dsexplore.storage.urls import is_url

UNKNOWN = (codes.NOT_CHECKED, codes.ACCESS_DENIED, codes.STALLED, codes.UNREACHABLE)  # the rows may be sound
MENDED = (codes.REPEATED_KEYS, codes.HIDDEN_SAMPLES, codes.UNREAD_COMPRESSION)  # by writing the samples anew
COMPARED_ROWS = 8  # of two objects in memory; a shuffle or a filter changes nearly all


class Skipped(NamedTuple):
    """Of one split. `keys` has the key of some of the rows, which shows whether the numbers still hold."""

    rows: frozenset[int] = frozenset()
    files: frozenset[str] = frozenset()
    keys: tuple[tuple[int, str], ...] = ()


def skip_fix() -> str:
    return f"{option('skip')} leaves out what a deep check finds."


def same_path(path: str) -> str:
    """In a form that does not depend on how it was typed."""
    return path if is_url(path) or path.startswith("<") else os.path.realpath(path)


def other_rows(cause: str) -> OptionError:
    return OptionError(f"The report in {option('skip')} is of other rows: {cause}. Check this source as it is now.")


def skipped_of(report: Report | None, data: Data) -> Skipped:
    """The rows that `without_bad_rows` would drop, and the damaged files."""
    if report is None:
        return Skipped()
    if not isinstance(report, Report):
        raise OptionError(f"skip= is a {type(report).__name__}. Give what dx.check(source, deep=True) returns.")
    errors = [each for each in report.findings if each.severity == "error" and each.code not in MENDED]
    if unseen := [each for each in errors if each.code in UNKNOWN]:
        raise OptionError(f"The report in skip= cannot name all bad rows. {unseen[0].message} {unseen[0].fix}")
    of_rows = [each for each in errors if each.row is not None and each.split == data.split]
    rows = np.array([row for each in of_rows for row in each.rows], np.int64)
    scanned = getattr(report, "_scanned", None)  # which a loaded report lacks
    keys = {each.row: each.key for each in of_rows if each.row is not None and each.key}
    if scanned is not None:
        in_source = _in_source(rows, scanned, data)
        keys = {number: keys[row] for row, number in zip(rows.tolist(), in_source.tolist(), strict=True) if row in keys}
        rows = in_source
    elif len(rows) and not getattr(report, "numberings", None):
        raise OptionError("A loaded report of an object or a view cannot name its rows. Check this source again.")
    whole = source_of(data)
    numberings = getattr(report, "numberings", None)
    if len(rows) and numberings and numbering_of(whole.shards, whole._options) not in numberings:
        raise other_rows(f"it has read other files than those of {whole.name}, or with other options")
    if isinstance(data, View):
        places = np.flatnonzero(np.isin(data.row_numbers, rows))
        numbers = dict(zip(places.tolist(), data.row_numbers[places].tolist(), strict=True))
        own_keys = tuple((place, keys[number]) for place, number in numbers.items() if number in keys)
        return Skipped(frozenset(numbers), keys=own_keys)
    return Skipped(
        frozenset(rows.tolist()),
        frozenset(same_path(each.path) for each in errors if each.path and each.row is None),
        tuple(keys.items()),
    )


def source_of(data: Data) -> Data:
    """What a view picks its rows from, and any other data itself."""
    return data.source if isinstance(data, View) else data


def _in_source(rows: Numbers, scanned: Any, data: Data) -> Numbers:
    """The rows of a check by their numbers in the source, whether that was checked or a view of it."""
    if data.split not in scanned.wholes:
        raise other_rows(f"it has not checked {f'the split {data.split}' if data.split else data.name}")
    checked = scanned.layout.shards(data.split, scanned.options)
    if not (scanned.is_live and isinstance(view := checked[0].reader, ViewReader)):
        _require_same(checked, scanned.layout.style, source_of(data))
        return rows
    if not isinstance(data, View) and isinstance(own := data._lead.reader, ViewReader):  # one of a dict of views
        _require_same(view.source.shards, view.source._layout.style, own.source)
        if not np.array_equal(own._numbers, view._numbers):
            raise other_rows("it has checked another view")
        return rows
    _require_same(view.source.shards, view.source._layout.style, source_of(data))
    if not (isinstance(data, View) and np.isin(data.row_numbers, view._numbers).all()):
        raise other_rows("it has checked a view that lacks some of them")
    return view._numbers[rows]


def _files(shards: list[Shard]) -> list[tuple[str, int | None]]:
    return [(same_path(shard.path), shard.size_bytes) for shard in shards]


def _require_same(checked: list[Shard], style: str, data: Data) -> None:
    """Row numbers hold only for the files and the order that were checked."""
    if _files(checked) != _files(data.shards):
        raise other_rows(f"the files of {data.name} are not those that it has checked")
    for shard in checked:
        try:
            shard._require_unchanged(ask_remote=False)
        except DamagedFileError:
            raise other_rows(f"{shard.path} has changed since") from None
    first = checked[0]
    if (style != "live" and data.kind != "folder") or not first.reader.can_count:
        return
    count = sum(shard.count() for shard in checked)
    if count != len(data):
        raise other_rows(f"it has checked {count:,}, and {data.name} has {len(data):,}")
    if style == "live" and not first.reader.runs_user_code:
        places = range(0, first.count(), max(1, count // COMPARED_ROWS))
        if repr(list(first.take(places))) != repr(list(data.shards[0].take(places))):
            raise other_rows(f"this {data.name} has other rows, or another order")
