"""The settings of a `Dataset.map`, the memory that they take, and how their data is compared."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from dsexplore.base.aliases import Dataset
from dsexplore.base.secrets import has_secret
from dsexplore.base.units import MIB
from dsexplore.builds.tuning.fingerprints.findings import cache_findings
from dsexplore.builds.tuning.map_runs import MapFunction, run_map, watch_types
from dsexplore.builds.tuning.map_timing import time_map
from dsexplore.builds.tuning.parts import FEATURES_FIX, compare_runs, part_for_types
from dsexplore.builds.tuning.plan import BuildPlan
from dsexplore.builds.tuning.shares import DROPS_OTHER_ROWS, compare_shares
from dsexplore.builds.tuning.survey import MOST_ROWS, Survey, take_survey
from dsexplore.builds.tuning.tap import BATCHES, Point, short_build
from dsexplore.measure.runner import Outcome
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import Payload
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import Observe

DEFAULT_SIZE = 1000  # of both batches in `.map`
WORKER_BYTES = 24 * MIB  # what a forked worker soon has to itself
BUFFER_COPIES = 3  # a result that stays in memory grows by doubling, and was measured at 2 to 3 times its size
MOST_PART_SECONDS = 1.0  # for the rows of one run of a comparison
PART_SHARE = 1 / 40  # of the search's time, for the same
PART_ROOM = 0.85  # of the budget, for a part at the user's own batch size
TUNED = ("writer_batch_size", "num_proc", "batch_size")
# `datasets` returns whatever is cached under these names, whichever dataset and function it is given.
OF_ONE_DATASET = ("cache_file_name", "new_fingerprint")


def _can_be_written(name: str, value: object) -> bool:
    """Whether an option may stand in exported code. Any other is a required argument of it."""
    if value is None or type(value) in (bool, int):
        return True
    texts = value if type(value) is list or type(value) is tuple else [value]
    return name not in OF_ONE_DATASET and all(type(text) is str and not has_secret(text) for text in texts)


def _constants(options: Settings) -> Settings:
    """Those of the recipe, for the options that are not tuned."""
    others = {name: value for name, value in options.items() if name not in TUNED}
    written = {name: value for name, value in others.items() if _can_be_written(name, value)}
    return {"map_options": written, "map_required": tuple(name for name in others if name not in written)}


def _spread(start: int, stop: int) -> list[int]:
    """Rows from all over a range. Its ends come first, as the dataset may be sorted by size."""
    positions = np.linspace(start, stop - 1, min(stop - start, MOST_ROWS)).round().astype(int)
    return [*np.unique(positions[[0, -1]]).tolist(), *np.random.default_rng(0).permutation(positions[1:-1]).tolist()]


class MapPlan(BuildPlan):
    """`asked_sizes` has the values of `batch_size`, where the user gave a list of them to try."""

    recipe = "mapping"
    preload = ("datasets", __name__)
    rows: int

    def __init__(self, dataset: Dataset, function: MapFunction, options: Settings) -> None:
        self.rows = len(dataset)
        self.is_batched = bool(options.get("batched"))
        self.drops_rows = self.is_batched and bool(options.get("drop_last_batch"))
        size = options.get("batch_size", DEFAULT_SIZE)
        self.asked_sizes: Sequence[int] = ()
        if isinstance(size, list | tuple | range):
            self.asked_sizes = sorted(size)
            size = DEFAULT_SIZE
        self.own_batch_size = size
        self.baseline = {
            "writer_batch_size": options.get("writer_batch_size", DEFAULT_SIZE),  # the survey finds what None means
            "num_proc": options.get("num_proc") or None,
        }
        if self.is_batched:  # the function's batch then goes to the file at once, and the writer holds nothing
            self.lever = "batch_size"
            self.sizes = self.asked_sizes
            self.baseline["batch_size"] = size if size and size > 0 else self.rows
        has_file = dataset.cache_files or options.get("cache_file_name")
        self.keeps_in_memory = bool(options.get("keep_in_memory") or not has_file)
        self.input_bytes = 0 if dataset.cache_files else dataset.data.nbytes
        self.constants = _constants(options)
        self.payload = {
            "dataset": dataset,
            "function": function,
            "options": {**options, "batch_size": size},
            "required": self.constants["map_required"],
        }

    def code(self, settings: Settings) -> str:
        if settings.get("batch_size") == self.baseline.get("batch_size"):
            # None is all the rows of whichever dataset, and must not become the length of this one.
            settings = {**settings, "batch_size": self.own_batch_size}
        return super().code(settings)

    @staticmethod
    def survey(payload: Payload, span_seconds: float, positions: Sequence[int] = ()) -> Survey:
        rows = len(payload["dataset"])
        order = positions or _spread(0, rows)

        def build() -> None:
            run_map(payload, order, num_proc=None, batch_size=1)

        return take_survey(build, payload["function"], span_seconds, rows, order)

    @staticmethod
    def probe(payload: Payload, rows: int) -> Point:
        def build() -> None:
            made_rows = min(BATCHES * rows, len(payload["dataset"]))
            run_map(payload, range(made_rows), batch_size=rows, drop_last_batch=False)

        return short_build(build, rows, writes=1 if payload["options"].get("batched") else rows)

    def cache_findings(self, observe: Callable[..., Outcome]) -> list[Finding]:
        """Why the same map would not find its result again."""
        return cache_findings(self.payload, observe)

    def probing(self, size: int) -> Settings:
        alone = {**self.baseline, "num_proc": None}
        # `probe` itself gives a batched function its small batch.
        return alone if self.is_batched else {**alone, self.lever: size}

    def choices(self) -> Sequence[Settings]:
        own = self.baseline["num_proc"] or 1
        counts = [own >> halvings for halvings in range(1, own.bit_length())]
        return [self.baseline, *({**self.baseline, "num_proc": count if count > 1 else None} for count in counts)]

    @property
    def result_bytes(self) -> int:
        survey = self.forecast.survey
        return int(self.rows * survey.stored_bytes / len(survey.held))

    def peak_bytes(self, settings: Settings) -> int:
        workers = min(settings["num_proc"] or 0, self.rows)
        forecast = self.forecast
        peak = forecast.peak_bytes(min(settings[self.lever], math.ceil(self.rows / (workers or 1))))
        if workers:
            start = forecast.survey.start_bytes
            once = forecast.surplus_bytes + forecast.leaked_bytes(self.rows)  # a worker leaks only its own rows
            each = peak - once - start + WORKER_BYTES if sys.platform == "linux" else peak - once
            peak = start + once + workers * each + 2 * self.input_bytes  # rows in memory are pickled for their worker
        if self.keeps_in_memory:
            peak += BUFFER_COPIES * self.result_bytes
        return peak

    @staticmethod
    def drive(payload: Payload, least_seconds: float, most_seconds: float, rows: int = 0) -> float:
        """Rows a second over the whole dataset, which pays for the start only once."""
        times = time_map(payload, rows)
        whole_rows = len(payload["dataset"])
        return whole_rows / (times.once_seconds + times.rows_seconds * whole_rows / rows)

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        return dataclasses.replace(trial, rows_per_second=outcome.value, extras={"measured_bytes": trial.peak_bytes})

    @property
    def part_seconds(self) -> float:
        return min(MOST_PART_SECONDS, PART_SHARE * self.seconds)

    def comparing_seconds(self) -> float:
        return max(self.part_seconds, 3 * self.forecast.row_seconds)

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        if self.drops_rows:  # which rows those are follows from the length of the whole, so no part can show it
            return Comparison("", DROPS_OTHER_ROWS)
        changed = self.changed(settings)
        telling_rows: Sequence[int] = ()
        if self.lever in changed and self.is_batched:
            telling_rows = self._first_batch(observe, settings[self.lever]).telling_rows
        elif self.lever in changed:
            comparison = self._compare_types(observe, settings)
            if comparison.difference or "num_proc" not in changed:
                return comparison
        return compare_shares(observe, self.baseline, settings, self.payload, telling_rows, self._affords_part)

    def _compare_types(self, observe: Observe, settings: Settings) -> Comparison:
        size = settings[self.lever]
        part = part_for_types(self._first_batch(observe, size), size)
        return compare_runs(
            lambda: observe(watch_types, part=part, own=True),
            lambda: observe(watch_types, settings, part=part, own=False),
            FEATURES_FIX,
        )

    def _first_batch(self, observe: Observe, size: int) -> Survey:
        """A survey that has looked into the user's first batch, both before row `size` and after it."""
        survey = self.forecast.survey
        end = min(self.own_size, self.rows)
        if survey.complete or size >= end or self.payload["options"].get("features"):
            return survey
        in_turns = itertools.chain(*itertools.zip_longest(range(size), _spread(size, end)))
        positions = [position for position in in_turns if position is not None]
        return observe(self.survey, span_seconds=2 * self.part_seconds, positions=positions)

    def _affords_part(self, rows: int) -> bool:
        forecast = self.forecast
        workers = self.baseline["num_proc"] or 0
        peak = forecast.flush_bytes(forecast.held(rows)) + workers * WORKER_BYTES
        return rows * forecast.row_seconds <= self.part_seconds and peak <= PART_ROOM * self.budget_bytes
