"""`Data`: the rows of a source, across its shards."""

import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.secrets import redact_nested
from dsexplore.base.spelling import option
from dsexplore.base.unicode import writable
from dsexplore.base.units import counted, format_bytes, require_positive
from dsexplore.data.formats.arrow_values import with_feature
from dsexplore.data.formats.base import BadRow, Column, Keys, Node, ReadOptions, Row
from dsexplore.data.formats.folder import FolderReader
from dsexplore.data.layout import Layout
from dsexplore.data.sampling import Sample
from dsexplore.data.shard import Place, Shard
from dsexplore.media.values import understand

if TYPE_CHECKING:
    import pandas as pd

    from dsexplore.data.formats.batch import Batch
    from dsexplore.data.summary import Summary
    from dsexplore.data.views.view import View

MOST_WARNINGS = 3  # of one call; a check names all damage


class RowIndexError(OptionError, IndexError):
    """A row that the data does not have."""


@dataclass
class _Head:
    """The first rows, as `head` gathers them."""

    rows: list[Row] = field(default_factory=list)
    columns: dict[str, Column] = field(default_factory=dict)
    bad: dict[int, DamagedFileError] = field(default_factory=dict)  # by the place in `rows`
    damage: list[DamagedFileError] = field(default_factory=list)  # of rows and of shards

    def add(self, row: Row) -> None:
        """The row is summarised at once, as twenty rows of media may not fit in memory."""
        if isinstance(row, BadRow):
            self.damage.append(row.error)
            self.bad[len(self.rows)] = row.error
        contents = {key: understand(value, self.columns[key].hint) for key, value in row.items()}
        self.rows.append({key: writable(redact_nested(content.summary)) for key, content in contents.items()})


class Data:
    """What `dx.open` returns. It reads only what is asked for, and keeps no file open.

    >>> data = dx.open("train-{0000..0006}.tar")
    >>> data.columns, data[0]["__key__"], data.head()
    """

    def __init__(self, layout: Layout, split: str | None, options: ReadOptions) -> None:
        self._layout = layout
        self._options = options
        self.name = layout.name
        self.splits = layout.splits
        self.split = layout.choose(split)
        self.key = options.key
        self.shards = layout.shards(self.split, options)
        self._lead = self._first_readable()
        self.kind = layout.kind or self._lead.reader.kind
        if self.key is not None and not self._lead.reader.takes_key:
            raise OptionError(
                f"{option('key')} picks arrays or a list in JSON, but {self.name} is {self.kind}. Leave it out."
            )
        if self.key is not None:
            self._lead.columns()  # a wrong key is refused now, not at the first read

    def _first_readable(self) -> Shard:
        errors = []
        for shard in self.shards:
            try:
                if shard.reader:
                    return shard
            except DamagedFileError as error:
                errors.append(error)
        raise errors[0]

    def _columns(self, rows: list[Row] | None = None, shard: Shard | None = None) -> list[Column]:
        features = self._layout.features(self.split)
        return [with_feature(column, features.get(column.name)) for column in (shard or self._lead).columns(rows)]

    @cached_property
    def columns(self) -> list[str]:
        """The column names in stored order. In a row, a repeated name "a" has the keys "a", "a.1" and so on."""
        return [column.name for column in self._columns() if column.key != self._lead.reader.key_column]

    @cached_property
    def arrays(self) -> dict[str, Node]:
        """The arrays of an HDF5 file by name, each with `shape`, `dtype`, `chunks` and `compression`."""
        return {node.name: node for node in self._lead.tree() if node.kind == "array"}

    def __len__(self) -> int:
        return sum(shard.count() for shard in self.shards)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Row]:
        for shard in self.shards:
            yield from shard.rows()

    def _batches(self, keys: Keys = None, keeps_bad: bool = False) -> "Iterator[Batch]":
        """All rows in batches, each of which starts at its first row's number in the data."""
        start = 0
        for shard in self.shards:
            for batch in shard.batches(keys, keeps_bad=keeps_bad):
                yield replace(batch, start=start)
                start += len(batch)

    def _locate(self, row: int) -> Place:
        """The shard that holds a row, and the row's place in it."""
        place = row + len(self) if row < 0 else row
        if place >= 0:
            for index, shard in enumerate(self.shards):
                count = shard.count(place + 1)
                if place < count:
                    return Place(index, place)
                place -= count
        raise RowIndexError(f"{self.name} has {counted(len(self), 'row')}, so there is no row {row:,}.")

    def __getitem__(self, row: int) -> Row:
        if not hasattr(row, "__index__"):
            raise TypeError(f"data[{row!r}] is no row. Give a number, or take columns and slices from data.head(n).")
        index, place = self._locate(operator.index(row))
        for found in self.shards[index].rows(place, place + 1):
            return found
        raise DamagedFileError(self.shards[index].path, f"lacks its row {place:,}, which its headers promise")

    def where(self, condition: str) -> "View":
        """The rows for which an SQL condition holds. It may name facts of media, such as `image.width`.

        >>> data.where("label = 3 and image.width < 64").row_numbers
        """
        from dsexplore.data.views import steps, view

        return view.filtered(self, steps.Where(condition))

    def search(self, text: str) -> "View":
        """The rows that hold a text in any column, whatever its case, or that have this number or class."""
        from dsexplore.data.views import steps, view

        return view.filtered(self, steps.Search(str(text).strip()))

    def sort(self, column: str, descending: bool = False) -> "View":
        """The rows by a column, a fact or an SQL expression. Ties keep their order, and missing values come last.

        >>> data.sort("audio.seconds", descending=True).head()
        """
        from dsexplore.data.views import steps, view

        return view.ordered(self, steps.Sort(column, bool(descending)))

    def _folder_classes(self) -> list[str]:
        """Those of all splits, so that a class has one number in each."""
        if self.kind != "folder":
            return []
        layout = self._layout
        readers = [shard.reader for split in layout.by_split for shard in layout.shards(split, self._options)]
        return sorted({name for reader in readers if isinstance(reader, FolderReader) for name in reader.classes})

    def _again(self, split: str | None, options: ReadOptions) -> "Data":
        """With readers of its own."""
        return Data(self._layout, split or self.split, options)

    def head(self, n: int = 20) -> "pd.DataFrame":
        """The first rows, with text and numbers decoded and media summarised. Damage gives a warning."""
        import pandas as pd

        if not isinstance(n, int) or n < 0:
            raise OptionError(f"head({n!r}) cannot work. Give a number of rows, from 0 up.")
        head = self._read_head(n)
        _tell_of(head.damage, has_rows=len(head.rows) > len(head.bad))
        shown = list(head.columns.values()) or self._columns()
        for place, error in head.bad.items():
            head.rows[place] = {column.key: f"unreadable: {error.problem}" for column in shown[:1]}
        values = ([row.get(column.key) for row in head.rows] for column in shown)
        frame = pd.DataFrame(dict(enumerate(map(_series, values))))
        frame.columns = [writable(column.name) for column in shown]
        return frame

    def _read_head(self, count: int) -> _Head:
        head = _Head()
        for shard in self.shards:
            if len(head.rows) == count:
                break
            try:
                for row in shard.rows(0, count - len(head.rows), preview=True):
                    if not row.keys() <= head.columns.keys():
                        head.columns |= {column.key: column for column in self._columns([row], shard)}
                    head.add(row)
            except DamagedFileError as error:
                head.damage.append(error)
        return head

    def summary(self, rows: int | None = 1000, *, seed: int = 0, seconds: float = 20) -> "pd.DataFrame":
        """A row for each column: its type, its share of missing values, its bytes, and its values, sizes or lengths.

        It is from a sample of `rows`, spread over the shards and drawn within `seconds`. `attrs["note"]` says how.
        With `rows=None` it is exact, however long that takes.

        >>> dx.open("train.jsonl").summary(rows=None).loc["label", "counts"]
        """
        summary = self._summary(rows, seed, seconds)
        _tell_of([*summary.damage.values()], has_rows=summary.rows > 0)
        return summary.frame().drop(index=[self._lead.reader.key_column], errors="ignore")

    def _summary(self, rows: int | None, seed: int, seconds: float) -> "Summary":
        from dsexplore.data import summary

        if rows is None:
            return summary.of_all_rows(self)
        require_positive(rows, "rows")
        require_positive(seconds, "seconds")
        return summary.of_sample(self, Sample(self.shards, math.ceil(rows), seed, seconds))

    def _description(self) -> str:
        sizes = [shard.size_bytes for shard in self.shards if shard.size_bytes is not None]
        size = f", {format_bytes(sum(sizes))}" if sizes else ""
        split = f", split {self.split}" if self.split else ""
        amount = counted(len(self.shards), "shard")
        if len(self.shards) == 1 and self._lead.reader.description:
            amount = self._lead.reader.description
        return f"{self.kind}{split}, {amount}{size}"

    def __repr__(self) -> str:
        return f"<Data: {self._description()}>"


def _tell_of(damage: Sequence[DamagedFileError], has_rows: bool) -> None:
    """Warns the caller of a public method, or raises where there is nothing to show."""
    if damage and not has_rows:
        raise damage[0]
    for problem in damage[:MOST_WARNINGS]:
        warnings.warn(str(problem), stacklevel=3)


def _series(values: list[object]) -> "list[object] | pd.Series":
    """pandas may infer a type only where that changes no value: it would round large integers beside a null."""
    import numpy as np
    import pandas as pd

    kinds = {type(value) for value in values}
    if len(kinds) == 1 and issubclass(kinds.pop(), int | float | str | np.integer | np.floating | np.bool_):
        return values
    return pd.Series(values, dtype=object)
