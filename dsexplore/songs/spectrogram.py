"""Mel spectrograms by librosa, in a child process: its start-up would hold the interpreter, and so the sound."""

import threading
from typing import NamedTuple

import numpy as np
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
START_SECONDS = 300  # librosa compiles itself at its first use, in about half a minute
IDLE_SECONDS = 120  # the child stays this long, so that a zoom does not start it again


class Spectrogram(NamedTuple):
    levels: NDArray[np.floating]  # (bands, columns), in dB of full scale
    frequencies: NDArray[np.floating]  # of each band


def _mel(_payload: object, frames: NDArray[np.float32], rate: int) -> Spectrogram:
    import librosa
    from librosa.filters import mel

    size = frames.shape[1]
    power = librosa.feature.melspectrogram(
        y=frames.ravel(), sr=rate, n_fft=size, hop_length=size, center=False, n_mels=BANDS
    )
    # Against a full-scale tone, so that stems compare and a silent one stays dark.
    full_scale = (size / 4) ** 2 * mel(sr=rate, n_fft=size, n_mels=BANDS).max()
    edges = librosa.mel_frequencies(BANDS + 2, fmax=rate / 2)
    return Spectrogram(librosa.power_to_db(power, ref=full_scale, top_db=None), edges[1:-1])


def _frames(song: Song, stem: int, first: int, stop: int) -> NDArray[np.float32]:
    """A short mono frame around each column, so that the size does not grow with the stretch."""
    size = 2 ** round(np.log2(WINDOW_SECONDS * song.sample_rate))
    starts = (first + (np.arange(COLUMNS) + 0.5) * (stop - first) / COLUMNS).astype(int) - size // 2
    frames = np.zeros((COLUMNS, size), np.float32)
    at = max(0, int(starts[0]))
    for block in blocks(song, at, min(song.samples, starts[-1] + size), 1, [stem]):
        mono = np.nan_to_num(block[stem].mean(axis=1), posinf=0, neginf=0)
        for column in np.flatnonzero((starts + size > at) & (starts < at + len(mono))):
            shift = starts[column] - at
            piece = mono[max(0, shift) : shift + size]
            frames[column, max(0, -shift) :][: len(piece)] = piece
        at += len(mono)
    return frames


_lock = threading.Lock()
_runner: Runner | None = None
_timer: threading.Timer | None = None


def release() -> None:
    """End the child now."""
    global _runner
    with _lock:
        if _runner:
            _runner.__exit__()
        _runner = None


def spectrogram(song: Song, stem: int, first: int, stop: int) -> Spectrogram:
    """Of one stem, from the sample `first` to `stop`."""
    global _runner, _timer
    with _lock:
        if _timer:
            _timer.cancel()
        _timer = threading.Timer(IDLE_SECONDS, release)
        _timer.daemon = True
        _timer.start()
        _runner = _runner or Runner({}, preload=[__name__, "librosa.feature.spectral"]).__enter__()
        _runner.start(0)  # it imports librosa while this process decodes
        frames = _frames(song, stem, first, stop)
        outcome = _runner.run(
            _mel, seconds=START_SECONDS, budget_bytes=budget_bytes(None), frames=frames, rate=song.sample_rate
        )
    if outcome.status != "ok":
        raise DsexploreError(
            f"The spectrogram of {song.names[stem]} failed: {outcome.reason}. Check that librosa imports."
        )
    return outcome.value
