"""`Song`: tracks of any length, rate and number of channels, read as one array."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from dsexplore.base.errors import OptionError
from dsexplore.base.units import counted, listed
from dsexplore.media.audio import Samples
from dsexplore.songs.tracks import Source

FILTER_REACH = 10  # of scipy's polyphase filter, in samples of the lower rate
UNEQUAL_SECONDS = 0.001  # resampling alone can change a length by a sample


class Song:
    """What `dx.stems` returns. It holds no decoded audio and no open file.

    >>> song = dx.stems("track.stem.mp4")
    >>> drums = song.read(60, 10)[song.names.index("Drums")]
    """

    def __init__(self, title: str, sources: Sequence[Source], sample_rate: int | None, notes: Sequence[str]) -> None:
        self.title = title
        self._sources = sources
        self._notes = notes
        self._tracks = [track for source in sources for track in source.tracks]
        self.names = _numbered([track.name for track in self._tracks])
        self.sample_rate = sample_rate or max(track.rate for track in self._tracks)
        self.channels = max(track.channels for track in self._tracks)

    @cached_property
    def _lengths(self) -> list[int]:
        lengths = [length for source in self._sources for length in source.lengths]
        return [
            -(-length * self.sample_rate // track.rate) for length, track in zip(lengths, self._tracks, strict=True)
        ]

    @property
    def samples(self) -> int:
        """The length of the longest stem."""
        return max(self._lengths)

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate

    @property
    def notes(self) -> list[str]:
        """Damaged or missing stems, and unequal lengths, rates or channels."""
        notes = [*self._notes, *(note for source in self._sources for note in source.notes())]
        stems = list(zip(self.names, self._tracks, self._lengths, strict=True))
        if self.samples - min(self._lengths) > UNEQUAL_SECONDS * self.sample_rate:
            short = listed(
                f"{name} {length / self.sample_rate:.3f} s" for name, _, length in stems if length < self.samples
            )
            notes.append(f"The lengths differ: {short}, against {self.seconds:.3f} s. Silence fills their ends.")
        if len({track.rate for track in self._tracks}) > 1:
            other = listed(f"{name} {track.rate:,} Hz" for name, track, _ in stems if track.rate != self.sample_rate)
            notes.append(f"The sample rates differ: {other}. They are resampled to {self.sample_rate:,} Hz.")
        if fewer := [name for name, track, _ in stems if track.channels < self.channels]:
            notes.append(
                f"Fewer than {self.channels} channels in {listed(fewer)}. Mono is copied to each; others stay silent."
            )
        return notes

    def read(self, start: float = 0.0, seconds: float | None = None) -> Samples:
        """float32 of (stems, samples, channels), from sample `round(start * sample_rate)` to the end at most."""
        for name, value in (("start", start), ("seconds", seconds or 0)):
            if not 0 <= value < math.inf:
                raise OptionError(f"{name}={value!r} cannot work. Give seconds from 0 up.")
        first = round(start * self.sample_rate)
        # A short window is read without the length, which may cost a pass over the file.
        count = round(seconds * self.sample_rate) if seconds is not None else None
        if count is None or count > 60 * self.sample_rate:
            count = max(0, min(self.samples - first, count or self.samples))
        return self._window(first, count)

    def _window(self, first: int, count: int, only: Collection[int] | None = None) -> Samples:
        """With `only`, the other stems are left silent."""
        window = np.zeros((len(self._tracks), count, self.channels), np.float32)
        filled = 0
        places = range(0)
        for source in self._sources:
            places = range(places.stop, places.stop + len(source.tracks))
            spans = [_Span(self._tracks[at].rate, self.sample_rate, first, count) for at in places]
            outs = [
                span.buffer(window[at, :, : self._tracks[at].channels]) if only is None or at in only else None
                for at, span in zip(places, spans, strict=True)
            ]
            reached = source.fill([span.start for span in spans], outs)
            for at, span, out, length in zip(places, spans, outs, reached, strict=True):
                if out is not None and length:
                    filled = max(filled, span.finish(out[:length], window[at]))
                if self._tracks[at].channels == 1:
                    window[at, :, 1:] = window[at, :, :1]
        # Short of the end, what did not decode stays as silence.
        return window if filled == count else window[:, : max(0, self.samples - first)]

    def __repr__(self) -> str:
        return f"<Song: {counted(len(self.names), 'stem')} ({listed(self.names)}), {self.sample_rate} Hz>"


def _numbered(names: list[str]) -> list[str]:
    """A name that several tracks have gets a number."""
    return [name if names.count(name) == 1 else f"{name} {names[:at].count(name) + 1}" for at, name in enumerate(names)]


class _Span:
    """The samples of a track that a window needs, at the track's own rate.

    A resampled span starts where both rates have a sample, and reaches as far as the filter does. So each output
    sample is the same sum as it is in the whole.
    """

    def __init__(self, rate: int, wanted: int, first: int, count: int) -> None:
        self.up = wanted // math.gcd(rate, wanted)
        self.down = rate // math.gcd(rate, wanted)
        self.count = count
        self.resamples = rate != wanted
        margin = FILTER_REACH * -(-self.down // self.up) + 1 if self.resamples else 0
        periods = max(0, first * self.down // self.up - margin) // self.down
        self.start = periods * self.down
        self.skip = first - periods * self.up
        self.length = -(-(self.skip + count) * self.down // self.up) + margin

    def buffer(self, target: Samples) -> Samples:
        return np.zeros((self.length, target.shape[1]), np.float32) if self.resamples else target

    def finish(self, samples: Samples, target: Samples) -> int:
        if not self.resamples:
            return len(samples)
        # librosa's "polyphase" is this call, but importing librosa would hold the sound up for seconds.
        from scipy.signal import resample_poly

        resampled = resample_poly(samples, self.up, self.down, axis=0)[self.skip : self.skip + self.count]
        target[: len(resampled), : resampled.shape[1]] = resampled
        return len(resampled)
