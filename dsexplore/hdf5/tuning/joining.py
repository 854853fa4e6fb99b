"""Where a loop mixes the rows of many files, takes their arrays of one key for one array, end to end."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsexplore.hdf5.profiling.selections import ALL, COLUMNS, OTHER
from dsexplore.hdf5.profiling.trace import Stream, Trace

MOST_IN_STEP = 8  # files that one line reads at the same rows


class Joined(NamedTuple):
    """Streams that count as one, by their numbers. `starts` has the number of the first row of each of its files."""

    stream: Stream
    numbers: list[int]
    starts: dict[str, int]


def joined_streams(trace: Trace, reads: pd.DataFrame) -> list[Joined]:
    """Every stream of the trace, most of them by themselves. `reads` are its traced reads."""
    streams = list(trace.streams)
    places = reads.groupby("stream").indices
    alike = defaultdict[Hashable, list[int]](list)
    for number, stream in enumerate(streams):
        alike[(stream.array.key, *stream[1:])].append(number)
    found: list[Joined] = []
    numberings: list[tuple[Stream, dict[str, int]]] = []  # the rows of each file, in the order of the files
    waiting = []
    for numbers in sorted(alike.values(), key=len, reverse=True):
        traced = [places[number] for number in numbers if number in places]
        its_reads = reads.iloc[np.sort(np.concatenate(traced))] if len(traced) > 1 else None
        if its_reads is None or its_reads["kind"].isin((ALL, COLUMNS, OTHER)).all():
            waiting.append((numbers, its_reads is not None))
        elif _is_one_array(trace, streams[numbers[0]], its_reads):
            found.append(_joined(streams, numbers, _lengths(streams, numbers, its_reads, numberings)))
        else:
            waiting.append((numbers, False))
    mixed_files = {file for each in found for file in each.starts}
    for numbers, is_whole in waiting:
        files = [streams[number].array.file for number in numbers]
        if is_whole and not mixed_files.isdisjoint(files):  # such as a mask or a header for each sample
            found.append(Joined(streams[numbers[0]], numbers, dict.fromkeys(files, 0)))
        else:
            found += [Joined(streams[number], [number], {}) for number in numbers]
    return sorted(found, key=lambda each: each.numbers[0])


def _is_one_array(trace: Trace, stream: Stream, reads: pd.DataFrame) -> bool:
    """False where a line reads files in turn, or the same rows of each."""
    own = reads[reads["thread"] == reads["thread"].iloc[0]]
    numbers = own["stream"].to_numpy()
    visited = numbers[np.diff(numbers, prepend=-1) != 0]
    is_mixed = len(visited) > 2 and 2 * len(visited) > len(numbers)
    if not is_mixed and len(visited) > len(set(visited)):
        is_mixed = _has_more_visits_than_epochs(trace, own, visited)
    if is_mixed:
        return not _is_in_step(own)
    return bool(stream.loader and not stream.loader.is_iterable)


def _has_more_visits_than_epochs(trace: Trace, reads: pd.DataFrame, visited: np.ndarray) -> bool:
    visits = np.bincount(visited)
    for number, its_reads in reads.groupby("stream"):
        rows = trace.rows(its_reads)
        if visits[number] > math.ceil(len(rows) / len(np.unique(rows))):
            return True
    return False


def _is_in_step(reads: pd.DataFrame) -> bool:
    groups = reads.groupby("stream")["first"]
    if not 1 < groups.ngroups <= MOST_IN_STEP:
        return False
    firsts = [values.to_numpy() for _, values in groups]
    count = min(map(len, firsts))
    return all(len(each) <= count + 1 and np.array_equal(each[:count], firsts[0][:count]) for each in firsts)


def _lengths(
    streams: list[Stream], numbers: list[int], reads: pd.DataFrame, known: list[tuple[Stream, dict[str, int]]]
) -> dict[str, int]:
    """The rows of each file, in the order of the files. Arrays of the same files share a numbering from `known`."""
    first = streams[numbers[0]]
    lengths = {streams[number].array.file: streams[number].array.shape[0] for number in numbers}
    for stream, theirs in known:
        if stream.loader == first.loader and lengths.items() <= theirs.items():
            return theirs
    files = sorted(lengths)
    if first.loader and first.loader.shuffle == "none":
        visited = [streams[number].array.file for number in reads["stream"].unique()]
        by_thread = [its.unique() for _, its in reads.groupby(["turn", "thread"])["stream"]]
        orders = ([streams[number].array.file for number in each] for each in by_thread)
        if any(order != sorted(order) for order in orders):
            files = list(dict.fromkeys([*visited, *files]))
    known.append((first, {file: lengths[file] for file in files}))
    return known[-1][1]


def _joined(streams: list[Stream], numbers: list[int], lengths: dict[str, int]) -> Joined:
    first = streams[numbers[0]]
    starts = np.cumsum([0, *lengths.values()]).tolist()
    array = first.array._replace(file=next(iter(lengths)), shape=(starts.pop(), *first.array.shape[1:]))
    return Joined(first._replace(array=array), numbers, dict(zip(lengths, starts, strict=True)))
