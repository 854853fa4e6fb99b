"""What `check_data` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.pairs import Pair
from dsexplore.integrity.rows.tokens import TokenLengths
from dsexplore.report.checks import Report
from dsexplore.report.markup import render_html
from dsexplore.report.results import EXPORT, Step

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot


@dataclass(frozen=True, repr=False, eq=False)
class DataReport(Report):
    """A report whose findings can name rows. Its public fields are enough to show it and to save it."""

    label = "Report"
    pairs: list[Pair] = field(default_factory=list)  # the first few copies, each beside its twin
    token_lengths: list[TokenLengths] = field(default_factory=list)  # of each split, where a tokenizer was given
    _scanned: Scanned | None = None  # the live source, in which the panel finds the row of a finding again

    def plot(self) -> "Plot | None":
        """The lengths of the rows in tokens, where a tokenizer was given."""
        if not self.token_lengths:
            return None
        from dsexplore.integrity.rows.token_plot import plot_lengths

        return plot_lengths(self.token_lengths)

    def _exhibit(self) -> str:
        if not self.pairs:
            return ""
        return render_html("pairs.html", pairs=self.pairs)

    def _exhibit_text(self) -> list[str]:
        return [str(each) for each in self.token_lengths]

    def _next_steps(self, name: str) -> list[Step]:
        steps = [_for_variable(step, name) for step in super()._next_steps(name)]
        if self._scanned and any(finding.row is not None for finding in self.findings):
            caption = "To see a finding's row, open the report and click on the finding:"
            steps.insert(1, Step(caption, f"dx.explore({name})"))
        return steps


def _for_variable(step: Step, name: str) -> Step:
    """The caption of the export ends with the user's name for the report, which is known only when it is shown."""
    if step.code != EXPORT:
        return step
    return Step(f"{step.caption} ({name}.to_code() gives it as text):", EXPORT)
