"""One shard: its reader, made on first use, and its failures, each with the file's name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from dsexplore.base import codes
from dsexplore.base.blame import OWN_FAILURE_FIX, is_own_failure, own_failure
from dsexplore.base.errors import USUAL_FIX, DamagedFileError, DsexploreError, InternalError, one_line, safe_cause
from dsexplore.base.limits import too_deep
from dsexplore.data.caches import cache_fix
from dsexplore.data.formats import detect
from dsexplore.data.formats.base import NO_LIMIT, BadRow, Column, Keys, Node, Reader, ReadOptions, Row
from dsexplore.data.formats.order import MARK_ROWS
from dsexplore.data.partitions import Partition
from dsexplore.storage.files import File

if TYPE_CHECKING:
    from dsexplore.data.formats.batch import Batch, Numbers


@contextmanager
def naming_failures(path: str, runs_user_code: bool = False) -> Iterator[None]:
    """Each library has its own exceptions for a bad file, and none names it. The user's code may raise any."""
    try:
        yield
    except DsexploreError:
        raise
    except RecursionError:
        raise too_deep(path) from None
    except Exception as error:
        if not runs_user_code and is_own_failure(error):
            problem = f"was not read, as {own_failure(error)}"
            raise InternalError(path, problem, OWN_FAILURE_FIX, codes.NOT_CHECKED) from safe_cause(error)
        raise DamagedFileError(path, f"cannot be read ({one_line(error)})") from safe_cause(error)


class Place(NamedTuple):
    """A row by its shard, which can be reached without counting the shards before it."""

    shard: int
    row: int


class Shard:
    """One file of a source, with its `path` and `size_bytes`."""

    def __init__(
        self,
        path: str,
        size_bytes: int | None,
        make_reader: Callable[[], Reader],
        file: File | None = None,
        partition: Partition | None = None,
        style: str = "live",
    ) -> None:
        self.path = path
        self.size_bytes = size_bytes
        self._make_reader = make_reader
        self._file = file
        self._partition = partition
        self._style = style  # of its layout
        self.known_rows: int | None = None  # set once a count or a read has reached the end
        self.rows_left: int | None = None  # set once the rows before some damage have been counted

    @classmethod
    def of_file(
        cls, file: File, options: ReadOptions, partition: Partition | None = None, style: str = "named"
    ) -> "Shard":
        return cls(file.path, file.size_bytes, lambda: detect(file, options)(file, options), file, partition, style)

    def __repr__(self) -> str:
        return f"Shard(path={self.path!r}, size_bytes={self.size_bytes})"

    @cached_property
    def reader(self) -> Reader:
        with self._advising(), naming_failures(self.path):
            return self._make_reader()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._advising(), naming_failures(self.path, self.reader.runs_user_code):
            yield

    @contextmanager
    def _advising(self) -> Iterator[None]:
        """A cache that was built on this machine has nowhere to be copied from."""
        try:
            yield
        except DamagedFileError as error:
            if error.fix == USUAL_FIX and (fix := cache_fix(error.path, self._style)):
                raise DamagedFileError(error.path, error.problem, fix, error.code, error.offset) from error.__cause__
            raise

    def columns(self, rows: list[Row] | None = None) -> list[Column]:
        """All columns, or those that show the given rows."""
        with self._reading():
            columns = self.reader.columns_of(rows) if rows else self.reader.columns()
        if self._partition is None:
            return columns
        stored = {column.key for column in columns}
        return [*columns, *(column for column in self._partition.columns if column.key not in stored)]

    def mark_order(self) -> None:
        """Read the first rows of a stream, with which the next pass is then compared."""
        if self.reader.order:
            with self._reading():
                self.reader.count(MARK_ROWS)

    def require_steady(self) -> None:
        """Raises for a stream that has been seen in two orders."""
        if self.reader.order:
            self.reader.order.require_steady()

    def doubts(self) -> list[DamagedFileError]:
        """None for a shard that cannot be read, which says so when it is."""
        with suppress(DamagedFileError), naming_failures(self.path):
            return self.reader.doubts()
        return []

    def tree(self, limit: int = NO_LIMIT) -> list[Node]:
        with self._reading():
            return self.reader.tree(limit)

    def count(self, limit: int = NO_LIMIT) -> int:
        """The number of rows, or any number from `limit` up if there are that many."""
        if self.known_rows is not None:
            return self.known_rows
        with self._reading():
            count = self.reader.count(limit)
        if count < limit:
            self._require_unchanged(ask_remote=False)
            self.known_rows = count
        return count

    def rows_before_damage(self) -> int:
        """By bisection, which needs nothing of a format but that it counts up to a limit."""
        low = 0
        high = NO_LIMIT
        while high - low > 1:
            middle = min((low + high) // 2, 2 * low + 1)
            with suppress(DsexploreError):
                if self.count(middle) >= middle:
                    low = middle
                    continue
            high = middle
        try:
            list(self.rows(max(0, low - 1), low, preview=True))
        except DsexploreError:  # the damage is inside the last row that was counted
            low = max(0, low - 1)
        self.rows_left = low
        return low

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        """Only a preview goes on after a bad row."""
        at = start
        with self._reading():
            for row in self.reader.rows(start, stop, preview):
                if not preview and isinstance(row, BadRow):
                    raise row.error
                at += 1
                yield row if self._partition is None else self._with_partition(row)
        self._note_end(start, stop, at)

    def batches(
        self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT, keeps_bad: bool = False
    ) -> "Iterator[Batch]":
        """The rows in batches, with only these columns. A bad row raises, unless it is to be kept as a `BadRow`."""
        at = start
        with self._reading():
            for batch in self.reader.batches(keys, start, stop):
                if not keeps_bad and not batch.is_columnar:
                    for place, row in enumerate(batch.rows()):
                        if isinstance(row, BadRow):
                            if place:
                                yield self._batch_with_partition(batch.cut(at, at + place))
                            raise row.error
                at += len(batch)
                yield self._batch_with_partition(batch)
        self._note_end(start, stop, at)

    def batches_at(self, wanted: "Numbers", keys: Keys = None) -> "Iterator[Batch]":
        """The rows with these rising indices, in one pass. Bad rows are kept."""
        if len(wanted):
            with self._reading():
                yield from map(self._batch_with_partition, self.reader.batches_at(wanted, keys))

    def rows_at(self, wanted: "Numbers", keys: Keys = None) -> Iterator[Row]:
        """The same as stored values."""
        with self._reading():
            yield from map(self._with_partition, self.reader.rows_at(wanted, keys))

    def _batch_with_partition(self, batch: "Batch") -> "Batch":
        if self._partition is None:
            return batch
        return batch.with_constants(self._partition.columns, self._partition.values)

    def _note_end(self, start: int, stop: int, at: int) -> None:
        """A read that was to go on until `stop` has ended `at` a row."""
        if at < stop:
            self._require_unchanged(ask_remote=stop == NO_LIMIT)
            if at > start or not start:
                self.known_rows = at

    def take(self, wanted: Sequence[int]) -> Iterator[Row]:
        """Previews of the rows with these rising indices."""
        with self._reading():
            yield from map(self._with_partition, self.reader.take(wanted))

    def _with_partition(self, row: Row) -> Row:
        if self._partition is not None and not isinstance(row, BadRow):
            for key, value in self._partition.values.items():
                row.setdefault(key, value)
        return row

    def _require_unchanged(self, ask_remote: bool) -> None:
        """A file that is cut at a row's end while it is read would seem to end there. Asking a service costs."""
        if self._file is not None and (ask_remote or self._file.is_local):
            self._file.require_unchanged()
