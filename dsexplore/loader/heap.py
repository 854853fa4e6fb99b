"""What a process has allocated and not freed. From outside, the gaps in a heap look just like a leak."""

import ctypes
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dsexplore.base.aliases import Batch
from dsexplore.loader._internals import around_fetch

REST_FACTOR = 20  # a count walks the heap's free lists, so a worker goes this many times as long without one
OBJECT_BYTES = 32  # about the least that one of Python's small objects takes


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo`. Its counts wrap round at 4 GiB, but every release has it."""

    _fields_ = (
        ("before", ctypes.c_uint * 4),
        ("mapped", ctypes.c_uint),
        ("between", ctypes.c_uint * 2),
        ("in_use", ctypes.c_uint),
        ("free", ctypes.c_uint),
        ("after", ctypes.c_uint),
    )


@functools.cache
def glibc() -> ctypes.CDLL | None:
    """None on a system with another allocator."""
    if sys.platform != "linux" or not hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        return None
    library.mallinfo.restype = _MallocInfo
    return library


def release_free_memory() -> None:
    """glibc keeps what has been freed, and a leak would fill that before it shows, in forked workers too."""
    if library := glibc():
        library.malloc_trim(0)


def gap_bytes() -> int:
    """What is free inside this process's heap. New batches wander through it, and so raise the resident size."""
    library = glibc()
    return library.mallinfo().free if library else 0


def _held_bytes(library: ctypes.CDLL) -> int:
    info = library.mallinfo()
    arrow_bytes = sys.modules["pyarrow"].total_allocated_bytes() if "pyarrow" in sys.modules else 0
    return info.mapped + info.in_use + OBJECT_BYTES * sys.getallocatedblocks() + arrow_bytes


class HeldGain:
    """How much more this process holds than at the first count."""

    def __init__(self) -> None:
        self.gained_bytes = 0
        self._last_bytes: int | None = None

    def count(self) -> None:
        if library := glibc():
            held = _held_bytes(library)
            if self._last_bytes is not None:
                self.gained_bytes += ctypes.c_int32(held - self._last_bytes).value  # which undoes the wrapping
            self._last_bytes = held


class HeldBytes:
    """For each worker, how much more it holds than at its start."""

    def __init__(self, workers: int, rest_factor: float = REST_FACTOR) -> None:
        self._rest_factor = rest_factor
        self._counts: Any = multiprocessing.RawArray("q", workers)
        self._gain = HeldGain()
        self._due = 0.0

    def total(self) -> int:
        return sum(self._counts)

    def follow(self, worker: int) -> None:
        """In a worker: count after its batches from now on."""
        self._gain.count()

        def fetch_counted(fetch: Callable[[], Batch], *_: object) -> Batch:
            batch = fetch()
            if time.monotonic() >= self._due:
                self._count(worker)
            return batch

        around_fetch(fetch_counted)

    def _count(self, worker: int) -> None:
        began = time.thread_time()
        before = self._gain.gained_bytes
        self._gain.count()
        self._counts[worker] += self._gain.gained_bytes - before
        self._due = time.monotonic() + self._rest_factor * (time.thread_time() - began)


@dataclass(frozen=True)
class CountingStart:
    """A `worker_init_fn` that calls the loader's own, and has the worker count what it holds."""

    init: Callable[[int], object] | None
    held: HeldBytes

    def __call__(self, worker: int) -> None:
        if self.init:
            self.init(worker)
        if glibc():
            self.held.follow(worker)
