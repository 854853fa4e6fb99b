"""The settings of `load_intact()`, which loads the whole shards as `dx.open` reads them."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import TypeAlias

from dsexplore.base import codes
from dsexplore.base.units import GIB, counted, listed
from dsexplore.data.formats import csv, csv_values, kind_by_name, tar
from dsexplore.data.formats.base import FileReader, ReadOptions
from dsexplore.data.formats.json import JsonReader
from dsexplore.data.huggingface import DICT
from dsexplore.data.layout import Layout
from dsexplore.integrity.files import Examined
from dsexplore.integrity.judging import SplitResult
from dsexplore.integrity.rows.check import Scanned
from dsexplore.report.findings import Finding

IN_MEMORY_BYTES = GIB  # Parquet cannot be mapped, so more than this is streamed
Reading: TypeAlias = dict[str, object]  # how a recipe reads one shard


@dataclass(frozen=True)
class Intact:
    """`paths` are those of the shards that it loads, as the findings have them."""

    kind: str
    settings: dict[str, object]
    paths: set[str]

    @property
    def recipe(self) -> str:
        return f"intact_{self.kind}"

    @property
    def is_stream(self) -> bool:
        return self.kind in ("tar", "json", "csv") or bool(self.settings.get("streaming"))


def plan(
    layout: Layout,
    results: dict[str | None, SplitResult],
    findings: list[Finding],
    options: ReadOptions,
    scanned: Scanned | None,
) -> Intact | None:
    """None where nothing is whole, or local. Where formats are mixed, it loads the one that the damage is in."""
    findings = [each for each in findings if each.code != codes.UNEVEN_SHARDS]
    reader = _reader(results, findings)
    if reader is None:
        return None
    kept = {name: [shard for shard in result.whole if shard.reader is reader] for name, result in results.items()}
    whole = [shard for shards in kept.values() for shard in shards]
    if not all(shard.file.is_local for shard in whole):
        return None
    folder = os.path.commonpath([os.path.dirname(shard.file.absolute().path) for shard in whole])
    names = {shard.file.path: os.path.relpath(shard.file.absolute().path, folder) for shard in whole}
    absent = _absent(results, findings)
    usual, extras = _readings(whole, reader, options)
    _add_partitions(extras, layout, list(kept))
    settings: dict[str, object] = {
        "folder": folder,
        "shards": _names_by_split(kept, names) | _lost_splits(layout, absent),
        "left_out": _left_out(results, len(whole), absent, _unparsed(scanned, set(names))),
        "reading": usual,
        "extras": {names[path]: own for path, own in extras.items() if own},
    }
    if reader.kind == "parquet":
        settings["streaming"] = _memory_bytes(whole) > IN_MEMORY_BYTES
    return Intact(reader.kind, settings, set(names))


def _memory_bytes(shards: list[Examined]) -> int:
    return sum(shard.found.memory_bytes for shard in shards)


def _names_by_split(kept: dict[str | None, list[Examined]], names: dict[str, str]) -> dict[str, list[str]]:
    return {split or "train": [names[shard.file.path] for shard in shards] for split, shards in kept.items()}


def _absent(results: dict[str | None, SplitResult], findings: list[Finding]) -> list[str]:
    """What only a manifest, a gap or the list of splits names. It has no shard here, and no count."""
    examined = {shard.file.path for result in results.values() for shard in result.shards}
    return [each.path or "" for each in findings if each.code == codes.MISSING_SHARD and each.path not in examined]


def _lost_splits(layout: Layout, absent: list[str]) -> dict[str, list[str]]:
    """The absent folders of saved splits. They stay in the settings, so that no other split is taken for them."""
    if not os.path.exists(os.path.join(layout.root, DICT)):
        return {}
    return {os.path.basename(path): [] for path in absent if not os.path.splitext(path)[1]}


def _add_partitions(extras: dict[str, Reading], layout: Layout, splits: list[str | None]) -> None:
    for split in splits:
        for path, partition in layout.by_split[split].partitions.items():
            if path in extras:
                values = {column.key: (column.type, partition.values[column.key]) for column in partition.columns}
                extras[path]["partition"] = values


def _reader(results: dict[str | None, SplitResult], findings: list[Finding]) -> type[FileReader] | None:
    readers = {shard.reader for result in results.values() for shard in result.whole if shard.reader}
    if len(readers) > 1:
        damaged = {kind_by_name(each.path or "") for each in findings if each.row is None}
        readers = {reader for reader in readers if reader.kind in damaged}
    if len(readers) != 1:
        return None
    (reader,) = readers
    return reader if reader.has_recipe else None


def _readings(
    whole: list[Examined], reader: type[FileReader], options: ReadOptions
) -> tuple[Reading, dict[str, Reading]]:
    """How most shards are read, and for each one what differs from that."""
    readings = {shard.file.path: _reading(shard, reader, options) for shard in whole}
    commonest = Counter(map(repr, readings.values())).most_common(1)[0][0]
    usual = next(reading for reading in readings.values() if repr(reading) == commonest)
    extras = {
        path: {name: value for name, value in reading.items() if value != usual[name]}
        for path, reading in readings.items()
    }
    if reader.kind == "parquet":  # `datasets` would cast every shard of a stream to the types of the first
        for shard in whole:
            if shard.found.schema != whole[0].found.schema:
                extras[shard.file.path]["by_row"] = True
    return usual, extras


def _reading(shard: Examined, reader: type[FileReader], options: ReadOptions) -> Reading:
    if reader is tar.TarReader:
        return {"sample_name": tar.SAMPLE_NAME.pattern, "no_sample": tar.METADATA.pattern + b"|" + tar.LITTER.pattern}
    if reader is JsonReader:
        return {"form": _json_form(JsonReader(shard.file, options)), "key": options.key, "encoding": options.codec}
    if reader is csv.CsvReader:
        return _csv_reading(csv.CsvReader(shard.file, options))
    return {}


def _json_form(reader: JsonReader) -> str:
    if not reader.is_document:
        return reader.form
    if reader.options.key not in (None, "/"):
        return "key"
    return reader.orient or "values"


def _csv_reading(reader: csv.CsvReader) -> Reading:
    table = reader.table
    return {
        "encoding": reader.options.codec,
        "dialect": reader.dialect[1],
        "skipped_lines": table.first.line,
        "header": table.header,
        "columns": [(column.key, column.type) for column in table.columns],
        "pads": reader.options.bad_lines == "pad",
        "longest_field": csv.FIELD_CHARACTERS,
        "nulls": sorted(csv_values.NULLS),
        "integer": csv_values.INTEGER.pattern,
        "exact_digits": csv_values.EXACT_DIGITS,
        "float": csv_values.FLOATS[table.notation.decimal].pattern,
        "thousands": "." if table.notation.decimal == "," else ",",
        "rewrites": [(old.pattern, new) for old, new in table.notation.rewrites],
        "no_rows": [stray.record.cells for stray in table.strays],
    }


def _unparsed(scanned: Scanned | None, paths: set[str]) -> int:
    """How many lines of these files are no rows."""
    if scanned is None:
        return 0
    places = (scanned.locate(split, row) for split in scanned.split_counts for row in scanned.unparsed(split))
    return sum(piece.shard.path in paths for piece, _ in places)


def _left_out(results: dict[str | None, SplitResult], loaded: int, absent: list[str], lines: int) -> str:
    damaged = sum(len(result.shards) - len(result.whole) for result in results.values())
    rows = sum(result.rows_left_out for result in results.values())
    parts = []
    if damaged and all(result.is_exact for result in results.values()):
        parts.append(f"{counted(damaged, 'shard')} with {counted(rows, 'row')}")
    elif damaged:
        amount = f"about {counted(rows, 'row')} or more" if rows else "an unknown number of rows"
        parts.append(f"{counted(damaged, 'shard')} with {amount}")
    if absent:
        parts.append(f"the absent {listed(map(os.path.basename, absent), 3)}, of unknown length")
    if others := sum(len(result.whole) for result in results.values()) - loaded:
        parts.append(f"{counted(others, 'shard')} of another format")
    if lines:
        parts.append(f"{counted(lines, 'line')} that cannot be parsed")
    return f"Left out: {', and '.join(parts) or 'no rows'}."
