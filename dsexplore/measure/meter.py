"""The memory of a process and its workers, each page counted once.

A forked worker's resident size includes the pages that it shares with its parent. Only an exact reading tells them
apart, and that is too slow for every batch. So a sample is cheap, a thread measures each worker's overlap now and
then, and `readings` subtracts the overlap as it was at the time of each sample.
"""

import math
import os
import threading
import time
from array import array
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from dsexplore.measure.system import Pages, Shares, best_probe

REST_FACTOR = 15  # the thread rests this many times as long as an exact reading took, to leave the cores to the job
LEAST_REST_SECONDS = 0.1


@dataclass(frozen=True)
class Reading:
    """`worker_bytes` is what the workers add to the main process. Mapped files can be dropped, so they stand apart."""

    seconds: float
    main_bytes: int
    worker_bytes: int
    shared_bytes: int
    mapped_bytes: int

    @property
    def memory_bytes(self) -> int:
        return self.main_bytes + self.worker_bytes + self.shared_bytes


def own_bytes() -> int:
    """The private memory of this process now."""
    pages = best_probe().resident(os.getpid())
    return pages.private if pages else 0


class _Sample(NamedTuple):
    seconds: float
    main: Pages
    workers: dict[int, int]
    shared_files: int


class _Samples:
    """A list of samples that keeps them as bare numbers. As objects, those of a long run would look like a leak."""

    def __init__(self) -> None:
        self._numbers = array("d")
        self._bounds = array("q", [0])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, at: int) -> _Sample:
        at = range(len(self))[at]
        seconds, *sizes = self._numbers[self._bounds[at] : self._bounds[at + 1]]
        private, shared, mapped, files, *workers = map(int, sizes)
        pairs = zip(workers[::2], workers[1::2], strict=True)
        return _Sample(seconds, Pages(private, shared, mapped), dict(pairs), files)

    def append(self, sample: _Sample) -> None:
        workers = chain.from_iterable(sample.workers.items())
        self._numbers.extend([sample.seconds, *sample.main, sample.shared_files, *workers])
        self._bounds.append(len(self._numbers))


class MemoryMeter:
    """Use it in a `with`, and call `sample` at each moment of interest.

    `forked_from` names a parent that `pid` shares pages with, but whose own pages are no part of the job.
    """

    def __init__(self, pid: int | None = None, forked_from: int | None = None) -> None:
        self.probe = best_probe()
        self._pid = pid or os.getpid()
        self._forked_from = forked_from
        self.rest_factor: float = REST_FACTOR
        self.started = time.perf_counter()
        self.children = list[int]()
        self._listed = -math.inf
        self._samples = _Samples()
        self._overlaps: dict[int, list[tuple[float, float]]] = {}
        self._guesses: dict[int, int] = {}  # the overlap of a worker that no exact reading has seen
        self._worker_extras = [(0.0, 0, 0)]  # shared and mapped pages that only workers hold
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_correcting, name="dsexplore-meter", daemon=True)

    def __enter__(self) -> "MemoryMeter":
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _list(self) -> list[int]:
        """A meter that watches its own parent is no part of the job."""
        return [pid for pid in self.probe.children(self._pid) if pid != os.getpid()]

    def sample(self, relist_seconds: float = 0) -> bool:
        """Note the memory now. False if the process has ended.

        Looking for new workers is a third of the cost, so a caller may allow a list that is `relist_seconds` old.
        """
        main = self.probe.resident(self._pid)
        if main is None:
            return False
        if time.perf_counter() - self._listed >= relist_seconds:
            self.children = self._list()
            self._listed = time.perf_counter()
        workers = {pid: pages.private for pid in self.children if (pages := self.probe.resident(pid))}
        for pid in workers.keys() - self._guesses.keys():
            self._guesses[pid] = min(workers[pid], main.private) if self.probe.is_forked(pid) else 0
        files = self.probe.shared_files([self._pid, *workers]) if workers else 0
        self._samples.append(_Sample(time.perf_counter() - self.started, main, workers, files))
        # Not sooner: a thread that runs while the workers fork could leave them a held lock.
        if workers and self._thread.ident is None:
            self._thread.start()
        return True

    def _keep_correcting(self) -> None:
        while True:
            began = time.perf_counter()
            self.correct()
            took = time.perf_counter() - began
            if self._done.wait(max(LEAST_REST_SECONDS, self.rest_factor * took)):
                return

    def correct(self) -> None:
        """Measure how much of each worker's memory is counted elsewhere too."""
        pids = self._list()
        if not pids or (main := self.probe.shares(self._pid, is_root=True)) is None:
            return
        workers = {pid: shares for pid in pids if (shares := self.probe.shares(pid, is_root=False))}
        parent = self.probe.shares(self._forked_from, is_root=False) if self._forked_from else None
        # A fork or an exit meanwhile would have shifted the shares.
        if self._list() == pids and all(map(self.probe.resident, workers)):
            self._note_overlaps(main, workers, parent)

    def _note_overlaps(self, main: Shares, workers: dict[int, Shares], parent: Shares | None) -> None:
        now = time.perf_counter() - self.started
        tree = [main, *workers.values()]
        overlap = sum(shares.whole.private - shares.fair.private for shares in tree)
        if parent:
            overlap -= max(0, parent.fair.private - parent.own)
        weights = {pid: shares.whole.private - shares.fair.private for pid, shares in workers.items()}
        for pid, weight in weights.items():
            self._overlaps.setdefault(pid, []).append((now, overlap * weight / (sum(weights.values()) or 1)))
        shared = sum(shares.fair.shared for shares in tree) - main.whole.shared
        mapped = sum(shares.fair.mapped for shares in tree) - main.whole.mapped
        self._worker_extras.append((now, max(0, shared), max(0, mapped)))

    def worker_sizes(self) -> dict[int, int]:
        """What each worker added in the last sample, by its process id."""
        overlaps = {pid: seen[-1][1] for pid, seen in list(self._overlaps.items())}
        workers = self._samples[-1].workers
        return {pid: int(max(0, size - overlaps.get(pid, self._guesses[pid]))) for pid, size in workers.items()}

    def forget(self) -> None:
        """Drop what later readings do not need, so that a long watch stays small."""
        self._samples = _Samples()
        del self._worker_extras[:-1]
        self._guesses = {pid: guess for pid, guess in self._guesses.items() if pid in self.children}
        self._overlaps = {pid: seen[-1:] for pid, seen in list(self._overlaps.items()) if pid in self.children}

    def readings(self, last: int | None = None) -> list[Reading]:
        """A reading for each sample, or for the last few."""
        places = range(len(self._samples))
        samples = [self._samples[at] for at in (places[-last:] if last else places)]
        times = [sample.seconds for sample in samples]
        overlaps = {
            pid: np.interp(times, *np.array(self._overlaps.get(pid, [(0, self._guesses[pid])])).T)
            for pid in {pid for sample in samples for pid in sample.workers}
        }
        moments, shared_extras, mapped_extras = zip(*self._worker_extras, strict=True)
        shared = np.interp(times, moments, shared_extras)
        mapped = np.interp(times, moments, mapped_extras)
        readings = []
        for at, sample in enumerate(samples):
            worker_bytes = int(sum(max(0, size - overlaps[pid][at]) for pid, size in sample.workers.items()))
            shared_bytes = sample.main.shared
            mapped_bytes = sample.main.mapped
            if sample.workers:
                shared_bytes += int(shared[at])
                mapped_bytes += int(mapped[at])
            shared_bytes = max(sample.shared_files, shared_bytes)  # a batch that is open and mapped shows in both
            readings.append(Reading(sample.seconds, sample.main.private, worker_bytes, shared_bytes, mapped_bytes))
        return readings
