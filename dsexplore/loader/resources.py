"""What a loader can use up beside memory: for each resource, how to count it, name it and find its limit."""

import os
import re
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import psutil

from dsexplore.base import codes
from dsexplore.base.units import MIB
from dsexplore.measure.allowance import open_file_limit, task_limit

SHARED_FOLDER = "/dev/shm"
MOST_ENTRIES = 20_000  # new files of a folder, that one look reads in a fraction of a second
TENSORS = "tensors from workers"
KEPT_BATCHES = (
    "Each tensor from a worker holds its shared memory for as long as it lives. Where the loop keeps one, keep a copy "
    "in its place: `tensor.clone()`, or `tensor.tolist()`."
)


@dataclass(frozen=True)
class Resource:
    """A rise of less than `least` is taken for warm-up. `limit` is None where the system has none, or does not say."""

    name: str
    code: codes.Code
    least: int
    limit: Callable[[], int | None]
    limit_name: str
    fix: str
    is_bytes: bool = False


@dataclass(frozen=True, kw_only=True)
class Held(Resource):
    """What a process holds. `kinds` has a word for each item, and is slower than `count`."""

    count: Callable[[psutil.Process], int]
    kinds: Callable[[psutil.Process], list[str]]
    is_limited_apiece: bool = False  # each process has the whole limit to itself


def kind_of_path(path: str) -> str:
    """One name for files that are alike, such as "/data/*.h5"."""
    path = path.removesuffix(" (deleted)")
    if path.startswith(f"{SHARED_FOLDER}/torch_"):
        return TENSORS
    if not os.path.isabs(path):
        return f"{path.partition(':')[0]}s" if ":" in path else ""  # as in "socket:[4711]"
    folder, name = os.path.split(path)
    return os.path.join(folder, f"*{os.path.splitext(name)[1]}")


def _open_files(process: psutil.Process) -> list[str]:
    paths = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(OSError):  # closed meanwhile
            paths.append(os.readlink(link))
    return [kind_of_path(path) for path in paths]


def _maps(process: psutil.Process) -> bytes:
    return Path(f"/proc/{process.pid}/maps").read_bytes()


def _mapped_files(process: psutil.Process) -> list[str]:
    return [kind_of_path(os.fsdecode(path)) for path in re.findall(rb" (/.*)", _maps(process))]


def _threads(process: psutil.Process) -> list[str]:
    """Only Python knows their names, and so only in this process."""
    threads = threading.enumerate() if process.pid == os.getpid() else []
    return [re.sub(r"\d+", "*", thread.name) for thread in threads]


def _map_limit() -> int:
    return int(Path("/proc/sys/vm/max_map_count").read_text())


PROCESSES = Resource(
    "child processes",
    codes.PROCESS_GROWTH,
    8,
    task_limit,
    "ulimit -u, or the container's pids.max",
    "Wait for each program, as subprocess.run does, and make a Pool once or in a `with`.",
)
THREADS = Held(
    "threads",
    codes.THREAD_GROWTH,
    12,
    task_limit,
    PROCESSES.limit_name,
    "Make a pool, a client or a video reader once for each worker, or close it after each use.",
    count=lambda process: process.num_threads() - 1,  # the first is counted as a process
    kinds=_threads,
)
OPEN_FILES = Held(
    "open files",
    codes.OPEN_FILES_GROWTH,
    12,
    open_file_limit,
    "ulimit -n",
    "Open each in a `with`, or keep only the latest few, as functools.lru_cache(64) does.",
    count=lambda process: process.num_fds() if psutil.POSIX else 0,
    kinds=_open_files,
    is_limited_apiece=True,
)
MEMORY_MAPS = Held(
    "memory maps",
    codes.MEMORY_MAP_GROWTH,
    32,
    _map_limit,
    "vm.max_map_count",
    "A slice of a mapped file keeps its map alive. Keep a copy in its place, as np.array(piece) makes.",
    count=lambda process: _maps(process).count(b"\n"),
    kinds=_mapped_files,
    is_limited_apiece=True,
)
SHARED_MEMORY = Resource(
    "shared memory",
    codes.SHARED_MEMORY_GROWTH,
    MIB,
    lambda: shutil.disk_usage(SHARED_FOLDER).free,
    f"the room in {SHARED_FOLDER}",
    "Call unlink() on each SharedMemory after its use, and keep no tensor that is in shared memory.",
    is_bytes=True,
)
TEMPORARY_FILES = Resource(
    "temporary files",
    codes.TEMP_FILES_GROWTH,
    MIB,
    lambda: shutil.disk_usage(tempfile.gettempdir()).free,
    "the room in the temporary folder",
    "Remove each after its use, as `with tempfile.TemporaryDirectory()` does. A cache needs a TMPDIR that it fits.",
    is_bytes=True,
)
# One that can be the cause of another comes before it.
RESOURCES = (PROCESSES, THREADS, OPEN_FILES, SHARED_MEMORY, MEMORY_MAPS, TEMPORARY_FILES)


class NewFiles:
    """Those written after `since`. What is older when it is first seen is not looked at again, nor opened."""

    def __init__(self, since: float) -> None:
        self._since = since
        self._old: set[str] = set()

    def sizes(self, folder: str) -> Counter[str]:
        """Their bytes, by their kind."""
        sizes = Counter[str]()
        for path, size in islice(self._files(folder), MOST_ENTRIES):
            parent, name = os.path.split(path)
            # Each sample may have made a folder of its own.
            sizes[kind_of_path(path if parent == folder else os.path.join(folder, "*", name))] += size
        return sizes

    def _files(self, folder: str) -> Iterator[tuple[str, int]]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if entry.path not in self._old):
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_mtime < self._since:
                        self._old.add(entry.path)
                    elif entry.is_dir(follow_symlinks=False):
                        yield from self._files(entry.path)
                    else:
                        yield entry.path, status.st_size
