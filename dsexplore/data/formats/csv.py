"""CSV and TSV, through Python's own parser, which knows the line that it is on."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import MIB, counted
from dsexplore.data.formats import is_named, may_be_text
from dsexplore.data.formats.base import Column, Row, Structure, unique_keys
from dsexplore.data.formats.csv_values import FLOATS, converter, type_of, usual_type
from dsexplore.data.formats.text import SCHEMA_CHARACTERS, SCHEMA_ROWS, SKIP, Mark, Text, TextReader, opening_text
from dsexplore.storage.files import File

DELIMITERS = "\t;|,"  # a comma last, as it is the likeliest to stand inside values
SNIFFED_LINES, SNIFFED_CHARACTERS = 20, 4096  # the sniffer's time grows faster than its sample
FIELD_CHARACTERS = 64 * MIB  # the parser's own limit, which is one for the whole process, refuses a long document
HEADER_FIX = "If the file has no header, pass header=False. If those are its names, pass header=True."
Records = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class _Table:
    """What the first rows say of the file."""

    first: Mark
    header: list[str] | None
    columns: list[Column]
    converters: list[Callable[[str], Any]]
    decimal: str | None


def _sniffed(lines: list[str], delimiters: str) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    with suppress(csv.Error):
        sample = "\n".join(line.rstrip("\r\n") for line in lines)[:SNIFFED_CHARACTERS]
        return sniffer.sniff(sample, delimiters).delimiter
    return None


def _filled(cells: list[str]) -> int:
    """How many cells there are, without the empty ones at the end."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


class CsvReader(TextReader):
    kind = "csv"

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        if is_named("csv", file, head):
            return True
        text = opening_text(file, head) if may_be_text(file) else ""
        if not (delimiter := _sniffed(text.splitlines()[:1], DELIMITERS)):
            return False
        records = list(filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)))[:-1]
        return len(records) > 1 and len({len(cells) for cells in records}) == 1

    @cached_property
    def _dialect(self) -> tuple[Mark, dict[str, Any]]:
        """Where the table starts, and the parser's settings."""
        delimiter = self.options.delimiter
        with self._open(Mark()) as text:
            list(islice(text, self.options.skip_rows))
            start = text.mark(0)
            text.fault = None
            filled = (line for line in text if line.strip())
            lines = list(islice(filled, 1))
            if text.fault:
                raise text.fault
            if lines and (stated := re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0])):  # as Excel reads it
                start = text.mark(0)
                delimiter = delimiter or stated[1]
                lines = []
            with suppress(DamagedFileError):
                lines += islice(filled, SNIFFED_LINES)
        first = re.sub(r'"[^"]*"', '""', lines[0]) if lines else ""
        present = "".join(mark for mark in DELIMITERS if mark in first)
        if delimiter is None and present:
            delimiter = _sniffed(lines, present) or max(present, key=first.count)
        # A first line with no delimiter is a title, or the name of the only column.
        usual = (mark for mark in DELIMITERS if 2 * sum(mark in line for line in lines) >= len(lines) > 1)
        delimiter = delimiter or next(usual, ",")
        is_spaced = first.count(delimiter) == first.count(f"{delimiter} ") > 0
        quoting = csv.QUOTE_NONE if self.options.quoted is False else csv.QUOTE_MINIMAL
        return start, {"delimiter": delimiter, "skipinitialspace": is_spaced, "quoting": quoting, "strict": True}

    def _split(self, text: Text) -> Iterator[tuple[int, Any]]:
        csv.field_size_limit(max(csv.field_size_limit(), FIELD_CHARACTERS))
        parser = csv.reader(text, **self._dialect[1])
        while True:
            line = text.line + 1
            try:
                cells = next(parser)
            except StopIteration:
                return
            except csv.Error as error:
                lines = f"line {line:,}" if line >= text.line else f"lines {line:,} to {text.line:,}"
                problem = f"has a quotation mark out of place on {lines} ({error})".replace("\t", "\\t")
                fix = "If quotation marks are plain text in this file, pass quoted=False. Otherwise mend the line."
                yield line, DamagedFileError(self.file.path, problem, fix, codes.BAD_LINE)
                continue
            # A spreadsheet writes an empty row as its delimiters, and pandas the null of a single column as "".
            if cells and (cells[0].strip() or cells == [""] or _filled(cells)):
                yield line, cells

    def _ambiguous(self, problem: str, fix: str) -> DamagedFileError:
        return DamagedFileError(self.file.path, problem, fix, codes.AMBIGUOUS)

    @cached_property
    def _table(self) -> _Table:
        start = self._dialect[0]
        records = Records()
        with self._open(start) as text:
            found = self._split(text)
            line, first = next(found, (0, []))
            if isinstance(first, DamagedFileError):
                raise first
            after = text.mark(0)
            with suppress(DamagedFileError):  # damage is reported when the rows reach it
                for record in islice(found, SCHEMA_ROWS):
                    records += [record] if isinstance(record[1], list) and record[1] != first else []
                    if text.characters > SCHEMA_CHARACTERS:
                        break
        self._refuse_title(line, first, records)
        has_header = self.options.header is not False
        records = records if has_header else [(line, first), *records]
        records = [each for each in records if _filled(each[1]) <= len(first)]
        width = max([_filled(first), *(_filled(cells) for _, cells in records)])
        records = [each for each in records if len(each[1]) >= width or self.options.bad_lines == "pad"]
        by_column = [[cells[at] if at < len(cells) else "" for _, cells in records] for at in range(width)]
        decimal = self.options.decimal or self._decimal(by_column, records)
        types = [usual_type(cells, decimal) for cells in by_column]
        if self.options.header is None:
            self._refuse_data_as_header(line, first, types, decimal)
            self._refuse_class_as_name(line, first, by_column)
            self._refuse_second_header(first[:width], by_column, records, decimal)
        names = [(name.strip() or f"Unnamed: {at}") if has_header else str(at) for at, name in enumerate(first[:width])]
        columns = [Column(*each) for each in zip(names, unique_keys(names), types, strict=True)]
        converters = [converter(kind, decimal) for kind in types]
        return _Table(after if has_header else start, first if has_header else None, columns, converters, decimal)

    def _refuse_title(self, line: int, first: list[str], records: Records) -> None:
        """A spreadsheet pads a title to the width of its table, so only filled cells count."""
        widths = Counter(_filled(cells) for _, cells in records[:SNIFFED_LINES])
        usual = max(widths, key=widths.__getitem__, default=0)
        named = sum(bool(name.strip()) for name in first)
        is_narrow = usual > len(first) and 2 * widths[usual] > widths.total() and (len(records) > 1 or named == 1)
        fewer = sum(len(cells) < _filled(first) for _, cells in records[:SNIFFED_LINES])
        is_wide = 2 * fewer > widths.total() > 1 and not self.options.bad_lines
        if self.options.header is None and (is_narrow or is_wide or (named == 1 and first[0].strip() and usual > 1)):
            below = next(at for at, cells in records if _filled(cells) == usual)
            raise self._ambiguous(
                f"has {counted(_filled(first), 'name')} on line {line:,}, "
                f"but {counted(usual, 'field')} on line {below:,}",
                f"If a title stands above the header, pass skip_rows={below - 1}. "
                f"If {self._dialect[1]['delimiter']!r} does not separate the fields, pass delimiter=. "
                f"If line {line:,} is the header, pass header=True.",
            )

    def _refuse_data_as_header(self, line: int, first: list[str], types: list[str], decimal: str | None) -> None:
        """Names may be numbers too, but those count up: 0, 1, 2, or years."""
        names = [name.strip() for name, kind in zip(first, types, strict=False) if kind in ("int", "float")]
        if not names or not all(map(FLOATS[decimal].fullmatch, names)):
            return
        counts = [int(name) for name in names if name.isdecimal()]
        from_zero = [name for name in first if name] == [str(at) for at in range(sum(map(bool, first)))]
        if not from_zero and not (len(counts) == len(names) > 1 and counts == sorted(set(counts)) and counts[0] > 1800):
            raise self._ambiguous(f"has numbers such as {names[0]} on line {line:,}, in place of names", HEADER_FIX)

    def _refuse_class_as_name(self, line: int, first: list[str], by_column: list[list[str]]) -> None:
        """In a file of text alone, only a label that comes again shows that the first line is data."""
        for name, cells in zip(first, by_column, strict=False):
            if name.strip() and (count := cells.count(name)) >= max(3, len(cells) / 50) and len(by_column) > 1:
                problem = f"has {name!r} on line {line:,} in place of a name, as in {counted(count, 'row')} below it"
                raise self._ambiguous(problem, HEADER_FIX)

    def _refuse_second_header(
        self, first: list[str], by_column: list[list[str]], records: Records, decimal: str | None
    ) -> None:
        """Merged cells leave gaps in the upper of two headers, and the lower has words above numbers."""
        if all(name.strip() for name in first[1:]) or len(records) < 3 or not all(cells[0] for cells in by_column):
            return
        tops = [type_of(cells[:1], decimal) for cells in by_column if type_of(cells[1:], decimal) in ("int", "float")]
        if set(tops) == {"text"}:
            line = records[0][0]
            fix = f"If that is the header, pass skip_rows={line - 1}. Otherwise pass header=True."
            raise self._ambiguous(f"has gaps in its first names, and more names on line {line:,}", fix)

    def _decimal(self, by_column: list[list[str]], records: Records) -> str | None:
        """Semicolons go with decimal commas. Elsewhere "1,5" may be two labels, and only "1,200.5" settles it."""
        is_likely = self._dialect[1]["delimiter"] == ";"
        fits = [
            {mark for mark in ",." if type_of(cells, mark) == "float"}
            if is_likely or any("," in cell and "." in cell for cell in cells)
            else set()
            for cells in by_column
        ]
        if ({","} in fits) != ({"."} in fits):
            return "," if {","} in fits else "."
        for cells, marks in zip(by_column, fits, strict=True):
            for cell, (line, _) in zip(cells, records, strict=True):
                if "," in marks and "," in cell:
                    problem = f"has {cell.strip()} on line {line:,}, whose comma may mark decimals or thousands"
                    raise self._ambiguous(problem, 'Pass decimal="," or decimal=".".')
        return None

    def _first_mark(self) -> Mark:
        return self._table.first

    def _parse(self, record: list[str], line: int) -> Row:
        table = self._table
        width = len(self._table.columns)
        if len(record) < width and self.options.bad_lines == "pad":
            record = record + [""] * (width - len(record))
        if len(record) != width and (len(record) < width or _filled(record) > width):
            problem = f"has {counted(len(record), 'field')} on line {line:,}, but {counted(width, 'column')}"
            pad = ', or bad_lines="pad" to fill it with nulls' * (len(record) < width)
            raise DamagedFileError(self.file.path, problem, f"Mend the line, {SKIP}{pad}.", codes.BAD_LINE)
        if width > 1 and table.header and [record[0].lstrip("\ufeff"), *record[1:]] == table.header:
            problem = f"repeats its header on line {line:,}"
            raise DamagedFileError(self.file.path, problem, f"Remove the line, {SKIP}.", codes.BAD_LINE)
        cells = zip(table.columns, table.converters, record, strict=False)
        return {column.key: convert(cell) for column, convert, cell in cells}

    def columns(self) -> list[Column]:
        return self._table.columns

    @property
    def plain_reading(self) -> list[str]:
        """Lines of Python that give `records` as the rows are counted here."""
        start, dialect = self._dialect
        options = "".join(f", {name}={value!r}" for name, value in dialect.items() if value and name != "strict")
        lines = f"itertools.islice(file, {start.line}, None)" if start.line else "file"
        return [
            f'file = open(path, newline="", encoding={self.options.codec!r})',
            f'records = (cells for cells in csv.reader({lines}{options}) if cells == [""] or "".join(cells).strip())',
            *["header = next(records)"] * bool(self._table.header),
        ]

    def verify(self, found: Structure, deep: bool) -> None:
        columns = self._table.columns
        found.schema = {each.key: "number" if each.type in ("int", "float") else each.type for each in columns}
        super().verify(found, deep)
