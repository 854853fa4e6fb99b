"""Marks each Arrow writer flush and loader batch of a block, in this process and in those that it forks."""

import inspect
import os
import struct
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from dsexplore.base.usercode import name_of
from dsexplore.builds.row_sizes import held_bytes
from dsexplore.measure.patches import Patches
from dsexplore.measure.payload import leaves, payload_bytes

LOADER, FLUSH, HOLDING = "loader", "writer", "holding"  # the last is a writer's batch on its way to a flush
SOURCES = (LOADER, FLUSH, HOLDING)
COLUMNS = ["source", "process", "began", "seconds", "rows", "batch_bytes", "held_bytes"]
RECORD = struct.Struct("<qqddqqq8x")  # padded to divide a disk's block, so that a full disk never cuts one
HOLDING_SECONDS = 0.05  # between marks of a batch that is filling
SHORT_REPR = 60  # a longer argument is not spelled out in a cell


class Marks:
    """`may_flush(extra_bytes)` says whether a writer may take that much more. If not, its batch is dropped."""

    def __init__(self, folder: Path, patches: Patches, may_flush: Callable[[int], bool]) -> None:
        self._path = folder / "marks"
        self._patches = patches
        self._may_flush = may_flush
        self._path.touch()
        self.has_lost_some = False
        self._largest = 0  # of the batches that were flushed
        self._marked = 0.0
        self._flushing = False
        self.tune_cell = ""  # for the job with the largest batch
        self._cell_bytes = 0
        patches.when_imported("datasets.arrow_writer", self._patch_writer)
        patches.when_imported("datasets.arrow_dataset", lambda module: patches.wrap(module.Dataset, "map", self._map))
        patches.when_imported("torch.utils.data.dataloader", self._patch_loader)

    def table(self) -> pd.DataFrame:
        content = self._path.read_bytes()
        rows = RECORD.iter_unpack(content[: len(content) - len(content) % RECORD.size])
        frame = pd.DataFrame([(SOURCES[source], *rest) for source, *rest in rows], columns=COLUMNS)
        return frame.astype({name: float if name in ("began", "seconds") else int for name in COLUMNS[1:]})

    def _mark(self, source: str, began: float, rows: int, size: int, held: int = 0) -> None:
        # Opened each time: a worker that outlives the block then finds no file, and writes nothing.
        try:
            file = os.open(self._path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
            try:
                now = time.perf_counter()
                os.write(file, RECORD.pack(SOURCES.index(source), os.getpid(), began, now, rows, size, held))
            finally:
                os.close(file)
        except OSError:
            self.has_lost_some = True

    def _patch_loader(self, module: Any) -> None:
        def marked(original: Any) -> Any:
            def next_batch(iterator: Any) -> Any:
                began = time.perf_counter()
                batch = original(iterator)
                rows = next((len(leaf) for leaf in leaves(batch) if getattr(leaf, "shape", None)), None)
                size = getattr(iterator._index_sampler, "batch_size", 1)
                self._mark(LOADER, began, min(rows, size) if rows and size > 1 else rows or size, payload_bytes(batch))
                return batch

            return next_batch

        self._patches.wrap(module._BaseDataLoaderIter, "__next__", marked)

    def _patch_writer(self, module: Any) -> None:
        self._patches.wrap(module.ArrowWriter, "write", self._write)
        for name in ("write_examples_on_file", "write_rows_on_file", "write_batch", "write_table"):
            self._patches.wrap(module.ArrowWriter, name, self._flush)

    def _write(self, original: Any) -> Any:
        def write(writer: Any, *arguments: Any, **options: Any) -> None:
            original(writer, *arguments, **options)
            if (now := time.perf_counter()) - self._marked > HOLDING_SECONDS and writer.current_examples:
                self._hold(now, len(writer.current_examples), _waiting_bytes(writer))

        return write

    def _hold(self, now: float, rows: int, held: int) -> None:
        self._marked = now
        self._mark(HOLDING, now, rows, 0, held)
        if held > 2 * self._cell_bytes and (cell := _builder_cell()):
            self.tune_cell = cell
            self._cell_bytes = held

    def _flush(self, original: Any) -> Any:
        def flush(writer: Any, *arguments: Any, **options: Any) -> None:
            if self._flushing:
                return original(writer, *arguments, **options)
            began = time.perf_counter()
            rows = writer._num_examples
            size = writer._num_bytes
            given = [*arguments, *options.values()][:1]
            held = _waiting_bytes(writer) + held_bytes(given)
            if writer.current_examples:
                self._hold(began, len(writer.current_examples), held)
            elif given and isinstance(given[0], dict):
                self._hold(began, max(map(len, given[0].values()), default=0), held)
            # A flush copies its batch inside C code, where no signal can stop it. `datasets` also flushes on its way
            # out of a build that was stopped, and then deletes the file.
            if held and not self._may_flush(max(0, held - self._largest)):
                writer.current_examples = []
                writer.current_rows = []
                return None
            self._flushing = True
            try:
                original(writer, *arguments, **options)
            finally:
                self._flushing = False
            self._largest = max(self._largest, held)
            if writer._num_examples > rows:
                self._mark(FLUSH, began, writer._num_examples - rows, writer._num_bytes - size, held)
            return None

        return flush

    def _map(self, original: Any) -> Any:
        def mapped(dataset: Any, function: Any = None, *arguments: Any, **options: Any) -> Any:
            by_name = dict(zip(list(inspect.signature(original).parameters)[2:], arguments, strict=False))
            cell = _call("dx.tune_map", [name_of(dataset, "dataset"), _function_name(function)], by_name | options)
            start = self._path.stat().st_size if self._path.exists() else 0
            try:
                return original(dataset, function, *arguments, **options)
            finally:  # its workers' batches are in the file alone
                with suppress(OSError, struct.error), self._path.open("rb") as file:
                    file.seek(start)
                    held = max((mark[-1] for mark in RECORD.iter_unpack(file.read())), default=0)
                    if held > self._cell_bytes:
                        self.tune_cell = cell
                        self._cell_bytes = held

        return mapped


def _waiting_bytes(writer: Any) -> int:
    """From a few rows, as a batch may have thousands."""
    rows = writer.current_examples or writer.current_rows
    some = rows[:: len(rows) // 16 + 1]
    return sum(map(held_bytes, some)) * len(rows) // (len(some) or 1)


def _function_name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return name_of(function, name if name.isidentifier() else "function")


def _call(function: str, arguments: list[str], options: dict[str, Any]) -> str:
    def spelled(name: str, value: Any) -> str:
        if isinstance(value, bool | int | None) or (isinstance(value, str) and name != "value"):
            return repr(value)
        if variable := name_of(value, ""):
            return variable
        if type(value) is dict:  # whose values may be credentials
            return "{" + ", ".join(f"{key!r}: {spelled('value', item)}" for key, item in value.items()) + "}"
        is_names = isinstance(value, list) and name.endswith("columns") and len(repr(value)) <= SHORT_REPR
        return repr(value) if is_names else "..."

    named = [f"{name}={spelled(name, value)}" for name, value in options.items() if name != "desc"]
    return f"{function}({', '.join([*arguments, *named])})"


def _builder_cell() -> str:
    """The call that tunes the build which is running, if one is."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    builder = next((each.f_locals["self"] for each in frames if each.f_code.co_name == "_prepare_split_single"), None)
    if generator := getattr(getattr(builder, "config", None), "generator", None):
        options = {name: getattr(builder.config, name) for name in ("features", "gen_kwargs")}  # type: ignore[union-attr]
        given = {name: value for name, value in options.items() if value}
        return _call("dx.tune", [_function_name(generator)], given)
    if hasattr(builder, "_generate_examples") and not type(builder).__module__.startswith("datasets."):
        return f"dx.tune({name_of(builder, type(builder).__name__)})"
    return ""
