"""The search of a build: survey the rows, grow the batch until the slope settles, and keep a size that fits."""

import dataclasses

from dsexplore.base import codes
from dsexplore.base.units import MIB
from dsexplore.builds.tuning import advice
from dsexplore.builds.tuning.plan import BuildPlan
from dsexplore.builds.tuning.predictor import Predictor, halvings
from dsexplore.builds.tuning.result import BuildTuning, Peak
from dsexplore.builds.tuning.tap import BATCHES, Point
from dsexplore.report.findings import Finding
from dsexplore.search.result import Trial, as_arguments
from dsexplore.search.search import MORE_SECONDS_FIX, Strategy
from dsexplore.search.trials import SHORTEST_SECONDS, OutOfTime, TrialRunner
from dsexplore.search.verifier import Refusal

SURVEY_SHARE = 0.2  # of the search's time
MOST_SURVEY_SECONDS = 10.0
SMALL_BATCH_BYTES = 8 * MIB  # below this, the batch grows eightfold at each step
SETTLED_BYTES = 100 * MIB  # smaller batches mislead, however well two forecasts agree
SETTLED_SHARE = 0.06  # by which two forecasts that agree may differ
LARGE_BATCH_BYTES = 1024 * MIB  # from here on, a larger trial only costs time
CLOSING_SECONDS = 0.5  # to end the last child and remove its files
COMPARING_RUNS = 3  # the export's, and the user's own call, which may run twice
COMPARING_SHARE = 1 / 2  # of the search's time, at most


class BuildSearch(Strategy):
    """Fits a forecast of memory. It cannot climb, as the sizes that matter most are those too large to run."""

    plan: BuildPlan

    def __init__(self, plan: BuildPlan, runner: TrialRunner) -> None:
        super().__init__(plan, runner)
        self.predictor = Predictor(plan, runner, self.verifier)
        self.is_surveyed = False
        self.is_settled = False
        self._run_seconds = 0.0  # of the smallest build, from the start of its process

    def reserved_seconds(self) -> float:
        """The time that short builds have to leave, above all for the comparison."""
        has_compared = bool(self.verifier.compared or self.verifier.refused)
        if has_compared or self.predictor.predict(self.plan.baseline).ok:
            return CLOSING_SECONDS
        needed = COMPARING_RUNS * (self._run_seconds + self.plan.comparing_seconds())
        return CLOSING_SECONDS + min(needed, COMPARING_SHARE * self.runner.seconds)

    def explore(self) -> None:
        self.survey()
        if self.is_surveyed:
            self._grow()
            size = self.predictor.choose().settings[self.plan.lever]
            # What is exported has been run.
            if size not in self.predictor.built and size != self.plan.own_size and self._affords(size):
                self._build(size)

    def confirm(self) -> None:
        """Memory, unlike speed, is the same from run to run, so only the data is left to compare."""
        if self.is_surveyed:
            self.offer()

    def offer(self) -> Trial:
        """What fits and gives the user's data, or else the smallest."""
        trial = self.predictor.choose()
        while trial.ok and not self.verifier.passes(trial.settings):
            trial = self.predictor.choose()  # which now passes over those settings
        return trial

    def survey(self) -> None:
        """Look at the rows one at a time. If that fails, its trial is the only one of the search."""
        plan = self.plan
        runner = self.runner
        arguments = {"span_seconds": min(MOST_SURVEY_SECONDS, SURVEY_SHARE * runner.seconds)}
        run = runner.run(plan.baseline, "baseline", plan.survey, arguments, runner.left_seconds - CLOSING_SECONDS)
        problems = advice.on_survey(run, runner.budget_bytes)
        self.findings.extend(problems)
        if not run.trial.ok:
            runner.record(run.trial)
        elif any(problem.severity == "error" for problem in problems):
            runner.record(dataclasses.replace(run.trial, status="failed", reason=problems[0].message))
        else:
            runner.bench.preload(run.outcome.value.imports)
            plan.learn(run.outcome.value, run.trial.peak_bytes, runner.budget_bytes, runner.seconds)
            self.is_surveyed = True

    def _grow(self) -> None:
        top = self.plan.forecast.batch_rows(self.plan.own_size)
        for size in halvings(top):
            if self._tells_little(size, top):
                continue
            if self._is_too_large(size):
                return
            if not self._affords(size):
                raise OutOfTime
            if not self._build(size):
                return
            self.is_settled = self._has_settled(size, top)
            if self.is_settled:
                return

    def _tells_little(self, size: int, top: int) -> bool:
        forecast = self.plan.forecast
        if size <= forecast.survey.widening.row:
            return True
        is_near_the_last = 1 < size < min(top, 8 * self.predictor.largest_built)
        return is_near_the_last and forecast.first_batch(size) < SMALL_BATCH_BYTES

    def _is_too_large(self, size: int) -> bool:
        forecast = self.plan.forecast
        leaked = forecast.leaked_bytes(self._made_rows(size))
        peak = forecast.with_margin(forecast.flush_bytes(forecast.first_batch(size)) + leaked)
        return (size > 1 and peak > self.runner.budget_bytes) or forecast.overflow(size) is not None

    def _has_settled(self, size: int, top: int) -> bool:
        """Whether the latest build has left the forecast for the largest size about where it was."""
        forecast = self.plan.forecast
        held = forecast.first_batch(size)
        if size == top or held >= LARGE_BATCH_BYTES:
            return True
        if len(self.predictor.built) <= 2 or held < SETTLED_BYTES:
            return False
        now = forecast.flush_bytes(forecast.held(top))
        before = forecast.flush_bytes(forecast.held(top), without_last=True)
        return abs(now / before - 1) < SETTLED_SHARE

    def _affords(self, size: int) -> bool:
        forecast = self.plan.forecast
        # The first build has too few rows to give a pace.
        pace = forecast.row_seconds if len(self.predictor.built) > 1 else forecast.survey.row_seconds
        needed = 1.1 * self._made_rows(size) * pace + SHORTEST_SECONDS
        return needed < self.runner.left_seconds - self.reserved_seconds()

    def _made_rows(self, size: int) -> int:
        """By a short build."""
        return self.plan.forecast.batch_rows(BATCHES * size)

    def _build(self, size: int) -> bool:
        """A short build. False if it does not pass."""
        runner = self.runner
        began = runner.bench.now()
        with runner.keeping_back(self.reserved_seconds()):
            trial, outcome = runner.run_to_its_end(self.plan.probing(size), self.plan.probe, {"rows": size})
        self._run_seconds = self._run_seconds or runner.bench.now() - began
        if not trial.ok:
            runner.record(trial)
            return False
        point: Point = outcome.value
        self.predictor.add(size, dataclasses.replace(point, peak_bytes=max(trial.peak_bytes, point.peak_bytes)))
        return True

    def best_and_others(self) -> tuple[Trial, list[Trial]]:
        """The best trial, and those that belong in the table beside the ladder."""
        return self.predictor.choose(), self.runner.trials

    def extra_findings(self, best: Trial) -> list[Finding]:
        return []

    def _if_compared(self, best: Trial) -> Trial:
        """The time, or an interrupt, may end the search before the comparison."""
        if not best.ok or self.verifier.has_passed(best.settings):
            return best
        reason = "was not compared with your own call, as the search ended first"
        message = f"{as_arguments(best.settings)} should fit, and is not offered: it {reason}."
        self.findings.append(Finding.of(codes.NOT_COMPARED, message, MORE_SECONDS_FIX))
        self.verifier.refused.append(Refusal(best.settings, reason))
        return self.predictor.predict(best.settings)

    def result(self) -> BuildTuning:
        plan = self.plan
        runner = self.runner
        if not self.is_surveyed:
            only = runner.trials[0] if runner.trials else runner.unrun(plan.baseline, "baseline")
            return BuildTuning((only,), only, only, runner.budget_bytes, self.findings)
        best, others = self.best_and_others()
        best = self._if_compared(best)
        ladder = self.predictor.ladder(plan.baseline)
        baseline = ladder[-1]
        best = next((trial for trial in ladder if trial == best), best)  # the table marks it by its identity
        runs = {id(trial): trial for trial in (*ladder, *others, best)}
        findings = advice.on_forecast(plan.forecast, baseline, best, plan.lever, self.is_settled)
        sizes = self.predictor.sizes()
        surplus = plan.forecast.surplus_bytes
        return BuildTuning(
            tuple(runs.values()),
            baseline,
            best,
            runner.budget_bytes,
            [*findings, *self.extra_findings(best), *self.findings],
            comparisons=self.verifier.compared,
            lever=plan.lever,
            surveyed_rows=len(plan.forecast.survey.held),
            rows=plan.forecast.rows,
            forecast=[Peak(size, plan.peak_bytes({**plan.baseline, plan.lever: size})) for size in sizes],
            short_builds=[Peak(point.rows, point.peak_bytes + surplus) for point in plan.forecast.points],
            surplus_bytes=surplus if plan.kernel_bytes else None,
            edit_forms=plan.edit_forms,
        )
