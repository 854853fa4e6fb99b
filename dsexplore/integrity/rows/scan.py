"""Goes through some rows of a shard and counts what it finds. It is what the children of a deep check run."""

import time
from collections.abc import Iterator, MutableSequence

from dsexplore.base.blame import own_failure
from dsexplore.base.errors import DsexploreError
from dsexplore.data.formats.base import Reader
from dsexplore.integrity.rows.by_columns import count_columns
from dsexplore.integrity.rows.by_rows import Inspect, RowCounter, decoded
from dsexplore.integrity.rows.counts import RowCounts
from dsexplore.integrity.rows.pieces import Piece
from dsexplore.media.values import Unread

BLOCK_SECONDS = 0.5  # what an interrupt loses, and a crash has to repeat
# What a child is doing, in case that it dies of it: reading rows by the batch, making or decoding one row, or making
# the next row of a stream, which cannot be passed by.
READING, ON_ROW, STREAMING = range(3)
FIRST_UNCOUNTED, ROW, ACTIVITY = range(3)  # the places in what a scan tells of its progress


def scan(
    piece: Piece, start: int, stop: int, place: MutableSequence[int], inspect: Inspect = decoded
) -> Iterator[RowCounts]:
    """Counts for every batch or half second. `place` follows the first uncounted row, the row, and the activity."""
    place[FIRST_UNCOUNTED] = start
    place[ROW] = start
    place[ACTIVITY] = READING
    for row_counts in scan_columns(piece, start, stop):
        yield row_counts
        start = stop if row_counts.stops else start + row_counts.rows
        place[FIRST_UNCOUNTED] = start
        place[ROW] = start
    if start < stop:
        yield from _scan_rows(piece, start, stop, place, inspect)


def scan_columns(piece: Piece, start: int, stop: int) -> Iterator[RowCounts]:
    """As far as the rows can be counted as arrays, which runs no decoder."""
    try:
        if piece.is_plain:
            yield from count_columns(piece, start, stop)
    except Exception as error:
        yield RowCounts(stops=[own_failure(error)])


def _scan_rows(
    piece: Piece, start: int, stop: int, place: MutableSequence[int], inspect: Inspect
) -> Iterator[RowCounts]:
    shard = piece.shard
    counter = RowCounter(piece, inspect)
    due = time.monotonic() + BLOCK_SECONDS
    try:
        between = _activity_between_rows(shard.reader)
        place[ACTIVITY] = between
        for at, row in enumerate(shard.rows(start, stop, preview=True), start):
            place[ACTIVITY] = ON_ROW
            if any(isinstance(value, Unread) and not value.failed for value in row.values()):
                row = next(shard.rows(at, at + 1))
            counter.add(piece.offset + at, row)
            place[ROW] = at + 1
            place[ACTIVITY] = between
            if time.monotonic() > due:
                yield counter.handed_in()
                place[FIRST_UNCOUNTED] = at + 1
                due = time.monotonic() + BLOCK_SECONDS
    except DsexploreError as error:
        counter.row_counts.stops.append(str(error))
    except Exception as error:  # what the data can raise has been caught further in
        counter.row_counts.stops.append(own_failure(error))
    yield counter.handed_in()


def _activity_between_rows(reader: Reader) -> int:
    if not reader.runs_user_code:
        return READING
    return ON_ROW if reader.can_seek else STREAMING
