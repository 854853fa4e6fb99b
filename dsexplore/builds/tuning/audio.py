"""Compares the ways to store a job's audio, on the start of its first row."""

import io
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Dataset, Value
from dsexplore.base.units import MIB
from dsexplore.measure.meter import own_bytes
from dsexplore.measure.system import own_peak_bytes
from dsexplore.media.audio import Opener, Samples, decode_start, looks_like_audio, probe, to_flac, to_float, to_wav
from dsexplore.search.aliases import Payload

FORMS = ("arrays", "WAV bytes", "FLAC bytes", "paths")
CLIP_SECONDS = 10
ARRAY_SAMPLES = 2**20  # in a build of arrays, which takes some 50 bytes and 0.2 µs for each
BUILD_BYTES = 24 * MIB  # enough for the rise in memory to stand out
MOST_ROWS = 1000


class Clip(NamedTuple):
    """The start of one column's audio. `whole` is how many times as long the audio itself is."""

    samples: Samples
    rate: int
    whole: float


class Cost(NamedTuple):
    """Of one form, for one row of the job. `rows` were built, in a process that grew from `start_bytes`."""

    disk_bytes: float
    decode_seconds: float
    rows: float
    start_bytes: int
    peak_bytes: int


class _Row(NamedTuple):
    """The clips in one form. `samples` is how many they have, and `copies` how many such rows are to be built."""

    values: list[Value]
    feature: object
    samples: int
    copies: int


def clips_of(row: object, features: Mapping[str, object] | None) -> list[Clip]:
    """A clip for each column of a row that holds audio, as an array, as encoded bytes or by its path."""
    if not isinstance(row, Mapping):
        return []
    clips = []
    for name, value in row.items():
        is_audio = type((features or {}).get(name)).__name__ == "Audio"
        with suppress(Exception):  # what cannot be decoded is left out of the comparison
            if clip := _clip(value if isinstance(value, Mapping) else {"bytes": value}, is_audio):
                clips.append(clip)
    return clips


def _opener(audio: bytes | str) -> Opener:
    return lambda: io.BytesIO(audio) if isinstance(audio, bytes) else open(audio, "rb")


def _clip(value: Mapping[str, Value], is_audio: bool) -> Clip | None:
    if value.get("array") is not None:
        samples = np.atleast_2d(np.asarray(value["array"]))
        rate = int(value["sampling_rate"])
        if len(samples) < samples.shape[1]:
            samples = samples.T
        start = to_float(samples[: CLIP_SECONDS * rate]).copy()
        return Clip(start, rate, len(samples) / len(start))
    if isinstance(value.get("bytes"), bytes) and looks_like_audio(value["bytes"][:1024]):
        opener = _opener(value["bytes"])
    elif is_audio and value.get("path"):
        opener = _opener(value["path"])
    else:
        return None
    start, rate = decode_start(opener, CLIP_SECONDS)
    return Clip(start, rate, max(1, probe(opener).seconds * rate / len(start)))


def _in_form(form: str, clips: list[Clip], folder: str) -> _Row:
    import datasets

    if form == "arrays":
        arrays = [clip.samples.reshape(-1)[: ARRAY_SAMPLES // len(clips)] for clip in clips]
        samples = sum(map(len, arrays))
        return _Row(arrays, datasets.Sequence(datasets.Value("float32")), samples, ARRAY_SAMPLES // samples)
    encode = to_wav if form == "WAV bytes" else to_flac
    contents = [encode(clip.samples, clip.rate) for clip in clips]
    samples = sum(clip.samples.size for clip in clips)
    copies = BUILD_BYTES // sum(map(len, contents))
    if form != "paths":
        return _Row(contents, datasets.Value("binary"), samples, copies)
    paths = [os.path.join(folder, f"{at}.flac") for at in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        with open(path, "wb") as file:
            file.write(content)
    return _Row(paths, datasets.Value("string"), samples, copies)


def _decode_seconds(dataset: Dataset, form: str) -> float:
    """To read its first row back as samples: the best of three."""
    readable = dataset.with_format("numpy" if form == "arrays" else None)
    times = []
    for _ in range(3):
        began = time.perf_counter()
        for value in readable[0].values():
            if form != "arrays":
                decode_start(_opener(value), CLIP_SECONDS)
        times.append(time.perf_counter() - began)
    return min(times)


def cost_of(_: Payload, form: str, clips: list[Clip]) -> Cost:
    """In a child: really build one batch of the clips in this form, and read a row back as samples."""
    import datasets

    folder = tempfile.mkdtemp()
    row = _in_form(form, clips, folder)
    rows = min(MOST_ROWS, max(1, row.copies))
    columns = {str(at): value for at, value in enumerate(row.values)}

    def generate() -> Iterator[dict[str, Value]]:
        for _ in range(rows):  # as copies, which is how real rows come
            yield {name: bytes(bytearray(value)) if type(value) is bytes else value for name, value in columns.items()}

    features = datasets.Features(dict.fromkeys(columns, row.feature))
    datasets.Dataset.from_generator(lambda: iter([{"warm": 0}]), cache_dir=folder)
    start = own_bytes()
    dataset = datasets.Dataset.from_generator(generate, features, cache_dir=folder, writer_batch_size=rows)
    whole = sum(clip.samples.size * clip.whole for clip in clips) / row.samples
    seconds = whole * _decode_seconds(dataset, form)
    scale = 1 if form == "paths" else whole
    return Cost(scale * dataset.data.nbytes / rows, seconds, rows / scale, start, own_peak_bytes())
