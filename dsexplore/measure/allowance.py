"""How much memory, and how many cores, files and threads a job may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from dsexplore.base.units import parse_bytes

BUDGET_SHARE = 0.8  # of the available memory; the rest is for the page cache and for whatever else runs
THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class _MemoryFiles(NamedTuple):
    """Where a version of cgroups keeps its figures. `caches` are the parts of the usage that can be dropped."""

    controller: str  # as /proc/self/cgroup names it, which is not at all in v2
    limit: str
    usage: str
    caches: tuple[str, ...]

    def room_bytes(self, folder: Path) -> int:
        room = int((folder / self.limit).read_text()) - int((folder / self.usage).read_text())
        stats = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
        return room + sum(int(stats.get(name, 0)) for name in self.caches)


MEMORY_LIMITS = (
    _MemoryFiles("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    _MemoryFiles("", "memory.high", "memory.current", ("active_file", "inactive_file")),  # above it, a job crawls
    _MemoryFiles(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
)
# For each controller, the files that hold a quota of CPU time and then its period.
CPU_QUOTAS = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those around it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for level in [Path(group), *Path(group).parents]:
                yield root / "sys/fs/cgroup" / controller / level.relative_to("/")


def available_bytes(root: Path = Path("/")) -> int:
    """What can still be allocated: the least that the machine or any enclosing cgroup has left."""
    rooms = [psutil.virtual_memory().available]
    for files in MEMORY_LIMITS:
        for folder in _cgroups(root, files.controller):
            with suppress(OSError, ValueError):  # no such level in a container, or a limit of "max"
                rooms.append(files.room_bytes(folder))
    return max(0, min(rooms))


def budget_bytes(memory_budget: int | str | None) -> int:
    """The user's budget, or by default this rank's share of what is available."""
    if memory_budget is None:
        return int(BUDGET_SHARE * available_bytes() / local_ranks())
    return parse_bytes(memory_budget, "memory_budget")


def core_count(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or as many as the quota of a cgroup keeps busy."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for controller, names in CPU_QUOTAS.items():
        for folder in _cgroups(root, controller):
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:  # v1 writes -1 for none
                    counts.append(math.ceil(quota / period))
    return min(counts)


def _soft_limit(name: str) -> int | None:
    try:
        import resource
    except ImportError:  # on Windows
        return None
    limit, _ = resource.getrlimit(getattr(resource, name))
    return None if limit == resource.RLIM_INFINITY else limit


def open_file_limit() -> int | None:
    """The descriptors that one process may hold."""
    return _soft_limit("RLIMIT_NOFILE")


def task_limit(root: Path = Path("/")) -> int | None:
    """The processes and threads that the user, or an enclosing cgroup, may have in all."""
    limits = [_soft_limit("RLIMIT_NPROC")]
    for controller in ("", "pids"):
        for folder in _cgroups(root, controller):
            with suppress(OSError, ValueError):
                limits.append(int((folder / "pids.max").read_text()))
    return min(filter(None, limits), default=None)


def local_ranks() -> int:
    """How many ranks of this job run on this machine: as torchrun says, or all where they meet on loopback."""
    if (stated := os.environ.get("LOCAL_WORLD_SIZE", "")).isdigit():
        return max(1, int(stated))
    distributed = sys.modules.get("torch.distributed")
    has_group = distributed and distributed.is_available() and distributed.is_initialized()
    if distributed and has_group and os.environ.get("MASTER_ADDR") in THIS_MACHINE:
        return distributed.get_world_size()
    return 1
