"""Holds an exported shard loader against webdataset's own reading of the same shards."""

import dataclasses
import hashlib
import io
import os
import pickle
import random
import re
import socket
import tarfile
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from dsexplore.base.units import counted
from dsexplore.measure.randomness import generators, set_seed, set_state, state_of
from dsexplore.measure.reach import walk
from dsexplore.measure.runner import start_method, trial_module
from dsexplore.media.values import PICKLES
from dsexplore.search.comparison import Comparison, Difference, Order, compare
from dsexplore.search.outputs import ABSENT, Batch, Column, Output, Pass
from dsexplore.search.result import Settings
from dsexplore.search.search import Observe

EPOCHS = 2
RANKS = 2  # enough to show shards that are dealt out wrongly, and each more is a process with its workers
FUNCTIONS = ("transform", "collate_fn", "decode")
FROM_MACOS = re.compile(r"(^|/)\.(_|DS_Store$)")  # files that the export skips, as they would split every sample
STATE_FIX = (
    "Each worker has its own copy of transform, decode and collate_fn. To unlock workers, have them keep nothing from "
    "one sample to the next: open a file where it is read, and draw on np.random or torch's own generator."
)
READING_FIX = "Run dx.check on the shards: it names those that webdataset and the export may read in different ways."


@dataclass(frozen=True)
class Part:
    """What is compared: the first `rows` samples of each of `urls`, as the user named them."""

    urls: Sequence[str]
    rows: int
    shard_count: int  # of the whole job


class ShardComparer:
    """Keeps webdataset's output, which is the same for every trial."""

    def __init__(self, part: Part, batch_size: int, decode: list[str] | None, ranks: int) -> None:
        self.part = part
        self.batch_size = batch_size
        self.decode = decode
        self.ranks = ranks
        self._own: dict[tuple[bool, bool, int], Output] = {}

    def compare(self, observe: Observe, settings: Settings, urls: Sequence[str]) -> Comparison:
        """`urls` are those of the part, as the transport of these settings spells them."""
        found = self._alone(observe, settings, urls)
        if found.difference:
            fix = STATE_FIX if settings["num_workers"] else READING_FIX
            return Comparison(found.covered, dataclasses.replace(found.difference, fix=fix))
        covered = found.covered
        if self.ranks > 1:
            if difference := self._on_ranks(observe, settings, urls):
                return Comparison(covered, dataclasses.replace(difference, fix=READING_FIX))
            covered += f"; and as stored on {RANKS} ranks, with as many batches on each"
        return Comparison(f"{covered}; from the start of {len(urls)} of {counted(self.part.shard_count, 'shard')}")

    def _reference(self, observe: Observe, is_raw: bool, shuffles: bool, skipped: int = 0) -> Output:
        key = (is_raw, shuffles, skipped)
        if key not in self._own:
            job: dict[str, Any] = {"part": self.part, "batch_size": self.batch_size, "decode": self.decode}
            self._own[key] = observe(by_webdataset, is_raw=is_raw, shuffles=shuffles, skipped=skipped, **job)
        return self._own[key]

    def _alone(self, observe: Observe, settings: Settings, urls: Sequence[str]) -> Comparison:
        shuffles = bool(settings["shuffle_buffer"])
        own = self._reference(observe, False, shuffles)
        other = observe(by_export, settings, urls=urls, rows=self.part.rows)
        order: Order = "alike" if shuffles else "same"
        size = self._full_size(own, other, settings["num_workers"])
        # Later epochs, so that whatever the functions draw or count has moved on.
        again = partial(self._reference, observe, False, shuffles, EPOCHS)
        return compare(_in_batches(own, size), other, order, again)

    def _on_ranks(self, observe: Observe, settings: Settings, urls: Sequence[str]) -> Difference | None:
        """Without the user's functions: they run on each rank as they do on one."""
        own = self._reference(observe, True, False)
        by_rank: list[list[list[Batch]]] = observe(on_ranks, settings, urls=urls, rows=self.part.rows)
        passes = []
        for epoch, batches in enumerate(zip(*by_rank, strict=True)):
            counts = [len(each) for each in batches]
            if len(set(counts)) > 1:
                return Difference("rows", f"the ranks get {' and '.join(map(str, counts))} batches")
            passes.append(Pass(_without_padding(batches, own.passes[epoch].rows), epoch=epoch))
        other = Output(passes)
        size = self._full_size(own, other, RANKS * (settings["num_workers"] + 2))
        return compare(_in_batches(own, size), other, "any").difference

    def _full_size(self, own: Output, other: Output, shares: int) -> int:
        """A part that is dealt out in this many shares may be too small to fill any batch."""
        if min(each.rows for each in own.passes) >= max(1, shares) * self.batch_size:
            return self.batch_size
        largest = max((batch.size for each in other.passes for batch in each.batches), default=1)
        return min(self.batch_size, largest)


def _without_padding(by_rank: Sequence[list[Batch]], rows: int) -> list[Batch]:
    """The batches of both ranks. Single rows that do not divide among them end with one that has come before."""
    batches = [batch for each in by_rank for batch in each]
    if sum(batch.size for batch in batches) == rows + 1:
        for last in (each[-1] for each in by_rank):
            if last.size == 1 and batches.count(last) > 1:
                batches.remove(last)
                break
    return batches


def _in_batches(output: Output, size: int) -> Output:
    """From passes that are each one batch."""

    def cut(whole: Batch, start: int) -> Batch:
        columns = {name: Column(each.kinds, each.marks[start : start + size]) for name, each in whole.columns.items()}
        return Batch(min(size, whole.size - start), columns)

    passes = [
        dataclasses.replace(each, batches=[cut(each.batches[0], start) for start in range(0, each.rows, size)])
        for each in output.passes
    ]
    return dataclasses.replace(output, passes=passes)


def open_file_in(functions: dict[str, Any]) -> str | None:
    """The name of a file object that they read from. Workers would share its position, and seldom clash in a trial."""
    for name, value in walk(functions):
        is_file = isinstance(value, io.FileIO | io.BufferedReader | io.BufferedRandom | io.TextIOWrapper)
        if is_file and not value.closed and value.readable() and value.seekable():
            return name
    return None


class _Watched:
    """One of the user's functions, with random numbers that depend on the sample alone, so that its values compare.

    What it would have drawn is told by the state that each generator had. That goes to a file, as it may be a worker's.
    """

    def __init__(self, name: str, function: Callable[..., Any], log: Path) -> None:
        self.name = name
        self.function = function
        self.log = log
        self.calls = 0
        self.held: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        self.calls += 1
        if self.calls <= 2:  # the first call may make a generator
            self.held = generators({self.name: self.function})
        real = {name: state_of(generator) for name, generator in self.held.items()}
        for generator in self.held.values():
            set_seed(generator, _seed_for(arguments))
        seeded = {name: _mark(state_of(generator)) for name, generator in self.held.items()}
        result = self.function(*arguments)
        for name, generator in self.held.items():
            has_drawn = _mark(state_of(generator)) != seeded[name]
            set_state(generator, real[name])
            if has_drawn:
                _draw_on(generator)
                with self.log.open("a", encoding="utf-8") as file:
                    file.write(f"{_mark(real[name])} {name}\n")
        return result


def _seed_for(arguments: tuple[Any, ...]) -> int:
    """By the key of a transform's sample, or the content of a decoder's member. No collator's values are compared."""
    given = arguments[-1]
    if isinstance(given, dict):
        given = given["__key__"].encode(errors="backslashreplace")
    return zlib.crc32(given) if isinstance(given, bytes) else 0


def _mark(state: Any) -> str:
    content = state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state)
    return hashlib.sha256(content).hexdigest()


def _draw_on(generator: Any) -> None:
    import torch

    if isinstance(generator, torch.Generator):
        torch.rand(1, generator=generator)
    else:
        generator.random()


class _Draws:
    """`functions` are the user's, watched."""

    def __init__(self, payload: dict[str, Any]) -> None:
        self._log = Path(tempfile.mkdtemp()) / "draws"
        self._log.touch()
        self.functions = {name: self._watch(name, payload[name]) for name in FUNCTIONS}

    def _watch(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._watch(name, each) for each in value]
        return _Watched(name, value, self._log) if callable(value) else value

    def read(self) -> dict[str, list[bytes]]:
        marks = defaultdict[str, list[bytes]](list)
        for line in self._log.read_text(encoding="utf-8").splitlines():
            mark, _, name = line.partition(" ")
            marks[name].append(bytes.fromhex(mark))
        return dict(marks)


def _describe(collate: Callable[..., Any] | None, samples: list[Any]) -> Batch:
    """Before the collator, whose padding depends on the other rows. It still runs, for what it draws."""
    batch = Batch.of_samples(samples)
    if collate is not None:
        collate(samples)
    return batch


def _read(url: str, options: dict[str, Any], rows: int) -> list[dict[str, Any]]:
    import fsspec
    import webdataset as wds

    tarfile.TarFile.ignore_zeros = True  # in this child only: archives that were joined count in full, as in dx.open
    opened = wds.gopen(url) if url.startswith("pipe:") else fsspec.open(url, **options)
    with opened as stream:
        source = [{"url": "", "stream": stream}]
        members = wds.tariterators.tar_file_expander(source, select_files=lambda name: not FROM_MACOS.search(name))
        samples = list(islice(wds.tariterators.group_by_keys(members), rows))
        if url.startswith("pipe:"):
            stream.ignore_errors = True  # the command is cut off, and the trials have run it to its end
    return [{name: value for name, value in sample.items() if name != "__url__"} for sample in samples]


def _unless_pickle(name: str, content: bytes) -> bytes | None:
    return content if name.lower().rpartition(".")[2] in PICKLES else None


def by_webdataset(
    payload: dict[str, Any], part: Part, is_raw: bool, batch_size: int, decode: Any, shuffles: bool, skipped: int
) -> Output:
    """In a child: one process that reads, decodes and transforms with webdataset. Each pass is one batch."""
    import webdataset as wds

    stored = [sample for url in part.urls for sample in _read(url, payload["storage_options"], part.rows)]
    draws = _Draws(dict.fromkeys(FUNCTIONS) if is_raw else payload)
    handlers = draws.functions["decode"] or (None if is_raw else decode)
    transform = draws.functions["transform"]
    passes = []
    for epoch in range(skipped + EPOCHS):
        order = random.Random(epoch).sample(stored, len(stored)) if shuffles else stored
        samples: Iterator[Any] = map(dict, order)
        if handlers is not None:
            chosen = [wds.imagehandler(each) if isinstance(each, str) else each for each in handlers]
            samples = map(wds.Decoder([_unless_pickle, *chosen]), samples)
        if transform is not None:
            samples = (sample for sample in map(transform, samples) if sample is not None)
        lists = wds.filters.batched(batch_size, collation_fn=None)(samples)
        passes.append(Pass([_joined([_describe(draws.functions["collate_fn"], each) for each in lists])], epoch=epoch))
    return Output(passes[skipped:], draws=draws.read())


def _joined(batches: list[Batch]) -> Batch:
    columns = {}
    for name in dict.fromkeys(name for batch in batches for name in batch.columns):
        parts = [_column_of(batch, name) for batch in batches]
        kinds = frozenset(kind for part in parts for kind in part.kinds)
        columns[name] = Column(kinds, tuple(mark for part in parts for mark in part.marks))
    return Batch(sum(batch.size for batch in batches), columns)


def _column_of(batch: Batch, name: str) -> Column:
    return batch.columns.get(name) or Column(frozenset(), (ABSENT,) * batch.size)


def _first_rows(read: Any, rows: int, urls: list[str], job: Any) -> Iterator[Iterator[dict[str, Any]]]:
    for url in urls:
        with closing(read([url], job)) as shards:
            yield islice(next(shards), rows)


def _epochs(loader: Any, rows: int) -> list[list[Batch]]:
    loader.samples.read = partial(_first_rows, loader.samples.read, rows)
    return [list(loader) for _ in range(EPOCHS)]


def by_export(payload: dict[str, Any], urls: list[str], rows: int) -> Output:
    """In a child: the trial's own loader, on one rank."""
    from dsexplore.loader.fetching import finish_samples

    finish_samples()
    draws = _Draws(payload)
    functions = {**draws.functions, "collate_fn": partial(_describe, draws.functions["collate_fn"])}
    options = payload["storage_options"]
    loader = trial_module().make_loader(**functions, shards=urls, storage_options=options, world_size=1)
    passes = [Pass(batches, epoch=epoch) for epoch, batches in enumerate(_epochs(loader, rows))]
    return Output(passes, draws=draws.read())


def on_ranks(payload: dict[str, Any], urls: list[str], rows: int) -> list[list[list[Batch]]]:
    """In a child: the batches of each epoch on each rank. The ranks are processes that talk over loopback."""
    import torch.multiprocessing

    folder = Path(tempfile.mkdtemp())
    if loopback := [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]:
        os.environ["GLOO_SOCKET_IFNAME"] = loopback[0]
    arguments = (folder, payload["storage_options"], urls, rows)
    try:
        torch.multiprocessing.start_processes(_as_rank, arguments, RANKS, start_method=start_method())
    except torch.multiprocessing.ProcessRaisedException as error:  # whose text is a whole traceback
        raise RuntimeError(str(error).strip().splitlines()[-1]) from None
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(RANKS)]


def _as_rank(rank: int, folder: Path, options: dict[str, Any], urls: list[str], rows: int) -> None:
    import fsspec.asyn
    import torch.distributed as dist

    fsspec.asyn.reset_lock()
    dist.init_process_group("gloo", init_method=(folder / "meet").as_uri(), rank=rank, world_size=RANKS)
    arguments = {"shards": urls, "storage_options": options, "collate_fn": Batch.of_samples}
    loader = trial_module().make_loader(**arguments, _decode=None, _required=())
    (folder / str(rank)).write_bytes(pickle.dumps(_epochs(loader, rows)))
    dist.barrier()
