"""The search of HDF5 files: climb to the fastest reader, and then time that on a sample in other layouts."""

import dataclasses
import itertools
import math
from contextlib import suppress
from typing import Any, NamedTuple, cast

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import MIB, format_bytes
from dsexplore.hdf5.tuning.drive import Sample
from dsexplore.hdf5.tuning.layouts import CURRENT, Layout, candidates, current_layout
from dsexplore.hdf5.tuning.plan import H5Plan
from dsexplore.hdf5.tuning.result import LAYOUT_COLUMNS, H5Tuning
from dsexplore.report.findings import Finding
from dsexplore.search.result import Settings
from dsexplore.search.search import Search
from dsexplore.search.trials import OutOfTime, Run, TrialRunner

SAMPLE_BYTES = 64 * MIB  # far more than a chunk cache holds
SAMPLE_FILES = 64  # more than a reader keeps open
LAYOUT_SHARE = 1 / 3  # of the search's time
LAYOUT_SECONDS = 0.6  # the least that a layout is read for
LAYOUT_GAIN = 1.5  # for less, a second copy of the data is not worth having
AS_GOOD = 0.85  # of the fastest layout; among those, the smallest file wins
BLOCK_GAIN = 2  # for less, a weaker shuffle is not worth naming


class LayoutTrial(NamedTuple):
    """The speed is that of the sample, and `file_bytes` is for all the rows."""

    name: str
    layout: Layout
    rows_per_second: float
    file_bytes: int


class H5Search(Search):
    plan: H5Plan

    def __init__(self, plan: H5Plan, runner: TrialRunner) -> None:
        super().__init__(plan, runner)
        self._layouts: list[LayoutTrial] = []  # the current one first
        self._layout_seconds = LAYOUT_SHARE * runner.seconds

    def explore(self) -> None:
        with self.runner.keeping_back(self._layout_seconds):
            super().explore()

    def confirm(self) -> None:
        with suppress(OutOfTime), self.runner.keeping_back(self._layout_seconds):
            super().confirm()
        self._compare_leader()
        if self.leader.ok:
            self._try_layouts()
            if self.plan.pattern.shuffle == "full":
                self._try_blocks()

    def _compare_leader(self) -> None:
        """A baseline is compared only now, and only if it leads, as it may be a hundred times as slow as the rest."""
        while self.leader.ok and not self.verifier.passes(self.leader.settings):
            if not self.has_challenger:
                self.start_from(self.runner.trials[0])  # as it now stands, rejected
                return
            self.fall_back()

    def _time_briefly(self, settings: Settings, sample: Sample | None = None) -> Run:
        least = min(LAYOUT_SECONDS, self.runner.seconds / 30)
        arguments = {"least_seconds": least, "most_seconds": 2 * least, "sample": sample}
        run = self.runner.run_to_its_end(settings, self.plan.drive, arguments, needs_seconds=2 * LAYOUT_SECONDS)
        return Run(self.plan.judge(*run), run.outcome) if run.trial.ok else run

    def _try_blocks(self) -> None:
        trial = self._time_briefly(self.plan.blocks()).trial
        if not trial.ok:
            return
        self.runner.record(dataclasses.replace(trial, status="rejected", reason="a weaker shuffle than was asked for"))
        gain = trial.rows_per_second / self.leader.rows_per_second
        if gain >= BLOCK_GAIN:
            message = f"A block shuffle, which mixes 16 or more chunks in a batch, would be {gain:.1f}× as fast again."
            fix = 'If the rows are not sorted by anything that matters, tune with shuffle="block".'
            self.findings.append(Finding.of(codes.BLOCK_SHUFFLE_FASTER, message, fix))

    def _candidates(self, rows: int) -> dict[str, Layout]:
        plan = self.plan
        if plan.pattern.together > 1:
            message = "Each batch comes from several files, and relayout gives each file the same arrays."
            self.findings.append(Finding.of(codes.LAYOUTS_NOT_TRIED, message, "Tune each file by itself for that."))
            return {}
        current = current_layout(plan.pattern.paths[0], plan.arrays, rows)
        if current is None:
            message = "This file holds references, or links to the arrays, which a copy would break."
            self.findings.append(Finding.of(codes.LAYOUTS_NOT_TRIED, message, "h5repack can change its layout."))
            return {}
        return candidates(current, plan.arrays, plan.lead, rows)

    def _sample(self) -> Sample:
        plan = self.plan
        most_rows = max(SAMPLE_BYTES // plan.row_bytes, 1)
        ends = list(itertools.accumulate(plan.portion.lengths[:SAMPLE_FILES]))
        files = sum(end <= most_rows for end in ends)
        if files and ends[files - 1]:
            return Sample(files, ends[files - 1])
        return Sample(files + 1, most_rows)

    def _timed_in_layouts(self) -> Settings:
        """Over many files that is `Rows`, which most such jobs will use, and which a layout matters most to."""
        return self.plan.by_sample() if self.plan.pattern.file_count > 1 else dict(self.leader.settings)

    def _try_layouts(self) -> None:
        plan = self.plan
        settings = self._timed_in_layouts()
        sample = self._sample()
        rows = sample.rows
        if "held_batches" in settings:  # as many passes over the sample as over the file
            settings["held_batches"] = math.ceil(settings["held_batches"] * rows / plan.rows)
        for name, layout in self._candidates(rows).items():
            trial, outcome = self._time_briefly({**settings, "layouts": layout}, sample)
            if trial.ok:
                file_bytes = outcome.value.file_bytes * plan.file_rows // rows
                self._layouts.append(LayoutTrial(name, layout, trial.rows_per_second, file_bytes))
            elif name == CURRENT:
                return

    def _layout_that_pays(self) -> LayoutTrial | None:
        rates = [each.rows_per_second for each in self._layouts]
        if not rates:
            return None
        least = max(AS_GOOD * max(rates), LAYOUT_GAIN * rates[0])
        good = [each for each in self._layouts if each.rows_per_second >= least]
        # A chunked copy takes a little more room than a contiguous one, so a tie goes to the plain one.
        return min(good, key=lambda each: each.file_bytes, default=None)

    def _chunks(self, chunks: Any) -> tuple[int, ...] | None:
        """Those of the lead where it is widest."""
        if not chunks:
            return None
        return tuple(side or size for side, size in zip(chunks, self.plan.lead.shape or (), strict=False))

    def _layout_table(self) -> pd.DataFrame:
        rows = []
        for each in self._layouts:
            lead = each.layout[self.plan.lead.name]
            rows.append(
                (
                    each.name,
                    self._chunks(lead.get("chunks")),
                    lead.get("compression"),
                    each.rows_per_second,
                    each.file_bytes,
                )
            )
        return pd.DataFrame(rows, columns=LAYOUT_COLUMNS)

    def _with_layout(self, tuning: H5Tuning, chosen: LayoutTrial) -> H5Tuning:
        """The best code gains a `relayout`."""
        old = tuning.best
        best = dataclasses.replace(old, code=self.plan.code({**old.settings, "layouts": chosen.layout}))
        return dataclasses.replace(
            tuning,
            runs=tuple(best if run is old else run for run in tuning.runs),
            baseline=best if tuning.baseline is old else tuning.baseline,
            best=best,
            findings=[*tuning.findings, self._on_layout(chosen)],
            layout=chosen.name,
        )

    def _on_layout(self, chosen: LayoutTrial) -> Finding:
        pattern = self.plan.pattern
        current = self._layouts[0]
        reader = "Rows" if pattern.file_count > 1 else "the same reader"
        message = (
            f"On a sample, {reader} is {chosen.rows_per_second / current.rows_per_second:.1f}× as fast in "
            f"another layout: {chosen.name}. The arrays would take {format_bytes(chosen.file_bytes)}, against "
            f"{format_bytes(current.file_bytes)}."
        )
        fix = 'Run relayout("new.h5") from the exported code, and then pass that file to read_batches as path=.'
        if pattern.in_turn or pattern.file_count > 1:
            fix = 'Run paths = relayout("new") from the exported code, and then pass those as path=.'
        if pattern.needs_path:
            fix = 'Run paths = relayout("new", files) from the exported code, and then pass those as path=.'
        return Finding.of(codes.LAYOUT_PAYS, message, fix, path=pattern.paths[0])

    def _on_page_cache(self) -> list[Finding]:
        if not self.plan.cold or self.plan.was_cold:
            return []
        message = "The data is larger than the budget, but this system would not drop it from its page cache."
        return [Finding.of(codes.MEASURED_WARM, message, "Expect random reads to be slower than shown.")]

    def result(self) -> H5Tuning:
        pattern = self.plan.pattern
        self.plan.exports_baseline = not pattern.is_measured  # not sooner: see `_compare_leader`
        tuning = cast(H5Tuning, super().result())
        tuning = dataclasses.replace(tuning, findings=[*tuning.findings, *pattern.notes], layouts=self._layout_table())
        if chosen := self._layout_that_pays():
            tuning = self._with_layout(tuning, chosen)
        return dataclasses.replace(tuning, findings=[*tuning.findings, *self._on_page_cache()])
