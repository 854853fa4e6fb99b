from collections.abc import Iterator

import numpy as np

from dsexplore.hdf5.recipes.h5_columns import _H5Column
from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch
from dsexplore.hdf5.recipes.h5_pieces import _h5_share

_READ_BATCHES: int = 1  # read at once, and cut apart in memory
_READ_DIRECT: bool = False


def _h5_slab(column: _H5Column, rows: range | np.ndarray, read_direct: bool) -> np.ndarray:
    if not read_direct or not column.is_plain or not isinstance(rows, range):
        return column.take(rows)
    values = column.empty(len(rows))
    column.fill(values, rows.start)
    return values


def _h5_reader(
    epoch: _H5Epoch, read_batches: int = _READ_BATCHES, read_direct: bool = _READ_DIRECT
) -> Iterator[tuple[np.ndarray, ...]]:
    """Reads large slices."""
    batch_size = epoch.batch_size
    for rows in _h5_share(epoch.order, read_batches * batch_size, epoch.part, epoch.parts):
        slabs = [_h5_slab(column, rows, read_direct) for column in epoch.columns]
        for at in range(0, len(rows), batch_size):
            yield tuple(slab[at : at + batch_size] for slab in slabs)
