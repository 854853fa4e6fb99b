"""All that a scan of the rows has to say."""

from dataclasses import dataclass, field

from dsexplore.base import codes
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.classes import class_findings
from dsexplore.integrity.rows.findings import row_findings
from dsexplore.integrity.rows.pairs import Pair, copy_findings
from dsexplore.integrity.rows.tokens import Measure, TokenLengths, token_findings
from dsexplore.report.findings import Finding


@dataclass
class Judged:
    findings: list[Finding] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    token_lengths: list[TokenLengths] = field(default_factory=list)


def judge_rows(scanned: Scanned, measure: Measure | None) -> Judged:
    """It also fills `scanned.errors`."""
    judged = Judged(row_findings(scanned))
    try:
        copies, judged.pairs = copy_findings(scanned)
        judged.findings += [*copies, *class_findings(scanned)]
    except KeyboardInterrupt:
        stop_after_cell()
        message = "The rows were not compared with one another, as the check was interrupted."
        judged.findings.append(Finding.of(codes.NOT_CHECKED, message, "Run it again.", severity="warning"))
    if measure is not None:
        cut, judged.token_lengths = token_findings(scanned, measure)
        judged.findings += cut
    judged.findings.sort(key=lambda each: (each.row is None, str(each.split), each.row or 0))
    return judged
