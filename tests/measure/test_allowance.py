"""The limits of made-up cgroups, and the ranks that share a machine."""

import os

import pytest
import torch

from dsexplore.measure.allowance import available_bytes, budget_bytes, core_count, local_ranks


def cgroup(root, line, folder, files):
    """The process is in a group below the one that has these files."""
    paths = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    for path, text in {"proc/self/cgroup": line, **paths}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("0::/job/step", "job", ("memory.high", "memory.current", "inactive_file")),
        ("4:memory:/job/step", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_the_limit_of_an_enclosing_cgroup_counts(tmp_path, line, folder, names):
    limit, usage, cache = names
    files = {"memory.max": "max", limit: "1000", usage: "700", "memory.stat": f"{cache} 200", f"step/{limit}": "max"}
    assert available_bytes(cgroup(tmp_path, line, folder, files)) == 500


@pytest.mark.parametrize(
    ("line", "folder", "files", "cores"),
    [
        ("0::/job/step", "job", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", "job", {"cpu.max": "max 100000"}, 64),
        ("2:cpu,cpuacct:/job/step", "cpu/job", {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}, 1),
        ("2:cpu,cpuacct:/job/step", "cpu/job", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, line, folder, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert core_count(cgroup(tmp_path, line, folder, files)) == cores


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [({"LOCAL_WORLD_SIZE": "4"}, 4), ({"MASTER_ADDR": "localhost"}, 16), ({"MASTER_ADDR": "node-0"}, 1)],
)
def test_the_ranks_on_this_machine(monkeypatch, variables, ranks):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 16)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert local_ranks() == ranks
    monkeypatch.setattr("dsexplore.measure.allowance.available_bytes", lambda: 16_000)
    assert budget_bytes(None) == 12_800 // ranks and budget_bytes(9000) == 9000
