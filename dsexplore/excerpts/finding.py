"""From what the user names to the songs in it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from dsexplore.base import extensions
from dsexplore.base.aliases import Dataset
from dsexplore.base.errors import DsexploreError, SourceError
from dsexplore.base.optional import is_instance
from dsexplore.base.secrets import redact
from dsexplore.songs.folders import MAX_STEMS, STEM_FILES, are_songs, by_song, is_stem_file
from dsexplore.songs.gathering import extension_of, is_named_as_audio
from dsexplore.storage.files import File
from dsexplore.storage.listing import expand
from dsexplore.storage.urls import is_url
from dsexplore.storage.walking import walk

GLANCED_FOLDERS = 40  # that tell what a source is, however large
NAMED_STEM_FILES = [f".stem{ending}" for ending in STEM_FILES]
WHAT_IT_TAKES = "Give a local folder of .stem.mp4 files, or one with a folder of stems for each song."


@dataclass(frozen=True)
class Songs:
    """`picked` has their paths below the root, where they are not all that it holds. Folders have no `endings`."""

    root: Path
    paths: list[Path]
    endings: list[str]
    picked: list[str]


def _named(source: Dataset) -> list[str]:
    """The local files and folders that a source stands for."""
    if is_instance(source, "dsexplore.data.data", "Data"):
        layout = source._layout
        source = layout.root if layout.style == "folder" else [shard.path for shard in source.shards]
    entries = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(entry, str | os.PathLike) and not is_url(os.fspath(entry)) for entry in entries):
        return []
    return [os.path.abspath(path) for entry in entries for path, _ in expand(os.fspath(entry))]


def _listings(paths: list[str]) -> Iterator[list[str]]:
    """The paths of the files in each folder. Those that are named count as one."""
    yield [path for path in paths if not os.path.isdir(path)]
    for path in filter(os.path.isdir, paths):
        for folder, _, names in walk(path, []):
            yield [os.path.join(folder, name) for name in names]


def _glance(paths: list[str]) -> tuple[list[str], list[list[str]]]:
    """Some stem files, and the audio files of some folders. Neither beside shards, which are the data then."""
    listings = list(islice(_listings(paths), GLANCED_FOLDERS))
    files = list(chain(*listings))
    if any(extensions.FILE_KINDS.get(extension_of(path)) in ("tar", "hdf5") for path in files):
        return [], []
    videos = islice((path for path in files if path.lower().endswith(STEM_FILES)), MAX_STEMS)
    sounds = (list(filter(is_named_as_audio, listing)) for listing in listings[1:])
    folders = by_song({os.path.dirname(own[0]): own for own in sounds if own})
    return [path for path in videos if is_stem_file(File.at(path))], list(map(list, folders.values()))


def holds_songs(source: object) -> bool:
    """Whether `dx.tune` is to take it for songs."""
    try:
        stem_files, folders = _glance(_named(source))
    except DsexploreError:  # which the tuner that takes it will tell
        return False
    return bool(stem_files) or are_songs(folders, File.at)


def find_songs(source: object) -> Songs:
    """The songs that the exported `convert` will find too."""
    from dsexplore.excerpts.recipes.stems_convert import _stem_songs

    named = _named(source)
    stem_files, folders = _glance(named)
    endings = []
    if stem_files:
        is_named = all(path.lower().endswith(tuple(NAMED_STEM_FILES)) for path in stem_files)
        endings = NAMED_STEM_FILES if is_named else list(STEM_FILES)
    paths = [Path(path) for path in named if endings and path.lower().endswith(tuple(endings)) and os.path.isfile(path)]
    if stem_files or are_songs(folders, File.at) or sum(1 < len(files) <= MAX_STEMS for files in folders) > 1:
        paths += [song for path in filter(os.path.isdir, named) for song in _stem_songs(Path(path), endings)]
    if not paths:
        shown = redact(os.fspath(source)) if isinstance(source, str | os.PathLike) else f"This {type(source).__name__}"
        raise SourceError(f"{shown} has no songs. {WHAT_IT_TAKES}")
    if len(named) == 1 and Path(named[0]) not in paths:
        return Songs(Path(named[0]), paths, endings, [])
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return Songs(root, paths, endings, [path.relative_to(root).as_posix() for path in paths])
