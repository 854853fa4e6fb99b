"""CSV and TSV, through Python's own parser, which knows the line that it is on."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import over_limit
from dsexplore.base.spelling import option
from dsexplore.base.units import MIB, counted, format_bytes
from dsexplore.data.formats import is_named, may_be_text
from dsexplore.data.formats.base import Column, Keys, Row, Structure
from dsexplore.data.formats.csv_columns import FirstRows, Record, Stray, filled
from dsexplore.data.formats.csv_dialect import DELIMITERS, Dialect, dialect_of, sniffed
from dsexplore.data.formats.csv_strays import ends_in_total
from dsexplore.data.formats.csv_values import NUMBERS, Cell, Notation, converter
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

if TYPE_CHECKING:
    from dsexplore.data.formats.text_blocks import Parser

FIELD_CHARACTERS = 64 * MIB  # the parser's own limit, which is one for the whole process, refuses a long document
SUMMED_BYTES = 16 * MIB  # adding up more would keep a preview waiting, and totals come from spreadsheets
LAST_LINE_BYTES = 4096  # enough for a line of totals, which are short
RARE_IN_TEXT = "\t|"  # of the delimiters. Files with these are often written with no quoting.


@dataclass(frozen=True)
class _Table:
    """What the first rows say of the file."""

    first: Mark
    header: list[str] | None
    columns: list[Column]
    converters: list[Callable[[str], Cell]]
    notation: Notation
    strays: list[Stray]
    doubts: list[DamagedFileError]


class CsvReader(TextReader[list[str]]):
    kind = "csv"
    has_quoted_lines = True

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
                yield line, self._unparsed(line, text.line, error)
                continue
            if text.line > line:
                self._refuse_joined_rows(cells, line, text.line)
            # A spreadsheet writes an empty row as its delimiters, and pandas the null of a single column as "".
            if cells and (cells[0].strip() or cells == [""] or filled(cells)):
                yield line, cells

    def _refuse_joined_rows(self, cells: list[str], first: int, last: int) -> None:
        """Two plain quotation marks would make one field of all the rows between them."""
        delimiter = self.dialect.settings["delimiter"]
        if self.options.quoted or delimiter not in RARE_IN_TEXT or not any(delimiter in cell for cell in cells):
            return
        counts = {line.count(delimiter) for line in re.split(r"[\r\n]+", delimiter.join(cells))}
        if len(counts) == 1:
            problem = f"has quotation marks that join lines {first:,} to {last:,}, though each is a whole row"
            fix = f"If they are plain text, pass {option('quoted', False)}. Otherwise pass {option('quoted', True)}."
            raise DamagedFileError(self.file.path, problem, fix, codes.AMBIGUOUS)

    def _unparsed(self, first: int, last: int, error: csv.Error) -> DamagedFileError:
        if first >= last and "field limit" in str(error):  # csv has one type for all its errors
            problem = f"has a field over the limit of {format_bytes(csv.field_size_limit())} on line {first:,}"
            return over_limit(self.file.path, problem, f"Keep values of that size in Parquet, {or_skip()}.")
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
            below, is_whole = _sound_records(records, text, first)
            rows = FirstRows(self.file.path, self.options, settings["delimiter"], Record(line, first), below)
            further = (Record(at, cells) for at, cells in records if isinstance(cells, list))
            columns, notation = rows.columns(further if is_whole or self._may_end_in_totals() else None)
        return _Table(
            first=after_first if rows.has_header else start,
            header=first if rows.has_header else None,
            columns=columns,
            converters=[converter(column.type, notation) for column in columns],
            notation=notation,
            strays=rows.strays,
            doubts=list(rows.doubts(columns, notation)),
        )

    def _may_end_in_totals(self) -> bool:
        """Whether it is worth reading all of a longer file to add it up."""
        if not self.can_seek or (self.file.size_bytes or 0) > SUMMED_BYTES:
            return False
        tail = self.file.tail(LAST_LINE_BYTES).decode(self.options.codec, "replace")
        return ends_in_total(tail, self.dialect.settings["delimiter"])

    def doubts(self) -> list[DamagedFileError]:
        return self.table.doubts

    def _first_mark(self) -> Mark:
        return self.table.first

    def _parse(self, record: list[str], line: int) -> Row:
        table = self.table
        width = len(table.columns)
        for stray in table.strays:
            if stray.record.line == line:
                fix = f"Remove the line, {or_skip()}. If it is a row, pass {option('numbers', 'strict')}."
                raise DamagedFileError(self.file.path, f"has {stray.holds} on line {line:,}", fix, codes.BAD_LINE)
        if len(record) != width:
            record = self._fitted(record, width, line)
        if width > 1 and table.header and [record[0].lstrip("\ufeff"), *record[1:]] == table.header:
            problem = f"repeats its header on line {line:,}"
            raise DamagedFileError(self.file.path, problem, f"Remove the line, {or_skip()}.", codes.BAD_LINE)
        cells = zip(table.columns, table.converters, record, strict=False)
        return {column.key: convert(cell) for column, convert, cell in cells}

    def _block_parser(self, keys: Keys) -> "Parser | None":
        from dsexplore.data.formats.csv_arrays import CsvBlocks

        table = self.table
        settings = self.dialect.settings
        delimiter = settings["delimiter"]
        if settings["skipinitialspace"] or not delimiter.isascii() or not table.columns:
            return None
        return CsvBlocks(
            table.columns,
            table.converters,
            table.header,
            keys,
            delimiter,
            is_quoted=settings["quoting"] != csv.QUOTE_NONE,
            may_join_rows=delimiter in RARE_IN_TEXT and not self.options.quoted,
            has_decimal_comma=table.notation.decimal == ",",
        )

    @property
    def width(self) -> int:
        return len(self.table.columns)

    @property
    def last_stray_line(self) -> int:
        return max((stray.record.line for stray in self.table.strays), default=0)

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
        found.doubts += self.doubts()
        super().verify(found, deep)


def _sound_records(
    records: Iterator[tuple[int, list[str] | DamagedFileError]], text: Text, first: list[str]
) -> tuple[list[Record], bool]:
    """The next ones that parse and do not repeat the first, as many as stand for a schema, and if they are the last."""
    found = []
    with suppress(DamagedFileError):  # damage is reported when the rows reach it
        for count, (line, cells) in enumerate(records, 1):
            if isinstance(cells, list) and cells != first:
                found.append(Record(line, cells))
            if count == SCHEMA_ROWS or text.characters > SCHEMA_CHARACTERS:
                return found, False
        return found, True
    return found, False
