"""The tables that one JSON object can be, as pandas writes them."""

from typing import Literal, TypeAlias

from dsexplore.base.aliases import Value
from dsexplore.data.formats.base import Row

# "unknown" is an object of objects, whose outer names may be those of rows or of columns.
Orient: TypeAlias = Literal["list", "split", "columns", "index", "unknown"]


def orient_of(fields: dict[str, Value]) -> Orient | None:
    """None for an object that is no table."""
    values = list(fields.values())
    if is_nested(fields):
        return _orient_of_objects(fields)
    if not values or not all(isinstance(value, list) and value for value in values):
        return None
    if _is_split(fields):
        return "split"
    is_even = len({len(value) for value in values}) == 1
    has_rows_inside = any(isinstance(value[0], dict) for value in values)
    is_one_matrix = len(values) == 1 and isinstance(values[0][0], list)
    return "list" if is_even and not has_rows_inside and not is_one_matrix else None


def is_nested(fields: dict[str, Value]) -> bool:
    """Whether it is an object of objects."""
    return bool(fields) and all(isinstance(value, dict) and value for value in fields.values())


def _orient_of_objects(fields: dict[str, Value]) -> Orient | None:
    """Rows are numbered more often than columns are. Where both are, it is what pandas writes by default."""
    if all(name.isdigit() for inner in fields.values() for name in inner):
        return "columns" if len({tuple(inner) for inner in fields.values()}) == 1 else "unknown"
    if all(map(str.isdigit, fields)):
        return "index"
    shared = set.intersection(*map(set, fields.values()))
    return "unknown" if shared and len(fields) > 1 else None


def _is_split(fields: dict[str, Value]) -> bool:
    if fields.keys() - {"index"} != {"columns", "data"}:
        return False
    has_rows = all(isinstance(row, list) and len(row) == len(fields["columns"]) for row in fields["data"])
    return has_rows and ("index" not in fields or len(fields["index"]) == len(fields["data"]))


def rows_of(fields: dict[str, Value], orient: Orient) -> list[Row]:
    """Names of rows become the column `index`, unless they only count from 0."""
    if orient == "list":
        return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
    if orient == "split":
        rows = [dict(zip(map(str, fields["columns"]), values, strict=True)) for values in fields["data"]]
        index = fields.get("index", [])
    elif orient == "index":
        rows = list(fields.values())
        index = list(fields)
    else:
        index = list({at: None for column in fields.values() for at in column})
        rows = [{name: column.get(at) for name, column in fields.items()} for at in index]
    if all(str(name) == str(at) for at, name in enumerate(index)):
        return rows
    return [{"index": name, **row} for name, row in zip(index, rows, strict=True)]
