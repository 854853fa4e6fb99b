import multiprocessing
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import datasets
import h5py
import numpy as np
import psutil
import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from torch.utils import data

import dsexplore as dx
from dsexplore.loader.faults import hazards
from tests.loader import faulty
from tests.loader.augmented import Lines
from tests.loader.faulty import Pictures, line_of, loader
from tests.support import MIB, ROOT, alone, codes, finding, linux_only, slow, stack

pytestmark = [linux_only, slow]


def through_datasets(pictures):
    """A Hugging Face dataset reads a whole batch in one call."""
    return datasets.Dataset.from_dict({"index": range(32)}).with_transform(pictures.of_rows)


def without(dataset, row):
    return data.Subset(dataset, [i for i in range(len(dataset)) if i != row])


def hang_of(stuck, seconds):
    """A hang is known only when the time is over, so a machine that has not reached it by then is given more."""
    report = dx.check(stuck, seconds=seconds)
    if not any(each.code == "loader-hang" and each.row for each in report.findings):
        report = dx.check(stuck, seconds=5 * seconds)
    return finding(report, "loader-hang")


def test_a_hang_has_its_stack_line_and_sample():
    stuck, before = faulty.with_held_lock(Pictures(faulty.wait_for_lock)), psutil.Process().children()
    found = hang_of(loader(stuck, timeout=4), seconds=7)
    assert found.row == 13 and found.message.startswith("Worker") and "← __getitem__ (faulty.py" in found.message
    assert f"{line_of(faulty.wait_for_lock)}: `with dataset.lock:`" in found.message
    assert set(psutil.Process().children()) <= set(before)


@alone
def test_a_hang_that_holds_the_interpreter_inside_a_batched_read():
    found = hang_of(loader(through_datasets(Pictures(faulty.backtrack)), 0), seconds=12)
    assert found.row == 13 and line_of(faulty.backtrack) in found.message


def test_a_slow_loader_is_no_hang():
    report = dx.check(loader(faulty.Blocks(wait=0.2), batch_size=100), seconds=3)
    assert codes(report) == ["not-checked"] and "larger seconds=" in report.findings[0].fix


def test_a_batch_that_cannot_be_sent():
    assert (
        "cannot pickle 'generator'"
        in finding(dx.check(loader(Pictures(), collate_fn=faulty.lazily)), "loader-hang").message
    )


@pytest.mark.parametrize(
    ("dataset", "workers", "words"),
    [
        (Pictures(faulty.unreadable), 2, ["OSError: image file is truncated", line_of(faulty.unreadable)]),
        (faulty.PictureStream(faulty.unreadable), 0, ["item 13", line_of(faulty.unreadable)]),
        (through_datasets(Pictures(faulty.crash)), 2, ["killed by SIGSEGV", line_of(faulty.crash)]),
        pytest.param(without(Pictures(faulty.run_out_of_memory), 20), 2, ["Worker", "killed by SIGKILL"], marks=stack),
    ],
    ids=["raises", "stream", "crashes", "killed"],
)
def test_the_sample_at_fault(dataset, workers, words):
    (found,) = dx.check(loader(dataset, workers), seconds=200).findings
    assert (found.code, found.row) == ("sample-error", 13) and all(word in found.message for word in words)


def test_a_failed_stack_shows_the_odd_shape_beside_the_usual_one():
    accelerated = prepare_data_loader(loader(Pictures(faulty.grey), batch_size=2, shuffle=False))
    next(iter(accelerated))
    accelerated.end()
    (found,) = dx.check(accelerated).findings
    assert (found.code, found.row) == ("collate-error", 13)
    assert "sample['image'] has shape (1, 8, 8), where most have shape (3, 8, 8)" in found.message


def test_the_edits_cure_them(system):
    freed = faulty.with_held_lock(Pictures(faulty.wait_for_lock))
    freed.lock = threading.Lock()
    cured = data.ConcatDataset([freed, without(Pictures(faulty.unreadable), 13), Pictures(faulty.grey)])
    report = dx.check(loader(cured, collate_fn=faulty.pad), seconds=60)
    assert codes(report) == ["spawn-unsafe"] and "`dataset.datasets[0].lock`" in report.findings[0].message
    assert "a whole epoch of 24 batches" in report.coverage


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rows.bin").write_bytes(bytes(range(64)))
    np.savez(tmp_path / "rows.npz", x=np.arange(64))
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"] = np.arange(64)
    return tmp_path


def states(dataset, generator):
    kept = dataset.rng.bit_generator.state, generator.get_state().tolist(), dataset.file.tell()
    return kept, random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_wrong_data_and_copied_memory_go_with_their_edits(folder):
    names, generator = faulty.long_names(), torch.Generator()
    dataset = faulty.Records(folder, names, opens_early=True)
    before = states(dataset, generator)
    report = dx.check(loader(dataset, batch_size=256, generator=generator), seconds=20)
    assert states(dataset, generator) == before
    assert set(codes(report)) == {"shared-handle", "spawn-unsafe", "repeated-randomness", "copy-on-read"}, str(report)
    handles = {Path(each.path).name: each.message for each in report.findings if each.code == "shared-handle"}
    assert len(handles) == 3 and "`dataset.file`" in handles["rows.bin"] and "`dataset.table`" in handles["rows.h5"]
    repeats = [each.message for each in report.findings if each.code == "repeated-randomness"]
    assert len(repeats) == 1 and "`dataset.rng` draws the same numbers in every worker" in repeats[0]
    assert "`dataset.names` and its 200,000 items" in finding(report, "copy-on-read").message

    cured = faulty.Records(folder, np.array(names), opens_early=False)
    assert codes(dx.check(loader(cured, batch_size=256, worker_init_fn=faulty.reseed), seconds=12)) == []


def test_handles_that_pickling_would_hide_and_a_seed_that_every_epoch_repeats(folder):
    report = dx.check(loader(faulty.Forgetful(folder, "n" * 32, True), 1, worker_init_fn=faulty.seed_by_worker))
    assert codes(report).count("shared-handle") == 3 and "spawn-unsafe" not in codes(report)
    assert any(
        "NumPy's global generator draws the same numbers in every epoch" in str(each) for each in report.findings
    )


def test_one_failed_read_does_not_hide_repeated_randomness():
    found = finding(dx.check(loader(faulty.Stumbling())), "repeated-randomness")
    assert "in every worker and in every epoch" in found.message


def test_careful_code_raises_no_alarm(folder):
    dataset = faulty.Careful(folder, multiprocessing.Value("i", 0))
    assert codes(dx.check(loader(dataset, shuffle=False))) == ["spawn-unsafe"]
    assert dataset.counter.value == 0 and (folder / "log.txt").read_text() == ""


def test_a_stream_that_repeats_its_noise():
    report = dx.check(loader(faulty.Noise(), persistent_workers=True))
    assert codes(report) == ["repeated-randomness"] and "in every worker, so" in report.findings[0].message


def test_what_cannot_be_copied_is_a_finding():
    dataset = Pictures()
    dataset.database = sqlite3.connect(":memory:")
    report = dx.check(loader(dataset))
    assert codes(report) == ["not-checked", "spawn-unsafe", "shared-handle"]
    assert all("`dataset.database`" in each.message for each in report.findings[1:])


def test_a_name_that_torch_has_dropped_is_not_the_loaders_fault(monkeypatch):
    healthy = loader(Pictures())
    monkeypatch.delattr(data.dataloader, "_DatasetKind")
    report = dx.check(healthy)
    assert codes(report) == ["not-checked"] and "_DatasetKind" in report.findings[0].message
    assert report.verdict == "The loader could not be checked."


def test_what_cannot_be_spawned():
    class Local(Pictures):
        pass

    doomed = loader(Local(), collate_fn=lambda samples: samples, multiprocessing_context="spawn")
    with pytest.raises(Exception, match=r"pickle|local"):
        iter(doomed)
    (found,) = dx.check(doomed).findings
    assert (found.code, found.severity) == ("spawn-unsafe", "error")
    assert "Move Local" in found.fix and "`collate_fn` is or holds a lambda" in found.message
    assert [each.severity for each in hazards.spawn_findings(loader(Local()))] == ["warning"]
    assert not list(hazards.spawn_findings(loader(Local(), 0)))
    shared = Pictures()
    shared.counter, shared.values = multiprocessing.get_context("spawn").Value("i"), torch.ones(3)
    assert not list(hazards.spawn_findings(loader(shared))) and not shared.values.is_shared()


def test_spawned_workers_are_followed_too():
    (found,) = dx.check(loader(Pictures(faulty.unreadable), 1, multiprocessing_context="spawn"), seconds=90).findings
    assert (found.code, found.row) == ("sample-error", 13)


def test_a_leak_is_told_from_copying():
    report = dx.check(loader(faulty.Blocks(leak=MIB // 2, rows=200)), seconds=60)
    assert codes(report) == ["memory-growth"] and "mostly in the workers" in report.findings[0].message


def test_a_queue_that_shared_memory_cannot_hold():
    ahead = shutil.disk_usage("/dev/shm").total // MIB
    report = dx.check(loader(faulty.Blocks(MIB // 4, rows=8 * ahead), prefetch_factor=ahead), seconds=8)
    found = finding(report, "shared-memory-low")
    assert f"{2 * ahead:,} batches of 1.0 MiB" in found.message and "prefetch_factor=2" in found.fix


def test_shared_memory_that_really_runs_out():
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=12m tmpfs /dev/shm && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no process mount a /dev/shm of its own")
    code = """
import dsexplore as dx
from tests.loader import faulty
blocks = faulty.Blocks(2**22, rows=40)
for workers in (2, 0):
    print([(each.code, each.fix[:17]) for each in dx.check(faulty.loader(blocks, workers)).findings])"""
    done = subprocess.run([*small, sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.splitlines() == ["[('shared-memory-low', 'Set num_workers=0')]", "[]"], done.stderr


def test_the_printed_lines_end_the_repeats_of_each_kind_of_generator():
    repeating = loader(faulty.Masked(), collate_fn=faulty.Jitter(), multiprocessing_context="fork")
    report = dx.check(repeating, seconds=240)
    assert codes(report).count("repeated-randomness") == 5
    repeating.worker_init_fn = Lines(report, loader=repeating)
    report = dx.check(repeating, seconds=240)
    assert set(codes(report)) <= {"spawn-unsafe"} and "a whole epoch" in report.coverage


@pytest.mark.parametrize("collate", [faulty.sparse, faulty.jagged])
def test_tensors_that_numpy_cannot_hold_are_no_fault(collate):
    report = dx.check(loader(Pictures(), 0, collate_fn=collate), seconds=240)
    assert codes(report) == [] and "a whole epoch of 8 batches" in report.coverage


def test_a_batch_that_dsexplore_cannot_read_is_not_checked():
    unreadable = data.DataLoader(range(8), 2, collate_fn=lambda rows: torch.zeros(len(rows), device="meta"))
    report = dx.check(unreadable, seconds=240)
    assert len(list(unreadable)) == 4 and codes(report) == ["not-checked"]


@pytest.mark.parametrize(("length", "expected"), [(75, []), (76, ["loader-hang"])])
def test_a_long_tmpdir_is_a_fault_only_where_it_is_one_for_the_user(monkeypatch, length, expected):
    if expected and sys.version_info >= (3, 13):
        pytest.skip("multiprocessing takes another folder")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        long = Path(f"{short}/".ljust(length, "x"))
        long.mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(long))
        report = dx.check(loader(Pictures(), 1), seconds=240)
        assert codes(report) == expected and all("TMPDIR" in each.fix for each in report.findings)
        assert not list(long.iterdir())
