"""Whether a stream gives its rows in the same order on each pass. If not, their numbers mean nothing."""

from collections.abc import Iterable, Iterator
from numbers import Integral

from dsexplore.base.errors import OptionError
from dsexplore.data.formats.base import BadRow, Row

MARK_ROWS = 32  # all the first are marked, as a class may be all that tells them apart, and then one in so many
MOST_MARKS = 4096  # which keeps memory bounded
MARK_CHARACTERS = 64


class Order:
    """It remembers some rows by their keys, or else by their texts and whole numbers. Augmenting leaves those alone."""

    def __init__(self) -> None:
        self._marks: dict[int, tuple[object, ...]] = {}
        self._has_changed = False

    def watched(self, rows: Iterable[Row]) -> Iterator[Row]:
        """`rows` start at the first."""
        for at, row in enumerate(rows):
            is_marked = at < MARK_ROWS or (at % MARK_ROWS == 0 and at < MARK_ROWS * MOST_MARKS)
            if is_marked and not isinstance(row, BadRow):
                mark = _mark_of(row)
                self._has_changed |= self._marks.setdefault(at, mark) != mark
            yield row

    def require_steady(self) -> None:
        if self._has_changed:
            raise OptionError(
                "This stream gives other rows or another order on each pass, so its rows cannot be picked by number. "
                "Open its files, or make it without shuffling."
            )


def _mark_of(row: Row) -> tuple[object, ...]:
    if "__key__" in row:
        return (str(row["__key__"]), str(row.get("__url__")).partition("?")[0])
    plain = (value for value in row.values() if isinstance(value, str | Integral))
    return tuple(value[:MARK_CHARACTERS] if isinstance(value, str) else value for value in plain)
