"""What shows only across shards: gaps in their numbers, and one whose schema differs."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.base.units import counted, listed
from dsexplore.integrity.files import Examined
from dsexplore.report.findings import Finding

# The last number in a name, before any "-of-00010", which may be followed by a hash.
NUMBER = re.compile(r"(?P<before>.*?)(?P<number>\d+)(?P<after>(-of-(?P<total>\d+))(-[0-9a-f]+)?\.\w+|[^\d.]*(\.\w+)*)")
DATE = re.compile(r"(19|20)\d\d(\d\d){0,2}")
MOST_GAPS = 1000
ID = re.compile(r"[1-9]\d{3,}")  # a count that is whole does not start so high, unless it is padded with zeros


def _series(path: str) -> Hashable:
    """The same for names that differ only in their number, and the path itself where it has none."""
    match = NUMBER.fullmatch(os.path.basename(path))
    return (os.path.dirname(path), match["before"], match["total"] or match["after"]) if match else path


def by_series(shards: Sequence[Examined]) -> list[list[Examined]]:
    """Shards whose names differ only in their number."""
    groups = defaultdict(list)
    for shard in shards:
        groups[_series(shard.file.path)].append(shard)
    return list(groups.values())


def gaps(paths: Sequence[str]) -> Iterator[Finding]:
    """The files that are absent from otherwise numbered ones."""
    groups: dict[tuple[str, Hashable], dict[int, re.Match[str]]] = defaultdict(dict)
    for path in paths:
        if match := NUMBER.fullmatch(os.path.basename(path)):
            groups[os.path.dirname(path), _series(path)][int(match["number"])] = match
    dealt = _dealt_out(paths)
    for (folder, _), found in groups.items():
        numbers = _expected_numbers(found)
        first = found[min(found)]
        after = re.sub(r"-[0-9a-f]{8,}\.", "-*.", first["after"])
        for number in numbers[: len(found) + MOST_GAPS]:
            name = f"{first['before']}{number:0{len(first['number'])}}{after}"
            if number in found or name in dealt:
                continue
            path = os.path.join(folder, name)
            message = f"{path} is absent, though the files beside it are numbered from {numbers[0]} to {numbers[-1]}."
            fix = "Copy it, unless it was left out on purpose."
            yield Finding.of(codes.MISSING_SHARD, message, fix, severity="warning", path=path)


def _dealt_out(paths: Sequence[str]) -> set[str]:
    """The names in each series where none comes twice. Its files may be shared among folders, as by a random split."""
    by_name = defaultdict(list)
    for name in map(os.path.basename, paths):
        by_name[_series(name)].append(name)
    return {name for names in by_name.values() if len(set(names)) == len(names) for name in names}


def _expected_numbers(found: dict[int, re.Match[str]]) -> range:
    """Those of a whole series. It is empty for ids and dates, which are numbers too, but not a count."""
    low = min(found)
    high = max(found)
    if found[low]["total"]:
        total = int(found[low]["total"])
        start = 1 if high >= total else 0  # some writers count from one
        return range(start, start + total)
    step = math.gcd(*(number - low for number in found))
    if step <= 2 or len(found) <= 2:  # only a wider and repeated step shows that files are named by their first row
        step = 1
    is_id = step == 1 and ID.fullmatch(found[low]["number"])
    if is_id or (high - low) // step >= 2 * len(found) or DATE.fullmatch(found[low]["number"]):
        return range(0)
    return range(low, high + 1, step)


def odd_schemas(shards: Sequence[Examined], one_table: bool, columns: Sequence[str]) -> Iterator[Finding]:
    """Shards that disagree with most of their fellows: all of `one_table`, or else those with the same kind of name."""
    groups = defaultdict(list)
    for shard in shards:
        if shard.found.schema and shard.reader and shard.found.members is None:
            groups[shard.reader, None if one_table else _series(shard.file.path)].append(shard)
    for (reader, _), group in groups.items():
        schemas = [frozenset((shard.found.schema or {}).items()) for shard in group]
        votes = Counter(schemas)
        # A tie goes to the columns that the metadata lists, and then to the first shard.
        usual = max(votes, key=lambda schema: (votes[schema], dict(schema).keys() == set(columns)))
        if not reader.strict_schema and 2 * votes[usual] <= len(group):
            continue
        others = counted(votes[usual], "other shard")
        for shard, schema in zip(group, schemas, strict=True):
            if schema != usual and (changes := _changes(dict(schema), dict(usual))):
                message = f"{shard.file.path} differs from {others}: {listed(changes, 4)}."
                fix = "It may come from another version of the data. Copy or write it again."
                severity: Severity | None = None if reader.strict_schema else "warning"
                yield Finding.of(codes.SCHEMA_MISMATCH, message, fix, severity=severity, path=shard.file.path)


def _fits(one: str, other: str) -> bool:
    """Nothing but nulls, or empty lists, has no type of its own."""
    return re.fullmatch(re.sub(r"\bnull\b", ".+", re.escape(one)), other) is not None


def _changes(own: dict[str, str], usual: dict[str, str]) -> list[str]:
    changes = [f"it lacks {name}" for name in sorted(usual.keys() - own.keys())]
    changes += [f"it adds {name}" for name in sorted(own.keys() - usual.keys())]
    retyped = (
        name
        for name in sorted(own.keys() & usual.keys())
        if not _fits(own[name], usual[name]) and not _fits(usual[name], own[name])
    )
    return changes + [f"{name} is {own[name]}, not {usual[name]}" for name in retyped]
