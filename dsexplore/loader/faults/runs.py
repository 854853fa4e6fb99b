"""In a child process: runs a loader or its dataset, and notes what comes out."""

import multiprocessing.connection
import multiprocessing.process
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch.utils import data

from dsexplore.base.aliases import Batch, Dataset, Loader, Sample
from dsexplore.base.errors import NotCheckedError, one_line
from dsexplore.base.usercode import raised_at
from dsexplore.loader.copying import set_workers, unpacked, worker_method
from dsexplore.loader.faults._internals import WorkerInfo, leave_deaths_to_the_loop, set_worker_info
from dsexplore.loader.faults.traces import Bundle, Epoch, Index, Run, Share, Traces
from dsexplore.loader.faults.watch import Watch, plain_index
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.growth import Settling, trend_of
from dsexplore.loader.probes import FilePositions, become_rank, start_epoch
from dsexplore.loader.recording import MemoryLog
from dsexplore.loader.structure import epoch_batches, torch_loader
from dsexplore.measure.payload import payload_bytes
from dsexplore.measure.system import best_probe
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import fingerprint

LABEL_NAMES = ("label", "labels", "cls", "class", "target", "targets", "y", "speaker.id")
COMPARED_BATCHES = 64  # of two epochs or ranks
MOST_LABELS = 50_000  # more would look like a leak
MOST_PREFETCH = 2  # a longer queue changes no batch, and the check is not to fill shared memory
MEMORY_NOTES = 50  # a note at each of so many batches, and then at ever fewer
DYING_SECONDS = 0.5
LAST_SECONDS = 1  # to end the workers and report
BUNDLE_ITEMS = 256
BUNDLE_SECONDS = 0.1
_KEPT: list[object] = []  # until the run is killed


def _identity(item: Sample) -> bytes:
    """By key where there is one, as augmentation changes the values."""
    has_key = isinstance(item, Mapping) and "__key__" in item
    try:
        return fingerprint([item["__key__"], item.get("__url__")] if has_key else item)
    except Exception as error:  # a plain loop never asks this of a batch
        raise NotCheckedError(f"dsexplore could not read the values that the loader gave ({one_line(error)})") from None


def _labels(batch: Batch) -> list[int]:
    if isinstance(batch, Mapping):
        values = next((batch[name] for name in LABEL_NAMES if name in batch), None)
    else:
        values = batch[1] if isinstance(batch, list | tuple) and len(batch) in (2, 3) else None
    try:
        array = np.atleast_1d(np.asarray(values))
    except (ValueError, TypeError, RuntimeError):
        return []
    return array.tolist() if array.ndim == 1 and array.dtype.kind in "iu" else []


def _copy(payload: Payload) -> Loader:
    loader = unpacked(payload)
    leave_deaths_to_the_loop()
    if worker_method(loader):
        set_workers(loader, prefetch_factor=min(MOST_PREFETCH, torch_loader(loader).prefetch_factor))
    return loader


def _epoch(loader: Loader, epoch: Epoch, see: Callable[[Batch, Iterator[Batch]], bool]) -> Epoch:
    """Run until `see(batch, iterator)` says that it has seen enough."""
    try:
        for batch in (iterator := iter(loader)):
            epoch.count += 1
            if see(batch, iterator):
                return epoch
        epoch.whole = True
    except Exception as error:
        epoch.error = one_line(error)
        epoch.is_own_failure = isinstance(error, NotCheckedError)
        epoch.line = raised_at(error)
        if worker := re.search(r"in DataLoader worker process (\d+)", str(error)):  # torch has no field for it
            epoch.raised_in = int(worker[1])
        _KEPT.append(error)  # it holds the iterator, whose end would wait for workers that are stuck
    return epoch


def _inherited_hdf5() -> set[int]:
    if (h5py := sys.modules.get("h5py")) is None:
        return set()
    objects = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET)
    files = [h5py.h5i.get_file_id(each) for each in objects]
    _KEPT.append(files)  # an id lasts while it is held
    return {file.id for file in files}


class _StartedProcesses:
    """The processes that this one starts from now on. torch keeps the exit status of its workers to itself."""

    def __init__(self) -> None:
        self._processes: list[multiprocessing.process.BaseProcess] = []
        start = multiprocessing.process.BaseProcess.start

        def start_noted(process: multiprocessing.process.BaseProcess) -> None:
            start(process)
            self._processes.append(process)

        multiprocessing.process.BaseProcess.start = start_noted  # type: ignore[method-assign,assignment]

    def forget_ended(self) -> None:
        self._processes = [process for process in self._processes if process.exitcode is None]

    def deaths(self) -> dict[int, int]:
        """The exit status for the id of each that has died."""
        if not self._processes:
            return {}
        # A dying worker breaks the hand-over of its last batch a moment before it has a status.
        ended = multiprocessing.connection.wait([process.sentinel for process in self._processes], DYING_SECONDS)
        for process in self._processes:
            if process.sentinel in ended:
                process.join()
        return {process.pid: process.exitcode for process in self._processes if process.pid and process.exitcode}


class _Observer:
    """Runs a loader's epochs as a training loop does, and notes what its main process can see."""

    def __init__(self, loader: Loader, watch: Watch) -> None:
        self._loader = loader
        self._deadline = watch.deadline
        self._files = FilePositions()
        self.run = Run(length=epoch_batches(loader), moved_files=self._files.moved)
        if worker_method(loader) == "fork":
            self._files.add_open_files()
            watch.hdf5_files = _inherited_hdf5()
        inner = torch_loader(loader)
        self._timeout = getattr(inner, "timeout", 0)
        if inner is not None:  # without its own timeout, which would end a hang before the stack is written
            watch.init = WorkerStart(inner.worker_init_fn)
            set_workers(loader, worker_init_fn=watch, timeout=0)
        self.reporter = watch.install(getattr(inner, "dataset", None), None)
        self._settling = Settling()
        parent = os.getppid() if best_probe().is_forked(os.getpid()) else None
        self._memory = MemoryLog(loader, parent)
        self._memory.follow_workers(loader)
        self._next_note = 1
        self._labels_left = MOST_LABELS
        self._workers = _StartedProcesses()
        # Of the epoch that is running.
        self._epoch = Epoch()
        self._seconds = 0.0
        self._end = 0.0

    def epoch(self, seconds: float) -> Epoch:
        """The first is given the time to end. A later one runs only as far as it is compared."""
        is_first = not self.run.epochs
        epoch = Epoch()
        self._epoch = epoch
        self._seconds = seconds
        self._end = 0.0
        start_epoch(self._loader, len(self.run.epochs))
        self._workers.forget_ended()
        self.reporter.post("loop", 0)
        with self._memory:
            self.run.epochs.append(_epoch(self._loader, epoch, self._see))
        self.reporter.post("idle")
        self._files.look()
        if epoch.error and epoch.raised_in is None:
            self.run.deaths = self._workers.deaths()
        if is_first:
            frame = self._memory.frame()
            self.run.trend = trend_of(frame, self._memory.queued, True, self._settling)
            self.run.copying = self._memory.copying(frame)
        self.reporter.traces.progress.send(self.run)
        return epoch

    def _see(self, batch: Batch, iterator: Iterator[Batch]) -> bool:
        """Whether that was enough."""
        epoch = self._epoch
        now = time.monotonic()
        if self._timeout and now - self.reporter.doing.since > self._timeout:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
        if epoch.count <= COMPARED_BATCHES:
            epoch.fingerprints.append(_identity(batch))
            if self._files.look():
                self.reporter.traces.progress.send(self.run)
        is_out_of_time = self._is_out_of_time(now)
        is_at_end = epoch.count == self.run.length
        is_first = not self.run.epochs
        if is_first:
            self._note_labels(batch)
            self._note_memory(batch, iterator, is_last=is_out_of_time or is_at_end)
        self.reporter.post("loop", epoch.count)
        return (is_out_of_time and not is_at_end) or (not is_first and epoch.count == COMPARED_BATCHES)

    def _is_out_of_time(self, now: float) -> bool:
        if not self._end:  # from the first batch on, as spawned workers take seconds to start
            self._end = now + self._seconds
        if now + self.reporter.doing.slowest_seconds + LAST_SECONDS > self._deadline:
            return True
        return now > self._end and self._epoch.count >= max(2, self._memory.workers)

    def _note_labels(self, batch: Batch) -> None:
        if self._labels_left > 0:
            labels = _labels(batch)
            self._epoch.labels.append(labels)
            self._labels_left -= 1 + len(labels)

    def _note_memory(self, batch: Batch, iterator: Iterator[Batch], is_last: bool) -> None:
        count = self._epoch.count
        if count == 1:
            self._settling = Settling.of(batch, self._loader)
        if is_last or count == self._next_note:
            self._memory.note(count - 1, payload_bytes(batch), iterator, is_last)
            self._next_note = count + 1 + count // MEMORY_NOTES


def epochs(payload: Payload, traces: Traces, deadline: float, budgets: list[float], rank: int, world_size: int) -> Run:
    """An epoch for each of `budgets`, in seconds, while they go well and there is time for another."""
    loader = _copy(payload)
    become_rank(loader, rank, world_size)
    observer = _Observer(loader, Watch(traces, deadline, probes=len(budgets) > 1))
    for seconds in budgets:
        if observer.epoch(seconds).error or time.monotonic() + 2 * observer.reporter.doing.slowest_seconds > deadline:
            break
    return observer.run


def singly(payload: Payload, traces: Traces, deadline: float, indices: list[Index]) -> Run:
    """The samples of a batch that the dataset reads in one call, one at a time."""
    loader = torch_loader(_copy(payload))
    options = {"worker_init_fn": loader.worker_init_fn, "multiprocessing_context": loader.multiprocessing_context}
    batches = [[index] for index in indices]
    if loader.batch_sampler is None:
        options |= {"sampler": batches, "batch_size": None}
    else:
        options |= {"batch_sampler": batches}
    replay = data.DataLoader(loader.dataset, num_workers=min(1, loader.num_workers), collate_fn=id, **options)
    observer = _Observer(replay, Watch(traces, deadline, probes=False))
    observer.epoch(deadline - time.monotonic())
    return observer.run


class _WatchedInfo:
    """Stands for a worker's info, and notes whether the dataset asks which worker it is in."""

    def __init__(self, info: WorkerInfo, dataset: Dataset) -> None:
        self.info = info
        self.dataset = dataset
        self.has_asked = False

    def __getattr__(self, name: str) -> object:
        if name == "id":
            self.has_asked = True
        return getattr(self.info, name)


class _Fingerprints(data.IterableDataset):
    """Yields a fingerprint for each item of a dataset, in bundles."""

    def __init__(self, dataset: Dataset, init: Callable[[int], object] | None) -> None:
        self.dataset = dataset
        self.init = init

    def __iter__(self) -> Iterator[Bundle]:
        info = data.get_worker_info()
        watched = _WatchedInfo(info, self.dataset)
        set_worker_info(watched)
        if self.init:
            self.init(info.id)
        fingerprints = []
        sent = time.monotonic()
        for item in self.dataset:
            fingerprints.append(_identity(item))
            if len(fingerprints) == BUNDLE_ITEMS or time.monotonic() - sent > BUNDLE_SECONDS:
                yield Bundle(info.id, watched.has_asked, fingerprints)
                fingerprints = []
                sent = time.monotonic()
        yield Bundle(info.id, watched.has_asked, fingerprints)


def _yielded(loader: Loader, workers: int, seconds: float) -> Epoch:
    """What a DataLoader's dataset yields in this many workers."""
    epoch = Epoch()
    end = time.monotonic() + seconds

    def see(bundle: Bundle, _: object) -> bool:
        epoch.bundles.append(bundle)
        return time.monotonic() > end and epoch.count >= 2 * workers

    bundles = data.DataLoader(
        _Fingerprints(loader.dataset, loader.worker_init_fn),
        batch_size=None,
        num_workers=workers,
        collate_fn=_as_it_is,
        worker_init_fn=WorkerStart(None),
        multiprocessing_context=loader.multiprocessing_context,
    )
    return _epoch(bundles, epoch, see)


def _as_it_is(bundle: Bundle) -> Bundle:
    return bundle


def by_worker(payload: Payload, budget_seconds: float) -> tuple[Epoch, Epoch]:
    """What the dataset yields in the loader's workers and, if that ends in time, in a single one."""
    loader = torch_loader(_copy(payload))
    together = _yielded(loader, loader.num_workers, budget_seconds)
    alone = _yielded(loader, 1, budget_seconds) if together.whole else Epoch()
    return together, alone


def as_rank(payload: Payload, rank: int, world_size: int, budget_seconds: float) -> Epoch:
    """What a stream yields on this rank, with another seed than any other has."""
    loader = _copy(payload)
    become_rank(loader, rank, world_size)
    torch.manual_seed(rank)  # from which a worker seeds each global generator
    inner = torch_loader(loader)
    return _yielded(data.DataLoader(loader, batch_size=None) if inner is None else inner, 1, budget_seconds)


def shares(payload: Payload, world_size: int) -> list[Share]:
    """What the sampler gives each rank. No sample is read."""
    loader = _copy(payload)
    inner = torch_loader(loader)
    found = []
    for rank in range(world_size):
        become_rank(loader, rank, world_size)
        batches = 0
        rows: set[Index] = set()
        for indices in inner.sampler if inner.batch_sampler is None else inner.batch_sampler:
            batches += 1
            plain = plain_index(indices)
            rows.update(map(repr, plain if isinstance(plain, list) else [plain]))
        found.append(Share(batches, len(rows)))
    return found
