"""`dx.tune_webdataset`: builds a loader for tar shards, wherever they are, and measures its settings."""

import dataclasses
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dsexplore.base import codes
from dsexplore.base.errors import OptionError, SourceError
from dsexplore.base.optional import require
from dsexplore.base.secrets import has_secret
from dsexplore.base.units import GIB, MIB, format_bytes, format_seconds, listed, require_positive
from dsexplore.data import opening
from dsexplore.loader.epochs import Timing, time_loader
from dsexplore.loader.tuning.tuner import (
    WorkerTuning,
    prefetch_ladders,
    with_full_queue,
    with_workers,
    worker_counts,
    worker_ladders,
)
from dsexplore.measure.runner import Outcome, trial_module
from dsexplore.report.exports.rendering import comment
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Step
from dsexplore.search.comparison import Comparison
from dsexplore.search.result import Settings, Trial, Tuning, as_arguments
from dsexplore.search.search import Ladder, Observe, Plan, Search, Stage, search
from dsexplore.storage.files import File
from dsexplore.storage.remote import Storage, is_s3
from dsexplore.storage.urls import is_url
from dsexplore.streaming.comparison import FUNCTIONS, RANKS, STATE_FIX, Part, ShardComparer, open_file_in
from dsexplore.streaming.export import divide_options, render_loader
from dsexplore.streaming.mixing import mixing_of
from dsexplore.streaming.urls import as_patterns, direct_url

BUFFER, BUFFER_BYTES = 1000, 256 * MIB  # webdataset's usual shuffle buffer, unless that many samples are too large
BASELINE_WORKERS = 4
DOWNLOAD_BYTES = 256 * MIB  # a worker that downloads ahead holds two shards
SIZED_SAMPLES, SIZED_BYTES = 2000, 8 * MIB  # read at the start, for the size of a sample
STRETCHES = 100  # mixing is measured as if the data were sorted into this many classes
MIXING_SLACK = 0.02
OPENING_SHARE = 0.05  # of a worker's time, that opening shards may take
COMPARED_SECONDS = 0.3  # of one process's work in an epoch, and of opening shards
COMPARED_BYTES = 64 * MIB
LEAST_COMPARED_ROWS = 24
MOST_COMPARED_ROWS = 1000
MOST_COMPARED_SHARDS = 16


@dataclass(frozen=True, repr=False, eq=False)
class ShardTuning(WorkerTuning):
    """The user has no loader yet, so there is always code."""

    @property
    def verdict(self) -> str:
        if not self.best.ok:
            return super().verdict
        start = (
            super().verdict if self.edit else f"The starting settings are the best tried: {self._figures(self.best)}."
        )
        start = start.replace(" as fast:", " as fast as the starting settings:")
        return f"{start} Batches are {self.best.extras['mixing']:.0%} mixed."

    def to_code(self, trial: int | None = None) -> str:
        if trial is None and self.best.ok:
            return comment(f"{self.verdict} {self._sameness(self.best)}") + self.best.code
        return super().to_code(trial)

    def _sameness(self, trial: Trial) -> str:
        if covered := self.comparisons.get(as_arguments(trial.settings)):
            return f"It gave the same samples as webdataset: {covered}."
        return "Its samples were not compared with webdataset's."

    def _label(self, trial: Trial) -> str:
        return super()._label(trial).replace("current", "starting")

    def _next_steps(self, name: str) -> list[Step]:
        export = Step(f"Get make_loader() in a new cell ({name}.to_code() gives it as text):", EXPORT)
        return [export] if self.best.ok else super()._next_steps(name)


class ShardPlan(Plan):
    recipe = "shard_loader"
    result_type = ShardTuning
    exports_baseline = True
    preload = ("torch.utils.data", "webdataset", "dsexplore.streaming.tuner", "s3fs", "PIL.Image")

    def __init__(
        self, source: Any, options: Any, batch_size: int, decode: Any, shuffle: Any, world_size: int, functions: Any
    ) -> None:
        data = opening.open(source, storage_options=options)
        if data.kind != "tar":
            raise OptionError(
                f"{data.name} is {data.kind}, not WebDataset tar. Build a DataLoader for it, and tune that."
            )
        files = data._layout.files(data.split)
        self.world_size = world_size
        self.count = len(files)
        self.batch_size = batch_size
        self._size_up(data, files)
        self._find_transports(files)
        self._divide_arguments(_as_handlers(decode), functions)
        self._choose_start(shuffle)
        self.notes: list[Finding] = []
        self.comparer: ShardComparer | None = None
        if name := open_file_in({name: self.payload[name] for name in FUNCTIONS}):
            message = f"No workers were tried: they would share one position in the open file `{name}`."
            self.notes.append(Finding.of(codes.OTHER_DATA, message, STATE_FIX))
            self.do_without_workers()

    def _divide_arguments(self, handlers: list[Any] | None, functions: dict[str, Any]) -> None:
        """Plain values stand in the code. Functions and secrets travel as arguments, and the export requires them."""
        is_text = all(isinstance(each, str) for each in handlers or [])
        typed = self.urls[self.transports[0]]
        self.secret_urls = is_url(typed[0]) and any(map(has_secret, typed))
        arguments = {
            **functions,
            "decode": None if is_text else handlers,
            "shards": typed if self.secret_urls else None,
        }
        self.kept_options, self.required_options = divide_options(
            self.options, is_s3(self.urls.get("stream", typed)[0])
        )
        self.constants = {
            "batch_size": self.batch_size,
            "decode": handlers if is_text else None,
            "tuned_ranks": self.world_size,
            "required": tuple(name for name, value in arguments.items() if value is not None),
        }
        rows = max(1, round(self.shard_bytes / self.sample_bytes))
        sizes = {
            "rows": rows,
            "stretch": max(1, min(rows, rows * self.count // STRETCHES)),
            "batches": -(-rows * self.count // self.batch_size),
        }
        self.payload = {**arguments, "storage_options": self.options, "sizes": sizes}

    def _choose_start(self, shuffle: bool | int) -> None:
        buffer = int(shuffle)
        if shuffle is True:
            buffer = max(self.batch_size, min(BUFFER, int(BUFFER_BYTES / self.sample_bytes)))
        # With no shuffle, several workers would interleave their shards.
        self.counts = worker_counts(max(1, self.count // self.world_size)) if buffer else [0, 1]
        start = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "batching": "loader"}
        self.smallest = {**start, "transport": self.transports[0], "shuffle_buffer": buffer}
        self.baseline = with_workers(self.smallest, min(BASELINE_WORKERS, self.counts[-1]))
        self.least_mixing: float | None = None

    def do_without_workers(self) -> None:
        self.counts = [0]
        self.baseline = self.smallest
        self.least_mixing = None

    def _size_up(self, data: Any, files: list[File]) -> None:
        for file in files:
            if file.size_bytes == 0:
                file.head()  # says that it is absent or empty
        fresh = files[0].again()
        began = time.perf_counter()
        fresh.head()
        self.opening_seconds = time.perf_counter() - began
        sizes: list[int] = []
        total = 0
        for row in data.shards[0].rows(0, SIZED_SAMPLES):
            sizes.append(
                sum(len(value) + 768 for name, value in row.items() if name != "__key__")
            )  # with header and padding
            if (total := total + sizes[-1]) > SIZED_BYTES:
                break
        if not sizes:
            raise OptionError(f"{files[0].path} has no samples. Check it with dx.check.")
        known = [file.size_bytes for file in files if file.size_bytes]
        whole = data.shards[0].known_rows is not None
        self.sample_bytes = known[0] / len(sizes) if known and whole else total / len(sizes)
        self.shard_bytes = sum(known) / len(known) if known else total
        self.size_is_known = bool(known) or whole

    def _find_transports(self, files: list[File]) -> None:
        urls = [getattr(file, "url", None) or file.absolute().path for file in files]
        self.urls = {}
        self.options = getattr(getattr(files[0], "storage", None), "options", {})
        if urls[0].startswith("pipe:"):
            self.urls["pipe"] = urls
            direct = [direct_url(url) for url in urls[:1]]
            matches = [re.search(r"s3://\S+", url) for url in urls]
            urls = [match[0] for match in matches if match] if direct[0] and all(matches) else []
            self.options = direct[0][1] if direct[0] else {}
            try:  # the object tells the size that its pipe does not
                if urls and (size := Storage(urls[0], self.options).file(urls[0]).size_bytes):
                    self.shard_bytes = size
                    self.size_is_known = True
            except SourceError:
                urls = []
        if urls and not files[0].is_local and self.size_is_known and self.shard_bytes <= DOWNLOAD_BYTES:
            self.urls["download"] = urls
        if urls:
            self.urls["stream"] = urls
        self.transports = sorted(self.urls, key=lambda name: name != ("pipe" if "pipe" in self.urls else "stream"))

    def code(self, settings: Settings) -> str:
        shards = [] if self.secret_urls else as_patterns(self.urls[settings["transport"]])
        is_pipe = settings["transport"] == "pipe"  # whose command finds its own keys
        options = {
            "storage_options": {} if is_pipe else self.kept_options,
            "required_options": {} if is_pipe else self.required_options,
        }
        return render_loader({**self.constants, **options, "shards": shards, **settings})

    def stages(self) -> Sequence[Stage]:
        def other(name: str, value: Any, best: Settings) -> Iterable[Ladder]:
            if best[name] != value:
                yield [{**best, name: value}]

        def persistence(best: Settings) -> Iterable[Ladder]:
            if best["num_workers"]:
                yield [{**best, "persistent_workers": True}]

        def buffers(best: Settings) -> Iterable[Ladder]:
            """A smaller one starts sooner, and passes only where it mixes as well."""
            if best["shuffle_buffer"] > 1:
                yield [{**best, "shuffle_buffer": best["shuffle_buffer"] // 2}]

        transports = ["pipe"] if self.secret_urls and "pipe" in self.urls else self.transports
        workers = partial(worker_ladders, counts=self.counts)
        return [
            persistence,  # first, as a worker's first connection costs more than a short epoch
            *(partial(other, "transport", name) for name in transports),
            workers,
            persistence,
            *(partial(other, "batching", name) for name in ("pipeline", "webloader")),
            prefetch_ladders,
            buffers,
        ]

    @staticmethod
    def drive(payload: dict[str, Any], least_seconds: float, most_seconds: float) -> tuple[Timing, float]:
        sizes = payload.pop("sizes")
        make_loader = partial(trial_module().make_loader, **payload, world_size=1)
        score = mixing_of(make_loader, sizes["rows"], sizes["stretch"])
        shape = (trial_module()._NUM_WORKERS, trial_module()._PERSISTENT_WORKERS, sizes["batches"])
        # Longer than for other loaders, as a window shorter than a shard would miss the cost of opening one.
        return time_loader(make_loader(), None, None, 2 * least_seconds, most_seconds, shape), score

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        timing, score = outcome.value
        trial = with_full_queue(trial, dataclasses.replace(outcome, value=timing))
        trial = dataclasses.replace(trial, extras={**trial.extras, "mixing": score})
        if self.least_mixing is None:
            self.least_mixing = score
            self.process_rate = trial.rows_per_second / max(1, trial.settings["num_workers"])
        if score < self.least_mixing - MIXING_SLACK:
            reason = f"a weaker shuffle: {score:.0%} mixed, against {self.least_mixing:.0%}"
            return dataclasses.replace(trial, status="rejected", reason=reason)
        return trial

    def compare(self, observe: Observe, settings: Settings) -> Comparison:
        if self.comparer is None:
            self.comparer = ShardComparer(self._part(), self.batch_size, self.constants["decode"], self.world_size)
        urls = self.urls[settings["transport"]]
        return self.comparer.compare(observe, settings, urls[: len(self.comparer.part.urls)])

    def _part(self) -> Part:
        """As much as takes a moment, but at least a shard for each rank and one that is left over."""
        least = RANKS + 1 if self.world_size > 1 else 2
        affordable = min(COMPARED_SECONDS / self.opening_seconds, COMPARED_BYTES / self.shard_bytes)
        urls = self.urls[self.transports[0]][: max(least, int(min(affordable, MOST_COMPARED_SHARDS)))]
        rows = min(COMPARED_SECONDS * self.process_rate, COMPARED_BYTES / self.sample_bytes, MOST_COMPARED_ROWS)
        return Part(urls, math.ceil(max(rows, LEAST_COMPARED_ROWS) / len(urls)), self.count)

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        best = max((trial for trial in trials if trial.ok), key=lambda trial: trial.rows_per_second, default=None)
        if best is None:
            return self.notes
        findings = [*self.notes, self._shard_size(best)]
        required = self.required_options
        if absent := [name for name, variable in required.items() if os.environ.get(variable) != self.options[name]]:
            message = f"The trials had {listed(absent)} among their storage options, and exported code holds no secret."
            fix = "Pass storage_options to make_loader"
            if all(required.values()):
                fix += f", or set {' and '.join(required.values())}"
            findings.append(Finding.of(codes.KEYS_NOT_EXPORTED, message, f"{fix}."))
        return findings

    def _shard_size(self, best: Trial) -> Finding:
        workers = max(1, best.settings["num_workers"])
        least = self.opening_seconds / OPENING_SHARE * best.rows_per_second * self.sample_bytes / workers
        most = min(GIB, self.shard_bytes * self.count / (4 * workers * self.world_size))
        advice = max(self.sample_bytes, min(most, max(least, 100 * MIB)))
        message = (
            f"These shards have {'' if self.size_is_known else 'at least '}{format_bytes(self.shard_bytes)}. "
            f"From {format_bytes(least)} up, the {format_seconds(self.opening_seconds)} that opening one takes "
            f"cost under {OPENING_SHARE:.0%}. Up to {format_bytes(most)}, each worker still gets four."
        )
        fix = f"Write shards of about {format_bytes(advice)}: maxcount={round(advice / self.sample_bytes):,}.".replace(
            ",", ""
        )
        return Finding.of(
            codes.SHARD_SIZE, message, "Keep this size." if 0.5 <= self.shard_bytes / advice <= 2 else fix
        )


class ShardSearch(Search):
    """The starting settings are ours and have workers. Where those spoil the data, it starts again with none."""

    plan: ShardPlan

    def explore(self) -> None:
        super().explore()
        if self.baseline.status == "rejected" and self.baseline.settings["num_workers"]:
            self.plan.do_without_workers()
            super().explore()


def _as_handlers(decode: Any) -> list[Any] | None:
    if decode is None:
        return None
    if isinstance(decode, list | tuple):
        return list(decode)
    return [] if decode in (True, "") else [decode]


def tune_webdataset(
    source: Any,
    *,
    batch_size: int,
    decode: Any = None,
    transform: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    collate_fn: Callable[[list[dict[str, Any]]], Any] | None = None,
    shuffle: bool | int = True,
    world_size: int = 1,
    storage_options: Mapping[str, Any] | None = None,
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
    for each in decode if isinstance(decode, list | tuple) else [decode]:
        if isinstance(each, str) and each and each.lower() not in wds.autodecode.imagespecs:
            raise OptionError(
                f"decode={each!r} is unknown. Give a function, or one of: {', '.join(wds.autodecode.imagespecs)}."
            )
    began = time.monotonic()
    functions = {"transform": transform, "collate_fn": collate_fn}
    plan = ShardPlan(source, storage_options, int(batch_size), decode, shuffle, int(world_size), functions)
    return search(plan, memory_budget, seconds, began, ShardSearch)
