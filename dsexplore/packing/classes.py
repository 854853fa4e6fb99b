"""The class of each row, and how well the classes end up mixed."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsexplore.base.aliases import Value
from dsexplore.base.errors import SourceError
from dsexplore.base.labels import LABEL_NAMES
from dsexplore.base.unicode import writable
from dsexplore.data.formats.base import Column
from dsexplore.search.mixing import mixing

USUAL_NAMES = (*LABEL_NAMES, "1")  # the last is of (picture, class)
MOST_CLASSES = 30_000  # ImageNet-21k has fewer. Beyond, the column holds something else.
BATCH_ROWS = 64
BATCHES = 500  # spread over a split; they give its mixing to about a percent
NO_CLASS = -1
Labels: TypeAlias = NDArray[np.int16]


class Classes:
    """The column of classes, if any. `names` are those that the source states, in the order of their numbers."""

    def __init__(self, columns: Sequence[Column], folders: Sequence[str]) -> None:
        stated = [column for column in columns if column.type in ("class", "ClassLabel")]
        usual = [column for name in USUAL_NAMES for column in columns if column.key.lower().rpartition("/")[2] == name]
        column = next(iter(stated + usual), Column("", ""))
        if any(each.key == column.key and each.class_names != column.class_names for each in stated):
            raise SourceError(f"The splits have other classes in {column.key}. Give them the same, or pack each alone.")
        self.key = column.key
        self.names = tuple(folders) if column.type == "class" else column.class_names if stated else ()
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._seen: dict[Hashable, int] = {}
        self._are_classes = True
        self._rows = 0

    def number(self, value: Value) -> Value:
        """A folder's name as the number that `datasets` and torchvision give it."""
        return self._numbers[value] if isinstance(value, str) else value

    def name(self, value: Value) -> Value:
        return self.names[value] if isinstance(value, int) and 0 <= value < len(self.names) else value

    def labels(self, values: Iterable[Value]) -> Labels:
        """A small number for each value of the column."""
        labels = np.fromiter(map(self._label, values), np.int16)
        self._rows += len(labels)
        return labels

    def _label(self, value: Value) -> int:
        if value is None:
            return NO_CLASS
        if not isinstance(value, str | int | bytes | np.integer | np.bool_) or len(self._seen) > MOST_CLASSES:
            self._are_classes = False
            return NO_CLASS
        return self._seen.setdefault(value, len(self._seen))

    def counts(self, labels: Labels) -> dict[str, int]:
        """By name, with the commonest first. It is empty where the column turned out to hold no classes."""
        is_mostly_unique = not self.names and 2 * len(self._seen) > self._rows  # as the targets of a summariser are
        if not self._are_classes or is_mostly_unique:
            return {}
        counts = np.bincount(labels[labels != NO_CLASS], minlength=len(self._seen))
        names = [self._shown(value) for value in self._seen]
        return {names[at]: int(counts[at]) for at in np.argsort(-counts, kind="stable") if counts[at]}

    def _shown(self, value: Hashable) -> str:
        return writable(value.decode(errors="replace") if isinstance(value, bytes) else str(self.name(value)))


def mixing_of(labels: Labels) -> float:
    """Of batches that are read straight from the shards, with no shuffle buffer."""
    size = max(2, min(BATCH_ROWS, len(labels) // 8))  # one batch of all rows would be mixed in any order
    count = min(BATCHES, len(labels) // size)
    starts = np.linspace(0, len(labels) - size, count, dtype=np.int64)
    return mixing([labels[start : start + size].tolist() for start in starts])
