"""The use of the cores, noted as a loader runs."""

import os
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from dsexplore.measure.allowance import core_count, local_ranks

SPIN_SECONDS = 0.15  # a new thread of OpenBLAS spins for about 0.1 s before it sleeps, even if it never gets work
RECEIVING_SHARE = 0.7  # of its wait, that the loop's thread works if it is what holds the batches up
STEP_DELAYS = 2  # a step also waits for its other threads, which are held up as its own is
OWN_THREAD = "/proc/thread-self/schedstat"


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
    ranks: int = 1  # that share the cores
    program_cpu_seconds: float = 0.0  # of the programs that the makers of batches have started; Windows does not tell
    step_delay_seconds: float = 0.0  # of the loop's own thread, between its waits

    @property
    def busy_threads(self) -> float:
        """How many threads of the workers and their programs run or want to, on average."""
        return (self.worker_cpu_seconds + self.worker_delay_seconds + self.program_cpu_seconds) / self.batch_seconds

    @property
    def is_receiving(self) -> bool:
        """Whether the loop's thread works through most of its wait."""
        return self.wait_cpu_seconds >= RECEIVING_SHARE * (self.wait_seconds - self.wait_delay_seconds)

    def lost_seconds(self, workers: int) -> float:
        """The most that a batch has lost for want of a core."""
        return self.wait_delay_seconds + STEP_DELAYS * self.step_delay_seconds + self.lost_by_workers(workers)

    def lost_by_workers(self, workers: int) -> float:
        """Their part of that."""
        return min(self.wait_seconds, self.worker_delay_seconds / workers) if workers else 0.0

    def making_seconds(self, workers: int) -> float:
        """The least that one batch costs the process that makes it."""
        if not workers:
            return max(self.wait_cpu_seconds, self.wait_seconds - self.wait_delay_seconds)
        return max(self.worker_cpu_seconds, workers * self.wait_seconds - self.worker_delay_seconds)


class _Seconds(NamedTuple):
    """On the wall clock, on a core, and in line for one."""

    wall: float = 0
    cpu: float = 0
    delay: float = 0

    def plus(self, other: "_Seconds") -> "_Seconds":
        return _Seconds(self.wall + other.wall, self.cpu + other.cpu, self.delay + other.delay)

    def since(self, other: "_Seconds") -> "_Seconds":
        return _Seconds(self.wall - other.wall, self.cpu - other.cpu, self.delay - other.delay)


class _Thread(NamedTuple):
    """The main thread of a process has that process's id."""

    pid: int
    id: int


class _Mark(NamedTuple):
    batches: int
    at_seconds: float
    waited: _Seconds
    threads: dict[_Thread, _Seconds]
    programs: dict[int, float]  # by worker, the CPU seconds of its children that have ended
    step_delay_seconds: float


class _Schedule:
    """What Linux has noted of a thread. The file stays open, as to open it takes far longer than to read it."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self) -> _Seconds:
        cpu_ns, delay_ns, _ = os.pread(self._descriptor, 100, 0).split()
        return _Seconds(cpu=int(cpu_ns) / 1e9, delay=int(delay_ns) / 1e9)


def _ended_children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _share_after_spin(before: _Seconds, after: _Seconds) -> float:
    """Of a thread's busy seconds between two readings."""
    start = before.cpu + before.delay
    end = after.cpu + after.delay
    working = end - max(start, SPIN_SECONDS)
    return working / (end - start) if working > 0 else 0.0


class CoreLog:
    """Call `begin` and `end` round each wait, and `mark` now and then while the workers live."""

    def __init__(self) -> None:
        self.is_waiting = False
        self._children_before = 0.0
        self._own_programs = 0.0  # the CPU seconds of this process's children that ended in a wait
        self._has_proc = not os.environ.get("DSEXPLORE_PORTABLE") and os.path.exists(OWN_THREAD)
        self._schedule: tuple[int, _Schedule] | None = None  # of the thread that asked last, with its id
        self._began = _Seconds()
        self._waited = _Seconds()
        self._ended: _Seconds | None = None
        self._step_delay = 0.0
        self._first: _Mark | None = None
        self._last: _Mark | None = None

    def _now(self) -> _Seconds:
        delay = self._own_schedule().read().delay if self._has_proc else 0.0
        return _Seconds(time.perf_counter(), time.thread_time(), delay)

    def _own_schedule(self) -> _Schedule:
        thread = threading.get_native_id()
        if self._schedule is None or self._schedule[0] != thread:
            self._schedule = thread, _Schedule(OWN_THREAD)
        return self._schedule[1]

    def begin(self) -> None:
        self.is_waiting = True
        self._children_before = _ended_children_seconds()
        self._began = self._now()
        if self._ended:
            self._step_delay += max(0.0, self._began.delay - self._ended.delay)

    def end(self) -> float:
        """The seconds since `begin`."""
        self._ended = self._now()
        wait = self._ended.since(self._began)
        self._waited = self._waited.plus(wait)
        self._own_programs += _ended_children_seconds() - self._children_before
        self.is_waiting = False
        return wait.wall

    @property
    def lost_seconds(self) -> float:
        """What the loop's own thread has lost so far for want of a core, in its waits and its steps."""
        return self._waited.delay + STEP_DELAYS * self._step_delay

    def mark(self, batches: int, pids: list[int]) -> None:
        threads = {}
        programs = {os.getpid(): self._own_programs}
        for pid in pids:
            with suppress(OSError, psutil.Error):
                times = psutil.Process(pid).cpu_times()
                programs[pid] = times.children_user + times.children_system
                if self._has_proc:
                    for task in os.listdir(f"/proc/{pid}/task"):
                        threads[_Thread(pid, int(task))] = _Schedule(f"/proc/{pid}/task/{task}/schedstat").read()
                else:
                    threads[_Thread(pid, pid)] = _Seconds(cpu=times.user + times.system)
        mark = _Mark(batches, time.perf_counter(), self._waited, threads, programs, self._step_delay)
        if self._first is None:
            self._first = mark
        else:
            self._last = mark

    def usage(self) -> Usage | None:
        """Between the first mark and the last."""
        first = self._first
        last = self._last
        if first is None or last is None:
            return None
        workers = _Seconds()
        pool_cpu = 0.0
        for thread, after in last.threads.items():
            before = first.threads.get(thread, _Seconds())
            spent = after.since(before)
            workers = workers.plus(spent)
            if thread.id != thread.pid:
                pool_cpu += spent.cpu * _share_after_spin(before, after)
        waited = last.waited.since(first.waited)
        program_cpu = sum(seconds - first.programs.get(pid, 0) for pid, seconds in last.programs.items())
        batches = last.batches - first.batches
        return Usage(
            cores=core_count(),
            batch_seconds=(last.at_seconds - first.at_seconds) / batches,
            wait_seconds=waited.wall / batches,
            wait_cpu_seconds=waited.cpu / batches,
            wait_delay_seconds=waited.delay / batches,
            worker_cpu_seconds=workers.cpu / batches,
            worker_delay_seconds=workers.delay / batches,
            pool_cpu_seconds=pool_cpu / batches,
            ranks=local_ranks(),
            program_cpu_seconds=program_cpu / batches,
            step_delay_seconds=(last.step_delay_seconds - first.step_delay_seconds) / batches,
        )
