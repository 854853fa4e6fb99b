"""Descriptors, threads, processes, maps, shared memory and temporary files that grow with every batch."""

import mmap
import os
import subprocess
import tempfile
import threading

import pytest
import torch
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.loader import resources
from dsexplore.loader.running_out import JOB, MAIN, WORKERS, Look, Use, growth_findings, steady_rate
from dsexplore.measure.allowance import open_file_limit, task_limit
from tests.support import finding, linux_only, run_python, slow

LOOKS = [2, 3, 4, 5, 6, 7, 9, 11, 14, 18, 23, 29, 37, 48, 49]
CODES = {resource.code for resource in resources.RESOURCES}


def growing(profile):
    return [each.code for each in profile.findings if each.code in CODES]


@pytest.mark.parametrize(
    ("amount", "ready", "rate"),
    [
        (lambda at: 40 + 2 * at, lambda _: 0, 2),
        (lambda at: 40 + 2 * at, lambda at: at % 3, 2),
        (lambda _: 40, lambda _: 0, 0),
        (lambda at: min(at, 30) * 4, lambda _: 0, 0),  # a cache that has filled
        (lambda at: round(100 * (1 - 0.92**at)), lambda _: 0, 0),  # a handle for each shard, met by a shuffle
        (lambda at: 100 * (at > 25), lambda _: 0, 0),  # a pool that starts late
        (lambda at: 8 * (at % 20), lambda _: 0, 0),  # what the garbage collector closes
        (lambda at: 10 * (at // 6), lambda at: at // 6, 0),  # a prefetch queue that fills slowly
    ],
)
def test_only_a_steady_rise_counts(amount, ready, rate):
    assert steady_rate([Look(at, amount(at), ready(at)) for at in LOOKS], least=12) == rate


def test_workers_that_end_before_the_stream_hide_nothing():
    looks = [Look(at, 3 * at, processes=2) for at in LOOKS[:-1]]
    assert steady_rate([*looks, Look(49, 5, processes=1)], least=12, in_workers=True) == 3


def test_the_finding_gives_the_batch_and_says_where_a_restart_comes_first():
    use = Use(resources.OPEN_FILES, WORKERS, 49, 224, 4.0, 1024, "/data/*.h5")
    assert growth_findings([use], None)[0].message == (
        "The open files of a worker rose by 4 a batch, to 224 at batch 49: mostly /data/*.h5. "
        "At that rate, the limit of 1,024 (ulimit -n) is hit at about batch 249."
    )
    assert "workers restart" in growth_findings([use], 100)[0].message
    assert "workers restart" not in growth_findings([use], 300)[0].message
    assert "limit" not in growth_findings([use._replace(limit=None)], None)[0].message


def test_a_cgroup_limits_the_threads(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job\n")
    (tmp_path / "sys/fs/cgroup/job").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/pids.max").write_text("37\n")
    (tmp_path / "sys/fs/cgroup/job/pids.max").write_text("max\n")
    assert task_limit(tmp_path) == 37


@slow
@linux_only
def test_kept_batches_use_up_descriptors_and_copies_do_not(tmp_path):
    loader = DataLoader(torch.utils.data.TensorDataset(torch.ones(80, 4), torch.ones(80)), 2, num_workers=1)
    kept = []
    profile = dx.profile_loader(loader, batches=30, step=lambda batch: kept.extend(batch))
    found = finding(profile, "open-files-growth")
    assert growing(profile) == ["open-files-growth"] and "main process" in found.message
    assert "tensors from workers" in found.message and "`tensor.clone()`" in found.fix
    row = dx.load(profile.save(tmp_path / "a.json")).resources.set_index(["resource", "where"]).loc["open files", MAIN]
    assert row["limit"] == open_file_limit() and row["runs_out_at_batch"] > 30
    kept.clear()
    copies = dx.profile_loader(loader, batches=30, step=lambda batch: kept.extend(each.clone() for each in batch))
    assert growing(copies) == []


@slow
@linux_only
def test_a_run_that_hits_the_limit_says_why():
    code = """
import resource, dsexplore as dx
dx.profile_loader(range(3))
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
kept = []
profile = dx.profile_loader(range(50), step=lambda _: kept.extend(open("/dev/null") for _ in range(10)))
last = profile.resources["runs_out_at_batch"].min()
print([each.code for each in profile.notes], abs(last - len(profile.batches)) <= 3)"""
    assert run_python(code) == "['step-error', 'open-files-growth'] True"


class Leaky:
    """Each sample takes some of everything, and gives it back only if `is_tidy`."""

    def __init__(self, folder, is_tidy):
        self.folder = folder
        self.is_tidy = is_tidy
        self.releases = []

    def __len__(self):
        return 64

    def __getitem__(self, index):
        for _ in range(4):  # more than the start of a program holds open for a moment
            self.releases.append(open(self.folder / "a.bin", "rb").close)  # noqa: SIM115
        done = threading.Event()
        thread = threading.Thread(target=done.wait, daemon=True)
        thread.start()
        program = subprocess.Popen(["true"])
        self.releases += [done.set, thread.join, program.wait]
        for folder in ("shm", "tmp"):
            path = self.folder / folder / f"{os.getpid()}-{index}.wav"
            path.write_bytes(bytes(2**17))
            self.releases.append(path.unlink)
        if self.is_tidy:
            self.release()
        return index

    def release(self):
        while self.releases:
            self.releases.pop(0)()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("shm", "tmp"):
        (tmp_path / name).mkdir()
    (tmp_path / "a.bin").write_bytes(bytes(100))
    monkeypatch.setattr(resources, "SHARED_FOLDER", str(tmp_path / "shm"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path


@slow
@linux_only
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("is_tidy", [False, True])
def test_each_resource_is_watched_in_each_place(folder, workers, is_tidy):
    dataset = Leaky(folder, is_tidy)
    options = {"prefetch_factor": 1, "multiprocessing_context": "fork"} if workers else {}
    profile = dx.profile_loader(DataLoader(dataset, 2, num_workers=workers, collate_fn=list, **options), batches=30)
    dataset.release()
    if is_tidy:
        assert growing(profile) == []
        return
    assert set(growing(profile)) == CODES - {"memory-map-growth"}  # those are the stacks of the threads
    grown = profile.resources.query("growth_per_batch > 0").set_index("resource")
    assert set(grown["where"]) == {JOB, WORKERS if workers else MAIN}
    assert grown.loc["open files", "mostly"] == f"{folder}/*.bin"
    assert grown.loc["temporary files", "mostly"] == f"{folder}/tmp/*.wav"


@linux_only
@pytest.mark.parametrize("is_kept", [True, False])
def test_maps_without_a_descriptor(is_kept):
    kept = []

    def step(_):
        kept.extend(mmap.mmap(-1, 4096) for _ in range(4))
        if not is_kept:
            kept.clear()

    assert growing(dx.profile_loader(range(40), step=step)) == ["memory-map-growth"] * is_kept
