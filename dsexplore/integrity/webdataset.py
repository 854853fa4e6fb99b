"""What makes a set of tar shards slow or large."""

import io
import re
import statistics
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from dsexplore.base import codes
from dsexplore.base.units import counted, format_bytes
from dsexplore.data.formats.base import ReadOptions
from dsexplore.integrity.files import Examined
from dsexplore.integrity.series import by_series
from dsexplore.media import audio
from dsexplore.media.values import channels_last
from dsexplore.report.findings import Finding

UNEVEN = 3  # times the usual rows, either way
AUDIO_SAMPLES = 8
LEAST_AUDIO_SAMPLES = 3
AUDIO_SECONDS = 600
LEAST_SAVING = 0.2
ANY_RATE = 16_000  # the size of a FLAC file does not depend on it
TENSOR_TYPES = {b"FloatStorage": "f4", b"DoubleStorage": "f8", b"ShortStorage": "i2"}
RAW_AUDIO = re.compile(r"(.*\.)?(wav|aiff?)|.*(wav|audio|speech).*\.(npy|pth|pt)")


def slow_or_large(shards: Sequence[Examined]) -> list[Finding]:
    """For those of the shards that are tar files."""
    archives = [shard for shard in shards if shard.reader and shard.reader.key_column]
    return [*_uneven(archives), *_raw_audio(archives[0])] if archives else []


def _uneven(shards: Sequence[Examined]) -> Iterator[Finding]:
    """A worker with a long shard keeps all others waiting. The last shard may be short."""
    for group in by_series(shards):
        rows = [shard.found.rows for shard in group]
        counts = rows[:-1] if len(rows) > 1 and rows[-1] < statistics.median(rows) else rows
        if len(counts) > 1 and max(counts) > UNEVEN * min(counts):
            odd = max(group[: len(counts)], key=lambda shard: abs(shard.found.rows - statistics.median(counts)))
            message = (
                f"Shards have from {min(counts):,} to "
                f"{counted(max(counts), 'row')}; {odd.file.path} has {odd.found.rows:,}."
            )
            fix = "Workers and ranks will end at different times. Write them again with one `maxcount`."
            yield Finding.of(codes.UNEVEN_SHARDS, message, fix, path=odd.file.path)


def _samples(name: str, content: bytes) -> audio.Samples:
    if name.endswith("npy"):
        return channels_last(np.load(io.BytesIO(content), allow_pickle=False))
    if not name.endswith(("pth", "pt")):
        return audio.decode_start(partial(io.BytesIO, content), AUDIO_SECONDS)[0]
    # A saved tensor is a zip with its values in a plain file. The pickle beside it is searched, and never run.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        pickled = _member(archive, "data.pkl")
        values = _member(archive, "data/0")
    dtype = next(kind for word, kind in TENSOR_TYPES.items() if word in pickled)
    return audio.to_float(np.frombuffer(values, dtype)[:, None])


def _member(archive: zipfile.ZipFile, ending: str) -> bytes:
    return archive.read(next(name for name in archive.namelist() if name.endswith(ending)))


def _raw_audio(shard: Examined) -> Iterator[Finding]:
    """What FLAC would save, by encoding the first clips."""
    if shard.reader is None:
        return
    for name in filter(RAW_AUDIO.fullmatch, shard.found.schema or {}):
        clips = 0
        raw_bytes = 0
        flac_bytes = 0
        with suppress(Exception):  # it may be no audio after all
            for row in shard.reader(shard.file, ReadOptions()).rows(0, AUDIO_SAMPLES, preview=True):
                flac_bytes += len(audio.to_flac(_samples(name, row[name]), ANY_RATE))
                raw_bytes += len(row[name])
                clips += 1
        if clips >= LEAST_AUDIO_SAMPLES and flac_bytes < (1 - LEAST_SAVING) * raw_bytes:
            message = (
                f"{name} is raw audio. As 16-bit FLAC, a sample of {counted(clips, 'clip')} shrinks by "
                f"{1 - flac_bytes / raw_bytes:.0%}, from {format_bytes(raw_bytes)} to {format_bytes(flac_bytes)}."
            )
            fix = "Store it as .flac, and decode it in the loader."
            yield Finding.of(codes.RAW_AUDIO, message, fix, path=shard.file.path)
