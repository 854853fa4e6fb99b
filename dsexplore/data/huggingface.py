"""Hugging Face folders, read without importing `datasets`: `save_to_disk` output, caches and Hub snapshots."""

import dataclasses
import json
import os
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError, one_line
from dsexplore.base.spelling import option
from dsexplore.base.units import listed
from dsexplore.data import folders
from dsexplore.data.caches import CACHED_SHARD, INFO
from dsexplore.data.formats import SIDE_KINDS, kind_by_name
from dsexplore.data.formats.folder import Root
from dsexplore.data.layout import Layout, Split
from dsexplore.data.selection import without_leftovers
from dsexplore.storage.files import File
from dsexplore.storage.walking import UnlistedError, aliases, walk

STATE = "state.json"
DICT = "dataset_dict.json"
SEARCH_DEPTH = 6  # from HF_HOME down to a build: datasets/name/config/version/hash
NUMBERED = re.compile(r"(?P<stem>.+?)(-(?P<index>\d{5})-of-(?P<total>\d{5})(-[0-9a-f]+)?)?\.(?P<suffix>arrow|parquet)")
SAVED_SHARD = re.compile(r"(data-\d{5}-of-\d{5}|dataset)\.arrow")
NOT_DATASETS = re.compile(r".*\.incomplete|downloads|assets|(models|spaces)--.*")  # in a cache
VERSION = re.compile(r"\d+\.\d+\.\d+")
JsonObject = dict[str, object]


def layout_of(folder: str, config: str | None) -> Layout | None:
    """The layout of the one Hugging Face dataset at or below `folder`, or None if there is none."""
    problems: list[DamagedFileError] = []
    found, strays = _find(folder, problems)
    if not found:
        return None
    # What cannot be listed beside the one dataset may be more of the data.
    unlisted = [each for each in problems if config is None and _is_beside(each, found[0])]
    if strays and config is None:
        raise OptionError(
            f"{folder} holds the dataset {_label(found[0], folder)} and also other data, such as {strays[0]}. "
            "Name one of their folders, or use a glob."
        )
    path, config = _choose(folder, found, config)
    if _is_snapshot(path):
        layout = folders.layout_of(folder, Root(path), config, is_repository=True)
        return dataclasses.replace(layout, style="snapshot", problems=[*unlisted, *layout.problems])
    if config is not None and config not in Path(path).absolute().parts:
        raise OptionError(
            f"{folder} has no dataset {config!r}, only {_label(path, folder)}. Leave {option('config')} out."
        )
    layout = _Metadata().layout(folder, path)
    return dataclasses.replace(layout, problems=folders.not_shown_by_rows([*unlisted, *layout.problems], layout))


def _choose(folder: str, found: list[str], config: str | None) -> tuple[str, str | None]:
    """The one dataset, and `config` unless that has picked it: a snapshot keeps its configs inside one folder."""
    named = [path for path in found if config is not None and _is_named(_label(path, folder), config)]
    if named:
        found = named
        config = None
    if len(found) > 1:
        labels = listed((_label(path, folder) for path in found), 12)
        problem = f"has no dataset {config!r}" if config else f"holds {len(found)} datasets"
        raise OptionError(
            f"{folder} {problem}. Pass {option('config')} one of these, or a part that tells it apart: {labels}."
        )
    return found[0], config


def _is_snapshot(path: str) -> bool:
    parent = Path(path).absolute().parent
    return parent.name == "snapshots" and parent.parent.name.startswith("datasets--")


def _is_beside(problem: DamagedFileError, dataset: str) -> bool:
    return isinstance(problem, UnlistedError) and not Path(problem.path).is_relative_to(dataset)


def _find(folder: str, problems: list[DamagedFileError]) -> tuple[list[str], list[str]]:
    """The datasets, and the data files that belong to none."""
    found = []
    other_folders = []
    for parent, inside, names in walk(folder, problems):
        if _is_dataset(parent, names):
            found.append(parent)
            inside.clear()
        else:
            other_folders.append(parent)
            inside[:] = _worth_entering(folder, parent, inside)
    if not found:
        return [], []
    below = {path: Path(path).relative_to(folder).as_posix() for path in found}
    twice = aliases(folder, below.values())
    return [path for path in found if below[path] not in twice], _shards_in(other_folders)


def _is_dataset(folder: str, names: list[str]) -> bool:
    if DICT in names or _is_snapshot(folder):
        return True
    if INFO not in names:
        return STATE in names and any(map(SAVED_SHARD.fullmatch, names))
    is_build = VERSION.fullmatch(Path(folder).absolute().parent.name)  # whose shards may all be absent
    if STATE in names or is_build:
        return True
    return any(SAVED_SHARD.fullmatch(name) or CACHED_SHARD.fullmatch(name) for name in names)


def _worth_entering(top: str, parent: str, inside: list[str]) -> list[str]:
    """Of a repository's snapshots, only the current one."""
    if len(Path(parent).relative_to(top).parts) >= SEARCH_DEPTH:
        return []
    if os.path.basename(parent) == "snapshots" and (main := Path(parent, "..", "refs", "main")).is_file():
        current = main.read_text(encoding="utf-8").strip()
        if current in inside:
            inside = [current]
    return [name for name in inside if not NOT_DATASETS.fullmatch(name)]


def _shards_in(parents: list[str]) -> list[str]:
    paths = (os.path.join(parent, name) for parent in parents for name in next(walk(parent, []))[2])
    return [path for path in paths if kind_by_name(path) not in (None, *SIDE_KINDS)]


def _label(path: str, folder: str) -> str:
    relative = Path(path).relative_to(folder).as_posix()
    return re.sub("___|--", "/", relative.replace("datasets--", "")) if relative != "." else Path(path).absolute().name


def _is_named(label: str, config: str) -> bool:
    return f"/{config.strip('/').lower()}/" in f"/{label.lower()}/"


def stays_inside(folder: str, relative: object, beside: str) -> bool:
    """Whether a path that the file `beside` names stays in the folder, through links too.

    A Hub cache links to its blobs, and a folder may be all links into one other folder.
    """
    if not isinstance(relative, str) or not relative or "\0" in relative:
        return False
    if PureWindowsPath(relative).anchor or ".." in PureWindowsPath(relative).parts:
        return False
    homes = [os.path.realpath(folder), os.path.dirname(os.path.realpath(beside))]
    homes += [
        os.path.realpath(each.parents[2])
        for each in (Path(homes[0]), *Path(homes[0]).parents)
        if _is_snapshot(str(each))
    ]
    return any(Path(os.path.realpath(os.path.join(folder, relative))).is_relative_to(home) for home in homes)


class _Names(NamedTuple):
    folders: list[str]
    files: list[str]


class _Metadata:
    """Reads the JSON files. Where one is broken, it notes that and goes by the names of the shards."""

    def __init__(self) -> None:
        self.problems: list[DamagedFileError] = []

    def layout(self, name: str, folder: str) -> Layout:
        names = self._inside(folder).files
        if DICT in names:
            return Layout(name, self.saved_splits(folder), "hf", "saved", folder, self.problems)
        if STATE in names or any(SAVED_SHARD.fullmatch(each) for each in names):
            return Layout(name, dict([self.saved(folder)]), "hf", "saved", folder, self.problems)
        return Layout(name, self.cache(folder), "hf", "cache", folder, self.problems)

    def _inside(self, folder: str) -> _Names:
        _, inside, names = next(walk(folder, self.problems))
        return _Names(inside, names)

    def _broken(self, folder: str, name: str, cause: str) -> None:
        self.problems.append(
            DamagedFileError(os.path.join(folder, name), f"is broken ({cause})", code=codes.BAD_METADATA)
        )

    def _read(self, folder: str, name: str) -> JsonObject | None:
        file = File.at(os.path.join(folder, name))
        try:
            file.head()
            with file.open() as stream:
                content = json.load(stream)
            if isinstance(content, dict):
                return content
            self._broken(folder, name, "it is not a JSON object")
        except DamagedFileError as error:
            self.problems.append(DamagedFileError(file.path, error.problem, error.fix, codes.BAD_METADATA))
        except (ValueError, RecursionError) as error:
            self._broken(folder, name, one_line(error))
        return None

    def _paths(self, folder: str, name: str, named: object, present: list[str]) -> list[str]:
        """The paths that the file `name` lists, or else those that are present."""
        beside = os.path.join(folder, name)
        if isinstance(named, list):
            outside = [each for each in named if not stays_inside(folder, each, beside)]
            if not outside:
                return [os.path.join(folder, each) for each in named]
            self._broken(folder, name, f"{outside[0]!r} is no file inside the dataset's folder")
        elif not any(problem.path == beside for problem in self.problems):
            self._broken(folder, name, "it lists no files")
        return [os.path.join(folder, each) for each in present if stays_inside(folder, each, beside)]

    def saved_splits(self, folder: str) -> dict[str | None, Split]:
        named = _part(self._read(folder, DICT), "splits")
        paths = self._paths(folder, DICT, named, self._inside(folder).folders)
        layout: dict[str | None, Split] = {}
        for path in paths:
            if os.path.isdir(path):
                layout[os.path.basename(path)] = self.saved(path)[1]
            elif not os.path.islink(path):  # of which the listing has told
                self.problems.append(
                    DamagedFileError(path, f"does not exist, though {DICT} names it", code=codes.MISSING_SHARD)
                )
        return layout

    def saved(self, folder: str) -> tuple[str | None, Split]:
        state = self._read(folder, STATE) or {}
        info = self._read(folder, INFO) or {}
        entries = state.get("_data_files")
        named = [_part(entry, "filename") for entry in entries] if isinstance(entries, list) else None
        paths = self._paths(folder, STATE, named, list(filter(SAVED_SHARD.fullmatch, self._inside(folder).files)))
        stated_name = state.get("_split")
        name = stated_name if isinstance(stated_name, str) else None
        stated = _part(info, "splits", name or os.path.basename(folder), "num_examples")
        return name, Split([File.at(path) for path in paths], _features(info), stated_rows=_count(stated))

    def cache(self, folder: str) -> dict[str | None, Split]:
        """Shards are named `<dataset>-<split>[-00000-of-00002].arrow`, beside the `cache-*.arrow` files of `map`."""
        info = self._read(folder, INFO) or {}
        files = without_leftovers([File(name, 0) for name in self._inside(folder).files])
        present = [match for file in files if (match := NUMBERED.fullmatch(file.path))]
        names = list(_object(info, "splits") or dict.fromkeys(map(_split_of, present)))
        shards = [match for match in present if _split_of(match) in names]
        return {name: self._cached_split(folder, info, name, shards) for name in names}

    def _cached_split(self, folder: str, info: JsonObject, name: str, shards: list[re.Match[str]]) -> Split:
        """`shards` are those that are present, of all splits."""
        dataset = info.get("dataset_name") or info.get("builder_name")
        suffix = "arrow"
        if shards:
            dataset = shards[0]["stem"].rpartition("-")[0]
            suffix = shards[0]["suffix"]
        own = [match for match in shards if match["stem"] == f"{dataset}-{name}"]
        lengths = _counts(_part(info, "splits", name, "shard_lengths"))
        rows = _count(_part(info, "splits", name, "num_examples"))
        named = [f"{dataset}-{name}{number}.{suffix}" for number in _shard_numbers(lengths, own)]
        paths = self._paths(folder, INFO, named, [match[0] for match in own])
        if not lengths and rows is not None:
            lengths = [rows]
        part_rows = lengths if len(lengths) == len(paths) else ()
        return Split([File.at(path) for path in paths], _features(info), part_rows, rows)


def _split_of(shard: re.Match[str]) -> str:
    return shard["stem"].rpartition("-")[2]


def _shard_numbers(lengths: list[int], present: list[re.Match[str]]) -> list[str]:
    """What follows the split in the name of each shard. A lone one has no number."""
    total = len(lengths) if len(lengths) > 1 else max((int(match["total"] or 0) for match in present), default=0)
    return [f"-{index:05}-of-{total:05}" for index in range(total)] or [""]


def _part(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _object(holder: JsonObject, key: str) -> JsonObject:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value >= 0 else None


def _counts(value: object) -> list[int]:
    return value if isinstance(value, list) and None not in map(_count, value) else []


def _features(info: JsonObject) -> JsonObject:
    """Old shards do not carry their features."""
    return _object(info, "features")
