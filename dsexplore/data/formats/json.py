"""JSON Lines, JSON arrays, and a list of rows inside a JSON document."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Literal, TypeAlias

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError, OptionError, one_line
from dsexplore.base.limits import MAX_DEPTH, MAX_DOCUMENT_BYTES, is_too_deep, over_limit, too_deep
from dsexplore.base.spelling import option
from dsexplore.base.units import KIB, format_bytes, listed
from dsexplore.data.formats import is_named, may_be_text
from dsexplore.data.formats.base import Column, Keys, Row, columns_in
from dsexplore.data.formats.json_tables import Orient, is_nested, orient_of, rows_of
from dsexplore.data.formats.text import (
    NOT_TEXT,
    SCHEMA_CHARACTERS,
    SCHEMA_ROWS,
    Mark,
    Text,
    TextReader,
    opening_text,
    or_skip,
)
from dsexplore.storage.compression import extension
from dsexplore.storage.files import File

if TYPE_CHECKING:
    from dsexplore.data.formats.text_blocks import Parser

PIECE_CHARACTERS = 64 * KIB
LOOKAHEAD = 32  # a value that ends this near to the end of a piece may go on in the next: "1" of "1.5"
SPACE = re.compile(r"[ \t\r\n\ufeff]*")
BLANK = " \t\r\n\ufeff"
STARTS = re.compile(r'\s*(\[\s*)?\{\s*"')
DECODER = json.JSONDecoder()
# How the rows stand in a file. `values` are objects of several lines each, as jq writes them.
Form: TypeAlias = Literal["lines", "array", "values", "document"]


class _Values:
    """Parses one value after another, with only the present one in memory."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._file = text.file
        self._buffer = ""
        self._at = 0
        self._ended = False

    def _more(self) -> None:
        rest = self._buffer[self._at :]
        if len(rest) >= MAX_DOCUMENT_BYTES:
            problem = f"has one JSON value over the limit of {format_bytes(MAX_DOCUMENT_BYTES)}"
            raise over_limit(self._file.path, problem, "Write its rows as JSON Lines, or as one array.")
        piece = self._text.read(max(PIECE_CHARACTERS, min(3 * len(rest), MAX_DOCUMENT_BYTES - len(rest))))
        self._buffer = rest + piece
        self._at = 0
        self._ended = not piece
        if ("\0" in piece or not piece.isascii()) and (found := NOT_TEXT.search(self._buffer)):
            raise self._text.not_text(self._buffer[found.start() :], self._line_at(found.start()))

    def _line_at(self, place: int) -> int:
        return self._text.line + self._buffer.count("\n", self._at, place) + 1

    def go_to(self, place: int | None = None) -> None:
        """Move on to a place, or by one character."""
        place = self._at + 1 if place is None else place
        self._text.line = self._line_at(place) - 1
        self._at = place
        self._text.held = len(self._buffer) - place

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while True:
            self.go_to(next(SPACE.finditer(self._buffer, self._at)).end())
            if self._at < len(self._buffer) or self._ended:
                return self._buffer[self._at : self._at + 1]
            self._more()

    def value(self) -> tuple[int, Value]:
        """The next value, after its line."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
                if self._ended or end + LOOKAHEAD < len(self._buffer):
                    line = self._text.line + 1
                    self.go_to(end)
                    return line, value
            except RecursionError:
                raise too_deep(self._file.path, f", on line {self._text.line + 1:,}") from None
            except json.JSONDecodeError as error:
                # json has no type or code for a string that the buffer ends in, only this text.
                is_open = error.msg.startswith("Unterminated") or error.pos + LOOKAHEAD > len(self._buffer)
                if self._ended or not is_open:
                    is_cut = is_open and not self._buffer[error.pos :].rstrip().endswith(("]", "}"))
                    raise self.broken(error.msg, error.pos, is_cut) from None
            self._more()

    def broken(self, cause: str, place: int | None = None, is_cut: bool = False) -> DamagedFileError:
        file = self._file
        line = self._line_at(self._at if place is None else place)
        if is_cut:
            problem = f"is cut short, on line {line:,}"
            return DamagedFileError(file.path, problem, code=codes.TRUNCATED, offset=file.size_bytes)
        problem = f"is not valid JSON on line {line:,} ({cause.removesuffix(' at')})"
        return DamagedFileError(file.path, problem, "Mend that line; nothing after it can be read.", codes.BAD_LINE)


class JsonReader(TextReader[Value]):
    kind = "json"
    takes_key = True

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        return is_named("json", file, head) or (may_be_text(file) and bool(STARTS.match(opening_text(file, head))))

    @cached_property
    def form(self) -> Form:
        with self._open(Mark()) as text:
            start = text.read(SCHEMA_CHARACTERS).lstrip(BLANK)
        if not start:
            return "lines"
        first, *rest = [line for line in re.split(r"[\r\n]+", start, maxsplit=64) if line.strip(BLANK)]
        second = rest[0] if rest else ""
        if NOT_TEXT.search(first):
            raise text.not_text(first, 1)
        if first.startswith("["):
            is_list_a_line = first.rstrip().endswith("]") and second.startswith("[")
            return "lines" if is_list_a_line else "array"
        is_named_lines = extension(self.file.path) in (".jsonl", ".ndjson")
        if first.strip() != "{" and (is_named_lines or second.startswith("{")):
            return "lines"
        if not self._read_document(may_be_one=not is_named_lines):
            return "values" if second else "lines"
        return "document"

    def _read_document(self, may_be_one: bool) -> bool:
        """Parse the first value, and keep it if it is the whole file."""
        with self._open(Mark()) as text:
            values = _Values(text)
            _, value = values.value()
            if values.peek() or not may_be_one:
                return False
        self.document = value
        return True

    @property
    def skipped_as(self) -> str:  # type: ignore[override]
        return "json" if self.form == "lines" else "stream"

    @property
    def is_document(self) -> bool:
        """Whether the file is one object, as settings and statistics are."""
        return self.form == "document"

    @cached_property
    def orient(self) -> Orient | None:
        """How a document is a table, unless it is none or `key` picks the rows."""
        if self.options.key is not None or not isinstance(self.document, dict):
            return None
        if self.options.orient and is_nested(self.document):
            return self.options.orient
        orient = orient_of(self.document)
        if orient == "unknown":
            problem = (
                f"is one JSON object of objects, whose names may be of rows or columns: {listed(self.document, 3)}"
            )
            fix = (
                f"Pass {option('orient', 'index')} if they name rows, {option('orient', 'columns')} if they name "
                f"columns, or {option('key', '/')} for the object as one row."
            )
            raise DamagedFileError(self.file.path, problem, fix, codes.AMBIGUOUS)
        return orient

    @cached_property
    def listed(self) -> list[Value]:
        """The rows of a document."""
        document = self.document
        key = self.options.key
        if self.orient:
            return rows_of(document, self.orient)
        if key == "/":
            return [document]
        fields = document if isinstance(document, dict) else {}
        lists = [name for name, value in fields.items() if isinstance(value, list) and value]
        if key is not None:
            if key not in lists:
                choices = listed([*lists, "/"])
                raise OptionError(f"{self.file.path} has no list {key!r}. Pass {option('key')} one of: {choices}.")
            return fields[key]
        if tables := [name for name in lists if isinstance(fields[name][0], dict | list)]:
            problem = f"is one JSON object, with lists of rows inside: {listed(tables)}"
            fix = f"Pass {option('key', tables[0])} for those rows, or {option('key', '/')} for the object as one row."
            raise DamagedFileError(self.file.path, problem, fix, codes.AMBIGUOUS)
        return [document]

    def _first_mark(self) -> Mark:
        if self.form != "document" and self.options.key not in (None, "/"):
            raise OptionError(
                f"{option('key')} picks a list in one JSON object, which {self.file.path} is not. Leave it out."
            )
        return Mark()

    def _split(self, text: Text) -> Iterator[tuple[int, Value]]:
        if self.form == "lines":
            yield from ((text.line, line) for line in text if line.strip(BLANK))
        elif self.form == "document":
            yield from ((0, value) for value in self.listed)
        elif self.form == "values":
            values = _Values(text)
            while values.peek():
                yield values.value()
        else:
            yield from self._items(text)

    def _items(self, text: Text) -> Iterator[tuple[int, Value]]:
        before = "," if text.characters else "["
        values = _Values(text)
        while (found := values.peek()) == before:
            values.go_to()
            if values.peek() != "]":
                yield values.value()
            before = ","
        if found != "]":
            raise values.broken("Expecting ',' delimiter", is_cut=not found)
        values.go_to()
        if values.peek():
            raise values.broken("Extra data after the array")

    def _parse(self, record: Value, line: int) -> Row:
        may_be_deep = True
        if self.form == "lines":
            may_be_deep = record.count("[") + record.count("{") > MAX_DEPTH
            try:
                record = json.loads(record.lstrip("\ufeff").rstrip("\r\n"))
            except RecursionError:
                raise self._too_deep(line) from None
            except ValueError as error:
                raise self._invalid(line, error) from None
        if may_be_deep and is_too_deep(record):
            raise self._too_deep(line)
        return record if isinstance(record, dict) else {"value": record}

    def _block_parser(self, keys: Keys) -> "Parser | None":
        from dsexplore.data.formats.json_arrays import JsonBlocks

        return JsonBlocks(keys) if self.form == "lines" else None

    def _too_deep(self, line: int) -> DamagedFileError:
        """The rows of a document have no line."""
        return too_deep(self.file.path, f", on line {line:,}" if line else "")

    def _invalid(self, line: int, error: ValueError) -> DamagedFileError:
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
        else:
            cause = one_line(error)
        problem = f"is not valid JSON on line {line:,} ({cause})"
        return DamagedFileError(self.file.path, problem, f"Mend the line, {or_skip()}.", codes.BAD_LINE)

    def columns(self) -> list[Column]:
        rows = []
        size = 0
        with suppress(DamagedFileError):  # damage is reported when the rows reach it
            for _, line, record in islice(self.records(0), SCHEMA_ROWS):
                rows.append(self._row(record, line))
                size += len(str(record))
                if size > SCHEMA_CHARACTERS:
                    break
        return self.columns_of(rows or list(self.rows(0, 1)))

    def columns_of(self, rows: list[Row]) -> list[Column]:
        return columns_in(rows)
