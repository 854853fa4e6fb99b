"""What `dx.compare` returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import counted, format_bytes, format_rate, format_seconds
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html
from dsexplore.report.results import Result, Step, Table

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

Outcome = Literal["worse", "better", "within the noise", "the same", "spent on speed", "not judged"]
Row = dict[Any, Any]

_RANGES = ("before_low", "before_high", "after_low", "after_high")
FIGURES: dict[str, Any] = {
    **dict.fromkeys(("part", "figure", "unit"), object),
    **dict.fromkeys(("before", "after"), float),
    "outcome": object,
    **dict.fromkeys(_RANGES, float),
}
SETTINGS = ("part", "setting", "before", "after")
FINDINGS: dict[str, Any] = {"code": object, "severity": object, "before": int, "after": int, "outcome": object}
FORMATS: dict[str, Callable[[float], str]] = {
    "seconds": format_seconds,
    "bytes": format_bytes,
    "share": "{:.0%}".format,
    "rate": format_rate,
    "times": "{:,.1f}×".format,
    "count": "{:,.0f}".format,
}
WIDE_GAP = 1.3  # between two speeds, which on a quiet machine would be a change
NAMED_CHANGES = 3  # in a verdict


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """`figures` has a row a figure, `settings` one for each that changed, and `finding_counts` one a code."""

    kind = "comparison"
    variable = "comparison"
    derived = ("regressed",)
    before_verdict: str
    after_verdict: str
    figures: pd.DataFrame
    settings: pd.DataFrame
    finding_counts: pd.DataFrame
    new_findings: tuple[Finding, ...] = ()
    resolved_findings: tuple[Finding, ...] = ()
    gap: str = ""  # why it is not known whether the second is as good

    @property
    def regressed(self) -> bool:
        """Whether a figure is worse beyond the noise, or there are more faults."""
        return bool(self._changes("worse"))

    def _changes(self, outcome: Outcome) -> list[str]:
        figures = [_figure_words(row) for row in _rows(self.figures, outcome)]
        return figures + [_finding_words(row) for row in _rows(self.finding_counts, outcome)]

    @property
    def verdict(self) -> str:
        worse = _first_of(self._changes("worse"))
        better = _first_of(self._changes("better"))
        sentences = [f"Not checked: {self.gap}."] if self.gap else []
        if worse:
            sentences.append(f"Worse: {worse}.")
        if better:
            sentences.append(f"Better: {better}.")
        if price := self._changes("spent on speed"):
            sentences.append(f"That takes {price[0]}.")
        if not sentences:
            sentences.append("No change beyond the noise." if len(self.figures) else "No change in the faults.")
        return " ".join([*sentences, *self._doubts()])

    def _doubts(self) -> list[str]:
        speeds = [row for row in _rows(self.figures, "within the noise") if row["unit"] == "rate"]
        wide = [row for row in speeds if not 1 / WIDE_GAP < row["after"] / row["before"] < WIDE_GAP]
        advice = "Measure for longer, or on a quieter machine."
        return [f"The noise is wide enough to cover {_figure_words(row)}. {advice}" for row in wide[:1]]

    @property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        """A `regression` for each figure that is worse, and then those that the second result has gained."""
        fix = "Undo one change at a time, and measure again."
        messages = [f"Beyond the noise: {_figure_words(row)}." for row in _rows(self.figures, "worse")]
        return [*(Finding.of(codes.REGRESSION, message, fix) for message in messages), *self.new_findings]

    def plot(self) -> "Plot | None":
        """Each figure that is judged, before and after, with its noise."""
        from dsexplore.report.comparing.plot import Pair, plot_pairs

        pairs = []
        for row in self.figures[self.figures["outcome"] != "not judged"].to_dict("records"):
            values = (row["before"], row["after"])
            ranges = [(row["before_low"], row["before_high"]), (row["after_low"], row["after_high"])]
            labels = [_shown(value, row["unit"]) for value in values]
            pairs.append(Pair(_name(row, "figure"), values, ranges, labels, row["outcome"]))
        return plot_pairs(pairs) if pairs else None

    def _tables(self) -> list[Table]:
        figures = [
            [_name(row, "figure"), *(_shown(row[side], row["unit"]) for side in ("before", "after")), _change(row)]
            for row in self.figures.to_dict("records")
        ]
        settings = [[_name(row, "setting"), row["before"], row["after"]] for row in self.settings.to_dict("records")]
        findings = [
            [f"{row['severity']} {row['code']}", f"{row['before']:,}", f"{row['after']:,}", _state(row)]
            for row in self.finding_counts.to_dict("records")
        ]
        tables = [
            Table("Speed and memory", ["figure", "before", "after", "change"], figures, open=True),
            Table("Settings that changed", ["setting", "before", "after"], settings, open=True),
            Table("Findings", ["finding", "before", "after", "change"], findings, open=True),
        ]
        return [table for table in tables if table.rows]

    def _verdicts(self) -> list[str]:
        return [f"Before: {self.before_verdict}", f"After: {self.after_verdict}"]

    def _exhibit(self) -> str:
        tables = "".join(render_html("table.html", table=table) for table in self._tables())
        return tables + render_html("paragraphs.html", lines=self._verdicts())

    def _exhibit_text(self) -> list[str]:
        return [*(line for table in self._tables() for line in table.lines()), *self._verdicts()]

    def _next_steps(self, name: str) -> list[Step]:
        if len(self.figures):
            return [Step("For each figure with its noise:", f"{name}.figures")]
        return [Step("For the findings that the second has gained:", f"{name}.new_findings")]


def _first_of(changes: list[str]) -> str:
    others = len(changes) - NAMED_CHANGES
    return ", ".join(changes[:NAMED_CHANGES]) + (f", and {counted(others, 'other change')}" if others > 0 else "")


def _rows(table: pd.DataFrame, outcome: Outcome) -> list[Row]:
    return table[table["outcome"] == outcome].to_dict("records")


def _name(row: Row, column: str) -> str:
    return f"{row[column]} of {row['part']}" if row["part"] else str(row[column])


def _shown(value: float, unit: str) -> str:
    return "" if math.isnan(value) else FORMATS[unit](value)


def _figure_words(row: Row) -> str:
    return f"{_name(row, 'figure')} from {_shown(row['before'], row['unit'])} to {_shown(row['after'], row['unit'])}"


def _finding_words(row: Row) -> str:
    word = "more" if row["after"] > row["before"] else "fewer"
    count, noun = counted(abs(row["after"] - row["before"]), row["severity"]).split()
    return f"{count} {word} {row['code']} {noun}"


def _change(row: Row) -> str:
    before = row["before"]
    after = row["after"]
    parts = [] if row["outcome"] == "not judged" else [row["outcome"]]
    if row["unit"] == "share" and abs(after - before) > 0.005:
        parts.insert(0, ("+" if after > before else "-") + counted(round(100 * abs(after - before)), "point"))
    elif row["unit"] != "share" and before > 0 and abs(after / before - 1) >= 0.005:
        parts.insert(0, f"{format_rate(after / before)}×" if after >= 2 * before else f"{after / before - 1:+.0%}")
    return ", ".join(parts)


def _state(row: Row) -> str:
    if row["before"] == row["after"]:
        return ""
    if not row["before"] or not row["after"]:
        return "new" if row["after"] else "gone"
    return "more" if row["after"] > row["before"] else "fewer"
