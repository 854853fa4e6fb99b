"""The files of a source, and the arrays that they have under some keys."""

import dataclasses
import math
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple, cast

import h5py

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, listed
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.data.formats.base import Node
from dsexplore.data.formats.hdf5 import DEFAULT_NODES, Hdf5Reader
from dsexplore.data.formats.hdf5_links import way_out
from dsexplore.data.formats.hdf5_tree import node_of
from dsexplore.data.layout import Layout
from dsexplore.hdf5.recipes.h5_places import _h5_offsets
from dsexplore.report.findings import Finding

Arrays = dict[str, Node]  # of one file, by key


class Source(NamedTuple):
    """`keys` are those that the source itself names."""

    paths: Sequence[str]
    keys: Sequence[str] = ()
    notes: Sequence[Finding] = ()


def source_of(source: object) -> Source:
    if isinstance(source, h5py.Group | h5py.Dataset):
        return Source([os.path.abspath(source.file.filename)], [source.name])
    if isinstance(source, Data):
        keys = [source.key] if isinstance(source.key, str) else source.key
        return Source(_local([shard.path for shard in source.shards]), keys or ())
    if isinstance(source, str | os.PathLike) and os.path.isfile(os.path.expanduser(source)):
        return Source(_local([os.path.expanduser(source)]))
    layout = opening.layout_of(source)
    if layout.style == "live":
        raise OptionError(f"A {type(source).__name__} cannot be tuned here. Pass HDF5 files, or a profile of reads.")
    layout.require_listed()
    return _of_layout(layout)


def _of_layout(layout: Layout) -> Source:
    """Held-out files stay out of an epoch."""
    every = [file.path for split in layout.by_split for file in layout.files(split)]
    every += [file.path for file in layout.left_out]
    if "train" not in layout.splits or len(layout.splits) == 1:
        return Source(_local(sorted(every) if layout.style == "folder" else every))
    paths = sorted(file.path for file in layout.files("train"))
    others = sorted(set(every) - set(paths))
    message = f"Only the {counted(len(paths), 'file')} of the split train are read, and not {listed(others, 2)}."
    fix = "Pass other files as path= to Rows or read_batches. To tune all of them together, give a glob."
    return Source(_local(paths), notes=[Finding.of(codes.NOT_IN_BATCHES, message, fix, severity="info")])


def _local(paths: Sequence[str]) -> list[str]:
    for path in paths:
        if not os.path.isfile(path):
            raise OptionError(f"{path} is no file on this machine. Pass local HDF5 files.")
    return list(map(os.path.abspath, paths))


def _refuse_locked(path: str, stream: BinaryIO) -> None:
    """The exported reader opens the file by name, which a writer's lock forbids."""
    with suppress(ImportError, OSError):
        import fcntl

        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = "Close it where it is open with mode 'w', 'a' or 'r+', which may be this notebook, and tune again."
            raise DamagedFileError(path, "is locked by a writer", fix, codes.UNREADABLE) from None
        fcntl.flock(stream, fcntl.LOCK_UN)


def _refuse_absent(path: str, keys: Sequence[str]) -> None:
    """`dx.open` has refused these keys. Where one is absent, its advice would name its own argument, and not ours."""
    if not h5py.is_hdf5(path):
        return
    with h5py.File(path, "r") as file:
        absent = [name for name in (f"/{key.strip('/')}" for key in keys) if file.get(name) is None]
    if absent:
        nodes = opening.open(path).shards[0].tree(DEFAULT_NODES)
        arrays = listed(node.name for node in nodes if node.kind == "array") or "none"
        raise OptionError(f"{path} has no array {absent[0]}. Pass keys= one of: {arrays}.") from None


def arrays_under(path: str, keys: Sequence[str]) -> list[Node]:
    """Those of one file, as `dx.open` chooses them. This raises for a file that cannot be read, and says why."""
    with suppress(OSError), open(path, "rb") as stream:
        _refuse_locked(path, stream)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of another format, which is refused below
            data = opening.open(path, key=keys or None)
    except OptionError:
        _refuse_absent(path, keys)
        raise
    if data.kind != "hdf5":
        raise OptionError(f"{path} is {data.kind}, and not HDF5. Pass HDF5 files.")
    arrays = cast(Hdf5Reader, data.shards[0].reader).chosen
    if not len(data) or not all(array.shape for array in arrays):
        raise OptionError(f"{path} has no rows to read under {data.columns or 'any key'}. Pass keys= of its arrays.")
    data[0]  # raises for a missing filter
    return arrays


def arrays_of(path: str, keys: Sequence[str]) -> Arrays:
    """Those of these arrays that a file has, with a first axis. It is far quicker than `arrays_under`."""
    try:
        with open(path, "rb") as stream:
            _refuse_locked(path, stream)
            with h5py.File(stream, "r") as file:
                items = {key: file.get(key) for key in keys if not way_out(file, key)}
                found = {key: item for key, item in items.items() if getattr(item, "shape", None)}
                arrays = {key: node_of(file, key, item, attributes=False) for key, item in found.items()}
    except OSError:
        arrays_under(path, keys)  # which names the damage
        raise
    return arrays | {key: arrays_under(path, [key])[0] for key in keys if key not in items}


def survey(wanted: Sequence[tuple[str, Sequence[str]]]) -> list[Arrays]:
    """`arrays_of` for each of these files and its keys."""
    found = []
    with progress("Opening", len(wanted), "file") as bar:
        for path, keys in wanted:
            found.append(arrays_of(path, keys))
            bar.update(1)
    return found


def length_of(array: Node) -> int:
    return (array.shape or (0,))[0]


def joined_array(arrays: Sequence[Node]) -> Node:
    """The arrays of one key end to end, with the largest rows among them and every filter."""
    widest = max(arrays, key=lambda array: (length_of(array) > 0, row_bytes(array)))
    filters = tuple(dict.fromkeys(name for array in arrays for name in array.filters))
    return dataclasses.replace(widest, shape=(sum(map(length_of, arrays)), *(widest.shape or ())[1:]), filters=filters)


def row_bytes(array: Node) -> int:
    return max(1, math.prod((array.shape or ())[1:]) * array.dtype.itemsize)


def has_offsets(path: str, key: str) -> bool:
    """Whether the exported readers go around HDF5 for this array."""
    with open(path, "rb") as stream, h5py.File(stream, "r") as file:
        return not way_out(file, key) and _h5_offsets(file[key], file) is not None
