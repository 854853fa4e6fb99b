import functools
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dsexplore.hdf5.recipes.h5_columns import _H5Column
from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch
from dsexplore.hdf5.recipes.h5_files import _H5Stream
from dsexplore.hdf5.recipes.h5_mixing import _h5_block_groups
from dsexplore.hdf5.recipes.h5_pieces import _h5_share

_BY_OFFSET: bool = False  # the rows are in order, so no array needs to be held in memory
_BLOCK_ROWS: int | None = None  # mixes whole blocks of this many rows
_READ_AHEAD: bool = False  # first brings the file into the page cache in order, which is quicker than at random
_H5_SMALL_BYTES = 2**25  # an array that cannot be mapped is held in memory up to this size
_H5_MAPPED_FILES = 16  # at a time; each takes a descriptor


@functools.lru_cache(_H5_MAPPED_FILES)
def _h5_mapping(path: str, stamp: tuple[int, int]) -> mmap.mmap:
    """It lasts from epoch to epoch, as mapping the pages again can take half as long as reading them."""
    with _H5Stream(path, stamp) as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _h5_gather(column: _H5Column, number: int, rows: range | np.ndarray) -> np.ndarray:
    if isinstance(rows, range):  # which come faster by plain reads than by page faults
        return column.by_offset(number, rows)
    array = column.arrays[number]
    if array.starts is None:
        return column.through_h5py(number, rows)
    mapped = _h5_mapping(array.path, array.stamp)
    run = array.run
    width = array.width
    # A window of one row that starts at every byte of the file, so that a batch is a single gather.
    windows = np.ndarray(len(mapped) - width + 1, f"V{width}", mapped, strides=(1,))
    return column.of_bytes(array, windows[array.starts[rows // run] + rows % run * width])


def _h5_gatherer(column: _H5Column, by_offset: bool) -> Callable[[Any], np.ndarray]:
    is_small = sum(array.length * array.width for array in column.arrays) <= _H5_SMALL_BYTES
    if is_small and not by_offset and all(array.starts is None for array in column.arrays):
        return column.take(range(len(column))).__getitem__
    return functools.partial(column.take, read=functools.partial(_h5_gather, column))


def _h5_reader(
    epoch: _H5Epoch, by_offset: bool = _BY_OFFSET, block_rows: int | None = _BLOCK_ROWS, read_ahead: bool = _READ_AHEAD
) -> Iterator[tuple[np.ndarray, ...]]:
    """Takes rows straight from the files, around HDF5."""
    columns = epoch.columns
    order = epoch.order
    if block_rows:
        groups = _h5_block_groups(order, block_rows, epoch.seed)
        order = np.concatenate([(starts[numbers] + places).astype(order.dtype) for starts, numbers, places in groups])
    if read_ahead and 4 * len(order) > len(columns[0]):
        for path, stamp in {(array.path, array.stamp) for column in columns for array in column.arrays}:
            _ = _h5_mapping(path, stamp)[:: 2**16]
    gatherers = [_h5_gatherer(column, by_offset) for column in columns]
    for rows in _h5_share(order, epoch.batch_size, epoch.part, epoch.parts):
        yield tuple(gather(rows) for gather in gatherers)
