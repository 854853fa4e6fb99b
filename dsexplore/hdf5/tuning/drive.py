"""In a child: times an exported reader."""

import os
import tempfile
import time
from contextlib import suppress
from typing import Any, NamedTuple

from dsexplore.measure.meter import own_bytes
from dsexplore.measure.runner import trial_module


class Speed(NamedTuple):
    """`whole` says that an epoch ran to its end. `file_bytes` is the size of the file that was read."""

    rows_per_second: float
    whole: bool
    start_bytes: int
    was_cold: bool
    file_bytes: int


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


def drive(payload: dict[str, Any], least_seconds: float, most_seconds: float, sample_rows: int | None = None) -> Speed:
    """Read the file, or with `sample_rows` a scratch sample that the module's `relayout` makes of it."""
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"  # before h5py loads: a trial must not lock the user's file
    module = trial_module()
    paths = payload["paths"]
    wanted = payload["rows"]
    length = payload["length"]
    if sample_rows:
        paths = [os.path.join(tempfile.gettempdir(), "sample.h5")]
        wanted = "all"
        length = sample_rows
        module.relayout(paths[0], rows=sample_rows)
    # A reader that fills a buffer gives its batches in bursts, so only whole bursts count.
    burst = getattr(module, "_HELD_BATCHES", 0) or getattr(module, "_READ_BATCHES", 1)
    start_bytes = own_bytes()
    rows = 0
    seconds = 0.0
    epochs = 0
    was_cold = False
    while not epochs or seconds < least_seconds:
        was_cold = payload["cold"] and sum(map(_evict, paths)) == len(paths)
        began = time.perf_counter()
        first = 0.0
        count = 0
        for count, batch in enumerate(module.read_batches(paths, seed=epochs, rows=wanted, drop_last=False), 1):
            rows = rows + len(batch[0])
            taken = time.perf_counter() - began
            first = first or taken
            ending = rows * 1.5 >= length and taken < most_seconds
            if not epochs and not count % burst and taken >= least_seconds and not ending:
                # The first batch pays for the start of the epoch, unless it paid for a whole burst.
                pace = (taken - first) / (rows - len(batch[0])) if burst == 1 < count else taken / rows
                rate = length / (taken + (length - rows) * pace)
                return Speed(rate, rows == length, start_bytes, was_cold, os.path.getsize(paths[0]))
        seconds = seconds + time.perf_counter() - began
        epochs = epochs + 1
    return Speed(rows / seconds, True, start_bytes, was_cold, os.path.getsize(paths[0]))
