"""The search of a map: first settings that fit, and then a climb for speed among those that fit too."""

import dataclasses
from collections.abc import Iterable
from functools import partial

from dsexplore.base import codes
from dsexplore.base.units import format_bytes
from dsexplore.builds.tuning.map_plan import BUFFER_COPIES, MapPlan
from dsexplore.builds.tuning.result import BuildTuning
from dsexplore.builds.tuning.search import BuildSearch
from dsexplore.measure.allowance import core_count
from dsexplore.measure.runner import Outcome
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import ChildFunction
from dsexplore.search.result import Settings, Trial, as_arguments, changes
from dsexplore.search.search import MORE_SECONDS_FIX, Ladder, Search
from dsexplore.search.trials import TrialRunner

RACE_SECONDS = 2.0  # how long one process should take over the rows on which settings are compared
FINGERPRINT_SHARE = 0.1  # of the search's time, for each process that hashes the function
QUICK_SECONDS = 1.0  # a whole job that is quicker cannot gain from workers
KEPT_IN_MEMORY_FIX = (
    "Leave out keep_in_memory, and map a dataset that is on disk: dataset.save_to_disk(folder), then "
    "load_from_disk(folder). Or pass a path with its folder, as in `cache_file_name='./mapped.arrow'`. Take a new name "
    "for each dataset and function, as a name that was used gives the old rows."
)


class MapSearch(BuildSearch):
    """The baseline of its `race` is not the user's own, but the nearest settings that fit."""

    plan: MapPlan

    def __init__(self, plan: MapPlan, runner: TrialRunner) -> None:
        super().__init__(plan, runner)
        self.race = Search(plan, runner, self.verifier)
        self._has_raced = False

    def explore(self) -> None:
        super().explore()
        if self.is_surveyed and (start := self.offer()).ok and self._may_gain(start.settings):
            self._race_from(start.settings)

    def survey(self) -> None:
        super().survey()
        if self.is_surveyed:
            self.findings.extend(self.plan.cache_findings(self._observe_briefly))

    def _observe_briefly(self, function: ChildFunction, **arguments: object) -> Outcome:
        seconds = min(self.runner.left_seconds, FINGERPRINT_SHARE * self.runner.seconds)
        run = self.runner.run(self.plan.baseline, "search", function, arguments, seconds)
        if run.trial.status == "interrupted":
            raise KeyboardInterrupt
        return run.outcome

    def _may_gain(self, start: Settings) -> bool:
        plan = self.plan
        is_quick = plan.rows * plan.forecast.row_seconds < QUICK_SECONDS
        return not is_quick or bool(plan.asked_sizes) or start != plan.baseline

    def _race_from(self, start: Settings) -> None:
        plan = self.plan
        pace = plan.forecast.row_seconds
        affordable = int(min(RACE_SECONDS, self.runner.seconds / 15) / pace)
        rows = min(plan.rows, max(affordable, 2 * max(plan.asked_sizes, default=0), 2 * core_count()))
        plan.arguments = {"rows": rows}
        self.race.longest_seconds = 1.5 * rows * pace
        first = self.race.measure(start, "baseline")
        self._has_raced = True
        if first.ok:
            for size in plan.asked_sizes:
                self.race.climb_stage(partial(self._batch_size_ladders, size))
            self.race.climb_stage(self._worker_ladders)

    def _batch_size_ladders(self, size: int, best: Settings) -> Iterable[Ladder]:
        settings = {**best, "batch_size": size}
        if self.predictor.predict(settings).ok:
            yield [settings]

    def _worker_ladders(self, best: Settings) -> Iterable[Ladder]:
        """More workers, and then none."""
        own = best["num_proc"] or 1
        counts = {core_count(), *(2**power for power in range(1, (2 * core_count()).bit_length()))}
        yield self._with_workers(best, [count for count in sorted(counts) if count > own])
        if own > 1:
            yield self._with_workers(best, [None])

    def _with_workers(self, best: Settings, counts: Iterable[int | None]) -> Ladder:
        """For each count that fits, if need be with a smaller batch of the writer."""
        ladder = []
        for count in counts:
            wanted = {**best, "num_proc": count}
            if self.predictor.predict(wanted).ok:
                ladder.append(wanted)
            elif not self.plan.is_batched and (smaller := self.predictor.fitting(wanted)):
                ladder.append(smaller.settings)
        return ladder

    def confirm(self) -> None:
        if self._has_raced:
            self.race.confirm()
        else:
            super().confirm()

    def best_and_others(self) -> tuple[Trial, list[Trial]]:
        race = self.race
        runs = {id(trial): self._for_the_whole_job(trial) for trial in self.runner.trials}
        has_won = race.is_confirmed and race.leader.ok and race.has_challenger
        best = runs[id(race.leader)] if has_won else self.predictor.choose()
        return best, list(runs.values())

    def _for_the_whole_job(self, trial: Trial) -> Trial:
        """A trial of the race, which ran on some of the rows."""
        if not trial.ok:
            return trial
        return dataclasses.replace(
            trial,
            peak_bytes=max(trial.peak_bytes, self.predictor.predict(trial.settings).peak_bytes),
            predicted=True,
            extras={**trial.extras, "speed_up": trial.rows_per_second / self.race.baseline.rows_per_second},
            stage="search" if trial.stage == "baseline" else trial.stage,
        )

    def extra_findings(self, best: Trial) -> list[Finding]:
        return [*self._on_unconfirmed(), *self._on_kept_result(best), *self._on_kept_batch_size(best)]

    def result(self) -> BuildTuning:
        return dataclasses.replace(super().result(), seeks_speed=True)

    def _on_unconfirmed(self) -> list[Finding]:
        race = self.race
        if race.is_confirmed or not race.has_challenger or not race.leader.ok:
            return []
        edit = as_arguments(changes(race.leader.settings, self.plan.baseline))
        message = f"{edit} was the fastest, but no second run has confirmed that."
        return [Finding.of(codes.UNCONFIRMED, message, MORE_SECONDS_FIX)]

    def _on_kept_result(self, best: Trial) -> list[Finding]:
        result_bytes = self.plan.result_bytes
        growing_bytes = BUFFER_COPIES * result_bytes
        if not self.plan.keeps_in_memory or growing_bytes <= best.peak_bytes / 3:
            return []
        message = (
            f"This map keeps its whole result in memory, {format_bytes(result_bytes)}, and takes up "
            f"to {format_bytes(growing_bytes)} while that grows. No batch size changes this."
        )
        return [Finding.of(codes.KEPT_IN_MEMORY, message, KEPT_IN_MEMORY_FIX)]

    def _on_kept_batch_size(self, best: Trial) -> list[Finding]:
        plan = self.plan
        if not plan.is_batched or plan.asked_sizes or best.ok:
            return []
        predictor = self.predictor
        sizes = [size for size in predictor.sizes() if predictor.predict({**plan.baseline, "batch_size": size}).ok]
        if not sizes:
            return []
        message = "With batched=True the function's batch fills memory. Its size can change the result, so it stays."
        fix = f"Tune with batch_size={sizes[-3:]}. One of those is offered only if it gives the same rows."
        return [Finding.of(codes.BATCH_SIZE_KEPT, message, fix)]
