"""The check of every row: numbers the rows of each split, and has them scanned."""

import dataclasses
import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError, DsexploreError
from dsexplore.base.extensions import MEDIA
from dsexplore.base.progress import progress
from dsexplore.data.formats.arrow_values import hint_of
from dsexplore.data.formats.base import NO_LIMIT, Hint, ReadOptions, Row
from dsexplore.data.formats.folder import medium
from dsexplore.data.layout import Layout
from dsexplore.data.measurements import Facts
from dsexplore.data.shard import Shard
from dsexplore.integrity.damage import NOT_DAMAGE
from dsexplore.integrity.files import Examined, Task, examine
from dsexplore.integrity.rows.by_columns import is_plain
from dsexplore.integrity.rows.children import CountsBySplit
from dsexplore.integrity.rows.counts import Example, RowCounts
from dsexplore.integrity.rows.pieces import Piece
from dsexplore.integrity.rows.scheduling import scan_deeply, scan_here
from dsexplore.media import audio
from dsexplore.storage.files import File

UNPARSED = (codes.BAD_LINE, codes.WRONG_ENCODING)


@dataclass
class Scanned:
    """The rows of a source by split, numbered as `data[i]` has them."""

    layout: Layout
    options: ReadOptions
    wholes: dict[str | None, list[Piece]] = field(default_factory=dict)  # a piece for each shard
    starts: dict[str | None, list[int]] = field(default_factory=dict)  # the first row of each shard, whole or not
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

    def read_again(self, split: str | None, numbers: Iterable[int]) -> dict[int, Row]:
        """Previews of these rows, as far as they can be had without running the user's code."""
        rows: dict[int, Row] = {}
        for offset, group in groupby(sorted(numbers), lambda row: self.locate(split, row)[0].offset):
            shard = self.locate(split, offset)[0].shard
            wanted = list(group)
            with suppress(DsexploreError):
                if not shard.reader.runs_user_code:
                    rows.update(zip(wanted, shard.take([row - offset for row in wanted]), strict=False))
        return rows

    def unparsed(self, split: str | None) -> list[int]:
        """The rows that are lines of text which do not parse."""
        faults = self.split_counts[split].faults.items()
        return sorted(row for fault, rows in faults if fault.code in UNPARSED for row in rows.numbers())

    def expected(self, split: str | None) -> int | None:
        """How many rows a split has, unless it is a stream."""
        rows = sum(piece.stop for piece in self.wholes[split])
        return rows if rows < NO_LIMIT else None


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
        wholes += _add_split(scanned, split, files, left_out, deep, has_others=len(splits) > 1)
    rows = sum(piece.stop for piece in wholes)
    with progress("Decoding" if deep else "Checking", rows if rows < NO_LIMIT else None, "row") as bar:
        if deep and wholes:
            outcomes = scan_deeply(wholes, files, layout.kind == "object", executor, bar.update)
        else:
            outcomes = [scan_here(wholes, _glance, bar.update)]
    for outcome in outcomes:
        for split, row_counts in outcome.split_counts.items():
            scanned.split_counts[split].merge(row_counts)
        scanned.failure = outcome.failure
        scanned.is_isolated = outcome.is_isolated
    return scanned


def _add_split(
    scanned: Scanned, split: str | None, files: Mapping[str, Examined], left_out: set[str], deep: bool, has_others: bool
) -> list[Piece]:
    """Number the rows of a split, shard by shard. Gives a piece for each shard that is to be scanned."""
    layout = scanned.layout
    scanned.wholes[split] = []
    scanned.starts[split] = []
    scanned.split_counts[split] = RowCounts()
    if not layout.by_split[split].parts:
        return []
    hints = {name: hint for name, feature in layout.features(split).items() if (hint := hint_of(feature))}
    to_scan = []
    offset = 0
    for shard in layout.shards(split, scanned.options):
        scanned.starts[split].append(offset)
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
        piece = Piece(split, shard, hints, offset, 0, rows, deep, has_others)
        if is_whole and rows:
            scanned.wholes[split].append(piece)
            to_scan.append(piece)
        elif known and _is_clip(known) and known.damage and known.damage.code not in NOT_DAMAGE:
            _add_damaged_clip(scanned, piece, known.damage)
        offset += rows
    if deep and to_scan and is_plain(to_scan[0].shard):
        return [dataclasses.replace(piece, is_plain=True) for piece in to_scan]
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
