"""Tells a folder of images or audio from one of shards, and finds its splits, classes and metadata."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from dsexplore.errors import DamagedFileError
from dsexplore.media import stem_names
from dsexplore.shards.formats import SIDE_KINDS, kind_by_name
from dsexplore.shards.formats.base import ReadOptions
from dsexplore.shards.formats.folder import FolderReader, MetadataReader, Root, medium
from dsexplore.shards.layout import Layout, Split
from dsexplore.shards.selection import split_word
from dsexplore.shards.shard import Shard
from dsexplore.sources.files import File
from dsexplore.sources.listing import files_in, walk
from dsexplore.units import KIB

METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
MANY = 10  # fewer pictures beside a table or a shard are its plots and covers
Folders = dict[str, Any]  # by a folder's path below the root, the paths of its files as an array of bytes


def of_folder(name: str, path: str) -> Layout | None:
    """The layout of a local folder, or None if its data is not its media."""
    found = (
        ("" if (below := os.path.relpath(parent, path)) == "." else below.replace(os.sep, "/"), names)
        for parent, _, names in walk(path)
    )
    layout = _layout(name, Root(path), found, "folder")
    return layout and dataclasses.replace(layout, members=partial(files_in, path))


def of_files(name: str, root: str, files: Iterable[File]) -> Layout | None:
    """The same for files that a pattern has matched. Audio that the user has picked keeps a shard a file."""
    files = list(files)
    is_local = all(file.is_local for file in files)
    by_name = {
        os.path.relpath(file.path, root).replace(os.sep, "/") if is_local else file.path[len(root) + 1 :]: file
        for file in files
    }
    folders = defaultdict(list)
    for below in by_name:
        folders[below.rpartition("/")[0]].append(below.rpartition("/")[2])
    layout = _layout(name, Root(root, None if is_local else by_name), folders.items(), "matched", not is_local)
    return layout and dataclasses.replace(layout, members=files.copy)


def _layout(
    name: str, root: Root, found: Iterable[tuple[str, list[str]]], style: Any, takes_audio: bool = True
) -> Layout | None:
    media: dict[str, Folders] = {"image": {}, "audio": {}}
    metadata, others, songs = dict[str, str](), Counter[bool](), 0
    for folder, names in found:
        by_medium, prefix = defaultdict(list), f"{folder}/" * bool(folder)
        for each in names:
            if kind := medium(each):
                by_medium[kind].append(os.fsencode(prefix + each))
            elif each.lower() in METADATA:
                metadata.setdefault(folder, prefix + each)
            elif kind := kind_by_name(each):
                others[kind in SIDE_KINDS] += 1
        songs += "audio" in by_medium and stem_names.are_one_song(map(stem_names.of_file, names))
        for kind, paths in by_medium.items():
            media[kind][folder] = np.array(paths)
    column = max(media, key=lambda kind: (sum(map(len, media[kind].values())), kind == "audio"))
    folders = dict(sorted(media[column].items(), key=lambda item: item[0].split("/")))
    count, tables, shards = sum(map(len, folders.values())), others[True], others[False]
    unused = [each for each in metadata.values() if count and not _names_files(root.file(each))]
    metadata = {
        folder: each for folder, each in sorted(metadata.items(), key=lambda item: item[1]) if each not in unused
    }
    is_data = count >= MANY * shards and (count > 2 * tables or count >= max(MANY, tables))
    if not count or not (metadata or is_data):
        return None
    splits = _splits(folders)
    labels = _labels(splits)
    if column == "audio" and not metadata and (not takes_audio or not labels or 2 * songs > len(folders)):
        return None
    by_split: dict[str | None, Split] = {}
    for split, own in splits.items():
        parts = _with_metadata(root, {each: folders[each] for each in own}, column, metadata, split, list(splits))
        known = {each: labels[each] for each in own if each in labels}
        reader = FolderReader(root, np.sort(np.concatenate([folders[each] for each in own])), column, known)
        by_split[split] = Split(parts or [partial(_shard, root.path, reader)])
    problem, fix = "has no column file_name, so its values are not shown", "Give that name to its column of paths."
    problems = [DamagedFileError(root.join(each), problem, fix, "metadata-unused") for each in unused]
    return Layout(name, by_split, "folder", style, root.path, problems)


def _shard(path: str, reader: FolderReader, _options: ReadOptions) -> Shard:
    return Shard(path, None, lambda: reader)


def _names_files(metadata: File) -> bool:
    """Some corpora have a `metadata.csv` of their own kind. One that cannot be read is left to say so itself."""
    with suppress(DamagedFileError), metadata.open() as stream:
        metadata.head()
        return (
            re.search(
                rb"(?i)(file[_ ]?(name|path)?|\bpath)\"?\s*[,;|:\t\r\n]", stream.read(64 * KIB).replace(b"\0", b"")
            )
            is not None
        )
    return True


def _split_of(folder: str) -> str | None:
    return next(filter(None, map(split_word, folder.split("/"))), None)


def _splits(folders: Folders) -> dict[str | None, list[str]]:
    """Splits, where every folder names one. A picture beside the folders of the splits belongs to none."""
    splits = defaultdict(list)
    for folder in folders:
        splits[_split_of(folder)].append(folder)
    named = {split: own for split, own in splits.items() if split}
    return dict(named.items()) if len(named) > 1 and splits[None] in ([], [""]) else {None: list(folders)}


def _labels(splits: dict[str | None, list[str]]) -> dict[str, str]:
    """A class is the first folder in which paths differ, those of the splits aside."""
    paths = {
        folder: [part for part in folder.split("/") if part and not (split and split_word(part) == split)]
        for split, own in splits.items()
        for folder in own
    }
    shared = len(os.path.commonprefix([parts for parts in paths.values() if parts]))  # noqa: RUF071  (of lists)
    labels = {folder: parts[shared] for folder, parts in paths.items() if len(parts) > shared}
    return labels if len(set(labels.values())) > 1 else {}


def _with_metadata(
    root: Root, folders: Folders, column: str, metadata: dict[str, str], split: str | None, splits: list[str | None]
) -> list[Callable[[ReadOptions], Shard]]:
    """A shard for each metadata file that serves the split."""

    def belongs(name: str) -> bool:
        found = _split_of(name.rpartition("/")[0])
        return found == split or (found not in splits and split == splits[0])

    def shard(folder: str, options: ReadOptions) -> Shard:
        below = [names for each, names in folders.items() if f"{each}/".startswith(f"{folder}/" * bool(folder))]
        names = np.concatenate(below or [np.array([], bytes)])
        is_shared = split is not None and _split_of(folder) is None
        reader = MetadataReader(root, names, column, metadata[folder], options, belongs if is_shared else None)
        return Shard(root.join(metadata[folder]), None, lambda: reader)

    return [partial(shard, folder) for folder in metadata if split is None or _split_of(folder) in (split, None)]
