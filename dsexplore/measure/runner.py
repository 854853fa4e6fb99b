"""Runs functions in fresh child processes, each stopped at its memory or time budget."""

import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import psutil

from dsexplore.base.units import GIB, format_bytes, format_seconds
from dsexplore.base.usercode import TRIAL_MODULE, Line
from dsexplore.measure import child, gate
from dsexplore.measure.meter import REST_FACTOR, MemoryMeter, Reading
from dsexplore.measure.shipping import ship

Status = Literal["ok", "failed", "timed out", "over budget", "rejected", "interrupted"]
FINISHING_SHARE = 1.1  # of its budget, that a run may take while it finishes the samples in hand
POLL_SECONDS = 0.02  # a run overshoots its budget by what it can allocate in this time
LONGEST_POLL_SECONDS, FILL_RATE = 0.25, 4 * GIB  # the second is about the most that can be filled in a second


@dataclass(frozen=True)
class Outcome:
    """`value` is what the function returned; otherwise `reason` says why not, and `details` may hold a traceback.

    `line` is the user's line that raised, and `note` the last value given to `child.note`.
    """

    status: Status
    value: Any = None
    reason: str = ""
    details: str = ""
    readings: Sequence[Reading] = ()
    line: Line | None = None
    note: Any = None

    @property
    def peak_bytes(self) -> int:
        return max((reading.memory_bytes for reading in self.readings), default=0)


def trial_module() -> Any:
    """In a run: the `code` that it was given, imported."""
    return import_module(TRIAL_MODULE)


def start_method() -> str:
    """How this process starts workers, found without fixing the choice."""
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


class Runner:
    """Use it in a `with`. No process and no scratch file outlives that block, an interrupt, or this process.

    The payload is sent once, and each run gets a fresh copy. `preload` names libraries that every run will import.
    `scratch` is a folder for the caller's files too, which goes even if this process is killed.
    """

    def __init__(self, payload: dict[str, Any], preload: Sequence[str] = ()) -> None:
        self._payload = payload
        self._preload: Sequence[str] = ["dsexplore.measure.shipping", *preload]
        self._portable = not child.has_groups()
        self._forks = sys.platform == "linux" and not self._portable  # macOS's libraries do not survive a fork
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._runs = 0

    def __enter__(self) -> "Runner":
        self.scratch = Path(tempfile.mkdtemp(prefix="dsx-"))  # short, as the paths of sockets in it are limited
        try:
            self.preload(ship(self._payload, self.scratch / "payload"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end_supervisor()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def preload(self, libraries: Sequence[str]) -> None:
        """Name more libraries that every later run will import."""
        self._preload = [*self._preload, *libraries]
        child.publish(self.scratch / "preload", self._preload)

    def finish_samples(self) -> None:
        """Before killing a run that another thread watches: wait for the samples in hand, and let it start no more."""
        with suppress(KeyboardInterrupt):
            gate.close_all(self.scratch / str(self._runs))

    def _end_supervisor(self) -> None:
        if supervisor := self._supervisor:
            child.kill_tree(supervisor.pid, has_group=not self._portable)
            with suppress(OSError):
                supervisor.communicate()
            self._supervisor = None

    def start(self, seconds: float) -> bool:
        """Have the libraries imported, so that no run's time goes on that. False if that takes longer."""
        deadline = time.monotonic() + seconds
        if self._supervisor is None or self._supervisor.poll() is not None:
            self._end_supervisor()
            (self.scratch / "ready").unlink(missing_ok=True)
            with (self.scratch / "log").open("wb") as log:
                self._supervisor = subprocess.Popen(
                    child.command("fork" if self._forks else "spawn", self.scratch),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    bufsize=0,
                    start_new_session=not self._portable,  # out of reach of the kernel's interrupt
                )
        return self._wait_for(self.scratch / "ready", deadline)

    def _wait_for(self, path: Path, deadline: float) -> bool:
        while (
            not path.exists() and time.monotonic() < deadline and self._supervisor and self._supervisor.poll() is None
        ):
            time.sleep(0.002)
        return path.exists()

    def run(
        self, function: Callable[..., Any], *, code: str = "", seconds: float, budget_bytes: int, **arguments: Any
    ) -> Outcome:
        """Call `function(payload, **arguments)` in a new process, which can import `code` as `trial_module()`."""
        deadline = time.monotonic() + seconds
        self._runs += 1
        folder = self.scratch / str(self._runs)
        folder.mkdir()
        (folder / f"{TRIAL_MODULE}.py").write_text(code, encoding="utf-8")
        (folder / "call").write_bytes(cloudpickle.dumps((function, arguments, start_method())))
        if self.start(seconds) and self._supervisor and self._supervisor.stdin:
            self._supervisor.stdin.write(f"{self._runs}\n".encode())
            if self._wait_for(folder / "pid", deadline + 1):
                return self._watch(folder, self._supervisor.pid, deadline, seconds, budget_bytes)
        crashed = self._supervisor is not None and self._supervisor.poll() is not None
        self._end_supervisor()
        if crashed:
            return Outcome("failed", reason=f"the child process did not start: {_last_line(self.scratch / 'log')}")
        return Outcome("timed out", reason="the time ran out while the libraries were imported")

    def _watch(self, folder: Path, supervisor: int, deadline: float, seconds: float, budget_bytes: int) -> Outcome:
        pid: int = pickle.loads((folder / "pid").read_bytes())
        status: Status | None = None
        value = None
        reason = ""
        details = ""
        line = None
        seen = dict[int, psutil.Process]()
        meter = MemoryMeter(pid, forked_from=supervisor if self._forks else None)
        try:
            with meter:
                while status is None:
                    finished, exited = (folder / "result").exists(), (folder / "exit").exists()
                    began = time.thread_time()
                    room = budget_bytes if exited else _room(meter, budget_bytes)
                    with suppress(psutil.Error):
                        seen.update({new: psutil.Process(new) for new in meter.children if new not in seen})
                    if room < 0:
                        status, reason = "over budget", f"stopped at the budget of {format_bytes(budget_bytes)}"
                    elif finished:
                        value, failure = pickle.loads((folder / "result").read_bytes())
                        status = "failed" if failure else "ok"
                        (reason, details, line) = failure or ("", "", None)
                    elif exited:
                        status, reason = "failed", _death(pickle.loads((folder / "exit").read_bytes()), folder / "log")
                    elif time.monotonic() > deadline:
                        status, reason = "timed out", f"hung, or too slow: stopped after {format_seconds(seconds)}"
                    else:
                        # Watching many workers would slow them, so far from the budget it is done less often.
                        rest = min(REST_FACTOR * (time.thread_time() - began), room / FILL_RATE, LONGEST_POLL_SECONDS)
                        time.sleep(max(POLL_SECONDS, rest))
        except KeyboardInterrupt:
            status = "interrupted"
            reason = "interrupted"
        finally:
            readings = meter.readings()
            with suppress(KeyboardInterrupt):  # a second interrupt ends it at once
                gate.close_all(folder, may_wait=lambda: _room(meter, int(FINISHING_SHARE * budget_bytes)) >= 0)
            child.kill_tree(pid, has_group=self._forks)
            for orphan in seen.values():  # the workers of a run that crashed, where no group holds them
                if orphan.is_running():
                    child.kill_tree(orphan.pid, has_group=False)
            self._wait_for(folder / "exit", time.monotonic() + 1)
            _remove_shared_files([pid, *seen])
            note = pickle.loads((folder / "note").read_bytes()) if (folder / "note").exists() else None
            shutil.rmtree(folder, ignore_errors=True)
        return Outcome(status, value, reason, details, readings, line, note)


def _room(meter: MemoryMeter, budget_bytes: int) -> int:
    """What is left of the budget now."""
    if not meter.sample():
        return budget_bytes
    if meter.readings(last=1)[0].memory_bytes > budget_bytes:
        meter.correct()  # no run is stopped on an estimate
        meter.sample()
    return budget_bytes - meter.readings(last=1)[0].memory_bytes


def _remove_shared_files(pids: list[int]) -> None:
    """A killed process cannot remove the batches that torch's file_system strategy named after it."""
    for pid in pids:
        for path in Path("/dev/shm").glob(f"torch_{pid}_*"):
            path.unlink(missing_ok=True)


def _death(status: int, log: Path) -> str:
    names = {number.value: number.name for number in signal.Signals}
    cause = f"killed by {names.get(-status, f'signal {-status}')}" if status < 0 else f"exited with status {status}"
    return f"{cause}: {_last_line(log)}".rstrip(": ")


def _last_line(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1][:300] if lines else ""
