"""From a short trial to the whole job: slow starts, leaks, and the other ranks on the machine."""

import os
import time

import pytest
from torch.utils.data import DataLoader

from dsexplore.base.units import GIB, KIB
from dsexplore.loader.epochs import Shape, Stopwatch, Timing
from dsexplore.loader.tuning import workers as workers_module
from dsexplore.loader.tuning.notes import Note
from dsexplore.loader.tuning.tuner import LoaderPlan
from dsexplore.loader.tuning.workers import own_cores, worker_counts
from dsexplore.measure.runner import Runner
from dsexplore.search.comparison import Comparison
from tests.loader.speeds import WorkersBench
from tests.loader.test_decisions import SameData
from tests.search.given import Answer
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack

PACE = 0.016


class Stalling:
    """A loader with a clock of its own. `stalls(epoch, batch)` is what a batch of 8 rows takes beyond the pace."""

    batch_size = 8

    def __init__(self, batches, stalls):
        self.batches = batches
        self.stalls = stalls
        self.seconds = 0.0
        self.epochs = 0

    def __iter__(self):
        epoch = self.epochs
        self.epochs += 1
        for batch in range(self.batches):
            self.seconds += PACE + self.stalls(epoch, batch)
            yield b"rows"

    def timed(self, workers=0, limit_seconds=30):
        shape = Shape(workers, bool(workers), self.batches)
        return Stopwatch(self, shape, None, 1, 5, lambda: self.seconds, limit_seconds=limit_seconds).timing()

    def true_rate(self):
        plain = Stalling(self.batches, self.stalls)
        return sum(plain.batch_size for _ in range(3) for _ in plain) / plain.seconds


STALLS = {
    "none": lambda epoch, batch: 0,
    "once, at the start": lambda epoch, batch: 3 * (epoch == batch == 0),
    "once, and longer than a trial": lambda epoch, batch: 9 * (epoch == batch == 0),
    "once, at the second batch": lambda epoch, batch: 6 * ((epoch, batch) == (0, 1)),
    "once, at a later batch": lambda epoch, batch: 3 * ((epoch, batch) == (0, 20)),
    "at the start of each epoch": lambda epoch, batch: 3 * (batch == 0),
    "at each shard": lambda epoch, batch: 0.5 * (batch % 30 == 29),
    "at each batch": lambda epoch, batch: 6,
}


@pytest.mark.parametrize("stalls", STALLS)
@pytest.mark.parametrize("batches", [64, 6400])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_wait_counts_as_often_as_the_job_has_it(workers, batches, stalls):
    loader = Stalling(batches, STALLS[stalls])
    timing = loader.timed(workers)
    assert timing.rows_per_second == pytest.approx(loader.true_rate(), rel=0.1)
    assert not timing.is_rough and loader.seconds < 20


@pytest.mark.parametrize("stalls", ["once, and longer than a trial", "at each batch"])
def test_a_trial_with_no_room_for_a_second_batch_says_so(stalls):
    loader = Stalling(640, STALLS[stalls])
    timing = loader.timed(limit_seconds=10)
    assert timing.is_rough and loader.seconds < 10

    def answer(settings, function, **_):
        if function is Comparison:
            return Answer(Comparison("all"))
        return Answer(Timing(500, 0, 0, True) if settings["num_workers"] else timing)

    assert "too short to tell a slow start" in tuned(answer).verdict


def tuned(answer, **settings):
    return WorkersBench(answer).tune(SameData(DataLoader(range(20_000), 4, **settings), None, [0, 2]))


@pytest.mark.parametrize(("epoch_seconds", "edit"), [(2, "num_workers=2, persistent_workers=True"), (5, "")])
def test_workers_that_lose_only_by_their_start_are_tried_as_persistent(epoch_seconds, edit):
    def answer(settings, function, **_):
        if function is Comparison:
            return Answer(Comparison("all"))
        start = 3 if settings["num_workers"] else 0
        first = start + (epoch_seconds if settings["num_workers"] else 4)
        later = first - start * settings["persistent_workers"]
        return Answer(Timing(1000 / (first + 2 * later), 0, start, True, 4, 50, first, later))

    tuning = tuned(answer)
    assert tuning.edit == edit and tuning.trials["persistent_workers"].any() == bool(edit)


def test_a_trial_that_saw_only_its_start_has_not_lost():
    def answer(settings, function, **_):
        return Answer(Timing(8, 0, 2, False, is_rough=True) if settings["num_workers"] else Timing(500, 0, 0, True))

    assert tuned(answer).verdict.startswith("Not checked: a trial was too short")


def leaking(bytes_per_batch, batches_without_workers=200):
    """Kept workers are fastest. Each trial sees 200 batches of the 5,000 in an epoch."""

    def answer(settings, function, **_):
        if function is Comparison:
            return Answer(Comparison("all"))
        numbers = []
        for batch in range(200 if settings["num_workers"] else batches_without_workers):
            kept = batch * bytes_per_batch
            numbers += Note(batch, 0, kept, 0, kept, 0) if settings["num_workers"] else Note(batch, kept, 0, 0, 0, 0)
        rate = 100 * (1 + settings["num_workers"]) * (1 + settings["persistent_workers"])
        return Answer(Timing(rate, 0, 0, False, 4, 5000, memory=numbers))

    return answer


def test_no_growth_adds_nothing_to_the_peak():
    tuning = tuned(leaking(0), num_workers=2, persistent_workers=True)
    assert tuning.verdict.startswith("Keep the current") and tuning.best.peak_bytes == 0 and not tuning.findings


def test_a_leak_that_breaks_the_budget_is_not_told_to_stay():
    tuning = tuned(leaking(4 * 864 * KIB), num_workers=2, persistent_workers=True)
    assert tuning.best.peak_bytes == (3 * 5000 - 200) * 4 * 864 * KIB and tuning.best is tuning.baseline
    assert "Keep" not in tuning.verdict and "breaks the budget of 1.0 GiB" in tuning.verdict
    assert "allow for 3 epochs" in finding(tuning, "memory-growth").message
    assert "3.4 MiB a batch, mostly in the workers" in finding(tuning, "memory-growth").message


def test_workers_are_not_kept_where_only_their_restart_fits_the_budget():
    tuning = tuned(leaking(160 * KIB), num_workers=2)
    assert tuning.best is tuning.baseline and tuning.best.peak_bytes == 4800 * 160 * KIB < GIB
    assert set(tuning.trials.query("persistent_workers")["status"]) == {"over budget"}


def test_a_trial_that_was_too_short_to_show_the_leak_has_it_too():
    tuning = tuned(leaking(MIB, batches_without_workers=5))
    assert tuning.baseline.peak_bytes == (3 * 5000 - 5) * MIB and "memory-growth" in codes(tuning)


@pytest.mark.parametrize(("ranks", "share", "most"), [("1", 24, 64), ("2", 12, 32), ("8", 3, 8)])
def test_ranks_on_one_machine_share_its_cores(monkeypatch, ranks, share, most):
    monkeypatch.setattr(workers_module, "core_count", lambda: 24)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(24)), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert share in worker_counts(None) and max(worker_counts(None)) == most
    assert own_cores() == ([] if ranks == "1" else list(range(share, 2 * share)))


class Rows:
    def __len__(self):
        return 64


def one_trial(loader):
    plan = LoaderPlan(loader, None, None)
    arguments = {"least_seconds": 0, "most_seconds": 60, **plan.drive_arguments(120)}
    with Runner(plan.payload, plan.preload) as runner:
        return runner.run(plan.drive, code=plan.code(plan.baseline), seconds=120, budget_bytes=4 * GIB, **arguments)


@slow
@linux_only
def test_a_trial_runs_on_the_cores_of_its_rank(monkeypatch):
    class OneCore(Rows):
        def __getitem__(self, index):
            assert len(os.sched_getaffinity(0)) == 1
            return index

    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(os.cpu_count()))
    outcome = one_trial(DataLoader(OneCore()))
    assert outcome.status == "ok", outcome.reason


@slow
def test_a_slow_first_sample_counts_in_the_first_epoch_alone():
    class Lazy(Rows):
        is_ready = False

        def __getitem__(self, index):
            clock = time.perf_counter
            if not self.is_ready:  # an hour passes, in the trial's process
                time.perf_counter = lambda: clock() + 3600
                self.is_ready = True
            return index

    timing = one_trial(DataLoader(Lazy(), 8)).value
    assert timing.first_epoch_seconds > 3600 and timing.later_epoch_seconds < 120


SCRIPT = """
import multiprocessing
import torch
import dsexplore as dx


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index * index


if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    loader = torch.utils.data.DataLoader(Squares(), 4, num_workers=1, persistent_workers=True)
    from dsexplore.loader.tuning.tuner import LoaderPlan

    LoaderPlan.stages = lambda plan: []
    LoaderPlan.study = lambda *_: None
    tuning = dx.tune(loader, seconds=200)
    print(tuning.baseline.status, [finding.message for finding in tuning.findings])
"""


@slow
@stack
@linux_only
def test_a_script_can_tune_its_own_class_where_workers_are_not_forked(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    assert (
        run_python(f"import subprocess, sys; subprocess.run([sys.executable, {str(script)!r}], check=True)") == "ok []"
    )
