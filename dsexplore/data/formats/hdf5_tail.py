"""The end of an HDF5 file. Values without a filter carry no checksum, so only their pattern can show zeroing."""

from typing import Any

import h5py
import numpy as np

LEAST_ZEROS = 512  # fewer may well be data
LEAST_ROWS, DENSE_VALUES, MOST_VALUES = 16, 4096, 2**28  # what is compared with, of the rows before the zeros


def _chunks(array: h5py.Dataset, wanted: Any) -> Any:
    """Calls `wanted` with each stored chunk until it returns something."""
    return array.id.chunk_iter(wanted) if array.chunks else None


def last_chunk(array: h5py.Dataset) -> Any:
    """The stored chunk that lies last in the file, or None."""
    last: list[Any] = []

    def keep(chunk: Any) -> None:
        if not last or chunk.byte_offset > last[0].byte_offset:
            last[:] = [chunk]

    _chunks(array, keep)
    return last[0] if last else None


def zeroed_values(array: h5py.Dataset, zeros: int, size: int) -> tuple[int, bool] | None:
    """If the closing zeros start after rows that all hold data: that row, and whether it is surely damage.

    Rows that were never written start with their first value, and padding ends with its row. Damage does neither.
    """
    if size - zeros < LEAST_ZEROS or array.dtype.kind not in "fiu" or not array.shape:
        return None
    if array.id.get_create_plist().get_nfilters():
        return None
    chunk = _chunks(array, lambda each: each if each.byte_offset < zeros < each.byte_offset + each.size else None)
    start, shape = (chunk.byte_offset, array.chunks) if chunk else (array.id.get_offset(), array.shape)
    if start is None or not 0 < (first := -((start - zeros) // array.dtype.itemsize)) < np.prod(shape):
        return None
    inner = np.unravel_index(first, shape)
    place = np.add(inner, chunk.chunk_offset if chunk else 0)
    if (place >= array.shape).any():  # the padding of a chunk at the array's edge
        return None
    row = int(place[0])
    width = array.size // len(array)
    rows = max(LEAST_ROWS, -(-DENSE_VALUES // width))
    if row < 2 or rows * width > MOST_VALUES:
        return None
    before = array[max(0, row - rows) : row].reshape(-1, width) != 0
    if before.size < LEAST_ZEROS or not before.any(axis=1).all():
        return None
    padding = int(before[:, ::-1].argmax(axis=1).max())  # the most zeros that a row before ends in
    missing = width - int(np.ravel_multi_index(place[1:], array.shape[1:])) if array.ndim > 1 else width
    if row + 1 == len(array) and missing <= 2 * padding:
        return None
    return row, any(inner[1:]) and row + 1 < len(array) and missing > 2 * padding + LEAST_ROWS and padding < width / 8
