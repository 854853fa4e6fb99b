"""One pass over a song, in bounded memory: waveforms, levels, and how well the stems sum to the mixture."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dsexplore.base.units import MIB, listed
from dsexplore.media import stem_names
from dsexplore.songs.song import Song

BINS = 2**16  # a stem's waveform is kept at this resolution, however long it is
BLOCK_BYTES = 4 * MIB  # small, as a window that is asked for meanwhile competes with the block in hand
SILENT_DB = -80  # the noise of a lossy codec's silence lies below this
LOSSY_SUM_DB = 12  # MUSDB18's AAC stems reach about 15 dB
LOSSLESS_SUM_DB = 45  # no lossy codec comes this near
EXACT_SUM_DB = 100  # only the rounding of floats is left


def blocks(
    song: Song, first: int, stop: int, multiple: int, only: list[int] | None = None
) -> Iterator[NDArray[np.float32]]:
    """A stretch of the song in blocks whose length is a multiple of `multiple`."""
    step = multiple * max(1, BLOCK_BYTES // (4 * len(song.names) * song.channels * multiple))
    for at in range(first, stop, step):
        yield song._window(at, min(step, stop - at), only)


def peaks(block: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    """(stems, bins, 2): the least and greatest sample in each stretch of `width`."""
    flat = block.reshape(len(block), -1)
    starts = np.arange(0, flat.shape[1], width * block.shape[2])
    extremes = [np.minimum.reduceat(flat, starts, axis=1), np.maximum.reduceat(flat, starts, axis=1)]
    return np.stack(extremes, axis=2)


def decibels(amplitude: float) -> float | None:
    """None for digital silence."""
    return round(20 * math.log10(amplitude), 1) if amplitude > 0 else None


class Analysis:
    """Figures so far; `steps` advances them."""

    def __init__(self, song: Song) -> None:
        self.song = song
        self.width = max(16, -(-song.samples // BINS))
        self.done = 0  # samples
        self._peaks = np.zeros((len(song.names), -(-song.samples // self.width), 2), np.float32)
        self._energy = np.zeros(len(song.names))
        self._invalid = np.zeros(len(song.names), bool)
        self._mixture = stem_names.mixture(song.names)
        self._parts = stem_names.parts(song.names)
        self._residual = 0.0

    def steps(self) -> Iterator[None]:
        for block in blocks(self.song, 0, self.song.samples, self.width):
            finite = np.isfinite(block)
            if not finite.all():
                self._invalid |= ~finite.all(axis=(1, 2))
                block[~finite] = 0
            found = peaks(block, self.width)
            self._peaks[:, self.done // self.width :][:, : found.shape[1]] = found
            self._energy += [_energy(stem) for stem in block]
            if self._mixture is not None:
                self._residual += _energy(block[self._mixture] - sum(block[at] for at in self._parts))
            self.done += block.shape[1]
            yield

    def waveforms(self, first: int, stop: int, bins: int) -> NDArray[np.float32]:
        """(stems, about `bins`, 2) over a stretch. Closer than the kept resolution, it is decoded again."""
        width = max(1, (stop - first) // bins)
        if width < self.width and (stop - first) < self.song.samples:
            found = [peaks(block, width) for block in blocks(self.song, first, stop, width)]
            return np.nan_to_num(np.concatenate(found, 1))
        kept = self._peaks[:, first // self.width : -(-stop // self.width)]
        starts = np.unique(np.linspace(0, kept.shape[1], bins, endpoint=False).astype(int))
        return np.stack([np.minimum.reduceat(kept[..., 0], starts, 1), np.maximum.reduceat(kept[..., 1], starts, 1)], 2)

    def levels(self) -> dict[str, dict[str, float | None]]:
        """Peak and RMS in dB of full scale, each stem over its own length."""
        lengths = [min(length, self.done) for length in self.song._lengths]
        return {
            name: {
                "peak_db": decibels(float(np.abs(self._peaks[at]).max())),
                "rms_db": decibels(math.sqrt(self._energy[at] / max(1, lengths[at] * self._channels(at)))),
            }
            for at, name in enumerate(self.song.names)
        }

    def _channels(self, at: int) -> int:
        own = self.song._tracks[at].channels
        return self.song.channels if own == 1 else own

    def notes(self) -> list[str]:
        """Once the pass has ended."""
        peak = {name: level["peak_db"] for name, level in self.levels().items()}
        silent = [name for name, level in peak.items() if level is None or level < SILENT_DB]
        notes = []
        if silent:
            notes.append(f"Silent: {listed(silent)}.")
        if self._invalid.any():
            notes.append(f"NaN or infinity, played as silence, in {listed(np.array(self.song.names)[self._invalid])}.")
        if self._mixture is not None and self._energy[self._mixture]:
            notes.append(_note_on_sum(self._energy[self._mixture], self._residual))
        return notes


def _note_on_sum(mixture: float, residual: float) -> str:
    """From the energy of the mixture, and of its difference from the sum of the stems."""
    ratio = 10 * math.log10(mixture / residual) if residual else math.inf
    if ratio > EXACT_SUM_DB:
        return "The stems sum to the mixture exactly."
    if ratio < LOSSY_SUM_DB:
        return f"The stems do not sum to the mixture (ratio {ratio:.0f} dB): one may be missing or shifted."
    note = f"The stems sum to the mixture, with a difference {ratio:.0f} dB below it."
    if ratio < LOSSLESS_SUM_DB:
        note += " That is usual for lossy stems."
    return note


def _energy(samples: NDArray[np.float32]) -> float:
    return float(np.square(samples).sum(dtype=np.float64))
