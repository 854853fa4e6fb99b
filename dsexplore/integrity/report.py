"""What `check_data` returns."""

from dataclasses import dataclass

from dsexplore.integrity.rows.check import Scanned
from dsexplore.report.checks import Report
from dsexplore.report.results import Step


@dataclass(frozen=True, repr=False, eq=False)
class DataReport(Report):
    """A report whose findings can name rows."""

    label = "Report"
    _scanned: Scanned | None = None  # the live source, in which the panel finds the row of a finding again

    def _next_steps(self, name: str) -> list[Step]:
        steps = super()._next_steps(name)
        if any(finding.row is not None for finding in self.findings):
            caption = "To see a finding's row, open the report and click on the finding:"
            steps.insert(1, Step(caption, f"dx.explore({name})"))
        return steps
