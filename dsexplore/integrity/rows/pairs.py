"""The findings about copies, and the first few pairs as a person can compare them."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.unicode import writable
from dsexplore.base.units import listed
from dsexplore.data.formats.arrow_values import with_feature
from dsexplore.data.formats.base import Column, Row
from dsexplore.integrity.rows.cases import Case, folded, where_of
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.copies import BY_LOOKS, EQUAL, OTHER_LABEL, Copies, find_copies
from dsexplore.integrity.rows.counts import FOLD, Example
from dsexplore.integrity.rows.pieces import file_of, key_of
from dsexplore.integrity.rows.roles import roles_of
from dsexplore.media import images
from dsexplore.media.values import Content, understand
from dsexplore.report.findings import Finding

MOST_PAIRS = 30  # that a report holds pictures of
THUMBNAIL_PIXELS = 128
SHOWN_CHARACTERS = 200
SHOWN_VALUES = 6
LABEL_CHARACTERS = 40


@dataclass(frozen=True)
class Side:
    """One row of a pair. `picture` is a data URI, or empty."""

    split: str | None
    row: int
    key: str | None
    text: str
    picture: str


@dataclass(frozen=True)
class Pair:
    """A copy beside its twin."""

    code: Code
    copy: Side
    twin: Side


class _Seen(NamedTuple):
    """A row that was read again. It has no values where that would run the user's code."""

    example: Example
    content: dict[str, Content]
    label: str


def copy_findings(scanned: Scanned) -> tuple[list[Finding], list[Pair]]:
    found = find_copies(scanned)
    wanted = defaultdict(set)
    for copies in found:
        wanted[copies.split].update(copies.rows[:FOLD].tolist())
        wanted[copies.twin_split].update(copies.twins[:FOLD].tolist())
    seen = {split: _read(scanned, split, rows) for split, rows in wanted.items()}
    findings = [finding for copies in found for finding in _findings(scanned, copies, seen)]
    pairs = []
    for copies in found:
        shown = max(1, min(FOLD, MOST_PAIRS // len(found)))
        for row, twin in zip(copies.rows[:shown].tolist(), copies.twins[:shown].tolist(), strict=True):
            sides = (
                _side(copies.split, seen[copies.split][row]),
                _side(copies.twin_split, seen[copies.twin_split][twin]),
            )
            if sides[0].text or sides[0].picture:
                pairs.append(Pair(copies.code, *sides))
    return findings, pairs


def _read(scanned: Scanned, split: str | None, numbers: set[int]) -> dict[int, _Seen]:
    rows = scanned.read_again(split, numbers)
    return {number: _seen(scanned, split, number, rows.get(number, {})) for number in numbers}


def _seen(scanned: Scanned, split: str | None, number: int, row: Row) -> _Seen:
    shard = scanned.locate(split, number)[0].shard
    example = Example(number, key_of(row), file_of(row, "", shard), getattr(row, "line", 0))
    if not row:
        return _Seen(example, {}, "")
    features = scanned.layout.features(split)
    columns = {each.key: with_feature(each, features.get(each.name)) for each in shard.columns([row])}
    names, label, _ = roles_of([columns[key] for key in row if key != shard.reader.key_column])
    content = {name: understand(row[name], columns[name].hint) for name in names[:SHOWN_VALUES]}
    return _Seen(example, content, _label_text(row, columns[label]) if label else "")


def _label_text(row: Row, column: Column) -> str:
    label = understand(row[column.key], column.hint).summary
    if isinstance(label, int) and 0 <= label < len(column.class_names):
        label = column.class_names[label]
    return "none" if label is None else str(label)[:LABEL_CHARACTERS]


def _findings(scanned: Scanned, copies: Copies, seen: Mapping[str | None, Mapping[int, _Seen]]) -> list[Finding]:
    examples = []
    for row, twin, how in zip(*(each[:FOLD].tolist() for each in copies[3:]), strict=True):
        own = seen[copies.split][row]
        examples.append(own.example._replace(cause=_cause(copies, how, own, seen[copies.twin_split][twin])))
    case = Case(copies.code, copies.rows.tolist(), examples, "")
    findings = folded([case], scanned.split_counts[copies.split].rows, copies.split, where_of(scanned, copies.split))
    return [_with_twins(finding, copies) for finding in findings]


def _cause(copies: Copies, how: int, own: _Seen, twin: _Seen) -> str:
    name = f"row {twin.example.row:,}"
    if twin.example.key:
        name += f" ({twin.example.key})"
    if copies.twin_split != copies.split:
        name += f" of {copies.twin_split}"
    if how == EQUAL:
        return f"it equals {name}"
    if how == OTHER_LABEL:
        labels = f"the label {own.label} in place of {twin.label}" if own.label else "another label"
        return f"it equals {name}, but has {labels}"
    if how == BY_LOOKS:
        return f"its picture looks the same as that of {name}"
    if media := [column for column, content in own.content.items() if content.kind in ("image", "audio")]:
        return f"it has the same {listed(media)} as {name}"
    return f"it has the text of {name}, case and spacing aside" if own.content else f"it is a copy of {name}"


def _with_twins(finding: Finding, copies: Copies) -> Finding:
    """Neither row of a conflict is known to be the right one, so it names both."""
    own = copies.twins[np.searchsorted(copies.rows, finding.rows)].tolist()
    twins = dict(zip(finding.rows, own, strict=True))
    if copies.code == codes.LABEL_CONFLICT:
        twins |= {twin: row for row, twin in reversed(twins.items())}
    rows = tuple(sorted(twins))
    return dataclasses.replace(
        finding, rows=rows, twins=tuple(map(twins.__getitem__, rows)), twin_split=copies.twin_split
    )


def _side(split: str | None, seen: _Seen) -> Side:
    pictures = [content for content in seen.content.values() if content.kind == "image"]
    lines = [f"{name}: {_shortened(str(content.summary))}" for name, content in seen.content.items()]
    if seen.label:
        lines.append(f"label: {seen.label}")
    picture = _thumbnail(pictures[0]) if pictures else ""
    return Side(split, seen.example.row, seen.example.key, writable("\n".join(lines)), picture)


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"


def _thumbnail(content: Content) -> str:
    """A child has decoded the picture, so that cannot end the kernel."""
    try:
        if callable(content.value):
            return images.data_uri(images.decode(content.value, THUMBNAIL_PIXELS))
        return images.data_uri(images.shrink(content.value, THUMBNAIL_PIXELS))
    except (OSError, ValueError):  # it is gone, or too large to show
        return ""
