"""Where rows are scanned: in the kernel, in children or on an executor."""

import dataclasses
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from typing import NamedTuple, TypeAlias

import cloudpickle

from dsexplore.base.aliases import Value
from dsexplore.base.errors import OptionError, one_line, safe_cause
from dsexplore.base.executors import executor_of
from dsexplore.base.extensions import MEDIA
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.optional import is_instance
from dsexplore.base.units import GIB, MIB
from dsexplore.data.formats.base import Hint
from dsexplore.data.measurements import Facts
from dsexplore.data.shard import Shard
from dsexplore.integrity.files import Examined
from dsexplore.integrity.rows.by_rows import Inspect, decoded
from dsexplore.integrity.rows.children import INTERRUPTED, CountsBySplit, scan_in_children, scan_on_worker
from dsexplore.integrity.rows.counts import RowCounts
from dsexplore.integrity.rows.pieces import Piece
from dsexplore.integrity.rows.scan import scan, scan_columns
from dsexplore.measure.allowance import available_bytes, core_count
from dsexplore.media import audio, images
from dsexplore.media.values import is_stored_media

# Without media, so little is done before a child could start.
SMALL_BYTES = 2 * MIB
SMALL_ROWS = 20_000
KERNEL_BYTES = 2 * GIB  # of files. Beyond that, all cores pay even for arrays.
LEAST_ROWS = 32  # of a piece
# Each task on an executor starts a child of its own, so they are few and not small.
EXECUTOR_TASKS = 128
TASK_ROWS = 500
COPIES = 6  # each child gets its own copy of data in memory, and sending it takes a few more
Advance: TypeAlias = Callable[[int], object]  # is told of the rows that have been scanned


class Outcome(NamedTuple):
    split_counts: CountsBySplit
    failure: str = ""  # why they are not complete
    is_isolated: bool = True  # False where the user's code had to run in the kernel


class _MetMedia(BaseException):
    """Ends a scan in the kernel, where no decoder may run. The scan would take an `Exception` for its own failure."""


def scan_deeply(
    wholes: list[Piece], files: Mapping[str, Examined], is_in_memory: bool, executor: Executor | None, advance: Advance
) -> list[Outcome]:
    """`files` has what is known of each file."""
    seekable = {piece.shard for piece in wholes if (files.get(piece.shard.path) or piece.shard.reader).can_seek}
    if executor is not None:
        return [_scan_on(executor_of(executor), wholes, seekable, advance)]
    if sum(piece.shard.size_bytes or 0 for piece in wholes) > KERNEL_BYTES and not is_in_memory:
        return [_scan_on_cores(wholes, seekable, is_in_memory, advance)]
    by_columns, left = _scan_columns_here(wholes, advance)
    if not left:
        return [by_columns]
    return [by_columns, _scan_small(left, files) or _scan_on_cores(left, seekable, is_in_memory, advance)]


def _scan_columns_here(wholes: list[Piece], advance: Advance) -> tuple[Outcome, list[Piece]]:
    """Arrays are counted faster than a child starts. It also gives what is left of the pieces."""
    split_counts: CountsBySplit = defaultdict(RowCounts)
    left = []
    try:
        for piece in wholes:
            start = 0
            for row_counts in scan_columns(piece, 0, piece.stop):
                split_counts[piece.split].merge(row_counts)
                advance(row_counts.rows)
                start = piece.stop if row_counts.stops else start + row_counts.rows
            if start < piece.stop:
                left.append(dataclasses.replace(piece, start=start, is_plain=False))
    except KeyboardInterrupt:
        stop_after_cell()
        return Outcome(split_counts, INTERRUPTED), []
    return Outcome(split_counts), left


def _rows(pieces: list[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)


def _cut(wholes: list[Piece], seekable: set[Shard], size: Callable[[int], int]) -> Iterator[Piece]:
    """`size` gives the rows of a piece from those that are left."""
    left = _rows(wholes)
    for whole in wholes:
        start = whole.start
        while start < whole.stop:
            stop = min(whole.stop, start + size(left)) if whole.shard in seekable else whole.stop
            yield dataclasses.replace(whole, start=start, stop=stop)
            left -= stop - start
            start = stop


def scan_here(pieces: Sequence[Piece], inspect: Inspect, advance: Advance) -> Outcome:
    split_counts: CountsBySplit = defaultdict(RowCounts)
    try:
        for piece in pieces:
            for row_counts in scan(piece, piece.start, piece.stop, [0, 0, 0], inspect):
                split_counts[piece.split].merge(row_counts)
                advance(row_counts.rows)
    except KeyboardInterrupt:
        stop_after_cell()
        return Outcome(split_counts, INTERRUPTED)
    return Outcome(split_counts)


def _scan_small(wholes: list[Piece], files: Mapping[str, Examined]) -> Outcome | None:
    """Little data is scanned in the kernel. None where it is too much for that, or may crash."""

    def inspect(value: Value, hint: Hint) -> Facts:
        if not isinstance(hint, str) or hint.rpartition(".")[2] in (*MEDIA, "gz") or _holds_media(value):
            raise _MetMedia
        return decoded(value, hint)

    sizes = [SMALL_BYTES if piece.shard.size_bytes is None else piece.shard.size_bytes for piece in wholes]
    if sum(sizes) >= SMALL_BYTES or _rows(wholes) > SMALL_ROWS:
        return None
    if any(piece.shard.path not in files and piece.shard.reader.runs_user_code for piece in wholes):
        return None
    try:
        return scan_here(wholes, inspect, lambda _: None)
    except _MetMedia:
        return None


def _holds_media(value: Value) -> bool:
    if isinstance(value, bytes):
        return images.looks_like_image(value) or audio.looks_like_audio(value)
    if isinstance(value, Mapping):
        return is_stored_media(value) or any(map(_holds_media, value.values()))
    if isinstance(value, list | tuple):
        return any(_holds_media(item) for item in value if not isinstance(item, int | float | str))
    return is_instance(value, "PIL.Image", "Image")


def _scan_on_cores(wholes: list[Piece], seekable: set[Shard], is_in_memory: bool, advance: Advance) -> Outcome:
    cores = core_count()
    rows = _rows(wholes)
    if is_in_memory:
        held = sum(piece.shard.size_bytes or 0 for piece in wholes)
        cores = max(1, min(cores, available_bytes() // max(1, COPIES * held)))
    # The pieces shrink towards the end, so that all children end together.
    least = max(LEAST_ROWS, rows // (32 * cores))
    pieces = list(_cut(wholes, seekable, lambda left: max(least, left // (2 * cores))))
    try:
        return Outcome(*scan_in_children(pieces, min(cores, len(pieces)), advance, os.getcwd()))
    except OptionError:  # a generator, or a dataset that holds a lock or a connection
        return scan_here(wholes, decoded, advance)._replace(is_isolated=False)


def _scan_on(executor: Executor, wholes: list[Piece], seekable: set[Shard], advance: Advance) -> Outcome:
    tasks = _pickled_tasks(wholes, seekable)
    split_counts: CountsBySplit = defaultdict(RowCounts)
    futures: list[Future[tuple[CountsBySplit, str]]] = []
    failure = ""
    call = uuid.uuid4().hex
    try:
        try:
            for task in tasks:
                futures.append(executor.submit(scan_on_worker, task, os.getcwd(), call))
        except RuntimeError as error:
            failure = f"the executor failed with {one_line(error)}"
        for future in as_completed(futures):
            outcome = _outcome_of(future)
            failure = failure or outcome.failure
            for split, row_counts in outcome.split_counts.items():
                split_counts[split].merge(row_counts)
                advance(row_counts.rows)
    except KeyboardInterrupt:
        stop_after_cell()
        failure = INTERRUPTED
        for future in futures:
            future.cancel()
    return Outcome(split_counts, failure)


def _pickled_tasks(wholes: list[Piece], seekable: set[Shard]) -> list[bytes]:
    """Each is a list of pieces: part of a long shard, or several short ones."""
    task_rows = max(TASK_ROWS, _rows(wholes) // EXECUTOR_TASKS)
    tasks: list[list[Piece]] = []
    rows = 0
    for piece in _cut(wholes, seekable, lambda _: task_rows):
        if not tasks or rows >= task_rows:
            tasks.append([])
            rows = 0
        tasks[-1].append(piece)
        rows += piece.stop - piece.start
    try:
        return [cloudpickle.dumps(task) for task in tasks]
    except Exception as error:
        message = f"The dataset cannot be sent to executor= ({one_line(error)}). Leave that out."
        raise OptionError(message) from safe_cause(error)


def _outcome_of(future: Future[tuple[CountsBySplit, str]]) -> Outcome:
    try:
        return Outcome(*future.result())
    except Exception as error:
        return Outcome({}, f"a worker failed with {one_line(error)}")
