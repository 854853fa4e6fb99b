"""From the counts of the rows to findings. Many of one kind fold into a count with examples."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.blame import OWN_FAILURE_FIX
from dsexplore.base.codes import Code, Severity
from dsexplore.base.units import counted, listed
from dsexplore.data.summary import share_text, trait_text
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.children import name_of
from dsexplore.integrity.rows.counts import FOLD, OTHER, UNSEEN, Example, Fault, RowCounts, Rows
from dsexplore.report.findings import Finding

# A column is near-uniform if at most this share of it differs, or one row of so many.
RARE = 0.1
LEAST_ROWS = 5
OPTIONAL = 0.02  # a text that is empty or null in a larger share of the rows, and in several, may be meant to be
SHOWN = 3
KINDS = {"image": "an image", "array": "a list", "number": "a number", "boolean": "a boolean", "object": "an object"}
RowsByValue: TypeAlias = dict[Hashable, Rows]
Traits: TypeAlias = dict[tuple[str, str], RowsByValue]  # by the name of a trait, and a column


class _Wording(NamedTuple):
    in_common: str  # what many such rows have
    fix: str


SKIP = "Mend or remove it, or skip it with the export."
WORDING = {
    codes.UNDECODABLE: _Wording("cannot be decoded", SKIP),
    codes.MISSING_FILE: _Wording("name a file that is absent", "Copy the file, or remove its row."),
    codes.NON_FINITE: _Wording(
        "hold NaN or infinity", "One such value makes the loss NaN. Fill it, or skip it with the export."
    ),
    codes.EMPTY_VALUE: _Wording("have an empty value", "Fill it, or skip the row."),
    codes.NOT_CHECKED: _Wording("were not checked", OWN_FAILURE_FIX),
    codes.NOT_FETCHED: _Wording(
        "name media that were not opened",
        "A check opens no URL or archive that the data names. To have them decoded, check those files themselves.",
    ),
    codes.BAD_LINE: _Wording("do not parse", SKIP),
    codes.WRONG_ENCODING: _Wording("are in another encoding", SKIP),
    codes.ODD_SAMPLE: _Wording(
        "are unlike the rest", "A batch with it may not stack. Convert it in the loader, or remove it."
    ),
    codes.SPLIT_OVERLAP: _Wording(
        "are also in another split", "Scores on it flatter the model. Remove it from one split."
    ),
}


@dataclass(frozen=True)
class _Case:
    """Rows that one finding could speak of. An example's `cause` is complete: "image is NaN"."""

    code: Code
    rows: list[int]
    examples: list[Example]
    column: str
    may_be_meant: bool = False  # which makes a warning of an error

    @classmethod
    def of(cls, code: Code, rows: Rows, column: str, cause: str, may_be_meant: bool = False) -> "_Case":
        """Of rows that all have one cause."""
        return cls(code, rows.numbers(), [each._replace(cause=cause) for each in rows.examples], column, may_be_meant)

    @property
    def severity(self) -> Severity:
        return "warning" if self.may_be_meant else codes.TABLE[self.code].severity


def row_findings(scanned: Scanned) -> list[Finding]:
    """The findings. It also fills `scanned.errors`."""
    findings = [finding for split in scanned.split_counts for finding in _of_split(scanned, split)]
    return sorted(findings, key=lambda each: (each.row is None, str(each.split), each.row or 0))


def _of_split(scanned: Scanned, split: str | None) -> list[Finding]:
    row_counts = scanned.split_counts[split]
    where = f" of {split}" if len(scanned.layout.by_split) > 1 else ""
    traits: Traits = defaultdict(dict)
    for (name, column, value), rows in row_counts.traits.items():
        if name == "shape" and scanned.pieces[0].shard.reader.shaped_by_file:
            continue
        traits[name, column][value] = rows
    cases = [*_faults(row_counts, traits), *_oddities(row_counts, traits), *_overlaps(scanned, split)]
    groups = defaultdict(list)
    for case in cases:
        groups[case.code, case.severity].append(case)
    findings = [finding for group in groups.values() for finding in _folded(group, row_counts.rows, split, where)]
    errors: dict[int, str] = {}
    for (name, path), types in traits.items():
        if name != "type" or len(types) == 1:
            continue
        if _is_mixed_by_design(path, traits):
            findings.append(_mixed_types(path, types, split, where))
        else:
            findings.append(_type_change(path, types, split, where))
            errors |= dict.fromkeys(findings[-1].rows, path)
    for case in cases:
        if case.severity == "error" and case.code not in UNSEEN:
            errors |= dict.fromkeys(case.rows, case.column)
    scanned.errors[split] = errors
    return [*findings, *_unchecked(scanned, split, where)]


def _called(column: str) -> str:
    """The parts of a tuple have only numbers for names."""
    return f"column {column}" if column.isdecimal() else column or "it"


def _count(values: RowsByValue) -> int:
    return sum(rows.count for rows in values.values())


def _is_optional(column: str, row_counts: RowCounts, traits: Traits) -> bool:
    """Whether a column of text is blank too often for that to be a slip."""
    kinds = traits.get(("kind", column), {})
    empty = row_counts.faults.get(Fault(codes.EMPTY_VALUE, column, is_empty_text=True), Rows())
    return empty.count + kinds.get("null", Rows()).count > max(1, OPTIONAL * _count(kinds))


def _faults(row_counts: RowCounts, traits: Traits) -> Iterator[_Case]:
    for fault, rows in row_counts.faults.items():
        is_optional = fault.is_empty_text and _is_optional(fault.column, row_counts, traits)
        # The cause of a row that could not be read, which has a fix of its own, is said of its file.
        examples = [
            each if each.fix else each._replace(cause=f"{_called(fault.column)} {each.cause}") for each in rows.examples
        ]
        yield _Case(fault.code, rows.numbers(), examples, fault.column, may_be_meant=is_optional)


class _Usual(NamedTuple):
    """The commonest value of one trait in one column."""

    column: str
    value: Value
    share: str
    is_uniform: bool


def _oddities(row_counts: RowCounts, traits: Traits) -> Iterator[_Case]:
    for (name, column), values in traits.items():
        usual = _usual(column, values)
        if name == "type" or usual.value in (OTHER, "null"):
            continue
        for value, rows in values.items():
            if value == usual.value:
                continue
            if name == "kind":
                is_optional = _is_optional(column, row_counts, traits)
                case = _odd_kind(value, rows, usual, ("type", column) in traits, is_optional)
            else:
                case = _odd_trait(name, value, rows, usual)
            if case is not None:
                yield case


def _usual(column: str, values: RowsByValue) -> _Usual:
    total = _count(values)
    value = max(values, key=lambda each: values[each].count)
    count = values[value].count
    is_uniform = total >= LEAST_ROWS and total - count <= max(1, RARE * total)
    return _Usual(column, value, share_text(count, total), is_uniform)


def _odd_kind(kind: Value, rows: Rows, usual: _Usual, has_types: bool, is_optional: bool) -> _Case | None:
    """In a column that `has_types`, another kind is a change of type, and has that finding."""
    called = _called(usual.column)
    if kind == "bytes" and usual.value in ("image", "audio"):
        cause = f"{called} is no {usual.value}, as {usual.share} of the rows are"
        return _Case.of(codes.UNDECODABLE, rows, usual.column, cause)
    if not usual.is_uniform:
        return None
    if kind == "null":
        cause = f"{called} has no value, though {usual.share} of the rows do"
        is_content = usual.value in ("image", "audio") or (usual.value == "text" and not is_optional)
        return _Case.of(codes.EMPTY_VALUE, rows, usual.column, cause, may_be_meant=not is_content)
    if has_types:
        return None
    cause = f"{called} is {KINDS.get(kind, kind)}, where {usual.share} are {KINDS.get(usual.value, usual.value)}"
    return _Case.of(codes.ODD_SAMPLE, rows, usual.column, cause)


def _odd_trait(name: str, value: Value, rows: Rows, usual: _Usual) -> _Case | None:
    if not usual.is_uniform:
        return None
    if name == "fields":
        absent = "" if value == OTHER else listed(sorted(usual.value - value))
        if not absent:
            return None
        cause = f"it lacks {absent}, which {usual.share} of the rows have"
    else:
        trait = "layout" if name == "channels" else name
        own = "unlike the rest" if value == OTHER else trait_text(name, value)
        others = trait_text(name, usual.value)
        cause = f"the {trait} of {_called(usual.column)} is {own}, where {usual.share} are {others}"
    return _Case.of(codes.ODD_SAMPLE, rows, usual.column, cause)


def _overlaps(scanned: Scanned, split: str | None) -> Iterator[_Case]:
    """The rows of a split that a split before it has too. The training split is the first."""
    order = sorted(scanned.split_counts, key=lambda name: name != "train")
    for other in order[: order.index(split)]:
        own = _rows_and_digests(scanned.split_counts[split])
        theirs = _rows_and_digests(scanned.split_counts[other])
        shared = own[np.isin(own[:, 1], theirs[:, 1])]
        examples = []
        for row, digest in shared[: FOLD if len(shared) <= FOLD else SHOWN].tolist():
            twin = int(theirs[theirs[:, 1] == digest][0, 0])
            twin_key, _ = name_of(*scanned.locate(other, twin))
            cause = f"it equals row {twin:,}{f' ({twin_key})' if twin_key else ''} of {other}"
            key, path = name_of(*scanned.locate(split, row))
            examples.append(Example(row, key, path, cause=cause))
        if examples:
            yield _Case(codes.SPLIT_OVERLAP, shared[:, 0].tolist(), examples, "")


def _rows_and_digests(row_counts: RowCounts) -> NDArray[np.int64]:
    pairs = np.frombuffer(row_counts.hashes, np.int64).reshape(-1, 2)
    return pairs[np.argsort(pairs[:, 0])]


def _named(example: Example, where: str) -> str:
    """The row's number, its key and its file, each once."""
    key = f", key {example.key}" if example.key and not example.path.replace("\\", "/").endswith(example.key) else ""
    line = f", line {example.line:,}" if example.line else ""
    return f"{example.row:,}{where} ({example.path}{line}{key})"


def _told(example: Example, where: str) -> str:
    if example.fix:  # the row could not be read, and its error says it all
        code = f", at {example.code_line}" if example.code_line else ""
        return f"Row {example.row:,}{where}: {example.path} {example.cause}{code}."
    return f"Row {_named(example, where)}: {example.cause}."


def _one_example_a_row(cases: list[_Case]) -> list[Example]:
    """In the order of the rows, each with its first few causes."""
    by_row = defaultdict(list)
    for case in cases:
        for example in case.examples:
            by_row[example.row].append(example)
    return [own[0]._replace(cause="; ".join(each.cause for each in own[:SHOWN])) for _, own in sorted(by_row.items())]


def _folded(cases: list[_Case], total: int, split: str | None, where: str) -> list[Finding]:
    """The findings for the cases of one code and severity: one a row, or one for all where they are many."""
    code = cases[0].code
    rows = tuple(sorted({row for case in cases for row in case.rows}))
    examples = _one_example_a_row(cases)
    in_common, fix = WORDING.get(code, _Wording(f"have the fault {code}", "Copy the file again."))
    if cases[0].may_be_meant:
        fix = "That may be meant, so the export leaves such rows in. If it is not, fill them."

    def finding(message: str, example: Example, own_rows: tuple[int, ...]) -> Finding:
        place = _place(example, split, own_rows)
        return Finding.of(code, message, example.fix or fix, severity=cases[0].severity, **place)

    if len(rows) <= FOLD and len(rows) == len(examples):
        return [finding(_told(each, where), each, (each.row,)) for each in examples]
    told = " ".join(_told(each, "") for each in examples[:SHOWN])
    return [finding(f"{len(rows):,} of {counted(total, 'row')}{where} {in_common}. {told}", examples[0], rows)]


def _place(example: Example, split: str | None, rows: tuple[int, ...]) -> dict[str, Value]:
    """The fields of a finding that say where it lies."""
    return {"path": example.path, "row": example.row, "key": example.key, "split": split, "rows": rows}


def _is_mixed_by_design(path: str, traits: Traits) -> bool:
    """As the content of a chat's message is text or a list of parts, and as pairs such as ["a", 0] are."""
    types = traits["type", path]
    item_types = traits.get(("type", f"{path}[]"), {})
    if types.keys() == {"text", "a list"} and item_types.keys() == {"an object"}:
        return True
    if not path.endswith("[]"):
        return False
    types_a_row = Counter(row for rows in types.values() for row in rows.numbers())
    return 2 * sum(count > 1 for count in types_a_row.values()) > len(types_a_row)


def _type_counts(types: RowsByValue) -> str:
    return listed(f"{kind} in {counted(rows.count, 'row')}" for kind, rows in types.items())


def _mixed_types(path: str, types: RowsByValue, split: str | None, where: str) -> Finding:
    message = f"{path}{where} is {_type_counts(types)}."
    fix = "`datasets` keeps such a field with its feature `Json`. Its releases without that, and pyarrow, refuse it."
    return Finding.of(codes.MIXED_TYPES, message, fix, split=split)


def _type_change(path: str, types: RowsByValue, split: str | None, where: str) -> Finding:
    """The rows at fault are those unlike the first, unless the first are themselves the rare ones."""
    first, second, *_ = sorted(types, key=lambda kind: types[kind].examples[0].row)
    usual = first if types[first].count > RARE * _count(types) else max(types, key=lambda kind: types[kind].count)
    odd = tuple(sorted({row for kind, rows in types.items() if kind != usual for row in rows.numbers()}))
    example = types[second].examples[0]
    since = types[first].examples[0].row
    counts = _type_counts(types)
    before = "beside" if since == example.row else "after"
    message = f"Row {_named(example, where)}: {path} is {second}, {before} {first} in row {since:,}. It is {counts}."
    fix = "pyarrow refuses such a file, and `datasets` may retype the column. Give the field one type."
    return Finding.of(codes.TYPE_CHANGE, message, fix, **_place(example, split, odd))


def _unchecked(scanned: Scanned, split: str | None, where: str) -> Iterator[Finding]:
    row_counts = scanned.split_counts[split]
    expected = scanned.expected(split)
    if expected is None:
        is_short = bool(scanned.failure)
        rows = f"The rows after the first {row_counts.rows:,}"
    else:
        is_short = row_counts.rows < expected
        rows = f"{expected - row_counts.rows:,} of {counted(expected, 'row')}"
    if is_short or row_counts.stops:
        causes = listed((each.rstrip(".") for each in dict.fromkeys([*row_counts.stops, scanned.failure]) if each), 3)
        message = f"{rows}{where} were not checked: {causes or 'there are fewer than were counted'}."
        yield Finding.of(codes.NOT_CHECKED, message, "Run it again, once any cause is mended.", split=split)
