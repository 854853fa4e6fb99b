"""Turns a result into the plain values that `to_dict()` gives and `save()` writes."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from dsexplore.base.secrets import hide_values, process_secrets, redact_sources

if TYPE_CHECKING:
    from dsexplore.report.results import Result

Document: TypeAlias = dict[str, Any]

VERSION = 1  # a version may gain keys. It goes up where a key is lost or changes its meaning
CODE_FIELD = "code"  # it has to run as it is, so an export takes each secret as an argument
FORMS = "forms"  # the key of what JSON cannot say: for a place such as "/best", a note on the value there


def inside(place: str, key: object) -> str:
    """The place of a member, as a JSON pointer."""
    return f"{place}/{str(key).replace('~', '~0').replace('/', '~1')}"


def public_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    """The fields of a dataclass that are saved."""
    return [field for field in dataclasses.fields(kind) if not field.name.startswith("_")]


def document_of(result: "Result") -> Document:
    """Its fields, and what it says of them."""
    writer = _Writer()
    body = writer.plain(result, "")
    return {"version": VERSION, **body, FORMS: writer.forms}


def without_secrets(document: Document) -> Document:
    """A copy of a document that another release may have written."""
    copy: Document = _Writer().plain(document, "")
    return copy


class _Writer:
    def __init__(self) -> None:
        self.forms: dict[str, Document] = {}
        self._secrets = process_secrets()
        self._records: dict[int, tuple[str, object]] = {}  # with the record, so that its id is not used again

    def plain(self, value: Any, place: str, is_typed: bool = True) -> Any:
        """`is_typed` says that the annotation of a field tells a tuple from a list here."""
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, str | os.PathLike):
            return hide_values(redact_sources(str(value)), self._secrets)
        if isinstance(value, float) and not math.isfinite(value):
            self.forms[place] = {"float": str(value)}
            return None
        if isinstance(value, Mapping):
            return self._mapping(value, place)
        if isinstance(value, list | tuple):
            if isinstance(value, tuple) and not is_typed:
                self.forms[place] = {"tuple": True}
            return [self.plain(item, inside(place, at), is_typed) for at, item in enumerate(value)]
        if isinstance(value, pd.DataFrame):
            return self._table(value, place)
        return self._record(value, place) if dataclasses.is_dataclass(value) else value

    def _mapping(self, mapping: Mapping[Any, Any], place: str) -> Document:
        items = {self.plain(str(key), place): item for key, item in mapping.items()}
        return {key: self._member(key, item, place, is_typed=False) for key, item in items.items()}

    def _member(self, name: str, value: Any, place: str, is_typed: bool = True) -> Any:
        if name == CODE_FIELD and isinstance(value, str):
            return hide_values(value, self._secrets)
        return self.plain(value, inside(place, name), is_typed)

    def _record(self, record: Any, place: str) -> Document:
        from dsexplore.report.results import Result

        members: Document = {}
        if isinstance(record, Result):
            # The findings come first, as asking for them may measure something of which the verdict then speaks.
            findings = record.findings
            members = {"kind": record.kind, "type": type(record).__name__, "verdict": record.verdict}
            members |= {"findings": findings, **{name: getattr(record, name) for name in record.derived}}
        members |= {field.name: getattr(record, field.name) for field in public_fields(record)}
        first_place, _ = self._records.setdefault(id(record), (place, record))
        if first_place != place and place.count("/") == 1:  # as a tuning's `best` is one of its `runs`
            self.forms[place] = {"same_as": first_place}
        return {name: self._member(name, value, place) for name, value in members.items()}

    def _table(self, table: pd.DataFrame, place: str) -> list[Document]:
        """A row a dict. A gap in a column of numbers needs no note, as the type of the column brings it back."""
        kinds = {str(name): _column_kind(dtype) for name, dtype in table.dtypes.items()}
        self.forms[place] = {"columns": kinds}
        if not table.index.equals(pd.RangeIndex(len(table))):
            self.forms[place]["index"] = self.plain(table.index.tolist(), place + "#index")
        rows = []
        for at, row in enumerate(table.to_dict("records")):
            cells = {str(name): None if _is_gap(cell, kinds[str(name)]) else cell for name, cell in row.items()}
            rows.append(self._mapping(cells, inside(place, at)))
        return rows


def _column_kind(dtype: Any) -> str:
    """Names that mean the same in every release of pandas."""
    if isinstance(dtype, np.dtype):
        return {"i": "int", "u": "int", "f": "float", "b": "bool"}.get(dtype.kind, "object")
    return "nullable int" if pd.api.types.is_integer_dtype(dtype) else "inferred"


def _is_gap(cell: object, kind: str) -> bool:
    return cell is pd.NA or (kind != "object" and isinstance(cell, float) and math.isnan(cell))
