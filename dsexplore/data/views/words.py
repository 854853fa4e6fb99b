"""The search: text matches in part and in any case, and a number, which may be a key, only as a whole."""

import datetime
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsexplore.base.aliases import Value
from dsexplore.base.extensions import MEDIA
from dsexplore.base.unicode import writable
from dsexplore.data import engine
from dsexplore.data.formats.base import Column, Keys
from dsexplore.data.formats.batch import Batch, Numbers
from dsexplore.data.views.terms import BINARY_TYPES, by_type, decoded, holds_stored_media, readable
from dsexplore.media.values import describe, is_stored_media

# Of the types of columns, those that hold no text: Arrow's, and NumPy's with the shape of a row.
ONLY_NUMBERS = re.compile(r"((\w*list<\w+: )*(u?int\d+|float\d*|double|halffloat|bool)(>(\[\d+\])?)*)( \(.*\))?")
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
PART_OF_TIME = re.compile(r"[-0-9:. ]{4,}")


class Words:
    """`columns` are the known ones by key. Unless rows can have others, only those that can match are read."""

    reads_headers = False
    unjudged = 0

    def __init__(self, text: str, columns: Mapping[str, Column], is_open: bool) -> None:
        self._columns = columns
        self._text = writable(text)
        self._number = int(text) if re.fullmatch("0|-?[1-9][0-9]{0,19}", text) else None
        self._decimal = float(text) if NUMBER.fullmatch(text) else None
        self._boolean = {"true": True, "false": False}.get(text.lower())
        # Each character by its code, so that none means anything to the regular expression or to SQL.
        self._pattern = "".join(f"\\x{{{ord(character):x}}}" for character in self._text)
        self.keys: Keys = None if is_open else [key for key, column in columns.items() if self._can_match(column)]

    def _can_match(self, column: Column) -> bool:
        if not ONLY_NUMBERS.fullmatch(column.type):
            return True
        if re.fullmatch(r"u?int\d+", column.type):
            return self._number is not None
        if column.type == "bool":
            return self._boolean is not None
        return self._decimal is not None and column.type.isalnum()

    def require_names(self) -> None:
        """A search names no column."""

    def matches(self, batch: Batch) -> Numbers:
        """The places of the rows that hold the text."""
        is_found = np.zeros(len(batch), bool)
        texts = []
        for places, key, array in self._arrays(batch):
            names = self._columns[key].class_names if key in self._columns else ()
            classes = [label for label, name in enumerate(names) if self._text.lower() in name.lower()]
            for own, leaf, is_listed in _leaves(places, array):
                if leaf.type in TEXT_TYPES or (_is_time(leaf.type) and PART_OF_TIME.fullmatch(self._text)):
                    texts.append(pa.table({"place": own, "text": _as_text(leaf)}))
                elif pa.types.is_integer(leaf.type):
                    numbers = classes if is_listed or self._number is None else [*classes, self._number]
                    is_found[own[_is_among(leaf, numbers)]] = True
                elif not is_listed:
                    is_found[own[self._equals(leaf)]] = True
        if texts:
            condition = duckdb.SQLExpression(f"regexp_matches(text, '{self._pattern}', 'i')")
            with engine.cursor() as cursor:
                found = engine.relation(cursor, pa.concat_tables(texts)).filter(condition).select("place")
                is_found[found.to_arrow_table()["place"].to_numpy()] = True
        return np.flatnonzero(is_found)

    def _equals(self, array: pa.Array) -> np.typing.NDArray[np.bool_]:
        """For decimal numbers and booleans. 0.1 finds the float32 that shows as 0.1."""
        if pa.types.is_decimal(array.type):
            array = array.cast(pa.string()).cast(pa.float64())  # a direct cast may miss the nearest float
        wanted: float | None = self._boolean if pa.types.is_boolean(array.type) else None
        if pa.types.is_floating(array.type):
            wanted = self._decimal
        if wanted is None:
            return np.zeros(len(array), bool)
        return pc.equal(array, pa.scalar(wanted, array.type)).fill_null(False).to_numpy(zero_copy_only=False)

    def _arrays(self, batch: Batch) -> Iterator[tuple[Numbers, str, pa.Array]]:
        places = np.arange(len(batch))
        if batch.is_columnar:
            yield from ((places, *each) for each in zip(batch.arrays.schema.names, batch.arrays.columns, strict=True))
            return
        rows = batch.rows()
        for key in {key: None for row in rows for key in row}:
            hint = self._columns[key].hint if key in self._columns else key  # a tar's key is its hint
            values = [_searchable(row.get(key), hint) for row in rows]
            yield from ((own, key, arrays[()]) for own, arrays in by_type(places, {(): values}))


def _searchable(value: Value, hint: str) -> Value:
    """Without what can hold no match, such as pictures and arrays of numbers."""
    if isinstance(value, bytes) and hint.rpartition(".")[2] in MEDIA:
        return None
    value = decoded(value, hint)
    if isinstance(value, str | bytes | int | float | np.integer | np.bool_):
        return value
    if isinstance(value, np.floating | Decimal):
        return float(str(value))
    if isinstance(value, datetime.date | datetime.time | np.datetime64):
        return str(value)
    if is_stored_media(value):
        return {"bytes": None, "path": writable(str(value["path"] or ""))}
    if isinstance(value, Mapping):
        return {writable(str(name)): _searchable(part, "") for name, part in value.items()} or None
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "OSU"):
        return [item if isinstance(item, int | float) else _searchable(item, "") for item in value]
    return None


def _leaves(places: Numbers, array: pa.Array, is_listed: bool = False) -> Iterator[tuple[Numbers, pa.Array, bool]]:
    """The values at any depth, after the places of their rows and before whether they are the items of a list."""
    array = readable(array)
    kind = array.type
    if pa.types.is_dictionary(kind):
        yield from _leaves(places, array.dictionary_decode(), is_listed)
    elif holds_stored_media(kind):
        paths = pc.struct_field(array, "path").cast(pa.large_string())
        yield places, pc.replace_substring_regex(paths, r"^.*[/\\]", ""), False  # its folder is the same in every row
    elif pa.types.is_struct(kind):
        for part in array.flatten():
            yield from _leaves(places, part)
    elif pa.types.is_map(kind):
        yield from _leaves(places, array.cast(pa.list_(kind.field(0))))
    elif pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        if not pa.types.is_floating(kind.value_type):
            yield from _leaves(np.repeat(places, lengths), array.flatten(), True)
    elif kind in BINARY_TYPES:
        yield places, pa.array(map(_text_in, array.to_pylist()), pa.large_string()), is_listed
    else:
        yield places, array, is_listed


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind))


def _as_text(array: pa.Array) -> pa.Array:
    try:
        return array.cast(pa.large_string())
    except pa.ArrowInvalid:  # in a time zone that this machine lacks, a time shows as it is stored
        if not pa.types.is_timestamp(array.type):
            raise
        return array.cast(pa.timestamp(array.type.unit)).cast(pa.large_string())


def _text_in(content: bytes | None) -> str | None:
    if content is None or b"\0" in content[:1024]:
        return None
    found = describe(content)
    return found.value if found.kind == "text" else None


def _is_among(array: pa.Array, numbers: list[int]) -> np.typing.NDArray[np.bool_]:
    limits = np.iinfo(array.type.to_pandas_dtype())
    fitting = [number for number in numbers if limits.min <= number <= limits.max]
    if not fitting:
        return np.zeros(len(array), bool)
    return pc.is_in(array, pa.array(fitting, array.type)).to_numpy(zero_copy_only=False)
