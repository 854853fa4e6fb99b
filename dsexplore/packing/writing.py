"""Writes shards one after another here, or side by side on an executor."""

import hashlib
import io
import pickle
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeAlias

import pyarrow as pa

from dsexplore.base.errors import DsexploreError, OptionError, one_line, safe_cause
from dsexplore.base.units import GIB, MIB
from dsexplore.packing.folders import GO_ON, Folder
from dsexplore.storage.manifest import Entry

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

BLOCK_BYTES = 2 * MIB  # written at a time, while the block before it is hashed
SENT_BYTES = GIB  # of the rows that wait on an executor or are being written there
Written: TypeAlias = tuple[str, Entry]  # a shard by its name
Encode: TypeAlias = Callable[[Iterable[pa.Table], BinaryIO], None]


class Task(NamedTuple):
    """One shard. Its tables are read from the spool as they are taken."""

    name: str
    encode: Encode
    tables: Iterable[pa.Table]


class _Hashing(io.RawIOBase):
    """Hashes what passes through, on a second core."""

    def __init__(self, stream: BinaryIO | None, thread: Executor) -> None:
        self._stream = stream
        self._thread = thread
        self._digest = hashlib.sha256()
        self._hashed = thread.submit(self._digest.update, b"")
        self._size_bytes = 0
        self.is_abandoned = False  # after a failure, what is still buffered must not raise another

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size_bytes

    def write(self, content: "ReadableBuffer") -> int:
        block = bytes(content)  # a copy, as the caller fills its buffer again
        if self.is_abandoned:
            return len(block)
        self._hashed.result()
        self._hashed = self._thread.submit(self._digest.update, block)
        if self._stream:
            self._stream.write(block)
        self._size_bytes += len(block)
        return len(block)

    def entry(self) -> Entry:
        self._hashed.result()
        return Entry(self._size_bytes, self._digest.hexdigest())


def entry_of(task: Task, stream: BinaryIO | None = None) -> Entry:
    """Encode a shard. Without a stream, that only gives its size and hash."""
    with ThreadPoolExecutor(1, "dsexplore-pack") as thread:
        hashing = _Hashing(stream, thread)
        buffered = io.BufferedWriter(hashing, BLOCK_BYTES)
        try:
            task.encode(task.tables, buffered)
            buffered.flush()
        finally:
            hashing.is_abandoned = True
        return hashing.entry()


def _write(task: Task, folder: Folder) -> Entry:
    if folder.file(task.name).size_bytes:  # it appeared just before a kill, or before its worker died
        return _confirmed(task, folder)
    with folder.create(task.name) as stream:
        return entry_of(task, stream)


def _write_sent(sent: bytes, _call: str) -> Entry:
    """On a worker. `_call` keeps Dask from giving the result of an earlier call with the same rows."""
    return _write(*pickle.loads(sent))


def _confirmed(task: Task, folder: Folder) -> Entry:
    """The entry of a shard that is there without a record of it, if it has just the bytes that are due."""
    entry = entry_of(task)
    digest = hashlib.sha256()
    with folder.file(task.name).open() as stream:
        while block := stream.read(BLOCK_BYTES):
            digest.update(block)
    if digest.hexdigest() != entry.sha256:
        raise folder.taken(task.name)
    return entry


def write_all(tasks: Iterable[Task], folder: Folder, executor: Executor | None) -> Generator[Written, None, None]:
    """Each shard's name and entry, once it is there."""
    if executor is None:
        yield from ((task.name, _write(task, folder)) for task in tasks)
    else:
        yield from _Remote(executor, folder).write_all(tasks)


class _Sent(NamedTuple):
    name: str
    size_bytes: int


class _Remote:
    """Workers get their rows with the task, so they need not see this machine's temporary folder."""

    def __init__(self, executor: Executor, folder: Folder) -> None:
        self._executor = executor
        self._folder = folder
        self._waiting: dict[Future[Entry], _Sent] = {}

    def write_all(self, tasks: Iterable[Task]) -> Iterator[Written]:
        try:
            for task in tasks:
                self._submit(task)
                while len(self._waiting) > 1 and sum(each.size_bytes for each in self._waiting.values()) > SENT_BYTES:
                    yield from self._next_done()
            while self._waiting:
                yield from self._next_done()
        except Exception:
            # Those that have begun end first, or the next call would meet them at work.
            wait([future for future in self._waiting if not future.cancel()])
            raise
        finally:
            for future in self._waiting:
                future.cancel()

    def _submit(self, task: Task) -> None:
        # As bytes, which Dask does not search for tasks of its own.
        sent = pickle.dumps((task._replace(tables=list(task.tables)), self._folder), pickle.HIGHEST_PROTOCOL)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = self._executor.submit(_write_sent, sent, uuid.uuid4().hex)
        except RuntimeError as error:  # the executor is broken or shut down
            raise self._failed(task.name, error) from safe_cause(error)
        self._waiting[future] = _Sent(task.name, len(sent))

    def _next_done(self) -> Iterator[Written]:
        for future in wait(self._waiting, return_when=FIRST_COMPLETED).done:
            name = self._waiting.pop(future).name
            try:
                entry = future.result()
            except DsexploreError:
                raise
            except Exception as error:
                raise self._failed(name, error) from safe_cause(error)
            if self._folder.file(name).size_bytes != entry.size_bytes:
                raise OptionError(
                    f"A worker wrote {self._folder.shown(name)}, but this machine does not see it. "
                    "Name a folder or a URL that all of them share."
                )
            yield name, entry

    def _failed(self, name: str, error: Exception) -> DsexploreError:
        problem = f"{self._folder.shown(name)} was not written: the executor failed with {one_line(error)}."
        return DsexploreError(f"{problem} Check that its workers run and have dsexplore. {GO_ON}")
