"""The search of a build: survey the rows, grow the batch until the slope settles, and keep a size that fits."""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from dsexplore.base import codes
from dsexplore.base.units import MIB, format_bytes
from dsexplore.builds.tuning import advice
from dsexplore.builds.tuning.forecast import Forecast
from dsexplore.builds.tuning.parts import part_for_types
from dsexplore.builds.tuning.result import BuildTuning
from dsexplore.builds.tuning.survey import Survey
from dsexplore.builds.tuning.tap import Point
from dsexplore.report.findings import Finding
from dsexplore.search.result import Settings, Trial, as_arguments
from dsexplore.search.search import OutOfTime, Plan, Search

SURVEY_SHARE, SURVEY_SECONDS = 0.2, 10.0  # of the search's time, and at most
SMALL_BATCH_BYTES = 8 * MIB  # below this, the batch grows eightfold at each step
SETTLED_BYTES, SETTLED_SHARE = 100 * MIB, 0.06  # smaller batches mislead, however well two forecasts agree
LARGE_BATCH_BYTES = 1024 * MIB  # from here on, a larger trial only costs time
CLOSING_SECONDS = 0.5  # to end the last child and remove its files
COMPARING_RUNS, COMPARING_SHARE = 3, 1 / 2  # the user's own call may run twice; at most this of the search's time
MARGIN = 0.12  # of the batch's part of a forecast: later batches peak a little higher than the first


def halvings(size: int) -> list[int]:
    """From 1 up to `size`. Arrow's buffers grow by doubling, so only these sizes take memory in proportion to it."""
    return sorted({size >> times for times in range(size.bit_length())})


class BuildPlan(Plan, ABC):
    """`lever` is the setting that says how many rows are held at once, and `sizes` its values if they are not free."""

    preload: Sequence[str] = ("datasets", "dsexplore.builds.tuning.search")
    lever = "writer_batch_size"
    sizes: Sequence[int] | None = None
    rows: int | None
    edit_forms: Sequence[tuple[str, str]]  # a caption, and code with {} for the changed settings
    # The search sets these before it compares anything.
    forecast: Forecast
    budget: int
    seconds: float

    @staticmethod
    @abstractmethod
    def survey(payload: dict[str, Any], span_seconds: float) -> Survey:
        """In the child: `take_survey` of the job."""

    @staticmethod
    @abstractmethod
    def probe(payload: dict[str, Any], rows: int) -> Point:
        """In the child: `build_one_batch` of so many rows, in one process."""

    def probing(self, size: int) -> Settings:
        """The settings of a short build."""
        return {**self.baseline, self.lever: size}

    def choices(self) -> Sequence[Settings]:
        """The settings beside the lever, those nearest to the user's own first."""
        return [self.baseline]

    def peak_bytes(self, forecast: Forecast, settings: Settings) -> int:
        """Of the whole job."""
        return forecast.peak_bytes(settings[self.lever])

    def changed(self, settings: Settings) -> set[str]:
        """The names of the settings that are not the user's own."""
        return {name for name, value in settings.items() if value != self.baseline[name]}

    def comparing_seconds(self) -> float:
        """About how long the rows of one run of a comparison take."""
        survey = self.forecast.survey
        return (part_for_types(survey, self.baseline[self.lever])[-1] + 1) * survey.row_seconds


class BuildSearch(Search):
    plan: BuildPlan
    forecast: Forecast | None = None
    settled = False
    run_seconds = 0.0  # of the smallest build, from the start of its process

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.built: dict[int, Point] = {}
        self.spoilers: list[tuple[set[str], str]] = []  # the settings whose change was refused, and why

    @property
    def left(self) -> float:
        """The time for measuring, without that which the comparison will need."""
        left = self.deadline - time.monotonic() - CLOSING_SECONDS
        if self.forecast is None or self.compared or self.refused or self.predict(self.plan.baseline).ok:
            return left
        needed = COMPARING_RUNS * (self.run_seconds + self.plan.comparing_seconds())
        return left - min(needed, COMPARING_SHARE * self.seconds)

    def explore(self) -> None:
        if self._survey():
            self._grow()
            size = self.choose().settings[self.plan.lever]
            # What is exported has been run.
            if size not in self.built and size != self.plan.baseline[self.plan.lever] and self._affords(size):
                self._build(size)

    def confirm(self) -> None:
        """Memory, unlike speed, is the same from run to run, so only the data is left to compare."""
        if self.forecast:
            self.offer()

    def offer(self) -> Trial:
        """What fits and gives the user's data, or else the smallest."""
        while (trial := self.choose()).ok and not self.verify(trial):
            pass  # `predict` now rejects it
        return trial

    def verify(self, trial: Trial) -> bool:
        changed = self.plan.changed(trial.settings)
        if not changed or super().verify(trial):
            return True
        self.spoilers.append((changed, self.refused[as_arguments(trial.settings)]))
        return False

    def _survey(self) -> bool:
        plan = self.plan
        span = min(SURVEY_SECONDS, SURVEY_SHARE * self.seconds)
        trial, outcome = self.attempt(plan.baseline, "baseline", self.left, plan.survey, span_seconds=span)
        survey: Survey | None = outcome.value
        problems = advice.on_survey(outcome, trial.reason, self.budget)
        self.findings += problems
        if survey is None or any(problem.severity == "error" for problem in problems):
            reason = trial.reason or problems[0].message
            self.keep(dataclasses.replace(trial, status="failed" if trial.ok else trial.status, reason=reason))
            return False
        self.runner.preload(survey.imports)
        plan.baseline = {**plan.baseline, plan.lever: plan.baseline[plan.lever] or survey.default_size}
        self.forecast = Forecast(survey, outcome.peak_bytes, len(survey.held) if survey.complete else plan.rows)
        plan.forecast = self.forecast
        plan.budget = self.budget
        plan.seconds = self.seconds
        return True

    def _affords(self, size: int) -> bool:
        assert self.forecast
        paces = [self.forecast.survey.row_seconds, *(point.seconds / point.rows for point in self.forecast.points[-1:])]
        return 1.1 * size * paces[-1 if len(self.built) > 1 else 0] + 0.5 < self.left

    def _grow(self) -> None:
        forecast = self.forecast
        default = self.plan.baseline[self.plan.lever]
        assert forecast
        top = min(default, forecast.rows or default)
        for size in halvings(top):
            held = forecast.first_batch(size)
            is_close = size < top and 1 < size < 8 * max(self.built, default=1)
            if size <= forecast.survey.settled[0] or (held < SMALL_BATCH_BYTES and is_close):
                continue
            if (self._padded(forecast.flush_bytes(held)) > self.budget and size > 1) or forecast.overflow(size):
                return
            if not self._affords(size):
                raise OutOfTime
            if not self._build(size):
                return
            now, before = (forecast.flush_bytes(forecast.held(top), without) for without in (False, True))
            agrees = len(self.built) > 2 and held >= SETTLED_BYTES and abs(now / before - 1) < SETTLED_SHARE
            self.settled = agrees or size == top or held >= LARGE_BATCH_BYTES
            if self.settled:
                return

    def _build(self, size: int) -> bool:
        assert self.forecast
        began = time.monotonic()
        trial, outcome = self.attempt(self.plan.probing(size), "search", self.left, self.plan.probe, rows=size)
        self.run_seconds = self.run_seconds or time.monotonic() - began
        if trial.status == "timed out":
            raise OutOfTime
        if not trial.ok:
            self.keep(trial)
            return False
        self.built[size] = dataclasses.replace(
            outcome.value, peak_bytes=max(trial.peak_bytes, outcome.value.peak_bytes)
        )
        self.forecast.points.append(self.built[size])
        return True

    def _padded(self, peak: float) -> float:
        assert self.forecast
        floor = min((point.peak_bytes for point in self.forecast.points), default=self.forecast.survey_peak)
        return peak + MARGIN * max(0, peak - floor)

    def predict(self, settings: Settings) -> Trial:
        """The whole job at these settings."""
        forecast = self.forecast
        size = settings[self.plan.lever]
        assert forecast
        point = self.built.get(min(size, forecast.rows or size))
        stage = "baseline" if settings == self.plan.baseline else "search" if point else "predicted"
        if failed := next((each for each in self.trials if each.settings == settings and not each.ok), None):
            return failed
        peak = self.plan.peak_bytes(forecast, settings)
        nearest = point or [None, *forecast.points][-1]
        alone = peak == forecast.peak_bytes(size)
        row = forecast.runs_out(size, self.budget) if alone and peak > self.budget else None
        trial = dataclasses.replace(
            self.unrun(settings, stage),
            rows_per_second=nearest.rows / nearest.seconds if nearest else 1 / forecast.survey.row_seconds,
            peak_bytes=peak,
            predicted=not (point and alone and point.rows == forecast.rows),
            extras={"measured_bytes": point.peak_bytes if point and alone else math.nan, "runs_out_at_row": row},
        )
        if self._padded(peak) > self.budget:
            nearness = "over" if peak > self.budget else "too near"
            reason = f"would reach {format_bytes(peak)}, {nearness} the budget of {format_bytes(self.budget)}"
            if row is not None:
                reason += f", at about row {row:,}"
            return dataclasses.replace(trial, status="over budget", reason=reason)
        if reason := self._objection(settings):
            return dataclasses.replace(trial, status="rejected", reason=reason)
        return dataclasses.replace(trial, status="ok", reason="")

    def _objection(self, settings: Settings) -> str:
        """Why settings that fit in memory cannot be offered."""
        assert self.forecast
        survey = self.forecast.survey
        size = settings[self.plan.lever]
        changed = self.plan.changed(settings)
        overflow = self.forecast.overflow(size)
        if overflow and overflow[0] not in survey.divisible:
            return f"would put over 2 GiB into column {overflow[0]!r}"
        if self.plan.lever in changed and size <= survey.settled[0]:
            return "would fix too narrow a type with its first batch"
        if as_arguments(settings) in self.compared:
            return ""
        # Another value of the same setting could pass on a part only by luck.
        return next((reason for names, reason in self.spoilers if names <= changed), "")

    def ladder(self, settings: Settings) -> list[Trial]:
        """The forecast for each size up to the user's own."""
        default = self.plan.baseline[self.plan.lever]
        sizes = self.sizes() if self.plan.sizes is None else self.plan.sizes
        return [
            self.predict({**settings, self.plan.lever: size}) for size in (*(n for n in sizes if n < default), default)
        ]

    def fitting(self, settings: Settings) -> Trial | None:
        """The user's own size if it fits, or else the largest that does and is no larger than one that was built."""
        ladder = self.ladder(settings)
        fits = [trial for trial in ladder if trial.ok]
        known = [trial for trial in fits if trial.settings[self.plan.lever] <= max(self.built, default=1)]
        return ladder[-1] if ladder[-1].ok else known[-1] if known else fits[0] if fits else None

    def choose(self) -> Trial:
        """What fits, or else the smallest."""
        choices = self.plan.choices()
        return next(filter(None, map(self.fitting, choices)), None) or self.ladder(choices[-1])[0]

    def outcome(self) -> tuple[Trial, list[Trial]]:
        """The best trial, and those that belong in the table beside the ladder."""
        return self.choose(), self.trials

    def extra_findings(self, best: Trial) -> list[Finding]:
        return []

    def _if_compared(self, best: Trial) -> Trial:
        """The time, or an interrupt, may end the search before the comparison."""
        if not best.ok or not self.plan.changed(best.settings) or as_arguments(best.settings) in self.compared:
            return best
        reason = "was not compared with your own call, as the search ended first"
        message = f"{as_arguments(best.settings)} should fit, and is not offered: it {reason}."
        self.findings.append(Finding.of(codes.NOT_COMPARED, message, "Run it again, with a larger seconds=."))
        self.spoilers.append((self.plan.changed(best.settings), reason))
        return self.predict(best.settings)

    def result(self) -> BuildTuning:
        plan = self.plan
        forecast = self.forecast
        if forecast is None:
            return BuildTuning((self.baseline,), self.baseline, self.baseline, self.budget, self.findings)
        best, others = self.outcome()
        best = self._if_compared(best)
        ladder = self.ladder(plan.baseline)
        best = next((trial for trial in ladder if trial == best), best)
        runs = list({id(trial): trial for trial in (*ladder, *others, best)}.values())
        findings = advice.on_forecast(forecast, ladder[-1], best, plan.lever, self.settled)
        curve = [(size, plan.peak_bytes(forecast, {**plan.baseline, plan.lever: size})) for size in self.sizes()]
        return BuildTuning(
            tuple(runs),
            ladder[-1],
            best,
            self.budget,
            [*findings, *self.extra_findings(best), *self.findings],
            comparisons=self.compared,
            lever=plan.lever,
            surveyed_rows=len(forecast.survey.held),
            rows=forecast.rows,
            _curve=curve,
            _built=[(point.rows, point.peak_bytes) for point in forecast.points],
            _forms=plan.edit_forms,
        )

    def sizes(self) -> list[int]:
        """Those worth a forecast. A batch that is longer than the job is no different from the user's own."""
        assert self.forecast
        default = self.plan.baseline[self.plan.lever]
        return [*halvings(min(default, self.forecast.rows or default))[:-1], default]
