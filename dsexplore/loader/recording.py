"""Memory, noted as a loader runs."""

import ctypes
import sys
from typing import NamedTuple

import pandas as pd

from dsexplore.base.aliases import Loader
from dsexplore.base.errors import NotCheckedError
from dsexplore.loader._internals import kept_workers, ready_batches
from dsexplore.loader.copying import worker_method
from dsexplore.loader.growth import copy_findings
from dsexplore.loader.structure import largest_hoard, torch_loader
from dsexplore.measure.meter import MemoryMeter
from dsexplore.report.findings import Finding

RELIST_SECONDS = 0.25  # workers start before the first batch, and seldom later
MEMORY_COLUMNS = ["memory_bytes", "main_bytes", "worker_bytes", "shared_bytes", "mapped_bytes"]


class _Note(NamedTuple):
    batch: int
    batch_bytes: int
    ready_batches: int
    resident_bytes: int


def _release_free_memory() -> None:
    """glibc keeps what has been freed, and a leak would fill that before it shows, in forked workers too."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


class MemoryLog(MemoryMeter):
    """A meter that also notes what tells a leak from a queue that fills and from pages that are copied."""

    def __init__(self, loader: Loader, forked_from: int | None = None) -> None:
        _release_free_memory()
        super().__init__(forked_from=forked_from)
        inner = loader if torch_loader(loader) is None else torch_loader(loader)
        self.workers: int = getattr(inner, "num_workers", 0) or 0
        prefetch_factor = getattr(inner, "prefetch_factor", None) or 2
        self.queued: int = self.workers * prefetch_factor
        self.queue_unseen = ""  # why the ready batches count as 0, if they do
        self._batch_size = getattr(inner, "batch_size", None) or 1
        self._forks = worker_method(loader) == "fork"
        self._hoard = largest_hoard(loader) if self._forks else None
        self._notes: list[_Note] = []
        self._kept_workers = kept_workers(inner)

    def _list(self) -> list[int]:
        """A twin of the loader is measured, so the persistent workers that the original has would count twice."""
        return [pid for pid in super()._list() if pid not in self._kept_workers]

    def note(self, batch: int, batch_bytes: int, iterator: object, is_last: bool) -> None:
        """The memory as this batch arrives."""
        if self._hoard and (is_last or not self._notes):  # the meter's own exact readings may be seconds apart
            self.correct()
        try:
            ready = ready_batches(iterator)
        except NotCheckedError as error:
            ready = 0
            self.queue_unseen = str(error)
        if self.sample(RELIST_SECONDS):
            self._notes.append(_Note(batch, batch_bytes, ready, sum(self._samples[-1].workers.values())))

    def frame(self) -> pd.DataFrame:
        """A row for each note."""
        rows = []
        for note, reading in zip(self._notes, self.readings(), strict=False):
            sizes = [getattr(reading, name) for name in MEMORY_COLUMNS]
            rows.append([note.batch, note.batch_bytes, *sizes, note.ready_batches, note.resident_bytes])
        return pd.DataFrame(rows, columns=["batch", "batch_bytes", *MEMORY_COLUMNS, "ready_batches", "resident_bytes"])

    def copying(self, frame: pd.DataFrame) -> list[Finding]:
        """Whether the workers copy the main process's objects."""
        return copy_findings(frame, self._hoard, self.workers, self._batch_size) if self._forks else []
