"""The search's decisions, on a plan whose speeds are given."""

import dataclasses

import pytest

from dsexplore.search.comparison import Comparison, Difference
from dsexplore.search.search import Plan, search


class NoisyDisk(Plan):
    """Each step is a stage of its own, and has the speed that its settings name."""

    step_gain = 1.25

    def __init__(self, speeds):
        self.speeds, self.payload = speeds, {}
        self.baseline = self.smallest = {"speed": 100}

    def stages(self):
        return [lambda _, speed=speed: [[{"speed": speed}]] for speed in self.speeds]

    def code(self, settings):
        return f"SPEED = {settings['speed']}"

    @staticmethod
    def drive(payload, least_seconds, most_seconds):
        from dsexplore.measure.runner import trial_module

        return trial_module().SPEED

    def compare(self, observe, settings):
        is_wrong = settings["speed"] % 2
        return Comparison("all", Difference("values", "they are odd") if is_wrong else None)

    def judge(self, trial, outcome):
        return dataclasses.replace(trial, rows_per_second=outcome.value)


@pytest.mark.parametrize(("speeds", "best"), [([108], 100), ([120], 120), ([120, 140], 120), ([120, 160], 160)])
def test_a_gain_that_can_be_confirmed_is_enough_to_leave_the_baseline(speeds, best):
    assert search(NoisyDisk(speeds), "1GB", seconds=120).best.settings == {"speed": best}


@pytest.mark.parametrize(("speeds", "best"), [([201], 100), ([201, 160], 160), ([160, 301], 160)])
def test_settings_that_give_other_data_never_win(speeds, best):
    tuning = search(NoisyDisk(speeds), "1GB", seconds=120)
    (wrong,) = tuning.trials.index[tuning.trials["speed"] % 2 == 1]
    assert tuning.best.settings == {"speed": best} and tuning.trials["status"][wrong] == "rejected"
    assert "they are odd" in tuning.findings[0].message and "SPEED" not in tuning.to_code(wrong)


def test_a_trial_says_which_exception_ended_it():
    class Unsent(NoisyDisk):
        @staticmethod
        def drive(payload, least_seconds, most_seconds):
            from multiprocessing.reduction import ForkingPickler

            ForkingPickler.dumps(row for row in ())

    trial = search(Unsent([]), "1GB", seconds=120).baseline
    assert (trial.status, trial.raised.type_name, trial.raised.while_pickling) == ("failed", "TypeError", True)
    assert trial.reason.startswith("TypeError: cannot pickle")
