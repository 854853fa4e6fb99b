"""The type of a CSV column. A cell becomes a number only where that loses nothing: 007 and NA in text stay text."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

Cell: TypeAlias = int | float | bool | str | None

NUMBERS = ("int", "float")  # of the types of columns
NULLS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"}  # among numbers and booleans only
BOOLEANS = {"true": True, "false": False}
INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
WORD = re.compile(r"^\D+$")
LEAST_NUMBERS = 20
EXACT_DIGITS = 15  # a float would round a longer whole number
_FLOAT = r"(?i)[-+]?(nan|inf|infinity)|(-|\+(?=.*{0}))?((0|[1-9][0-9]*{1})({0}[0-9]*)?|{0}[0-9]+)(e[-+]?[0-9]{{1,3}})?"
# By the decimal mark. Where that is known, the other mark groups thousands.
FLOATS = {
    None: re.compile(_FLOAT.format(r"\.", "")),
    ".": re.compile(_FLOAT.format(r"\.", "|[1-9][0-9]{0,2}(,[0-9]{3})+")),
    ",": re.compile(_FLOAT.format(",", r"|[1-9][0-9]{0,2}(\.[0-9]{3})+")),
}
TO_PYTHON = {None: {}, ".": str.maketrans("", "", ","), ",": str.maketrans(",", ".", ".")}


def type_of(cells: Sequence[str], decimal: str | None) -> str:
    """One of int, float, bool and text; null where all cells are empty."""
    distinct = {cell.strip() for cell in cells}
    if not (values := distinct - NULLS):
        return "text" if any(distinct) else "null"
    if all(map(INTEGER.fullmatch, values)):
        return "int"
    if all(map(FLOATS[decimal].fullmatch, values)):
        return "float"
    return "bool" if all(value.lower() in BOOLEANS for value in values) else "text"


def usual_type(cells: Sequence[str], decimal: str | None) -> str:
    """The same, but a rare word among numbers leaves them numbers, as it would further down the file."""
    if (kind := type_of(cells, decimal)) != "text":
        return kind
    is_number = FLOATS[decimal].fullmatch
    kept = [cell for cell in cells if cell.strip() in NULLS or is_number(cell.strip()) or not WORD.search(cell)]
    numbers = sum(cell.strip() not in NULLS for cell in kept)
    is_rare = numbers >= LEAST_NUMBERS and len(cells) - len(kept) <= max(1, numbers // 100)
    return type_of(kept, decimal) if is_rare else kind


def converter(kind: str, decimal: str | None) -> Callable[[str], Cell]:
    """From a cell to its value. A later cell that does not fit its column's type stays the text that it is."""
    is_float = FLOATS[decimal].fullmatch
    to_python = TO_PYTHON[decimal]

    def number(cell: str) -> Cell:
        text = cell.strip()
        if (kind != "float" or len(text) > EXACT_DIGITS) and INTEGER.fullmatch(text):
            return int(text)
        if is_float(text):
            return float(text.translate(to_python))
        return None if text in NULLS else cell

    def boolean(cell: str) -> Cell:
        return None if cell.strip() in NULLS else BOOLEANS.get(cell.strip().lower(), cell)

    if kind in NUMBERS:
        return number
    return boolean if kind == "bool" else _text


def _text(cell: str) -> Cell:
    return cell or None
