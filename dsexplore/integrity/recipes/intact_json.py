import io as _io
import json as _json
import re as _re
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

from dsexplore.integrity.recipes.intact_packed import _intact_open
from dsexplore.integrity.recipes.intact_streams import _intact_partitioned, _intact_streams

_INTACT: dict[str, _Any] = {}


def _intact_json_lines(file: _Any) -> _Iterator[_Any]:
    """A line that does not parse is left out, as load_intact says."""
    for line in file:
        if not line.isascii() and _re.search("[\udc80-\udcff]", line):  # bytes of another encoding
            continue
        try:
            yield _json.loads(line.lstrip("\ufeff"))
        except ValueError:
            continue


def _intact_json_values(text: str) -> _Iterator[_Any]:
    decoder = _json.JSONDecoder()
    filled = _re.compile(r"[^ \t\r\n\ufeff]")
    end = 0
    while start := filled.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _intact_json_records(file: _Any, shard: dict[str, _Any]) -> _Any:
    form = shard["form"]
    if form == "lines":
        return _intact_json_lines(file)
    values = _intact_json_values(file.read())
    if form == "values":
        return values
    whole = next(values)
    if form == "array":
        return whole
    return whole[shard["key"]] if form == "key" else _intact_json_table(whole, form)


def _intact_json_table(whole: dict[str, _Any], orient: str) -> list[dict[str, _Any]]:
    """The rows of a table that is one object, as pandas writes it. Names of rows become the column `index`."""
    if orient == "list":
        return [dict(zip(whole, values, strict=True)) for values in zip(*whole.values(), strict=True)]
    if orient == "split":
        rows = [dict(zip(map(str, whole["columns"]), values, strict=True)) for values in whole["data"]]
        index = whole.get("index", [])
    elif orient == "index":
        rows = list(whole.values())
        index = list(whole)
    else:
        index = list({at: None for column in whole.values() for at in column})
        rows = [{name: column.get(at) for name, column in whole.items()} for at in index]
    if all(str(name) == str(at) for at, name in enumerate(index)):
        return rows
    return [{"index": name, **row} for name, row in zip(index, rows, strict=True)]


def _intact_json_rows(shards: list[dict[str, _Any]]) -> _Iterator[dict[str, _Any]]:
    for shard in shards:
        with _io.TextIOWrapper(_intact_open(shard["path"]), shard["encoding"], "surrogateescape", newline="") as file:
            for record in _intact_json_records(file, shard):
                yield _intact_partitioned(record if isinstance(record, dict) else {"value": record}, shard)


def load_intact(*, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The whole files as a stream, or a dict of splits. Values are as written: no type is guessed."""
    return _intact_streams(_settings, _intact_json_rows)
