"""What every check returns."""

from dataclasses import dataclass, field

from dsexplore.report.comparing.sheets import Sheet
from dsexplore.report.exports.rendering import comment
from dsexplore.report.findings import Finding
from dsexplore.report.results import Result, Step, Table


@dataclass(frozen=True, repr=False, eq=False)
class Report(Result):
    """`findings` has errors first. `coverage` says what was checked and what was not."""

    kind = "report"
    variable = "report"
    derived = ("ok",)
    summary: str
    findings: list[Finding]
    coverage: str
    code: str = field(default="", repr=False)  # the way round what was found
    load_call: str | None = None  # that loads a healthy Hugging Face folder
    evidence: Table | None = None
    steps: tuple[Step, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def verdict(self) -> str:
        return self.summary

    def to_code(self) -> str:
        """A module that works round what was found. With nothing to work round, one comment."""
        call = f"# After `import datasets`, load it with: {self.load_call}\n" if self.load_call else ""
        return comment(self.summary) + call + self.code

    def _sheets(self) -> list[Sheet]:
        return [Sheet(settings={"coverage": self.coverage})]

    def _table(self) -> Table | None:
        return self.evidence

    def _offers_code(self) -> bool:
        return super()._offers_code() or bool(self.code and not self.ok)  # which may be only the list of bad rows

    def _next_steps(self, name: str) -> list[Step]:
        return [Step(self.coverage, ""), *self.steps]


def by_severity(findings: list[Finding]) -> list[Finding]:
    """Errors, then warnings, then the rest, each in the order given."""
    return sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))
