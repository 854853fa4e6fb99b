"""HDF5 files that hold a volume or an episode each: the one that lacks what the others have.

Such files differ in rows and often in width, so the sizes of axes are never held against each other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from dsexplore.base import codes
from dsexplore.base.units import counted, listed
from dsexplore.data.formats.base import Member
from dsexplore.integrity.files import Examined
from dsexplore.integrity.series import by_series
from dsexplore.report.findings import Finding

T = TypeVar("T", bound=Hashable)
Members = dict[str, Member]
NUMBER = re.compile(r"\d+")
ALIKE_ROWS = 2 / 3  # two arrays belong together where they have the same rows in this share of the files


def odd_files(shards: Sequence[Examined]) -> Iterator[Finding]:
    for family in _families([shard for shard in shards if shard.found.members is not None]):
        contents = _without_samples([shard.found.members or {} for shard in family])
        for shard, changes in zip(family, _changes(contents), strict=True):
            if changes:
                message = f"{shard.file.path} differs from most of {counted(len(family) - 1, 'other file')}: "
                fix = "If it belongs to another split or version, move it out. Otherwise copy or write it again."
                message += f"{listed(changes, 4)}."
                yield Finding.of(codes.SCHEMA_MISMATCH, message, fix, severity="warning", path=shard.file.path)


def _of_most(values: Iterable[T], count: int) -> list[T]:
    """Those that over half of so many files have."""
    return [value for value, votes in Counter(values).items() if 2 * votes > count]


def _families(shards: Sequence[Examined]) -> list[list[Examined]]:
    """Files belong together where their names differ only in a number, or where they share half of their arrays.

    An array is shared only with its type, as images.h5 and labels.h5 may both call theirs `data`.
    """
    families: list[tuple[set[tuple[str, str]], list[Examined]]] = []
    for series in sorted(by_series(shards), key=len, reverse=True):
        contents = (shard.found.members or {} for shard in series)
        each = ({(NUMBER.sub("#", name), members[name].type) for name in _arrays(members)} for members in contents)
        names = set(_of_most((name for its in each for name in its), len(series)))
        for theirs, family in families:
            if names and 2 * len(names & theirs) >= max(len(names), len(theirs)):
                family += series
                break
        else:
            families.append((names, [*series]))
    return [family for _, family in families]


def _arrays(members: Members) -> list[str]:
    return [name for name, member in members.items() if member.kind != "attribute"]


def _without_samples(contents: list[Members]) -> list[Members]:
    """Numbered names that differ from file to file, such as /demo_17/action, are samples. One stands for them all."""
    by_pattern = defaultdict[str, list[frozenset[str]]](list)
    for members in contents:
        own = defaultdict[str, list[str]](list)
        for name in filter(NUMBER.search, members):
            own[NUMBER.sub("#", name)].append(name)
        for pattern, names in own.items():
            by_pattern[pattern].append(frozenset(names))
    varying = {pattern for pattern, names in by_pattern.items() if not _of_most(names, len(names))}

    def general(name: str) -> str:
        pattern = NUMBER.sub("#", name)
        return pattern if pattern in varying else name

    return [{general(name): member for name, member in members.items()} for members in contents]


def _changes(contents: list[Members]) -> Iterator[list[str]]:
    """For each file, how it differs from most."""
    count = len(contents)
    usual = _of_most((name for members in contents for name in members), count)
    types = dict(_of_most(((name, each[name].type) for each in contents for name in usual if name in each), count))
    additions = [sorted(set(_arrays(members)).difference(usual)) for members in contents]
    are_additions_odd = 2 * sum(map(bool, additions)) < count
    pairs = _pairs(contents, usual)
    for members, added in zip(contents, additions, strict=True):
        changes = [f"it lacks {name}" for name in usual if name not in members]
        if are_additions_odd:
            changes += [f"it adds {name}" for name in added]
        for name, kind in types.items():
            if kind and name in members and members[name].type not in ("", kind):
                changes.append(f"{name} is {members[name].type}, not {kind}")
        for name, lead in pairs:
            if (rows := _rows(members, name, lead)) and rows[0] != rows[1]:
                changes.append(f"{name} has {counted(rows[0], 'row')} where {lead} has {rows[1]:,}")
        yield changes


def _rows(members: Members, *names: str) -> list[int]:
    """Of each of these arrays, or none unless the file has all of them."""
    shapes = [members[name].shape for name in names if name in members]
    return [shape[0] for shape in shapes] if len(shapes) == len(names) and all(shapes) else []


def _pairs(contents: list[Members], usual: list[str]) -> list[tuple[str, str]]:
    """The arrays that mostly have as many rows as the one with the most axes, each with that one."""
    axes = {name: len(each[name].shape) for each in contents for name in usual if name in each and "#" not in name}
    lead = max(axes, key=axes.__getitem__, default="")
    pairs = []
    for name in sorted(axes.keys() - {lead}):
        alike = sum(len(set(_rows(members, name, lead))) == 1 for members in contents)
        if alike >= ALIKE_ROWS * len(contents):
            pairs.append((name, lead))
    return pairs
