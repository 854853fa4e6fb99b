"""From a forecast to the trials that the whole job would give, and to the settings that fit. It runs nothing."""

import dataclasses
import math

from dsexplore.base.units import format_bytes
from dsexplore.builds.tuning.plan import BuildPlan
from dsexplore.builds.tuning.tap import Point
from dsexplore.search.result import Settings, Trial, TrialStage
from dsexplore.search.trials import TrialRunner
from dsexplore.search.verifier import Verifier


def halvings(size: int) -> list[int]:
    """From 1 up to `size`. Arrow's buffers grow by doubling, so only these sizes take memory in proportion to it."""
    return sorted({size >> times for times in range(size.bit_length())})


class Predictor:
    """`built` has the short builds, by the size that each was asked for."""

    def __init__(self, plan: BuildPlan, runner: TrialRunner, verifier: Verifier) -> None:
        self.built: dict[int, Point] = {}
        self._plan = plan
        self._runner = runner
        self._verifier = verifier

    def add(self, size: int, point: Point) -> None:
        self.built[size] = point
        self._plan.forecast.points.append(point)

    @property
    def largest_built(self) -> int:
        return max(self.built, default=1)

    def sizes(self) -> list[int]:
        """Those worth a forecast. A batch that is longer than the job is no different from the user's own."""
        own = self._plan.own_size
        return [*halvings(self._plan.forecast.batch_rows(own))[:-1], own]

    def predict(self, settings: Settings) -> Trial:
        """The whole job at these settings."""
        for trial in self._runner.trials:
            if trial.settings == settings and not trial.ok:
                return trial
        trial = self._with_figures(settings)
        if stopped := self._stopped_below(settings):
            trial = dataclasses.replace(trial, peak_bytes=max(trial.peak_bytes, stopped.peak_bytes))
        if self._plan.forecast.with_margin(trial.peak_bytes) > self._runner.budget_bytes:
            return dataclasses.replace(trial, status="over budget", reason=self._excess(trial))
        if reason := self._objection(settings):
            return dataclasses.replace(trial, status="rejected", reason=reason)
        return dataclasses.replace(trial, status="ok", reason="")

    def _stopped_below(self, settings: Settings) -> Trial | None:
        """A run with a smaller batch that broke the budget, whatever the forecast had been."""
        lever = self._plan.lever
        for trial in self._runner.trials:
            is_alike = {**trial.settings, lever: settings[lever]} == settings
            if trial.status == "over budget" and is_alike and trial.settings[lever] < settings[lever]:
                return trial
        return None

    def _with_figures(self, settings: Settings) -> Trial:
        forecast = self._plan.forecast
        budget = self._runner.budget_bytes
        size = settings[self._plan.lever]
        point = self.built.get(forecast.batch_rows(size))
        peak = self._plan.peak_bytes(settings)
        is_like_a_short_build = peak == forecast.peak_bytes(size)  # no workers, and no result in memory
        measured = point if is_like_a_short_build else None
        row = forecast.runs_out(size, budget) if is_like_a_short_build and peak > budget else None
        return dataclasses.replace(
            self._runner.unrun(settings, self._stage(settings, point)),
            rows_per_second=self._rate(point),
            peak_bytes=peak,
            predicted=measured is None or measured.rows != forecast.rows,
            extras={"measured_bytes": measured.peak_bytes if measured else math.nan, "runs_out_at_row": row},
        )

    def _stage(self, settings: Settings, point: Point | None) -> TrialStage:
        if settings == self._plan.baseline:
            return "baseline"
        return "search" if point else "predicted"

    def _rate(self, point: Point | None) -> float:
        return 1 / (point.row_seconds if point else self._plan.forecast.row_seconds)

    def _excess(self, trial: Trial) -> str:
        budget = self._runner.budget_bytes
        nearness = "over" if trial.peak_bytes > budget else "too near"
        reason = f"would reach {format_bytes(trial.peak_bytes)}, {nearness} the budget of {format_bytes(budget)}"
        row = trial.extras["runs_out_at_row"]
        return reason if row is None else f"{reason}, at about row {row:,}"

    def _objection(self, settings: Settings) -> str:
        """Why settings that fit in memory cannot be offered."""
        plan = self._plan
        survey = plan.forecast.survey
        size = settings[plan.lever]
        changed = plan.changed(settings)
        overflow = plan.forecast.overflow(size)
        if overflow and overflow.column not in survey.divisible:
            return f"would put over 2 GiB into column {overflow.column!r}"
        if plan.lever in changed and size <= survey.widening.row:
            return "would fix too narrow a type with its first batch"
        if self._verifier.has_passed(settings):
            return ""
        # Another value of the same setting could pass on a part only by luck.
        alike = (refusal for refusal in self._verifier.refused if plan.changed(refusal.settings) <= changed)
        return next((refusal.reason for refusal in alike), "")

    def ladder(self, settings: Settings) -> list[Trial]:
        """The forecast for each size up to the user's own."""
        plan = self._plan
        sizes = self.sizes() if plan.sizes is None else plan.sizes
        smaller = [size for size in sizes if size < plan.own_size]
        return [self.predict({**settings, plan.lever: size}) for size in (*smaller, plan.own_size)]

    def fitting(self, settings: Settings) -> Trial | None:
        """The user's own size if it fits, or else the largest that does and is no larger than one that was built."""
        ladder = self.ladder(settings)
        if ladder[-1].ok:
            return ladder[-1]
        fits = [trial for trial in ladder if trial.ok]
        if known := [trial for trial in fits if trial.settings[self._plan.lever] <= self.largest_built]:
            return known[-1]
        return fits[0] if fits else None

    def choose(self) -> Trial:
        """What fits, or else the smallest."""
        choices = self._plan.choices()
        for settings in choices:
            if trial := self.fitting(settings):
                return trial
        return self.ladder(choices[-1])[0]
