"""Paths, globs, braces, folders and lists, expanded into files."""

import difflib
import glob
import os
import re
from dataclasses import dataclass

from braceexpand import braceexpand

from dsexplore.base.errors import SourceError
from dsexplore.base.limits import MAX_BRACE_NAMES
from dsexplore.storage.files import File
from dsexplore.storage.walking import Problems, matching, walk

BRACE_PART = re.compile(r"\{(?:(-?\d+)\.\.(-?\d+)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d+))?\}|[{},]")


def path_order(path: str) -> str:
    """The sort key of `datasets`: the whole path as text, so shard-10 is before shard-2, and cat-wild/ before cat/."""
    return path.replace(os.sep, "/")


@dataclass
class _Brace:
    """How many names an open brace has so far."""

    earlier: int = 0  # in the choices before its last comma
    present: int = 1  # in the choice after that


def _name_count(pattern: str) -> int:
    """braceexpand lists all that is inside a brace before it gives the first name, so it cannot be asked."""
    whole = _Brace()
    braces = [whole]
    for part in BRACE_PART.finditer(pattern):
        inner = braces[-1]
        if len(part[0]) > 1:
            inner.present *= _range_length(part)
        elif part[0] == "{":
            braces.append(_Brace())
        elif inner is not whole and part[0] == ",":
            braces[-1] = _Brace(earlier=inner.earlier + inner.present)
        elif inner is not whole:
            braces.pop()
            braces[-1].present *= inner.earlier + inner.present
    return whole.present


def _range_length(part: re.Match[str]) -> int:
    """Of {1..9}, {a..z} or {1..9..2}."""
    first, last, first_letter, last_letter, step = part.groups()
    span = int(last) - int(first) if first else ord(last_letter) - ord(first_letter)
    return abs(span) // max(1, int(step or 1)) + 1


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
