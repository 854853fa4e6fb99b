"""Arrow arrays on their way into Parquet: from NumPy's, in types that Parquet has, and the size of each row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsexplore.base.aliases import Value
from dsexplore.data.formats.batch import UNFIT, array_of
from dsexplore.media.values import untensored
from dsexplore.packing.spool import Integers

VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
VARYING = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def array_from(values: list[Value]) -> "pa.Array | None":
    """None where the values have no one type. Arrays keep their dtype, and become lists within lists."""
    arrays = [untensored(value) for value in values]
    first = arrays[0]
    is_numeric = isinstance(first, np.ndarray) and first.dtype.kind in "iufb" and first.size
    if not is_numeric or any(getattr(each, "shape", None) != first.shape for each in arrays):
        return array_of(values)
    stacked = np.stack(arrays)
    array = pa.array(stacked.astype(stacked.dtype.newbyteorder("="), copy=False).ravel())
    for length in reversed(first.shape):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, length, dtype=np.int32), array)
    return array


def plain(array: pa.Array) -> pa.Array:
    """Without a dictionary, which each chunk would have its own of, and without views."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(VIEWS[array.type]) if isinstance(array, pa.StringViewArray | pa.BinaryViewArray) else array


def as_type(column: pa.ChunkedArray, kind: pa.DataType) -> "pa.Array | pa.ChunkedArray":
    if column.type == kind:
        return column
    try:
        return column.cast(kind)
    except UNFIT:  # as for an object that lacks a field
        return pa.array(column.to_pylist(), kind)


def row_bytes(array: pa.Array) -> Integers:
    """About what each row takes in memory."""
    if isinstance(array, pa.ExtensionArray):
        return row_bytes(array.storage)
    if array.type in VARYING:
        return pc.binary_length(array).fill_null(0).to_numpy().astype(np.int64) + 4
    if isinstance(array, pa.StructArray):
        return sum(map(row_bytes, array.flatten()), np.ones(len(array), np.int64))
    if isinstance(array, pa.ListArray | pa.LargeListArray) and not pa.types.is_map(array.type):
        lengths = array.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        items = array.flatten()
        if pa.types.is_primitive(items.type):
            return lengths * items.nbytes // max(1, len(items)) + 4
        ends = np.concatenate([[0], np.cumsum(row_bytes(items))])[np.cumsum(lengths)]
        return np.diff(ends, prepend=0) + 4
    return np.full(len(array), max(1, array.nbytes // max(1, len(array))))
