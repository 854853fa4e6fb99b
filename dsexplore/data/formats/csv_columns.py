"""The columns of a CSV file, told from its first rows. Where those can be read in two ways, it is refused."""

from collections import Counter
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.spelling import option
from dsexplore.base.units import counted
from dsexplore.data.formats.base import Column, ReadOptions, unique_keys
from dsexplore.data.formats.csv_dialect import SNIFFED_LINES
from dsexplore.data.formats.csv_values import FLOATS, NUMBERS, type_of, usual_type

EARLIEST_YEAR = 1800  # rising whole numbers above it may be the names of columns


class Record(NamedTuple):
    line: int
    cells: list[str]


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
        self._rows = [row for row in rows if len(row.cells) >= self._width or options.bad_lines == "pad"]
        self._by_column = [self._cells_at(place) for place in range(self._width)]

    def _cells_at(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for _, cells in self._rows]

    def columns(self) -> tuple[list[Column], str | None]:
        """The columns and the decimal mark. Raises where it takes an option to settle them."""
        doubts_header = self._options.header is None
        if doubts_header:
            self._refuse_title()
        decimal = self._options.decimal or self._decimal()
        types = [usual_type(cells, decimal) for cells in self._by_column]
        if doubts_header:
            self._refuse_data_as_header(types, decimal)
            self._refuse_class_as_name()
            self._refuse_second_header(decimal)
        names = self._names()
        return [Column(*each) for each in zip(names, unique_keys(names), types, strict=True)], decimal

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

    def _refuse_data_as_header(self, types: list[str], decimal: str | None) -> None:
        """Names may be numbers too, but those count up: 0, 1, 2, or years."""
        line, first = self._first
        names = [name.strip() for name, kind in zip(first, types, strict=False) if kind in NUMBERS]
        if not names or not all(map(FLOATS[decimal].fullmatch, names)):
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

    def _refuse_second_header(self, decimal: str | None) -> None:
        """Merged cells leave gaps in the upper of two headers, and the lower has words above numbers."""
        has_gaps = not all(name.strip() for name in self._first.cells[1 : self._width])
        if not has_gaps or len(self._rows) < 3 or not all(cells[0] for cells in self._by_column):
            return
        tops = {type_of(cells[:1], decimal) for cells in self._by_column if type_of(cells[1:], decimal) in NUMBERS}
        if tops == {"text"}:
            line = self._rows[0].line
            fix = (
                f"If that is the header, pass {option('skip_rows', line - 1)}. Otherwise pass {option('header', True)}."
            )
            raise self._ambiguous(f"has gaps in its first names, and more names on line {line:,}", fix)

    def _decimal(self) -> str | None:
        """The mark that some column needs to be numbers, unless another column needs the other mark."""
        fits = [self._decimal_marks(cells) for cells in self._by_column]
        needs_comma = {","} in fits
        needs_point = {"."} in fits
        if needs_comma != needs_point:
            return "," if needs_comma else "."
        for cells, marks in zip(self._by_column, fits, strict=True):
            for cell, row in zip(cells, self._rows, strict=True):
                if "," in marks and "," in cell:
                    problem = f"has {cell.strip()} on line {row.line:,}, whose comma may mark decimals or thousands"
                    raise self._ambiguous(problem, f"Pass {option('decimal', ',')} or {option('decimal', '.')}.")
        return None

    def _decimal_marks(self, cells: list[str]) -> set[str]:
        """Semicolons go with decimal commas. Elsewhere "1,5" may be two labels, and only "1,200.5" settles it."""
        if self._delimiter == ";" or any("," in cell and "." in cell for cell in cells):
            return {mark for mark in ",." if type_of(cells, mark) == "float"}
        return set()


def _count_from_zero(cells: list[str]) -> bool:
    names = [name for name in cells if name]
    return names == [str(at) for at in range(len(names))]


def _are_years(names: list[str]) -> bool:
    if len(names) < 2 or not all(map(str.isdecimal, names)):
        return False
    years = [int(name) for name in names]
    return years == sorted(set(years)) and years[0] > EARLIEST_YEAR
