"""`dx.tune_map`: batch sizes at which a `Dataset.map` fits in memory, and the `num_proc` at which it is fastest."""

import dataclasses
import inspect
import itertools
import math
import numbers
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.optional import is_instance
from dsexplore.base.secrets import has_secret
from dsexplore.base.units import MIB, format_bytes, listed
from dsexplore.builds.tuning.forecast import Forecast
from dsexplore.builds.tuning.map_runs import run_map, watch_types
from dsexplore.builds.tuning.parts import FEATURES_FIX, compare_runs, part_for_types
from dsexplore.builds.tuning.result import BuildTuning
from dsexplore.builds.tuning.search import BuildPlan, BuildSearch
from dsexplore.builds.tuning.shares import DROPS_OTHER_ROWS, compare_shares
from dsexplore.builds.tuning.survey import MOST_ROWS, Survey, take_survey
from dsexplore.builds.tuning.tap import Point, build_one_batch
from dsexplore.measure.allowance import core_count
from dsexplore.measure.runner import Outcome
from dsexplore.report.findings import Finding
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import Observe, Search, search

DEFAULT_SIZE = 1000  # of both batches in `.map`
WORKER_BYTES = 24 * MIB  # what a forked worker soon has to itself
BUFFER_COPIES = 3  # a result that stays in memory grows by doubling, and was measured at 2 to 3 times its size
RACE_SECONDS = 2.0  # how long one process should take over the rows on which settings are compared
QUICK_SECONDS = 1.0  # a whole job that is quicker cannot gain from workers
PART_SECONDS, PART_SHARE = 1.0, 1 / 40  # for the rows of one run of a comparison: at most, and of the search's time
PART_ROOM = 0.85  # of the budget, for a part at the user's own batch size
# `datasets` returns whatever is cached under these names, whichever dataset and function it is given.
OF_ONE_DATASET = ("cache_file_name", "new_fingerprint")
KEPT_IN_MEMORY_FIX = (
    "Leave out keep_in_memory, and map a dataset that is on disk: dataset.save_to_disk(folder), then "
    "load_from_disk(folder). Or pass cache_file_name=, with a new name for each dataset and function, as a name that "
    "was used gives the old rows."
)


def _can_be_written(name: str, value: Any) -> bool:
    """Whether an option may stand in exported code. Any other is a required argument of it."""
    if value is None or type(value) in (bool, int):
        return True
    texts = value if type(value) in (list, tuple) else [value]
    return name not in OF_ONE_DATASET and all(type(text) is str and not has_secret(text) for text in texts)


def _spread(start: int, stop: int) -> list[int]:
    """Rows from all over a range. Its ends come first, as the dataset may be sorted by size."""
    positions = np.linspace(start, stop - 1, min(stop - start, MOST_ROWS)).round().astype(int)
    return [*np.unique(positions[[0, -1]]).tolist(), *np.random.default_rng(0).permutation(positions[1:-1]).tolist()]


class MapPlan(BuildPlan):
    recipe = "mapping"
    edit_forms = (("", "{}"),)
    preload = ("datasets", "dsexplore.builds.tuning.mapping")
    rows: int

    def __init__(self, dataset: Any, function: Any, options: dict[str, Any]) -> None:
        self.rows = len(dataset)
        self.batched = bool(options.get("batched"))
        self.drops_rows = self.batched and bool(options.get("drop_last_batch"))
        size = options.get("batch_size", DEFAULT_SIZE)
        self.asked: Sequence[int] = sorted(size) if isinstance(size, list | tuple | range) else ()
        if self.asked:
            size = DEFAULT_SIZE
        self.own_batch_size = size
        self.baseline = {
            "writer_batch_size": options.get("writer_batch_size", DEFAULT_SIZE),  # the survey finds what None means
            "num_proc": options.get("num_proc") or None,
        }
        if self.batched:  # the function's batch then goes to the file at once, and the writer holds nothing
            self.lever = "batch_size"
            self.sizes = self.asked
            self.baseline["batch_size"] = size if size and size > 0 else self.rows
        self.in_memory = options.get("keep_in_memory") or not (dataset.cache_files or options.get("cache_file_name"))
        self.input_bytes = 0 if dataset.cache_files else dataset.data.nbytes
        others = {name: value for name, value in options.items() if name not in (*self.baseline, "batch_size")}
        kept = {name: value for name, value in others.items() if _can_be_written(name, value)}
        required = tuple(name for name in others if name not in kept)
        self.constants = {"map_options": kept, "map_required": required}
        own = {**options, "batch_size": size}
        self.payload = {"dataset": dataset, "function": function, "options": own, "required": required}

    def code(self, settings: Settings) -> str:
        if settings.get("batch_size") == self.baseline.get("batch_size"):
            # None is all the rows of whichever dataset, and must not become the length of this one.
            settings = {**settings, "batch_size": self.own_batch_size}
        return super().code(settings)

    @staticmethod
    def survey(payload: dict[str, Any], span_seconds: float, positions: Sequence[int] = ()) -> Survey:
        rows = len(payload["dataset"])
        order = positions or _spread(0, rows)

        def build() -> None:
            run_map(payload, order, num_proc=None, batch_size=1)

        return take_survey(build, payload["function"], span_seconds, rows, order)

    @staticmethod
    def probe(payload: dict[str, Any], rows: int) -> Point:
        def build() -> None:
            run_map(payload, range(rows), drop_last_batch=False)

        return build_one_batch(build, rows, writes=1 if payload["options"].get("batched") else rows)

    def probing(self, size: int) -> Settings:
        # A batched function gets a small batch from a small dataset, so its batch_size stays as it is.
        return {**self.baseline, "num_proc": None, **({} if self.batched else {self.lever: size})}

    def choices(self) -> Sequence[Settings]:
        own = self.baseline["num_proc"] or 1
        counts = [own >> halvings for halvings in range(1, own.bit_length())]
        return [self.baseline, *({**self.baseline, "num_proc": count if count > 1 else None} for count in counts)]

    def result_bytes(self, forecast: Forecast) -> int:
        return int(self.rows * forecast.survey.stored_bytes / len(forecast.survey.held))

    def peak_bytes(self, forecast: Forecast, settings: Settings) -> int:
        workers = min(settings["num_proc"] or 0, self.rows)
        start = forecast.survey.start_bytes
        peak = forecast.peak_bytes(min(settings[self.lever], math.ceil(self.rows / (workers or 1))))
        if workers:
            each = peak - start + WORKER_BYTES if sys.platform == "linux" else peak
            peak = start + workers * each + 2 * self.input_bytes  # rows in memory are pickled for their worker
        return peak + BUFFER_COPIES * self.result_bytes(forecast) if self.in_memory else peak

    @staticmethod
    def drive(payload: dict[str, Any], least_seconds: float, most_seconds: float, rows: int = 0) -> float:
        began = time.perf_counter()
        run_map(payload, range(rows), drop_last_batch=False)  # these rows may be fewer than a batch
        return rows / (time.perf_counter() - began)

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        return dataclasses.replace(trial, rows_per_second=outcome.value, extras={"measured_bytes": trial.peak_bytes})

    @property
    def row_seconds(self) -> float:
        """In the largest batch that was built. The survey's batches of one row are slower."""
        points = self.forecast.points
        return points[-1].seconds / points[-1].rows if points else self.forecast.survey.row_seconds

    @property
    def part_seconds(self) -> float:
        return min(PART_SECONDS, PART_SHARE * self.seconds)

    def comparing_seconds(self) -> float:
        return max(self.part_seconds, 3 * self.row_seconds)

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        changed = self.changed(settings)
        if self.drops_rows:  # which rows those are follows from the length of the whole, so no part can show it
            return Comparison("", DROPS_OTHER_ROWS)
        size = settings[self.lever]
        first_batch = self._first_batch(observe, size) if self.lever in changed else None
        if first_batch and not self.batched:
            part = part_for_types(first_batch, size)
            comparison = compare_runs(
                lambda: observe(watch_types, part=part, own=True),
                lambda: observe(watch_types, settings, part=part, own=False),
                FEATURES_FIX,
            )
            if comparison.difference or "num_proc" not in changed:
                return comparison
        telling_rows = first_batch.telling_rows if first_batch and self.batched else []
        return compare_shares(observe, self.baseline, settings, self.payload, telling_rows, self._affords_part)

    def _first_batch(self, observe: Observe, size: int) -> Survey:
        """A survey that has looked into the user's first batch, both before row `size` and after it."""
        survey = self.forecast.survey
        end = min(self.baseline[self.lever], self.rows)
        if survey.complete or size >= end or self.payload["options"].get("features"):
            return survey
        in_turns = itertools.chain(*itertools.zip_longest(range(size), _spread(size, end)))
        positions = [position for position in in_turns if position is not None]
        return observe(self.survey, span_seconds=2 * self.part_seconds, positions=positions)

    def _affords_part(self, rows: int) -> bool:
        workers = self.baseline["num_proc"] or 0
        peak = self.forecast.flush_bytes(self.forecast.held(rows)) + workers * WORKER_BYTES
        return rows * self.row_seconds <= self.part_seconds and peak <= PART_ROOM * self.budget


class MapSearch(BuildSearch):
    plan: MapPlan
    fitted: Trial | None = None  # the first run of the settings that fit, which the others race against

    def explore(self) -> None:
        super().explore()
        if not self.forecast or not (start := self.offer()).ok:
            return
        plan = self.plan
        pace = plan.row_seconds
        if plan.rows * pace < QUICK_SECONDS and not plan.asked and start.settings == plan.baseline:
            return
        rows = max(int(min(RACE_SECONDS, self.seconds / 15) / pace), 2 * max(plan.asked, default=0), 2 * core_count())
        plan.arguments = {"rows": min(plan.rows, rows)}
        self.longest = 1.5 * plan.arguments["rows"] * pace
        self.fitted = self.measure(start.settings, "baseline")
        if not self.fitted.ok:
            return
        for size in plan.asked:
            self.climb([each for each in [{**self.leader.settings, "batch_size": size}] if self.predict(each).ok])
        own = self.leader.settings["num_proc"] or 1
        leader = self.leader
        counts = sorted({core_count(), *(2**power for power in range(1, (2 * core_count()).bit_length()))})
        for ladder in ([count for count in counts if count > own], [None] * (own > 1)):
            if self.leader is leader:
                fits = (self._with_workers(leader.settings, count) for count in ladder)
                self.climb([settings for settings in fits if settings])

    def _with_workers(self, settings: Settings, count: int | None) -> Settings | None:
        wanted = {**settings, "num_proc": count}
        if self.predict(wanted).ok:
            return wanted
        smaller = None if self.plan.batched else self.fitting(wanted)
        return smaller.settings if smaller else None

    def confirm(self) -> None:
        if self.fitted:
            Search.confirm(self)
        else:
            super().confirm()

    def outcome(self) -> tuple[Trial, list[Trial]]:
        def whole(trial: Trial) -> Trial:
            if not trial.ok:
                return trial
            peak = max(trial.peak_bytes, self.predict(trial.settings).peak_bytes)
            extras = {**trial.extras, "speed_up": trial.rows_per_second / self.baseline.rows_per_second}
            stage = "search" if trial.stage == "baseline" else trial.stage
            return dataclasses.replace(trial, peak_bytes=peak, predicted=True, extras=extras, stage=stage)

        runs = {id(trial): whole(trial) for trial in self.trials}
        won = self.confirmed and self.leader.ok and self.leader is not self.baseline
        return runs[id(self.leader)] if won else self.choose(), list(runs.values())

    def extra_findings(self, best: Trial) -> list[Finding]:
        plan = self.plan
        forecast = self.forecast
        found = []
        assert forecast
        if plan.in_memory and (size := BUFFER_COPIES * plan.result_bytes(forecast)) > best.peak_bytes / 3:
            message = (
                f"This map keeps its whole result in memory, {format_bytes(plan.result_bytes(forecast))}, and takes up "
                f"to {format_bytes(size)} while that grows. No batch size changes this."
            )
            found.append(Finding.of(codes.KEPT_IN_MEMORY, message, KEPT_IN_MEMORY_FIX))
        if plan.batched and not plan.asked and not best.ok:
            sizes = [size for size in self.sizes() if self.predict({**plan.baseline, "batch_size": size}).ok][-3:]
            message = (
                "With batched=True the function's batch fills memory. Its size can change the result, so it stays."
            )
            fix = f"Tune with batch_size={sizes}. One of those is offered only if it gives the same rows."
            if sizes:
                found.append(Finding.of(codes.BATCH_SIZE_KEPT, message, fix))
        return found


def tune_map(
    dataset: Any,
    function: Callable[..., Any],
    *,
    memory_budget: int | str | None = None,
    seconds: float = 60,
    **map_options: Any,
) -> BuildTuning:
    """Predict the peak memory of `dataset.map(function, **map_options)`, and find settings that fit and are fast.

    It tries `writer_batch_size` and `num_proc`. `batch_size` can change the result, so it is tried only if a list.
    Settings are offered only if they gave the same data as the user's own call on a part of the dataset.

    >>> dx.tune_map(dataset, tokenize, batched=True, batch_size=[100, 1000], memory_budget="8GiB")
    """
    if not is_instance(dataset, "datasets", "Dataset"):
        fix = 'Pass one split, as in dataset["train"].' if isinstance(dataset, dict) else "Only that writes batches."
        raise OptionError(f"A {type(dataset).__name__} is not a datasets.Dataset. {fix}")
    if not callable(function):
        raise OptionError(f"function= is a {type(function).__name__}. Give the function that you pass to .map.")
    if not len(dataset):
        raise OptionError("The dataset has no rows, so there is nothing to map.")
    known = list(inspect.signature(dataset.map).parameters)[1:]
    if unknown := [name for name in map_options if name not in known]:
        raise OptionError(f"Dataset.map has no argument {listed(unknown)}. It takes {listed(known, 30)}.")
    for name in ("batch_size", "writer_batch_size", "num_proc"):
        if isinstance(map_options.get(name), numbers.Integral):
            map_options[name] = int(map_options[name])  # NumPy's numbers have no literal
    if isinstance(sizes := map_options.get("batch_size"), list | tuple | range) and not (
        map_options.get("batched") and sizes and all(isinstance(size, int) and size > 0 for size in sizes)
    ):
        raise OptionError(f"batch_size={sizes!r} cannot work. Give sizes above zero, and batched=True.")
    return cast(BuildTuning, search(MapPlan(dataset, function, map_options), memory_budget, seconds, kind=MapSearch))
