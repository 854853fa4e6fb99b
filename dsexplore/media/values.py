"""What a stored value is: text, an image, audio, an array or plain bytes. Nothing here unpickles."""

import io
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
from PIL import Image

from dsexplore.base.errors import one_line
from dsexplore.base.limits import MAX_DEPTH, MAX_PIXELS, MAX_VALUE_BYTES, is_too_deep
from dsexplore.base.optional import is_instance
from dsexplore.base.units import format_bytes
from dsexplore.media import audio, images

SHORT_LIST = 8  # up to here, numbers read better than a shape

# Extensions, as WebDataset's decoders read them.
INTEGERS = {"cls", "cls2", "class", "count", "index", "inx", "id"}
TEXTS = {"txt", "text", "transcript"}
PICKLES = {"pth", "pt", "pyd", "pkl", "pickle"}
IMAGES = {"image", "jpg", "jpeg", "png", "ppm", "pgm", "pbm", "webp", "gif", "bmp", "tif", "tiff"}
SOUNDS = {"audio", "wav", "flac", "mp3", "ogg", "opus", "m4a", "sph"}
MEDIA = IMAGES | SOUNDS | {"media"}


@dataclass(frozen=True)
class Unread:
    """Stands for a value that a reader could not read, or that is too large for a preview."""

    reason: str
    failed: bool = True

    @classmethod
    def too_large(cls, size_bytes: int) -> "Unread":
        return cls(f"{format_bytes(size_bytes)}, too large to preview", failed=False)


@dataclass(frozen=True)
class Content:
    """A value, understood. `text` summarises media, and `value` is what a view needs to show it.

    For an image that is an opener or a Pillow image; for audio an opener, or samples with their rate.
    """

    kind: Literal["plain", "text", "json", "image", "audio", "array", "binary", "error"]
    value: Any = None
    text: str = ""

    @property
    def summary(self) -> Any:
        """The value itself where it is text or numbers, else its description."""
        return self.text or self.value


def understand(value: Any, hint: str = "") -> Content:
    """`hint` is a tar member's extension, or "image" or "audio" from a column's feature. This never raises."""
    try:
        return _understand(value, hint)
    except Exception as error:
        return Content("error", text=f"unreadable: {one_line(error)}")


def _understand(value: Any, hint: str) -> Content:
    if isinstance(value, bytes):
        return _from_bytes(bytes(value), hint)
    if isinstance(value, str):
        return Content("text", value)
    if isinstance(value, Unread):
        return (
            Content("error", text=f"unreadable: {value.reason}")
            if value.failed
            else Content("binary", b"", value.reason)
        )
    if isinstance(value, Mapping):
        return _from_mapping(value, hint)
    if isinstance(value, np.void) and value.dtype.names:
        return Content("json", _brief(value))
    value = untensored(value)
    if isinstance(value, Image.Image):
        return Content("image", value, f"image {value.width}×{value.height} {value.mode}")
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return _understand(value[()], hint)
    if isinstance(value, np.ndarray | list | tuple):
        return _from_sequence(value)
    return Content("plain", value)


def untensored(value: Any) -> Any:
    """A torch tensor as an array, and any other value as it is."""
    if not is_instance(value, "torch", "Tensor"):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()


def _from_bytes(data: bytes, hint: str) -> Content:
    stem, _, extension = hint.rpartition(".")
    size = format_bytes(len(data))
    if extension == "gz" and stem.rpartition(".")[2] != "gz":
        inflater = zlib.decompressobj(wbits=31)
        inflated = inflater.decompress(data, MAX_VALUE_BYTES)
        if not inflater.eof and len(inflated) < MAX_VALUE_BYTES:
            raise ValueError("the gzip data is cut short")
        return _from_bytes(inflated, stem) if inflater.eof else Content("binary", data, f"gzip, {size}")
    if extension in INTEGERS and data.strip().lstrip(b"-").isdigit():
        return Content("plain", int(data))
    if extension in TEXTS:
        return Content("text", data.decode("utf-8-sig"))
    if extension in ("json", "jsn"):
        value = json.loads(data)
        if is_too_deep(value):
            raise ValueError(f"it is nested over the limit of {MAX_DEPTH} levels")
        return Content("json", value)
    if extension in PICKLES:
        return Content("binary", data, f"pickle, {size}, not loaded")
    if data.startswith(b"\x93NUMPY"):
        return _understand(np.load(io.BytesIO(data), allow_pickle=False), "")
    if media := _from_media(partial(io.BytesIO, data), data[:1024], len(data), extension):
        return media
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    printable = "".join(text[:1000].split()).isprintable()
    return Content("text", text) if printable else Content("binary", data, f"binary, {size}")


def _from_media(opener: audio.Opener, head: bytes, size_bytes: int, hint: str) -> Content | None:
    size = format_bytes(size_bytes)
    try:
        if images.looks_like_image(head):
            return Content("image", opener, f"{images.describe(opener)}, {size}")
        if audio.looks_like_audio(head) or hint in SOUNDS:
            return Content("audio", opener, f"{audio.probe(opener)}, {size}")
    except Image.DecompressionBombError:  # Pillow's own limit, which is above ours
        return Content("error", text=f"unreadable: an image over the limit of {MAX_PIXELS:,} pixels, {size}")
    except audio.NoAudioError:
        return Content("binary", head, f"video with no sound, {size}")
    except Exception:
        if hint not in MEDIA:  # random bytes can start like media
            return None
    if hint in MEDIA:
        return Content("error", text=f"unreadable: {size} that cannot be decoded as {hint}")
    return None


def _from_mapping(value: Mapping[Any, Any], hint: str) -> Content:
    if set(value) == {"bytes", "path"}:  # how `datasets` stores images, audio and video
        if value["bytes"] is not None:
            return _understand(value["bytes"], hint)
        path = value["path"]
        if path is None:
            return Content("plain")
        # Only a local file: data must not make us fetch a URL or run a command.
        if not isinstance(path, audio.Link) and not os.path.isfile(path):
            return Content("error", text=f"unreadable: {path} is not a file on this machine")
        opener = path.opener if isinstance(path, audio.Link) else cast(audio.Opener, partial(open, path, "rb"))
        with opener() as stream:
            head = stream.read(1024)
            size = stream.seek(0, os.SEEK_END)
        return _from_media(opener, head, size, hint) or Content("text", path)
    if value.get("array") is not None and value.get("sampling_rate"):
        samples = channels_last(untensored(value["array"]))
        rate = int(value["sampling_rate"])
        info = audio.AudioInfo("samples", 1, rate, samples.shape[1], len(samples) / rate)
        return Content("audio", (samples, rate), str(info))
    return Content("json", _brief(value))


def channels_last(values: Any) -> audio.Samples:
    """Samples as (samples, channels), from either order: the longer axis is time."""
    array = np.asarray(values)
    if array.dtype == np.int64:  # a list of Python integers, whose own width is lost
        array = array.astype("i2" if np.abs(array).max(initial=0) <= 2**15 else "i4")
    array = array[:, None] if array.ndim == 1 else array.T if array.shape[0] < array.shape[1] else array
    return audio.to_float(array)


def _from_sequence(value: Any) -> Content:
    array = value
    if not isinstance(value, np.ndarray):
        try:
            # Only where it starts with a number: NumPy would pad every string to the longest.
            array = np.asarray(value) if starts_with_number(value) else None
        except ValueError:  # ragged
            array = None
    if array is None or array.dtype.kind not in "biufc" or (array.ndim == 1 and len(array) <= SHORT_LIST):
        return Content("json", _brief(value))
    return Content("array", array, f"{array.dtype.name} {array.shape}")


def starts_with_number(value: Any) -> bool:
    """Whether nested lists may be an array."""
    while isinstance(value, list | tuple | np.ndarray) and len(value):
        value = value[0]
    return isinstance(value, int | float | complex | np.number)


def _brief(value: Any) -> Any:
    """Nested values as plain ones, with the media and large arrays inside them summarised."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: _brief(value[name]) for name in value.dtype.names}
    if isinstance(value, Mapping) and set(value) != {"bytes", "path"}:
        return {key: _brief(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and value.size > 1000:
        return f"{value.dtype.name} {value.shape}"
    if isinstance(value, np.ndarray | Sequence) and not isinstance(value, str | bytes) and getattr(value, "ndim", True):
        return [_brief(item) for item in value]
    if isinstance(value, np.floating):
        return float(str(value))  # 0.1 stays 0.1, where a cast from float32 gives 0.10000000149
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else understand(value).summary
