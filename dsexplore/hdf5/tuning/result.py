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

    derived = (*Tuning.derived, "block_gain")
    layouts: pd.DataFrame = field(default_factory=pd.DataFrame)
    layout: str | None = None
    keys: Sequence[str] = ()
    batch_size: int = DEFAULT_BATCH_SIZE
    shuffle: str = "full"
    required: Sequence[str] = ()
    row_range: tuple[int, int, int] | None = None  # the arguments of `range`, where only those rows are read
    reshuffles: bool = True  # in each epoch
    is_measured: bool = False  # the baseline is the user's own way to read, as a profile saw it
    file_count: int = 1
    block_share: float | None = None  # of the profiled block, that the baseline's opens, look-ups and reads took

    def _gain(self, trial: Trial) -> float:
        return trial.rows_per_second / self.baseline.rows_per_second

    def _block_gain(self, trial: Trial) -> float | None:
        if self.block_share is None or not trial.ok or not self.baseline.ok:
            return None
        return 1 / (1 - self.block_share + self.block_share / self._gain(trial))

    @property
    def block_gain(self) -> float | None:
        """How many times as fast the whole profiled block is predicted to be. None without a profile."""
        return self._block_gain(self.best)

    @property
    def _rows_trial(self) -> Trial | None:
        """The one that read as `Rows` does, where another reader is the best."""
        runs = [run for run in self.runs if run.settings["reader"] == "rows"]
        if not runs or self.best.settings["reader"] == "rows" or not all(run.ok for run in runs):
            return None
        return runs[-1]

    @property
    def edit(self) -> str:
        """The loop that takes the place of the user's own. Empty where theirs is as good."""
        if (self.best is self.baseline and self.is_measured and not self.layout) or not self.best.ok:
            return ""
        arguments = [f"{name}=..." for name in self.required]
        if self.best.settings["reader"] == "rows":
            return self._dataset_edit()
        if self.shuffle != "none" and self.reshuffles:
            arguments.append("seed=epoch")
        return f"for {self._variables()} in read_batches({', '.join(arguments)}): ..."

    def _dataset_edit(self) -> str:
        arguments = ", ".join(f"{name}=..." for name in self.required)
        return f"rows = Rows({arguments})  # then in __getitem__: {self._variables()} = rows[i]"

    def _next_steps(self, name: str) -> list[Step]:
        """The loop calls the export, so that comes first."""
        if not self.edit:
            return super()._next_steps(name)
        steps = [Step(f"Get read_batches and Rows in a new cell ({name}.to_code() gives them as text):", EXPORT)]
        blanks = f", with your own {' and '.join(self.required)}" if self.required else ""
        if self.best.settings["reader"] == "rows":
            return [*steps, Step(f"Then read with it{blanks}:", self.edit)]
        steps.append(Step(f"Then read with it{blanks}:", f"for epoch in range(1):\n    {self.edit}"))
        if self._rows_trial:
            steps.append(Step("Or, in a map-style dataset:", self._dataset_edit()))
        return steps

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
                if settings.get("reopen_files"):
                    return "an open for each row" if settings["selection"] == "row" else f"{selection}, each opening"
                return f"{selection}, reopened" if settings["reopen"] else selection
            case "rows":
                return "Rows"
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
        if cache is not None and settings["reader"] not in ("sweeps", "rows"):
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
        if self.file_count > 1:
            job += f" from {self.file_count:,} files"
        if self.row_range:
            job += f" and rows={range(*self.row_range)!r}"
        before = SELECTIONS[baseline.settings["selection"]]
        if baseline.settings.get("reopen_files") and baseline.settings["selection"] == "row":
            before = "an open for each row"
        if best is baseline:
            return f"For {job}, no reader beats {before}: {self._figures(best)}."
        gain = f"is {format_rate(self._gain(best))}× as fast as" if baseline.ok else "replaces"
        choice = f"For {job}, reading by {self._label(best)} {gain} {before}: {self._figures(best)}."
        return choice + self._in_the_job() + self._doubts()

    def _in_the_job(self) -> str:
        """Sentences on what the user's own job would gain, each with a space before it."""
        text = ""
        if self.block_gain is not None:
            text += (
                f" These calls took {self.block_share:.0%} of the profiled block, so all of that is predicted to be "
                f"{self.block_gain:.1f}× as fast."
            )
        if (rows := self._rows_trial) and self.baseline.ok:
            text += f" Rows, for a map-style dataset, reads {self._gain(rows):.1f}× as fast"
            block_gain = self._block_gain(rows)
            text += f", which makes the block {block_gain:.1f}× as fast." if block_gain else "."
        return text

    def _ranking(self) -> "Ranking | None":
        from dsexplore.search.plot import Ranking

        rows = list(self.layouts.itertuples())
        labels = [f"{format_rate(row.rows_per_second)} ({format_bytes(row.file_bytes)} on disk)" for row in rows]
        names = [row.layout for row in rows]
        rates = [row.rows_per_second for row in rows]
        return Ranking(names, rates, labels, "rows a second by layout, on a sample") if len(rows) > 1 else None
