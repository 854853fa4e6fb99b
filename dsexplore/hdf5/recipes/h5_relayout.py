import io
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import h5py
import numpy as np

from dsexplore.hdf5.recipes.h5_files import _h5_paths

_LAYOUTS: dict[str, dict[str, object]] = {}
_SOURCE: Any = "data.h5"
_H5_PIECE_BYTES = 2**24  # copied at a time


class _H5Draft(io.FileIO):
    """Keeps a failure to itself until `check`, as HDF5 crashes the process after a write that has failed."""

    error: BaseException | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


def _h5_same(first: np.ndarray, second: np.ndarray) -> bool:
    if not first.dtype.hasobject:
        return first.tobytes() == second.tobytes()
    if first.dtype.names:
        return all(_h5_same(first[name], second[name]) for name in first.dtype.names)
    return all(_h5_same(np.asarray(a), np.asarray(b)) for a, b in zip(first.flat, second.flat, strict=True))


def _h5_pieces(array: h5py.Dataset, length: int) -> list[slice]:
    unit = array.chunks[0] if array.chunks else 1
    step = unit * max(1, _H5_PIECE_BYTES * len(array) // max(1, array.nbytes) // unit)
    return [slice(at, min(at + step, length)) for at in range(0, length, step)]


def _h5_refuse_references(values: Any, owner: h5py.HLObject) -> None:
    """They are addresses, which would point elsewhere in a copy."""
    if values.get_type().detect_class(h5py.h5t.REFERENCE):
        raise ValueError(f"{owner.file.filename} has references in {owner.name}. Copy that file with h5repack.")


def _h5_copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    for name, value in source.attrs.items():
        _h5_refuse_references(source.attrs.get_id(name), source)
        target.attrs.create(name, value, dtype=source.attrs.get_id(name).dtype)


def _h5_fitted(layout: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """With chunks that this array can have, as files differ in shape. A side of None takes the whole axis."""
    if not all(shape):
        return {}
    if "chunks" not in layout:
        return layout
    sides = zip_longest(layout["chunks"][: len(shape)], shape)
    return {**layout, "chunks": tuple(min(side or size, size) for side, size in sides)}


def _h5_rewrite(
    array: h5py.Dataset, group: h5py.Group, name: str, layout: dict[str, object], length: int, draft: _H5Draft
) -> None:
    shape = (length, *array.shape[1:])
    copy = group.create_dataset(name, shape, array.dtype, **_h5_fitted(layout, shape))
    for piece in _h5_pieces(array, length):
        draft.check()
        copy[piece] = array[piece]
    _h5_copy_attributes(array, copy)


def _h5_copy_group(
    source: h5py.Group, target: h5py.Group, layouts: dict[object, Any], done: dict[object, str], draft: _H5Draft
) -> None:
    _h5_copy_attributes(source, target)
    for name in source:
        draft.check()
        if not isinstance(link := source.get(name, getlink=True), h5py.HardLink):
            target[name] = link
        elif (item := source[name]).id in done:  # a second name for it
            target[name] = target[done[item.id]]
        else:
            done[item.id] = f"{target.name.rstrip('/')}/{name}"
            if isinstance(item, h5py.Group):
                _h5_copy_group(item, target.create_group(name), layouts, done, draft)
            elif item.id in layouts:
                _h5_rewrite(item, target, name, layouts[item.id], len(item), draft)
            else:
                if isinstance(item, h5py.Dataset):
                    _h5_refuse_references(item.id, item)
                source.copy(item, target, name)


def _h5_neighbours(group: h5py.Group, seen: set[object]) -> Iterator[str]:
    """The other files that links and virtual arrays name, which HDF5 looks for beside this one."""
    seen.add(group.id)
    for name in group:
        link = group.get(name, getlink=True)
        item = group[name] if isinstance(link, h5py.HardLink) else None
        if isinstance(link, h5py.ExternalLink):
            yield link.filename
        elif isinstance(item, h5py.Group) and item.id not in seen:
            yield from _h5_neighbours(item, seen)
        elif isinstance(item, h5py.Dataset) and item.is_virtual:
            yield from (each.file_name for each in item.virtual_sources() if each.file_name != ".")


def _h5_differing(old: h5py.File, new: h5py.File, keys: list[str], check: Callable[[], None]) -> str | None:
    """The first of these arrays whose copy has other values. `check` raises where the work is to end."""
    for key in keys:
        array = old[key]
        copy = new[key]
        for piece in _h5_pieces(array, len(copy)):
            check()
            if not _h5_same(array[piece], copy[piece]):
                return key
    return None


def _h5_keys(file: h5py.File, layouts: dict[str, Any]) -> list[str]:
    """Those that this file has rows under."""
    return [key for key in layouts if getattr(file.get(key), "shape", None)]


def _h5_write(old: h5py.File, draft: _H5Draft, layouts: dict[str, Any], rows: int | None) -> None:
    keys = _h5_keys(old, layouts)
    with h5py.File(draft, "w", userblock_size=old.userblock_size) as new:
        if rows is None:
            _h5_copy_group(old, new, {old[key].id: layouts[key] for key in keys}, {old["/"].id: "/"}, draft)
        else:
            for key in keys:
                _h5_rewrite(old[key], new, key, layouts[key], min(rows, len(old[key])), draft)
    with open(old.filename, "rb") as theirs:
        draft.seek(0)
        draft.write(theirs.read(old.userblock_size))
    draft.check()
    with h5py.File(draft, "r") as new:
        if differing := _h5_differing(old, new, keys, draft.check):
            raise OSError(f"The copy of {differing} in {old.filename} differs from the original, so it was not kept.")


@contextmanager
def _h5_new_file(destination: str) -> Iterator[_H5Draft]:
    """A file that gets its name once it is whole. On Linux it has none until then, so not even a kill leaves it."""
    taken = FileExistsError(f"{destination} exists, and is never overwritten. Give another name.")
    if os.path.lexists(destination):
        raise taken
    folder, name = os.path.split(os.path.abspath(destination))
    partial = None
    try:
        os.stat("/proc/self/fd")
        number = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except (AttributeError, OSError):
        partial = os.path.join(folder, f"{name[:100]}.{os.urandom(4).hex()}.partial")
        number = os.open(partial, os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0), 0o666)
    try:
        with _H5Draft(number, "r+") as draft:
            yield draft
            os.fsync(number)
            if partial is None:  # given a descriptor, link follows the name in /proc
                os.link(f"/proc/self/fd/{number}", destination, src_dir_fd=number)
                return
        try:
            os.link(partial, destination)
        except OSError:  # some file systems have no links
            if os.path.lexists(destination):
                raise taken from None
            os.rename(partial, destination)
    finally:
        if partial and os.path.exists(partial):
            os.remove(partial)


def _h5_copy_file(source: str, destination: str, layouts: dict[str, Any], rows: int | None) -> None:
    folders = [os.path.dirname(os.path.realpath(each)) for each in (source, destination)]
    if rows is None and folders[0] != folders[1]:
        with h5py.File(source, "r") as old:
            relative = [name for name in _h5_neighbours(old["/"], set()) if not os.path.isabs(name)]
        if relative:
            raise ValueError(
                f"{source} refers to {relative[0]}, which a copy elsewhere loses. Write it in {folders[0]}."
            )
    # In a thread, as an interrupt inside a write would crash HDF5 too.
    with h5py.File(source, "r") as old, _h5_new_file(destination) as draft, ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(_h5_write, old, draft, layouts, rows).result()
        except BaseException as error:
            if isinstance(draft.error, OSError):
                problem = f"{destination} could not be written: {draft.error.strerror}. Free some space, and try again."
                raise OSError(draft.error.errno, problem) from None
            draft.error = error  # which ends the thread
            raise


def _h5_is_copy(source: str, copy: str, layouts: dict[str, Any]) -> bool:
    """Whether what an earlier run has left is of this file as it is now."""
    with h5py.File(source, "r") as old, h5py.File(copy, "r") as new:
        keys = _h5_keys(old, layouts)
        is_alike = all(getattr(new.get(key), "shape", None) == old[key].shape for key in keys)
        is_newer = os.path.getmtime(copy) >= os.path.getmtime(source)
        return is_alike and is_newer and not _h5_differing(old, new, keys, lambda: None)


def _h5_copy_folder(root: str, paths: list[str], destination: str, layouts: dict[str, Any], rows: int | None) -> None:
    """Into a folder beside the destination, which gets its name once it has every file."""
    if os.path.lexists(destination) and (not os.path.isdir(destination) or os.listdir(destination)):
        raise FileExistsError(f"{destination} exists, and is never overwritten. Give another name.")
    partial = f"{destination}.partial"
    copies = {os.path.join(partial, os.path.relpath(path, root)): path for path in paths}
    others = {os.path.join(folder, name) for folder, _, names in os.walk(partial) for name in names} - copies.keys()
    if not all(re.search(r"\.[0-9a-f]{8}\.partial$", other) for other in others):
        raise FileExistsError(f"{partial} has files of another copy. Delete it, or give another name.")
    for draft in others:  # which a kill has left, where a file cannot be written without a name
        os.remove(draft)
    for copy, path in copies.items():
        if os.path.exists(copy):
            if _h5_is_copy(path, copy, layouts):
                continue
            raise FileExistsError(f"{copy} is no copy of {path} as that is now. Delete it, and run this again.")
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        _h5_copy_file(path, copy, layouts, rows)
    if os.path.isdir(destination):
        os.rmdir(destination)
    os.rename(partial, destination)


def relayout(
    destination: Any, source: Any = _SOURCE, rows: int | None = None, *, _layouts: dict[str, Any] = _LAYOUTS
) -> list[str]:
    """Copy the source with its arrays in the new layout, compare them, and return the copies in the source's order.

    A file becomes a file, and a folder, a glob or a list becomes a folder, whose copy goes on after a kill. `rows`
    makes a sample, with at most so many rows of just those arrays in each file.
    """
    destination = os.path.abspath(os.path.expanduser(destination))
    is_one_name = isinstance(source, str | os.PathLike)
    if is_one_name and os.path.isfile(source):
        _h5_copy_file(os.fspath(source), destination, _layouts, rows)
        return [destination]
    paths = _h5_paths(source)
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    if is_one_name and os.path.isdir(source):
        root = os.path.abspath(source)
        if os.path.realpath(destination).startswith(os.path.join(os.path.realpath(root), "")):
            raise ValueError(f"{destination} is inside {root}, whose rows would then count twice. Write it elsewhere.")
    _h5_copy_folder(root, paths, destination, _layouts, rows)
    return [os.path.join(destination, os.path.relpath(path, root)) for path in paths]
