"""The findings of a build's survey and forecast."""

from collections.abc import Iterator
from statistics import fmean

from dsexplore.base import codes
from dsexplore.base.units import MIB, counted, format_bytes
from dsexplore.builds.tuning.forecast import OFFSET_LIMIT, Forecast, Overflow
from dsexplore.builds.tuning.survey import Survey
from dsexplore.report.findings import Finding
from dsexplore.search.result import Trial
from dsexplore.search.search import unfinished_fix
from dsexplore.search.trials import Run

UNEVEN_RATIO = 2  # of the largest row to the mean
DOUBTFUL_BYTES = 32 * MIB  # where a batch holds less, an error in its forecast does not matter
FAR_RATIO = 3  # a forecast for a batch this many times the largest that was built needs a settled slope
MORE_MEMORY = "Raise memory_budget= (or memory_limit=, if you gave that)"
SMALLER_ROWS = f"{MORE_MEMORY}, or make rows smaller: store paths or encoded bytes, or cut each row into pieces."


def on_survey(run: Run, budget_bytes: int) -> list[Finding]:
    """What went wrong while the rows were made one at a time."""
    trial, outcome = run
    row: int | None = outcome.note
    if trial.ok:
        return _on_rows(outcome.value)
    if trial.status == "over budget":
        return [_on_a_single_row(row, format_bytes(budget_bytes))]
    if trial.status == "interrupted":
        return []
    at = "" if row is None else f" at row {row:,}"
    message = f"The job stopped{at}: {trial.reason}."
    return [Finding.of(codes.NO_TRIAL_FINISHED, message, unfinished_fix(trial), row=row)]


def _on_rows(survey: Survey) -> list[Finding]:
    found = [fault.finding() for fault in survey.faults]
    if not survey.held and not any(each.severity == "error" for each in found):
        fix = "Check what it loops over, such as a glob that matches nothing, and that it yields or returns a dict."
        found.append(Finding.of(codes.NO_ROWS, "The job ran to its end and gave no row to write.", fix, row=0))
    return found


def _on_a_single_row(row: int | None, budget: str) -> Finding:
    if row is None:
        message = f"Python, the libraries and the job's own objects take more than the budget of {budget}."
        return Finding.of(codes.OVER_BUDGET, message, f"{MORE_MEMORY}.")
    message = (
        f"A single row is too much: with no other row held, making and converting row {row:,} passed the budget "
        f"of {budget}. No batch size can help."
    )
    return Finding.of(codes.OVER_BUDGET, message, SMALLER_ROWS, row=row)


def on_forecast(forecast: Forecast, baseline: Trial, best: Trial, lever: str, is_settled: bool) -> list[Finding]:
    """Why the user's own settings fail, and how far the forecast can be trusted."""
    size = baseline.settings[lever]
    widening = forecast.survey.widening
    found = []
    if baseline.status == "over budget":
        found.append(_on_own_batch(forecast, baseline, lever, "Make the edit below." if best.ok else SMALLER_ROWS))
    if overflow := forecast.overflow(size):
        found.append(_on_overflow(forecast, overflow, lever, size))
    if best.status == "over budget":
        single = "A single row is too much: even" if best.settings[lever] == 1 else "Even"
        message = f"{single} with {lever}={best.settings[lever]} the job {best.reason}."
        found.append(Finding.of(codes.OVER_BUDGET, message, SMALLER_ROWS))
    elif best.status not in ("ok", "rejected"):  # another finding says why it was rejected
        found.append(Finding.of(codes.NO_TRIAL_FINISHED, f"No setting passed: {best.reason}.", SMALLER_ROWS))
    if widening.row and not baseline.ok:
        message = (
            f"With no features, the first batch fixes each type, and column {widening.column!r} needs a wider one "
            f"after {counted(widening.row, 'row')}. Smaller batches would fail, or give another type."
        )
        found.append(Finding.of(codes.TYPES_INFERRED, message, "Pass features=, and tune again."))
    return [*found, *_doubts(forecast, size, is_settled)]


def _on_own_batch(forecast: Forecast, baseline: Trial, lever: str, fix: str) -> Finding:
    size = baseline.settings[lever]
    held = forecast.survey.held
    message = (
        f"With {lever}={size} the job {baseline.reason}. A row takes {format_bytes(fmean(held))} in memory, and "
        f"{counted(forecast.batch_rows(size), 'row')} wait for each write."
    )
    if forecast.rows is None and len(held) < size:
        message += " If the job has fewer, pass rows=."
    return Finding.of(codes.WRITER_BATCH, message, fix, row=baseline.extras.get("runs_out_at_row"))


def _on_overflow(forecast: Forecast, overflow: Overflow, lever: str, size: int) -> Finding:
    effect = "The build fails there, whatever the free memory."
    if overflow.column in forecast.survey.divisible:
        effect = "Arrow cuts a plain column there, but a later .map that keeps it fails at this batch size."
    message = (
        f"Column {overflow.column!r} would hold {format_bytes(overflow.reach)} in a batch of {size:,}, and Arrow's "
        f"limit for one column of a batch is 2 GiB. {effect}"
    )
    most = int(OFFSET_LIMIT / overflow.reach * forecast.batch_rows(size))
    fix = f"Keep {lever} at {most:,} or less." if most else SMALLER_ROWS
    return Finding.of(codes.COLUMN_OVERFLOW, message, fix)


def _doubts(forecast: Forecast, size: int, is_settled: bool) -> Iterator[Finding]:
    survey = forecast.survey
    held = survey.held
    if survey.growth_bytes:
        growth = f"Memory grows by {format_bytes(survey.growth_bytes)} a row even when no batch is held."
        effect = "The forecast includes that." if forecast.rows else "Pass rows= to have the forecast include that."
        yield Finding.of(codes.MEMORY_GROWTH, f"{growth} {effect}", "Look for a list or cache that the job keeps.")
    if forecast.held(size) <= DOUBTFUL_BYTES:
        return
    if not survey.complete and max(held) > UNEVEN_RATIO * fmean(held):
        message = (
            f"The {counted(len(held), 'row')} that were seen take from {format_bytes(min(held))} to "
            f"{format_bytes(max(held))}. The forecast allows for that spread, but not for still larger rows."
        )
        yield Finding.of(codes.UNEVEN_ROWS, message, "A larger seconds= looks at more rows.")
    largest = max((point.rows for point in forecast.points), default=1)
    if not is_settled and forecast.batch_rows(size) > FAR_RATIO * largest:
        message = (
            f"The largest batch that fitted the budget and the time had {counted(largest, 'row')}. "
            "Forecasts far beyond it are rough, and mostly too high."
        )
        yield Finding.of(codes.ROUGH_FORECAST, message, "A larger seconds= or memory_budget= sharpens them.")
