"""A search: the plan that a tuner supplies, and the strategy that climbs each of its settings while that pays."""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Protocol

from dsexplore.base import codes
from dsexplore.base.units import format_bytes, require_positive
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.runner import Outcome, Runner
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.report.results import remember
from dsexplore.search.aliases import ChildFunction, Payload
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial, TrialStage, Tuning, as_arguments
from dsexplore.search.trials import HANG_SECONDS, SHORTEST_SECONDS, ChildBench, OutOfTime, OwnFailure, TrialRunner
from dsexplore.search.verifier import Verifier

STEP_GAIN = 1.05  # a step has to gain this much to be kept
WIN_GAIN = 1.10  # and the winner this much in fresh runs, as short runs differ by 10 to 20%
CLEAR_GAIN = 1.5  # beyond any noise, so one fresh pair settles it
CONFIRM_ROUNDS = 3
NEAR_MISS = 0.85  # a step that loses by less may be noise, so the ladder gets one step more
SCREEN_SECONDS = 1.0  # the least that a step is measured for
CONFIRM_SECONDS = 1.5  # and the winner, in its fresh runs
MORE_SECONDS_FIX = "Run it again, with a larger seconds=."

Ladder = Sequence[Settings]
Stage = Callable[[Settings], Iterable[Ladder]]


class Observe(Protocol):
    """Calls `function(payload, **arguments)` in a child, where `trial_module()` is the code for `settings`.

    It returns what the function does, and raises `CannotCompare` if that does not get through.
    """

    def __call__(self, function: ChildFunction, settings: Settings | None = None, **arguments: Any) -> Any: ...


class Plan:
    """What a tuner supplies: a recipe, its candidates, a way to drive it, and a way to compare its data."""

    recipe: ClassVar[str]
    preload: Sequence[str] = ()
    result_type: ClassVar[type[Tuning]] = Tuning
    payload: Payload
    baseline: Settings
    smallest: Settings  # where to start again if the baseline does not pass
    constants: Settings  # of the recipe, and the same in every trial
    step_gain = STEP_GAIN
    exports_baseline = False  # where the user has no code yet, the baseline is an export too, and is compared
    arguments: Mapping[str, object] = MappingProxyType({})  # further ones of `drive`

    def stages(self) -> Sequence[Stage]:
        """Each gives ladders that start beside the best settings so far. A ladder is climbed until a step loses."""
        return []

    @staticmethod
    def drive(payload: Payload, least_seconds: float, most_seconds: float) -> object:
        """In the child: run `trial_module()` for a while, and return what `judge` needs."""
        raise NotImplementedError

    def drive_arguments(self, limit_seconds: float) -> Mapping[str, object]:
        """The further arguments of `drive`, for a run that is stopped after so long."""
        return self.arguments

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        """The trial with its figures, from a run that finished."""
        return trial

    def foreseen(self, trial: Trial) -> Trial:
        """The trial with the peak of the whole job, if memory keeps growing as any trial has shown."""
        return trial

    def study(self, observe: Observe, seconds: float) -> None:
        """Watch the user's own code, once the baseline has been timed. `seconds` is that of the whole search."""

    def needs_comparing(self, settings: Settings) -> bool:
        """False where these settings are known to give the user's data."""
        return True

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        """Hold the data of these settings against the user's own, by `comparison.compare`."""
        raise NotImplementedError

    def code(self, settings: Settings) -> str:
        """The module that a trial runs."""
        return render(self.recipe, {**self.constants, **settings})

    def details(self, best: Trial) -> dict[str, Any]:
        """The fields that `result_type` has beyond those of every tuning."""
        return {}

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        """What this tuner has to say beyond the search's own findings."""
        return []


class Strategy(ABC):
    """Decides which trials to run, and which of them is best. Strategies that work together share a `verifier`."""

    def __init__(self, plan: Plan, runner: TrialRunner, verifier: Verifier | None = None) -> None:
        self.plan = plan
        self.runner = runner
        self.verifier = verifier or Verifier(plan, runner)
        self.findings = runner.findings

    @abstractmethod
    def explore(self) -> None:
        """Try settings, until there are no more or the time ends."""

    @abstractmethod
    def confirm(self) -> None:
        """Make sure of the best of them, in the time that `explore` has kept back."""

    @abstractmethod
    def result(self) -> Tuning:
        """From what has been measured, wherever the search ended."""

    def run(self) -> Tuning:
        self.runner.run_phases(self.explore, self.confirm)
        return self.result()


class Search(Strategy):
    """Climbs for speed: each setting while that pays. The winner's data is compared, and fresh runs confirm it."""

    def __init__(self, plan: Plan, runner: TrialRunner, verifier: Verifier | None = None) -> None:
        super().__init__(plan, runner, verifier)
        self.baseline = runner.unrun(plan.baseline, "baseline")
        self.leader = self.baseline
        self.is_confirmed = False
        self.longest_seconds = 0.0  # of the runs that finished

    def start_from(self, baseline: Trial) -> None:
        self.baseline = baseline
        self.leader = baseline

    @property
    def has_challenger(self) -> bool:
        """Whether other settings than those of the baseline lead."""
        return self.leader is not self.baseline

    def measure(self, settings: Settings, stage: TrialStage) -> Trial:
        """Time these settings, and record the trial."""
        with self.runner.keeping_back(self._confirming_seconds() if stage == "search" else 0):
            trial = self._within_budget(self._time(settings, stage))
        if stage == "baseline":
            self.start_from(trial)
        self.runner.record(trial)
        return trial

    def _confirming_seconds(self) -> float:
        if not self.has_challenger or not self.baseline.ok:
            return 0
        fresh_pair = 2 * (self.longest_seconds + CONFIRM_SECONDS - SCREEN_SECONDS)
        return min(fresh_pair + 2 * self.verifier.latest_seconds, self.runner.seconds / 2.5)

    def _time(self, settings: Settings, stage: TrialStage) -> Trial:
        runner = self.runner
        began = runner.bench.now()
        left = runner.left_seconds
        # A run that is cut much shorter than the others would not compare with them.
        if runner.trials and left < max(SHORTEST_SECONDS, self.longest_seconds):
            raise OutOfTime
        # One hang must leave time for the others.
        share = runner.seconds / (2 if stage == "baseline" else 6)
        hang_seconds = max(HANG_SECONDS, share, 2 * self.longest_seconds)
        limit = min(left, hang_seconds)
        try:
            trial, outcome = runner.run(settings, stage, self.plan.drive, self._drive_arguments(stage, limit), limit)
        except OwnFailure as failure:
            return failure.trial
        if trial.status == "timed out" and runner.trials and left < hang_seconds:
            raise OutOfTime  # the search ended, which says nothing of these settings
        if not trial.ok:
            return trial
        self.longest_seconds = max(self.longest_seconds, runner.bench.now() - began)
        return self.plan.judge(trial, outcome)

    def _drive_arguments(self, stage: TrialStage, limit_seconds: float) -> dict[str, object]:
        seconds = self.runner.seconds
        within_limit = max(0.6 * limit_seconds, min(self.longest_seconds, limit_seconds - 1))
        most = min(within_limit, max(SHORTEST_SECONDS, seconds / 12))
        least = min(most, seconds / 30, CONFIRM_SECONDS if stage == "confirm" else SCREEN_SECONDS)
        return {"least_seconds": least, "most_seconds": most, **self.plan.drive_arguments(limit_seconds)}

    def _within_budget(self, trial: Trial) -> Trial:
        """A plan may foresee a higher peak than its short run reached.

        Growth may be a cache that ends. So it rules out only settings that break a budget which the baseline keeps.
        """
        budget = self.runner.budget_bytes
        baseline_fits = self.baseline.ok and self.plan.foreseen(self.baseline).peak_bytes <= budget
        peak_bytes = self.plan.foreseen(trial).peak_bytes if baseline_fits else trial.peak_bytes
        if not trial.ok or peak_bytes <= budget:
            return trial
        reason = f"would reach {format_bytes(peak_bytes)}, over the budget of {format_bytes(budget)}"
        return dataclasses.replace(trial, status="over budget", reason=reason)

    def explore(self) -> None:
        plan = self.plan
        self.measure(plan.baseline, "baseline")
        if self.baseline.is_own_failure:
            return
        if plan.exports_baseline and self.baseline.ok and not self.verifier.passes(self.baseline.settings):
            self.start_from(self.runner.trials[0])  # as it now stands, rejected
            return
        plan.study(self.verifier.observe, self.runner.seconds)
        if not self.leader.ok and plan.smallest != plan.baseline:
            self.leader = self.measure(plan.smallest, "search")
        if self.leader.status == "over budget":
            return
        for stage in plan.stages():
            self.climb_stage(stage)

    def climb_stage(self, stage: Stage) -> None:
        """Its ladders in turn, until one of them gains."""
        start = self.leader
        for ladder in stage(start.settings):
            self._climb(ladder)
            if self.leader is not start:
                return

    def _climb(self, ladder: Ladder) -> None:
        may_miss = True
        for settings in ladder:
            known = next((trial for trial in self.runner.trials if trial.settings == settings), None)
            trial = known or self.measure(settings, "search")
            if not trial.ok:
                return
            gain = _rate(trial) / _rate(self.leader) if self.leader.ok else math.inf
            has_gained = gain >= self._needed_gain()
            if has_gained:
                # The first step away is compared at once: what spoils its data mostly spoils that of the next too.
                if not self.has_challenger and not self.verifier.passes(settings):
                    return
                self.leader = trial
            elif gain < NEAR_MISS or not may_miss:
                return
            may_miss = has_gained

    def _needed_gain(self) -> float:
        """A step away from the baseline is judged again by fresh runs, so it needs no margin beyond theirs."""
        return self.plan.step_gain if self.has_challenger else min(self.plan.step_gain, WIN_GAIN)

    def confirm(self) -> None:
        while self.has_challenger and self.leader.ok:
            if self.verifier.passes(self.leader.settings) and self._race(self.leader.settings):
                return
            self.fall_back()

    def _race(self, challenger: Settings) -> bool:
        """Fresh runs in turns, as the challenger led partly by luck. False if one of its runs does not pass."""
        its_runs: list[Trial] = []
        baseline_runs: list[Trial] = []
        for _ in range(CONFIRM_ROUNDS):
            its_runs.append(self.measure(challenger, "confirm"))
            if not its_runs[-1].ok:
                return False
            if self.baseline.ok and (again := self.measure(self.baseline.settings, "confirm")).ok:
                baseline_runs.append(again)
            self.is_confirmed = True
            self.leader = _middle(its_runs)
            if not baseline_runs:
                break
            self.baseline = _middle(baseline_runs)
            gains = sorted(_rate(its) / _rate(own) for its, own in zip(its_runs, baseline_runs, strict=False))
            if gains[(len(gains) - 1) // 2] < WIN_GAIN or _rate(self.leader) <= _rate(self.baseline):
                self.leader = self.baseline
            if _is_settled(gains):
                break
        return True

    def fall_back(self, only_compared: bool = False) -> None:
        """To the fastest settings that have never failed."""
        failed = [trial.settings for trial in self.runner.trials if not trial.ok]
        sound = [trial for trial in self.runner.trials if trial.settings not in failed]
        if only_compared:
            sound = [trial for trial in sound if self.verifier.has_passed(trial.settings)]
        fastest = max(sound, key=_rate, default=self.baseline)
        self.is_confirmed = False
        self.leader = self.baseline if fastest.settings == self.baseline.settings else fastest

    def _drop_uncompared(self) -> None:
        """The time, or an interrupt, may end the search before its leader's data has been compared."""
        leader = self.leader
        is_export = self.has_challenger or self.plan.exports_baseline
        if not is_export or not leader.ok or self.verifier.has_passed(leader.settings):
            return
        reason = "the search ended before its data was compared with your own"
        message = f"{as_arguments(leader.settings)} was the fastest, but its code is not offered: {reason}."
        self.findings.append(Finding.of(codes.NOT_COMPARED, message, MORE_SECONDS_FIX))
        if leader is self.baseline:
            self.baseline = dataclasses.replace(leader, status="timed out", reason=reason)
        self.fall_back(only_compared=True)

    def _drop_unconfirmed(self) -> None:
        """Without a fresh run, only a clear gain is believed."""
        if not self.leader.ok or not self.has_challenger or self.is_confirmed:
            return
        message = f"{as_arguments(self.leader.settings)} was the fastest, but no second run has confirmed that."
        self.findings.append(Finding.of(codes.UNCONFIRMED, message, MORE_SECONDS_FIX))
        if self.baseline.ok and _rate(self.leader) < CLEAR_GAIN * _rate(self.baseline):
            self.leader = self.baseline

    def _explain_failures(self) -> None:
        leader = self.leader
        baseline = self.baseline
        if baseline.is_own_failure:
            return
        if leader.status == "over budget":
            message = f"Even the smallest settings do not fit: {leader.reason}."
            fix = "Raise memory_budget=, or have the job hold less: smaller batches, or data that stays on disk."
            self.findings.append(Finding.of(codes.OVER_BUDGET, message, fix))
        elif leader.status in ("failed", "timed out"):
            self.leader = baseline
            message = f"The current settings could not be measured: {baseline.reason}."
            self.findings.append(Finding.of(codes.NO_TRIAL_FINISHED, message, unfinished_fix(baseline)))
        elif leader.ok and not baseline.ok and baseline.status != "interrupted":
            message = f"The current settings did not pass: {baseline.reason}."
            self.findings.append(Finding.of(codes.BASELINE_FAILED, message, "Make the edit below."))

    def result(self) -> Tuning:
        self._drop_uncompared()
        self._drop_unconfirmed()
        self._explain_failures()
        measured = self.runner.trials or [self.baseline]
        foreseen = {id(trial): self.plan.foreseen(trial) for trial in (*measured, self.baseline, self.leader)}
        runs = tuple(foreseen[id(trial)] for trial in measured)
        return self.plan.result_type(
            runs,
            foreseen[id(self.baseline)],
            foreseen[id(self.leader)],
            self.runner.budget_bytes,
            [*self.plan.findings(runs), *self.findings],
            comparisons=self.verifier.compared,
            **self.plan.details(self.leader),
        )


def unfinished_fix(trial: Trial) -> str:
    """What to do about a trial of the user's own settings that failed or timed out."""
    return "Pass a larger seconds=." if trial.status == "timed out" else "Run it in a plain loop for the traceback."


def _rate(trial: Trial) -> float:
    return trial.rows_per_second


def _middle(trials: list[Trial]) -> Trial:
    return sorted(trials, key=_rate)[(len(trials) - 1) // 2]


def _is_settled(gains: Sequence[float]) -> bool:
    """One noisy round settles nothing, and two that agree do."""
    if min(gains) >= CLEAR_GAIN:
        return True
    return len(gains) > 1 and (min(gains) >= WIN_GAIN * STEP_GAIN or max(gains) < WIN_GAIN)


def search(
    plan: Plan,
    memory_budget: int | str | None,
    seconds: float,
    began: float | None = None,
    kind: type[Strategy] = Search,
) -> Tuning:
    """Run a plan within the budget and the time, which counts from `began` if making the plan took some."""
    require_positive(seconds, "seconds")
    if began is None:
        began = time.monotonic()
    budget = budget_bytes(memory_budget)
    with Runner(plan.payload, plan.preload) as children:
        runner = TrialRunner(plan, ChildBench(children), budget, seconds, began)
        return remember(kind(plan, runner).run())
