"""The one way to hear from another process. It is files in a scratch folder, so what was said outlives a kill.

A `Channel` keeps every message. A `Board` keeps only what its process is doing now, and is quick enough for each row.
"""

import itertools
import mmap
import os
import pickle
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")
LENGTH = struct.Struct("<Q")  # before each message, so that one which a kill or a full disk has cut is known
FILE_BYTES = 2**20  # a sender then begins another file, so that one which has been read can go
APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
BOARD_BYTES = 4096  # to begin with
_file_numbers = itertools.count()


class Channel(Generic[T]):
    """The messages on one topic, from any number of processes. Each arrives whole or not at all.

    Each sender has files of its own, so its death harms no other's messages.
    """

    def __init__(self, folder: Path, topic: str) -> None:
        self._folder = folder
        self._topic = topic
        self._memory_link = folder / f"memory.{topic}"
        self._is_in_memory = os.path.lexists(self._memory_link)
        self._sender = 0  # the process that `_file` belongs to
        self._file = ""
        self._file_bytes = 0
        self._heard_bytes: dict[str, int] = {}  # by the name of the file

    def send(self, message: T) -> None:
        """Raises OSError where the disk is full or the folder has gone. No file stays open."""
        content = pickle.dumps(message)
        rest = memoryview(LENGTH.pack(len(content)) + content)
        descriptor = os.open(self._memory_link, APPEND) if self._is_in_memory else self._open_own_file()
        try:
            while rest:
                written = os.write(descriptor, rest)
                self._file_bytes += written
                rest = rest[written:]
        finally:
            os.close(descriptor)
            if rest:  # nothing behind a cut message could be read
                self._sender = 0

    def _open_own_file(self) -> int:
        if self._sender != os.getpid() or self._file_bytes >= FILE_BYTES:
            name = f"{os.getpid()}-{time.time_ns()}-{next(_file_numbers):09}.{self._topic}"
            self._file = os.path.join(self._folder, name)
            self._file_bytes = 0
            self._sender = os.getpid()
        return os.open(self._file, APPEND | os.O_CREAT, 0o600)

    def received(self) -> list[T]:
        """All messages so far, sender by sender."""
        return list(Channel[T](self._folder, self._topic).news())

    def news(self, discard: bool = False) -> Iterator[T]:
        """The messages that this object has not given yet. With `discard`, they soon take no room on the disk."""
        for name in _names(self._folder, self._topic):
            for content in self._unheard(name):
                yield pickle.loads(content)
            if discard and self._heard_bytes.get(name, 0) >= FILE_BYTES:
                (self._folder / name).unlink()
                del self._heard_bytes[name]

    def _unheard(self, name: str) -> Iterator[bytes]:
        with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:  # the folder may just have gone
            file.seek(self._heard_bytes.get(name, 0))
            while len(header := file.read(LENGTH.size)) == LENGTH.size:
                (length,) = LENGTH.unpack(header)
                content = file.read(length)
                if len(content) < length:
                    return
                self._heard_bytes[name] = file.tell()
                yield content

    def from_now(self) -> "Channel[T]":
        """A listener whose news are the messages after this moment."""
        for _ in self.news():
            pass
        listener = Channel[T](self._folder, self._topic)
        listener._heard_bytes = dict(self._heard_bytes)
        return listener

    @contextmanager
    def held_in_memory(self) -> Iterator[None]:
        """Meanwhile, on Linux, the messages need no room on the disk. All senders share a file, so keep them short."""
        if not hasattr(os, "memfd_create") or os.environ.get("DSEXPLORE_PORTABLE"):
            yield
            return
        with open(os.memfd_create(self._topic), "rb") as file:
            target = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            with suppress(OSError):
                if os.path.samestat(os.stat(target), os.fstat(file.fileno())):
                    self._memory_link.symlink_to(target)
                    self._is_in_memory = True
            try:
                yield
            finally:
                # Before another file gets the number, as workers may live on.
                self._memory_link.unlink(missing_ok=True)


class Board:
    """A mapped file on which one process says what it is doing: by `post`, or else through `numbers`."""

    def __init__(self, folder: Path, topic: str) -> None:
        self.path = folder / f"{os.getpid()}.{topic}"
        self._page = self._mapped(BOARD_BYTES)

    def _mapped(self, size_bytes: int) -> mmap.mmap:
        with self.path.open("w+b") as file:
            file.write(bytes(size_bytes))  # a hole would end in SIGBUS on a full disk
            file.flush()
            return mmap.mmap(file.fileno(), size_bytes)

    def post(self, value: object) -> None:
        """Replace what was posted before. That takes a microsecond or two."""
        content = pickle.dumps(value)
        if len(content) > len(self._page):
            self._page.close()
            self._page = self._mapped(2 * len(content))
        self._page[: len(content)] = content  # pickle ignores what is left of a longer one

    def numbers(self, kind: Literal["q", "d"]) -> "memoryview[Any]":
        """The board as integers or floats, all 0 at first. Setting one costs no more than it does in a list."""
        return memoryview(self._page).cast(kind)


def _names(folder: Path, topic: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(f".{topic}"))
    except FileNotFoundError:
        return []


def board_files(folder: Path, topic: str) -> dict[int, Path]:
    """The boards on a topic, by the id of their process."""
    paths = (folder / name for name in _names(folder, topic))
    return {int(path.stem): path for path in paths if path.stem.isdigit()}


def last_posts(folder: Path, topic: str) -> dict[int, Any]:
    """What each process posted last, by its id."""
    posts = {}
    for pid, path in board_files(folder, topic).items():
        with suppress(Exception):  # it has posted nothing, or was killed halfway
            posts[pid] = pickle.loads(path.read_bytes())
    return posts


def read_numbers(path: Path, kind: Literal["q", "d"], count: int) -> tuple[Any, ...]:
    """The first numbers of a board. All 0 for one that is not there, or not yet."""
    layout = struct.Struct(f"{count}{kind}")
    try:
        return layout.unpack_from(path.read_bytes())
    except (OSError, struct.error):
        return layout.unpack(bytes(layout.size))
