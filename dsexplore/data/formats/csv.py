"""CSV and TSV, through Python's own parser, which knows the line that it is on."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.spelling import option
from dsexplore.base.units import MIB, counted
from dsexplore.data.formats import is_named, may_be_text
from dsexplore.data.formats.base import Column, Row, Structure
from dsexplore.data.formats.csv_columns import FirstRows, Record, filled
from dsexplore.data.formats.csv_dialect import DELIMITERS, Dialect, dialect_of, sniffed
from dsexplore.data.formats.csv_values import NUMBERS, Cell, converter
from dsexplore.data.formats.text import (
    SCHEMA_CHARACTERS,
    SCHEMA_ROWS,
    Mark,
    Text,
    TextReader,
    opening_text,
    or_skip,
)
from dsexplore.storage.files import File

FIELD_CHARACTERS = 64 * MIB  # the parser's own limit, which is one for the whole process, refuses a long document


@dataclass(frozen=True)
class _Table:
    """What the first rows say of the file."""

    first: Mark
    header: list[str] | None
    columns: list[Column]
    converters: list[Callable[[str], Cell]]
    decimal: str | None


class CsvReader(TextReader[list[str]]):
    kind = "csv"

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        if is_named("csv", file, head):
            return True
        text = opening_text(file, head) if may_be_text(file) else ""
        delimiter = sniffed(text.splitlines()[:1], DELIMITERS)
        if not delimiter:
            return False
        parser = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        whole = [cells for cells in parser if cells][:-1]  # the head may end inside the last
        return len(whole) > 1 and len({len(cells) for cells in whole}) == 1

    @cached_property
    def dialect(self) -> Dialect:
        with self._open(Mark()) as text:
            return dialect_of(text, self.options)

    def _split(self, text: Text) -> Iterator[tuple[int, list[str] | DamagedFileError]]:
        csv.field_size_limit(max(csv.field_size_limit(), FIELD_CHARACTERS))
        parser = csv.reader(text, **self.dialect.settings)
        while True:
            line = text.line + 1
            try:
                cells = next(parser)
            except StopIteration:
                return
            except csv.Error as error:
                yield line, self._misquoted(line, text.line, error)
                continue
            # A spreadsheet writes an empty row as its delimiters, and pandas the null of a single column as "".
            if cells and (cells[0].strip() or cells == [""] or filled(cells)):
                yield line, cells

    def _misquoted(self, first: int, last: int, error: csv.Error) -> DamagedFileError:
        lines = f"line {first:,}" if first >= last else f"lines {first:,} to {last:,}"
        cause = str(error).replace("\t", "\\t")
        problem = f"has a quotation mark out of place on {lines} ({cause})"
        fix = (
            f"If quotation marks are plain text in this file, pass {option('quoted', False)}. Otherwise mend the line."
        )
        return DamagedFileError(self.file.path, problem, fix, codes.BAD_LINE)

    @cached_property
    def table(self) -> _Table:
        start, settings = self.dialect
        with self._open(start) as text:
            records = self._split(text)
            line, first = next(records, (0, []))
            if isinstance(first, DamagedFileError):
                raise first
            after_first = text.mark(0)
            below = _sound_records(records, text, first)
        rows = FirstRows(self.file.path, self.options, settings["delimiter"], Record(line, first), below)
        columns, decimal = rows.columns()
        converters = [converter(column.type, decimal) for column in columns]
        if rows.has_header:
            return _Table(after_first, first, columns, converters, decimal)
        return _Table(start, None, columns, converters, decimal)

    def _first_mark(self) -> Mark:
        return self.table.first

    def _parse(self, record: list[str], line: int) -> Row:
        table = self.table
        width = len(table.columns)
        if len(record) != width:
            record = self._fitted(record, width, line)
        if width > 1 and table.header and [record[0].lstrip("\ufeff"), *record[1:]] == table.header:
            problem = f"repeats its header on line {line:,}"
            raise DamagedFileError(self.file.path, problem, f"Remove the line, {or_skip()}.", codes.BAD_LINE)
        cells = zip(table.columns, table.converters, record, strict=False)
        return {column.key: convert(cell) for column, convert, cell in cells}

    def _fitted(self, record: list[str], width: int, line: int) -> list[str]:
        """A record with more or fewer cells than there are columns. Empty ones at its end do no harm."""
        is_short = len(record) < width
        if is_short and self.options.bad_lines == "pad":
            return record + ["" for _ in range(width - len(record))]
        if not is_short and filled(record) <= width:
            return record
        problem = f"has {counted(len(record), 'field')} on line {line:,}, but {counted(width, 'column')}"
        fix = f"Mend the line, {or_skip()}"
        if is_short:
            fix += f", or {option('bad_lines', 'pad')} to fill it with nulls"
        raise DamagedFileError(self.file.path, problem, f"{fix}.", codes.BAD_LINE)

    def columns(self) -> list[Column]:
        return self.table.columns

    @property
    def plain_reading(self) -> list[str]:
        """Lines of Python that give `records` as the rows are counted here."""
        start, settings = self.dialect
        options = "".join(f", {name}={value!r}" for name, value in settings.items() if value and name != "strict")
        lines = f"itertools.islice(file, {start.line}, None)" if start.line else "file"
        code = [
            f'file = open(path, newline="", encoding={self.options.codec!r})',
            f'records = (cells for cells in csv.reader({lines}{options}) if cells == [""] or "".join(cells).strip())',
        ]
        if self.table.header:
            code.append("header = next(records)")
        return code

    def verify(self, found: Structure, deep: bool) -> None:
        found.schema = {each.key: "number" if each.type in NUMBERS else each.type for each in self.table.columns}
        super().verify(found, deep)


def _sound_records(
    records: Iterator[tuple[int, list[str] | DamagedFileError]], text: Text, first: list[str]
) -> list[Record]:
    """The next ones that parse and do not repeat the first, as many as stand for a schema."""
    found = []
    with suppress(DamagedFileError):  # damage is reported when the rows reach it
        for line, cells in islice(records, SCHEMA_ROWS):
            if isinstance(cells, list) and cells != first:
                found.append(Record(line, cells))
            if text.characters > SCHEMA_CHARACTERS:
                break
    return found
