"""How much memory and how many cores a job may use."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from dsexplore.base.units import parse_bytes

BUDGET_SHARE = 0.8  # of the available memory; the rest is for the page cache and for whatever else runs


class _Cgroup(NamedTuple):
    """Where a version of cgroups keeps its figures. `caches` are the parts of the usage that can be dropped."""

    mount: str
    limit: str
    usage: str
    caches: tuple[str, ...]

    def room_bytes(self, folder: Path) -> int:
        room = int((folder / self.limit).read_text()) - int((folder / self.usage).read_text())
        stats = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
        return room + sum(int(stats.get(name, 0)) for name in self.caches)


# By the controller's name in /proc/self/cgroup, which is empty for v2.
CGROUPS = {
    "": _Cgroup("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Cgroup(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}


def available_bytes(root: Path = Path("/")) -> int:
    """What can still be allocated: the least that the machine or any enclosing cgroup has left."""
    rooms = [psutil.virtual_memory().available]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        for controller in CGROUPS.keys() & controllers.split(","):
            cgroup = CGROUPS[controller]
            for level in [Path(group), *Path(group).parents]:
                folder = root / "sys/fs/cgroup" / cgroup.mount / level.relative_to("/")
                with suppress(OSError, ValueError):  # no such level in a container, or a limit of "max"
                    rooms.append(cgroup.room_bytes(folder))
    return max(0, min(rooms))


def budget_bytes(memory_budget: int | str | None) -> int:
    """The user's budget, or a default from what is available."""
    if memory_budget is None:
        return int(BUDGET_SHARE * available_bytes())
    return parse_bytes(memory_budget, "memory_budget")


def core_count() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
