"""Digests by which equal rows are found within one check.

They are exact. Those of recipes/bad_digest.py forgive what another library's reading changes, and cost far more.
"""

import hashlib
import os
from collections.abc import Callable, Mapping

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.optional import is_instance
from dsexplore.data.formats.base import Reader, Row
from dsexplore.media.audio import Link
from dsexplore.media.values import untensored

LISTED_VALUES = 10_000  # a reader gives a shorter list of numbers as an array or not by what lies beside it


def row_digest(row: Row, reader: Reader) -> int | None:
    """Of a row's content, whatever its key. In a folder the content is the files."""
    values = {key: value for key, value in row.items() if key != reader.key_column}
    if reader.kind in ("folder", "audio"):
        values = {key: value for key, value in values.items() if isinstance(value, dict) and "path" in value}
    digest = hashlib.sha256()
    _feed(digest.update, values)
    return int.from_bytes(digest.digest()[:8], "big", signed=True) if values else None


def _feed(update: Callable[[bytes], None], value: Value) -> None:
    value = _content(value)
    if isinstance(value, np.ndarray):
        update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
    elif isinstance(value, bytes):
        update(b"%d:%b" % (len(value), value))
    elif isinstance(value, Mapping):
        _feed(update, [(str(key), value[key]) for key in sorted(value, key=str)])
    elif isinstance(value, list | tuple) and not all(type(item) in (int, float, str) for item in value):
        update(b"[%d" % len(value))
        for item in value:
            _feed(update, item)
    else:
        update(ascii(value.item() if isinstance(value, np.generic) else value).encode() + b",")


def _content(value: Value) -> Value:
    """The value in one form, however it is held."""
    value = untensored(value)
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        value = value["bytes"] or _bytes_at(value["path"])
    if is_instance(value, "PIL.Image", "Image"):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and (value.size < LISTED_VALUES or value.dtype.hasobject):
        return value.tolist()
    return value


def _bytes_at(path: str | None) -> bytes | str | None:
    """The path itself, where no file is there."""
    if not isinstance(path, Link) and not (path and os.path.isfile(path)):
        return path
    with path.opener() if isinstance(path, Link) else open(path, "rb") as stream:
        return stream.read()
