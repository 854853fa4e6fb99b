import dataclasses
import json
import time
import types

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import BatchEncoding

import dsexplore as dx
from dsexplore.base.units import parse_bytes
from tests.loader.faulty import Blocks, Names, long_names
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack


@slow
@linux_only
@pytest.mark.parametrize(("workers", "rows"), [(2, 400), (4, 160)])
def test_a_leak_in_workers_is_measured(system, workers, rows):
    profile = dx.profile_loader(DataLoader(Blocks(leak=2 * MIB, rows=rows), 4, num_workers=workers), batches=40)
    assert profile.growth_bytes_per_batch == pytest.approx(8 * MIB, rel=0.15)
    message = finding(profile, "memory-growth").message
    last = int(message.split("about batch ")[1].split(".")[0].replace(",", ""))
    assert "workers" in message and last == pytest.approx(40 + profile.available_bytes / (8 * MIB), rel=0.15)


@stack
@slow
@linux_only
def test_batches_that_the_loop_keeps_are_a_leak_too():
    kept = []
    profile = dx.profile_loader(DataLoader(Blocks(MIB), 4, num_workers=2), batches=40, step=kept.append)
    assert profile.growth_bytes_per_batch == pytest.approx(4 * MIB, rel=0.15)


@slow
@linux_only
def test_copied_objects_are_told_from_a_leak():
    def found(names):
        return dx.profile_loader(DataLoader(Names(names), 64, shuffle=True, num_workers=2), batches=60)

    names = long_names()
    profile = found(names)
    assert "`dataset.names`" in finding(profile, "copy-on-read").fix and profile.growth_bytes_per_batch == 0
    assert "copy-on-read" not in codes(found(np.array(names)))


@slow
@pytest.mark.parametrize("dataset", [Blocks(), Blocks(MIB), Blocks(4 * MIB), Blocks(leak=4 * MIB, warm=24)])
@pytest.mark.parametrize("workers", [0, 2])
def test_warm_up_is_no_leak(dataset, workers):
    profile = dx.profile_loader(DataLoader(dataset, 4, num_workers=workers), batches=40)
    dataset.kept.clear()
    assert "memory-growth" not in codes(profile)


@slow
@linux_only
@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_prefetched_batches_count_and_forked_pages_count_once(strategy):
    code = """
        import json, sys, time, torch, dsexplore as dx
        torch.multiprocessing.set_sharing_strategy(sys.argv[1])
        ballast = b"x" * 500 * 2**20
        loader = torch.utils.data.DataLoader([torch.ones(2**20)] * 400, 4, num_workers=2, prefetch_factor=4)
        profile = dx.profile_loader(loader, batches=8, step=lambda batch: time.sleep(0.3))
        print(json.dumps(profile.to_dict()["batches"][-1]))"""
    last = json.loads(run_python(code, strategy))
    assert 8 * 16 * MIB <= last["shared_bytes"] <= 10.2 * 16 * MIB  # the queue, this batch and perhaps the last
    manager = 300 * MIB if strategy == "file_system" and torch.version.cuda else 0  # which loads the CUDA libraries
    assert last["main_bytes"] > 500 * MIB and last["worker_bytes"] < 150 * MIB + manager
    assert last["memory_bytes"] == last["main_bytes"] + last["worker_bytes"] + last["shared_bytes"]


@slow
@linux_only
def test_a_mapped_file_stands_apart(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((20, 5 * MIB), "u1"))
    array = np.load(tmp_path / "a.npy", mmap_mode="r")
    change = dx.profile_loader(row.max() for row in array).batches.diff().sum()
    assert change["mapped_bytes"] > 80 * MIB and change["memory_bytes"] < 10 * MIB


@stack
def test_payload_bytes_are_exact():
    @dataclasses.dataclass
    class Pair:
        left: object
        right: object

    ids = torch.zeros(4, 8, dtype=torch.int64)
    batches = [
        torch.zeros(1000)[:10],
        BatchEncoding({"input_ids": ids, "labels": ids}),
        Pair(np.zeros(5, "f2"), ["é", b"abc", None, 1.5]),
        np.array(["ab", "c"], dtype=object),
    ]
    assert dx.profile_loader(batches).batches["batch_bytes"].tolist() == [40, 256, 23, 3]


def test_waits_and_steps_are_told_apart():
    profile = dx.profile_loader((time.sleep(0.01) for _ in range(99)), batches=5, step=lambda _: time.sleep(0.02))
    assert len(profile.batches) == 5
    assert profile.batches["wait_seconds"].min() >= 0.01 and profile.batches["step_seconds"].min() >= 0.02


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, "interrupted"), (OSError("<disk>"), "loader-error")])
def test_what_was_measured_survives(error, code):
    def batches():
        yield from (1, 2, 3)
        raise error

    profile = dx.profile_loader(batches())
    assert len(profile.batches) == 3 and repr(profile) == f"<LoaderProfile: {code}>"
    assert json.loads(json.dumps(profile.to_dict(), allow_nan=False))["findings"][0]["code"] == code
    assert "data:image/png" in profile._repr_html_() and "<disk>" not in profile._repr_html_()


def test_a_step_that_raises_is_told_from_the_loader():
    profile = dx.profile_loader([2, 1, 0], step=lambda batch: 1 / batch)
    assert finding(profile, "step-error").message.startswith("The step raised at batch 2: ZeroDivisionError")


def test_an_empty_loader_and_wrong_arguments():
    assert "no-batches" in dx.profile_loader([])._repr_html_()
    for arguments in ({"loader": 3}, {"loader": [], "batches": 0}, {"loader": [], "step": 1}):
        with pytest.raises(dx.OptionError):
            dx.profile_loader(**arguments)


def test_sizes_as_people_type_them():
    sizes = ["4GiB", " 1.5 gb", "512M", "700 MiB", 4e9, "100"]
    assert [parse_bytes(size, "") for size in sizes] == [2**32, 15 * 10**8, 2**29, 700 * MIB, 4 * 10**9, 100]


@slow
@linux_only
def test_a_leak_shows_in_a_process_that_has_freed_much():
    pieces = [b"x" * 2**16 + bytes([n % 256]) for n in range(8000)]
    pins = pieces[::200]  # which keep the heap from shrinking
    del pieces
    profile = dx.profile_loader(DataLoader(Blocks(leak=2 * MIB, rows=400), 4, num_workers=2), batches=40)
    assert pins and profile.growth_bytes_per_batch == pytest.approx(8 * MIB, rel=0.15)


@pytest.mark.parametrize("has_names", [False, True])
def test_the_suggested_cell_has_the_users_own_loader_and_step(monkeypatch, has_names):
    def train_step(_):
        pass

    train_dl = DataLoader(range(8), 2)
    profile = dx.profile_loader(train_dl, step=train_step)
    names = {"found": profile, "loader": [], "step": print}
    if has_names:
        names |= {"train_dl": train_dl, "train_step": train_step}
    for name, value in names.items():
        monkeypatch.setattr(f"__main__.{name}", value, raising=False)
    cell = str(profile).splitlines()[-1]
    names["dx"] = types.SimpleNamespace(tune=lambda loader, step: (loader, step))
    assert eval(cell, names) == (train_dl, train_step) and ("train_dl" in cell) == has_names
