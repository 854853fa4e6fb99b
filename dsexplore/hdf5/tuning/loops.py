"""Finds the loop that a profile spent longest in: the arrays that it reads in step, and its files."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dsexplore.base.errors import OptionError
from dsexplore.base.units import counted
from dsexplore.hdf5.profiling.selections import ALL, COLUMNS, OTHER
from dsexplore.hdf5.profiling.trace import MOST_STREAMS, Stream, Trace
from dsexplore.hdf5.tuning.joining import joined_streams

FEW_ARRAYS = 8  # that a loop may read whole as it starts, such as labels or statistics
USE_THE_LOADER = "To keep these reads as they are, put them in a DataLoader and pass that to dx.tune."
ONLY_THE_LOOP = "Profile the training loop alone."

Meetings = dict[int, np.ndarray]  # for each thread, the counts of rows at which some arrays had read the same ones


@dataclass(frozen=True, eq=False)
class Traced:
    """A stream with its traced reads. Those from the time `end` on are missing."""

    stream: Stream
    reads: pd.DataFrame
    seconds: float
    end: float
    trace: Trace
    joined: tuple[str, ...] = ()  # the files whose arrays it takes for one, if it does

    @property
    def files(self) -> tuple[str, ...]:
        return self.joined or (self.stream.array.file,)

    @cached_property
    def rows(self) -> np.ndarray:
        return self.trace.rows(self.reads) + np.repeat(self.reads["start"].to_numpy(), self.reads["length"].to_numpy())

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.unique(self.rows)

    @cached_property
    def is_of_rows(self) -> bool:
        return bool(self.stream.array.shape) and not np.isin(self.reads["kind"], (ALL, COLUMNS, OTHER)).all()

    @cached_property
    def span(self) -> tuple[float, float]:
        """The times of its first read and its last."""
        times = self.reads["at"].to_numpy()
        return times[0], times[-1]

    @property
    def place(self) -> Hashable:
        """The same for the reads of one line, whichever file and columns they take."""
        return self.stream.array.key, self.stream.callers, self.stream.loader

    def where(self, is_kept: pd.Series) -> "Traced":
        if is_kept.all():
            return self
        return replace(self, reads=self.reads[is_kept])

    def in_thread(self, thread: int, before: float = math.inf) -> "Traced":
        return self.where((self.reads["thread"] == thread) & (self.reads["at"] < before))

    def __str__(self) -> str:
        array = self.stream.array
        files = counted(len(self.joined), "file") if self.joined else os.path.basename(array.file)
        text = f"{array.key} in {files}"
        return f"{text} at {self.stream.line.place}" if self.stream.line else text


@dataclass
class Loop:
    """The reads of one loop. `meetings` are those of all its `steps`."""

    lead: Traced
    steps: list[Traced]  # read in step with the lead, and the lead itself, in the user's order
    meetings: Meetings = field(default_factory=dict)
    siblings: list[Traced] = field(default_factory=list)  # the lead's reads in other files
    others: list[Traced] = field(default_factory=list)  # the rows that other loops read
    wholes: list[Traced] = field(default_factory=list)  # the arrays that it reads whole from each of its files

    def has_in_a_sibling(self, other: Traced) -> bool:
        """Whether this is what one of the steps reads in another of the loop's files."""
        is_of_a_step = any(other.place == each.place for each in self.steps)
        return is_of_a_step and any(other.stream.array.file == each.stream.array.file for each in self.siblings)


def loop_of(trace: Trace, is_wanted: Callable[[str], bool] | None) -> Loop:
    """`is_wanted` tells the keys that the user has asked for. Then the loop's other arrays need not fit."""
    streams = _streams(trace)
    wanted = [each for each in streams if is_wanted and is_wanted(each.stream.array.key)]
    lead = _longest(wanted if any(each.is_of_rows for each in wanted) else streams, streams)
    loop = _gather(lead, [each for each in streams if len(each.reads)])
    if not is_wanted:
        _refuse_strays(loop)
    loop.wholes = [each for each in loop.others if each.joined and not each.is_of_rows and _is_during(each, loop.lead)]
    loop.others = [each for each in loop.others if each.is_of_rows]
    return loop


def _streams(trace: Trace) -> list[Traced]:
    table = trace.reads()
    table = table[(table["length"] > 0) & (table["at"] < np.array(trace.ends)[table["stream"]])]
    files = [stream.array.file for stream in trace.streams]
    every = joined_streams(trace, table)
    owners = np.zeros(len(files), int)
    starts = np.zeros(len(files), int)
    ends = []
    for owner, each in enumerate(every):
        owners[each.numbers] = owner
        starts[each.numbers] = [each.starts.get(files[number], 0) for number in each.numbers]
        ends.append(min(trace.ends[number] for number in each.numbers))
    if any(each.starts for each in every):  # each further file is a stream, and what came before the limit is whole
        ends = [min(end, trace.lost_at) for end in ends]
    table = table.assign(start=starts[table["stream"]], stream=owners[table["stream"]])
    table = table[table["at"] < np.array(ends)[table["stream"]]]
    groups = table.groupby("stream").indices
    found = []
    for owner, (each, end) in enumerate(zip(every, ends, strict=True)):
        seconds = sum(trace.seconds[number] for number in each.numbers)
        found.append(Traced(each.stream, table.iloc[groups.get(owner, [])], seconds, end, trace, tuple(each.starts)))
    return found


def _is_during(other: Traced, lead: Traced) -> bool:
    return other.stream.loader == lead.stream.loader and bool(other.reads["at"].between(*lead.span).any())


def _longest(candidates: list[Traced], streams: list[Traced]) -> Traced:
    seconds = defaultdict[Hashable, float](float)
    for each in candidates:
        if each.is_of_rows or not len(each.reads):
            seconds[each.place] += each.seconds
    if not seconds:
        raise OptionError(
            "This profile has no reads of rows. Profile the training loop, or pass the files with keys=. "
            f"If each sample is a whole array, no exported reader gives it. {USE_THE_LOADER}"
        )
    place = max(seconds, key=seconds.__getitem__)
    lead = max((each for each in streams if each.place == place), key=lambda each: each.reads["length"].sum())
    if not lead.is_of_rows:
        raise OptionError(f"The block made too many reads before those of {lead} for them to be kept. {ONLY_THE_LOOP}")
    return lead


def _gather(whole: Traced, streams: list[Traced]) -> Loop:
    turn = whole.reads.groupby("turn")["length"].sum().idxmax()  # the longest pass over a DataLoader
    lead = whole.where(whole.reads["turn"] == turn)
    loop = Loop(lead, [lead])
    for each in streams:
        if each is whole:
            continue
        in_pass = each.where(each.reads["turn"] == turn)
        if each.is_of_rows and (meetings := _meetings(lead, in_pass)):
            loop.steps.append(in_pass)
            loop.meetings = max(loop.meetings, meetings, key=_largest_gap)
        elif each.place != lead.place or not len(in_pass.reads):
            loop.others.append(each)
        elif each.stream.view == lead.stream.view:
            loop.siblings.append(in_pass)
        else:
            raise OptionError(
                f"The reads of {lead} take other columns or types from one to the next, as random crops do. "
                f"An exported reader would give whole rows. {USE_THE_LOADER}"
            )
    if not np.array_equal(whole.distinct, lead.distinct) and whole.stream.loader:
        loop.others.append(whole)  # its other passes
    loop.steps.sort(key=lambda each: each.reads["at"].iloc[0])
    if lead.trace.lost_at <= lead.reads["at"].iloc[-1]:
        problem = f"The block read over {MOST_STREAMS:,} different arrays or selections"
        raise OptionError(f"{problem}, so it is not known which of them go with {lead}. {ONLY_THE_LOOP}")
    return loop


def _largest_gap(meetings: Meetings) -> int:
    return max((int(np.diff(counts, prepend=0).max()) for counts in meetings.values()), default=0)


def _meetings(lead: Traced, other: Traced) -> Meetings:
    """Empty unless the two keep in step."""
    if not set(other.reads["thread"]) & set(lead.reads["thread"]):
        return {}
    is_apart = other.span[0] > lead.span[1] or other.span[1] < lead.span[0]
    if is_apart and not _is_one_batch(lead, other):
        return {}
    end = min(lead.end, other.end)
    found = {}
    behind = 0
    for thread in lead.reads["thread"].unique():
        mine = lead.in_thread(thread, before=end)
        theirs = other.in_thread(thread, before=end)
        by_time = np.argsort(np.concatenate([mine.reads["at"], theirs.reads["at"]]))
        changes = np.concatenate([mine.reads["length"], -theirs.reads["length"]])[by_time]
        counts = np.cumsum(changes.clip(min=0))[np.cumsum(changes) == 0]
        counts = np.unique(counts[counts > 0])
        if len(counts):
            if (_checksums(mine.rows)[counts - 1] != _checksums(theirs.rows)[counts - 1]).any():
                return {}
            found[thread] = counts
        behind = max(behind, max(len(mine.rows), len(theirs.rows)) - counts.max(initial=0))
    gap = _largest_gap(found)
    if behind > gap or (gap >= len(lead.distinct) and not _is_one_batch(lead, other)):
        return {}
    return found


def _is_one_batch(lead: Traced, other: Traced) -> bool:
    """Whether two streams, of which one read all its rows before the other did, are a batch and not two passes."""
    mine = lead.stream
    theirs = other.stream
    is_other_read = (mine.array.key, mine.view) != (theirs.array.key, theirs.view)
    is_few_rows = lead.reads["length"].max() == 1 and len(lead.distinct) < mine.array.shape[0]
    return mine.array.file == theirs.array.file and is_other_read and (len(lead.reads) == 1 or is_few_rows)


def _checksums(rows: np.ndarray) -> np.ndarray:
    """Running ones, which the order of the rows does not change."""
    numbers = rows.astype(np.uint64) + np.uint64(1)
    return np.cumsum(numbers * numbers * np.uint64(0x9E3779B97F4A7C15) + numbers)


def _refuse_strays(loop: Loop) -> None:
    """Reads between the lead's own that take other rows belong to its batches, and an export would leave them out."""
    lead = loop.lead
    times = lead.reads["at"][lead.reads["length"].cumsum() <= len(lead.distinct)].to_numpy()  # of its first epoch
    strays: list[Traced] = []
    whole_arrays: list[Traced] = []
    for each in loop.others:
        if loop.has_in_a_sibling(each):
            continue
        is_near = each.stream.loader == lead.stream.loader and each.stream != lead.stream
        during = each.where(each.reads["at"].between(times[0], times[-1]) & is_near)
        if len(during.reads):
            is_whole = np.isin(during.reads["kind"], (ALL, COLUMNS)).all()
            if is_whole:
                whole_arrays.append(during)
            else:
                strays.append(during)
    if len(whole_arrays) > FEW_ARRAYS:  # an array or a column for each sample
        strays += whole_arrays
    if not strays:
        return
    breaks = np.unique(np.searchsorted(times, np.concatenate([each.reads["at"] for each in strays])))
    in_its_loader = any(lead.stream.loader and each.reads["turn"].isin(lead.reads["turn"]).any() for each in strays)
    is_by_row = lead.reads["length"].max() == 1  # so its batches may be of any size
    # A few breaks are a validation now and then.
    if in_its_loader or 2 * len(breaks) >= len(times) - 1 or (is_by_row and len(breaks) > 1):
        keys = list(dict.fromkeys(each.stream.array.key for each in loop.steps))
        raise OptionError(
            f"The loop that reads {lead} also reads {strays[0]}, and takes other rows there. An exported reader "
            f"gives the same rows of each array. {USE_THE_LOADER} Or leave those out, with keys={keys!r}."
        )


def visits(loop: Loop) -> list[str]:
    """The files of the lead and its siblings, once for each time that one thread came to them."""
    thread = loop.lead.reads["thread"].iloc[0]
    every = [each.in_thread(thread) for each in (loop.lead, *loop.siblings)]
    times = np.concatenate([each.reads["at"] for each in every])
    numbers = np.repeat(np.arange(len(every)), [len(each.reads) for each in every])[np.argsort(times)]
    return [every[number].stream.array.file for number, _ in itertools.groupby(numbers.tolist())]
