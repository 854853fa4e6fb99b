"""The one way to run a trial: render its code, run that in a child, and record it, within the time and the budget."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dsexplore.base import codes
from dsexplore.base.blame import OWN_FAILURE_FIX
from dsexplore.base.errors import NotCheckedError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.progress import progress
from dsexplore.base.secrets import redact
from dsexplore.base.units import format_seconds
from dsexplore.measure.runner import Outcome, Runner
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import ChildFunction
from dsexplore.search.raised import Failure, Guarded
from dsexplore.search.result import Settings, Trial, TrialStage, as_arguments

if TYPE_CHECKING:
    from dsexplore.search.search import Plan

SHORTEST_SECONDS = 0.5  # no run gets anywhere in less
HANG_SECONDS = 5.0  # no run is taken for hung sooner, unless the search's own time ends
BAR_FORMAT = "{desc}: {bar} {n:.0f} s of at most {total:.0f}{postfix}"


class OutOfTime(Exception):
    """Ends a phase of the search."""


class OwnFailure(Exception):
    """dsexplore itself failed in a `trial`, which says nothing of its settings. Uncaught, it ends the search."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial.reason)
        self.trial = trial


class Bench(Protocol):
    """The clock and the measurements of a search. With a bench of given figures, its decisions need no process."""

    def now(self) -> float:
        """In seconds."""

    def start(self, seconds: float) -> None:
        """Get ready, so that no trial's time goes on that."""

    def preload(self, libraries: Sequence[str]) -> None:
        """Name more libraries that every later run will import."""

    def run(
        self, trial: Trial, function: ChildFunction, arguments: Mapping[str, object], seconds: float, budget_bytes: int
    ) -> Outcome:
        """Call the function where `trial_module()` is the trial's code, and stop it at either limit."""


class ChildBench:
    """The real clock, and a fresh child process for each run."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def now(self) -> float:
        return time.monotonic()

    def start(self, seconds: float) -> None:
        self._runner.start(seconds)

    def preload(self, libraries: Sequence[str]) -> None:
        self._runner.preload(libraries)

    def run(
        self, trial: Trial, function: ChildFunction, arguments: Mapping[str, object], seconds: float, budget_bytes: int
    ) -> Outcome:
        guarded = Guarded(function)
        return self._runner.run(guarded, code=trial.code, seconds=seconds, budget_bytes=budget_bytes, **arguments)


class Run(NamedTuple):
    """A trial that has no figures yet but its peak, and what came back from its child."""

    trial: Trial
    outcome: Outcome


class TrialRunner:
    """Runs the trials of one search, and holds its `trials` and `findings`. A strategy decides what to run.

    The search has `seconds`, which count from `began` on the bench's clock.
    """

    def __init__(self, plan: "Plan", bench: Bench, budget_bytes: int, seconds: float, began: float) -> None:
        self.bench = bench
        self.budget_bytes = budget_bytes
        self.seconds = seconds
        self.trials: list[Trial] = []
        self.findings: list[Finding] = []
        self.has_own_failure = False
        self._plan = plan
        self._began = began
        self._deadline = began + seconds
        self._bar = progress("Tuning", seconds, "s", bar_format=BAR_FORMAT)

    @property
    def left_seconds(self) -> float:
        return self._deadline - self.bench.now()

    @contextmanager
    def keeping_back(self, seconds: float) -> Iterator[None]:
        """Within, the search ends so much sooner."""
        deadline = self._deadline
        self._deadline -= seconds
        try:
            yield
        finally:
            self._deadline = deadline

    def run_phases(self, explore: Callable[[], None], confirm: Callable[[], None]) -> None:
        """The end of the time ends one phase, and an interrupt or a failure of ours both. What was measured stays."""
        with self._bar, suppress(OwnFailure):
            try:
                self.bench.start(self.left_seconds)
                self._explore(explore)
                with suppress(OutOfTime):
                    confirm()
            except KeyboardInterrupt:
                stop_after_cell()
                message = "The search was interrupted, and this is what it had measured."
                self.findings.append(Finding.of(codes.INTERRUPTED, message, "Run it again for the rest."))

    def _explore(self, explore: Callable[[], None]) -> None:
        try:
            explore()
        except OutOfTime:
            message = f"The time limit of {self.seconds:g} s was reached before every setting was tried."
            self.findings.append(Finding.of(codes.OUT_OF_TIME, message, "Pass a larger seconds=."))

    def unrun(self, settings: Settings, stage: TrialStage) -> Trial:
        """A trial with its code, as it stands if the search ends before it has run."""
        return Trial(settings, math.nan, 0, self._plan.code(settings), "interrupted", "interrupted", stage)

    def run(
        self,
        settings: Settings,
        stage: TrialStage,
        function: ChildFunction,
        arguments: Mapping[str, object],
        limit_seconds: float,
    ) -> Run:
        """Run the code of these settings once. The trial says how that ended, and is ready to `record`.

        Where dsexplore itself failed, that is noted as a finding, and raised as `OwnFailure`.
        """
        self._bar.set_postfix_str(as_arguments(settings), refresh=False)
        trial = self.unrun(settings, stage)
        ends_with_search = self.left_seconds <= limit_seconds
        outcome = self.bench.run(trial, function, arguments, limit_seconds, self.budget_bytes)
        self._bar.update(min(self.seconds, round(self.bench.now() - self._began)) - self._bar.n)
        if outcome.status == "timed out" and ends_with_search:
            outcome = dataclasses.replace(outcome, reason=f"cut short, as the {format_seconds(self.seconds)} ran out")
        if isinstance(failure := outcome.value, Failure):
            if failure.lacks_name:  # which says nothing of these settings, and would meet every other trial too
                raise NotCheckedError(failure.reason)
            outcome = dataclasses.replace(outcome, status="failed", value=None, reason=failure.reason)
            trial = dataclasses.replace(trial, raised=failure.raised)
        reason = redact(outcome.reason, self._plan.payload.get("storage_options"))
        trial = dataclasses.replace(trial, status=outcome.status, reason=reason, peak_bytes=outcome.peak_bytes)
        if trial.raised and trial.raised.is_ours:
            self._note_own_failure(reason)
            raise OwnFailure(trial)
        return Run(trial, outcome)

    def _note_own_failure(self, reason: str) -> None:
        if not self.has_own_failure:
            self.findings.append(Finding.of(codes.NOT_CHECKED, f"In a trial, {reason}.", OWN_FAILURE_FIX))
        self.has_own_failure = True

    def run_to_its_end(
        self,
        settings: Settings,
        function: ChildFunction,
        arguments: Mapping[str, object],
        needs_seconds: float = SHORTEST_SECONDS,
        hang_seconds: float = math.inf,
    ) -> Run:
        """A run that tells nothing if it is cut short: an interrupt, or the end of the time, is raised."""
        left = self.left_seconds
        if left < needs_seconds:
            raise OutOfTime
        run = self.run(settings, "search", function, arguments, min(left, hang_seconds))
        if run.trial.status == "interrupted":
            raise KeyboardInterrupt
        if run.trial.status == "timed out" and left <= hang_seconds:
            raise OutOfTime
        return run

    def record(self, trial: Trial) -> None:
        """Add a trial to the table. One that was interrupted ends the search."""
        self.trials.append(trial)
        if trial.status == "interrupted":
            raise KeyboardInterrupt

    def reject(self, settings: Settings, reason: str) -> None:
        """Take back the trials of these settings that had passed."""
        for at, trial in enumerate(self.trials):
            if trial.settings == settings and trial.ok:
                self.trials[at] = dataclasses.replace(trial, status="rejected", reason=reason)
