import os as _os
import shutil as _shutil
import tempfile as _tempfile
from collections.abc import Iterable as _Iterable
from contextlib import suppress as _suppress
from pathlib import Path as _Path

import numpy as _np
import soundfile as _soundfile

from dsexplore.excerpts.recipes.stems_reader import _stem_files, _stem_song

_STEM_SOURCE = "songs"
_STEM_PICKED: list[str] = []  # the songs below that folder, unless it is all of them
_STEM_ENDINGS: list[str] = []  # of stem files; with none, a song is a folder
_STEM_STREAMS: list[str] = []  # what the streams of a stem file are called in its copy
_STEM_FORMAT = ("wav", "FLOAT")


def _stem_songs(source: _Path, endings: list[str]) -> list[_Path]:
    songs = []
    seen = set()
    for folder, folders, names in _os.walk(source, followlinks=True):
        seen.add(_os.path.realpath(folder))
        below = (name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = sorted(name for name in below if _os.path.realpath(_os.path.join(folder, name)) not in seen)
        if endings:
            songs += [_Path(folder, name) for name in names if name.lower().endswith(tuple(endings)) and name[0] != "."]
        elif len(files := _stem_files(_Path(folder))) > 1:
            songs.append(_Path(folder))
            folders[:] = [name for name in folders if all(file.parent != _Path(folder, name) for file in files)]
    return sorted(songs)


def _stem_names(song: _Path, streams: list[str] = _STEM_STREAMS) -> list[str]:
    return [str(file.relative_to(song).with_suffix("")) for file in _stem_files(song)] if song.is_dir() else streams


def _stem_write(song: _Path, folder: _Path, extension: str, subtype: str) -> None:
    """Whole numbers end at 1, so a louder song is turned down, all stems alike. `read_excerpt` turns it up again."""
    stems, rate = _stem_song(song, 0, None)
    names = _stem_names(song)
    if len(set(names)) != len(stems):
        raise ValueError(f"it has {len(stems)} stems, for the names {', '.join(dict.fromkeys(names))}")
    top = 2 ** (int(subtype.removeprefix("PCM_")) - 1) if subtype != "FLOAT" else 0
    scale = max(1.0, float(stems.max()) * top / (top - 1), -float(stems.min())) if top else 1.0
    if top and not _np.isfinite(stems.sum()):
        raise ValueError("it holds NaN or infinity")
    for name, samples in zip(names, stems, strict=True):
        (folder / name).parent.mkdir(exist_ok=True)
        with _soundfile.SoundFile(folder / f"{name}.{extension}", "w", rate, stems.shape[2], subtype) as file:
            if scale > 1:
                file.comment = f"scaled down by {scale!r}"
            if top:
                steps = _np.clip(_np.rint(samples * (top / scale)), -top, top - 1)  # only against rounding
                samples = steps.astype("int32") * (2**31 // top)
            file.write(samples)


def _stem_copy(song: _Path, copy: _Path, unfinished: _Path, form: tuple[str, str] = _STEM_FORMAT) -> None:
    """The folder gets its name only when it is whole. Another process may be at the same work."""
    is_new = not copy.exists()
    try:
        if is_new:
            unfinished.mkdir(parents=True, exist_ok=True)
            folder = _Path(_tempfile.mkdtemp(dir=unfinished), "song")
            folder.mkdir()
            _stem_write(song, folder, *form)
            copy.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(copy)
    except (OSError, RuntimeError):
        if not copy.exists():
            raise
    files = _stem_files(copy)
    kinds = {(file.suffix[1:], _soundfile.info(file).subtype) for file in files}
    if kinds != {form} or set(_stem_names(copy)) != set(_stem_names(song)):
        raise FileExistsError(f"{copy} exists and is no such copy, so it was left alone")
    originals = _stem_files(song) if song.is_dir() else [song]
    if not is_new and max(map(_os.path.getmtime, originals)) > min(map(_os.path.getmtime, files)):
        raise FileExistsError(f"it has changed since {copy} was written. Delete that folder, and call this again")


def convert(
    destination: str | _os.PathLike[str],
    songs: _Iterable[str | _os.PathLike[str]] | None = None,
    source: str | _os.PathLike[str] = _STEM_SOURCE,
    _picked: list[str] = _STEM_PICKED,
    _endings: list[str] = _STEM_ENDINGS,
) -> list[_Path]:
    """Write each song below `source`, or each of `songs`, as a folder with a file a stem. Returns those folders.

    It overwrites nothing. After a kill, call it again, and it goes on with the songs that are left.
    """
    root = _Path(_os.path.abspath(_os.path.expanduser(source)))
    target = _Path(destination).expanduser().resolve()
    if songs is None:
        songs = [root / name for name in _picked] or _stem_songs(root, _endings)
    paths = [_Path(_os.path.abspath(song)) for song in songs]
    if not paths:
        raise FileNotFoundError(f"There is no song to convert in {root}. Pass the folder as source=.")
    read = paths if _picked else [root]
    if any(target.is_relative_to(folder.resolve()) for folder in read):
        raise ValueError(f"{target} lies among the songs themselves. Give a folder outside {root}.")
    copies = []
    failures = []
    try:
        for song in paths:
            name = song.name if song.is_dir() else song.stem[: -5 if song.stem.lower().endswith(".stem") else None]
            try:
                copy = target / song.relative_to(root).parent / name
                _stem_copy(song, copy, target / ".unfinished")
                copies.append(copy)
            except Exception as error:
                failures.append(f"{song}: {error}")
    finally:
        with _suppress(OSError):  # moved first, so that no other process can finish a folder that is half removed
            _shutil.rmtree((target / ".unfinished").rename(target / f".unfinished-{_os.getpid()}"))
    if failures:
        raise RuntimeError(
            f"Of {len(paths)} songs, {len(copies)} are in {target}. These are not:\n" + "\n".join(failures)
        )
    return copies
