"""In a child: times an exported reader."""

import math
import os
import tempfile
import time
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from typing import NamedTuple

from dsexplore.measure.meter import own_bytes
from dsexplore.measure.runner import trial_module
from dsexplore.search.aliases import Payload


class Speed(NamedTuple):
    """`whole` says that an epoch ran to its end. `file_bytes` is the size of the files that were read."""

    rows_per_second: float
    whole: bool
    start_bytes: int
    was_cold: bool
    file_bytes: int


class Sample(NamedTuple):
    """The first files, and their rows. Only a single file is cut short."""

    files: int
    rows: int


def _evict(path: str) -> bool:
    """Drop a file from the page cache, and say whether it is gone from there. The file itself is not changed."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with open(path, "rb") as file:
        with suppress(OSError):
            os.fdatasync(file.fileno())  # pages that are not yet written would stay
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        blocks = _blocks_read()
        os.pread(file.fileno(), 1, os.fstat(file.fileno()).st_size // 2)
        return _blocks_read() > blocks


def _blocks_read() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


class _Timer:
    """Times a reader's epochs, for at least `least_seconds`. It may leave a long first epoch, and predict the rest."""

    def __init__(self, epoch_rows: int, burst: int, least_seconds: float, most_seconds: float) -> None:
        self.epoch_rows = epoch_rows
        self.burst = burst
        self.least_seconds = least_seconds
        self.most_seconds = most_seconds
        self.rows = 0
        self.seconds = 0.0
        self.epochs = 0
        self.predicted_rate: float | None = None

    @property
    def is_done(self) -> bool:
        return self.predicted_rate is not None or (self.epochs > 0 and self.seconds >= self.least_seconds)

    @property
    def rows_per_second(self) -> float:
        return self.predicted_rate or self.rows / self.seconds

    def time_epoch(self, batches: Iterable[Sequence[Sized]]) -> None:
        rows = self.rows
        may_end_after = math.inf if self.epochs else self.least_seconds
        first_seconds = 0.0
        began = time.perf_counter()
        for count, batch in enumerate(batches, 1):
            rows += len(batch[0])
            taken = time.perf_counter() - began
            first_seconds = first_seconds or taken
            # The first batch pays for the start of the epoch, unless it paid for a whole burst.
            has_paid_alone = self.burst == 1
            shows_pace = taken - first_seconds >= self.least_seconds / 4 if has_paid_alone else not count % self.burst
            if taken >= may_end_after and shows_pace and not self._is_ending(rows, taken):
                pace = (taken - first_seconds) / (rows - len(batch[0])) if has_paid_alone else taken / rows
                self.predicted_rate = self.epoch_rows / (taken + (self.epoch_rows - rows) * pace)
                break
        self.seconds += time.perf_counter() - began
        self.rows = rows
        self.epochs += 1

    def _is_ending(self, rows: int, taken_seconds: float) -> bool:
        """An epoch that is nearly over is worth more than a prediction."""
        return rows * 1.5 >= self.epoch_rows and taken_seconds < self.most_seconds


def drive(payload: Payload, least_seconds: float, most_seconds: float, sample: Sample | None = None) -> Speed:
    """Read the files, or a scratch `sample` that the module's `relayout` makes of them."""
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"  # before h5py loads: a trial must not lock the user's file
    module = trial_module()
    paths = payload["paths"]
    wanted = payload["rows"]
    if sample:
        paths = module.relayout(os.path.join(tempfile.gettempdir(), "sample"), paths[: sample.files], sample.rows)
        wanted = range(sample.rows)
    # A reader that fills a buffer gives its batches in bursts, so only whole bursts count.
    burst = getattr(module, "_HELD_BATCHES", 0) or getattr(module, "_READ_BATCHES", 1)
    timer = _Timer(len(wanted), burst, least_seconds, most_seconds)
    next(module.read_batches(paths, rows=range(0)), None)  # finds the arrays, which a job does only once
    start_bytes = own_bytes()
    was_cold = False
    while not timer.is_done:
        if payload["cold"] and hasattr(module, "_h5_mapping"):
            module._h5_mapping.cache_clear()  # mapped pages would stay
        was_cold = payload["cold"] and sum(map(_evict, paths)) == len(paths)
        timer.time_epoch(module.read_batches(paths, seed=timer.epochs, rows=wanted, drop_last=False))
    file_bytes = sum(map(os.path.getsize, paths))
    return Speed(timer.rows_per_second, timer.rows >= len(wanted), start_bytes, was_cold, file_bytes)
