"""The columns that an expression names, as DuckDB gets them: members decoded, and facts read from headers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsexplore.base.aliases import Value
from dsexplore.base.extensions import IMAGES, MEDIA, SOUNDS
from dsexplore.base.unicode import writable
from dsexplore.data.formats.arrow_values import rows_of_batch
from dsexplore.data.formats.base import BadRow, Column
from dsexplore.data.formats.batch import Batch, Numbers, array_of, as_text
from dsexplore.data.measurements import facts_of
from dsexplore.media.values import Unread, describe, is_stored_media, untensored

Path: TypeAlias = tuple[str, ...]  # of fields below a column; none is the column itself
IMAGE_FACTS = ("width", "height", "mode", "bytes")
SOUND_FACTS = ("seconds", "rate", "channels", "bytes")
FACTS = (*IMAGE_FACTS, *SOUND_FACTS, "shape", "value_type")
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())  # which may hold text
BAD_ROW = Unread("its row cannot be read")


@dataclass
class Term:
    """A name in an expression. Of several columns, as `image` has in a tar, each row gives the first that it has."""

    name: str
    columns: list[Column]
    paths: list[Path] = field(default_factory=list)
    is_translated: bool = False  # a class's name in place of its stored number, or the other way round

    @property
    def keys(self) -> list[str]:
        return [column.key for column in self.columns]


class Group(NamedTuple):
    """Those rows of a batch whose values have the same types."""

    places: Numbers
    columns: dict[str, pa.Array]
    seen: set[Path]  # the names that some row has, with their fields


def is_media_fact(column: Column, path: Path) -> bool:
    """Whether the column's type or extension promises it."""
    extension = column.hint.rpartition(".")[2]
    facts = (*(IMAGE_FACTS if extension in IMAGES else ()), *(SOUND_FACTS if extension in SOUNDS else ()))
    return len(path) == 1 and path[0].lower() in facts


def holds_stored_media(kind: pa.DataType) -> bool:
    """`is_stored_media` for a type of Arrow."""
    if not pa.types.is_struct(kind) or sorted(each.name for each in kind) != ["bytes", "path"]:
        return False
    return kind.field("bytes").type in (*BINARY_TYPES, pa.null())


def groups_of(batch: Batch, terms: Sequence[Term]) -> list[Group]:
    """A bad row is in none, unless a term asks for `value_type`."""
    places = np.arange(len(batch))
    leaves = {(term.name, *path): _leaf(batch, term, path) for term in terms for path in term.paths}
    if not batch.is_columnar and not any(path[-1] == "value_type" for path in leaves):
        places = places[[not isinstance(row, BadRow) for row in batch.rows()]]
    groups = []
    for own, arrays in by_type(places, leaves):
        seen = {path for path, array in arrays.items() if not pa.types.is_null(array.type)}
        columns = {writable(term.name): _joined(term, arrays) for term in terms}
        groups.append(Group(own, columns, seen))
    return groups


def by_type(
    places: Numbers, columns: Mapping[Path, "pa.Array | list[Value]"]
) -> list[tuple[Numbers, dict[Path, pa.Array]]]:
    """The rows at these places as arrays, in as many groups as it takes for each column to have one type."""
    if not len(places):
        return []
    arrays = {path: _at(values, places) for path, values in columns.items()}
    mixed = [columns[path] for path, array in arrays.items() if array is None]
    if not mixed:
        return [(places, arrays)]
    alike = defaultdict(list)
    for place in places.tolist():
        alike[tuple(_type_of(values[place]) for values in mixed)].append(place)
    groups = [np.array(own) for own in alike.values()]
    return [(own, {path: _at(values, own, or_text=True) for path, values in columns.items()}) for own in groups]


def _type_of(value: Value) -> object:
    is_long = isinstance(value, int) and abs(value) >= 2**63
    return "long" if is_long else type(value)


def _at(values: "pa.Array | list[Value]", places: Numbers, or_text: bool = False) -> "pa.Array | None":
    if not isinstance(values, list):
        return readable(values if len(values) == len(places) else values.take(places))
    own = values if len(values) == len(places) else [values[place] for place in places.tolist()]
    array = _harmonised(own) if or_text else array_of(own)
    return None if array is None else readable(array)


def _harmonised(values: list[Value]) -> pa.Array:
    """Lists and objects keep their form, and only the parts that have several types become text."""
    if (array := array_of(values)) is not None:
        return array
    present = [value for value in values if value is not None]
    mask = pa.array([value is None for value in values])
    if all(isinstance(value, list | tuple) for value in present):
        ends = np.cumsum([0, *(len(value or ()) for value in values)])
        items = _harmonised([item for value in present for item in value])
        return pa.LargeListArray.from_arrays(ends, items, mask=mask)
    if all(isinstance(value, Mapping) for value in present):
        names = {name: None for value in present for name in value}
        fields = [_harmonised([(value or {}).get(name) for value in values]) for name in names]
        return pa.StructArray.from_arrays(fields, [writable(str(name)) for name in names], mask=mask)
    if all(isinstance(value, int | float) and abs(value) < 2**1000 for value in present):
        return pa.array([None if value is None else float(value) for value in values])
    return pa.array(map(as_text, values), pa.string())


def readable(array: pa.Array) -> pa.Array:
    """In a type that DuckDB has."""
    array = getattr(array, "storage", array)
    kind = _readable_type(array.type)
    return array if kind == array.type else array.cast(kind)


def _readable_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_decimal256(kind):
        return pa.float64()
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return pa.large_list(_readable_type(kind.value_type)) if is_list and "halffloat" in str(kind) else kind


def _leaf(batch: Batch, term: Term, path: Path) -> "pa.Array | list[Value]":
    """The values of a column or of one of its fields, as an array where they are stored as one."""
    column = term.columns[0]
    if batch.is_columnar and len(term.columns) == 1:
        if writable(column.key) not in batch.arrays.schema.names:
            return pa.nulls(len(batch))
        array, rest = _stored_field(batch.arrays[writable(column.key)], path)
        if not rest and array.type not in BINARY_TYPES and not pa.types.is_union(array.type):
            return array
        rows = rows_of_batch(pa.record_batch([array], ["value"]), preview=True)
        hint = column.hint if rest == path else ""
        return [_below(row["value"], hint, rest) for row in rows]
    values = []
    for row in batch.rows():
        column = next((each for each in term.columns if row.get(each.key) is not None), term.columns[0])
        value = BAD_ROW if isinstance(row, BadRow) else row.get(column.key)
        values.append(_below(value, column.hint, path))
    return values


def _stored_field(array: pa.Array, path: Path) -> tuple[pa.Array, Path]:
    """As far down the path as the array has fields, with the rest of the path."""
    while path and pa.types.is_struct(array.type):
        names = [each.name for each in array.type]
        name = _spelled(path[0], names)
        if name is None or (name == "bytes" and holds_stored_media(array.type)):
            break
        array = pc.struct_field(array, [names.index(name)])
        path = path[1:]
    return array, path


def _spelled(name: str, names: Sequence[object]) -> str | None:
    """SQL takes a name in any case."""
    alike = [each for each in names if isinstance(each, str) and each.lower() == name.lower()]
    return name if name in alike else next(iter(alike), None)


def _below(value: Value, hint: str, path: Path) -> Value:
    """A stored field goes before a fact of the same name."""
    if not path:
        return decoded(value, hint)
    name = path[0].lower()
    is_media = is_stored_media(value)
    if is_media and name == "path":
        return None if value["path"] is None else writable(str(value["path"]))
    fields = value if is_media else decoded(value, hint)
    if not is_media and isinstance(fields, Mapping) and (key := _spelled(path[0], list(fields))) is not None:
        return _below(fields[key], "", path[1:])
    return _fact(value, hint, name) if name in FACTS and len(path) == 1 else None


def _fact(value: Value, hint: str, name: str) -> Value:
    """None for a value that has no such fact, or whose header cannot be read."""
    facts = facts_of(value, hint)
    if name == "value_type":
        return facts.kind
    if name == "bytes":
        return None if facts.kind in ("null", "object") else facts.size_bytes
    if name == "seconds":
        return facts.length if facts.kind == "audio" else None
    if name in ("width", "height"):
        size = str(facts.traits.get("size", "")).split("×")
        return int(size[name == "height"]) if len(size) == 2 else None
    return facts.traits.get("sample rate" if name == "rate" else name)


def decoded(value: Value, hint: str) -> Value:
    """A number, a text, JSON or an array in bytes, as `head` shows it. Media stay as they are stored."""
    if isinstance(value, str):
        return value if value.isascii() else writable(value)
    if isinstance(value, Unread):
        return None
    if getattr(value, "ndim", None) == 0:  # as the label in a torch dataset often is
        return untensored(value)[()]
    if not isinstance(value, bytes) or hint.rpartition(".")[2] in MEDIA:
        return value
    found = describe(value, hint)
    return found.value if found.kind in ("plain", "text", "json", "array", "unreadable") else value


def _joined(term: Term, leaves: Mapping[Path, pa.Array]) -> pa.Array:
    """A column with the fields that are named, also where no row of this batch has them."""
    array = _with_fields({path: leaves[(term.name, *path)] for path in term.paths})
    names = term.columns[0].class_names
    if term.is_translated and pa.types.is_string(array.type):
        return pc.index_in(array, pa.array(writable(list(names))))
    if not (term.is_translated and pa.types.is_integer(array.type)):
        return array
    is_class = pc.and_(pc.greater_equal(array, 0), pc.less(array, len(names)))
    return pa.array(writable(list(names))).take(pc.if_else(is_class, array, None))


def _with_fields(leaves: Mapping[Path, pa.Array]) -> pa.Array:
    whole = leaves.get(())
    below: dict[str, dict[Path, pa.Array]] = defaultdict(dict)
    for path, array in leaves.items():
        if path:
            below[path[0].lower()][path[1:]] = array
    if not below:
        return whole
    fields = {}
    if whole is not None and pa.types.is_struct(whole.type):
        fields = {each.name.lower(): whole.field(at) for at, each in enumerate(whole.type)}
    fields |= {name: _with_fields(own) for name, own in below.items()}
    mask = None if whole is None else whole.is_null()
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)
