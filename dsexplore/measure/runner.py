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
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import psutil

from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.units import GIB, format_bytes, format_seconds
from dsexplore.base.usercode import TRIAL_MODULE, Line
from dsexplore.measure import child, gate
from dsexplore.measure.meter import REST_FACTOR, MemoryMeter, Reading
from dsexplore.measure.shipping import ship

Status = Literal["ok", "failed", "timed out", "over budget", "rejected", "interrupted"]
FINISHING_SHARE = 1.1  # of its budget, that a run may take while it finishes the samples in hand
POLL_SECONDS = 0.02  # a run overshoots its budget by what it can allocate in this time
LONGEST_POLL_SECONDS = 0.25
FILL_RATE = 4 * GIB  # about the most that can be filled in a second
SHORTEST_POLL_SECONDS = 0.001
LATENESS_SHARE = 0.01  # of a wait so far, by which its end may be noticed late


@dataclass(frozen=True)
class Outcome:
    """`value` is what the function returned; otherwise `reason` says why not, and `details` may hold a traceback.

    `line` is the user's line that raised, and `note` the last value given to `child.note`.
    `exit_status` is that of a run which died or exited by itself, and below 0 for a signal.
    """

    status: Status
    value: Any = None
    reason: str = ""
    details: str = ""
    readings: Sequence[Reading] = ()
    line: Line | None = None
    note: Any = None
    exit_status: int | None = None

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
        self._preload = ["dsexplore.measure.shipping", *preload]
        self._portable = not child.has_groups()
        self._forks = sys.platform == "linux" and not self._portable  # macOS's libraries do not survive a fork
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._is_ready = False
        self._runs = 0

    def __enter__(self) -> "Runner":
        self.scratch = Path(tempfile.mkdtemp(prefix="dsx-"))  # short, as the paths of sockets in it are limited
        self._preloads = child.preloads(self.scratch)
        self._readiness = child.readiness(self.scratch)
        try:
            self.preload([*self._preload, *ship(self._payload, self.scratch / "payload")])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end_supervisor()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def preload(self, libraries: Sequence[str]) -> None:
        """Name more libraries that every later run will import."""
        self._preloads.send(list(libraries))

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
        if not self._has_supervisor():
            self._end_supervisor()
            self._readiness = self._readiness.from_now()
            self._is_ready = False
            with (self.scratch / "log").open("wb") as log:
                self._supervisor = subprocess.Popen(
                    child.command("fork" if self._forks else "spawn", self.scratch),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    bufsize=0,
                    start_new_session=not self._portable,  # out of reach of the kernel's interrupt
                )
        return self._wait_until(self._has_heard_ready, deadline)

    def _has_supervisor(self) -> bool:
        return self._supervisor is not None and self._supervisor.poll() is None

    def _has_heard_ready(self) -> bool:
        self._is_ready = self._is_ready or bool(list(self._readiness.news()))
        return self._is_ready

    def _wait_until(self, has_happened: Callable[[], bool], deadline: float) -> bool:
        began = time.monotonic()
        while not has_happened() and (now := time.monotonic()) < deadline and self._has_supervisor():
            time.sleep(max(SHORTEST_POLL_SECONDS, min(POLL_SECONDS, LATENESS_SHARE * (now - began))))
        return has_happened()

    def run(
        self, function: Callable[..., object], *, code: str = "", seconds: float, budget_bytes: int, **arguments: object
    ) -> Outcome:
        """Call `function(payload, **arguments)` in a new process, which can import `code` as `trial_module()`."""
        deadline = time.monotonic() + seconds
        self._runs += 1
        folder = self.scratch / str(self._runs)
        (folder / child.EVENTS_FOLDER).mkdir(parents=True)
        (folder / f"{TRIAL_MODULE}.py").write_text(code, encoding="utf-8")
        (folder / "call").write_bytes(cloudpickle.dumps((function, arguments, start_method())))
        if self.start(seconds) and self._supervisor and self._supervisor.stdin:
            self._supervisor.stdin.write(f"{self._runs}\n".encode())
            run = _Run(folder, deadline, seconds, budget_bytes)
            if self._wait_until(run.has_started, deadline + 1):
                return self._watch(run, self._supervisor.pid)
        crashed = self._supervisor is not None and self._supervisor.poll() is not None
        self._end_supervisor()
        if crashed:
            return Outcome("failed", reason=f"the child process did not start: {_last_line(self.scratch / 'log')}")
        return Outcome("timed out", reason="the time ran out while the libraries were imported")

    def _watch(self, run: "_Run", supervisor: int) -> Outcome:
        meter = MemoryMeter(run.pid, forked_from=supervisor if self._forks else None)
        try:
            with meter:
                outcome = run.watch(meter)
        except KeyboardInterrupt:
            stop_after_cell()
            outcome = Outcome("interrupted", reason="interrupted")
        finally:
            readings = meter.readings()
            run.kill(meter, has_group=self._forks)
            self._wait_until(run.has_exited, time.monotonic() + 1)
            _remove_shared_files([run.pid, *run.workers])
            note = child.last_note(run.folder)
            shutil.rmtree(run.folder, ignore_errors=True)
        return replace(outcome, readings=readings, note=note)


class _Run:
    """The parent's side of one run."""

    def __init__(self, folder: Path, deadline: float, seconds: float, budget_bytes: int) -> None:
        self.folder = folder
        self.pid = 0
        self.workers: dict[int, psutil.Process] = {}  # all that it was ever seen to have
        self._deadline = deadline
        self._seconds = seconds
        self._budget_bytes = budget_bytes
        self._events = child.events(folder)
        self._result: child.Returned | child.Raised | None = None
        self._exit_status: int | None = None

    def _listen(self) -> None:
        for event in self._events.news():
            if isinstance(event, child.Started):
                self.pid = event.pid
            elif isinstance(event, child.Exited):
                self._exit_status = event.status
            else:
                self._result = event

    def has_started(self) -> bool:
        self._listen()
        return bool(self.pid)

    def has_exited(self) -> bool:
        self._listen()
        return self._exit_status is not None

    def watch(self, meter: MemoryMeter) -> Outcome:
        """Until it ends, or has to be ended."""
        while True:
            has_exited = self.has_exited()
            began = time.thread_time()
            room = self._budget_bytes if has_exited else _room(meter, self._budget_bytes)
            with suppress(psutil.Error):
                self.workers.update({new: psutil.Process(new) for new in meter.children if new not in self.workers})
            if outcome := self._ending(room):
                return outcome
            # Watching many workers would slow them, so far from the budget it is done less often.
            rest = min(REST_FACTOR * (time.thread_time() - began), room / FILL_RATE, LONGEST_POLL_SECONDS)
            time.sleep(max(POLL_SECONDS, rest))

    def _ending(self, room: int) -> Outcome | None:
        if room < 0:
            return Outcome("over budget", reason=f"stopped at the budget of {format_bytes(self._budget_bytes)}")
        if isinstance(result := self._result, child.Returned):
            return Outcome("ok", pickle.loads(result.pickled))
        if isinstance(result, child.Raised):
            return Outcome("failed", reason=result.reason, details=result.traceback, line=result.line)
        if self._exit_status is not None:
            reason = f"{describe_exit(self._exit_status)}: {_last_line(self.folder / 'log')}".rstrip(": ")
            return Outcome("failed", reason=reason, exit_status=self._exit_status)
        if time.monotonic() > self._deadline:
            return Outcome("timed out", reason=f"hung, or too slow: stopped after {format_seconds(self._seconds)}")
        return None

    def kill(self, meter: MemoryMeter, has_group: bool) -> None:
        """With all its workers, once they have finished the samples in hand."""
        most_bytes = int(FINISHING_SHARE * self._budget_bytes)
        with suppress(KeyboardInterrupt):  # a second interrupt ends it at once
            gate.close_all(self.folder, may_wait=lambda: _room(meter, most_bytes) >= 0)
        child.kill_tree(self.pid, has_group)
        for orphan in self.workers.values():  # of a run that crashed, where no group holds them
            if orphan.is_running():
                child.kill_tree(orphan.pid, has_group=False)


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


def describe_exit(status: int) -> str:
    """Such as "killed by SIGSEGV" or "exited with status 3"."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')}"


def exit_words(status: int) -> str:
    """The same, to follow a subject: "was killed by SIGSEGV" or "exited with status 3"."""
    return describe_exit(status) if status >= 0 else f"was {describe_exit(status)}"


def is_signal(status: int, name: str) -> bool:
    """By name, as Windows has few signals."""
    return -status == getattr(signal, name, None)


def _last_line(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1][:300] if lines else ""
