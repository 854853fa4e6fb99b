"""In a child process: runs a loader or its dataset, and notes what comes out."""

import multiprocessing.connection
import multiprocessing.process
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import torch
from torch.utils import data

from dsexplore.base.aliases import Batch, Loader, Sample
from dsexplore.base.errors import NotCheckedError, one_line
from dsexplore.base.usercode import raised_at
from dsexplore.loader._internals import pose_as_first_worker
from dsexplore.loader.copying import set_workers, unpacked, worker_method
from dsexplore.loader.faults._internals import leave_deaths_to_the_loop
from dsexplore.loader.faults.shuffling import MOST_ROWS, RowMarks, labels
from dsexplore.loader.faults.traces import Epoch, Index, Run, Traces
from dsexplore.loader.faults.watch import Watch, plain_index
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.growth import Settling, trend_of
from dsexplore.loader.probes import FilePositions, become_rank, start_epoch
from dsexplore.loader.recording import MemoryLog
from dsexplore.loader.running_out import spare_descriptors
from dsexplore.loader.structure import epoch_batches, is_stream, torch_loader
from dsexplore.measure.payload import payload_bytes
from dsexplore.measure.runner import trial_module
from dsexplore.measure.system import best_probe
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import fingerprint

COMPARED_BATCHES = 64  # of two epochs or ranks
MOST_PREFETCH = 2  # a longer queue changes no batch, and the check is not to fill shared memory
MEMORY_NOTES = 50  # a note at each of so many batches, and then at ever fewer
DYING_SECONDS = 0.5
LAST_SECONDS = 1  # to end the workers and report
OTHER_ROWS = 2  # that show whether a hang or a death follows its row
_KEPT: list[object] = []  # until the run is killed


def identity(item: Sample) -> bytes:
    """By key where there is one, as augmentation changes the values."""
    has_key = isinstance(item, Mapping) and "__key__" in item
    try:
        return fingerprint([item["__key__"], item.get("__url__")] if has_key else item)
    except Exception as error:  # a plain loop never asks this of a batch
        raise NotCheckedError(f"dsexplore could not read the values that the loader gave ({one_line(error)})") from None


def fixed(loader: Loader, rank: int, world_size: int) -> Loader:
    """As this rank has it, after the `fix_loader` that is being tried, if there is one."""
    become_rank(loader, rank, world_size)
    fix_loader = getattr(trial_module(), "fix_loader", None)
    return fix_loader(loader, rank, world_size) if fix_loader else loader


def loader_of(payload: Payload, rank: int = 0, world_size: int = 1) -> Loader:
    loader = fixed(unpacked(payload), rank, world_size)
    torch.manual_seed(0)  # so that a run with a change meets the same batches
    leave_deaths_to_the_loop()
    if worker_method(loader):
        set_workers(loader, prefetch_factor=min(MOST_PREFETCH, torch_loader(loader).prefetch_factor))
    return loader


def work_here(loader: Loader) -> None:
    """Has this process do the work of all the loader's workers, as if it were the only one."""
    inner = torch_loader(loader)
    if getattr(inner, "num_workers", 0):
        set_workers(loader, num_workers=0)
        pose_as_first_worker(inner.dataset, 1)
        if inner.worker_init_fn:
            inner.worker_init_fn(0)


def run_epoch(loader: Loader, epoch: Epoch, see: Callable[[Batch, Iterator[Batch]], bool]) -> Epoch:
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


def _may_shuffle_weakly(loader: Loader) -> bool:
    """Not torch's own samplers, and no batch sampler, which keeps rows of one length together on purpose."""
    inner = torch_loader(loader)
    if inner is None or is_stream(loader):
        return True
    return inner.batch_size is not None and not type(inner.sampler).__module__.startswith("torch.")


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
        self._labels_left = MOST_ROWS
        self._marks: list[RowMarks] = []  # of each epoch
        self._follows_rows = _may_shuffle_weakly(loader)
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
        self._marks.append(RowMarks())
        start_epoch(self._loader, len(self.run.epochs))
        self._workers.forget_ended()
        self.reporter.post("loop", 0)
        with spare_descriptors(), self._memory:
            self.run.epochs.append(run_epoch(self._loader, epoch, self._see))
        epoch.ended = time.monotonic()
        self.reporter.post("idle")
        self._files.look()
        if epoch.error and epoch.raised_in is None:
            self.run.deaths = self._workers.deaths()
        if is_first:
            frame = self._memory.frame()
            self.run.trend = trend_of(frame, self._memory.queued, True, self._settling)
            self.run.copying = self._memory.copying(frame)
            self.run.running_out = self._memory.running_out()
        else:
            self.run.movement = self._marks[0].movement(self._marks[1])
        self.reporter.traces.progress.send(self.run)
        return epoch

    def _see(self, batch: Batch, iterator: Iterator[Batch]) -> bool:
        """Whether that was enough."""
        epoch = self._epoch
        now = time.monotonic()
        if self._timeout and now - self.reporter.doing.since > self._timeout:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
        if epoch.count <= COMPARED_BATCHES:
            epoch.fingerprints.append(identity(batch))
            if self._files.look():
                self.reporter.traces.progress.send(self.run)
        is_out_of_time = self._is_out_of_time(now)
        is_at_end = epoch.count == self.run.length
        is_first = not self.run.epochs
        if self._follows_rows:
            self._marks[-1].add(batch)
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
            found = labels(batch)
            self._epoch.labels.append(found)
            self._labels_left -= 1 + len(found)

    def _note_memory(self, batch: Batch, iterator: Iterator[Batch], is_last: bool) -> None:
        count = self._epoch.count
        if count == 1:
            self._settling = Settling.of(batch, self._loader)
        if is_last or count == self._next_note:
            self._memory.note(count - 1, payload_bytes(batch), iterator, is_last)
            self._next_note = count + 1 + count // MEMORY_NOTES


def epochs(
    payload: Payload,
    traces: Traces,
    deadline: float,
    budgets: list[float],
    rank: int,
    world_size: int,
    names_files: bool = False,
) -> Run:
    """An epoch for each of `budgets`, in seconds, while they go well and there is time for another."""
    loader = loader_of(payload, rank, world_size)
    observer = _Observer(loader, Watch(traces, deadline, probes=len(budgets) > 1, names_files=names_files))
    for seconds in budgets:
        if observer.epoch(seconds).error or time.monotonic() + 2 * observer.reporter.doing.slowest_seconds > deadline:
            break
    return observer.run


def one_at_a_time(loader: Loader, indices: list[Index], **options: object) -> Loader:
    """A loader of these rows of a DataLoader's dataset."""
    options = {"worker_init_fn": loader.worker_init_fn, **options}
    if options["num_workers"]:
        options["multiprocessing_context"] = loader.multiprocessing_context
    if loader.batch_sampler is not None:
        return data.DataLoader(loader.dataset, batch_sampler=[[index] for index in indices], **options)
    reads_lists = isinstance(plain_index(next(iter(loader.sampler))), list)
    sampler = [[index] if reads_lists else index for index in indices]
    return data.DataLoader(loader.dataset, batch_size=None, sampler=sampler, **options)


def singly(payload: Payload, traces: Traces, deadline: float, indices: list[Index], with_others: bool) -> Run:
    """Some samples, each by itself. `with_others` has others come first, for a loader that has given none so far."""
    loader = torch_loader(loader_of(payload))
    torch.manual_seed(1)  # or a failure that comes with a random draw would come at the same place again
    if with_others and isinstance(indices[0], int) and hasattr(loader.dataset, "__len__"):
        rows = (len(loader.dataset) * at // (OTHER_ROWS + 1) for at in range(1, OTHER_ROWS + 1))
        indices = [*(row for row in rows if row not in indices), *indices]
    replay = one_at_a_time(loader, indices, num_workers=min(1, loader.num_workers), collate_fn=id)
    observer = _Observer(replay, Watch(traces, deadline, probes=False, narrows=False, names_files=True))
    observer.epoch(deadline - time.monotonic())
    return observer.run
