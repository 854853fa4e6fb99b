"""The programs that a loader starts, in its own process and in its workers."""

import multiprocessing
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dsexplore.measure.patches import Method, Patches

NAME_BYTES = 256  # for the names that one process has started; a few are all that a finding shows
# The first word of a command line that sets no variable. Its arguments may hold secrets, and are never kept.
PROGRAM = re.compile(r"""\s*(?:\w+=(?:"[^"]*"|'[^']*'|\S)*\s+)*("[^"]+"|'[^']+'|[^\s;|&<>]*)""")


def program_of(command: Any) -> str:
    """The name of the program in what `subprocess.Popen` or `os.system` was given."""
    if isinstance(command, list | tuple) and len(command) > 1:
        return os.path.basename(os.fsdecode(command[0]))
    line = command[0] if isinstance(command, list | tuple) else command
    found = PROGRAM.match(os.fsdecode(line)) if isinstance(line, str | bytes | os.PathLike) else None
    return os.path.basename(found[1].strip("\"'")) if found else ""


class ProgramLog:
    """Shared memory with a place for each worker, and a last one for the main process."""

    def __init__(self, workers: int) -> None:
        self._counts: Any = multiprocessing.RawArray("q", workers + 1)
        self._names: list[Any] = [multiprocessing.RawArray("c", NAME_BYTES) for _ in range(workers + 1)]

    @property
    def starts(self) -> int:
        return sum(self._counts)

    @property
    def names(self) -> list[str]:
        """In the order in which they were first started."""
        lines = (line for names in self._names for line in os.fsdecode(names.value).splitlines())
        return list(dict.fromkeys(filter(None, lines)))

    def follow(self, worker: int = -1, is_loading: Callable[[], bool] = lambda: True) -> Patches:
        """Note each program that this process starts while `is_loading`, until the patches are undone."""
        pid = os.getpid()  # a forked worker inherits the patches, and has its own too

        def noting(start: Method, place: int, keyword: str) -> Method:
            def start_and_note(*arguments: object, **options: object) -> object:
                started = start(*arguments, **options)
                if os.getpid() == pid and is_loading():
                    self._note(worker, program_of(options[keyword] if keyword in options else arguments[place]))
                return started

            return start_and_note

        patches = Patches()
        patches.wrap(subprocess.Popen, "__init__", lambda start: noting(start, 1, "args"))
        patches.wrap(os, "system", lambda start: noting(start, 0, "command"))  # type: ignore[arg-type]
        return patches

    def _note(self, worker: int, name: str) -> None:
        self._counts[worker] += 1
        known = self._names[worker].value
        line = os.fsencode(name) + b"\n"
        if line not in known.splitlines(keepends=True) and len(known + line) < NAME_BYTES:
            self._names[worker].value = known + line


@dataclass(frozen=True)
class NotingStart:
    """A `worker_init_fn` that calls the loader's own, and has the worker note the programs that it starts."""

    init: Callable[[int], object] | None
    log: ProgramLog

    def __call__(self, worker: int) -> None:
        if self.init:
            self.init(worker)
        self.log.follow(worker)
