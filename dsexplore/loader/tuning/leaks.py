"""Carries the growth of memory that short trials have shown on to the end of the job."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import counted, format_bytes
from dsexplore.loader.epochs import Timing
from dsexplore.loader.growth import (
    GAP_BATCHES,
    LEAST_BATCHES,
    LEAST_GROWTH_BYTES,
    PART_NAMES,
    Growth,
    Settling,
    Trend,
    trend_of,
)
from dsexplore.loader.tuning.notes import Note
from dsexplore.report.findings import Finding
from dsexplore.search.result import Settings, Trial, as_arguments

SURE_FACTOR = 2  # a trial with so many times the least that can show a leak would have shown it
LEAK_FIX = (
    "Look for a list or cache in the dataset, the collator or the step that keeps what it has read. A cache with a "
    "limit ends sooner than foreseen: dx.profile_loader with more batches= shows where."
)


class _Seen(NamedTuple):
    """What a trial showed in its `batches`."""

    trend: Trend
    batches: int
    epoch_batches: int | None
    has_workers: bool

    def rules_out(self, growth: Growth) -> bool:
        is_long = self.batches >= SURE_FACTOR * LEAST_BATCHES
        would_show = self.batches * growth.bytes_per_batch >= SURE_FACTOR * LEAST_GROWTH_BYTES
        return is_long and would_show and not self.trend.needed_batches


class Leaks:
    """For a job of so many `epochs`, whose shuffle buffers take `filling_batches` to fill."""

    def __init__(self, epochs: int, filling_batches: int = 0) -> None:
        self._epochs = epochs
        self._filling_batches = filling_batches
        self._seen: dict[str, _Seen] = {}

    def note(self, settings: Settings, timing: Timing) -> None:
        """Judge the notes of a trial. Growth that one run of some settings has shown stays known."""
        known = self._seen.get(as_arguments(settings))
        if known and known.trend.growth:
            return
        workers = settings["num_workers"]
        notes = pd.DataFrame(np.reshape(timing.memory, (-1, len(Note._fields))), columns=list(Note._fields))
        trend = trend_of(
            notes.assign(batch_bytes=timing.batch_bytes),
            queued=workers * (settings["prefetch_factor"] or 0),
            near_end=timing.whole,
            settling=Settling(GAP_BATCHES * workers, self._filling_batches),
        )
        batches = int(notes["batch"].max()) + 1 if len(notes) else 0
        self._seen[as_arguments(settings)] = _Seen(trend, batches, timing.epoch_batches, bool(workers))

    def _growth(self, own: _Seen) -> Growth | None:
        """A slow trial sees few batches, so it is taken to grow as the longest that did."""
        growing = [seen for seen in self._seen.values() if seen.trend.growth]
        witness = own if own.trend.growth else max(growing, key=lambda seen: seen.batches, default=own)
        growth = witness.trend.growth
        if growth is None or witness is own:
            return growth
        if own.rules_out(growth):
            return None
        if growth.part == "worker_bytes" or not witness.has_workers:  # it is wherever the samples are made
            return growth._replace(part="worker_bytes" if own.has_workers else "main_bytes")
        return growth

    def _growing_epochs(self, growth: Growth, settings: Settings) -> int:
        """Workers that end give their memory back."""
        return 1 if growth.part == "worker_bytes" and not settings["persistent_workers"] else self._epochs

    def foreseen(self, trial: Trial) -> Trial:
        """See `Plan.foreseen`."""
        seen = self._seen.get(as_arguments(trial.settings))
        if not seen or not seen.epoch_batches or not (growth := self._growth(seen)):
            return trial
        later_batches = max(0, self._growing_epochs(growth, trial.settings) * seen.epoch_batches - seen.batches)
        peak_bytes = trial.peak_bytes + round(later_batches * growth.bytes_per_batch)
        return dataclasses.replace(trial, peak_bytes=peak_bytes, predicted=trial.predicted or later_batches > 0)

    def findings(self, trials: Sequence[Trial]) -> list[Finding]:
        """For the first of the trials that grows."""
        for trial in trials:
            seen = self._seen.get(as_arguments(trial.settings))
            if seen and (growth := self._growth(seen)):
                return [self._finding(growth, seen)]
        return []

    def _finding(self, growth: Growth, seen: _Seen) -> Finding:
        message = (
            f"Memory grows by {format_bytes(growth.bytes_per_batch)} a batch, mostly in {PART_NAMES[growth.part]}."
        )
        if not seen.epoch_batches:
            message += " The length of an epoch is not known, so the peaks do not allow for that."
            return Finding.of(codes.MEMORY_GROWTH, message, LEAK_FIX)
        message += (
            f" That is {format_bytes(round(growth.bytes_per_batch * seen.epoch_batches))} an epoch. The peaks allow for"
            f" {counted(self._epochs, 'epoch')} of it, or for one in workers that are not persistent."
        )
        return Finding.of(codes.MEMORY_GROWTH, message, LEAK_FIX)
