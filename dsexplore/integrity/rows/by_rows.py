"""Counts rows one by one, whatever their values are."""

import math
from collections.abc import Callable, Hashable, Iterator

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.units import MIB
from dsexplore.data.formats.base import BadRow, Column, Hint, Reader, Row
from dsexplore.data.formats.folder import MetadataReader
from dsexplore.data.formats.objects import ObjectReader
from dsexplore.data.measurements import Facts, facts_of
from dsexplore.integrity.rows import senses
from dsexplore.integrity.rows.counts import FOLD, UNSEEN, Example, RowCounts, Rows
from dsexplore.integrity.rows.digests import RowDigests
from dsexplore.integrity.rows.identities import Fingerprint, fingerprint_of, identity_of, listed_file
from dsexplore.integrity.rows.pieces import Piece, file_of, key_hash, key_of

# Sound rows are remembered ever further apart: all of the first 64, then 32 for each doubling of the rows.
SOUND_BITS = 6
SOUND_BYTES = MIB  # of a larger row, only a shard's first is worth the digest
# A value that is empty more often than both is no error, and needs no fingerprint.
COMMON_ROWS = 1000
COMMON_SHARE = 0.25
JSON_TYPES = {str: "text", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}
FIELDED = ("json", "object", "hf")  # the kinds of shards whose rows can differ in their fields
Inspect = Callable[[Value, Hint], Facts]


def decoded(value: Value, hint: Hint) -> Facts:
    return facts_of(value, hint, decode=True)


def traits_of(column: str, value: Value, facts: Facts, reader: Reader) -> list[tuple[str, str, Hashable]]:
    """Each as the fields of a `Trait`. The first is the value's kind."""
    kind: str = facts.kind
    # Whether bytes pass for text, and whether a list has numbers, can be chance.
    if kind in ("text", "binary") and not isinstance(value, str):
        kind = "bytes"
    elif kind == "list":
        kind = "array"
    traits: list[tuple[str, str, Hashable]] = [("kind", column, kind)]
    for name, trait in facts.traits.items():
        traits.append((name, column, trait))
    if reader.typed_by_value:
        for path, json_type in _types(value, column):
            traits.append(("type", path, json_type))
    return traits


def _distance(number: int) -> int:
    """Between the sound rows that are remembered, around this one."""
    return 1 << max(0, number.bit_length() - SOUND_BITS)


def known_rows(start: int, stop: int, first_of_shard: int) -> Iterator[int]:
    """Those that are remembered."""
    number = start
    while number < stop:
        if number == first_of_shard or number % _distance(number) == 0:
            yield number
        number += _distance(number) - number % _distance(number)


class RowCounter:
    """Adds the rows of one piece to `row_counts`, one after another."""

    def __init__(self, piece: Piece, inspect: Inspect) -> None:
        self.row_counts = RowCounts()
        self._piece = piece
        self._inspect = inspect
        self._hints: dict[str, Hint] = {}
        self.digests = RowDigests(piece)
        # Of the row at hand.
        self._number = 0
        self._row: Row = {}
        self._line = 0
        self._place: Example | None = None  # its key and its file are sought among all its values, so only once
        self._doubts: list[tuple[str, Rows | None]] = []  # the columns that may be at fault; an empty one with its like

    def handed_in(self) -> RowCounts:
        """The counts so far. Further rows go into new ones."""
        row_counts = self.row_counts.packed()
        self.digests.hand_in(row_counts.contents)
        self.row_counts = RowCounts()
        return row_counts

    def add(self, number: int, row: Row, line: int = 0) -> None:
        """`line` is for a row that does not know its own."""
        if isinstance(row, BadRow):
            self._add_unread(number, row)
            return
        self._number = number
        self._row = row
        self._line = line
        self._place = None
        self._doubts.clear()
        reader = self._piece.shard.reader
        if not row.keys() <= self._hints.keys():
            self.learn(self._piece.shard.columns([row]))
        measured = {}
        for column, value in row.items():
            if column != reader.key_column:
                measured[column] = self._add_value(column, value, reader)
        if reader.kind in FIELDED:
            self._add_trait("fields", "", frozenset(row))
        if self._piece.is_deep:
            self._add_content(measured, reader)
        self._remember(reader, measured)
        self.row_counts.rows += 1

    def knows(self, keys: list[str]) -> bool:
        return self._hints.keys() >= set(keys)

    def learn(self, columns: list[Column]) -> None:
        for each in columns:
            self._hints[each.key] = self._piece.hints.get(each.name) or each.hint or each.inner_hint
        self.digests.learn(columns)

    def _add_value(self, column: str, value: Value, reader: Reader) -> Facts:
        is_null = reader.nan_is_null and isinstance(value, float) and math.isnan(value)
        facts = self._inspect(None if is_null else value, self._hints[column])
        if facts.fault:
            self._add_fault(column, facts.kind == "text", *facts.fault)
        if facts.kind != "unreadable" and (not facts.fault or facts.fault[0] != codes.NOT_FETCHED):
            self._add_traits(column, value, facts, reader)
        return facts

    def _add_content(self, measured: dict[str, Facts], reader: Reader) -> None:
        """Blanks all equal one another, and so are not compared."""
        is_compared = True
        for column, facts in measured.items():
            is_compared &= facts.kind != "unreadable"
            if (
                facts.found
                and facts.kind != "array"
                and (fault := senses.fault_of(column, facts.found, self._hints[column], reader))
            ):
                self.row_counts.fault(fault[0], column, self._example(column, fault[1]))
                is_compared &= fault[0] == codes.BAD_CONVERSATION
        self.digests.add(self._number, measured, is_compared)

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
        shard = self._piece.shard
        if self._place is None:
            self._place = Example(self._number, key_of(row), file_of(row, "", shard), getattr(row, "line", self._line))
        path = file_of(row, column, shard) if isinstance(row.get(column), dict) else self._place.path
        return Example(self._number, self._place.key, path, self._place.line, cause)

    def _add_fault(self, column: str, is_text: bool, code: codes.Code, cause: str) -> None:
        example = self._example(column, cause)
        if is_text:  # whose only fault is to be empty
            self._doubts.append((column, self.row_counts.fault(codes.EMPTY_VALUE, column, example, is_empty_text=True)))
        else:
            self.row_counts.fault(code, column, example)
            if code not in UNSEEN:
                self._doubts.append((column, None))

    def _add_traits(self, column: str, value: Value, facts: Facts, reader: Reader) -> None:
        kind, *others = traits_of(column, value, facts, reader)
        alike = self._add_trait(*kind, facts.doubt)
        if kind[2] in ("null", "bytes"):
            self._doubts.append((column, alike))
        for trait in others:
            self._add_trait(*trait)

    def _add_trait(self, name: str, column: str, value: Hashable, cause: str = "") -> Rows:
        rows = self.row_counts.trait(name, column, value)
        rows.add(self._number)
        if rows.count <= FOLD:
            rows.examples.append(self._example(column, cause))
        return rows

    def _remember(self, reader: Reader, measured: dict[str, Facts]) -> None:
        """What finds the row again: under the same key, or in the user's own dataset."""
        number = self._number
        if reader.kind == "tar" or isinstance(reader, MetadataReader):
            self.row_counts.key_hashes.append(key_hash(self._row["__key__"]))
        if self._doubts and reader.runs_user_code and not reader.can_seek:
            self._remember_doubtful(reader)
        is_spread = number % _distance(number) == 0
        is_small = is_spread and sum(facts.size_bytes for facts in measured.values()) <= SOUND_BYTES
        if is_small or number == self._piece.offset:
            self.remember_sound(number, self._row)

    def _remember_doubtful(self, reader: Reader) -> None:
        """The user's own stream may never give the same row again."""
        most = max(COMMON_ROWS, COMMON_SHARE * self.row_counts.rows)
        columns = [column for column, alike in self._doubts if alike is None or alike.count <= most]
        if columns and identity_of(reader) and (found := fingerprint_of(self._row, self._piece.shard, columns)):
            self.row_counts.doubtful[self._number] = found

    def remember_sound(self, number: int, row: Row) -> None:
        reader = self._piece.shard.reader
        if isinstance(reader, ObjectReader) and (path := listed_file(reader.source, number)):
            self.row_counts.sound[number] = Fingerprint(files=(("", path),))
        elif identity_of(reader) in ("files", "contents") and (found := fingerprint_of(row, self._piece.shard)):
            files = tuple((name, str(path)) for name, path in found.files)
            self.row_counts.sound[number] = found._replace(files=files)


def _types(value: Value, path: str) -> dict[tuple[str, str], None]:
    """Of a JSON value and all inside it. A null goes with any type."""
    found = {} if value is None else {(path, JSON_TYPES.get(type(value), "text")): None}
    if isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str):  # most are, and a call costs more than the rest
                found[f"{path}.{name}", "text"] = None
            else:
                found |= _types(item, f"{path}.{name}")
    elif isinstance(value, list):
        by_type = dict(zip(map(type, value), value, strict=True))
        for item in value if dict in by_type or list in by_type else by_type.values():
            found |= _types(item, f"{path}[]")
    return found
