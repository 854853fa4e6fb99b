"""What a result offers for a comparison: its settings, and its figures with their noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dsexplore.base.units import MIB

Unit = Literal["seconds", "bytes", "share", "rate", "times", "count"]  # only of a rate is more better

# Each of two runs gets this room to either side, so they have to differ by about twice as much.
TIME_SHARE = 0.1  # by which the pace drifts on a quiet machine
LEAST_SECONDS = 0.00025  # of a batch: the jitter of waking up
STANDARD_ERRORS = 2
LEAST_BATCHES = 5  # fewer say nothing of their own spread
MEMORY_SHARE = 0.1
LEAST_BYTES = 32 * MIB  # as much as the allocator may hold on to


class Figure(NamedTuple):
    """Another run of the job could give anything from `low` to `high`. Without those it is shown, and not judged."""

    name: str
    value: float
    unit: Unit
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class Sheet:
    """Of a result, or of a part of it that has a `name`. Where an edit has changed the name, `mark` tells the part."""

    figures: Sequence[Figure] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    name: str = ""
    mark: str = ""


def around(name: str, value: float, unit: Unit, share: float, least: float = 0) -> Figure:
    """A figure that varies by a `share` of itself, and at `least` by so much."""
    room = max(share * value, least)
    return Figure(name, value, unit, max(0, value - room), value + room)


def memory_figure(name: str, size: int, least_bytes: int = LEAST_BYTES) -> Figure:
    """Memory, with its usual noise."""
    return around(name, size, "bytes", MEMORY_SHARE, least_bytes)


class Pace(NamedTuple):
    """The time of a loop's batches, wait and step together. Every time but the `spread` is the mean for one batch."""

    batches: int
    seconds: float
    spread: float  # the standard deviation
    wait_seconds: float
    workers: int
    delay_seconds: float = 0  # lost in line for a core, which is how other work on the machine shows

    def figure(self, rows: int | None) -> Figure:
        """The speed, in rows where a batch has a known number of `rows`, so that another batch size compares fairly."""
        name = "rows a second" if rows else "batches a second"
        count = rows or 1
        if self.batches < LEAST_BATCHES:
            return Figure(name, count / self.seconds, "rate")
        room = STANDARD_ERRORS * self._standard_error() + LEAST_SECONDS
        slowest = (1 + TIME_SHARE) * self.seconds + room
        quickest = (1 - TIME_SHARE) * (self.seconds - self.delay_seconds) - room
        return Figure(
            name, count / self.seconds, "rate", count / slowest, count / quickest if quickest > 0 else math.inf
        )

    def _standard_error(self) -> float:
        """Workers deliver in bursts, a long wait and then none. That is no noise, but for where a run cuts one."""
        others = max(0, self.workers - 1)
        cut_wait_seconds = self.wait_seconds * (1 + self.workers / self.batches)  # with one burst more
        variance = max(0, self.spread**2 - others * cut_wait_seconds**2)
        return math.sqrt(variance / self.batches) + others * self.wait_seconds / self.batches / (2 * STANDARD_ERRORS)
