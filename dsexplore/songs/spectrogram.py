"""Mel spectrograms in which every sample and every channel counts.

The mel filters are librosa's, made in a child process: its start-up would hold the interpreter, and so the sound.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsexplore.base.errors import DsexploreError
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.runner import Runner
from dsexplore.songs.analysis import blocks
from dsexplore.songs.song import Song

COLUMNS = 1000
BANDS = 128
RANGE_DB = 80
WINDOW_SECONDS = 0.046  # 2048 samples at 44.1 kHz
FRAMES_AT_ONCE = 128  # a few megabytes
LEAST_POWER = 1e-20  # of silence, which has no logarithm
START_SECONDS = 300  # librosa compiles itself at its first use, in about half a minute
Floats = NDArray[np.float32]


class Spectrogram(NamedTuple):
    levels: Floats  # (bands, columns), in dB of full scale
    frequencies: Floats  # of each band


def _mel_filters(_payload: object, rate: int, size: int) -> tuple[Floats, Floats]:
    import librosa
    from librosa.filters import mel

    return mel(sr=rate, n_fft=size, n_mels=BANDS), librosa.mel_frequencies(BANDS + 2, fmax=rate / 2)[1:-1]


@lru_cache(maxsize=4)
def _filters(rate: int, size: int) -> tuple[Floats, Floats]:
    """As (bands, bins), with the frequency of each band."""
    with Runner({}, preload=[__name__]) as runner:
        outcome = runner.run(_mel_filters, seconds=START_SECONDS, budget_bytes=budget_bytes(None), rate=rate, size=size)
    if outcome.status != "ok":
        raise DsexploreError(f"The spectrogram failed: {outcome.reason}. Check that librosa imports.")
    return outcome.value


def _frames(song: Song, stem: int, starts: NDArray[np.int64], size: int) -> Iterator[Floats]:
    """The frames at `starts`, a few at a time, as (frames, channels, size). Outside the song is silence."""
    at = int(starts[0])  # of the first sample held
    held = np.zeros((max(0, -at), song.channels), np.float32)
    pending = blocks(song, max(0, at), min(song.samples, int(starts[-1]) + size), 1, [stem])
    silence = np.zeros((len(song.names), size, song.channels), np.float32)
    for first in range(0, len(starts), FRAMES_AT_ONCE):
        some = starts[first : first + FRAMES_AT_ONCE]
        held = held[some[0] - at :]
        at = int(some[0])
        while at + len(held) < some[-1] + size:
            held = np.concatenate([held, np.nan_to_num(next(pending, silence)[stem], posinf=0, neginf=0)])
        yield sliding_window_view(held, size, axis=0)[some - at]


def spectrogram(song: Song, stem: int, first: int, stop: int) -> Spectrogram:
    """Of one stem, from the sample `first` to `stop`.

    Frames overlap by half or more, and a column has the loudest of its frames in each band, so that no short sound
    falls between two columns. Channels add as powers, which cannot cancel.
    """
    from scipy.sparse import csr_array

    size = 2 ** round(np.log2(WINDOW_SECONDS * song.sample_rate))
    weights, frequencies = _filters(song.sample_rate, size)
    filters = csr_array(weights)  # a dense product would set all cores spinning
    frames_a_column = -(-(stop - first) // (COLUMNS * size // 2))
    count = COLUMNS * frames_a_column
    starts = (first + (np.arange(count) + 0.5) * (stop - first) / count).astype(np.int64) - size // 2
    window = np.hanning(size + 1)[:-1].astype(np.float32)
    power = np.full((COLUMNS, BANDS), LEAST_POWER, np.float32)
    done = 0
    for frames in _frames(song, stem, starts, size):
        spectra = np.square(np.abs(np.fft.rfft(frames * window))).mean(axis=1)
        np.maximum.at(power, np.arange(done, done + len(frames)) // frames_a_column, (filters @ spectra.T).T)
        done += len(frames)
    # Against a full-scale tone, so that stems compare and a silent one stays dark.
    full_scale = (size / 4) ** 2 * weights.max()
    return Spectrogram(10 * np.log10(power.T / full_scale), frequencies)
