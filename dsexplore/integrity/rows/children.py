"""Scans pieces in child processes, one a core. A child that dies names its row, and another goes on after it.

The children take pieces, hand in tallies and say where they are through files in their runners' scratch folders,
which go even if the kernel is killed. A child creates files only in its own, so it cannot upset another's removal.
"""

import math
import mmap
import os
import pickle
import struct
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from dsexplore.base import codes
from dsexplore.base.errors import DsexploreError
from dsexplore.integrity.rows.counts import Example, Tally
from dsexplore.integrity.rows.scan import ON_ROW, READING, Piece, file_of, key_hash, key_of, scan
from dsexplore.measure import child
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.runner import Runner

STALL_SECONDS = 120.0  # on one row; hours of audio decode in less
MOST_CRASHES = 100  # of one child's successors; beyond that, the fault is not the rows'
POLL_SECONDS = 0.1
INTERRUPTED = "the check was interrupted"
Tallies = dict[str | None, Tally]
Span = tuple[int, int, int]  # a piece, and some of its rows


class _Place(NamedTuple):
    """Where a child is. `turn` counts its spans, and `first` is the first row that it has not handed in."""

    pid: int = 0
    turn: int = 0
    piece: int = -1
    first: int = 0
    row: int = 0
    activity: int = READING


LAYOUT = struct.Struct(f"{len(_Place._fields)}q")


def _work(payload: dict[str, Any], own: Path, shared: Path, spans: list[Span], directory: str) -> None:
    """In the child: the spans that a dead child has left, then any pieces that no other has taken."""
    pieces: list[Piece] = payload["dataset"]

    def free() -> Iterator[Span]:
        for index, piece in enumerate(pieces):
            try:
                (shared / f"free-{index}").unlink()
            except (FileNotFoundError, PermissionError):  # Windows says the second while another deletes it
                continue
            yield index, piece.start, piece.stop

    with suppress(OSError):  # relative paths start where the check was called
        os.chdir(directory)
    with open(own / "place", "r+b") as file:
        place: Any = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    place[0] = os.getpid()
    last = None
    for turn, (index, start, stop) in enumerate(chain(spans, free())):
        piece = pieces[index]
        if (own / "stop").exists():
            return
        if last not in (None, piece.shard):  # the indices of ten thousand shards would add up
            vars(last).pop("reader", None)
        place[1] = turn
        place[2] = index
        last = piece.shard
        for tally in scan(piece, start, stop, place[3:]):
            _hand_in(own, piece, tally)


def _hand_in(folder: Path, piece: Piece, tally: Tally) -> None:
    child.publish(folder / f"{uuid.uuid4().hex}.tally", (piece.split, tally))


class _Lanes:
    """A lane is a runner, which keeps one child at work."""

    def __init__(self, pieces: Sequence[Piece], count: int, directory: str) -> None:
        self._pieces = pieces
        self._directory = directory
        self._budget = budget_bytes(None) // count
        self._runners: list[Runner] = []
        self._folders: list[Path] = []
        self._stalled: set[int] = set()
        self._moved: dict[int, tuple[_Place, float]] = {}
        self.failure = ""

    def add(self, runner: Runner) -> int:
        """The number of a new lane. The first holds a file for each piece, which a child takes by deleting it."""
        lane = len(self._folders)
        runner.start(seconds=0)  # from here on, its supervisor clears up after a kill
        self._runners.append(runner)
        self._folders.append(runner.scratch)
        self._clear(lane)
        if lane == 0:
            for index in range(len(self._pieces)):
                (runner.scratch / f"free-{index}").touch()
        return lane

    def _clear(self, lane: int) -> None:
        with (self._folders[lane] / "place").open("r+b" if lane in self._moved else "wb") as file:
            file.write(LAYOUT.pack(*_Place()))
        self._moved[lane] = _Place(), time.monotonic()

    def _place(self, lane: int) -> _Place:
        return _Place(*LAYOUT.unpack((self._folders[lane] / "place").read_bytes()))

    def drive(self, lane: int, runner: Runner) -> None:
        """In a thread: keep one child at work."""
        own = self._folders[lane]
        spans: list[Span] = []
        for _ in range(MOST_CRASHES):
            outcome = runner.run(
                _work,
                seconds=math.inf,
                budget_bytes=self._budget,
                own=own,
                shared=self._folders[0],
                spans=spans,
                directory=self._directory,
            )
            place = self._place(lane)
            self._clear(lane)
            if outcome.status == "ok" or (own / "stop").exists():
                return
            cause = f"still busy after {STALL_SECONDS:g} s" if place.pid in self._stalled else outcome.reason
            if place.piece < 0:
                self.failure = f"its process failed ({cause})"
                return
            stop = spans[place.turn][2] if place.turn < len(spans) else self._pieces[place.piece].stop
            rest = [(place.piece, place.first, place.row), (place.piece, place.row + 1, stop)]
            rest = rest[: 1 + (place.activity == ON_ROW)]
            spans = [span for span in rest if span[1] < span[2]] + spans[place.turn + 1 :]
            self._hand_in_crash(own, place, cause)
        self.failure = f"its process died {MOST_CRASHES} times"

    def _hand_in_crash(self, folder: Path, place: _Place, cause: str) -> None:
        piece = self._pieces[place.piece]
        tally = Tally()
        number = piece.offset + place.row
        if place.activity != READING:
            key, path = name_of(piece, place.row)
            example = Example(number, key, path, 0, f"ended the process that decoded it ({cause})")
            tally.fault(codes.UNDECODABLE, "", example)
            if key is not None and piece.shard.reader.key_column:
                tally.key_hashes.append(key_hash(key))
            tally.rows = 1
            tally.crashed = {number}
        if place.activity != ON_ROW:
            tally.stops.append(f"reading {piece.shard.path} from row {number:,} on ended its process ({cause})")
        _hand_in(folder, piece, tally)

    def end_stalled(self) -> None:
        for lane, (before, since) in list(self._moved.items()):
            if (place := self._place(lane)) != before:
                self._moved[lane] = place, time.monotonic()
            elif place.activity == ON_ROW and time.monotonic() > since + STALL_SECONDS:
                self._stalled.add(place.pid)
                child.kill_tree(place.pid, has_group=False)

    def stop(self) -> None:
        for folder in self._folders:
            (folder / "stop").touch()
        for runner in self._runners:
            runner.finish_samples()
        for pid in filter(None, (self._place(lane).pid for lane in list(self._moved))):
            child.kill_tree(pid, has_group=False)

    def collect(self, tallies: Tallies) -> int:
        """Merge what has been handed in, and say how many rows that was."""
        rows = 0
        for path in [path for folder in self._folders for path in folder.glob("*.tally")]:
            split, tally = pickle.loads(path.read_bytes())
            path.unlink()
            tallies[split].merge(tally)
            rows += tally.rows
        return rows


def name_of(piece: Piece, at: int) -> tuple[str | None, str]:
    """The key and the file of a row, which is read for that but not decoded. The user's own code is not run."""
    with suppress(DsexploreError):
        for row in () if piece.shard.reader.runs_user_code else piece.shard.rows(at, at + 1, preview=True):
            return key_of(row), file_of(row, "", piece.shard)
    return None, piece.shard.path


def scan_in_children(
    pieces: Sequence[Piece], count: int, advance: Callable[[int], Any], directory: str
) -> tuple[Tallies, str]:
    """The tallies by split, and why they are not complete, if so."""
    tallies: Tallies = defaultdict(Tally)
    lanes = _Lanes(pieces, count, directory)
    drivers = []
    with ExitStack() as runners:
        with ThreadPoolExecutor(count, "dsexplore-lane") as pool:
            try:
                for _ in range(count):
                    runner = runners.enter_context(Runner({"dataset": pieces}, preload=[__name__]))
                    drivers.append(pool.submit(lanes.drive, lanes.add(runner), runner))
                while wait(drivers, POLL_SECONDS).not_done:
                    advance(lanes.collect(tallies))
                    lanes.end_stalled()
            except KeyboardInterrupt:
                lanes.failure = INTERRUPTED
            finally:
                lanes.stop()
        for driver in drivers:
            driver.result()
        advance(lanes.collect(tallies))
    return dict(tallies), lanes.failure


def scan_on_worker(pieces: bytes, directory: str, _call: str) -> tuple[Tallies, str]:
    """On an executor, whose own workers a crash must not take either. `_call` keeps Dask from reusing a result."""
    return scan_in_children(cloudpickle.loads(pieces), 1, bool, directory)
