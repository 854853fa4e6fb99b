from collections.abc import Iterator

import numpy as np

from dsexplore.hdf5.recipes.h5_epoch import _H5Column, _H5Epoch

_SELECTION: str = "list"  # how a batch is asked for: by a "list", a "mask", a "slice", or "row" by row
_REOPEN: bool = False  # looks the array up for each read, which loses its cache


def _h5_select(column: _H5Column, rows: np.ndarray, selection: str, length: int) -> np.ndarray:
    if selection == "slice":
        return column.take(rows)
    if selection == "row":
        values = [column[row : row + 1] for row in rows.tolist()]
        return np.concatenate(values, dtype=values[0].dtype)
    rising = np.sort(rows)
    index = rising
    if selection == "mask":
        index = np.zeros(length, bool)
        index[rows] = True
    return column[index][np.searchsorted(rising, rows)]


def _h5_reader(
    epoch: _H5Epoch, selection: str = _SELECTION, reopen: bool = _REOPEN
) -> Iterator[tuple[np.ndarray, ...]]:
    """Asks h5py for each batch."""
    size = epoch.batch_size
    length = len(epoch.columns[0].array)
    if reopen:
        for column in epoch.columns:
            column.array = None
    for start in range(epoch.part * size, len(epoch.order), epoch.parts * size):
        rows = epoch.order[start : start + size].astype(np.int64)
        yield tuple(_h5_select(column, rows, selection, length) for column in epoch.columns)
