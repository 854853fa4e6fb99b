"""The check of every row: cuts the splits into pieces, and has them scanned here, in children or on an executor."""

import dataclasses
import os
import uuid
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError, one_line, safe_cause
from dsexplore.base.optional import is_instance
from dsexplore.base.progress import progress
from dsexplore.base.units import MIB
from dsexplore.data.formats.arrow_values import with_feature
from dsexplore.data.formats.base import NO_LIMIT, Column, ReadOptions
from dsexplore.data.formats.folder import medium
from dsexplore.data.layout import Layout
from dsexplore.data.measurements import Facts
from dsexplore.data.shard import Shard
from dsexplore.integrity.damage import NOT_DAMAGE
from dsexplore.integrity.files import Examined, Task, examine, executor_of
from dsexplore.integrity.rows.children import INTERRUPTED, Tallies, scan_in_children, scan_on_worker
from dsexplore.integrity.rows.counts import Example, Tally
from dsexplore.integrity.rows.scan import Inspect, Piece, decoded, scan
from dsexplore.measure.allowance import available_bytes, core_count
from dsexplore.media import audio, images
from dsexplore.media.values import MEDIA
from dsexplore.storage.files import File

SMALL_BYTES, SMALL_ROWS = 2 * MIB, 20_000  # without media, so little is done before a child could start
LEAST_ROWS = 32  # of a piece
EXECUTOR_TASKS, TASK_ROWS = 128, 500  # each starts a child of its own
UNPARSED = (codes.BAD_LINE, codes.WRONG_ENCODING)
COPIES = 6  # each child gets its own copy of data in memory, and sending it takes a few more


@dataclass
class Scanned:
    """The rows of a source by split, numbered as `data[i]` has them."""

    layout: Layout
    options: ReadOptions
    wholes: dict[str | None, list[Piece]] = field(default_factory=dict)  # a piece for each shard
    tallies: Tallies = field(default_factory=dict)
    damage: list[DamagedFileError] = field(default_factory=list)  # of shards that are no files
    uncounted: int = 0  # shards
    has_damaged: bool = False  # whether any shard was left out
    failure: str = ""
    is_isolated: bool = True
    errors: dict[str | None, dict[int, str]] = field(default_factory=dict)  # each bad row, with a column at fault

    @property
    def is_live(self) -> bool:
        """Whether the rows are those of an object, and not of files."""
        return self.layout.style == "live"

    def locate(self, split: str | None, row: int) -> tuple[Piece, int]:
        """The shard that holds a row, and the row's place in it."""
        wholes = self.wholes[split]
        piece = wholes[bisect_right(wholes, row, key=lambda each: each.offset) - 1]
        return piece, row - piece.offset

    def unparsed(self, split: str | None) -> list[int]:
        """The rows that are lines of text which do not parse."""
        faults = self.tallies[split].faults.items()
        return sorted(row for topic, rows in faults if topic.name in UNPARSED for row in rows.numbers())

    def expected(self, split: str | None) -> int | None:
        """How many rows a split has, unless it is a stream."""
        rows = sum(piece.stop for piece in self.wholes[split])
        return rows if rows < NO_LIMIT else None


class _MetMedia(Exception):
    """Ends a scan in the kernel, where no decoder may run."""


def check_rows(
    layout: Layout,
    splits: Sequence[str | None],
    options: ReadOptions,
    files: Mapping[str, Examined],
    left_out: set[str],
    deep: bool,
    executor: Any,
) -> Scanned:
    """`files` has what is known of each file, and `left_out` those at fault. Without `deep`, nothing is decoded."""
    scanned = Scanned(layout, options)
    seekable = set[Shard]()
    wholes = list[Piece]()
    for split in splits:
        scanned.wholes[split] = []
        scanned.tallies[split] = Tally()
        offset = 0
        hints = {name: hint for name, each in layout.features(split).items() if (hint := _hint(name, each))}
        for shard in layout.shards(split, options) if layout.by_split[split].parts else []:
            known = files.get(shard.path)
            is_whole = shard.path not in left_out
            scanned.has_damaged |= not is_whole
            is_clip = known is not None and (known.reader.kind if known.reader else medium(shard.path)) == "audio"
            try:
                rows = 1 if is_clip else known.found.rows if known and is_whole else _count(shard, known)
            except DamagedFileError as error:  # so `data[i]` ends here, and the numbers go on without this shard
                scanned.damage += [error] * is_whole
                scanned.uncounted += 1
                continue
            piece = Piece(split, shard, hints, offset, 0, rows, deep and len(splits) > 1)
            if is_whole and rows:
                scanned.wholes[split].append(piece)
                wholes.append(piece)
                seekable |= {shard} if (known or shard.reader).can_seek else set()
            elif is_clip and known and known.damage and known.damage.code not in NOT_DAMAGE:  # the file is the row
                scanned.wholes[split].append(piece)
                example = Example(offset, os.path.basename(shard.path), shard.path, 0, known.damage.problem)
                scanned.tallies[split].fault(codes.UNDECODABLE, "audio", example)
                scanned.tallies[split].rows += 1
            offset += rows
    rows = sum(piece.stop for piece in wholes)
    with progress("Decoding" if deep else "Checking", rows if rows < NO_LIMIT else None, "row") as bar:
        if not deep or not wholes:
            found = _scan_here(wholes, _glance, bar.update)
        elif executor is not None:
            size = max(TASK_ROWS, rows // EXECUTOR_TASKS)
            found = _scan_on(executor_of(executor), list(_cut(wholes, seekable, lambda _: size)), size, bar.update)
        else:
            found = _scan_small(wholes, files) or _scan_on_cores(scanned, wholes, seekable, bar.update)
    for split, tally in found[0].items():
        scanned.tallies[split].merge(tally)
    scanned.failure = found[1]
    return scanned


def _hint(name: str, feature: Any) -> str:
    return with_feature(Column(name, name), feature).hint


def _count(shard: Shard, known: Examined | None) -> int:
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
            start, left = stop, left - (stop - start)


def _scan_here(pieces: Sequence[Piece], inspect: Inspect, advance: Callable[[int], Any]) -> tuple[Tallies, str]:
    tallies: Tallies = defaultdict(Tally)
    try:
        for piece in pieces:
            for tally in scan(piece, piece.start, piece.stop, [0, 0, 0], inspect):
                tallies[piece.split].merge(tally)
                advance(tally.rows)
    except KeyboardInterrupt:
        return tallies, INTERRUPTED
    return tallies, ""


def _scan_small(wholes: list[Piece], files: Mapping[str, Examined]) -> tuple[Tallies, str] | None:
    def inspect(value: Any, hint: str) -> Facts:
        if hint.rpartition(".")[2] in (*MEDIA, "gz") or _holds_media(value):
            raise _MetMedia
        return decoded(value, hint)

    sizes = [SMALL_BYTES if piece.shard.size_bytes is None else piece.shard.size_bytes for piece in wholes]
    if sum(sizes) >= SMALL_BYTES or sum(piece.stop for piece in wholes) > SMALL_ROWS:
        return None
    if any(piece.shard.path not in files and piece.shard.reader.runs_user_code for piece in wholes):
        return None
    try:
        return _scan_here(wholes, inspect, bool)
    except _MetMedia:
        return None


def _holds_media(value: Any) -> bool:
    if isinstance(value, bytes):
        return images.looks_like_image(value) or audio.looks_like_audio(value)
    if isinstance(value, Mapping):
        return value.keys() == {"bytes", "path"} or any(map(_holds_media, value.values()))
    if isinstance(value, list | tuple):
        return any(_holds_media(item) for item in value if not isinstance(item, int | float | str))
    return is_instance(value, "PIL.Image", "Image")


def _scan_on_cores(
    scanned: Scanned, wholes: list[Piece], seekable: set[Shard], advance: Callable[[int], Any]
) -> tuple[Tallies, str]:
    cores = core_count()
    rows = sum(piece.stop for piece in wholes)
    if scanned.layout.kind == "object":
        held = sum(piece.shard.size_bytes or 0 for piece in wholes)
        cores = max(1, min(cores, available_bytes() // max(1, COPIES * held)))
    # The pieces shrink towards the end, so that all children end together.
    least = max(LEAST_ROWS, rows // (32 * cores))
    pieces = list(_cut(wholes, seekable, lambda left: max(least, left // (2 * cores))))
    try:
        return scan_in_children(pieces, min(cores, len(pieces)), advance, os.getcwd())
    except OptionError:  # a generator, or a dataset that holds a lock or a connection
        scanned.is_isolated = False
        return _scan_here(wholes, decoded, advance)


def _scan_on(executor: Any, pieces: list[Piece], size: int, advance: Callable[[int], Any]) -> tuple[Tallies, str]:
    bundles = list[list[Piece]]()
    rows = size
    for piece in pieces:
        if rows >= size:
            bundles = [*bundles, []]
            rows = 0
        bundles[-1].append(piece)
        rows += piece.stop - piece.start
    try:
        sent = [cloudpickle.dumps(bundle) for bundle in bundles]
    except Exception as error:
        raise OptionError(
            f"The dataset cannot be sent to executor= ({one_line(error)}). Leave that out."
        ) from safe_cause(error)
    tallies: Tallies = defaultdict(Tally)
    futures = list[Any]()
    failure = ""
    call = uuid.uuid4().hex
    try:
        try:
            futures += (executor.submit(scan_on_worker, bundle, os.getcwd(), call) for bundle in sent)
        except RuntimeError as error:
            failure = f"the executor failed with {one_line(error)}"
        for future in as_completed(futures):
            try:
                found, stopped = future.result()
            except Exception as error:
                found, stopped = {}, f"a worker failed with {one_line(error)}"
            failure = failure or stopped
            for split, tally in found.items():
                tallies[split].merge(tally)
                advance(tally.rows)
    except KeyboardInterrupt:
        failure = INTERRUPTED
        for future in futures:
            future.cancel()
    return tallies, failure


def _glance(value: Any, hint: str) -> Facts:
    """The structure of a folder's file: that it is there and starts as data does, and that audio is not cut."""
    path = value.get("path") if isinstance(value, dict) and hint in MEDIA else None
    try:
        if isinstance(path, audio.Link):  # the listing has told, and a request for each file would cost
            path.opener().close()
        elif path:
            File(path, None).head()
            if medium(path) == "audio" and (damage := examine(Task(File.at(path))).damage):
                raise damage
    except DamagedFileError as error:
        code = codes.MISSING_FILE if error.code == codes.MISSING_SHARD else error.code
        return Facts(codes.UNREADABLE, fault=(code, error.problem))
    return Facts("other")
