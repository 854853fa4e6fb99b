"""Compares the ways to store a job's audio, on the start of its first row."""

import io
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dsexplore.base.units import MIB
from dsexplore.measure.meter import own_bytes
from dsexplore.media.audio import Opener, Samples, decode_start, looks_like_audio, probe, to_flac, to_float, to_wav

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
    """Of one form, for one row of the job. `rows` were built, in a process that had `start_bytes` before."""

    disk_bytes: float
    decode_seconds: float
    rows: float
    start_bytes: int


def clips_of(row: Any, features: Any) -> list[Clip]:
    """A clip for each column of a row that holds audio, as an array, as encoded bytes or by its path."""
    clips = []
    for name, value in row.items() if isinstance(row, Mapping) else ():
        is_audio = type((features or {}).get(name)).__name__ == "Audio"
        with suppress(Exception):  # what cannot be decoded is left out of the comparison
            if clip := _clip(value if isinstance(value, Mapping) else {"bytes": value}, is_audio):
                clips.append(clip)
    return clips


def _opener(audio: bytes | str) -> Opener:
    return lambda: io.BytesIO(audio) if isinstance(audio, bytes) else open(audio, "rb")


def _clip(value: Mapping[str, Any], is_audio: bool) -> Clip | None:
    if value.get("array") is not None:
        samples = np.atleast_2d(np.asarray(value["array"]))
        rate = int(value["sampling_rate"])
        samples = samples.T if len(samples) < samples.shape[1] else samples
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


def cost_of(_: Any, form: str, clips: list[Clip]) -> Cost:
    """In a child: really build one batch of the clips in this form, and read a row back as samples."""
    from datasets import Dataset, Features, Sequence, Value

    folder = tempfile.mkdtemp()
    whole = sum(clip.samples.size * clip.whole for clip in clips)
    values: list[Any]
    if form == "arrays":
        values = [clip.samples.reshape(-1)[: ARRAY_SAMPLES // len(clips)] for clip in clips]
        feature = Sequence(Value("float32"))
        samples = sum(map(len, values))
        rows = ARRAY_SAMPLES // samples
    else:
        values = [(to_wav if form == "WAV bytes" else to_flac)(clip.samples, clip.rate) for clip in clips]
        feature = Value("binary")
        samples = sum(clip.samples.size for clip in clips)
        rows = BUILD_BYTES // sum(map(len, values))
    if form == "paths":
        for at, content in enumerate(values):
            values[at] = os.path.join(folder, f"{at}.flac")
            feature = Value("string")
            with open(values[at], "wb") as file:
                file.write(content)
    rows = min(MOST_ROWS, max(1, rows))

    def generate() -> Iterator[dict[str, Any]]:
        for _ in range(rows):  # as copies, which is how real rows come
            yield {str(at): bytes(bytearray(each)) if type(each) is bytes else each for at, each in enumerate(values)}

    features = Features({str(at): feature for at in range(len(values))})
    Dataset.from_generator(lambda: iter([{"warm": 0}]), cache_dir=folder)
    start = own_bytes()
    dataset = Dataset.from_generator(generate, features, cache_dir=folder, writer_batch_size=rows)
    readable = dataset.with_format("numpy" if form == "arrays" else None)
    times = []
    for _ in range(3):
        began = time.perf_counter()
        for value in readable[0].values():
            if form != "arrays":
                decode_start(_opener(value), CLIP_SECONDS)
        times.append(time.perf_counter() - began)
    scale = 1 if form == "paths" else whole / samples
    return Cost(scale * dataset.data.nbytes / rows, min(times) * whole / samples, rows / scale, start)
