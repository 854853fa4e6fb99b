"""Turns one read into its figures, and adds them to the log."""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence

import h5py
import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.units import KIB
from dsexplore.base.usercode import Line
from dsexplore.hdf5.profiling.journal import Journal
from dsexplore.hdf5.profiling.loaders import Pass
from dsexplore.hdf5.profiling.log import Log, Site
from dsexplore.hdf5.profiling.selections import ALL, KINDS, OTHER, Axis, Index, across, along
from dsexplore.hdf5.profiling.trace import MOST_STREAMS, NO_STREAM, Array, Stream
from dsexplore.hdf5.profiling.views import View, Wrapper, view_of

SIEVE_BYTES = 64 * KIB  # the least that HDF5 reads from a contiguous array
LARGE_BYTES = 256 * KIB
ROW_INDEXES = (slice, int, np.int64)  # that take whole rows, and cannot be changed after the read

CHECKSUM_AND_SHUFFLE = (h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_SHUFFLE)  # the filters that pack nothing

# These are made at each read, for which a NamedTuple takes ten times as long.
Conversion = tuple[np.dtype | None, Wrapper]  # as for `view_of`
# Whether a read is the first through its handle, its index, its conversion, and its loader's batch.
Asked = tuple[bool, Index, Conversion | None, int]
Callers = tuple[int | str, ...]


def _compression(dataset: h5py.Dataset) -> str | None:
    """h5py has no name for the filter of a plugin."""
    if dataset.compression and dataset.compression != "unknown":
        return dataset.compression
    plist = dataset.id.get_create_plist()
    for at in reversed(range(plist.get_nfilters())):
        number, _, _, name = plist.get_filter(at)
        if number not in CHECKSUM_AND_SHUFFLE:
            return name.decode(errors="replace").split(";")[0] or None
    return None


def _array_of(dataset: h5py.Dataset, file: str, counts: bool) -> Array:
    shape = dataset.shape or ()
    size = math.prod(shape) * dataset.dtype.itemsize
    compression = _compression(dataset)
    packing = dataset.id.get_storage_size() / size if compression and size else 1.0
    return Array(
        file=file,
        key=dataset.name or "(unnamed)",
        shape=shape,
        item_bytes=dataset.dtype.itemsize,
        chunks=dataset.chunks,
        compression=compression,
        packing=packing or 1.0,
        cache_bytes=dataset.id.get_access_plist().get_chunk_cache()[1] if dataset.chunks else 0,
        is_counted=counts and dataset.file.driver != "core" and os.path.isfile(file),
    )


class Tracked:
    """An array, with what is needed at each read worked out once."""

    def __init__(self, dataset: h5py.Dataset, file: str, counts: bool) -> None:
        self.array = _array_of(dataset, file, counts)
        shape = self.array.shape
        chunks = self.array.chunks
        self.shape: tuple[int, ...] = shape
        self.dtype = dataset.dtype
        self.is_counted = self.array.is_counted
        self.has_objects = dataset.dtype.hasobject
        self.row_values = math.prod(shape[1:])
        self.item_bytes = dataset.dtype.itemsize
        # A contiguous array counts as chunks of whole rows, of the size that HDF5 reads at once.
        self.grid = chunks or (max(1, SIEVE_BYTES // max(1, self.row_values * self.item_bytes)), *shape[1:])
        self.row_cells = math.prod(
            -(-size // max(1, cell)) for size, cell in zip(shape[1:], self.grid[1:], strict=True)
        )
        self.chunk_bytes = math.prod(self.grid) * self.item_bytes
        self.last = -1
        self.sites: dict[tuple[Line | None, int], int] = {}  # their numbers in the log
        self.streams: dict[tuple[object, ...], int] = {}
        self.cached: OrderedDict[int, None] = OrderedDict()

    def estimate(self, rows: Axis, cells: int, requested: int) -> float:
        """What a read fetches, by a model of HDF5's cache, where the system does not count."""
        array = self.array
        step = self.grid[0]
        if array.chunks and not array.compression and self.chunk_bytes > array.cache_bytes:
            return requested  # such chunks are read in part
        if not array.chunks and rows.indices is not None:  # each fetch starts at a row that the last one did not reach
            beyond = np.searchsorted(rows.indices, rows.indices + step).tolist()
            at = 0
            fetches = 0
            while at < rows.length:
                at = beyond[at]
                fetches += 1
            return fetches * self.chunk_bytes
        room = array.cache_bytes // (self.chunk_bytes * cells or 1) if array.chunks else 1
        if rows.indices is None:
            touched: Sequence[int] = range(rows.first // step, rows.last // step + 1)[-max(1, min(room, rows.cells)) :]
            hits = int(rows.first // step in self.cached)
        else:
            touched = np.unique(rows.indices // step).tolist()
            hits = sum(cell in self.cached for cell in touched[: max(1, room)])
        for cell in touched:
            self.cached[cell] = None
            self.cached.move_to_end(cell)
        while len(self.cached) > room:
            self.cached.popitem(last=False)
        return max(0, rows.cells - hits) * cells * self.chunk_bytes * array.packing


class Origin:
    """An array, and the line that reads it in one thread, for one chain of callers or one pass over a DataLoader."""

    def __init__(
        self, log: Log | Journal, tracked: Tracked, line: Line | None, callers: Callers, current: Pass
    ) -> None:
        self._log = log
        self.tracked = tracked
        self._line = line
        loader, self._pass = current
        self._place = (line, callers, loader)
        self._thread = threading.get_native_id()
        self._latest: tuple[object, int] = (None, NO_STREAM)  # columns, and their stream
        self.turn = 0  # how many reads it has made
        self.ratio = 0.0  # of bytes fetched to bytes requested, while its reads are large and steady

    def _site(self, kind: int) -> int:
        sites = self.tracked.sites
        if (self._line, kind) not in sites:
            sites[self._line, kind] = self._log.add_site(Site(self.tracked.array, self._line, KINDS[kind]))
        return sites[self._line, kind]

    def _stream(self, index: Index, conversion: Conversion | None) -> int:
        """Most reads take the same columns as the one before, which saves working out their view."""
        columns = index[1:] if type(index) is tuple else ()
        first = index[0] if type(index) is tuple and index else index
        is_simple = not conversion and first is not Ellipsis and not isinstance(first, str)
        is_simple = is_simple and (not columns or all(type(part) in ROW_INDEXES for part in columns))
        if is_simple and columns == self._latest[0]:
            return self._latest[1]
        converted, wrapper = conversion or (None, None)
        stream = self._stream_of(view_of(index, len(self.tracked.shape), self.tracked.dtype, converted, wrapper))
        if is_simple:
            self._latest = (columns, stream)
        return stream

    def _stream_of(self, view: View) -> int:
        streams = self.tracked.streams
        key = (*self._place, view)
        if key not in streams and len(streams) < MOST_STREAMS:
            streams[key] = self._log.add_stream(Stream(self.tracked.array, *self._place, view))
        return streams.get(key, NO_STREAM)

    def add(self, asked: Asked, result: Value, began: float, took: float, fetched: float | None) -> None:
        is_new, index, conversion, fetch = asked
        tracked = self.tracked
        shape = tracked.shape
        grid = tracked.grid
        try:
            if type(index) in ROW_INDEXES:
                rows = along(index, shape[0], grid[0])
                values = tracked.row_values
                cells = tracked.row_cells
            else:
                rows, values, cells = across(index, shape, grid)
        except (ValueError, TypeError, IndexError, ZeroDivisionError):  # a scalar, a region, a mask of every value
            rows = Axis(OTHER if shape else ALL, 0, 0, 1, 1)
            values = int(np.size(result))
            cells = 1
        kind, first, last, length, chunk_rows, indices = rows
        requested = length * values * tracked.item_bytes
        if tracked.has_objects:
            requested += _objects_bytes(result)
        if not tracked.is_counted:
            if is_new:
                tracked.cached.clear()
            fetched = tracked.estimate(rows, cells, requested) if kind != OTHER and shape else requested
        elif fetched is None:
            ratio = self.ratio or tracked.array.packing
            fetched = requested * ratio
        else:
            is_steady = requested >= LARGE_BYTES and abs(fetched / requested / tracked.array.packing - 1) < 0.1
            self.ratio = fetched / requested if is_steady else 0.0
        chunks = chunk_rows * cells
        is_again = first // grid[0] == tracked.last // grid[0]
        is_missed = is_again and fetched > (chunk_rows - 0.5) * cells * tracked.chunk_bytes * tracked.array.packing
        source = (self._site(kind), self._stream(index, conversion), self._thread, self._pass, fetch, began, took)
        amounts = (kind, first, last, length, chunk_rows, requested, fetched, chunks)
        read = (*source, *amounts, first > tracked.last, is_new, is_again, is_missed)
        self._log.add_read(read, None if last - first + 1 == length else indices)
        tracked.last = last


def _objects_bytes(result: Value) -> int:
    """The strings and ragged arrays that a read of variable length gave."""
    items = result.flat if getattr(result, "dtype", None) == "O" else [result]
    return sum(len(item) if isinstance(item, bytes | str) else getattr(item, "nbytes", 0) for item in items)
