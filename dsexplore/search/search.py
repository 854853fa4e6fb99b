"""The one search: climb each setting while that pays, compare the winner's data with the user's, and confirm it."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Protocol

from dsexplore.base import codes
from dsexplore.base.progress import progress
from dsexplore.base.secrets import redact
from dsexplore.base.units import format_bytes, format_seconds, require_positive
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.runner import Outcome, Runner
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.report.results import remember
from dsexplore.search.comparison import CannotCompare, Comparison
from dsexplore.search.raised import Failure, Guarded
from dsexplore.search.result import Settings, Trial, Tuning, as_arguments

STEP_GAIN = 1.05  # a step has to gain this much to be kept
WIN_GAIN = 1.10  # and the winner this much in fresh runs, as short runs differ by 10 to 20%
CLEAR_GAIN = 1.5  # beyond any noise, so one fresh pair settles it
CONFIRM_ROUNDS = 3
NEAR_MISS = 0.85  # a step that loses by less may be noise, so the ladder gets one step more
SHORTEST_SECONDS, SCREEN_SECONDS, CONFIRM_SECONDS = 0.5, 1.0, 1.5  # the least that a trial measures for
HANG_SECONDS = 5.0  # no trial is taken for hung sooner, unless the search's own time ends

Ladder = Sequence[Settings]
Stage = Callable[[Settings], Iterable[Ladder]]


class Observe(Protocol):
    """Calls `function(payload, **arguments)` in a child, where `trial_module()` is the code for `settings`.

    It returns what the function does, and raises `CannotCompare` if that does not get through.
    """

    def __call__(self, function: Callable[..., Any], settings: Settings | None = None, **arguments: Any) -> Any: ...


class Plan:
    """What a tuner supplies: a recipe, its candidates, a way to drive it, and a way to compare its data."""

    recipe: ClassVar[str]
    preload: Sequence[str] = ()
    result_type: ClassVar[type[Tuning]] = Tuning
    payload: dict[str, Any]  # the user's objects, which travel as arguments and never as code
    baseline: Settings
    smallest: Settings  # where to start again if the baseline does not pass
    constants: Settings  # of the recipe, and the same in every trial
    step_gain = STEP_GAIN
    exports_baseline = False  # where the user has no code yet, the baseline is an export too, and is compared
    arguments: Mapping[str, Any] = MappingProxyType({})  # further ones of `drive`

    def stages(self) -> Sequence[Stage]:
        """Each gives ladders that start beside the best settings so far. A ladder is climbed until a step loses."""
        return []

    @staticmethod
    def drive(payload: dict[str, Any], least_seconds: float, most_seconds: float) -> Any:
        """In the child: run `trial_module()` for a while, and return what `judge` needs."""
        raise NotImplementedError

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        """The trial with its figures, from a run that finished."""
        return trial

    def study(self, observe: Observe, seconds: float) -> None:
        """Watch the user's own code, once the baseline has been timed. `seconds` is that of the whole search."""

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


class OutOfTime(Exception):
    """Ends a phase of the search."""


class Search:
    """A tuner with another aim than speed overrides `explore` and `result`."""

    def __init__(self, plan: Plan, runner: Runner, budget: int, seconds: float, deadline: float, bar: Any) -> None:
        self.plan = plan
        self.runner = runner
        self.budget = budget
        self.bar = bar
        self.seconds = seconds
        self.deadline = deadline
        self.trials: list[Trial] = []
        self.longest = 0.0  # of the runs that finished
        self.findings: list[Finding] = []
        self.baseline = self.leader = self.unrun(plan.baseline, "baseline")
        self.confirmed = False
        self.compared: dict[str, str] = {}  # what was covered, for each of the settings that gave the user's data
        self.refused: dict[str, str] = {}  # the reason, for each of the settings that did not
        self.comparing_seconds = 0.0  # that the latest comparison took

    def unrun(self, settings: Settings, stage: str) -> Trial:
        return Trial(settings, math.nan, 0, self.plan.code(settings), "interrupted", "interrupted", stage)

    def measure(self, settings: Settings, stage: str) -> Trial:
        began = time.monotonic()
        left = self.deadline - began
        if stage == "search" and self.leader is not self.baseline and self.baseline.ok:
            confirming = 2 * (self.longest + CONFIRM_SECONDS - SCREEN_SECONDS)
            left -= min(confirming + 2 * self.comparing_seconds, self.seconds / 2.5)
        # A run that is cut much shorter than the others would not compare with them.
        if self.trials and left < max(SHORTEST_SECONDS, self.longest):
            raise OutOfTime
        # One hang must leave time for the others.
        limit = min(left, max(HANG_SECONDS, self.seconds / (2 if stage == "baseline" else 6), 2 * self.longest))
        most = min(max(0.6 * limit, min(self.longest, limit - 1)), max(SHORTEST_SECONDS, self.seconds / 12))
        least = min(most, self.seconds / 30, CONFIRM_SECONDS if stage == "confirm" else SCREEN_SECONDS)
        arguments = {"least_seconds": least, "most_seconds": most, **self.plan.arguments}
        trial, outcome = self.attempt(settings, stage, limit, self.plan.drive, **arguments)
        if outcome.status == "timed out" and limit == left and self.trials and limit < HANG_SECONDS:
            raise OutOfTime  # the search ended, which says nothing of these settings
        if trial.ok:
            trial = self.plan.judge(trial, outcome)
            self.longest = max(self.longest, time.monotonic() - began)
        return self.keep(trial)

    def attempt(
        self, settings: Settings, stage: str, seconds: float, drive: Callable[..., Any], **arguments: Any
    ) -> tuple[Trial, Outcome]:
        """Render the recipe and run it once, within the budget."""
        self.bar.set_postfix_str(as_arguments(settings), refresh=False)
        trial = self.unrun(settings, stage)
        outcome = self.runner.run(
            Guarded(drive), code=trial.code, seconds=seconds, budget_bytes=self.budget, **arguments
        )
        if isinstance(failure := outcome.value, Failure):
            outcome = dataclasses.replace(outcome, status="failed", value=None, reason=failure.reason)
            trial = dataclasses.replace(trial, raised=failure.raised)
        self.bar.update(min(self.seconds, round(self.seconds - self.deadline + time.monotonic())) - self.bar.n)
        reason = redact(outcome.reason, self.plan.payload.get("storage_options"))
        return dataclasses.replace(trial, status=outcome.status, reason=reason, peak_bytes=outcome.peak_bytes), outcome

    def observe(self, function: Callable[..., Any], settings: Settings | None = None, **arguments: Any) -> Any:
        """See `Observe`."""
        left = self.deadline - time.monotonic()
        if left < SHORTEST_SECONDS:
            raise OutOfTime
        limit = min(left, max(2 * HANG_SECONDS, self.seconds / 2))
        trial, outcome = self.attempt(settings or self.plan.baseline, "search", limit, function, **arguments)
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        if outcome.status == "timed out" and limit == left:
            raise OutOfTime
        if not trial.ok:
            raise CannotCompare(trial.reason)
        return outcome.value

    def verify(self, trial: Trial) -> bool:
        """Whether these settings give the user's data. If not, their trials are rejected, and a finding says why."""
        key = as_arguments(trial.settings)
        if key not in self.compared and key not in self.refused:
            began = time.monotonic()
            try:
                self._note(trial.settings, self.plan.compare(self.observe, trial.settings))
            except CannotCompare as error:
                fix = "Run your own code in a plain loop: if that raises, mend it, and tune again."
                self._refuse(trial.settings, codes.NOT_COMPARED, f"could not be compared with your own: {error}", fix)
            self.comparing_seconds = time.monotonic() - began
        return key in self.compared

    def _note(self, settings: Settings, comparison: Comparison) -> None:
        if difference := comparison.difference:
            self._refuse(settings, codes.OTHER_DATA, f"gives other data: {difference.what}", difference.fix)
        else:
            self.compared[as_arguments(settings)] = comparison.covered

    def _refuse(self, settings: Settings, code: str, reason: str, fix: str) -> None:
        self.refused[as_arguments(settings)] = reason
        for at, trial in enumerate(self.trials):
            if trial.settings == settings and trial.ok:
                self.trials[at] = dataclasses.replace(trial, status="rejected", reason=reason)
        if not any((finding.code, finding.fix) == (code, fix) for finding in self.findings):
            changes = {name: value for name, value in settings.items() if value != self.plan.baseline.get(name)}
            message = f"{as_arguments(changes or settings)} was dropped, as it {reason}."
            self.findings.append(Finding(code, "warning", message, fix))

    def keep(self, trial: Trial) -> Trial:
        """Add a trial to the table."""
        if trial.ok and trial.peak_bytes > self.budget:
            reason = f"would reach {format_bytes(trial.peak_bytes)}, over the budget of {format_bytes(self.budget)}"
            trial = dataclasses.replace(trial, status="over budget", reason=reason)
        self.trials.append(trial)
        if trial.stage == "baseline":
            self.baseline = self.leader = trial
        if trial.status == "interrupted":
            raise KeyboardInterrupt
        return trial

    def explore(self) -> None:
        self.measure(self.plan.baseline, "baseline")
        if self.plan.exports_baseline and self.baseline.ok and not self.verify(self.baseline):
            self.baseline = self.leader = self.trials[0]
            return
        self.plan.study(self.observe, self.seconds)
        if not self.leader.ok and self.plan.smallest != self.plan.baseline:
            self.leader = self.measure(self.plan.smallest, "search")
        if self.leader.status == "over budget":
            return
        for stage in self.plan.stages():
            start = self.leader
            for ladder in stage(start.settings):
                if self.leader is start:
                    self.climb(ladder)

    def climb(self, ladder: Ladder) -> None:
        patient = True
        for settings in ladder:
            known = next((trial for trial in self.trials if trial.settings == settings), None)
            trial = known or self.measure(settings, "search")
            if not trial.ok:
                return
            gain = _rate(trial) / _rate(self.leader) if self.leader.ok else math.inf
            # A step away from the baseline is judged again by fresh runs, so it needs no margin beyond theirs.
            needed = min(self.plan.step_gain, WIN_GAIN if self.leader is self.baseline else math.inf)
            if gain >= needed:
                # The first step away is compared at once: what spoils its data mostly spoils that of the next too.
                if self.leader is self.baseline and not self.verify(trial):
                    return
                self.leader = trial
            elif gain < NEAR_MISS or not patient:
                return
            patient = gain >= needed

    def confirm(self) -> None:
        """Fresh runs in turns. The leader led partly by luck, so its first run does not count."""
        if self.leader is self.baseline or not self.leader.ok:
            return
        if not self.verify(self.leader):
            self._fall_back()
            return self.confirm()
        challenger = self.leader
        wins = list[Trial]()
        losses = list[Trial]()
        for _ in range(CONFIRM_ROUNDS):
            wins.append(self.measure(challenger.settings, "confirm"))
            if not wins[-1].ok:
                self._fall_back()
                return self.confirm()
            if self.baseline.ok and (again := self.measure(self.baseline.settings, "confirm")).ok:
                losses.append(again)
            self.confirmed = True
            self.leader = _middle(wins)
            if not losses:
                return
            self.baseline = _middle(losses)
            gains = sorted(_rate(win) / _rate(loss) for win, loss in zip(wins, losses, strict=False))
            if gains[(len(gains) - 1) // 2] < WIN_GAIN or _rate(self.leader) <= _rate(self.baseline):
                self.leader = self.baseline
            # One noisy round settles nothing, and two that agree do.
            if gains[0] >= CLEAR_GAIN or (
                len(gains) > 1 and (gains[0] >= WIN_GAIN * STEP_GAIN or gains[-1] < WIN_GAIN)
            ):
                return

    def _fall_back(self, only_compared: bool = False) -> None:
        """To the fastest settings that have never failed."""
        failed = [trial.settings for trial in self.trials if not trial.ok]
        sound = [trial for trial in self.trials if trial.settings not in failed]
        if only_compared:
            sound = [trial for trial in sound if as_arguments(trial.settings) in self.compared]
        fastest = max(sound, key=_rate, default=self.baseline)
        self.confirmed = False
        self.leader = self.baseline if fastest.settings == self.baseline.settings else fastest

    def run(self) -> None:
        try:
            self.runner.start(self.deadline - time.monotonic())
            for phase in (self.explore, self.confirm):
                try:
                    phase()
                except OutOfTime:
                    if phase == self.explore:
                        message = f"The {format_seconds(self.seconds)} ran out before every setting was tried."
                        self.findings.append(Finding.of(codes.OUT_OF_TIME, message, "Pass a larger seconds=."))
        except KeyboardInterrupt:
            message = "The search was interrupted, and this is what it had measured."
            self.findings.append(Finding.of(codes.INTERRUPTED, message, "Run it again for the rest."))

    def _drop_uncompared(self) -> None:
        """The time, or an interrupt, may end the search before its leader's data has been compared."""
        leader = self.leader
        is_export = leader is not self.baseline or self.plan.exports_baseline
        if not is_export or not leader.ok or as_arguments(leader.settings) in self.compared:
            return
        reason = "the search ended before its data was compared with your own"
        message = f"{as_arguments(leader.settings)} led, and is not offered: {reason}."
        self.findings.append(Finding.of(codes.NOT_COMPARED, message, "Run it again, with a larger seconds=."))
        if leader is self.baseline:
            self.baseline = dataclasses.replace(leader, status="timed out", reason=reason)
        self._fall_back(only_compared=True)

    def result(self) -> Tuning:
        self._drop_uncompared()
        best = self.leader
        baseline = self.baseline
        findings = self.findings
        if best.ok and best is not baseline and not self.confirmed:
            if baseline.ok and best.rows_per_second < CLEAR_GAIN * baseline.rows_per_second:
                best = baseline
            message = f"{as_arguments(self.leader.settings)} led, but no fresh run has confirmed it."
            findings.append(Finding.of(codes.UNCONFIRMED, message, "Run it again, with a larger seconds=."))
        if best.status == "over budget":
            message = f"Even the smallest settings do not fit: {best.reason}."
            fix = "Raise memory_budget=, or have the job hold less: smaller batches, or data that stays on disk."
            findings.append(Finding.of(codes.OVER_BUDGET, message, fix))
        elif not best.ok and best.status not in ("interrupted", "rejected"):
            best = baseline
            fix = (
                "Pass a larger seconds=." if best.status == "timed out" else "Run it in a plain loop for the traceback."
            )
            findings.append(Finding.of(codes.NO_TRIAL_FINISHED, f"The current settings gave: {best.reason}.", fix))
        elif best.ok and not baseline.ok and baseline.status != "interrupted":
            message = f"The current settings did not pass: {baseline.reason}."
            findings.append(Finding.of(codes.BASELINE_FAILED, message, "Make the edit below."))
        runs = tuple(self.trials) or (baseline,)
        findings = [*self.plan.findings(runs), *findings]
        return self.plan.result_type(
            runs, baseline, best, self.budget, findings, comparisons=self.compared, **self.plan.details(best)
        )


def _rate(trial: Trial) -> float:
    return trial.rows_per_second


def _middle(trials: list[Trial]) -> Trial:
    return sorted(trials, key=_rate)[(len(trials) - 1) // 2]


def search(
    plan: Plan,
    memory_budget: int | str | None,
    seconds: float,
    began: float | None = None,
    kind: type[Search] = Search,
) -> Tuning:
    """Run a plan within the budget and the time, which counts from `began` if making the plan took some."""
    require_positive(seconds, "seconds")
    deadline = (began or time.monotonic()) + seconds
    budget = budget_bytes(memory_budget)
    shape = "{desc}: {bar} {n:.0f} s of at most {total:.0f}{postfix}"
    with Runner(plan.payload, plan.preload) as runner, progress("Tuning", seconds, "s", bar_format=shape) as bar:
        state = kind(plan, runner, budget, seconds, deadline, bar)
        state.run()
    return remember(state.result())
