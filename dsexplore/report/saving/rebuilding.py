"""Makes a result from a document. Our own annotations say what each value is, and the document never does."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, NewType, TypeAlias, Union, get_args, get_origin, get_type_hints

import pandas as pd

from dsexplore.report.findings import Finding
from dsexplore.report.results import Result
from dsexplore.report.saving.catalogue import TYPES
from dsexplore.report.saving.documents import FORMS, Document, inside, public_fields

Way: TypeAlias = Callable[[Any, Any, str], Any]  # from a plain value, its annotation and its place

COLUMN_TYPES: dict[str, Any] = {
    "int": "int64",
    "float": "float64",
    "bool": "bool",
    "nullable int": "Int64",
    "object": object,
}
JSON_TYPES: dict[type, tuple[type, ...]] = {
    str: (str,),
    bool: (bool, int),
    int: (int, float),  # a count of bytes may have come from a division
    float: (float, int),
    NoneType: (NoneType,),
}


class MisfitError(ValueError):
    """A value of the document is not what its place calls for."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place.lstrip('/') or 'the result'} {problem}")


class UnknownTypeError(Exception):
    """The document names a type of result that this release does not have."""


def rebuild(document: Document) -> Result:
    """The result, which says what the document says, however this release would judge its figures."""
    return _Reader(document.get(FORMS, {})).result(document, "")


@cache
def annotations_of(kind: type) -> dict[str, Any]:
    """Of the fields that are saved. Those of the others may name what is imported only for type checking."""
    hints = {}
    for field in public_fields(kind):
        owner = next(base for base in kind.__mro__ if field.name in inspect.get_annotations(base))
        holder = type("Holder", (), {"__annotations__": {field.name: field.type}})
        hints[field.name] = get_type_hints(holder, vars(sys.modules[owner.__module__]))[field.name]
    return hints


@cache
def statements_of(kind: type[Result]) -> dict[str, Any]:
    """The annotations of what a result derives from its fields and saves beside them."""
    derived = {name: get_type_hints(inspect.getattr_static(kind, name).func)["return"] for name in kind.derived}
    return {"verdict": str, "findings": list[Finding], **derived}


class _Reader:
    def __init__(self, forms: Mapping[str, Document]) -> None:
        self._forms = forms
        self._records: dict[str, object] = {}
        self._ways: dict[object, Way] = {
            **dict.fromkeys((Any, object), self._untyped),
            **dict.fromkeys(JSON_TYPES, self._scalar),
            **dict.fromkeys((Union, UnionType), self._either),
            **dict.fromkeys((list, tuple, Sequence), self._sequence),
            **dict.fromkeys((dict, Mapping), self._mapping),
            Literal: self._choice,
            Path: lambda plain, _, place: Path(self.value(plain, str, place)),
            pd.DataFrame: self._table,
        }

    def value(self, plain: Any, hint: Any, place: str) -> Any:
        form = self._forms.get(place, {})
        if "float" in form:
            plain = float(form["float"])
        return self.way_to_read(hint)(plain, hint, place)

    def way_to_read(self, hint: Any) -> Way:
        """Raises TypeError for an annotation that no saved field may have."""
        if way := self._ways.get(get_origin(hint) or hint):
            return way
        if isinstance(hint, NewType):
            return lambda plain, _, place: self.value(plain, hint.__supertype__, place)
        if dataclasses.is_dataclass(hint):
            return self._record
        if hasattr(hint, "_fields"):
            return self._named_tuple
        raise TypeError(f"A field of type {hint} cannot be saved.")

    def result(self, plain: Document, place: str) -> Result:
        name = self.value(plain.get("type"), str, inside(place, "type"))
        if name not in TYPES:
            raise UnknownTypeError(name)
        kind = resolve_name(f"dsexplore.{TYPES[name]}")
        if plain.get("kind") != kind.kind:
            raise MisfitError(inside(place, "kind"), f"is not {kind.kind!r}")
        result: Result = self._from_fields(plain, kind, place)
        for name, hint in statements_of(kind).items():
            if name not in plain and name not in kind.derived:
                raise MisfitError(inside(place, name), "is missing")
            if name in plain and name not in annotations_of(kind):
                vars(result)[name] = self.value(plain[name], hint, inside(place, name))
        return result

    def _record(self, plain: Any, hint: Any, place: str) -> Any:
        _expect(plain, dict, place)
        record = self.result(plain, place) if issubclass(hint, Result) else self._from_fields(plain, hint, place)
        if not isinstance(record, hint):
            raise MisfitError(place, f"is no {hint.__name__}")
        first = self._records.get(self._forms.get(place, {}).get("same_as", ""))
        self._records[place] = first if type(first) is type(record) else record
        return self._records[place]

    def _from_fields(self, plain: Document, kind: Any, place: str) -> Any:
        """A field that came later takes its default. One that has gone since stays in `to_dict()`."""
        values = {}
        for field in public_fields(kind):
            at = inside(place, field.name)
            if field.name in plain and field.init:
                values[field.name] = self.value(plain[field.name], annotations_of(kind)[field.name], at)
            elif field.init and field.default is field.default_factory is dataclasses.MISSING:
                raise MisfitError(at, "is missing")
        return kind(**values)

    def _named_tuple(self, plain: Any, hint: Any, place: str) -> Any:
        _expect(plain, list, place)
        members = enumerate(zip(plain, get_type_hints(hint).values(), strict=False))
        return hint(*(self.value(item, its_hint, inside(place, at)) for at, (item, its_hint) in members))

    def _untyped(self, plain: Any, _hint: Any, place: str) -> Any:
        if isinstance(plain, list):
            return self._sequence(plain, Sequence, place)
        return self._mapping(plain, dict, place) if isinstance(plain, dict) else plain

    def _scalar(self, plain: Any, hint: type, place: str) -> Any:
        if plain is None and hint is float:  # a gap, as written before there were forms
            return float("nan")
        if type(plain) not in JSON_TYPES[hint]:
            raise MisfitError(place, f"is no {hint.__name__}")
        return plain

    def _choice(self, plain: Any, hint: Any, place: str) -> Any:
        if plain not in get_args(hint):
            raise MisfitError(place, f"is none of {', '.join(map(repr, get_args(hint)))}")
        return plain

    def _either(self, plain: Any, hint: Any, place: str) -> Any:
        if plain is None and NoneType in get_args(hint):
            return None
        misfits = []
        for each in get_args(hint):
            try:
                return self.value(plain, each, place)
            except MisfitError as misfit:
                misfits.append(misfit)
        raise misfits[0]

    def _sequence(self, plain: Any, hint: Any, place: str) -> Sequence[Any]:
        _expect(plain, list, place)
        is_tuple = (get_origin(hint) or hint) is tuple
        hints = get_args(hint) or (Any, ...)
        if not is_tuple or hints[-1] is ...:
            hints = (hints[0],) * len(plain)
        if len(hints) != len(plain):
            raise MisfitError(place, f"does not have {len(hints)} values")
        items = [self.value(item, hints[at], inside(place, at)) for at, item in enumerate(plain)]
        return tuple(items) if is_tuple or "tuple" in self._forms.get(place, {}) else items

    def _mapping(self, plain: Any, hint: Any, place: str) -> dict[Any, Any]:
        _expect(plain, dict, place)
        key_hint, item_hint = get_args(hint) or (str, Any)
        as_key = key_hint if key_hint in (int, float) else str
        return {as_key(key): self.value(item, item_hint, inside(place, key)) for key, item in plain.items()}

    def _table(self, plain: Any, _hint: Any, place: str) -> pd.DataFrame:
        rows = self._sequence(plain, list[dict[str, Any]], place)
        form = self._forms.get(place, {})
        kinds = form.get("columns") or dict.fromkeys(rows[0] if rows else (), "inferred")
        columns = {}
        for name, kind in kinds.items():
            try:
                columns[name] = pd.Series([row[name] for row in rows], dtype=COLUMN_TYPES.get(kind))
            except (KeyError, TypeError, ValueError):
                raise MisfitError(place, f"has a row with a wrong or missing {name}") from None
        table = pd.DataFrame(columns)
        return table.set_axis(form["index"]) if "index" in form else table


def _expect(plain: object, kind: type, place: str) -> None:
    if not isinstance(plain, kind):
        raise MisfitError(place, f"is no {kind.__name__}")
