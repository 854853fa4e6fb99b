"""The stem player. Audio goes to the browser in windows, as messages, when a view asks for it."""

import threading
import time
from typing import Any

import numpy as np
import traitlets
from PIL import Image

from dsexplore.base.errors import OptionError, one_line
from dsexplore.base.threads import Worker
from dsexplore.base.units import MIB, counted, format_seconds, listed
from dsexplore.media import audio, images, stem_names
from dsexplore.report.markup import render_html
from dsexplore.songs import spectrogram
from dsexplore.songs.analysis import Analysis
from dsexplore.songs.opening import open_song
from dsexplore.songs.song import Song
from dsexplore.widgets.base import Answer, Widget, script

# The first sound waits for one window.
WINDOW_SECONDS = 3
WINDOW_BYTES = 3 * MIB
BROWSER_RATES = range(8000, 96001)  # what every browser has to take
PLAYED_RATE = 48_000  # for any other
OVERVIEW_BINS = 900
YIELD_SECONDS = 0.15  # measuring stands back this long when a window is asked for
UPDATE_SECONDS = 0.25  # Jupyter drops messages that come too fast
Proposal = dict[str, Any]  # of traitlets: the trait, and its new value


def _stereo(window: audio.Samples) -> audio.Samples:
    """Left and right stay, the centre and the bass go to both, and the rest take turns."""
    channels = window.shape[2]
    if channels <= 2:
        return window
    shared = {3: [2], 4: [], 5: [2]}.get(channels, [2, 3])
    weights = np.zeros((channels, 2), np.float32)
    weights[shared] = 0.5
    for turn, channel in enumerate(sorted(set(range(channels)) - set(shared))):
        weights[channel, turn % 2] = 1 if turn < 2 else 0.7
    return window @ weights


class Playing(Widget):
    """The player's state and its answers, for any widget that shows one.

    `mute` and `solo` hold names, `gain` decibels by name, and `loop` and `zoom` a start and an end in seconds.
    `position` is where the playhead last stopped or jumped to. Setting any of them changes the player.
    `playing` can only be set to False, as browsers start sound on a click alone.
    """

    actions: tuple[str, ...] = ("window", "waveforms", "spectrogram")
    stems = traitlets.Dict().tag(sync=True)
    overview = traitlets.Dict().tag(sync=True)
    mute = traitlets.List(traitlets.Unicode()).tag(sync=True)
    solo = traitlets.List(traitlets.Unicode()).tag(sync=True)
    gain = traitlets.Dict(value_trait=traitlets.CFloat()).tag(sync=True)
    loop = traitlets.List(traitlets.CFloat(), maxlen=2).tag(sync=True)
    zoom = traitlets.List(traitlets.CFloat(), maxlen=2).tag(sync=True)
    position = traitlets.CFloat(0).tag(sync=True)
    playing = traitlets.Bool(False).tag(sync=True)
    returns = traitlets.Int(0).tag(sync=True)  # to the position that was set last, which changes no other trait

    def __init__(self, **traits: object) -> None:
        super().__init__(**traits)
        self.song: Song | None = None
        self._loads = 0
        self._sound_first = 0.0
        # Each has its own thread, so that sound waits for nothing else.
        self._executors = {action: Worker(f"dsexplore-{action}") for action in Playing.actions}

    def _lane(self, name: str) -> str:
        """A stem's own name, from one in any case."""
        names = self._loaded().names
        found = [name] if name in names else [each for each in names if each.casefold() == name.casefold()]
        if len(found) != 1:
            raise OptionError(f"There is no stem {name!r}. Pick from {listed(map(repr, names), 64)}.")
        return found[0]

    @traitlets.validate("mute", "solo")
    def _lanes(self, proposal: Proposal) -> list[str]:
        return [self._lane(name) for name in proposal["value"]]

    @traitlets.validate("gain")
    def _gains(self, proposal: Proposal) -> dict[str, float]:
        return {self._lane(name): decibels for name, decibels in proposal["value"].items()}

    @traitlets.validate("zoom", "loop")
    def _within_song(self, proposal: Proposal) -> list[float]:
        ends = proposal["value"]
        if not ends:
            return []
        seconds = self._loaded().seconds
        if len(ends) != 2 or not max(0, ends[0]) < min(seconds, ends[1]):
            name = proposal["trait"].name
            raise OptionError(f"{name}={ends} cannot work. Give a start and an end from 0 to {seconds:g} s, or [].")
        return [max(0.0, ends[0]), min(seconds, ends[1])]

    @traitlets.validate("position")
    def _count_return(self, proposal: Proposal) -> float:
        if self.playing and proposal["value"] == self.position:  # the playhead has moved on since
            self.returns += 1
        return float(proposal["value"])

    def _load_song(self, song: Song | None) -> None:
        analysis = Analysis(song) if song else None
        self.song = song
        self._loads += 1
        with self.hold_sync():
            self.playing = False
            self.position = 0
            self.overview = {}
            self.solo = []
            self.gain = {}
            self.loop = []
            self.zoom = []
            if song is None or analysis is None:
                self.stems = {}
                self.mute = []
                return
            self._analysis = analysis
            # Only what is heard is resampled. Levels, waveforms and spectrograms are those of the song itself.
            is_playable = song.sample_rate in BROWSER_RATES
            heard = song if is_playable else open_song(song, sample_rate=PLAYED_RATE, exact=False)
            self._heard = heard
            self.mute = [name for at, name in enumerate(song.names) if at not in stem_names.parts(song.names)]
            channels = min(2, song.channels)
            self._window_samples = min(
                WINDOW_SECONDS * heard.sample_rate, WINDOW_BYTES // (2 * channels * len(song.names))
            )
            self.stems = {
                "load": self._loads,
                "title": song.title,
                "description": _describe(song),
                "names": song.names,
                "rate": heard.sample_rate,
                "channels": channels,
                "samples": heard.samples,
                "window": self._window_samples,
                "notes": song.notes,
            }
        self._analysing = threading.Thread(target=self._analyse, args=(analysis,), daemon=True)
        self._analysing.start()

    def _analyse(self, analysis: Analysis) -> None:
        def publish(notes: list[str]) -> None:
            song = analysis.song
            waves = analysis.waveforms(0, song.samples, OVERVIEW_BINS)
            top = float(np.abs(waves).max()) or 1.0
            self.overview = {
                "progress": analysis.done / song.samples,
                "top": top,
                "waveforms": (waves * (127 / top)).round().astype(int).reshape(len(waves), -1).tolist(),
                "levels": list(analysis.levels().values()),
                "notes": notes,
            }

        last = 0.0
        try:
            for _ in analysis.steps():
                time.sleep(max(0, self._sound_first - time.monotonic()))
                if self.song is not analysis.song or self.comm is None:  # replaced or closed
                    return
                if time.monotonic() - last > UPDATE_SECONDS:
                    publish([])
                    last = time.monotonic()
            # Decoding may have met damage that opening did not.
            publish([note for note in analysis.song.notes if note not in self.stems["notes"]] + analysis.notes())
        except Exception as error:
            self.error = one_line(error)

    def _is_working(self) -> bool:
        return super()._is_working() or (hasattr(self, "_analysing") and self._analysing.is_alive())

    def _loaded(self) -> Song:
        if self.song is None:
            raise OptionError("No audio is open. Inspect a row that has some.")
        return self.song

    @property
    def levels(self) -> dict[str, dict[str, float | None]]:
        """`peak_db` and `rms_db` by stem, None for silence. This waits until the whole song is measured."""
        self._loaded()
        self._analysing.join()
        return self._analysis.levels()

    @property
    def notes(self) -> list[str]:
        """All notes. This waits until the whole song is measured."""
        self._loaded()
        self._analysing.join()
        return self.stems["notes"] + self.overview.get("notes", [])

    def window(self, index: int) -> Answer:
        """A window as int16 of (stems, channels, samples), with the scale of each stem, as samples may exceed 1."""
        self._sound_first = time.monotonic() + YIELD_SECONDS
        self._loaded()
        samples = _stereo(self._heard._window(index * self._window_samples, self._window_samples))
        planes = np.ascontiguousarray(samples.transpose(0, 2, 1))
        tops = np.abs(planes).max(axis=(1, 2), initial=0)
        if not np.isfinite(tops).all():
            tops = np.abs(np.nan_to_num(planes, copy=False, posinf=0, neginf=0)).max(axis=(1, 2))
        scales = np.maximum(tops, 1e-6) / 32767
        planes /= scales[:, None, None]
        return scales.tolist(), [np.rint(planes, out=planes).astype("<i2").tobytes()]

    def _stretch(self, start: float, end: float | None) -> tuple[int, int]:
        song = self._loaded()
        first = min(max(0, round(start * song.sample_rate)), song.samples - 1)
        stop = song.samples if end is None else min(song.samples, round(end * song.sample_rate))
        return first, max(first + 1, stop)

    def waveforms(self, start: float, end: float, bins: int) -> Answer:
        """float32 of (stems, bins, least and greatest), for a zoomed view."""
        return None, [self._analysis.waveforms(*self._stretch(start, end), min(bins, 4000)).astype("<f4").tobytes()]

    def spectrogram(self, name: str, start: float = 0, end: float | None = None) -> Answer:
        """A stem's mel spectrogram as an image, with the heights of some round frequencies."""
        from matplotlib import colormaps

        song = self._loaded()
        levels, frequencies = spectrogram.spectrogram(
            song, song.names.index(self._lane(name)), *self._stretch(start, end)
        )
        pixels = colormaps["magma"](1 + levels[::-1] / spectrogram.RANGE_DB, bytes=True)[..., :3]
        marks = [hertz for hertz in (500, 2000, 8000, 32_000) if hertz < frequencies[-8]]
        ticks = [[hertz, float(np.searchsorted(frequencies, hertz) / len(frequencies))] for hertz in marks]
        return {"image": images.data_uri(Image.fromarray(pixels)), "ticks": ticks}, []


def _describe(song: Song) -> str:
    layout = {1: "mono", 2: "stereo"}.get(song.channels, f"{song.channels} channels, played as stereo")
    rate = f"{song.sample_rate / 1000:g} kHz"
    played = "" if song.sample_rate in BROWSER_RATES else f", played at {PLAYED_RATE // 1000} kHz"
    return f"{counted(len(song.names), 'stem')}, {format_seconds(song.seconds)}, {rate} {layout}{played}"


class Player(Playing):
    """What `dx.play` returns. `song` is what it plays.

    >>> player = dx.play("track.stem.mp4")
    >>> player.solo, player.loop = ["Drums"], [30, 38]
    """

    _esm = script("engine", "lanes", "mixer", "player")

    def __init__(self, song: Song) -> None:
        super().__init__()
        self._load_song(song)

    def __repr__(self) -> str:
        return f"<Player: {self.stems['description']}>"

    def _repr_html_(self) -> str:
        title = f"{self.stems['title']}: {self.stems['description']} ({listed(self.stems['names'], 64)})"
        return render_html("player.html", title=title, notes=self.stems["notes"])


def play(source: object, *, sample_rate: int | None = None, storage_options: dict[str, Any] | None = None) -> Player:
    """A mixer for anything that `dx.stems` takes.

    >>> dx.play("musdb18/train/track.stem.mp4")
    >>> dx.play(dataset[0])
    """
    return Player(open_song(source, sample_rate=sample_rate, storage_options=storage_options, exact=False))
