"""A block of JSON Lines as arrays, where it is sure that those hold what `JsonReader` gives row by row."""

import json
import re
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dsexplore.base.limits import is_too_deep
from dsexplore.data.formats.base import Keys
from dsexplore.data.formats.batch import UNFIT, record_batch
from dsexplore.data.formats.text_blocks import NEWLINE, as_one_value

FIRST_LINES = 50  # which give the first guess at the types
EXACT = 2**53  # a larger float may have been a whole number, which it has rounded
BARE_INF = re.compile(rb"Inf\s*[,\]}]")


class JsonBlocks:
    """pyarrow is always told the types, as it would take text for dates. Python finds them, and finds them anew."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._schema: pa.Schema | None = None

    def parse(self, content: bytes, lines: int) -> "pa.RecordBatch | None":
        objects = _object_lines(content, lines)
        if not objects or (_takes_odd_numbers() and (b"-NaN" in content or BARE_INF.search(content))):
            return None
        if not content.isascii():
            as_one_value(content, pa.string()).validate(full=True)
        for sampled in (0, FIRST_LINES, lines):
            schema = self._learn(content, sampled) if sampled else self._schema
            if schema is not None and (table := self._read(content, schema)) is not None:
                self._schema = schema
                return self._arrays(table) if len(table) == objects else None
        return None

    def count(self, content: bytes, lines: int) -> "pa.RecordBatch | None":
        """With no columns. Unlike `parse`, it also takes lines that do not parse."""
        objects = _object_lines(content, lines)
        return record_batch({}, objects) if objects else None

    def _learn(self, content: bytes, lines: int) -> "pa.Schema | None":
        """From so many lines, and from the blocks before where those agree."""
        try:
            rows = [json.loads(line) for line in content.split(b"\n", lines)[:lines] if line.strip()]
            if is_too_deep(rows):
                return None
            if self._keys is not None:
                wanted = [{key: row.get(key) for key in self._keys} for row in rows]
                rows = rows if _has_objects(pa.schema(pa.infer_type(wanted))) else wanted
            schema = pa.schema(pa.infer_type(rows))
        except (*UNFIT, RecursionError):
            return None
        with suppress(pa.ArrowException):
            return pa.unify_schemas([self._schema or schema, schema], promote_options="permissive")
        return schema

    def _read(self, content: bytes, schema: pa.Schema) -> "pa.Table | None":
        """Passing over the other columns, pyarrow would also pass over new fields inside the wanted ones."""
        is_partial = self._keys is not None and not _has_objects(schema)
        options = pyarrow.json.ParseOptions(
            explicit_schema=schema, unexpected_field_behavior="ignore" if is_partial else "error"
        )
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
        try:
            return pyarrow.json.read_json(pa.BufferReader(content), reading, options)
        except pa.ArrowException:
            return None

    def _arrays(self, table: pa.Table) -> "pa.RecordBatch | None":
        stored = table.column_names
        keys = stored if self._keys is None else self._keys
        columns = {key: table[key].combine_chunks() if key in stored else pa.nulls(len(table)) for key in keys}
        for column in columns.values():
            column.validate(full=True)
            if pa.types.is_floating(column.type) and pc.greater_equal(pc.abs(column), EXACT).true_count:
                return None
        return record_batch(columns, len(table))


@cache
def _takes_odd_numbers() -> bool:
    """Some versions of pyarrow read `Inf` and `-NaN`, which Python refuses. To look for those takes a third longer."""
    try:
        pyarrow.json.read_json(pa.BufferReader(b'{"a": Inf}'))
    except pa.ArrowException:
        return False
    return True


def _has_objects(schema: pa.Schema) -> bool:
    return any("struct<" in str(kind) for kind in schema.types)


def _object_lines(content: bytes, lines: int) -> int:
    """How many lines are not empty, if each of them starts and ends as an object does. pyarrow ignores lines."""
    codes = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(codes == NEWLINE)
    if codes[-1] != NEWLINE:
        ends = np.append(ends, len(codes))
    if len(ends) != lines:
        return 0
    starts = np.append(0, ends[:-1] + 1)
    ends = ends - (codes[np.maximum(ends - 1, 0)] == ord("\r"))
    is_filled = ends > starts
    are_objects = (codes[starts[is_filled]] == ord("{")).all() and (codes[ends[is_filled] - 1] == ord("}")).all()
    return int(is_filled.sum()) if are_objects else 0
