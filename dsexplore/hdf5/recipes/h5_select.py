from collections.abc import Iterator
from typing import Any

import numpy as np

from dsexplore.hdf5.recipes.h5_columns import _H5Column
from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch

_SELECTION: str = "list"  # how a batch is asked for: by a "list", a "mask", a "slice", or "row" by row
_REOPEN: bool = False  # looks the array up for each read, which loses its cache
_REOPEN_FILES: bool = False  # opens the file for each row, or else for each batch


def _h5_select(column: _H5Column, rows: np.ndarray, selection: str) -> np.ndarray:
    def read(number: int, its_rows: np.ndarray) -> np.ndarray:
        rising = np.sort(its_rows)
        index = rising
        if selection == "mask":
            index = np.zeros(column.arrays[number].length, bool)
            index[its_rows] = True
        return column.ask(number, index)[np.searchsorted(rising, its_rows)]

    return column.take(rows, None if selection == "slice" else read)


def _h5_reader(
    epoch: _H5Epoch, selection: str = _SELECTION, reopen: bool = _REOPEN, reopen_files: bool = _REOPEN_FILES
) -> Iterator[tuple[np.ndarray, ...]]:
    """Asks h5py for each batch, or for each row."""
    files = epoch.columns[0].files

    def forget() -> None:
        if reopen_files:
            files.close()
        elif reopen:
            files.arrays.cache_clear()

    def read_row(columns: list[_H5Column], row: int) -> tuple[Any, ...]:
        forget()
        number, place = columns[0].locate(row)
        return tuple([column.ask(number, slice(place, place + 1))[0] for column in columns])

    if selection == "row":
        yield from epoch.row_by_row(read_row)
        return
    for rows in epoch.batches():
        forget()
        yield tuple(_h5_select(column, rows, selection) for column in epoch.columns)
