"""Tells a leak from warm-up, from noise, and from the pages that forked workers copy."""

import math
import mmap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Loader
from dsexplore.base.units import KIB, MIB, counted, format_bytes
from dsexplore.loader.heap import gap_bytes, glibc
from dsexplore.loader.structure import Hoard, buffered_batches, torch_loader
from dsexplore.measure.payload import tensors
from dsexplore.report.findings import Finding

LEAST_BATCHES = 16  # fewer cannot show a trend
LEAST_POINTS = 8  # of those, after warm-up: two for each quarter
LEAST_SLOPE_BYTES = 512  # a batch; our own record of one takes a quarter of that
LEAST_DOUBTED_BYTES = 3 * KIB  # a batch; Python's and torch's own warm-up takes up to 2
LEAST_GROWTH_BYTES = 16 * MIB  # allocators take memory in steps of a few MiB
LEAST_KEPT_BYTES = MIB  # enough where memory rises by about the size of each batch, which such steps do not
KEPT_SHARES = (0.5, 3)  # of a batch: what keeping its samples costs, with the gaps between them
HELD_SHARE = 1 / 3  # of a growth, that has to be in use; kept samples pin gaps too
MARGIN = 1.5  # by which an advised run is longer than the least that would tell
FIT_POINTS = 400  # the fit compares every pair
LEAST_COPIED_BYTES = 2 * MIB
ONE_ARRAY = (
    "np.array(…) for numbers or short text, or pyarrow.array(…) for long text or dicts, "
    "whose items you then read as [index].as_py()"
)
UNEXPLAINED_COPY_BYTES = 256 * MIB  # a worker; a garbage collection alone can copy half of that from a notebook
PART_NAMES = {"main_bytes": "the main process", "worker_bytes": "the workers", "shared_bytes": "shared memory"}
GAP_BATCHES = 256  # a worker: the gaps grow through two fills of torch's SharedCache, which holds 128 records


class Growth(NamedTuple):
    """`part` is the column of memory that grows most."""

    bytes_per_batch: float
    part: str


class Trend(NamedTuple):
    """A leak, or a rise that only a run of `needed_batches` can tell from warm-up, or neither."""

    growth: Growth | None = None
    needed_batches: int | None = None


@dataclass(frozen=True)
class Settling:
    """For how many batches a healthy loader grows.

    torch keeps a small record of each tensor that a worker has sent, and clears them out at a limit. For so many
    `batches`, each record pins a gap in glibc's heap, which may be as large as a batch. A shuffle buffer grows for
    `filling_batches`. The main process may grow by `gap_bytes`, as its batches wander through what it freed earlier.
    """

    batches: int = 0
    filling_batches: int = 0
    gap_bytes: int = 0

    @classmethod
    def of(cls, batch: Batch, loader: Loader) -> "Settling":
        workers = getattr(torch_loader(loader), "num_workers", 0)
        return cls.of_figures(workers, bool(tensors(batch)), buffered_batches(loader), gap_bytes())

    @classmethod
    def of_figures(cls, workers: int, has_tensors: bool, filling_batches: int, gaps: int) -> "Settling":
        has_gaps = glibc() is not None and has_tensors
        return cls(GAP_BATCHES * workers if has_gaps else 0, filling_batches, gaps)


NO_SETTLING = Settling()


class _Rise(NamedTuple):
    """Of one part of the memory, over `batches` that follow `skipped` ones. Without `is_held` it may be only gaps."""

    slope: float = 0.0
    batches: float = 0
    skipped: int = 0
    is_held: bool = True

    def least_bytes(self, batch_bytes: float) -> int:
        low, high = KEPT_SHARES
        is_like_batches = max(LEAST_DOUBTED_BYTES, low * batch_bytes) <= self.slope <= high * batch_bytes
        return LEAST_KEPT_BYTES if is_like_batches else LEAST_GROWTH_BYTES

    def is_leak(self, batch_bytes: float) -> bool:
        is_large = self.slope * self.batches >= self.least_bytes(batch_bytes)
        return self.is_held and is_large and self.slope >= LEAST_SLOPE_BYTES

    def needed_batches(self, batch_bytes: float) -> int:
        """For a run that would tell. 0 where the rise is too slow to be the samples."""
        if self.slope < max(LEAST_DOUBTED_BYTES, KEPT_SHARES[0] * batch_bytes):
            return 0
        watched = max(LEAST_BATCHES, self.least_bytes(batch_bytes) / self.slope)
        return math.ceil(MARGIN * (self.skipped + watched))


def trend_of(batches: pd.DataFrame, queued: int, near_end: bool, settling: Settling = NO_SETTLING) -> Trend:
    """Whether memory rises all through the run.

    `queued` is how many batches workers may prepare ahead. They do no more work for the last so many of an epoch.
    Each part is judged alone, so that one which is only settling adds nothing to the leak of another.
    """
    if len(batches) < 2:
        return Trend()
    taken = batches["batch"]
    count = int(taken.max()) + 1
    batch_bytes = batches["batch_bytes"].mean()
    idle = min(queued, count // 4) if near_end else 0
    window = batches[(taken >= max(count // 4, settling.filling_batches)) & (taken < count - idle)]
    if count < max(LEAST_BATCHES, MARGIN * settling.filling_batches) or len(window) < LEAST_POINTS:
        rises = {"any": _early_rise(batches, settling)}
    else:
        rises = {
            "main_bytes": _main_rise(window, settling),
            "worker_bytes": _worker_rise(window, count, settling),
            "shared_bytes": _shared_rise(window, queued),
        }
    if leaks := {part: rise.slope for part, rise in rises.items() if rise.is_leak(batch_bytes)}:
        return Trend(Growth(sum(leaks.values()), max(leaks, key=leaks.__getitem__)))
    if needed := max(rise.needed_batches(batch_bytes) for rise in rises.values()):
        return Trend(needed_batches=max(needed, 2 * count))
    return Trend()


def _early_rise(batches: pd.DataFrame, settling: Settling) -> _Rise:
    """In the second half of a run that is all warm-up."""
    change = batches.iloc[-1] - batches.iloc[(len(batches) - 1) // 2]
    risen = change["main_bytes"] + change.get("resident_bytes", change["worker_bytes"])
    return _Rise(risen / change["batch"], skipped=settling.filling_batches, is_held=False)


def _main_rise(window: pd.DataFrame, settling: Settling) -> _Rise:
    """No rise, if it fits into the gaps of the heap and little of it is in use. A long-lived kernel has many gaps."""
    rise = _steady_rise(window["batch"], window["main_bytes"])
    risen_bytes = rise.slope * rise.batches
    if "main_held_bytes" not in window or risen_bytes > settling.gap_bytes:
        return rise
    return rise if window["main_held_bytes"].iloc[-1] >= HELD_SHARE * risen_bytes else _Rise()


def _worker_rise(window: pd.DataFrame, count: int, settling: Settling) -> _Rise:
    """Workers grow with what they have made, however far ahead. Copying a page leaves their resident size alone."""
    made = window["batch"] + window.get("ready_batches", 0)
    resident = window.get("resident_bytes", window["worker_bytes"])
    rise = _steady_rise(made, resident)
    held_slope = _median_slope(*_spread(made, window["held_bytes"])) if "held_bytes" in window else 0.0
    if rise.slope and held_slope >= HELD_SHARE * rise.slope:
        return rise
    settled = made >= settling.batches
    if settled.sum() >= LEAST_POINTS and count >= MARGIN * settling.batches:
        return _steady_rise(made[settled], resident[settled])._replace(skipped=settling.batches)
    return rise._replace(skipped=settling.batches, is_held=False)


def _shared_rise(window: pd.DataFrame, queued: int) -> _Rise:
    """A queue that fills slowly looks like a leak until it is full."""
    # Each tensor takes whole pages.
    most_bytes = window["batch_bytes"].max() + 4 * mmap.PAGESIZE
    if np.ptp(window["shared_bytes"].to_numpy()) <= (queued + 2) * most_bytes:
        return _Rise()
    waiting_bytes = window.get("ready_batches", 0) * window["batch_bytes"].mean()
    return _steady_rise(window["batch"], window["shared_bytes"] - waiting_bytes)


def _spread(batches: pd.Series, sizes: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Points that lie evenly over the run, each at a later batch than the last."""
    x = batches.to_numpy(float)
    places = np.unique(np.searchsorted(np.maximum.accumulate(x), np.linspace(x.min(), x.max(), FIT_POINTS)))
    return x[places], sizes.to_numpy(float)[places]


def _median_slope(x: np.ndarray, y: np.ndarray) -> float:
    """Between distant points, so that no spike can tilt it."""
    if len(x) < 4:
        return 0.0
    first, second = np.triu_indices(len(x), len(x) // 3)
    return float(np.median((y[second] - y[first]) / (x[second] - x[first])))


def _steady_rise(batches: pd.Series, sizes: pd.Series) -> _Rise:
    """No rise, unless each quarter has its share of it."""
    x, y = _spread(batches, sizes)
    if (slope := _median_slope(x, y)) <= 0:
        return _Rise()
    quarters = np.array_split(y, 4)
    rises_throughout = (_quarter_steps(y) > 0.25 * slope * _quarter_steps(x)).all()
    ends_above_start = quarters[-1].min() > quarters[0].max()
    return _Rise(slope, np.ptp(x) + 1) if rises_throughout and ends_above_start else _Rise()


def _quarter_steps(values: np.ndarray) -> np.ndarray:
    """From the median of each quarter to that of the next."""
    return np.diff([np.median(quarter) for quarter in np.array_split(values, 4)])


def leak_finding(growth: Growth, done: int, room_bytes: int, queued: int, restart: int | None) -> Finding:
    """For a growth that was seen over `done` batches. The workers end after `restart` batches, if they ever do."""
    slope, part = growth
    last = done + int(room_bytes / slope)
    message = (
        f"Memory grows by {format_bytes(slope)} a batch, mostly in {PART_NAMES[part]}. With "
        f"{format_bytes(room_bytes)} left, it runs out at about batch {last:,}."
    )
    fix = "Look for a list or cache in the dataset or collator that keeps what it has read."
    if part == "shared_bytes" or (part == "main_bytes" and queued):
        fix = "Look for a list in the training loop that keeps batches or outputs; keep `.item()` values instead."
    if part == "worker_bytes" and restart and restart < last:
        message += f" An epoch has {restart:,}, and the workers restart after it, which gives the memory back."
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
    expected = min(hoard.size_bytes, change["batch"] * batch_size * mmap.PAGESIZE) if hoard else 0
    if hoard and copied >= max(LEAST_COPIED_BYTES, expected / 4):
        message = (
            f"{cause} `{hoard.name}` and its {hoard.items:,} items: {seen}. "
            f"This is no leak: it ends at about {format_bytes(workers * hoard.size_bytes)}."
        )
        return [Finding.of(codes.COPY_ON_READ, message, f"Store `{hoard.name}` as one array: {ONE_ARRAY}.")]
    if copied >= workers * UNEXPLAINED_COPY_BYTES:
        message = f"{cause} memory of the main process: {seen}. This is no leak: it ends when all is copied."
        return [Finding.of(codes.COPY_ON_READ, message, f"Store any large list or dict as one array: {ONE_ARRAY}.")]
    return []
