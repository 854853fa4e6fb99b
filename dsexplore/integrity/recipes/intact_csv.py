import csv as _csv
import io as _io
import itertools as _itertools
import re as _re
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

from dsexplore.integrity.recipes.intact_packed import _intact_open
from dsexplore.integrity.recipes.intact_streams import _intact_partitioned, _intact_streams

_INTACT: dict[str, _Any] = {}


def _intact_cell(cell: str, kind: str, shard: dict[str, _Any]) -> _Any:
    """A cell becomes a number only in a column of numbers, and only where that loses nothing."""
    text = cell.strip()
    if kind not in ("int", "float", "bool"):
        return cell or None
    if text in shard["nulls"]:
        return None
    if kind == "bool":
        return {"true": True, "false": False}.get(text.lower(), cell)
    if not _re.fullmatch(shard["float"], text):
        for old, new in shard["rewrites"]:
            text = _re.sub(old, new, text)
        if not _re.fullmatch(shard["float"], text):
            return cell
    text = text.replace(shard["thousands"], "").replace(",", ".")
    if (kind == "int" or len(text) > shard["exact_digits"]) and _re.fullmatch(shard["integer"], text):
        return int(text)
    return float(text)


def _intact_csv_records(file: _Any, shard: dict[str, _Any]) -> _Iterator[list[str]]:
    """Blank lines are no records, nor are those of nothing but delimiters, of units or of totals."""
    _csv.field_size_limit(max(_csv.field_size_limit(), shard["longest_field"]))
    parser = _csv.reader(_itertools.islice(file, shard["skipped_lines"], None), **shard["dialect"])
    while True:
        try:
            cells = next(parser)
        except StopIteration:
            return
        except _csv.Error:
            continue
        if (cells == [""] or "".join(cells).strip()) and cells not in shard["no_rows"]:
            yield cells


def _intact_csv_parses(cells: list[str], shard: dict[str, _Any]) -> bool:
    width = len(shard["columns"])
    is_header = width > 1 and [cells[0].lstrip("\ufeff"), *cells[1:]] == shard["header"]
    has_width = len(cells) >= width and not "".join(cells[width:]).strip()
    return has_width and not is_header and not _re.search("[\0\udc80-\udcff]", "".join(cells))


def _intact_csv_rows(shards: list[dict[str, _Any]]) -> _Iterator[dict[str, _Any]]:
    for shard in shards:
        with _io.TextIOWrapper(_intact_open(shard["path"]), shard["encoding"], "surrogateescape", newline="") as file:
            for cells in _intact_csv_records(file, shard):
                if shard["pads"]:
                    cells += [""] * (len(shard["columns"]) - len(cells))
                if _intact_csv_parses(cells, shard):  # any other line is left out, as load_intact says
                    typed = zip(shard["columns"], cells, strict=False)
                    row = {name: _intact_cell(cell, kind, shard) for (name, kind), cell in typed}
                    yield _intact_partitioned(row, shard)


def load_intact(*, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The whole files as a stream, or a dict of splits. Text such as 007 and NA stays text."""
    return _intact_streams(_settings, _intact_csv_rows)
