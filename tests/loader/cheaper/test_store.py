"""The export's store: its types, its budget, its life, and the many processes that share it."""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from dsexplore.loader.recipes.kept_store import _Store
from dsexplore.loader.recipes.kept_values import _source
from tests.loader.cheaper.comparing import epochs, exactly, export, in_a_cell, settle, stored_bytes
from tests.loader.cheaper.jobs import JOBS

pytestmark = pytest.mark.slow


def store_in(folder, budget=2**30):
    store = _Store(folder, "test", 100, budget, False)
    store.next_check = float("inf")
    return store


def never():
    raise AssertionError("it was not kept")


def paletted():
    picture = Image.fromarray(np.arange(12, dtype="u1").reshape(3, 4)).convert("P")
    picture.putpalette([255 - each % 256 for each in range(768)])
    picture.info["transparency"] = 3
    return picture


GRID = np.arange(120.0).reshape(4, 5, 6)
VALUES = {
    "turned": GRID.transpose(2, 0, 1),
    "flipped": GRID[:, ::-1, ::-1],
    "sliced": GRID[1:, 2, ::2],
    "empty": np.zeros((0, 4), "f4"),
    "mapped": np.arange(2**18, dtype="f8"),
    "tensor": torch.arange(24).view(2, 3, 4).permute(2, 0, 1),
    "nested": {"a": (1, [2.5, None, "ü"]), 3: np.float32(0.1), "size": torch.Size([2]), "raw": b"\0\1", "p": Path("a")},
    "odd floats": [float("nan"), float("inf"), -0.0, 2**80, True],
    "palette": paletted(),
    "bits": Image.new("1", (9, 2), 1),
    "depth": Image.fromarray(np.arange(6, dtype="u2").reshape(2, 3) * 9000),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_as_it_was(name, tmp_path):
    value = VALUES[name]
    store = store_in(tmp_path)
    store.kept(0, lambda: value, list)
    found = store.kept(0, never, list)
    assert exactly(found) == exactly(value) and getattr(found, "info", None) == getattr(value, "info", None)
    if isinstance(value, np.ndarray | torch.Tensor) and len(value):
        assert np.asarray(found).strides == np.asarray(value).strides


@pytest.mark.parametrize("size", [10, 2**18])
def test_an_edit_in_place_does_not_reach_the_store(size, tmp_path):
    store = store_in(tmp_path)
    for _ in range(3):
        found = store.kept(0, lambda: np.ones(size), list)
        assert found.sum() == size
        found *= 2


@pytest.mark.parametrize(
    "work", [lambda: np.random.rand(), lambda: torch.rand(1), object, lambda: (GRID, GRID[0]), lambda: [[]] * 2]
)
def test_what_drew_or_would_not_come_back_is_not_kept(work, tmp_path):
    store = store_in(tmp_path)
    store.kept(0, work, list)
    assert not stored_bytes(tmp_path)


def test_a_difference_is_said_and_ends_the_keeping_in_every_process(tmp_path):
    store = store_in(tmp_path)
    other = store_in(tmp_path)
    store.kept(0, lambda: 1, list)
    store.next_check = 0
    with pytest.warns(UserWarning, match="differs from a fresh one"):
        assert store.kept(0, lambda: 2, list) == 2
    assert [other.kept(0, lambda value=value: value, list) for value in (3, 4)] == [3, 4]


def fill(store, first):
    for number in range(first, first + 40):
        store.kept(number % 50, lambda number=number: np.full(1000, number % 50), list)


def test_many_writers_keep_what_fits_the_budget(tmp_path):
    store = store_in(tmp_path, budget=200_000)
    writers = [multiprocessing.get_context("fork").Process(target=fill, args=(store, at)) for at in (0, 10, 20)]
    for each in writers:
        each.start()
    for each in writers:
        each.join()
    assert 150_000 < sum(each.stat().st_size for each in store.folder.iterdir()) <= 200_000
    found = {number: store.kept(number, lambda: None, list) for number in range(50)}
    kept = {number: value for number, value in found.items() if value is not None}
    assert len(kept) > 18 and all((value == number).all() for number, value in kept.items())


def test_a_full_disk_means_working_as_before(tmp_path):
    store = store_in(tmp_path)
    (store.folder / "values").unlink()
    (store.folder / "values").symlink_to("/dev/full")
    assert [store.kept(0, lambda value=value: np.full(9, value), list)[0] for value in (1, 2)] == [1, 2]


def test_only_the_user_can_read_it_and_it_goes_with_its_last_holder(tmp_path):
    first = store_in(tmp_path)
    second = store_in(tmp_path)
    assert not first.folder.stat().st_mode & 0o077
    first.kept(0, lambda: 7, list)
    del first
    gc.collect()
    assert second.kept(0, never, list) == 7
    del second
    assert not os.listdir(tmp_path)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "data").mkdir()
    dataset = JOBS["own_compose"].build(tmp_path / "data")
    settle()
    return dataset


def test_ranks_share_it_and_the_next_run_removes_what_a_crash_left(job, tmp_path):
    (tmp_path / "tuned.py").write_text(export(job))
    torch.save(job, tmp_path / "job.pt")
    script = """
        import sys, torch, tuned
        sys.modules["dsexplore"] = None
        loader = tuned.make_loader(torch.load("job.pt", weights_only=False), store_folder="store", num_workers=1)
        print(len(list(loader)), flush=True)
        input()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
    with subprocess.Popen(command, **options) as first:
        assert first.stdout.readline() == f"{len(job)}\n"
        size = stored_bytes(tmp_path / "store")
        assert subprocess.run(command, **{**options, "stdin": None}, input="\n").returncode == 0
        assert stored_bytes(tmp_path / "store") == size > 0
        first.send_signal(signal.SIGKILL)
    assert stored_bytes(tmp_path / "store") == size
    store_in(tmp_path / "store")
    assert not os.listdir(tmp_path / "store")


@pytest.mark.stack
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_each_kind_fill_and_use_it_from_a_cell(job, method, tmp_path):
    options = {"batch_size": 4, "shuffle": True, "num_workers": 1, "multiprocessing_context": method}
    options["persistent_workers"] = method != "fork"  # as each start imports torch
    loader = in_a_cell(export(job))["make_loader"](job, store_folder=tmp_path / "store", **options)
    assert epochs(loader, 2) == epochs(DataLoader(job, **options), 2)
    assert stored_bytes(tmp_path / "store")


def test_the_dataset_is_left_as_it_was_and_a_change_to_either_reaches_both(job):
    before = dict(vars(job))
    kind = type(job)
    loader = in_a_cell(export(job))["make_loader"](job)
    list(loader)
    assert vars(job) == before and type(job) is kind and isinstance(loader.dataset, kind)
    loader.dataset.samples = job.samples[:3]
    assert len(job) == len(list(loader)) == 3


def test_other_transforms_are_said_and_run_unchanged(job, tmp_path):
    make_loader = in_a_cell(export(job))["make_loader"]
    job.transform.steps = job.transform.steps[1:]
    loader = make_loader(job, store_folder=tmp_path / "store")
    with pytest.warns(UserWarning, match="not those that were measured"):
        assert epochs(loader, 1) == epochs(DataLoader(job), 1)
    assert not stored_bytes(tmp_path / "store")


def test_a_comment_is_no_other_source_and_a_text_is(tmp_path):
    def source(name, body):
        (tmp_path / name).write_text(f"def sample(row):\n    {body}\n")
        return _source(runpy.run_path(str(tmp_path / name))["sample"].__code__)

    plain = source("a.py", "return row + '#1'")
    assert source("b.py", "# it's one row\n\n    return row + '#1'  # and its mark") == plain
    assert source("c.py", "return row + '#2'") != plain
