from typing import Any, NamedTuple

import h5py
import numpy as np


class _H5Array(NamedTuple):
    """An array of one file. Where its rows lie there as they do in memory, each `run` of them has one of `starts`."""

    path: str
    stamp: tuple[int, int]
    length: int
    row_shape: tuple[int, ...]
    dtype: np.dtype
    width: int  # of a row, in bytes
    starts: np.ndarray | None
    run: int


def _h5_offsets(array: h5py.Dataset, file: h5py.File) -> tuple[np.ndarray, int] | None:
    """Where each run of whole rows lies in the file, and the rows in a run. None unless they lie there as in memory."""
    plain = not (array.id.get_create_plist().get_nfilters() or array.is_virtual or array.external)
    is_its_own = array.id.fileno == file.id.fileno
    if not plain or not is_its_own or file.userblock_size or not array.size or array.dtype.kind not in "biufcS":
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


def _h5_numpy_converts(stored: np.dtype, conversions: dict[str, Any]) -> bool:
    """Whether NumPy gives what HDF5 would, which clips a number that does not fit."""
    if set(conversions) != {"astype"}:
        return not conversions
    wanted = np.dtype(conversions["astype"])
    if stored.kind not in "iuf" or not stored.isnative or not wanted.isnative:
        return False
    return wanted in (np.float32, np.float64) or (wanted.kind in "iu" and np.can_cast(stored, wanted))
