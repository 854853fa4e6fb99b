"""Memory and the use of the cores, noted as a loader runs."""

import ctypes
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import psutil

from dsexplore.loader.copying import worker_method
from dsexplore.loader.profiling.growth import copy_findings
from dsexplore.loader.structure import largest_hoard, torch_loader
from dsexplore.measure.allowance import core_count
from dsexplore.measure.meter import MemoryMeter
from dsexplore.report.findings import Finding

RELIST_SECONDS = 0.25  # workers start before the first batch, and seldom later
SPIN_SECONDS = 0.15  # a new thread of OpenBLAS spins for about 0.1 s before it sleeps, even if it never gets work
MEMORY_COLUMNS = ["memory_bytes", "main_bytes", "worker_bytes", "shared_bytes", "mapped_bytes"]


def ready_batches(iterator: Any) -> int:
    """How many the workers have made and the loop has not yet taken, where torch's iterator shows that."""
    try:
        return iterator._data_queue.qsize() + sum(len(task) > 1 for task in list(iterator._task_info.values()))
    except (AttributeError, NotImplementedError, OSError):
        return 0


def _release_free_memory() -> None:
    """glibc keeps what has been freed, and a leak would fill that before it shows, in forked workers too."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


class MemoryLog(MemoryMeter):
    """A meter that also notes what tells a leak from a queue that fills and from pages that are copied."""

    def __init__(self, loader: Any, forked_from: int | None = None) -> None:
        _release_free_memory()
        super().__init__(forked_from=forked_from)
        inner = loader if torch_loader(loader) is None else torch_loader(loader)
        self.workers = getattr(inner, "num_workers", 0) or 0
        self.queued = self.workers * (getattr(inner, "prefetch_factor", None) or 2)
        self._batch_size = getattr(inner, "batch_size", None) or 1
        self._forks = worker_method(loader) == "fork"
        self._hoard = largest_hoard(loader) if self._forks else None
        self._rows: list[tuple[int, int, int, int]] = []
        self._waiting = {worker.pid for worker in getattr(getattr(inner, "_iterator", None), "_workers", ())}

    def _list(self) -> list[int]:
        """A twin of the loader is measured, so the persistent workers that the original has would count twice."""
        return [pid for pid in super()._list() if pid not in self._waiting]

    def note(self, batch: int, batch_bytes: int, iterator: Any, is_last: bool) -> None:
        """The memory as this batch arrives."""
        if self._hoard and (is_last or not self._rows):  # the meter's own exact readings may be seconds apart
            self.correct()
        ready = ready_batches(iterator)
        if self.sample(RELIST_SECONDS):
            self._rows.append((batch, batch_bytes, ready, sum(self._samples[-1].workers.values())))

    def frame(self) -> pd.DataFrame:
        """A row for each note."""
        sizes = ([getattr(reading, name) for name in MEMORY_COLUMNS] for reading in self.readings())
        rows = [[*row[:2], *memory, *row[2:]] for row, memory in zip(self._rows, sizes, strict=False)]
        return pd.DataFrame(rows, columns=["batch", "batch_bytes", *MEMORY_COLUMNS, "ready_batches", "resident_bytes"])

    def copying(self, frame: pd.DataFrame) -> list[Finding]:
        """Whether the workers copy the main process's objects."""
        return copy_findings(frame, self._hoard, self.workers, self._batch_size) if self._forks else []


@dataclass(frozen=True)
class Usage:
    """Seconds a batch, after start-up. A delay is time that a thread spent in line for a core; only Linux tells it."""

    cores: int
    batch_seconds: float
    wait_seconds: float
    wait_cpu_seconds: float  # of the loop's own thread, while it waits for a batch
    wait_delay_seconds: float
    worker_cpu_seconds: float
    worker_delay_seconds: float
    pool_cpu_seconds: float  # the part of the workers' that is neither their main threads' nor a new thread's spin

    @property
    def busy_threads(self) -> float:
        """How many threads of the workers run or want to, on average."""
        return (self.worker_cpu_seconds + self.worker_delay_seconds) / self.batch_seconds

    @property
    def is_receiving(self) -> bool:
        """Whether the loop's thread works through most of its wait."""
        return self.wait_cpu_seconds >= 0.7 * (self.wait_seconds - self.wait_delay_seconds)

    def making_seconds(self, workers: int) -> float:
        """The least that one batch costs the process that makes it."""
        if not workers:
            return max(self.wait_cpu_seconds, self.wait_seconds - self.wait_delay_seconds)
        return max(self.worker_cpu_seconds, workers * self.wait_seconds - self.worker_delay_seconds)


def _scheduled(path: str) -> tuple[float, float]:
    with open(path, "rb", buffering=0) as file:
        run, delay, _ = file.read(100).split()
    return int(run) / 1e9, int(delay) / 1e9


def _share_after_spin(before: float, after: float) -> float:
    """Of a thread's busy seconds between two readings."""
    return (after - max(before, SPIN_SECONDS)) / (after - before) if after > max(before, SPIN_SECONDS) else 0.0


class CoreLog:
    """Call `begin` and `end` round each wait, and `mark` now and then while the workers live."""

    def __init__(self) -> None:
        self._has_proc = not os.environ.get("DSEXPLORE_PORTABLE") and os.path.exists("/proc/thread-self/schedstat")
        self._waits = [0.0, 0.0, 0.0]
        self._marks: list[tuple[int, float, list[float], dict[tuple[int, int], tuple[float, float]]]] = []

    def _clocks(self) -> tuple[float, float, float]:
        delay = _scheduled("/proc/thread-self/schedstat")[1] if self._has_proc else 0.0
        return time.perf_counter(), time.thread_time(), delay

    def begin(self) -> None:
        self._began = self._clocks()

    def end(self) -> float:
        """The seconds since `begin`."""
        spans = [now - then for now, then in zip(self._clocks(), self._began, strict=True)]
        self._waits = [total + span for total, span in zip(self._waits, spans, strict=True)]
        return spans[0]

    def mark(self, batches: int, pids: list[int]) -> None:
        threads = {}
        for pid in pids:
            with suppress(OSError, psutil.Error):
                if self._has_proc:
                    for task in os.listdir(f"/proc/{pid}/task"):
                        threads[pid, int(task)] = _scheduled(f"/proc/{pid}/task/{task}/schedstat")
                else:
                    threads[pid, pid] = sum(psutil.Process(pid).cpu_times()[:2]), 0.0
        self._marks[1:] = [(batches, time.perf_counter(), self._waits, threads)]

    def usage(self) -> Usage | None:
        """Between the first mark and the last."""
        if len(self._marks) < 2:
            return None
        (first, start, waited, before), (last, end, waits, after) = self._marks
        count = last - first
        cpu, delay = (
            {key: (times[side] - before.get(key, (0, 0))[side]) / count for key, times in after.items()}
            for side in (0, 1)
        )
        wait, wait_cpu, wait_delay = ((now - then) / count for now, then in zip(waits, waited, strict=True))
        pools = [(pid, thread) for pid, thread in after if thread != pid]
        pool = sum(cpu[key] * _share_after_spin(sum(before.get(key, ())), sum(after[key])) for key in pools)
        totals = sum(cpu.values()), sum(delay.values())
        return Usage(core_count(), (end - start) / count, wait, wait_cpu, wait_delay, *totals, pool)
