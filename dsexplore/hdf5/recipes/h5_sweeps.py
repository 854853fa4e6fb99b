from collections.abc import Iterator

import numpy as np

from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch

_HELD_BATCHES: int = 100  # one pass over the files collects the rows of this many
_READ_ROWS: int = 4096  # a whole number of chunks


def _h5_reader(
    epoch: _H5Epoch, held_batches: int = _HELD_BATCHES, read_rows: int = _READ_ROWS
) -> Iterator[tuple[np.ndarray, ...]]:
    """Reads the files in their own order, and keeps the rows that the next batches need."""
    batch_size = epoch.batch_size
    starts = range(epoch.part * batch_size, len(epoch.order), epoch.parts * batch_size)
    buffers = [column.empty(min(held_batches, len(starts)) * batch_size) for column in epoch.columns]
    for first in range(0, len(starts), held_batches):
        batches = [epoch.order[start : start + batch_size] for start in starts[first : first + held_batches]]
        wanted = np.concatenate(batches).astype(np.int64)
        places = np.argsort(wanted)
        for some in np.split(places, np.flatnonzero(np.diff(wanted[places] // read_rows)) + 1):
            rows = wanted[some]
            for column, buffer in zip(epoch.columns, buffers, strict=True):
                buffer[some] = column.take(range(rows[0], rows[-1] + 1))[rows - rows[0]]
        for at in range(0, len(wanted), batch_size):
            yield tuple(buffer[at : min(at + batch_size, len(wanted))].copy() for buffer in buffers)
