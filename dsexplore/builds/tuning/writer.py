"""`dx.tune_writer`: a `writer_batch_size` at which a generator or a builder fits in memory."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple, cast

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.units import format_bytes, format_seconds, require_positive
from dsexplore.builds import Job, is_builder
from dsexplore.builds.tuning import _internals, parts
from dsexplore.builds.tuning.audio import FORMS, Cost, cost_of
from dsexplore.builds.tuning.plan import BuildPlan
from dsexplore.builds.tuning.result import BuildTuning, EditForm
from dsexplore.builds.tuning.search import BuildSearch
from dsexplore.builds.tuning.survey import LATE_IMPORTS, Survey, take_survey
from dsexplore.builds.tuning.tap import Point, short_build
from dsexplore.builds.tuning.writer_runs import run_build, watch_build
from dsexplore.report.findings import Finding
from dsexplore.search.aliases import Payload
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import Observe, search
from dsexplore.search.trials import TrialRunner

STORAGE_SECONDS = 5.0  # kept back for the comparison of audio forms, but no more than a sixth of the search
BUILDER_FORMS = (
    EditForm("", "DEFAULT_WRITER_BATCH_SIZE = {writer_batch_size}"),
    EditForm("That line goes into the builder's class. Or, where the builder is made:", "{}"),
)
STORAGE_FIX = (
    "Audio() stores an array as 16-bit WAV. To store a file's own bytes, or only its path, yield "
    '{"bytes": content, "path": None} or the path. With paths the files have to stay where they are.'
)


class WriterPlan(BuildPlan):
    recipe = "writer"
    preload: Sequence[str] = ("datasets", __name__)

    def __init__(self, job: Job, rows: int | None, options: Mapping[str, object]) -> None:
        self.payload = {"job": job, "options": options, "rows": rows}
        self.rows = rows
        is_instance = is_builder(job) and not isinstance(job, type)
        # gen_kwargs may hold credentials, and features have no literal, so neither is written into the code.
        self.constants = {"build_required": tuple(options), "needs_instance": is_instance}
        self.baseline = {"writer_batch_size": None}  # the survey finds what `datasets` makes of that
        if _has_audio(job, options) and not version("datasets").startswith("3."):  # which encodes without torch
            self.preload = (*self.preload, *LATE_IMPORTS)
        # A size that was passed to the builder outranks that of its class.
        has_own_size = is_instance and _internals.batch_size_of(job) != job.DEFAULT_WRITER_BATCH_SIZE
        if is_builder(job) and not has_own_size:
            self.edit_forms = BUILDER_FORMS

    @staticmethod
    def survey(payload: Payload, span_seconds: float) -> Survey:
        return take_survey(lambda: run_build(payload), payload["job"], span_seconds, payload["rows"])

    @staticmethod
    def probe(payload: Payload, rows: int) -> Point:
        return short_build(lambda: run_build(payload), rows, writes=rows)

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        part = parts.part_for_types(self.forecast.survey, settings[self.lever])
        return parts.compare_runs(
            lambda: observe(watch_build, part=part, own=True),
            lambda: observe(watch_build, settings, part=part, own=False),
            parts.FEATURES_FIX,
        )


def _has_audio(job: Job, options: Mapping[str, object]) -> bool:
    """By the repr of the features, as `datasets` has no public walk through nested ones."""
    features = options.get("features") or getattr(getattr(job, "info", None), "features", None)
    return "Audio(" in repr(features)


class Storage(NamedTuple):
    """A row of `BuildTuning.storage`."""

    form: str
    disk_bytes: int
    peak_bytes: int
    decode_seconds: float


class WriterSearch(BuildSearch):
    """Also compares the ways to store the job's audio, at the user's own batch size."""

    def __init__(self, plan: BuildPlan, runner: TrialRunner) -> None:
        super().__init__(plan, runner)
        self._storage: list[Storage] = []

    def reserved_seconds(self) -> float:
        reserved = super().reserved_seconds()
        if self.plan.forecast.survey.clips:
            reserved += min(STORAGE_SECONDS, self.runner.seconds / 6)
        return reserved

    def confirm(self) -> None:
        super().confirm()
        if self.is_surveyed and self.plan.forecast.survey.clips:
            with self.runner.keeping_back(super().reserved_seconds()):
                for form in FORMS:
                    self._weigh(form)

    def _weigh(self, form: str) -> None:
        plan = self.plan
        forecast = plan.forecast
        arguments = {"form": form, "clips": forecast.survey.clips}
        trial, outcome = self.runner.run_to_its_end(plan.baseline, cost_of, arguments)
        if not trial.ok:
            return
        cost: Cost = outcome.value
        held = forecast.survey.held
        typical = sum(held) / len(held) / held[0]  # the clips are from the first row
        empty = min((point.filled_bytes - point.held_bytes for point in forecast.points), default=forecast.survey_peak)
        empty += forecast.surplus_bytes
        rise = 0 if form == "paths" else max(0, max(cost.peak_bytes, trial.peak_bytes) - cost.start_bytes)
        batch = typical * forecast.batch_rows(plan.own_size) * rise / cost.rows
        disk = int(typical * cost.disk_bytes)
        self._storage.append(Storage(form, disk, int(empty + batch), typical * cost.decode_seconds))

    def extra_findings(self, best: Trial) -> list[Finding]:
        if not self._storage:
            return []
        costs = "; ".join(
            f"as {each.form} {format_bytes(each.disk_bytes)} and {format_seconds(each.decode_seconds)}"
            for each in self._storage
        )
        message = f"From a sample, a row's audio takes this much disk and decoding time: {costs}."
        return [Finding.of(codes.AUDIO_STORAGE, message, STORAGE_FIX)]

    def result(self) -> BuildTuning:
        return dataclasses.replace(super().result(), storage=pd.DataFrame(self._storage))


def tune_writer(
    job: Job,
    *,
    rows: int | None = None,
    features: Mapping[str, object] | None = None,
    gen_kwargs: Mapping[str, object] | None = None,
    memory_budget: int | str | None = None,
    memory_limit: int | str | None = None,
    seconds: float = 60,
) -> BuildTuning:
    """Predict the peak memory of a dataset build from short real builds, and find a `writer_batch_size` that fits.

    `job` is a generator function, or a `GeneratorBasedBuilder` or its class. `rows` is how many rows it yields in all.
    `memory_budget` is for a fresh process. `memory_limit` is for this one, with all that it holds already.

    >>> tuning = dx.tune_writer(songs, features=features, rows=150, memory_budget="12GiB")
    >>> tuning.baseline.peak_bytes, tuning.edit
    """
    _require_job(job)
    if rows is not None:
        require_positive(rows, "rows")
        rows = int(rows)
    if is_builder(job) and (gen_kwargs or (features and not isinstance(job, type))):
        raise OptionError("A builder has its own features and gen_kwargs. Make it as you would, and pass just that.")
    if type(features) is dict:
        from datasets import Features

        features = Features(features)
    options = {name: value for name, value in {"features": features, "gen_kwargs": gen_kwargs}.items() if value}
    plan = WriterPlan(job, rows, options)
    return cast(BuildTuning, search(plan, plan.budget(memory_budget, memory_limit), seconds, kind=WriterSearch))


def _require_job(job: Job) -> None:
    if inspect.isgenerator(job):
        raise OptionError(
            "That generator has already been called. Pass the function, and its arguments as gen_kwargs=."
        )
    if not is_builder(job) and (isinstance(job, type) or not callable(job)):
        name = job.__name__ if isinstance(job, type) else type(job).__name__
        raise OptionError(f"{name} is neither a generator function nor a GeneratorBasedBuilder. Pass one of those.")
