import dataclasses
from contextlib import nullcontext

import pytest

from dsexplore.builds.tuning import _internals, map_plan, search
from dsexplore.builds.tuning.map_plan import MapPlan
from dsexplore.builds.tuning.writer import WriterPlan
from dsexplore.measure.runner import Runner
from dsexplore.measure.shipping import ship


@pytest.fixture
def no_lock_beside_the_tests():
    """For tests that make a builder themselves."""
    with _internals.no_lock_beside_the_source():
        yield


@pytest.fixture
def any_machine(monkeypatch):
    """Real runs that end with their work and not with the clock, and in which workers never pay."""

    def given_speed(plan, trial, outcome):
        assert outcome.value > 0
        return judge(plan, trial, dataclasses.replace(outcome, value=100 / (trial.settings["num_proc"] or 1)))

    judge = MapPlan.judge
    monkeypatch.setattr(MapPlan, "judge", given_speed)
    monkeypatch.setattr(search, "MOST_SURVEY_SECONDS", 60)
    monkeypatch.setattr(map_plan, "MOST_PART_SECONDS", 60)


@pytest.fixture(scope="module")
def _runner():
    with Runner({}, [*MapPlan.preload, *WriterPlan.preload]) as runner:
        yield runner


@pytest.fixture
def one_runner(_runner, monkeypatch):
    """Gives a runner for a payload, also to every search. One serves a whole file, as each imports datasets anew."""

    def runner_for(payload):
        ship(payload, _runner.scratch / "payload")
        return _runner

    monkeypatch.setattr("dsexplore.search.search.Runner", lambda payload, _: nullcontext(runner_for(payload)))
    return runner_for
