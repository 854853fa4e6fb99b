"""`dx.tune_writer`: a `writer_batch_size` at which a generator or a builder fits in memory."""

import dataclasses
import inspect
import itertools
import os
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.units import format_bytes, format_seconds, require_positive
from dsexplore.builds import is_builder
from dsexplore.builds.tuning import parts
from dsexplore.builds.tuning.audio import FORMS, Clip, Cost, cost_of
from dsexplore.builds.tuning.caches import downloads_like, spare_caches
from dsexplore.builds.tuning.result import BuildTuning
from dsexplore.builds.tuning.search import BuildPlan, BuildSearch
from dsexplore.builds.tuning.survey import LATE_IMPORTS, Survey, take_survey
from dsexplore.builds.tuning.tap import Point, build_folder, build_one_batch, only_ours
from dsexplore.measure.patches import Method, Patches
from dsexplore.measure.runner import trial_module
from dsexplore.measure.system import own_peak_bytes
from dsexplore.report.findings import Finding
from dsexplore.search.comparison import Comparison
from dsexplore.search.outputs import Output
from dsexplore.search.result import Settings, Trial
from dsexplore.search.search import Observe, OutOfTime, search

STORAGE_SECONDS = 5.0  # kept back for the comparison of audio forms, but no more than a sixth of the search
BUILDER_FORMS = (
    ("", "DEFAULT_WRITER_BATCH_SIZE = {writer_batch_size}"),
    ("That line goes into the builder's class. Or, where the builder is made:", "{}"),
)


def _preparing(job: Any) -> dict[str, Any]:
    """In a child: the arguments of `download_and_prepare` that keep a builder out of the user's cache."""
    import datasets

    # datasets 3 looks for the file of the class's module, and a class that was sent here has none.
    home = sys.modules.setdefault(job.__module__, types.ModuleType(job.__module__))
    stand_in = Path(tempfile.gettempdir(), "dsexplore_job.py")
    stand_in.touch()
    vars(home).setdefault("__file__", str(stand_in))
    theirs = getattr(job, "_cache_downloaded_dir", datasets.config.DOWNLOADED_DATASETS_PATH)
    config = datasets.DownloadConfig(
        cache_dir=downloads_like(theirs),
        use_etag=False,
        token=getattr(job, "token", None),
        storage_options=getattr(job, "storage_options", None) or {},
    )
    output_dir = os.path.join(build_folder(), "output")  # a builder's own __init__ may ignore cache_dir
    return {"download_config": config, "output_dir": output_dir, "verification_mode": "no_checks"}


def _build(payload: dict[str, Any], own: bool = False) -> Any:
    """In a child: the rendered recipe or the user's own call, with a cache of its own."""
    import datasets

    datasets.disable_progress_bars()
    spare_caches()
    job = payload["job"]
    options = {**payload["options"], "cache_dir": build_folder()}
    preparing = _preparing(job) if is_builder(job) else {}
    if not own:
        return trial_module().build_dataset(job, **options, **preparing)
    if not is_builder(job):
        return datasets.Dataset.from_generator(job, **options)
    builder = job(**options) if isinstance(job, type) else job
    builder.download_and_prepare(**preparing)
    return builder.as_dataset()


def _watch(payload: dict[str, Any], part: Sequence[int], own: bool) -> Output:
    """In a child: a whole build of these rows of the first split, and of the first row of each other split."""
    from datasets import GeneratorBasedBuilder

    wanted = itertools.chain([part], itertools.repeat([0]))

    def prepare_part(original: Method, builder: Any, *arguments: Any, **options: Any) -> None:
        rows = next(wanted)
        generate = builder._generate_examples

        def generate_part(**gen_kwargs: Any) -> Iterator[Any]:
            examples = itertools.islice(generate(**gen_kwargs), rows[-1] + 1)
            return (example for row, example in enumerate(examples) if row in rows)

        builder._generate_examples = generate_part
        original(builder, *arguments, **options)
        builder._generate_examples = generate

    Patches().wrap(GeneratorBasedBuilder, "_prepare_split", only_ours("_output_dir", prepare_part))
    parts.seed_generators(payload["job"], payload["options"])
    parts.seed_new_generators()
    parts.end_batches_as_in_whole(part)
    built = _build(payload, own)
    return parts.output_of(list(built.values()) if isinstance(built, Mapping) else [built])


def _cost(payload: dict[str, Any], form: str, clips: list[Clip]) -> tuple[Cost, int]:
    return cost_of(payload, form, clips), own_peak_bytes()


class WriterPlan(BuildPlan):
    recipe = "writer"

    def __init__(self, job: Any, rows: int | None, options: dict[str, Any]) -> None:
        self.payload = {"job": job, "options": options, "rows": rows}
        self.rows = rows
        is_instance = is_builder(job) and not isinstance(job, type)
        # gen_kwargs may hold credentials, and features have no literal, so neither is written into the code.
        self.constants = {"build_required": tuple(options), "needs_instance": is_instance}
        self.baseline = {"writer_batch_size": None}  # the survey finds what `datasets` makes of that
        has_audio = "Audio(" in repr(options.get("features") or getattr(getattr(job, "info", None), "features", None))
        if has_audio and not version("datasets").startswith("3."):  # which encodes without torch
            self.preload = (*self.preload, *LATE_IMPORTS)
        # A size that was passed to the builder outranks that of its class.
        has_own_size = is_instance and job._writer_batch_size != job.DEFAULT_WRITER_BATCH_SIZE
        self.edit_forms = BUILDER_FORMS if is_builder(job) and not has_own_size else [("", "{}")]

    @staticmethod
    def survey(payload: dict[str, Any], span_seconds: float) -> Survey:
        return take_survey(lambda: _build(payload), payload["job"], span_seconds, payload["rows"])

    @staticmethod
    def probe(payload: dict[str, Any], rows: int) -> Point:
        return build_one_batch(lambda: _build(payload), rows, writes=rows)

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        part = parts.part_for_types(self.forecast.survey, settings[self.lever])
        return parts.compare_runs(
            lambda: observe(_watch, part=part, own=True),
            lambda: observe(_watch, settings, part=part, own=False),
            parts.FEATURES_FIX,
        )


class WriterSearch(BuildSearch):
    weighs_audio = False
    storage = pd.DataFrame()

    @property
    def left(self) -> float:
        has_audio = self.forecast is not None and bool(self.forecast.survey.clips) and not self.weighs_audio
        return super().left - (min(STORAGE_SECONDS, self.seconds / 6) if has_audio else 0)

    def confirm(self) -> None:
        super().confirm()
        self._weigh_audio()

    def _weigh_audio(self) -> None:
        """Compare the ways to store the job's audio, at the user's own batch size."""
        if not self.forecast or not (clips := self.forecast.survey.clips):
            return
        self.weighs_audio = True
        forecast = self.forecast
        rows = []
        size = self.plan.baseline["writer_batch_size"]
        held = forecast.survey.held
        typical = sum(held) / len(held) / held[0]  # the clips are from the first row
        base = min((point.filled_bytes - point.held_bytes for point in forecast.points), default=forecast.survey_peak)
        for form in FORMS:
            if self.left < 0.5:
                raise OutOfTime
            trial, outcome = self.attempt(self.plan.baseline, "search", self.left, _cost, form=form, clips=clips)
            if trial.status == "interrupted":
                raise KeyboardInterrupt
            if trial.ok:
                cost, peak = outcome.value
                rise = max(0, max(peak, outcome.peak_bytes) - cost.start_bytes) * (form != "paths")
                batch = typical * min(size, forecast.rows or size) * rise / cost.rows
                rows.append((form, int(typical * cost.disk_bytes), int(base + batch), typical * cost.decode_seconds))
                self.storage = pd.DataFrame(rows, columns=["form", "disk_bytes", "peak_bytes", "decode_seconds"])

    def extra_findings(self, best: Trial) -> list[Finding]:
        if self.storage.empty:
            return []
        costs = "; ".join(
            f"as {form} {format_bytes(disk)} and {format_seconds(seconds)}"
            for form, disk, _, seconds in self.storage.itertuples(index=False)
        )
        message = f"From a sample, a row's audio takes this much disk and decoding time: {costs}."
        fix = (
            "Audio() stores an array as 16-bit WAV. To store a file's own bytes, or only its path, yield "
            '{"bytes": content, "path": None} or the path. With paths the files have to stay where they are.'
        )
        return [Finding.of(codes.AUDIO_STORAGE, message, fix)]

    def result(self) -> BuildTuning:
        return dataclasses.replace(super().result(), storage=self.storage)


def tune_writer(
    job: Any,
    *,
    rows: int | None = None,
    features: Any = None,
    gen_kwargs: Mapping[str, Any] | None = None,
    memory_budget: int | str | None = None,
    seconds: float = 60,
) -> BuildTuning:
    """Predict the peak memory of a dataset build from short real builds, and find a `writer_batch_size` that fits.

    `job` is a generator function, or a `GeneratorBasedBuilder` or its class. `rows` is how many rows it yields in all.

    >>> tuning = dx.tune_writer(songs, features=features, rows=150, memory_budget="12GiB")
    >>> tuning.baseline.peak_bytes, tuning.edit
    """
    if inspect.isgenerator(job):
        raise OptionError(
            "That generator has already been called. Pass the function, and its arguments as gen_kwargs=."
        )
    if not is_builder(job) and (isinstance(job, type) or not callable(job)):
        name = job.__name__ if isinstance(job, type) else type(job).__name__
        raise OptionError(f"{name} is neither a generator function nor a GeneratorBasedBuilder. Pass one of those.")
    if rows is not None:
        require_positive(rows, "rows")
    if is_builder(job) and (gen_kwargs or (features and not isinstance(job, type))):
        raise OptionError("A builder has its own features and gen_kwargs. Make it as you would, and pass just that.")
    if type(features) is dict:
        from datasets import Features

        features = Features(features)
    options = {name: value for name, value in {"features": features, "gen_kwargs": gen_kwargs}.items() if value}
    plan = WriterPlan(job, rows and int(rows), options)
    return cast(BuildTuning, search(plan, memory_budget, seconds, kind=WriterSearch))
