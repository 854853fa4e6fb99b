"""`dx.compare`: pairs what two results measured, and tells a change from noise."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.report.checks import Report
from dsexplore.report.comparing.comparison import FIGURES, FINDINGS, SETTINGS, Comparison, Outcome
from dsexplore.report.comparing.sheets import LEAST_BYTES, Figure, Sheet
from dsexplore.report.findings import Finding
from dsexplore.report.results import Result
from dsexplore.report.saving.files import load

BUY_SPEED = ("num_workers", "prefetch_factor", "persistent_workers", "batch_size", "ranks")  # with memory
UNSET = ""  # a setting that one side does not have


def compare(before: Result | str | os.PathLike[str], after: Result | str | os.PathLike[str]) -> Comparison:
    """What changed in settings, speed, memory and findings, and whether that is beyond the noise.

    Each is a result, or the file or folder of a saved one.

    >>> dx.compare("before.json", dx.profile_loader(loader)).regressed
    """
    first = before if isinstance(before, Result) else load(before)
    second = after if isinstance(after, Result) else load(after)
    if _sort(first) != _sort(second):
        raise OptionError(f"A {_sort(first)} cannot be compared with a {_sort(second)}. Give two results of one kind.")
    if isinstance(first, Comparison):
        raise OptionError("These are comparisons themselves. Give the two results that you want to compare.")
    pairs = _paired(first._sheets(), second._sheets())
    figures = pd.DataFrame([row for pair in pairs for row in _figure_rows(*pair)], columns=list(FIGURES))
    settings = pd.DataFrame([row for pair in pairs for row in _setting_rows(*pair)], columns=list(SETTINGS))
    counts = pd.DataFrame(_finding_rows(first, second), columns=list(FINDINGS))
    _weigh_memory(figures, settings, counts)
    grown = counts[counts["after"] > counts["before"]]["code"].tolist()
    gone = counts[counts["after"] == 0]["code"].tolist()
    return Comparison(
        before_verdict=first.verdict,
        after_verdict=second.verdict,
        figures=figures.astype(FIGURES),
        settings=settings,
        finding_counts=counts.astype(FINDINGS),
        new_findings=tuple(_new(first.findings, second.findings, grown)),
        resolved_findings=tuple(finding for finding in first.findings if finding.code in gone),
        gap=_gap(first, second, figures),
    )


def _sort(result: Result) -> str:
    """The reports of all checks compare, and so do only the tunings of one tuner."""
    return "Report" if isinstance(result, Report) else type(result).__name__


def _weigh_memory(figures: pd.DataFrame, settings: pd.DataFrame, counts: pd.DataFrame) -> None:
    """A new leak is worse as soon as it shows in a figure. Memory for more workers is not, if they bring speed."""
    is_memory = figures["unit"] == "bytes"
    is_new_leak = (counts["code"] == codes.MEMORY_GROWTH) & (counts["before"] == 0)
    is_faster = ((figures["unit"] == "rate") & (figures["outcome"] == "better")).any()
    if is_new_leak.any() and (figures["after"] - figures["before"])[is_memory].max() > LEAST_BYTES:
        counts.loc[is_new_leak, "outcome"] = "worse"
    elif is_faster and settings["setting"].isin(BUY_SPEED).any():
        figures.loc[is_memory & (figures["outcome"] == "worse"), "outcome"] = "spent on speed"


def _gap(first: Result, second: Result, figures: pd.DataFrame) -> str:
    judged = figures[figures["outcome"] != "not judged"]
    if len(figures) and judged.empty:
        return "the two have no figure that was measured for long enough in both"
    was_timed = figures[(figures["unit"] == "rate") & figures["before_low"].notna()]
    if len(was_timed) and "rate" not in set(judged["unit"]):
        return "the speed of the second was not measured for long enough, or not in the same unit"
    had_gap, has_gap = (any(each.code == codes.NOT_CHECKED for each in side.findings) for side in (first, second))
    return "a part of the second could not be checked" if isinstance(second, Report) and has_gap > had_gap else ""


def _paired(befores: Sequence[Sheet], afters: Sequence[Sheet]) -> list[tuple[Sheet, Sheet]]:
    """An edit moves lines and renames classes. So equal marks pair in their order, then names, then the rest."""
    partners: dict[int, int] = {}
    for key in (lambda sheet: sheet.mark, lambda sheet: sheet.name, lambda sheet: bool(sheet.name)):
        for value in {key(sheet) for sheet in afters}:
            old = [at for at, sheet in enumerate(befores) if key(sheet) == value and at not in partners.values()]
            new = [at for at, sheet in enumerate(afters) if key(sheet) == value and at not in partners]
            if len(old) == len(new):
                partners.update(zip(new, old, strict=True))
    pairs = [(befores[partners[at]] if at in partners else Sheet(), sheet) for at, sheet in enumerate(afters)]
    return pairs + [(sheet, Sheet()) for at, sheet in enumerate(befores) if at not in partners.values()]


def _figure_rows(before: Sheet, after: Sheet) -> Iterator[tuple[object, ...]]:
    olds = {figure.name: figure for figure in before.figures}
    news = {figure.name: figure for figure in after.figures}
    for name, known in (news | olds).items():
        absent = Figure(name, math.nan, known.unit)
        old = olds.get(name, absent)
        new = news.get(name, absent)
        ranges = (old.low, old.high, new.low, new.high)
        yield (after.name or before.name, name, known.unit, old.value, new.value, _outcome(old, new), *ranges)


def _outcome(old: Figure, new: Figure) -> Outcome:
    if math.isnan(old.low) or math.isnan(new.low):
        return "not judged"
    if new.low <= old.high and old.low <= new.high:
        return "within the noise"
    return "better" if (new.value > old.value) == (new.unit == "rate") else "worse"


def _setting_rows(before: Sheet, after: Sheet) -> Iterator[tuple[str, ...]]:
    """A side with no settings at all, as in an early file, has not changed them."""
    if not before.settings or not after.settings:
        return
    for name in {**before.settings, **after.settings}:
        old = str(before.settings.get(name, UNSET))
        new = str(after.settings.get(name, UNSET))
        if old != new:
            yield after.name, name, old, new


def _counted(findings: Sequence[Finding]) -> Counter[tuple[str, str]]:
    """A folded finding counts once for each of its rows. Paths do not count, as a copy of the data has others."""
    counts = Counter[tuple[str, str]]()
    for finding in findings:
        counts[finding.code, finding.severity] += max(1, len(finding.rows))
    return counts


def _finding_rows(first: Result, second: Result) -> Iterator[tuple[object, ...]]:
    """A warning of a measurement comes and goes at its threshold, so there the figures decide."""
    olds = _counted(first.findings)
    news = _counted(second.findings)
    deciding = ("error", "warning") if isinstance(second, Report) else ("error",)
    for code, severity in news + olds:
        old = olds[code, severity]
        new = news[code, severity]
        outcome: Outcome = "not judged"
        if severity in deciding and code != codes.NOT_CHECKED:
            outcome = "the same" if new == old else "worse" if new > old else "better"
        yield code, severity, old, new, outcome


def _new(befores: Sequence[Finding], afters: Sequence[Finding], grown: Sequence[str]) -> list[Finding]:
    known = set(befores)
    return [finding for finding in afters if finding.code in grown and finding not in known]
