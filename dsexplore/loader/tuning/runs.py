"""In a child: runs the user's loader or its export, for its speed or for its data."""

import copy
import dataclasses
import multiprocessing
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import cloudpickle
import torch

from dsexplore.base import aliases
from dsexplore.base.aliases import Loader, Tensor
from dsexplore.loader._internals import Index, around_next_index
from dsexplore.loader.copying import set_workers, unpacked, worker_method
from dsexplore.loader.epochs import Shape, Stopwatch, Timing
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.probes import FilePositions, become_rank, start_epoch
from dsexplore.loader.structure import epoch_batches, is_stream, torch_loader
from dsexplore.loader.tuning.arguments import arguments_of
from dsexplore.loader.tuning.seeding import Seeding
from dsexplore.measure.payload import leaves
from dsexplore.measure.randomness import generators, set_seed
from dsexplore.measure.reach import walk
from dsexplore.measure.runner import trial_module
from dsexplore.measure.stand_ins import FILES, handle_path
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import Batch, Output, Pass

OPENING_BATCHES = 2  # after which the files that are opened on first use are looked for


def _exported(own: Loader, **overrides: object) -> Loader:
    loader = trial_module().make_loader(torch_loader(own).dataset, **arguments_of(own).objects, **overrides)
    set_workers(loader, worker_init_fn=WorkerStart(torch_loader(loader).worker_init_fn))
    return loader


def _to_gpu(batch: aliases.Batch) -> list[Tensor]:
    return [leaf.cuda(non_blocking=True) for leaf in leaves(batch) if torch.is_tensor(leaf)]


def time_export(payload: Payload, least_seconds: float, most_seconds: float) -> Timing:
    """The speed of the module under trial."""
    own = unpacked(payload)
    step = payload["step"]
    if step is None and torch.cuda.is_available():  # pinning pays only in the copy to the GPU
        torch.cuda.init()
        step = _to_gpu
    if step is not None:  # a first step imports and compiles, which is no cost of the loader
        for batch in islice(_exported(own, persistent_workers=False), 1):
            step(batch)
    loader = _exported(own)
    inner = torch_loader(loader)
    rows = epoch_batches(inner.sampler) if inner.batch_size and not inner.drop_last else None
    shape = Shape(int(inner.num_workers), bool(inner.persistent_workers), epoch_batches(loader), rows)
    return Stopwatch(loader, shape, step, least_seconds, most_seconds).timing()


@dataclass(frozen=True)
class Reading:
    """What to read. `salt` changes the seeds, and `ages` moves each counter far ahead after two batches."""

    batches: int
    epochs: int = 2
    rank: int = 0
    world_size: int = 1
    by_sample: bool = False  # where workers share a stream out, so that a sample may get into any batch
    with_step: bool = False  # where the step can reach the dataset, and so may change it
    without_workers: bool = False
    salt: int = 0
    ages: bool = False
    indices: bytes = b""  # to read in place of the sampler's: those of an earlier `Seen`


@dataclass(frozen=True)
class Seen:
    """`order` has the indices that the sampler gave, and `counters` the whole numbers that rose as a batch was made."""

    output: Output
    order: Output
    indices: bytes
    has_open_files: bool
    counters: list[str]


class _Epoch(NamedTuple):
    output: Pass
    indices: list[Index]  # that the sampler gave

    @property
    def order(self) -> Pass:
        """The same pass, with indices in place of samples."""
        batches = []
        for index in self.indices:
            has_rows = isinstance(index, list) or getattr(index, "ndim", 0) > 0
            rows = index if has_rows else [index]
            batches.append(Batch.of_samples([{"index": row} for row in rows]))
        return dataclasses.replace(self.output, batches=batches)


class _Dealer:
    """Hands an epoch's indices to a DataLoader. It ends the epoch after `limit` batches, so that no worker runs on.

    It notes what the sampler gives. Where there is a `script`, it hands out that in its place.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.start([])

    def start(self, script: list[Index]) -> None:
        self._script = script
        self.sampled: list[Index] = []
        self.was_cut = False

    def deal(self, ask_sampler: Callable[[], Index]) -> Index:
        if self.was_cut:
            raise StopIteration
        index = ask_sampler()
        at = len(self.sampled)
        if at == self._limit:
            self.was_cut = True
            raise StopIteration
        self.sampled.append(copy.copy(index))  # a sampler may fill the same list again
        return self._script[at] if at < len(self._script) else index


def _epochs(loader: Loader, reading: Reading, after_each: Callable[[aliases.Batch], None]) -> Iterator[_Epoch]:
    dealer = _Dealer(reading.batches)
    if not is_stream(loader):
        around_next_index(dealer.deal)
    describe = Batch.of_samples if torch_loader(loader).collate_fn is list else Batch.of
    scripts = pickle.loads(reading.indices) if reading.indices else None
    for epoch in range(reading.epochs):
        start_epoch(loader, epoch)
        dealer.start(scripts[epoch] if scripts else [])
        batches = []
        for batch in islice(loader, reading.batches + 1):
            batches.append(describe(batch))
            after_each(batch)
        is_whole = len(batches) <= reading.batches and not dealer.was_cut
        yield _Epoch(Pass(batches[: reading.batches], is_whole, epoch, reading.rank), dealer.sampled)


def _prepared(payload: Payload, reading: Reading, is_own: bool) -> Loader:
    loader = unpacked(payload)
    become_rank(loader, reading.rank, reading.world_size)
    if is_own:
        set_workers(loader, worker_init_fn=WorkerStart(torch_loader(loader).worker_init_fn))
    else:
        loader = _exported(loader)
    if reading.without_workers:
        set_workers(loader, num_workers=0)
    if reading.by_sample and torch_loader(loader).batch_sampler is not None:
        set_workers(loader, collate_fn=list)
    set_workers(loader, in_order=True, pin_memory=False)
    if worker_method(loader) == "forkserver":  # nothing is timed here, so one import of torch can serve every worker
        multiprocessing.set_forkserver_preload([__name__])
    return loader


def read(payload: Payload, reading: Reading, is_own: bool) -> Seen:
    """What the user's own loader gives, or the module under trial."""
    loader = _prepared(payload, reading, is_own)
    inner = torch_loader(loader)
    roots = {"dataset": inner.dataset, "collate_fn": inner.collate_fn}
    seeding = Seeding(roots, inner.worker_init_fn, salt=reading.salt, by_sample=reading.by_sample, ages=reading.ages)
    seeding.install()
    set_workers(loader, worker_init_fn=seeding)
    for generator in generators({}).values():
        set_seed(generator, 0)
    files = FilePositions()
    files.add_open_files()
    batch_numbers = count()

    def after_each(batch: aliases.Batch) -> None:
        files.look()
        if next(batch_numbers) < OPENING_BATCHES and not inner.num_workers:
            files.add_open_files()
        if reading.with_step:
            payload["step"](batch)

    epochs = list(_epochs(loader, reading, after_each))
    holds_file = any(isinstance(value, FILES) and handle_path(value) for _, value in walk(roots))
    return Seen(
        output=Output([epoch.output for epoch in epochs], epoch_batches(loader), seeding.draws.marks()),
        order=Output([epoch.order for epoch in epochs]),
        indices=cloudpickle.dumps([epoch.indices for epoch in epochs]),
        has_open_files=holds_file or bool(files.moved),
        counters=seeding.counters.names(),
    )
