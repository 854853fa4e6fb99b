"""What runs in a child: the survey of the songs, and the trial of one way to read them."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

from dsexplore.base.errors import DsexploreError, one_line
from dsexplore.excerpts.recipes.stems_reader import _stem_files
from dsexplore.measure.runner import trial_module
from dsexplore.media import audio
from dsexplore.media.audio import Samples
from dsexplore.search.aliases import Payload
from dsexplore.songs.decoding import LOSSLESS_CODECS
from dsexplore.songs.opening import stems
from dsexplore.storage.files import File

PROBED_SONGS = 200  # the length of the rest is taken from their size
SAMPLE_SONGS = 2  # each is converted in every trial
TRIED_SONGS = 10
LEAST_READS = 3
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however few there are
BITS = {"u8": 16, "s16": 16, "s32": 24}  # that keep a decoder's samples; others need floats
FLOAT_BITS = 32
Read = Callable[[Path, float, float], Samples]


@dataclass(frozen=True)
class Sample:
    """A song that is read in the trials. `original` holds the excerpts at `starts`, cut from a whole decoding."""

    path: Path
    seconds: float
    names: list[str]
    starts: list[float]
    original: Path
    seek_noise: float  # how far a seek must differ, where the codec makes up noise as it is decoded


@dataclass(frozen=True)
class Survey:
    """`seconds` and `size_bytes` are of all songs. `unread` says of each song that does not open why."""

    samples: list[Sample]
    seconds: float
    size_bytes: int
    bits: int
    suffixes: frozenset[str]
    unread: list[str]


@dataclass(frozen=True)
class Figures:
    """Of one trial. `difference` is the largest of any value, and `scale` what a copy was turned down by."""

    excerpts_per_second: float
    difference: float
    excerpts: int  # that were compared
    songs: int
    song_seconds: float
    copy_bytes: int
    convert_seconds: float
    scale: float


def _files(song: Path) -> list[Path]:
    return _stem_files(song) if song.is_dir() else [song]


def _header(path: Path) -> tuple[float, int, int]:
    """A file's seconds, the bits that keep its samples, and its streams."""
    file = File.at(str(path))
    file.head()  # which names an empty file, or a pointer in its place
    with audio.open_container(file.open) as container:
        stream = container.streams.audio[0]
        is_lossless = audio.codec_of(stream).startswith(LOSSLESS_CODECS)
        kind = stream.codec_context.format.name.removesuffix("p")
        bits = BITS.get(kind, FLOAT_BITS) if is_lossless else FLOAT_BITS
        return (container.duration or 0) / 1e6, bits, len(container.streams.audio)


def _spread(paths: Sequence[Path], most: int) -> list[Path]:
    """From all over the list, so that any first few are spread too."""
    order = sorted(range(len(paths)), key=lambda at: at * GOLDEN % 1)
    return [paths[at] for at in order[:most]]


def survey(payload: Payload) -> Survey:
    paths: list[Path] = payload["songs"]
    files = {song: _files(song) for song in paths}
    sizes = {song: sum(File.at(str(file)).size_bytes or 0 for file in own) for song, own in files.items()}
    seconds = {}
    counts = {}
    bits = 0
    unread = []
    for song in _spread(paths, PROBED_SONGS):
        try:
            lengths, depths, streams = zip(*map(_header, files[song]), strict=True)
        except DsexploreError as error:
            unread.append(str(error))
            continue
        except Exception as error:  # FFmpeg's, on the user's file
            unread.append(f"{song}: {one_line(error)}")
            continue
        seconds[song] = max(lengths)
        counts[song] = sum(streams)
        bits = max(bits, *depths)
    usual = Counter(counts.values())
    samples: list[Sample] = []
    for song in sorted(counts, key=lambda each: -usual[counts[each]])[:TRIED_SONGS]:
        try:
            samples.append(_sample(song, payload["excerpt_seconds"], payload["scratch"] / f"{len(samples)}.npz"))
        except DsexploreError as error:
            unread.append(str(error))
        if len(samples) == SAMPLE_SONGS:
            break
    size = sum(sizes.values())
    total_seconds = sum(seconds.values()) * size / (sum(sizes[song] for song in seconds) or 1)
    suffixes = frozenset(file.suffix.lower() for own in files.values() for file in own)
    return Survey(samples, total_seconds, size, bits, suffixes, unread)


def _sample(path: Path, excerpt_seconds: float, original: Path) -> Sample:
    song = stems(_files(path))
    whole = song.read()
    if damage := [note for source in song._sources for note in source.notes()]:
        raise DsexploreError(damage[0])
    if not whole.size or not np.isfinite(whole.sum()):
        raise DsexploreError(f"{path} is empty, or holds NaN or infinity.")
    # The start, the loudest moment, which a copy might clip, and one that reaches past the end.
    loudest = max(range(len(whole)), key=lambda at: np.abs(whole[at]).max())
    peak_seconds = int(np.abs(whole[loudest]).argmax()) // song.channels / song.sample_rate
    starts = [0.0, max(0.0, peak_seconds - excerpt_seconds / 2), max(0.0, song.seconds - excerpt_seconds / 2)]
    length = round(excerpt_seconds * song.sample_rate)
    excerpts = [whole[:, round(start * song.sample_rate) :][:, :length] for start in starts]
    np.savez(original, *excerpts)
    noise = max(
        _difference(song.read(start, excerpt_seconds), each) for start, each in zip(starts, excerpts, strict=True)
    )
    return Sample(path, song.seconds, song.names, starts, original, noise)


def _difference(own: Samples, original: Samples) -> float:
    return float(np.abs(own - original).max(initial=0)) if own.shape == original.shape else math.inf


def drive(
    payload: Payload, samples: list[Sample], compares: bool, least_seconds: float, most_seconds: float
) -> Figures:
    """Converts the samples if the code can, for `most_seconds` or one song, and then times excerpts of them."""
    module = trial_module()
    excerpt_seconds = payload["excerpt_seconds"]
    paths = [sample.path for sample in samples]
    with tempfile.TemporaryDirectory(dir=payload["scratch"]) as folder:
        began = time.perf_counter()
        if hasattr(module, "convert"):
            paths = []
            while len(paths) < len(samples) and (not paths or time.perf_counter() - began < most_seconds):
                paths += module.convert(folder, [samples[len(paths)].path])
        convert_seconds = time.perf_counter() - began
        songs = list(zip(paths, samples, strict=False))
        differences = _differences(module.read_excerpt, songs, excerpt_seconds) if compares else []
        copies = [file for file in Path(folder).rglob("*") if file.is_file()]
        return Figures(
            excerpts_per_second=_pace(module.read_excerpt, songs, excerpt_seconds, least_seconds),
            difference=max(differences, default=math.nan),
            excerpts=len(differences),
            songs=len(songs),
            song_seconds=sum(sample.seconds for _, sample in songs),
            copy_bytes=sum(file.stat().st_size for file in copies),
            convert_seconds=convert_seconds if copies else 0,
            scale=max(map(_scale, copies), default=1),
        )


def _differences(read: Read, songs: list[tuple[Path, Sample]], seconds: float) -> list[float]:
    found = []
    for path, sample in songs:
        with np.load(sample.original) as excerpts:
            for start, original in zip(sample.starts, excerpts.values(), strict=True):
                found.append(_difference(read(path, start, seconds), original))
    return found


def _pace(read: Read, songs: list[tuple[Path, Sample]], seconds: float, least_seconds: float) -> float:
    """By the median read, which other work on the machine changes least.

    Every trial takes the same offsets, as a late one costs stempeg far more than an early one.
    """
    times: list[float] = []
    deadline = time.perf_counter() + least_seconds
    while len(times) < LEAST_READS or time.perf_counter() < deadline:
        path, sample = songs[len(times) % len(songs)]
        start = round((len(times) + 1) * GOLDEN % 1 * max(0, sample.seconds - seconds), 3)
        began = time.perf_counter()
        read(path, start, seconds)
        times.append(time.perf_counter() - began)
    return 1 / median(times)


def _scale(copy: Path) -> float:
    with soundfile.SoundFile(copy) as file, suppress(IndexError):
        return float(file.comment.split()[-1])
    return 1
