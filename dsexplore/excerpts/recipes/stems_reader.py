import os as _os
from pathlib import Path as _Path
from typing import Any as _Any

import av as _av
import numpy as _np
import soundfile as _soundfile

# The order of a song's files. Others follow, by name.
_STEM_ORDER = ["mixture", "drums", "bass", "other", "vocals"]
_STEM_SUFFIXES = ".aac .aif .aiff .flac .m4a .mkv .mp3 .mp4 .ogg .opus .sph .wav .webm"
# Switches.
_DECODES = True


def _stem_listed(folder: _Path, suffixes: str = _STEM_SUFFIXES) -> list[_Path]:
    names = [name for name in sorted(_os.listdir(folder)) if not name.startswith(".")]
    return [folder / name for name in names if name.lower().endswith(tuple(suffixes.split()))]


def _stem_files(folder: _Path, order: list[str] = _STEM_ORDER) -> list[_Path]:
    files = _stem_listed(folder)
    if len(files) == 1 and (folder / "stems").is_dir():  # a mixture above its stems
        files += _stem_listed(folder / "stems")
    return sorted(files, key=lambda file: order.index(file.stem.lower()) if file.stem.lower() in order else len(order))


def _stem_read(path: _Path, start: float, seconds: float | None) -> tuple[_Any, int]:
    """Samples and their rate, from WAV or FLAC."""
    with _soundfile.SoundFile(path) as file:
        file.seek(min(round(start * file.samplerate), file.frames))
        count = -1 if seconds is None else round(seconds * file.samplerate)
        is_short = file.subtype == "PCM_16"  # which NumPy converts several times as fast
        samples = file.read(count, "int16" if is_short else "float32", always_2d=True)
        if is_short:
            samples = samples * _np.float32(2**-15)
        if file.comment.startswith("scaled down by "):  # by `convert`, so that nothing is clipped
            samples *= float(file.comment.split()[-1])
        return samples, file.samplerate


def _stem_samples(frame: _Any) -> _Any:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    return values.astype("float32") / 2 ** (8 * values.itemsize - 1) if values.dtype.kind == "i" else values


def _stem_decode(path: _Path, start: float, seconds: float | None) -> list[tuple[_Any, int]]:
    """The samples and the rate of each stream, in one pass."""
    lenient = {"metadata_errors": "replace"} if int(_av.__version__.split(".")[0]) < 19 else {}
    with _av.open(_os.path.abspath(path), **lenient) as container:
        streams = container.streams.audio
        lead = streams[0]
        # Lossy frames draw on those before them. Only stem files and MP3 then give the samples of a whole decoding.
        run_up = 2.0 if container.format.name == "mp3" else max(0.1, 2048 / lead.codec_context.rate)
        can_seek = container.format.name == "mp3" or (len(streams) > 1 and "mp4" in container.format.name)
        has_sought = can_seek and start > run_up + 0.5
        if has_sought:
            container.seek((lead.start_time or 0) + int((start - run_up) / lead.time_base), stream=lead)
        buffers = {stream.index: _av.AudioFifo() for stream in streams}
        spans: dict[int, tuple[int, float]] = {}  # of the excerpt, in each buffer
        pending = set(buffers)
        for packet in container.demux(streams):
            stream = packet.stream
            for frame in packet.decode() if stream.index in pending else ():
                if stream.index not in spans:
                    at = (frame.pts - (stream.start_time or 0)) * stream.time_base if has_sought else 0
                    skip = round(start * frame.rate) - round(at * frame.rate)
                    spans[stream.index] = skip, _np.inf if seconds is None else skip + round(seconds * frame.rate)
                frame.pts = None
                buffers[stream.index].write(frame)
                if buffers[stream.index].samples >= spans[stream.index][1]:
                    pending.discard(stream.index)
            if not pending:
                break
        tracks = []
        for stream in streams:
            if (whole := buffers.pop(stream.index).read()) is None:  # it ends before `start`
                decoder = stream.codec_context
                tracks.append((_np.zeros((0, decoder.channels), "float32"), decoder.rate))
                continue
            skip, stop = spans[stream.index]
            tracks.append((_stem_samples(whole)[skip : min(stop, whole.samples)], whole.rate))
        return tracks


def _stem_tracks(file: _Path, start: float, seconds: float | None) -> list[tuple[_Any, int]]:
    if _DECODES:
        is_plain = file.suffix.lower() in (".wav", ".flac", ".aif", ".aiff")
        return [_stem_read(file, start, seconds)] if is_plain else _stem_decode(file, start, seconds)
    return [_stem_read(file, start, seconds)]


def _stem_resampled(files: list[_Path], start: float, seconds: float | None, rate: int) -> list[tuple[_Any, int]]:
    """Slow, as it reads them whole. It is only for a song whose stems differ in their rates."""
    from scipy.signal import resample_poly

    first = round(start * rate)
    window = slice(first, None if seconds is None else first + round(seconds * rate))
    tracks = (track for file in files for track in _stem_tracks(file, 0, None))
    return [(resample_poly(samples, rate, own, axis=0)[window], rate) for samples, own in tracks]


def _stem_song(path: _Path, start: float, seconds: float | None) -> tuple[_Any, int]:
    """Short stems end in silence, and mono is copied to every channel."""
    files = _stem_files(path) if path.is_dir() else [path]
    if not files:
        raise FileNotFoundError(f"{path} has no stems directly in it. Give the path of one song.")
    tracks = [track for file in files for track in _stem_tracks(file, start, seconds)]
    rate = max(own for _, own in tracks)
    if any(own != rate for _, own in tracks):
        tracks = _stem_resampled(files, start, seconds, rate)
    length, channels = _np.max([samples.shape for samples, _ in tracks], axis=0)
    song = _np.zeros((len(tracks), length, channels), "float32")
    for stem, (samples, _) in zip(song, tracks, strict=True):
        width = channels if samples.shape[1] == 1 else samples.shape[1]
        stem[: len(samples), :width] = samples
    return song, rate


def read_excerpt(path: str | _os.PathLike[str], start: float = 0, seconds: float | None = None) -> _Any:
    """float32 of (stems, samples, channels), from a stem file or a song's folder. It ends where the song does."""
    if start < 0 or (seconds or 0) < 0:
        raise ValueError(f"start={start} and seconds={seconds} cannot work. Give seconds from 0 up.")
    return _stem_song(_Path(path), float(start), seconds)[0]
