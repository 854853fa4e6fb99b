"""The findings of a build's survey and forecast."""

import numpy as np

from dsexplore.base import codes
from dsexplore.base.units import MIB, counted, format_bytes
from dsexplore.builds.tuning.forecast import OFFSET_LIMIT, Forecast
from dsexplore.measure.runner import Outcome
from dsexplore.report.findings import Finding
from dsexplore.search.result import Trial

UNEVEN_RATIO, UNEVEN_BYTES = 2, 32 * MIB  # the largest row against the mean, where a batch holds enough to matter
FAR_RATIO = 3  # a forecast for a batch this many times the largest that was built needs a settled slope
SMALLER_ROWS = "Raise memory_budget=, or make rows smaller: store paths or encoded bytes, or cut each row into pieces."


def on_survey(outcome: Outcome, reason: str, budget_bytes: int) -> list[Finding]:
    """What went wrong while the rows were made one at a time."""
    row = outcome.note
    budget = format_bytes(budget_bytes)
    if outcome.status == "ok":
        found = [fault.finding() for fault in outcome.value.faults]
        if not outcome.value.held and not any(each.severity == "error" for each in found):
            fix = "Check what it loops over, such as a glob that matches nothing, and that it yields or returns a dict."
            found.append(Finding.of(codes.NO_ROWS, "The job ran to its end and gave no row to write.", fix, row=0))
        return found
    if outcome.status == "over budget" and row is None:
        message = f"Python, the libraries and the job's own objects take more than the budget of {budget}."
        return [Finding.of(codes.OVER_BUDGET, message, "Raise memory_budget=.")]
    if outcome.status == "over budget":
        message = (
            f"A single row is too much: with no other row held, making and converting row {row:,} passed the budget "
            f"of {budget}. No batch size can help."
        )
        return [Finding.of(codes.OVER_BUDGET, message, SMALLER_ROWS, row=row)]
    if outcome.status == "interrupted":
        return []
    at = "" if row is None else f" at row {row:,}"
    fix = "Pass a larger seconds=." if outcome.status == "timed out" else "Run it in a plain loop for the traceback."
    return [Finding.of(codes.NO_TRIAL_FINISHED, f"The job did not get on{at}: {reason}.", fix, row=row)]


def on_forecast(forecast: Forecast, baseline: Trial, best: Trial, lever: str, settled: bool) -> list[Finding]:
    """Why the user's own settings fail, and how far the forecast can be trusted."""
    survey = forecast.survey
    size = baseline.settings[lever]
    found = []
    held = np.array(survey.held)
    edit = "Make the edit below." if best.ok else SMALLER_ROWS
    if baseline.status == "over budget":
        message = (
            f"With {lever}={size} the job {baseline.reason}. A row takes {format_bytes(held.mean())} in memory, and "
            f"{counted(min(size, forecast.rows or size), 'row')} wait for each write."
        ) + " If the job has fewer, pass rows=." * (forecast.rows is None and len(held) < size)
        found.append(Finding.of(codes.WRITER_BATCH, message, edit, row=baseline.extras.get("runs_out_at_row")))
    if overflow := forecast.overflow(size):
        column, reach = overflow
        effect = "The build fails there, whatever the free memory."
        if column in survey.divisible:
            effect = "Arrow cuts a plain column there, but a later .map that keeps it fails at this batch size."
        message = (
            f"Column {column!r} would hold {format_bytes(reach)} in a batch of {size:,}, and Arrow's limit for one "
            f"column of a batch is 2 GiB. {effect}"
        )
        most = int(OFFSET_LIMIT / reach * min(size, forecast.rows or size))
        fix = f"Keep {lever} at {most:,} or less." if most else SMALLER_ROWS
        found.append(Finding.of(codes.COLUMN_OVERFLOW, message, fix))
    if best.status == "over budget":
        single = "A single row is too much: even" if best.settings[lever] == 1 else "Even"
        message = f"{single} with {lever}={best.settings[lever]} the job {best.reason}."
        found.append(Finding.of(codes.OVER_BUDGET, message, SMALLER_ROWS))
    elif best.status not in ("ok", "rejected"):  # another finding says why it was rejected
        found.append(Finding.of(codes.NO_TRIAL_FINISHED, f"No setting passed: {best.reason}.", SMALLER_ROWS))
    if (row := survey.settled[0]) and not baseline.ok:
        message = (
            f"With no features, the first batch fixes each type, and column {survey.settled[1]!r} needs a wider one "
            f"after {counted(row, 'row')}. Smaller batches would fail, or give another type."
        )
        found.append(Finding.of(codes.TYPES_INFERRED, message, "Pass features=, and tune again."))
    return found + _doubts(forecast, size, settled)


def _doubts(forecast: Forecast, size: int, settled: bool) -> list[Finding]:
    survey = forecast.survey
    found = []
    held = np.array(survey.held)
    if survey.growth_bytes:
        message = f"Memory grows by {format_bytes(survey.growth_bytes)} a row even when no batch is held. " + (
            "The forecast includes that." if forecast.rows else "Pass rows= to have the forecast include that."
        )
        found.append(Finding.of(codes.MEMORY_GROWTH, message, "Look for a list or cache that the job keeps."))
    if not survey.complete and held.max() > UNEVEN_RATIO * held.mean() and forecast.held(size) > UNEVEN_BYTES:
        message = (
            f"The {counted(len(held), 'row')} that were seen take from {format_bytes(held.min())} to "
            f"{format_bytes(held.max())}. The forecast allows for that spread, but not for still larger rows."
        )
        found.append(Finding.of(codes.UNEVEN_ROWS, message, "A larger seconds= looks at more rows."))
    largest = max((point.rows for point in forecast.points), default=1)
    if not settled and min(size, forecast.rows or size) > FAR_RATIO * largest and forecast.held(size) > UNEVEN_BYTES:
        message = (
            f"The largest batch that fitted the budget and the time had {counted(largest, 'row')}. "
            "Forecasts far beyond it are rough, and mostly too high."
        )
        found.append(Finding.of(codes.ROUGH_FORECAST, message, "A larger seconds= or memory_budget= sharpens them."))
    return found
