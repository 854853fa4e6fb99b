"""Which rows each loop read, in which order, and what it took of them. A tuning has to keep all that."""

import array
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsexplore.profiling.h5.loaders import Loader
from dsexplore.profiling.h5.selections import Axis
from dsexplore.profiling.h5.views import View
from dsexplore.usercode import Line

COLUMNS = ["stream", "thread", "turn", "fetch", "at", "kind", "first", "last", "length", "offset"]
MOST_STREAMS = 2000
# Reads, and row numbers of lists and masks. A stream has its own limit so that one long loop leaves room for the next.
STREAM_READS, STREAM_NUMBERS = 50_000, 2**19
PROCESS_SHARES, MERGED_SHARES = 3, 8  # as many times that, in one process and in all together
NO_STREAM = -1

Lane = tuple[int, int, int]  # a thread; and in a DataLoader, the number of the pass and that of the thread's batch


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


class Trace:
    def __init__(self) -> None:
        self.streams: dict[Stream, int] = {}
        self.seconds: list[float] = []  # of all the reads of each stream, traced or not
        self.ends: list[float] = []  # the time of each stream's first read that is not traced
        self.lost_at = math.inf  # the time of the first read of a stream for which there was no room
        self._room: list[list[int]] = []
        self._reads = array.array("d")
        self._numbers = array.array("q")

    def add_stream(self, stream: Stream) -> int:
        if stream not in self.streams and len(self.streams) < MOST_STREAMS:
            self.streams[stream] = len(self.streams)
            self.seconds.append(0.0)
            self.ends.append(math.inf)
            self._room.append([STREAM_READS, STREAM_NUMBERS])
        return self.streams.get(stream, NO_STREAM)

    def _holds(self, shares: int) -> bool:
        return len(self._reads) >= shares * STREAM_READS * len(COLUMNS) or len(self._numbers) >= shares * STREAM_NUMBERS

    def add_read(self, stream: int, lane: Lane, rows: Axis, began: float, took: float) -> None:
        if stream == NO_STREAM:
            self.lost_at = min(self.lost_at, began)
            return
        self.seconds[stream] += took
        if began >= self.ends[stream]:
            return
        room = self._room[stream]
        if room[0] <= 0 or room[1] <= 0 or self._holds(PROCESS_SHARES):
            self.ends[stream] = began
            return
        room[0] -= 1
        kind, first, last, length, _, indices = rows
        offset = -1
        if indices is not None and last - first + 1 != length:
            offset = len(self._numbers)
            self._numbers.frombytes(indices.astype(np.int64).tobytes())
            room[1] -= length
        self._reads.extend((stream, *lane, began, kind, first, last, length, offset))

    def absorb(self, other: "Trace") -> None:
        """Add the trace of another process."""
        numbers = np.array([self.add_stream(stream) for stream in other.streams], int)
        reads = np.array(other._reads).reshape(-1, len(COLUMNS))
        reads[:, 0] = numbers[reads[:, 0].astype(int)]
        is_full = self._holds(MERGED_SHARES)
        first_at = reads[0, COLUMNS.index("at")] if len(reads) else math.inf
        self.lost_at = min(self.lost_at, other.lost_at, first_at if NO_STREAM in numbers else math.inf)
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

    def rows(self, reads: pd.DataFrame) -> Any:
        """The numbers of the rows that these reads took, one read after another."""
        first, last, length, offset = (reads[name].to_numpy() for name in ("first", "last", "length", "offset"))
        places = np.arange(length.sum()) - np.repeat(np.cumsum(length) - length, length)
        steps = (last - first) // np.maximum(1, length - 1)
        rows = np.repeat(first, length) + places * np.repeat(steps, length)
        is_listed = np.repeat(offset >= 0, length)
        rows[is_listed] = np.frombuffer(self._numbers, np.int64)[(np.repeat(offset, length) + places)[is_listed]]
        return rows
