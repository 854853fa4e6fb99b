"""Audio in any container, through PyAV."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsexplore.media.arrays import Array

Samples = NDArray[np.float32]  # (samples, channels)
Opener = Callable[[], BinaryIO]
# Of PyAV, which is imported on first use.
Container: TypeAlias = Any
Stream: TypeAlias = Any
Frame: TypeAlias = Any

# FFmpeg would also take playlists, which make it open other files and URLs.
CONTAINERS = "aac,ac3,aiff,amr,asf,au,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
SILENT_PEAK = 0.001  # −60 dBFS: above dither and the noise of a codec, and below the quietest recordings
SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
WAV = re.compile(rb"(RIFF|RF64)....WAVE|riff", re.DOTALL)
SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64)....(WAVE|AVI )|riff\x2e\x91|fLaC|OggS\0|ID3[\2-\4]|FORM....AIF[FC]|caff\0|NIST_1A|\.snd\0|wvpk"
    rb"|#!AMR|FLV\1|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\0\0\1\xba|G[\x40-\x5f].{186}G.{187}G.{187}G"
    rb"|....(ftyp(?!avi[fs]|hei[cx]|mif1)|moov|mdat|wide)|\xff[\xe2\xe3\xf0-\xf3\xf8-\xfd]",
    re.DOTALL,
)


class Link(str):
    """The name of a remote file that the user opened, with the way to read it. Data itself never holds one."""

    opener: Opener

    def __new__(cls, name: str, opener: Opener | None = None) -> "Link":
        link = super().__new__(cls, name)
        if opener:
            link.opener = opener
        return link


class NoAudioError(ValueError):
    """A container that is whole but has no sound track."""


class BrokenTrackError(ValueError):
    """A sound track that FFmpeg opens, but cannot decode."""


def looks_like_audio(head: bytes) -> bool:
    """Whether bytes start as audio or video does."""
    return SIGNATURE.match(head) is not None


@contextmanager
def open_container(opener: Opener) -> Iterator[Container]:
    """A PyAV container with at least one audio stream."""
    import av

    options = {"format_whitelist": CONTAINERS}
    # Tags are often not UTF-8. PyAV raises on those unless told otherwise, up to version 19, which has no such option.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with opener() as stream:
        if WAV.match(stream.read(12)):
            # FFmpeg would try every format on 32 packets of 16-bit samples, which takes 30 times as long as the rest.
            options["max_probe_packets"] = "1"
        stream.seek(0)
        with av.open(stream, "r", container_options=options, **lenient) as container:
            if not container.streams.audio:
                raise NoAudioError("it has no sound track")
            decoder = container.streams.audio[0].codec_context
            if decoder is None or not decoder.rate:
                raise BrokenTrackError("its sound track has no known codec, or no sample rate")
            yield container


@dataclass(frozen=True)
class AudioInfo:
    """The first audio stream of a container, and how many there are."""

    codec: str
    streams: int
    sample_rate: int
    channels: int
    seconds: float
    is_finite: bool = True  # False where decoding has met NaN or infinity
    is_silent: bool = False  # True where decoding has met no sample above `SILENT_PEAK`

    def __str__(self) -> str:
        layout = {1: "mono", 2: "stereo"}.get(self.channels, f"{self.channels} channels")
        streams = f", {self.streams} streams" if self.streams > 1 else ""
        return f"{self.codec} {self.seconds:.1f} s, {self.sample_rate / 1000:g} kHz {layout}{streams}"


def codec_of(stream: Stream) -> str:
    """The name of a stream's format, and not of its decoder, such as mp3float or libopus."""
    return stream.codec_context.name.removeprefix("lib").removesuffix("float")


def probe(opener: Opener, exact: bool = False) -> AudioInfo:
    """What a container holds. Headers can overstate the length a little; `exact` counts decoded samples."""
    with open_container(opener) as container:
        stream = container.streams.audio[0]
        rate = stream.codec_context.rate
        if exact and not codec_of(stream).startswith("pcm"):
            seconds = sum(frame.samples for frame in container.decode(stream)) / rate
        elif stream.duration:
            seconds = float(stream.duration * stream.time_base)
        elif container.duration:
            seconds = container.duration / 1e6
        else:
            seconds = float(sum(packet.duration or 0 for packet in container.demux(stream)) * stream.time_base)
        return AudioInfo(
            _codec_name(stream), len(container.streams.audio), rate, stream.codec_context.channels, seconds
        )


def verify(opener: Opener) -> AudioInfo:
    """What a container holds, by decoding all of its first stream."""
    with open_container(opener) as container:
        stream = container.streams.audio[0]
        rate = stream.codec_context.rate
        channels = stream.codec_context.channels
        samples = 0
        is_finite = True
        is_quiet = True
        for frame in container.decode(stream):
            samples += frame.samples
            if frame.format.name in ("flt", "dbl") and not np.isfinite(frame_channels(frame)).all():
                is_finite = False
            is_quiet = is_quiet and all(map(is_silent, frame_channels(frame)))
        streams = len(container.streams.audio)
        return AudioInfo(_codec_name(stream), streams, rate, channels, samples / rate, is_finite, is_quiet)


def is_silent(samples: Samples) -> bool:
    return bool(samples.min(initial=0) > -SILENT_PEAK and samples.max(initial=0) < SILENT_PEAK)


def _codec_name(stream: Stream) -> str:
    codec = codec_of(stream)
    return "PCM" if codec.startswith("pcm") else codec.upper()


def frame_channels(frame: Frame) -> Sequence[Samples]:
    """A decoded frame as floats, a channel each. Unlike FFmpeg's resampler, this takes any channel layout."""
    name = frame.format.name
    channels = frame.layout.nb_channels
    if name == "fltp":  # what lossy codecs give, and tens of thousands of times a song
        return [np.frombuffer(plane, np.float32, frame.samples) for plane in frame.planes]
    dtype = SAMPLE_TYPES[name.removesuffix("p")]
    if frame.format.is_planar:
        return [to_float(np.frombuffer(plane, dtype, frame.samples)) for plane in frame.planes]
    return list(to_float(np.frombuffer(frame.planes[0], dtype, frame.samples * channels)).reshape(-1, channels).T)


def to_float(raw: Array) -> Samples:
    """PCM samples of any type as float32."""
    if raw.dtype.kind not in "iu":
        return raw.astype(np.float32, copy=False)
    scale = np.float32(2.0 ** (1 - 8 * raw.dtype.itemsize))
    middle = np.float32(1 if raw.dtype.kind == "u" else 0)
    return raw.astype(np.float32) * scale - middle


def decode_start(opener: Opener, seconds: float) -> tuple[Samples, int]:
    """The first seconds of the first stream, and its sample rate."""
    with open_container(opener) as container:
        stream = container.streams.audio[0]
        blocks = [np.zeros((0, stream.codec_context.channels), np.float32)]
        left = round(seconds * stream.codec_context.rate)
        for frame in container.decode(stream):
            blocks.append(np.stack(frame_channels(frame), axis=1)[:left])
            left -= len(blocks[-1])
            if not left:
                break
        return np.concatenate(blocks), stream.codec_context.rate


def to_int16(samples: Samples) -> NDArray[np.int16]:
    """Floats as 16-bit PCM, clipped at full scale."""
    return np.clip(np.nan_to_num(samples) * 32768, -32768, 32767).round().astype("<i2")


def to_wav(samples: Samples, rate: int) -> bytes:
    """A WAV file that every browser plays."""
    import wave

    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as writer:
        writer.setparams((samples.shape[1], 2, rate, len(samples), "NONE", ""))
        writer.writeframes(to_int16(samples).tobytes())
    return buffer.getvalue()


def to_flac(samples: Samples, rate: int) -> bytes:
    """A FLAC file of 16 bits."""
    import av

    buffer = io.BytesIO()
    channels = samples.shape[1]
    layout = {1: "mono", 2: "stereo"}.get(channels, f"{channels}c")
    with av.open(buffer, "w", format="flac", container_options={"metadata_header_padding": "0"}) as container:
        stream = container.add_stream("flac", rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(to_int16(samples)).reshape(1, -1), "s16", layout)
        frame.rate = rate
        container.mux([*stream.encode(frame), *stream.encode()])
    return buffer.getvalue()
