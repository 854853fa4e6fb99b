"""Windows of all audio streams of one container, decoded in a single pass."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import av
from av.container import InputContainer

from dsexplore.base.units import format_seconds
from dsexplore.media import audio, stem_names
from dsexplore.media.audio import Samples, codec_of
from dsexplore.songs.pcm import Pcm
from dsexplore.songs.positions import Clock, Grid
from dsexplore.songs.stated_sizes import ends_early
from dsexplore.songs.streams import fill_from_start
from dsexplore.songs.tracks import Source, Track

# Where a seek lands on an exact sample, and a short run-up gives the samples that decoding from zero would.
EXACT_CONTAINERS = {"mov", "flac", "wav", "w64", "aiff", "au", "caf", "nistsphere", "mp3"}
EXACT_CODECS = ("pcm", "flac", "alac", "aac", "mp3")
LOSSLESS_CODECS = ("pcm", "flac", "alac", "wavpack", "tta", "ape", "wmalossless")
# Lossy frames overlap, and an MP3 frame may draw on the bits of many frames before it.
RUN_UP_SECONDS = {"aac": 0.1, "mp3": 2.0, "flac": 0.0, "alac": 0.0}
RUN_UP_SAMPLES = 2048  # two frames of AAC, which at a low rate last longer than that
CUT_SECONDS = 0.25  # a header may overstate the length by this much, for the encoder's padding
SHORT_SECONDS = 30  # up to here, decoding from zero is quick enough even for the player
THREADED_SECONDS = 5  # for less, a thread and an opening of the file for each stream cost more than they save
SLIP_SAMPLES = 64  # timestamps and a count may differ by so much; a lost packet costs far more
NUMBERED = re.compile(r"Stem[ _]\d+")  # as stempeg calls the streams that it is given no names for
UNNAMED = {"", "soundhandler", "sound media handler", "core media audio", "apple sound media handler", "stereo"}


def _readable(tag: str) -> str:
    """PyAV 19 keeps the bytes that are not UTF-8 as lone surrogates, which no widget or file can take."""
    return tag.encode(errors="surrogateescape").decode(errors="replace")


class EncodedSource(Source):
    """With `exact` off, it seeks in every format: sample positions hold, but lossy values may differ a little.

    `path` is that of the file, where it is a local one.
    """

    def __init__(self, opener: audio.Opener, label: str, name: str, exact: bool, path: str | None = None) -> None:
        self._opener = opener
        self.label = label
        self._skipped = False
        with audio.open_container(opener) as container:
            streams = container.streams.audio
            codecs = [codec_of(stream) for stream in streams]
            kind = container.format.name.split(",")[0]
            self._stated = [float(stream.duration * stream.time_base) if stream.duration else 0.0 for stream in streams]
            self._estimate = max(self._stated) or (container.duration or 0) / 1e6
            firsts, offset = self._first_frames(container)
            is_exact = kind in EXACT_CONTAINERS and all(
                codec.startswith(EXACT_CODECS) and stream.time_base * frame.rate <= 1
                for codec, stream, frame in zip(codecs, streams, firsts, strict=True)
            )
            # Ordinary AAC has noise that differs after a seek. Stem files are made without it.
            is_exact &= codecs != ["aac"]
            self._seeks = is_exact or (not exact and self._estimate > SHORT_SECONDS)
            self._run_up = max(RUN_UP_SECONDS.get(codec, 0.0 if codec.startswith("pcm") else 1.0) for codec in codecs)
            if self._run_up:
                self._run_up = max(self._run_up, RUN_UP_SAMPLES / firsts[0].rate)
            # The decoder's rate, as HE-AAC and Opus headers state another.
            names = self._names(streams, kind, name)
            self.tracks = [
                Track(each, frame.rate, frame.layout.nb_channels, codec.startswith(LOSSLESS_CODECS))
                for each, frame, codec in zip(names, firsts, codecs, strict=True)
            ]
            self._grids = [Grid(stream.time_base, frame) for frame, stream in zip(firsts, streams, strict=True)]
            self._indices = [stream.index for stream in streams]
        self._stem_file = path if kind == "mov" and len(codecs) > 1 and is_exact else None
        self._pcm = None
        if kind == "wav" and len(codecs) == 1:
            with opener() as stream:
                self._pcm = Pcm.at(stream, offset, codecs[0], self.tracks[0].channels)

    @staticmethod
    def _first_frames(container: InputContainer) -> tuple[list[av.AudioFrame], int]:
        """That of each stream, and the byte at which the last of them lies."""
        streams = container.streams.audio
        frames = {}
        for packet in container.demux(streams):
            with suppress(av.FFmpegError):
                if packet.stream.index not in frames and (decoded := packet.decode()):
                    frames[packet.stream.index] = decoded[0]
            if len(frames) == len(streams):
                return [frames[stream.index] for stream in streams], packet.pos or 0
        raise audio.NoAudioError("none of its audio decodes")

    def _names(self, streams: Sequence[av.AudioStream], kind: str, name: str) -> list[str]:
        if len(streams) == 1:
            return [name]
        if kind == "mov":
            with self._opener() as stream:
                stored = stem_names.in_mp4(stream)
            if len(stored) in (len(streams) - 1, len(streams)):
                return ["mixture", *stored][-len(streams) :]
        tags = [{key.lower(): _readable(value) for key, value in stream.metadata.items()} for stream in streams]
        is_like_musdb = len(streams) == len(stem_names.MUSDB) and ".stem." in self.label.lower()
        for key in ("title", "name", "handler_name"):
            titles = [each.get(key, "") for each in tags]
            if is_like_musdb and all(map(NUMBERED.fullmatch, titles)):
                break
            if len(set(titles)) == len(titles) and not UNNAMED.intersection(title.lower() for title in titles):
                return titles
        if is_like_musdb:
            return list(stem_names.MUSDB)
        return [f"stream {index}" for index in range(len(streams))]

    def _frames(
        self, container: InputContainer, seconds: float, pending: set[int]
    ) -> Iterator[tuple[int, int, av.AudioFrame]]:
        """Each frame with its track and position, from before `seconds` on, until no track is `pending`."""
        streams = container.streams.audio
        places = {stream.index: place for place, stream in enumerate(streams)}
        seconds -= self._run_up
        # Near the start a seek would lose the encoder's delay.
        sought = self._seeks and seconds > 0.5
        if sought:
            grid = self._grids[0]
            container.seek(int((grid.origin + seconds) / grid.time_base), stream=streams[0])
        clocks = [Clock(grid, sought) for grid in self._grids]
        packets = container.demux(streams)
        while pending:
            try:
                packet = next(packets)
            except StopIteration:
                return
            except av.FFmpegError:  # the file is cut here
                return
            place = places[packet.stream.index]
            if place not in pending:
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                self._skipped = True
                clocks[place].lose_count()  # the gap stays silent
                continue
            for frame in frames:
                if (position := clocks[place].position(frame)) is not None:
                    yield place, position, frame

    def fill(self, starts: Sequence[int], outs: Sequence[Samples | None]) -> list[int]:
        wanted = {place: out for place, out in enumerate(outs) if out is not None and len(out)}
        filled = [0] * len(outs)
        if self._pcm and wanted:
            with self._opener() as stream:
                return [self._pcm.fill(stream, starts[0], wanted[0])]
        is_long = any(len(out) >= THREADED_SECONDS * self.tracks[place].rate for place, out in wanted.items())
        if self._stem_file and is_long and not any(starts):
            for place, count in self._fill_from_start(self._stem_file, wanted).items():
                filled[place] = count
                del wanted[place]
        if wanted:
            self._decode(starts, wanted, filled)
        return filled

    def _fill_from_start(self, path: str, wanted: dict[int, Samples]) -> dict[int, int]:
        """How far each track was filled, but for those that ended early, as at a packet that does not decode."""
        self._opener().close()  # which tells if the file has changed
        reached = fill_from_start(path, {self._indices[place]: out for place, out in wanted.items()})
        whole = {}
        for place, out in wanted.items():
            count = reached[self._indices[place]]
            if count >= min(len(out), self.lengths[place]) - SLIP_SAMPLES:
                whole[place] = count
            else:
                out[:count] = 0
        return whole

    def _decode(self, starts: Sequence[int], wanted: dict[int, Samples], filled: list[int]) -> None:
        pending = set(wanted)
        seconds = min(starts[place] / self.tracks[place].rate for place in pending)
        with audio.open_container(self._opener) as container:
            try:
                for place, position, frame in self._frames(container, seconds, pending):
                    out = wanted[place]
                    at = position - starts[place]
                    low = max(0, -at)
                    high = min(frame.samples, len(out) - at)
                    if low < high:
                        for channel, samples in enumerate(audio.frame_channels(frame)[: out.shape[1]]):
                            out[at + low : at + high, channel] = samples[low:high]
                        filled[place] = at + high
                    if at + frame.samples >= len(out):
                        pending.discard(place)
            except av.FFmpegError:  # only the seek can raise
                if starts[0] < max(self.lengths):
                    self._seeks = False
                    self._decode(starts, wanted, filled)

    def _ends(self, seconds: float) -> list[int]:
        ends = [0] * len(self.tracks)
        with audio.open_container(self._opener) as container, suppress(av.FFmpegError):
            for place, position, frame in self._frames(container, seconds, set(range(len(ends)))):
                ends[place] = position + frame.samples
        return ends

    @cached_property
    def lengths(self) -> list[int]:  # type: ignore[override]
        """Headers are not exact, so the end is decoded; or everything, where the end is not where they put it."""
        if self._pcm:
            return [self._pcm.samples]
        seconds = min(stated or self._estimate for stated in self._stated) - 1
        ends = self._ends(seconds)
        return ends if all(ends) or not self._seeks else self._ends(0)

    def cut(self) -> str | None:
        """How the file is cut short, if it is."""
        found = [length / track.rate for length, track in zip(self.lengths, self.tracks, strict=True)]
        unmet = [stated for real, stated in zip(found, self._stated, strict=True) if real < stated - CUT_SECONDS]
        with self._opener() as stream:
            is_cut = ends_early(stream)
        if is_cut or (unmet and self._states_length()):
            real = format_seconds(min(found))
            whole = f" of {format_seconds(unmet[0])}" if unmet else ""
            return f"is cut short: {real}{whole} plays"
        return None

    def notes(self) -> list[str]:
        if cut := self.cut():
            return [f"{self.label} {cut}. Copy it again."]
        if self._skipped:
            return [f"{self.label} has parts that do not decode, which are left out. Copy it again."]
        return []

    def _states_length(self) -> bool:
        """A bare stream of MP3 or AAC frames has only a guess from its bit rate."""
        with audio.open_container(self._opener) as container:
            return container.format.name not in ("mp3", "aac", "ac3", "mpeg", "mpegts")
