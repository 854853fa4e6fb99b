"""Parquet shards, as `datasets` streams them."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsexplore.base.aliases import Value
from dsexplore.base.errors import SourceError, one_line
from dsexplore.base.units import MIB
from dsexplore.data.formats.batch import UNFIT
from dsexplore.packing import stored
from dsexplore.packing.arrays import as_type
from dsexplore.packing.classes import NO_CLASS, Classes
from dsexplore.packing.columns import FILE_OF, MEDIA, Converted, Converter, several_types
from dsexplore.packing.packer import Packer, Sample
from dsexplore.packing.sources import Source
from dsexplore.packing.spool import Chunk, gathered
from dsexplore.packing.writing import Encode, Task, entry_of

# A stream holds a whole row group before it gives the first row. `datasets` also takes 100 rows of media.
GROUP_BYTES = 16 * MIB
GROUP_ROWS = 50_000
MEDIA_GROUP_ROWS = 100
MARGIN = 0.97  # as the size after compression is known only from a sample


class ParquetPacker(Packer):
    """All splits get one schema, without which `datasets` would not load them together."""

    recipe = "packed_parquet"

    def __init__(self, classes: Classes) -> None:
        super().__init__(classes)
        self._fields: dict[str, pa.Field] = {}
        self._features: dict[str, Value] = {}

    def chunks(self, source: Source) -> Iterator[Chunk]:
        return map(self._chunk, gathered(self._converted(source), lambda each: each.table.nbytes))

    def _converted(self, source: Source) -> Iterator[Converted]:
        converter = Converter(source, self.classes, self._features)
        for converted in map(converter.convert, source.batches()):
            self._widen(converted.table.schema, source)
            yield converted

    def _widen(self, schema: pa.Schema, source: Source) -> None:
        """A column may start with nulls, or with whole numbers."""
        for field in schema:
            known = self._fields.setdefault(field.name, field)
            if known.type == field.type:
                continue
            try:
                both = pa.unify_schemas([pa.schema([known]), pa.schema([field])], promote_options="permissive")
            except UNFIT:
                raise several_types(source, field.name, [str(known.type), str(field.type)]) from None
            self._fields[field.name] = both.field(0)

    def _chunk(self, waiting: list[Converted]) -> Chunk:
        """It empties `waiting`."""
        tables, sizes, stamps = zip(*waiting, strict=True)
        waiting.clear()
        table = pa.concat_tables(map(self.ready, tables))
        labels = np.full(len(table), NO_CLASS, np.int16)
        if self.classes.key in self._fields and not pa.types.is_nested(self._fields[self.classes.key].type):
            labels = self.classes.labels(table[self.classes.key].to_pylist())
        return Chunk(table, np.concatenate(sizes), labels, b"".join(stamps))

    def ready(self, piece: pa.Table) -> pa.Table:
        own = dict(zip(piece.column_names, piece.columns, strict=True))
        columns = []
        for name, field in self._fields.items():
            try:
                columns.append(as_type(own[name], field.type) if name in own else pa.nulls(len(piece), field.type))
            except UNFIT as error:
                problem = f"The column {name} has a value that does not fit its type {field.type} ({one_line(error)})."
                raise SourceError(f"{problem} Give its values one type, or pack to .tar.") from None
        return pa.Table.from_arrays(columns, schema=pa.schema(self._fields.values()))

    def encoder(self) -> Encode:
        fields = [field for name, field in self._fields.items() if not name.startswith(FILE_OF)]
        features = {field.name: self._features[field.name] for field in fields if field.name in self._features}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
        return partial(_encode, pa.schema(fields, metadata))

    def room(self, shard_bytes: int, sample: Callable[[float], Sample]) -> float:
        """The second sample is about as large as a shard or a row group, as more rows compress better."""
        room = float(shard_bytes)
        for _ in range(2):
            table, size_bytes = sample(room)
            empty = self._stored_bytes(table.slice(0, 0))
            room = max(1, MARGIN * (shard_bytes - empty) * size_bytes / max(1, self._stored_bytes(table) - empty))
        return room

    def _stored_bytes(self, table: pa.Table) -> int:
        try:
            return entry_of(Task("", self.encoder(), [table])).size_bytes
        except UNFIT as error:
            raise SourceError(f"Parquet cannot hold these rows ({one_line(error)}). Pack to .tar.") from None

    def settings(self) -> dict[str, object]:
        return {}


def _with_files(table: pa.Table) -> pa.Table:
    """The bytes of the files go into their columns."""
    for name in [name for name in table.column_names if name.startswith(FILE_OF)]:
        key = name.removeprefix(FILE_OF)
        cells = table[key].to_pylist()
        for cell, path in zip(cells, table[name].to_pylist(), strict=True):
            if path is not None:
                cell["bytes"] = stored.read(*stored.named(os.fsdecode(path))[:2])
        table = table.set_column(table.schema.get_field_index(key), key, pa.array(cells, MEDIA)).drop_columns(name)
    return table


def _encode(schema: pa.Schema, tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    has_media = MEDIA in schema.types
    most_rows = MEDIA_GROUP_ROWS if has_media else GROUP_ROWS
    # A dictionary and the extremes of pictures would cost time, and fill the footer.
    plain = [field.name for field in schema if not pa.types.is_nested(field.type)] if has_media else True
    options = {"use_dictionary": plain, "write_statistics": plain, "write_page_checksum": True}
    with pq.ParquetWriter(stream, schema, compression="snappy", **options) as writer:
        for table in map(_with_files, tables):
            groups = math.ceil(max(1, len(table) / most_rows, table.nbytes / GROUP_BYTES))
            writer.write_table(table.replace_schema_metadata(schema.metadata), max(1, math.ceil(len(table) / groups)))
