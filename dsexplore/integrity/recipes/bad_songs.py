import copy as _copy
import os as _os
from typing import Any as _Any

BAD_SONGS: list[str] = []
# Names that a sound song has too, in another folder. Only a path with that folder tells them apart.
_BAD_SHARED_NAMES: list[str] = []


def _bad_song_steps(path: _Any) -> list[str]:
    """The names on a path. A stem file's is that of its song, as a converted copy has it."""
    steps = _os.fspath(path).replace("\\", "/").strip("/").split("/")
    steps = [step for step in steps if step != "stems"] or steps  # such a folder is part of its song
    title, extension = _os.path.splitext(steps[-1])
    if extension.lower() in (".mp4", ".m4a"):
        steps[-1] = title[:-5] if title.lower().endswith(".stem") else title
    return steps


def _bad_song_paths(entry: _Any) -> list[_Any]:
    """Those in a path, in a track of musdb, or in a row."""
    if isinstance(entry, str | _os.PathLike):
        return [entry]
    if isinstance(entry, dict):
        return [path for value in entry.values() for path in _bad_song_paths(value)]
    if isinstance(entry, list | tuple):
        return [path for value in entry[:64] for path in _bad_song_paths(value)]
    path = getattr(entry, "path", None) or getattr(entry, "name", None)
    return [path] if isinstance(path, str | _os.PathLike) else []


def _bad_is_song(entry: _Any, songs: list[list[str]], shared: list[str]) -> bool:
    """Whether it names one of the songs, or a file in one."""
    paths = [_bad_song_steps(path) for path in _bad_song_paths(entry)]
    if not paths:
        raise ValueError(f"without_bad_rows needs the path or the name of each song, and a {type(entry)} has neither.")
    for steps in paths:
        for own in (steps, steps[:-1]):
            for song in songs:
                depth = min(len(own), len(song)) if song[-1] in shared else 1
                if own[-depth:] != song[-depth:]:
                    continue
                if depth > 1 or song[-1] not in shared or len(song) == 1:
                    return True
                if all(len(each) <= len(steps) for each in paths):
                    raise ValueError(f"Several songs are called {song[-1]}. Give their paths, with the split's folder.")
    return False


def without_bad_rows(dataset: _Any, _songs: list[str] = BAD_SONGS, _shared: list[str] = _BAD_SHARED_NAMES) -> _Any:
    """A copy without the bad songs: of a list of paths or names, a dict by name, a `musdb.DB`, or a `Dataset`."""
    songs = [_bad_song_steps(song) for song in _songs]
    if hasattr(dataset, "tracks"):
        kept = _copy.copy(dataset)
        kept.tracks = without_bad_rows(dataset.tracks, _songs, _shared)
        return kept
    if isinstance(dataset, dict) and all(hasattr(split, "select") for split in dataset.values()):
        return type(dataset)({name: without_bad_rows(split, _songs, _shared) for name, split in dataset.items()})
    if isinstance(dataset, dict):
        return {name: value for name, value in dataset.items() if not _bad_is_song(name, songs, _shared)}
    if hasattr(dataset, "select"):
        table = dataset.with_format("arrow")[:].flatten()  # so that no audio is decoded
        texts = table.select([field.name for field in table.schema if str(field.type).endswith("string")])
        return dataset.select([at for at, row in enumerate(texts.to_pylist()) if not _bad_is_song(row, songs, _shared)])
    if isinstance(dataset, str) or not hasattr(dataset, "__iter__"):
        raise ValueError("without_bad_rows takes the list of songs that your dataset is built from. Call it on that.")
    return [entry for entry in dataset if not _bad_is_song(entry, songs, _shared)]
