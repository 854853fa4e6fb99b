"""Which rows each loop read, in which order, and what it took of them. A tuning has to keep all that."""

import array
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base.usercode import Line
from dsexplore.hdf5.profiling.loaders import Loader
from dsexplore.hdf5.profiling.views import View

COLUMNS = ["stream", "thread", "turn", "fetch", "at", "kind", "first", "last", "length", "offset"]
MOST_STREAMS = 10_000  # each array of each file is one
# Reads, and row numbers of lists and masks. A stream has its own limit so that one long loop leaves room for the next.
STREAM_READS = 50_000
STREAM_NUMBERS = 2**19
# In one process, 12 MiB each.
MOST_VALUES = 3 * STREAM_READS * len(COLUMNS)
MOST_NUMBERS = 3 * STREAM_NUMBERS
MERGED = 3  # times as much, for all processes together
NO_STREAM = -1


class Array(NamedTuple):
    """`packing` is its size in the file over its size in memory. `is_counted` says that the system sees its reads."""

    file: str
    key: str
    shape: tuple[int, ...]
    item_bytes: int
    chunks: tuple[int, ...] | None
    compression: str | None
    packing: float
    cache_bytes: int
    is_counted: bool


class Stream(NamedTuple):
    """The reads of one array from one place. `callers` tells training from validation where both share a function."""

    array: Array
    line: Line | None
    callers: tuple[int | str, ...]
    loader: Loader | None
    view: View


@dataclass
class _Room:
    """What may still be traced of one stream."""

    reads: int
    numbers: int


class Trace:
    def __init__(self) -> None:
        self.streams: dict[Stream, int] = {}
        self.seconds: list[float] = []  # of all the reads of each stream, traced or not
        self.ends: list[float] = []  # the time of each stream's first read that is not traced
        self.lost_at = math.inf  # the time of the first read of a stream for which there was no room
        self._room: list[_Room] = []
        self._reads = array.array("d")
        self._numbers = array.array("q")

    def add_stream(self, stream: Stream, most: int = MOST_STREAMS) -> int:
        if stream not in self.streams and len(self.streams) < most:
            self.streams[stream] = len(self.streams)
            self.seconds.append(0.0)
            self.ends.append(math.inf)
            self._room.append(_Room(STREAM_READS, STREAM_NUMBERS))
        return self.streams.get(stream, NO_STREAM)

    def add_reads(self, reads: dict[str, np.ndarray], listed: dict[int, np.ndarray]) -> None:
        """`reads` has a column for each of the log's figures, and `listed` the rows of those that are no slices."""
        table = np.column_stack([*(reads[name] for name in COLUMNS[:-2]), reads["rows"], np.full(len(reads["at"]), -1)])
        for stream in np.unique(reads["stream"]).astype(int).tolist():
            places = np.flatnonzero(reads["stream"] == stream)
            times = reads["at"][places]
            if stream == NO_STREAM:
                self.lost_at = min(self.lost_at, times[0])
                continue
            self.seconds[stream] += reads["seconds"][places].sum()
            room = self._room_for(stream)
            if room < len(places):
                self.ends[stream] = min(self.ends[stream], times[room])
            self._keep(stream, table, places[:room], listed)

    def cut(self, at: float) -> None:
        """An interrupt has lost reads from this time on. With a gap in it, the trace would show another order."""
        self.ends = [min(end, at) for end in self.ends]

    def _room_for(self, stream: int) -> int:
        """In reads."""
        room = self._room[stream]
        is_full = room.numbers <= 0 or len(self._reads) >= MOST_VALUES or len(self._numbers) >= MOST_NUMBERS
        return 0 if is_full else room.reads

    def _keep(self, stream: int, table: np.ndarray, places: np.ndarray, listed: dict[int, np.ndarray]) -> None:
        self._room[stream].reads -= len(places)
        for place in listed.keys() & places.tolist():
            table[place, -1] = len(self._numbers)
            self._numbers.frombytes(listed[place].astype(np.int64).tobytes())
            self._room[stream].numbers -= len(listed[place])
        self._reads.frombytes(table[places].tobytes())

    def absorb(self, other: "Trace") -> None:
        """Add the trace of another process."""
        numbers = np.array([self.add_stream(stream, MERGED * MOST_STREAMS) for stream in other.streams], int)
        reads = np.array(other._reads).reshape(-1, len(COLUMNS))
        reads[:, 0] = numbers[reads[:, 0].astype(int)]
        is_full = len(self._reads) >= MERGED * MOST_VALUES or len(self._numbers) >= MERGED * MOST_NUMBERS
        first_at = reads[:, COLUMNS.index("at")].min(initial=math.inf)
        lost = reads[reads[:, 0] == NO_STREAM, COLUMNS.index("at")]
        self.lost_at = min(self.lost_at, other.lost_at, lost.min(initial=math.inf))
        for number, seconds, end in zip(numbers, other.seconds, other.ends, strict=True):
            if number != NO_STREAM:
                self.seconds[number] += seconds
                self.ends[number] = min(self.ends[number], first_at if is_full else end)
        if not is_full:
            reads[reads[:, -1] >= 0, -1] += len(self._numbers)
            self._reads.frombytes(reads[reads[:, 0] != NO_STREAM].tobytes())
            self._numbers.extend(other._numbers)

    def reads(self) -> pd.DataFrame:
        """A row of `COLUMNS` for each traced read, in the order of time."""
        table = pd.DataFrame(np.array(self._reads).reshape(-1, len(COLUMNS)), columns=COLUMNS)
        table = table.astype({name: np.int64 for name in COLUMNS if name != "at"})
        return table.sort_values("at", kind="stable", ignore_index=True)

    def rows(self, reads: pd.DataFrame) -> np.ndarray:
        """The numbers of the rows that these reads took, one read after another."""
        first, last, length, offset = (reads[name].to_numpy() for name in ("first", "last", "length", "offset"))
        places = np.arange(length.sum()) - np.repeat(np.cumsum(length) - length, length)
        steps = (last - first) // np.maximum(1, length - 1)
        rows = np.repeat(first, length) + places * np.repeat(steps, length)
        is_listed = np.repeat(offset >= 0, length)
        rows[is_listed] = np.frombuffer(self._numbers, np.int64)[(np.repeat(offset, length) + places)[is_listed]]
        return rows
