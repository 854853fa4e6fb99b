"""Watches this process's memory from another process, as a thread is blind while C code holds the interpreter."""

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
from dsexplore.measure.meter import MemoryMeter, Reading

COLUMNS = ["seconds", "main_bytes", "worker_bytes", "shared_bytes", "mapped_bytes"]
POLL_SECONDS = 0.01  # memory overshoots a limit by what can be allocated in this time
REST_FACTOR = 5  # with many workers a sample takes long, and the watch then rests this many times as long
SPANS = 2000  # a long run keeps only the peak of each span, and a span is this part of the time so far
ALARM_SECONDS = 2.0  # before the alarm is raised again, which leaves a stopped block time to clean up
READY = b"r"
OVER = b"!"


class Watcher:
    """Writes readings into `folder` until `close`, and calls `on_over` from a thread when they pass the limit."""

    def __init__(self, folder: Path, limit_bytes: int | None, on_over: Callable[[], None]) -> None:
        self._path = folder / "readings"
        self._process = subprocess.Popen(
            child.command(os.getpid(), self._path, limit_bytes or 0, module=__name__),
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

    def readings(self) -> np.ndarray:
        """A row of `COLUMNS` for each reading so far, on the clock of `time.perf_counter`."""
        values = np.fromfile(self._path)
        return values[: len(values) - len(values) % len(COLUMNS)].reshape(-1, len(COLUMNS))

    def memory_bytes(self) -> int:
        """The latest reading."""
        size = 8 * len(COLUMNS)
        last = np.fromfile(self._path, count=len(COLUMNS), offset=(self._path.stat().st_size // size - 1) * size)
        return int(last[1:4].sum())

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


def main() -> None:
    """The watching process. It ends when asked to, or with its parent."""
    pid = int(sys.argv[2])
    path = Path(sys.argv[3])
    limit_bytes = int(sys.argv[4])
    asked = threading.Event()
    known = set[int]()

    def listen() -> None:
        os.read(0, 1)
        asked.set()

    threading.Thread(target=listen, daemon=True).start()
    peak = None
    written = None
    alarmed = -ALARM_SECONDS
    with MemoryMeter(pid) as meter, path.open("wb", buffering=0) as file:
        while True:
            is_last = asked.is_set()
            began = time.thread_time()
            if (reading := _read(meter, limit_bytes, known)) is None:
                shutil.rmtree(path.parent, ignore_errors=True)
                break
            is_over = 0 < limit_bytes < reading.memory_bytes and reading.seconds - alarmed > ALARM_SECONDS
            peak = reading if peak is None or reading.memory_bytes >= peak.memory_bytes else peak
            if written is None or is_last or is_over or reading.seconds - written >= reading.seconds / SPANS:
                sizes = [getattr(peak, name) for name in COLUMNS[1:]]
                file.write(np.array([meter.started + peak.seconds, *sizes], float).tobytes())
                if written is None:
                    os.write(1, READY)
                peak = None
                written = reading.seconds
            if is_last:
                break
            if is_over:
                alarmed = reading.seconds
                os.write(1, OVER)
            asked.wait(max(POLL_SECONDS, REST_FACTOR * (time.thread_time() - began)))
    os._exit(0)
