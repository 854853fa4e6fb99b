"""From rows with one fault to findings. Many of one kind fold into a count with examples."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.aliases import Value
from dsexplore.base.blame import OWN_FAILURE_FIX
from dsexplore.base.codes import Code, Severity
from dsexplore.base.units import counted
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.counts import FOLD, Example, Rows
from dsexplore.report.findings import Finding

SHOWN = 3  # examples of a folded finding


class _Wording(NamedTuple):
    in_common: str  # what many such rows have
    fix: str


SKIP = "Fix or remove it, or skip it with the exported without_bad_rows()."
WORDING = {
    codes.UNDECODABLE: _Wording("cannot be decoded", SKIP),
    codes.MISSING_FILE: _Wording("name a file that is absent", "Copy the file, or remove its row."),
    codes.NON_FINITE: _Wording(
        "hold NaN or infinity",
        "One such value makes the loss NaN. Fill it, or skip it with the exported without_bad_rows().",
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
    codes.DUPLICATE_ROWS: _Wording(
        "repeat an earlier row", "It counts twice in training, and a random split can part the two. Keep one."
    ),
    codes.LABEL_CONFLICT: _Wording(
        "repeat an earlier row under another label", "No model can get both right. Settle on one label, or remove both."
    ),
    codes.BLANK_IMAGE: _Wording(
        "have a blank picture", "A download or a conversion may have failed. Get it again, or remove it."
    ),
    codes.SILENT_AUDIO: _Wording(
        "have silent audio", "Dividing it by its own peak can give NaN. Remove it, unless silence is meant."
    ),
    codes.BAD_CONVERSATION: _Wording(
        "have a faulty conversation", "A chat template may refuse it, or teach the fault. Mend or remove it."
    ),
}


@dataclass(frozen=True)
class Case:
    """Rows that one finding could speak of. An example's `cause` is complete: "image is NaN"."""

    code: Code
    rows: list[int]
    examples: list[Example]
    column: str
    may_be_meant: bool = False  # which makes a warning of an error

    @classmethod
    def of(cls, code: Code, rows: Rows, column: str, cause: str, may_be_meant: bool = False) -> "Case":
        """Of rows that all have one cause."""
        return cls(code, rows.numbers(), [each._replace(cause=cause) for each in rows.examples], column, may_be_meant)

    @property
    def severity(self) -> Severity:
        return "warning" if self.may_be_meant else codes.TABLE[self.code].severity


def where_of(scanned: Scanned, split: str | None) -> str:
    """What follows a row's number."""
    return f" of {split}" if len(scanned.layout.by_split) > 1 else ""


def named(example: Example, where: str) -> str:
    """The row's number, its key and its file, each once."""
    key = f", key {example.key}" if example.key and not example.path.replace("\\", "/").endswith(example.key) else ""
    line = f", line {example.line:,}" if example.line else ""
    return f"{example.row:,}{where} ({example.path}{line}{key})"


def _told(example: Example, where: str) -> str:
    if example.fix:  # the row could not be read, and its error says it all
        code = f", at {example.code_line}" if example.code_line else ""
        return f"Row {example.row:,}{where}: {example.path} {example.cause}{code}."
    return f"Row {named(example, where)}: {example.cause}."


def _one_example_a_row(cases: list[Case]) -> list[Example]:
    """In the order of the rows, each with its first few causes."""
    by_row = defaultdict(list)
    for case in cases:
        for example in case.examples:
            by_row[example.row].append(example)
    return [own[0]._replace(cause="; ".join(each.cause for each in own[:SHOWN])) for _, own in sorted(by_row.items())]


def folded(cases: list[Case], total: int, split: str | None, where: str) -> list[Finding]:
    """The findings for the cases of one code and severity: one a row, or one for all where they are many."""
    code = cases[0].code
    rows = tuple(sorted({row for case in cases for row in case.rows}))
    examples = _one_example_a_row(cases)
    in_common, fix = WORDING.get(code, _Wording(f"have the fault {code}", "Copy the file again."))
    if cases[0].may_be_meant:
        fix = "That may be meant, so the export leaves such rows in. If it is not, fill them."

    def finding(message: str, example: Example, own_rows: tuple[int, ...]) -> Finding:
        place = place_of(example, split, own_rows)
        return Finding.of(code, message, example.fix or fix, severity=cases[0].severity, **place)

    if len(rows) <= FOLD and len(rows) == len(examples):
        return [finding(_told(each, where), each, (each.row,)) for each in examples]
    told = " ".join(_told(each, "") for each in examples[:SHOWN])
    return [finding(f"{len(rows):,} of {counted(total, 'row')}{where} {in_common}. {told}", examples[0], rows)]


def place_of(example: Example, split: str | None, rows: tuple[int, ...]) -> dict[str, Value]:
    """The fields of a finding that say where it lies."""
    return {"path": example.path, "row": example.row, "key": example.key, "split": split, "rows": rows}
