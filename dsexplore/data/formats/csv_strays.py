"""Lines of a CSV file that are no rows: units below the header, and totals at the end."""

import math
import re
from collections.abc import Iterable, Sequence

from dsexplore.data.formats.csv_values import FEW_NUMBERS, NULLS, NUMBERS, Notation, type_of

TOTAL = re.compile(r"(?i)((grand |sub)?total(s|e|es)?|sum(me)?|gesamt|итого|合计|合計):?")
UNIT = re.compile(r"\D.*|1/\D+")

Columns = Sequence[Sequence[str]]


def _is_numbers(cells: Sequence[str], notation: Notation) -> bool:
    return len(cells) > 1 and type_of(cells, notation) in NUMBERS


def unit_in(columns: Columns, notation: Notation) -> str | None:
    """A unit, if the first row has no number where all others have, and is no row with a mark for missing values."""
    units = []
    has_text = False
    for top, *below in columns:
        top = top.strip()
        if not _is_numbers(below, notation):
            has_text |= bool(top)
        elif top not in NULLS:
            if notation.spelling(top) or not UNIT.fullmatch(top):
                return None
            units.append(top)
    is_told = len(set(units)) > 1 or (units and not has_text and len(columns) > 1)
    return units[0] if is_told else None


def ends_in_total(text: str, delimiter: str) -> bool:
    """Whether the last line that is filled starts with a word for totals."""
    last = text.rstrip(f"{delimiter} \r\n").splitlines()[-1:]
    cells = (cell.strip('" ') for line in last for cell in line.split(delimiter))
    return TOTAL.fullmatch(next(filter(None, cells), "")) is not None


def sums_of(rows: Iterable[Sequence[str]], width: int, notation: Notation) -> list[float]:
    """Of the numbers in each column."""
    sums = [0.0] * width
    for cells in rows:
        for at, cell in enumerate(cells[:width]):
            sums[at] += float(notation.spelling(cell.strip()) or 0)
    return sums


def total_in(columns: Columns, notation: Notation, unseen: Sequence[float]) -> str | None:
    """The first filled cell of the last row, if two of three signs say that the row holds totals.

    `unseen` has the sums of any rows that the columns leave out.
    """
    last = [cells[-1].strip() for cells in columns]
    label = next(filter(None, last), "")
    *above, corner = (cell.strip() for cell in columns[0])
    is_called_so = TOTAL.fullmatch(label) is not None
    if corner:
        is_out_of_place = corner not in NULLS and not notation.spelling(corner) and _is_numbers(above, notation)
    else:
        is_out_of_place = all(above)
    if not is_called_so and not is_out_of_place:
        return None
    adds_up = any(_adds_up(cells, more, notation) for cells, more in zip(columns, unseen, strict=True))
    return label if adds_up or (is_called_so and is_out_of_place) else None


def _adds_up(cells: Sequence[str], unseen: float, notation: Notation) -> bool:
    """Whether the last number is the sum of the others, and of too many for that to be chance."""
    *above, total = (notation.spelling(cell.strip()) for cell in cells)
    terms = [float(each) for each in above if each and float(each)]
    if total is None or len(terms) < FEW_NUMBERS:
        return False
    return math.isclose(sum(terms) + unseen, float(total), rel_tol=1e-6)
