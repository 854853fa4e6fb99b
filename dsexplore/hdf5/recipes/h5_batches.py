import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dsexplore.hdf5.recipes.h5_columns import _h5_columns, _H5Column
from dsexplore.hdf5.recipes.h5_epoch import _H5Epoch
from dsexplore.hdf5.recipes.h5_files import _h5_paths, _h5_stamp, _H5Files
from dsexplore.hdf5.recipes.h5_select import _h5_reader

_PATH: Any = "data.h5"
_READS: list[dict[str, Any]] = []
_ROWS: Any = "all"
_BATCH_SIZE: int = 256
_DROP_LAST: bool = False
_RUN_ROWS: int | None = 1  # runs of this many rows come in random order; None leaves the order as it is
_CACHE_BYTES: int | None = None  # of chunks, for each array
_IN_TURN: bool = False  # one file comes after another, and `rows` are those of each
_USES_OFFSETS: bool = False


def _h5_order(rows: Any, length: int, run_rows: int | None, seed: int) -> np.ndarray:
    if isinstance(rows, str) and rows == "all":
        rows = range(length)
    if isinstance(rows, slice):
        rows = range(length)[rows]
    if isinstance(rows, range) and 0 <= rows.start <= rows.stop <= length and rows.step > 0:
        order = np.arange(rows.start, rows.stop, rows.step, dtype=np.min_scalar_type(length))
    else:
        order = np.asarray(rows)
        if order.dtype == bool and order.shape == (length,):
            order = np.flatnonzero(order)
        if order.dtype.kind not in "iu" or order.ndim != 1 or ((order < 0) | (order >= length)).any():
            raise ValueError(f'rows= has to be "all", a range, a slice, a mask, or row numbers below {length:,}.')
        if len(np.unique(order)) < len(order):
            raise ValueError("rows= names a row more than once. An epoch has each row once.")
        order = order.astype(np.min_scalar_type(length))
    if run_rows == 1:
        np.random.default_rng(seed).shuffle(order)
    elif run_rows:
        runs = order[: len(order) // run_rows * run_rows].reshape(-1, run_rows)
        runs[:] = runs[np.random.default_rng(seed).permutation(len(runs))]
    return order


@functools.lru_cache(2)  # for training and validation
def _h5_known_columns(files: Any, reads: Any, cache_bytes: int | None, with_offsets: bool) -> list[_H5Column]:
    """Later epochs need not find the arrays again. `files` has each path with its stamp, so a change shows."""
    paths = [path for path, _ in files]
    return _h5_columns(_H5Files(len(reads), cache_bytes), paths, list(map(dict, reads)), with_offsets)


def read_batches(
    path: Any = _PATH,
    seed: int = 0,
    part: int = 0,
    parts: int = 1,
    *,
    rows: Any = _ROWS,
    drop_last: bool = _DROP_LAST,
    _job: Any = (_h5_reader, _READS, _BATCH_SIZE, _RUN_ROWS, _CACHE_BYTES, _IN_TURN, _USES_OFFSETS),
) -> Iterator[tuple[Any, ...]]:
    """One epoch of tuples, an array a read. With the same seed, each `part` of `parts` gives its own share of it.

    `path` is a file, a folder, a glob or a list. `rows` is "all", a range, a slice, a mask or row numbers, which count
    through all the files. Rows that differ between files in shape or type come as a list, in place of an array.
    """
    reader, reads, batch_size, run_rows, cache_bytes, in_turn, uses_offsets = _job
    if not 0 <= part < parts:
        raise ValueError(f"part={part} is not one of {parts} parts, which count from 0.")
    paths = _h5_paths(path)
    step = 1 + max(read.get("file", 0) for read in reads) if in_turn else len(paths)
    for turn, at in enumerate(range(0, len(paths), step)):
        files = tuple((each, _h5_stamp(each)) for each in paths[at : at + step])
        columns = _h5_known_columns(files, tuple(tuple(read.items()) for read in reads), cache_bytes, uses_offsets)
        own_seed = seed + turn * 2**32
        order = _h5_order(rows, len(columns[0]), run_rows, own_seed)
        if not len(order):
            continue
        try:
            for batch in reader(_H5Epoch(columns, order, batch_size, own_seed, part, parts)):
                if len(batch[0]) == batch_size or not drop_last:
                    pairs = zip(columns, batch, strict=True)
                    yield tuple([list(values) if column.is_ragged else values for column, values in pairs])
        finally:
            columns[0].files.close()
