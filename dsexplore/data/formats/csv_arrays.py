"""A block of a CSV file as arrays, where it is sure that those hold what `CsvReader` gives row by row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from dsexplore.data.formats.base import Column, Keys
from dsexplore.data.formats.batch import array_of, record_batch
from dsexplore.data.formats.csv_values import NULLS, Cell
from dsexplore.data.formats.text_blocks import NEWLINE, as_one_value

# The cells that pyarrow reads to the same value. Longer whole numbers do not fit the type.
PLAIN = {
    "int": r"^-?(0|[1-9][0-9]{0,17})$",
    "float": r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?$",
    "bool": r"(?i)^(true|false)$",
}
TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
QUOTE = ord('"')
SPACE_STARTS = (0xC2, 0xE1, 0xE2, 0xE3)  # the first bytes of the spaces beyond ASCII
# pyarrow also takes text after a closing quotation mark, and one that never closes.
FIELD = r'("([^"]|"")*"|[^"{0}\r\n][^{0}\r\n]*|)'
WELL_QUOTED = rf"^({FIELD}[{{0}}\r\n])*{FIELD}$"


@dataclass
class CsvBlocks:
    """`may_join_rows` says that a field of several lines is suspect."""

    columns: Sequence[Column]
    converters: Sequence[Callable[[str], Cell]]
    header: list[str] | None
    keys: Keys
    delimiter: str
    is_quoted: bool
    may_join_rows: bool
    has_decimal_comma: bool
    _needs_all: bool = False  # once the wanted columns alone could not tell a row from a blank line

    def parse(self, content: bytes, lines: int) -> "pa.RecordBatch | None":
        has_quotes = self.is_quoted and b'"' in content
        ends = self._record_ends(content) if has_quotes else None
        if has_quotes and ends is None:
            pattern = WELL_QUOTED.format(rf"\x{ord(self.delimiter):02x}")
            if not pc.match_substring_regex(as_one_value(content, pa.binary()), pattern)[0].as_py():
                return None
        if not content.isascii():
            as_one_value(content, pa.string()).validate(full=True)
        places = {column.key: at for at, column in enumerate(self.columns)}
        keys = places if self.keys is None else self.keys
        has_long_rows = has_quotes and (ends is None or len(ends) != lines)
        cells = self._cells(content, has_quotes, has_long_rows, [places[key] for key in keys if key in places])
        if cells is None:
            return None
        rows = len(next(iter(cells.values())))
        if has_quotes and self.may_join_rows and rows != lines:
            return None
        arrays = {}
        for key in keys:
            arrays[key] = self._values(places[key], cells[places[key]]) if key in places else pa.nulls(rows)
            if arrays[key] is None:
                return None
        return record_batch(arrays, rows)

    def count(self, content: bytes, lines: int) -> "pa.RecordBatch | None":
        """With no columns. Unlike `parse`, it also takes records that are bad rows."""
        ends = self._record_ends(content)
        if ends is None or _has_bare_return(content) or (self.may_join_rows and len(ends) != lines):
            return self.parse(content, lines)
        codes = np.frombuffer(content, np.uint8)
        starts = np.append(0, ends[:-1] + 1)
        firsts = codes[np.minimum(starts + (codes[starts] == QUOTE), len(codes) - 1)]
        may_be_blank = (firsts <= ord(" ")) | np.isin(firsts, (QUOTE, ord(self.delimiter), *SPACE_STARTS))
        return self.parse(content, lines) if may_be_blank.any() else record_batch({}, len(ends))

    def _record_ends(self, content: bytes) -> "NDArray[np.int64] | None":
        """None unless quotation marks stand only around whole fields. It is several times as fast as `WELL_QUOTED`."""
        codes = np.frombuffer(content, np.uint8)
        ends = np.flatnonzero(codes == NEWLINE)
        if codes[-1] != NEWLINE:
            ends = np.append(ends, len(codes))
        if not self.is_quoted or b'"' not in content:
            return ends
        marks = np.flatnonzero(codes == QUOTE)
        beside = np.concatenate([marks[::2] - 1, marks[1::2] + 1]).clip(0, len(codes) - 1)
        if len(marks) % 2 or not np.isin(codes[beside], (QUOTE, NEWLINE, ord("\r"), ord(self.delimiter))).all():
            return None
        return ends[np.searchsorted(marks, ends) % 2 == 0]

    def _cells(
        self, content: bytes, has_quotes: bool, has_long_rows: bool, wanted: list[int]
    ) -> dict[int, pa.Array] | None:
        """By the places of their columns. None if a line may be blank or the header, which are no rows."""
        every = list(range(len(self.columns)))
        places = every if self._needs_all else sorted(set(wanted)) or [0]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=[*map(str, every)], use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, quote_char='"' if has_quotes else False, newlines_in_values=has_long_rows
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=[*map(str, places)],
                column_types=dict.fromkeys(map(str, places), pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        arrays = (each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns)
        cells = dict(zip(places, arrays, strict=True))
        has_blank = _some_row(pc.utf8_is_space(each).fill_null(True) for each in cells.values())
        if not has_blank and not self._has_header(cells):
            return cells
        if places == every:
            return None
        self._needs_all = True
        return self._cells(content, has_quotes, has_long_rows, wanted)

    def _has_header(self, cells: dict[int, pa.Array]) -> bool:
        """Where files were joined, it may start with a byte order mark."""
        header = self.header
        if not header or len(self.columns) < 2:
            return False
        return _some_row(pc.ends_with(each, header[at]).fill_null(not header[at]) for at, each in cells.items())

    def _values(self, place: int, cells: pa.Array) -> "pa.Array | None":
        kind = self.columns[place].type
        if kind not in PLAIN:
            return cells
        if not (self.has_decimal_comma and kind == "float"):
            if _all_match(cells, PLAIN[kind]):
                return cells.cast(TYPES[kind])
            present = pc.if_else(pc.is_in(cells, pa.array(sorted(NULLS))), None, cells)
            if _all_match(present, PLAIN[kind]):
                return present.cast(TYPES[kind])
        values = [None if cell is None else self.converters[place](cell) for cell in cells.to_pylist()]
        array = array_of(values)
        is_typed = array is not None and not pa.types.is_string(array.type)
        return array if is_typed else None


def _has_bare_return(content: bytes) -> bool:
    """Which also ends a line."""
    if b"\r" not in content:
        return False
    codes = np.frombuffer(content, np.uint8)
    return bool(((codes[:-1] == ord("\r")) & (codes[1:] != NEWLINE)).any())


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(cells, pattern).false_count


def _some_row(tests: Iterable[pa.Array]) -> bool:
    """Whether a row passes the test of every column. The first column mostly shows that none does."""
    passes = None
    for test in tests:
        passes = test if passes is None else pc.and_(passes, test)
        if not passes.true_count:
            return False
    return True
