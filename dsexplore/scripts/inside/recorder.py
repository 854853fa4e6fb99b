"""Notes each batch that a process of the script takes. That costs about 0.2 ms, as a step leaves the caches cold."""

import multiprocessing
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Loader
from dsexplore.base.errors import one_line
from dsexplore.base.secrets import hide_values, process_secrets
from dsexplore.loader._internals import ready_batches, worker_pids
from dsexplore.loader.heap import CountingStart, HeldBytes, HeldGain, gap_bytes
from dsexplore.loader.profiling.cores import CoreLog
from dsexplore.loader.profiling.programs import NotingStart, ProgramLog
from dsexplore.loader.structure import (
    buffered_batches,
    could_keep_workers,
    epoch_batches,
    is_stream,
    largest_hoard,
    orderers,
    settings_of,
)
from dsexplore.measure.channel import Board
from dsexplore.measure.patches import Method
from dsexplore.measure.payload import payload_bytes, tensors
from dsexplore.report.findings import Finding
from dsexplore.scripts.inside.hook import note_failure, reaches_children
from dsexplore.scripts.inside.messages import Described, Figure, Key, Noted, Started, Used, tell
from dsexplore.scripts.inside.sites import MOST_LOADERS, Names, site_of
from dsexplore.scripts.inside.study import Study, StudyingStart, current
from dsexplore.scripts.inside.timing import Account, Timing

RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
STUDIED_EPOCHS = 5  # at most, as the first may be only a look at a batch or two
STUDIED_BATCHES = 32  # an epoch that is this long has shown its steps
ARROW_BATCH = 32  # by which it is known whether the loop waits
ARROW_WAIT_SHARE = 0.1  # the race of two ways to read takes a few batches' time, so it is run only where that may pay
HELD_REST_FACTOR = 500  # a worker goes so many times as long as a count of its heap took without another
NO_BATCH = object()


def own_rank() -> int:
    distributed = sys.modules["torch"].distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank()
    return next((int(os.environ[name]) for name in RANK_VARIABLES if os.environ.get(name, "").isdigit()), 0)


@dataclass
class _Log:
    """Of one loader, through all its epochs and each time that it is built again."""

    key: Key
    account: Account
    held: HeldBytes | None  # by its workers, if it has any
    programs: ProgramLog
    main_gain: HeldGain = field(default_factory=HeldGain)
    longest_epoch: int = 0


@dataclass
class _Epoch:
    log: _Log
    loader: "weakref.ref[Loader]"
    study: Study | None = None
    cores: CoreLog = field(default_factory=CoreLog)
    batches: int = 0
    start_seconds: float = 0.0
    lost_seconds: float = 0.0  # of its `cores`, as far as the account has them
    next_mark: int = 1
    workers: list[int] = field(default_factory=list)


class _Thread(threading.local):
    waits_for: _Log | None = None  # so that a loader inside a dataset counts as part of that dataset


class Recorder:
    """A failure of its own ends the record of this process, and never reaches the script."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names = Names()
        self._logs: dict[str, _Log] = {}
        self._epochs: weakref.WeakKeyDictionary[object, _Epoch] = weakref.WeakKeyDictionary()
        self._timing = Timing()
        self._thread = _Thread()
        self._lock = threading.Lock()
        self._has_failed = False

    def start(self, loader: Loader, start: Method) -> Iterator[Batch]:
        """In place of `iter(loader)`."""
        epoch: _Epoch | None = None if self._thread.waits_for else self._guarded(self._open, loader)
        if epoch is None:
            return start(loader)
        own_init = loader.worker_init_fn
        loader.__dict__["worker_init_fn"] = self._worker_init(epoch, own_init)
        self._guarded(self._begin, epoch, True)
        self._thread.waits_for = epoch.log
        try:
            iterator = start(loader)
        except Exception as error:
            self._guarded(self._note_error, epoch, error)
            raise
        finally:
            self._thread.waits_for = None
            loader.__dict__["worker_init_fn"] = own_init
        self._guarded(self._started, epoch, iterator)
        return iterator

    def take(self, iterator: object, take: Method) -> Batch:
        """In place of `next(iterator)`."""
        epoch = None if self._thread.waits_for or self._has_failed else self._epochs.get(iterator)
        if epoch is None:
            return take(iterator)
        figures = epoch.log.account.figures
        if 0 < figures[Figure.STOP_AT] <= figures[Figure.BATCHES] and _is_main_thread():
            raise SystemExit(0)
        self._guarded(self._begin, epoch, False)
        batch = NO_BATCH
        self._thread.waits_for = epoch.log
        current.study = epoch.study
        try:
            batch = take(iterator)
        except Exception as error:
            self._guarded(self._note_error, epoch, error)
            raise
        finally:
            current.study = None
            self._thread.waits_for = None
            self._guarded(self._end, epoch, iterator, batch)
        return batch

    def _guarded(self, work: Callable[..., Any], *arguments: object) -> Any:
        if self._has_failed:
            return None
        try:
            return work(*arguments)
        except Exception as error:
            self._has_failed = True
            note_failure(self._folder, error)
            return None

    def _open(self, loader: Loader) -> _Epoch | None:
        with self._lock:
            name = self._names.of(loader)
            if name is None:
                note_failure(self._folder, OverflowError(f"only the first {MOST_LOADERS} loaders are followed"))
                return None
            if name not in self._logs:
                self._logs[name] = self._new_log(name, loader)
        log = self._logs[name]
        log.account.figures[Figure.EPOCHS] += 1
        log.account.figures[Figure.EPOCH_BATCHES] = 0
        epoch = _Epoch(log, weakref.ref(loader), next_mark=max(1, loader.num_workers))
        if not loader.num_workers and _needs_study(log):
            epoch.study = Study(self._folder, log.key)
        return epoch

    def _new_log(self, name: str, loader: Loader) -> _Log:
        key = Key(name, own_rank(), os.getpid())
        board = Board(self._folder, f"loader{len(self._logs)}")
        forks = bool(loader.num_workers) and _start_method(loader) == "fork"
        # The length of a sampler of the user's may be worked out by running it.
        has_plain_length = all(type(each).__module__.startswith("torch.") for each in orderers(loader))
        described = Described(
            key,
            board.path.name,
            site_of(loader),
            type(loader.dataset).__name__,
            settings_of(loader),
            epoch_batches=epoch_batches(loader) if has_plain_length and not is_stream(loader) else None,
            is_in_thread=not _is_main_thread(),
            could_keep_workers=could_keep_workers(loader),
            filling_batches=buffered_batches(loader),
            forks=forks,
            hoard=largest_hoard(loader) if forks else None,
        )
        tell(self._folder, described)
        figures: Any = board.numbers("d")
        held = HeldBytes(loader.num_workers, HELD_REST_FACTOR) if loader.num_workers else None
        log = _Log(key, Account(figures), held, ProgramLog(loader.num_workers))
        if not loader.num_workers:
            log.programs.follow(is_loading=lambda: self._thread.waits_for is log)
        return log

    def _worker_init(self, epoch: _Epoch, own_init: Callable[[int], object] | None) -> object:
        """A spawned worker that could not import ours would fail."""
        log = epoch.log
        if log.held is None or not reaches_children():
            return own_init
        counting = NotingStart(CountingStart(own_init, log.held), log.programs)
        return StudyingStart(counting, self._folder, log.key) if _needs_study(log) else counting

    def _begin(self, epoch: _Epoch, starts_epoch: bool) -> None:
        if _is_main_thread():
            self._timing.begin(epoch.log.account, time.perf_counter(), starts_epoch)
        epoch.cores.begin()

    def _started(self, epoch: _Epoch, iterator: object) -> None:
        self._end(epoch, iterator, NO_BATCH)
        self._epochs[iterator] = epoch
        epoch.workers = worker_pids(iterator)

    def _end(self, epoch: _Epoch, iterator: object, batch: Batch) -> None:
        account = epoch.log.account
        seconds = epoch.cores.end()
        if account.figures[Figure.BATCHES]:  # the very first is not timed
            account.figures[Figure.DELAY_SECONDS] += epoch.cores.lost_seconds - epoch.lost_seconds
        epoch.lost_seconds = epoch.cores.lost_seconds
        if not epoch.batches:
            epoch.start_seconds += seconds
        is_loop = _is_main_thread()
        if is_loop:
            self._timing.end(account, time.perf_counter(), gave_batch=batch is not NO_BATCH)
        if batch is not NO_BATCH:
            self._count(epoch, iterator, batch)
        if is_loop:
            self._timing.resume(account, time.perf_counter())

    def _count(self, epoch: _Epoch, iterator: object, batch: Batch) -> None:
        log = epoch.log
        figures = log.account.figures
        epoch.batches += 1
        figures[Figure.BATCHES] += 1
        figures[Figure.EPOCH_BATCHES] = epoch.batches
        figures[Figure.LAST_TIME] = time.time()
        if log.held:
            figures[Figure.READY_BATCHES] = ready_batches(iterator)
            figures[Figure.HELD_BYTES] = log.held.total()
        if epoch.batches == 1:
            tell(self._folder, Started(log.key, int(figures[Figure.EPOCHS]) - 1, epoch.start_seconds, epoch.workers))
        if int(figures[Figure.BATCHES]).bit_count() == 1:  # ever more seldom, as these walk the batch and the heap
            self._weigh(log, batch)
        if epoch.batches == epoch.next_mark:
            self._mark(epoch)
        if figures[Figure.BATCHES] == ARROW_BATCH and "datasets" in sys.modules:
            self._race_arrow(epoch)
        log.longest_epoch = max(log.longest_epoch, epoch.batches)

    def _weigh(self, log: _Log, batch: Batch) -> None:
        figures = log.account.figures
        figures[Figure.BATCH_BYTES] = max(figures[Figure.BATCH_BYTES], payload_bytes(batch))
        if figures[Figure.BATCHES] == 1:
            figures[Figure.HAS_TENSORS] = bool(tensors(batch))
            figures[Figure.GAP_BYTES] = gap_bytes()
        log.main_gain.count()
        figures[Figure.MAIN_HELD_BYTES] = log.main_gain.gained_bytes

    def _mark(self, epoch: _Epoch) -> None:
        """The longest epoch speaks for all."""
        is_first = epoch.next_mark == max(1, len(epoch.workers))
        epoch.next_mark *= 2
        if is_first or epoch.batches > epoch.log.longest_epoch:
            epoch.cores.mark(epoch.batches, epoch.workers)
            if usage := epoch.cores.usage():
                log = epoch.log
                batches = int(log.account.figures[Figure.BATCHES])
                tell(self._folder, Used(log.key, usage, log.programs.names, log.programs.starts, batches))

    def _race_arrow(self, epoch: _Epoch) -> None:
        figures = epoch.log.account.figures
        wait_seconds = figures[Figure.WAIT_SECONDS]
        if wait_seconds <= ARROW_WAIT_SHARE * figures[Figure.INTERVAL_SECONDS] or (loader := epoch.loader()) is None:
            return
        from dsexplore.loader.profiling.causes import arrow_findings  # with pandas, which `datasets` has imported

        usage = epoch.cores.usage()
        making_seconds = usage.making_seconds(len(epoch.workers)) if usage else wait_seconds / ARROW_BATCH
        for finding in arrow_findings(loader, making_seconds, bool(figures[Figure.HAS_TENSORS])):
            tell(self._folder, Noted(epoch.log.key, finding))

    def _note_error(self, epoch: _Epoch, error: Exception) -> None:
        if not isinstance(error, StopIteration):
            message = f"The loader raised at batch {epoch.batches:,}: {hide_values(one_line(error), process_secrets())}"
            finding = Finding.of(codes.LOADER_ERROR, message, "dx.check names the sample and your line.")
            tell(self._folder, Noted(epoch.log.key, finding))


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _needs_study(log: _Log) -> bool:
    return log.account.figures[Figure.EPOCHS] <= STUDIED_EPOCHS and log.longest_epoch < STUDIED_BATCHES


def _start_method(loader: Loader) -> str:
    """This fixes the process's choice, as the workers are about to."""
    return (loader.multiprocessing_context or multiprocessing).get_start_method()
