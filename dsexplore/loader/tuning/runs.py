"""In a child: runs the user's loader or its export, for its speed or for its data.

Random samples cannot be equal under other numbers of workers. So when data is compared, every generator is seeded by
the indices of the batch that is being made, and put back after it. Values are then equal wherever the code is right.
How varied the real draws would have been shows in the states that the generators had before they were seeded.
"""

import copy
import dataclasses
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch.utils import data

from dsexplore.base.usercode import is_user_module
from dsexplore.loader.copying import set_workers, unpacked
from dsexplore.loader.epochs import Timing, time_loader
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.probes import FilePositions, become_rank, start_epoch
from dsexplore.loader.profiling.profiler import epoch_batches
from dsexplore.loader.structure import is_stream, torch_loader
from dsexplore.loader.tuning.arguments import take_apart
from dsexplore.measure.child import leave, left
from dsexplore.measure.payload import leaves
from dsexplore.measure.randomness import generators, set_seed, set_state, state_of
from dsexplore.measure.reach import walk
from dsexplore.measure.runner import trial_module
from dsexplore.measure.stand_ins import FILES, handle_path
from dsexplore.search.outputs import Batch, Output, Pass, fingerprint

OPENING_BATCHES = 2  # after which the files that are opened on first use are looked for
AGE = 10**6  # batches, that a counter is moved ahead by


def _exported(own: Any, **overrides: Any) -> Any:
    loader = trial_module().make_loader(torch_loader(own).dataset, **take_apart(own).objects, **overrides)
    set_workers(loader, worker_init_fn=WorkerStart(torch_loader(loader).worker_init_fn))
    return loader


def _to_gpu(batch: Any) -> Any:
    return [leaf.cuda(non_blocking=True) for leaf in leaves(batch) if torch.is_tensor(leaf)]


def time_export(payload: dict[str, Any], least_seconds: float, most_seconds: float) -> Timing:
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
    shape = (int(inner.num_workers), bool(inner.persistent_workers), epoch_batches(loader))
    return time_loader(loader, step, rows or None, least_seconds, most_seconds, shape)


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


def _numbers(roots: dict[str, Any]) -> dict[str, tuple[Any, str, int]]:
    """The whole numbers in objects of the user's classes, each with its owner and its attribute."""
    found: dict[str, tuple[Any, str, int]] = {}
    for name, owner in walk(roots):
        if is_user_module(type(owner).__module__):
            for holder in (type(owner), owner):
                held = getattr(holder, "__dict__", {}).items()
                found |= {f"{name}.{key}": (holder, key, value) for key, value in held if type(value) is int}
    return found


@dataclass
class _Seeding:
    """Seeds each batch in the process that makes it. As a `worker_init_fn`, it reaches spawned workers too."""

    roots: dict[str, Any]
    reading: Reading
    folder: Path
    init: Callable[[int], Any] | None
    uses: Counter[Any] = field(default_factory=Counter)  # how often this process has drawn from each state
    generators: dict[str, Any] = field(default_factory=dict)
    is_installed: bool = False
    rising: set[str] | None = None

    def __call__(self, worker: int) -> None:
        if self.init:
            self.init(worker)
        self.install()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "is_installed": False}

    def install(self) -> None:
        if self.is_installed:
            return
        self.is_installed = True
        for kind in (data._utils.fetch._MapDatasetFetcher, data._utils.fetch._IterableDatasetFetcher):
            kind.fetch = self._wrapped(kind.fetch, has_index=kind is data._utils.fetch._MapDatasetFetcher)

    def _wrapped(self, fetch: Callable[[Any, Any], Any], has_index: bool) -> Callable[[Any, Any], Any]:
        def seeded_fetch(fetcher: Any, index: Any) -> Any:
            number = next(vars(fetcher).setdefault("dsexplore_batches", count()))  # a fetcher serves one epoch
            info = data.get_worker_info()
            position = (number, info.id if info and not self.reading.by_sample else 0)
            seed = int.from_bytes(fingerprint([index if has_index else position, self.reading.salt])[:4], "little")
            return self._fetch(lambda: fetch(fetcher, index), seed, number, has_index)

        return seeded_fetch

    def _fetch(self, fetch: Callable[[], Any], seed: int, number: int, has_index: bool) -> Any:
        if not number:
            self.generators = generators(self.roots)
        before = _numbers(self.roots) if has_index and number < 2 else {}
        batch = self._seeded(fetch, seed)
        if before:
            self._note_counters(before, number)
        if not number:
            known = set(map(id, self.generators.values()))
            found = generators(self.roots)
            fresh = {name: each for name, each in found.items() if id(each) not in known}
            self.generators = found
            if fresh and has_index:  # made on first use, so not yet seeded
                batch = self._seeded(fetch, seed)
        return batch

    def _seeded(self, fetch: Callable[[], Any], seed: int) -> Any:
        states = {name: state_of(generator) for name, generator in self.generators.items()}
        for generator in self.generators.values():
            set_seed(generator, seed)
        seeded = {name: pickle.dumps(_plain(state_of(generator))) for name, generator in self.generators.items()}
        try:
            return fetch()
        finally:
            for name, generator in self.generators.items():
                if pickle.dumps(_plain(state_of(generator))) != seeded[name]:
                    state = fingerprint(states[name])
                    self.uses[name, state] += 1
                    leave(self.folder, "draws", (name, fingerprint([state, self.uses[name, state]])))
                set_state(generator, states[name])

    def _note_counters(self, before: dict[str, tuple[Any, str, int]], number: int) -> None:
        after = _numbers(self.roots)
        risen = {name for name in before.keys() & after.keys() if after[name][2] > before[name][2]}
        if not number:
            self.rising = risen
            leave(self.folder, "counters", sorted(risen))
        elif self.reading.ages:
            for name in risen & (self.rising or set()):
                holder, attribute, value = after[name]
                setattr(holder, attribute, value + AGE * (value - before[name][2]))


def _plain(state: Any) -> Any:
    return state.numpy() if torch.is_tensor(state) else state


class _Dealer:
    """Hands an epoch's indices to a DataLoader. It ends the epoch after `limit` batches, so that no worker runs on.

    It notes what the sampler gives. Where there is a `script`, it hands out that in its place.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.start([])
        kind = data.dataloader._BaseDataLoaderIter
        next_index = kind._next_index
        kind._next_index = lambda iterator: self._deal(lambda: next_index(iterator))

    def start(self, script: list[Any]) -> None:
        self._script = script
        self.sampled: list[Any] = []
        self.was_cut = False

    def _deal(self, next_index: Callable[[], Any]) -> Any:
        if self.was_cut:
            raise StopIteration
        index = next_index()
        at = len(self.sampled)
        if at == self._limit:
            self.was_cut = True
            raise StopIteration
        self.sampled.append(copy.copy(index))  # a sampler may fill the same list again
        return self._script[at] if at < len(self._script) else index


def _passes(loader: Any, reading: Reading, after_each: Callable[[Any], None]) -> Iterator[tuple[Pass, list[Any]]]:
    """Each with the indices that the sampler gave for it."""
    dealer = None if is_stream(loader) else _Dealer(reading.batches)
    describe = Batch.of_samples if torch_loader(loader).collate_fn is list else Batch.of
    scripts = pickle.loads(reading.indices) if reading.indices else [[]] * reading.epochs
    for epoch in range(reading.epochs):
        start_epoch(loader, epoch)
        if dealer:
            dealer.start(scripts[epoch])
        batches = []
        for batch in islice(loader, reading.batches + 1):
            batches.append(describe(batch))
            after_each(batch)
        is_cut = len(batches) > reading.batches or bool(dealer and dealer.was_cut)
        yield Pass(batches[: reading.batches], not is_cut, epoch, reading.rank), dealer.sampled if dealer else []


def _order_of(one: Pass, indices: list[Any]) -> Pass:
    batches = []
    for index in indices:
        has_rows = isinstance(index, list) or getattr(index, "ndim", 0) > 0
        batches.append(Batch.of_samples([{"index": row} for row in (index if has_rows else [index])]))
    return dataclasses.replace(one, batches=batches)


def _prepared(payload: dict[str, Any], reading: Reading, is_own: bool) -> Any:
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
    return loader


def read(payload: dict[str, Any], reading: Reading, is_own: bool) -> Seen:
    """What the user's own loader gives, or the module under trial."""
    loader = _prepared(payload, reading, is_own)
    inner = torch_loader(loader)
    roots = {"dataset": inner.dataset, "collate_fn": inner.collate_fn}
    seeding = _Seeding(roots, reading, Path(tempfile.mkdtemp()), inner.worker_init_fn)
    seeding.install()
    set_workers(loader, worker_init_fn=seeding)
    for generator in generators({}).values():
        set_seed(generator, 0)
    files = FilePositions()
    files.add_open_files()
    batch_numbers = count()

    def after_each(batch: Any) -> None:
        files.look()
        if next(batch_numbers) < OPENING_BATCHES and not inner.num_workers:
            files.add_open_files()
        if reading.with_step:
            payload["step"](batch)

    passes, indices = zip(*_passes(loader, reading, after_each), strict=True)
    draws = defaultdict(list)
    for name, mark in left(seeding.folder, "draws"):
        draws[name].append(mark)
    counters = {name for names in left(seeding.folder, "counters") for name in names}
    holds_file = any(isinstance(value, FILES) and handle_path(value) for _, value in walk(roots))
    return Seen(
        output=Output(passes, epoch_batches(loader), dict(draws)),
        order=Output(list(map(_order_of, passes, indices))),
        indices=cloudpickle.dumps(indices),
        has_open_files=holds_file or bool(files.moved),
        counters=sorted(counters),
    )
