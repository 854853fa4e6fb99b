"""The order of rows by a column, which DuckDB finds on disk where memory is short."""

from contextlib import closing

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsexplore.base.errors import OptionError
from dsexplore.data import engine
from dsexplore.data.formats.base import Column
from dsexplore.data.formats.batch import Numbers
from dsexplore.data.views.expression import PLACE, Expression
from dsexplore.data.views.steps import NO_ROWS, Scan, Sort


def _sort_key(column: str, columns: dict[str, Column]) -> str:
    """A column's name is never SQL, nor is it with a field after it. Anything else is."""
    if not isinstance(column, str):
        raise OptionError(f"sort({column!r}) cannot work. Name one column. To break ties, sort by another first.")
    if column in columns:
        return engine.name_in_sql(column)
    name, _, part = column.rpartition(".")
    return (
        f"{engine.name_in_sql(name)}.{engine.name_in_sql(part)}" if name in columns and part.isidentifier() else column
    )


def sorted_numbers(scan: Scan, step: Sort, ranks: Numbers | None = None) -> Numbers:
    """The rows in order. Ties keep the order of their `ranks`, and what has no value comes last.

    Numbers, text and other values are each sorted among themselves, as one type for all would spoil the numbers.
    """
    columns, is_open = scan.columns()
    key = Expression(_sort_key(step.column, columns), columns, is_open, "sort key")
    tables: dict[pa.DataType, str] = {}
    with engine.database() as database:
        with closing(scan.each(key.values, key.keys, key.reads_headers)) as results:
            for first, answers in results:
                for answer in answers:
                    _store(database, tables, first + answer[PLACE].to_numpy(), answer["value"], ranks)
        key.require_names()
        scan.unjudged = key.unjudged
        places = engine.interruptibly(database, lambda: _in_order(database, tables, step)) if tables else NO_ROWS
    is_left = np.ones(scan.rows, bool)
    is_left[places] = False
    left = np.flatnonzero(is_left)
    places = np.concatenate([places, left if ranks is None else left[np.argsort(ranks[left])]])
    return places if scan.among is None else scan.among[places]


def _store(
    database: engine.Connection,
    tables: dict[pa.DataType, str],
    places: Numbers,
    values: pa.ChunkedArray,
    ranks: Numbers | None,
) -> None:
    """In a table for their type."""
    table = pa.table({"place": places, "rank": places if ranks is None else ranks[places], "value": values})
    table = table.filter(pc.invert(values.is_null(nan_is_null=True)))
    if not len(table):
        return
    rows = engine.relation(database, table)
    if values.type in tables:
        rows.insert_into(tables[values.type])
    else:
        tables[values.type] = f"part{len(tables)}"
        rows.create(tables[values.type])


def _in_order(database: engine.Connection, tables: dict[pa.DataType, str], step: Sort) -> Numbers:
    families = {name: _family(kind) for kind, name in tables.items()}
    parts = " union all by name ".join(
        f"select place, rank, value as {families[name]} from {name}" for name in families
    )
    way = "desc" if step.descending else "asc"
    keys = ", ".join(f"{family} {way} nulls last" for family in sorted(set(families.values())))
    try:
        return database.sql(f"select place from ({parts}) order by {keys}, rank").to_arrow_table()["place"].to_numpy()
    except (duckdb.BinderException, duckdb.ConversionException):
        kinds = " and ".join(map(str, tables))
        raise OptionError(f"{step.column} cannot be sorted, as it holds {kinds}. Sort by one of its parts.") from None


def _family(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "a_number"
    return "c_other" if pa.types.is_nested(kind) or pa.types.is_temporal(kind) else "b_text"
