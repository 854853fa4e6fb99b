"""`dx.profile_script`: runs a command as it is, and records its loaders and its memory."""

import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dsexplore.base.errors import DsexploreError, OptionError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.units import require_positive
from dsexplore.scripts.command import Typed, command_of
from dsexplore.scripts.job import Job, job_folder
from dsexplore.scripts.run import Ending, ScriptRun
from dsexplore.scripts.signals import Forwarding
from dsexplore.scripts.watch import Watch

LOOK_SECONDS = 0.05
LONGEST_LOOK_SECONDS = 1.0
SAVE_SECONDS = 1.0
REST_FACTOR = 50  # after a look or a save, the watch rests this many times as long, to leave the cores to the job
EXIT_SECONDS = 10  # for a script to clean up, first after it was asked to exit and then after SIGTERM
SUFFIXES = (".json", ".html", ".htm")
SIGNAL_STATUS = 128  # a shell adds the number of the signal to this


def profile_script(
    command: Typed, *, seconds: float | None = None, output: str | os.PathLike[str] | None = None
) -> ScriptRun:
    """Run a training script unchanged, and measure each DataLoader of each process under it.

    `seconds` ends the script at a batch. `output` is a .json or .html file that is kept up to
    date as the script runs, or a folder, in which each node has a file of its own.

    >>> run = dx.profile_script("torchrun --nproc-per-node 2 train.py --lr 0.1", seconds=60)
    >>> run.loaders, run.steps, run.memory
    """
    return _profile(command, seconds, _file_for(output), lambda _: None)


def run_from_shell(words: list[str], seconds: float | None, output: str | None) -> int:
    """`dsexplore run`. The standard output is the command's alone, and the status is the command's own."""
    file = _file_for(output)
    typed = words[0] if len(words) == 1 and not os.path.exists(words[0]) else words  # a whole command in quotes
    with Forwarding() as signals:
        run = _profile(typed, seconds, file, lambda job: signals.pass_on(job.process))
    with suppress(OSError):  # as when the terminal has gone
        print(run, *([f"The record is in {file}."] if file else []), sep="\n", file=sys.stderr)
    status = run.exit_status or 0
    return SIGNAL_STATUS - status if status < 0 else status


def _file_for(output: str | os.PathLike[str] | None) -> Path | None:
    if output is None:
        return None
    if not isinstance(output, str | os.PathLike) or "://" in str(output):
        raise OptionError("The output has to be a local path: a .json or .html file, or a folder.")
    path = Path(output).expanduser().absolute()
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        return path
    if path.is_file():
        raise OptionError(f"{path} is no folder, and not named like a record. End its name with .json or .html.")
    return path / f"{platform.node()}-{os.getpid()}-{time.time_ns() // 1_000_000}.json"


def _profile(typed: Typed, seconds: float | None, file: Path | None, at_each_look: Callable[[Job], None]) -> ScriptRun:
    command = command_of(typed)
    if seconds is not None:
        require_positive(seconds, "seconds")
    if file:
        _require_writable(file)
    with job_folder() as folder:
        job = Job(command, folder)
        watch = Watch(folder, command, job.process.pid)
        following = _Following(job, watch, file, at_each_look)
        try:
            ending = following.run(seconds)
        finally:
            watch.close()
        job.finish_output()
        run = watch.record(ending, job.process.returncode if ending == "exited" else None)
    following.save(run)
    return run


def _require_writable(file: Path) -> None:
    """Before the job starts, as it may run for days."""
    folder = next(parent for parent in file.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OptionError(f"{file} cannot be written, as {folder} is no folder that you may write to. Choose another.")


class _Following:
    """Looks at a job until it ends, and ends it where the user wishes so."""

    def __init__(self, job: Job, watch: Watch, file: Path | None, at_each_look: Callable[[Job], None]) -> None:
        self._job = job
        self._watch = watch
        self._file = file
        self._at_each_look = at_each_look
        self._save_at = 0.0
        self._has_warned = False

    def run(self, seconds: float | None) -> Ending:
        ending: Ending = "stopped"
        try:
            while (left := (seconds or float("inf")) - self._watch.seconds) > 0:
                if self._job.wait(min(left, self._look())) is not None:
                    return "exited"
        except KeyboardInterrupt:
            stop_after_cell()
            ending = "interrupted"
        with suppress(KeyboardInterrupt):  # a second interrupt ends it at once
            self._stop()
        self._job.kill()
        return ending

    def _look(self) -> float:
        """Gives the time to rest."""
        self._at_each_look(self._job)
        began = time.thread_time()
        self._watch.look()
        looked = time.thread_time()
        if self._file and time.monotonic() >= self._save_at:
            self.save(self._watch.record("unfinished"))
            self._save_at = time.monotonic() + max(SAVE_SECONDS, REST_FACTOR * (time.thread_time() - looked))
        return min(LONGEST_LOOK_SECONDS, max(LOOK_SECONDS, REST_FACTOR * (looked - began)))

    def save(self, run: ScriptRun) -> None:
        """A full disk must not end the job."""
        try:
            if self._file:
                run.save(self._file)
        except (DsexploreError, OSError) as error:
            if not self._has_warned or run.ending != "unfinished":
                print(f"dsexplore: the record was not written. {error}", file=sys.stderr)
            self._has_warned = True

    def _stop(self) -> None:
        """A rank exits as by `sys.exit(0)` in its loop. What has no loop, or does not get there, has SIGTERM."""
        self._watch.look()
        if ranks := self._watch.ranks:
            self._job.end_drivers(ranks)
            self._wait(self._watch.ask_to_stop() + EXIT_SECONDS)
        self._job.terminate()
        self._wait(EXIT_SECONDS)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._job.members() and time.monotonic() < deadline:
            time.sleep(self._look())
            self._watch.ask_to_stop()  # for a loader that has only begun now
