"""The settings of a DataLoader's workers, as every tuner that has them tries and judges them."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dsexplore.loader.epochs import Timing
from dsexplore.loader.tuning.leaks import Leaks
from dsexplore.measure.allowance import core_count, local_ranks
from dsexplore.measure.meter import Reading
from dsexplore.report.findings import Finding
from dsexplore.search.result import Settings, Trial, Tuning
from dsexplore.search.search import Ladder, Plan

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


class WorkerPlan(Plan):
    """A plan whose trials a `Stopwatch` times, on the cores that are this rank's share."""

    leaks: Leaks

    def drive_arguments(self, limit_seconds: float) -> Mapping[str, object]:
        return {**self.arguments, "limit_seconds": limit_seconds, "cores": own_cores()}

    def timed(self, trial: Trial, timing: Timing, readings: Sequence[Reading]) -> Trial:
        """The trial with its figures."""
        self.leaks.note(trial.settings, timing)
        return with_full_queue(trial, timing, readings)

    def foreseen(self, trial: Trial) -> Trial:
        return self.leaks.foreseen(trial)

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        return self.leaks.findings(trials)


def _core_share() -> int:
    return max(1, core_count() // local_ranks())


def own_cores() -> list[int]:
    """The cores of this rank, where others run on this machine too. Empty where a trial may use all."""
    if local_ranks() == 1 or not hasattr(os, "sched_getaffinity"):
        return []
    cores = sorted(os.sched_getaffinity(0))
    share = _core_share()
    rank = os.environ.get("LOCAL_RANK") or os.environ.get("RANK", "")
    first = share * int(rank) if rank.isdigit() else 0
    return [cores[at % len(cores)] for at in range(first, first + share)]


def with_workers(settings: Settings, count: int) -> Settings:
    """Other settings follow the workers, as DataLoader refuses them without any."""
    if not count:
        return {**settings, "num_workers": 0, "prefetch_factor": None, "persistent_workers": False}
    return {**settings, "num_workers": count, "prefetch_factor": settings["prefetch_factor"] or DEFAULT_PREFETCH}


def worker_counts(most: int | None) -> list[int]:
    """Powers of two and this rank's share of the cores, up to `most`."""
    cores = _core_share()
    top = max(MOST_WORKERS // local_ranks(), 2 * cores)
    if most:
        top = min(top, most)
    return sorted(count for count in {0, cores, *(2**power for power in range(12))} if count <= top)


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
        is_rough=timing.is_rough,
        extras={"startup_seconds": timing.startup_seconds},
    )
