"""The type of a CSV column. A cell becomes a number only where that loses nothing: 007 and NA in text stay text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

Cell: TypeAlias = int | float | bool | str | None

NUMBERS = ("int", "float")  # of the types of columns
NULLS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"}  # among numbers and booleans only
BOOLEANS = {"true": True, "false": False}
INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
WORD = re.compile(r"\D+")
CODE = re.compile(r"\+?[0-9]+")  # where it is no number, it has a zero or a plus in front that must not be lost
FEW_NUMBERS = 3  # with fewer, a column is not one of numbers that has an odd cell
MANY_NUMBERS = 20  # with so many, a word among them is a slip and not a label
EXACT_DIGITS = 15  # a float would round a longer whole number
REWRITTEN_CHARACTERS = 40  # a longer cell is no number that a spreadsheet has formatted
_FLOAT = r"(?i)[-+]?(nan|inf|infinity)|(-|\+(?=.*{0}))?((0|[1-9][0-9]*{1})({0}[0-9]*)?|{0}[0-9]+)(e[-+]?[0-9]{{1,3}})?"
# By the decimal mark. Where that is known, the other mark groups thousands.
FLOATS = {
    None: re.compile(_FLOAT.format(r"\.", "")),
    ".": re.compile(_FLOAT.format(r"\.", "|[1-9][0-9]{0,2}(,[0-9]{3})+")),
    ",": re.compile(_FLOAT.format(",", r"|[1-9][0-9]{0,2}(\.[0-9]{3})+")),
}
TO_PYTHON = {None: {}, ".": str.maketrans("", "", ","), ",": str.maketrans(",", ".", ".")}

# Patterns with their replacements, which take a number's formatting off. The first have no other meaning.
_THOUSANDS = r"(?<=[0-9])(?<![0-9]{4})[%s](?=[0-9]{3}(?![0-9]))"
REWRITES = (("\u2212", "-"), (_THOUSANDS % "\xa0\u2009\u202f", ""))
LOOSE_REWRITES = (
    *REWRITES,
    *((chr(ord(each) + 0xFEE0), each) for each in "0123456789.,-"),  # in full width
    (r"^([-(]?)[$€£¥₹₩₽]\s*|\s*[$€£¥₹₩₽](?=\)?$)", r"\1"),
    (r"^\(([0-9].*)\)$", r"-\1"),
    (r"^([0-9].*)-$", r"-\1"),
    (_THOUSANDS % " '\u2019", ""),
)


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers. A loose one also takes `$5`, `(5)`, `5-` and `5 000`, which could be text."""

    decimal: str | None
    is_loose: bool = False

    @cached_property
    def rewrites(self) -> list[tuple[re.Pattern[str], str]]:
        return [(re.compile(old), new) for old, new in (LOOSE_REWRITES if self.is_loose else REWRITES)]

    def spelling(self, text: str) -> str | None:
        """The number as Python writes it, or None for any other text."""
        is_number = FLOATS[self.decimal].fullmatch
        if not is_number(text):
            if len(text) > REWRITTEN_CHARACTERS:
                return None
            for old, new in self.rewrites:
                text = old.sub(new, text)
            if not is_number(text):
                return None
        return text if self.decimal is None else text.translate(TO_PYTHON[self.decimal])


def type_of(cells: Sequence[str], notation: Notation) -> str:
    """One of int, float, bool and text; null where all cells are empty."""
    distinct = {cell.strip() for cell in cells}
    if not (values := distinct - NULLS):
        return "text" if any(distinct) else "null"
    if all(map(INTEGER.fullmatch, values)):
        return "int"
    if all(map(notation.spelling, values)):
        return "int" if all(INTEGER.fullmatch(notation.spelling(value) or "") for value in values) else "float"
    return "bool" if all(value.lower() in BOOLEANS for value in values) else "text"


def odd_cells(cells: Sequence[str], notation: Notation) -> list[str] | None:
    """The few cells that are no numbers in a column of numbers. None for any other column."""
    values = [text for text in map(str.strip, cells) if text not in NULLS]
    most = max(1, len(values) // 100) if len(values) > FEW_NUMBERS else 0
    odd = []
    for value in values:
        if notation.spelling(value) is None:
            odd.append(value)
            if len(odd) > most or CODE.fullmatch(value):
                return None
    return odd if values else None


def usual_type(cells: Sequence[str], notation: Notation) -> str:
    """A rare word among many numbers leaves them numbers, as it would further down. So does any, if read loosely."""
    kind = type_of(cells, notation)
    odd = odd_cells(cells, notation) if kind == "text" else None
    if not odd:
        return kind
    numbers = [cell for cell in cells if cell.strip() not in NULLS and cell.strip() not in odd]
    is_slip = len(numbers) >= MANY_NUMBERS and all(map(WORD.fullmatch, odd))
    return type_of(numbers, notation) if is_slip or notation.is_loose else kind


def converter(kind: str, notation: Notation) -> Callable[[str], Cell]:
    """From a cell to its value. A later cell that does not fit its column's type stays the text that it is."""
    is_integer = INTEGER.fullmatch

    def number(cell: str) -> Cell:
        text = cell.strip()
        if kind == "int" and is_integer(text):
            return int(text)
        spelled = notation.spelling(text)
        if spelled is None:
            return None if text in NULLS else cell
        if (kind == "int" or len(spelled) > EXACT_DIGITS) and is_integer(spelled):
            return int(spelled)
        return float(spelled)

    def boolean(cell: str) -> Cell:
        return None if cell.strip() in NULLS else BOOLEANS.get(cell.strip().lower(), cell)

    if kind in NUMBERS:
        return number
    return boolean if kind == "bool" else _text


def _text(cell: str) -> Cell:
    return cell or None
