"""`dx.profile_memory`: records the memory of any block of code."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.units import format_bytes, format_seconds, parse_bytes
from dsexplore.builds.profiling.cells import TuneCall
from dsexplore.builds.profiling.events import HOLDING, EventLog, events_channel
from dsexplore.builds.profiling.live import live_plot
from dsexplore.builds.profiling.profile import MemoryProfile, WriterBatch
from dsexplore.measure import watcher
from dsexplore.measure.meter import own_bytes
from dsexplore.measure.patches import Patches
from dsexplore.measure.recorder import Recorder, Stop
from dsexplore.report.findings import Finding

# With no reading for longer than both at the end, the watcher had died.
SILENT_SECONDS = 2.0
SILENT_SHARE = 0.01


class MemoryRecorder(Recorder[MemoryProfile]):
    def __init__(self, limit_bytes: int | None) -> None:
        super().__init__(can_stop=limit_bytes is not None)
        self._limit = limit_bytes
        self._refused = 0  # what a flush would have taken memory to

    def _begin(self, folder: Path, patches: Patches, cleanup: ExitStack, scratch: ExitStack) -> None:
        # The watcher removes the folder if this process is killed.
        scratch.enter_context(watcher.readings_channel(folder).held_in_memory())
        scratch.enter_context(events_channel(folder).held_in_memory())
        self._folder = folder
        self._watcher = watcher.Watcher(folder, self._limit, self._stop)
        cleanup.callback(self._watcher.close)
        if self._limit and (now := self._watcher.memory_bytes()) >= self._limit:
            raise OptionError(
                f"limit= is {format_bytes(self._limit)}, and this process already holds {format_bytes(now)}. "
                "The limit counts all of it, so give a higher one."
            )
        self._events = EventLog(folder, patches, self._may_flush)
        cleanup.enter_context(live_plot(watcher.Readings(folder).table, self._limit))

    def _may_flush(self, extra_bytes: int) -> bool:
        if self._limit is None or os.getpid() != self._pid:
            return True
        if self._stopped:
            return False
        if (expected := max(own_bytes(), self._watcher.memory_bytes()) + extra_bytes) > self._limit:
            self._stopped = True
            self._refused = expected
            time.sleep(2 * watcher.POLL_SECONDS)  # for a reading with the whole batch
            raise Stop
        return True

    def _record(self, notes: list[Finding]) -> MemoryProfile:
        samples = pd.DataFrame(watcher.Readings(self._folder).table(), columns=watcher.COLUMNS)
        samples = samples.astype(dict.fromkeys(watcher.COLUMNS[1:], int))
        samples["seconds"] = (samples["seconds"] - self._began).clip(lower=0)
        samples.insert(1, "memory_bytes", samples[watcher.COLUMNS[1:4]].sum(axis=1))
        events = self._events.table()
        events[["began", "seconds"]] -= self._began
        if self._stopped:
            notes.append(self._limit_finding())
        silence = self._seconds - samples["seconds"].max()
        if self._events.has_lost_some or silence > max(SILENT_SECONDS, SILENT_SHARE * self._seconds):
            message = "Part of the block was not recorded, as happens when the temporary folder is full."
            fix = "Free some space there, or set TMPDIR to another folder, and profile again."
            notes.append(Finding.of(codes.RECORD_INCOMPLETE, message, fix))
        if self._events.unseen:
            message = f"Not all batches and flushes were marked. {self._events.unseen}"
            notes.append(Finding.of(codes.NOT_CHECKED, message, "Memory was recorded in full.", severity="warning"))
        largest = _largest_batch(events, self._events.tune_call, self._limit)
        return MemoryProfile(samples, _batches(events, samples), self._limit, largest, tuple(notes))

    def _limit_finding(self) -> Finding:
        limit = format_bytes(self._limit or 0)
        after = format_seconds(self._seconds)
        cause = f"memory passed the limit of {limit}"
        if self._refused:
            cause = f"writing a batch would take memory to {format_bytes(self._refused)} or more, past {limit}"
        fix = "The rest of the block did not run. Have it hold less, or raise limit=."
        return Finding.of(codes.MEMORY_LIMIT, f"The block was ended after {after}, as {cause}.", fix)


def _batches(events: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """A row an event, with the most memory that was seen from its start to just after its end."""
    events = events[events["source"] != HOLDING].sort_values("seconds", ignore_index=True)
    times = samples["seconds"].to_numpy()
    memory = samples["memory_bytes"].to_numpy()
    starts = np.searchsorted(times, events["began"])
    ends = np.searchsorted(times, events["seconds"])
    peaks = [memory[min(start, len(times) - 1) : end + 1].max() for start, end in zip(starts, ends, strict=True)]
    return events[["source", "seconds", "rows", "batch_bytes"]].assign(
        took_seconds=events["seconds"] - events["began"], memory_bytes=np.array(peaks, int)
    )


def _largest_batch(events: pd.DataFrame, call: TuneCall | None, limit_bytes: int | None) -> WriterBatch | None:
    if not events["held_bytes"].any():
        return None
    # Of equals the last, which is the flush and not the wait for it.
    largest = events.loc[events["held_bytes"][::-1].idxmax()]
    peers = events[events["held_bytes"] >= largest["held_bytes"] / 2].groupby("process")["seconds"].agg(["min", "max"])
    together = (peers["min"] - 1 <= largest["seconds"]) & (largest["seconds"] <= peers["max"] + 1)
    rows, held, stored = (int(largest[name]) for name in ("rows", "held_bytes", "batch_bytes"))
    processes = int(together.sum())
    if call is None:
        return WriterBatch(rows, held, stored, processes)
    return WriterBatch(rows, held, stored, processes, call.cell(), call.cell(limit_bytes), call.setting)


def profile_memory(limit: int | str | None = None) -> MemoryRecorder:
    """Record memory over time for a `with` block, child processes included, and mark each batch in it.

    `limit` is bytes or text such as "12GiB". The block is ended when memory passes it, and the profile is kept.

    >>> with dx.profile_memory(limit="12GiB") as profile:
    ...     dataset = Dataset.from_generator(songs, features=features)
    >>> profile.peak_bytes, profile.findings
    """
    return MemoryRecorder(None if limit is None else parse_bytes(limit, "limit"))
