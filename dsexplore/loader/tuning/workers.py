"""The settings of a DataLoader's workers, as every tuner that has them tries and judges them."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dsexplore.loader.epochs import Timing
from dsexplore.measure.allowance import core_count
from dsexplore.measure.meter import Reading
from dsexplore.search.result import Settings, Trial, Tuning
from dsexplore.search.search import Ladder

DEFAULT_PREFETCH = 2  # torch's own
MOST_WORKERS = 64  # or twice the cores: a loader that waits on storage gains from far more workers than cores


@dataclass(frozen=True, repr=False, eq=False)
class WorkerTuning(Tuning):
    """A tuning with the settings of DataLoader's workers among its own."""

    def _changes(self, trial: Trial) -> Settings:
        changes = super()._changes(trial)
        # These come and go with the workers, unless the user has set them.
        implied = {None, DEFAULT_PREFETCH}
        if {trial.settings["prefetch_factor"], self.baseline.settings["prefetch_factor"]} == implied:
            del changes["prefetch_factor"]
        return changes


def with_workers(settings: Settings, count: int) -> Settings:
    """Other settings follow the workers, as DataLoader refuses them without any."""
    if not count:
        return {**settings, "num_workers": 0, "prefetch_factor": None, "persistent_workers": False}
    return {**settings, "num_workers": count, "prefetch_factor": settings["prefetch_factor"] or DEFAULT_PREFETCH}


def worker_counts(most: int | None) -> list[int]:
    """Powers of two and the number of cores, up to `most`."""
    top = max(MOST_WORKERS, 2 * core_count())
    if most:
        top = min(top, most)
    return sorted(count for count in {0, core_count(), *(2**power for power in range(12))} if count <= top)


def more_workers(best: Settings, counts: Sequence[int]) -> Ladder:
    """One worker is often slower than none where two are faster, so it is no rung."""
    return [with_workers(best, count) for count in counts if count > max(best["num_workers"], 1)]


def worker_ladders(best: Settings, counts: Sequence[int]) -> Iterable[Ladder]:
    """More workers, then fewer, then the fewest at once, and last a single one."""
    yield more_workers(best, counts)
    fewer = [with_workers(best, count) for count in counts if count < best["num_workers"]]
    yield fewer[::-1]
    yield fewer[:1]
    if 1 in counts and not best["num_workers"]:
        yield [with_workers(best, 1)]


def persistence_ladders(best: Settings) -> Iterable[Ladder]:
    """Workers that are kept start only once."""
    if best["num_workers"]:
        yield [{**best, "persistent_workers": True}]


def prefetch_ladders(best: Settings) -> Iterable[Ladder]:
    """A longer queue evens out batches of uneven cost."""
    if best["num_workers"]:
        yield [{**best, "prefetch_factor": best["prefetch_factor"] * factor} for factor in (2, 4)]


def with_full_queue(trial: Trial, timing: Timing, readings: Sequence[Reading]) -> Trial:
    """A timed trial's figures. A slower step than the trial's would fill the queue, so the peak allows for that."""
    full_bytes = max((reading.main_bytes + reading.worker_bytes for reading in readings), default=0)
    prefetch_factor = trial.settings["prefetch_factor"] or 0
    if queued := trial.settings["num_workers"] * prefetch_factor:
        full_bytes += (queued + 1) * timing.batch_bytes
    return dataclasses.replace(
        trial,
        rows_per_second=timing.rows_per_second,
        peak_bytes=max(trial.peak_bytes, full_bytes),
        predicted=not timing.whole,
        extras={"startup_seconds": timing.startup_seconds},
    )
