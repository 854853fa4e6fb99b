"""The rows that are packed: those of each split, without what is to be skipped."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from dsexplore.base.errors import DamagedFileError, OptionError, SourceError, StorageError
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.data.formats.base import BadRow, Row
from dsexplore.data.formats.batch import Batch, of_rows
from dsexplore.data.formats.live import StreamReader
from dsexplore.data.formats.objects import COLUMN_ROWS
from dsexplore.data.shard import Shard
from dsexplore.data.views.view import View
from dsexplore.media.audio import Link
from dsexplore.media.values import Unread, is_stored_media
from dsexplore.packing.naming import ONLY_SPLIT
from dsexplore.packing.skipping import other_rows, same_path, skip_fix, skipped_of, source_of
from dsexplore.report.checks import Report
from dsexplore.storage.remote import THREADS
from dsexplore.storage.urls import is_url

KEY = "__key__"
PLACES = ("__url__", "__local_path__")  # where webdataset has read a sample from, which may hold a secret


class UnpackableError(SourceError):
    """A value that a shard cannot hold."""

    @classmethod
    def of(cls, value: object) -> "UnpackableError":
        if isinstance(value, Unread):
            return cls(f"has a value that cannot be read ({value.reason}). {skip_fix()}")
        return cls(f"has a {type(value).__name__}, which only a pickle could hold. Convert it, or leave it out.")

    def in_row(self, source: "Source", number: int) -> SourceError:
        return SourceError(f"Row {source.number_in_source(number):,} of {source.name} {self}")


class Source:
    """One split. It counts what it has left out."""

    def __init__(self, data: Data, report: Report | None) -> None:
        if isinstance(data, View) and not data.is_complete:
            raise OptionError("This view was interrupted, and so lacks rows. Make it again.")
        self._data = data
        self._root = source_of(data)._layout.root
        self._skipped = skipped_of(report, data)
        if self._skipped.rows:
            _require_steady(source_of(data)._lead)
        self.split = data.split or ONLY_SPLIT
        self.name = f"{data.name}, split {data.split}," if len(data.splits) > 1 else data.name
        self._has_clips = data.kind == "audio" and not isinstance(data, View)  # each file is a row
        whole = (shard for shard in data.shards if not self._is_skipped(shard))
        self.columns = data._columns(None, None if self._has_clips else next(whole, None))
        self.nan_is_null = data._lead.reader.nan_is_null
        self.features = data._layout.features(data.split)
        self.schema: pa.Schema | None = None  # where the rows do not come as arrays, and yet have stated types
        if isinstance(reader := source_of(data)._lead.reader, StreamReader) and reader.features:
            self.features = reader.features.to_dict()
            self.schema = reader.features.arrow_schema
        self.has_members = data.kind == "tar"  # its rows are samples already
        self.names_files = data.kind == "folder"  # its keys are the paths of its files
        self.advance: Callable[[int], object] = int  # is told of the rows that have been read
        self.skipped_rows = 0
        self.skipped_files: list[str] = []

    def shown_path(self, path: str) -> str:
        """Of a file of media, without where the source lies."""
        below = path.removeprefix(self._root) if self.names_files else os.path.basename(path)
        return below.replace(os.sep, "/").lstrip("/")

    def number_in_source(self, row: int) -> int:
        return int(self._data.row_numbers[row]) if isinstance(self._data, View) else row

    def _is_skipped(self, shard: Shard) -> bool:
        return bool(self._skipped.files) and same_path(shard.path) in self._skipped.files

    def _whole_shards(self) -> Iterator[tuple[Shard, int]]:
        """Each with the number of its first row, as a check counts. A shard knows its rows once it has been read."""
        start = 0
        for shard in self._data.shards:
            if self._is_skipped(shard):
                self.skipped_files.append(shard.path)
                with suppress(DamagedFileError):
                    start += shard.count()
            elif self._has_clips and start in self._skipped.rows:  # one row, even if it cannot be read
                self.skipped_rows += 1
                start += 1
            else:
                yield shard, start
                start += shard.known_rows or 0

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each after its number in the split."""
        rows = (each for shard, start in self._whole_shards() for each in self._rows_of(shard, start))
        if not (self.names_files and is_url(self._root)):
            yield from rows
            return
        with ThreadPoolExecutor(THREADS) as pool:  # as each small object costs a request
            while some := list(islice(rows, 2 * THREADS)):
                yield from pool.map(_fetched, some)

    def _rows_of(self, shard: Shard, start: int) -> Iterator[tuple[int, Row]]:
        keys = dict(self._skipped.keys)
        number = start
        while True:
            first = number
            try:
                for row in shard.rows(number - start):
                    if number in self._skipped.rows:
                        _require_key(row, number, keys)
                        self.skipped_rows += 1
                    else:
                        yield number, row
                    self.advance(1)
                    number += 1
            except DamagedFileError as error:
                if number not in self._skipped.rows or isinstance(error, StorageError):
                    raise _advised(error) from error.__cause__
                self.skipped_rows += 1
                number += 1
            else:
                if number == first:
                    shard.known_rows = number - start
                return

    def batches(self) -> Iterator[Batch]:
        """The same rows. Only `start` has no meaning."""
        if self.names_files or self.has_members:
            yield from of_rows(0, (row for _, row in self.rows()), None)
            return
        bad = np.array(sorted(self._skipped.rows), np.int64)
        for shard, start in self._whole_shards():
            for batch in _advising(shard.batches(keeps_bad=True)):
                first = start + batch.start
                dropped = bad[slice(*np.searchsorted(bad, [first, first + len(batch)]))] - first
                self.skipped_rows += len(dropped)
                self.advance(len(batch))
                kept = batch.taken(np.delete(np.arange(len(batch)), dropped), first) if len(dropped) else batch
                for row in () if kept.is_columnar else kept.rows():
                    if isinstance(row, BadRow):
                        raise _advised(row.error) from row.error.__cause__
                if len(kept):
                    yield kept


def _require_steady(shard: Shard) -> None:
    """The numbers in a report do not hold for a stream that shuffles."""
    if not isinstance(getattr(shard.reader, "source", None), Stream):  # which has only one pass
        shard.mark_order()
        shard.mark_order()
        shard.require_steady()


def _require_key(row: Row, number: int, keys: dict[int, str]) -> None:
    if KEY in row and number in keys and str(row[KEY]) != keys[number]:
        raise other_rows(f"its row {number:,} is {keys[number]}, and here it is {row[KEY]}")


def _advised(error: DamagedFileError) -> DamagedFileError:
    if type(error) is not DamagedFileError:  # the file may be whole
        return error
    fix = f"{error.fix} {skip_fix()}"
    return DamagedFileError(error.path, error.problem, fix, error.code, error.offset)


def _advising(batches: Iterator[Batch]) -> Iterator[Batch]:
    try:
        yield from batches
    except DamagedFileError as error:
        raise _advised(error) from error.__cause__


def _fetched(numbered: tuple[int, Row]) -> tuple[int, Row]:
    for value in numbered[1].values():
        if is_stored_media(value) and isinstance(value["path"], Link):
            with value["path"].opener() as stream:
                value["bytes"] = stream.read()
    return numbered


class Stream:
    """An iterator whose first samples can be looked at again. `dx.open` would keep all of them in memory."""

    def __init__(self, first: list[object], rest: Iterator[object]) -> None:
        self._first = first
        self._rest = rest

    def __iter__(self) -> Iterator[object]:
        return chain(self._first, self._rest)


def _not_kept(source: Iterator[object]) -> object:
    first = list(islice(source, COLUMN_ROWS + 1))
    if first and isinstance(first[0], os.PathLike):  # from `Path.glob`
        return (path for path in chain(first, source))
    return Stream(first, source)


def splits_of(source: object, options: dict[str, Any]) -> list[Data]:
    """All splits, unless one is asked for or the source is open already."""
    if isinstance(source, Data) and not options:
        return [source]
    data = opening.open(_not_kept(source) if isinstance(source, Iterator) else source, **options)
    if isinstance(source, Data) or options.get("split") is not None or not data.splits:
        return [data]
    return [data if split == data.split else opening.open(data, split=split) for split in data.splits]
