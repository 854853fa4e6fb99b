"""What `check_data` returns."""

from dataclasses import dataclass

from dsexplore.integrity.rows.check import Scanned
from dsexplore.report.checks import Report
from dsexplore.report.results import EXPORT, Step


@dataclass(frozen=True, repr=False, eq=False)
class DataReport(Report):
    """A report whose findings can name rows. Its public fields are enough to show it and to save it."""

    label = "Report"
    _scanned: Scanned | None = None  # the live source, in which the panel finds the row of a finding again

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
