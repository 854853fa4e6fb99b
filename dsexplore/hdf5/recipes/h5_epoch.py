from typing import Any, NamedTuple

import h5py
import numpy as np


class _H5Column:
    """An array, with what is taken of each row: an entry of `columns` for each further axis, and h5py's conversions."""

    def __init__(self, file: h5py.File, key: str, columns: Any = (), **conversions: Any) -> None:
        self.file = file
        self.key = key
        self.array = file[key]
        self.conversions = conversions
        self.is_plain = not columns and not conversions
        self.index: list[int | slice] = [slice(None)] * (self.array.ndim - 1)
        self.lists: dict[int, list[int]] = {}  # taken after the read, as h5py allows one list and the rows may need it
        for at, part in enumerate(columns):
            if isinstance(part, int):
                self.index[at] = part
            elif part[0] == "slice":
                self.index[at] = slice(*part[1:])
            else:
                self.lists[1 + sum(isinstance(each, slice) for each in self.index[:at])] = part[1]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        view = self.file[self.key] if self.array is None else self.array
        for method, argument in self.conversions.items():
            view = view.asstr(*argument) if method == "asstr" else getattr(view, method)(argument)
        return self.listed(view[(rows, *self.index)])

    def listed(self, values: np.ndarray) -> np.ndarray:
        for axis, numbers in self.lists.items():
            values = values.take(numbers, axis)
        return values

    def empty(self, length: int) -> np.ndarray:
        sample = self[0:0]
        return np.empty((length, *sample.shape[1:]), sample.dtype)

    def take(self, rows: range | np.ndarray) -> np.ndarray:
        """Any rows, in any order."""
        if isinstance(rows, range) or (np.diff(rows) == 1).all():
            return self[rows[0] : rows[-1] + 1]
        rising = np.sort(rows)
        if rising[-1] - rising[0] < 4 * len(rows):
            return self[rising[0] : rising[-1] + 1][rows - rising[0]]
        return self[rising][np.searchsorted(rising, rows)]


class _H5Epoch(NamedTuple):
    """What a reader is asked for: the rows of `order` from each column, or of those the share of one `part`."""

    columns: list[_H5Column]
    order: np.ndarray
    batch_size: int
    seed: int
    part: int
    parts: int
