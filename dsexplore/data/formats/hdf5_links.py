"""What an HDF5 file takes from other files: through external links, and as the sources of virtual arrays."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import h5py

from dsexplore.base import codes
from dsexplore.base.errors import USUAL_FIX, DamagedFileError
from dsexplore.base.units import listed
from dsexplore.data.formats.hdf5_tree import Item
from dsexplore.storage.files import File

MOST_LINKS = 16  # in a row, which is also where HDF5 gives up
MAY_BE_WHOLE = (codes.NOT_CHECKED, codes.UNREADABLE, codes.MISSING_PLUGIN, codes.OVER_LIMIT)


class Target(NamedTuple):
    """The object `key` in the file `file_name`, as the file that refers to it spells both."""

    file_name: str
    key: str
    is_source: bool  # of a virtual array

    @property
    def is_pattern(self) -> bool:
        """Whether it stands for a numbered series of any length."""
        return self.is_source and "%" in self.file_name + self.key

    @property
    def outcome(self) -> str:
        """What h5py does if it is absent."""
        return "it reads as its fill value" if self.is_source else "h5py raises KeyError"

    def path_from(self, referrer: str) -> str | None:
        """The file, in the first of the places that HDF5 searches for it."""
        if self.is_source and self.file_name == ".":
            return referrer
        is_absolute = os.path.isabs(self.file_name)
        name = os.path.basename(self.file_name) if is_absolute else self.file_name
        origin = os.path.dirname(referrer)
        prefixes = os.environ.get("HDF5_VDS_PREFIX" if self.is_source else "HDF5_EXT_PREFIX", "")
        folders = [each.replace("${ORIGIN}", origin) for each in prefixes.split(os.pathsep) if each]
        folders += [origin, "", os.path.dirname(os.path.realpath(referrer))]
        places = [self.file_name] if is_absolute else []
        places += [os.path.join(folder, name) for folder in folders]
        return next(filter(os.path.exists, places), None)


# Verifies keys of the file at a path, and raises at damage. It gives each one's own targets, or None if it is absent.
Verify: TypeAlias = Callable[[str, list[str]], Iterator[list[Target] | None]]


class _Use(NamedTuple):
    name: str  # in the file that is checked
    referrer: str  # the path of that file, or of one on the way
    target: Target


def targets_of(item: Item) -> list[Target]:
    if isinstance(item, h5py.ExternalLink):
        return [Target(item.filename, item.path, is_source=False)]
    if isinstance(item, h5py.Dataset) and item.is_virtual:
        return [Target(source.file_name, source.dset_name, is_source=True) for source in item.virtual_sources()]
    return []


def way_out(file: h5py.File, key: str) -> Target | None:
    """Where a key ends up, if the way to it leads through a link to another file."""
    parts = [part for part in key.split("/") if part not in ("", ".")]
    for depth in range(1, len(parts) + 1):
        link = file.get("/".join(parts[:depth]), getlink=True)
        if isinstance(link, h5py.ExternalLink):
            return Target(link.filename, "/".join([link.path, *parts[depth:]]), is_source=False)
    return None


def dangling(path: str, file: h5py.File, name: str, link: h5py.SoftLink) -> list[DamagedFileError]:
    """For a soft link to a name that its file lacks. One that leads out of the file is not followed."""
    key = posixpath.join(posixpath.dirname(name), link.path)
    with suppress(RuntimeError):  # for links that form a circle
        if way_out(file, key) or file.get(name) is not None:
            return []
    problem = f"has the link {name} to {key}, which leads to nothing, so h5py raises for it"
    return [DamagedFileError(path, problem, "Restore that name, or delete the link.", codes.BROKEN_SOURCE)]


def follow(file: File, targets: list[tuple[str, Target]], verify: Verify) -> list[DamagedFileError]:
    """Verify the targets of these names, and theirs in turn. Damage raises. What was not followed is given back."""
    left = [_Use(name, file.path, target) for name, target in targets]
    seen = set()
    unfollowed = []
    for _ in range(MOST_LINKS):
        by_path = defaultdict(list)  # so that a file which serves thousands of links is opened once
        for use in left:
            if use.target.is_pattern or not file.is_local:
                unfollowed.append(use.name)
                continue
            path = use.target.path_from(use.referrer)
            if path is None:
                raise _absent(file, use, f"{use.target.file_name}, which does not exist", "Copy that file too.")
            place = os.path.realpath(path), use.target.key
            if place not in seen:
                seen.add(place)
                by_path[path].append(use)
        left = [further for path, uses in by_path.items() for further in _step(file, path, uses, verify)]
    names = dict.fromkeys([*unfollowed, *(use.name for use in left)])
    if not names:
        return []
    problem = f"takes {listed(names, 3)} from other files, which were not checked"
    return [DamagedFileError(file.path, problem, "Check those files themselves.", codes.NOT_CHECKED)]


def _step(file: File, path: str, uses: list[_Use], verify: Verify) -> list[_Use]:
    """Verify what is wanted of the file at `path`, and give what that takes from further ones."""
    results = []
    try:
        for result in verify(path, [use.target.key for use in uses]):
            results.append(result)
    except DamagedFileError as error:
        use = uses[min(len(results), len(uses) - 1)]
        problem = f"takes {use.name} from {path}, which {error.problem}"
        fix = f"Copy {path} again." if error.fix == USUAL_FIX else error.fix
        code = error.code if error.code in MAY_BE_WHOLE else codes.BROKEN_SOURCE
        raise DamagedFileError(file.path, problem, fix, code) from None
    further = []
    for use, targets in zip(uses, results, strict=True):
        if targets is None:
            raise _absent(file, use, f"{path}, which has no {use.target.key}", "Restore that name, or copy that file.")
        further += [_Use(use.name, path, target) for target in targets]
    return further


def _absent(file: File, use: _Use, source: str, fix: str) -> DamagedFileError:
    problem = f"takes {use.name} from {source}, so {use.target.outcome}"
    return DamagedFileError(file.path, problem, fix, codes.BROKEN_SOURCE)
