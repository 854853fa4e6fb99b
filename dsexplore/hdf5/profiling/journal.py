"""A worker's log, in a file that is up to date at every moment: a worker may be killed, or outlive the block.

The file holds the log as it once was, and each later change. It is written and never mapped, as a mapped file on a
full disk kills its process.

It is not a `Channel` of measure/, which keeps every message and opens its file for each. A worker may make millions of
reads of some microseconds, so this file stays open, and starts again from the totals before it grows large.
"""

import os
import pickle
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dsexplore.hdf5.profiling.log import CallKey, Log, Site, Sought
from dsexplore.hdf5.profiling.trace import Stream

MOST_BYTES = 2**21  # of changes, before the file starts again from the log as it is then
WHOLE = "whole"  # a file that a worker removes when it cannot write, which needs no room


class Journal:
    """Stands in for a `Log`. It closes when the disk is full, and soon after the block's folder has gone."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{time.time_ns()}-{os.getpid()}.reads"
        self._log = Log()
        self._file: BinaryIO | None = None
        self._written = 0
        self.is_closed = False
        self._start_again()

    def add_site(self, site: Site) -> int:
        self._write("add_site", site)
        return self._log.add_site(site)

    def add_stream(self, stream: Stream) -> int:
        self._write("add_stream", stream)
        return self._log.add_stream(stream)

    def add_read(self, read: tuple[float, ...], indices: np.ndarray | None) -> None:
        self._write("add_read", read, indices)
        self._log.add_read(read, indices)

    def add_call(self, key: CallKey, began: float, took: float, own_seconds: float, sought: Sought | None) -> None:
        self._write("add_call", key, began, took, own_seconds, sought)
        self._log.add_call(key, began, took, own_seconds, sought)

    def _write(self, *change: object) -> None:
        if self._written > MOST_BYTES:
            self._start_again()
        if self.is_closed or self._file is None:
            return
        content = pickle.dumps(change)
        self._written += len(content)
        with suppress(OSError):
            if self._file.write(content) == len(content):
                return
        self._give_up()

    def _start_again(self) -> None:
        self.close()
        self._written = 0
        draft = self._path.with_suffix(".draft")
        try:
            draft.write_bytes(pickle.dumps(self._log))
            draft.replace(self._path)
            self._file = self._path.open("ab", buffering=0)
            self.is_closed = False
        except OSError:
            with suppress(OSError):
                draft.unlink()
            self._give_up()

    def _give_up(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.with_name(WHOLE).unlink()

    def close(self) -> None:
        self.is_closed = True
        if self._file:
            self._file.close()


def worker_logs(folder: Path) -> Iterator[Log]:
    """The log of each worker so far, in the order in which they began to read."""
    for path in sorted(folder.glob("*.reads")):
        with path.open("rb") as file:
            log = pickle.load(file)
            with suppress(EOFError, pickle.UnpicklingError):  # the last change may be cut
                while True:
                    name, *arguments = pickle.load(file)
                    getattr(log, name)(*arguments)
        yield log
