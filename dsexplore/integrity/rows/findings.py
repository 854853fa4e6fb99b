"""From the tallies of the rows to findings. Many of one kind fold into a count with examples."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.base.units import counted, listed
from dsexplore.data.summary import share_text, trait_text
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.children import name_of
from dsexplore.integrity.rows.counts import FOLD, OTHER, Example, Rows, Tally
from dsexplore.report.findings import Finding

RARE, LEAST_ROWS = 0.1, 5  # a column is near-uniform if at most this share of it differs, or one row of so many
OPTIONAL = 0.25  # a text that is empty more often is meant to be
SHOWN = 3
KINDS = {"image": "an image", "array": "a list", "number": "a number", "boolean": "a boolean", "object": "an object"}
SKIP = "Mend or remove it, or skip it with the export."
# By code: what many such rows have in common, and what to do.
WORDS = {
    codes.UNDECODABLE: ("cannot be decoded", SKIP),
    codes.MISSING_FILE: ("name a file that is absent", "Copy the file, or remove its row."),
    codes.NON_FINITE: (
        "hold NaN or infinity",
        "One such value makes the loss NaN. Fill it, or skip it with the export.",
    ),
    codes.EMPTY_VALUE: ("have an empty value", "Fill it, or skip the row."),
    codes.BAD_LINE: ("do not parse", SKIP),
    codes.WRONG_ENCODING: ("are in another encoding", SKIP),
    codes.ODD_SAMPLE: ("are unlike the rest", "A batch with it may not stack. Convert it in the loader, or remove it."),
    codes.TYPE_CHANGE: (
        "",
        "pyarrow refuses such a file, and `datasets` may retype the column. Give the field one type.",
    ),
    codes.SPLIT_OVERLAP: ("are also in another split", "Scores on it flatter the model. Remove it from one split."),
}


@dataclass(frozen=True)
class _Case:
    """Rows that one finding could speak of. An example's `cause` is complete: "image is NaN"."""

    code: str
    severity: Severity
    rows: list[int]
    examples: list[Example]
    column: str

    @classmethod
    def of(cls, code: str, severity: Severity, rows: Rows, column: str, cause: str) -> "_Case":
        """In `cause`, a NUL stands for what each example says itself."""
        examples = [each._replace(cause=cause.replace("\0", each.cause)) for each in rows.examples]
        return cls(code, severity, rows.numbers(), examples, column)


def row_findings(scanned: Scanned) -> list[Finding]:
    """The findings. It also fills `scanned.errors`."""
    findings = []
    for split, tally in scanned.tallies.items():
        where = f" of {split}" if len(scanned.layout.by_split) > 1 else ""
        columns: dict[tuple[str, str], dict[Any, Rows]] = defaultdict(dict)
        for (name, column, value), rows in tally.traits.items():
            columns[name, column][value] = rows
        cases = [*_faults(tally, columns), *_oddities(columns), *_overlaps(scanned, split)]
        groups = defaultdict(list)
        for case in cases:
            groups[case.code, case.severity].append(case)
        findings += [finding for group in groups.values() for finding in _folded(group, tally.rows, split, where)]
        scanned.errors[split] = {}
        for path, finding in _type_changes(columns, split, where):
            findings.append(finding)
            scanned.errors[split] |= dict.fromkeys(finding.rows, path)
        findings += _unchecked(scanned, split, where)
        for case in cases:
            if case.severity == "error":
                scanned.errors[split] |= dict.fromkeys(case.rows, case.column)
    return sorted(findings, key=lambda each: (each.row is None, str(each.split), each.row or 0))


def _called(column: str) -> str:
    """The parts of a tuple have only numbers for names."""
    return f"column {column}" if column.isdecimal() else column or "it"


def _faults(tally: Tally, columns: dict[tuple[str, str], dict[Any, Rows]]) -> Iterator[_Case]:
    for (code, column, _), rows in tally.faults.items():
        total = sum(each.count for each in columns.get(("kind", column), {}).values())
        is_optional = code == "empty-text" and rows.count > max(1, OPTIONAL * total)
        code = codes.EMPTY_VALUE if code == "empty-text" else code
        yield _Case.of(code, "warning" if is_optional else "error", rows, column, f"{_called(column)} \0")


def _oddities(columns: dict[tuple[str, str], dict[Any, Rows]]) -> Iterator[_Case]:
    for (name, key), values in columns.items():
        column = _called(key)
        total = sum(rows.count for rows in values.values())
        usual = max(values, key=lambda value: values[value].count)
        share = share_text(values[usual].count, total)
        is_uniform = total >= LEAST_ROWS and total - values[usual].count <= max(1, RARE * total)
        for value, rows in values.items() if name != "type" and usual not in (OTHER, "null") else ():
            if value == usual:
                continue
            if name == "kind" and value == "bytes" and usual in ("image", "audio"):
                cause = f"{column} is no {usual}, as {share} of the rows are"
                yield _Case.of(codes.UNDECODABLE, "error", rows, key, cause)
            elif not is_uniform:
                continue
            elif name == "kind" and value == "null":
                severity: Severity = "error" if usual in ("text", "image", "audio") else "warning"
                cause = f"{column} has no value, though {share} of the rows do"
                yield _Case.of(codes.EMPTY_VALUE, severity, rows, key, cause)
            elif name == "fields":
                if value != OTHER and (absent := listed(sorted(usual - value))):
                    cause = f"it lacks {absent}, which {share} of the rows have"
                    yield _Case.of(codes.ODD_SAMPLE, "warning", rows, key, cause)
            elif name != "kind":
                own, others = (
                    "unlike the rest" if each == OTHER else trait_text(name, each) for each in (value, usual)
                )
                cause = f"the {name.replace('channels', 'layout')} of {column} is {own}, where {share} are {others}"
                yield _Case.of(codes.ODD_SAMPLE, "warning", rows, key, cause)
            elif ("type", key) not in columns:
                cause = f"{column} is {KINDS.get(value, value)}, where {share} are {KINDS.get(usual, usual)}"
                yield _Case.of(codes.ODD_SAMPLE, "warning", rows, key, cause)


def _overlaps(scanned: Scanned, split: str | None) -> Iterator[_Case]:
    """The rows of a split that a split before it has too. The training split is the first."""

    def pairs(name: str | None) -> Any:
        found = np.frombuffer(scanned.tallies[name].hashes, np.int64).reshape(-1, 2)
        return found[np.argsort(found[:, 0])]

    order = sorted(scanned.tallies, key=lambda name: name != "train")
    for other in order[: order.index(split)]:
        own = pairs(split)
        theirs = pairs(other)
        if len(shared := own[np.isin(own[:, 1], theirs[:, 1])]):
            examples = []
            for row, digest in shared[: FOLD if len(shared) <= FOLD else SHOWN].tolist():
                twin = int(theirs[theirs[:, 1] == digest][0, 0])
                key = name_of(*scanned.locate(other, twin))[0]
                cause = f"it equals row {twin:,}{f' ({key})' if key else ''} of {other}"
                examples.append(Example(row, *name_of(*scanned.locate(split, row)), 0, cause))
            yield _Case(codes.SPLIT_OVERLAP, "warning", shared[:, 0].tolist(), examples, "")


def _named(example: Example, where: str) -> str:
    """The row's number, its key and its file, each once."""
    key = f", key {example.key}" if example.key and not example.path.replace("\\", "/").endswith(example.key) else ""
    line = f", line {example.line:,}" if example.line else ""
    return f"{example.row:,}{where} ({example.path}{line}{key})"


def _told(example: Example, where: str) -> str:
    code = f", at {example.code_line}" if example.code_line else ""
    if example.fix:  # the row could not be read, and its error says it all
        return f"{example.row:,}{where}: {example.path} {example.cause.removeprefix('it ')}{code}"
    return f"{_named(example, where)}: {example.cause}"


def _folded(cases: list[_Case], total: int, split: str | None, where: str) -> Iterator[Finding]:
    code = cases[0].code
    severity = cases[0].severity
    examples: dict[int, Example] = {}
    for each in sorted((each for case in cases for each in case.examples), key=lambda each: each.row):
        before = examples.get(each.row)
        is_short = before and before.cause.count(";") < SHOWN - 1
        examples[each.row] = (
            before._replace(cause=f"{before.cause}; {each.cause}") if before and is_short else before or each
        )
    rows = tuple(sorted({row for case in cases for row in case.rows}))
    first = next(iter(examples.values()))
    common, fix = WORDS.get(code, (f"have the fault {code}", "Copy the file again."))
    if severity == "warning" and len(rows) > max(1, OPTIONAL * total) and code == codes.EMPTY_VALUE:
        fix = "So many may be meant to be empty, and the export leaves them in."
    if len(rows) <= FOLD and rows == tuple(examples):
        for each in examples.values():
            message = f"Row {_told(each, where)}."
            yield Finding(code, severity, message, each.fix or fix, each.path, each.row, **_fields(each, split))
        return
    told = " ".join(f"Row {_told(each, '')}." for each in list(examples.values())[:SHOWN])
    message = f"{len(rows):,} of {counted(total, 'row')}{where} {common}. {told}"
    yield Finding(code, severity, message, first.fix or fix, first.path, first.row, **_fields(first, split, rows))


def _fields(example: Example, split: str | None, rows: tuple[int, ...] = ()) -> dict[str, Any]:
    return {"key": example.key, "split": split, "rows": rows or (example.row,)}


def _type_changes(
    columns: dict[tuple[str, str], dict[Any, Rows]], split: str | None, where: str
) -> Iterator[tuple[str, Finding]]:
    """The rows at fault are those unlike the first, unless the first are themselves the rare ones."""
    changed = [(path, types) for (name, path), types in columns.items() if name == "type" and len(types) > 1]
    for path, types in changed:
        first, second, *_ = sorted(types, key=lambda kind: types[kind].examples[0].row)
        total = sum(rows.count for rows in types.values())
        usual = first if types[first].count > RARE * total else max(types, key=lambda kind: types[kind].count)
        odd = tuple(sorted({row for kind, rows in types.items() if kind != usual for row in rows.numbers()}))
        example = types[second].examples[0]
        since = types[first].examples[0].row
        counts = listed(f"{kind} in {counted(rows.count, 'row')}" for kind, rows in types.items())
        before = "beside" if since == example.row else "after"
        message = (
            f"Row {_named(example, where)}: {path} is {second}, {before} {first} in row {since:,}. It is {counts}."
        )
        fix = WORDS[codes.TYPE_CHANGE][1]
        fields = _fields(example, split, odd)
        yield path, Finding(codes.TYPE_CHANGE, "error", message, fix, example.path, example.row, **fields)


def _unchecked(scanned: Scanned, split: str | None, where: str) -> Iterator[Finding]:
    tally = scanned.tallies[split]
    expected = scanned.expected(split)
    is_short = bool(scanned.failure) if expected is None else tally.rows < expected
    if is_short or tally.stops:
        causes = listed((each.rstrip(".") for each in dict.fromkeys(filter(None, [*tally.stops, scanned.failure]))), 3)
        rows = (
            f"The rows after the first {tally.rows:,}"
            if expected is None
            else f"{expected - tally.rows:,} of {counted(expected, 'row')}"
        )
        message = f"{rows}{where} were not checked: {causes or 'there are fewer than were counted'}."
        yield Finding.of(codes.NOT_CHECKED, message, "Run it again, once any cause is mended.", split=split)
