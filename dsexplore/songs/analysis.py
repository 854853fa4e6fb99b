"""One pass over a song, in bounded memory: waveforms, levels, and how well the stems sum to the mixture."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dsexplore.base.units import MIB, listed
from dsexplore.media import stem_names
from dsexplore.songs.song import Song
from dsexplore.songs.summing import ROUNDING_DB, Sum, find_misfit

BINS = 2**16  # a stem's waveform is kept at this resolution, however long it is
BLOCK_BYTES = 4 * MIB  # small, as a window that is asked for meanwhile competes with the block in hand
SILENT_DB = -80  # the noise of a lossy codec's silence lies below this
FULL_SCALE = 0.9999  # a mixture of whole numbers is clipped here, where its stems sum to more


def blocks(
    song: Song, first: int, stop: int, multiple: int, only: list[int] | None = None, size_bytes: int = BLOCK_BYTES
) -> Iterator[NDArray[np.float32]]:
    """A stretch of the song in blocks whose length is a multiple of `multiple`."""
    step = multiple * max(1, size_bytes // (4 * len(song.names) * song.channels * multiple))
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
        self._worst = (0.0, 0)  # the greatest residual of a second, and the sample in its middle

    def steps(self, block_bytes: int = BLOCK_BYTES) -> Iterator[None]:
        for block in blocks(self.song, 0, self.song.samples, self.width, size_bytes=block_bytes):
            finite = np.isfinite(block)
            if not finite.all():
                self._invalid |= ~finite.all(axis=(1, 2))
                block[~finite] = 0
            found = peaks(block, self.width)
            self._peaks[:, self.done // self.width :][:, : found.shape[1]] = found
            self._energy += [_energy(stem) for stem in block]
            if self._mixture is not None:
                self._add_residual(block, self._mixture, float(np.abs(found[self._mixture]).max()))
            self.done += block.shape[1]
            yield

    def _add_residual(self, block: NDArray[np.float32], mixture: int, peak: float) -> None:
        total = np.zeros_like(block[0])
        for at in self._parts:
            total += block[at]
        if FULL_SCALE <= peak <= 1:
            np.clip(total, -1, 1, out=total)
        total -= block[mixture]
        second = self.song.sample_rate
        for start in range(0, len(total), second):
            energy = _energy(total[start : start + second])
            self._residual += energy
            self._worst = max(self._worst, (energy, self.done + start + second // 2))

    def sum(self) -> Sum | None:
        """Once the pass has ended. None without a mixture, and for a silent song."""
        if self._mixture is None or not self._energy.any():
            return None
        tiny = np.finfo(np.float32).tiny
        residual = max(self._residual, float(tiny))
        ratio_db = 10 * math.log10(max(self._energy[self._mixture], tiny) / residual)
        difference_db = 10 * math.log10(residual / (self.done * self.song.channels))
        found = Sum(ratio_db, difference_db, all(track.is_lossless for track in self.song._tracks))
        if difference_db < ROUNDING_DB:
            return found
        return dataclasses.replace(found, misfit=find_misfit(self.song, self._mixture, self._parts, self._worst[1]))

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
            notes.append(str(self.sum()))
        return notes


def _energy(samples: NDArray[np.float32]) -> float:
    return float(np.square(samples).sum(dtype=np.float64))
