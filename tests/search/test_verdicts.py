"""A verdict claims no more than the search has measured."""

import itertools

import pytest
from torch.utils.data import DataLoader

from dsexplore.base.units import format_bytes
from dsexplore.measure import gate
from dsexplore.search.raised import Guarded
from tests.search.given import Answer, GivenBench
from tests.search.test_search import NoisyDisk, as_named, except_for
from tests.support import codes, finding, slow, stack


def test_a_search_that_came_to_its_end_says_to_keep_the_settings():
    assert GivenBench(as_named).tune(NoisyDisk([50])).verdict.startswith("Keep the current settings")


@pytest.mark.parametrize("speeds", [[760], [50, 50.5, 760]])
def test_a_search_that_ran_out_of_time_has_not_checked(speeds):
    verdict = GivenBench(as_named).tune(NoisyDisk(speeds), seconds=len(speeds) + 0.5).verdict
    assert verdict.startswith("Not checked: the time limit") and "100 rows a second" in verdict


@pytest.mark.parametrize("speed", [100, 760])
def test_a_search_that_was_stopped_early_has_not_checked(speed):
    tuning = except_for(speed, Answer(status="interrupted")).tune(NoisyDisk([760]))
    assert tuning.verdict.startswith("Not checked: the search was interrupted")


def test_a_search_whose_other_trials_all_timed_out_has_not_checked():
    tuning = except_for(760, Answer(seconds=10_000)).tune(NoisyDisk([760]))
    assert tuning.verdict.startswith("Not checked: the trials did not finish in time.")


def test_a_baseline_that_the_end_of_the_search_cut_short_is_neither_hung_nor_best():
    tuning = GivenBench(as_named).tune(NoisyDisk([760]), seconds=0.616)
    assert tuning._table().rows[0][3:] == ["baseline", "cut short, as the 616 ms ran out"]
    assert tuning.verdict.startswith("Not checked") and "seconds=" in finding(tuning, "no-trial-finished").fix


def test_a_baseline_that_timed_out_is_not_said_to_fail():
    tuning = except_for(100, Answer(seconds=10_000)).tune(NoisyDisk([760]))
    assert tuning.edit == "speed=760" and tuning.verdict.startswith("The gain is not known")
    assert "cut short" not in tuning.baseline.reason


@pytest.mark.parametrize(
    ("own_rates", "ending"), [([603, 391], "gave gains from 10.0 to 15.3×."), ([603, 590], "peak of 0 B.")]
)
def test_a_gain_amid_noise_carries_its_range(own_rates, ending):
    rates = itertools.cycle(own_rates)

    def answer(settings, function, **_):
        return Answer(next(rates) if settings["speed"] == 100 else 6000)

    tuning = GivenBench(answer).tune(NoisyDisk([6000]))
    assert tuning.verdict.endswith(ending) and tuning.gain_range == (6000 / 603, 6000 / own_rates[1])


def mistake_of_ours(payload):
    format_bytes(None)


@pytest.mark.parametrize("speed", [100, 760])
def test_our_own_exception_is_not_the_failure_of_the_settings(speed):
    tuning = except_for(speed, Answer(Guarded(mistake_of_ours)({}))).tune(NoisyDisk([760]))
    assert tuning.verdict.startswith("Not checked: in a trial, dsexplore failed in base/units.py, line")
    assert codes(tuning) == ["not-checked"] and "fault of dsexplore" in tuning.findings[0].fix


def test_our_own_exception_in_one_trial_leaves_the_others():
    tuning = except_for(760, Answer(Guarded(mistake_of_ours)({}))).tune(NoisyDisk([760, 300]))
    assert tuning.edit == "speed=300" and codes(tuning) == ["not-checked"]


def test_our_own_exception_in_a_comparison_does_not_send_the_user_to_their_code():
    def answer(settings, function, most_seconds, **_):
        return Answer(settings["speed"] if most_seconds else Guarded(mistake_of_ours)({}))

    tuning = GivenBench(answer).tune(NoisyDisk([760]))
    assert tuning.verdict.startswith("Not checked") and "fault of dsexplore" in finding(tuning, "not-compared").fix


def test_mistakes_of_the_user_are_theirs(tmp_path):
    def through_the_gate(payload):
        gate.Gate(tmp_path).call([].__getitem__, 3)

    for function in (through_the_gate, lambda payload: payload.rows, lambda: None):
        assert not Guarded(function)({}).raised.is_ours


@slow
@stack
@pytest.mark.parametrize(("collate_fn", "is_ours"), [(format_bytes, True), (dict, False)])
def test_an_exception_in_a_worker_is_told_by_its_own_frames(collate_fn, is_ours):
    failure = Guarded(lambda _: list(DataLoader([1], num_workers=1, collate_fn=collate_fn)))({})
    assert failure.raised.is_ours == is_ours == ("base/units.py" in failure.reason)
