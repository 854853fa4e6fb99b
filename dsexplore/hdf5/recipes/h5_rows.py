from collections.abc import Iterator

import numpy as np

from dsexplore.hdf5.recipes.h5_columns import _h5_row
from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch


def _h5_reader(epoch: _H5Epoch) -> Iterator[tuple[np.ndarray, ...]]:
    """Reads each row as `Rows` does."""
    return epoch.row_by_row(_h5_row)
