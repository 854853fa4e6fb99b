"""`skip=`: what a report has found at fault."""

import os
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.spelling import option
from dsexplore.data.data import Data
from dsexplore.data.shard import Shard
from dsexplore.report.checks import Report
from dsexplore.storage.urls import is_url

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
    errors = [each for each in report.findings if each.severity == "error"]
    if unseen := [each for each in errors if each.code == codes.NOT_CHECKED]:
        raise OptionError(f"The report in skip= cannot name all bad rows. {unseen[0].message} {unseen[0].fix}")
    _require_same_source(report, data)
    of_rows = [each for each in errors if each.row is not None and each.split == data.split]
    return Skipped(
        frozenset(row for each in of_rows for row in each.rows),
        frozenset(same_path(each.path) for each in errors if each.path and each.row is None),
        tuple((each.row, each.key) for each in of_rows if each.row is not None and each.key),
    )


def _files(shards: list[Shard]) -> list[tuple[str, int | None]]:
    return [(same_path(shard.path), shard.size_bytes) for shard in shards]


def _require_same_source(report: Report, data: Data) -> None:
    """Row numbers hold only for the files and the order that were checked. A loaded report no longer knows those."""
    scanned = getattr(report, "_scanned", None)
    if scanned is None:
        return
    if data.split not in scanned.wholes:
        raise other_rows(f"it has not checked {f'the split {data.split}' if data.split else data.name}")
    then = scanned.layout.shards(data.split, scanned.options)
    if _files(then) != _files(data.shards):
        raise other_rows(f"the files of {data.name} are not those that it has checked")
    if scanned.layout.style not in ("live", "folder") or len(then) > 1 or not then[0].reader.can_count:
        return
    if (count := then[0].count()) != len(data):
        raise other_rows(f"it has checked {count:,}, and {data.name} has {len(data):,}")
    if scanned.is_live and not then[0].reader.runs_user_code:
        places = range(0, count, max(1, count // COMPARED_ROWS))
        if repr(list(then[0].take(places))) != repr(list(data.shards[0].take(places))):
            raise other_rows(f"this {data.name} has other rows, or another order")
