"""A row as a WebDataset sample: a key, and members that webdataset's decoders know by their extensions."""

import datetime
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from typing import TypeAlias
from uuid import UUID

import numpy as np
from PIL import Image

from dsexplore.base.aliases import Value
from dsexplore.base.extensions import IMAGES, INTEGERS, JSONS, PICKLES, SOUNDS, TEXTS
from dsexplore.data.formats.base import Row
from dsexplore.media.values import is_stored_media, untensored
from dsexplore.packing import stored
from dsexplore.packing.classes import Classes
from dsexplore.packing.sources import KEY, PLACES, Source, UnpackableError

# A dot would end the key. Readers pass over names that start with two underscores. The tilde marks repeated keys.
UNSAFE = re.compile(r"[.~\\\s\x00-\x1f\x7f\ud800-\udfff]")
LEADING = re.compile(r"(?<![^/])(?=__)")
PLAIN = (str, int, float, bool, type(None))
MEMBER_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]*")
EXTENSIONS = {*IMAGES, *SOUNDS, *TEXTS, *INTEGERS, *JSONS, *PICKLES, "npy", "npz", "mp4"} - set(stored.MEDIA_HINTS)
Members: TypeAlias = dict[str, bytes | stored.Named]  # by what follows the key and its dot


def safe_key(name: str) -> str:
    """One that webdataset and `datasets` read back as it is, and that unpacks into the present folder."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return LEADING.sub("x", UNSAFE.sub("_", "/".join(parts)))


class Sampler:
    """Makes the samples of one split. `columns` gathers the column that each member stands for."""

    def __init__(self, source: Source, classes: Classes, columns: dict[str, str]) -> None:
        self._source = source
        self._classes = classes
        self._columns = columns
        media = [column.key for column in source.columns if column.hint in stored.MEDIA_HINTS]
        self._only_media = media[0] if len(media) == 1 else None  # which is named by its extension alone
        self._with_media = {*media, *(column.key for column in source.columns if column.inner_hint)}

    def key(self, number: int, row: Row) -> str:
        name = row.get(KEY)
        if name and self._source.names_files:
            name = name.rpartition(".")[0] if stored.extension_of_name(name) else name
        key = "" if name is None else safe_key(str(name))
        return key or f"{safe_key(self._source.split)}_{self._source.number_in_source(number):09}"

    def members(self, row: Row) -> Members:
        if self._source.has_members:
            return {name: content for name, content in row.items() if name != KEY}
        members = Members()
        fields = {"file_name": row[KEY]} if self._source.names_files else {}
        values = {column: value for column, value in row.items() if column not in (KEY, *PLACES)}
        if KEY in row and not self._source.names_files:
            self._take_named(values, members)
        for column, value in values.items():
            if column == self._classes.key and self._classes.names:
                fields[column] = self._classes.name(value)
                if value is not None:
                    self._add(members, column, "cls", b"%d" % self._classes.number(value))
            elif type(value) in PLAIN:
                fields[column] = None if self._source.nan_is_null and value != value else value
            elif not self._as_member(members, column, value):
                fields[column] = self._plain(value, members, _prefix(column), column in self._with_media)
        if fields or not members:
            members["json"] = json.dumps(fields).encode()
        return members

    def _take_named(self, values: Row, members: Members) -> None:
        """Of a sample as webdataset gives or takes it, the values that are named as their members."""
        named = {column: _as_named(column, value) for column, value in values.items()}
        if "json" in named and any(named[column] is None and values[column] is not None for column in named):
            del named["json"]  # that member is needed for the other values
        for column, content in named.items():
            is_absent = values[column] is None and column.rpartition(".")[2] in EXTENSIONS
            if content is not None or is_absent:
                del values[column]
                self._columns[column] = column
            if content is not None:
                members[column] = content

    def _add(self, members: Members, column: str, name: str, content: bytes | stored.Named) -> None:
        while name == "json" or self._columns.setdefault(name, column) != column:  # "A b" beside "a_b"
            name = f"x.{name}"
        members[name] = content

    def _as_member(self, members: Members, column: str, value: Value) -> bool:
        """Whether the value is one of its own, and no field of the JSON."""
        found = _binary(value, column in self._with_media)
        if found is None:
            return False
        extension, content = found
        name = extension if column == self._only_media else f"{_prefix(column)}.{extension}"
        self._add(members, column, name, content)
        return True

    def _plain(self, value: Value, members: Members, place: str, is_media: bool) -> Value:
        """For JSON. What it cannot hold becomes a member, whose name stands in its place."""
        if type(value) in PLAIN:
            return value
        if found := _binary(value, is_media):
            name = f"{place}.{len(members)}.{found[0]}"
            members[name] = found[1]
            return {"__member__": name}
        value = untensored(value)
        if isinstance(value, np.void) and value.dtype.names:
            value = {name: value[name] for name in value.dtype.names}
        if isinstance(value, Mapping):
            return {str(key): self._plain(item, members, place, is_media) for key, item in value.items()}
        if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind not in "mM":
            return self._plain(value.tolist(), members, place, is_media)
        if isinstance(value, list | tuple):
            return [item if type(item) in PLAIN else self._plain(item, members, place, is_media) for item in value]
        return _scalar(value)


def _prefix(column: str) -> str:
    """webdataset puts the names of members into lower case."""
    return re.sub(r"\W", "_", column.lower()).lstrip("_") or "x"


def _as_named(name: str, value: Value) -> bytes | None:
    """The content of a member with this name, if webdataset would decode it to this value."""
    extension = name.rpartition(".")[2]
    if value is None or extension not in EXTENSIONS or not MEMBER_NAME.fullmatch(name):
        return None
    if isinstance(value, bytes):
        return value
    if is_stored_media(value):
        return value["bytes"]
    if extension in INTEGERS and type(value) is int:
        return b"%d" % value
    if extension in TEXTS | JSONS and isinstance(value, str):
        return value.encode(errors="backslashreplace")
    if extension in JSONS:
        with suppress(TypeError):
            return json.dumps(value).encode()
    found = _binary(value, is_media=False)
    return found[1] if found and found[0] == extension and isinstance(found[1], bytes) else None


def _binary(value: Value, is_media: bool) -> tuple[str, bytes | stored.Named] | None:
    """The extension and the content of a value that JSON cannot hold."""
    if is_media and is_stored_media(value):
        content = stored.content_of(value)
        if content is None:
            return None
        by_content = stored.extension_of(content) if isinstance(content, bytes) else None
        return by_content or stored.extension_of_name(value["path"]) or "bin", content
    if is_stored_media(value):
        value = value["bytes"]
    if isinstance(value, Image.Image):
        value = stored.encoded(value)
    if isinstance(value, bytes | bytearray):
        return stored.extension_of(bytes(value)) or "bin", bytes(value)
    value = untensored(value)
    if isinstance(value, np.ndarray) and value.ndim and not value.dtype.hasobject:
        saved = io.BytesIO()
        np.save(saved, value, allow_pickle=False)
        return "npy", saved.getvalue()
    return None


def _scalar(value: Value) -> Value:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal | UUID | PurePath | np.datetime64 | np.timedelta64):
        return str(value)
    raise UnpackableError.of(value)
