"""Goes through some rows of a shard and counts what it finds. It is what the children of a deep check run."""

import hashlib
import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass

import numpy as np

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.blame import own_failure
from dsexplore.base.errors import DsexploreError
from dsexplore.base.units import MIB
from dsexplore.data.formats.base import BadRow, Hint, Reader, Row
from dsexplore.data.formats.folder import MetadataReader
from dsexplore.data.formats.objects import ObjectReader
from dsexplore.data.measurements import Facts, facts_of
from dsexplore.data.shard import Shard
from dsexplore.integrity.rows.counts import FOLD, UNSEEN, Example, RowCounts, Rows
from dsexplore.integrity.rows.digests import row_digest
from dsexplore.integrity.rows.identities import Fingerprint, fingerprint_of, identity_of, listed_file
from dsexplore.media.values import Unread

BLOCK_SECONDS = 0.5  # what an interrupt loses, and a crash has to repeat
KEY_COLUMNS = ("__key__", "id", "key", "uid", "file_name", "name")
KEY_CHARACTERS = 200
# Sound rows are remembered ever further apart: all of the first 64, then 32 for each doubling of the rows.
SOUND_BITS = 6
SOUND_BYTES = MIB  # of a larger row, only a shard's first is worth the digest
# A value that is empty more often than both is no error, and needs no fingerprint.
COMMON_ROWS = 1000
COMMON_SHARE = 0.25
JSON_TYPES = {str: "text", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}
# What a child is doing, in case that it dies of it: reading rows by the batch, making or decoding one row, or making
# the next row of a stream, which cannot be passed by.
READING, ON_ROW, STREAMING = range(3)
FIRST_UNCOUNTED, ROW, ACTIVITY = range(3)  # the places in what a scan tells of its progress
Inspect = Callable[[Value, Hint], Facts]


@dataclass(frozen=True)
class Piece:
    """The rows from `start` to `stop` of a shard, whose first row has the number `offset` in its split."""

    split: str | None
    shard: Shard
    hints: Mapping[str, Hint]  # from the features of a Hugging Face folder
    offset: int
    start: int
    stop: int
    hashes: bool  # whether its rows are compared with those of other splits


def decoded(value: Value, hint: Hint) -> Facts:
    return facts_of(value, hint, decode=True)


def key_of(row: Row) -> str | None:
    """What a person would call the row by."""
    for name in KEY_COLUMNS:
        if isinstance(key := row.get(name), str | int | np.integer):
            return str(key) if name == "__key__" else str(key)[:KEY_CHARACTERS]
    paths = (value.get("path") for value in row.values() if isinstance(value, dict) and "bytes" in value)
    return next((str(path) for path in paths if path), None)


def key_hash(key: str) -> int:
    return int.from_bytes(
        hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest(), "big", signed=True
    )


def file_of(row: Row, column: str, shard: Shard) -> str:
    """In a folder that is the row's own file."""
    values = [row.get(column), *row.values()] if shard.reader.kind in ("folder", "audio") else []
    return next((str(value["path"]) for value in values if isinstance(value, dict) and "path" in value), shard.path)


def scan(
    piece: Piece, start: int, stop: int, place: MutableSequence[int], inspect: Inspect = decoded
) -> Iterator[RowCounts]:
    """Counts for every half second. `place` follows the first uncounted row, the row, and the activity."""
    shard = piece.shard
    counter = _RowCounter(piece, inspect)
    due = time.monotonic() + BLOCK_SECONDS
    place[FIRST_UNCOUNTED] = start
    place[ROW] = start
    place[ACTIVITY] = READING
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
                yield counter.row_counts.packed()
                place[FIRST_UNCOUNTED] = at + 1
                counter.row_counts = RowCounts()
                due = time.monotonic() + BLOCK_SECONDS
    except DsexploreError as error:
        counter.row_counts.stops.append(str(error))
    except Exception as error:  # what the data can raise has been caught further in
        counter.row_counts.stops.append(own_failure(error))
    yield counter.row_counts.packed()


def _activity_between_rows(reader: Reader) -> int:
    if not reader.runs_user_code:
        return READING
    return ON_ROW if reader.can_seek else STREAMING


class _RowCounter:
    """Adds the rows of one piece to `row_counts`, one after another."""

    def __init__(self, piece: Piece, inspect: Inspect) -> None:
        self.row_counts = RowCounts()
        self._piece = piece
        self._inspect = inspect
        self._hints: dict[str, Hint] = {}
        # Of the row at hand.
        self._number = 0
        self._row: Row = {}
        self._doubts: list[tuple[str, Rows | None]] = []  # the columns that may be at fault; an empty one with its like

    def add(self, number: int, row: Row) -> None:
        if isinstance(row, BadRow):
            self._add_unread(number, row)
            return
        self._number = number
        self._row = row
        self._doubts.clear()
        piece = self._piece
        reader = piece.shard.reader
        if not row.keys() <= self._hints.keys():
            for each in piece.shard.columns([row]):
                self._hints[each.key] = piece.hints.get(each.name) or each.hint or each.inner_hint
        is_whole = True
        size_bytes = 0
        for column, value in row.items():
            if column == reader.key_column:
                continue
            is_null = reader.nan_is_null and isinstance(value, float) and math.isnan(value)
            facts = self._inspect(None if is_null else value, self._hints[column])
            size_bytes += facts.size_bytes
            if facts.fault:
                self._add_fault(column, facts.kind == "text", *facts.fault)
            if facts.kind == "unreadable":
                is_whole = False
            elif not facts.fault or facts.fault[0] != codes.NOT_FETCHED:
                self._add_traits(column, value, facts, reader)
        if reader.kind in ("json", "object", "hf"):
            self._add_trait("fields", "", frozenset(row))
        self._remember(reader, is_whole, size_bytes)
        self.row_counts.rows += 1

    def _add_unread(self, number: int, row: BadRow) -> None:
        error = row.error
        self.row_counts.fault(
            error.code, "", Example(number, None, error.path, 0, error.problem, error.fix, row.code_line)
        )
        if row.is_last:
            self.row_counts.stops.append(f"{error.path} is a stream, which cannot go on after row {number:,}")
        self.row_counts.rows += 1

    def _example(self, column: str, cause: str) -> Example:
        row = self._row
        path = file_of(row, column, self._piece.shard)
        return Example(self._number, key_of(row), path, getattr(row, "line", 0), cause)

    def _add_fault(self, column: str, is_text: bool, code: codes.Code, cause: str) -> None:
        example = self._example(column, cause)
        if is_text:  # whose only fault is to be empty
            self._doubts.append((column, self.row_counts.fault(codes.EMPTY_VALUE, column, example, is_empty_text=True)))
        else:
            self.row_counts.fault(code, column, example)
            if code not in UNSEEN:
                self._doubts.append((column, None))

    def _add_traits(self, column: str, value: Value, facts: Facts, reader: Reader) -> None:
        kind: str = facts.kind
        # Whether bytes pass for text, and whether a list has numbers, can be chance.
        if kind in ("text", "binary") and not isinstance(value, str):
            kind = "bytes"
        elif kind == "list":
            kind = "array"
        alike = self._add_trait("kind", column, kind, facts.doubt)
        if kind in ("null", "bytes"):
            self._doubts.append((column, alike))
        for name, trait in facts.traits.items():
            self._add_trait(name, column, trait)
        if reader.typed_by_value:
            for path, json_type in _types(value, column):
                self._add_trait("type", path, json_type)

    def _add_trait(self, name: str, column: str, value: Hashable, cause: str = "") -> Rows:
        rows = self.row_counts.trait(name, column, value)
        rows.add(self._number)
        if rows.count <= FOLD:
            rows.examples.append(self._example(column, cause))
        return rows

    def _remember(self, reader: Reader, is_whole: bool, size_bytes: int) -> None:
        """What finds the row again: in another split, under the same key, or in the user's own dataset."""
        number = self._number
        if self._piece.hashes and is_whole and (digest := row_digest(self._row, reader)) is not None:
            self.row_counts.hashes.extend((number, digest))
        if reader.kind == "tar" or isinstance(reader, MetadataReader):
            self.row_counts.key_hashes.append(key_hash(self._row["__key__"]))
        if self._doubts and reader.runs_user_code and not reader.can_seek:
            self._remember_doubtful(reader)
        is_spread = number % (1 << max(0, number.bit_length() - SOUND_BITS)) == 0 and size_bytes <= SOUND_BYTES
        if is_spread or number == self._piece.offset:
            self._remember_sound(reader)

    def _remember_doubtful(self, reader: Reader) -> None:
        """The user's own stream may never give the same row again."""
        most = max(COMMON_ROWS, COMMON_SHARE * self.row_counts.rows)
        columns = [column for column, alike in self._doubts if alike is None or alike.count <= most]
        if columns and identity_of(reader) and (found := fingerprint_of(self._row, self._piece.shard, columns)):
            self.row_counts.doubtful[self._number] = found

    def _remember_sound(self, reader: Reader) -> None:
        if isinstance(reader, ObjectReader) and (path := listed_file(reader.source, self._number)):
            self.row_counts.sound[self._number] = Fingerprint(files=(("", path),))
        elif identity_of(reader) in ("files", "contents") and (found := fingerprint_of(self._row, self._piece.shard)):
            files = tuple((name, str(path)) for name, path in found.files)
            self.row_counts.sound[self._number] = found._replace(files=files)


def _types(value: Value, path: str) -> dict[tuple[str, str], None]:
    """Of a JSON value and all inside it. A null goes with any type."""
    found = {} if value is None else {(path, JSON_TYPES.get(type(value), "text")): None}
    if isinstance(value, dict):
        for name, item in value.items():
            found |= _types(item, f"{path}.{name}")
    elif isinstance(value, list):
        by_type = dict(zip(map(type, value), value, strict=True))
        for item in value if dict in by_type or list in by_type else by_type.values():
            found |= _types(item, f"{path}[]")
    return found
