import bisect
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from dsexplore.hdf5.recipes.h5_files import _h5_stamp, _H5Files
from dsexplore.hdf5.recipes.h5_places import _h5_numpy_converts, _h5_offsets, _H5Array

_H5_SPARE_BYTES = 2**18  # a row is read by offset, and so whole, only if no more than this of it is left unused
# An array that only HDF5 can read, such as text, is held in memory if it is small, which spares each row an open.
_H5_HELD_BYTES = 2**16  # in one file
_H5_ALL_HELD_BYTES = 2**25  # for one key


class _H5Column:
    """The arrays of one key in all files, end to end, with what is taken of each row.

    `columns` has an entry for each further axis, and `conversions` are h5py's. Where rows differ between files in
    shape or type, the column `is_ragged`, and its values are objects.
    """

    def __init__(self, files: _H5Files, key: str, columns: Any = (), **conversions: Any) -> None:
        self.files = files
        self.key = key
        self.conversions = conversions
        self.is_plain = not columns and not conversions
        self.arrays: list[_H5Array] = []
        self.starts = [0]  # the number of each file's first row, and then the length
        self.forms: dict[Any, np.ndarray] = {}  # an array of no rows for each stored shape and type
        self.is_ragged = False
        self.held: dict[int, np.ndarray] = {}  # by the number of the file
        self.held_bytes = 0
        self.index: list[int | slice] = [slice(None)] * len(columns)
        self.lists: dict[int, list[int]] = {}  # taken after the read, as h5py allows one list and the rows may need it
        for at, part in enumerate(columns):
            if isinstance(part, int):
                self.index[at] = part
            elif part[0] == "slice":
                self.index[at] = slice(*part[1:])
            else:
                self.lists[1 + sum(isinstance(each, slice) for each in self.index[:at])] = part[1]

    def add(self, path: str, with_offsets: bool) -> None:
        stamp = _h5_stamp(path)
        file = self.files.opened(path)
        array = file.get(self.key)
        if not isinstance(array, h5py.Dataset) or not array.shape:
            raise ValueError(f"{path} has no rows under {self.key}. Leave it out of path=.")
        length, *shape = array.shape
        form = (*shape, array.dtype)
        width = array.dtype.itemsize * math.prod(shape)
        found = None
        if length and form not in self.forms:
            self.forms[form] = self._selected(array, slice(0))
            self.is_ragged = len({(each.shape, each.dtype) for each in self.forms.values()}) > 1
        if length and with_offsets and _h5_numpy_converts(array.dtype, self.conversions):
            spare = width - array.dtype.itemsize * math.prod(self.forms[form].shape[1:])
            found = _h5_offsets(array, file) if spare <= _H5_SPARE_BYTES else None
        if length and with_offsets and not found:
            self._hold(array)
        self.arrays.append(_H5Array(path, stamp, length, tuple(shape), array.dtype, width, *(found or (None, 0))))
        self.starts.append(self.starts[-1] + length)

    def _hold(self, array: h5py.Dataset) -> None:
        has_known_size = not array.dtype.hasobject or h5py.check_string_dtype(array.dtype)
        if has_known_size and array.nbytes <= _H5_HELD_BYTES and self.held_bytes < _H5_ALL_HELD_BYTES:
            values = self._selected(array, slice(None))
            self.held[len(self.arrays)] = values
            self.held_bytes += sum(map(sys.getsizeof, values.flat)) if values.dtype.hasobject else values.nbytes

    def __len__(self) -> int:
        return self.starts[-1]

    def locate(self, row: int) -> tuple[int, int]:
        """The number of its file, and its place there."""
        number = bisect.bisect_right(self.starts, row) - 1
        return number, row - self.starts[number]

    def empty(self, length: int) -> np.ndarray:
        if self.is_ragged:
            return np.empty(length, object)
        form = next(iter(self.forms.values()))
        return np.empty((length, *form.shape[1:]), form.dtype)

    def _selected(self, view: Any, rows: slice | np.ndarray) -> np.ndarray:
        # Older h5py wants a lone mask in the array's shape.
        rest: list[Any] = [...] if view.ndim > 1 and not self.index else self.index
        for method, argument in self.conversions.items():
            view = view.asstr(*argument) if method == "asstr" else getattr(view, method)(argument)
        return self._listed(view[(rows, *rest)])

    def _listed(self, values: np.ndarray) -> np.ndarray:
        for axis, numbers in self.lists.items():
            values = values.take(numbers, axis)
        return values

    def opened(self, number: int) -> h5py.Dataset:
        return self.files.own().arrays(self.arrays[number].path, self.key)

    def ask(self, number: int, index: slice | np.ndarray) -> np.ndarray:
        """What h5py gives for this index into one file."""
        return self._selected(self.opened(number), index)

    def through_h5py(self, number: int, rows: range | np.ndarray) -> np.ndarray:
        """Any rows of one file, in any order."""
        if isinstance(rows, range) or (np.diff(rows) == 1).all():
            return self.ask(number, slice(rows[0], rows[-1] + 1))
        rising = np.sort(rows)
        if rising[-1] - rising[0] < 4 * len(rows):
            return self.ask(number, slice(rising[0], rising[-1] + 1))[rows - rising[0]]
        return self.ask(number, rising)[np.searchsorted(rising, rows)]

    def by_offset(self, number: int, rows: range) -> np.ndarray:
        """A run of rows of one file, around HDF5 where they are held or their offsets are known."""
        array = self.arrays[number]
        if number in self.held:
            return self.held[number][rows.start : rows.stop].copy()
        if array.starts is None:
            return self.through_h5py(number, rows)
        stream = self.files.own().opened(array.path, array.stamp)
        raw = np.empty(len(rows) * array.width, np.uint8)
        for row in range(rows.start - rows.start % array.run, rows.stop, array.run):
            target = raw.data[max(0, row - rows.start) * array.width : (row + array.run - rows.start) * array.width]
            stream.fill(target, int(array.starts[row // array.run]) + max(0, rows.start - row) * array.width)
        return self.of_bytes(array, raw)

    def of_bytes(self, array: _H5Array, raw: np.ndarray) -> np.ndarray:
        values = raw.view(array.dtype).reshape(-1, *array.row_shape)
        if self.is_plain:
            return values
        values = self._listed(values[(slice(None), *self.index)])
        return np.ascontiguousarray(values, self.conversions.get("astype"))

    def by_file(self, rows: range | np.ndarray) -> Iterator[tuple[int, Any, Any]]:
        """For each file that has some of these rows: its number, their places in it, and their places among these."""
        if isinstance(rows, range):
            at = 0
            while at < len(rows):
                number, first = self.locate(rows[at])
                count = min(len(rows) - at, self.arrays[number].length - first)
                yield number, range(first, first + count), slice(at, at + count)
                at += count
            return
        groups: dict[int, list[int]] = {}
        for place, row in enumerate(rows.tolist()):
            groups.setdefault(self.locate(row)[0], []).append(place)
        for number, places in groups.items():
            yield number, rows[places] - self.starts[number], places

    def take(self, rows: range | np.ndarray, read: Callable[[int, Any], np.ndarray] | None = None) -> np.ndarray:
        """Any rows, in any order. `read` gets those of one file."""
        read = read or self.through_h5py
        if len(self.arrays) == 1:
            return read(0, rows)
        values = self.empty(len(rows))
        for number, its_rows, places in self.by_file(rows):
            found = read(number, its_rows)
            if self.is_ragged:  # each by itself, as a view would keep the others in memory
                found = np.fromiter((row.copy() for row in found) if found.ndim > 1 else found, object)
            values[places] = found
        return values

    def fill(self, target: np.ndarray, start: int) -> None:
        """With the rows from `start` on, as read_direct does, without its cost for each call."""
        rows = range(start, start + len(target))
        if not self.is_plain or target.dtype.hasobject or not target.size:
            target[:] = self.take(rows)
            return
        for number, its_rows, places in self.by_file(rows):
            part = target[places]
            if self.arrays[number].dtype.shape:
                part[:] = self.through_h5py(number, its_rows)
                continue
            handle = self.opened(number).id
            space = handle.get_space()
            space.select_hyperslab((its_rows.start,) + (0,) * (part.ndim - 1), part.shape)
            handle.read(h5py.h5s.create_simple(part.shape), space, part)


def _h5_columns(files: _H5Files, paths: list[str], reads: list[dict[str, Any]], with_offsets: bool) -> list[_H5Column]:
    """Opens each file once. Where a batch comes from several files, `paths` has them side by side."""
    together = 1 + max(read.get("file", 0) for read in reads)
    if len(paths) % together:
        raise ValueError(f"Each batch comes from {together} files. Pass them all as path=, in a list.")
    columns = [_H5Column(files, **{name: read[name] for name in read if name != "file"}) for read in reads]
    for at in range(0, len(paths), together):
        try:
            for column, read in zip(columns, reads, strict=True):
                column.add(paths[at + read.get("file", 0)], with_offsets)
        finally:
            files.close()
        if len(set(map(len, columns))) > 1:
            raise ValueError(f"The arrays of {paths[at : at + together]} differ in length.")
    return columns


def _h5_row(columns: list[_H5Column], row: int) -> tuple[Any, ...]:
    number, place = columns[0].locate(row)
    rows = range(place, place + 1)
    return tuple([column.by_offset(number, rows)[0] for column in columns])
