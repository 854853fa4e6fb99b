"""What every tuner returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import format_bytes, format_rate
from dsexplore.measure.runner import Status
from dsexplore.report.comparing.sheets import Figure, Sheet, memory_figure
from dsexplore.report.exports.rendering import comment
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html
from dsexplore.report.results import EXPORT, Result, Step, Table
from dsexplore.search.raised import Raised

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot
    from dsexplore.search.plot import Ranking

Settings = dict[str, Any]
TrialStage = Literal["baseline", "search", "confirm", "predicted"]
NOISE = 1.25  # a gain whose highest and lowest readings are further apart is told with its range
RATE_NOISE = 0.2  # beyond the readings of one tuning, as a trial is short
# Each leaves open whether other settings are faster. The first that a tuning has is its reason.
LEFT_OPEN = (codes.NOT_CHECKED, codes.INTERRUPTED, codes.OUT_OF_TIME, codes.UNCONFIRMED, codes.NOT_COMPARED)


@dataclass(frozen=True)
class Trial:
    """One run of `code`. Where it covered only part of the job, its figures are `predicted` for the whole."""

    settings: Settings
    rows_per_second: float
    peak_bytes: int
    code: str = field(repr=False)
    status: Status = "ok"
    reason: str = ""
    stage: TrialStage = "search"
    predicted: bool = False
    extras: Mapping[str, Any] = field(default_factory=dict)  # further figures of this kind of tuner
    raised: Raised | None = None  # the exception, where one made its status "failed"
    is_rough: bool = False  # its time was too short to tell a slow start from the pace

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def outcome(self) -> str:
        """How it ended, or how far its figures can be trusted."""
        if self.reason:
            return self.reason
        if self.is_rough:
            return "too short to separate start-up from speed"
        return "predicted" if self.predicted else "measured"

    @property
    def is_own_failure(self) -> bool:
        """Whether dsexplore itself failed in it, which says nothing of its settings."""
        return self.raised is not None and self.raised.is_ours


def changes(settings: Settings, baseline: Settings) -> Settings:
    """Those of the settings that differ from the baseline's."""
    return {name: value for name, value in settings.items() if value != baseline.get(name)}


def as_arguments(settings: Mapping[str, object]) -> str:
    """Settings as they are written in a call."""
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


@dataclass(frozen=True, repr=False, eq=False)
class Tuning(Result):
    """The trials, the `baseline` and the `best` of them. `print(tuning)` gives the figures as text."""

    kind = "tuning"
    derived: ClassVar[tuple[str, ...]] = ("edit", "compared")
    variable = "tuning"
    runs: tuple[Trial, ...]
    baseline: Trial
    best: Trial
    budget_bytes: int
    findings: list[Finding] = field(default_factory=list)
    # For each of the settings that gave the user's own data, what that comparison covered.
    comparisons: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def trials(self) -> pd.DataFrame:
        """A row a trial, in the order in which they ran."""
        names = ["rows_per_second", "peak_bytes", "predicted", "stage", "status", "reason"]
        return pd.DataFrame(
            [{**run.settings, **{name: getattr(run, name) for name in names}, **run.extras} for run in self.runs]
        )

    def _changes(self, trial: Trial) -> Settings:
        return changes(trial.settings, self.baseline.settings)

    @property
    def edit(self) -> str:
        """The smallest change to the user's code, such as "num_workers=4". Empty where there is none."""
        return as_arguments(self._changes(self.best))

    @property
    def compared(self) -> str:
        """Over what the best code gave the same data as the user's own. Empty where there is no new code."""
        return self.comparisons.get(as_arguments(self.best.settings), "")

    def _sameness(self, trial: Trial) -> str:
        if covered := self.comparisons.get(as_arguments(trial.settings)):
            return f"It gave the same data as your own code: {covered}."
        return "" if trial.settings == self.baseline.settings else "Its data was not compared with your own code's."

    def _exhibit_text(self) -> list[str]:
        return [self._sameness(self.best)] if self.compared else []

    def _exhibit(self) -> str:
        return render_html("paragraphs.html", lines=Tuning._exhibit_text(self))

    def _figures(self, trial: Trial) -> str:
        figures = f"{format_rate(trial.rows_per_second)} rows a second and a peak of {format_bytes(trial.peak_bytes)}"
        return f"{figures}, predicted from part of the job" if trial.predicted else figures

    @property
    def gain_range(self) -> tuple[float, float] | None:
        """The lowest and the highest gain between any run of the best settings and any of the baseline's."""
        its = self._rates(self.best)
        own = self._rates(self.baseline)
        if self.best.settings == self.baseline.settings or not its or not own:
            return None
        return min(its) / max(own), max(its) / min(own)

    def _rates(self, trial: Trial) -> list[float]:
        return [run.rows_per_second for run in self.runs if run.ok and run.settings == trial.settings]

    def _doubts(self) -> str:
        """Sentences to follow the best figures where they may mislead, each with a space before it."""
        doubts = []
        if self.best.peak_bytes > self.budget_bytes:
            doubts.append(f"That breaks the budget of {format_bytes(self.budget_bytes)}, as memory keeps growing.")
        if self.best.is_rough or self.baseline.is_rough:
            doubts.append("The trials were too short to tell a slow start from the pace, so pass a larger seconds=.")
        low, high = self.gain_range or (1, 1)
        if high > NOISE * low:
            doubts.append(f"Runs of the same settings differed, and gave gains from {low:.1f} to {high:.1f}×.")
        return "".join(f" {doubt}" for doubt in doubts)

    def _left_open(self) -> str:
        """Why it is not known whether other settings are faster. Empty where the search came to its end."""
        for code in LEFT_OPEN:
            if message := next((finding.message for finding in self.findings if finding.code == code), ""):
                return message[0].lower() + message[1:]
        others = [run for run in self.runs if run.settings != self.baseline.settings]
        if any(run.is_rough for run in others):
            return "a trial was too short to separate start-up from speed, so pass a larger seconds=."
        is_slow = any(run.status == "timed out" for run in others or self.runs)
        return "the trials did not finish in time." if is_slow and not any(run.ok for run in others) else ""

    def _not_checked(self) -> str:
        """The verdict of a search that ended early with nothing better than its baseline. Otherwise empty."""
        best = self.best
        if best.settings != self.baseline.settings or not (reason := self._left_open()):
            return ""
        if best.ok:
            so_far = f"The starting settings give {self._figures(best)}, and others may be faster."
            return f"Not checked: {reason} {so_far}{self._doubts()}"
        return f"Not checked: {reason}" if best.status in ("timed out", "interrupted") or best.is_own_failure else ""

    def _gain_words(self) -> str:
        return f"{self.best.rows_per_second / self.baseline.rows_per_second:.1f}× as fast"

    @property
    def verdict(self) -> str:
        best = self.best
        if not_checked := self._not_checked():
            return not_checked
        if best.status == "over budget":
            return f"Nothing fits the budget of {format_bytes(self.budget_bytes)}."
        if best.status == "rejected":
            return f"There is no code to offer: it {best.reason}."
        if not best.ok:
            return "No trial finished."
        return self._choice() + self._doubts()

    def _choice(self) -> str:
        best = self.best
        baseline = self.baseline
        if not self.edit and best.peak_bytes > self.budget_bytes:
            return f"Nothing tried is faster than the current settings, with {self._figures(best)}."
        if not self.edit and any(finding.code == codes.OTHER_DATA for finding in self.findings):
            return f"Keep the current settings, with {self._figures(best)}: no others were shown to give the same data."
        if not self.edit:
            return f"Keep the current settings: nothing tried beats their {self._figures(best)}."
        if baseline.status == "timed out":
            return f"The gain is not known, as the current settings timed out. {self.edit} gives {self._figures(best)}."
        if not baseline.ok:
            return f"{self.edit} works where the current settings do not ({baseline.status}): {self._figures(best)}."
        return f"{self.edit} is {self._gain_words()}: {self._figures(best)}."

    def to_code(self, trial: int | None = None) -> str:
        """The measured code of the best trial, or of a row of `trials`. With nothing to change, one comment."""
        if trial is None:
            if not self.edit or self.best.status == "rejected":
                return comment(self.verdict)
            return comment(f"{self.verdict} {self._sameness(self.best)}") + self.best.code
        run = self.runs[trial]
        if run.status == "rejected":
            return comment(f"This trial was rejected, so it has no code: {run.reason}.")
        outcome = f"Measured: {self._figures(run)}." if run.ok else f"This trial did not pass ({run.reason})."
        return comment(f"{outcome} {self._sameness(run)}") + run.code

    def plot(self) -> "Plot":
        """The speed and the memory of each setting that was tried."""
        from dsexplore.search.plot import Bar, plot_trials

        # A setting that ran again shows once, with its confirmed figures.
        shown = {repr(run.settings): run for run in (*self.runs, self.baseline, self.best)}
        bars = [
            Bar(self._label(run), run.rows_per_second, run.peak_bytes, run.status, run is self.best)
            for run in shown.values()
        ]
        return plot_trials(bars, self.budget_bytes, self._ranking())

    def _ranking(self) -> "Ranking | None":
        """A further comparison, to plot below the trials."""
        return None

    def _label(self, trial: Trial) -> str:
        return as_arguments(self._changes(trial)) or "current settings"

    def _table(self) -> Table:
        rows = [
            [
                self._label(run),
                format_rate(run.rows_per_second) if run.ok else "",
                format_bytes(run.peak_bytes),
                f"{run.stage}, best" if run is self.best and run.ok else run.stage,
                run.outcome,
            ]
            for run in self.runs
        ]
        return Table("Each trial", ["settings", "rows a second", "peak memory", "stage", "outcome"], rows)

    def _sheets(self) -> list[Sheet]:
        parts = {"the current settings": self.baseline, "the best settings": self.best}
        return [Sheet(self._figures_of(trial), trial.settings, name, mark=name) for name, trial in parts.items()]

    def _figures_of(self, trial: Trial) -> list[Figure]:
        """The best may be another of several that are alike, with other needs, so its memory is not judged."""
        if not trial.ok:
            return []
        speed = Figure("rows a second", trial.rows_per_second, "rate")
        if (rates := self._rates(trial)) and not trial.is_rough:
            rates.append(trial.rows_per_second)
            speed = speed._replace(low=(1 - RATE_NOISE) * min(rates), high=(1 + RATE_NOISE) * max(rates))
        peak = memory_figure("peak memory", trial.peak_bytes)
        return [speed, peak if trial is self.baseline else Figure(*peak[:3])]

    def _code_choices(self) -> list[str]:
        return [self.to_code(index) for index in range(len(self.runs))]

    def _other_forms(self) -> list[Step]:
        """The same settings as other libraries spell them."""
        return []

    def _onward(self, name: str) -> Step:
        """The next step where there is nothing to change."""
        return Step("Next, compare the trials:", f"{name}.trials")

    def _next_steps(self, name: str) -> list[Step]:
        if not self.best.ok:
            return [Step("See how each trial ended:", f"{name}.trials")]
        if not self.edit:
            return [self._onward(name)]
        export = Step(f"Or get the measured code in a new cell ({name}.to_code() gives it as text):", EXPORT)
        return [Step("The edit:", self.edit), *self._other_forms(), export]
