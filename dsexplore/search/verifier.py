"""Keeps from winning all settings whose data is not the user's own."""

from typing import TYPE_CHECKING, Any, NamedTuple

from dsexplore.base import codes
from dsexplore.base.blame import OWN_FAILURE_FIX
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import ChildFunction
from dsexplore.search.comparison import CannotCompare
from dsexplore.search.result import Settings, as_arguments, changes
from dsexplore.search.trials import HANG_SECONDS, OwnFailure, TrialRunner

if TYPE_CHECKING:
    from dsexplore.search.search import Plan

OWN_CODE_FIX = "Run your own code in a plain loop: if that raises, mend it, and tune again."


class Refusal(NamedTuple):
    """`reason` completes "These settings were dropped, as it"."""

    settings: Settings
    reason: str


class Verifier:
    """Has the plan compare each of the settings at most once."""

    def __init__(self, plan: "Plan", runner: TrialRunner) -> None:
        self.compared: dict[str, str] = {}  # what was covered, for each of the settings that gave the user's data
        self.refused: list[Refusal] = []
        self.latest_seconds = 0.0  # that the latest comparison took
        self._plan = plan
        self._runner = runner

    def observe(self, function: ChildFunction, settings: Settings | None = None, **arguments: object) -> Any:
        """See `Observe`."""
        hang_seconds = max(2 * HANG_SECONDS, self._runner.seconds / 2)
        settings = settings or self._plan.baseline
        self._runner.bench.preload(self._plan.preload)  # it may have grown, and this run has the time for that
        try:
            trial, outcome = self._runner.run_to_its_end(settings, function, arguments, hang_seconds=hang_seconds)
        except OwnFailure as failure:
            raise CannotCompare(failure.trial.reason) from None
        if not trial.ok:
            raise CannotCompare(trial.reason)
        return outcome.value

    def has_passed(self, settings: Settings) -> bool:
        """So far, with no further comparison."""
        return not self._plan.needs_comparing(settings) or as_arguments(settings) in self.compared

    def passes(self, settings: Settings) -> bool:
        """Whether these settings give the user's data. If not, their trials are rejected, and a finding says why."""
        is_refused = any(refusal.settings == settings for refusal in self.refused)
        if not is_refused and not self.has_passed(settings):
            began = self._runner.bench.now()
            self._compare(settings)
            self.latest_seconds = self._runner.bench.now() - began
        return self.has_passed(settings)

    def _compare(self, settings: Settings) -> None:
        try:
            comparison = self._plan.compare(self.observe, settings)
        except CannotCompare as error:
            fix = OWN_FAILURE_FIX if self._runner.has_own_failure else OWN_CODE_FIX
            self._refuse(settings, codes.NOT_COMPARED, f"could not be compared with your own: {error}", fix)
            return
        if difference := comparison.difference:
            self._refuse(settings, codes.OTHER_DATA, f"gives other data: {difference.what}", difference.fix)
        else:
            self.compared[as_arguments(settings)] = comparison.covered

    def _refuse(self, settings: Settings, code: codes.Code, reason: str, fix: str) -> None:
        self.refused.append(Refusal(settings, reason))
        self._runner.reject(settings, reason)
        findings = self._runner.findings
        if not any(finding.code == code and finding.fix == fix for finding in findings):
            dropped = as_arguments(changes(settings, self._plan.baseline) or settings)
            findings.append(Finding.of(code, f"{dropped} was dropped, as it {reason}.", fix))
