"""In a trial: notes memory as the batches arrive, seldom enough to leave the timing alone.

`MemoryLog` looks at every batch, which would slow the fastest trials the most.
"""

import os
import time
from array import array
from typing import NamedTuple

from dsexplore.base.aliases import Loader
from dsexplore.loader._internals import ready_batches
from dsexplore.loader.copying import set_workers, worker_method
from dsexplore.loader.heap import CountingStart, HeldBytes, release_free_memory
from dsexplore.loader.structure import torch_loader
from dsexplore.measure.system import best_probe

REST_FACTOR = 50  # the notes take 2% of a trial's time at most


class Note(NamedTuple):
    """The names are those that `trend_of` reads. `worker_bytes` is the workers' resident size."""

    batch: int
    main_bytes: int
    worker_bytes: int
    shared_bytes: int
    held_bytes: int
    ready_batches: int


class MemoryNotes:
    """For a loader that has not started yet. `numbers` has the notes end to end: objects would look like a leak."""

    def __init__(self, loader: Loader) -> None:
        release_free_memory()
        self.numbers = array("q")
        self._probe = best_probe()
        self._workers: list[int] = []
        self._due = 0.0
        inner = torch_loader(loader)
        self._held = HeldBytes(inner.num_workers)
        if worker_method(loader):
            set_workers(loader, worker_init_fn=CountingStart(inner.worker_init_fn, self._held))

    def __call__(self, batch: int, iterator: object) -> None:
        if time.monotonic() < self._due:
            return
        if not self.numbers:
            self._workers = self._probe.children(os.getpid())
        began = time.thread_time()
        main = self._probe.resident(os.getpid())
        assert main
        resident = sum(pages.private for pid in self._workers if (pages := self._probe.resident(pid)))
        self.numbers.extend(
            Note(batch, main.private, resident, main.shared, self._held.total(), ready_batches(iterator))
        )
        self._due = time.monotonic() + REST_FACTOR * (time.thread_time() - began)
