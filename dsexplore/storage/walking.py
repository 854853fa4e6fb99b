"""Local folders, walked through their links, with nothing that cannot be listed passed over in silence."""

import errno
import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError

NEVER_DATA = (".", "__MACOSX", "lost+found")  # how the names of such folders start
FILE_NAME = re.compile(r".+\.(?!v\d+$)[A-Za-z][A-Za-z0-9]*")  # data.tar, but not data, v1.0 or data.v2
# A linked class in a linked split is two links deep. Beyond that, folders that link to each other would never end.
MOST_LINKS = 2
Problems = list[DamagedFileError] | None


class UnlistedError(DamagedFileError):
    """A folder that cannot be listed, or a link to nothing that may stand for one. Its files are unknown."""


class _Visit(NamedTuple):
    path: str
    trail: tuple[str, ...]  # the real paths of the folders that lead to it, and last its own
    links: int


def is_hidden(below: str) -> bool:
    """Whether `walk` passes over a path, which is given with forward slashes."""
    *folders, name = below.split("/")
    return not name or name.startswith(".") or any(folder.startswith(NEVER_DATA) for folder in folders)


def _report(path: str, error: OSError, problems: Problems, may_be_folder: bool = True) -> None:
    """Without a list to put it in, a folder's fault is raised, and a file's is left to whoever opens the file."""
    kind = UnlistedError if may_be_folder else DamagedFileError
    if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR) and os.path.islink(path):
        problem = f"is a link to {os.readlink(path)}, which does not exist"
        fault = kind(path, problem, "Copy or mount the link's target, or remove the link.", codes.BROKEN_LINK)
    else:
        problem = f"cannot be {'listed' if may_be_folder else 'opened'}: {error.strerror or error}"
        fault = kind(path, problem, "Check its permissions, or name only what can be read.", codes.UNREADABLE)
    if problems is not None:
        problems.append(fault)
    elif may_be_folder:
        raise fault from None


def _entries(folder: str, problems: Problems, pattern: str | None = None) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in a folder: the visible ones, or those that fit a pattern."""
    folders: list[str] = []
    names: list[str] = []
    unreachable: list[tuple[str, OSError]] = []
    hidden = () if pattern and pattern.startswith(".") else NEVER_DATA
    try:
        with os.scandir(folder or os.curdir) as entries:
            for entry in entries:
                name = entry.name
                if name.startswith(hidden) or (pattern and not fnmatch.fnmatch(name, pattern)):
                    continue
                try:
                    if entry.is_file():
                        names.append(name)
                    elif entry.is_dir():
                        folders.append(name)
                    else:
                        entry.stat()
                        names.append(name)
                except OSError as error:
                    unreachable.append((name, error))
    except OSError as error:
        _report(folder.rstrip(os.sep) or folder, error, problems)
    for name, failure in unreachable:
        is_file = FILE_NAME.fullmatch(name) is not None
        _report(os.path.join(folder, name), failure, problems, may_be_folder=not is_file)
        if is_file:
            names.append(name)
    return sorted(folders), sorted(names)


def walk(folder: str, problems: Problems = None) -> Iterator[tuple[str, list[str], list[str]]]:
    """`os.walk` in order, without hidden entries, and through every link that does not lead back.

    What cannot be listed raises `UnlistedError`, or goes into `problems`.
    """
    pending = [_Visit(folder, (os.path.realpath(folder),), 0)]
    seen = set()
    while pending:
        visit = pending.pop()
        if visit.links > MOST_LINKS and visit.trail[-1] in seen:
            continue
        seen.add(visit.trail[-1])
        folders, names = _entries(visit.path, problems)
        inside = {name: child for name in folders if (child := _enter(visit, name))}
        folders = list(inside)
        yield visit.path, folders, names
        pending += [inside[name] for name in reversed(folders)]  # of which the caller may have taken some out


def _enter(parent: _Visit, name: str) -> _Visit | None:
    """The visit of a subfolder, unless it is a link to a folder that holds it."""
    path = os.path.join(parent.path, name)
    direct = os.path.join(parent.trail[-1], name)
    may_be_link = os.name == "nt" or os.path.islink(path)  # a junction does not count as one
    real = os.path.realpath(path) if may_be_link else direct
    if real == direct:
        return _Visit(path, (*parent.trail, real), parent.links)
    if any(os.path.join(above, "").startswith(os.path.join(real, "")) for above in parent.trail):
        return None
    return _Visit(path, (*parent.trail, real), parent.links + 1)


def matching(pattern: str, problems: Problems = None) -> list[str]:
    """`glob.glob` with `**`, but by the rules of `walk`. A `**` at the end gives only files."""
    parts = pattern.replace(os.sep, "/").split("/")
    fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    start = os.sep.join([*parts[:fixed], ""]) if fixed else ""
    paths = _present([start], problems) if start else [""]
    for at, part in enumerate(parts[fixed:], fixed + 1):
        folders = [path for path in paths if os.path.isdir(path or os.curdir)]
        paths = [path for folder in folders for path in _step(folder, part, at == len(parts), problems)]
    return list(dict.fromkeys(filter(None, paths)))


def _step(folder: str, part: str, is_last: bool, problems: Problems) -> list[str]:
    """What one part of a pattern matches in a folder."""
    if part == "**" and is_last:
        return [os.path.join(parent, name) for parent, _, names in walk(folder, problems) for name in names]
    if part == "**":
        return [parent for parent, _, _ in walk(folder, problems)]
    if not glob.has_magic(part):
        return _present([os.path.join(folder, part)], problems)
    folders, names = _entries(folder, problems, part)
    return [os.path.join(folder, name) for name in (folders + names if is_last else folders)]


def _present(paths: list[str], problems: Problems) -> list[str]:
    """Those that exist. One that cannot be reached is not taken for absent."""
    found = []
    for path in paths:
        try:
            os.stat(path)
        except ValueError:  # no path can have that name
            continue
        except OSError as error:
            link = path.rstrip(os.sep)
            if os.path.islink(link) and FILE_NAME.fullmatch(os.path.basename(link)):
                found.append(path)
            elif os.path.islink(link) or isinstance(error, PermissionError):
                _report(link, error, problems)
        else:
            found.append(path)
    return found


def linked(root: str, folders: Iterable[str]) -> set[str]:
    """Those of the folders below `root` that are reached through a link."""

    @cache
    def is_linked(folder: str) -> bool:
        return bool(folder) and (is_linked(folder.rpartition("/")[0]) or os.path.islink(os.path.join(root, folder)))

    return set(filter(is_linked, folders))


def aliases(root: str, folders: Iterable[str]) -> set[str]:
    """Those of the folders below `root` that are only a second name of another, as `latest` is of `v3`."""
    folders = list(dict.fromkeys(folders))
    if not (links := linked(root, folders)):
        return set()
    first: dict[str, str] = {}
    for folder in sorted(folders, key=links.__contains__):
        first.setdefault(os.path.realpath(os.path.join(root, folder)), folder)
    return set(folders) - set(first.values())
