"""Which of the files in a folder or a glob are the data."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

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
SETTINGS_FILES, SETTINGS_BYTES = 64, 16 * MIB  # among more JSON files, or in larger ones, no settings are looked for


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


def _rank(kind: str, file: File) -> int:
    """Shards count before tables, and those before text that only looks like a table."""
    return 0 if kind not in SIDE_KINDS else 1 if kind == "npy" or kind_by_name(file.path) else 2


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
    groups = defaultdict(list)
    for file in files:
        groups[_extension(file) or file.path].append(file)
    found = [(kind, group) for group in groups.values() if (kind := kind_of(group))]
    best = min((_rank(kind, group[0]) for kind, group in found), default=0)
    found = [(kind, group) for kind, group in found if _rank(kind, group[0]) == best]
    if best and len(groups.get(".json", ())) <= SETTINGS_FILES:
        tables = [(kind, [file for file in group if not _is_settings(file)]) for kind, group in found]
        found = [(kind, group) for kind, group in tables if group] or found
    kinds.update({file: kind for kind, group in found for file in group})
    if not kinds:
        names = listed((os.path.basename(file.path) for file in files), 3)
        raise NoDataError(f"{name} holds no {KNOWN} file, only {names}. Check the path.")
    return kinds


def require_one_kind(kinds: Mapping[File, str], name: str) -> None:
    """Refuse files of several formats."""
    counts = Counter(filter(None, kinds.values()))
    if len(counts) > 1:
        amounts = listed(counted(count, f"{kind} file") for kind, count in counts.items())
        commonest = counts.most_common(1)[0][0]
        example = next(file.path for file, kind in kinds.items() if kind == commonest)
        pattern = os.path.join(os.path.dirname(example), "*" + os.path.splitext(example)[1])
        raise SourceError(f"{name} mixes formats: {amounts}. Pick one with a glob, such as {pattern}")
