"""Counts every resource as a loader runs, tells which keeps growing, and at which batch that runs out."""

import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import combinations, pairwise
from statistics import median
from typing import NamedTuple, TypeVar

import pandas as pd
import psutil

from dsexplore.base.units import KIB, format_bytes
from dsexplore.loader import resources
from dsexplore.loader.resources import (
    KEPT_BATCHES,
    MEMORY_MAPS,
    OPEN_FILES,
    PROCESSES,
    RESOURCES,
    SHARED_MEMORY,
    TEMPORARY_FILES,
    TENSORS,
    Held,
    NewFiles,
    Resource,
)
from dsexplore.report.findings import Finding

T = TypeVar("T")

MAIN = "the main process"
WORKERS = "the workers"
JOB = "the job"
COLUMNS = ["resource", "where", "used", "growth_per_batch", "limit", "runs_out_at_batch", "mostly"]
FIRST_LOOK = 2  # until this batch, pools and queues are still starting
LOOK_SPACING = 1.3  # a look takes some milliseconds, so each comes this many times as late as the last
LEAST_LOOKS = 4  # after the first quarter of the run
MOST_PROCESSES = 64  # that are looked into; the workers come before what they start
STEADY_SHARE = 0.4  # of the usual rate, that each stretch of the run has to show
LEAST_BYTES_A_BATCH = 16 * KIB  # logs and our own records grow by less
SPARE_FILES = 8  # enough to finish a result and show it
CLOCK_SECONDS = 0.02  # by which a file's time may lag


class Look(NamedTuple):
    """How much was in use at a batch, while so many others were `ready` and so many `processes` ran."""

    batch: int
    amount: int
    ready: int = 0
    processes: int = 0


class Use(NamedTuple):
    """Of one resource in one place, at the last `batch` that was looked at. `mostly` says what was added."""

    resource: Resource
    where: str
    batch: int
    amount: int
    rate: float
    limit: int | None
    mostly: str = ""

    @property
    def last_batch(self) -> int | None:
        if not self.rate or self.limit is None:
            return None
        return self.batch + math.ceil(max(0, self.limit - self.amount) / self.rate)

    def shown(self, amount: float) -> str:
        if self.resource.is_bytes:
            return format_bytes(amount)
        return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"


def steady_rate(looks: Sequence[Look], least: float, in_workers: bool = False) -> float:
    """The growth a batch. 0 for warm-up, for a cache that has filled, and for a prefetch queue that fills."""
    window = [look for look in looks if look.batch >= looks[-1].batch // 4]
    if window:  # the workers of a stream end before its last batch
        usual = min(look.processes for look in window[: len(window) // 2 + 1])
        window = [look for look in window if look.processes >= usual]
    if len(window) < LEAST_LOOKS or window[-1].amount - window[0].amount < least:
        return 0.0

    def rate(first: Look, second: Look) -> float:
        """Workers use it for what they have made, however far ahead."""
        ahead = second.ready - first.ready if in_workers else 0
        return (second.amount - first.amount) / max(1, second.batch - first.batch + ahead)

    rates = [rate(first, second) for first, second in combinations(window, 2) if second.ready <= first.ready]
    if len(rates) < 2 or (usual_rate := median(rates)) <= 0:
        return 0.0
    stretches = list(zip(window, window[2:], strict=False))
    stretches += [pair for pair in pairwise(window[-2:]) if pair[1].batch >= math.sqrt(LOOK_SPACING) * pair[0].batch]
    return usual_rate if all(rate(*stretch) >= STEADY_SHARE * usual_rate for stretch in stretches) else 0.0


@contextmanager
def spare_descriptors() -> Iterator[None]:
    """Holds a few back, so that a run which uses up all the others can still be reported."""
    with ExitStack() as files:
        for _ in range(SPARE_FILES):
            files.enter_context(open(os.devnull, "rb"))
        yield


def _asked(question: Callable[[], T], otherwise: T) -> T:
    """A process may end at any time, a system may not tell, and no descriptor may be left to ask with."""
    try:
        return question()
    except (OSError, psutil.Error):
        return otherwise


def _processes(pids: Sequence[int]) -> list[psutil.Process]:
    found = [_asked(partial(psutil.Process, pid), None) for pid in pids[:MOST_PROCESSES]]
    return [process for process in found if process]


def _written_bytes(process: psutil.Process) -> float:
    """With that of the children which it has waited for. Only Linux tells."""
    return process.io_counters().write_chars if psutil.LINUX else math.inf


class _Series:
    """The looks at one resource in one place. What its items are is asked only once it has risen."""

    def __init__(self, resource: Resource) -> None:
        self.looks: list[Look] = []
        self.limit = _asked(resource.limit, None)
        self._least = resource.least
        self._first_kinds: Counter[str] | None = None
        self._kinds = Counter[str]()

    def add(self, look: Look, kinds: Callable[[], Counter[str]]) -> None:
        self.looks.append(look)
        if look.amount - self.looks[0].amount >= self._least / 3:
            self._kinds = _asked(kinds, self._kinds)
            if self._first_kinds is None:
                self._first_kinds = self._kinds

    @property
    def mostly(self) -> str:
        added = self._kinds - (self._first_kinds or Counter())
        return next((kind for kind, amount in added.most_common(1) if 2 * amount > added.total()), "")


class ResourceLog:
    """For a process, by default this one, and its children. The workers may prepare `queued` batches ahead."""

    def __init__(self, queued: int, pid: int | None = None) -> None:
        self._pid = pid
        self._queued = queued
        self._new_files = NewFiles(time.time() - CLOCK_SECONDS)
        self._series: dict[tuple[Resource, str], _Series] = {}
        self._next_batch = FIRST_LOOK
        self._batch_bytes = 0  # of the largest
        self._temporary_bytes = 0
        self._folder_bytes = 0
        self._written_bytes = 0.0

    def is_due(self, batch: int, batch_bytes: int, is_last: bool) -> bool:
        """To be asked at each batch that is noted."""
        self._batch_bytes = max(self._batch_bytes, batch_bytes)
        return batch >= self._next_batch or (is_last and batch >= FIRST_LOOK)

    def look(self, batch: int, ready: int, pids: Sequence[int], shared_bytes: int) -> None:
        """`pids` are all processes below this one, and `shared_bytes` what the job has open or mapped."""
        self._next_batch = max(batch + 1, int(LOOK_SPACING * batch))
        main = _asked(partial(psutil.Process, self._pid), None)
        if main is None:
            return
        children = _processes(pids)
        look = Look(batch, 0, ready)
        for resource in RESOURCES:
            if isinstance(resource, Held):
                self._count(resource, MAIN, look, [main])
                self._count(resource, WORKERS, look._replace(processes=len(children)), children)
        self._add(PROCESSES, JOB, look._replace(amount=len(pids)), lambda: _names(pids))
        self._look_at_shared(look, shared_bytes)
        self._look_at_temporary(look, [main, *children])

    def _add(self, resource: Resource, where: str, look: Look, kinds: Callable[[], Counter[str]]) -> None:
        if (resource, where) not in self._series:
            self._series[resource, where] = _Series(resource)
        self._series[resource, where].add(look, kinds)

    def _count(self, resource: Held, where: str, look: Look, processes: list[psutil.Process]) -> None:
        counts = {process: _asked(partial(resource.count, process), -1) for process in processes}
        counts = {process: count for process, count in counts.items() if count >= 0}
        if counts:
            fullest = max(counts, key=counts.__getitem__)
            amount = counts[fullest] if resource.is_limited_apiece else sum(counts.values())
            self._add(resource, where, look._replace(amount=amount), lambda: Counter(resource.kinds(fullest)))
            if resource is OPEN_FILES and self._pid and psutil.LINUX:  # a script may have raised its own limit
                series = self._series[resource, where]
                series.limit = _asked(lambda: fullest.rlimit(psutil.RLIMIT_NOFILE)[0], series.limit)

    def _look_at_shared(self, look: Look, shared_bytes: int) -> None:
        """A named file stays when it is closed. Those of torch may be another job's, and ours are in `shared_bytes`."""
        files = self._new_files.sizes(resources.SHARED_FOLDER)
        del files[TENSORS]
        kinds = files if 2 * files.total() >= shared_bytes else Counter({TENSORS: shared_bytes})
        self._add(SHARED_MEMORY, JOB, look._replace(amount=max(shared_bytes, files.total())), lambda: kinds)

    def _look_at_temporary(self, look: Look, processes: list[psutil.Process]) -> None:
        """Other programs write there too, so it counts as grown by no more than this job has written meanwhile."""
        files = _asked(lambda: self._new_files.sizes(tempfile.gettempdir()), Counter[str]())
        written = sum(_asked(partial(_written_bytes, process), 0.0) for process in processes)
        most = written if math.isinf(written) else max(0, written - self._written_bytes)
        self._temporary_bytes = max(0, self._temporary_bytes + int(min(files.total() - self._folder_bytes, most)))
        self._folder_bytes = files.total()
        self._written_bytes = written
        self._add(TEMPORARY_FILES, JOB, look._replace(amount=self._temporary_bytes), lambda: files)

    def uses(self) -> list[Use]:
        """Of each resource, in each place."""
        places = [(resource, where) for resource in RESOURCES for where in (MAIN, WORKERS, JOB)]
        return [self._use(*place) for place in places if place in self._series]

    def _use(self, resource: Resource, where: str) -> Use:
        series = self._series[resource, where]
        least = resource.least
        if resource is SHARED_MEMORY:  # the batches that wait there may get larger, as where rows are sorted by length
            least = max(least, (self._queued + 2) * self._batch_bytes)
        rate = steady_rate(series.looks, least, in_workers=where == WORKERS)
        limit = series.limit
        if resource.is_bytes:
            rate = rate if rate >= LEAST_BYTES_A_BATCH else 0.0
            limit = limit and limit + series.looks[0].amount  # that was the room at the first look
        last = max(reversed(series.looks), key=lambda look: look.amount) if rate else series.looks[-1]
        return Use(resource, where, last.batch, last.amount, rate, limit, series.mostly if rate else "")


def _names(pids: Sequence[int]) -> Counter[str]:
    return Counter(_asked(psutil.Process(pid).name, "") for pid in pids)


def uses_frame(uses: Sequence[Use]) -> pd.DataFrame:
    rows = [(use.resource.name, use.where, use.amount, use.rate, use.limit, use.last_batch, use.mostly) for use in uses]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"limit": float, "runs_out_at_batch": float})


def _is_cause(use: Use, other: Use) -> bool:
    """A kept tensor is a descriptor, a map and shared memory at once, and a thread's stack is a map."""
    if use.mostly == other.mostly == TENSORS:
        return True
    if other.resource is MEMORY_MAPS:
        return use.where == other.where
    return use.resource is PROCESSES and other.resource is OPEN_FILES and other.mostly == "pipes"


def growth_findings(uses: Sequence[Use], restart_batches: int | None) -> list[Finding]:
    """A finding for each cause. The workers end after `restart_batches`, if they ever do."""
    groups: list[list[Use]] = []
    for use in uses:
        if not use.rate:
            continue
        if group := next((group for group in groups if _is_cause(group[0], use)), None):
            group.append(use)
        else:
            groups.append([use])
    return [_finding(first, others, restart_batches) for first, *others in groups]


def _finding(use: Use, others: list[Use], restart_batches: int | None) -> Finding:
    resource = use.resource
    is_apiece = use.where == WORKERS and isinstance(resource, Held) and resource.is_limited_apiece
    message = (
        f"The {resource.name} of {'a worker' if is_apiece else use.where} rose by {use.shown(use.rate)} a batch, "
        f"to {use.shown(use.amount)} at batch {use.batch:,}{f': mostly {use.mostly}' if use.mostly else ''}."
    )
    if use.limit is not None:
        message += (
            f" At that rate, the limit of {use.shown(use.limit)} ({resource.limit_name}) is hit at about batch "
            f"{use.last_batch:,}."
        )
    for other in others:
        end = "" if other.last_batch is None else f", which reaches its limit at about batch {other.last_batch:,}"
        message += f" With that, {other.resource.name} rose by {other.shown(other.rate)} a batch{end}."
    if use.where == WORKERS and restart_batches and restart_batches < (use.last_batch or math.inf):
        message += f" An epoch has {restart_batches:,}, and the workers restart after it, which gives them back."
    return Finding.of(resource.code, message, KEPT_BATCHES if use.mostly == TENSORS else resource.fix)
