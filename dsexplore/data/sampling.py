"""A sample that is spread over the shards and over their rows, as the head of a sorted dataset misleads."""

import random
import time
from collections.abc import Collection, Iterator, Sequence

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import counted
from dsexplore.data.formats.base import Row
from dsexplore.data.shard import Shard

# Beyond this many shards, more are counted only until they hold so many times the sample.
ENOUGH_SHARDS = 100
ENOUGH_SAMPLES = 10
GOLDEN = 0.6180339887498949


def spread(count: int) -> list[int]:
    """All indices, in an order of which every start lies evenly over the whole."""
    return sorted(range(count), key=lambda index: index * GOLDEN % 1)


class Sample:
    """Iterate it for each row's shard, its place there and the row. `note()` then says what the sample covers."""

    def __init__(self, shards: Sequence[Shard], rows: int, seed: int, seconds: float) -> None:
        self._shards = shards
        self._wanted = rows
        self._chance = random.Random(seed)
        self._seconds = seconds
        self._counts: dict[int, int] = {}
        self._is_partial = False
        self._is_stream = False
        self._is_late = False
        self.rows = 0
        self.damage: dict[int, DamagedFileError] = {}  # by shard

    def _count(self, index: int, deadline: float) -> None:
        """In growing steps, as a text or a tar has to be read to be counted."""
        shard = self._shards[index]
        limit = self._wanted
        self._counts[index] = 0
        try:
            if not shard.reader.can_count:
                self._is_stream = True
                self._counts[index] = self._wanted
                return
            while True:
                count = shard.count(limit)
                self._counts[index] = count
                may_have_more = count == limit or (count > limit and shard.count(count + 1) > count)
                if not may_have_more:
                    return
                if time.monotonic() > deadline:
                    self._is_partial = True
                    return
                limit = 2 * count
        except DamagedFileError as error:
            self.damage[index] = error
            self._counts[index] = shard.rows_before_damage()

    def _places(self, deadline: float) -> dict[int, list[int]]:
        """One row from each equal stretch of the counted rows."""
        total = 0
        for done, index in enumerate(spread(len(self._shards))):
            left = deadline - time.monotonic()
            if done and (left < 0 or (done >= ENOUGH_SHARDS and total >= ENOUGH_SAMPLES * self._wanted)):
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
                start += self._counts[index]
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
                self.damage.setdefault(index, error)

    def note(self, cut: Collection[int] = ()) -> str:
        """`cut` are shards that are known to be damaged, although reading them may not fail."""
        damaged = set() if self._is_stream else {*self.damage, *cut}
        sentences = [self._coverage("readable row" if damaged else "row")]
        if self._is_late:
            sentences.append(f"It stopped after {self._seconds:g} s.")
        if damaged:
            sentences.append(damage_note(len(damaged)))
        return " ".join(sentences)

    def _coverage(self, noun: str) -> str:
        total = sum(self._counts.values())
        shards = len(self._counts)
        if self._is_stream:
            return f"From the first {counted(self.rows, 'row')} of a stream."
        if shards < len(self._shards) or self._is_partial:
            part = "the first rows of " if self._is_partial else ""
            where = f"{part}{shards:,} of {counted(len(self._shards), 'shard')}"
            return f"From a sample of {counted(self.rows, 'row')}, among {total:,} in {where}."
        if self.rows == total:
            return f"From all {counted(total, noun)}."
        over = f", spread over {counted(shards, 'shard')}" if shards > 1 else ""
        return f"From a sample of {self.rows:,} of {counted(total, noun)}{over}."


def damage_note(shards: int) -> str:
    return f"{counted(shards, 'shard')} could be read only in part or not at all."
