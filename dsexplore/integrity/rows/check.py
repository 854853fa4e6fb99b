"""The check of every row: cuts the splits into pieces, and has them scanned here, in children or on an executor."""

import dataclasses
import os
import uuid
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import cloudpickle

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError, OptionError, one_line, safe_cause
from dsexplore.base.executors import executor_of
from dsexplore.base.extensions import MEDIA
from dsexplore.base.optional import is_instance
from dsexplore.base.progress import progress
from dsexplore.base.units import MIB
from dsexplore.data.formats.arrow_values import hint_of
from dsexplore.data.formats.base import NO_LIMIT, Hint, ReadOptions
from dsexplore.data.formats.folder import medium
from dsexplore.data.layout import Layout
from dsexplore.data.measurements import Facts
from dsexplore.data.shard import Shard
from dsexplore.integrity.damage import NOT_DAMAGE
from dsexplore.integrity.files import Examined, Task, examine
from dsexplore.integrity.rows.children import INTERRUPTED, CountsBySplit, scan_in_children, scan_on_worker
from dsexplore.integrity.rows.counts import Example, RowCounts
from dsexplore.integrity.rows.scan import Inspect, Piece, decoded, scan
from dsexplore.measure.allowance import available_bytes, core_count
from dsexplore.media import audio, images
from dsexplore.storage.files import File

# Without media, so little is done before a child could start.
SMALL_BYTES = 2 * MIB
SMALL_ROWS = 20_000
LEAST_ROWS = 32  # of a piece
# Each task on an executor starts a child of its own, so they are few and not small.
EXECUTOR_TASKS = 128
TASK_ROWS = 500
UNPARSED = (codes.BAD_LINE, codes.WRONG_ENCODING)
COPIES = 6  # each child gets its own copy of data in memory, and sending it takes a few more
Advance: TypeAlias = Callable[[int], object]  # is told of the rows that have been scanned


@dataclass
class Scanned:
    """The rows of a source by split, numbered as `data[i]` has them."""

    layout: Layout
    options: ReadOptions
    wholes: dict[str | None, list[Piece]] = field(default_factory=dict)  # a piece for each shard
    split_counts: CountsBySplit = field(default_factory=dict)
    damage: list[DamagedFileError] = field(default_factory=list)  # of shards that are no files
    uncounted: int = 0  # shards
    has_damaged: bool = False  # whether any shard was left out
    failure: str = ""
    is_isolated: bool = True
    errors: dict[str | None, dict[int, str]] = field(default_factory=dict)  # each bad row, with a column at fault
    songs: dict[str, bool] = field(default_factory=dict)  # where the rows are songs: by name, whether it is left out

    @property
    def is_live(self) -> bool:
        """Whether the rows are those of an object, and not of files."""
        return self.layout.style == "live"

    @property
    def pieces(self) -> list[Piece]:
        """Those of all splits."""
        return [piece for wholes in self.wholes.values() for piece in wholes]

    @property
    def rows(self) -> int:
        """How many were reached."""
        return sum(row_counts.rows for row_counts in self.split_counts.values())

    def rows_with(self, *wanted: codes.Code) -> int:
        """How many have a fault with one of these codes."""
        places = {
            (split, row)
            for split, row_counts in self.split_counts.items()
            for fault, rows in row_counts.faults.items()
            if fault.code in wanted
            for row in rows.numbers()
        }
        return len(places)

    def locate(self, split: str | None, row: int) -> tuple[Piece, int]:
        """The shard that holds a row, and the row's place in it."""
        wholes = self.wholes[split]
        piece = wholes[bisect_right(wholes, row, key=lambda each: each.offset) - 1]
        return piece, row - piece.offset

    def unparsed(self, split: str | None) -> list[int]:
        """The rows that are lines of text which do not parse."""
        faults = self.split_counts[split].faults.items()
        return sorted(row for fault, rows in faults if fault.code in UNPARSED for row in rows.numbers())

    def expected(self, split: str | None) -> int | None:
        """How many rows a split has, unless it is a stream."""
        rows = sum(piece.stop for piece in self.wholes[split])
        return rows if rows < NO_LIMIT else None


class _Outcome(NamedTuple):
    split_counts: CountsBySplit
    failure: str = ""  # why they are not complete


class _MetMedia(BaseException):
    """Ends a scan in the kernel, where no decoder may run. The scan would take an `Exception` for its own failure."""


def check_rows(
    layout: Layout,
    splits: Sequence[str | None],
    options: ReadOptions,
    files: Mapping[str, Examined],
    left_out: set[str],
    deep: bool,
    executor: Executor | None,
) -> Scanned:
    """`files` has what is known of each file, and `left_out` those at fault. Without `deep`, nothing is decoded."""
    scanned = Scanned(layout, options)
    wholes = list[Piece]()
    for split in splits:
        wholes += _add_split(scanned, split, files, left_out, hashes=deep and len(splits) > 1)
    seekable = {piece.shard for piece in wholes if (files.get(piece.shard.path) or piece.shard.reader).can_seek}
    rows = sum(piece.stop for piece in wholes)
    with progress("Decoding" if deep else "Checking", rows if rows < NO_LIMIT else None, "row") as bar:
        if not deep or not wholes:
            outcome = _scan_here(wholes, _glance, bar.update)
        elif executor is not None:
            outcome = _scan_on(executor_of(executor), wholes, seekable, bar.update)
        else:
            outcome = _scan_small(wholes, files) or _scan_on_cores(scanned, wholes, seekable, bar.update)
    for split, row_counts in outcome.split_counts.items():
        scanned.split_counts[split].merge(row_counts)
    scanned.failure = outcome.failure
    return scanned


def _add_split(
    scanned: Scanned, split: str | None, files: Mapping[str, Examined], left_out: set[str], hashes: bool
) -> list[Piece]:
    """Number the rows of a split, shard by shard. Gives a piece for each shard that is to be scanned."""
    layout = scanned.layout
    scanned.wholes[split] = []
    scanned.split_counts[split] = RowCounts()
    if not layout.by_split[split].parts:
        return []
    hints = {name: hint for name, feature in layout.features(split).items() if (hint := hint_of(feature))}
    to_scan = []
    offset = 0
    for shard in layout.shards(split, scanned.options):
        known = files.get(shard.path)
        is_whole = shard.path not in left_out
        scanned.has_damaged |= not is_whole
        try:
            rows = _count(shard, known, is_whole)
        except DamagedFileError as error:  # so `data[i]` ends here, and the numbers go on without this shard
            if is_whole:
                scanned.damage.append(error)
            scanned.uncounted += 1
            continue
        piece = Piece(split, shard, hints, offset, 0, rows, hashes)
        if is_whole and rows:
            scanned.wholes[split].append(piece)
            to_scan.append(piece)
        elif known and _is_clip(known) and known.damage and known.damage.code not in NOT_DAMAGE:
            _add_damaged_clip(scanned, piece, known.damage)
        offset += rows
    return to_scan


def _is_clip(known: Examined) -> bool:
    """Whether it is a file of audio, which is one row."""
    return (known.reader.kind if known.reader else medium(known.file.path)) == "audio"


def _add_damaged_clip(scanned: Scanned, piece: Piece, damage: DamagedFileError) -> None:
    path = piece.shard.path
    scanned.wholes[piece.split].append(piece)
    row_counts = scanned.split_counts[piece.split]
    row_counts.fault(
        codes.UNDECODABLE, "audio", Example(piece.offset, os.path.basename(path), path, cause=damage.problem)
    )
    row_counts.rows += 1


def _count(shard: Shard, known: Examined | None, is_whole: bool) -> int:
    if known and _is_clip(known):
        return 1
    if known and is_whole:
        return known.found.rows
    if known and known.damage and known.damage.code in NOT_DAMAGE:
        raise known.damage  # counting would only fail again
    return shard.count() if shard.reader.can_count else NO_LIMIT


def _cut(wholes: list[Piece], seekable: set[Shard], size: Callable[[int], int]) -> Iterator[Piece]:
    """`size` gives the rows of a piece from those that are left."""
    left = sum(whole.stop for whole in wholes)
    for whole in wholes:
        start = 0
        while start < whole.stop:
            stop = min(whole.stop, start + size(left)) if whole.shard in seekable else whole.stop
            yield dataclasses.replace(whole, start=start, stop=stop)
            left -= stop - start
            start = stop


def _scan_here(pieces: Sequence[Piece], inspect: Inspect, advance: Advance) -> _Outcome:
    split_counts: CountsBySplit = defaultdict(RowCounts)
    try:
        for piece in pieces:
            for row_counts in scan(piece, piece.start, piece.stop, [0, 0, 0], inspect):
                split_counts[piece.split].merge(row_counts)
                advance(row_counts.rows)
    except KeyboardInterrupt:
        return _Outcome(split_counts, INTERRUPTED)
    return _Outcome(split_counts)


def _scan_small(wholes: list[Piece], files: Mapping[str, Examined]) -> _Outcome | None:
    """Little data is scanned in the kernel. None where it is too much for that, or may crash."""

    def inspect(value: Value, hint: Hint) -> Facts:
        if not isinstance(hint, str) or hint.rpartition(".")[2] in (*MEDIA, "gz") or _holds_media(value):
            raise _MetMedia
        return decoded(value, hint)

    sizes = [SMALL_BYTES if piece.shard.size_bytes is None else piece.shard.size_bytes for piece in wholes]
    if sum(sizes) >= SMALL_BYTES or sum(piece.stop for piece in wholes) > SMALL_ROWS:
        return None
    if any(piece.shard.path not in files and piece.shard.reader.runs_user_code for piece in wholes):
        return None
    try:
        return _scan_here(wholes, inspect, lambda _: None)
    except _MetMedia:
        return None


def _holds_media(value: Value) -> bool:
    if isinstance(value, bytes):
        return images.looks_like_image(value) or audio.looks_like_audio(value)
    if isinstance(value, Mapping):
        return value.keys() == {"bytes", "path"} or any(map(_holds_media, value.values()))
    if isinstance(value, list | tuple):
        return any(_holds_media(item) for item in value if not isinstance(item, int | float | str))
    return is_instance(value, "PIL.Image", "Image")


def _scan_on_cores(scanned: Scanned, wholes: list[Piece], seekable: set[Shard], advance: Advance) -> _Outcome:
    cores = core_count()
    rows = sum(piece.stop for piece in wholes)
    if scanned.layout.kind == "object":
        held = sum(piece.shard.size_bytes or 0 for piece in wholes)
        cores = max(1, min(cores, available_bytes() // max(1, COPIES * held)))
    # The pieces shrink towards the end, so that all children end together.
    least = max(LEAST_ROWS, rows // (32 * cores))
    pieces = list(_cut(wholes, seekable, lambda left: max(least, left // (2 * cores))))
    try:
        return _Outcome(*scan_in_children(pieces, min(cores, len(pieces)), advance, os.getcwd()))
    except OptionError:  # a generator, or a dataset that holds a lock or a connection
        scanned.is_isolated = False
        return _scan_here(wholes, decoded, advance)


def _scan_on(executor: Executor, wholes: list[Piece], seekable: set[Shard], advance: Advance) -> _Outcome:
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
        failure = INTERRUPTED
        for future in futures:
            future.cancel()
    return _Outcome(split_counts, failure)


def _pickled_tasks(wholes: list[Piece], seekable: set[Shard]) -> list[bytes]:
    """Each is a list of pieces: part of a long shard, or several short ones."""
    task_rows = max(TASK_ROWS, sum(piece.stop for piece in wholes) // EXECUTOR_TASKS)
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


def _outcome_of(future: Future[tuple[CountsBySplit, str]]) -> _Outcome:
    try:
        return _Outcome(*future.result())
    except Exception as error:
        return _Outcome({}, f"a worker failed with {one_line(error)}")


def _glance(value: Value, hint: Hint) -> Facts:
    """The structure of a folder's file: that it is there and starts as data does, and that audio is not cut."""
    path = value.get("path") if isinstance(value, dict) and isinstance(hint, str) and hint in MEDIA else None
    try:
        if isinstance(path, audio.Link):  # the listing has told, and a request for each file would cost
            path.opener().close()
        elif path:
            File(path, None).head()
            if medium(path) == "audio" and (damage := examine(Task(File.at(path))).damage):
                raise damage
    except DamagedFileError as error:
        code = codes.MISSING_FILE if error.code == codes.MISSING_SHARD else error.code
        return Facts("unreadable", fault=(code, error.problem))
    return Facts("other")
