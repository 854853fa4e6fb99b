"""How many results a whole run would keep, and how often it would find one kept, from a few of its rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MOST_KEYS = 1e10
HALVINGS = 60


@dataclass(frozen=True)
class Reach:
    """What a loader reads: `rows` an epoch on all ranks, out of `pool` different ones.

    `unread_share` of the pool is still unread after one epoch, as where rows are drawn with replacement.
    """

    rows: int
    pool: float
    unread_share: float = 0.0

    def covered(self, rows_read: float) -> float:
        """The share of the pool that so many rows have reached."""
        epochs = rows_read / self.rows
        return 1 - self.unread_share**epochs if self.unread_share else min(1.0, epochs)


@dataclass(frozen=True)
class Results:
    """Those of one run of kept lines. There are `keys` different ones, and with `is_drawn` a row's is picked anew."""

    per_row: float
    keys: float
    is_drawn: bool
    each_bytes: float
    each_seconds: float  # to work one out

    def distinct(self, reach: Reach, rows_read: float) -> float:
        if self.is_drawn:
            return -self.keys * math.expm1(-self.per_row * rows_read / self.keys)
        return self.keys * (1 - (1 - reach.covered(rows_read)) ** (self.per_row * reach.pool / self.keys))


def keys_behind(distinct: int, calls: int, rows: int, pool: float, is_drawn: bool) -> float:
    """The number of different keys for which `calls` from as many different `rows` give `distinct` ones."""
    every_call = calls / rows * pool
    if distinct == calls:  # no repeat was seen, which sets only a lower bound
        return max(every_call, calls**2 / 2) if is_drawn else every_call
    reach = Reach(math.ceil(pool), pool)
    return _solved(lambda keys: Results(calls / rows, keys, is_drawn, 0, 0).distinct(reach, rows), distinct)


def _solved(rising: Callable[[float], float], target: float) -> float:
    low = target
    high = MOST_KEYS
    if rising(low) >= target:
        return low
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        if rising(middle) < target:
            low = middle
        else:
            high = middle
    return high


@dataclass(frozen=True)
class Forecast:
    reach: Reach
    results: Sequence[Results]
    budget_bytes: int

    @property
    def disk_bytes(self) -> int:
        """For the whole dataset, whatever the budget."""
        return round(sum(each.keys * each.each_bytes for each in self.results))

    def added_seconds(self, extra_seconds: float, rows: float, epoch_rows: float, epochs: int) -> list[float]:
        """What each epoch of `epoch_rows` takes beyond a warm one, where the first `rows` took `extra_seconds` more."""
        cold = self._missed_seconds(0, rows)
        warm = self._missed_seconds(rows, rows, again=rows)
        # Writing makes a result dearer than the work alone, and workers make it cheaper.
        scale = extra_seconds / (cold - warm) if cold - warm > cold / 10 else 1.0
        every = self.reach.rows  # on all ranks, which fill the store together
        missed = [self._missed_seconds(epoch * every, (epoch + 1) * every) / every for epoch in range(epochs)]
        return [scale * epoch_rows * (each - warm / rows) for each in missed]

    def _missed_seconds(self, start: float, end: float, again: float = 0) -> float:
        """The work that is done for the rows from `start` to `end` of a run, and for so many of its rows `again`."""
        stored_bytes = sum(each.distinct(self.reach, end) * each.each_bytes for each in self.results)
        fitting = min(1.0, self.budget_bytes / stored_bytes) if stored_bytes else 1.0
        seconds = 0.0
        for each in self.results:
            calls = each.per_row * (end - start + again)
            new = each.distinct(self.reach, end) - each.distinct(self.reach, start)
            seconds += (new + (calls - new) * (1 - fitting)) * each.each_seconds
        return seconds
