"""One process's record of its reads, which stays small however many there are.

Totals are kept for each site, which is an array, a line and a kind of selection. Single reads are kept as a random
sample, and the rows of the first reads of each loop as a trace. Other calls have totals for each kind and line.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsexplore.base.usercode import Line
from dsexplore.hdf5.profiling.parts import READING, Tally
from dsexplore.hdf5.profiling.trace import Array, Stream, Trace

# `runs` counts reads of consecutive rows, and `forward` those that start after the one before. `again` counts those
# that start in the chunk where the one before ended, and `missed` and `lost` those of them that fetched it once more:
# through the same handle, and through a new one.
TOTALS = ["reads", "seconds", "rows", "requested_bytes", "fetched_bytes", "chunks_touched", "chunk_rows", "most_rows"]
TOTALS += ["runs", "forward", "opens", "again", "missed", "lost"]
SAMPLE = ["site", "at", "seconds", "rows", "requested_bytes", "fetched_bytes", "chunks_touched", "first", "last"]
MOST_SITES = 2000  # some files have an array for each sample; the last site stands for all further ones
MOST_SAMPLES = 20_000
# What is known of one read. In a DataLoader, `turn` is the number of the pass, and `fetch` that of the thread's batch.
READ = ["site", "stream", "thread", "turn", "fetch", "at", "seconds", "kind", "first", "last", "rows", "chunk_rows"]
READ += ["requested_bytes", "fetched_bytes", "chunks_touched", "forward", "opens", "again", "is_missed"]
# Reads are added up together, which costs each of them little.
PENDING_READS = 512
PENDING_NUMBERS = 2**16


class Site(NamedTuple):
    array: Array
    line: Line | None
    selection: str


OTHER_ARRAYS = Site(Array("", "(other arrays)", (), 1, None, None, 1.0, 0, True), None, "other")


CallKey = tuple[str, Line | None]  # the first is its kind
Sought = tuple[str, str]  # a file, and the name of an object in it


@dataclass
class Calls:
    """Of one kind at one line. `sought` is what the slowest of them looked for."""

    count: int = 0
    seconds: float = 0.0
    sought: Sought | None = None


class Log:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.totals = np.zeros((MOST_SITES, len(TOTALS)))
        self.sample = np.zeros((0, len(SAMPLE)))
        self.share = 1.0  # of the reads, that go into the sample
        self.trace = Trace()
        self.calls: dict[CallKey, Calls] = {}
        self.own_seconds = 0.0  # of the profiler
        self._span = (math.inf, -math.inf)
        self._chance = np.random.default_rng(0)  # not the user's generator
        self._pending: list[tuple[float, ...]] = []
        self._listed: dict[int, np.ndarray] = {}  # the row numbers of pending reads that are no slices
        self._listed_count = 0

    def add_site(self, site: Site) -> int:
        """Its number."""
        if len(self.sites) < MOST_SITES:
            self.sites.append(site if len(self.sites) < MOST_SITES - 1 else OTHER_ARRAYS)
        return len(self.sites) - 1

    def add_stream(self, stream: Stream) -> int:
        """Its number."""
        return self.trace.add_stream(stream)

    def add_read(self, read: tuple[float, ...], indices: np.ndarray | None) -> None:
        """`read` has the values of `READ`. `indices` are the rows that a list or a mask took."""
        if indices is not None:
            self._listed[len(self._pending)] = indices
            self._listed_count += len(indices)
        self._pending.append(read)
        if len(self._pending) >= PENDING_READS or self._listed_count >= PENDING_NUMBERS:
            self.add_up()

    def add_call(self, key: CallKey, began: float, took: float, own_seconds: float, sought: Sought | None) -> None:
        """`own_seconds` is the profiler's time since the call before."""
        calls = self.calls.get(key) or self.calls.setdefault(key, Calls())
        calls.count += 1
        calls.seconds += took
        calls.sought = sought or calls.sought
        self.own_seconds += own_seconds
        self._cover(began, began + took)

    def _cover(self, began: float, ended: float) -> None:
        self._span = (min(self._span[0], began), max(self._span[1], ended))

    def tally(self) -> Tally:
        seconds = {READING: float(self.totals[:, TOTALS.index("seconds")].sum())}
        for (kind, _), calls in self.calls.items():
            seconds[kind] = seconds.get(kind, 0) + calls.seconds
        return Tally(seconds, self.own_seconds, max(0, self._span[1] - self._span[0]))

    def add_up(self) -> None:
        """Bring the totals, the sample and the trace up to date."""
        pending = self._pending
        listed = self._listed
        try:
            self._pending = []
            self._listed = {}
            self._listed_count = 0
            reads = dict(zip(READ, np.array(pending, float).reshape(-1, len(READ)).T, strict=True))
            self._add_to_totals(reads)
            self._cover(reads["at"].min(initial=math.inf), (reads["at"] + reads["seconds"]).max(initial=-math.inf))
            self._add_to_sample(np.column_stack([reads[name] for name in SAMPLE]))
            self.trace.add_reads(reads, listed)
        except KeyboardInterrupt:
            if pending:
                self.trace.cut(pending[0][READ.index("at")])
            raise

    def _add_to_totals(self, reads: dict[str, np.ndarray]) -> None:
        sites = reads["site"].astype(int)
        amounts = {
            **reads,
            "reads": np.ones(len(sites)),
            "runs": reads["last"] - reads["first"] + 1 == reads["rows"],
            "missed": reads["is_missed"] * (1 - reads["opens"]),
            "lost": reads["is_missed"] * reads["opens"],
        }
        for name, column in zip(TOTALS, self.totals.T, strict=True):
            if name == "most_rows":
                np.maximum.at(column, sites, reads["rows"])
            else:
                column += np.bincount(sites, amounts[name], MOST_SITES)

    def _add_to_sample(self, new: np.ndarray) -> None:
        """A full sample drops every other read by chance, and takes half as many from then on."""
        self.sample = np.concatenate([self.sample, new[self._chance.random(len(new)) < self.share]])
        if len(self.sample) > MOST_SAMPLES:
            self.sample = self.sample[self._chance.random(len(self.sample)) < 0.5]
            self.share /= 2


class Merged(NamedTuple):
    """The logs of all processes: a row of `TOTALS` for each site, and one of `SAMPLE` for some of the reads."""

    sites: list[Site]
    totals: np.ndarray
    sample: np.ndarray
    trace: Trace
    calls: dict[CallKey, Calls]
    tallies: list[Tally]  # the block's own process first


def merge(own: Log, workers: Iterable[Log]) -> Merged:
    places: dict[Site, int] = {}
    totals = np.zeros((MOST_SITES, len(TOTALS)))
    sample = np.zeros((0, len(SAMPLE)))
    share = 1.0
    chance = np.random.default_rng(0)
    calls: dict[CallKey, Calls] = {}
    tallies = []
    for log in itertools.chain([own], workers):
        log.add_up()
        numbers = _add_totals(log, places, totals)
        tallies.append(log.tally())
        _add_calls(log, calls)
        if log is not own:
            own.trace.absorb(log.trace)
        new = log.sample.copy()
        if len(new):
            new[:, 0] = np.array(numbers)[new[:, 0].astype(int)]
            wanted = min(share, log.share, MOST_SAMPLES / (len(sample) / share + len(new) / log.share))
            parts = [(sample, share), (new, log.share)]
            sample = np.concatenate([part[chance.random(len(part)) < wanted / had] for part, had in parts])
            share = wanted
    return Merged(list(places), totals[: len(places)], sample[np.argsort(sample[:, 1])], own.trace, calls, tallies)


def _add_calls(log: Log, merged: dict[CallKey, Calls]) -> None:
    for key, calls in log.calls.items():
        before = merged.get(key, Calls())
        merged[key] = Calls(before.count + calls.count, before.seconds + calls.seconds, before.sought or calls.sought)


def _add_totals(log: Log, places: dict[Site, int], totals: np.ndarray) -> list[int]:
    """The merged number of each of the log's sites."""
    most = TOTALS.index("most_rows")
    numbers = []
    for site, theirs in zip(log.sites, log.totals, strict=False):
        has_room = site in places or len(places) < MOST_SITES - 1
        number = places.setdefault(site if has_room else OTHER_ARRAYS, len(places))
        largest = max(totals[number, most], theirs[most])
        totals[number] += theirs
        totals[number, most] = largest
        numbers.append(number)
    return numbers
