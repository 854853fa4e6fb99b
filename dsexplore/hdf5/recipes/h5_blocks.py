from collections.abc import Iterator

import numpy as np

from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch
from dsexplore.hdf5.recipes.h5_mixing import _h5_block_groups

_BLOCK_ROWS: int = 512  # a whole number of chunks


def _h5_reader(epoch: _H5Epoch, block_rows: int = _BLOCK_ROWS) -> Iterator[tuple[np.ndarray, ...]]:
    """Reads a group of blocks into a buffer, and mixes their rows there."""
    columns = epoch.columns
    batch_size = epoch.batch_size
    length = len(columns[0])
    buffers: list[np.ndarray] = []
    waiting = np.arange(0)  # places in the buffers
    for starts, numbers, places in _h5_block_groups(epoch.order, block_rows, epoch.seed, epoch.part, epoch.parts):
        if not buffers:  # the first group is the largest
            buffers = [column.empty(batch_size + len(starts) * block_rows) for column in columns]
        for column, buffer in zip(columns, buffers, strict=True):
            buffer[: len(waiting)] = buffer[waiting]  # what was left over starts the next batch
            for number, start in enumerate(starts.tolist()):
                at = batch_size + number * block_rows
                column.fill(buffer[at : at + min(block_rows, length - start)], start)
        waiting = np.concatenate([np.arange(len(waiting)), batch_size + numbers * block_rows + places])
        while len(waiting) >= batch_size:
            yield tuple(buffer.take(waiting[:batch_size], axis=0) for buffer in buffers)
            waiting = waiting[batch_size:]
    if len(waiting):
        yield tuple(buffer[waiting] for buffer in buffers)
