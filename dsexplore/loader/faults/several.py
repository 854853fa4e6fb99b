"""One report for all the loaders of a data module, a Trainer, a dict or a list."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.units import counted, listed
from dsexplore.loader.frameworks import HookError, Loaders
from dsexplore.report.checks import Report, by_severity
from dsexplore.report.findings import Finding


class Checked(NamedTuple):
    """The check of one loader."""

    report: Report
    was_interrupted: bool


def check_each(loaders: Loaders, check: Callable[[Loader, float], Checked], seconds: float) -> Report:
    """They share the `seconds`. One that cannot be made is a finding, unless there is no other."""
    made: dict[str, Loader] = {}
    failures: dict[str, HookError] = {}
    for role in loaders.roles:
        try:
            made |= loaders.of_role(role)
        except HookError as error:
            failures[role] = error
    if not made:
        raise next(iter(failures.values()))
    reports: dict[str, Report] = {}
    for name, loader in made.items():
        reports[name], was_interrupted = check(loader, seconds / len(made))
        if was_interrupted:
            break
    if len(made) == 1 and not failures:
        return next(iter(reports.values()))
    return _joined(reports, failures, [name for name in made if name not in reports])


def _joined(reports: dict[str, Report], failures: dict[str, HookError], left_out: list[str]) -> Report:
    findings = [
        replace(finding, message=f"Loader {name!r}: {finding.message}", split=name)
        for name, report in reports.items()
        for finding in report.findings
    ]
    fix = "Then check it again."
    findings += [Finding.of(codes.NOT_CHECKED, str(error), fix, split=role) for role, error in failures.items()]
    findings = by_severity(findings)
    faults = [finding for finding in findings if finding.severity != "info" and finding.code != codes.NOT_CHECKED]
    unchecked = [*dict.fromkeys(str(each.split) for each in findings if each.code == codes.NOT_CHECKED), *left_out]
    names = listed(map(repr, reports))
    summary = f"No fault showed in {names}."
    if faults:
        each = listed(f"{fault.code} in {fault.split!r}" for fault in faults)
        summary = f"The loaders have {counted(len(faults), 'fault')}: {each}."
    if unchecked:
        summary = f"Not checked in full: {listed(map(repr, unchecked))}. {summary}"
    coverage = " ".join(f"Loader {name!r}. {report.coverage}" for name, report in reports.items())
    lead = reports[str(faults[0].split)] if faults else next(iter(reports.values()))
    return Report(summary, findings, coverage, lead.code, steps=lead.steps)
