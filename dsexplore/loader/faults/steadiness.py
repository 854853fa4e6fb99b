"""Whether a row gives the same values at a second read, and in a worker as in the main process."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.loader.faults.blaming import COPY_FIRST
from dsexplore.loader.faults.oddities import ABSENT, Described, Figures
from dsexplore.loader.faults.traces import Readings
from dsexplore.report.findings import Finding

TOLERANCE = 1e-4  # of the largest value; a worker has one thread, and so adds numbers up in another order


class _Difference(NamedTuple):
    row: int
    field: str
    one: str
    other: str


def _shown(one: Figures, other: Figures) -> tuple[str, str] | None:
    """The two figures that differ."""
    if (one.form, one.dtype) != (other.form, other.dtype):
        return f"{one.form} {one.dtype}".rstrip(), f"{other.form} {other.dtype}".rstrip()
    scale = max(abs(one.low), abs(one.high))
    for name, words in (("mean", "a mean of"), ("high", "a largest value of"), ("low", "a smallest value of")):
        first = getattr(one, name)
        second = getattr(other, name)
        if abs(first - second) > TOLERANCE * scale or math.isnan(first) != math.isnan(second):
            return f"{words} {first:.5g}", f"{second:.5g}"
    return None


def _difference(one: dict[int, Described], other: dict[int, Described]) -> _Difference | None:
    for row in sorted(one.keys() & other.keys()):
        for name in dict.fromkeys([*one[row], *other[row]]):
            if shown := _shown(one[row].get(name, ABSENT), other[row].get(name, ABSENT)):
                return _Difference(row, name, *shown)
    return None


def findings(read: Readings, read_anew: Callable[[list[int]], Readings | None], workers: int) -> Iterator[Finding]:
    """Random numbers that a seed does not reach would differ too. So a new process, reading backwards, has to agree."""
    again = _difference(read.first, read.second)
    elsewhere = _difference(read.first, read.in_workers)
    control = read_anew(list(reversed(read.first))) if again or elsewhere else None
    if control is None or _difference(read.first, control.first):
        return
    if again and not _difference(read.second, control.second):
        message = f"Reading row {again.row} changes it: {again.field} has {again.one} at first, and then {again.other}."
        if workers:
            message += " A second epoch sees that where the workers persist, or without workers."
        yield Finding.of(codes.DEPENDS_ON_SETTING, message, COPY_FIRST, row=again.row)
    if elsewhere and not _difference(read.in_workers, control.in_workers):
        row, name, one, other = elsewhere
        message = f"In row {row}, {name} has {one} with num_workers=0, and {other} with num_workers={workers}."
        fix = "Look at what worker_init_fn sets, and at variables that a new process does not inherit."
        yield Finding.of(codes.DEPENDS_ON_SETTING, message, fix, row=row)
