"""Scans pieces in child processes, one a core. A child that dies names its row, and another goes on after it.

A child hands in counts on a channel, and says where it is on a board. Both are in its runner's scratch folder, which
goes even if the kernel is killed. It creates files only there, so it cannot upset another's removal.
"""

import math
import os
import threading
import time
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
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.integrity.rows.counts import Example, RowCounts
from dsexplore.integrity.rows.pieces import Piece, file_of, key_hash, key_of
from dsexplore.integrity.rows.scan import ON_ROW, READING, scan
from dsexplore.measure.allowance import budget_bytes
from dsexplore.measure.channel import Board, Channel, board_files, read_numbers
from dsexplore.measure.child import kill_tree
from dsexplore.measure.runner import Runner

STALL_SECONDS = 120.0  # on one row; hours of audio decode in less
MOST_CRASHES = 100  # of one child's successors; beyond that, the fault is not the rows'
POLL_SECONDS = 0.1
INTERRUPTED = "the check was interrupted"
CountsBySplit = dict[str | None, RowCounts]
PLACE_TOPIC = "place"
STOP = "stop"  # a file that tells a child to begin no more spans
FREE = "free"  # a folder with a file for each piece, which a child takes by deleting it


class _Span(NamedTuple):
    """Some rows of the piece with this number."""

    piece: int
    start: int
    stop: int


class _Place(NamedTuple):
    """The numbers on a child's board. `first` is the first row that it has not handed in."""

    turn: int = 0  # how many spans it has begun
    piece: int = 0
    first: int = 0
    row: int = 0
    activity: int = READING


def _split_counts(folder: Path) -> Channel[tuple[str | None, RowCounts]]:
    """Each with its split."""
    return Channel(folder, "counts")


def _free_spans(pieces: list[Piece], free: Path) -> Iterator[_Span]:
    for index, piece in enumerate(pieces):
        try:
            (free / str(index)).unlink()
        except (FileNotFoundError, PermissionError):  # Windows says the second while another deletes it
            continue
        yield _Span(index, piece.start, piece.stop)


def _work(payload: dict[str, Any], own: Path, free: Path, spans: list[_Span], directory: str) -> None:
    """In the child: the spans that a dead child has left, then any pieces that no other has taken."""
    pieces: list[Piece] = payload["dataset"]
    with suppress(OSError):  # relative paths start where the check was called
        os.chdir(directory)
    place: Any = Board(own, PLACE_TOPIC).numbers("q")
    split_counts = _split_counts(own)
    last = None
    for turn, span in enumerate(chain(spans, _free_spans(pieces, free)), 1):
        piece = pieces[span.piece]
        if (own / STOP).exists():
            return
        if last not in (None, piece.shard):  # the indices of ten thousand shards would add up
            vars(last).pop("reader", None)
        place[0] = turn
        place[1] = span.piece
        last = piece.shard
        for row_counts in scan(piece, span.start, span.stop, place[2:]):
            split_counts.send((piece.split, row_counts))


class _Shift:
    """Keeps one child at work: where it dies, the next goes on."""

    def __init__(self, runner: Runner, pieces: Sequence[Piece], free: Path) -> None:
        self._runner = runner
        self._folder = runner.scratch
        self._pieces = pieces
        self._free = free
        self._split_counts = _split_counts(self._folder)
        self._last_seen: dict[int, _Place] = {}
        self._moved_at = time.monotonic()
        self._stalled: set[int] = set()
        self._board_lock = threading.Lock()  # Windows deletes no file that another thread is reading

    def _places(self) -> dict[int, _Place]:
        """By the id of the child. There is at most one."""
        with self._board_lock:
            boards = board_files(self._folder, PLACE_TOPIC)
            return {pid: _Place(*read_numbers(path, "q", len(_Place._fields))) for pid, path in boards.items()}

    def _take_last_place(self) -> tuple[int, _Place]:
        """The id and the place of a child that has ended."""
        last = next(iter(self._places().items()), (0, _Place()))
        with self._board_lock:
            for path in board_files(self._folder, PLACE_TOPIC).values():
                path.unlink()
        return last

    def work(self, budget: int, directory: str) -> str:
        """In a thread, until no piece is left. It gives the reason if it ends sooner."""
        spans: list[_Span] = []
        for _ in range(MOST_CRASHES):
            outcome = self._runner.run(
                _work,
                seconds=math.inf,
                budget_bytes=budget,
                own=self._folder,
                free=self._free,
                spans=spans,
                directory=directory,
            )
            pid, place = self._take_last_place()
            if outcome.status == "ok" or (self._folder / STOP).exists():
                return ""
            cause = f"still busy after {STALL_SECONDS:g} s" if pid in self._stalled else outcome.reason
            if not place.turn:
                return f"its process failed ({cause})"
            spans = self._spans_left(spans, place)
            self._hand_in_crash(place, cause)
        return f"its process died {MOST_CRASHES} times"

    def _spans_left(self, spans: list[_Span], place: _Place) -> list[_Span]:
        """By a child that was given these, and died at this place."""
        broken = spans[place.turn - 1] if place.turn <= len(spans) else self._pieces[place.piece]
        rest = [_Span(place.piece, place.first, place.row)]
        if place.activity == ON_ROW:
            rest.append(_Span(place.piece, place.row + 1, broken.stop))
        return [span for span in rest if span.start < span.stop] + spans[place.turn :]

    def _hand_in_crash(self, place: _Place, cause: str) -> None:
        piece = self._pieces[place.piece]
        row_counts = RowCounts()
        number = piece.offset + place.row
        if place.activity != READING:
            key, path = name_of(piece, place.row)
            example = Example(number, key, path, 0, f"ended the process that decoded it ({cause})")
            row_counts.fault(codes.UNDECODABLE, "", example)
            if key is not None and piece.shard.reader.key_column:
                row_counts.key_hashes.append(key_hash(key))
            row_counts.rows = 1
            row_counts.crashed = {number}
        if place.activity != ON_ROW:
            row_counts.stops.append(f"reading {piece.shard.path} from row {number:,} on ended its process ({cause})")
        self._split_counts.send((piece.split, row_counts))

    def end_if_stalled(self) -> None:
        places = self._places()
        if places != self._last_seen:
            self._last_seen = places
            self._moved_at = time.monotonic()
        for pid, place in places.items():
            if place.activity == ON_ROW and time.monotonic() > self._moved_at + STALL_SECONDS:
                self._stalled.add(pid)
                kill_tree(pid, has_group=False)

    def ask_to_stop(self) -> None:
        (self._folder / STOP).touch()

    def end(self) -> None:
        """Once the sample in hand is finished."""
        self._runner.finish_samples()
        for pid in self._places():
            kill_tree(pid, has_group=False)

    def collect(self, split_counts: CountsBySplit) -> int:
        """Merge what has been handed in, and say how many rows that was."""
        rows = 0
        for split, row_counts in self._split_counts.news(discard=True):
            split_counts[split].merge(row_counts)
            rows += row_counts.rows
        return rows


def name_of(piece: Piece, at: int) -> tuple[str | None, str]:
    """The key and the file of a row, which is read for that but not decoded. The user's own code is not run."""
    with suppress(DsexploreError):
        if not piece.shard.reader.runs_user_code:
            for row in piece.shard.rows(at, at + 1, preview=True):
                return key_of(row), file_of(row, "", piece.shard)
    return None, piece.shard.path


def _new_shifts(pieces: Sequence[Piece], count: int, runners: ExitStack) -> Iterator[_Shift]:
    """The first one's folder holds the pieces that are free."""
    free = None
    for _ in range(count):
        runner = runners.enter_context(Runner({"dataset": pieces}, preload=[__name__]))
        runner.start(seconds=0)  # from here on, its supervisor clears up after a kill
        if free is None:
            free = runner.scratch / FREE
            free.mkdir()
            for index in range(len(pieces)):
                (free / str(index)).touch()
        yield _Shift(runner, pieces, free)


def scan_in_children(
    pieces: Sequence[Piece], count: int, advance: Callable[[int], object], directory: str
) -> tuple[CountsBySplit, str]:
    """The counts by split, and why they are not complete, if so."""
    split_counts: CountsBySplit = defaultdict(RowCounts)
    budget = budget_bytes(None) // count
    shifts: list[_Shift] = []
    working = []
    failure = ""
    with ExitStack() as runners:
        with ThreadPoolExecutor(count, "dsexplore-scan") as pool:
            try:
                for shift in _new_shifts(pieces, count, runners):
                    shifts.append(shift)
                    working.append(pool.submit(shift.work, budget, directory))
                while wait(working, POLL_SECONDS).not_done:
                    advance(sum(shift.collect(split_counts) for shift in shifts))
                    for shift in shifts:
                        shift.end_if_stalled()
            except KeyboardInterrupt:
                stop_after_cell()
                failure = INTERRUPTED
            finally:
                _stop(shifts)
        failures = [failure, *(each.result() for each in working)]
        advance(sum(shift.collect(split_counts) for shift in shifts))
    return dict(split_counts), next(filter(None, failures), "")


def _stop(shifts: list[_Shift]) -> None:
    for shift in shifts:
        shift.ask_to_stop()
    for shift in shifts:
        shift.end()


def scan_on_worker(pieces: bytes, directory: str, _call: str) -> tuple[CountsBySplit, str]:
    """On an executor, whose own workers a crash must not take either. `_call` keeps Dask from reusing a result."""
    return scan_in_children(cloudpickle.loads(pieces), 1, bool, directory)
