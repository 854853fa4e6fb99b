"""What the processes of a run say as they go, so that it can be read after they have hung or died."""

import faulthandler
import math
import os
import re
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from dsexplore.base.usercode import Line
from dsexplore.loader.faults.oddities import Described, Oddity
from dsexplore.measure.channel import Board, Channel, last_posts
from dsexplore.report.findings import Finding

if TYPE_CHECKING:
    from dsexplore.loader.growth import Trend  # with pandas, which a spawned worker does without

Stage = Literal["starting", "sample", "samples", "item", "collate", "values", "step", "sending", "idle", "loop"]
# What a failure follows: a few samples, the random numbers, the size of the batch, many samples, all of them, what
# came before it, or an earlier read of the same row.
Blame = Literal["rows", "draws", "size", "many", "all", "history", "reread", "unknown"]
Index: TypeAlias = Any  # whatever a sampler yields: a number, a key, or a list of them
DOING_TOPIC = "doing"
FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")
# Of the modules that make every call of the dataset, the collator, `worker_init_fn` and the loader.
CALLERS_FOLDER = os.path.dirname(__file__)


class Doing(NamedTuple):
    """`index` is that of a sample, those of a batch, or a position in a stream. The main process has no `worker`."""

    worker: int | None
    stage: Stage
    index: Index
    since: float
    slowest_seconds: float  # of the things that it has finished


class Origin(NamedTuple):
    """A step of a sample: the name of a transform, the user's line, or both."""

    name: str
    line: Line | None


class Culprit(NamedTuple):
    """A sample that spoils its batch. The failure `follows` its index if it comes at each read."""

    index: Index
    follows: bool
    files: tuple[str, ...] = ()
    key: str = ""
    oddity: Oddity = Oddity()  # of the sample, or of what its `origin` was given
    origin: Origin | None = None  # of a NaN


class Fault(NamedTuple):
    """A batch that failed. A later one with the same `serial` knows more. It `is_passed` where the run went on."""

    doing: Doing
    error: str
    line: Line | None
    serial: tuple[int, int] = (0, 0)
    files: tuple[str, ...] = ()
    blame: Blame = "unknown"
    culprits: tuple[Culprit, ...] = ()
    oddity: Oddity = Oddity()  # among all its samples
    is_passed: bool = False


class Movement(NamedTuple):
    """How mixed an epoch is by the places of its rows in the one before, and how far apart neighbours were there."""

    mixing: float
    distance: int
    rows: int


class Readings(NamedTuple):
    """The figures of some rows, each read with a seed of its own: in workers, and twice in the main process."""

    in_workers: dict[int, Described]
    first: dict[int, Described]
    second: dict[int, Described]


class Draws(NamedTuple):
    """For each random generator, the states that one worker took it through at the start of one epoch."""

    worker: int | None
    began: float
    states: dict[str, set[bytes]]
    seeding: dict[str, str]  # the line that would seed it anew


class Share(NamedTuple):
    """What a sampler gives one rank in an epoch. `rows` counts each once."""

    batches: int
    rows: int


class Bundle(NamedTuple):
    """Some items in a row from one worker, and whether the dataset has asked by then which worker it is in."""

    worker: int
    has_asked: bool
    fingerprints: list[bytes]


@dataclass
class Epoch:
    """`fingerprints` are of the first batches. A look at what each worker yields has `bundles` in their place."""

    fingerprints: list[bytes] = field(default_factory=list)
    bundles: list[Bundle] = field(default_factory=list)
    labels: list[list[Hashable]] = field(default_factory=list)
    count: int = 0
    whole: bool = False
    ended: float = math.inf
    error: str = ""
    is_own_failure: bool = False  # the error is dsexplore's, and not the loader's
    line: Line | None = None
    raised_in: int | None = None  # the worker

    def items(self) -> Counter[bytes]:
        """How often each came, in all its `bundles`."""
        return Counter(mark for bundle in self.bundles for mark in bundle.fingerprints)


@dataclass
class Run:
    """What the main process of a run has seen."""

    epochs: list[Epoch] = field(default_factory=list)
    length: int | None = None
    moved_files: set[str] = field(default_factory=set)  # inherited ones, whose position a worker has changed
    deaths: dict[int, int] = field(default_factory=dict)  # the exit status for a process id
    trend: "Trend | None" = None
    copying: list[Finding] = field(default_factory=list)
    running_out: list[Finding] = field(default_factory=list)
    movement: Movement | None = None


class Traces:
    """The topics of one run. Its processes send on them, and the check reads them once it has ended."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.progress: Channel[Run] = Channel(folder, "progress")
        self.faults: Channel[Fault] = Channel(folder, "fault")
        self.draws: Channel[Draws] = Channel(folder, "draws")
        self.files: Channel[tuple[Doing, str]] = Channel(folder, "files")  # each that a sample took in hand
        self.hdf5_files: Channel[str] = Channel(folder, "hdf5")  # inherited ones that a worker has read
        # The bytes of the first batches' arrays, before and after the collator.
        self.unstacked_bytes: Channel[int] = Channel(folder, "unstacked")
        self.stacked_bytes: Channel[int] = Channel(folder, "stacked")

    def doings(self) -> dict[int, Doing]:
        """The last post of each process."""
        return {pid: Doing(*post) for pid, post in last_posts(self.folder, DOING_TOPIC).items()}

    def stack_file(self, pid: int) -> Path:
        """No channel: faulthandler writes it from C, as it has to where Python is stuck or has crashed."""
        return self.folder / f"{pid}.stack"

    def stack(self, pid: int) -> list[Line]:
        """The calls below our own in the thread that loads, innermost first. Empty if the process wrote none."""
        for thread in self.stack_file(pid).read_text(errors="replace").split("\n\n"):
            lines = [
                Line(_unescaped(file), int(number), _unescaped(name)) for file, number, name in FRAME.findall(thread)
            ]
            for at, line in enumerate(lines):
                if os.path.dirname(line.file) == CALLERS_FOLDER:
                    return lines[:at]
        return []


class Reporter:
    """Says what one process is doing, and has its stack written at `deadline` or at a crash."""

    def __init__(self, traces: Traces, worker: int | None, deadline: float) -> None:
        self.traces = traces
        self.doing = Doing(worker, "idle", None, time.monotonic(), 0.0)
        self._deadline = deadline
        self._pid = os.getpid()
        self._board = Board(traces.folder, DOING_TOPIC)
        self._stack = traces.stack_file(self._pid).open("w")
        faulthandler.disable()  # or it would leave torch's handlers in place of its own
        faulthandler.enable(self._stack)
        self._arm()
        self.post("idle")
        if hasattr(os, "register_at_fork"):  # a fork would inherit the timer's lock without its thread
            os.register_at_fork(before=faulthandler.cancel_dump_traceback_later, after_in_parent=self._arm)

    def _arm(self) -> None:
        """The timer is a thread in C, so it works while the stuck code holds the interpreter's lock."""
        if self._pid == os.getpid() and (left := self._deadline - time.monotonic()) > 0:
            faulthandler.dump_traceback_later(left, file=self._stack)

    def post(self, stage: Stage, index: Index = None) -> None:
        """Say what this process is about to do."""
        now = time.monotonic()
        last = self.doing
        slowest = last.slowest_seconds if last.stage == "idle" else max(last.slowest_seconds, now - last.since)
        self.doing = Doing(last.worker, stage, index, now, slowest)
        try:
            self._board.post(tuple(self.doing))  # which pickles faster than its class
        except Exception:  # an index that cannot be pickled, or for which there is no room
            if index is not None:
                self.post(stage)


def _unescaped(text: str) -> str:
    """faulthandler writes ASCII only."""
    return text if os.path.exists(text) else ESCAPE.sub(lambda found: chr(int(found[found.lastindex or 0], 16)), text)
