"""Profiles that overlap, that fill the temporary folder, or whose process is killed."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.process import BaseProcess

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader, dataloader

import dsexplore as dx
from dsexplore.hdf5.profiling.recorder import H5Recorder
from dsexplore.measure.patches import Patches
from tests.hdf5.h5rows import Rows, on_small_disk
from tests.support import codes, linux_only, slow, stack


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.ones((100, 4))
        file["y"] = np.arange(100)
    return tmp_path / "a.h5"


def patched_state():
    classes = (h5py.Dataset, BaseProcess, dataloader._BaseDataLoaderIter)
    return [dict(vars(each)) for each in classes], signal.getsignal(signal.SIGINT), list(sys.meta_path)


@pytest.mark.parametrize("ending", list(itertools.permutations(range(3))))
def test_patches_end_in_any_order(ending):
    class Word:
        def letters(self):
            return set()

    original = Word.letters
    patches = [Patches() for _ in ending]
    for number, each in enumerate(patches):
        each.wrap(Word, "letters", lambda below, number=number: lambda word: below(word) | {number})
    for count, number in enumerate(ending):
        assert Word().letters() == set(ending[count:])
        patches[number].undo()
    assert Word.letters is original


def test_two_patches_wait_for_one_import(tmp_path, monkeypatch):
    (tmp_path / "awaited_twice.py").write_text("seen = []")
    monkeypatch.syspath_prepend(tmp_path)
    patches = [Patches(), Patches()]
    for number, each in enumerate(patches):
        each.when_imported("awaited_twice", lambda module, number=number: module.seen.append(number))
    import awaited_twice

    for each in patches:
        each.undo()
    assert sorted(awaited_twice.seen) == [0, 1]


@slow
def test_overlapping_profiles_each_see_their_own_time(path):
    before = patched_state()
    first, second, memory = dx.profile_h5(seconds=600), dx.profile_h5(seconds=600), dx.profile_memory("1000GiB")
    with h5py.File(path) as file:
        for step in (first.__enter__, memory.__enter__, second.__enter__):
            step()
            file["x"][0]
        for recorder in (first, memory, second):
            recorder.__exit__(None, None, None)
            file["x"][0]
    assert (first.read_count, second.read_count) == (3, 3)
    assert patched_state() == before


@slow
def test_profiles_that_overlap_in_two_threads(path):
    before = patched_state()
    entered, may_end = threading.Event(), threading.Event()
    other = dx.profile_h5()

    def record():
        with other:
            entered.set()
            may_end.wait()

    thread = threading.Thread(target=record)
    with dx.profile_h5():
        thread.start()
        entered.wait()
    may_end.set()
    thread.join()
    assert other.read_count == 0
    assert patched_state() == before


@slow
@linux_only
@stack
def test_nested_profiles_both_see_workers(path):
    with dx.profile_h5() as outer, dx.profile_h5() as inner:
        list(DataLoader(Rows(path, 100), 20, num_workers=2))
    assert outer.read_count == inner.read_count == 200


@slow
def test_the_end_of_an_outer_block_passes_through_an_inner_one(monkeypatch):
    reached = []
    entered = threading.Event()
    wait = H5Recorder._wait
    monkeypatch.setattr(H5Recorder, "_wait", lambda *arguments: entered.wait(200) and wait(*arguments))
    with dx.profile_h5(seconds=0.01) as outer:
        with dx.profile_h5(seconds=600):
            entered.set()
            time.sleep(600)
        reached.append("the rest")
    assert not reached
    assert codes(outer) == ["stopped", "no-reads"]


@slow
@linux_only
def test_a_full_temporary_folder_does_not_harm_the_block(path, tmp_path):
    code = f"""
import multiprocessing, os, tempfile, time, h5py, dsexplore as dx
from dsexplore.measure.meter import own_bytes
tempfile.tempdir = DISK
def read(count):
    with h5py.File({str(path)!r}) as file:
        y = file["y"]
        assert sum(y[row % 100] for row in range(count)) == count * 49.5
with dx.profile_h5() as profile:
    read(20_000)
print(profile.read_count, "record-incomplete" in repr(profile))
with dx.profile_h5() as profile:
    worker = multiprocessing.get_context("fork").Process(target=read, args=(5000,))
    worker.start()
    worker.join()
print(worker.exitcode, 0 < profile.read_count < 5000, "record-incomplete" in repr(profile))
with open(DISK + "/filler", "wb", buffering=0) as filler:
    filler.write(bytes(2**20))
with dx.profile_memory(limit=own_bytes() + 2**27) as profile:
    held = [time.sleep(0.01) or b"x" * 2**22 for _ in range(200)]
print(repr(profile), os.listdir(DISK))"""
    lines = on_small_disk(code, tmp_path, 2**18).splitlines()
    assert lines == ["20000 False", "0 True True", "<MemoryProfile: memory-limit> ['filler']"]


@slow
@linux_only
def test_a_killed_kernel_leaves_no_folder(tmp_path):
    code = """
import os, time, dsexplore as dx
with dx.profile_h5(), dx.profile_memory():
    if not os.fork():  # a worker, which holds the kernel's pipes open
        time.sleep(600)
    print(flush=True)
    time.sleep(600)"""
    options = {"env": {**os.environ, "TMPDIR": str(tmp_path)}, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, **options) as kernel:
        try:
            kernel.stdout.readline()
            assert len(list(tmp_path.glob("dsx-*"))) == 2
            kernel.kill()
            deadline = time.monotonic() + 30
            while list(tmp_path.iterdir()) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert not list(tmp_path.iterdir())
        finally:
            os.killpg(kernel.pid, signal.SIGKILL)
