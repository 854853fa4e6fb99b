"""`dx.profile_h5`: records what any block of code does through h5py."""

import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import counted, format_seconds, require_positive
from dsexplore.hdf5.profiling import log
from dsexplore.hdf5.profiling.hooks import Hooks
from dsexplore.hdf5.profiling.journal import WHOLE, worker_logs
from dsexplore.hdf5.profiling.parts import PART_OF_CALL, block_parts
from dsexplore.hdf5.profiling.profile import CALL_COLUMNS, H5Profile
from dsexplore.hdf5.profiling.trace import Array
from dsexplore.measure.patches import Patches
from dsexplore.measure.recorder import Recorder
from dsexplore.measure.scratch import swept_after_a_kill
from dsexplore.report.findings import Finding

REPEAT_SECONDS = 2.0  # for code that catches the first interrupt and goes on
LABELS = ["file", "key", "selection", "line"]
COUNTED_GROUPS = 2  # the lines with the slowest look-ups have the names in their groups counted
SYMBOL_TABLE = 17  # the message in the header of a group that keeps all its names in one piece, as is the default
TIMED_ARRAYS = 4  # the slowest compressed ones have their decompression timed


class H5Recorder(Recorder[H5Profile]):
    def __init__(self, seconds: float | None) -> None:
        super().__init__(can_stop=seconds is not None)
        self._most_seconds = seconds

    def _begin(self, folder: Path, patches: Patches, cleanup: ExitStack, scratch: ExitStack) -> None:
        self._folder = folder
        scratch.enter_context(swept_after_a_kill(folder))
        with suppress(OSError):
            (folder / WHOLE).touch()
        self._hooks = Hooks(folder, patches)
        cleanup.callback(self._hooks.close)
        if self._most_seconds is not None:
            done = threading.Event()
            timer = threading.Thread(target=self._wait, args=(done,), name="dsexplore-timer", daemon=True)
            timer.start()
            cleanup.callback(timer.join)
            cleanup.callback(done.set)

    def _wait(self, done: threading.Event) -> None:
        seconds = self._most_seconds
        while not done.wait(seconds):
            self._stop()
            seconds = REPEAT_SECONDS if self._stopped else 0.01

    def _record(self, notes: list[Finding]) -> H5Profile:
        merged = log.merge(self._hooks.log, worker_logs(self._folder))
        if not (self._folder / WHOLE).exists():
            message = "Some reads of workers were not recorded, as the temporary folder is full."
            fix = "Free some space there, or set TMPDIR to another folder, and profile again."
            notes.append(Finding.of(codes.RECORD_INCOMPLETE, message, fix))
        if self._hooks.watch.unseen:
            message = f"Reads were not told apart by their DataLoader. {self._hooks.watch.unseen}"
            notes.append(Finding.of(codes.NOT_CHECKED, message, "All reads were recorded.", severity="warning"))
        sites = _site_table(merged)
        if self._stopped:
            count = counted(sites["reads"].sum(), "read")
            message = f"The block was ended after {format_seconds(self._seconds)} and {count}."
            notes.append(Finding.of(codes.STOPPED, message, "The rest of it did not run."))
        reads = _read_table(merged, sites, self._began)
        parts = block_parts(self._seconds, merged.tallies[0], merged.tallies[1:])
        calls = _call_table(merged)
        return H5Profile(reads, sites, self._seconds, tuple(notes), parts, calls, tuple(merged.sites), merged.trace)


def _call_table(merged: log.Merged) -> pd.DataFrame:
    rows = []
    slowest = sorted(merged.calls.items(), key=lambda item: -item[1].seconds)
    counted_groups = [key for key, calls in slowest if calls.sought][:COUNTED_GROUPS]
    for (kind, line), calls in slowest:
        if kind in PART_OF_CALL:
            file, name = calls.sought or ("", "")
            group = _largest_group(file, name) if (kind, line) in counted_groups else ("", 0, 0)
            rows.append((PART_OF_CALL[kind], kind, str(line or ""), calls.count, calls.seconds, file, *group))
    return pd.DataFrame(rows, columns=CALL_COLUMNS)


def _largest_group(path: str, name: str) -> tuple[str, int, int]:
    """Of those on the way to an object: its name, the number of names in it, and the bytes that a look-up needs."""
    parts = name.split("/")[:-1]
    names = ["/".join(parts[: count + 1]) or "/" for count in range(len(parts))]
    with suppress(OSError, KeyError, RuntimeError, ValueError), open(path, "rb") as stream, h5py.File(stream) as file:
        # Through the low-level API, which a profile around this one does not record.
        groups = {name: h5py.h5g.open(file.id, name.encode()) for name in names}
        largest = max(groups, key=lambda name: groups[name].get_num_objs())
        info = h5py.h5o.get_info(groups[largest])
        is_one_heap = info.hdr.mesg.present >> SYMBOL_TABLE & 1
        return largest, groups[largest].get_num_objs(), info.meta_size.obj.heap_size if is_one_heap else 0
    return names[-1], 0, 0


def _site_table(merged: log.Merged) -> pd.DataFrame:
    names = [(site.array.file, site.array.key, site.selection, str(site.line or "")) for site in merged.sites]
    whole = [name for name in log.TOTALS if name != "seconds"]
    totals = pd.DataFrame(merged.totals, columns=log.TOTALS).astype(dict.fromkeys(whole, int))
    totals["decompress_seconds"] = _decompress_seconds([site.array for site in merged.sites], totals)
    details = pd.DataFrame(map(_details, merged.sites), columns=list(_Details._fields))
    return pd.concat([pd.DataFrame(names, columns=LABELS), totals, details], axis="columns")


class _Details(NamedTuple):
    """What the findings and the plot need to know of a site, beside its totals."""

    place: str
    shape: tuple[int, ...]
    item_bytes: int
    chunks: tuple[int, ...]
    compression: str
    packing: float
    cache_bytes: int
    is_counted: bool


def _details(site: log.Site) -> _Details:
    array = site.array
    return _Details(
        place=site.line.place if site.line else "inside a library",
        shape=array.shape,
        item_bytes=array.item_bytes,
        chunks=array.chunks or (),
        compression=array.compression or "",
        packing=array.packing,
        cache_bytes=array.cache_bytes,
        is_counted=array.is_counted,
    )


def _read_table(merged: log.Merged, sites: pd.DataFrame, began: float) -> pd.DataFrame:
    reads = pd.DataFrame(merged.sample, columns=log.SAMPLE).astype(dict.fromkeys(["site", *log.SAMPLE[3:]], int))
    reads = sites[LABELS].iloc[reads["site"]].reset_index(drop=True).join(reads.drop(columns="site"))
    reads["at"] -= began
    return reads.rename(columns={"at": "at_seconds", "first": "first_row", "last": "last_row"})


def _decompress_seconds(arrays: list[Array], totals: pd.DataFrame) -> "pd.Series[float]":
    """For each row of totals and its array."""
    slowest = [arrays[at] for at in totals["seconds"].sort_values(ascending=False).index]
    packed = list(dict.fromkeys(array for array in slowest if array.compression))[:TIMED_ARRAYS]
    pace = {array: _seconds_a_stored_byte(array) for array in packed}
    return (totals["fetched_bytes"] * [pace.get(array, 0.0) for array in arrays]).clip(upper=totals["seconds"])


def _seconds_a_stored_byte(array: Array) -> float:
    """How much longer the array's first chunk takes to read than its stored bytes do. 0 if that cannot be timed."""
    with (
        suppress(OSError, KeyError, RuntimeError),
        open(array.file, "rb") as stream,
        h5py.File(stream, rdcc_nbytes=0) as file,
    ):
        dataset = file[array.key]
        corner = (0,) * len(array.shape)
        stored_seconds = []
        unpacked_seconds = []
        # Through the low-level API, which a profile around this one does not record.
        value = np.zeros((), dataset.dtype)
        space = dataset.id.get_space()
        space.select_hyperslab(corner, (1,) * len(corner))
        for _ in range(2):
            began = time.perf_counter()
            size = len(dataset.id.read_direct_chunk(corner)[1])
            middle = time.perf_counter()
            dataset.id.read(h5py.h5s.create_simple((1,)), space, value, h5py.h5t.py_create(dataset.dtype))
            unpacked_seconds.append(time.perf_counter() - middle)
            stored_seconds.append(middle - began)
        return max(0.0, min(unpacked_seconds) - min(stored_seconds)) / size
    return 0.0


def profile_h5(seconds: float | None = None) -> H5Recorder:
    """Record the opens, look-ups and reads of h5py in a `with` block, also in workers. `seconds` ends it early.

    >>> with dx.profile_h5(seconds=30) as profile:
    ...     train()
    >>> profile.parts, profile.amplification, profile.findings, dx.tune(profile)
    """
    if seconds is not None:
        require_positive(seconds, "seconds")
    return H5Recorder(seconds)
