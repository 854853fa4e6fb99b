"""A few thousand numbers by which a song is known again under another name, codec, rate or level."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dsexplore.songs.song import Song

SECONDS = 40  # from the start; longer than most introductions
PIECES = 2000
PIECE_SECONDS = 0.002  # its mean keeps what lies below 500 Hz, which every codec and rate keeps too
READ_SECONDS = 5
ALIKE = 0.95  # the correlation of each stem; AAC keeps over 0.99
SILENT_LEVEL = 1e-4
# At uneven times, as tones of different pitch can look alike at even ones.
TIMES = (np.arange(PIECES) + 0.8 * np.random.default_rng(0).random(PIECES)) * (SECONDS / PIECES)
Sketch = Mapping[str, NDArray[np.float16]]  # by the name of a stem, in lower case


def sketch_of(song: Song) -> Sketch:
    """Each stem's mean over short pieces. After the song's end they are 0."""
    rate = song.sample_rate
    width = max(1, round(PIECE_SECONDS * rate))
    starts = (TIMES * rate).round().astype(int)
    means = np.zeros((len(song.names), PIECES), np.float32)
    for first in range(0, min(song.samples, SECONDS * rate), READ_SECONDS * rate):
        block = song._window(first, READ_SECONDS * rate + width)
        within = (first <= starts) & (starts + width <= first + block.shape[1])
        means[:, within] = block[:, starts[within, None] - first + np.arange(width)].mean(axis=(2, 3))
    means = np.nan_to_num(means, posinf=0, neginf=0)
    loudest = np.abs(means).max() or 1
    return {name.lower(): (each / loudest).astype(np.float16) for name, each in zip(song.names, means, strict=True)}


def twins(own: Sequence[Sketch], others: Sequence[Sketch]) -> Iterator[tuple[int, int]]:
    """The place of each of `own` that is among `others` too, with its place there."""
    if not own or not others:
        return
    theirs = np.stack([_unit(_whole(sketch)) for sketch in others])
    for at, sketch in enumerate(own):
        near = np.flatnonzero(theirs @ _unit(_whole(sketch)) > ALIKE).tolist()
        twin = next((other for other in near if _are_alike(sketch, others[other])), None)
        if twin is not None:
            yield at, twin


def _whole(sketch: Sketch) -> NDArray[np.float32]:
    return np.sum(list(sketch.values()), axis=0, dtype=np.float32)


def _unit(values: NDArray[np.floating]) -> NDArray[np.float32]:
    floats = values.astype(np.float32)
    return floats / (np.linalg.norm(floats) or 1)


def _are_alike(one: Sketch, other: Sketch) -> bool:
    """Stem by stem, as songs may share their drums and bass."""
    heard = [name for name in one.keys() & other.keys() if max(_level(one[name]), _level(other[name])) > SILENT_LEVEL]
    return all(_unit(one[name]) @ _unit(other[name]) > ALIKE for name in heard)


def _level(values: NDArray[np.float16]) -> float:
    return float(np.abs(values).mean(dtype=np.float32))
