"""The search: text matches in part and in any case, and a whole number, which may be a key, only as a whole."""

import re
from collections.abc import Iterator, Mapping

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
from dsexplore.data.views.terms import BINARY_TYPES, by_type, decoded, readable
from dsexplore.media.values import describe, is_stored_media

# Of the types of columns, those that hold no text: Arrow's, and NumPy's with the shape of a row.
ONLY_NUMBERS = re.compile(r"((\w*list<\w+: )*(u?int\d+|float\d*|double|halffloat|bool)(>(\[\d+\])?)*)( \(.*\))?")
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class Words:
    """`columns` are the known ones by key. Unless rows can have others, only those that can match are read."""

    reads_headers = False
    unjudged = 0

    def __init__(self, text: str, columns: Mapping[str, Column], is_open: bool) -> None:
        self._columns = columns
        self._text = writable(text)
        self._number = int(text) if re.fullmatch("0|-?[1-9][0-9]{0,19}", text) else None
        # Each character by its code, so that none means anything to the regular expression or to SQL.
        self._pattern = "".join(f"\\x{{{ord(character):x}}}" for character in self._text)
        self.keys: Keys = None if is_open else [key for key, column in columns.items() if self._can_match(column)]

    def _can_match(self, column: Column) -> bool:
        if not ONLY_NUMBERS.fullmatch(column.type):
            return True
        return self._number is not None and re.fullmatch(r"u?int\d+", column.type) is not None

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
                if leaf.type in TEXT_TYPES:
                    texts.append(pa.table({"place": own, "text": leaf.cast(pa.large_string())}))
                elif pa.types.is_integer(leaf.type):
                    numbers = classes if is_listed or self._number is None else [*classes, self._number]
                    is_found[own[_is_among(leaf, numbers)]] = True
        if texts:
            condition = duckdb.SQLExpression(f"regexp_matches(text, '{self._pattern}', 'i')")
            with engine.cursor() as cursor:
                found = engine.relation(cursor, pa.concat_tables(texts)).filter(condition).select("place")
                is_found[found.to_arrow_table()["place"].to_numpy()] = True
        return np.flatnonzero(is_found)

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
    if isinstance(value, str | bytes | int | np.integer):
        return value
    if is_stored_media(value):
        return {"bytes": None, "path": writable(str(value["path"] or ""))}
    if isinstance(value, Mapping):
        return {writable(str(name)): _searchable(part, "") for name, part in value.items()} or None
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "OSU"):
        return [item if isinstance(item, int) else _searchable(item, "") for item in value]
    return None


def _leaves(places: Numbers, array: pa.Array, is_listed: bool = False) -> Iterator[tuple[Numbers, pa.Array, bool]]:
    """The values at any depth, after the places of their rows and before whether they are the items of a list."""
    array = readable(array)
    kind = array.type
    if pa.types.is_dictionary(kind):
        yield from _leaves(places, array.dictionary_decode(), is_listed)
    elif pa.types.is_struct(kind) and sorted(each.name for each in kind) == ["bytes", "path"]:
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
