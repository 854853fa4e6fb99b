from collections.abc import Iterator
from typing import Any

import numpy as np

_SELECTION: str = "list"  # how a batch is asked for: by a "list", a "mask", a "slice", or "row" by row
_REOPEN: bool = False  # looks the array up for each read, which loses its cache


def _h5_select(column: Any, rows: Any, selection: str, length: int) -> Any:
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
    columns: list[Any],
    order: Any,
    batch_size: int,
    seed: int,
    part: int,
    parts: int,
    selection: str = _SELECTION,
    reopen: bool = _REOPEN,
) -> Iterator[tuple[Any, ...]]:
    """Asks h5py for each batch."""
    length = len(columns[0].array)
    if reopen:
        for column in columns:
            column.array = None
    for start in range(part * batch_size, len(order), parts * batch_size):
        rows = order[start : start + batch_size].astype(np.int64)
        yield tuple(_h5_select(column, rows, selection, length) for column in columns)
