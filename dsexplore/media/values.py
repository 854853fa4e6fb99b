"""What a stored value is: text, an image, audio, an array or plain bytes. Nothing here unpickles.

`describe` alone decides that. `understand` words its answer for a view, and data/measurements.py measures it.
"""

import io
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, UnidentifiedImageError

from dsexplore.base.aliases import Value
from dsexplore.base.blame import is_own_failure
from dsexplore.base.errors import DamagedFileError, StorageError, one_line
from dsexplore.base.extensions import INTEGERS, JSONS, MEDIA, PICKLES, SOUNDS, TEXTS
from dsexplore.base.limits import MAX_DEPTH, MAX_PIXELS, MAX_VALUE_BYTES, is_too_deep
from dsexplore.base.optional import is_instance
from dsexplore.base.units import format_bytes
from dsexplore.media import audio, images
from dsexplore.media.arrays import NUMERIC, Array
from dsexplore.media.encoded import Encoded

SHORT_LIST = 8  # up to here, numbers read better than a shape
INLINE_NUMBERS = 1000  # a larger array inside an object is told by its shape

# What each kind has for its `value`.
Kind = Literal[
    "plain",  # None, a number, a date or any other object
    "text",  # a string
    "json",  # plain values, parsed from a tar member or taken out of NumPy's records and objects
    "list",  # a list or a tuple that is no array
    "object",  # a mapping
    "array",  # the numbers as they came, which `array` has as an array
    "image",  # an opener, or a Pillow image
    "audio",  # an opener, or samples with their rate
    "video",  # the first bytes of one that has no sound
    "binary",  # the bytes
    "file",  # the path of a file that is no media
    "missing",  # the path of a file that is not there
    "unread",  # nothing, as it is too large
    "unreadable",  # nothing
]


@dataclass(frozen=True)
class Unread:
    """Stands for a value that a reader could not read, or that is too large for a preview."""

    reason: str
    failed: bool = True

    @classmethod
    def too_large(cls, size_bytes: int) -> "Unread":
        return cls(f"{format_bytes(size_bytes)}, too large to preview", failed=False)


@dataclass(slots=True)  # and not frozen, which is slower to make: a deep check makes one for each value
class Description:
    """What a value is."""

    kind: Kind
    value: Value = None
    array: Array | None = None
    header: images.ImageInfo | audio.AudioInfo | None = None
    encoded: Encoded | None = None  # what was taken for media
    stored_bytes: int | None = None  # of bytes or a file
    remark: str = ""  # what sort of binary it is, or why it was not read
    doubt: str = ""  # why bytes that start like media are none
    pixels: Image.Image | None = None  # of an image that was decoded, as `images.verify` gives them
    whole: Value = None  # NumPy's record or objects, where `value` only tells of the media and large arrays in them


def describe(value: Value, hint: str = "", decode: bool = False) -> Description:
    """`hint` is a tar member's extension, or "image" or "audio" from a column's feature.

    Without `decode`, media are told from their headers. A value of an odd make, or a failing storage, may raise.
    """
    if isinstance(value, bytes):
        return _of_stored_bytes(bytes(value), hint, decode)
    if isinstance(value, str):
        return Description("text", value)
    if isinstance(value, list | tuple):
        return _of_list(value)
    if isinstance(value, np.ndarray):
        return _of_array(value) if value.ndim else describe(value[()], hint, decode)
    if isinstance(value, Mapping):
        return _of_mapping(value, hint, decode)
    if is_instance(value, "torch", "Tensor"):
        return describe(untensored(value), hint, decode)
    return _of_other(value)


def is_stored_media(value: object) -> bool:
    """Whether it is `{"bytes", "path"}`, as `datasets` stores images, audio and video, and no file's name and size."""
    if not (isinstance(value, Mapping) and len(value) == 2 and "bytes" in value and "path" in value):
        return False
    return isinstance(value["bytes"], bytes | bytearray | memoryview | Unread | None)


def untensored(value: Value) -> Value:
    """A torch tensor as an array, and any other value as it is."""
    if not is_instance(value, "torch", "Tensor"):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()


def channels_last(values: ArrayLike) -> audio.Samples:
    """Samples as (samples, channels), from either order: the longer axis is time."""
    array = np.asarray(values)
    if array.dtype == np.int64:  # a list of Python integers, whose own width is lost
        array = array.astype("i2" if np.abs(array).max(initial=0) <= 2**15 else "i4")
    if array.ndim == 1:
        array = array[:, None]
    elif array.shape[0] < array.shape[1]:
        array = array.T
    return audio.to_float(array)


def _of_other(value: object) -> Description:
    if isinstance(value, Unread):
        return Description("unreadable" if value.failed else "unread", remark=value.reason)
    if isinstance(value, np.void) and value.dtype.names:
        return Description("json", _brief(value), whole=value)
    if isinstance(value, Image.Image):
        return Description("image", value, header=images.ImageInfo("image", value.width, value.height, value.mode))
    return Description("plain", value)


def _of_array(array: Array) -> Description:
    if array.dtype.kind in NUMERIC:
        return Description("array", array, array)
    return Description("json", _brief(array), whole=array)


def _of_list(items: Sequence[Value]) -> Description:
    if _starts_with_number(items):  # NumPy would pad every string to the longest
        try:
            array = np.asarray(items)
        except ValueError:  # ragged
            return Description("list", items)
        if array.dtype.kind in NUMERIC:
            return Description("array", items, array)
    return Description("list", items)


def _starts_with_number(value: Value) -> bool:
    while isinstance(value, list | tuple | np.ndarray) and len(value):
        value = value[0]
    return isinstance(value, int | float | complex | np.number)


def _of_mapping(value: Mapping[object, Value], hint: str, decode: bool) -> Description:
    if is_stored_media(value):
        if value["bytes"] is None and value["path"] is not None:
            return _of_file(os.fspath(value["path"]), hint, decode)
        return describe(value["bytes"], hint, decode)
    if value.get("array") is not None and value.get("sampling_rate"):
        samples = channels_last(untensored(value["array"]))
        rate = int(value["sampling_rate"])
        header = audio.AudioInfo("samples", 1, rate, samples.shape[1], len(samples) / rate)
        return Description("audio", (samples, rate), header=header)
    return Description("object", value)


def _of_file(path: str, hint: str, decode: bool) -> Description:
    # Only a local file, or one that the user has opened: data must not make us fetch a URL or run a command.
    if not isinstance(path, audio.Link) and not os.path.isfile(path):
        return Description("missing", path, remark=f"{path} is not a file on this machine")
    try:
        encoded = Encoded.of_file(path, hint, whole_image=decode)
    except StorageError:
        raise
    except (FileNotFoundError, DamagedFileError) as error:
        return Description("missing", path, remark=one_line(error))
    found = _of_media(encoded, decode)
    if found.kind == "binary":
        found.kind = "file"
        found.value = path
    found.stored_bytes = encoded.size_bytes
    return found


def _of_stored_bytes(data: bytes, hint: str, decode: bool) -> Description:
    try:
        found = _of_bytes(data, hint, decode)
    except Exception as error:
        if is_own_failure(error):
            raise
        found = Description("unreadable", remark=one_line(error))
    found.stored_bytes = len(data)
    return found


def _of_bytes(data: bytes, hint: str, decode: bool) -> Description:
    stem, _, extension = hint.rpartition(".")
    if extension == "gz" and stem.rpartition(".")[2] != "gz":
        return _of_gzip(data, stem, decode)
    if extension in INTEGERS and data.strip().removeprefix(b"-").isdigit():
        return Description("plain", int(data))
    if extension in TEXTS:
        return Description("text", data.decode("utf-8-sig"))
    if extension in JSONS:
        return _of_json(data)
    if extension in PICKLES:
        return Description("binary", data, remark=f"pickle, {format_bytes(len(data))}, not loaded")
    must_be_media = decode and extension in MEDIA  # as training will hand it to that decoder
    if data.startswith(b"\x93NUMPY") and not must_be_media:
        return describe(np.load(io.BytesIO(data), allow_pickle=False))
    found = _of_media(Encoded.of_bytes(data, extension), decode)
    if found.kind == "binary":
        text = _printable(data)
        found.kind = "binary" if text is None else "text"
        found.value = data if text is None else text
    return found


def _of_gzip(data: bytes, inner_hint: str, decode: bool) -> Description:
    inflater = zlib.decompressobj(wbits=31)
    inflated = inflater.decompress(data, MAX_VALUE_BYTES)
    if inflater.eof:
        return _of_bytes(inflated, inner_hint, decode)
    if len(inflated) < MAX_VALUE_BYTES:
        return Description("unreadable", remark="the gzip data is cut short")
    return Description("binary", data, remark=f"gzip, {format_bytes(len(data))}")


def _of_json(data: bytes) -> Description:
    value = json.loads(data)
    if is_too_deep(value):
        return Description("unreadable", remark=f"it is nested over the limit of {MAX_DEPTH} levels")
    return Description("json", value)


def _printable(data: bytes) -> str | None:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return text if "".join(text[:1000].split()).isprintable() else None


def _of_media(encoded: Encoded, decode: bool) -> Description:
    """What is no media, and was not promised to be, is "binary"."""
    try:
        return _read_media(encoded, decode)
    except Image.DecompressionBombError:  # Pillow's own limit, which is above ours
        cause = f"an image over the limit of {MAX_PIXELS:,} pixels, {format_bytes(encoded.size_bytes)}"
        return Description("unreadable", remark=cause)
    except audio.NoAudioError:
        return Description("video", encoded.head, encoded=encoded)
    except StorageError:
        raise
    except Exception as error:
        if is_own_failure(error):
            raise
        cause = "its header is broken" if isinstance(error, UnidentifiedImageError) else one_line(error)
    # Random bytes can start like media, but they have no sound header.
    is_media = encoded.hint in MEDIA or (decode and _of_media(encoded, decode=False).header is not None)
    if is_media:
        return Description("unreadable", encoded=encoded, remark=cause)
    return Description("binary", encoded=encoded, doubt=cause)


def _read_media(encoded: Encoded, decode: bool) -> Description:
    opener, head, _, hint = encoded
    if images.looks_like_image(head):
        with opener() as stream:
            image, pixels, damage = images.verify(stream.read()) if decode else (images.probe(stream), None, "")
        if damage:
            return Description("unreadable", encoded=encoded, remark=damage)
        return Description("image", opener, header=image, encoded=encoded, pixels=pixels)
    if audio.looks_like_audio(head) or (head and (hint in SOUNDS or hint == "media")):
        sound = audio.verify(opener) if decode else audio.probe(opener)
        return Description("audio", opener, header=sound, encoded=encoded)
    if hint in MEDIA:
        cause = f"it is no image: it starts with {head[:16]!r}" if head else "it has no bytes"
        return Description("unreadable", encoded=encoded, remark=cause)
    return Description("binary")


@dataclass(frozen=True)
class Content:
    """A description as a view shows it. `text` summarises media, and `value` is what it takes to show them."""

    kind: Literal["plain", "text", "json", "image", "audio", "array", "binary", "error"]
    value: Value = None
    text: str = ""

    @property
    def summary(self) -> Value:
        """The value itself where it is text or numbers, else its description."""
        return self.text or self.value


def understand(value: Value, hint: str = "", inline_numbers: int = INLINE_NUMBERS) -> Content:
    """`describe` in words. This never raises."""
    try:
        return _worded(describe(value, hint), inline_numbers)
    except Exception as error:
        return Content("error", text=f"unreadable: {one_line(error)}")


def _worded(found: Description, inline_numbers: int) -> Content:
    if found.array is not None and (found.array.ndim > 1 or len(found.array) > SHORT_LIST):
        return Content("array", found.array, f"{found.array.dtype.name} {found.array.shape}")
    match found.kind:
        case "plain" | "text" | "json":
            return Content(found.kind, found.value)
        case "list" | "object" | "array":
            return Content("json", _brief(found.value, inline_numbers))
        case "file":
            return Content("text", found.value)
        case "image" | "audio":
            size = f", {format_bytes(found.encoded.size_bytes)}" if found.encoded else ""
            return Content(found.kind, found.value, f"{found.header}{size}")
        case "video" | "binary" | "unread":
            return Content("binary", found.value or b"", _binary_text(found))
        case "missing" | "unreadable":
            return Content("error", text=f"unreadable: {_failure_text(found)}")


def _binary_text(found: Description) -> str:
    if found.kind == "video" and found.encoded:
        return f"video with no sound, {format_bytes(found.encoded.size_bytes)}"
    return found.remark or f"binary, {format_bytes(len(found.value))}"


def _failure_text(found: Description) -> str:
    if found.encoded:
        return f"{format_bytes(found.encoded.size_bytes)} that cannot be decoded as {found.encoded.hint}"
    return found.remark


def _brief(value: Value, inline_numbers: int = INLINE_NUMBERS) -> Value:
    """Nested values as plain ones, with the media and large arrays inside them summarised."""
    if isinstance(value, np.floating):
        return float(str(value))  # 0.1 stays 0.1, where a cast from float32 gives 0.10000000149
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, np.void) and value.dtype.names:
        return {name: _brief(value[name], inline_numbers) for name in value.dtype.names}
    if isinstance(value, Mapping) and not is_stored_media(value):
        return {key: _brief(item, inline_numbers) for key, item in value.items()}
    return _brief_items(value, inline_numbers) if _has_items(value) else understand(value).summary


def _has_items(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, bytes)


def _brief_items(items: Array | Sequence[Value], inline_numbers: int) -> str | list[Value]:
    if isinstance(items, np.ndarray) and items.dtype.kind in NUMERIC and items.size > inline_numbers:
        return f"{items.dtype.name} {items.shape}"
    return [_brief(item, inline_numbers) for item in items]
