"""In a child: runs the user's loader or its export for its data."""

import copy
import dataclasses
import multiprocessing
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import cloudpickle

from dsexplore.base import aliases
from dsexplore.base.aliases import Loader
from dsexplore.loader._internals import Index, around_next_index
from dsexplore.loader.copying import set_workers, unpacked, worker_method
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.probes import FilePositions, become_rank, start_epoch
from dsexplore.loader.structure import epoch_batches, is_stream, torch_loader
from dsexplore.loader.tuning.arguments import arguments_of
from dsexplore.loader.tuning.seeding import Seeding
from dsexplore.measure.randomness import generators, set_seed
from dsexplore.measure.reach import walk
from dsexplore.measure.runner import trial_module
from dsexplore.measure.stand_ins import FILES, handle_path
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import Batch, Output, Pass

OPENING_BATCHES = 2  # after which the files that are opened on first use are looked for


def exported(own: Loader, **overrides: object) -> Loader:
    loader = trial_module().make_loader(torch_loader(own).dataset, **arguments_of(own).objects, **overrides)
    set_workers(loader, worker_init_fn=WorkerStart(torch_loader(loader).worker_init_fn))
    return loader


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
    repeats: bool = False  # a part of an epoch is read again in the next, so that what was kept is used
    most_rows: int | None = None  # of each batch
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
    dealt: list[Index]  # and that were read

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

    def __init__(self, limit: int, most_rows: int | None) -> None:
        self._limit = limit
        self._most_rows = most_rows
        self.start([])

    def start(self, script: list[Index]) -> None:
        self._script = script
        self.sampled: list[Index] = []
        self.dealt: list[Index] = []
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
        if at < len(self._script):
            index = self._script[at]
        elif self._most_rows and isinstance(index, list):
            index = index[: self._most_rows]
        self.dealt.append(copy.copy(index))
        return index


def _epochs(loader: Loader, reading: Reading, after_each: Callable[[aliases.Batch], None]) -> Iterator[_Epoch]:
    dealer = _Dealer(reading.batches, reading.most_rows)
    if not is_stream(loader):
        around_next_index(dealer.deal)
    describe = Batch.of_samples if torch_loader(loader).collate_fn is list else Batch.of
    scripts = pickle.loads(reading.indices) if reading.indices else None
    for epoch in range(reading.epochs):
        start_epoch(loader, epoch)
        again = dealer.dealt if reading.repeats and dealer.was_cut else []
        dealer.start(scripts[epoch] if scripts else again)
        batches = []
        for batch in islice(loader, reading.batches + 1):
            batches.append(describe(batch))
            after_each(batch)
        is_whole = len(batches) <= reading.batches and not dealer.was_cut and not reading.most_rows
        yield _Epoch(Pass(batches[: reading.batches], is_whole, epoch, reading.rank), dealer.sampled, dealer.dealt)


def _prepared(payload: Payload, reading: Reading, is_own: bool) -> Loader:
    loader = unpacked(payload)
    become_rank(loader, reading.rank, reading.world_size)
    if is_own:
        set_workers(loader, worker_init_fn=WorkerStart(torch_loader(loader).worker_init_fn))
    else:
        loader = exported(loader)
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
        indices=cloudpickle.dumps([epoch.dealt for epoch in epochs]),
        has_open_files=holds_file or bool(files.moved),
        counters=seeding.counters.names(),
    )
