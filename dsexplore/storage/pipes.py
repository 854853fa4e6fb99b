"""WebDataset's `pipe:` URLs. Only a source that the user typed becomes one."""

import os
import subprocess
import tempfile
import threading
import uuid
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast

from dsexplore.base import codes
from dsexplore.base.errors import StorageError
from dsexplore.base.secrets import redact, values_in
from dsexplore.base.units import KIB
from dsexplore.measure.child import has_groups, kill_tree
from dsexplore.storage import remote
from dsexplore.storage.files import File
from dsexplore.storage.ranges import RangeStream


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


class _PipeStream(RangeStream):
    """The command starts at the first byte that is not in hand, and ends when the stream closes."""

    def __init__(self, file: PipeFile) -> None:
        super().__init__(file.identity, None, self._take, scattered=False)
        self._file = file
        self._taken = 0
        self._stalled = False
        self._process: Any = None

    def _take(self, start: int, size: int) -> bytes:
        if self._process is None or start < self._taken:
            self._end()
            self._errors, self._taken = tempfile.TemporaryFile(), 0  # noqa: SIM115
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": self._errors}
            self._process = subprocess.Popen(
                self._file.url[5:], shell=True, start_new_session=True, **cast(Any, streams)
            )
        parts = []
        end = start + size
        done = threading.Event()
        threading.Thread(target=self._watch, args=(done, self._process), daemon=True).start()
        try:
            while self._taken < end and (part := self._process.stdout.read1(min(256 * KIB, end - self._taken))):
                parts.append(part[max(0, start - self._taken) :])
                self._taken += len(part)
            # What came before a failure is given first, and the failure at the next call.
            if self._taken <= start and (self._process.wait() or self._stalled):
                raise self._failure()
        finally:
            done.set()
        return b"".join(parts)

    def _watch(self, done: threading.Event, process: Any) -> None:
        seen = -1
        while seen != self._taken:
            seen = self._taken
            if done.wait(2 * remote.STALL_SECONDS):
                return
        self._stalled = True
        kill_tree(process.pid, has_group=has_groups())

    def _failure(self) -> StorageError:
        if self._stalled:
            problem = f"stalled: it sent nothing for {2 * remote.STALL_SECONDS:g} s"
            return StorageError(self._file.path, problem, "Run the command in a terminal to see why.", codes.STALLED)
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 4 * KIB))
        said = "".join(self._errors.read().decode(errors="replace").strip().splitlines()[-1:])
        said = redact(said, values_in(self._file.url))
        problem = f"failed with status {self._process.returncode}: {said[:300]}".rstrip(": .")
        return StorageError(self._file.path, problem, "Run the command in a terminal to see why.", codes.PIPE_FAILED)

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            if process.returncode is None:  # once it has been waited for, its id may be another's
                kill_tree(process.pid, has_group=has_groups())
            process.stdout.close()
            process.wait()
            self._errors.close()

    def close(self) -> None:
        self._end()
        super().close()
