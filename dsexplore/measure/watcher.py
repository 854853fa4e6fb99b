"""Watches this process's memory from another process, as a thread is blind while C code holds the interpreter.

The readings come by a channel. The watcher's output is only a bell, which wakes a thread here without any polling.
"""

import array
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dsexplore.base.errors import DsexploreError
from dsexplore.measure import child
from dsexplore.measure.channel import Channel
from dsexplore.measure.meter import MemoryMeter, Reading

COLUMNS = ["seconds", "main_bytes", "worker_bytes", "shared_bytes", "mapped_bytes"]
POLL_SECONDS = 0.01  # memory overshoots a limit by what can be allocated in this time
REST_FACTOR = 5  # with many workers a sample takes long, and the watch then rests this many times as long
SPANS = 2000  # a long run keeps only the peak of each span, and a span is this part of the time so far
ALARM_SECONDS = 2.0  # before the alarm is raised again, which leaves a stopped block time to clean up
READY = b"r"
OVER = b"!"
Row = tuple[float, int, int, int, int]  # of `COLUMNS`, on the clock of `time.perf_counter`


def readings_channel(folder: Path) -> Channel[Row]:
    return Channel(folder, "readings")


class Readings:
    """One listener's table of the readings. Each look reads only what is new."""

    def __init__(self, folder: Path) -> None:
        self._channel = readings_channel(folder)
        self._values = array.array("d")

    def table(self) -> np.ndarray:
        """A row of `COLUMNS` for each reading so far."""
        for row in self._channel.news():
            self._values.extend(row)
        return np.array(self._values).reshape(-1, len(COLUMNS))


class Watcher:
    """Writes readings into `folder` until `close`, and calls `on_over` from a thread when they pass the limit."""

    def __init__(self, folder: Path, limit_bytes: int | None, on_over: Callable[[], None]) -> None:
        self._channel = readings_channel(folder)
        self._memory_bytes = 0
        self._process = subprocess.Popen(
            child.command(os.getpid(), folder, limit_bytes or 0, module=__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=os.name == "posix",  # out of reach of the kernel's interrupt
        )
        self._listener = threading.Thread(target=self._listen, args=(on_over,), name="dsexplore-watch", daemon=True)
        try:
            if self._hear() != READY:
                raise DsexploreError("The process that watches memory did not start. See its error above.")
        except BaseException:
            self._process.kill()
            self._process.communicate()
            raise
        self._listener.start()

    def _hear(self) -> bytes:
        assert self._process.stdout
        return os.read(self._process.stdout.fileno(), 1)

    def _listen(self, on_over: Callable[[], None]) -> None:
        while self._hear():
            on_over()

    def memory_bytes(self) -> int:
        """The latest reading."""
        for _, main_bytes, worker_bytes, shared_bytes, _ in self._channel.news():
            self._memory_bytes = main_bytes + worker_bytes + shared_bytes
        return self._memory_bytes

    def close(self) -> None:
        """Take a last reading, and end the watch."""
        assert self._process.stdin and self._process.stdout
        with self._process.stdout:
            # A byte and not just the end of the pipe, which forked workers hold open too.
            if self._process.poll() is None:
                self._process.stdin.write(b"\n")
            self._process.stdin.close()
            self._process.wait()
            self._listener.join()


def _read(meter: MemoryMeter, limit_bytes: int, known: set[int]) -> Reading | None:
    if not meter.sample():
        return None
    # Neither a new worker nor an alarm rests on an estimate of the pages that workers share.
    if meter.children and (set(meter.children) - known or 0 < limit_bytes < meter.readings(1)[0].memory_bytes):
        known.clear()
        known.update(meter.children)
        meter.correct()
        meter.sample()
    reading = meter.readings(1)[0]
    meter.forget()
    return reading


class _Thinning:
    """Sends the peak of each span."""

    def __init__(self, channel: Channel[Row], started: float) -> None:
        self._channel = channel
        self._started = started
        self._peak: Reading | None = None
        self._sent_at: float | None = None

    def add(self, reading: Reading, is_urgent: bool) -> None:
        peak = self._peak
        if peak is None or reading.memory_bytes >= peak.memory_bytes:
            peak = reading
        self._peak = peak
        if self._sent_at is None or is_urgent or reading.seconds - self._sent_at >= reading.seconds / SPANS:
            at = self._started + peak.seconds
            self._channel.send((at, peak.main_bytes, peak.worker_bytes, peak.shared_bytes, peak.mapped_bytes))
            self._peak = None
            self._sent_at = reading.seconds


def _watch(meter: MemoryMeter, channel: Channel[Row], limit_bytes: int, asked: threading.Event) -> None:
    """Until it is asked to end, or the process has ended."""
    thinning = _Thinning(channel, meter.started)
    known = set[int]()
    alarmed = -ALARM_SECONDS
    is_first = True
    while True:
        is_last = asked.is_set()
        began = time.thread_time()
        if (reading := _read(meter, limit_bytes, known)) is None:
            return
        is_over = 0 < limit_bytes < reading.memory_bytes and reading.seconds - alarmed > ALARM_SECONDS
        thinning.add(reading, is_urgent=is_last or is_over)
        if is_first:
            os.write(1, READY)
            is_first = False
        if is_last:
            return
        if is_over:
            alarmed = reading.seconds
            os.write(1, OVER)
        asked.wait(max(POLL_SECONDS, REST_FACTOR * (time.thread_time() - began)))


def main() -> None:
    """The watching process. It ends when asked to, or with its parent, whose folder it then removes."""
    pid = int(sys.argv[2])
    folder = Path(sys.argv[3])
    limit_bytes = int(sys.argv[4])
    asked = threading.Event()

    def listen() -> None:
        os.read(0, 1)
        asked.set()

    threading.Thread(target=listen, daemon=True).start()
    with MemoryMeter(pid) as meter:
        try:
            _watch(meter, readings_channel(folder), limit_bytes, asked)
        except OSError:
            if meter.sample():  # or else the parent has taken the channel with it
                raise
        if not meter.sample():
            shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
