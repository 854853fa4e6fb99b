"""What an index into an HDF5 array selects."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Index: TypeAlias = Any  # whatever stands between the brackets of a read
KINDS = ("row", "slice", "stride", "list", "mask", "columns", "all", "other")
ROW, SLICE, STRIDE, LIST, MASK, COLUMNS, ALL, OTHER = range(len(KINDS))


class Axis(NamedTuple):
    """The selection along one axis. `cells` is how many chunks it touches along that axis."""

    kind: int
    first: int
    last: int
    length: int
    cells: int
    indices: np.ndarray | None = None


def along(index: Index, size: int, chunk: int) -> Axis:
    """`index` is one that h5py has accepted, so a list is in rising order."""
    if isinstance(index, slice):
        start, stop, step = index.indices(size)
        length = len(range(start, stop, step))
        last = start + (length - 1) * step
        cells = min(length, last // chunk - start // chunk + 1) if length else 0
        if step > 1:
            return Axis(STRIDE, start, last, length, cells)
        return Axis(ALL if length == size else SLICE, start, last, length, cells)
    if isinstance(index, int | np.integer) or np.ndim(index) == 0:
        row = int(index) % size
        return Axis(ROW, row, row, 1, 1)
    given = np.asarray(index)
    if given.dtype == bool:
        kind = MASK
        rows = np.flatnonzero(given)
    else:
        kind = LIST
        rows = given.astype(np.int64) % size
    if not len(rows):
        return Axis(kind, 0, -1, 0, 0)
    cells = 1 + int(np.count_nonzero(np.diff(rows // chunk)))
    return Axis(kind, int(rows[0]), int(rows[-1]), len(rows), cells, rows)


def across(index: Index, shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[Axis, int, int]:
    """Any index: the selection of rows, and in each of them the number of values and of chunks."""
    parts = [part for part in (index if type(index) is tuple else (index,)) if not isinstance(part, str)]
    gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    del parts[gap : gap + 1]
    parts[gap:gap] = [slice(None)] * (len(shape) - len(parts))
    rows, *others = (along(*each) for each in zip(parts, shape, chunks, strict=True))
    values = 1
    cells = 1
    for axis in others:
        values *= axis.length
        cells *= axis.cells
    if rows.kind == ALL and any(axis.kind != ALL for axis in others):
        rows = rows._replace(kind=COLUMNS)
    return rows, values, cells
