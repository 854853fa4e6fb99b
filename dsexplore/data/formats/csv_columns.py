"""The columns of a CSV file, told from its first rows. Where those can be read in two ways, it is refused."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.spelling import option
from dsexplore.base.units import counted
from dsexplore.data.formats.base import Column, ReadOptions, unique_keys
from dsexplore.data.formats.csv_dialect import SNIFFED_LINES
from dsexplore.data.formats.csv_strays import sums_of, total_in, unit_in
from dsexplore.data.formats.csv_values import NULLS, NUMBERS, Notation, odd_cells, type_of, usual_type

EARLIEST_YEAR = 1800  # rising whole numbers above it may be the names of columns
LEAST_ROWS = 3  # among fewer, none stands out as another kind of line
SHOWN_CHARACTERS = 60
DIGITS = re.compile("[0-9a-f]{16,}|[0-9]+")  # of a hash or a number


class Record(NamedTuple):
    line: int
    cells: list[str]


class Stray(NamedTuple):
    """A record that is no row, and what it holds."""

    record: Record
    holds: str


def shown(cell: str) -> str:
    """A cell in a message."""
    return repr(cell if len(cell) <= SHOWN_CHARACTERS else f"{cell[:SHOWN_CHARACTERS]}…")


def filled(cells: list[str]) -> int:
    """How many cells there are, without the empty ones at the end."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _header_fix() -> str:
    return (
        f"If the file has no header, pass {option('header', False)}. "
        f"If those are its names, pass {option('header', True)}."
    )


class FirstRows:
    """The first record, which is the header unless the options say otherwise, and some of those below it."""

    def __init__(self, path: str, options: ReadOptions, delimiter: str, first: Record, below: list[Record]) -> None:
        self._path = path
        self._options = options
        self._delimiter = delimiter
        self._first = first
        self._below = below
        self.has_header = options.header is not False
        rows = below if self.has_header else [first, *below]
        rows = [row for row in rows if filled(row.cells) <= len(first.cells)]
        self._width = max(filled(row.cells) for row in [first, *rows])
        self._keep([row for row in rows if len(row.cells) >= self._width or options.bad_lines == "pad"])
        self.strays: list[Stray] = []

    def _keep(self, rows: list[Record]) -> None:
        self._rows = rows
        self._by_column = [
            [cells[place] if place < len(cells) else "" for _, cells in rows] for place in range(self._width)
        ]

    def columns(self, further: Iterable[Record] | None) -> tuple[list[Column], Notation]:
        """Raises where it takes an option to settle them. `further` has the file's other rows, if they are read."""
        doubts_header = self._options.header is None
        if doubts_header:
            self._refuse_title()
        loose = Notation(self._options.decimal or self._needed_decimal(), is_loose=True)
        if doubts_header:
            self._refuse_second_header(loose)
        if self._options.numbers != "strict":
            self._take_out_strays(loose, further)
        notation = Notation(self._options.decimal or self._decimal(), self._options.numbers == "loose")
        types = [usual_type(cells, notation) for cells in self._by_column]
        if doubts_header:
            self._refuse_data_as_header(types, notation)
            self._refuse_class_as_name()
            self._refuse_id_as_name(types)
        names = self._names()
        return [Column(*each) for each in zip(names, unique_keys(names), types, strict=True)], notation

    def _take_out_strays(self, notation: Notation, further: Iterable[Record] | None) -> None:
        """Each end is judged without the other, as a file may have both."""
        if len(self._rows) < LEAST_ROWS:
            return
        unit = unit_in([cells[:-1] for cells in self._by_column], notation) if self.has_header else None
        if unit:
            self.strays.append(Stray(self._rows[0], f"units such as {shown(unit)}"))
            self._keep(self._rows[1:])
        if further is not None:
            self._take_out_total(notation, further)

    def _take_out_total(self, notation: Notation, further: Iterable[Record]) -> None:
        last = self._below[-1]

        def between() -> Iterator[list[str]]:
            nonlocal last
            for record in further:
                if last is not self._below[-1]:
                    yield last.cells
                last = record

        unseen = sums_of(between(), self._width, notation)
        if last is self._rows[-1]:
            columns = self._by_column
        elif last is not self._below[-1] and len(last.cells) >= self._width:
            columns = [[*cells, cell] for cells, cell in zip(self._by_column, last.cells, strict=False)]
        else:
            return
        if label := total_in(columns, notation, unseen):
            self.strays.append(Stray(last, f"totals, starting with {shown(label)},"))
            self._keep([row for row in self._rows if row is not last])

    def doubts(self, columns: list[Column], notation: Notation) -> Iterator[DamagedFileError]:
        """For each column that is text only for the way in which some numbers are written, the first such cell."""
        if self._options.numbers:
            return
        for column, cells in zip(columns, self._by_column, strict=True):
            if column.type != "text" or not (way := _way_to_numbers(cells, notation)):
                continue
            texts = map(str.strip, cells)
            at = next(at for at, text in enumerate(texts) if text not in NULLS and not notation.spelling(text))
            problem = (
                f"has {shown(cells[at].strip())} on line {self._rows[at].line:,}, which is no plain number, "
                f"so all of the column {shown(column.name)} is text"
            )
            fix = f"For numbers, pass {way}. To keep the text, pass {option('numbers', 'strict')}."
            yield DamagedFileError(self._path, problem, fix, codes.NUMBERS_AS_TEXT)

    def _names(self) -> list[str]:
        cells = self._first.cells[: self._width]
        if self.has_header:
            return [name.strip() or f"Unnamed: {at}" for at, name in enumerate(cells)]
        return [str(at) for at in range(len(cells))]

    def _ambiguous(self, problem: str, fix: str) -> DamagedFileError:
        return DamagedFileError(self._path, problem, fix, codes.AMBIGUOUS)

    def _refuse_title(self) -> None:
        """A spreadsheet pads a title to the width of its table, so only filled cells count."""
        line, first = self._first
        near = [cells for _, cells in self._below[:SNIFFED_LINES]]
        widths = Counter(map(filled, near))
        usual = max(widths, key=widths.__getitem__, default=0)
        has_one_name = sum(bool(name.strip()) for name in first) == 1
        is_narrow = usual > len(first) and 2 * widths[usual] > len(near) and (len(near) > 1 or has_one_name)
        shorter = sum(len(cells) < filled(first) for cells in near)
        is_wide = 2 * shorter > len(near) > 1 and not self._options.bad_lines
        is_padded = has_one_name and first[0].strip() and usual > 1
        if is_narrow or is_wide or is_padded:
            below = next(at for at, cells in self._below if filled(cells) == usual)
            raise self._ambiguous(
                f"has {counted(filled(first), 'name')} on line {line:,}, "
                f"but {counted(usual, 'field')} on line {below:,}",
                f"If a title stands above the header, pass {option('skip_rows', below - 1)}. "
                f"If {self._delimiter!r} does not separate the fields, pass {option('delimiter')}. "
                f"If line {line:,} is the header, pass {option('header', True)}.",
            )

    def _refuse_data_as_header(self, types: list[str], notation: Notation) -> None:
        """Names may be numbers too, but those count up: 0, 1, 2, or years."""
        line, first = self._first
        names = [name.strip() for name, kind in zip(first, types, strict=False) if kind in NUMBERS]
        if not names or not all(map(notation.spelling, names)):
            return
        if not _count_from_zero(first) and not _are_years(names):
            problem = f"has numbers such as {names[0]} on line {line:,}, in place of names"
            raise self._ambiguous(problem, _header_fix())

    def _refuse_class_as_name(self) -> None:
        """In a file of text alone, only a label that comes again shows that the first line is data."""
        if self._width < 2:
            return
        line, first = self._first
        for name, cells in zip(first, self._by_column, strict=False):
            count = cells.count(name)
            if name.strip() and count >= max(3, len(cells) / 50):
                problem = f"has {name!r} on line {line:,} in place of a name, as in {counted(count, 'row')} below it"
                raise self._ambiguous(problem, _header_fix())

    def _refuse_id_as_name(self, types: list[str]) -> None:
        """Such as clip-0001 above clip-0002, or a date above dates."""
        line, first = self._first
        for name, kind, cells in zip(map(str.strip, first), types, self._by_column, strict=False):
            if kind != "text" or not DIGITS.search(name) or _count_from_zero(first):
                continue
            form = DIGITS.sub("0", name)
            alike = [cell for cell in cells if DIGITS.sub("0", cell.strip()) == form]
            if 2 * len(alike) > len(cells):
                problem = f"has {shown(name)} on line {line:,} in place of a name, like {shown(alike[0])} below it"
                raise self._ambiguous(problem, _header_fix())

    def _refuse_second_header(self, notation: Notation) -> None:
        """Merged cells leave gaps in the upper of two headers, and the lower has words above numbers."""
        has_gaps = not all(name.strip() for name in self._first.cells[1 : self._width])
        if not has_gaps or len(self._rows) < LEAST_ROWS or not all(cells[0] for cells in self._by_column):
            return
        tops = {type_of(cells[:1], notation) for cells in self._by_column if type_of(cells[1:], notation) in NUMBERS}
        if tops == {"text"}:
            line = self._rows[0].line
            fix = (
                f"If that is the header, pass {option('skip_rows', line - 1)}. Otherwise pass {option('header', True)}."
            )
            raise self._ambiguous(f"has gaps in its first names, and more names on line {line:,}", fix)

    def _needed_decimal(self) -> str | None:
        """The mark that some column needs to be numbers, unless another column needs the other mark."""
        needed = {marks for marks in map(self._decimal_marks, self._by_column) if len(marks) == 1}
        return needed.pop() if len(needed) == 1 else None

    def _decimal(self) -> str | None:
        """The same, or an error for a number that it would take the mark to read."""
        if needed := self._needed_decimal():
            return needed
        with_comma = Notation(",", self._options.numbers == "loose")
        for cells in self._by_column:
            if "," not in self._decimal_marks(cells):
                continue
            for cell, row in zip(map(str.strip, cells), self._rows, strict=True):
                if ("," in cell or "." in cell) and with_comma.spelling(cell):
                    mark = "comma" if "," in cell else "point"
                    problem = f"has {cell} on line {row.line:,}, whose {mark} may mark decimals or thousands"
                    raise self._ambiguous(problem, f"Pass {option('decimal', ',')} or {option('decimal', '.')}.")
        return None

    def _decimal_marks(self, cells: list[str]) -> str:
        """Semicolons go with decimal commas. Elsewhere "1,5" may be two labels, and only "1,200.5" settles it."""
        if self._delimiter == ";" or any("," in cell and "." in cell for cell in cells):
            return _best_marks(cells)
        return ""


def _best_marks(cells: list[str]) -> str:
    """The decimal marks with which most cells are numbers, if the column is one of numbers."""
    odd = {mark: odd_cells(cells, Notation(mark, is_loose=True)) for mark in ",."}
    counts = {mark: len(found) for mark, found in odd.items() if found is not None}
    return "".join(mark for mark, count in counts.items() if count == min(counts.values()))


def _way_to_numbers(cells: list[str], notation: Notation) -> str:
    """The options that would make numbers of a column of text, if any would."""
    loosely = option("numbers", "loose")
    marks = _best_marks(cells) if notation.decimal is None and any("," in cell for cell in cells) else ""
    if marks:
        decimals = " or ".join(option("decimal", mark) for mark in marks)
        is_enough = type_of(cells, Notation(marks[0])) in NUMBERS
        return decimals if is_enough else f"{loosely} with {decimals}"
    return loosely if odd_cells(cells, Notation(notation.decimal, is_loose=True)) is not None else ""


def _count_from_zero(cells: list[str]) -> bool:
    names = [name for name in cells if name]
    return names == [str(at) for at in range(len(names))]


def _are_years(names: list[str]) -> bool:
    if len(names) < 2 or not all(map(str.isdecimal, names)):
        return False
    years = [int(name) for name in names]
    return years == sorted(set(years)) and years[0] > EARLIEST_YEAR
