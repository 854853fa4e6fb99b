"""The stems among the values of a row: files, encoded bytes, decoded audio and bare arrays."""

import os
import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsexplore.base import extensions
from dsexplore.base.aliases import Value
from dsexplore.base.errors import OptionError, SourceError
from dsexplore.base.labels import IGNORED_LABEL
from dsexplore.base.units import listed
from dsexplore.media import audio, stem_names
from dsexplore.media.values import channels_last, understand
from dsexplore.songs.gathering import Gathering, extension_of, is_named_as_audio
from dsexplore.songs.tracks import ArraySource
from dsexplore.storage.files import File

MAX_CHANNELS = 8
MAX_STEMS = 64  # a longer list is one of frames
RATE_COLUMNS = ("sample_rate", "sampling_rate", "sr", "sample_rate.id")
PATH_COLUMNS = ("name", "file", "path", "filename", "file_name", "__key__", "__url__")
TITLE_COLUMNS = ("__key__", "name", "title")
LEAST_BARE_SECONDS = 0.25  # beside real audio, a shorter array is an embedding or a label
GROUP_NAMES = re.compile(r"sources|stems|targets|estimates|tracks|separated|speakers", re.IGNORECASE)
SOUNDLESS_NAMES = re.compile(r"(^|[_.])(mask|ids|tokens)$", re.IGNORECASE)  # as long as the audio, in a model's input
Bare: TypeAlias = NDArray[np.number]  # numbers that may be samples, of no stated rate


def add_row(found: Gathering, row: Mapping[str, Value], sample_rate: int | None) -> str:
    """Gives the song's title."""
    bare: dict[str, Bare] = {}
    # Many datasets repeat their audio's path in a column of its own, so those count only where nothing else does.
    for key in sorted(row, key=PATH_COLUMNS.__contains__):
        if key in PATH_COLUMNS and (found.sources or found.problems or bare):
            continue
        for name, value in _members(str(key), row[key]).items():
            array = _add_value(found, name, _unwrapped(value))
            if array is not None:
                bare[name] = array
    rate = _stated_rate(row) or sample_rate
    if bare:
        _add_bare_arrays(found, bare, rate)
    return next((row[key] for key in TITLE_COLUMNS if isinstance(row.get(key), str)), "Stems")


def _members(key: str, value: Value) -> dict[str, Value]:
    """The stems of an entry that holds several, as a list of clips or a dict under a name such as "sources"."""
    is_group = bool(GROUP_NAMES.search(key))
    if is_group and isinstance(value, Mapping) and not {"array", "bytes", "path"} & value.keys():
        return {str(name): item for name, item in value.items()}
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MAX_STEMS or key == "audio" or _is_stem_name(key):
        return {key: value}
    are_clips = all(getattr(item, "ndim", 0) for item in value)
    if are_clips or (is_group and all(isinstance(item, list | Mapping | str | os.PathLike) for item in value)):
        return {f"{key} {at}": item for at, item in enumerate(value)}
    return {key: value}


def _stated_rate(row: Mapping[str, Value]) -> int | None:
    stated = (understand(row[key], "id").value for key in RATE_COLUMNS if key in row)
    return next((int(each) for each in stated if isinstance(each, int | float | np.number) and each > 0), None)


def _is_stem_name(key: str) -> bool:
    return key.lower() in stem_names.KNOWN


def _track_name(key: str) -> str:
    """The tar member vocals.wav is "vocals"."""
    name, _, extension = key.removesuffix(".gz").rpartition(".")
    return name if name and extension in extensions.STEMS else key


def _unwrapped(value: Value) -> Value:
    """Decoded audio as `datasets` 3 gives it, and a stored path as the path alone."""
    if hasattr(value, "get_all_samples"):  # a torchcodec decoder, as `datasets` 4 and later give
        decoded = value.get_all_samples()
        return {"array": decoded.data, "sampling_rate": decoded.sample_rate}
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], int) and np.ndim(value[0]):
        return {"array": value[0], "sampling_rate": value[1]}  # as librosa and torchaudio load it
    if isinstance(value, Mapping) and value.get("path") and value.get("bytes") is None and "array" not in value:
        return value["path"]
    return value


def _add_value(found: Gathering, key: str, value: Value) -> Bare | None:
    """Adds a value that says it is audio. Returns a bare array, which may be."""
    if isinstance(value, audio.Link):
        found.add_encoded(value.opener, value, _track_name(key))
    elif isinstance(value, str | os.PathLike):
        _add_path(found, key, os.fspath(value))
    elif value is not None:
        return _add_content(found, key, value)
    elif _is_stem_name(key):
        found.refuse(key, SourceError(f"The row has no {key}: its value is null."))
    return None


def _add_path(found: Gathering, key: str, path: str) -> None:
    """Any text may end in ".wav"; only a path with a folder, or under a stem's name, has to exist."""
    is_promised = os.path.dirname(path) or key.lower() == "audio" or _is_stem_name(key)
    if is_named_as_audio(path) and (is_promised or os.path.isfile(path)):
        found.add_file(File.at(path), _track_name(key))


def _hint(key: str, value: Value) -> str:
    if isinstance(value, Mapping) and value.get("path"):
        return extension_of(value["path"])
    return "audio" if _is_stem_name(key) else key


def _add_content(found: Gathering, key: str, value: Value) -> Bare | None:
    name = _track_name(key)
    hint = _hint(key, value)
    content = understand(value, hint)
    is_promised = name != key or {key.lower(), hint} & (extensions.SOUNDS | stem_names.KNOWN)
    if content.kind == "audio" and callable(content.value):
        found.add_encoded(content.value, key, name)
    elif content.kind == "audio":
        found.sources.append(ArraySource(name, *content.value))
    elif content.kind == "error" and is_promised:
        found.refuse(name, SourceError(f"{key} is {content.text}. Write it again."))
    elif content.kind == "array" and content.value.size:
        return _as_bare(found, key, content.value)
    return None


def _as_bare(found: Gathering, key: str, array: Bare) -> Bare | None:
    """The array, if its type and shape are those of samples."""
    if SOUNDLESS_NAMES.search(key):
        return None
    if array.size > 1:
        array = array.squeeze()
    is_pcm = array.dtype.kind == "f" or array.dtype.name in ("int16", "int32") or _is_stem_name(key)
    if array.dtype == np.int64 and not is_pcm:  # which is also the type of ids, whose only negative number is -100
        is_pcm = key == "audio" or bool(GROUP_NAMES.search(key)) or bool((array[array < 0] != IGNORED_LABEL).any())
    if is_pcm and array.ndim <= 3:
        return array
    if _is_stem_name(key):
        found.refuse(key, SourceError(f"{key} has the shape {array.shape}. Give one clip, not a batch."))
    return None


def _add_bare_arrays(found: Gathering, arrays: dict[str, Bare], rate: int | None) -> None:
    """Beside real audio they have its rate, and one that looks like no clip is passed over."""
    has_real_audio = bool(found.sources)
    if not rate and has_real_audio:
        rate = found.sources[0].tracks[0].rate
    if not rate:
        raise OptionError(f"The sample rate of {listed(arrays)} is unknown. Pass it, as in sample_rate=44100.")
    least = LEAST_BARE_SECONDS * rate if has_real_audio else 0
    mixtures = [array for key, array in arrays.items() if key.lower() in stem_names.MIXTURES]
    is_mono = all(each.ndim == 1 for each in mixtures) and all(each.tracks[0].channels == 1 for each in found.sources)
    for key, array in arrays.items():
        for name, clip in _clips(key, array, is_mono).items():
            if max(clip.shape) >= least and (clip.ndim == 1 or min(clip.shape) <= MAX_CHANNELS):
                found.sources.append(ArraySource(name, channels_last(clip), rate))
            elif not has_real_audio:
                problem = f"{name} has the shape {clip.shape}, with no axis of 1 to {MAX_CHANNELS} channels."
                found.refuse(name, SourceError(f"{problem} Give one clip, not a batch or a spectrogram."))


def _clips(key: str, array: Bare, is_mono: bool) -> dict[str, Bare]:
    """Of three axes, the first is that of the stems. So is the shorter of two, in the "sources" of a mono song."""
    is_group = is_mono and array.ndim == 2 and GROUP_NAMES.search(key) and min(array.shape) <= MAX_STEMS
    if is_group and array.shape[0] > array.shape[1]:
        array = array.T
    if array.ndim == 3 or (is_group and not key[-1].isdigit()):
        return {f"{key} {at}": clip for at, clip in enumerate(array)}
    return {key.removesuffix(".npy"): array}
