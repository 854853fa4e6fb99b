import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np

from dsexplore.hdf5.recipes.h5_epoch import _H5Column, _H5Epoch
from dsexplore.hdf5.recipes.h5_mixing import _h5_block_groups
from dsexplore.hdf5.recipes.h5_pieces import _h5_share

_BY_OFFSET: bool = False  # the rows are in order, so no array needs to be held in memory
_BLOCK_ROWS: int | None = None  # mixes whole blocks of this many rows
_READ_AHEAD: bool = False  # first brings the file into the page cache in order, which is quicker than at random
_H5_SMALL_BYTES = 2**25  # an array that cannot be mapped is held in memory up to this size


def _h5_offsets(array: h5py.Dataset, file: h5py.File) -> tuple[np.ndarray, int] | None:
    """Where each run of whole rows lies in the file, and the rows in a run. None unless they lie there as in memory."""
    plain = not (array.id.get_create_plist().get_nfilters() or array.is_virtual or array.external)
    if not plain or array.file != file or file.userblock_size or not array.size or array.dtype.kind not in "biufcS":
        return None
    if array.id.get_type() != h5py.h5t.py_create(array.dtype, logical=True):
        return None
    if not array.chunks:
        start = array.id.get_offset()
        return None if start is None else (np.array([start]), len(array))
    if array.chunks[1:] != array.shape[1:] or not hasattr(array.id, "chunk_iter"):
        return None
    starts: dict[int, int] = {}
    array.id.chunk_iter(lambda chunk: starts.update({chunk.chunk_offset[0]: chunk.byte_offset}))
    runs = range(0, len(array), array.chunks[0])
    return (np.array([starts[row] for row in runs]), runs.step) if all(row in starts for row in runs) else None


def _h5_numpy_converts(column: _H5Column) -> bool:
    """Whether NumPy gives what HDF5 would, which clips a number that does not fit."""
    if set(column.conversions) != {"astype"}:
        return not column.conversions
    stored = column.array.dtype
    wanted = np.dtype(column.conversions["astype"])
    if stored.kind not in "iuf" or not stored.isnative or not wanted.isnative:
        return False
    return wanted in (np.float32, np.float64) or (wanted.kind in "iu" and np.can_cast(stored, wanted))


def _h5_gatherer(column: _H5Column, stream: Any, mapped: mmap.mmap, by_offset: bool) -> Callable[[Any], np.ndarray]:
    array = column.array
    found = _h5_offsets(array, column.file) if _h5_numpy_converts(column) else None
    if found is None:
        return column.take if by_offset or array.nbytes > _H5_SMALL_BYTES else column[:].__getitem__
    starts, run = found
    dtype = array.dtype
    shape = array.shape[1:]
    width = dtype.itemsize * math.prod(shape)
    # A window of one row that starts at every byte of the file, so that a batch is a single gather.
    windows = np.ndarray(len(mapped) - width + 1, f"V{width}", mapped, strides=(1,))

    def read(first: int, count: int) -> np.ndarray:
        batch = np.empty((count, width), np.uint8)
        for row in range(first - first % run, first + count, run):
            stream.seek(int(starts[row // run]) + max(0, first - row) * width)
            piece = batch[max(0, row - first) : row + run - first]
            if stream.readinto(piece) != piece.size:
                raise OSError(f"{stream.name} became shorter while it was read. Stop what writes to it.")
        return batch

    def gather(rows: range | np.ndarray) -> np.ndarray:
        if isinstance(rows, range):  # which come faster by plain reads than by page faults
            raw = read(rows.start, len(rows))
        else:
            raw = windows[starts[rows // run] + rows % run * width]
        values = raw.view(dtype).reshape(-1, *shape)
        if column.is_plain:
            return values
        values = column.listed(values[(slice(None), *column.index)])
        return np.ascontiguousarray(values, column.conversions.get("astype"))

    return gather


def _h5_reader(
    epoch: _H5Epoch, by_offset: bool = _BY_OFFSET, block_rows: int | None = _BLOCK_ROWS, read_ahead: bool = _READ_AHEAD
) -> Iterator[tuple[np.ndarray, ...]]:
    """Takes rows straight from the file, around HDF5."""
    columns = epoch.columns
    order = epoch.order
    if block_rows:
        groups = _h5_block_groups(order, block_rows, epoch.seed)
        order = np.concatenate([(starts[numbers] + places).astype(order.dtype) for starts, numbers, places in groups])
    with ExitStack() as stack:
        opened = {}
        for name in {column.file.filename for column in columns}:
            stream = stack.enter_context(open(name, "rb"))
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            if read_ahead and 4 * len(order) > len(columns[0].array):
                _ = mapped[:: 2**16]
            opened[name] = (stream, mapped)
        gatherers = [_h5_gatherer(column, *opened[column.file.filename], by_offset) for column in columns]
        for rows in _h5_share(order, epoch.batch_size, epoch.part, epoch.parts):
            yield tuple(gather(rows) for gather in gatherers)
