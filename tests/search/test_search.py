"""The trial runner and the climb, on figures that are given."""

import dataclasses
import itertools
import json

import pytest

import dsexplore as dx
from dsexplore.base.errors import NotCheckedError
from dsexplore.base.optional import private
from dsexplore.base.units import GIB
from dsexplore.measure.runner import trial_module
from dsexplore.search.comparison import Comparison, Difference
from dsexplore.search.raised import Guarded, Raised
from dsexplore.search.search import Plan, search
from tests.search.given import Answer, GivenBench
from tests.support import codes, finding, slow, stack


class NoisyDisk(Plan):
    """Each step is a stage of its own, and has the speed that its settings name."""

    step_gain = 1.25
    preload = (__name__,)

    def __init__(self, speeds):
        self.speeds = speeds
        self.payload = {}
        self.baseline = {"speed": 100}
        self.smallest = self.baseline

    def stages(self):
        return [lambda _, speed=speed: [[{"speed": speed}]] for speed in self.speeds]

    def code(self, settings):
        return f"SPEED = {settings['speed']}"

    @staticmethod
    def drive(payload, least_seconds, most_seconds):
        return trial_module().SPEED

    def compare(self, observe, settings):
        is_wrong = observe(self.drive, settings, least_seconds=0, most_seconds=0) % 2
        return Comparison("all", Difference("values", "they are odd") if is_wrong else None)

    def judge(self, trial, outcome):
        return dataclasses.replace(trial, rows_per_second=outcome.value)


def as_named(settings, function, **_):
    return Answer(settings["speed"])


def except_for(speed, answer):
    return GivenBench(lambda settings, *_, **__: answer if settings["speed"] == speed else Answer(settings["speed"]))


@pytest.mark.parametrize(("speeds", "best"), [([108], 100), ([120], 120), ([120, 140], 120), ([120, 160], 160)])
def test_a_gain_that_can_be_confirmed_is_enough_to_leave_the_baseline(speeds, best):
    assert GivenBench(as_named).tune(NoisyDisk(speeds)).best.settings == {"speed": best}


@pytest.mark.parametrize(("speeds", "best"), [([201], 100), ([201, 160], 160), ([160, 301], 160)])
def test_settings_that_give_other_data_never_win(speeds, best):
    tuning = GivenBench(as_named).tune(NoisyDisk(speeds))
    (wrong,) = tuning.trials.index[tuning.trials["speed"] % 2 == 1]
    assert tuning.best.settings == {"speed": best} and tuning.trials["status"][wrong] == "rejected"
    assert "they are odd" in tuning.findings[0].message and "SPEED" not in tuning.to_code(wrong)


def test_a_hang_leaves_time_for_the_others():
    bench = except_for(400, Answer(seconds=10_000))
    tuning = bench.tune(NoisyDisk([400, 200]), seconds=60)
    assert tuning.trials["status"][1] == "timed out" and tuning.edit == "speed=200"
    assert bench.clock < 30 and not tuning.findings


def test_a_step_over_the_budget_does_not_win():
    tuning = except_for(400, Answer(400, peak_bytes=2 * GIB)).tune(NoisyDisk([200, 400]))
    assert tuning.edit == "speed=200" and "over budget" in set(tuning.trials["status"])


def test_the_end_of_the_time_leaves_enough_to_confirm_the_leader():
    bench = GivenBench(as_named)
    tuning = bench.tune(NoisyDisk([100 * 2**step for step in range(1, 30)]), seconds=15)
    assert bench.clock <= 15 and codes(tuning) == ["out-of-time"] and tuning.best.stage == "confirm"


@pytest.mark.parametrize("run", range(7))
def test_an_interrupt_at_any_run_offers_only_what_was_compared(run):
    count = itertools.count()

    def answer(settings, function, **_):
        return Answer(settings["speed"], status="interrupted" if next(count) == run else "ok")

    bench = GivenBench(answer)
    tuning = bench.tune(NoisyDisk([200, 400]))
    assert len(bench.runs) == run + 1 and "interrupted" in codes(tuning)
    assert bool(tuning.edit) == bool(tuning.compared) == (run > 2)


def test_a_baseline_that_fails():
    bench = except_for(100, Answer(status="failed"))
    assert codes(bench.tune(NoisyDisk([]))) == ["no-trial-finished"]
    tuning = bench.tune(NoisyDisk([50]))
    assert tuning.edit == "speed=50" and "failed" in finding(tuning, "baseline-failed").message


def test_a_missing_private_name_is_no_fault_of_the_trial():
    def wrapping(payload):
        try:
            private(payload, "_gone")
        except Exception as error:
            raise RuntimeError("An error occurred in the dataset") from error

    with pytest.raises(NotCheckedError, match=r"could not be checked.*_gone"):
        except_for(100, Answer(Guarded(wrapping)({}))).tune(NoisyDisk([]))


def test_an_ordinary_exception_is_not_taken_for_one_of_pickling():
    tuning = except_for(100, Answer(Guarded(lambda payload: payload["pickle"])({}))).tune(NoisyDisk([]))
    assert tuning.baseline.raised == Raised("KeyError", while_pickling=False)
    assert json.loads(json.dumps(tuning.to_dict()))["baseline"]["raised"]["type_name"] == "KeyError"


def test_what_was_compared_stays_text_in_html():
    own = dx.Trial({"n": 1}, 1, 1000, "")
    best = dx.Trial({"n": 2}, 2, 1000, "")
    tuning = dx.Tuning((own, best), own, best, GIB, comparisons={"n=2": "of '<b>' only type"})
    assert ">It gave the same data as your own code: of &#39;&lt;b&gt;&#39; only type.</p>" in tuning._exhibit()


@slow
def test_trials_run_their_code_in_children():
    tuning = search(NoisyDisk([201, 160]), "1GB", seconds=240)
    assert tuning.best.rows_per_second == 160 and tuning.best.peak_bytes > 0 and codes(tuning) == ["other-data"]


@slow
@stack
def test_a_trial_says_which_exception_ended_it():
    class Unsent(NoisyDisk):
        @staticmethod
        def drive(payload, least_seconds, most_seconds):
            from multiprocessing.reduction import ForkingPickler

            ForkingPickler.dumps(row for row in ())

    trial = search(Unsent([]), "1GB", seconds=240).baseline
    assert trial.status == "failed" and trial.raised == Raised("TypeError", while_pickling=True)
    assert trial.reason.startswith("TypeError: cannot pickle")
