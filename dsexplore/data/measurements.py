"""What can be said of one value: its kind, size and shape, and with `decode` whether it is sound."""

import io
import math
import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import UnidentifiedImageError

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, StorageError, one_line
from dsexplore.base.optional import is_instance
from dsexplore.media import audio, images
from dsexplore.media.values import (
    IMAGES,
    MEDIA,
    PICKLES,
    SOUNDS,
    TEXTS,
    Content,
    Unread,
    starts_with_number,
    understand,
    untensored,
)
from dsexplore.storage.files import HEAD_BYTES

NUMBERS = (int, float, np.integer, np.floating)


@dataclass(slots=True)
class Facts:
    """`value` is that of a number or a text, `length` its characters, seconds or items, and `traits` what should agree
    down a column. `fault` is a finding's code with its cause, and `doubt` why bytes that start like media are none.
    """

    kind: str  # null, boolean, number, text, image, audio, array, list, object, binary, other or unreadable
    size_bytes: int = 0
    value: Any = None
    length: float | None = None
    traits: dict[str, Hashable] = field(default_factory=dict)
    fault: tuple[str, str] | None = None
    doubt: str = ""


def facts_of(value: Any, hint: str = "", decode: bool = False) -> Facts:
    """Without `decode`, media are told from their headers. Only a failure of the storage raises."""
    try:
        return _facts(value, hint, decode)
    except StorageError:
        raise
    except Exception as error:
        return _undecodable(one_line(error))


def _undecodable(cause: str) -> Facts:
    return Facts(codes.UNREADABLE, fault=(codes.UNDECODABLE, f"cannot be decoded ({cause})"))


def _facts(value: Any, hint: str, decode: bool) -> Facts:
    if value is None:
        return Facts("null")
    if isinstance(value, str):
        fault = None if value and not value.isspace() else (codes.EMPTY_VALUE, "is empty")
        size = len(value) if value.isascii() else len(value.encode(errors="replace"))
        return Facts("text", size, value, len(value), fault=fault)
    if isinstance(value, bool | np.bool_):
        return Facts("boolean", 1, bool(value))
    if isinstance(value, NUMBERS):
        is_finite = isinstance(value, int) or math.isfinite(value)
        fault = None if is_finite else (codes.NON_FINITE, "is NaN" if math.isnan(value) else "is infinite")
        return Facts("number", getattr(value, "nbytes", 8), value, fault=fault)
    if isinstance(value, bytes):
        return _of_bytes(value, hint, decode)
    if isinstance(value, Mapping) and len(value) == 2 and "bytes" in value and "path" in value:
        stored = value["bytes"] is not None or value["path"] is None
        return _facts(value["bytes"], hint, decode) if stored else _of_file(value["path"], hint, decode)
    if isinstance(value, Mapping) and not value.get("sampling_rate"):
        return _of_parts("object", value, decode)
    if isinstance(value, list | tuple):
        return _of_list(value, decode)
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biufc":
        return _of_array(value)
    if isinstance(value, Unread):
        return _undecodable(value.reason) if value.failed else Facts("other")
    if is_instance(value, "torch", "Tensor"):
        return _facts(untensored(value)[()], hint, decode)
    return _of_content(understand(value, hint), decode)


def _of_content(content: Content, decode: bool) -> Facts:
    if content.kind == "error":
        return _undecodable(content.text.removeprefix("unreadable: "))
    if content.kind == "image" and callable(content.value):
        return _of_image(content.value, decode)
    if content.kind == "audio" and callable(content.value):
        return _of_audio(content.value, decode)
    if content.kind == "image":
        image = content.value
        if decode:
            image.load()
        traits = {"size": f"{image.width}×{image.height}", "mode": image.mode}
        return Facts("image", image.width * image.height * len(image.getbands()), traits=dict(traits.items()))
    if content.kind == "audio":
        samples, rate = content.value
        return _sound(len(samples) / rate, rate, samples.shape[1], _of_array(samples).fault, samples.nbytes)
    if content.kind == "binary":
        return Facts("binary", len(content.value))
    is_plain = isinstance(content.value, (*NUMBERS, str, list, dict, np.ndarray, np.bool_)) or content.value is None
    if isinstance(content.value, dict):
        return _of_parts("object", content.value, decode)
    return _facts(content.value, "", decode) if is_plain else Facts("other", 8, content.value)


def _of_array(array: Any) -> Facts:
    fault = None
    if array.dtype.kind in "fc" and not (finite := np.isfinite(array)).all():
        fault = (
            codes.NON_FINITE,
            f"has {array.size - np.count_nonzero(finite):,} of {array.size:,} values NaN or infinite",
        )
    return Facts("array", array.nbytes, None, len(array), {"shape": array.shape}, fault)


def _of_list(items: list[Any] | tuple[Any, ...], decode: bool) -> Facts:
    if not items or starts_with_number(items):
        try:
            if (array := np.asarray(items)).dtype.kind in "biufc":
                return _of_array(array) if items else Facts("list", length=0, traits={"shape": (0,)})
        except ValueError:  # ragged
            pass
    if all(isinstance(item, str) for item in items):
        return Facts("list", sum(map(len, items)), length=len(items))
    return _of_parts("list", dict(enumerate(items)), decode)


def _of_parts(kind: str, parts: Mapping[Any, Any], decode: bool) -> Facts:
    """An empty text inside is no fault: it is more often a field that does not apply."""
    whole = Facts(kind, length=len(parts) if kind == "list" else None)
    for name, part in parts.items():
        found = facts_of(part, "", decode)
        whole.size_bytes += found.size_bytes
        if found.fault and found.kind != "text" and not whole.fault:
            whole.fault = found.fault[0], f"has a part {name!r} that {found.fault[1]}"
    return whole


def _of_file(path: str, hint: str, decode: bool) -> Facts:
    if "://" in path and not isinstance(path, audio.Link):  # data must not make us fetch a URL
        return Facts("other", len(path), path)
    opener: Any = path.opener if isinstance(path, audio.Link) else partial(open, path, "rb")
    try:
        if not isinstance(path, audio.Link) and not os.path.isfile(path):
            raise FileNotFoundError
        with opener() as stream:
            head = stream.read(HEAD_BYTES)
            if decode and images.looks_like_image(head):
                data = head + stream.read()
                opener, size = partial(io.BytesIO, data), len(data)
            else:
                size = stream.seek(0, os.SEEK_END)
    except (FileNotFoundError, DamagedFileError) as error:
        if isinstance(error, StorageError):
            raise
        return Facts(codes.UNREADABLE, fault=(codes.MISSING_FILE, f"names {path}, which does not exist"))
    found = _of_media(opener, head, hint, decode) or Facts("binary")
    found.size_bytes = size
    return found


def _of_bytes(data: bytes, hint: str, decode: bool) -> Facts:
    extension = hint.rpartition(".")[2]
    found = None
    if extension not in TEXTS and extension not in PICKLES:
        found = _of_media(partial(io.BytesIO, data), data[:HEAD_BYTES], extension, decode)
    if found is None or found.doubt:
        doubt = found.doubt if found else ""
        found = _of_content(understand(data, hint), decode)
        # Bytes that no extension calls text may be empty for a reason of their own.
        found.doubt, found.fault = doubt, found.fault if data or hint else None
    found.size_bytes = len(data)
    return found


def _of_media(opener: audio.Opener, head: bytes, hint: str, decode: bool) -> Facts | None:
    is_image = images.looks_like_image(head)
    try:
        if is_image:
            return _of_image(opener, decode)
        if audio.looks_like_audio(head) or (head and hint in MEDIA - IMAGES):
            return _of_audio(opener, decode)
    except audio.NoAudioError:
        return _undecodable("it has no sound track") if hint in SOUNDS else Facts("binary")
    except StorageError:
        raise
    except Exception as error:
        cause = "its header is broken" if isinstance(error, UnidentifiedImageError) else one_line(error)
        is_sure = hint in MEDIA or head.startswith((b"\x89PNG\r\n", b"\xff\xd8\xff\xe0\0\x10JFIF"))
        return _undecodable(cause) if is_sure else Facts("binary", doubt=cause)  # random bytes can start like media
    if hint in MEDIA:
        return _undecodable(f"it is no image: it starts with {head[:16]!r}" if head else "it has no bytes")
    return None


def _of_image(opener: audio.Opener, decode: bool) -> Facts:
    with opener() as stream:
        size, mode, fault = images.verify(stream.read()) if decode else (*images.header(stream), "")
    return _undecodable(fault) if fault else Facts("image", traits={"size": f"{size[0]}×{size[1]}", "mode": mode})


def _of_audio(opener: audio.Opener, decode: bool) -> Facts:
    from dsexplore.songs.decoding import EncodedSource

    if not decode:
        info = audio.probe(opener)
        return _sound(info.seconds, info.sample_rate, info.channels, None)
    with audio.open_container(opener) as container:
        stream = container.streams.audio[0]
        samples = 0
        fault = None
        rate = stream.rate
        channels = stream.channels
        for frame in container.decode(stream):
            samples += frame.samples
            if frame.format.name in ("flt", "dbl") and not np.isfinite(audio.frame_channels(frame)).all():
                fault = codes.NON_FINITE, "has samples that are NaN or infinite"
    if samples and (cut := EncodedSource(opener, "", "", exact=False).cut()):
        return _undecodable(f"it {cut}")
    return _sound(samples / rate, rate, channels, fault)


def _sound(seconds: float, rate: int, channels: int, fault: tuple[str, str] | None, size_bytes: int = 0) -> Facts:
    fault = fault if seconds else (codes.EMPTY_VALUE, "is audio with no samples")
    return Facts("audio", size_bytes, None, seconds, {"sample rate": rate, "channels": channels}, fault)
