"""What makes a view, and the pass over the rows that works it out."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.threads import map_ahead
from dsexplore.base.units import counted
from dsexplore.data.formats.base import BadRow, Column, Keys
from dsexplore.data.formats.batch import Batch, Numbers, joined
from dsexplore.data.views.expression import Expression
from dsexplore.data.views.words import Words

if TYPE_CHECKING:
    from dsexplore.data.data import Data

ResultT = TypeVar("ResultT")
HEADER_ROWS = 64  # of a batch whose files have to be opened, as an interrupt waits for it
NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Where:
    sql: str

    def __str__(self) -> str:
        return f"where {self.sql}"


@dataclass(frozen=True)
class Search:
    text: str

    def __str__(self) -> str:
        return f"with “{self.text}”"


@dataclass(frozen=True)
class Sort:
    column: str
    descending: bool = False

    def __str__(self) -> str:
        return f"by {self.column}{', descending' if self.descending else ''}"


@dataclass(frozen=True)
class Found:
    """The rows that a finding names."""

    code: str

    def __str__(self) -> str:
        return f"named by {self.code}"


Step: TypeAlias = Where | Search | Sort | Found


class Part(NamedTuple):
    """A batch that starts at its first row's number in the data."""

    shard: int
    batch: Batch


@dataclass
class Scan:
    """One pass over the rows of `data`, or over those `among` these rising numbers.

    With `problems`, a damaged shard is noted there and ends early. Otherwise it raises.
    """

    data: "Data"
    among: Numbers | None = None
    problems: dict[int, str] | None = None
    starts: list[int] = field(default_factory=list)  # the number of each shard's first row; `among` needs them all
    rows: int = 0  # that have been looked at
    shard: int = 0  # that has been reached
    bad_rows: int = 0
    first_bad: DamagedFileError | None = None
    unjudged: int = 0  # rows that a condition could not take
    on_batch: Callable[["Scan"], object] = lambda _: None

    def matches(self, steps: Sequence[Where | Search]) -> Generator[Numbers, None, None]:
        """The numbers of the rows that meet all steps, batch by batch."""
        tests = [self._test(step) for step in steps]
        keys = None if any(test.keys is None for test in tests) else [key for test in tests for key in test.keys or ()]

        def matching(batch: Batch) -> Numbers:
            return reduce(lambda one, other: np.intersect1d(one, other, True), (test.matches(batch) for test in tests))

        are_files_read = any(test.reads_headers for test in tests)
        with closing(self.each(matching, keys and list(dict.fromkeys(keys)), are_files_read)) as results:
            for first, places in results:
                self.unjudged = max(test.unjudged for test in tests)
                yield first + places if self.among is None else self.among[first + places]
        for test in tests:
            test.require_names()

    def note_on_passed_rows(self, fate: str) -> str:
        """`fate` says what has become of them."""
        sentences = []
        if self.bad_rows:
            sentences.append(f"{counted(self.bad_rows, 'row')} could not be read, and got {fate}. {self.first_bad}")
        if self.unjudged:
            sentences.append(f"{counted(self.unjudged, 'row')} had a value of another type, and got {fate}.")
        return " ".join(sentences)

    def _test(self, step: Where | Search) -> Expression | Words:
        return Expression(step.sql, *self.columns()) if isinstance(step, Where) else Words(step.text, *self.columns())

    def columns(self) -> tuple[dict[str, Column], bool]:
        """The known ones by key, and whether rows can have others."""
        reader = self.data._lead.reader
        columns = {reader.key_column: Column(reader.key_column, reader.key_column)} if reader.key_column else {}
        with suppress(DamagedFileError):  # which the pass then meets
            columns |= {column.key: column for column in self.data._columns()}
        for key, column in columns.items():
            if column.type == "class":
                columns[key] = replace(column, class_names=tuple(self.data._folder_classes()))
        has_schema = all(column.type for column in columns.values()) and not reader.typed_by_value
        return columns, not has_schema or len(self.data.shards) > 1

    def each(
        self, work: Callable[[Batch], ResultT], keys: Keys, are_files_read: bool
    ) -> Generator[tuple[int, ResultT], None, None]:
        """The result for each batch, after the number of rows that were looked at before it."""
        parts = self._parts(keys, are_files_read)
        with closing(map_ahead(lambda part: (part, work(part.batch)), parts, pa.cpu_count())) as results:
            for part, result in results:
                bad = [] if part.batch.is_columnar else [row for row in part.batch.rows() if isinstance(row, BadRow)]
                self.bad_rows += len(bad)
                self.first_bad = self.first_bad or (bad[0].error if bad else None)
                self.shard = part.shard
                self.rows += len(part.batch)
                yield part.batch.start, result
                self.on_batch(self)

    def _parts(self, keys: Keys, are_files_read: bool) -> Iterator[Part]:
        start = 0
        for index in range(len(self.data.shards)):
            if self.among is None:
                self.starts.append(start)
            try:
                for batch in joined(self._batches(index, keys), start):
                    step = HEADER_ROWS if are_files_read and not batch.is_columnar else max(1, len(batch))
                    for at in range(start, start + len(batch), step):
                        yield Part(index, batch.cut(at, at + step))
                    start += len(batch)
            except DamagedFileError as error:
                if self.problems is None:
                    raise
                self.problems[index] = str(error)

    def _batches(self, index: int, keys: Keys) -> Iterator[Batch]:
        shard = self.data.shards[index]
        if self.among is None:
            shard.mark_order()
            batches = shard.batches(keys, keeps_bad=True)
        else:
            first, last = np.searchsorted(self.among, [*self.starts[index : index + 2], np.iinfo(np.int64).max][:2])
            if first == last:
                return
            batches = shard.batches_at(self.among[first:last] - self.starts[index], keys)
        for batch in batches:
            shard.require_steady()
            yield batch.with_nan_as_null() if shard.reader.nan_is_null else batch
