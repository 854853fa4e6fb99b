"""How well the stems sum to the mixture, and which of them is shifted or scaled where they do not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsexplore.songs.song import Song

LOSSY_SUM_DB = 12  # MUSDB18's AAC stems reach about 15 dB
LOSSLESS_SUM_DB = 45  # no lossy codec comes this near
EXACT_SUM_DB = 100  # only the rounding of floats is left
ROUNDING_DB = -75  # of full scale; rounding and dither of several 16-bit files stay below it
WINDOW_SECONDS = 5  # in which a shift is sought
MOST_SHIFT = 0.25  # of that window
EXPLAINED_SHARE = 0.75  # of the difference's energy, that a shift or a gain has to account for; coding noise has none
AS_GOOD_SHARE = 0.01  # of that energy: a shift that gains no more is none
ROUGH_SHARE = 0.001  # of that energy: lossless stems leave less
LEAST_GAIN_DB = 1  # a lossy codec or a limiter changes the level by less
ABSENT_GAIN = 0.05
Signal = NDArray[np.float64]


@dataclass(frozen=True)
class Misfit:
    """The mixture holds `stem` times `gain`, and earlier by `shift` samples. No `stem` stands for all of them."""

    stem: str | None
    shift: int
    gain: float
    is_rough: bool = False  # whether noise is left, amid which the shift may be off by a little

    def __str__(self) -> str:
        subject = self.stem or "their sum"
        if abs(self.gain) < ABSENT_GAIN:
            return f"the mixture lacks {subject}"
        faults = []
        if self.shift:
            about = "about " if self.is_rough else ""
            faults.append(f"{about}{abs(self.shift):,} samples {'late' if self.shift > 0 else 'early'}")
        if self.gain < 0:
            faults.append("inverted")
        if abs(level := 20 * math.log10(abs(self.gain))) >= LEAST_GAIN_DB:
            faults.append(f"{abs(level):.1f} dB too {'quiet' if level > 0 else 'loud'}")
        return f"{subject} is {' and '.join(faults)}"


@dataclass(frozen=True)
class Sum:
    """`ratio_db` is the mixture's level over that of the difference, and `difference_db` the latter in full scale."""

    ratio_db: float
    difference_db: float
    is_lossless: bool
    misfit: Misfit | None = None

    @property
    def is_exact(self) -> bool:
        """As far as files of 16 bits can be."""
        return self.misfit is None and (self.ratio_db >= LOSSLESS_SUM_DB or self.difference_db < ROUNDING_DB)

    @property
    def difference(self) -> str:
        if self.ratio_db < 1:
            return "the difference is as loud as the mixture, or louder"
        return f"the difference is {self.ratio_db:.0f} dB below the mixture"

    def __str__(self) -> str:
        if self.misfit:
            return f"The stems do not sum to the mixture: {self.misfit}, and {self.difference}."
        if self.ratio_db > EXACT_SUM_DB:
            return "The stems sum to the mixture exactly."
        near = f"The stems sum to the mixture, with a difference {self.ratio_db:.0f} dB below it."
        if self.is_exact:
            return near
        if self.ratio_db < LOSSY_SUM_DB:
            return f"The stems do not sum to the mixture (ratio {self.ratio_db:.0f} dB): one may be missing or shifted."
        if self.is_lossless:
            return (
                f"The stems do not sum to the mixture: {self.difference}. "
                "Lossless stems come far nearer, unless they were decoded from lossy files."
            )
        return f"{near} That is usual for lossy stems."


class _Fit(NamedTuple):
    left: float  # the energy that it does not explain
    shift: int
    gain: float


def find_misfit(song: Song, mixture: int, parts: Sequence[int], around: int) -> Misfit | None:
    """The one shift or gain that explains most of the difference near the sample `around`, if there is one."""
    count = min(song.samples, WINDOW_SECONDS * song.sample_rate)
    first = max(0, min(around - count // 2, song.samples - count))
    window = np.nan_to_num(song._window(first, count), posinf=0, neginf=0).mean(axis=2, dtype=np.float64)
    reach = int(MOST_SHIFT * count)
    total = window[list(parts)].sum(axis=0)
    middle = slice(reach, count - reach)
    difference = (window[mixture] - total)[middle]
    energy = float(difference @ difference)
    if not energy:
        return None
    suspects = {None: total} | {song.names[at]: window[at] for at in parts}
    fits = {name: _fit(signal, difference + signal[middle], energy) for name, signal in suspects.items()}
    name = min(fits, key=lambda each: fits[each].left)
    left, shift, gain = fits[name]
    is_changed = shift or gain <= 0 or abs(20 * math.log10(gain)) >= LEAST_GAIN_DB
    if not is_changed or left >= (1 - EXPLAINED_SHARE) * energy:
        return None
    return Misfit(name, shift, gain, is_rough=left > ROUGH_SHARE * energy)


def _fit(signal: Signal, target: Signal, energy: float) -> _Fit:
    """The stretch of `signal` that, scaled, comes nearest to `target`. With no shift, that is its middle."""
    places = len(signal) - len(target) + 1
    size = 1 << len(signal).bit_length()
    products = np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(target, size).conj(), size)[:places]
    running = np.concatenate([[0], np.cumsum(signal**2)])
    energies = np.maximum(running[len(target) :] - running[:places], 1e-6 * running[-1] + 1e-12)  # never of silence
    left = target @ target - products**2 / energies
    middle = places // 2
    best = int(left.argmin())
    if left[middle] - left[best] <= AS_GOOD_SHARE * energy:
        best = middle
    return _Fit(float(left[best]), best - middle, float(products[best] / energies[best]))
