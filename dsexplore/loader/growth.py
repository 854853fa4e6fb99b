"""Tells a leak from warm-up, from noise, and from the pages that forked workers copy."""

import mmap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.aliases import Batch
from dsexplore.base.units import MIB, counted, format_bytes
from dsexplore.loader.structure import Hoard
from dsexplore.measure.payload import payload_bytes, tensors
from dsexplore.report.findings import Finding

LEAST_BATCHES = 12  # after warm-up; fewer cannot show a trend
LEAST_GROWTH_BYTES = 16 * MIB  # allocators take memory in steps of a few MiB
FIT_POINTS = 400  # the fit compares every pair
LEAST_COPIED_BYTES = 2 * MIB
UNEXPLAINED_COPY_BYTES = 256 * MIB  # a worker; a garbage collection alone can copy half of that from a notebook
PART_NAMES = {"main_bytes": "the main process", "worker_bytes": "the workers", "shared_bytes": "shared memory"}
REMEMBERED_TENSORS = 128  # the limit of torch's SharedCache


class Growth(NamedTuple):
    """`part` is the column of memory that grows most."""

    bytes_per_batch: float
    part: str


@dataclass(frozen=True)
class Settling:
    """How healthy workers grow at first.

    torch keeps a small record of each tensor that a worker has sent, and clears them out at a limit. Until then each
    record pins a gap in glibc's heap, of about the size of one sample.
    """

    batches: int = 0
    bytes_per_batch: float = 0

    @classmethod
    def of(cls, batch: Batch, workers: int) -> "Settling":
        if not workers:
            return cls()
        sample_bytes = sum(payload_bytes(each) / max(1, each.size(0)) for each in tensors(batch) if each.ndim)
        # At most half a batch, so that a dataset which keeps every sample stands out at any batch size.
        return cls(REMEMBERED_TENSORS * workers, min(1.5 * sample_bytes, 0.5 * payload_bytes(batch)))


NO_SETTLING = Settling()


def growth_per_batch(
    batches: pd.DataFrame, queued: int, near_end: bool, settling: Settling = NO_SETTLING
) -> Growth | None:
    """The growth, if memory rises all through the run.

    `queued` is how many batches workers may prepare ahead. They do no more work for the last so many of an epoch.
    Each part is judged alone, so that one which is only settling adds nothing to the leak of another.
    """
    if not len(batches):
        return None
    taken = batches["batch"]
    count = int(taken.max()) + 1
    warm_up = count // 4
    idle = min(queued, warm_up) if near_end else 0
    window = batches[(taken >= warm_up) & (taken < count - idle)]
    if len(window) < LEAST_BATCHES:
        return None
    slopes = {
        "main_bytes": _steady_slope(window["batch"], window["main_bytes"]),
        "worker_bytes": _worker_slope(window, count, settling),
        "shared_bytes": _shared_slope(window, queued),
    }
    if not any(slopes.values()):
        return None
    return Growth(sum(slopes.values()), max(slopes, key=slopes.__getitem__))


def _worker_slope(window: pd.DataFrame, count: int, settling: Settling) -> float:
    """Workers grow with what they have made, however far ahead. Copying a page leaves their resident size alone."""
    made = window["batch"] + window.get("ready_batches", 0)
    resident = window.get("resident_bytes", window["worker_bytes"])
    settled = made >= settling.batches
    if settled.sum() >= LEAST_BATCHES and count >= 1.5 * settling.batches:
        return _steady_slope(made[settled], resident[settled])
    slope = _steady_slope(made, resident)
    return slope if slope > settling.bytes_per_batch else 0.0


def _shared_slope(window: pd.DataFrame, queued: int) -> float:
    """A queue that fills slowly looks like a leak until it is full."""
    if np.ptp(window["shared_bytes"].to_numpy()) <= (queued + 2) * window["batch_bytes"].max():
        return 0.0
    waiting_bytes = window.get("ready_batches", 0) * window["batch_bytes"].mean()
    return _steady_slope(window["batch"], window["shared_bytes"] - waiting_bytes)


def _steady_slope(batches: pd.Series, sizes: pd.Series) -> float:
    """The median slope between distant points, which no spike can tilt. 0 unless each quarter has its share of it."""
    x = batches.to_numpy(float)
    y = sizes.to_numpy(float)
    places = np.unique(np.searchsorted(np.maximum.accumulate(x), np.linspace(x.min(), x.max(), FIT_POINTS)))
    if len(places) < 4:
        return 0.0
    x = x[places]
    y = y[places]
    first, second = np.triu_indices(len(places), len(places) // 3)
    slope = float(np.median((y[second] - y[first]) / (x[second] - x[first])))
    quarters = np.array_split(y, 4)
    rises_throughout = (_quarter_steps(y) > 0.25 * slope * _quarter_steps(x)).all()
    ends_above_start = quarters[-1].min() > quarters[0].max()
    is_large = slope * (np.ptp(x) + 1) >= LEAST_GROWTH_BYTES
    return slope if rises_throughout and ends_above_start and is_large else 0.0


def _quarter_steps(values: np.ndarray) -> np.ndarray:
    """From the median of each quarter to that of the next."""
    return np.diff([np.median(quarter) for quarter in np.array_split(values, 4)])


def leak_finding(growth: tuple[float, str], done: int, room_bytes: int, queued: int, epoch: int | None) -> Finding:
    """For a growth that was seen over `done` batches, of the `epoch` that the loader has."""
    slope, part = growth
    last = done + int(room_bytes / slope)
    message = (
        f"Memory grows by {format_bytes(slope)} a batch, mostly in {PART_NAMES[part]}. With "
        f"{format_bytes(room_bytes)} left, it runs out at about batch {last:,}."
    )
    fix = "Look for a list or cache in the dataset or collator that keeps what it has read."
    if part == "shared_bytes" or (part == "main_bytes" and queued):
        fix = "Look for a list in the training loop that keeps batches or outputs; keep `.item()` values instead."
    if part == "worker_bytes" and epoch and epoch < last:
        message += f" An epoch has {epoch:,}, and workers that restart after it give the memory back."
    return Finding.of(codes.MEMORY_GROWTH, message, fix)


def copy_findings(batches: pd.DataFrame, hoard: Hoard | None, workers: int, batch_size: int) -> list[Finding]:
    """Forked workers that take more memory while their resident size stands still are copying their parent's pages."""
    alive = batches[batches["resident_bytes"] >= 0.9 * batches["resident_bytes"].cummax()]  # before any worker ends
    if len(alive) < 2:
        return []
    change = alive.iloc[-1] - alive.iloc[0]
    copied = change["worker_bytes"] - change["resident_bytes"]
    seen = f"{format_bytes(copied)} over {counted(int(change['batch']) + 1, 'batch')}"
    cause = "Reading a Python object writes its reference count, so each forked worker copies"
    cure = "np.array(…) for numbers or short text, pyarrow.array(…) for long text or dicts"
    expected = min(hoard.size_bytes, change["batch"] * batch_size * mmap.PAGESIZE) if hoard else 0
    if hoard and copied >= max(LEAST_COPIED_BYTES, expected / 4):
        message = (
            f"{cause} `{hoard.name}` and its {hoard.items:,} items: {seen}. "
            f"This is no leak: it ends at about {format_bytes(workers * hoard.size_bytes)}."
        )
        return [Finding.of(codes.COPY_ON_READ, message, f"Store `{hoard.name}` as one array: {cure}.")]
    if copied >= workers * UNEXPLAINED_COPY_BYTES:
        message = f"{cause} memory of the main process: {seen}. This is no leak: it ends when all is copied."
        return [Finding.of(codes.COPY_ON_READ, message, f"Store any large list or dict as one array: {cure}.")]
    return []
