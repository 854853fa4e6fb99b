"""WebDataset's `pipe:` URLs. Only a source that the user typed becomes one."""

import io
import os
import subprocess
import tempfile
import threading
import uuid
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from dsexplore.base import codes
from dsexplore.base.errors import StorageError
from dsexplore.base.secrets import redact, values_in
from dsexplore.base.units import KIB
from dsexplore.measure.child import has_groups, kill_tree
from dsexplore.storage import remote
from dsexplore.storage.files import File
from dsexplore.storage.ranges import RangeStream

TRY_IT = "Run the command in a terminal to see why."


@dataclass(frozen=True)
class PipeFile(File):
    """A command's output. It has no size and no known end, and going back means running it again."""

    url: str = field(repr=False)
    identity: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False, compare=False)
    is_local = False

    @classmethod
    def of(cls, url: str) -> "PipeFile":
        return cls(redact(url), None, url)

    def again(self) -> File:
        return PipeFile(self.path, None, self.url)

    def open(self, scattered: bool = False) -> BinaryIO:
        return cast(BinaryIO, _PipeStream(self))

    def tail(self, size: int) -> bytes:
        return b""

    def zeros_from(self) -> int:
        return 2**62


class _Command:
    """One run of a file's command, whose output is taken from its start on."""

    def __init__(self, file: PipeFile) -> None:
        self._file = file
        self.taken = 0  # bytes
        self._stalled = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            file.url.removeprefix("pipe:"),
            shell=True,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
        )
        self._output = cast(io.BufferedReader, self._process.stdout)

    def take(self, start: int, size: int) -> bytes:
        """What came before a failure is given first, and the failure at the next call."""
        parts = []
        end = start + size
        done = threading.Event()
        threading.Thread(target=self._watch, args=(done,), daemon=True).start()
        try:
            while self.taken < end and (part := self._output.read1(min(256 * KIB, end - self.taken))):
                parts.append(part[max(0, start - self.taken) :])
                self.taken += len(part)
            if self.taken <= start and (self._process.wait() or self._stalled):
                raise self._failure()
        finally:
            done.set()
        return b"".join(parts)

    def _watch(self, done: threading.Event) -> None:
        seen = -1
        while seen != self.taken:
            seen = self.taken
            if done.wait(2 * remote.STALL_SECONDS):
                return
        self._stalled = True
        self._kill()

    def _kill(self) -> None:
        kill_tree(self._process.pid, has_group=has_groups())

    def _failure(self) -> StorageError:
        if self._stalled:
            problem = f"stalled: it sent nothing for {2 * remote.STALL_SECONDS:g} s"
            return StorageError(self._file.path, problem, TRY_IT, codes.STALLED)
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 4 * KIB))
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        said = redact(lines[-1], values_in(self._file.url)) if lines else ""
        problem = f"failed with status {self._process.returncode}: {said[:300]}".rstrip(": .")
        return StorageError(self._file.path, problem, TRY_IT, codes.PIPE_FAILED)

    def end(self) -> None:
        if self._process.returncode is None:  # once it has been waited for, its id may be another's
            self._kill()
        self._output.close()
        self._process.wait()
        self._errors.close()


class _PipeStream(RangeStream):
    """The command starts at the first byte that is not in hand, and ends when the stream closes."""

    def __init__(self, file: PipeFile) -> None:
        super().__init__(file.identity, None, self._take, scattered=False)
        self._file = file
        self._command: _Command | None = None

    def _take(self, start: int, size: int) -> bytes:
        if self._command is None or start < self._command.taken:
            self._end()
            self._command = _Command(self._file)
        return self._command.take(start, size)

    def _end(self) -> None:
        if command := self._command:
            self._command = None
            command.end()

    def close(self) -> None:
        self._end()
        super().close()
