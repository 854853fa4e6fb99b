"""A sample that is spread over the shards and over their rows, as the head of a sorted dataset misleads."""

import random
import time
from collections.abc import Iterator, Sequence

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import counted
from dsexplore.data.formats.base import Row
from dsexplore.data.shard import Shard

ENOUGH_SHARDS, ENOUGH_ROWS = 100, 10  # more shards are counted only until they hold ten times the sample
GOLDEN = 0.6180339887498949


def spread(count: int) -> list[int]:
    """All indices, in an order of which every start lies evenly over the whole."""
    return sorted(range(count), key=lambda index: index * GOLDEN % 1)


class Sample:
    """Iterate it for each row's shard, its place there and the row. `note` then says what the sample covers."""

    def __init__(self, shards: Sequence[Shard], rows: int, seed: int, seconds: float) -> None:
        self._shards = shards
        self._wanted = rows
        self._chance = random.Random(seed)
        self._seconds = seconds
        self._counts: dict[int, int] = {}
        self._is_partial = self._is_stream = self._is_late = False
        self.rows = 0
        self.damage: list[DamagedFileError] = []

    def _count(self, index: int, deadline: float) -> None:
        """In growing steps, as a text or a tar has to be read to be counted."""
        shard = self._shards[index]
        limit = self._wanted
        self._counts[index] = 0
        try:
            if not shard.reader.can_count:
                self._is_stream, self._counts[index] = True, self._wanted
                return
            while (count := shard.count(limit)) == limit or (count > limit and shard.count(count + 1) > count):
                self._counts[index] = count
                limit = 2 * count
                if time.monotonic() > deadline:
                    self._is_partial = True
                    return
            self._counts[index] = count
        except DamagedFileError as error:
            self.damage.append(error)
            self._counts[index] = shard.rows_before_damage()

    def _places(self, deadline: float) -> dict[int, list[int]]:
        """One row from each equal stretch of the counted rows."""
        total = 0
        for done, index in enumerate(spread(len(self._shards))):
            left = deadline - time.monotonic()
            if done and (left < 0 or (done >= ENOUGH_SHARDS and total >= ENOUGH_ROWS * self._wanted)):
                break
            # A huge shard leaves time for a few others.
            self._count(index, time.monotonic() + left / min(8, len(self._shards) - done))
            total += self._counts[index]
        size = min(self._wanted, total)
        picks = (self._chance.randrange(at * total // size, (at + 1) * total // size) for at in range(size))
        places = {index: list[int]() for index in self._counts}
        ahead = iter(sorted(self._counts))
        start = 0
        index = next(ahead)
        for pick in picks:
            while pick >= start + self._counts[index]:
                start = start + self._counts[index]
                index = next(ahead)
            places[index].append(pick - start)
        return {index: rows for index, rows in places.items() if rows}

    def __iter__(self) -> Iterator[tuple[int, int, Row]]:
        began = time.monotonic()
        for index, places in self._places(began + self._seconds / 2).items():
            shard = self._shards[index]
            # Where any row is as near as any other, they come in rounds, so that the clock cuts off no one part.
            step = 8 if shard.reader.runs_user_code and shard.reader.can_seek else 1
            try:
                for wanted in (places[first::step] for first in spread(step)):
                    for place, row in zip(wanted, shard.take(wanted), strict=False):
                        self.rows += 1
                        yield index, place, row
                        if time.monotonic() > began + self._seconds:
                            self._is_late = True
                            return
            except DamagedFileError as error:
                self.damage.append(error)

    @property
    def note(self) -> str:
        total = sum(self._counts.values())
        shards = len(self._counts)
        late = f" It stopped after {self._seconds:g} s." * self._is_late
        if self._is_stream:
            return f"From the first {counted(self.rows, 'row')} of a stream.{late}"
        damaged = f" {counted(len(self.damage), 'shard')} could be read only in part or not at all." * bool(self.damage)
        if shards == len(self._shards) and not self._is_partial:
            over = f", spread over {counted(shards, 'shard')}" * (shards > 1)
            whole = f"From all {counted(total, 'row')}." if self.rows == total else ""
            return (whole or f"From a sample of {self.rows:,} of {counted(total, 'row')}{over}.") + late + damaged
        part = "the first rows of " * self._is_partial
        where = f"{part}{shards:,} of {counted(len(self._shards), 'shard')}"
        return f"From a sample of {counted(self.rows, 'row')}, among {total:,} in {where}.{late}{damaged}"
