"""One process's record of its reads, which stays small however many there are.

Totals are kept for each site, which is an array, a line and a kind of selection. Single reads are kept as a random
sample, and the rows of the first reads of each loop as a trace.
"""

import array
import random
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dsexplore.profiling.h5.selections import Axis
from dsexplore.profiling.h5.trace import Array, Lane, Stream, Trace
from dsexplore.usercode import Line

# `runs` counts reads of consecutive rows, and `forward` those that start after the one before. `again` counts those
# that start in the chunk where the one before ended, and `missed` and `lost` those of them that fetched it once more:
# through the same handle, and through a new one.
TOTALS = ["reads", "seconds", "rows", "requested_bytes", "fetched_bytes", "chunks_touched", "chunk_rows", "most_rows"]
TOTALS += ["runs", "forward", "opens", "again", "missed", "lost"]
SAMPLE = ["site", "at", "seconds", "rows", "requested_bytes", "fetched_bytes", "chunks_touched", "first", "last"]
MOST_SITES = 2000  # some files have an array for each sample; the last site stands for all further ones
MOST_SAMPLES = 20_000


class Site(NamedTuple):
    array: Array
    line: Line | None
    selection: str


OTHER_ARRAYS = Site(Array("", "(other arrays)", (), 1, None, None, 1.0, 0, True), None, "other")


class Log:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.totals: list[list[float]] = []
        self.sample = array.array("d")
        self.share = 1.0  # of the reads, that go into the sample
        self.trace = Trace()
        self._chance = random.Random(0)  # not the user's generator

    def add_site(self, site: Site) -> int:
        """Its number."""
        if len(self.sites) < MOST_SITES:
            self.sites.append(site if len(self.sites) < MOST_SITES - 1 else OTHER_ARRAYS)
            self.totals.append([0.0] * len(TOTALS))
        return len(self.sites) - 1

    def add_stream(self, stream: Stream) -> int:
        """Its number."""
        return self.trace.add_stream(stream)

    def add_read(self, site: int, stream: int, lane: Lane, rows: Axis, figures: tuple[Any, ...]) -> None:
        began, took, requested, fetched, chunks, is_forward, is_new, is_again, is_missed = figures
        _, first, last, length, chunk_rows, _ = rows
        totals = self.totals[site]
        totals[0] += 1
        totals[1] += took
        totals[2] += length
        totals[3] += requested
        totals[4] += fetched
        totals[5] += chunks
        totals[6] += chunk_rows
        totals[7] = max(totals[7], length)
        totals[8] += last - first + 1 == length
        totals[9] += is_forward
        totals[10] += is_new
        totals[11] += is_again
        totals[12 + is_new] += is_missed
        self.trace.add_read(stream, lane, rows, began, took)
        if self.share == 1 or self._chance.random() < self.share:
            self.sample.extend((site, began, took, length, requested, fetched, chunks, first, last))
            if len(self.sample) >= MOST_SAMPLES * len(SAMPLE):
                self._thin_out()

    def _thin_out(self) -> None:
        """Drop every other sample by chance, and take half as many from now on."""
        table = np.array(self.sample).reshape(-1, len(SAMPLE))
        is_kept = np.random.default_rng(int(1 / self.share)).random(len(table)) < 0.5
        self.sample = array.array("d", table[is_kept].tobytes())
        self.share /= 2


def merge(logs: Iterable[Log]) -> tuple[list[Site], Any, Any, Trace]:
    """The sites of all processes, a row of totals for each, a sample of all reads, and the trace."""
    places: dict[Site, int] = {}
    totals = np.zeros((MOST_SITES, len(TOTALS)))
    sample = np.zeros((0, len(SAMPLE)))
    share = 1.0
    chance = np.random.default_rng(0)
    trace = Trace()
    for log in logs:
        numbers = _add_totals(log, places, totals)
        trace.absorb(log.trace)
        new = np.array(log.sample).reshape(-1, len(SAMPLE))
        if len(new):
            new[:, 0] = np.array(numbers)[new[:, 0].astype(int)]
            wanted = min(share, log.share, MOST_SAMPLES / (len(sample) / share + len(new) / log.share))
            parts = [(sample, share), (new, log.share)]
            sample = np.concatenate([part[chance.random(len(part)) < wanted / had] for part, had in parts])
            share = wanted
    return list(places), totals[: len(places)], sample[np.argsort(sample[:, 1])], trace


def _add_totals(log: Log, places: dict[Site, int], totals: Any) -> list[int]:
    """The merged number of each of the log's sites."""
    most = TOTALS.index("most_rows")
    numbers = []
    for site, theirs in zip(log.sites, log.totals, strict=True):
        has_room = site in places or len(places) < MOST_SITES - 1
        number = places.setdefault(site if has_room else OTHER_ARRAYS, len(places))
        largest = max(totals[number, most], theirs[most])
        totals[number] += theirs
        totals[number, most] = largest
        numbers.append(number)
    return numbers
