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
RAW_AUDIO = re.compile(r"(.*\.)?(wav|aiff?)|.*(wav|audio|speech).*\.(npy|pth|pt)")


def uneven(shards: Sequence[Examined]) -> Iterator[Finding]:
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
            yield Finding(codes.UNEVEN_SHARDS, "warning", message, fix, odd.file.path)


def _samples(name: str, content: bytes) -> audio.Samples:
    if name.endswith("npy"):
        return channels_last(np.load(io.BytesIO(content), allow_pickle=False))
    if not name.endswith(("pth", "pt")):
        return audio.decode_start(partial(io.BytesIO, content), AUDIO_SECONDS)[0]
    # A saved tensor is a zip with its values in a plain file. The pickle beside it is searched, and never run.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        pickled, values = (
            archive.read(next(n for n in archive.namelist() if n.endswith(end))) for end in ("data.pkl", "data/0")
        )
    dtype = next(
        kind
        for word, kind in {b"FloatStorage": "f4", b"DoubleStorage": "f8", b"ShortStorage": "i2"}.items()
        if word in pickled
    )
    return audio.to_float(np.frombuffer(values, dtype)[:, None])


def raw_audio(shards: Sequence[Examined]) -> Iterator[Finding]:
    """What FLAC would save, by encoding the first clips."""
    first = shards[0]
    for name in filter(RAW_AUDIO.fullmatch, first.found.schema or {}):
        sizes = []
        with suppress(Exception):  # it may be no audio after all
            for row in (
                first.reader(first.file, ReadOptions()).rows(0, AUDIO_SAMPLES, preview=True) if first.reader else []
            ):
                sizes.append((len(row[name]), len(audio.to_flac(_samples(name, row[name]), ANY_RATE))))
        raw, flac = (sum(each[side] for each in sizes) for side in (0, 1))
        if len(sizes) >= LEAST_AUDIO_SAMPLES and flac < (1 - LEAST_SAVING) * raw:
            message = (
                f"{name} is raw audio. As 16-bit FLAC, a sample of {counted(len(sizes), 'clip')} shrinks by "
                f"{1 - flac / raw:.0%}, from {format_bytes(raw)} to {format_bytes(flac)}."
            )
            yield Finding(
                codes.RAW_AUDIO, "info", message, "Store it as .flac, and decode it in the loader.", first.file.path
            )
