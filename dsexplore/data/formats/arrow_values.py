"""Arrow schemas and batches as columns and Python values, also where `to_pylist` gives up."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsexplore.base.aliases import Value
from dsexplore.base.errors import one_line
from dsexplore.data.formats.base import Column, Hint, Row, unique_keys
from dsexplore.media.values import Unread

ARRAY_BYTES = 256  # a preview takes longer lists of numbers as arrays, which cost a tenth as much
MEDIA_FEATURES = ("Image", "Audio", "Video")


def columns_of_schema(schema: pa.Schema, features: Mapping[str, object] | None = None) -> list[Column]:
    """Columns, with what `datasets` says of them in `features` or else in the schema's metadata."""
    if features is None:
        try:
            features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
        except (KeyError, TypeError, ValueError):
            features = {}
    return [
        with_feature(Column(field.name, key, str(field.type)), features.get(field.name))
        for field, key in zip(schema, unique_keys(schema.names), strict=True)
    ]


def with_feature(column: Column, feature: object) -> Column:
    """A column, with the media type or class names of a feature in its JSON form."""
    if isinstance(feature, dict) and feature.get("_type") in MEDIA_FEATURES:
        return Column(column.name, column.key, feature["_type"], feature["_type"].lower())
    if hint := hint_of(feature):
        return replace(column, inner_hint=hint)
    if not isinstance(feature, dict) or not isinstance(feature.get("_type"), str):
        return column
    inner = feature.get("feature", feature)  # a list of labels has their names too
    if isinstance(inner, dict) and isinstance(inner.get("names"), list):
        name = "ClassLabel" if inner is feature else "list of ClassLabel"
        return Column(column.name, column.key, name, class_names=tuple(map(str, inner["names"])))
    return column


def hint_of(feature: object) -> Hint:
    """The media in a feature in its JSON form, at any depth. It is empty where there are none."""
    if isinstance(feature, list) and feature:  # how `datasets` 3 writes some lists
        return hint_of(feature[0])
    if not isinstance(feature, dict):
        return ""
    kind = feature.get("_type")
    if isinstance(kind, str):
        return kind.lower() if kind in MEDIA_FEATURES else hint_of(feature.get("feature"))
    return {name: hint for name, part in feature.items() if (hint := hint_of(part))} or ""


def types_by_column(schema: pa.Schema) -> dict[str, str]:
    """A schema in a form that compares, whatever a writer has called the items of its lists."""
    types = (re.sub(r"list<\w+: ", "list<", str(getattr(kind, "storage_type", kind))) for kind in schema.types)
    types = (re.sub(r"dictionary<values=(\w+), indices=\w+, ordered=\d>", r"\1", text) for text in types)
    return dict(zip(unique_keys(schema.names), types, strict=True))


def invalid_value(column: pa.Array) -> str | None:
    """Why some value of a column cannot be read, if so."""
    try:
        column.validate(full=True)
    except pa.ArrowException:  # which it also raises for odd dates that read well
        return next((value.reason for value in _column_values(column, True) if isinstance(value, Unread)), None)
    return None


def rows_of_batch(batch: pa.RecordBatch | pa.Table, preview: bool) -> list[Row]:
    """Rows that own their memory."""
    keys = unique_keys(batch.schema.names)
    columns = [_column_values(column, preview) for column in batch.columns]
    if not columns:
        return [{} for _ in range(batch.num_rows)]
    return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]


def _column_values(column: pa.Array | pa.ChunkedArray, preview: bool) -> list[Value]:
    try:
        # pyarrow trusts offsets, so a damaged one would end the process.
        column.validate(full=True)
        if not (preview and _holds_number_lists(column.type) and column.nbytes > ARRAY_BYTES * len(column)):
            return column.to_pylist()
    except (pa.ArrowException, ValueError, OverflowError, KeyError):
        pass
    return [_one_value(column.slice(index, 1), preview) for index in range(len(column))]


def _one_value(cell: pa.Array | pa.ChunkedArray, preview: bool) -> Value:
    try:
        cell.validate(full=not pa.types.is_temporal(cell.type) and not pa.types.is_decimal(cell.type))
        return _python(cell[0], preview)
    except (pa.ArrowException, ValueError, OverflowError, KeyError) as error:
        return Unread(one_line(error))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _holds_number_lists(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and _is_number(kind.value_type):
        return True
    return any(_holds_number_lists(kind.field(index).type) for index in range(kind.num_fields))


def _python(scalar: pa.Scalar, preview: bool) -> Value:
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(kind, pa.FixedShapeTensorType) and preview:
        return np.array(scalar.to_numpy())
    if isinstance(kind, pa.BaseExtensionType | pa.DictionaryType | pa.UnionType):
        return _python(scalar.value, preview)
    if isinstance(kind, pa.StructType):
        return _struct(scalar, preview)
    if isinstance(scalar, pa.ListScalar):
        if preview and (array := _as_array(scalar.values)) is not None:
            return array
        return [_python(item, preview) for item in scalar.values]
    try:
        return scalar.as_py()
    except (OverflowError, ValueError, KeyError):
        if not pa.types.is_temporal(kind):
            raise
        return _far_time(scalar)


def _struct(scalar: pa.StructScalar, preview: bool) -> Row:
    names = [field.name for field in scalar.type]
    if len(set(names)) == len(names):
        values = [scalar[index] for index in range(len(names))]
    else:  # a scalar finds its fields by their names, and an array by their places
        cell = pa.repeat(scalar, 1)
        values = [cell.field(index)[0] for index in range(len(names))]
    return {key: _python(value, preview) for key, value in zip(unique_keys(names), values, strict=True)}


def _far_time(scalar: pa.Scalar) -> np.datetime64 | np.timedelta64:
    """A time beyond the years 1 to 9999, or in a time zone that this machine lacks."""
    kind = scalar.type
    unit: Any = getattr(kind, "unit", "D" if pa.types.is_date32(kind) else "ms")
    is_moment = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    return np.datetime64(scalar.value, unit) if is_moment else np.timedelta64(scalar.value, unit)


def _as_array(values: pa.Array) -> NDArray[np.number] | None:
    """A copy of evenly nested numbers with no nulls, or None."""
    shape = [len(values)]
    while isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and len(values):
        if values.null_count or pa.types.is_map(values.type):
            return None
        if not isinstance(values, pa.FixedSizeListArray) and np.ptp(np.diff(values.offsets.to_numpy())):
            return None
        shape.append(len(values[0]))
        values = values.flatten()
    return np.array(values.to_numpy()).reshape(shape) if _is_number(values.type) and not values.null_count else None
