"""What the processes of a run leave in a folder, so that it can be read after they have hung or died."""

import faulthandler
import mmap
import os
import pickle
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from dsexplore.base.units import KIB
from dsexplore.base.usercode import Line
from dsexplore.measure.child import leave, left
from dsexplore.report.findings import Finding

Stage = Literal["starting", "sample", "samples", "item", "collate", "sending", "idle", "loop"]
BOARD_BYTES = 256 * KIB  # for the indices of a batch
FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


class Doing(NamedTuple):
    """`index` is that of a sample, those of a batch, or a position in a stream. The main process has no `worker`."""

    worker: int | None
    stage: Stage
    index: Any
    since: float
    slowest_seconds: float  # of the things that it has finished


class Fault(NamedTuple):
    """An exception. For a collator, `odd` says what is odd about the sample in `doing`, and `fix` what cures that."""

    doing: Doing
    error: str
    line: Line | None
    odd: str = ""
    fix: str = ""


class Draws(NamedTuple):
    """For each random generator, the states that one worker took it through at the start of one epoch."""

    worker: int | None
    began: float
    states: dict[str, set[bytes]]


@dataclass
class Epoch:
    """`marks` has a fingerprint for each of the first batches, or for each item with its worker."""

    marks: list[Any] = field(default_factory=list)
    labels: list[list[int]] = field(default_factory=list)
    count: int = 0
    whole: bool = False
    error: str = ""
    line: Line | None = None
    raised_in: int | None = None  # the worker


@dataclass
class Run:
    """What the main process of a run has seen."""

    epochs: list[Epoch] = field(default_factory=list)
    length: int | None = None
    moved_files: set[str] = field(default_factory=set)  # inherited ones, whose position a worker has changed
    deaths: dict[int, int] = field(default_factory=dict)  # the exit status for a process id
    memory: pd.DataFrame | None = None
    growth: tuple[float, str] | None = None
    copying: list[Finding] = field(default_factory=list)


class Board:
    """One process's side. A post takes a microsecond or two, and its stack is written at `deadline` or at a crash."""

    def __init__(self, folder: Path, worker: int | None, deadline: float) -> None:
        self._stem = folder / str(os.getpid())
        self._deadline = deadline
        self.pid = os.getpid()
        self.doing = Doing(worker, "idle", None, time.monotonic(), 0.0)
        with self._stem.with_suffix(".board").open("w+b") as file:
            file.truncate(BOARD_BYTES)
            self._page = mmap.mmap(file.fileno(), BOARD_BYTES)
        self._stack = self._stem.with_suffix(".stack").open("w")
        faulthandler.disable()  # or it would leave torch's handlers in place of its own
        faulthandler.enable(self._stack)
        self._arm()
        self.post("idle")
        if hasattr(os, "register_at_fork"):  # a fork would inherit the timer's lock without its thread
            os.register_at_fork(before=faulthandler.cancel_dump_traceback_later, after_in_parent=self._arm)

    def _arm(self) -> None:
        """The timer is a thread in C, so it works while the stuck code holds the interpreter's lock."""
        if self.pid == os.getpid() and (left := self._deadline - time.monotonic()) > 0:
            faulthandler.dump_traceback_later(left, file=self._stack)

    def post(self, stage: Stage, index: Any = None) -> None:
        """Say what this process is about to do."""
        now = time.monotonic()
        last = self.doing
        slowest = last.slowest_seconds if last.stage == "idle" else max(last.slowest_seconds, now - last.since)
        self.doing = Doing(last.worker, stage, index, now, slowest)
        try:
            text = pickle.dumps(tuple(self.doing))
            self._page[: len(text)] = text
        except Exception:  # an index that is too long or cannot be pickled
            self.post(stage)

    def leave(self, kind: str, value: Any) -> None:
        """Add a value to those of its kind."""
        leave(self._stem.parent, kind, value)


class Traces:
    """The reading side."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def left(self, kind: str) -> list[Any]:
        """The values of this kind, from all processes."""
        return left(self._folder, kind)

    def doings(self) -> dict[int, Doing]:
        """The last post of each process."""
        posts = {}
        for path in self._folder.glob("*.board"):
            with suppress(Exception):
                posts[int(path.stem)] = Doing(*pickle.loads(path.read_bytes()))
        return posts

    def stack(self, pid: int) -> list[Line]:
        """The calls below our own in the thread that loads, innermost first. Empty if the process wrote none."""
        text = (self._folder / f"{pid}.stack").read_text(errors="replace")
        for thread in text.split("\n\n"):
            lines = [
                Line(_unescaped(file), int(number), _unescaped(name)) for file, number, name in FRAME.findall(thread)
            ]
            ours = [at for at, line in enumerate(lines) if os.path.dirname(line.file) == os.path.dirname(__file__)]
            if ours:
                return lines[: ours[0]]
        return []


def _unescaped(text: str) -> str:
    """faulthandler writes ASCII only."""
    return text if os.path.exists(text) else ESCAPE.sub(lambda found: chr(int(found[found.lastindex or 0], 16)), text)
