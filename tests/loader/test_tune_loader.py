import ast
import json
import time

import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.loader.tuning.tuner import LoaderPlan
from dsexplore.report.exports.rendering import render
from tests.loader.speeds import let_workers_win
from tests.support import MIB, codes, finding, linux_only, run_python, slow


def make_dataset(in_worker=lambda dataset: None, rows=256):
    class Numbers:  # local, so it travels by value as a class from a notebook cell does
        def __len__(self):
            return rows

        def __getitem__(self, index):
            if data.get_worker_info():
                in_worker(self)
            return index

    return Numbers()


@slow
@linux_only
def test_the_winner_is_confirmed_and_exports_the_same_batches(tmp_path, monkeypatch):
    from transformers import TrainingArguments  # not at the top, or each child of these tests would import it too

    let_workers_win(monkeypatch, kept_gain=2, runs_trials=True)
    loader = DataLoader(
        make_dataset(rows=50), batch_size=6, shuffle=True, drop_last=True, collate_fn=lambda rows: rows[::-1]
    )
    state = torch.get_rng_state()
    tuning = dx.tune(loader, workers=[4], seconds=600)
    assert torch.equal(state, torch.get_rng_state()) and loader.num_workers == 0
    assert tuning.best.settings["num_workers"] > 2 and tuning.best.stage == "confirm"
    assert tuning.best.code in tuning.to_code() and tuning.edit in tuning._repr_html_()
    assert json.loads(json.dumps(tuning.to_dict(), allow_nan=False))["best"]["settings"] == tuning.best.settings
    arguments = TrainingArguments(tmp_path, **tuning.training_arguments)
    assert arguments.dataloader_num_workers == tuning.best.settings["num_workers"]
    use = """
try: make_loader(range(50))
except TypeError as error: print("collate_fn" in str(error))
import torch; torch.manual_seed(3)
loader = make_loader(range(50), collate_fn=lambda rows: rows[::-1])
print([*loader, *loader])"""
    torch.manual_seed(3)
    assert run_python(tuning.to_code() + use, without_dsexplore=True) == f"True\n{[*loader, *loader]}"


ROWS = list(range(23))
LOADERS = {
    "plain": dict,
    "unbatched": lambda: {"batch_size": None},
    "generator": lambda: {"batch_size": 4, "shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "sampler": lambda: {"batch_size": 4, "sampler": data.RandomSampler(ROWS, replacement=True)},
    "distributed": lambda: {"batch_size": 2, "sampler": data.DistributedSampler(ROWS, 2, 1)},
    "batch_sampler": lambda: {"batch_sampler": [[3, 1], [2]]},
    "workers": lambda: {"batch_size": 5, "num_workers": 2, "timeout": 30, "multiprocessing_context": "fork"},
}


@linux_only
@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=slow)])
def test_the_recipe_rebuilds_any_loader(name, workers):
    plan = LoaderPlan(DataLoader(ROWS, **LOADERS[name]()), None, None)
    module = {}
    exec(plan.code({**plan.baseline, "num_workers": workers, "persistent_workers": True}), module)
    objects = {key: value for key, value in LOADERS[name]().items() if key in module["_REQUIRED"]}
    epochs = []
    for loader in (DataLoader(ROWS, **LOADERS[name]()), module["make_loader"](ROWS, **objects)):
        torch.manual_seed(0)
        epochs.append(repr([*loader, *loader]))
    assert epochs[0] == epochs[1]


def test_settings_stay_text_in_a_recipe():
    nasty = {"a": "'\"\n#$ __import__('os')"}
    module = {}
    exec(render("loader", {"unchanged": nasty}), module)
    assert module["_UNCHANGED"] == nasty


@slow
@linux_only
@pytest.mark.parametrize(
    ("in_worker", "status", "reason"),
    [
        (lambda _: 1 / 0, "failed", "ZeroDivisionError"),
        (lambda _: time.sleep(99), "timed out", "hung"),
        (lambda dataset: setattr(dataset, "big", b"x" * 400 * MIB), "over budget", "budget"),
    ],
)
def test_a_bad_trial_is_a_row(in_worker, status, reason):
    loader = DataLoader(make_dataset(in_worker=in_worker, rows=32), 8)
    seconds = 48 if status == "timed out" else 600  # a trial hangs after a sixth of them
    tuning = dx.tune(loader, workers=[2], memory_budget="600MiB", seconds=seconds)
    assert tuning.trials["status"].tolist() == ["ok", status] and reason in tuning.trials["reason"][1]
    assert tuning.best is tuning.baseline and not ast.parse(tuning.to_code()).body
    assert status in [text.get_text() for text in tuning.plot().axes[0].texts]


@slow
def test_a_slow_first_step_is_no_cost_of_the_loader():
    calls = []

    def step(_):
        time.sleep(0 if calls else 3)
        calls.append(1)

    tuning = dx.tune(DataLoader(make_dataset(rows=64), 8), step=step, workers=[0], seconds=600)
    assert tuning.baseline.extras["startup_seconds"] < 3


@slow
def test_nothing_fits():
    tuning = dx.tune(DataLoader(ROWS, num_workers=2), memory_budget="20MiB", seconds=600)
    assert finding(tuning, "over-budget").severity == "error" and tuning.best.settings["num_workers"] == 0


@slow
def test_a_class_from_a_cell_cannot_reach_spawned_workers(system):
    loader = DataLoader(make_dataset(), 8, num_workers=1, multiprocessing_context="spawn")
    tuning = dx.tune(loader, workers=[0, 1], seconds=600)
    assert ".py file" in finding(tuning, "spawn-unsafe").fix and tuning.best.settings["num_workers"] == 0


@slow
@linux_only
def test_a_used_loader_with_persistent_workers_and_an_iterable_dataset(monkeypatch):
    let_workers_win(monkeypatch, kept_gain=1, runs_trials=True)

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(50))

    loader = DataLoader(Stream(), 5, num_workers=2, persistent_workers=True)
    list(loader)
    tuning = dx.tune(loader, seconds=600)
    assert set(tuning.trials["num_workers"]) == {2} and tuning.baseline.ok and "workers-kept" in codes(tuning)
