"""The measures of one value: its size and shape, and with `decode` whether it is sound.

What the value is comes from `describe` of media/values.py.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.blame import is_own_failure, own_failure
from dsexplore.base.errors import StorageError, one_line
from dsexplore.base.extensions import SOUNDS
from dsexplore.data.formats.base import Hint
from dsexplore.media.arrays import Array
from dsexplore.media.audio import AudioInfo, Link
from dsexplore.media.images import ImageInfo
from dsexplore.media.values import Description, describe

NUMBERS = (int, float, np.integer, np.floating)
BOOLEANS = (bool, np.bool_)
SURE_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff\xe0\0\x10JFIF")  # too long to come about by chance
Fault = tuple[codes.Code, str]  # a finding's code, with its cause


@dataclass(slots=True)
class Facts:
    """`value` is that of a number or a text, `length` its characters, seconds or items, and `traits` what should agree
    down a column. `doubt` says why bytes that start like media are none.
    """

    kind: str  # null, boolean, number, text, image, audio, array, list, object, binary, other or unreadable
    size_bytes: int = 0
    value: Value = None
    length: float | None = None
    traits: dict[str, Hashable] = field(default_factory=dict)
    fault: Fault | None = None
    doubt: str = ""
    found: Description | None = None  # of all but a plain number or text


def facts_of(value: Value, hint: Hint = "", decode: bool = False) -> Facts:
    """Without `decode`, media are told from their headers. Only a failure of the storage raises."""
    try:
        return _of_scalar(value) or _of_described(value, hint, decode)
    except StorageError:
        raise
    except Exception as error:
        if is_own_failure(error):
            return Facts("unreadable", fault=(codes.NOT_CHECKED, f"was not checked, as {own_failure(error)}"))
        return _undecodable(one_line(error))


def _undecodable(cause: str) -> Facts:
    return Facts("unreadable", fault=(codes.UNDECODABLE, f"cannot be decoded ({cause})"))


def _of_scalar(value: object) -> Facts | None:
    """Most values are such, and need no describing."""
    if value is None:
        return Facts("null")
    if isinstance(value, str):
        fault = None if value and not value.isspace() else (codes.EMPTY_VALUE, "is empty")
        return Facts("text", _text_bytes(value), value, len(value), fault=fault)
    if isinstance(value, BOOLEANS):
        return Facts("boolean", 1, bool(value))
    if isinstance(value, NUMBERS):
        facts = Facts("number", getattr(value, "nbytes", 8), value)
        if not isinstance(value, int) and not math.isfinite(value):
            facts.fault = codes.NON_FINITE, "is NaN" if math.isnan(value) else "is infinite"
        return facts
    return None


def _text_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _of_described(value: Value, hint: Hint, decode: bool) -> Facts:
    found = describe(value, hint if isinstance(hint, str) else "", decode)
    facts = _by_kind(found, hint, decode)
    facts.found = found
    if found.stored_bytes is not None:
        facts.size_bytes = found.stored_bytes
        if not found.stored_bytes and not hint:  # bytes that no extension calls text may be empty for a good reason
            facts.fault = None
    if found.doubt and not facts.fault:
        facts.doubt = found.doubt
    return facts


def _by_kind(found: Description, hint: Hint, decode: bool) -> Facts:
    if found.array is not None:
        return _of_array(found.array)
    if isinstance(found.header, ImageInfo):
        return _of_image(found, found.header, decode)
    if isinstance(found.header, AudioInfo):
        return _of_audio(found, found.header, decode)
    if found.doubt and found.encoded and found.encoded.head.startswith(SURE_SIGNATURES):
        return _undecodable(found.doubt)
    if found.kind in ("plain", "text"):
        return _of_scalar(found.value) or Facts("other", 8, found.value)
    if found.kind == "list":
        return _of_list(found.value, hint, decode)
    if found.kind == "object" or isinstance(found.value, dict):
        hints = {} if isinstance(hint, str) else hint
        parts = ((name, part, hints.get(name, "")) for name, part in found.value.items())
        return _of_parts(Facts("object"), parts, decode)
    if found.kind == "json":
        return facts_of(found.value, "", decode)
    return _of_opaque(found)


def _of_opaque(found: Description) -> Facts:
    """Of a value that nothing was read from."""
    if found.kind == "unreadable":
        return _undecodable(found.remark)
    if found.kind == "unread":
        return Facts("other")
    if found.kind == "missing":
        path = found.value
        if "://" in path and not isinstance(path, Link):
            return Facts("other", len(path), path, fault=(codes.NOT_FETCHED, f"names {path}, which was not opened"))
        return Facts("unreadable", fault=(codes.MISSING_FILE, f"names {path}, which does not exist"))
    if found.kind == "video" and found.encoded and found.encoded.hint in SOUNDS:
        return _undecodable("it has no sound track")
    return Facts("binary")


def _of_array(array: Array) -> Facts:
    return Facts("array", array.nbytes, None, len(array), {"shape": array.shape}, _non_finite(array))


def _non_finite(array: Array) -> Fault | None:
    if array.dtype.kind not in "fc":
        return None
    count = array.size - np.count_nonzero(np.isfinite(array))
    if not count:
        return None
    return codes.NON_FINITE, f"has {count:,} of {array.size:,} values NaN or infinite"


def _of_list(items: Sequence[Value], hint: Hint, decode: bool) -> Facts:
    if not items:
        return Facts("list", length=0, traits={"shape": (0,)})
    if all(isinstance(item, str) for item in items):
        return Facts("list", sum(map(len, items)), length=len(items))
    parts = ((at, item, hint) for at, item in enumerate(items))
    return _of_parts(Facts("list", length=len(items)), parts, decode)


def _of_parts(whole: Facts, parts: Iterable[tuple[object, Value, Hint]], decode: bool) -> Facts:
    """Adds the sizes of its parts and their first fault. An empty text is more often a field that does not apply."""
    for name, part, hint in parts:
        if isinstance(part, str):  # as most parts of a chat are
            whole.size_bytes += _text_bytes(part)
            continue
        found = facts_of(part, hint, decode)
        whole.size_bytes += found.size_bytes
        is_open = whole.fault is None or whole.fault[0] == codes.NOT_FETCHED  # which must not hide an error
        if found.fault and found.kind != "text" and is_open:
            code, cause = found.fault
            whole.fault = code, f"has a part {name!r} that {cause}"
    return whole


def _of_image(found: Description, header: ImageInfo, decode: bool) -> Facts:
    facts = Facts("image", traits={"size": f"{header.width}×{header.height}", "mode": header.mode})
    if not found.encoded:
        if decode:
            found.value.load()
        facts.size_bytes = header.width * header.height * len(found.value.getbands())
    return facts


def _of_audio(found: Description, header: AudioInfo, decode: bool) -> Facts:
    facts = Facts("audio", 0, None, header.seconds, {"sample rate": header.sample_rate, "channels": header.channels})
    if not found.encoded:
        samples, _ = found.value
        facts.size_bytes = samples.nbytes
        facts.fault = _non_finite(samples)
    elif decode and header.seconds:
        from dsexplore.songs.decoding import EncodedSource

        if cut := EncodedSource(found.encoded.opener, "", "", exact=False).cut():
            return _undecodable(f"it {cut}")
        if not header.is_finite:
            facts.fault = codes.NON_FINITE, "has samples that are NaN or infinite"
    if not header.seconds:
        facts.fault = codes.EMPTY_VALUE, "is audio with no samples"
    return facts
