"""Goes through some rows of a shard and tallies them. It is what the children of a deep check run."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import DsexploreError
from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.data.formats.base import BadRow, Reader, Row
from dsexplore.data.formats.folder import MetadataReader
from dsexplore.data.formats.objects import ObjectReader
from dsexplore.data.measurements import Facts, facts_of
from dsexplore.data.shard import Shard
from dsexplore.integrity.rows.counts import FOLD, Example, Rows, Tally
from dsexplore.integrity.rows.identities import Mark, identity_of, listed_file, mark_of
from dsexplore.media.audio import Link
from dsexplore.media.values import Unread, untensored

BLOCK_SECONDS = 0.5  # what an interrupt loses, and a crash has to repeat
KEY_COLUMNS = ("__key__", "id", "key", "uid", "file_name", "name")
KEY_CHARACTERS = 200
# Sound rows are remembered ever further apart: all of the first 64, then 32 for each doubling of the rows.
SOUND_BITS, SOUND_BYTES = 6, MIB  # of a larger row, only a shard's first is worth the digest
COMMON_ROWS, COMMON_SHARE = 1000, 0.25  # a value that is empty more often than both is no error, and needs no mark
JSON_TYPES = {str: "text", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}
# What a child is doing, in case that it dies of it: reading rows by the batch, making or decoding one row, or making
# the next row of a stream, which cannot be passed by.
READING, ON_ROW, STREAMING = range(3)
Inspect = Callable[[Any, str], Facts]


@dataclass(frozen=True)
class Piece:
    """The rows from `start` to `stop` of a shard, whose first row has the number `offset` in its split."""

    split: str | None
    shard: Shard
    hints: Mapping[str, str]  # from the features of a Hugging Face folder
    offset: int
    start: int
    stop: int
    hashes: bool


def decoded(value: Any, hint: str) -> Facts:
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
) -> Iterator[Tally]:
    """A tally for every half second. `place` follows the first row that is in none yet, the row, and the activity."""
    shard = piece.shard
    tally = Tally()
    due = time.monotonic() + BLOCK_SECONDS
    place[0] = start
    place[1] = start
    place[2] = READING
    try:
        reader, hints = shard.reader, dict[str, str]()
        between = READING if not reader.runs_user_code else ON_ROW if reader.can_seek else STREAMING
        place[2] = between
        for at, row in enumerate(shard.rows(start, stop, preview=True), start):
            place[2] = ON_ROW
            if any(isinstance(value, Unread) and not value.failed for value in row.values()):
                row = next(shard.rows(at, at + 1))
            if not row.keys() <= hints.keys():
                hints |= {each.key: piece.hints.get(each.name, each.hint) for each in shard.columns([row])}
            _tally_row(tally, piece, reader, piece.offset + at, row, hints, inspect)
            place[1] = at + 1
            place[2] = between
            if time.monotonic() > due:
                yield tally.packed()
                place[0], tally, due = at + 1, Tally(), time.monotonic() + BLOCK_SECONDS
    except DsexploreError as error:
        tally.stops.append(str(error))
    yield tally.packed()


def _tally_row(
    tally: Tally, piece: Piece, reader: Reader, number: int, row: Row, hints: dict[str, str], inspect: Inspect
) -> None:
    def example(column: str, cause: str = "", fix: str = "") -> Example:
        return Example(number, key_of(row), file_of(row, column, piece.shard), getattr(row, "line", 0), cause, fix)

    def note(name: str, column: str, value: Any, cause: str = "") -> Rows:
        rows = tally.trait(name, column, value)
        rows.add(number)
        if rows.count <= FOLD:
            rows.examples.append(example(column, cause))
        return rows

    if isinstance(row, BadRow):
        error = row.error
        tally.fault(error.code, "", Example(number, None, error.path, 0, error.problem, error.fix, row.code_line))
        tally.stops += [f"{error.path} is a stream, which cannot go on after row {number:,}"] * row.is_last
        tally.rows += 1
        return
    is_whole = True
    size_bytes = 0
    doubts: list[tuple[str, Rows | None]] = []  # the columns that may be at fault; an empty one with its fellows
    for column, value in row.items():
        if column == reader.key_column:
            continue
        facts = inspect(value, hints[column])
        size_bytes += facts.size_bytes
        if facts.fault:
            code = "empty-text" if facts.kind == "text" else facts.fault[0]
            fellows = tally.fault(code, column, example(column, *facts.fault[1:]))
            doubts.append((column, fellows if facts.kind == "text" else None))
        if facts.kind == codes.UNREADABLE:
            is_whole = False
            continue
        # Whether bytes pass for text, and whether a list has numbers, can be chance.
        is_bytes = facts.kind in ("text", "binary") and not isinstance(value, str)
        kind = "bytes" if is_bytes else "array" if facts.kind == "list" else facts.kind
        fellows = note("kind", column, kind, facts.doubt)
        if kind in ("null", "bytes"):
            doubts.append((column, fellows))
        for name, trait in facts.traits.items():
            note(name, column, trait)
        if reader.typed_by_value:
            for path, kind in _types(value, column):
                note("type", path, kind)
    if reader.kind in ("json", "object", "hf"):
        note("fields", "", frozenset(row))
    if piece.hashes and is_whole and (digest := _digest(row, reader)) is not None:
        tally.hashes.extend((number, digest))
    if reader.kind == "tar" or isinstance(reader, MetadataReader):
        tally.key_hashes.append(key_hash(row["__key__"]))
    if doubts and reader.runs_user_code and not reader.can_seek:
        _mark_doubtful(tally, piece, number, row, doubts)
    is_spread = number % (1 << max(0, number.bit_length() - SOUND_BITS)) == 0 and size_bytes <= SOUND_BYTES
    if is_spread or number == piece.offset:
        _mark_sound(tally, piece, number, row)
    tally.rows += 1


def _mark_doubtful(tally: Tally, piece: Piece, number: int, row: Row, doubts: list[tuple[str, Rows | None]]) -> None:
    """The user's own stream may never give the same row again."""
    most = max(COMMON_ROWS, COMMON_SHARE * tally.rows)
    columns = [column for column, fellows in doubts if fellows is None or fellows.count <= most]
    if columns and identity_of(piece.shard.reader) and (mark := mark_of(row, piece.shard, columns)):
        tally.marks[number] = mark


def _mark_sound(tally: Tally, piece: Piece, number: int, row: Row) -> None:
    reader = piece.shard.reader
    if isinstance(reader, ObjectReader) and (path := listed_file(reader._source, number)):
        tally.sound[number] = Mark(files=(("", path),))
    elif identity_of(reader) in ("files", "contents") and (mark := mark_of(row, piece.shard)):
        tally.sound[number] = mark._replace(files=tuple((name, str(path)) for name, path in mark.files))


def _types(value: Any, path: str) -> dict[tuple[str, str], None]:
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


def _digest(row: Row, reader: Reader) -> int | None:
    """Of a row's content, whatever its key. In a folder the content is the files."""
    values = {key: value for key, value in row.items() if key != reader.key_column}
    if reader.kind in ("folder", "audio"):
        values = {key: value for key, value in values.items() if isinstance(value, dict) and "path" in value}
    digest = hashlib.sha256()
    _feed(digest, values)
    return int.from_bytes(digest.digest()[:8], "big", signed=True) if values else None


def _feed(digest: Any, value: Any) -> None:
    value = untensored(value)
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        path = value["path"]
        value = value["bytes"] or value["path"]
        if value is path and (isinstance(path, Link) or (path and os.path.isfile(path))):
            with path.opener() if isinstance(path, Link) else open(path, "rb") as stream:
                value = stream.read()
    if is_instance(value, "PIL.Image", "Image"):
        value = np.asarray(value)
    # A reader gives a list of numbers as an array or not by what lies beside it.
    if isinstance(value, np.ndarray) and (value.size < 10_000 or value.dtype.hasobject):
        value = value.tolist()
    if isinstance(value, np.ndarray):
        digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
    elif isinstance(value, bytes):
        digest.update(b"%d:%b" % (len(value), value))
    elif isinstance(value, Mapping):
        _feed(digest, [(str(key), value[key]) for key in sorted(value, key=str)])
    elif isinstance(value, list | tuple) and not all(type(item) in (int, float, str) for item in value):
        digest.update(b"[%d" % len(value))
        for item in value:
            _feed(digest, item)
    else:
        digest.update(ascii(value.item() if isinstance(value, np.generic) else value).encode() + b",")
