"""The stems among the files that paths, globs, folders or URLs stand for."""

import os

from dsexplore.base.errors import DamagedFileError, SourceError
from dsexplore.base.secrets import redact
from dsexplore.base.units import counted
from dsexplore.media import audio, stem_names
from dsexplore.songs.folders import MAX_STEMS, SUBFOLDER
from dsexplore.songs.gathering import Gathering, is_named_as_audio
from dsexplore.storage.files import File, StorageOptions
from dsexplore.storage.listing import expand
from dsexplore.storage.urls import expand_url, is_url
from dsexplore.storage.walking import walk


def add_files(found: Gathering, patterns: list[str], options: StorageOptions | None) -> str:
    """Gives the song's title."""
    files = [file for pattern in patterns for file in _audio_files(pattern, options, must_exist=len(patterns) == 1)]
    shown = redact(patterns[0])
    browse = f"Browse it with dx.explore({shown!r}), and click a row."
    if not files:
        raise SourceError(f"{shown} has no audio file directly in it. {browse}")
    if len(files) > MAX_STEMS:
        raise SourceError(f"{shown} has {counted(len(files), 'audio file')}, too many for one song. {browse}")
    for file in files:
        found.add_file(file, stem_names.of_file(file.path))
        if sum(len(source.tracks) > 1 for source in found.sources) > 1:
            raise SourceError(f"{shown} holds several songs. Name one of them. Or: {browse}")
    path = files[0].path if len(files) == 1 else os.path.dirname(files[0].path)
    return os.path.basename(os.path.abspath(path))


def _audio_files(pattern: str, options: StorageOptions | None, must_exist: bool) -> list[File]:
    """Those that are named, in their order; and the audio among those that are matched, in the order of stems."""
    found = expand_url(pattern, options, must_exist) if is_url(pattern) else _local_files(pattern, must_exist)
    named = [file for file, is_named in found if is_named]
    matched = [file for file, is_named in found if not is_named and _may_be_audio(file)]
    return named + sorted(matched, key=lambda file: stem_names.order(stem_names.of_file(file.path)))


def _local_files(pattern: str, must_exist: bool) -> list[tuple[File, bool]]:
    """Each with whether it was named. A folder stands for the files of its song."""
    found = []
    for path, is_named in expand(pattern, must_exist):
        if os.path.isdir(path):
            found += [(file, False) for file in _files_of_song(path)]
        else:
            found.append((File.at(path), is_named))
    return found


def _files_of_song(folder: str) -> list[File]:
    """Those directly in it, and those in `stems/` where a mixture lies alone above them."""
    _, folders, names = next(walk(folder))
    files = [File.at(os.path.join(folder, name)) for name in names]
    if SUBFOLDER in folders and sum(map(is_named_as_audio, names)) == 1:
        below, _, names = next(walk(os.path.join(folder, SUBFOLDER)))
        files += [File.at(os.path.join(below, name)) for name in names]
    return files


def _may_be_audio(file: File) -> bool:
    """By name too, so that a damaged stem is reported and not passed over."""
    try:
        return is_named_as_audio(file.path) or audio.looks_like_audio(file.head())
    except DamagedFileError:
        return False
