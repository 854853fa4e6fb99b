"""Lets the processes of a run finish the sample in hand before they are ended.

A dataset may write as it reads, to a cache for one. Killed halfway, it would leave the user a file that is cut or
empty. So each process makes its samples through a gate: a board, on which it says that it is busy and is told to
stop.
"""

import functools
import os
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from dsexplore.measure.channel import Board, board_files, read_numbers

A = TypeVar("A")
T = TypeVar("T")
FOLDER_VARIABLE = "DSEXPLORE_RUN_FOLDER"
PATIENCE_SECONDS = 5.0  # as torch's own. A sample that takes this long, and twice the slowest before it, has hung.
POLL_SECONDS = 0.002
TOPIC = "gate"
# The two numbers on a gate's board.
SIGNAL = 0
BUSY_UNTIL = 1
# What a process that is signalled does in place of its next sample.
WAIT = 1.0
RAISE = 2.0
CLOSED = "closed"  # a file that stops the processes which have no gate yet


class Stopped(Exception):
    """Ends the batch of a worker whose loader no longer wants it."""


class Gate:
    """One process's side. A pass takes about half a microsecond."""

    def __init__(self, folder: Path) -> None:
        self.pid = os.getpid()
        self._slowest_seconds = 0.0
        self._numbers = Board(folder, TOPIC).numbers("d")
        if (folder / CLOSED).exists():
            self._numbers[SIGNAL] = WAIT

    def call(self, function: Callable[[A], T], argument: A) -> T:
        """`function(argument)`, unless this process has been told to stop."""
        numbers = self._numbers
        began = time.monotonic()
        numbers[BUSY_UNTIL] = began + PATIENCE_SECONDS + 2 * self._slowest_seconds
        if numbers[SIGNAL]:
            numbers[BUSY_UNTIL] = 0
            if numbers[SIGNAL] == RAISE:
                raise Stopped
            threading.Event().wait()
        try:
            return function(argument)
        finally:
            numbers[BUSY_UNTIL] = 0
            if (seconds := time.monotonic() - began) > self._slowest_seconds:
                self._slowest_seconds = seconds


@functools.cache
def _gate_of(pid: int) -> Gate:
    """By the process's id, as a forked worker must not use its parent's."""
    return Gate(Path(os.environ[FOLDER_VARIABLE]))


def through(function: Callable[[A], T], argument: A) -> T:
    """`function(argument)`, which makes a sample. In a run, it passes the process's gate."""
    return own().call(function, argument) if FOLDER_VARIABLE in os.environ else function(argument)


def items(source: Iterable[T]) -> Iterator[T]:
    """The items of a stream, each made `through` the gate."""
    iterator: Iterator[T] = through(iter, source)
    with suppress(StopIteration):
        while True:
            yield through(next, iterator)


def own() -> Gate:
    """In a run: the gate of this process."""
    return _gate_of(os.getpid())


def close_all(folder: Path, may_wait: Callable[[], bool] = lambda: True) -> None:
    """Before a run is killed: have its processes start no further sample, and wait for those in hand."""
    with suppress(OSError):
        (folder / CLOSED).touch()
    _close(board_files(folder, TOPIC), WAIT, may_wait)


def close_workers(pids: Iterable[int]) -> None:
    """In a run that goes on: the same for some of its workers. They stay free to end by themselves."""
    gates = board_files(Path(os.environ[FOLDER_VARIABLE]), TOPIC)
    _close({pid: gates[pid] for pid in pids if pid in gates}, RAISE, lambda: True)


def _close(gates: dict[int, Path], signal: float, may_wait: Callable[[], bool]) -> None:
    for path in gates.values():
        with suppress(OSError), path.open("r+b", buffering=0) as file:
            file.write(struct.pack("d", signal))
    for pid, path in gates.items():
        while _is_busy(pid, path) and may_wait():
            time.sleep(POLL_SECONDS)


def _is_busy(pid: int, path: Path) -> bool:
    if read_numbers(path, "d", 2)[BUSY_UNTIL] < time.monotonic():
        return False
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
