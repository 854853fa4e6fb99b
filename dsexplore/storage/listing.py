"""Paths, globs, braces, folders and lists, expanded into files."""

import difflib
import glob
import os
import re

from braceexpand import braceexpand

from dsexplore.base.errors import SourceError
from dsexplore.base.limits import MAX_BRACE_NAMES
from dsexplore.storage.files import File
from dsexplore.storage.walking import Problems, matching, walk

BRACE_PART = re.compile(r"\{(?:(-?\d+)\.\.(-?\d+)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d+))?\}|[{},]")


def path_order(path: str) -> str:
    """The sort key of `datasets`: the whole path as text, so shard-10 is before shard-2, and cat-wild/ before cat/."""
    return path.replace(os.sep, "/")


def _name_count(pattern: str) -> int:
    """braceexpand lists all that is inside a brace before it gives the first name, so it cannot be asked."""
    levels = [[0, 1]]  # for each open brace: the names of its earlier choices, and of the present one
    for part in BRACE_PART.finditer(pattern):
        if len(part[0]) > 1:
            span = int(part[2]) - int(part[1]) if part[1] else ord(part[4]) - ord(part[3])
            levels[-1][1] *= abs(span) // (int(part[5] or 1) or 1) + 1
        elif part[0] == "{":
            levels.append([0, 1])
        elif len(levels) > 1 and part[0] == ",":
            levels[-1] = [sum(levels[-1]), 1]
        elif len(levels) > 1:
            inner = sum(levels.pop())
            levels[-1][1] *= inner
    return levels[0][1]


def expand_braces(pattern: str) -> list[str]:
    """Each name of a pattern such as train-{0000..0006}.tar."""
    try:
        if _name_count(pattern) > MAX_BRACE_NAMES:
            raise SourceError(f"{pattern} names more than {MAX_BRACE_NAMES:,} files. Narrow the range.")
        return list(braceexpand(pattern, escape=False))
    except (ValueError, RecursionError):
        problem = "has a brace without its partner. Write it as train-{0000..0006}.tar."
        raise SourceError(f"{pattern} {problem}") from None


def expand(pattern: str, must_exist: bool = True, problems: Problems = None) -> list[tuple[str, bool]]:
    """The paths that one entry of a source stands for, each with whether it was named rather than matched.

    A named path may be absent. A path that exists is taken as it is, whatever characters it holds. A folder
    that cannot be listed raises, or goes into `problems`.
    """
    pattern = os.path.expanduser(pattern)
    if os.path.lexists(pattern):
        return [(pattern, True)]
    paths: list[tuple[str, bool]] = []
    for name in expand_braces(pattern):
        if glob.has_magic(name) and not os.path.lexists(name):
            paths += [(path, False) for path in sorted(matching(name, problems), key=path_order)]
        else:
            paths.append((name, True))
    if problems and not paths:
        return []
    if not paths or (must_exist and not any(os.path.lexists(path) for path, _ in paths)):
        raise not_found(pattern)
    return paths


def not_found(pattern: str) -> SourceError:
    """The error for a source that matches nothing, with the nearest name that does exist."""
    folder, name = os.path.split(pattern.rstrip("/\\"))
    try:
        nearest = difflib.get_close_matches(name, os.listdir(folder or "."), n=1)
    except (OSError, ValueError):
        nearest = []
    problem = "matches no file" if re.search(r"[*?{]", pattern) else "does not exist"
    if nearest:
        return SourceError(f"{pattern} {problem}. Did you mean {os.path.join(folder, nearest[0])}?")
    hint = "" if os.path.isabs(pattern) else f" A relative path starts at {os.getcwd()}."
    return SourceError(f"{pattern or repr(pattern)} {problem}. Check the path.{hint}")


def files_in(folder: str, problems: Problems = None) -> list[File]:
    """Every visible file below a folder. What cannot be listed raises, or goes into `problems`."""
    paths = (os.path.join(parent, name) for parent, _, names in walk(folder, problems) for name in names)
    return [File.at(path) for path in sorted(paths, key=path_order)]
