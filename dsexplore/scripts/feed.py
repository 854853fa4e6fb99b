"""One loader of one running process, and what the loader profiler finds in its figures."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple, cast

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import MIB, format_bytes
from dsexplore.loader.growth import Settling, copy_findings, leak_finding, trend_of
from dsexplore.loader.profiling.causes import DATA_BOUND_SHARE, program_findings, slow_start_findings, thread_findings
from dsexplore.loader.running_out import ResourceLog, growth_findings
from dsexplore.report.findings import Finding
from dsexplore.scripts.inside.messages import Described, Figure, Used, read_figures
from dsexplore.scripts.memory import Held
from dsexplore.scripts.thinning import Thinned

# The columns that tell of the workers, and those that tell of the rest.
WORKER_COLUMNS = ["worker_bytes", "resident_bytes", "held_bytes"]
MAIN_COLUMNS = ["main_bytes", "shared_bytes", "main_held_bytes"]
TOLD_RISE_BYTES = 128 * MIB  # a healthy script of a few seconds rises too


class _Note(NamedTuple):
    """A row of the table that `growth.py` judges. Unlike `MemoryLog`, this watches from outside the job."""

    batch: int
    batch_bytes: float
    main_bytes: int
    worker_bytes: int
    shared_bytes: int
    ready_batches: float
    resident_bytes: int
    held_bytes: float
    main_held_bytes: float


def _late_rise(notes: pd.DataFrame) -> int:
    """From the middle note to the last."""
    sizes = notes["main_bytes"] + notes["resident_bytes"]
    return int(sizes.iloc[-1] - sizes.iloc[len(sizes) // 2])


class Feed:
    """The main process is judged over the whole run, and workers over the longest life that they had."""

    def __init__(self, described: Described, folder: Path) -> None:
        self.described = described
        self.board = folder / described.board
        self.figures = read_figures(self.board)
        self.used: Used | None = None
        self.workers = cast(int, described.settings["num_workers"])
        self._queued = self.workers * cast(int, described.settings["prefetch_factor"] or 0)
        self._resources = ResourceLog(self._queued, described.key.pid)
        self._noted_batches = 0
        self._run = Thinned[_Note]()
        self._life = Thinned[_Note]()
        self._longest_life = self._life
        self._longest_batches = 0
        self._pids: list[int] = []
        self._born_at = 0  # the batch

    def read(self) -> None:
        self.figures = read_figures(self.board)

    def note(self, held: Held, pids: list[int]) -> None:
        """Between its epochs, and while its workers come and go, memory says nothing of the loader."""
        figures = self.figures
        batches = int(figures[Figure.BATCHES])
        if batches == self._noted_batches or len(pids) < self.workers or not all(pid in held.resident for pid in pids):
            return
        self._noted_batches = batches
        note = _Note(
            batch=batches - 1,
            batch_bytes=figures[Figure.BATCH_BYTES],
            main_bytes=held.reading.main_bytes,
            worker_bytes=sum(held.added[pid] for pid in pids),
            shared_bytes=held.reading.shared_bytes,
            ready_batches=figures[Figure.READY_BATCHES],
            resident_bytes=sum(held.resident[pid] for pid in pids),
            held_bytes=figures[Figure.HELD_BYTES],
            main_held_bytes=figures[Figure.MAIN_HELD_BYTES],
        )
        self._run.add(note)
        if self._resources.is_due(note.batch, int(note.batch_bytes), is_last=False):
            self._resources.look(note.batch, int(note.ready_batches), list(held.resident), note.shared_bytes)
        if pids != self._pids:
            self._pids = pids
            self._life = Thinned[_Note]()
            self._born_at = batches - max(1, int(figures[Figure.EPOCH_BATCHES]))
        self._life.add(note._replace(batch=note.batch - self._born_at))
        if batches - self._born_at > self._longest_batches:
            self._longest_batches = batches - self._born_at
            self._longest_life = self._life

    def findings(self, starts: list[float], room_bytes: int, leads: bool) -> Iterator[Finding]:
        """`starts` are the waits for first batches. A leak of the main process goes to the loader that `leads` it."""
        restart = None if self.described.settings["persistent_workers"] else self.described.epoch_batches
        if self.workers:
            life = pd.DataFrame(self._longest_life.points(), columns=list(_Note._fields))
            yield from self._leak(life, MAIN_COLUMNS, room_bytes, restart)
            if self.described.forks:
                batch_size = cast(int, self.described.settings["batch_size"] or 1)
                yield from copy_findings(life, self.described.hoard, self.workers, batch_size)
        if leads:
            run = pd.DataFrame(self._run.points(), columns=list(_Note._fields))
            yield from self._leak(run, WORKER_COLUMNS, room_bytes, None)
            yield from growth_findings(self._resources.uses(), restart)
        if self.figures[Figure.WAIT_SECONDS] > DATA_BOUND_SHARE * self.figures[Figure.INTERVAL_SECONDS]:
            yield from self._causes(starts)

    def _leak(
        self, notes: pd.DataFrame, left_out: list[str], room_bytes: int, restart: int | None
    ) -> Iterator[Finding]:
        has_tensors = bool(self.figures[Figure.HAS_TENSORS])
        gaps = int(self.figures[Figure.GAP_BYTES])
        settling = Settling.of_figures(self.workers, has_tensors, self.described.filling_batches, gaps)
        notes = notes.assign(**dict.fromkeys(left_out, 0))
        trend = trend_of(notes, self._queued, True, settling)
        if trend.growth:
            yield leak_finding(trend.growth, int(notes["batch"].iloc[-1]) + 1, room_bytes, self._queued, restart)
        elif trend.needed_batches and (risen := _late_rise(notes)) >= TOLD_RISE_BYTES:
            message = f"Memory rose by {format_bytes(risen)} in the second half of the run, too short a time to judge."
            fix = f"To tell a leak from warm-up, run the script for at least {trend.needed_batches:,} batches."
            yield Finding.of(codes.NOT_CHECKED, message, fix, severity="info")

    def _causes(self, starts: list[float]) -> Iterator[Finding]:
        figures = self.figures
        if used := self.used:
            yield from program_findings(used.usage, self.workers, used.programs, used.starts, used.batches)
            yield from thread_findings(used.usage, self.workers)
        if self.described.could_keep_workers and starts[1:] and figures[Figure.EPOCHS] > 1:
            start = median(starts[1:])
            later_epochs = figures[Figure.EPOCHS] - 1
            steady_seconds = max(0, figures[Figure.INTERVAL_SECONDS] - later_epochs * start)
            pace = steady_seconds / max(1, figures[Figure.INTERVALS] - later_epochs)
            length = round((figures[Figure.BATCHES] - figures[Figure.EPOCH_BATCHES]) / later_epochs)
            yield from slow_start_findings(start, pace, self.workers, length)
