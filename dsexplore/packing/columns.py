"""A batch of rows as the columns of a Parquet shard, with the features that `datasets` reads from it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from dsexplore.base.aliases import Value
from dsexplore.base.errors import SourceError
from dsexplore.base.extensions import FOLDER_KINDS, IMAGES, INTEGERS, JSONS, SOUNDS, TEXTS
from dsexplore.base.unicode import writable
from dsexplore.base.units import listed
from dsexplore.data.formats.base import Hint
from dsexplore.data.formats.batch import UNFIT, Batch
from dsexplore.media.values import is_stored_media
from dsexplore.packing import stored
from dsexplore.packing.arrays import array_from, plain, row_bytes
from dsexplore.packing.classes import Classes
from dsexplore.packing.skipping import skip_fix
from dsexplore.packing.sources import KEY, PLACES, Source
from dsexplore.packing.spool import Integers

MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
FILE_OF = "\0file of "  # before the name of a column of media, for the files that are yet to be read into it


class Converted(NamedTuple):
    table: pa.Table
    sizes: Integers
    stamp: bytes


def several_types(source: Source, key: str, kinds: list[str]) -> SourceError:
    return SourceError(
        f"The column {key} of {source.name} has values that no one type of Parquet holds ({listed(kinds)}). "
        f"Give them one type, or pack to .tar. {skip_fix()}"
    )


class Converter:
    """For one split. It adds to `features` as it meets the columns."""

    def __init__(self, source: Source, classes: Classes, features: dict[str, Value]) -> None:
        self._source = source
        self._classes = classes
        self._features = features
        self._hints = {} if source.has_members else {column.key: column.hint for column in source.columns}
        self._inner_hints = {column.key: column.inner_hint for column in source.columns if column.inner_hint}
        self._files: list[stored.Named | None] = []

    def convert(self, batch: Batch) -> Converted:
        self._note_features(batch)
        fields: list[tuple[pa.Field, pa.Array]] = []
        sizes = np.ones(len(batch), np.int64)
        stamp = b""
        for key in self._keys(batch):
            self._files = []
            array = self._column(batch, key)
            if self._source.nan_is_null and array.type in (pa.float32(), pa.float64()):
                array = pc.if_else(pc.is_nan(array), None, array)
            metadata = batch.arrays.schema.field(key).metadata if batch.is_columnar else None
            fields.append((pa.field(writable(key), array.type, metadata=metadata), array))
            sizes += row_bytes(array)
            if any(self._files):
                paths = pa.array([file and os.fsencode(file.path) for file in self._files], pa.binary())
                fields.append((pa.field(FILE_OF + writable(key), paths.type), paths))
                sizes += [file.size_bytes if file else 0 for file in self._files]
                stamp += repr([file and file[1:] for file in self._files]).encode()
        if not fields:
            raise SourceError(f"{self._source.name} has rows without any column, which Parquet cannot hold.")
        schema, arrays = zip(*fields, strict=True)
        return Converted(pa.Table.from_arrays(list(arrays), schema=pa.schema(schema)), sizes, stamp)

    def _keys(self, batch: Batch) -> list[str]:
        keys = batch.arrays.schema.names if batch.is_columnar else {key: None for row in batch.rows() for key in row}
        dropped = (*PLACES, KEY) if self._source.names_files else PLACES  # a file's key is in its column of media
        return [key for key in keys if key not in dropped]

    def _note_features(self, batch: Batch) -> None:
        """The source's own, which also have what a column does not tell, such as a sampling rate."""
        stated = dict(self._source.features)
        if batch.is_columnar:
            with suppress(KeyError, TypeError, ValueError):
                stated = {**json.loads(batch.arrays.schema.metadata[b"huggingface"])["info"]["features"], **stated}
        for column in self._source.columns:
            if column.type == "ClassLabel":
                stated[column.key] = {"_type": "ClassLabel", "names": list(column.class_names)}
        if self._classes.names:
            stated[self._classes.key] = {"_type": "ClassLabel", "names": writable(list(self._classes.names))}
        for key, feature in stated.items():
            self._features.setdefault(key, feature)

    def _column(self, batch: Batch, key: str) -> pa.Array:
        hint = self._hints.get(key, "")
        array = plain(batch.arrays[key]) if batch.is_columnar else None
        if array is not None and key not in self._inner_hints:
            if hint not in stored.MEDIA_HINTS:
                return array
            if array.type == MEDIA and array.flatten()[0].null_count == array.null_count:
                return array
        values = [row.get(key) for row in batch.rows()] if array is None else array.to_pylist()
        is_sample = array is None and KEY in batch.rows()[0]
        if (is_sample or self._source.has_members) and key != KEY and self._are_members(key, values):
            return self._member(key, values)
        if key in self._inner_hints:
            values = [_embedded(value, self._inner_hints[key]) for value in values]
            return self._array(key, values) if array is None else pa.array(values, array.type)
        if any(isinstance(value, Image.Image) for value in values):
            values = [stored.encoded(value) if isinstance(value, Image.Image) else value for value in values]
            hint = "image"
        if hint in stored.MEDIA_HINTS and all(map(_is_media, values)):
            return self._media(key, values, hint)
        if key == self._classes.key and self._classes.names:
            return pa.array(map(self._classes.number, values), pa.int64())
        return self._array(key, values)

    def _are_members(self, key: str, values: list[Value]) -> bool:
        """As in a tar, or in samples that webdataset has not decoded."""
        if self._source.has_members:
            return True
        return not self._hints.get(key) and set(map(type, values)) - {type(None)} == {bytes}

    def _array(self, key: str, values: list[Value]) -> pa.Array:
        schema = self._source.schema
        if schema is not None and key in schema.names:
            with suppress(*UNFIT):  # a `map` may have given what the features do not say
                return pa.array(values, schema.field(key).type)
        array = array_from([os.fspath(value) if isinstance(value, PurePath) else value for value in values])
        if array is None:
            kinds = sorted({type(value).__name__ for value in values if value is not None})
            if kinds in (["list"], ["dict"]):
                kinds = [f"inside its {kinds[0]}s"]
            raise several_types(self._source, key, kinds)
        return array

    def _member(self, name: str, contents: list[bytes | None]) -> pa.Array:
        """What webdataset would decode as a number or as text is one. JSON stays its text."""
        extension = name.rpartition(".")[2]
        if extension in IMAGES | SOUNDS:
            return self._media(name, contents, "image" if extension in IMAGES else "audio")
        if extension in INTEGERS:
            with suppress(ValueError, OverflowError):
                return pa.array([None if each is None else int(each) for each in contents], pa.int64())
        array = pa.array(contents, pa.binary())
        if extension in INTEGERS | TEXTS | JSONS:
            with suppress(pa.ArrowInvalid):
                return array.cast(pa.string())
        return array

    def _media(self, key: str, values: list[Value], hint: str) -> pa.Array:
        """It notes in `_files` what is yet to be read."""
        cells = []
        for value in values:
            media = value if is_stored_media(value) else {"bytes": value, "path": None}
            content = stored.content_of(media)
            file = content if isinstance(content, stored.Named) else None
            self._files.append(file)
            path = media["path"] and writable(self._source.shown_path(media["path"]))
            cells.append(None if content is None else {"bytes": None if file else content, "path": path})
            kind = FOLDER_KINDS.get(stored.extension_of_name(path) or "") if hint == "media" else hint
            if kind:
                self._features.setdefault(key, {"_type": kind.title()})
        return pa.array(cells, MEDIA)


def _is_media(value: Value) -> bool:
    return value is None or isinstance(value, bytes) or is_stored_media(value)


def _embedded(value: Value, hint: Hint) -> Value:
    """With the bytes of each file that it names, at any depth."""
    if isinstance(value, list):
        return [_embedded(item, hint) for item in value]
    if isinstance(hint, Mapping) and isinstance(value, Mapping):
        return {key: _embedded(item, hint[key]) if key in hint else item for key, item in value.items()}
    if is_stored_media(value) and isinstance(file := stored.content_of(value), stored.Named):
        return {"bytes": stored.read(file.path, file.size_bytes), "path": os.path.basename(file.path)}
    return value
