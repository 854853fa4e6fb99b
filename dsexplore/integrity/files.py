"""Examines files one by one, in threads or on any executor."""

import copy
import dataclasses
import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError, StorageError, one_line
from dsexplore.base.executors import executor_of
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.limits import require_unpackable
from dsexplore.base.progress import progress
from dsexplore.base.units import MIB
from dsexplore.data.formats import detect
from dsexplore.data.formats.base import FileReader, ReadOptions, Structure
from dsexplore.data.shard import naming_failures
from dsexplore.storage.files import File

THREADS = 8  # more than the cores, as network storage makes each read wait
# Small files go several to a task, whose own cost would exceed theirs.
TASK_FILES = 32
TASK_BYTES = 64 * MIB
SMALL_BYTES = MIB // 4
HASH_BLOCK = MIB
SHA256_DIGITS = 64


@dataclass(frozen=True)
class Task:
    """What to do with one file."""

    file: File
    verify: bool = True
    deep: bool = False
    hash: bool = False
    options: ReadOptions = field(default_factory=ReadOptions)


@dataclass
class Examined:
    """What was found in one file."""

    file: File
    reader: type[FileReader] | None = None
    found: Structure = field(default_factory=Structure)
    damage: DamagedFileError | None = None
    sha256: str | None = None
    can_seek: bool = True


def _digest(file: File, algorithm: str, start: bytes = b"") -> str:
    digest = hashlib.new(algorithm, start)
    buffer = memoryview(bytearray(min(HASH_BLOCK, (file.size_bytes or 0) + 1)))
    with file.open() as stream:
        while size := stream.readinto(buffer):  # type: ignore[attr-defined]
            digest.update(buffer[:size])
    return digest.hexdigest()


def _blob_name(file: File) -> str | None:
    """The Hub names a large file by its SHA-256, and a small one by its Git hash.

    A blob may itself be a link into the store that repositories share, where it has another name.
    """
    target = os.readlink(file.path) if os.path.islink(file.path) else file.path
    for path in (target, os.path.realpath(file.path)):
        folder, name = os.path.split(path)
        if os.path.basename(folder) == "blobs" and re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name):
            return name
    return None


def _examine_once(task: Task, file: File) -> Examined:
    result = Examined(file)
    try:
        with naming_failures(file.path):
            blob = _blob_name(file) if task.deep else None
            if task.hash or (blob and len(blob) == SHA256_DIGITS):
                result.sha256 = _digest(file, "sha256")
            if task.verify:
                _verify_structure(task, result)
            else:
                file.open().close()
            if blob:
                _verify_blob(blob, result)
    except DamagedFileError as error:
        result.damage = copy.copy(error)  # without the traceback, which holds buffers
        if error.code == codes.CORRUPT and error.offset is None and file.size_bytes and file.tail(64) == bytes(64):
            result.damage = file.zeroed()
    return result


def _verify_structure(task: Task, result: Examined) -> None:
    file = result.file
    result.reader = detect(file, task.options)
    reader = result.reader(file, task.options)
    result.can_seek = reader.can_seek
    reader.verify(result.found, task.deep)
    if task.deep and file.size_bytes:  # rows of nothing take no room, and would take for ever
        rows = result.found.rows
        require_unpackable(file.path, f"a count of {rows:,} rows", file.size_bytes, 8 * rows)


def _verify_blob(name: str, result: Examined) -> None:
    file = result.file
    git_header = b"blob %d\0" % (file.size_bytes or 0)
    digest = result.sha256 if len(name) == SHA256_DIGITS else _digest(file, "sha1", git_header)
    if digest != name:
        result.found.rows = 0
        problem = "does not match the checksum that the Hub named it by"
        raise DamagedFileError(file.path, problem, code=codes.CHECKSUM_MISMATCH)


def examine(task: Task) -> Examined:
    """Damage counts only if it shows twice, as a network file system can return one short read."""
    result = _examine_once(task, task.file)
    was_tried_again = isinstance(result.damage, StorageError) and result.damage.code != codes.PIPE_FAILED
    if result.damage and not was_tried_again:
        return _examine_once(task, task.file.again())
    return result


def _examine_many(tasks: list[Task], _call: str) -> list[Examined]:
    """`_call` keeps Dask from answering a second check with the results of the first."""
    return [examine(task) for task in tasks]


def _bundles(tasks: Sequence[Task]) -> Iterator[list[int]]:
    bundle = list[int]()
    size = 0
    most = max(1, min(TASK_FILES, len(tasks) // (4 * THREADS)))
    for index, task in enumerate(tasks):
        bundle.append(index)
        size += task.file.size_bytes or 0
        if len(bundle) >= most or size >= TASK_BYTES or index + 1 == len(tasks):
            yield bundle
            bundle = []
            size = 0


def _threads(tasks: Sequence[Task]) -> int:
    """Small files in the page cache are pure Python work, over which threads would only fight."""
    if (
        len(tasks) < 10 * THREADS
        or not tasks[0].file.is_local
        or sum(task.file.size_bytes or 0 for task in tasks) > len(tasks) * SMALL_BYTES
    ):
        return THREADS
    began = time.perf_counter()
    worked = time.thread_time()
    for task in tasks[:: len(tasks) // THREADS]:
        with suppress(DamagedFileError):
            task.file.head()
    return THREADS if time.perf_counter() - began > 2 * (time.thread_time() - worked) else 1


def examine_all(tasks: Sequence[Task], executor: Executor | None, title: str) -> list[Examined]:
    """A result a task. What an interrupt or a lost worker has left undone has the damage `not-checked`."""
    pool = ThreadPoolExecutor(_threads(tasks), "dsexplore-check") if executor is None else executor_of(executor)
    call = uuid.uuid4().hex
    # Workers may have another working directory.
    sent = [dataclasses.replace(task, file=task.file.absolute()) for task in tasks]
    results: dict[int, Examined] = {}
    futures: dict[Future[list[Examined]], list[int]] = {}
    reason = "the check was interrupted"
    try:
        with progress(title, len(tasks), "file") as bar:
            try:
                for bundle in _bundles(tasks):
                    futures[pool.submit(_examine_many, [sent[index] for index in bundle], call)] = bundle
            except RuntimeError as error:  # the executor is broken or shut down
                reason = f"the executor failed with {one_line(error)}"
            for future in as_completed(futures):
                try:
                    results.update(zip(futures[future], future.result(), strict=True))
                except OptionError:
                    raise
                except Exception as error:
                    reason = f"its worker failed with {one_line(error)}"
                bar.update(len(futures[future]))
    except KeyboardInterrupt:
        stop_after_cell()
        for future in futures:
            future.cancel()
    finally:
        if executor is None:
            pool.shutdown(wait=len(results) == len(tasks))
    undone = DamagedFileError("", f"was not checked: {reason}", "Run it again.", codes.NOT_CHECKED)
    return [
        _as_named(results.get(at) or Examined(task.file, damage=undone), task.file.path)
        for at, task in enumerate(tasks)
    ]


def _as_named(result: Examined, path: str) -> Examined:
    """With the path as the user wrote it."""
    result.file = dataclasses.replace(result.file, path=path)
    if damage := result.damage:
        result.damage = DamagedFileError(path, damage.problem, damage.fix, damage.code, damage.offset)
    return result
