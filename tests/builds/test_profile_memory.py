import json
import signal
import subprocess
import sys
import tempfile
import threading
import time

import datasets
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from datasets.arrow_writer import ArrowWriter
from IPython.core.error import UsageError
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.builds.profiling.cells import TuneCall
from dsexplore.builds.profiling.profile import WriterBatch
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack

pytestmark = slow


def above_now(extra):
    with dx.profile_memory() as profile:
        pass
    return profile.peak_bytes + extra


def rise(profile):
    return profile.peak_bytes - profile.samples["memory_bytes"][0]


def blobs(rows, size):
    for index in range(rows):
        time.sleep(0.002)
        yield {"blob": bytes([index % 250 + 1]) * size}


def test_a_spike_inside_c_code_is_seen(system):
    with dx.profile_memory() as profile:
        max(b"x" * (400 * MIB) for _ in [0]).count(b"xy")  # neither call lets another thread run
    assert rise(profile) == pytest.approx(400 * MIB, rel=0.1) and not profile.findings
    assert isinstance(profile, dx.MemoryProfile) and repr(profile) == "<MemoryProfile: no findings>"
    assert json.loads(json.dumps(profile.to_dict(), allow_nan=False))["peak_bytes"] == profile.peak_bytes


def test_child_processes_count_and_the_watcher_does_not(system):
    before = psutil.Process().children()
    with dx.profile_memory() as profile:
        subprocess.run([sys.executable, "-c", "import time; held = b'x' * 300 * 2**20; time.sleep(0.5)"], check=True)
    workers = profile.samples["worker_bytes"]
    assert workers.max() - workers[0] == pytest.approx(300 * MIB, rel=0.1)
    assert psutil.Process().children() == before and (before or workers[0] == 0)


@stack
def test_flushes_and_batches_are_marked_and_the_writer_is_named(tmp_path):
    methods = dict(vars(ArrowWriter)), dict(vars(torch.utils.data.dataloader._BaseDataLoaderIter))
    with dx.profile_memory() as profile:
        options = {"gen_kwargs": {"rows": 130, "size": MIB}, "writer_batch_size": 60}
        dataset = datasets.Dataset.from_generator(blobs, cache_dir=str(tmp_path), **options)
        list(DataLoader(torch.zeros(10, 5), 4))
    assert profile.batches["source"].tolist() == ["writer"] * 3 + ["loader"] * 3
    assert profile.batches["rows"].tolist() == [60, 60, 10, 4, 4, 2]
    assert profile.batches["batch_bytes"][:3].sum() == dataset.data.nbytes
    assert "60 rows" in finding(profile, "writer-batch").message
    assert "dx.tune(blobs, gen_kwargs={'rows': 130, 'size': 1048576})" in str(profile)
    assert methods == (dict(vars(ArrowWriter)), dict(vars(torch.utils.data.dataloader._BaseDataLoaderIter)))
    assert len(profile.plot().axes[0].lines) == 2


def test_the_writer_is_not_blamed_for_other_memory(tmp_path):
    with dx.profile_memory() as profile:
        held = b"x" * 500 * MIB
        datasets.Dataset.from_generator(blobs, gen_kwargs={"rows": 30, "size": MIB}, cache_dir=str(tmp_path))
    assert held and not profile.findings


@linux_only
@stack
def test_the_flushes_of_map_workers_are_marked(tmp_path):
    def widen(row):
        return {"blob": bytes([row["n"] + 1]) * MIB}

    dataset = datasets.Dataset.from_dict({"n": range(200)})
    with dx.profile_memory() as profile:
        dataset.map(widen, False, num_proc=2, batch_size=None, cache_file_name=str(tmp_path / "out.arrow"))
    assert profile.batches["rows"].tolist() == [100, 100]
    assert (
        "dx.tune_map(dataset, widen, with_indices=False, num_proc=2, batch_size=None"
        in finding(profile, "writer-batch").fix
    )


def test_the_limit_ends_the_block(system):
    held, limit, handler = [], above_now(200 * MIB), signal.getsignal(signal.SIGINT)
    with dx.profile_memory(limit=limit) as profile:
        for _ in range(400):
            held.append(b"x" * 4 * MIB)
            time.sleep(0.01)
    assert 30 < len(held) < 200 and profile.peak_bytes > limit and codes(profile) == ["memory-limit"]
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("batch", [1000, 70], ids=["while it fills", "before its flush"])
def test_a_stopped_build_does_not_flush_its_batch(tmp_path, batch):
    code = f"""
import os, time, dsexplore as dx
with dx.profile_memory(limit="620MiB") as profile:
    from datasets import Dataset  # inside the block, so it is patched as it loads
    def rows():
        for index in range(2000):
            time.sleep(0.01)
            yield {{"blob": os.urandom(16) * 2**18}}
    Dataset.from_generator(rows, cache_dir={str(tmp_path)!r}, writer_batch_size={batch})
print(profile.peak_bytes >> 20, *(finding.code for finding in profile.findings))"""
    peak, *found = run_python(code).split()
    assert int(peak) < 750 and found == ["memory-limit", "writer-batch"]
    assert not list(tmp_path.rglob("*.arrow"))


def test_the_profile_survives_an_exception_and_an_interrupt(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ZeroDivisionError), dx.profile_memory() as profile:
        print(1 / 0)
    assert "print(1 / 0)" in finding(profile, "block-error").message and profile.peak_bytes
    with dx.profile_memory(limit="1000GiB") as profile:
        raise KeyboardInterrupt
    assert codes(profile) == ["interrupted"] and not list(tmp_path.iterdir())


@stack
def test_the_batches_of_a_loader_with_workers():
    with dx.profile_memory() as profile:
        list(DataLoader(torch.zeros(10, 5), 4, num_workers=1))
    assert profile.batches["rows"].tolist() == [4, 4, 2] and not profile.findings


def test_a_name_that_torch_has_dropped_does_not_harm_the_block(monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(torch.utils.data.dataloader, "_BaseDataLoaderIter")
        with dx.profile_memory() as profile:
            pass
    assert "_BaseDataLoaderIter" in finding(profile, "not-checked").message and profile.peak_bytes


def test_a_profile_is_a_plain_record():
    call = TuneCall("dx.tune_map", ("songs", "widen", "batched=True"), "batch_size")
    sizes = {"main_bytes": [MIB, 900 * MIB], "worker_bytes": 0, "shared_bytes": 0, "mapped_bytes": 0}
    samples = pd.DataFrame({"seconds": [0.0, 1.0], "memory_bytes": sizes["main_bytes"], **sizes})
    batches = pd.DataFrame(columns=["source", "seconds", "rows", "batch_bytes", "took_seconds", "memory_bytes"])
    batch = WriterBatch(1000, 800 * MIB, 0, 1, call.cell(), call.cell(900 * MIB), call.setting)
    profile = dx.MemoryProfile(samples, batches, 900 * MIB, batch)
    assert finding(profile, "writer-batch").fix.startswith("Pass a smaller batch_size=. dx.tune_map(songs, widen,")
    assert str(profile).endswith('dx.tune_map(songs, widen, batched=True, memory_limit="900 MiB")')
    assert "<img" in profile._repr_html_() and profile.to_dict()["writer_batch"]["tune_cell"] == call.cell()


def test_wrong_calls():
    with pytest.raises(dx.OptionError, match="already holds"), dx.profile_memory("1MiB"):
        pass
    with pytest.raises(dx.OptionError, match="not a size"):
        dx.profile_memory("lots")
    with dx.profile_memory() as profile, pytest.raises(AttributeError, match="once its `with` block has ended"):
        print(profile.peak_bytes)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dsexplore-w")]


def test_the_cell_magic(shell):
    profile = shell.run_cell_magic("dsexplore", "memory --limit 1000GiB", "made = 2\n%time made += 1")
    assert shell.user_ns["made"] == 3 and shell.user_ns["memory_profile"] is profile
    with pytest.raises(KeyError):
        shell.run_cell_magic("dsexplore", "memory failed", "pass\n{}['a']")
    assert "line 3" in finding(shell.user_ns["failed"], "block-error").message
    for line, problem in [
        ("cpu", "profile this cell"),
        ("memory --seconds 3", "--limit"),
        ("memory --limit x", "size"),
    ]:
        with pytest.raises(UsageError, match=problem):
            shell.run_cell_magic("dsexplore", line, "pass")
    assert np.all(np.diff(profile.samples["seconds"]) >= 0)
