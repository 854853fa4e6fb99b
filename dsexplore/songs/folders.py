"""Tells songs from other audio: folders that hold the stems of one song each, and stem files."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from dsexplore.base.errors import DamagedFileError
from dsexplore.media import audio, stem_names
from dsexplore.songs.gathering import is_named_as_audio
from dsexplore.storage.files import File

MAX_STEMS = 64  # a folder with more files is a dataset, not a song
PROBED_FOLDERS = 5
SAME_SECONDS = 0.05  # encoders pad by less
STEM_FILES = (".mp4", ".m4a")
SUBFOLDER = "stems"
Paths = Collection[str] | Collection[bytes]
T = TypeVar("T")


def by_song(folders: Mapping[str, Collection[T]]) -> dict[str, Collection[T]]:
    """The audio files of each folder. Those in `stems/` join a mixture that lies alone above them, as in Slakh."""
    songs = dict(folders)
    for folder, files in folders.items():
        above, name = os.path.split(folder)
        if name == SUBFOLDER and len(folders.get(above, ())) == 1:
            songs[above] = [*folders[above], *files]
            del songs[folder]
    return songs


def is_below_its_song(path: str) -> bool:
    return os.path.basename(os.path.dirname(path)) == SUBFOLDER and is_named_as_audio(path)


def are_songs(folders: Collection[Paths], file_at: Callable[[str], File]) -> bool:
    """Whether most of these folders of audio files are songs, by the names in them, and else by their lengths."""
    small = [paths for paths in folders if 1 < len(paths) <= MAX_STEMS]
    if 2 * len(small) <= len(folders):
        return False
    names = [frozenset(stem_names.of_file(os.fsdecode(path)).lower() for path in paths) for paths in small]
    if 2 * sum(map(stem_names.are_one_song, names)) > len(folders):
        return True
    usual, count = Counter(names).most_common(1)[0]
    if count < 2 or 2 * count <= len(folders) or any(name[:1].isdigit() for name in usual):  # numbered clips of a class
        return False
    alike = [paths for paths, own in zip(small, names, strict=True) if own == usual][:PROBED_FOLDERS]
    lengths = [_shared_seconds([file_at(os.fsdecode(path)) for path in paths]) for paths in alike]
    # Clips that were all cut to one length, as spoken commands are, say nothing by it.
    return len(set(lengths) - {None}) > 1 and 2 * lengths.count(None) < len(lengths)


def _shared_seconds(files: Sequence[File]) -> float | None:
    """The length that all of them have."""
    with suppress(Exception):  # a check says what is wrong with the file
        seconds = [audio.probe(file.open).seconds for file in files if file.size_bytes]
        if max(seconds) - min(seconds) <= SAME_SECONDS:
            return max(seconds)
    return None


def is_stem_file(file: File) -> bool:
    """By its name, or by the names of stems in it. A video may have several sound tracks too."""
    name = os.path.basename(file.path).lower()
    if not name.endswith(STEM_FILES):
        return False
    if ".stem." in name:
        return True
    with suppress(DamagedFileError), file.open() as stream:
        return bool(stem_names.in_mp4(stream))
    return False
