"""What `tune_writer` and `tune_map` return."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import counted, format_bytes, format_rate
from dsexplore.report.results import Step, Table
from dsexplore.search.result import Settings, Trial, Tuning, as_arguments

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot


class Peak(NamedTuple):
    """The memory at one size of the batch."""

    size: int
    peak_bytes: int


class EditForm(NamedTuple):
    """One way to write the edit. Its `template` has {} for the changed settings as arguments, or names one of them."""

    caption: str
    template: str

    def filled(self, changes: Settings) -> Step:
        return Step(self.caption, self.template.format(as_arguments(changes), **changes))


AS_ARGUMENTS = EditForm("", "{}")


@dataclass(frozen=True, repr=False, eq=False)
class BuildTuning(Tuning):
    """Each `peak_bytes` is for the whole job. `storage` compares the ways to store audio, and is empty without any."""

    lever: str = "writer_batch_size"
    seeks_speed: bool = False  # and not only settings that fit
    surveyed_rows: int = 0
    rows: int | None = None
    storage: pd.DataFrame = field(default_factory=pd.DataFrame)
    forecast: Sequence[Peak] = ()  # of the whole job, by the value of `lever`
    short_builds: Sequence[Peak] = ()  # as measured
    surplus_bytes: int | None = None  # in each peak, for what the kernel holds; None where they are of a fresh process
    edit_forms: Sequence[EditForm] = (AS_ARGUMENTS,)  # the first is that of `edit`

    @property
    def edit(self) -> str:
        """The smallest change to the user's code, such as "DEFAULT_WRITER_BATCH_SIZE = 10"."""
        changes = self._changes(self.best)
        return self.edit_forms[0].filled(changes).code if self.best.ok and changes else ""

    def _onward(self, name: str) -> Step:
        return Step("Next, run the job under this first line, to watch its memory:", "%%dsexplore memory")

    def _figures(self, trial: Trial) -> str:
        where = "a fresh process" if self.surplus_bytes is None else "this kernel"
        peak = f"a peak of {format_bytes(trial.peak_bytes)} in {where}"
        if not trial.predicted:
            return peak
        seen = "all" if self.surveyed_rows == self.rows else "a sample of"
        return f"{peak}, predicted from short builds and the sizes of {seen} {counted(self.surveyed_rows, 'row')}"

    def _rates(self, trial: Trial) -> list[float]:
        """Only those of a race, as a short build has another pace."""
        return [run.rows_per_second for run in self.runs if run.settings == trial.settings and "speed_up" in run.extras]

    def _not_checked(self) -> str:
        """The verdict where it is not known what fits, or of a map whether anything is faster. Otherwise empty."""
        if not self.forecast:
            return super()._not_checked()
        best = self.best
        messages = {finding.code: finding.message for finding in self.findings}
        reason = self._left_open()
        if best.status == "rejected" and codes.NOT_COMPARED in messages:
            return f"Not checked: {messages[codes.NOT_COMPARED]}"
        if reason and not self.short_builds:
            return f"Not checked: {reason} No batch was built, so each peak is a guess from the sizes of the rows."
        if best.ok and self.rows is None and codes.MEMORY_GROWTH in messages:
            seen = counted(self.surveyed_rows, "row")
            return (
                "Not checked: memory grows with every row, and the length of the job is not known. "
                f"After {seen}, {self.edit or 'it'} has {self._figures(best)}."
            )
        if reason and self.seeks_speed and best.ok and not self.edit:
            fit = f"These fit {format_bytes(self.budget_bytes)}, with {self._figures(best)}"
            return f"Not checked: {reason} Other settings may be faster. {fit}."
        return "" if best.ok else super()._not_checked()

    @property
    def verdict(self) -> str:
        best = self.best
        baseline = self.baseline
        budget = format_bytes(self.budget_bytes)
        if not_checked := self._not_checked():
            return not_checked
        if best.status == "failed":
            return "No trial finished." if self.forecast else "The job fails at any batch size."
        if best.status == "rejected":
            return f"There is no code to offer: what fits {budget} {best.reason}."
        if not best.ok:
            return super().verdict
        if not self.edit:
            return f"Keep the current settings: they fit {budget}, with {self._figures(best)}."
        if baseline.ok:
            return f"{self.edit} is {best.extras['speed_up']:.1f}× as fast, with {self._figures(best)}.{self._doubts()}"
        failure = f"need {format_bytes(baseline.peak_bytes)}" if baseline.status == "over budget" else "fail"
        return f"The current settings would {failure}. {self.edit} fits {budget}, with {self._figures(best)}."

    def plot(self) -> "Plot | None":  # type: ignore[override]
        """The forecast by batch size against the budget, and the cost of each way to store audio."""
        from dsexplore.builds.tuning.plot import plot_forecast

        if not self.forecast:
            return None
        named = {"current": self.baseline}
        if self.edit:
            named["best"] = self.best
        peaks = {name: Peak(trial.settings[self.lever], trial.peak_bytes) for name, trial in named.items()}
        return plot_forecast(self.forecast, self.short_builds, peaks, self.budget_bytes, self.lever, self.storage)

    def _table(self) -> Table:
        def measured(trial: Trial) -> str:
            size = trial.extras.get("measured_bytes", math.nan)
            return "" if math.isnan(size) else format_bytes(size)

        rows = [
            [
                self._label(run),
                format_bytes(run.peak_bytes),
                measured(run),
                format_rate(run.rows_per_second) if measured(run) else "",
                run.reason or ("fits, best" if run is self.best else "fits"),
            ]
            for run in self.runs
        ]
        return Table("Each setting", ["settings", "peak of the job", "short build", "rows a second", "outcome"], rows)

    def _other_forms(self) -> list[Step]:
        return [form.filled(self._changes(self.best)) for form in self.edit_forms[1:]]
