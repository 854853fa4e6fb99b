"""What `tune_h5` returns."""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from dsexplore.base.units import format_bytes, format_rate
from dsexplore.hdf5.tuning.pattern import DEFAULT_BATCH_SIZE
from dsexplore.report.results import EXPORT, Step
from dsexplore.search.result import Settings, Trial, Tuning

if TYPE_CHECKING:
    from dsexplore.search.plot import Ranking

LAYOUT_COLUMNS = ["layout", "chunks", "compression", "rows_per_second", "file_bytes"]
MOST_VARIABLES = 4
SELECTIONS = {"list": "index lists", "mask": "masks", "slice": "slices", "row": "single rows"}


@dataclass(frozen=True, repr=False, eq=False)
class H5Tuning(Tuning):
    """`layouts` has a row for each layout that was tried on a sample, and `layout` names the one that pays, if any.

    `required` has the arguments that the exported `read_batches` has to be given, as they are not known here.
    """

    layouts: pd.DataFrame = field(default_factory=pd.DataFrame)
    layout: str | None = None
    keys: Sequence[str] = ()
    batch_size: int = DEFAULT_BATCH_SIZE
    shuffle: str = "full"
    required: Sequence[str] = ()
    row_range: tuple[int, int, int] | None = None  # the arguments of `range`, where only those rows are read
    reshuffles: bool = True  # in each epoch
    is_measured: bool = False  # the baseline is the user's own way to read, as a profile saw it

    @property
    def edit(self) -> str:
        """The loop that takes the place of the user's own. Empty where theirs is as good."""
        if (self.best is self.baseline and self.is_measured and not self.layout) or not self.best.ok:
            return ""
        arguments = [f"{name}=..." for name in self.required]
        if self.shuffle != "none" and self.reshuffles:
            arguments.append("seed=epoch")
        return f"for {self._variables()} in read_batches({', '.join(arguments)}): ..."

    def _next_steps(self, name: str) -> list[Step]:
        """The loop calls the export, so that comes first."""
        if not self.edit:
            return super()._next_steps(name)
        export = Step(f"Get read_batches in a new cell ({name}.to_code() gives it as text):", EXPORT)
        loop = f"for epoch in range(1):\n    {self.edit}"
        blanks = f", with your own {' and '.join(self.required)}" if self.required else ""
        return [export, Step(f"Then read with it{blanks}:", loop)]

    def _onward(self, name: str) -> Step:
        return Step("Next, pass the whole loader to dx.profile_loader, or compare the trials:", f"{name}.trials")

    def _variables(self) -> str:
        names = [key.rpartition("/")[2] for key in self.keys]
        are_plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
        if not are_plain or len(names) > MOST_VARIABLES or len(set(names)) < len(names):
            return "batch"
        return ", ".join(names) if len(names) > 1 else f"{names[0]},"

    def _reader_words(self, settings: Settings) -> str:
        match settings["reader"]:
            case "select":
                selection = SELECTIONS[settings["selection"]]
                return f"{selection}, reopened" if settings["reopen"] else selection
            case "slabs":
                return f"slices of {settings['read_batches'] * self.batch_size:,} rows"
            case "blocks":
                return f"shuffled blocks of {settings['block_rows']:,} rows"
            case "sweeps":
                return f"sweeps that collect {settings['held_batches'] * self.batch_size:,} rows"
        if settings.get("by_offset"):
            return "reads by file offset"
        return "a mapped gather of blocks" if settings["block_rows"] else "a mapped gather"

    def _label(self, trial: Trial) -> str:
        settings = trial.settings
        words = self._reader_words(settings)
        if settings == self.baseline.settings:
            return f"{words} (current)" if self.is_measured else words
        if settings.get("read_direct"):
            words += ", read_direct"
        cache = settings.get("cache_bytes")
        if cache is not None and settings["reader"] != "sweeps":
            words += f", {format_bytes(cache)} of cache" if cache else ", no cache"
        return words

    def _figures(self, trial: Trial) -> str:
        figures = super()._figures(trial)
        return f"{figures}, read cold" if trial.extras.get("cold") else figures

    @property
    def verdict(self) -> str:
        best = self.best
        baseline = self.baseline
        if not best.ok or self._not_checked():
            return super().verdict
        job = f"batches of {self.batch_size:,} with shuffle={self.shuffle!r}"
        if self.row_range:
            job += f" and rows={range(*self.row_range)!r}"
        if best is baseline:
            return f"For {job}, no reader beats plain {SELECTIONS[best.settings['selection']]}: {self._figures(best)}."
        gain = "replaces"
        if baseline.ok:
            gain = f"is {format_rate(best.rows_per_second / baseline.rows_per_second)}× as fast as"
        before = SELECTIONS[baseline.settings["selection"]]
        return f"For {job}, reading by {self._label(best)} {gain} {before}: {self._figures(best)}.{self._doubts()}"

    def _ranking(self) -> "Ranking | None":
        from dsexplore.search.plot import Ranking

        rows = list(self.layouts.itertuples())
        labels = [f"{format_rate(row.rows_per_second)} ({format_bytes(row.file_bytes)} on disk)" for row in rows]
        names = [row.layout for row in rows]
        rates = [row.rows_per_second for row in rows]
        return Ranking(names, rates, labels, "rows a second by layout, on a sample") if len(rows) > 1 else None
