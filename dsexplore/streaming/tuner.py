"""`dx.tune_webdataset`: builds a loader for tar shards, wherever they are, and measures its settings."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from dsexplore.base import codes
from dsexplore.base.aliases import Collator, Sample
from dsexplore.base.errors import OptionError
from dsexplore.base.optional import require
from dsexplore.base.secrets import has_secret
from dsexplore.base.units import GIB, MIB, format_bytes, format_seconds, listed, require_positive
from dsexplore.base.usercode import name_of
from dsexplore.loader._internals import require_patched_names
from dsexplore.loader.epochs import EPOCHS
from dsexplore.loader.tuning.leaks import Leaks
from dsexplore.loader.tuning.workers import (
    WorkerPlan,
    persistence_ladders,
    prefetch_ladders,
    with_workers,
    worker_counts,
    worker_ladders,
)
from dsexplore.measure.runner import Outcome
from dsexplore.report.findings import Finding
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial, Tuning
from dsexplore.search.search import Ladder, Observe, Search, Stage, search
from dsexplore.storage.remote import is_s3
from dsexplore.storage.urls import is_url
from dsexplore.streaming.comparison import STATE_FIX, ShardComparer, open_file_in
from dsexplore.streaming.export import ExportedOptions, divide_options, render_loader
from dsexplore.streaming.result import ShardTuning
from dsexplore.streaming.runs import FUNCTIONS, RANKS, Part, Timed, time_export
from dsexplore.streaming.shards import Shards, Source, survey
from dsexplore.streaming.urls import StorageOptions, as_patterns

Handler: TypeAlias = Any  # of webdataset's decoder: a function, or the name of a form of image
Transform: TypeAlias = Callable[[Sample], Sample]

BUFFER = 1000  # webdataset's usual shuffle buffer
BUFFER_BYTES = 256 * MIB  # unless that many samples are larger than this
BASELINE_WORKERS = 4
MIXING_SLACK = 0.02
OPENING_SHARE = 0.05  # of a worker's time, that opening shards may take
COMPARED_SECONDS = 0.3  # of one process's work in an epoch, and of opening shards
COMPARED_BYTES = 64 * MIB
LEAST_COMPARED_ROWS = 24
MOST_COMPARED_ROWS = 1000
MOST_COMPARED_SHARDS = 16


class ShardPlan(WorkerPlan):
    recipe = "shard_loader"
    result_type = ShardTuning
    exports_baseline = True
    preload: Sequence[str] = ("torch.utils.data", "webdataset", "dsexplore.streaming.runs", "PIL.Image")

    def __init__(
        self,
        shards: Shards,
        batch_size: int,
        *,
        decode: Handler | Sequence[Handler] = None,
        transform: Transform | None = None,
        collate_fn: Collator | None = None,
        shuffle: bool | int = True,
        world_size: int = 1,
    ) -> None:
        self.shards = shards
        self.batch_size = batch_size
        self.world_size = world_size
        self.drive = time_export  # type: ignore[method-assign,assignment]
        shard_rows = max(1, round(shards.shard_bytes / shards.sample_bytes))
        self.arguments = {"shard_rows": shard_rows, "batches": math.ceil(shard_rows * shards.count / batch_size)}
        self.has_secret_urls = is_url(shards.typed_urls[0]) and any(map(has_secret, shards.typed_urls))
        direct_url = shards.urls.get("stream", shards.typed_urls)[0]
        if is_url(direct_url):  # s3fs brings aiohttp, which web servers need too
            self.preload = (*self.preload, "s3fs")
        self.options = divide_options(shards.options, is_s3(direct_url))
        self._divide_arguments(_as_handlers(decode), transform, collate_fn)
        self._choose_start(shuffle)
        self.least_mixing: float | None = None  # that of the first trial that got through
        self.process_rate = 0.0  # its rows a second in each process
        self.leaks = Leaks(EPOCHS)
        self.notes: list[Finding] = []
        self.comparer: ShardComparer | None = None
        if name := open_file_in({name: self.payload[name] for name in FUNCTIONS}):
            message = f"No workers were tried: they would share one position in the open file `{name}`."
            self.notes.append(Finding.of(codes.OTHER_DATA, message, STATE_FIX))
            self.do_without_workers()

    def _divide_arguments(
        self, handlers: list[Handler] | None, transform: Transform | None, collate_fn: Collator | None
    ) -> None:
        """Plain values stand in the code. Functions and secrets travel as arguments, and the export requires them."""
        is_text = all(isinstance(each, str) for each in handlers or [])
        passed = {
            "transform": transform,
            "collate_fn": collate_fn,
            "decode": None if is_text else handlers,
            "shards": self.shards.typed_urls if self.has_secret_urls else None,
        }
        self.payload = {**passed, "storage_options": self.shards.options}
        self.constants = {
            "batch_size": self.batch_size,
            "decode": handlers if is_text else None,
            "tuned_ranks": self.world_size,
            "required": tuple(name for name, value in passed.items() if value is not None),
        }

    def _choose_start(self, shuffle: bool | int) -> None:
        buffer = int(shuffle)
        if shuffle is True:
            buffer = max(self.batch_size, min(BUFFER, int(BUFFER_BYTES / self.shards.sample_bytes)))
        # With no shuffle, several workers would interleave their shards.
        self.counts = worker_counts(max(1, self.shards.count // self.world_size)) if buffer else [0, 1]
        start = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "batching": "loader"}
        self.smallest = {**start, "transport": self.shards.typed_transport, "shuffle_buffer": buffer}
        self.baseline = with_workers(self.smallest, min(BASELINE_WORKERS, self.counts[-1]))

    def details(self, best: Trial) -> dict[str, object]:
        passed = {name: value for name, value in self.payload.items() if value is not None}
        if not self.options.required:
            passed.pop("storage_options", None)
        arguments = ", ".join(f"{name}={name_of(value, '...')}" for name, value in passed.items())
        return {"call": f"make_loader({arguments})"}

    def do_without_workers(self) -> None:
        self.counts = [0]
        self.baseline = self.smallest
        self.least_mixing = None

    def code(self, settings: Settings) -> str:
        shards = [] if self.has_secret_urls else as_patterns(self.shards.urls[settings["transport"]])
        # A command finds its own keys.
        options = ExportedOptions({}, {}) if settings["transport"] == "pipe" else self.options
        storage = {"shards": shards, "storage_options": options.kept, "required_options": options.required}
        return render_loader({**self.constants, **storage, **settings})

    def stages(self) -> Sequence[Stage]:
        transports = list(self.shards.urls)
        if self.has_secret_urls and "pipe" in transports:  # the user passes the commands, which only a pipe can read
            transports = ["pipe"]
        return [
            persistence_ladders,  # first, as a worker's first connection costs more than a short epoch
            *(partial(_other_value, "transport", name) for name in transports),
            partial(worker_ladders, counts=self.counts),
            persistence_ladders,
            *(partial(_other_value, "batching", name) for name in ("pipeline", "webloader")),
            prefetch_ladders,
            _smaller_buffer,
        ]

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        timed: Timed = outcome.value
        trial = self.timed(trial, timed.timing, outcome.readings)
        trial = dataclasses.replace(trial, extras={**trial.extras, "mixing": timed.mixing})
        if self.least_mixing is None:
            self.least_mixing = timed.mixing
            self.process_rate = trial.rows_per_second / max(1, trial.settings["num_workers"])
        if timed.mixing < self.least_mixing - MIXING_SLACK:
            reason = f"a weaker shuffle: {timed.mixing:.0%} mixed, against {self.least_mixing:.0%}"
            return dataclasses.replace(trial, status="rejected", reason=reason)
        return trial

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        if self.comparer is None:
            self.comparer = ShardComparer(self._part(), self.batch_size, self.constants["decode"], self.world_size)
        urls = self.shards.urls[settings["transport"]]
        return self.comparer.compare(observe, settings, urls[: len(self.comparer.part.urls)])

    def _part(self) -> Part:
        """As much as takes a moment, but at least a shard for each rank and one that is left over."""
        shards = self.shards
        least = RANKS + 1 if self.world_size > 1 else 2
        affordable = min(COMPARED_SECONDS / shards.opening_seconds, COMPARED_BYTES / shards.shard_bytes)
        urls = shards.typed_urls[: max(least, int(min(affordable, MOST_COMPARED_SHARDS)))]
        rows = min(COMPARED_SECONDS * self.process_rate, COMPARED_BYTES / shards.sample_bytes, MOST_COMPARED_ROWS)
        return Part(urls, math.ceil(max(rows, LEAST_COMPARED_ROWS) / len(urls)), shards.count)

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        best = max((trial for trial in trials if trial.ok), key=lambda trial: trial.rows_per_second, default=None)
        if best is None:
            return self.notes
        shard_size = _shard_size(self.shards, best, self.world_size)
        return [*self.notes, *super().findings(trials), shard_size, *self._key_findings()]

    def _key_findings(self) -> Iterator[Finding]:
        required = self.options.required
        absent = [name for name, variable in required.items() if os.environ.get(variable) != self.shards.options[name]]
        if absent:
            message = f"The trials had {listed(absent)} among their storage options, and exported code holds no secret."
            fix = "Pass storage_options to make_loader"
            if all(required.values()):
                fix += f", or set {' and '.join(required.values())}"
            yield Finding.of(codes.KEYS_NOT_EXPORTED, message, f"{fix}.")


def _other_value(name: str, value: str, best: Settings) -> Iterable[Ladder]:
    if best[name] != value:
        yield [{**best, name: value}]


def _smaller_buffer(best: Settings) -> Iterable[Ladder]:
    """It starts sooner, and passes only where it mixes as well."""
    if best["shuffle_buffer"] > 1:
        yield [{**best, "shuffle_buffer": best["shuffle_buffer"] // 2}]


def _shard_size(shards: Shards, best: Trial, world_size: int) -> Finding:
    workers = max(1, best.settings["num_workers"])
    least = shards.opening_seconds / OPENING_SHARE * best.rows_per_second * shards.sample_bytes / workers
    most = min(GIB, shards.shard_bytes * shards.count / (4 * workers * world_size))
    advice = max(shards.sample_bytes, min(most, max(least, 100 * MIB)))
    message = (
        f"These shards have {'' if shards.size_is_known else 'at least '}{format_bytes(shards.shard_bytes)}. "
        f"Opening one takes {format_seconds(shards.opening_seconds)}, which is under {OPENING_SHARE:.0%} of the time "
        f"for shards over {format_bytes(least)}. Shards under {format_bytes(most)} give each worker four or more."
    )
    if least > most:
        message += " This dataset is too small for both, and enough shards matter more."
    if 0.5 <= shards.shard_bytes / advice <= 2:
        fix = "Keep this size."
    else:
        fix = f"Write shards of about {format_bytes(advice)}: maxcount={round(advice / shards.sample_bytes)}."
    return Finding.of(codes.SHARD_SIZE, message, fix)


class ShardSearch(Search):
    """The starting settings are ours and have workers. Where those spoil the data, it starts again with none."""

    plan: ShardPlan

    def explore(self) -> None:
        super().explore()
        if self.baseline.status == "rejected" and self.baseline.settings["num_workers"]:
            self.plan.do_without_workers()
            super().explore()


def _as_handlers(decode: Handler | Sequence[Handler]) -> list[Handler] | None:
    if decode is None:
        return None
    if isinstance(decode, list | tuple):
        return list(decode)
    return [] if decode in (True, "") else [decode]


def tune_webdataset(
    source: Source,
    *,
    batch_size: int,
    decode: Handler | Sequence[Handler] = None,
    transform: Transform | None = None,
    collate_fn: Collator | None = None,
    shuffle: bool | int = True,
    world_size: int = 1,
    storage_options: StorageOptions | None = None,
    memory_budget: int | str | None = None,
    seconds: float = 60,
) -> Tuning:
    """Measure workers, prefetch, batching, the transport and the shuffle buffer on the shards themselves.

    `decode` takes webdataset's strings or handlers, or a list of them; `[]` decodes all but images, and None nothing.
    `shuffle` may be the size of the buffer to start from. No trial that mixes worse than the first can win, nor one
    whose samples differ from those that webdataset reads.

    >>> tuning = dx.tune_webdataset("s3://bucket/train-{0000..0006}.tar", batch_size=64, decode="rgb8")
    """
    wds = require("webdataset", "torch")
    require_positive(batch_size, "batch_size")
    require_positive(world_size, "world_size")
    for each in _as_handlers(decode) or []:
        if isinstance(each, str) and each and each.lower() not in wds.autodecode.imagespecs:
            raise OptionError(
                f"decode={each!r} is unknown. Give a function, or one of: {', '.join(wds.autodecode.imagespecs)}."
            )
    require_patched_names()
    began = time.monotonic()
    plan = ShardPlan(
        survey(source, storage_options),
        int(batch_size),
        decode=decode,
        transform=transform,
        collate_fn=collate_fn,
        shuffle=shuffle,
        world_size=int(world_size),
    )
    return search(plan, memory_budget, seconds, began, ShardSearch)
