"""Memory, and whatever else can run out, noted as a loader runs."""

from array import array
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base.aliases import Loader
from dsexplore.base.errors import NotCheckedError
from dsexplore.loader._internals import kept_workers, ready_batches, require_patched_names
from dsexplore.loader.copying import set_workers, worker_method
from dsexplore.loader.growth import copy_findings
from dsexplore.loader.heap import CountingStart, HeldBytes, HeldGain, glibc, release_free_memory
from dsexplore.loader.running_out import ResourceLog, growth_findings
from dsexplore.loader.structure import largest_hoard, restart_batches, torch_loader
from dsexplore.measure.meter import MemoryMeter
from dsexplore.report.findings import Finding

RELIST_SECONDS = 0.25  # workers start before the first batch, and seldom later
MEMORY_COLUMNS = ["memory_bytes", "main_bytes", "worker_bytes", "shared_bytes", "mapped_bytes"]


class _Note(NamedTuple):
    batch: int
    batch_bytes: int
    ready_batches: int
    resident_bytes: int
    held_bytes: int
    main_held_bytes: int


class MemoryLog(MemoryMeter):
    """A meter that also notes what tells a leak from a queue that fills and from pages that are copied."""

    def __init__(self, loader: Loader, forked_from: int | None = None) -> None:
        release_free_memory()
        super().__init__(forked_from=forked_from)
        inner = loader if torch_loader(loader) is None else torch_loader(loader)
        self.workers: int = getattr(inner, "num_workers", 0) or 0
        prefetch_factor = getattr(inner, "prefetch_factor", None) or 2
        self.queued: int = self.workers * prefetch_factor
        self.queue_unseen = ""  # why the ready batches count as 0, if they do
        self.resources = ResourceLog(self.queued)
        self._restart_batches = restart_batches(loader)
        self._batch_size = getattr(inner, "batch_size", None) or 1
        self._forks = worker_method(loader) == "fork"
        self._hoard = largest_hoard(loader) if self._forks else None
        self._notes = array("q")  # one after another, as objects for each batch would look like a leak
        self._held: HeldBytes | None = None
        self._main_gain = HeldGain()
        self._next_count = 0  # ever more seldom, as a count walks the whole heap
        self._kept_workers = kept_workers(inner)

    def _list(self) -> list[int]:
        """A twin of the loader is measured, so the persistent workers that the original has would count twice."""
        return [pid for pid in super()._list() if pid not in self._kept_workers]

    def follow_workers(self, copy: Loader) -> None:
        """Have the workers of this copy of the loader say what they hold."""
        if worker_method(copy) and glibc():
            with suppress(NotCheckedError):  # a rise is then told by a longer run
                require_patched_names()
                self._held = HeldBytes(self.workers)
                set_workers(copy, worker_init_fn=CountingStart(torch_loader(copy).worker_init_fn, self._held))

    def note(self, batch: int, batch_bytes: int, iterator: object, is_last: bool) -> None:
        """The memory as this batch arrives."""
        if self._hoard and (is_last or not self._notes):  # the meter's own exact readings may be seconds apart
            self.correct()
        try:
            ready = ready_batches(iterator)
        except NotCheckedError as error:
            ready = 0
            self.queue_unseen = str(error)
        held = self._held.total() if self._held else 0
        if is_last or batch >= self._next_count:
            self._main_gain.count()
            self._next_count = 2 * batch + 1
        if self.sample(RELIST_SECONDS):
            resident = sum(self._samples[-1].workers.values())
            self._notes.extend(_Note(batch, batch_bytes, ready, resident, held, self._main_gain.gained_bytes))
            if self.resources.is_due(batch, batch_bytes, is_last):
                sample = self._samples[-1]
                self.resources.look(batch, ready, self._list(), max(sample.shared_files, sample.main.shared))

    def frame(self) -> pd.DataFrame:
        """A row for each note."""
        notes = pd.DataFrame(np.reshape(self._notes.tolist(), (-1, len(_Note._fields))), columns=list(_Note._fields))
        sizes = [[getattr(reading, name) for name in MEMORY_COLUMNS] for reading in self.readings()[: len(notes)]]
        memory = pd.DataFrame(sizes, columns=MEMORY_COLUMNS)
        return pd.concat([notes.iloc[:, :2], memory, notes.iloc[:, 2:]], axis="columns")

    def running_out(self) -> list[Finding]:
        """Whether descriptors, threads, processes, maps, shared memory or temporary files keep growing."""
        return growth_findings(self.resources.uses(), self._restart_batches)

    def copying(self, frame: pd.DataFrame) -> list[Finding]:
        """Whether the workers copy the main process's objects."""
        return copy_findings(frame, self._hoard, self.workers, self._batch_size) if self._forks else []
