"""The child's side of the runner: a supervisor, which starts each run and ends it when the parent goes.

The two sides talk through the supervisor's standard input, a line a run, and through channels in a scratch folder.
The supervisor runs none of the user's code, so nothing can keep it from noticing that its input has closed.
"""

import functools
import json
import multiprocessing
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import psutil

from dsexplore.base.errors import one_line
from dsexplore.base.usercode import Line, raised_at
from dsexplore.measure import gate
from dsexplore.measure.channel import Board, Channel, last_posts
from dsexplore.measure.gate import FOLDER_VARIABLE

POLL_SECONDS = 0.01  # while a run lasts
IDLE_POLL_SECONDS = 0.2
DYING_POLL_SECONDS = 0.001
DYING_SECONDS = 5  # a process that a disk or a driver holds up may take longer, and is then left to it
BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {module} import main; main()"
EVENTS_FOLDER = "events"  # in a run's folder, which the run may fill with temporary files
LONGEST_TMPDIR_BYTES = 75  # a socket's path has at most 107, of which multiprocessing takes 32
TORCH_SOCKET_BYTES = 3  # that torch's file_system strategy takes beyond those
_KEPT: list[object] = []  # until the run is killed, as freeing a loader would wait for its workers


class Started(NamedTuple):
    pid: int


class Returned(NamedTuple):
    pickled: bytes  # so that a value which does not load in the parent hides no other event


class Raised(NamedTuple):
    reason: str
    traceback: str
    line: Line | None


class Exited(NamedTuple):
    status: int  # below 0 for a signal


Event = Started | Returned | Raised | Exited


def events(folder: Path) -> Channel[Event]:
    """What becomes of the run in this folder."""
    return Channel(folder / EVENTS_FOLDER, "event")


def preloads(scratch: Path) -> Channel[list[str]]:
    """To the supervisor: libraries that it is to import."""
    return Channel(scratch, "preload")


def readiness(scratch: Path) -> Channel[bool]:
    """From the supervisor: that it has imported them."""
    return Channel(scratch, "ready")


def command(*arguments: object, module: str = __name__) -> list[str]:
    """The command line of a child that calls a module's `main`, and imports what this process would."""
    paths = [os.path.abspath(path) for path in sys.path] + [str(Path(__file__).parents[2])]
    return [sys.executable, "-c", BOOT.format(module=module), json.dumps(paths), *map(str, arguments)]


def has_groups() -> bool:
    """Whether processes have groups here. DSEXPLORE_PORTABLE=1 does without them, as Windows has to."""
    return os.name == "posix" and not os.environ.get("DSEXPLORE_PORTABLE")


def kill_tree(pid: int, has_group: bool) -> None:
    """End a process and all below it, and wait until they are gone. A group also reaches those left as orphans."""
    victims = []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        victims = [root, *root.children(recursive=True)]
    if has_group:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for victim in victims:
        with suppress(psutil.Error):
            victim.kill()
    for victim in victims:
        _wait_until_dead(victim)


def _wait_until_dead(process: psutil.Process) -> None:
    deadline = time.monotonic() + DYING_SECONDS
    with suppress(psutil.Error):
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(DYING_POLL_SECONDS)


@functools.cache
def _note_board(pid: int) -> Board:
    """By the process's id, as a forked worker must not use its parent's."""
    return Board(Path(os.environ[FOLDER_VARIABLE]), "note")


def note(value: object) -> None:
    """In a run or its workers: say how far it has come. The last note reaches the parent, however the run ends."""
    _note_board(os.getpid()).post((time.monotonic(), value))


def last_note(folder: Path) -> object:
    """Of all processes of the run in this folder. None without any."""
    _, value = max(last_posts(folder, "note").values(), key=lambda post: post[0], default=(0, None))
    return value


def main() -> None:
    role = sys.argv[2]
    folder = Path(sys.argv[3])
    if role == "run":
        _run(folder)
    else:
        _supervise(folder, forks=role == "fork")


def _supervise(scratch: Path, forks: bool) -> None:
    parent = os.getppid()
    requests = queue.SimpleQueue[bytes]()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    libraries = preloads(scratch)
    if forks:
        _preload(libraries)
    readiness(scratch).send(True)
    process: _Fork | subprocess.Popen[bytes] | None = None
    folder = scratch
    while os.getppid() == parent:  # a fork of the parent may hold the pipe open after the parent has died
        with suppress(queue.Empty):
            if not (line := requests.get(timeout=POLL_SECONDS if process else IDLE_POLL_SECONDS)):
                break
            folder = scratch / line.decode().strip()
            if forks:
                _preload(libraries)
                process = _Fork(folder)
            else:
                process = subprocess.Popen(command("run", folder), stdin=subprocess.DEVNULL)
            events(folder).send(Started(process.pid))
        if process and (status := process.poll()) is not None:
            events(folder).send(Exited(status))
            process = None
    if process:
        gate.close_all(folder)
        kill_tree(process.pid, has_group=forks)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _listen(requests: "queue.SimpleQueue[bytes]") -> None:
    while line := os.read(0, 4096):
        requests.put(line)
    requests.put(b"")


def _preload(libraries: Channel[list[str]]) -> None:
    for names in libraries.news():
        for name in names:
            with suppress(Exception):  # the run will meet the same error, and report it
                import_module(name)


class _Fork:
    """A run that starts in a few milliseconds, with the libraries already imported."""

    def __init__(self, folder: Path) -> None:
        self.pid = os.fork()
        if not self.pid:
            os.setpgid(0, 0)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            _run(folder)

    def poll(self) -> int | None:
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None


def _run(folder: Path) -> None:
    """Call the function, say what came of it, and wait to be ended together with any workers."""
    try:
        channel = events(folder)
        try:
            result = _call(folder)
            channel.send(Returned(pickle.dumps(result)))
        except BaseException as error:
            channel.send(Raised(one_line(error), traceback.format_exc(), raised_at(error)))
        threading.Event().wait()
    finally:
        os._exit(1)


def _short_name(folder: Path) -> str:
    """Workers fail where a socket's path is too long. They must do so here only if they do in the user's TMPDIR."""
    users = len(os.fsencode(folder.parents[1]))
    if sys.platform == "linux" and users <= LONGEST_TMPDIR_BYTES < len(os.fsencode(folder)) + TORCH_SOCKET_BYTES:
        return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    return str(folder)


def _call(folder: Path) -> object:
    from dsexplore.measure.shipping import receive  # with NumPy, which other children of ours do without

    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ[FOLDER_VARIABLE] = str(folder)
    # What a killed run leaves behind then goes with its folder.
    tempfile.tempdir = _short_name(folder)
    os.environ["TMPDIR"] = tempfile.tempdir
    function, arguments, start_method = pickle.loads((folder / "call").read_bytes())
    multiprocessing.set_start_method(start_method, force=True)
    payload = receive(folder.parent / "payload")
    _KEPT.append(payload)
    sys.path.insert(0, str(folder))  # for the module under trial, which spawned workers import again
    return function(payload, **arguments)
