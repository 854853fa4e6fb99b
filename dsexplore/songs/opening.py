"""`dx.stems`: from a file, a folder, a row or arrays to a song."""

import io
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError, SourceError, one_line
from dsexplore.base.secrets import redact
from dsexplore.base.units import counted, listed, require_positive
from dsexplore.media import audio, stem_names
from dsexplore.media.values import SOUNDS, channels_last, understand
from dsexplore.songs.decoding import EncodedSource
from dsexplore.songs.song import Song
from dsexplore.songs.tracks import ArraySource, Source
from dsexplore.storage.files import File
from dsexplore.storage.listing import expand
from dsexplore.storage.urls import expand_url, is_url
from dsexplore.storage.walking import walk

MAX_STEMS, MAX_CHANNELS = 64, 8  # a folder with more files is a dataset, not a song
RATE_COLUMNS = ("sample_rate", "sampling_rate", "sr", "sample_rate.id")
PATH_COLUMNS = ("name", "file", "path", "filename", "file_name", "__key__", "__url__")
AUDIO_EXTENSIONS = SOUNDS | {"mp4", "aif", "aiff", "aac", "webm", "mkv"}
LEAST_BARE_SECONDS = 0.25  # beside real audio, a shorter array is an embedding or a label


def stems(source: Any, *, sample_rate: int | None = None, storage_options: Mapping[str, Any] | None = None) -> Song:
    """Open a stem file, any audio file, a folder or list of stem files, a dataset row, or a dict of arrays.

    `sample_rate` states the rate of bare arrays, and resamples everything else.

    >>> dx.stems("track.stem.mp4").read(start=60, seconds=10).shape
    >>> dx.stems({"vocals": estimate, "mixture": batch[0]}, sample_rate=44100)
    """
    return open_song(source, sample_rate=sample_rate, storage_options=storage_options, exact=True)


def open_song(
    source: Any, *, sample_rate: int | None = None, storage_options: Mapping[str, Any] | None = None, exact: bool
) -> Song:
    """`stems`, with the choice between exact values and quick seeks in the formats that cannot have both."""
    if isinstance(source, Song):
        return source if sample_rate is None else Song(source.title, source._sources, sample_rate, source._notes)
    if sample_rate is not None:
        require_positive(sample_rate, "sample_rate")
        sample_rate = round(sample_rate)
    found = _Gathering(exact)
    entries = source if isinstance(source, list | tuple) and source else [source]
    if all(isinstance(entry, str | os.PathLike) for entry in entries):
        title = found.add_paths([os.fspath(entry) for entry in entries], storage_options)
    else:
        is_row = isinstance(source, Mapping) and set(source) != {"bytes", "path"} and "array" not in source
        title = found.add_row(source if is_row else {"audio": source}, sample_rate)
    if not found.sources:
        if found.problems:
            raise found.problems[0]
        what = (
            f"The row, with {listed(map(str, source))},"
            if isinstance(source, Mapping)
            else f"This {type(source).__name__}"
        )
        raise SourceError(
            f"{what} holds no audio. Give an audio file, a folder of stems, one row, or a dict of arrays."
        )
    names = [track.name for each in found.sources for track in each.tracks]
    missing = [name for name in stem_names.absent(names) if not any(name in str(each) for each in found.problems)]
    notes = [*map(str, found.problems), *(f"{title} has no {name} stem." for name in missing)]
    return Song(title, found.sources, sample_rate, notes)


class _Gathering:
    """Collects what decodes, and the problems of what does not."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.sources: list[Source] = []
        self.problems: list[SourceError] = []

    def add_paths(self, patterns: list[str], options: Mapping[str, Any] | None) -> str:
        files = [file for pattern in patterns for file in _audio_files(pattern, options, len(patterns) == 1)]
        patterns = [redact(pattern) for pattern in patterns]
        browse = f"Browse it with dx.explore({patterns[0]!r}), and click a row."
        if not files:
            raise SourceError(f"{patterns[0]} has no audio file directly in it. {browse}")
        if len(files) > MAX_STEMS:
            raise SourceError(f"{patterns[0]} has {counted(len(files), 'audio file')}, too many for one song. {browse}")
        for file in files:
            self._add_file(file, stem_names.of_file(file.path))
            if sum(len(source.tracks) > 1 for source in self.sources) > 1:
                raise SourceError(f"{patterns[0]} holds several songs. Name one of them. Or: {browse}")
        return os.path.basename(os.path.abspath(files[0].path if len(files) == 1 else os.path.dirname(files[0].path)))

    def _add_file(self, file: File, name: str) -> None:
        try:
            file.head()
            opener: audio.Opener = file.open
            if file.size_bytes is None:  # a pipe, whose command would run again for every window
                with file.open() as stream:
                    opener = partial(io.BytesIO, stream.read())
            self._add_encoded(opener, file.path, name)
        except DamagedFileError as error:
            self.problems.append(error)

    def _add_encoded(self, opener: audio.Opener, label: str, name: str) -> None:
        try:
            self.sources.append(EncodedSource(opener, label, name, self.exact))
        except audio.NoAudioError as error:
            self.problems.append(
                DamagedFileError(label, f"has no audio: {error}", "Pick a file with sound.", codes.NO_AUDIO)
            )
        except Exception as error:
            with opener() as stream:
                head = stream.read(1024)
            if audio.looks_like_audio(head):
                self.problems.append(DamagedFileError(label, f"is cut short or damaged ({one_line(error)})"))
            else:
                problem = f"is not audio: it starts with {head[:16]!r}"
                self.problems.append(DamagedFileError(label, problem, "Pick a file with sound.", codes.NO_AUDIO))

    def add_row(self, row: Mapping[Any, Any], sample_rate: int | None) -> str:
        bare: dict[str, Any] = {}
        # Many datasets repeat their audio's path in a column of its own, so those count only where nothing else does.
        for key, value in sorted(row.items(), key=lambda column: column[0] in PATH_COLUMNS):
            if key in PATH_COLUMNS and (self.sources or self.problems or bare):
                continue
            if (array := self._add_value(str(key), value)) is not None:
                bare[str(key)] = array
        stated = (understand(row[key], "id").value for key in RATE_COLUMNS if key in row)
        rate = next(
            (int(each) for each in stated if isinstance(each, int | float | np.number) and each > 0), sample_rate
        )
        rate = rate or next((source.tracks[0].rate for source in self.sources), None)
        if bare and not rate:
            raise OptionError(f"The sample rate of {listed(bare)} is unknown. Pass it, as in sample_rate=44100.")
        least = LEAST_BARE_SECONDS * (rate or 0) * bool(self.sources)
        for key, array in bare.items() if rate else []:
            names = [f"{key} {at}" for at in range(len(array))] if array.ndim == 3 else [key.removesuffix(".npy")]
            for name, stem in zip(names, array if array.ndim == 3 else [array], strict=True):
                if max(stem.shape) >= least and (stem.ndim == 1 or min(stem.shape) <= MAX_CHANNELS):
                    self.sources.append(ArraySource(name, channels_last(stem), rate or 0))
                elif not least:
                    problem = f"{name} has the shape {stem.shape}, with no axis of 1 to {MAX_CHANNELS} channels."
                    self.problems.append(SourceError(f"{problem} Give one clip, not a batch or a spectrogram."))
        return next((row[key] for key in ("__key__", "name", "title") if isinstance(row.get(key), str)), "Stems")

    def _add_value(self, key: str, value: Any) -> Any:
        """Adds a value that says it is audio. Returns a bare array, which may be."""
        stem, _, extension = key.removesuffix(".gz").rpartition(".")
        name = stem if stem and extension in AUDIO_EXTENSIONS else key
        if hasattr(value, "get_all_samples"):  # a torchcodec decoder, as `datasets` 4 and later give
            decoded = value.get_all_samples()
            value = {"array": decoded.data, "sampling_rate": decoded.sample_rate}
        elif isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], int) and np.ndim(value[0]):
            value = {"array": value[0], "sampling_rate": value[1]}  # as librosa and torchaudio load it
        elif isinstance(value, Mapping) and value.get("path") and value.get("bytes") is None and "array" not in value:
            value = value["path"]
        if isinstance(value, audio.Link):
            self._add_encoded(value.opener, value, name)
            return None
        if isinstance(value, str | os.PathLike):
            # Any text may end in ".wav"; only a path with a folder, or under a stem's name, has to exist.
            path = os.fspath(value)
            promised = os.path.dirname(path) or key.lower() in {"audio", *stem_names.KNOWN}
            if _extension(path) in AUDIO_EXTENSIONS and (promised or os.path.isfile(path)):
                self._add_file(File.at(path), name)
            return None
        if value is None and key.lower() in stem_names.KNOWN:
            self.problems.append(SourceError(f"The row has no {key}: its value is null."))
        stored = value.get("path") if isinstance(value, Mapping) else None
        content = understand(
            value, _extension(stored) if stored else "audio" if key.lower() in stem_names.KNOWN else key
        )
        if content.kind == "audio" and callable(content.value):
            self._add_encoded(content.value, key, name)
        elif content.kind == "audio":
            self.sources.append(ArraySource(name, *content.value))
        elif content.kind == "error" and (
            name != key or {key.lower(), _extension(stored or "")} & (SOUNDS | stem_names.KNOWN)
        ):
            self.problems.append(SourceError(f"{key} is {content.text}. Write it again."))
        elif content.kind == "array" and content.value.size:
            array = content.value.squeeze() if content.value.size > 1 else content.value
            is_pcm = (
                array.dtype.kind == "f" or array.dtype.name in ("int16", "int32") or key.lower() in stem_names.KNOWN
            )
            if is_pcm and array.ndim <= 3:
                return array
            if key.lower() in stem_names.KNOWN:
                self.problems.append(SourceError(f"{key} has the shape {array.shape}. Give one clip, not a batch."))
        return None


def _audio_files(pattern: str, options: Mapping[str, Any] | None, must_exist: bool) -> list[File]:
    """Those that are named, in their order; and the audio among those that are matched, in the order of stems."""
    found: list[tuple[File, bool]] = []
    if is_url(pattern):
        found = expand_url(pattern, options, must_exist)
    for path, named in [] if found else expand(pattern, must_exist):
        inside = next(walk(path), ("", "", []))[2] if os.path.isdir(path) else None
        found += (
            [(File.at(path), named)]
            if inside is None
            else [(File.at(os.path.join(path, name)), False) for name in inside]
        )
    matched = [file for file, named in found if not named and _may_be_audio(file)]
    return [file for file, named in found if named] + sorted(
        matched, key=lambda file: stem_names.order(stem_names.of_file(file.path))
    )


def _extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _may_be_audio(file: File) -> bool:
    """By name too, so that a damaged stem is reported and not passed over."""
    try:
        return _extension(file.path) in AUDIO_EXTENSIONS or audio.looks_like_audio(file.head())
    except DamagedFileError:
        return False
