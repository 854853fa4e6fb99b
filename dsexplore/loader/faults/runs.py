"""In a child process: runs a loader or its dataset, and notes what comes out."""

import multiprocessing.connection
import multiprocessing.process
import multiprocessing.reduction
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils import data

from dsexplore.base.errors import one_line
from dsexplore.base.usercode import raised_at
from dsexplore.loader.copying import set_workers, unpacked, worker_method
from dsexplore.loader.faults.traces import Epoch, Run
from dsexplore.loader.faults.watch import Watch
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.probes import FilePositions, become_rank, start_epoch
from dsexplore.loader.profiling.growth import Settling, growth_per_batch
from dsexplore.loader.profiling.profiler import epoch_batches
from dsexplore.loader.profiling.recording import MemoryLog
from dsexplore.loader.structure import torch_loader
from dsexplore.measure.child import note
from dsexplore.measure.payload import payload_bytes
from dsexplore.measure.system import best_probe
from dsexplore.search.outputs import fingerprint

LABEL_NAMES = ("label", "labels", "cls", "class", "target", "targets", "y", "speaker.id")
COMPARED_BATCHES = 64  # of two epochs or ranks
MOST_LABELS = 50_000  # more would look like a leak
MOST_PREFETCH = 2  # a longer queue changes no batch, and the check is not to fill shared memory
MEMORY_NOTES = 50  # a note at each of so many batches, and then at ever fewer
DYING_SECONDS = 0.5
LAST_SECONDS = 1  # to end the workers and report
_KEPT: list[Any] = []  # until the run is killed


def _identity(item: Any) -> bytes:
    """By key where there is one, as augmentation changes the values."""
    has_key = isinstance(item, Mapping) and "__key__" in item
    return fingerprint([item["__key__"], item.get("__url__")] if has_key else item)


def _labels(batch: Any) -> list[int]:
    if isinstance(batch, Mapping):
        values = next((batch[name] for name in LABEL_NAMES if name in batch), None)
    else:
        values = batch[1] if isinstance(batch, list | tuple) and len(batch) in (2, 3) else None
    try:
        array = np.atleast_1d(np.asarray(values))
    except (ValueError, TypeError, RuntimeError):
        return []
    return array.tolist() if array.ndim == 1 and array.dtype.kind in "iu" else []


def _copy(payload: dict[str, Any]) -> Any:
    loader = unpacked(payload)
    # torch's handler would raise a worker's death at any line of ours. Its loop notices that too, if it looks often.
    data._utils.signal_handling._SIGCHLD_handler_set = True
    data._utils.MP_STATUS_CHECK_INTERVAL = 0.2
    if worker_method(loader):
        set_workers(loader, prefetch_factor=min(MOST_PREFETCH, torch_loader(loader).prefetch_factor))
    return loader


def _epoch(loader: Any, epoch: Epoch, see: Callable[[Any, Any], bool]) -> Epoch:
    """Run until `see(batch, iterator)` says that it has seen enough."""
    try:
        for batch in (iterator := iter(loader)):
            epoch.count += 1
            if see(batch, iterator):
                return epoch
        epoch.whole = True
    except Exception as error:
        worker = re.search(r"in DataLoader worker process (\d+)", str(error))
        epoch.error, epoch.line, epoch.raised_in = one_line(error), raised_at(error), worker and int(worker[1])
        _KEPT.append(error)  # it holds the iterator, whose end would wait for workers that are stuck
    return epoch


def _inherited_hdf5() -> set[int]:
    if (h5py := sys.modules.get("h5py")) is None:
        return set()
    objects = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET)
    _KEPT.append(files := [h5py.h5i.get_file_id(each) for each in objects])  # an id lasts while it is held
    return {file.id for file in files}


class _Observer:
    """Runs a loader's epochs as a training loop does, and notes what its main process can see."""

    def __init__(self, loader: Any, watch: Watch) -> None:
        self.loader = loader
        self.run = Run(length=epoch_batches(loader))
        self.deadline = watch.deadline
        forks = worker_method(loader) == "fork"
        inner = torch_loader(loader)
        self.files = FilePositions()
        self.run.moved_files = self.files.moved
        if forks:
            self.files.add_open_files()
        watch.hdf5_files = _inherited_hdf5() if forks else set()
        self.timeout = getattr(inner, "timeout", 0)
        if inner is not None:  # without its own timeout, which would end a hang before the stack is written
            watch.init = WorkerStart(inner.worker_init_fn)
            set_workers(loader, worker_init_fn=watch, timeout=0)
        self.board = watch.install(getattr(inner, "dataset", None), None)
        self.settling = Settling()
        parent = os.getppid() if best_probe().is_forked(os.getpid()) else None
        self.memory = MemoryLog(loader, parent)
        self.next_note = 1
        self.started: list[Any] = []
        start = multiprocessing.process.BaseProcess.start

        def start_noted(process: Any) -> None:
            start(process)
            self.started.append(process)

        multiprocessing.process.BaseProcess.start = start_noted  # type: ignore[method-assign,assignment]

    def _look_at_files(self) -> None:
        if self.files.look():
            note(self.run)

    def epoch(self, seconds: float) -> Epoch:
        """The first is given the time to end. A later one runs only as far as it is compared."""
        number, epoch, end = len(self.run.epochs), Epoch(), 0.0
        start_epoch(self.loader, number)
        labels_left = 0 if number else MOST_LABELS

        def see(batch: Any, iterator: Any) -> bool:
            nonlocal labels_left, end
            now = time.monotonic()
            end = end or now + seconds  # from the first batch on, as spawned workers take seconds to start
            if self.timeout and now - self.board.doing.since > self.timeout:
                raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds")
            if epoch.count <= COMPARED_BATCHES:
                epoch.marks.append(_identity(batch))
                self._look_at_files()
            if labels_left > 0:
                epoch.labels.append(_labels(batch))
                labels_left -= 1 + len(epoch.labels[-1])
            is_late = now + self.board.doing.slowest_seconds + LAST_SECONDS > self.deadline
            is_last = is_late or (now > end and epoch.count >= max(2, self.memory.workers))
            if not number and (is_last or epoch.count in (self.next_note, self.run.length)):
                self._note_memory(batch, iterator, epoch.count, is_last or epoch.count == self.run.length)
            self.board.post("loop", epoch.count)
            return (is_last and epoch.count != self.run.length) or (number > 0 and epoch.count == COMPARED_BATCHES)

        self.started[:] = [process for process in self.started if process.exitcode is None]
        self.board.post("loop", 0)
        with self.memory:
            self.run.epochs.append(_epoch(self.loader, epoch, see))
        self.board.post("idle")
        self._look_at_files()
        if epoch.error and epoch.raised_in is None and self.started:
            # A dying worker breaks the hand-over of its last batch a moment before it has a status.
            ended = multiprocessing.connection.wait([process.sentinel for process in self.started], DYING_SECONDS)
            for process in (process for process in self.started if process.sentinel in ended):
                process.join()
            self.run.deaths = {process.pid: process.exitcode for process in self.started if process.exitcode}
        if not number:
            self.run.memory = frame = self.memory.frame()
            self.run.growth = growth_per_batch(frame, self.memory.queued, True, self.settling)
            self.run.copying = self.memory.copying(frame)
        note(self.run)
        return epoch

    def _note_memory(self, batch: Any, iterator: Any, count: int, is_last: bool) -> None:
        self.settling = Settling.of(batch, self.memory.workers) if count == 1 else self.settling
        self.memory.note(count - 1, payload_bytes(batch), iterator, is_last)
        self.next_note = count + 1 + count // MEMORY_NOTES


def epochs(
    payload: dict[str, Any], folder: Path, deadline: float, budgets: list[float], rank: int, world_size: int
) -> Run:
    """An epoch for each of `budgets`, in seconds, while they go well and there is time for another."""
    loader = _copy(payload)
    become_rank(loader, rank, world_size)
    observer = _Observer(loader, Watch(folder, deadline, probes=len(budgets) > 1))
    for seconds in budgets:
        if observer.epoch(seconds).error or time.monotonic() + 2 * observer.board.doing.slowest_seconds > deadline:
            break
    return observer.run


def singly(payload: dict[str, Any], folder: Path, deadline: float, indices: list[Any]) -> Run:
    """The samples of a batch that the dataset reads in one call, one at a time."""
    loader = torch_loader(_copy(payload))
    options = {"worker_init_fn": loader.worker_init_fn, "multiprocessing_context": loader.multiprocessing_context}
    batches = [[index] for index in indices]
    if loader.batch_sampler is None:
        options |= {"sampler": batches, "batch_size": None}
    else:
        options |= {"batch_sampler": batches}
    replay = data.DataLoader(loader.dataset, num_workers=min(1, loader.num_workers), collate_fn=id, **options)
    observer = _Observer(replay, Watch(folder, deadline, probes=False))
    observer.epoch(deadline - time.monotonic())
    return observer.run


class _Watched:
    """Stands for a worker's info, and notes whether the dataset asks which worker it is in."""

    def __init__(self, info: Any) -> None:
        self.info = info
        self.asked = False

    def __getattr__(self, name: str) -> Any:
        self.asked |= name == "id"
        return getattr(self.info, name)


class _Marked(data.IterableDataset):
    """Yields a fingerprint for each item of a dataset, in bundles, with the worker that made it."""

    def __init__(self, dataset: Any, init: Any) -> None:
        self.dataset = dataset
        self.init = init

    def __iter__(self) -> Iterator[Any]:
        module = data._utils.worker
        info = module._worker_info
        watched = module._worker_info = _Watched(info)
        watched.__dict__["dataset"] = self.dataset
        if self.init:
            self.init(info.id)
        marks = []
        sent = time.monotonic()
        for item in self.dataset:
            marks.append(_identity(item))
            if len(marks) == 256 or time.monotonic() - sent > 0.1:
                yield info.id, watched.asked, marks
                marks = []
                sent = time.monotonic()
        yield info.id, watched.asked, marks


def by_worker(payload: dict[str, Any], budget_seconds: float) -> list[Epoch]:
    """What the dataset yields in the loader's workers and, if that ends in time, in a single one."""
    loader = torch_loader(_copy(payload))
    marked = _Marked(loader.dataset, loader.worker_init_fn)
    found = list[Epoch]()
    options = {
        "collate_fn": tuple,
        "worker_init_fn": WorkerStart(None),
        "multiprocessing_context": loader.multiprocessing_context,
    }

    def see(bundle: Any, _: Any) -> bool:
        found[-1].marks.append(tuple(bundle))
        return time.monotonic() > end and found[-1].count >= 2 * workers

    for workers in (loader.num_workers, 1):
        found.append(Epoch())
        end = time.monotonic() + budget_seconds
        if found[0].whole or len(found) == 1:
            _epoch(data.DataLoader(marked, None, num_workers=workers, **options), found[-1], see)
    return found
