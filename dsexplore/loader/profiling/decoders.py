"""The calls that decode pictures and sound, and whether a loader is likely to make any."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import NamedTuple

from dsexplore.base.aliases import Loader, Value
from dsexplore.base.extensions import MEDIA
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.profiling.places import module_of
from dsexplore.loader.profiling.shapes import Pictures, is_array, leaves, pictures
from dsexplore.loader.profiling.stacks import own_object
from dsexplore.loader.structure import sent_to_workers, torch_loader
from dsexplore.measure.reach import walk

LEAST_SAMPLE_SECONDS = 0.001  # of CPU time: a picture of 500×375 takes about this long, so below it little is wasted
LEAST_BATCH_SECONDS = 0.005  # any training step hides less, and handing a batch over can take as much
PICTURE_DECODERS = {
    *(("torchvision", f"decode_{name}") for name in ("image", "jpeg", "png", "webp")),
    ("dsexplore", "_opencv_decoder"),
}
SOUND_DECODERS = {
    ("soundfile", "read"),
    ("librosa", "load"),
    ("torchaudio", "load"),
    ("torchcodec", "get_samples_played_in_range"),
}
PILLOW_DECODER = ("PIL", "load")
DECODERS = {*PICTURE_DECODERS, *SOUND_DECODERS, PILLOW_DECODER}
DECODER_NAMES = {name for _, name in DECODERS}
LIBRARIES = {"PIL", "cv2", "imageio", "skimage", "torchvision", "soundfile", "librosa", "torchaudio", "torchcodec"}
READING_NAMES = {"open", "read", "load", "imread", "imdecode", "read_image", "decode_image", "AudioDecoder"}


class Picture(NamedTuple):
    """One that was decoded. `jpeg` is its path or its bytes, if Pillow decoded it from that format."""

    size: Pictures
    jpeg: str | bytes | None = None


class Clip(NamedTuple):
    """Sound that was decoded. `path` is known if soundfile did it."""

    seconds: float
    values: int
    path: str | None = None


def _call(frame: FrameType) -> tuple[str, str]:
    return module_of(frame).partition(".")[0], frame.f_code.co_name


def is_decoder(frame: FrameType) -> bool:
    if frame.f_code.co_name not in DECODER_NAMES:
        return False
    return _call(frame) in DECODERS and module_of(frame) != "PIL.Image"  # whose `load` is for one that is decoded


@contextmanager
def opencv_shown() -> Iterator[None]:
    """In a run: give OpenCV's decoders a frame, as C functions have none."""

    def shown(decode: Callable[..., Value]) -> Callable[..., Value]:
        def _opencv_decoder(*arguments: object, **options: object) -> Value:
            return decode(*arguments, **options)

        return _opencv_decoder

    opencv = vars(sys.modules["cv2"]) if "cv2" in sys.modules else {}
    originals: dict[str, Value] = {name: opencv[name] for name in ("imread", "imdecode") if name in opencv}
    opencv.update({name: shown(decode) for name, decode in originals.items()})
    try:
        yield
    finally:
        opencv.update(originals)


def undecoded(frame: FrameType) -> Value | None:
    """The picture that Pillow is about to decode in this frame."""
    image = own_object(frame) if _call(frame) == PILLOW_DECODER else None
    return image if getattr(image, "tile", None) else None


def pillow_picture(image: Value) -> Picture:
    source = image.fp.getvalue() if isinstance(image.fp, io.BytesIO) else getattr(image.fp, "name", None)
    is_jpeg = image.format in ("JPEG", "MPO") and isinstance(source, str | bytes)
    return Picture(Pictures(*image.size), source if is_jpeg else None)


def decoded(frame: FrameType, result: Value) -> Picture | Clip | None:
    """What a decoder other than Pillow's has returned."""
    call = _call(frame)
    if call in PICTURE_DECODERS:
        size = pictures(result) if is_array(result) else None
        return Picture(size) if size else None
    if call[0] == "soundfile" and is_array(result):  # the method, which the function and librosa call
        file = own_object(frame)
        path = os.fspath(file.name) if isinstance(file.name, str | os.PathLike) else None
        return Clip(len(result) / file.samplerate, result.size, path)
    if call[0] == "torchcodec" and result is not None:
        return Clip(result.data.shape[-1] / result.sample_rate, math.prod(result.data.shape))
    if call[0] == "torchaudio" and (sound := next(leaves(result), None)) is not None:
        return Clip(max(sound.shape) / result[1], math.prod(sound.shape))
    return None


def spends_time_on_media(loader: Loader, usage: Usage) -> bool:
    """Whether a sample is costly, and the loader holds names of media files or code that reads them.

    It runs nothing, and takes milliseconds.
    """
    inner = torch_loader(loader)
    if inner is None:
        return False
    cpu_seconds = usage.worker_cpu_seconds if inner.num_workers else usage.wait_cpu_seconds
    size = inner.batch_size or getattr(inner.batch_sampler, "batch_size", None) or 1
    if cpu_seconds < max(LEAST_BATCH_SECONDS, LEAST_SAMPLE_SECONDS * size):
        return False
    return any(_hints_at_media(value) for _, value in walk(sent_to_workers(loader)))


def _hints_at_media(value: Value) -> bool:
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if isinstance(value, FunctionType):
        return is_user_file(value.__code__.co_filename) and _reads_media(value)
    if isinstance(value, list | tuple):
        return any(map(_is_media_name, value[:2]))
    return is_instance(value, "datasets", "Image", "Audio") and value.decode


def _is_media_name(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and str(value).rpartition(".")[2].lower() in MEDIA


def _reads_media(function: FunctionType) -> bool:
    code = function.__code__
    codes = [code, *(each for each in code.co_consts if isinstance(each, CodeType))]
    names = {name for each in codes for name in each.co_names}
    modules = set(names)  # it may import them itself
    for value in map(function.__globals__.get, names):
        if isinstance(value, ModuleType | FunctionType | type):
            modules.add(value.__name__ if isinstance(value, ModuleType) else value.__module__ or "")
    return bool(names & READING_NAMES) and any(module.partition(".")[0] in LIBRARIES for module in modules)
