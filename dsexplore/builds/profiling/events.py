"""Notes each Arrow writer flush and loader batch of a block, in this process and in those that it forks."""

import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pandas as pd

from dsexplore.base.aliases import Batch, Dataset
from dsexplore.base.errors import NotCheckedError
from dsexplore.builds.profiling import _internals
from dsexplore.builds.profiling._internals import Writer
from dsexplore.builds.profiling.cells import TuneCall, build_call, map_call
from dsexplore.builds.row_sizes import held_bytes
from dsexplore.measure._internals import iterator_class
from dsexplore.measure.channel import Channel
from dsexplore.measure.patches import Method, Patches
from dsexplore.measure.payload import leaves, payload_bytes

LOADER = "loader"
FLUSH = "writer"
HOLDING = "holding"  # a writer's batch on its way to a flush
HOLDING_SECONDS = 0.05  # between events of a batch that is filling
SIZED_ROWS = 16  # of a waiting batch, which may have thousands


class Event(NamedTuple):
    """`began` and `seconds`, its end, are on the clock of `time.perf_counter`."""

    source: str
    process: int
    began: float
    seconds: float
    rows: int
    batch_bytes: int
    held_bytes: int


def events_channel(folder: Path) -> Channel[tuple[str, int, float, float, int, int, int]]:
    """Of the fields of each `Event`, which take half the time and room without their class."""
    return Channel(folder, "events")


class EventLog:
    """`may_flush(extra_bytes)` says whether a writer may take that much more. If not, its batch is dropped."""

    def __init__(self, folder: Path, patches: Patches, may_flush: Callable[[int], bool]) -> None:
        self._channel = events_channel(folder)
        self._patches = patches
        self._may_flush = may_flush
        self.has_lost_some = False
        self.unseen = ""  # why a library's events could not be followed
        self.tune_call: TuneCall | None = None  # for the job with the largest batch
        self._tune_bytes = 0  # of that batch
        self._largest_flushed = 0
        self._held_at = 0.0
        self._is_flushing = False
        patches.when_imported("datasets.arrow_writer", self._patch_writer)
        patches.when_imported("datasets.arrow_dataset", lambda module: patches.wrap(module.Dataset, "map", self._map))
        patches.when_imported("torch.utils.data.dataloader", self._patch_loader)

    def table(self) -> pd.DataFrame:
        """A row for each `Event`."""
        frame = pd.DataFrame(self._channel.received(), columns=list(Event._fields))
        return frame.astype({name: float if name in ("began", "seconds") else int for name in Event._fields[1:]})

    def _send(self, source: str, began: float, rows: int, size: int, held: int = 0) -> None:
        try:
            self._channel.send((source, os.getpid(), began, time.perf_counter(), rows, size, held))
        except OSError:  # the disk is full, or this worker has outlived the block
            self.has_lost_some = True

    @contextmanager
    def _harmlessly(self) -> Iterator[None]:
        """A name that a library has dropped must not end the user's block."""
        try:
            yield
        except NotCheckedError as error:
            self.unseen = str(error)

    def _patch_loader(self, module: ModuleType) -> None:
        with self._harmlessly():
            self._patches.wrap(iterator_class(module), "__next__", self._next)

    def _patch_writer(self, module: ModuleType) -> None:
        with self._harmlessly():
            kind = _internals.writer_class(module)
            self._patches.wrap(kind, "write", self._write)
            for name in _internals.FLUSHES:
                self._patches.wrap(kind, name, self._flush)

    def _next(self, original: Method) -> Method:
        def next_batch(iterator: object) -> Batch:
            began = time.perf_counter()
            batch = original(iterator)
            with self._harmlessly():
                self._send(LOADER, began, _row_count(batch, _internals.batch_size(iterator)), payload_bytes(batch))
            return batch

        return next_batch

    def _write(self, original: Method) -> Method:
        def write(writer: Writer, *arguments: object, **options: object) -> None:
            original(writer, *arguments, **options)
            if (now := time.perf_counter()) - self._held_at > HOLDING_SECONDS:
                with self._harmlessly():
                    if rows := len(_internals.waiting_examples(writer)):
                        self._hold(now, rows, _waiting_bytes(writer))

        return write

    def _hold(self, now: float, rows: int, held: int) -> None:
        self._held_at = now
        self._send(HOLDING, now, rows, 0, held)
        if held > 2 * self._tune_bytes and (call := build_call()):
            self.tune_call = call
            self._tune_bytes = held

    def _flush(self, original: Method) -> Method:
        def flush(writer: Writer, *arguments: object, **options: object) -> None:
            if self._is_flushing:  # one way to flush calls another
                return original(writer, *arguments, **options)
            began = time.perf_counter()
            try:
                before = _internals.written(writer)
                held = self._hold_for_flush(writer, [*arguments, *options.values()][:1], began)
            except NotCheckedError as error:
                self.unseen = str(error)
                return original(writer, *arguments, **options)
            # A flush copies its batch inside C code, where no signal can stop it. `datasets` also flushes on its way
            # out of a build that was stopped, and then deletes the file.
            if held and not self._may_flush(max(0, held - self._largest_flushed)):
                return _internals.drop_waiting(writer)
            self._is_flushing = True
            try:
                original(writer, *arguments, **options)
            finally:
                self._is_flushing = False
            self._largest_flushed = max(self._largest_flushed, held)
            after = _internals.written(writer)
            if after.rows > before.rows:
                self._send(FLUSH, began, after.rows - before.rows, after.size_bytes - before.size_bytes, held)
            return None

        return flush

    def _hold_for_flush(self, writer: Writer, given: list[object], now: float) -> int:
        """The bytes that the writer holds, with the batch that it is `given`, if any."""
        held = _waiting_bytes(writer) + held_bytes(given)
        if rows := len(_internals.waiting_examples(writer)):
            self._hold(now, rows, held)
        elif given and isinstance(given[0], dict):
            self._hold(now, max(map(len, given[0].values()), default=0), held)
        return held

    def _map(self, original: Method) -> Method:
        def mapped(dataset: Dataset, function: object = None, *arguments: object, **options: object) -> Dataset:
            by_name = dict(zip(list(inspect.signature(original).parameters)[2:], arguments, strict=False))
            call = map_call(dataset, function, by_name | options)
            meanwhile = self._channel.from_now()  # which has the batches of its workers too
            try:
                return original(dataset, function, *arguments, **options)
            finally:
                held = max((Event(*event).held_bytes for event in meanwhile.news()), default=0)
                if held > self._tune_bytes:
                    self.tune_call = call
                    self._tune_bytes = held

        return mapped


def _row_count(batch: Batch, batch_size: int) -> int:
    """By its first array, as the last batch may be short and a dataset may make its own batches."""
    rows = next((len(leaf) for leaf in leaves(batch) if getattr(leaf, "shape", None)), None)
    if not rows:
        return batch_size
    return min(rows, batch_size) if batch_size > 1 else rows


def _waiting_bytes(writer: Writer) -> int:
    rows = _internals.waiting_examples(writer) or _internals.waiting_tables(writer)
    some = rows[:: len(rows) // SIZED_ROWS + 1]
    return sum(map(held_bytes, some)) * len(rows) // (len(some) or 1)
