"""What `check_data` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from dsexplore.base.errors import OptionError
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.counts import FOLD
from dsexplore.integrity.rows.pairs import Pair
from dsexplore.integrity.rows.tokens import TokenLengths
from dsexplore.report.checks import Report
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html
from dsexplore.report.results import EXPORT, Step

if TYPE_CHECKING:
    from dsexplore.data.views.view import View
    from dsexplore.report.canvas import Plot


@dataclass(frozen=True, repr=False, eq=False)
class DataReport(Report):
    """A report whose findings can name rows. Its public fields are enough to show it and to save it."""

    label = "Report"
    pairs: list[Pair] = field(default_factory=list)  # the first few copies, each beside its twin
    token_lengths: list[TokenLengths] = field(default_factory=list)  # of each split, where a tokenizer was given
    numberings: list[str] = field(default_factory=list)  # digests of the files whose rows its errors count
    _scanned: Scanned | None = None  # the live source, in which the panel finds the row of a finding again

    def view(self, finding: Finding | int, *, twins: bool = False) -> "View":
        """All rows of a finding, or of the one with this index, to browse or export. With `twins`, their twins.

        >>> dx.explore(report.view(0))
        """
        from dsexplore.data.data import Data
        from dsexplore.data.views.steps import Found
        from dsexplore.data.views.view import Picked, View

        found = finding if isinstance(finding, Finding) else self.findings[finding]
        split, rows = (found.twin_split, found.twins) if twins else (found.split, found.rows)
        scanned = self._scanned
        if not rows:
            raise OptionError(f"The finding {found.code} has no {'twins' if twins else 'rows'} to view.")
        if scanned is None:
            raise OptionError("A report that was loaded has no data to view. Run the check again.")
        counts = scanned.split_counts[split]
        if counts.crashed.intersection(rows):
            raise OptionError(f"Decoding the rows of the finding {found.code} here would end the kernel.")
        numbers = np.array(list(dict.fromkeys(rows)), np.int64)
        picked = Picked((Found(found.code),), numbers, scanned.starts[split], counts.rows)
        return View(Data(scanned.layout, split, scanned.options), picked)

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
        folded = next((at for at, each in enumerate(self.findings) if len(each.rows) > FOLD), None)
        if folded is not None and self._scanned is not None:
            caption = f"To browse all rows of a finding, such as {self.findings[folded].code}:"
            steps.insert(2, Step(caption, f"dx.explore({name}.view({folded}))"))
        return steps


def _for_variable(step: Step, name: str) -> Step:
    """The caption of the export ends with the user's name for the report, which is known only when it is shown."""
    if step.code != EXPORT:
        return step
    return Step(f"{step.caption} ({name}.to_code() gives it as text):", EXPORT)
