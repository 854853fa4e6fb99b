"""The readers that are worth trying on some files."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dsexplore.base.units import KIB, MIB
from dsexplore.data.formats.base import Node
from dsexplore.hdf5.recipes.h5_mapped import _H5_MAPPED_FILES, _H5_SMALL_BYTES
from dsexplore.hdf5.tuning.drive import Speed, drive
from dsexplore.hdf5.tuning.export import reader_code
from dsexplore.hdf5.tuning.files import has_offsets, row_bytes
from dsexplore.hdf5.tuning.pattern import Pattern
from dsexplore.hdf5.tuning.portion import portion_of
from dsexplore.hdf5.tuning.result import H5Tuning
from dsexplore.hdf5.tuning.sameness import Job, compare_with_h5py
from dsexplore.measure.allowance import available_bytes
from dsexplore.measure.runner import Outcome
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import Ladder, Observe, Plan, Stage

PROCESS_BYTES = 64 * MIB  # Python, NumPy and h5py, with room for the pieces that pass through
BLOCK_BYTES = 256 * KIB  # smaller reads pay mostly for the call
PIECE_BYTES = 2 * MIB  # of a sweep, which stays in the processor's cache
MOST_READ_BYTES = 64 * MIB
COLD_STEP_GAIN = 1.25  # disks differ more from run to run than processors do
# The most that is compared with h5py, unless that is under two batches.
COMPARED_ROWS = 1500
COMPARED_BYTES = 8 * MIB


def _held_row_bytes(array: Node, astype: str | None) -> int:
    """A row may pass through memory whole, and grows where it is converted to a wider type."""
    if astype is None:
        return row_bytes(array)
    return max(row_bytes(array), math.prod((array.shape or ())[1:]) * np.dtype(astype).itemsize)


def _can_be_mapped(array: Node) -> bool:
    """The recipe checks the rest of what makes that safe."""
    has_whole_rows = not array.chunks or array.chunks[1:] == (array.shape or ())[1:]
    return has_whole_rows and not array.filters and array.dtype.kind in "biufcS"


class H5Plan(Plan):
    preload: Sequence[str] = ("numpy.random", "dsexplore.hdf5.tuning.drive", "dsexplore.hdf5.tuning.sameness")
    result_type = H5Tuning
    drive = staticmethod(drive)

    def __init__(self, pattern: Pattern, arrays: Sequence[Node], budget_bytes: int) -> None:
        """`arrays` has one for each of the pattern's reads, with the rows of all its files."""
        self.pattern = pattern
        self.arrays = arrays
        self.lead = max(arrays, key=row_bytes)
        self.file_rows = (self.lead.shape or (0,))[0]
        self.wanted = range(self.file_rows) if pattern.rows is None or isinstance(pattern.rows, str) else pattern.rows
        self.rows = len(self.wanted)
        self.row_bytes = sum(map(_held_row_bytes, arrays, (read.view.astype for read in pattern.reads)))
        self.room = max(0, budget_bytes - PROCESS_BYTES - 4 * self.rows)
        self.cold = self.rows * sum(map(row_bytes, arrays)) > budget_bytes
        self.portion = portion_of(pattern, self.file_rows, self.wanted)
        self.payload = {"paths": self.portion.paths, "rows": self.portion.rows, "cold": self.cold}
        own = ("selection", "run_rows", "cache_bytes", "reopen", "reopen_files")
        self.baseline = {"reader": "select", **{name: getattr(pattern, name) for name in own}}
        self.smallest = {**self.baseline, "cache_bytes": 0}
        self.was_cold = True
        if self.cold:
            self.step_gain = COLD_STEP_GAIN

    def code(self, settings: Settings) -> str:
        return reader_code(self.pattern, self.arrays, settings)

    def details(self, best: Trial) -> dict[str, Any]:
        pattern = self.pattern
        rows = pattern.rows
        return {
            "keys": [read.key for read in pattern.reads],
            "batch_size": pattern.batch_size,
            "shuffle": pattern.shuffle,
            "required": pattern.required,
            "row_range": (rows.start, rows.stop, rows.step) if isinstance(rows, range) else None,
            "reshuffles": pattern.reshuffles,
            "is_measured": pattern.is_measured,
            "file_count": len(pattern.in_turn or pattern.paths),
            "block_share": pattern.block_share if pattern.is_measured else None,
        }

    def _compared_rows(self) -> np.ndarray:
        """The first, the middle and the last of the user's rows, with a short batch unless that would be dropped."""
        size = self.pattern.batch_size
        batches = max(2, min(COMPARED_ROWS, COMPARED_BYTES // self.row_bytes) // size)
        rows = self.portion.rows
        count = min(len(rows), batches * size + size // 2)
        if self.pattern.drop_last and self.pattern.shuffle != "none":  # which rows are dropped is up to chance
            count -= count % size
        places = np.arange(count)
        places += (len(rows) - count) * (3 * places // count) // 2
        return np.array([rows[place] for place in places.tolist()], np.int64)

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        pattern = self.pattern
        reads = [read.spelled() for read in pattern.reads]
        job = Job(reads, self._compared_rows(), pattern.batch_size, pattern.run_rows, pattern.drop_last)
        return observe(compare_with_h5py, settings, job=job)

    def _whole_chunks(self, size_bytes: int) -> int:
        """Rows of about this size that end where chunks do."""
        unit = self.lead.chunks[0] if self.lead.chunks else 1
        return unit * max(1, round(size_bytes / row_bytes(self.lead) / unit))

    @property
    def _row_cache(self) -> int:
        """For two rows of chunks, so that a chunk which two reads share is unpacked once."""
        bands = [array.chunks[0] * row_bytes(array) for array in self.arrays if array.chunks]
        return max(MIB, int(2.5 * max(bands, default=0)))

    def blocks(self) -> Settings:
        # No fewer blocks than the reader mixes, if the chunks allow it.
        rows = self._whole_chunks(min(BLOCK_BYTES, self.rows * row_bytes(self.lead) // 32))
        return {"reader": "blocks", "block_rows": rows, "run_rows": None, "cache_bytes": 0}

    def by_sample(self) -> Settings:
        """Those that read as the exported `Rows` does."""
        return {"reader": "rows", "cache_bytes": self.pattern.cache_bytes}

    def _by_sample(self, _: Settings) -> Iterable[Ladder]:
        if self.pattern.is_by_sample:
            yield [self.by_sample()]

    def stages(self) -> Sequence[Stage]:
        return [self._by_sample, *self._stages_by_batch()]

    def _stages_by_batch(self) -> Sequence[Stage]:
        has_own_runs = (self.pattern.run_rows or 1) > 1
        has_own_order = self.pattern.shuffle == "none" and not isinstance(self.wanted, range)
        if has_own_runs or has_own_order:  # which stay as they are
            return [self._mapped, self._uncached, self._sweeps]
        by_shuffle: dict[str, list[Stage]] = {
            "none": [self._mapped, self._uncached, self._slabs, self._other_cache, self._direct],
            "block": [self._mapped, self._blocks, self._other_cache],
            "full": [self._mapped, self._sweeps, self._large_cache],
        }
        return by_shuffle[self.pattern.shuffle]

    def _blocks(self, _: Settings) -> Iterable[Ladder]:
        yield [self.blocks()]

    def _uncached(self, _: Settings) -> Iterable[Ladder]:
        cache = self._row_cache if any(array.filters for array in self.arrays) else 0
        yield [{"reader": "slabs", "read_batches": 1, "read_direct": False, "cache_bytes": cache}]

    def _slabs(self, best: Settings) -> Iterable[Ladder]:
        """Into memory that is not zeroed first, which would cost a large read more than it gains."""
        size = self.pattern.batch_size
        most = min(min(MOST_READ_BYTES, self.room / 3) / (size * self.row_bytes), 4 * self.rows / size)
        slab = {"reader": "slabs", "read_direct": True, "cache_bytes": best.get("cache_bytes", 0)}
        yield [{**slab, "read_batches": count} for count in (4, 16, 64, 256) if count <= most]

    def _other_cache(self, best: Settings) -> Iterable[Ladder]:
        """Without a cache, HDF5 reads straight into the result. With one, it keeps what the next read needs."""
        if self.lead.chunks and "cache_bytes" in best:
            yield [{**best, "cache_bytes": 0 if best["cache_bytes"] != 0 else self._row_cache}]

    def _direct(self, best: Settings) -> Iterable[Ladder]:
        if best["reader"] == "slabs":
            yield [{**best, "read_direct": not best["read_direct"]}]

    def _mapped(self, _: Settings) -> Iterable[Ladder]:
        pattern = self.pattern
        unmapped = [self.file_rows * row_bytes(array) for array in self.arrays if not _can_be_mapped(array)]
        if not _can_be_mapped(self.lead) or any(size > _H5_SMALL_BYTES for size in unmapped):
            return
        if pattern.shuffle == "none":  # for which the system reads ahead by itself
            yield [{"reader": "mapped", "by_offset": True}]
            return
        if len(pattern.paths) > _H5_MAPPED_FILES:  # which would be mapped again and again
            return
        file_bytes = sum(map(os.path.getsize, pattern.paths))
        fits = file_bytes < min(available_bytes() / 2, 2 * self.rows * self.row_bytes + _H5_SMALL_BYTES)
        settings: Settings = {"reader": "mapped", "block_rows": None, "read_ahead": fits}
        if pattern.shuffle == "block" and pattern.run_rows == 1:
            settings.update(block_rows=self.blocks()["block_rows"], run_rows=None)
        yield [settings]

    def _is_read_once(self, settings: Settings) -> bool:
        """Whether these settings read the files once, in order, and then find every row in the page cache."""
        read = self.pattern.reads[self.arrays.index(self.lead)]
        return bool(settings.get("read_ahead")) and has_offsets(self.pattern.paths[read.file], read.key)

    def _sweeps(self, best: Settings) -> Iterable[Ladder]:
        # Read cold, both wait for the same bytes, and the disk's noise picks one. Later epochs then suffer from sweeps.
        if self.cold and self._is_read_once(best):
            return
        piece = self._whole_chunks(PIECE_BYTES)
        size = self.pattern.batch_size
        fit = int(0.9 * (self.room - 3 * piece * self.row_bytes) / (size * (self.row_bytes + 32)))
        batches = math.ceil(self.rows / size)
        if fit >= 1:  # in passes of equal size
            held = math.ceil(batches / math.ceil(batches / fit))
            if self.pattern.shuffle == "none":  # no row is read twice, so holding more gains little
                held = min(held, math.ceil(MOST_READ_BYTES / (size * self.row_bytes)))
            yield [{"reader": "sweeps", "held_batches": held, "read_rows": piece, "cache_bytes": 0}]

    def _large_cache(self, _: Settings) -> Iterable[Ladder]:
        cache = int(min(1.1 * self.file_rows * row_bytes(self.lead), 0.8 * self.room / len(self.arrays)))
        own_cache = self.pattern.cache_bytes or 8 * MIB
        if self.lead.chunks and cache > 2 * own_cache and self.pattern.file_count == 1:
            yield [{**self.baseline, "selection": "list", "cache_bytes": cache, "reopen": False, "reopen_files": False}]

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        speed: Speed = outcome.value
        self.was_cold &= speed.was_cold
        # A short run may not have filled the caches.
        cache = trial.settings.get("cache_bytes") or 0
        caches = sum(min(cache, self.file_rows * row_bytes(array)) for array in self.arrays if array.chunks)
        held_rows = trial.settings.get("held_batches", 0) * self.pattern.batch_size
        timed_rows = len(self.portion.rows)
        rate = speed.rows_per_second
        if held_rows and timed_rows < self.rows:  # on all the files it holds more, and makes more passes
            caches += held_rows * self.row_bytes
            if self.pattern.shuffle != "none":
                rate *= math.ceil(timed_rows / held_rows) / math.ceil(self.rows / held_rows)
        return dataclasses.replace(
            trial,
            rows_per_second=rate,
            peak_bytes=max(trial.peak_bytes, speed.start_bytes + caches),
            predicted=not speed.whole or timed_rows < self.rows,
            extras={"cold": speed.was_cold},
        )
