"""Counts the values, lengths and traits of columns in DuckDB, which goes on on disk where memory is short."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsexplore.base.aliases import Value
from dsexplore.base.unicode import writable
from dsexplore.base.units import MIB
from dsexplore.data import engine
from dsexplore.data.formats.arrow_values import rows_of_batch
from dsexplore.data.formats.base import CHUNK_ROWS, BadRow, Column, Row
from dsexplore.data.formats.batch import Batch
from dsexplore.data.measurements import Facts, facts_of

LABEL_CHARACTERS = 60  # longer texts are compared by their hash
EXACT = 2**53  # a float would round a larger whole number, so that is also counted by its digits
HUGE = 2**1000  # leaves room for a difference of two floats
WAITING_BYTES = 16 * MIB  # of values, before they are handed over
ENTRY_BYTES = 100  # what one takes in Python beside its text
INTEGERS = (int, np.integer)
VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}  # which few functions take
SCHEMA = pa.schema({"series": pa.int32(), "number": pa.float64(), "label": pa.large_string()})
HANDED = f"""
    select series, number, if(length(label) > {LABEL_CHARACTERS}, left(label, {LABEL_CHARACTERS}), label) as label,
        if(length(label) > {LABEL_CHARACTERS}, hash(label), null) as digest, count(*) as n
    from waiting group by all
"""
RANGES = f"""
    with numbers as (select series, number, sum(n) as n from counts where abs(number) < {float(HUGE)} group by all),
    running as (
        select *, sum(n) over (partition by series order by number) as upto, sum(n) over (partition by series) as total
        from numbers
    )
    select series, min(number), min(number) filter (2 * upto >= total) / 2 + min(number) filter (2 * upto > total) / 2,
        max(number), bool_and(number = round(number))
    from running group by series
"""


class Measure(NamedTuple):
    """What is counted: "value", "length" or a trait, among those values of a column that are of one kind."""

    key: str
    kind: str
    name: str


class Spread(NamedTuple):
    least: float
    median: float
    greatest: float


class Entry(NamedTuple):
    """One value, with how often it comes. A text's number is its length."""

    number: float | None
    label: str | None
    is_cut: bool
    rows: int


@dataclass
class Series:
    """The counts of one measure. `spread` is that of its finite numbers."""

    rows: int
    distinct: int
    spread: Spread | None = None
    is_whole: bool = False


class Tally:
    """Add rows or batches, then ask for `series`, and last for `commonest` and `binned`."""

    def __init__(self, database: engine.Connection, known: Iterable[Column]) -> None:
        self._database = database
        self.columns = {column.key: column for column in known}
        self.rows = 0
        self.bad_rows = 0
        self.kinds: dict[str, Counter[str]] = defaultdict(Counter)  # by column, without null
        self.sizes = Counter[str]()
        self.with_floats = set[str]()
        self._ids: dict[tuple[str, str, str], int] = {}  # by a measure, which is slow to make for each value
        self._entries: list[tuple[int, float | None, str | None]] = []
        self._tables: list[pa.Table] = []
        self._waiting_bytes = 0
        database.execute("create table seen (series int, number double, label text, digest ubigint, n bigint)")

    def add_row(self, row: Row) -> None:
        """Its columns have to be in `columns`."""
        for key, value in row.items():
            self._add_value(key, value)
        self.rows += 1
        self.bad_rows += isinstance(row, BadRow)
        self._hand_over(WAITING_BYTES)

    def add_arrays(self, batch: Batch) -> None:
        for key, array in zip(batch.arrays.schema.names, batch.arrays.columns, strict=True):
            self._add_array(key, array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
        self.rows += len(batch)

    def _add_array(self, key: str, array: pa.Array) -> None:
        array = array.cast(VIEWS[array.type]) if array.type in list(VIEWS) else array
        kind = array.type
        present = array if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) else array.drop_null()
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            self.sizes[key] += pc.sum(pc.binary_length(present), min_count=0).as_py()
            self._add_table(key, "text", pc.utf8_length(present), present)
        elif pa.types.is_boolean(kind):
            self.sizes[key] += len(present)
            self._add_table(key, "boolean", pa.nulls(len(present)), pc.if_else(present, "True", "False"))
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            self.sizes[key] += 8 * len(present)
            self._add_numbers(key, present)
        else:
            for at in range(0, len(present), CHUNK_ROWS):
                for row in rows_of_batch(pa.record_batch([present.slice(at, CHUNK_ROWS)], ["value"]), preview=True):
                    self._add_value(key, row["value"])
        self._hand_over(WAITING_BYTES)

    def _add_numbers(self, key: str, array: pa.Array) -> None:
        numbers = array.cast(pa.float64(), safe=False)
        if pa.types.is_floating(array.type):
            self.with_floats.add(key)
            numbers = numbers.filter(pc.invert(pc.is_nan(numbers)))
        labels = pa.nulls(len(numbers))
        if pa.types.is_integer(array.type) and (is_long := pc.greater_equal(pc.abs(numbers), float(EXACT))).true_count:
            labels = pc.if_else(is_long, array.cast(pa.string()), None)
        self._add_table(key, "number", numbers, labels)

    def _add_table(self, key: str, kind: str, numbers: pa.Array, labels: pa.Array) -> None:
        if len(numbers):
            self.kinds[key][kind] += len(numbers)
            ids = np.full(len(numbers), self._id(key, kind, "value"), np.int32)
            self._tables.append(pa.table([ids, numbers, labels], SCHEMA.names).cast(SCHEMA))
            self._waiting_bytes += self._tables[-1].nbytes

    def _id(self, key: str, kind: str, name: str) -> int:
        return self._ids.setdefault((key, kind, name), len(self._ids))

    def _add_value(self, key: str, value: Value) -> None:
        facts = facts_of(value, self.columns[key].hint)
        self.sizes[key] += facts.size_bytes
        if facts.kind == "number" and not isinstance(facts.value, INTEGERS):
            self.with_floats.add(key)
        if facts.kind == "null" or (facts.kind == "number" and facts.value != facts.value):
            return
        self.kinds[key][facts.kind] += 1
        for name, number, label in _measures(facts):
            self._entries.append((self._id(key, facts.kind, name), number, label))
            self._waiting_bytes += ENTRY_BYTES + len(label or "")

    def _hand_over(self, least_bytes: int) -> None:
        if self._waiting_bytes <= least_bytes:
            return
        if self._entries:
            self._tables.append(pa.table(list(map(list, zip(*self._entries, strict=True))), schema=SCHEMA))
        waiting = pa.concat_tables(self._tables).combine_chunks()
        self._entries = []
        self._tables = []
        self._waiting_bytes = 0
        self._query(f"insert into seen {HANDED}", waiting)

    def _query(self, sql: str, waiting: pa.Table) -> list[tuple[Value, ...]]:
        engine.relation(self._database, waiting).create_view("waiting")
        return self._database.execute(sql).fetchall()

    def series(self) -> dict[Measure, Series]:
        self._hand_over(0)
        execute = self._database.execute
        execute(
            "create table counts as select series, number, label, digest, sum(n)::bigint as n from seen group by all"
        )
        execute("drop table seen")
        totals = execute("select series, sum(n), count(*) from counts group by series").fetchall()
        found = {at: Series(rows, distinct) for at, rows, distinct in totals}
        for at, least, median, greatest, is_whole in execute(RANGES).fetchall():
            found[at].spread = Spread(least, median, greatest)
            found[at].is_whole = is_whole
        return {Measure(*measure): found[at] for measure, at in self._ids.items() if at in found}

    def commonest(self, most: Mapping[Measure, int]) -> dict[Measure, list[Entry]]:
        """So many values of each of these measures."""
        limits = {"series": [self._ids[measure] for measure in most], "most": list(most.values())}
        sql = """
            select series, number, label, digest is not null, n from counts join waiting using (series)
            qualify row_number() over (partition by series order by n desc, label, number) <= most
            order by series, n desc, label, number
        """
        found = defaultdict(list)
        for at, *entry in self._query(sql, pa.table(limits)) if most else ():
            found[at].append(Entry(*entry))
        return {measure: found[self._ids[measure]] for measure in most}

    def binned(self, starts: Mapping[Measure, Sequence[float]]) -> dict[Measure, list[int]]:
        """How many finite numbers there are from each start to the next."""
        bins = [{"series": self._ids[measure], "first": float(each)} for measure, own in starts.items() for each in own]
        sql = f"""
            select counts.series, first, sum(n) from counts
            asof join waiting on counts.series = waiting.series and number >= first
            where number < {float(HUGE)} group by all
        """
        found = {(at, first): rows for at, first, rows in self._query(sql, pa.Table.from_pylist(bins))} if bins else {}
        return {measure: [found.get((self._ids[measure], each), 0) for each in own] for measure, own in starts.items()}


def _measures(facts: Facts) -> Iterable[tuple[str, float | None, str | None]]:
    """Each with its name, and with a number, a label or both."""
    value = facts.value
    if facts.kind == "number":
        is_long = isinstance(value, INTEGERS) and abs(int(value)) >= EXACT
        is_huge = is_long and abs(int(value)) >= HUGE
        yield "value", None if is_huge else float(value), hex(value) if is_huge else str(value) if is_long else None
    elif value is not None and isinstance(value, Hashable):
        yield "value", facts.length, writable(str(value))
    elif facts.length is not None:
        yield "length", facts.length, None
    for name, trait in facts.traits.items():
        yield name, None, str(trait)
        if name == "size":
            width, height = str(trait).split("×")
            yield "width", int(width), None
            yield "height", int(height), None
