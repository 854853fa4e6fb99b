"""Which of the files in a folder or a glob are the data."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from dsexplore.base.errors import DamagedFileError, SourceError
from dsexplore.base.units import MIB, counted, listed
from dsexplore.data.formats import KNOWN, SIDE_KINDS, detect, kind_by_name
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.json import JsonReader
from dsexplore.data.splits import split_word
from dsexplore.storage.compression import extension
from dsexplore.storage.files import File

SNIFFED = 5  # of the files with one extension; more than one, as the first may be the damaged one
# What is still being written, and what `datasets` and Spark derive from the shards beside it.
LEFTOVER = re.compile(
    r".*\.(lock|incomplete|part|tmp|crdownload)|_(common_)?metadata|cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow"
)

# What `datasets` never takes for data.
DESCRIPTIONS = ("config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
# Among more JSON files, or in larger ones, no settings are looked for.
SETTINGS_FILES = 64
SETTINGS_BYTES = 16 * MIB
# Shards count before tables, and those before text that only looks like a table.
SHARD_RANK, TABLE_RANK, TEXT_RANK = range(3)


class _Group(NamedTuple):
    """Files with one extension."""

    kind: str
    files: list[File]


class NoDataError(SourceError):
    """A folder or a glob has no file of any known format."""


def _extension(file: File) -> str:
    return re.sub(r"\d{2,}", "0", extension(file.path))


def is_document(file: File) -> bool:
    """Whether it is a small JSON file that is one object, as settings and statistics are."""
    if _extension(file) == ".json" and (file.size_bytes or 0) < SETTINGS_BYTES:
        with suppress(DamagedFileError):
            return JsonReader(file, ReadOptions()).is_document
    return False


def _is_settings(file: File) -> bool:
    return not split_word(os.path.basename(file.path).lower()) and is_document(file)


def _rank(group: _Group) -> int:
    if group.kind not in SIDE_KINDS:
        return SHARD_RANK
    if group.kind == "npz":  # beside tables too, it holds statistics more often than rows
        return TEXT_RANK
    return TABLE_RANK if group.kind == "npy" or kind_by_name(group.files[0].path) else TEXT_RANK


def kind_of(files: list[File]) -> str | None:
    """The format of files that are alike, told from a few of them."""
    for file in files[:: max(1, len(files) // SNIFFED)]:
        try:
            return detect(file).kind
        except DamagedFileError:
            continue
    return kind_by_name(files[0].path)


def without_leftovers(files: list[File]) -> list[File]:
    """Those that belong to the data, and not to its making."""
    return [file for file in files if not LEFTOVER.fullmatch(os.path.basename(file.path))]


def is_beside_data(path: str) -> bool:
    """Whether a file's name shows that it describes the data, or is left from its making."""
    name = os.path.basename(path)
    return name in DESCRIPTIONS or LEFTOVER.fullmatch(name) is not None


def kinds_of(files: list[File], name: str, named: Collection[File] = ()) -> dict[File, str]:
    """The data among the files of a folder or glob, each with its format. Those that are `named` are always data.

    Files with one extension count as one format, so a damaged shard stays in and a README stays out.
    """
    kinds = {file: kind_by_name(file.path) or "" for file in named}
    files = [file for file in files if not is_beside_data(file.path)] or without_leftovers(files) or files
    if not files:
        raise NoDataError(f"{name} holds no files. Check the path, or copy the data again.")
    for group in _best_groups(files):
        kinds.update(dict.fromkeys(group.files, group.kind))
    if not kinds:
        names = listed((os.path.basename(file.path) for file in files), 3)
        raise NoDataError(f"{name} holds no {KNOWN} file, only {names}. Check the path.")
    return kinds


def _best_groups(files: list[File]) -> list[_Group]:
    by_extension = defaultdict(list)
    for file in files:
        by_extension[_extension(file) or file.path].append(file)
    groups = [_Group(kind, alike) for alike in by_extension.values() if (kind := kind_of(alike))]
    best = min(map(_rank, groups), default=SHARD_RANK)
    groups = [group for group in groups if _rank(group) == best]
    if best == SHARD_RANK or len(by_extension.get(".json", ())) > SETTINGS_FILES:
        return groups
    return _without_settings(groups) or groups


def _without_settings(groups: list[_Group]) -> list[_Group]:
    tables = [_Group(group.kind, [file for file in group.files if not _is_settings(file)]) for group in groups]
    return [group for group in tables if group.files]


def require_one_kind(kinds: Mapping[File, str], name: str) -> None:
    """Refuse files of several formats."""
    counts = Counter(filter(None, kinds.values()))
    if len(counts) > 1:
        amounts = listed(counted(count, f"{kind} file") for kind, count in counts.items())
        commonest = counts.most_common(1)[0][0]
        example = next(file.path for file, kind in kinds.items() if kind == commonest)
        pattern = os.path.join(os.path.dirname(example), "*" + os.path.splitext(example)[1])
        raise SourceError(f"{name} mixes formats: {amounts}. Pick one with a glob, such as {pattern}")
