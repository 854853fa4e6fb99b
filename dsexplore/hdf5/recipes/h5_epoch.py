from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dsexplore.hdf5.recipes.h5_columns import _H5Column


class _H5Epoch(NamedTuple):
    """What a reader is asked for: the rows of `order` from each column, or of those the share of one `part`."""

    columns: list[_H5Column]
    order: np.ndarray
    batch_size: int
    seed: int
    part: int
    parts: int

    def batches(self) -> Iterator[np.ndarray]:
        """The row numbers of this part's batches."""
        for start in range(self.part * self.batch_size, len(self.order), self.parts * self.batch_size):
            yield self.order[start : start + self.batch_size].astype(np.int64)

    def row_by_row(self, read: Callable[[list[_H5Column], int], tuple[Any, ...]]) -> Iterator[tuple[np.ndarray, ...]]:
        """This part's batches, as a DataLoader makes them of a map-style dataset."""
        for rows in self.batches():
            batch = tuple(column.empty(len(rows)) for column in self.columns)
            for place, row in enumerate(rows.tolist()):
                for values, value in zip(batch, read(self.columns, row), strict=True):
                    values[place] = value
            yield batch
