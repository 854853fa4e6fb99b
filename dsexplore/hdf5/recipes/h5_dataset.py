import operator
from typing import Any

import numpy as np

from dsexplore.hdf5.recipes.h5_batches import _IN_TURN, _PATH, _READS, _ROWS, _h5_order
from dsexplore.hdf5.recipes.h5_columns import _h5_columns, _h5_row
from dsexplore.hdf5.recipes.h5_files import _h5_paths, _H5Files

_ROW_CACHE_BYTES: int | None = None  # of chunks, for each array of `Rows`


class Rows:
    """A map-style dataset over all the files. `rows[i]` is a tuple, an array a read. Workers may be of any kind."""

    def __init__(
        self, path: Any = _PATH, *, rows: Any = _ROWS, _job: Any = (_READS, _IN_TURN, _ROW_CACHE_BYTES)
    ) -> None:
        reads, in_turn, cache_bytes = _job
        self._files = _H5Files(len(reads), cache_bytes)
        self._columns = _h5_columns(self._files, _h5_paths(path), reads, with_offsets=True)
        self._attributes: dict[tuple[str, str], dict[str, Any]] = {}
        starts = self._columns[0].starts if in_turn else [0, len(self._columns[0])]
        spans = zip(starts, np.diff(starts).tolist(), strict=False)
        self._order = np.concatenate([start + _h5_order(rows, size, None, 0).astype(int) for start, size in spans])

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return _h5_row(self._columns, self._order.item(operator.index(index)))

    def locate(self, index: int) -> tuple[str, int]:
        """The file of a row, and its number there."""
        number, row = self._columns[0].locate(self._order.item(operator.index(index)))
        return self._columns[0].arrays[number].path, row

    def attrs(self, index: int, key: str = "/") -> dict[str, Any]:
        """The attributes of a row's file, or of a group or an array in it. They are read once."""
        path, _ = self.locate(index)
        if (path, key) not in self._attributes:
            self._attributes[path, key] = dict(self._files.own().opened(path)[key].attrs)
        return dict(self._attributes[path, key])

    def whole(self, index: int, key: str) -> Any:
        """All of another array in a row's file, such as a mask or a header."""
        path, _ = self.locate(index)
        return self._files.own().opened(path)[key][()]
