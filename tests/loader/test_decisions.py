"""The real search and plan, on a clock and with runs that follow a script, so that noise is ours to choose."""

from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader

from dsexplore.base.units import GIB
from dsexplore.loader.epochs import Shape, Stopwatch, Timing
from dsexplore.loader.tuning.tuner import LoaderPlan
from dsexplore.search.comparison import Comparison
from dsexplore.search.raised import Raised
from dsexplore.search.result import Trial
from tests.loader.speeds import WorkersBench
from tests.search.given import Answer
from tests.support import MIB, codes


class SameData(LoaderPlan):
    """Every setting gives the user's data, which takes one run to find out."""

    def study(self, observe, seconds):
        pass

    def compare(self, observe, settings):
        return observe(Comparison, settings)


def scripted(rate, batch_bytes=0, comparing=(), budget_bytes=GIB, seconds=60):
    """`rate(workers, run)` is the speed of each run with so many workers. Gives the tuning and the time that it took."""
    runs = Counter()
    durations = iter(comparing)

    def answer(settings, function, **_):
        if function is Comparison:
            return Answer(Comparison("all"), seconds=next(durations, 0))
        workers = settings["num_workers"]
        runs[workers] += 1
        return Answer(Timing(rate(workers, runs[workers]), batch_bytes, 0, True))

    bench = WorkersBench(answer)
    tuning = bench.tune(SameData(DataLoader(range(1000)), None, None), budget_bytes=budget_bytes, seconds=seconds)
    return tuning, bench.now()


def test_a_lucky_run_does_not_win():
    tuning, _ = scripted(lambda workers, run: 130 if (workers, run) == (2, 1) else 100)
    assert tuning.best is tuning.baseline and "confirm" in set(tuning.trials["stage"])


def test_an_unlucky_run_does_not_lose():
    tuning, _ = scripted(lambda workers, run: 140 if workers > 2 and run != 2 else 100)
    assert tuning.edit == "num_workers=4" and tuning.best.rows_per_second == 140


def test_the_budget_allows_for_a_full_queue():
    tuning, _ = scripted(lambda workers, _: 1 + workers, batch_bytes=10 * MIB, budget_bytes=200 * MIB)
    assert tuning.best.settings["num_workers"] == 8 and tuning.best.peak_bytes == 170 * MIB


@pytest.mark.parametrize("seconds", [3, 5, 8])
def test_seconds_bound_the_search(seconds):
    tuning, elapsed = scripted(lambda workers, _: 1 + workers, seconds=seconds)
    assert elapsed <= seconds and "out-of-time" in codes(tuning) and tuning.best.settings["num_workers"] >= 2
    assert tuning.best.stage == "confirm" or "unconfirmed" in codes(tuning)


def test_a_leader_that_was_not_compared_in_time_is_not_offered():
    tuning, _ = scripted(lambda workers, _: 1 + workers, comparing=(1, 99), seconds=16)
    assert tuning.trials["num_workers"].max() > 2 and tuning.edit == "num_workers=2" and "not-compared" in codes(tuning)
    assert "not compared" in tuning.to_code(int(tuning.trials["num_workers"].idxmax()))


@pytest.mark.parametrize("has_gpu", [False, True])
def test_pinning_is_tried_only_with_a_gpu(monkeypatch, has_gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    tuning, _ = scripted(lambda *_: 1)
    assert tuning.trials["pin_memory"].any() == has_gpu


@pytest.mark.parametrize(
    ("raised", "expected"), [(Raised("TypeError", while_pickling=True), ["spawn-unsafe"]), (Raised("OSError"), [])]
)
def test_a_failure_to_pickle_is_known_by_the_exception_and_not_by_its_words(raised, expected):
    plan = LoaderPlan(DataLoader(range(9), num_workers=1, multiprocessing_context="spawn"), None, None)
    trial = Trial(plan.baseline, 0, 0, "", "failed", "there is no pickles.csv", raised=raised)
    assert [finding.code for finding in plan.findings([trial])] == expected


class Paced:
    """A loader with a clock of its own. Its workers take 2 s to start, and each batch of 4 rows takes 0.1 s."""

    batch_size = 4

    def __init__(self, batches, keeps_workers):
        self.batches = batches
        self.keeps_workers = keeps_workers
        self.seconds = 0.0

    def __iter__(self):
        if not (self.keeps_workers and self.seconds):
            self.seconds += 2
        return self._epoch()

    def _epoch(self):
        for _ in range(self.batches):
            self.seconds += 0.1
            yield b"rows"


@pytest.mark.parametrize(("keeps_workers", "starts"), [(False, 3), (True, 1)])
@pytest.mark.parametrize(("batches", "is_whole"), [(10, True), (1000, False)])
def test_a_rate_stands_for_three_epochs_with_their_start_ups(batches, is_whole, keeps_workers, starts):
    loader = Paced(batches, keeps_workers)
    shape = Shape(2, keeps_workers, batches)
    timing = Stopwatch(loader, shape, None, least_seconds=1, most_seconds=9, clock=lambda: loader.seconds).timing()
    assert timing.rows_per_second == pytest.approx(3 * 4 * batches / (2 * starts + 3 * 0.1 * batches))
    assert timing.whole == is_whole and timing.startup_seconds == pytest.approx(2.1) and loader.seconds < 4
