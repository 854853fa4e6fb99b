"""Tells a folder of images or audio from one of shards, and finds its splits, classes and metadata."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import KIB
from dsexplore.data import classes, notes, splits
from dsexplore.data.card import Config
from dsexplore.data.formats import SIDE_KINDS, detect, kind_by_name
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.folder import FolderReader, MetadataReader, Root, by_folder, file_columns, medium
from dsexplore.data.layout import Layout, Split
from dsexplore.data.shard import Shard, naming_failures
from dsexplore.data.splits import Division, folder_of
from dsexplore.report.findings import Finding
from dsexplore.songs.folders import are_songs, by_song
from dsexplore.storage.files import File

METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.parquet")
MANY = 10  # fewer pictures beside a table or a shard are its plots and covers
NAMES_FILES = re.compile(rb"(?i)(file[_ ]?(name|path)?|\bpath)\"?\s*[,;|:\t\r\n]")
Names = NDArray[np.bytes_]  # paths below the root; a million Python strings would take several times the memory
Folders = dict[str, Names]  # by a folder's path, the sorted paths of its files
Listing = Iterable[tuple[str, list[str]]]  # each folder below the root, with the sorted names of its files


@dataclass(frozen=True)
class _Media:
    """What a listing holds of its commonest medium."""

    root: Root
    column: str
    folders: Folders
    worded: set[str]  # the folders in which a file's name may name a split
    metadata: dict[str, File]  # by path
    unused: list[str]  # metadata that names no files

    @cached_property
    def below(self) -> dict[str, list[Names]]:
        return _by_ancestor(self.folders)


@dataclass
class _Part:
    """One split."""

    names: Names  # the paths of its files, in the order of the rows
    folders: Folders
    metadata: list[str]
    labels: dict[str, str] = field(default_factory=dict)

    @cached_property
    def below(self) -> dict[str, list[Names]]:
        return _by_ancestor(self.folders)


def of_folder(name: str, root: Root, listing: Listing, config: Config) -> Layout | None:
    """The layout of a folder, or None if its data is not its media."""
    media = _survey(root, listing)
    if media is None:
        return None
    division = _divide(media, config)
    parts = _parts(media, division)
    if not any(len(part.names) for part in parts.values()) or _is_clips(media, parts):
        return None
    remarks = notes.of_division(root, division) + _differences(media, parts)
    if config.patterns is None:
        remarks += _share_metadata(media, division, parts)
    remarks += _left_out(media, division, parts)
    return dataclasses.replace(_layout(name, media, parts), style="folder", notes=remarks)


def of_files(name: str, root: Root, files: Mapping[str, File]) -> Layout | None:
    """The same for files that the user has picked, by their paths below the root. None of them is left out."""
    media = _survey(root, by_folder(files))
    if media is None:
        return None
    if media.column == "audio" and not media.metadata and root.remote is None:
        return None  # each is a shard
    division = _divide(media, Config())
    if len(division.groups) < 2 or set(division.left_out) - media.metadata.keys():
        division = Division({None: [[*_whole_folders(media), *media.metadata]]})
    parts = _parts(media, division)
    if _is_clips(media, parts):
        return None
    _share_metadata(media, division, parts)
    given = np.array([os.fsencode(path) for path in files])
    order = given.argsort(kind="stable")
    for part in parts.values():
        part.names = given[np.sort(order[np.searchsorted(given, part.names, sorter=order)])]
    return dataclasses.replace(_layout(name, media, parts), style="matched", members=list(files.values()).copy)


@dataclass
class _Survey:
    """Sorts the files of a listing by what their names say."""

    by_medium: dict[str, Folders] = field(default_factory=lambda: {"image": {}, "audio": {}})
    metadata: dict[str, str] = field(default_factory=dict)  # the path of the first in each folder
    others: list[str] = field(default_factory=list)  # the kinds of the other data files
    worded: set[str] = field(default_factory=set)

    def add(self, folder: str, names: list[str]) -> None:
        prefix = f"{folder}/" if folder else ""
        found = defaultdict(list)
        for name in names:
            if kind := medium(name):
                found[kind].append(os.fsencode(prefix + name))
            elif name.lower() in METADATA:
                self.metadata.setdefault(folder, prefix + name)
            elif kind := kind_by_name(name):
                self.others.append(kind)
        for kind, paths in found.items():
            self.by_medium[kind][folder] = np.array(paths)
        if found and splits.has_word(names):
            self.worded.add(folder)


def _survey(root: Root, listing: Listing) -> _Media | None:
    survey = _Survey()
    for folder, names in listing:
        survey.add(folder, names)
    column = "image" if _count(survey.by_medium["image"]) > _count(survey.by_medium["audio"]) else "audio"
    folders = dict(sorted(survey.by_medium[column].items(), key=lambda item: f"{item[0]}/"))
    if not folders:
        return None
    files = {path: root.file(path) for path in sorted(survey.metadata.values())}
    metadata = {path: file for path, file in files.items() if _names_files(file)}
    unused = [path for path in files if path not in metadata]
    others = survey.others + ["parquet" for path in unused if kind_by_name(path) == "parquet"]
    if not metadata and not _outnumber(_count(folders), others):
        return None
    return _Media(root, column, folders, survey.worded, metadata, unused)


def _count(folders: Folders) -> int:
    return sum(map(len, folders.values()))


def _outnumber(count: int, others: list[str]) -> bool:
    tables = sum(kind in SIDE_KINDS for kind in others)
    shards = len(others) - tables
    return count >= MANY * shards and (count > 2 * tables or count >= max(MANY, tables))


def _names_files(metadata: File) -> bool:
    """Some corpora have a `metadata.csv` of their own kind. One that cannot be read is left to say so itself."""
    with suppress(DamagedFileError), naming_failures(metadata.path):
        if metadata.head().startswith(b"PAR1"):
            columns = detect(metadata)(metadata, ReadOptions()).columns()
            return bool(file_columns([column.key for column in columns], ""))
        with metadata.open() as stream:
            return NAMES_FILES.search(stream.read(64 * KIB).replace(b"\0", b"")) is not None
    return True


def _is_clips(media: _Media, parts: Mapping[str | None, _Part]) -> bool:
    """Audio with neither classes nor metadata, like the stems of songs, keeps a shard a file."""
    if media.column != "audio" or media.metadata:
        return False
    has_classes = any(part.labels for part in parts.values())
    return not has_classes or are_songs(by_song(media.folders).values(), media.root.file)


def _whole_folders(media: _Media) -> list[str]:
    """`cat/` stands for all files of that folder, so that a million of them need no strings."""
    return [f"{folder}/" for folder in media.folders]


def _divide(media: _Media, config: Config) -> Division:
    """Files stand for themselves only where their own names can matter."""
    if config.patterns is not None:
        by_name = set(media.folders)
    elif any(splits.split_word(name) for folder in media.folders for name in config.below(folder).split("/")):
        by_name = {f"{config.folder}data"}
    else:
        by_name = {*media.worded, f"{config.folder}data"}
    if len(media.folders) > 1:
        by_name.add("")  # a message has no other name for the files at the top
    paths = list(media.metadata)
    for folder, names in media.folders.items():
        if folder in by_name:
            paths += map(os.fsdecode, names.tolist())
        else:
            paths.append(f"{folder}/")
    return config.divide(sorted(paths), has_classes=True)


def _files_of(media: _Media, paths: Iterable[str]) -> Folders:
    folders: Folders = {}
    single = defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        if not name:
            folders[folder] = media.folders[folder]
        elif path not in media.metadata:
            single[folder].append(os.fsencode(path))
    return folders | {folder: np.array(sorted(names)) for folder, names in single.items()}


def _joined(arrays: Iterable[Names]) -> Names:
    return np.concatenate([np.array([], bytes), *arrays])


def _parts(media: _Media, division: Division) -> dict[str | None, _Part]:
    grouped = {split: [_files_of(media, group) for group in groups] for split, groups in division.groups.items()}
    folders = {
        split: groups[0] if len(groups) == 1 else _files_of(media, division.paths(split))
        for split, groups in grouped.items()
    }
    aliases = {alias for own in folders.values() for alias in media.root.aliases(own)}
    labels = classes.labels_of({split: list(own) for split, own in folders.items()}, aliases)
    parts = {}
    for split, groups in grouped.items():
        twice = _repeated(media.root, folders[split], labels[split]) if aliases else set()
        parts[split] = _Part(
            _in_row_order(groups, twice),
            {folder: names for folder, names in folders[split].items() if folder not in twice},
            _metadata_among(media, division.paths(split), twice),
            {folder: label for folder, label in labels[split].items() if folder not in twice},
        )
    return parts


def _in_row_order(groups: list[Folders], skipped: set[str]) -> Names:
    """Group after group, and sorted within each."""
    runs = []
    for group in groups:
        run = _joined(names for folder, names in group.items() if folder not in skipped)
        run.sort(kind="stable")
        runs.append(run)
    return runs[0] if len(runs) == 1 else _joined(runs)


def _metadata_among(media: _Media, paths: list[str], skipped: set[str]) -> list[str]:
    return [path for path in paths if path in media.metadata and folder_of(path) not in skipped]


def _repeated(root: Root, folders: Iterable[str], labels: Mapping[str, str]) -> set[str]:
    """A second name of a folder counts only where it is a class of its own."""
    by_label = defaultdict(list)
    for folder in folders:
        by_label[labels.get(folder)].append(folder)
    return {alias for own in by_label.values() for alias in root.aliases(own)}


def _by_ancestor(folders: Folders) -> dict[str, list[Names]]:
    """For each folder, the files in and below it, which metadata there would serve."""
    below = defaultdict(list)
    for folder, names in folders.items():
        for ancestor in dict.fromkeys(_above(folder)):
            below[ancestor].append(names)
    return dict(below)


def _share_metadata(media: _Media, division: Division, parts: Mapping[str | None, _Part]) -> list[Finding]:
    """Metadata above the folders of the splits serves all of them."""
    shared = []
    for path in (path for path in division.left_out if path in media.metadata):
        for part in parts.values():
            if folder_of(path) in part.below:
                part.metadata.append(path)
                shared.append(path)
    if not shared:
        return []
    return notes.remark(media.root, f"The rows are those of {shared[0]}. `datasets` reads it only inside a split.")


def _differences(media: _Media, parts: Mapping[str | None, _Part]) -> list[Finding]:
    root = media.root
    folders = {split: list(part.folders) for split, part in parts.items()}
    found = notes.of_links(root, root.linked(folder for own in folders.values() for folder in own))
    if not media.metadata:
        labels = {split: part.labels for split, part in parts.items()}
        found += notes.remark(root, classes.other_labels(folders, labels))
        orders = (classes.other_order(part.folders, part.labels) for part in parts.values())
        found += notes.remark(root, next(filter(None, orders), None))
    return found


def _left_out(media: _Media, division: Division, parts: Mapping[str | None, _Part]) -> list[Finding]:
    """The files that are in no split, and in a split with metadata those that lie below none."""
    paths = [path for path in division.left_out if path not in media.metadata]
    kept = {folder for part in parts.values() for folder in part.folders}
    aliases = media.root.aliases([*kept, *map(folder_of, paths)]) - kept if paths else set()
    paths = [path for path in paths if folder_of(path) not in aliases]
    for part in (part for part in parts.values() if part.metadata):
        served = {folder_of(path) for path in part.metadata}
        for folder in part.folders:
            if served.isdisjoint(_above(folder)):
                paths += [f"{folder}/"] if folder else map(os.fsdecode, part.folders[folder].tolist())
                kept.discard(folder)
    count = _count(_files_of(media, paths))
    return notes.left_out(media.root, paths, kept, count)


def _above(folder: str) -> list[str]:
    """The root, the folders on the way, and the folder itself."""
    names = folder.split("/")
    return ["/".join(names[:depth]) for depth in range(len(names) + 1)]


def _layout(name: str, media: _Media, parts: Mapping[str | None, _Part]) -> Layout:
    root = media.root
    sharing = defaultdict(list)
    for split, part in parts.items():
        for path in part.metadata:
            sharing[path].append(split)
    by_split: dict[str | None, Split] = {}
    for split, part in parts.items():
        shards: list[Callable[[ReadOptions], Shard]] = [
            partial(_metadata_shard, media, parts, split, path, sharing[path]) for path in part.metadata
        ]
        if not shards and len(part.names):
            shards = [partial(_folder_shard, root.path, FolderReader(root, part.names, media.column, part.labels))]
        by_split[split] = Split(shards)
    problem = "has no column file_name, so its values are not shown"
    fix = "Give that name to its column of paths."
    problems = [DamagedFileError(root.join(path), problem, fix, codes.METADATA_UNUSED) for path in media.unused]
    return Layout(name, by_split, "folder", root=root.path, problems=problems)


def _folder_shard(path: str, reader: FolderReader, _options: ReadOptions) -> Shard:
    return Shard(path, None, lambda: reader)


def _metadata_shard(
    media: _Media,
    parts: Mapping[str | None, _Part],
    split: str | None,
    path: str,
    sharing: list[str | None],
    options: ReadOptions,
) -> Shard:
    """`sharing` has all the splits that the metadata at `path` serves."""
    names = _joined(parts[split].below.get(folder_of(path), []))
    served = media.below.get(folder_of(path), [])
    belongs = None
    if split is not None and (len(sharing) > 1 or sum(map(len, served)) > len(names)):
        homes = {folder: other for other in reversed(sharing) for folder in parts[other].folders}
        belongs = _Belongs(names, _joined(media.folders.values()), homes, split, sharing[0])
    file = media.metadata[path]
    reader = MetadataReader(media.root, names, media.column, path, file, options, belongs)
    return Shard(file.path, None, lambda: reader, file)


@dataclass(frozen=True)
class _Belongs:
    """Picks the lines of shared metadata that are of one split."""

    own: Names
    present: Names
    homes: Mapping[str, str | None]  # the split of each folder
    split: str | None
    first: str | None

    def __call__(self, paths: list[str]) -> list[int]:
        """A line whose file is absent goes to the split of its folder, or else the first, where a check meets it."""
        named = np.array([os.fsencode(path) for path in paths], bytes)
        is_own = np.isin(named, self.own)
        for at in np.flatnonzero(~np.isin(named, self.present)):
            is_own[at] = self.homes.get(folder_of(paths[at]), self.first) == self.split
        return np.flatnonzero(is_own).tolist()
