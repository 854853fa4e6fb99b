"""In a child: runs an exported shard loader for its speed or its samples, and webdataset for the samples to expect."""

import os
import random
import socket
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from dsexplore.base.aliases import Collator, Loader, Sample, Value
from dsexplore.base.errors import DsexploreError
from dsexplore.base.extensions import PICKLES
from dsexplore.loader.draws import Draws
from dsexplore.loader.epochs import Shape, Stopwatch, Timing
from dsexplore.loader.tuning.notes import MemoryNotes
from dsexplore.measure.channel import Channel
from dsexplore.measure.randomness import RandomGenerator, generators
from dsexplore.measure.runner import start_method, trial_module
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import ABSENT, Batch, Column, Output, Pass
from dsexplore.storage.chains import WEB
from dsexplore.storage.recipes.locating import _locate
from dsexplore.streaming.mixing import mixing_of
from dsexplore.streaming.urls import StorageOptions

Epochs: TypeAlias = list[list[Batch]]
ShardReader: TypeAlias = Callable[[list[str], object], Generator[Iterable[Sample], None, None]]  # the export's own

EPOCHS = 2
RANKS = 2  # enough to show shards that are dealt out wrongly, and each more is a process with its workers
FUNCTIONS = ("transform", "collate_fn", "decode")


class Timed(NamedTuple):
    timing: Timing
    mixing: float


@dataclass(frozen=True)
class Part:
    """What is compared: the first `rows` samples of each of `urls`, as the user named them."""

    urls: Sequence[str]
    rows: int
    shard_count: int  # of the whole job


@dataclass(frozen=True)
class Reference:
    """How webdataset is to read a part."""

    is_raw: bool = False  # as stored, without any decoder or function
    shuffles: bool = False
    skipped_epochs: int = 0


def time_export(
    payload: Payload,
    least_seconds: float,
    most_seconds: float,
    shard_rows: int,
    batches: int,
    limit_seconds: float = 0.0,
    cores: Sequence[int] = (),
) -> Timed:
    """The speed of the module under trial, whose shards have about so many rows each, and batches in all."""
    from dsexplore.loader.fetching import finish_samples
    from dsexplore.loader.probes import keep_to_cores

    deadline = time.perf_counter() + limit_seconds
    keep_to_cores(cores)
    module = trial_module()
    make_loader = partial(module.make_loader, **payload, world_size=1)
    mixing = mixing_of(make_loader, shard_rows)
    finish_samples()
    shape = Shape(module._NUM_WORKERS, module._PERSISTENT_WORKERS, batches)
    loader = make_loader()
    notes = MemoryNotes(loader.loader)
    left_seconds = deadline - time.perf_counter()
    # Longer than for other loaders, as a window shorter than a shard would miss the cost of opening one.
    stopwatch = Stopwatch(loader, shape, None, 2 * least_seconds, most_seconds, limit_seconds=left_seconds, watch=notes)
    return Timed(replace(stopwatch.timing(), memory=notes.numbers), mixing)


class _Seeded:
    """One of the user's functions, with random numbers that depend on the sample alone, so that its values compare."""

    def __init__(self, name: str, function: Callable[..., Value], draws: Draws) -> None:
        self._name = name
        self._function = function
        self._draws = draws
        self._calls = 0
        self._generators: dict[str, RandomGenerator] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Seeded, (self._name, self._function, self._draws)  # a spawned worker finds its own generators

    def __call__(self, *arguments: object) -> Value:
        self._calls += 1
        if self._calls <= 2:  # the first call may make a generator
            self._generators = generators({self._name: self._function})
        with self._draws.seeded(self._generators, _seed_for(arguments[-1])):
            return self._function(*arguments)


def _seed_for(given: object) -> int:
    """By the key of a transform's sample, or the content of a decoder's member. No collator's values are compared."""
    if isinstance(given, dict):
        return zlib.crc32(given["__key__"].encode(errors="backslashreplace"))
    return zlib.crc32(given) if isinstance(given, bytes) else 0


def _seeded_functions(payload: Payload, draws: Draws) -> Payload:
    def seeded(name: str, value: object) -> object:
        if isinstance(value, list):
            return [seeded(name, each) for each in value]
        return _Seeded(name, value, draws) if callable(value) else value

    return {name: seeded(name, payload[name]) for name in FUNCTIONS}


def _describe(collate: Collator | None, samples: list[Sample]) -> Batch:
    """Before the collator, whose padding depends on the other rows. It still runs, for what it draws."""
    batch = Batch.of_samples(samples)
    if collate is not None:
        collate(samples)
    return batch


def _stored(url: str, options: StorageOptions, rows: int) -> list[Sample]:
    import webdataset as wds

    from dsexplore.streaming.recipes.shard_tars import _SHARD_STRAY

    tarfile.TarFile.ignore_zeros = True  # in this child only: archives that were joined count in full, as in dx.open
    if url.startswith("pipe:"):
        opened = wds.gopen(url)
    else:
        filesystem, path = _locate(url, options)
        opened = filesystem.open(path, block_size=0) if url.startswith(WEB) else filesystem.open(path)  # with no ranges
    with opened as stream:
        source = [{"url": "", "stream": stream}]
        members = wds.tariterators.tar_file_expander(source, select_files=lambda name: not _SHARD_STRAY.search(name))
        samples = list(islice(wds.tariterators.group_by_keys(members), rows))
        if url.startswith("pipe:"):
            stream.ignore_errors = True  # the command is cut off, and the trials have run it to its end
    return [{name: value for name, value in sample.items() if name != "__url__"} for sample in samples]


def _unless_pickle(name: str, content: bytes) -> bytes | None:
    return content if name.lower().rpartition(".")[2] in PICKLES else None


def _prepared(stored: list[Sample], functions: Payload) -> Iterator[Sample]:
    import webdataset as wds

    samples: Iterator[Sample] = map(dict, stored)
    if functions["decode"] is not None:
        handlers = [wds.imagehandler(each) if isinstance(each, str) else each for each in functions["decode"]]
        samples = map(wds.Decoder([_unless_pickle, *handlers]), samples)
    if functions["transform"] is not None:
        samples = (sample for sample in map(functions["transform"], samples) if sample is not None)
    return samples


def by_webdataset(
    payload: Payload, part: Part, reference: Reference, batch_size: int, decode: list[str] | None
) -> Output:
    """One process that reads, decodes and transforms with webdataset. Each pass is one batch.

    `decode` has the handlers that stand in the export's text, and so are not in the payload.
    """
    import webdataset as wds

    stored = [sample for url in part.urls for sample in _stored(url, payload["storage_options"], part.rows)]
    draws = Draws()
    functions: Payload = dict.fromkeys(FUNCTIONS)
    if not reference.is_raw:
        functions = _seeded_functions({**payload, "decode": payload["decode"] or decode}, draws)
    passes = []
    for epoch in range(reference.skipped_epochs + EPOCHS):
        order = random.Random(epoch).sample(stored, len(stored)) if reference.shuffles else stored
        lists = wds.filters.batched(batch_size, collation_fn=None)(_prepared(order, functions))
        batches = [_describe(functions["collate_fn"], samples) for samples in lists]
        passes.append(Pass([_joined(batches)], epoch=epoch))
    return Output(passes[reference.skipped_epochs :], draws=draws.marks())


def _joined(batches: list[Batch]) -> Batch:
    columns = {}
    for name in dict.fromkeys(name for batch in batches for name in batch.columns):
        parts = [_column_of(batch, name) for batch in batches]
        kinds = frozenset(kind for part in parts for kind in part.kinds)
        columns[name] = Column(kinds, tuple(mark for part in parts for mark in part.marks))
    return Batch(sum(batch.size for batch in batches), columns)


def _column_of(batch: Batch, name: str) -> Column:
    return batch.columns.get(name) or Column(frozenset(), tuple(ABSENT for _ in range(batch.size)))


def _first_rows(read: ShardReader, rows: int, urls: list[str], job: object) -> Iterator[Iterator[Sample]]:
    for url in urls:
        with closing(read([url], job)) as shards:
            yield islice(next(shards), rows)


def _epochs(loader: Loader, rows: int) -> Epochs:
    loader.samples.read = partial(_first_rows, loader.samples.read, rows)
    return [list(loader) for _ in range(EPOCHS)]


def by_export(payload: Payload, urls: list[str], rows: int) -> Output:
    """The trial's own loader, on one rank."""
    from dsexplore.loader.fetching import finish_samples

    finish_samples()
    draws = Draws()
    functions = _seeded_functions(payload, draws)
    functions["collate_fn"] = partial(_describe, functions["collate_fn"])
    options = payload["storage_options"]
    loader = trial_module().make_loader(**functions, shards=urls, storage_options=options, world_size=1)
    passes = [Pass(batches, epoch=epoch) for epoch, batches in enumerate(_epochs(loader, rows))]
    return Output(passes, draws=draws.marks())


def on_ranks(payload: Payload, urls: list[str], rows: int) -> list[Epochs]:
    """What each rank gets. The ranks are processes that talk over loopback."""
    import torch.multiprocessing

    folder = Path(tempfile.mkdtemp())
    if loopback := [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]:
        os.environ["GLOO_SOCKET_IFNAME"] = loopback[0]
    arguments = (folder, payload["storage_options"], urls, rows)
    try:
        torch.multiprocessing.start_processes(_as_rank, arguments, RANKS, start_method=start_method())
    except torch.multiprocessing.ProcessRaisedException as error:  # torch gives only the text of the traceback
        raise DsexploreError(str(error).strip().splitlines()[-1]) from None
    return [epochs for rank in range(RANKS) for epochs in _channel_of(rank, folder).received()]


def _channel_of(rank: int, folder: Path) -> Channel[Epochs]:
    return Channel(folder, f"rank{rank}")


def _as_rank(rank: int, folder: Path, options: StorageOptions, urls: list[str], rows: int) -> None:
    import fsspec.asyn
    import torch.distributed as dist

    fsspec.asyn.reset_lock()
    dist.init_process_group("gloo", init_method=(folder / "meet").as_uri(), rank=rank, world_size=RANKS)
    arguments = {"shards": urls, "storage_options": options, "collate_fn": Batch.of_samples}
    loader = trial_module().make_loader(**arguments, _decode=None, _required=())
    _channel_of(rank, folder).send(_epochs(loader, rows))
    dist.barrier()
