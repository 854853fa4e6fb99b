"""In a run and its workers: follows each sample through the dataset and the collator."""

import multiprocessing.queues
import numbers
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from torch.utils import data

from dsexplore.base.aliases import Batch, Collator, Dataset, Sample
from dsexplore.base.errors import one_line
from dsexplore.base.usercode import raised_at
from dsexplore.loader._internals import Fetcher
from dsexplore.loader.faults._internals import MakeFetcher, hook_fetchers
from dsexplore.loader.faults.narrowing import Made, Narrower, attempt, fresh
from dsexplore.loader.faults.oddities import Path, non_finite, spelled
from dsexplore.loader.faults.seeding import seeding_lines
from dsexplore.loader.faults.traces import Doing, Draws, Fault, Index, Reporter, Stage, Traces
from dsexplore.loader.faults.tracing import naming_files
from dsexplore.loader.fetching import reads_batches
from dsexplore.measure.patches import Method
from dsexplore.measure.payload import leaves, payload_bytes, tensors
from dsexplore.measure.randomness import RandomGenerator, generators, state_of
from dsexplore.search.outputs import fingerprint

T = TypeVar("T")
PROBES = 8  # an augmentation that is applied half the time then draws in nearly every run
PROBE_SECONDS = 0.25
STREAM_DRAWS = 32
SIZED_BATCHES = 8
KEPT_BATCHES = 4  # a wrapper may fetch a few ahead of the step


@dataclass
class Watch:
    """It serves as the loader's `worker_init_fn`, so that it reaches workers however they start."""

    traces: Traces
    deadline: float
    init: Callable[[int], object] | None = None
    probes: bool = True
    narrows: bool = True
    names_files: bool = False
    keeps: bool = False  # the samples of the last batches, in `made`
    made: dict[int, Made] = field(default_factory=dict)
    worked: set[int] = field(default_factory=set)
    _given: list[Sample] | None = None
    hdf5_files: set[int] = field(default_factory=set)  # the ids of those that are open before the workers fork

    def __call__(self, worker: int) -> None:
        reporter = self.install(data.get_worker_info().dataset, worker)

        def unsendable(error: Exception, _: object) -> None:
            self.traces.faults.send(Fault(reporter.doing._replace(stage="sending"), one_line(error), None))
            os._exit(1)  # the loop would wait for that batch for ever

        multiprocessing.queues.Queue._on_queue_feeder_error = staticmethod(unsendable)  # type: ignore[attr-defined]
        if self.hdf5_files:
            _watch_hdf5(self.traces, self.hdf5_files)
        reporter.post("starting")
        if self.init:
            self.init(worker)
        reporter.post("idle")

    def keep(self, number: int, made: Made) -> None:
        if self.keeps:
            self.made[number] = made
            self.made.pop(number - KEPT_BATCHES, None)

    @contextmanager
    def giving(self, samples: list[Sample]) -> Iterator[None]:
        """A loader that starts inside it has these samples in each batch."""
        self._given = samples
        try:
            yield
        finally:
            self._given = None

    def install(self, watched: Dataset, worker: int | None) -> Reporter:
        """From now on, follow what a DataLoader fetches from this dataset in this process."""
        reporter = Reporter(self.traces, worker, self.deadline)

        def make_watched(
            make: MakeFetcher, is_stream: bool, dataset: Dataset, batches: bool, collate: Collator, drop_last: bool
        ) -> Fetcher:
            if (given := self._given) is not None:
                giver = make(dataset, batches, collate, drop_last)
                giver.fetch = lambda _: collate(fresh(given) if batches else fresh(given)[0])
                return giver
            if dataset is not watched:
                return make(dataset, batches, collate, drop_last)
            fetcher = _Fetcher(self, reporter, dataset, collate, batches, is_stream)
            fetcher.plain = make(fetcher, batches, fetcher.collate, drop_last)
            return fetcher

        hook_fetchers(make_watched)
        return reporter


def _watch_hdf5(traces: Traces, inherited: set[int]) -> None:
    """HDF5 reads at stated offsets, so a position that moves does not give it away as it does a plain file."""
    import h5py

    def watched(read: Method) -> Method:
        def reading(array: h5py.Dataset, *arguments: object, **options: object) -> object:
            if (file := h5py.h5i.get_file_id(array.id).id) in inherited:
                inherited.remove(file)
                traces.hdf5_files.send(os.path.abspath(array.file.filename))
            return read(array, *arguments, **options)

        return reading

    for name in ("__getitem__", "read_direct"):
        setattr(h5py.Dataset, name, watched(getattr(h5py.Dataset, name)))


class _Fetcher:
    """Wraps torch's fetcher for one epoch, and stands in for the dataset and the collator that this calls."""

    plain: Fetcher

    def __init__(
        self, watch: Watch, reporter: Reporter, dataset: Dataset, collate: Collator, batches: bool, is_stream: bool
    ) -> None:
        self._reporter = reporter
        self._traces = reporter.traces
        self._dataset = dataset
        self._collate = collate
        self._batches = batches
        self._is_stream = is_stream
        self._watch = watch
        self._probes = watch.probes
        self._is_probing = False
        self._is_list = False  # whether the collator is given a list of samples
        self._told = set[Path]()
        self._reading: Doing | None = None  # where the dataset has raised
        self._count = 0
        self._items = 0
        self._made = Made([], [], [])
        self._narrower = Narrower(reporter, dataset if watch.narrows and not is_stream else None, watch.worked)
        self._generators: dict[str, RandomGenerator] = {}
        self._draws = Draws(reporter.doing.worker, time.monotonic(), defaultdict(set), {})
        self.__getitems__ = self._read_batch if not is_stream and reads_batches(dataset) else None

    def __getattr__(self, name: str) -> object:
        """torchdata's workers read the state of torch's fetcher."""
        if "plain" not in vars(self):
            raise AttributeError(name)
        return getattr(self.plain, name)

    def fetch(self, index: Index) -> Batch:
        if self._probes and not self._is_stream and not self._count:
            self._probe()
        self._count += 1
        if self._count <= 2 and not self._is_stream:  # a generator may be made on first use
            self._generators = generators({"dataset": self._dataset, "collate_fn": self._collate})
        self._begin(index)
        try:
            return self.plain.fetch(index)
        except Exception as error:
            if self._reading is None:
                raise
            samples = self._narrower.read_again(self._made, self._reading, error)
            if samples is None:
                raise
            return self.collate(fresh(samples) if self._batches else fresh(samples)[0])
        finally:
            self._reporter.post("idle" if self._reporter.doing.worker is not None else "loop")

    def _begin(self, index: Index) -> None:
        self._reading = None
        if not self._is_stream:
            indices = plain_index(index)
            self._made = Made.begin(list(indices) if self._batches else [indices], self._generators)

    def _probe(self) -> None:
        """Every worker makes the same small batch several times, so equal generators go through equal states."""
        self._is_probing = True
        deadline = time.monotonic() + PROBE_SECONDS
        for count in range(PROBES):
            with suppress(Exception):  # the epoch will meet a real fault, and a dataset may have other keys
                index = list(range(min(2, len(self._dataset)))) if self._batches else 0
                self._begin(index)
                if not self._unmeant(self.plain.fetch(index)):
                    self._narrower.note_worked(self._made.indices)
                self._note_draws()
            if count and time.monotonic() > deadline:
                break
        self._is_probing = False
        self._traces.draws.send(self._draws)

    def _note_draws(self) -> None:
        if not self._generators:
            roots = {"dataset": self._dataset, "collate_fn": self._collate}
            self._generators = generators(roots)
            self._draws.seeding.update(seeding_lines(roots))
        for name, generator in self._generators.items():
            self._draws.states[name].add(fingerprint(state_of(generator)))

    def _doing(self, stage: Stage, index: Index, function: Callable[..., T], *arguments: object) -> T:
        self._reporter.post(stage, index)
        try:
            if not self._watch.names_files:
                return function(*arguments)
            with naming_files(lambda file: self._traces.files.send((self._reporter.doing, file))):
                return function(*arguments)
        except Exception as error:
            if not (self._is_stream and isinstance(error, StopIteration)):
                self._reading = self._reporter.doing
            raise

    def __getitem__(self, index: Index) -> Sample:
        stage: Stage = "samples" if isinstance(index, list) and not self._batches else "sample"
        return self._doing(stage, plain_index(index), self._dataset.__getitem__, index)

    def _read_batch(self, indices: Index) -> Sample:
        return self._doing("samples", plain_index(indices), self._dataset.__getitems__, indices)

    def __iter__(self) -> Iterator[Sample]:
        self._reporter.post("item", 0)
        self._stream: Iterator[Sample] = iter(self._dataset)
        return self

    def __next__(self) -> Sample:
        item = self._doing("item", self._items, next, self._stream)
        self._items += 1
        if self._probes and self._items <= STREAM_DRAWS:
            self._note_draws()
            if not self._items % PROBES:  # the stream or the run may end at any item
                self._traces.draws.send(self._draws)
        return item

    def _collated(self, samples: list[Sample]) -> Batch:
        return self._collate(fresh(samples) if self._is_list else fresh(samples)[0])

    def _unmeant(self, batch: Batch) -> dict[Path, str]:
        found = attempt(non_finite, batch)
        if isinstance(found, Exception):  # which the loop meets too, and calls not checked
            return {}
        return {path: word for path, word in found.items() if path not in self._told}

    def _collates(self, samples: list[Sample]) -> bool:
        self._reporter.post("collate", self._made.indices)
        return not isinstance(attempt(self._collated, samples), Exception)

    def _is_finite(self, samples: list[Sample]) -> bool:
        self._reporter.post("collate", self._made.indices)
        batch = attempt(self._collated, samples)
        return not isinstance(batch, Exception) and not self._unmeant(batch)

    def _note_samples(self, given: Sample) -> None:
        """What is no list of samples counts as one."""
        indices = self._made.indices
        if self._is_stream:
            count = len(given) if self._batches and type(given) is list else 1
            indices = list(range(self._items - count, self._items))
        self._is_list = self._batches and type(given) is list and len(given) == len(indices)
        if self._batches and not self._is_list:
            indices = [indices]
        self._made = self._made._replace(indices=indices, samples=fresh(given if self._is_list else [given]))

    def collate(self, given: Sample) -> Batch:
        self._note_samples(given)
        self._reporter.post("collate", self._made.indices)
        if self._is_probing:
            return self._collated(self._made.samples)
        is_sized = self._count <= SIZED_BATCHES
        if is_sized:  # first as it will probably be, as stacking fails where shared memory is short
            self._traces.unstacked_bytes.send(_array_bytes(given))
        made = self._made
        batch = self._finite(self._stacked(given))
        if self._made is made and self._reading is None and not self._told:
            self._narrower.note_worked(made.indices)
        if is_sized:
            self._traces.stacked_bytes.send(payload_bytes(tensors(batch)))
        self._narrower.note_healthy(self._made.samples)
        self._watch.keep(self._count - 1, self._made)
        return batch

    def _stacked(self, given: Sample) -> Batch:
        """The batch, if need be without the samples that the collator fails on.

        It first gets no copies, so that what it does to stored samples shows in the second epoch.
        """
        try:
            return self._collate(given)
        except Exception as error:
            mended = self._narrower.mend(self._made, "collate", one_line(error), raised_at(error), self._collates)
            if mended is None:
                raise
        self._made = self._made._replace(samples=mended)
        return self._collated(mended)

    def _finite(self, batch: Batch) -> Batch:
        """The same, if need be without the few samples that bring NaN. A field in which many do is told once."""
        if not self._watch.narrows or not (found := self._unmeant(batch)):
            return batch
        path, word = next(iter(found.items()))
        mended = self._narrower.mend(
            self._made, "values", f"{spelled('batch', path)} has {word}", None, self._is_finite
        )
        if mended is None:
            self._told.update(found)
            return batch
        self._made = self._made._replace(samples=mended)
        return self._collated(mended)


def _array_bytes(samples: Sample) -> int:
    return payload_bytes([leaf for leaf in leaves(samples) if torch.is_tensor(leaf) or isinstance(leaf, np.ndarray)])


def plain_index(index: Index) -> Index:
    """With Python's own numbers and lists in place of arrays."""
    if type(index) is int:
        return index
    if isinstance(index, list):
        return [plain_index(each) for each in index]
    if torch.is_tensor(index) or isinstance(index, np.ndarray):
        return index.tolist()
    return int(index) if isinstance(index, numbers.Integral) else index
