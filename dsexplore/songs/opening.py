"""`dx.stems`: from a file, a folder, a row or arrays to a song."""

import os
from collections.abc import Mapping

from dsexplore.base.errors import SourceError
from dsexplore.base.units import listed, require_positive
from dsexplore.media import stem_names
from dsexplore.songs.from_files import add_files
from dsexplore.songs.from_row import add_row
from dsexplore.songs.gathering import Gathering
from dsexplore.songs.song import Song
from dsexplore.storage.files import StorageOptions


def stems(source: object, *, sample_rate: int | None = None, storage_options: StorageOptions | None = None) -> Song:
    """Open a stem file, any audio file, a folder or list of stem files, a dataset row, or a dict of arrays.

    `sample_rate` states the rate of bare arrays, and resamples everything else.

    >>> dx.stems("track.stem.mp4").read(start=60, seconds=10).shape
    >>> dx.stems({"vocals": estimate, "mixture": batch[0]}, sample_rate=44100)
    """
    return open_song(source, sample_rate=sample_rate, storage_options=storage_options, exact=True)


def open_song(
    source: object, *, sample_rate: int | None = None, storage_options: StorageOptions | None = None, exact: bool
) -> Song:
    """`stems`, with the choice between exact values and quick seeks in the formats that cannot have both."""
    if isinstance(source, Song):
        return source if sample_rate is None else Song(source.title, source._sources, sample_rate, source._notes)
    if sample_rate is not None:
        require_positive(sample_rate, "sample_rate")
        sample_rate = round(sample_rate)
    found = Gathering(exact)
    if paths := _as_paths(source):
        title = add_files(found, paths, storage_options)
    else:
        title = add_row(found, _as_row(source), sample_rate)
    if not found.sources:
        raise found.problems[0] if found.problems else _no_audio(source)
    notes = [*map(str, found.problems), *(f'{title} has no stem named "{name}".' for name in _absent_stems(found))]
    return Song(title, found.sources, sample_rate, notes)


def _as_paths(source: object) -> list[str]:
    """Empty unless the source is one path or more."""
    entries = source if isinstance(source, list | tuple) else [source]
    paths = [os.fspath(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    return paths if len(paths) == len(entries) else []


def _as_row(source: object) -> Mapping[str, object]:
    """One value of audio may be a dict too."""
    if isinstance(source, Mapping) and set(source) != {"bytes", "path"} and "array" not in source:
        return source
    return {"audio": source}


def _no_audio(source: object) -> SourceError:
    if isinstance(source, Mapping):
        what = f"The row, with {listed(map(str, source))},"
    else:
        what = f"This {type(source).__name__}"
    return SourceError(f"{what} holds no audio. Give an audio file, a folder of stems, one row, or a dict of arrays.")


def _absent_stems(found: Gathering) -> list[str]:
    """Those that the others call for, unless a problem already tells of them."""
    names = [track.name for source in found.sources for track in source.tracks]
    failed = [name.lower() for name in found.failed_names]
    return [name for name in stem_names.absent(names) if not any(name in each for each in failed)]
