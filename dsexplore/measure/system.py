"""What the system says of a process's memory: through /proc on Linux, and through psutil elsewhere."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil

TRUST_SECONDS = 0.5  # a descriptor that was the same twice is not read again for this long
FORKED_WITHOUT_EXEC = 0x40  # a flag in /proc/PID/stat


class Pages(NamedTuple):
    """Bytes in memory, by what backs them."""

    private: int
    shared: int
    mapped: int


class Shares(NamedTuple):
    """An exact reading. `fair` splits each page among the processes that hold it; `own` is what no other holds."""

    whole: Pages
    fair: Pages
    own: int


class PortableProbe:
    """It cannot see shared memory that no process has mapped. A process that has ended reads as None."""

    sees_shared = False

    def children(self, pid: int) -> list[int]:
        try:
            return [child.pid for child in psutil.Process(pid).children(recursive=True)]
        except psutil.Error:
            return []

    def resident(self, pid: int) -> Pages | None:
        try:
            info = psutil.Process(pid).memory_info()
        except psutil.Error:
            return None
        mapped = getattr(info, "shared", 0)
        return Pages(info.rss - mapped, 0, mapped)

    def shares(self, pid: int, is_root: bool) -> Shares | None:
        if (whole := self.resident(pid)) is None:
            return None
        try:
            own = psutil.Process(pid).memory_full_info().uss
        except psutil.Error:  # macOS refuses this for other processes, which it spawns and so shares little with
            return Shares(whole, whole, whole.private)
        fair = whole if is_root else Pages(min(own, whole.private), 0, 0)
        return Shares(whole, fair, own)

    def shared_files(self, pids: list[int]) -> int:
        return 0

    def is_forked(self, pid: int) -> bool:
        try:
            process = psutil.Process(pid)
            parent = process.parent()
            return parent is not None and process.cmdline() == parent.cmdline()
        except psutil.Error:
            return False


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 65536)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _sizes(text: bytes, *names: bytes) -> list[int] | None:
    found = [re.search(b"\n" + name + rb":\s*(\d+)", text) for name in names]
    return [int(match[1]) * 1024 for match in found if match] if all(found) else None


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


class ProcProbe(PortableProbe):
    """A hundred times as quick, and sees the batches that wait in shared memory."""

    sees_shared = True

    def __init__(self) -> None:
        self._links: dict[int, dict[str, tuple[str, float]]] = {}

    def children(self, pid: int) -> list[int]:
        tasks = f"/proc/{pid}/task"
        direct = [int(child) for task in _list(tasks) for child in _read(f"{tasks}/{task}/children").split()]
        return direct + [descendant for child in direct for descendant in self.children(child)]

    def resident(self, pid: int) -> Pages | None:
        sizes = _sizes(_read(f"/proc/{pid}/status"), b"RssAnon", b"RssShmem", b"RssFile")
        return Pages(*sizes) if sizes else None

    def shares(self, pid: int, is_root: bool) -> Shares | None:
        names = b"Anonymous", b"Pss_Anon", b"Pss_Shmem", b"Pss_File", b"Private_Dirty"
        sizes = _sizes(_read(f"/proc/{pid}/smaps_rollup"), *names)
        whole = self.resident(pid)
        if not sizes or not whole:
            return None
        private, fair_private, fair_shared, fair_mapped, own = sizes
        return Shares(whole._replace(private=private), Pages(fair_private, fair_shared, fair_mapped), own)

    def shared_files(self, pids: list[int]) -> int:
        """A prefetched batch is a file that a process holds open but has not mapped, so RSS and PSS both miss it."""
        paths = [path for pid in pids for path in self._open_shared_files(pid)]
        # torch's file_system strategy closes its files, and names them after their maker.
        makers = tuple(f"torch_{pid}_" for pid in pids)
        paths += [f"/dev/shm/{name}" for name in _list("/dev/shm") if name.startswith(makers)]
        blocks = {}
        for path in paths:
            with suppress(OSError):
                status = os.stat(path)
                blocks[status.st_dev, status.st_ino] = status.st_blocks
        return 512 * sum(blocks.values())

    def _open_shared_files(self, pid: int) -> Iterator[str]:
        """A kernel and each of its workers hold a hundred descriptors. Those that stay the same are read seldom."""
        now = time.monotonic()
        before = self._links.get(pid, {})
        links = dict[str, tuple[str, float]]()
        for name in _list(f"/proc/{pid}/fd"):
            link, trusted_until = before.get(name, ("", 0.0))
            if now > trusted_until:
                try:
                    target = os.readlink(f"/proc/{pid}/fd/{name}")
                except OSError:
                    continue
                is_shared = target.startswith(("/dev/shm/", "/memfd:"))
                if target == link and not is_shared:
                    trusted_until = now + TRUST_SECONDS
                link = target
                if is_shared:
                    yield f"/proc/{pid}/fd/{name}"
            links[name] = link, trusted_until
        self._links[pid] = links

    def is_forked(self, pid: int) -> bool:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        return bool(fields) and bool(int(fields[6]) & FORKED_WITHOUT_EXEC)


def own_peak_bytes() -> int:
    """The most that this process has held, however briefly, less its mapped files. 0 where the system does not say."""
    sizes = _sizes(_read("/proc/self/status"), b"VmHWM", b"RssFile") if best_probe().sees_shared else None
    return sizes[0] - sizes[1] if sizes else 0


@cache
def _has_proc() -> bool:
    """Sandboxes and old kernels have a /proc without these parts."""
    pid = os.getpid()
    return os.path.exists(f"/proc/{pid}/task/{pid}/children") and b"Pss_Anon" in _read("/proc/self/smaps_rollup")


def best_probe() -> PortableProbe:
    """DSEXPLORE_PORTABLE=1 takes the paths of macOS and Windows on Linux too."""
    return ProcProbe() if not os.environ.get("DSEXPLORE_PORTABLE") and _has_proc() else PortableProbe()
