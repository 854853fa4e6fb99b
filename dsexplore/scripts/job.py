"""Runs a command so that every Python under it is followed, and ends it."""

import codecs
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, TextIO

import psutil

from dsexplore.base.errors import OptionError
from dsexplore.measure.child import kill_tree
from dsexplore.measure.scratch import scratch_folder, swept_after_a_kill
from dsexplore.scripts.command import Command
from dsexplore.scripts.inside.hook import BOOT, FAILURE_FILE, FOLDER_VARIABLE, PSUTIL_VARIABLE

BASH_ENV = os.path.join(BOOT, "bash_env.sh")
RELAY_SECONDS = 2.0  # for the last of the output; a process that the job left behind may hold its pipe for good
RELAY_BYTES = 65536
# These only wait for their ranks, and end with them.
LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"}
LAUNCHER_WORDS = 3  # as in `python -m torch.distributed.run`
PYTHON = re.compile(r"(?i)python[\d.]*t?(?:\.exe)?")
DEAF_OPTION = re.compile(r"-[bBdOqsuv]*[IES][A-Za-z]*")  # with which Python reads no PYTHONPATH, or no sitecustomize
UNSEEN_FIX = (
    "A process is followed if it keeps PYTHONPATH and runs on this machine. So extend that variable, as in "
    "PYTHONPATH=$PYTHONPATH:src, and put `dsexplore run` inside srun, ssh or docker."
)


@contextmanager
def job_folder() -> Iterator[Path]:
    """Where the job's processes say what they see. It goes even if this process is killed."""
    with scratch_folder() as folder, swept_after_a_kill(folder):
        yield folder


def own_failure(folder: Path) -> str:
    """Why a process of the job was not followed, if one has said so."""
    file = folder / FAILURE_FILE
    return file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""


def escape_under(pid: int) -> str:
    """Why a Python of the job that runs now is not followed, and what to do, if there is one."""
    processes = []
    with suppress(psutil.Error):
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for process in processes:
        with suppress(psutil.Error):
            if cause := _escape(process):
                return cause
    return ""


def _escape(process: psutil.Process) -> str:
    program, *words = process.cmdline() or [""]
    if not PYTHON.fullmatch(os.path.basename(program)):
        return ""
    options = list(takewhile(lambda word: word.startswith("-"), words))
    if "-c" in options:  # a helper's one line, as conda and pip run them
        return ""
    if deaf := next(filter(DEAF_OPTION.fullmatch, options), None):
        return f"A Python was started with {deaf}, and so was not followed. Leave that option out."
    variables = process.environ()  # none, for one that is just ending
    if variables and BOOT not in variables.get("PYTHONPATH", "").split(os.pathsep):
        return (
            "A Python was started with its PYTHONPATH replaced, and so was not followed. "
            "Add to that variable instead, as in PYTHONPATH=$PYTHONPATH:src."
        )
    return ""


class Job:
    """It stays in this process's group and has its input, so a terminal and a scheduler treat it as usual."""

    def __init__(self, command: Command, folder: Path) -> None:
        # In a notebook, what is written to the process's own output does not reach the cell.
        output = None if sys.stdout is sys.__stdout__ else subprocess.PIPE
        errors = None if sys.stderr is sys.__stderr__ else subprocess.PIPE
        environment = _environment(command, folder, is_relayed=output is not None)
        sys.stdout.flush()
        try:
            self.process = subprocess.Popen(
                command.words, env=environment, stdout=output, stderr=errors, close_fds=False
            )
        except OSError as error:
            program = command.words[0]
            raise OptionError(f"{program} cannot be run: {error.strerror}. Check its name, or give its path.") from None
        self._known = {psutil.Process(self.process.pid)}
        pipes = ((self.process.stdout, sys.stdout), (self.process.stderr, sys.stderr))
        self._relays = [threading.Thread(target=_relay, args=pair, daemon=True) for pair in pipes if pair[0]]
        for relay in self._relays:
            relay.start()

    def wait(self, seconds: float) -> int | None:
        """Its exit status, if it ends in that time."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, seconds))
        return self.process.returncode

    def members(self) -> list[psutil.Process]:
        """Its live processes, parents first. One that was seen here stays a member when its parent has gone."""
        self.process.poll()
        for process in list(self._known):
            with suppress(psutil.Error):
                self._known.update(process.children(recursive=True))
        self._known = set(filter(_is_alive, self._known))
        return sorted(self._known, key=lambda process: (process.create_time(), process.pid))

    def end_drivers(self, ranks: Collection[int]) -> None:
        """A shell or a program that has started the ranks would take their end for the end of training, and go on."""
        members = self.members()
        above = set[psutil.Process]()
        for process in members:
            with suppress(psutil.Error):
                above.update(process.parents() if process.pid in ranks else ())
        for process in members:
            with suppress(psutil.Error):
                names = {os.path.basename(word) for word in process.cmdline()[:LAUNCHER_WORDS]}
                if process in above and process.pid not in ranks and not names & LAUNCHERS:
                    process.terminate()

    def terminate(self) -> None:
        for process in self.members():
            with suppress(psutil.Error):
                process.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Parents first, so that none reports the death of its children or starts them again."""
        for process in self.members():
            kill_tree(process.pid, has_group=False)
        self.process.wait()

    def finish_output(self) -> None:
        for relay in self._relays:
            relay.join(RELAY_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _environment(command: Command, folder: Path, is_relayed: bool) -> dict[str, str]:
    environment = {**os.environ, **command.variables, FOLDER_VARIABLE: str(folder)}
    environment[PSUTIL_VARIABLE] = str(Path(psutil.__file__).parents[1])
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [BOOT, environment.get("PYTHONPATH")]))
    # The user's own still runs, as that of Lmod has to. Under a second dsexplore it is already in its place.
    if environment.get("BASH_ENV") != BASH_ENV:
        environment.update(DSEXPLORE_BASH_ENV=environment.get("BASH_ENV", ""), BASH_ENV=BASH_ENV)
    # A kernel's PATH often lacks its own environment, and with it torchrun.
    paths = environment.get("PATH", os.defpath).split(os.pathsep)
    if os.path.dirname(sys.executable) not in paths:
        environment["PATH"] = os.pathsep.join([*paths, os.path.dirname(sys.executable)])
    if is_relayed:
        environment.setdefault("PYTHONUNBUFFERED", "1")
    return environment


def _relay(pipe: IO[bytes], stream: TextIO) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with pipe:
        while chunk := os.read(pipe.fileno(), RELAY_BYTES):
            with suppress(OSError, ValueError):  # a job whose output nobody reads would hang
                stream.write(decoder.decode(chunk))
                stream.flush()
