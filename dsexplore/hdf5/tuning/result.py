"""What `tune_h5` returns."""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from dsexplore.base.units import format_bytes, format_rate
from dsexplore.hdf5.tuning.pattern import Pattern
from dsexplore.report.results import Step
from dsexplore.search.result import Trial, Tuning

if TYPE_CHECKING:
    from dsexplore.search.plot import Ranking

LAYOUT_COLUMNS = ["layout", "chunks", "compression", "rows_per_second", "file_bytes"]
MOST_VARIABLES = 4
SELECTIONS = {"list": "index lists", "mask": "masks", "slice": "slices", "row": "single rows"}


@dataclass(frozen=True, repr=False, eq=False)
class H5Tuning(Tuning):
    """`layouts` has a row for each layout that was tried on a sample, and `layout` names the one that pays, if any."""

    derived = ("edit", "keys", "compared", "batch_size", "shuffle", "required")
    _pattern: Pattern = field(default_factory=lambda: Pattern(()))
    layouts: pd.DataFrame = field(default_factory=pd.DataFrame)
    layout: str | None = None

    @property
    def keys(self) -> Sequence[str]:
        return [read.key for read in self._pattern.reads]

    @property
    def required(self) -> list[str]:
        """The arguments that the exported `read_batches` has to be given, as they are not known here."""
        return self._pattern.required

    @property
    def batch_size(self) -> int:
        return self._pattern.batch_size

    @property
    def shuffle(self) -> str:
        return self._pattern.shuffle

    @property
    def edit(self) -> str:
        """The loop that takes the place of the user's own. Empty where theirs is as good."""
        if (self.best is self.baseline and self._pattern.is_measured and not self.layout) or not self.best.ok:
            return ""
        arguments = [f"{name}=..." for name in self.required]
        if self.shuffle != "none" and self._pattern.reshuffles:
            arguments.append("seed=epoch")
        return f"for {self._variables()} in read_batches({', '.join(arguments)}): ..."

    def _onward(self, name: str) -> Step:
        return Step("Next, measure the whole loader:", "dx.profile_loader(loader)")

    def _variables(self) -> str:
        names = [key.rpartition("/")[2] for key in self.keys]
        are_plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
        if not are_plain or len(names) > MOST_VARIABLES or len(set(names)) < len(names):
            return "batch"
        return ", ".join(names) if len(names) > 1 else f"{names[0]},"

    def _label(self, trial: Trial) -> str:
        settings = trial.settings
        words = {
            "select": lambda: SELECTIONS[settings["selection"]] + ", reopened" * settings["reopen"],
            "slabs": lambda: f"slices of {settings['read_batches'] * self.batch_size:,} rows",
            "blocks": lambda: f"shuffled blocks of {settings['block_rows']:,} rows",
            "sweeps": lambda: f"sweeps that collect {settings['held_batches'] * self.batch_size:,} rows",
            "mapped": lambda: (
                "reads by file offset"
                if settings.get("by_offset")
                else "a mapped gather" + " of blocks" * bool(settings["block_rows"])
            ),
        }[settings["reader"]]()
        if settings == self.baseline.settings:
            return words + " (current)" * self._pattern.is_measured
        cache = None if settings["reader"] == "sweeps" else settings.get("cache_bytes")
        words += ", read_direct" * settings.get("read_direct", False)
        return words + ("" if cache is None else f", {format_bytes(cache)} of cache" if cache else ", no cache")

    def _figures(self, trial: Trial) -> str:
        return super()._figures(trial) + ", read cold" * trial.extras.get("cold", False)

    @property
    def verdict(self) -> str:
        best = self.best
        baseline = self.baseline
        if not best.ok:
            return super().verdict
        job = f"batches of {self.batch_size:,} with shuffle={self.shuffle!r}"
        if isinstance(rows := self._pattern.rows, range):
            job += f" and rows={rows!r}"
        if best is baseline:
            return f"For {job}, no reader beats plain {SELECTIONS[best.settings['selection']]}: {self._figures(best)}."
        gain = (
            f"is {format_rate(best.rows_per_second / baseline.rows_per_second)}× as fast as"
            if baseline.ok
            else "replaces"
        )
        before = SELECTIONS[baseline.settings["selection"]]
        return f"For {job}, reading by {self._label(best)} {gain} {before}: {self._figures(best)}."

    def _ranking(self) -> "Ranking | None":
        from dsexplore.search.plot import Ranking

        rows = list(self.layouts.itertuples())
        labels = [f"{format_rate(row.rows_per_second)} ({format_bytes(row.file_bytes)} on disk)" for row in rows]
        names, rates = ([getattr(row, name) for row in rows] for name in ("layout", "rows_per_second"))
        return Ranking(names, rates, labels, "rows a second by layout, on a sample") if len(rows) > 1 else None
