"""Fixes that are a command or a loader's setting. Several share a check, as each starts a child."""

import shutil
import subprocess
import textwrap
from types import SimpleNamespace

import pandas as pd
import pytest

import dsexplore as dx
from dsexplore.loader.faults import hazards
from dsexplore.loader.faults.order import Order
from dsexplore.loader.growth import copy_findings
from dsexplore.loader.profiling import causes
from dsexplore.loader.profiling.columns import Reading
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.profiling.edits import mapping_edits
from dsexplore.loader.structure import largest_hoard
from tests.advice.cases import BLOCK, QUOTED
from tests.integrity.test_check_webdataset import write_shards
from tests.support import MIB, codes, linux_only, slow, write_tar

pytestmark = slow
MAKE = """
    import numpy as np, torch
    def make(rows, **more):
        return torch.utils.data.DataLoader(rows, 16, **more)
"""


def given(findings):
    return SimpleNamespace(findings=list(findings))


@linux_only  # for GNU tar
@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("members-not-adjacent", ["d/1.cls", "d/10.cls", "d/1-b.cls", "d/1.txt", "d/10.txt", "d/1-b.txt"]),
        ("macos-members", ["d/._1.cls", "d/1.cls", "d/._2.cls", "d/2.cls"]),
    ],
)
def test_a_tar_is_packed_again(notebook, code, names):
    write_tar("a.tar", dict.fromkeys(names, b"1"))
    command = notebook.printed(dx.check("a.tar"), code, QUOTED)
    subprocess.run(f"tar -xf a.tar && {command} -cf b.tar d", shell=True, check=True)
    assert codes(dx.check("b.tar")) == []


@linux_only
def test_a_sorted_file_that_is_opened_early(notebook):
    songs = """
    class Songs:
        def __init__(self, path):
            self.path = path
            self.file = {}
        def __len__(self):
            return 128
        def __getitem__(self, at):
            {}
            self.file.seek(at * 10_000)
            return np.frombuffer(self.file.read(8), "u1").copy(), at // 32
    """
    notebook.run(MAKE + "    np.arange(10**6).tofile('a.bin')")
    notebook.run(songs.format("open(path, 'rb')", "pass"))
    before = notebook.run("dx.check(make(Songs('a.bin'), num_workers=2), seconds=240)")
    notebook.run(songs.format(None, notebook.printed(before, "shared-handle", QUOTED)))
    shuffle = notebook.printed(before, "weak-shuffle", r"(shuffle=\w+)")
    after = notebook.run(f"dx.check(make(Songs('a.bin'), num_workers=2, {shuffle}), seconds=240)")
    assert set(codes(after)) <= set(codes(before)) - {"shared-handle", "weak-shuffle"}


@linux_only
def test_a_stream_that_each_worker_reads_whole(notebook):
    songs = """
class Songs(torch.utils.data.IterableDataset):
    def __iter__(self):
        rows = range(64)
{}
        return iter(rows)
import webdataset
songs = webdataset.FluidWrapper(Songs()){}
    """
    ask = "dx.check(make(songs, num_workers=2), seconds=240)"
    notebook.run(MAKE)
    notebook.run(songs.format("", ""))
    share = textwrap.indent(notebook.printed(notebook.run(ask), "duplicate-samples", BLOCK), " " * 8)
    notebook.run(songs.format(share, ""))
    shared = notebook.run(ask)
    notebook.run(songs.format(share, notebook.printed(shared, "same-order", r"(\.shuffle\S+)")))
    assert "duplicate-samples" not in codes(shared) and "same-order" not in codes(notebook.run(ask))


def test_the_sampler_of_a_rank_is_told_to_shuffle(notebook):
    notebook.run(MAKE + "    rows = [at // 64 for at in range(256)]")
    ask = "make(rows, sampler=torch.utils.data.DistributedSampler(rows, 2, 0, {}))"

    def checked(setting):
        loader = notebook.run(ask.format(setting))
        epoch = SimpleNamespace(labels=[batch.tolist() for batch in loader], whole=True)
        return given(Order(loader, 1).shuffle(epoch, None))

    setting = notebook.printed(checked("shuffle=False"), "weak-shuffle", r"(\S+) to the DistributedSampler")
    assert checked(setting).findings == []


def test_fewer_workers_for_few_shards(notebook, tmp_path):
    notebook.run(MAKE + "    import webdataset")
    notebook.run(f"songs = webdataset.WebDataset({write_shards(tmp_path, [16, 16])!r}, shardshuffle=False)")
    before = notebook.run("dx.check(make(songs, num_workers=3))")
    loader = notebook.run(f"make(songs, {notebook.printed(before, 'too-few-shards', 'Set (.*?),')})")
    assert list(Order(loader, 1).shards()) == [] and loader.num_workers == 2


@linux_only
@pytest.mark.parametrize("room", [1, 4, 7, 12])
def test_a_queue_that_fits_shared_memory(notebook, monkeypatch, room):
    def checked(setting):
        loader = notebook.run(f"make(range(9999), **usual | dict({setting}))")
        traces = SimpleNamespace(stacked_bytes=SimpleNamespace(received=lambda: [MIB]))
        return given(hazards.shared_memory_findings(loader, traces, None))

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=room * MIB))
    notebook.run(MAKE + "    usual = dict(num_workers=4, prefetch_factor=4, persistent_workers=True)")
    assert checked(notebook.printed(checked(""), "shared-memory-low", "Set (.*), or")).findings == []


def test_workers_are_kept(notebook):
    def checked(setting):
        batches = pd.DataFrame({"wait_seconds": [5] + [0.01] * 19, "step_seconds": 0})
        return given(causes.restart_findings(notebook.run(f"make(range(320), num_workers=2, {setting})"), batches, 20))

    notebook.run(MAKE)
    assert checked(notebook.printed(checked(""), "workers-restart", "Pass (.*?),")).findings == []


def test_thread_pools_are_limited(notebook):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    found = given(causes.thread_findings(Usage(2, 1, 1, 0, 0, 2, 6, 2), workers=2))
    notebook.run("import numpy, threadpoolctl")
    with threadpoolctl.threadpool_limits(2):  # which puts the limits back
        notebook.run(notebook.printed(found, "thread-contention", r"Call (\S+)"))
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}


def test_an_indices_mapping_is_written_out(notebook):
    from dsexplore.loader._internals import has_indices_mapping

    notebook.run("import datasets; clips = datasets.Dataset.from_dict({'n': range(99)}).shuffle(seed=0)")
    before = notebook["clips"]
    found = given(edit.finding(before) for edit in mapping_edits(Reading(before, [[0, 1]], True, False)))
    notebook.run(notebook.printed(found, "indices-mapping", BLOCK))
    assert not has_indices_mapping(notebook["clips"]) and notebook["clips"][:] == before[:]


@pytest.mark.parametrize(("library", "row"), [("np", "f'{n:0100}'"), ("pyarrow", "{'n': n, 'path': str(n)}")])
def test_a_list_of_objects_becomes_one_array(notebook, library, row):
    notebook.run(MAKE + f"    import pyarrow; rows = [{row} for n in range(150_000)]")
    rise = pd.DataFrame({"batch": [0, 999], "worker_bytes": [0, 99 * MIB], "resident_bytes": 500 * MIB})
    found = given(copy_findings(rise, largest_hoard(notebook.run("make(rows)")), 2, 16))
    assert "150,000 items" in found.findings[0].message
    notebook.run("array = " + notebook.printed(found, "copy-on-read", rf"({library}\.array)\(…\)") + "(rows)")
    item = notebook.printed(found, "copy-on-read", r"(\[index\]\S+\))") if library == "pyarrow" else "[index]"
    assert notebook.run(f"index = 7; array{item} == rows[index]") and not largest_hoard(notebook.run("make(array)"))


def test_an_array_is_opened_once(notebook):
    notebook.run("""
        import h5py, numpy
        with h5py.File('a.h5', 'w') as file:
            file.create_dataset('x', data=numpy.ones((2000, 100)), chunks=(1000, 100))
    """)
    loop = (
        "with h5py.File('a.h5') as file, dx.profile_h5() as seen:\n {}\n for at in range(0, 2000, 20): {}[at:at + 20]"
    )
    notebook.run(loop.format("pass", "file['x']"))
    notebook.run(loop.format(notebook.printed(notebook["seen"], "chunk-cache-lost", QUOTED), "array"))
    assert "chunk-cache-lost" not in codes(notebook["seen"])
