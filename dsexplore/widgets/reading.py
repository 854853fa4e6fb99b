"""A long value in stretches, so that it can be read to its end and copied. static/reading.js draws them.

Each stretch has "next", where the one after it starts, which is None at the end. A stretch is as long as all
before it, so that a value of any length takes few messages.
"""

import json

from dsexplore.base.aliases import Value
from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.base.unicode import writable
from dsexplore.base.units import counted
from dsexplore.media.arrays import Array
from dsexplore.media.values import Content
from dsexplore.widgets.base import View
from dsexplore.widgets.chats import chat_of

FIRST_CHARACTERS = 20_000
FIRST_NUMBERS = 1000
FIRST_BYTES = 128
INLINE_NUMBERS = 2**16  # a larger array inside an object is told by its shape


def stretch(content: Content, first: int = 0, as_stored: bool = False) -> View:
    """With `as_stored`, a conversation comes as its JSON."""
    if content.kind == "array":
        return numbers(content.value, first)
    if content.kind == "binary":
        return _hex(content.value, first)
    if content.kind in ("text", "json") and not as_stored and (chat := chat_of(content.value)):
        return chat.stretch(first, max(first, FIRST_CHARACTERS))
    whole = redact_sources(_indented(redact_nested(content.value)) if content.kind == "json" else text_of(content))
    stop = first + max(first, FIRST_CHARACTERS)
    kind = "null" if content.summary is None else content.kind
    return _stretch(kind, writable(whole[first:stop]), stop, len(whole), "character")


def text_of(content: Content) -> str:
    """A number has all of its digits."""
    return "null" if content.summary is None else str(content.summary)


def numbers(array: Array, first: int) -> View:
    """With a line for each row of the last axis."""
    stop = first + max(first, FIRST_NUMBERS)
    placed = enumerate(array.flat[first:stop], first + 1)
    text = "".join(str(each) + (" " if at % array.shape[-1] else "\n") for at, each in placed)
    return _stretch("json", text, stop, array.size, "number")


def _hex(data: bytes, first: int) -> View:
    stop = first + max(first, FIRST_BYTES)
    return _stretch("json", " " * bool(first) + data[first:stop].hex(" "), stop, len(data), "byte")


def _stretch(kind: str, text: str, stop: int, length: int, unit: str) -> View:
    if stop >= length:
        return {"kind": kind, "text": text, "extent": counted(length, unit), "next": None}
    return {"kind": kind, "text": text, "extent": f"{stop:,} of {counted(length, unit)}", "next": stop}


def _indented(value: Value, margin: str = "\n") -> str:
    """JSON, in which a list of plain values stays on one line."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        entries = (f"{_indented(str(key))}: {_indented(part, inner)}" for key, part in value.items())
        return "{" + inner + f",{inner}".join(entries) + margin + "}"
    if isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
        return "[" + inner + f",{inner}".join(_indented(item, inner) for item in value) + margin + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
