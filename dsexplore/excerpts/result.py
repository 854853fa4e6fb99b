"""What `tune_stems` returns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsexplore.base.units import counted, format_bytes, format_rate, format_seconds
from dsexplore.excerpts.ways import STEMPEG, WAYS
from dsexplore.report.exports.rendering import comment
from dsexplore.report.markup import render_html
from dsexplore.report.results import EXPORT, Step, Table
from dsexplore.search.result import Trial, Tuning, as_arguments

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

HEADER = ["way", "excerpts a second", "disk", "converting", "difference", "outcome"]


def is_copy(trial: Trial) -> bool:
    return WAYS[trial.settings["way"]].form is not None


def difference_text(trial: Trial) -> str:
    difference = trial.extras.get("difference", math.nan)
    if not math.isfinite(difference):
        return ""
    return f"{20 * math.log10(difference):.0f} dB" if difference else "none"


@dataclass(frozen=True, repr=False, eq=False)
class StemTuning(Tuning):
    """A trial's rows are excerpts of all stems. `disk_bytes` and `convert_seconds` are predicted for all songs."""

    label = "Tuning"
    songs: int = 0
    excerpt_seconds: float = 0
    example: str = ""  # the path of a song

    def _label(self, trial: Trial) -> str:
        return WAYS[trial.settings["way"]].label

    def _figures(self, trial: Trial) -> str:
        figures = f"{format_rate(trial.rows_per_second)} excerpts a second, each {self.excerpt_seconds:g} s long"
        if is_copy(trial):
            figures += f", from about {format_bytes(trial.extras['disk_bytes'])} for {counted(self.songs, 'song')}"
        return figures

    def _choice(self) -> str:
        best = self.best
        if best.settings["way"] == STEMPEG:
            return f"Nothing else gave the songs' values. stempeg reads {self._figures(best)}."
        if not self.edit:
            return f"Read the files as they are, with a seek: {self._figures(best)}. No exact copy is worth its disk."
        way = self._label(best)
        if not self.baseline.ok:
            return f"Use {way}: {self._figures(best)}."
        gain = format_rate(best.rows_per_second / self.baseline.rows_per_second)
        return f"{way[0].upper()}{way[1:]} is {gain}× as fast as {self._label(self.baseline)}: {self._figures(best)}."

    def _sameness(self, trial: Trial) -> str:
        covered = self.comparisons.get(as_arguments(trial.settings))
        if not covered:
            return "Its values were not compared with the original's."
        if not trial.extras["difference"]:
            return f"It gave the values of the original, in {covered}."
        words = f"It differs from the original by at most {difference_text(trial)} of full scale, in {covered}."
        if trial.extras["is_exact"] and not is_copy(trial):
            words += " So does any seek in these files, whose codec makes up some noise as it is decoded."
        if (scale := trial.extras["scale"]) > 1:
            words += (
                f" Nothing is clipped: loud songs are stored turned down, here by up to {20 * math.log10(scale):.1f} "
                "dB, which read_excerpt undoes and other readers do not."
            )
        return words

    def _method(self) -> list[str]:
        lines = [self._sameness(self.best)] if self.compared else []
        if any(run.ok and is_copy(run) for run in self.runs):
            lines.append(
                "The disk of a copy and its time to convert are predicted for all songs. Speeds are for one process "
                "and cached files, so a copy that outgrows memory is slower."
            )
        return lines

    def _exhibit(self) -> str:
        return render_html("paragraphs.html", lines=self._method())

    def _exhibit_text(self) -> list[str]:
        _title, *lines = self._table().lines()
        return [*lines, *self._method()]

    def _table(self) -> Table:
        return Table("Each way", HEADER, [self._row(run) for run in self.runs], open=True)

    def _row(self, run: Trial) -> list[str]:
        if not run.ok:
            return [self._label(run), "", "", "", difference_text(run), run.reason]
        outcome = "best" if run.settings == self.best.settings else "measured"
        if is_copy(run) and not run.extras["is_exact"]:
            outcome = "rounds the values" if run.extras["difference"] else "rounds songs with more bits"
        if not is_copy(run) and run.extras["difference"] > 0:
            outcome += ", with the codec's own noise"
        if run.extras["scale"] > 1:
            outcome += f", stored {20 * math.log10(run.extras['scale']):.1f} dB down"
        disk = format_bytes(run.extras["disk_bytes"])
        converting = format_seconds(run.extras["convert_seconds"]) if is_copy(run) else ""
        speed = format_rate(run.rows_per_second)
        return [self._label(run), speed, disk, converting, difference_text(run), outcome]

    def plot(self) -> "Plot | None":  # type: ignore[override]
        """The speed and the disk of each way."""
        from dsexplore.report.canvas import BLUE, GREY, canvas, labelled_bars

        runs = [run for run in self.runs if run.ok]
        if not runs:
            return None
        figure, (speed, disk) = canvas(height=0.8 + 0.34 * len(runs), mosaic=[["speed", "disk"]], width_ratios=[3, 2])
        rates = [run.rows_per_second for run in runs]
        sizes = [run.extras["disk_bytes"] for run in runs]
        labelled_bars(speed, map(self._label, runs), rates, map(format_rate, rates), "excerpts a second")
        labelled_bars(disk, [""] * len(runs), sizes, map(format_bytes, sizes), "disk")
        for axes in (speed, disk):
            for bar, run in zip(axes.patches, runs, strict=True):
                bar.set_color(BLUE if run.settings == self.best.settings else GREY)
        return figure

    @property
    def _has_export(self) -> bool:
        return self.best.ok and self.best.settings["way"] != STEMPEG

    def to_code(self, trial: int | None = None) -> str:
        """The measured code of the best way, or of a row of `trials`."""
        if trial is None and self._has_export:
            return comment(f"{self.verdict} {self._sameness(self.best)}") + self.best.code
        return comment(self.verdict) if trial is None else super().to_code(trial)

    def _next_steps(self, name: str) -> list[Step]:
        if not self._has_export:
            return [Step("See how each trial ended:", f"{name}.trials")]
        arguments = f"start=0, seconds={self.excerpt_seconds:g}"
        use = f"read_excerpt({self.example!r}, {arguments})"
        if is_copy(self.best):
            use = f'songs = convert("songs-{self.best.settings["way"]}")  # once\nread_excerpt(songs[0], {arguments})'
        export = Step(f"Get the measured code in a new cell ({name}.to_code() gives it as text):", EXPORT)
        return [Step("Once the code is exported, an excerpt is read like this:", use), export]
