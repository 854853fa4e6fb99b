"""Windows of all audio streams of one container, decoded in a single pass."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import av

from dsexplore.base.units import format_seconds
from dsexplore.media import audio, stem_names
from dsexplore.media.audio import Samples, codec_of
from dsexplore.songs.tracks import Source, Track

# Where a seek lands on an exact sample, and a short run-up gives the samples that decoding from zero would.
EXACT_CONTAINERS = {"mov", "flac", "wav", "w64", "aiff", "au", "caf", "nistsphere", "mp3"}
EXACT_CODECS = ("pcm", "flac", "alac", "aac", "mp3")
# Lossy frames overlap, and an MP3 frame may draw on the bits of many frames before it.
RUN_UP_SECONDS = {"aac": 0.1, "mp3": 2.0, "flac": 0.0, "alac": 0.0}
CUT_SECONDS = 0.25  # a header may overstate the length by this much, for the encoder's padding
SHORT_SECONDS = 30  # up to here, decoding from zero is quick enough even for the player
ANCHOR_SAMPLES = 16_384  # several in each run-up
UNNAMED = {"", "soundhandler", "sound media handler", "core media audio", "apple sound media handler", "stereo"}


class EncodedSource(Source):
    """With `exact` off, it seeks in every format: sample positions hold, but lossy values may differ a little."""

    def __init__(self, opener: audio.Opener, label: str, name: str, exact: bool) -> None:
        self._opener = opener
        self.label = label
        self._skipped = False
        with audio.open_container(opener) as container:
            streams = container.streams.audio
            codecs = [codec_of(stream) for stream in streams]
            kind = container.format.name.split(",")[0]
            self._stated = [float((stream.duration or 0) * stream.time_base) for stream in streams]
            self._estimate = max(self._stated) or (container.duration or 0) / 1e6
            firsts = self._first_frames(container)
            is_exact = kind in EXACT_CONTAINERS and all(
                codec.startswith(EXACT_CODECS) and stream.time_base * frame.rate <= 1
                for codec, stream, frame in zip(codecs, streams, firsts, strict=True)
            )
            # Ordinary AAC has noise that differs after a seek. Stem files are made without it.
            is_exact &= codecs != ["aac"]
            self._seeks = is_exact or (not exact and self._estimate > SHORT_SECONDS)
            self._run_up = max(RUN_UP_SECONDS.get(codec, 0.0 if codec.startswith("pcm") else 1.0) for codec in codecs)
            # The decoder's rate, as HE-AAC and Opus headers state another.
            names = self._names(streams, kind, name)
            self.tracks = [
                Track(each, frame.rate, frame.layout.nb_channels) for each, frame in zip(names, firsts, strict=True)
            ]
            self._grids = [_Grid(stream.time_base, frame) for frame, stream in zip(firsts, streams, strict=True)]

    @staticmethod
    def _first_frames(container: Any) -> list[Any]:
        streams = container.streams.audio
        frames = {}
        for packet in container.demux(streams):
            with suppress(av.FFmpegError):
                if packet.stream.index not in frames and (decoded := packet.decode()):
                    frames[packet.stream.index] = decoded[0]
            if len(frames) == len(streams):
                return [frames[stream.index] for stream in streams]
        raise audio.NoAudioError("none of its audio decodes")

    def _names(self, streams: Sequence[Any], kind: str, name: str) -> list[str]:
        if len(streams) == 1:
            return [name]
        if kind == "mov":
            with self._opener() as stream:
                stored = stem_names.in_mp4(stream)
            if len(stored) in (len(streams) - 1, len(streams)):
                return ["mixture", *stored][-len(streams) :]
        tags = [{key.lower(): value for key, value in stream.metadata.items()} for stream in streams]
        for key in ("title", "name", "handler_name"):
            titles = [each.get(key, "") for each in tags]
            if len(set(titles)) == len(titles) and not UNNAMED.intersection(title.lower() for title in titles):
                return titles
        if len(streams) == len(stem_names.MUSDB) and ".stem." in self.label.lower():
            return list(stem_names.MUSDB)
        return [f"stream {index}" for index in range(len(streams))]

    def _frames(self, container: Any, seconds: float, pending: set[int]) -> Iterator[tuple[int, int, Any]]:
        """Each frame with its track and position, from before `seconds` on, until no track is `pending`."""
        streams = container.streams.audio
        places = {stream.index: place for place, stream in enumerate(streams)}
        seconds -= self._run_up
        # Near the start a seek would lose the encoder's delay.
        sought = self._seeks and seconds > 0.5
        if sought:
            container.seek(int((self._grids[0].origin + seconds) / streams[0].time_base), stream=streams[0])
        clocks = [_Clock(self._grids[place], sought) for place in range(len(streams))]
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
        pending = {place for place, out in enumerate(outs) if out is not None and len(out)}
        filled = [0] * len(outs)
        if not pending:
            return filled
        seconds = min(starts[place] / self.tracks[place].rate for place in pending)
        with audio.open_container(self._opener) as container:
            try:
                for place, position, frame in self._frames(container, seconds, pending):
                    out: Any = outs[place]
                    at = position - starts[place]
                    low, high = max(0, -at), min(frame.samples, len(out) - at)
                    if low < high:
                        for channel, samples in enumerate(audio.frame_channels(frame)[: out.shape[1]]):
                            out[at + low : at + high, channel] = samples[low:high]
                        filled[place] = at + high
                    if at + frame.samples >= len(out):
                        pending.discard(place)
            except av.FFmpegError:  # only the seek can raise
                if starts[0] < max(self.lengths):
                    self._seeks = False
                    return self.fill(starts, outs)
        return filled

    def _ends(self, seconds: float) -> list[int]:
        ends = [0] * len(self.tracks)
        with audio.open_container(self._opener) as container, suppress(av.FFmpegError):
            for place, position, frame in self._frames(container, seconds, set(range(len(ends)))):
                ends[place] = position + frame.samples
        return ends

    @cached_property
    def lengths(self) -> list[int]:  # type: ignore[override]
        """Headers are not exact, so the end is decoded; or everything, where the end is not where they put it."""
        seconds = min(stated or self._estimate for stated in self._stated) - 1
        ends = self._ends(seconds)
        return ends if all(ends) or not self._seeks else self._ends(0)

    def cut(self) -> str | None:
        """How the file is cut short, if it is."""
        found = [length / track.rate for length, track in zip(self.lengths, self.tracks, strict=True)]
        short = [
            (real, stated) for real, stated in zip(found, self._stated, strict=True) if real < stated - CUT_SECONDS
        ]
        with self._opener() as stream:
            is_cut = _ends_early(stream)
        if is_cut or (short and self._states_length()):
            real = format_seconds(min(found))
            whole = f" of {format_seconds(short[0][1])}" if short else ""
            return f"is cut short: {real}{whole} plays"
        return None

    def notes(self) -> list[str]:
        if cut := self.cut():
            return [f"{self.label} {cut}. Copy it again."]
        return [f"{self.label} has parts that do not decode, which are left out. Copy it again."] * self._skipped

    def _states_length(self) -> bool:
        """A bare stream of MP3 or AAC frames has only a guess from its bit rate."""
        with audio.open_container(self._opener) as container:
            return container.format.name not in ("mp3", "aac", "ac3", "mpeg", "mpegts")


class _Grid:
    """How one stream's timestamps map to samples."""

    def __init__(self, time_base: Any, first: Any) -> None:
        self.time_base = time_base
        self.origin = float((first.pts or 0) * time_base)
        self.first = first.samples
        self.tick = float(time_base * first.rate)  # in samples; Matroska's is a whole millisecond
        self.anchors: dict[int, int] = {}  # where ticks are coarse: a few timestamps a second, with counted positions

    def estimate(self, frame: Any) -> int:
        position = round((float(frame.pts * self.time_base) - self.origin) * frame.rate)
        # Most codecs have frames of one size.
        even = self.first + round((position - self.first) / frame.samples) * frame.samples
        return even if self.tick > 1 and abs(even - position) <= 1.5 * self.tick else position


class _Clock:
    """The position of each frame in one pass: counted from the start, or after a seek from a timestamp."""

    def __init__(self, grid: _Grid, sought: bool) -> None:
        self._grid = grid
        self._is_counted = not sought
        self._next = None if sought else 0
        self._settling = 2 * (sought and grid.tick > 1)  # a decoder's first frames may be trimmed

    def lose_count(self) -> None:
        self._next = None
        self._is_counted = False

    def position(self, frame: Any) -> int | None:
        grid = self._grid
        position = self._next
        if position is None:
            self._settling -= 1
            if frame.pts is None or self._settling >= 0:
                return None
            position = grid.estimate(frame)
        if grid.tick > 1 and frame.pts is not None:
            if frame.pts in grid.anchors:
                position = grid.anchors[frame.pts]
                self._is_counted = True
            elif self._is_counted and position % ANCHOR_SAMPLES < frame.samples:
                grid.anchors[frame.pts] = position
        self._next = position + frame.samples
        return position


def _ends_early(stream: Any) -> bool:
    """For the containers whose length FFmpeg quietly fits to what is there."""
    head = stream.read(12)
    size = stream.seek(0, os.SEEK_END)
    if head.startswith((b"RIFF", b"FORM")):
        stated = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        return size < stated < 0x7FFF0000  # a writer into a pipe leaves a huge number
    if head.startswith(b"riff"):  # Wave64
        stream.seek(16)
        return size < int.from_bytes(stream.read(8), "little") < 2**48
    if head.startswith(b"OggS"):
        stream.seek(max(0, size - 65536))
        page = stream.read().rpartition(b"OggS\0")[2]
        return len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])
    tag = 10 + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=False))
    stream.seek(tag if head.startswith(b"ID3") else 0)
    frame = stream.read(64)
    at = max(frame.find(b"Xing"), frame.find(b"Info"))  # an MP3's first frame may state its bytes
    return (
        at > 0
        and frame[at + 7 : at + 8] != b""
        and frame[at + 7] & 3 == 3
        and int.from_bytes(frame[at + 12 : at + 16], "big") > size
    )
