"""The rows of a view, read from its source in as few passes as memory allows."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import MIB
from dsexplore.data.data import Data
from dsexplore.data.formats.base import CHUNK_ROWS, NO_LIMIT, Column, Keys, Reader, Row
from dsexplore.data.formats.batch import Batch, Numbers, concatenated, joined, of_rows
from dsexplore.data.shard import Shard

BUCKET_BYTES = 32 * MIB  # of rows that are put in order in memory
MOST_BUCKET_ROWS = 65_536  # as a small row takes far more in Python than its values do
BUCKETS = 64  # wait in a temporary file, so that one pass over the source serves them all
UNPACKING = 4  # how many times its bytes in a file a row is taken to need, until some have been read
Read = Callable[[Shard, Numbers], Iterator[Batch]]  # the rows of a shard with these rising indices


class ViewReader(Reader):
    """The rows of `source` with these `numbers`. `starts` has the number of each shard's first row."""

    kind = "view"

    def __init__(self, source: Data, starts: Sequence[int], numbers: Numbers) -> None:
        self.source = source
        self._starts = np.array(starts, np.int64)
        self._numbers = numbers
        lead = source._lead.reader
        for name in ("key_column", "typed_by_value", "runs_user_code", "nan_is_null", "has_arrays", "can_seek"):
            setattr(self, name, getattr(lead, name))

    @property
    def near_rows(self) -> int:
        return NO_LIMIT

    @property
    def row_bytes(self) -> float:
        """In the files, on average."""
        counted = [shard for shard in self.source.shards if shard.known_rows and shard.size_bytes]
        return sum(shard.size_bytes or 0 for shard in counted) / max(1, sum(shard.known_rows or 0 for shard in counted))

    def origin(self, row: int) -> tuple[Shard, int]:
        """The shard of the source that holds one of its rows, with the row's number in the source."""
        number = int(self._numbers[row])
        return self.source.shards[int(self._starts.searchsorted(number, "right")) - 1], number

    def columns(self) -> list[Column]:
        return self.source._columns()

    def columns_of(self, rows: list[Row]) -> list[Column]:
        """Shards may differ in theirs."""
        known = {column.key: column for column in self.source._columns(rows)}
        others = {key: Column(key, key) for row in rows for key in row if key not in known}
        return [*known.values(), *others.values()]

    def count(self, limit: int = NO_LIMIT) -> int:
        return len(self._numbers)

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        return self._rows(self._numbers[start:stop], preview)

    def take(self, wanted: Sequence[int]) -> Iterator[Row]:
        return self._rows(self._numbers[list(wanted)], True)

    def rows_at(self, wanted: Numbers, keys: Keys = None) -> Iterator[Row]:
        return self._rows(self._numbers[wanted], False)

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> Iterator[Batch]:
        return joined(self.batches_at(np.arange(start, min(stop, self.count())), keys), start)

    def batches_at(self, wanted: Numbers, keys: Keys = None) -> Iterator[Batch]:
        numbers = self._numbers[wanted]
        if self._can_jump:
            return of_rows(0, self._rows(numbers, False, keys), keys)
        return self._in_order(numbers, lambda shard, own: shard.batches_at(own, keys))

    @property
    def _can_jump(self) -> bool:
        """Whether any row is as near as any other."""
        reader = self.source._lead.reader
        return reader.near_rows == 1 and not reader.has_arrays

    def _rows(self, numbers: Numbers, preview: bool, keys: Keys = None) -> Iterator[Row]:
        is_glance = preview and len(numbers) <= CHUNK_ROWS

        def read(shard: Shard, own: Numbers) -> Iterator[Row]:
            return shard.take(own.tolist()) if is_glance else shard.rows_at(own, keys)

        if self._can_jump or _is_rising(numbers):
            ends = np.flatnonzero(numbers[1:] < numbers[:-1]) + 1
            for first, last in pairwise([0, *ends.tolist(), len(numbers)]):
                for shard, own in self._by_shard(numbers[first:last]):
                    for row in read(shard, own):
                        shard.require_steady()
                        yield row
        else:
            for batch in self._in_order(numbers, lambda shard, own: of_rows(0, read(shard, own), None)):
                yield from batch.rows()

    def _by_shard(self, rising: Numbers) -> Iterator[tuple[Shard, Numbers]]:
        at = 0
        while at < len(rising):
            index = int(self._starts.searchsorted(rising[at], "right")) - 1
            is_last = index + 1 == len(self._starts)
            end = len(rising) if is_last else int(rising.searchsorted(self._starts[index + 1]))
            yield self.source.shards[index], rising[at:end] - self._starts[index]
            at = end

    def _pass(self, rising: Numbers, read: Read) -> Iterator[Batch]:
        for shard, own in self._by_shard(rising):
            count = 0
            for batch in read(shard, own):
                shard.require_steady()
                count += len(batch)
                yield batch
            if count < len(own):
                raise DamagedFileError(shard.path, "has fewer rows than when the view was made", "Make it again.")

    def _in_order(self, numbers: Numbers, read: Read) -> Iterator[Batch]:
        """A first small pass tells the size of a row, and is all that a glance needs."""
        if _is_rising(numbers):
            yield from self._pass(numbers, read)
            return
        row_bytes = max(1, UNPACKING * self.row_bytes)
        bucket_rows = max(1, min(CHUNK_ROWS, int(BUCKET_BYTES / row_bytes)))
        step = bucket_rows
        while len(numbers):
            size = 0
            for batch in self._reordered(numbers[:step], read, bucket_rows):
                size += batch.size_bytes
                yield batch
            bucket_rows = max(1, int(BUCKET_BYTES / max(1, self.row_bytes, size / step)))
            bucket_rows = min(bucket_rows, MOST_BUCKET_ROWS)
            numbers = numbers[step:]
            step = BUCKETS * bucket_rows

    def _reordered(self, numbers: Numbers, read: Read, bucket_rows: int) -> Iterator[Batch]:
        """In one pass, which deals the rows to buckets of neighbours."""
        goals = np.argsort(numbers)  # where each row belongs, in the order of reading
        if len(numbers) <= bucket_rows:
            yield concatenated(list(self._pass(numbers[goals], read)), 0).taken(np.argsort(goals), 0)
            return
        buckets = goals // bucket_rows
        places: list[list[int]] = [[] for _ in range(buckets.max() + 1)]  # of each bucket's pieces in the file
        with tempfile.TemporaryFile(prefix="dsexplore-") as file:
            at = 0
            for batch in self._pass(numbers[goals], read):
                own = buckets[at : at + len(batch)]
                at += len(batch)
                for bucket in np.unique(own):
                    places[bucket].append(file.tell())
                    pickle.dump(batch.taken(np.flatnonzero(own == bucket), 0), file, pickle.HIGHEST_PROTOCOL)
            for bucket, offsets in enumerate(places):
                pieces = []
                for offset in offsets:
                    file.seek(offset)
                    pieces.append(pickle.load(file))  # what was written above, to a file that has no name
                yield concatenated(pieces, 0).taken(np.argsort(goals[buckets == bucket]), 0)


def _is_rising(numbers: Numbers) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())
