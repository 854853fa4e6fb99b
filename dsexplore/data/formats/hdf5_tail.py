"""The end of an HDF5 file. Values without a filter carry no checksum, so only their pattern can show zeroing."""

from typing import NamedTuple

import h5py
import numpy as np
from h5py.h5d import StoreInfo
from numpy.typing import NDArray

LEAST_ZEROS = 512  # fewer may well be data
# What is compared with, of the rows before the zeros.
LEAST_ROWS = 16
DENSE_VALUES = 4096
MOST_VALUES = 2**28


class ZeroedRows(NamedTuple):
    first: int
    is_damage: bool  # for sure; else the rows may never have been written


class _FirstZero(NamedTuple):
    """The index of the first value among the closing zeros."""

    in_array: NDArray[np.intp]
    in_chunk: tuple[np.intp, ...]  # an array with no chunks counts as one


def last_chunk(array: h5py.Dataset) -> StoreInfo | None:
    """The stored chunk that lies last in the file."""
    last = None

    def keep(chunk: StoreInfo) -> None:
        nonlocal last
        if last is None or chunk.byte_offset > last.byte_offset:
            last = chunk

    if array.chunks:
        array.id.chunk_iter(keep)
    return last


def _chunk_around(array: h5py.Dataset, offset: int) -> StoreInfo | None:
    def if_around(chunk: StoreInfo) -> StoreInfo | None:
        return chunk if chunk.byte_offset < offset < chunk.byte_offset + chunk.size else None

    return array.id.chunk_iter(if_around) if array.chunks else None


def _first_zero(array: h5py.Dataset, zeros: int) -> _FirstZero | None:
    """None unless the byte `zeros` of the file lies among the array's values, after the first."""
    chunk = _chunk_around(array, zeros)
    start = chunk.byte_offset if chunk else array.id.get_offset()
    shape = array.chunks if chunk else array.shape
    if start is None:
        return None
    values_before = -((start - zeros) // array.dtype.itemsize)
    if not 0 < values_before < np.prod(shape):
        return None
    in_chunk = np.unravel_index(values_before, shape)
    in_array = np.add(in_chunk, chunk.chunk_offset if chunk else 0)
    if (in_array >= array.shape).any():  # the padding of a chunk at the array's edge
        return None
    return _FirstZero(in_array, in_chunk)


def _padding_before(array: h5py.Dataset, row: int, width: int) -> int | None:
    """The most zeros that a row ends in, among those just before `row`. None unless they all hold data."""
    rows = max(LEAST_ROWS, -(-DENSE_VALUES // width))
    if row < 2 or rows * width > MOST_VALUES:
        return None
    is_set = array[max(0, row - rows) : row].reshape(-1, width) != 0
    if is_set.size < LEAST_ZEROS or not is_set.any(axis=1).all():
        return None
    return int(is_set[:, ::-1].argmax(axis=1).max())


def _has_plain_numbers(array: h5py.Dataset) -> bool:
    return array.dtype.kind in "fiu" and bool(array.shape) and not array.id.get_create_plist().get_nfilters()


def zeroed_rows(array: h5py.Dataset, zeros: int, size: int) -> ZeroedRows | None:
    """If the closing zeros, from the byte `zeros` of a file of this `size`, start after rows that all hold data.

    Rows that were never written start with their first value, and padding ends with its row. Damage does neither.
    """
    if size - zeros < LEAST_ZEROS or not _has_plain_numbers(array):
        return None
    first = _first_zero(array, zeros)
    if first is None:
        return None
    row = int(first.in_array[0])
    width = array.size // len(array)
    padding = _padding_before(array, row, width)
    if padding is None:
        return None
    missing = width - int(np.ravel_multi_index(first.in_array[1:], array.shape[1:])) if array.ndim > 1 else width
    if row + 1 == len(array):
        return ZeroedRows(row, is_damage=False) if missing > 2 * padding else None
    starts_inside_row = any(first.in_chunk[1:])
    return ZeroedRows(row, starts_inside_row and missing > 2 * padding + LEAST_ROWS and padding < width / 8)
