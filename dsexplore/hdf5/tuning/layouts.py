"""The layouts that are worth trying for the arrays of a file, each as arguments of `create_dataset`.

In `chunks`, a side of None takes the whole axis.
"""

import math
from collections.abc import Sequence

import h5py
import numpy as np

from dsexplore.base.units import KIB, MIB
from dsexplore.data.formats.base import Node
from dsexplore.hdf5.tuning.files import row_bytes

CURRENT = "as it is"
LAST_BUILT_IN_FILTER = 255  # higher numbers are those of plugins

Options = dict[str, object]
Layout = dict[str, Options]  # by the name of the array


def current_layout(path: str, arrays: Sequence[Node], rows: int) -> Layout | None:
    """For a sample of so many rows. None where a copy would break the file."""
    with open(path, "rb") as stream, h5py.File(stream, "r") as file:
        are_its_own = all(isinstance(file.get(each.name, getlink=True), h5py.HardLink) for each in arrays)
        if not are_its_own or any(file[each.name].is_virtual for each in arrays) or _has_references(file):
            return None
        return {each.name: _options_of(file[each.name], rows) for each in arrays}


def candidates(current: Layout, arrays: Sequence[Node], lead: Node, rows: int) -> dict[str, Layout]:
    """By name, with the current layout first. `lead` is the array with the largest rows."""

    def chunked(chunk_bytes: int, filters: Options) -> Layout:
        return {each.name: _chunked(each, rows, chunk_bytes, filters) for each in arrays}

    others: dict[str, Layout] = {
        "contiguous": {each.name: {} for each in arrays},
        "1 MiB chunks": chunked(MIB, {}),
        "64 KiB chunks, lzf": chunked(64 * KIB, {"compression": "lzf", "shuffle": True}),
    }
    if lead.compression:
        # scaleoffset loses digits.
        packing = {name: value for name, value in current[lead.name].items() if name not in ("chunks", "scaleoffset")}
        others[f"64 KiB chunks, {lead.compression}"] = chunked(64 * KIB, packing)
    return {CURRENT: current} | {name: layout for name, layout in others.items() if layout != current}


def _chunked(array: Node, rows: int, chunk_bytes: int, filters: Options) -> Options:
    shape = array.shape or ()
    if not math.prod(shape):
        return {}
    whole_axes = [None] * (len(shape) - 1)  # which may differ between files
    chunks = (max(1, min(rows, chunk_bytes // row_bytes(array))), *whole_axes)
    return {"chunks": chunks} if array.dtype.hasobject else {"chunks": chunks, **filters}


def _options_of(array: h5py.Dataset, rows: int) -> Options:
    if not array.chunks:
        return {}
    sides = [None if side >= size else side for side, size in zip(array.chunks[1:], array.shape[1:], strict=True)]
    options: Options = {"chunks": (min(array.chunks[0], rows), *sides)}
    plist = array.id.get_create_plist()
    for number, _, values, _ in map(plist.get_filter, range(plist.get_nfilters())):
        if array.compression in (None, "unknown") and number > LAST_BUILT_IN_FILTER:
            options.update(compression=number, compression_opts=tuple(values))
    known = ("compression", "compression_opts", "shuffle", "fletcher32", "scaleoffset")
    return {name: value for name in known if (value := getattr(array, name))} | options


def _has_references(file: h5py.File) -> bool:
    """They are addresses, which would point elsewhere in a copy. netCDF's dimensions are made of them."""

    def holds(_: str, item: h5py.HLObject) -> bool | None:
        dtypes = [item.attrs.get_id(name).dtype for name in item.attrs]
        if hasattr(item, "dtype"):
            dtypes.append(item.dtype)
        return True if any(map(_is_reference, dtypes)) else None  # h5py visits on after None alone

    return bool(holds("/", file) or file.visititems(holds))


def _is_reference(dtype: np.dtype) -> bool:
    if h5py.check_ref_dtype(dtype.base):
        return True
    parts = [field[0] for field in dtype.fields.values()] if dtype.fields else [h5py.check_vlen_dtype(dtype)]
    return any(isinstance(part, np.dtype) and _is_reference(part) for part in parts)
