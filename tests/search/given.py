"""A bench whose clock and measurements are given, so that a tuner's decisions rest on no process and no machine."""

from types import SimpleNamespace
from typing import NamedTuple

from dsexplore.base.units import GIB
from dsexplore.measure.runner import Outcome
from dsexplore.search.search import Search
from dsexplore.search.trials import TrialRunner


class Answer(NamedTuple):
    """How one run goes, if the search lets it come to its end."""

    value: object = None
    seconds: float = 1.0
    peak_bytes: int = 0
    status: str = "ok"


class GivenBench:
    """`answer(settings, function, **arguments)` gives the `Answer` of each run. `runs` has what was asked for."""

    def __init__(self, answer):
        self.answer = answer
        self.clock = 0.0
        self.runs = []

    def now(self):
        return self.clock

    def start(self, seconds):
        pass

    def preload(self, libraries):
        pass

    def run(self, trial, function, arguments, seconds, budget_bytes):
        self.runs.append(SimpleNamespace(settings=trial.settings, function=function, arguments=arguments))
        answer = self.answer(trial.settings, function, **arguments)
        self.clock += min(answer.seconds, seconds)
        status = answer.status
        if answer.seconds > seconds:
            status = "timed out"
        elif answer.peak_bytes > budget_bytes:
            status = "over budget"
        readings = [SimpleNamespace(memory_bytes=answer.peak_bytes)]
        if status == "ok":
            return Outcome(status, value=answer.value, readings=readings)
        return Outcome(status, reason=status, readings=readings)

    def tune(self, plan, kind=Search, budget_bytes=GIB, seconds=120):
        return kind(plan, TrialRunner(plan, self, budget_bytes, seconds, began=self.clock)).run()
