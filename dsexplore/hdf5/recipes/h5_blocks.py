from collections.abc import Iterator

import h5py
import numpy as np

from dsexplore.hdf5.recipes.h5_epoch import _H5Column, _H5Epoch
from dsexplore.hdf5.recipes.h5_mixing import _h5_block_groups

_BLOCK_ROWS: int = 512  # a whole number of chunks


def _h5_load_block(column: _H5Column, start: int, target: np.ndarray) -> None:
    array = column.array
    if not column.is_plain or array.dtype.hasobject or array.dtype.shape or not array.size:
        target[:] = column[start : start + len(target)]
    else:  # as read_direct does, without its cost for each call
        space = array.id.get_space()
        space.select_hyperslab((start,) + (0,) * (target.ndim - 1), target.shape)
        array.id.read(h5py.h5s.create_simple(target.shape), space, target)


def _h5_reader(epoch: _H5Epoch, block_rows: int = _BLOCK_ROWS) -> Iterator[tuple[np.ndarray, ...]]:
    """Reads a group of blocks into a buffer, and mixes their rows there."""
    columns = epoch.columns
    batch_size = epoch.batch_size
    length = len(columns[0].array)
    buffers: list[np.ndarray] = []
    waiting = np.arange(0)  # places in the buffers
    for starts, numbers, places in _h5_block_groups(epoch.order, block_rows, epoch.seed, epoch.part, epoch.parts):
        if not buffers:  # the first group is the largest
            buffers = [column.empty(batch_size + len(starts) * block_rows) for column in columns]
        for column, buffer in zip(columns, buffers, strict=True):
            buffer[: len(waiting)] = buffer[waiting]  # what was left over starts the next batch
            for number, start in enumerate(starts.tolist()):
                at = batch_size + number * block_rows
                _h5_load_block(column, start, buffer[at : at + min(block_rows, length - start)])
        waiting = np.concatenate([np.arange(len(waiting)), batch_size + numbers * block_rows + places])
        while len(waiting) >= batch_size:
            yield tuple(buffer.take(waiting[:batch_size], axis=0) for buffer in buffers)
            waiting = waiting[batch_size:]
    if len(waiting):
        yield tuple(buffer[waiting] for buffer in buffers)
