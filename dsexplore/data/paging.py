"""Pages and random samples of rows. A damaged shard becomes a note, and the other shards still show."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from dsexplore.base.errors import DamagedFileError, DsexploreError, OptionError, StorageError
from dsexplore.base.units import counted
from dsexplore.data.data import Data, RowIndexError
from dsexplore.data.formats.base import NO_LIMIT, Row
from dsexplore.data.shard import Place

SAMPLED_SHARDS = 8  # each has to be indexed first
MOST_PROBLEMS = 20  # on one page, which otherwise could try thousands of absent shards


class Pager:
    """Reads for a view. `problems` says, by shard, what has been found unreadable so far."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.problems: dict[int, str] = {}
        self.sound_rows: dict[int, int] = {}  # by shard, where a check has found damage that reading would not

    def rows_from(self, start: Place, count: int) -> Iterator[tuple[Place, Row | None]]:
        """Up to `count` rows for preview. None stands where a shard gave out."""
        failures = 0
        for index in range(start.shard, len(self.data.shards)):
            at = start.row if index == start.shard else 0
            try:
                stop = min(at + count, self.sound_rows.get(index, NO_LIMIT))
                for row in self.data.shards[index].rows(at, stop, preview=True):
                    yield Place(index, at), row
                    at += 1
                    count -= 1
                if count and index in self.sound_rows:
                    raise DsexploreError(self.problems[index])
                if count:  # the shard has ended, so its count is cheap now, and it numbers the rows that follow
                    self.data.shards[index].count()
            except DsexploreError as error:
                self.problems[index] = str(error)
                failures += 1
                yield Place(index, at), None
            if not count or failures == MOST_PROBLEMS:
                return

    def rows_at(self, places: list[Place]) -> Iterator[tuple[Place, Row | None]]:
        """The same for chosen rows, which are in order."""
        for index, group in groupby(places, lambda place: place.shard):
            own = list(group)
            try:
                yield from zip(own, self.data.shards[index].take([place.row for place in own]), strict=False)
            except DsexploreError as error:
                self.problems[index] = str(error)
                yield own[-1], None

    def readable_rows(self, index: int, limit: int = NO_LIMIT) -> int:
        """The rows of a shard, or those before its damage."""
        if index in self.sound_rows:
            return self.sound_rows[index]
        shard = self.data.shards[index]
        try:
            return shard.count(limit)
        except DsexploreError as error:
            self.problems[index] = str(error)
            return shard.rows_before_damage()

    def has_rows_from(self, place: Place) -> bool:
        return place.shard + 1 < len(self.data.shards) or self.readable_rows(place.shard, place.row + 1) > place.row

    def back(self, place: Place, count: int) -> Place:
        """The place `count` rows before, or the very first."""
        shard = place.shard
        row = place.row - count
        while row < 0 and shard:
            shard -= 1
            row += self.readable_rows(shard)
        return Place(shard, max(0, row))

    def number(self, place: Place) -> int | None:
        """The index for `data[i]`, if the shards before are counted already. Rows that are lost have none."""
        shards = self.data.shards[: place.shard]
        counts = [shard.rows_left if shard.known_rows is None else shard.known_rows for shard in shards]
        return None if None in counts else place.row + sum(filter(None, counts))

    def locate(self, row: int) -> Place:
        """The row with this `number`, which counts from the end if it is negative."""
        try:
            return self.data._locate(row)
        except StorageError:  # the rows may all be there
            raise
        except DamagedFileError:
            shards = range(len(self.data.shards))
        place = row + sum(map(self._numbered_rows, shards)) if row < 0 else row
        for index in shards if place >= 0 else ():
            count = self._numbered_rows(index)
            if place < count:
                return Place(index, place)
            place -= count
        rows = counted(self.total() or 0, "readable row")
        raise RowIndexError(f"{self.data.name} has {rows}, so there is no row {row:,}.")

    def _numbered_rows(self, index: int) -> int:
        shard = self.data.shards[index]
        try:
            return shard.count()
        except StorageError:
            raise
        except DamagedFileError as error:
            self.problems.setdefault(index, str(error))
            return shard.rows_before_damage()

    def total(self) -> int | None:
        """The number of rows that are left, if every shard is counted already."""
        return self.number(Place(len(self.data.shards), 0))

    def sample(self, count: int, seed: int | None) -> list[Place]:
        """Random rows from a few random shards, each row of those as likely as any other."""
        if not self.data._lead.reader.can_count:
            raise OptionError("A stream has no random rows. Page through it, or shuffle it first.")
        chance = random.Random(seed)
        order = chance.sample(range(len(self.data.shards)), len(self.data.shards))
        sizes = Counter[int]()
        for index in order[: SAMPLED_SHARDS + count + MOST_PROBLEMS]:
            sizes[index] = self.readable_rows(index)
            if len(sizes) >= SAMPLED_SHARDS and sizes.total() >= count:
                break
        places = []
        for row in chance.sample(range(sizes.total()), min(count, sizes.total())):
            for index, size in sizes.items():
                if row < size:
                    places.append(Place(index, row))
                    break
                row -= size
        return sorted(places)
