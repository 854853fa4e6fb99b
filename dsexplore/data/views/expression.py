"""A condition or a sort key in SQL: which columns it names, and its value for a batch."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from dsexplore.base.errors import OptionError
from dsexplore.base.extensions import IMAGES, SOUNDS
from dsexplore.base.spelling import option
from dsexplore.base.unicode import writable
from dsexplore.base.units import listed
from dsexplore.data import engine
from dsexplore.data.formats.base import Column
from dsexplore.data.formats.batch import Batch, Numbers
from dsexplore.data.views.terms import FACTS, Group, Path, Term, groups_of, is_media_fact

PLACE = "dsexplore: place"  # the column of the rows' places in their batch
LISTED_COLUMNS = 40
PATIENCE = 100  # batches of a source without a schema, in which a name has to turn up
MEDIA_ALIASES = {"image": IMAGES, "audio": SOUNDS}  # of the members of a tar, which have their extensions for names
WHOLE_TABLE = {
    "SUBQUERY": "a query of its own",
    "WINDOW": "a window function",
    "STAR": "* or columns()",
    "POSITIONAL_REFERENCE": "a column's place for its name",
}
CONSTANTS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
Node = dict[str, Any]  # of DuckDB's syntax tree


class _Name(NamedTuple):
    path: tuple[str, ...]
    is_sure: bool  # False for what may also be the argument of a lambda, or the schema of a function
    beside: Sequence[Node] = ()  # what it is compared with
    node: Node | None = None  # where it can be given another name


class Expression:
    """`columns` are the known ones by key. Where rows can have others, `is_open` lets it name those too."""

    def __init__(self, sql: str, columns: Mapping[str, Column], is_open: bool, noun: str = "condition") -> None:
        self.sql = sql
        self._columns = columns
        self._noun = noun
        self._batches = 0
        tree, node = self._parsed()
        self._are_renamed = False
        self.terms = self._terms(list(self._names_in(node, is_sure=True)), is_open)
        self._runnable = _sql_of(tree) if self._are_renamed else writable(sql)
        self.keys = list(dict.fromkeys(key for term in self.terms for key in term.keys))
        self.reads_headers = any(path and path[-1].lower() in FACTS for term in self.terms for path in term.paths)
        self.unjudged = 0  # rows with a value of another type than the expression takes
        self._unseen = {(term.name, *path) for term in self.terms for path in term.paths if self._is_new(term, path)}

    def _is_new(self, term: Term, path: Path) -> bool:
        """Whether only the rows can tell that there is such a thing."""
        column = term.columns[0]
        return column.key not in self._columns or (bool(path) and not is_media_fact(column, path))

    def _parsed(self) -> tuple[Node, Node]:
        """The tree of a statement that selects it, and its own node in that."""
        if not isinstance(self.sql, str) or not self.sql.strip():
            raise self._wrong("is no SQL. Give text such as \"label = 3 and name like 'a%'\"")
        query = "select json_serialize_sql(?)"
        try:
            duckdb.SQLExpression(writable(self.sql))  # which takes one expression, and nothing beside it
            [(text,)] = engine.cursor().execute(query, [f"select {writable(self.sql)}"]).fetchall()
        except duckdb.Error as error:
            raise self._wrong(f"cannot be read: {_cause(error)}") from None
        tree = json.loads(text)
        found = tree.get("statements", [{}])[0].get("node", {}).get("select_list", [])
        if len(found) != 1:
            raise self._wrong("is not one SQL expression")
        if found[0].get("alias"):
            raise self._wrong(f"cannot be read at {found[0]['alias']!r}. Put a name with spaces in double quotes")
        return tree, found[0]

    def _names_in(self, node: Node, is_sure: bool, beside: Sequence[Node] = ()) -> Iterator[_Name]:
        kind = node.get("class")
        if kind in WHOLE_TABLE:
            raise self._wrong(f"has {WHOLE_TABLE[kind]}, but it is worked out for each row by itself")
        if kind == "COLUMN_REF":
            path = tuple(node["column_names"])
            yield _Name(path, is_sure and path[0].lower() not in CONSTANTS, beside, node)
        if kind == "FUNCTION" and node.get("schema"):
            owner = tuple(node[part] for part in ("catalog", "schema") if node.get(part))
            yield _Name(owner, False)  # as in text.lower()
        values = (each for value in node.values() for each in (value if isinstance(value, list) else [value]))
        children = [each.get("expression", each) for each in values if isinstance(each, dict)]
        # The 1 in left(label, 1) is no class.
        is_comparison = str(node.get("type")).startswith("COMPARE_")
        beside = [child for child in children if is_comparison or _text_of(child) is not None]
        for child in children:
            yield from self._names_in(child, is_sure and kind != "LAMBDA", beside)

    def _terms(self, names: list[_Name], is_open: bool) -> list[Term]:
        terms: dict[str, Term] = {}
        for (name, *path), is_sure, beside, node in names:
            keys = self._keys_for(name)
            if not keys and not is_sure:
                continue
            if not keys and not is_open:
                raise self._unknown((name,))
            columns = [self._columns.get(key, Column(key, key)) for key in keys or [name]]
            term = Term(name, columns, is_translated=not path and _is_translated(columns[0], beside))
            known = terms.setdefault(name.lower(), term)
            if (known.keys, known.is_translated) == (term.keys, term.is_translated):
                term = known
            elif node is None:
                raise self._wrong(f"names both {known.name} and {name}, which SQL takes for one. Use two steps")
            else:  # a class by name and by number, or two columns that differ only in case
                term.name = f"{name} ({len(terms)})"
                terms[term.name.lower()] = term
                node["column_names"][0] = term.name
                self._are_renamed = True
            if tuple(path) not in term.paths:
                term.paths.append(tuple(path))
        return list(terms.values())

    def _keys_for(self, name: str) -> list[str]:
        if name in self._columns:
            return [name]
        if alike := [key for key in self._columns if writable(key).lower() == name.lower()]:
            return alike[:1]
        below = [key for key in self._columns if key.startswith("/") and key.lower().endswith(f"/{name.lower()}")]
        if len(below) == 1:  # an HDF5 array without its groups
            return below
        extensions = MEDIA_ALIASES.get(name.lower(), ())
        return [key for key, column in self._columns.items() if column.hint in extensions]

    def matches(self, batch: Batch) -> Numbers:
        """The places of the rows for which it is true."""
        found = [table[PLACE].to_numpy() for table in self._answers(batch, is_condition=True)]
        return found[0] if len(found) == 1 else np.sort(np.concatenate([np.empty(0, np.int64), *found]))

    def values(self, batch: Batch) -> list[pa.Table]:
        """Places beside their values, in a table for each type that the rows have."""
        return self._answers(batch, is_condition=False)

    def _answers(self, batch: Batch, is_condition: bool) -> list[pa.Table]:
        """A few stray values of another type are passed over. Where no row can be judged, the expression is wrong."""
        groups = groups_of(batch, self.terms)
        self._unseen.difference_update(*(group.seen for group in groups))
        self._batches += 1
        if self._batches >= PATIENCE:
            self.require_names()
        answers = []
        failures = []
        for group in groups:
            try:
                answers.append(self._answer(group, is_condition))
            except duckdb.Error as error:
                failures.append((group, error))
        if failures and (not answers or any(2 * len(group.places) > len(batch) for group, _ in failures)):
            raise self._wrong(f"cannot work: {_cause(failures[0][1])}")
        self.unjudged += sum(len(group.places) for group, _ in failures)
        return answers

    def _answer(self, group: Group, is_condition: bool) -> pa.Table:
        with engine.cursor() as cursor:
            rows = engine.relation(cursor, pa.table({**group.columns, PLACE: group.places}))
            expression = duckdb.SQLExpression(self._runnable)
            place = duckdb.SQLExpression(f'"{PLACE}"')
            if is_condition:
                return rows.filter(expression).select(place).to_arrow_table()
            # A filter refuses sum() and its like, which would else be worked out for each batch.
            rows = rows.filter(expression.isnull() | expression.isnotnull())
            return rows.select(place, expression.alias("value")).to_arrow_table()

    def require_names(self) -> None:
        """Raises for a name that no row so far has had."""
        if self._batches and (unseen := sorted(self._unseen.copy())):
            raise self._unknown(unseen[0])

    def _unknown(self, path: tuple[str, ...]) -> OptionError:
        problem = f"names {'.'.join(map(engine.name_in_sql, path))}, which "
        problem += "none of the first rows has" if self._batches >= PATIENCE else "no row has"
        if len(path) > 1 and self._keys_for(path[0]):
            problem += ". A picture has width, height, mode and bytes, and a sound seconds, rate, channels and bytes"
        elif owners := [key for key, column in self._columns.items() if is_media_fact(column, path)]:
            problem += f". Perhaps it is {engine.name_in_sql(owners[0])}.{path[0]}"
        elif path == ("split",):
            problem += f". {option('split')} chooses a split when the data is opened"
        elif close := difflib.get_close_matches(path[0], self._columns, 1):
            problem += f". Perhaps it is {engine.name_in_sql(close[0])}"
        elif len(path) == 1 and self._noun == "condition":
            problem += f". Text stands in single quotes, as in {engine.text_in_sql(path[0])}"
        return self._wrong(problem)

    def _wrong(self, problem: str) -> OptionError:
        names = (
            engine.name_in_sql(key) + (f" ({column.type[:30]})" if column.type else "")
            for key, column in self._columns.items()
        )
        problem = problem.rstrip(".")
        return OptionError(
            f"The {self._noun} {self.sql!r} {problem}. The columns are: {listed(names, LISTED_COLUMNS)}."
        )


def _sql_of(tree: Node) -> str:
    [(statement,)] = engine.cursor().execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
    return str(statement).removeprefix("SELECT ")


def _is_translated(column: Column, beside: Sequence[Node]) -> bool:
    """Whether a class is compared in the other form than it is stored in. A folder stores its name."""
    names = column.class_names
    constants = [_text_of(node) for node in beside if node.get("class") == "CONSTANT"]
    texts = [text for text in constants if text is not None]
    if column.type == "class":
        return bool(constants) and not texts and not all(name.isdigit() for name in names)
    return bool(names) and any(text in names or not text.isdigit() for text in texts)


def _text_of(constant: Node) -> str | None:
    """DuckDB 1 has a constant as a value, and DuckDB 2 as a literal."""
    if constant.get("class") != "CONSTANT":
        return None
    literal = constant.get("literal", {})
    text = literal.get("text", "") if literal.get("kind") == "STRING" else constant.get("value", {}).get("value")
    return text if isinstance(text, str) else None


def _cause(error: Exception) -> str:
    return str(error).splitlines()[0].split("Error: ", 1)[-1].rstrip("!")
