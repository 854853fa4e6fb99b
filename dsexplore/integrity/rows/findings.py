"""From the counts of the rows to findings."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeAlias

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.units import counted, listed
from dsexplore.data.charts import share_text, trait_text
from dsexplore.integrity.rows.cases import Case, folded, named, place_of, where_of
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.counts import OTHER, UNKNOWN_LINE, UNSEEN, Example, Fault, RowCounts, Rows
from dsexplore.report.findings import Finding

# A column is near-uniform if at most this share of it differs, or one row of so many.
RARE = 0.1
LEAST_ROWS = 5
OPTIONAL = 0.02  # a text that is empty or null in a larger share of the rows, and in several, may be meant to be
KINDS = {"image": "an image", "array": "a list", "number": "a number", "boolean": "a boolean", "object": "an object"}
RowsByValue: TypeAlias = dict[Hashable, Rows]
Traits: TypeAlias = dict[tuple[str, str], RowsByValue]  # by the name of a trait, and a column


def row_findings(scanned: Scanned) -> list[Finding]:
    """Of rows by themselves. It also fills `scanned.errors`."""
    return [finding for split in scanned.split_counts for finding in _of_split(scanned, split)]


def _of_split(scanned: Scanned, split: str | None) -> list[Finding]:
    row_counts = scanned.split_counts[split]
    where = where_of(scanned, split)
    traits: Traits = defaultdict(dict)
    for (name, column, value), rows in row_counts.traits.items():
        if name == "shape" and scanned.pieces[0].shard.reader.shaped_by_file:
            continue
        traits[name, column][value] = rows
    cases = [*_faults(row_counts, traits), *_oddities(row_counts, traits)]
    retyped = [
        rows for (name, _), types in traits.items() if name == "type" and len(types) > 1 for rows in types.values()
    ]
    _find_lines(scanned, split, [case.examples for case in cases] + [rows.examples for rows in retyped])
    groups = defaultdict(list)
    for case in cases:
        groups[case.code, case.severity].append(case)
    findings = [finding for group in groups.values() for finding in folded(group, row_counts.rows, split, where)]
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


def _find_lines(scanned: Scanned, split: str | None, lists: list[list[Example]]) -> None:
    """Give these examples the lines that they lack."""
    rows = scanned.read_again(split, {each.row for own in lists for each in own if each.line == UNKNOWN_LINE})
    for own in lists:
        for at, each in enumerate(own):
            if each.line == UNKNOWN_LINE:
                own[at] = each._replace(line=getattr(rows.get(each.row), "line", 0))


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


def _faults(row_counts: RowCounts, traits: Traits) -> Iterator[Case]:
    for fault, rows in row_counts.faults.items():
        is_optional = fault.is_empty_text and _is_optional(fault.column, row_counts, traits)
        # The cause of a row that could not be read, which has a fix of its own, is said of its file.
        examples = [
            each if each.fix else each._replace(cause=f"{_called(fault.column)} {each.cause}") for each in rows.examples
        ]
        yield Case(fault.code, rows.numbers(), examples, fault.column, may_be_meant=is_optional)


class _Usual(NamedTuple):
    """The commonest value of one trait in one column."""

    column: str
    value: Value
    share: str
    is_uniform: bool


def _oddities(row_counts: RowCounts, traits: Traits) -> Iterator[Case]:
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


def _odd_kind(kind: Value, rows: Rows, usual: _Usual, has_types: bool, is_optional: bool) -> Case | None:
    """In a column that `has_types`, another kind is a change of type, and has that finding."""
    called = _called(usual.column)
    if kind == "bytes" and usual.value in ("image", "audio"):
        cause = f"{called} is no {usual.value}, as {usual.share} of the rows are"
        return Case.of(codes.UNDECODABLE, rows, usual.column, cause)
    if not usual.is_uniform:
        return None
    if kind == "null":
        cause = f"{called} has no value, though {usual.share} of the rows do"
        is_content = usual.value in ("image", "audio") or (usual.value == "text" and not is_optional)
        return Case.of(codes.EMPTY_VALUE, rows, usual.column, cause, may_be_meant=not is_content)
    if has_types:
        return None
    cause = f"{called} is {KINDS.get(kind, kind)}, where {usual.share} are {KINDS.get(usual.value, usual.value)}"
    return Case.of(codes.ODD_SAMPLE, rows, usual.column, cause)


def _odd_trait(name: str, value: Value, rows: Rows, usual: _Usual) -> Case | None:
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
    return Case.of(codes.ODD_SAMPLE, rows, usual.column, cause)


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
    message = f"Row {named(example, where)}: {path} is {second}, {before} {first} in row {since:,}. It is {counts}."
    fix = "pyarrow refuses such a file, and `datasets` may retype the column. Give the field one type."
    return Finding.of(codes.TYPE_CHANGE, message, fix, **place_of(example, split, odd))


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
