"""In a run: what shows how well a loader shuffles. That is the labels in a batch, or else how far rows move."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from dsexplore.base.aliases import Batch, Value
from dsexplore.base.labels import LABEL_NAMES
from dsexplore.loader.faults.oddities import Path, fields, numbers
from dsexplore.loader.faults.traces import Movement
from dsexplore.search.mixing import mixing

LABEL_FIELDS = (*LABEL_NAMES, "class_id", "targets", "speaker.id")
LEAST_ROWS = 64
MOST_ROWS = 50_000  # more would look like a leak
MOST_COLUMNS = 8
MARKED_VALUES = 8  # the first of a row, beside the sum of all
STRETCHES = 8  # into which an epoch is cut. A full shuffle takes each batch from all of them.
WINDOW = 16  # rows that are judged together


def _column(path: Path) -> Path:
    """The same for each sample of a batch that is a list of them."""
    return tuple(key for at, key in enumerate(path) if not (isinstance(key, int) and at < len(path) - 1))


def labels(batch: Batch) -> list[Hashable]:
    """The whole numbers or words in the first field that has a label's name, at any depth, or else in `batch[1]`."""
    found = list(fields(batch))
    columns = [_column(path) for path, _ in found if path and str(path[-1]).lower() in LABEL_FIELDS]
    if not columns and isinstance(batch, list | tuple) and len(batch) in (2, 3):
        return _plain_labels(batch[1])
    return [label for path, value in found if _column(path) in columns[:1] for label in _plain_labels(value)]


def _plain_labels(value: Value) -> list[Hashable]:
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, str | bytes) for item in items):
        return list(map(hash, items))
    values = numbers(value)
    is_label = values is not None and values.ndim <= 1 and values.dtype.kind in "iu"
    return np.atleast_1d(values).tolist() if is_label and values is not None else []


def _marks(value: Value) -> list[int]:
    """A number for each row, which padding with zeros leaves as it is."""
    if isinstance(value, str | bytes | int | float):
        return [hash(value)]
    if isinstance(value, list | tuple):
        return [
            hash(repr(item[: MARKED_VALUES * WINDOW] if isinstance(item, list | bytes) else item)) for item in value
        ]
    values = numbers(value)
    if values is None or not values.ndim or not values.size:
        return []
    rows = values.reshape(len(values), -1)
    return [hash((row[:MARKED_VALUES].tobytes(), total)) for row, total in zip(rows, rows.sum(1).tolist(), strict=True)]


class RowMarks:
    """Tells the rows of an epoch apart by each column, as augmentation may change all but one."""

    def __init__(self) -> None:
        self._columns = defaultdict[Path, "array[int]"](lambda: array("q"))

    def add(self, batch: Batch) -> None:
        for path, value in fields(batch):
            column = _column(path)
            has_room = column in self._columns or len(self._columns) < MOST_COLUMNS
            if has_room and len(self._columns[column]) < MOST_ROWS:
                self._columns[column].extend(_marks(value))

    def movement(self, later: "RowMarks") -> Movement | None:
        """How mixed a later epoch is, by where its rows stood in this one. None where they cannot be found."""
        found = (_movement(marks, later._columns[column]) for column, marks in self._columns.items())
        return max(filter(None, found), default=None)


def _movement(first: "array[int]", second: "array[int]") -> Movement | None:
    counts = Counter(first)
    places = {mark: at for at, mark in enumerate(first) if counts[mark] == 1}
    before = [places[mark] for mark in second if mark in places]
    if len(before) < max(LEAST_ROWS, len(second) / 2) or before == sorted(before):
        return None
    stretches = [STRETCHES * place // len(first) for place in before]
    windows = [stretches[at : at + WINDOW] for at in range(0, len(stretches), WINDOW)]
    distance = int(np.median(np.abs(np.diff(before))))
    return Movement(mixing(windows, STRETCHES), distance, len(first))
