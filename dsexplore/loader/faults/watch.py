"""In a run and its workers: follows each sample through the dataset and the collator."""

import multiprocessing.queues
import numbers
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from torch.utils import data

from dsexplore.base.aliases import Batch, Collator, Dataset, Sample
from dsexplore.base.errors import one_line
from dsexplore.base.usercode import raised_at
from dsexplore.loader.faults._internals import Fetcher, MakeFetcher, hook_fetchers
from dsexplore.loader.faults.collating import fresh, odd_one
from dsexplore.loader.faults.seeding import seeding_lines
from dsexplore.loader.faults.traces import Draws, Fault, Index, Reporter, Stage, Traces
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
VOTES = 3  # further samples that say which shape is the usual one


@dataclass
class Watch:
    """It serves as the loader's `worker_init_fn`, so that it reaches workers however they start."""

    traces: Traces
    deadline: float
    init: Callable[[int], object] | None = None
    probes: bool = True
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

    def install(self, watched: Dataset, worker: int | None) -> Reporter:
        """From now on, follow what a DataLoader fetches from this dataset in this process."""
        reporter = Reporter(self.traces, worker, self.deadline)

        def make_watched(
            make: MakeFetcher, is_stream: bool, dataset: Dataset, batches: bool, collate: Collator, drop_last: bool
        ) -> Fetcher:
            if dataset is not watched:
                return make(dataset, batches, collate, drop_last)
            fetcher = _Fetcher(reporter, dataset, collate, batches, is_stream, self.probes)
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
        self, reporter: Reporter, dataset: Dataset, collate: Collator, batches: bool, is_stream: bool, probes: bool
    ) -> None:
        self._reporter = reporter
        self._traces = reporter.traces
        self._dataset = dataset
        self._collate = collate
        self._batches = batches
        self._is_stream = is_stream
        self._probes = probes
        self._is_probing = False
        self._has_failed = False
        self._count = 0
        self._items = 0
        self._usual = list[Sample]()
        self._index: Index = None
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
        self._index = index
        try:
            return self.plain.fetch(index)
        finally:
            self._reporter.post("idle" if self._reporter.doing.worker is not None else "loop")

    def _probe(self) -> None:
        """Every worker makes the same small batch several times, so equal generators go through equal states."""
        self._is_probing = True
        deadline = time.monotonic() + PROBE_SECONDS
        for count in range(PROBES):
            with suppress(Exception):  # the epoch will meet a real fault, and a dataset may have other keys
                self._index = list(range(min(2, len(self._dataset)))) if self._batches else 0
                self.plain.fetch(self._index)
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
            return function(*arguments)
        except Exception as error:
            if not (self._is_stream and isinstance(error, StopIteration)):
                self._fail(Fault(self._reporter.doing, one_line(error), raised_at(error)))
            raise

    def _fail(self, fault: Fault) -> None:
        if not self._is_probing and not self._has_failed:
            self._has_failed = True
            self._traces.faults.send(fault)

    def __getitem__(self, index: Index) -> Sample:
        stage: Stage = "samples" if isinstance(index, list) and not self._batches else "sample"
        return self._doing(stage, plain_index(index), self._dataset.__getitem__, index)

    def _read_batch(self, indices: Index) -> Sample:
        return self._doing("samples", plain_index(indices), self._dataset.__getitems__, indices)

    def __iter__(self) -> Iterator[Sample]:
        self._stream: Iterator[Sample] = self._doing("item", 0, iter, self._dataset)
        return self

    def __next__(self) -> Sample:
        item = self._doing("item", self._items, next, self._stream)
        self._items += 1
        if self._probes and self._items <= STREAM_DRAWS:
            self._note_draws()
            if not self._items % PROBES:  # the stream or the run may end at any item
                self._traces.draws.send(self._draws)
        return item

    def collate(self, samples: Sample) -> Batch:
        is_list = self._batches and type(samples) is list
        if self._is_stream and is_list:
            indices = list(range(self._items - len(samples), self._items))
        else:
            indices = plain_index(self._index)
        self._reporter.post("collate", indices)
        is_sized = not self._is_probing and self._count <= SIZED_BATCHES
        if is_sized:  # first as it will probably be, as stacking fails where shared memory is short
            self._traces.unstacked_bytes.send(_array_bytes(samples))
        try:
            batch = self._collate(fresh(samples))
        except Exception as error:
            fault = Fault(self._reporter.doing, one_line(error), raised_at(error))
            self._fail(self._narrowed(fault, samples, indices) if is_list else fault)
            raise
        if is_sized:
            self._traces.stacked_bytes.send(payload_bytes(tensors(batch)))
        if is_list and self._is_stream:
            self._usual = samples[:VOTES]
        return batch

    def _narrowed(self, fault: Fault, samples: list[Sample], indices: list[Index]) -> Fault:
        """A collator's fault, with the one sample that causes it."""
        if len(samples) != len(indices) or self._is_probing or self._has_failed:
            return fault
        oddity = odd_one(self._collate, samples, self._votes())
        if oddity.at is not None:
            fault = fault._replace(doing=fault.doing._replace(index=indices[oddity.at]))
        return fault._replace(odd=oddity.text, fix=oddity.fix)

    def _votes(self) -> list[Sample]:
        with suppress(Exception):
            if not self._is_stream:
                return [self._dataset[len(self._dataset) * at // (VOTES + 1)] for at in range(1, VOTES + 1)]
        return self._usual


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
