"""The child's side of the runner: a supervisor, which starts each run and ends it when the parent goes.

The two sides talk through the supervisor's standard input, a line a run, and through files in a scratch folder.
The supervisor runs none of the user's code, so nothing can keep it from noticing that its input has closed.
"""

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
from typing import Any

import psutil

from dsexplore.base.errors import one_line
from dsexplore.base.usercode import raised_at
from dsexplore.measure import gate
from dsexplore.measure.gate import FOLDER_VARIABLE

POLL_SECONDS = 0.01
WHOLE_WRITE_BYTES = 4096  # a kill does not cut a write within one page
BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {module} import main; main()"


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
        for _ in range(500):
            try:
                if victim.status() == psutil.STATUS_ZOMBIE:
                    break
            except psutil.Error:
                break
            time.sleep(POLL_SECONDS)


def publish(path: Path, value: Any) -> None:
    """Write a file that the other side sees whole or not at all."""
    draft = path.with_suffix(f".draft{os.getpid()}")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(path)


def note(value: Any) -> None:
    """In a run or its workers: say how far it has come. The last note reaches the parent, however the run ends."""
    path = os.path.join(os.environ[FOLDER_VARIABLE], "note")
    content = pickle.dumps(value)
    if len(content) > WHOLE_WRITE_BYTES or not os.path.exists(path):
        publish(Path(path), value)
    else:  # ten times as quick, and pickle ignores what is left of a longer note
        with open(path, "r+b", buffering=0) as file:
            file.write(content)


def leave(folder: Path, kind: str, value: Any) -> None:
    """In any process of a run: add a value to those of its kind."""
    with (folder / f"{os.getpid()}.{kind}").open("ab") as file:
        file.write(pickle.dumps(value))


def left(folder: Path, kind: str) -> list[Any]:
    """The values of this kind, from all processes."""
    values = []
    for path in sorted(folder.glob(f"*.{kind}")):
        with suppress(Exception), path.open("rb") as file:  # it ends, perhaps where a kill has cut it
            while True:
                values.append(pickle.load(file))
    return values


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

    def listen() -> None:
        while line := os.read(0, 4096):
            requests.put(line)
        requests.put(b"")

    def preload() -> None:
        for module in pickle.loads((scratch / "preload").read_bytes()) if forks else []:
            with suppress(Exception):  # the run will meet the same error, and report it
                import_module(module)

    threading.Thread(target=listen, daemon=True).start()
    preload()
    publish(scratch / "ready", True)
    process: Any = None
    folder = scratch
    while os.getppid() == parent:  # a fork of the parent may hold the pipe open after the parent has died
        with suppress(queue.Empty):
            if not (line := requests.get(timeout=POLL_SECONDS if process else 0.2)):
                break
            folder = scratch / line.decode().strip()
            preload()
            process = _Fork(folder) if forks else subprocess.Popen(command("run", folder), stdin=subprocess.DEVNULL)
            publish(folder / "pid", process.pid)
        if process and (status := process.poll()) is not None:
            publish(folder / "exit", status)
            process = None
    if process:
        gate.close_all(folder)
        kill_tree(process.pid, has_group=forks)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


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
    """Call the function, publish what came of it, and wait to be ended together with any workers."""
    try:
        from dsexplore.measure.shipping import receive  # with NumPy, which other children of ours do without

        log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        # What a killed run leaves behind then goes with its folder.
        os.environ["TMPDIR"] = os.environ[FOLDER_VARIABLE] = tempfile.tempdir = str(folder)
        function, arguments, start_method = pickle.loads((folder / "call").read_bytes())
        multiprocessing.set_start_method(start_method, force=True)
        payload = receive(folder.parent / "payload")
        sys.path.insert(0, str(folder))  # for the module under trial, which spawned workers import again
        publish(folder / "result", (function(payload, **arguments), None))
    except BaseException as error:
        publish(folder / "result", (None, (one_line(error), traceback.format_exc(), raised_at(error))))
    finally:
        if (folder / "result").exists():
            threading.Event().wait()
        os._exit(1)
