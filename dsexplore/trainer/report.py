"""What `check_trainer` returns."""

from dataclasses import dataclass, field
from typing import Literal

from dsexplore.base.codes import Code
from dsexplore.report.checks import Report
from dsexplore.report.markup import render_html
from dsexplore.report.results import Table

STAGES = ("Dataset", "Column removal", "Collator", "Padding", "Forward pass")
# The part that a token plays. A mark names a style of batch.html and is no finding code, though one is spelled alike.
TokenMark = Literal["input", "loss", "masked", "padding", "padding-in-loss"]
LEGEND: dict[TokenMark, str] = {
    "loss": "counts in the loss",
    "masked": "label masked",
    "padding": "padding",
    "padding-in-loss": "padding that counts in the loss",
}


@dataclass(frozen=True)
class Span:
    """Tokens in a row that play one part."""

    text: str
    mark: TokenMark
    tokens: int


@dataclass(frozen=True)
class DecodedRow:
    """`part` is "input_ids", or "labels" for a decoder. `label` is the class or value of a whole row."""

    row: int | None
    part: str
    spans: list[Span]
    label: str = ""

    def __str__(self) -> str:
        text = " ".join(span.text if span.mark == "input" else f"[{span.mark}: {span.text}]" for span in self.spans)
        line = f"{self.part} of row {'?' if self.row is None else self.row}: {text}"
        return f"{line} -> {self.label}" if self.label else line


@dataclass(frozen=True, repr=False, eq=False)
class TrainerReport(Report):
    """`stages` says, for each set, what was left at each stage. `fixable` has the codes that `apply_fixes` mends."""

    stages: dict[str, dict[str, str]] = field(default_factory=dict)
    batch: list[DecodedRow] = field(default_factory=list)
    batch_title: str = ""
    padding_share: float | None = None  # of the first set that has tokens
    fixable: list[Code] = field(default_factory=list)

    def _table(self) -> Table | None:
        shown = [stage for stage in STAGES if any(stage in stages for stages in self.stages.values())]
        rows = [[stage, *(stages.get(stage, "not reached") for stages in self.stages.values())] for stage in shown]
        header = ["Stage", *(name[0].upper() + name[1:] for name in self.stages)]
        return Table("What is left at each stage", header, rows, open=True) if rows else None

    def _exhibit(self) -> str:
        used = {span.mark for line in self.batch for span in line.spans}
        marks = {mark: meaning for mark, meaning in LEGEND.items() if mark in used}
        return render_html("batch.html", title=self.batch_title, lines=self.batch, marks=marks) if self.batch else ""

    def _exhibit_text(self) -> list[str]:
        lines = [
            f"{name}, {stage.lower()}: {text}" for name in self.stages for stage, text in self.stages[name].items()
        ]
        return [*lines, *map(str, self.batch)]
