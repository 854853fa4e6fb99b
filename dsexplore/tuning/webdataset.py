"""`dx.tune_webdataset`: builds a loader for tar shards, wherever they are, and measures its settings."""

import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dsexplore.errors import OptionError, SourceError
from dsexplore.findings import Finding
from dsexplore.optional import require
from dsexplore.processes.runner import Outcome, trial_module
from dsexplore.recipes import comment, render
from dsexplore.secrets import redact
from dsexplore.shards import opening
from dsexplore.sources import s3
from dsexplore.sources.files import File
from dsexplore.sources.remote import Storage
from dsexplore.tuning.epochs import Timing, time_loader
from dsexplore.tuning.loader import (
    WorkerTuning,
    prefetch_ladders,
    with_full_queue,
    with_workers,
    worker_counts,
    worker_ladders,
)
from dsexplore.tuning.result import Settings, Trial, Tuning
from dsexplore.tuning.search import Ladder, Plan, Stage, search
from dsexplore.tuning.shard_mixing import mixing_of
from dsexplore.tuning.shard_urls import as_patterns, direct_url
from dsexplore.units import GIB, MIB, format_bytes, format_seconds, require_positive

BUFFER, BUFFER_BYTES = 1000, 256 * MIB  # webdataset's usual shuffle buffer, unless that many samples are too large
BASELINE_WORKERS = 4
DOWNLOAD_BYTES = 256 * MIB  # a worker that downloads ahead holds two shards
SIZED_SAMPLES, SIZED_BYTES = 2000, 8 * MIB  # read at the start, for the size of a sample
STRETCHES = 100  # mixing is measured as if the data were sorted into this many classes
MIXING_SLACK = 0.02
OPENING_SHARE = 0.05  # of a worker's time, that opening shards may take
PUBLIC_OPTIONS = ("anon", "profile", "requester_pays")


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
        return comment(self.verdict) + self.best.code if trial is None and self.best.ok else super().to_code(trial)

    def _label(self, trial: Trial) -> str:
        return super()._label(trial).replace("current", "starting")

    def _next_steps(self) -> list[tuple[str, str]]:
        export = ("Get make_loader() in a new cell (tuning.to_code() gives it as text):", "%dsexplore export")
        return [export] if self.best.ok else super()._next_steps()


class ShardPlan(Plan):
    recipe = "shard_loader"
    result_type = ShardTuning
    preload = ("torch.utils.data", "webdataset", "dsexplore.tuning.webdataset", "s3fs", "PIL.Image")

    def __init__(
        self, source: Any, options: Any, batch_size: int, decode: Any, shuffle: Any, world_size: int, functions: Any
    ) -> None:
        data = opening.open(source, storage_options=options)
        if data.kind != "tar":
            raise OptionError(
                f"{data.name} is {data.kind}, not WebDataset tar. Build a DataLoader for it, and tune that."
            )
        files = data._layout.files(data.split)
        self.world_size, self.count = world_size, len(files)
        self._size_up(data, files)
        self._find_transports(files)
        handlers = (
            None
            if decode is None
            else list(decode)
            if isinstance(decode, list | tuple)
            else [decode] * (decode not in (True, ""))
        )
        is_text = all(isinstance(each, str) for each in handlers or [])
        arguments = {**functions, "decode": None if is_text else handlers}
        is_secret = any(redact(url) != url for url in self.urls[self.transports[0]])
        self.secret_urls = is_secret
        required = [name for name, value in arguments.items() if value is not None] + ["shards"] * is_secret
        public = {name: self.options[name] for name in PUBLIC_OPTIONS if name in self.options}
        if endpoint := s3.endpoint_of(self.options):
            public["endpoint_url"] = redact(endpoint)
        passed = self.options
        if "client_kwargs" in passed:  # s3fs refuses an endpoint that comes by both spellings
            rest = {name: value for name, value in passed["client_kwargs"].items() if name != "endpoint_url"}
            passed = {**passed, "client_kwargs": rest, **public}
        self.constants = {
            "storage_options": public,
            "batch_size": batch_size,
            "decode": handlers if is_text else None,
            "required": tuple(required),
        }
        rows = max(1, round(self.shard_bytes / self.sample_bytes))
        sizes = {
            "rows": rows,
            "stretch": max(1, min(rows, rows * self.count // STRETCHES)),
            "batches": -(-rows * self.count // batch_size),
        }
        self.payload = {
            **arguments,
            "storage_options": passed,
            "shards": self.urls[self.transports[0]] if is_secret else None,
            "sizes": sizes,
        }
        self.counts = worker_counts(max(1, self.count // world_size))
        buffer = (
            max(batch_size, min(BUFFER, int(BUFFER_BYTES / self.sample_bytes))) if shuffle is True else int(shuffle)
        )
        start = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "batching": "loader"}
        self.smallest = {**start, "transport": self.transports[0], "shuffle_buffer": buffer}
        self.baseline = with_workers(self.smallest, min(BASELINE_WORKERS, self.counts[-1]))
        if not buffer:  # several workers would interleave their shards
            self.counts, self.baseline = [0, 1], with_workers(self.smallest, 1)
        self.least_mixing: float | None = None

    def _size_up(self, data: Any, files: list[File]) -> None:
        for file in files:
            if file.size_bytes == 0:
                file.head()  # says that it is absent or empty
        fresh, began = files[0].again(), time.perf_counter()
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
        self.urls, self.options = {}, getattr(getattr(files[0], "storage", None), "options", {})
        if urls[0].startswith("pipe:"):
            self.urls["pipe"], direct = urls, [direct_url(url) for url in urls[:1]]
            matches = [re.search(r"s3://\S+", url) for url in urls]
            urls = [match[0] for match in matches if match] if direct[0] and all(matches) else []
            self.options = direct[0][1] if direct[0] else {}
            try:  # the object tells the size that its pipe does not
                if urls and (size := Storage(urls[0], self.options).file(urls[0]).size_bytes):
                    self.shard_bytes, self.size_is_known = size, True
            except SourceError:
                urls = []
        if urls and not files[0].is_local and self.size_is_known and self.shard_bytes <= DOWNLOAD_BYTES:
            self.urls["download"] = urls
        if urls:
            self.urls["stream"] = urls
        self.transports = sorted(self.urls, key=lambda name: name != ("pipe" if "pipe" in self.urls else "stream"))

    def code(self, settings: Settings) -> str:
        shards = [] if self.secret_urls else as_patterns(self.urls[settings["transport"]])
        return render(self.recipe, {**self.constants, "shards": shards, **settings})

    def stages(self) -> Sequence[Stage]:
        def other(name: str, values: Sequence[Any]) -> list[Stage]:
            return [
                partial(lambda best, value: [[{**best, name: value}]] * (best[name] != value), value=value)
                for value in values
            ]

        def persistence(best: Settings) -> Iterable[Ladder]:
            return [[{**best, "persistent_workers": True}]] * bool(best["num_workers"])

        def buffers(best: Settings) -> Iterable[Ladder]:
            """A smaller one starts sooner, and passes only where it mixes as well."""
            return [[{**best, "shuffle_buffer": best["shuffle_buffer"] // 2}]] * (best["shuffle_buffer"] > 1)

        # Persistence first, as a worker's first connection costs more than a short epoch.
        transports = other(
            "transport", self.transports[:1] if self.secret_urls and "pipe" in self.urls else self.transports
        )
        workers = partial(worker_ladders, counts=self.counts)
        return [
            persistence,
            *transports,
            workers,
            persistence,
            *other("batching", ["pipeline", "webloader"]),
            prefetch_ladders,
            buffers,
        ]

    @staticmethod
    def drive(payload: dict[str, Any], least_seconds: float, most_seconds: float) -> tuple[Timing, float]:
        module, sizes = trial_module(), payload.pop("sizes")
        score = mixing_of(module, payload, sizes["rows"], sizes["stretch"])
        shape = (module.NUM_WORKERS, module.PERSISTENT_WORKERS, sizes["batches"])
        # Longer than for other loaders, as a window shorter than a shard would miss the cost of opening one.
        return time_loader(module.make_loader(**payload), None, None, 2 * least_seconds, most_seconds, shape), score

    def judge(self, trial: Trial, outcome: Outcome) -> Trial:
        timing, score = outcome.value
        trial = with_full_queue(trial, dataclasses.replace(outcome, value=timing))
        trial = dataclasses.replace(trial, extras={**trial.extras, "mixing": score})
        self.least_mixing = score if self.least_mixing is None else self.least_mixing
        if score < self.least_mixing - MIXING_SLACK:
            reason = f"a weaker shuffle: {score:.0%} mixed, against {self.least_mixing:.0%}"
            return dataclasses.replace(trial, status="rejected", reason=reason)
        return trial

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        best = max((trial for trial in trials if trial.ok), key=lambda trial: trial.rows_per_second, default=None)
        if best is None:
            return []
        findings = [self._shard_size(best)]
        if self.world_size > 1:
            message = (
                f"Each of the {self.world_size} ranks reads its own shards, and "
                "shares the samples of any left over. An epoch "
                "ends for all when the first has run out, so the others skip their last batches, other ones each epoch."
            )
            findings.append(Finding("ranks-evened", "info", message, "Shards of equal length keep that loss small."))
        if self.options.get("key") not in (None, os.environ.get("AWS_ACCESS_KEY_ID")):
            message = "The trials used keys that are not in the environment, and the exported code holds none."
            fix = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass storage_options to make_loader."
            findings.append(Finding("keys-not-exported", "info", message, fix))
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
        return Finding(
            "shard-size", "info", message, "Keep this size." if 0.5 <= self.shard_bytes / advice <= 2 else fix
        )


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
    `shuffle` may be the size of the buffer to start from. No trial that mixes worse than the first can win.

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
    began, functions = time.monotonic(), {"transform": transform, "collate_fn": collate_fn}
    plan = ShardPlan(source, storage_options, int(batch_size), decode, shuffle, int(world_size), functions)
    return search(plan, memory_budget, seconds, began)
