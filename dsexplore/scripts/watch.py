"""Gathers what a job's processes tell, and makes a record of it at any moment. Its size does not grow with time."""

import math
import platform
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import cast

from dsexplore.base import codes
from dsexplore.loader.profiling.cores import Usage
from dsexplore.measure.allowance import available_bytes
from dsexplore.measure.meter import REST_FACTOR
from dsexplore.measure.system import best_probe
from dsexplore.report.findings import Finding
from dsexplore.scripts.command import Command
from dsexplore.scripts.feed import Feed
from dsexplore.scripts.inside.hook import note_failure
from dsexplore.scripts.inside.messages import (
    Began,
    Described,
    Figure,
    Key,
    Message,
    Started,
    Studied,
    Used,
    channel,
    write_stop,
)
from dsexplore.scripts.job import UNSEEN_FIX, escape_under, own_failure
from dsexplore.scripts.memory import JobMemory
from dsexplore.scripts.run import Ending, ScriptRun, about
from dsexplore.scripts.tables import table

KEPT_EPOCHS = 50  # of a loader: so many of its first, and so many of its last
EXACT_EPOCHS = 5  # whose workers get an exact reading at once, so that a short run has some
SUMMED = range(Figure.LAST_TIME)
STOP_BATCHES = 2  # by which ranks that keep in step can be apart
STOP_SECONDS = 0.05  # in which every rank has been told where to stop
Row = dict[str, object]


@dataclass
class _Loader:
    """A name on a rank. Processes that follow each other there, as after a restart, add up."""

    described: Described | None = None  # a worker's message may be read before it
    ended: list[float] = field(default_factory=lambda: [0.0] * len(Figure))  # the figures of those that have ended
    first_epochs: list[Started] = field(default_factory=list)
    last_epochs: deque[Started] = field(default_factory=lambda: deque(maxlen=KEPT_EPOCHS))
    studied: Studied | None = None
    usage: Usage | None = None
    findings: dict[str, Finding] = field(default_factory=dict)  # the latest of each code

    @property
    def epochs(self) -> list[Started]:
        return [*self.first_epochs, *self.last_epochs]


def _added(figures: list[float], more: tuple[float, ...]) -> list[float]:
    return [figures[at] + more[at] if at in SUMMED else max(figures[at], more[at]) for at in Figure]


class Watch:
    """Call `look` now and then, and `close` at the end."""

    def __init__(self, folder: Path, command: Command, pid: int) -> None:
        self._folder = folder
        self._command = command
        self._pid = pid
        self._escape = ""
        self._channel = channel(folder)
        self._started = time.time()
        self._memory = JobMemory()
        self._memory.member(pid)
        self._loaders = defaultdict[tuple[str, int], _Loader](_Loader)
        self._feeds: dict[Key, Feed] = {}
        self._room_bytes = 0

    @property
    def seconds(self) -> float:
        return time.time() - self._started

    @property
    def ranks(self) -> set[int]:
        """The ids of the live processes whose training loop has iterated a loader."""
        return {key.pid for key, feed in self._feeds.items() if not feed.described.is_in_thread}

    def look(self) -> None:
        """A failure of ours must not leave a job without its signals and its status."""
        try:
            self._look()
        except Exception as error:
            note_failure(self._folder, error)

    def _look(self) -> None:
        self._listen()
        if not self._feeds and not self._escape:  # the search is too dear to go on beside a training loop
            self._escape = escape_under(self._pid)
        sampled = self._memory.sample(self.seconds)
        for key, feed in self._feeds.items():
            feed.read()
            if held := sampled[key.pid]:
                feed.note(held, self._memory.members[key.pid].workers.get(key.name, []))
        if ended := [pid for pid, held in sampled.items() if held is None]:
            self._end(ended)
        else:
            self._room_bytes = available_bytes()

    def close(self) -> None:
        self._listen()
        self._end(list(self._memory.members))

    def ask_to_stop(self) -> float:
        """Have all ranks exit at the same batch, or the others' exchange would fail. Gives how long that may take."""
        furthest = defaultdict[str, float](float)
        paces = {}
        for key, feed in self._feeds.items():
            feed.read()
            paces[key] = feed.figures[Figure.INTERVAL_SECONDS] / max(1, feed.figures[Figure.INTERVALS])
            margin = STOP_BATCHES + (STOP_SECONDS / paces[key] if paces[key] else 0)
            furthest[key.name] = max(furthest[key.name], feed.figures[Figure.BATCHES] + margin)
        for key, feed in self._feeds.items():
            if not feed.figures[Figure.STOP_AT]:
                write_stop(feed.board, int(furthest[key.name]))
        return (STOP_BATCHES + 1) * max(paces.values(), default=0)

    def _listen(self) -> None:
        for message in self._channel.news(discard=True):
            self._hear(message)

    def _hear(self, message: Message) -> None:
        if isinstance(message, Began):
            self._memory.member(message.pid)
            return
        key = message.key
        loader = self._loaders[key.name, key.rank]
        feed = self._feeds.get(key)
        if isinstance(message, Described):
            loader.described = message
            self._feeds[key] = Feed(message, self._folder)
            self._memory.member(key.pid).rank = key.rank
        elif isinstance(message, Started):
            (loader.first_epochs if len(loader.first_epochs) < KEPT_EPOCHS else loader.last_epochs).append(message)
            if feed:
                self._meet_workers(feed, message)
        elif isinstance(message, Used):
            loader.usage = message.usage
            if feed:
                feed.used = message
        elif isinstance(message, Studied):
            if loader.studied is None or message.looks >= loader.studied.looks:
                loader.studied = message
        else:
            loader.findings[message.finding.code] = message.finding

    def _meet_workers(self, feed: Feed, started: Started) -> None:
        """Only exact readings show what workers have copied of their parent."""
        key = started.key
        meter = self._memory.meters[key.pid]
        self._memory.members[key.pid].workers[key.name] = started.workers
        if feed.described.hoard:
            meter.rest_factor = REST_FACTOR
        if started.workers and started.epoch < EXACT_EPOCHS:
            meter.correct()

    def _end(self, pids: list[int]) -> None:
        self._listen()  # to their last words
        ended = [key for key in self._feeds if key.pid in pids]
        for key in ended:
            self._feeds[key].read()
        for key in ended:
            loader = self._loaders[key.name, key.rank]
            loader.findings.update({finding.code: finding for finding in self._judged(key)})
            loader.ended = _added(loader.ended, self._feeds[key].figures)
        for key in ended:
            with suppress(OSError):
                self._feeds.pop(key).board.unlink()
        for pid in pids:
            self._memory.remove(pid)

    def _judged(self, key: Key) -> Iterator[Finding]:
        batches = {each: feed.figures[Figure.BATCHES] for each, feed in self._feeds.items() if each.pid == key.pid}
        starts = [epoch.seconds for epoch in self._loaders[key.name, key.rank].epochs if epoch.key == key]
        return self._feeds[key].findings(starts, self._room_bytes, leads=key == max(batches, key=batches.__getitem__))

    def record(self, ending: Ending, exit_status: int | None = None) -> ScriptRun:
        figures = {place: loader.ended for place, loader in self._loaders.items() if loader.described}
        for key, feed in self._feeds.items():
            figures[key.name, key.rank] = _added(figures[key.name, key.rank], feed.figures)
        figures = dict(sorted(figures.items(), key=lambda item: item[0][1]))
        rows = {
            "loaders": (self._loader_row(self._loaders[place], each) for place, each in figures.items()),
            "ranks": self._rank_rows(figures),
            "epochs": self._epoch_rows(),
            "steps": self._step_rows(),
            "memory": self._memory.rows(),
            "worker_memory": self._memory.worker_rows(),
        }
        node = platform.node()
        tables = {name: table(name, ({**row, "node": node} for row in each)) for name, each in rows.items()}
        hidden = self._command.without_secrets
        notes = tuple(
            replace(note, message=hidden(note.message)) if note.code == codes.LOADER_ERROR else note
            for note in self._notes(figures)
        )
        shown = self._command.shown
        return ScriptRun(shown, self.seconds, ending, exit_status, **tables, notes=notes, escape=self._escape)

    def _loader_row(self, loader: _Loader, figures: list[float]) -> Row:
        described = loader.described
        assert described
        intervals = figures[Figure.INTERVALS] or math.nan
        batch_seconds = figures[Figure.INTERVAL_SECONDS] / intervals
        workers = cast(int, described.settings["num_workers"])
        workers_lost = loader.usage.lost_by_workers(workers) if loader.usage else 0.0
        variance = figures[Figure.INTERVAL_SQUARES] / intervals - batch_seconds**2
        return {
            "name": described.key.name,
            "rank": described.key.rank,
            "batches": figures[Figure.BATCHES],
            "wait_share": figures[Figure.WAIT_SECONDS] / (figures[Figure.INTERVAL_SECONDS] or math.nan),
            "wait_seconds": figures[Figure.RANK_WAIT_SECONDS],
            "batch_seconds": batch_seconds,
            "batch_seconds_spread": math.sqrt(abs(variance)),
            "delay_seconds": figures[Figure.DELAY_SECONDS] / intervals + workers_lost,
            "start_seconds": mean([epoch.seconds for epoch in loader.epochs] or [math.nan]),
            "epochs": figures[Figure.EPOCHS],
            "last_seconds": figures[Figure.LAST_TIME] - self._started if figures[Figure.BATCHES] else 0.0,
            **described.settings,
            "dataset": described.dataset,
            "built_by": described.site.library,
            "file": described.site.file,
            "line": described.site.line,
        }

    def _rank_rows(self, figures: dict[tuple[str, int], list[float]]) -> Iterator[Row]:
        ranks = defaultdict[int, list[float]](lambda: [0.0] * len(Figure))
        for (_, rank), each in figures.items():
            ranks[rank] = _added(ranks[rank], tuple(each))
        for rank, total in ranks.items():
            seconds = total[Figure.RANK_SECONDS] if total[Figure.INTERVALS] else math.nan
            yield {
                "rank": rank,
                "batches": total[Figure.BATCHES],
                "wait_share": total[Figure.RANK_WAIT_SECONDS] / seconds,
                "peak_bytes": self._memory.peaks.get(rank, 0),
                "last_bytes": self._memory.lasts.get(rank, 0),
            }

    def _epoch_rows(self) -> Iterator[Row]:
        for (name, rank), loader in self._loaders.items():
            for epoch in loader.epochs:
                yield {"loader": name, "rank": rank, "epoch": epoch.epoch, "start_seconds": epoch.seconds}

    def _step_rows(self) -> Iterator[Row]:
        for (name, rank), loader in self._loaders.items():
            for step in loader.studied.steps if loader.studied else ():
                yield {"loader": name, "rank": rank, **step}

    def _notes(self, figures: dict[tuple[str, int], list[float]]) -> Iterator[Finding]:
        if failure := own_failure(self._folder):
            message = f"A process was not followed, or not to its end ({failure})."
            fix = "The script went on as usual. dsexplore needs Python 3.10 or later there, with NumPy."
            yield Finding.of(codes.NOT_CHECKED, message, fix)
        elif not figures:
            yield Finding.of(codes.NOT_CHECKED, "No process was seen to iterate a torch DataLoader.", UNSEEN_FIX)
        for key in self._feeds:
            yield from (about(finding, key.name, key.rank) for finding in self._judged(key))
        for name, rank in figures:
            loader = self._loaders[name, rank]
            yield from (about(finding, name, rank) for finding in loader.findings.values())
            if loader.described and loader.described.is_in_thread:
                message = "A thread in the background iterates it, so how long training waits for it is not known."
                fix = "To measure that, iterate the loader in the training loop itself."
                yield about(Finding.of(codes.NOT_CHECKED, message, fix, severity="warning"), name, rank)
        if not best_probe().sees_shared and any(each.workers for each in self._all_epochs()):
            message = "This system does not show the batches that wait in shared memory, so they are not counted."
            yield Finding.of(codes.SHARED_NOT_COUNTED, message, "Allow for prefetch_factor batches for each worker.")

    def _all_epochs(self) -> Iterator[Started]:
        return (epoch for loader in self._loaders.values() for epoch in loader.epochs)
