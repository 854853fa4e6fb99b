"""The groups, arrays, links and attributes of an HDF5 file."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

import h5py
import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.errors import DamagedFileError, one_line
from dsexplore.base.limits import MAX_DEPTH
from dsexplore.data.formats.base import Member, Node
from dsexplore.media.values import Unread

CHECKS_AND_SHUFFLES = {"shuffle", "fletcher32"}
Item: TypeAlias = h5py.Group | h5py.Dataset | h5py.Datatype | h5py.SoftLink | h5py.ExternalLink


def walk(group: h5py.Group, name: str = "/", seen: set[object] | None = None) -> Iterator[tuple[str, Item]]:
    """Each object once, as `visititems` finds them, and the links, which it does not follow."""
    seen = {group.id} if seen is None else seen
    if name.count("/") > MAX_DEPTH:
        raise RecursionError
    yield name, group
    for child in group:
        path = f"{name.rstrip('/')}/{child}"
        link = group.get(child, getlink=True)
        if isinstance(link, h5py.SoftLink | h5py.ExternalLink):
            yield path, link
            continue
        item = group[child]
        if h5py.h5o.get_info(item.id).rc > 1:  # it has several names, and may contain itself
            if item.id in seen:
                continue
            seen.add(item.id)
        if isinstance(item, h5py.Group):
            yield from walk(item, path, seen)
        else:
            yield path, item


def filters_of(array: h5py.Dataset) -> dict[int, str]:
    plist = array.id.get_create_plist()
    filters = (plist.get_filter(index) for index in range(plist.get_nfilters()))
    known = {1: "gzip", 32000: "lzf", 32001: "blosc", 32004: "lz4", 32008: "bitshuffle", 32015: "zstd"}
    return {number: known.get(number) or name.decode(errors="replace") or str(number) for number, _, _, name in filters}


def node_of(file: h5py.File, name: str, item: Item, attributes: bool = True) -> Node:
    if isinstance(item, h5py.SoftLink | h5py.ExternalLink):
        return Node(name, "link", target=":".join(filter(None, [getattr(item, "filename", ""), item.path])))
    values = {key: _attribute(file, item, key) for key in item.attrs} if attributes else None
    if not isinstance(item, h5py.Dataset):
        return Node(name, "group" if isinstance(item, h5py.Group) else "type", attributes=values)
    filters = tuple(filters_of(item).values())
    compression = next((label for label in reversed(filters) if label not in CHECKS_AND_SHUFFLES), None)
    word = _type_of(item)
    return Node(name, "array", item.shape, item.dtype, item.chunks, compression, filters, values, type=word)


def members_of(name: str, item: Item) -> Iterator[tuple[str, Member]]:
    """An array or a link, and the attributes of anything, each with the words that name it."""
    if isinstance(item, h5py.SoftLink | h5py.ExternalLink):
        yield name, Member("link")
        return
    if isinstance(item, h5py.Dataset):
        shape = item.shape or ()
        axes = {0: "no axis", 1: "1 axis"}.get(len(shape), f"{len(shape)} axes")
        yield name, Member("array", f"{_type_of(item)} with {axes}", shape)
    owner = "" if name == "/" else f" of {name}"
    with suppress(OSError, RuntimeError, KeyError):  # which no read of the arrays would meet
        for key in item.attrs:
            yield f"the attribute {key}{owner}", Member("attribute")


def _type_of(array: h5py.Dataset) -> str:
    if array.dtype.names:
        return "compound"
    return "text" if h5py.check_string_dtype(array.dtype) else array.dtype.name


def _attribute(file: h5py.File, item: Item, key: str) -> Value:
    try:
        return followed(file, item.attrs[key])
    except (OSError, TypeError, DamagedFileError) as error:
        return Unread(one_line(error))


def followed(file: h5py.File, value: Value) -> Value:
    """References as the names that they point to, which mean something once the file is closed."""
    if isinstance(value, h5py.Reference):
        return f"→ {file[value].name}" if value else None
    if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
        return [followed(file, item) for item in value.tolist()]
    if isinstance(value, list | tuple):
        return [followed(file, item) for item in value]
    return None if isinstance(value, h5py.Empty) else value
