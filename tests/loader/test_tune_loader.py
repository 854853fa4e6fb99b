import ast
import gc
import json
import time

import pytest
import torch
from torch.utils import data
from torch.utils.data import DataLoader
from transformers import TrainingArguments

import dsexplore as dx
from dsexplore.loader.epochs import Timing
from dsexplore.loader.tuning.tuner import LoaderPlan
from dsexplore.measure.runner import Outcome
from dsexplore.report.exports.rendering import render
from dsexplore.search import search
from dsexplore.search.comparison import Comparison
from tests.support import MIB, alone, codes, finding, linux_only, run_python


def make_dataset(wait=0.005, in_worker=lambda dataset: None, rows=256):
    class Numbers:  # local, so it travels by value as a class from a notebook cell does
        def __len__(self):
            return rows

        def __getitem__(self, index):
            time.sleep(wait)
            if data.get_worker_info():
                in_worker(self)
            return index

    return Numbers()


@linux_only
@alone
def test_the_winner_is_confirmed_and_exports_the_same_batches(tmp_path):
    loader = DataLoader(make_dataset(), batch_size=6, shuffle=True, drop_last=True, collate_fn=lambda rows: rows[::-1])
    state = torch.get_rng_state()
    tuning = dx.tune(loader)
    assert torch.equal(state, torch.get_rng_state()) and loader.num_workers == 0
    assert tuning.best.settings["num_workers"] > 2 and tuning.best.stage == "confirm"
    assert tuning.to_code().endswith(tuning.best.code) and tuning.edit in tuning._repr_html_()
    assert json.loads(json.dumps(tuning.to_dict(), allow_nan=False))["best"]["settings"] == tuning.best.settings
    arguments = TrainingArguments(tmp_path, **tuning.training_arguments)
    assert arguments.dataloader_num_workers == tuning.best.settings["num_workers"]
    use = """
try: make_loader(range(256))
except TypeError as error: print("collate_fn" in str(error))
import torch; torch.manual_seed(3)
loader = make_loader(range(256), collate_fn=lambda rows: rows[::-1])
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
@pytest.mark.parametrize("workers", [0, 2])
def test_the_recipe_rebuilds_any_loader(name, workers):
    plan, module = LoaderPlan(DataLoader(ROWS, **LOADERS[name]()), None, None), {}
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
    tuning = dx.tune(DataLoader(make_dataset(in_worker=in_worker), 8), workers=[2], memory_budget="600MiB", seconds=30)
    assert tuning.trials["status"].tolist() == ["ok", status] and reason in tuning.trials["reason"][1]
    assert tuning.best is tuning.baseline and not ast.parse(tuning.to_code()).body
    assert status in [text.get_text() for text in tuning.plot().axes[0].texts]


def test_a_slow_first_step_is_no_cost_of_the_loader():
    calls = []

    def step(_):
        time.sleep(0 if calls else 3)
        calls.append(1)

    tuning = dx.tune(DataLoader(make_dataset(wait=0, rows=64), 8), step=step, workers=[0])
    assert tuning.baseline.extras["startup_seconds"] < 3


def test_nothing_fits():
    tuning = dx.tune(DataLoader(ROWS, num_workers=2), memory_budget="20MiB")
    assert finding(tuning, "over-budget").severity == "error" and tuning.best.settings["num_workers"] == 0


def test_a_class_from_a_cell_cannot_reach_spawned_workers(system):
    loader = DataLoader(make_dataset(wait=0), 8, num_workers=1, multiprocessing_context="spawn")
    tuning = dx.tune(loader, workers=[0, 1], seconds=600)
    assert ".py file" in finding(tuning, "spawn-unsafe").fix and tuning.best.settings["num_workers"] == 0


@linux_only
def test_a_used_loader_with_persistent_workers_and_an_iterable_dataset():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(50))

    loader = DataLoader(Stream(), 5, num_workers=2, persistent_workers=True)
    list(loader)
    tuning = dx.tune(loader)
    assert set(tuning.trials["num_workers"]) == {2} and tuning.baseline.ok and "workers-kept" in codes(tuning)


def scripted(monkeypatch, rate, batch_bytes=0, cost=1.0, comparing=(), **options):
    """The real search and plan on a clock and runs that follow a script, so that noise is ours to choose."""
    gc.collect()  # a DataLoader that ends while the clock stands still would wait for its workers for ever
    clock, counts, durations = [0.0], {}, iter(comparing)

    def run(self, function, *, code, seconds, **_):
        names = {}
        exec(code, names)
        workers = names["_NUM_WORKERS"]
        counts[workers] = counts.get(workers, 0) + 1
        clock[0] += min(cost, seconds)
        timing = Timing(rate(workers, counts[workers]), batch_bytes, 0, True)
        return Outcome("ok", timing) if cost <= seconds else Outcome("timed out")

    def compare(*_):
        clock[0] += next(durations, 0)
        if clock[0] > options.get("seconds", 60):
            raise search.OutOfTime
        return Comparison("all")

    monkeypatch.setattr(LoaderPlan, "study", lambda *_: None)
    monkeypatch.setattr(LoaderPlan, "compare", compare)
    monkeypatch.setattr(search.Runner, "run", run)
    monkeypatch.setattr(search.Runner, "start", lambda *_: True)
    monkeypatch.setattr(search.time, "monotonic", lambda: clock[0])
    return dx.tune(DataLoader(range(1000)), **options), clock[0]


def test_a_lucky_run_does_not_win(monkeypatch):
    tuning, _ = scripted(monkeypatch, lambda workers, run: 130 if (workers, run) == (2, 1) else 100)
    assert tuning.best is tuning.baseline and "confirm" in set(tuning.trials["stage"])


def test_an_unlucky_run_does_not_lose(monkeypatch):
    tuning, _ = scripted(monkeypatch, lambda workers, run: 140 if workers > 2 and run != 2 else 100)
    assert tuning.edit == "num_workers=4" and tuning.best.rows_per_second == 140


def test_the_budget_allows_for_a_full_queue(monkeypatch):
    tuning, _ = scripted(monkeypatch, lambda workers, _: 1 + workers, batch_bytes=10 * MIB, memory_budget="200MiB")
    assert tuning.best.settings["num_workers"] == 8 and tuning.best.peak_bytes == 170 * MIB


@pytest.mark.parametrize("seconds", [3, 5, 8])
def test_seconds_bound_the_search(monkeypatch, seconds):
    tuning, elapsed = scripted(monkeypatch, lambda workers, _: 1 + workers, seconds=seconds)
    assert elapsed <= seconds and "out-of-time" in codes(tuning) and tuning.best.settings["num_workers"] >= 2
    assert tuning.best.stage == "confirm" or "unconfirmed" in codes(tuning)


def test_a_leader_that_was_not_compared_in_time_is_not_offered(monkeypatch):
    tuning, _ = scripted(monkeypatch, lambda workers, _: 1 + workers, comparing=(1, 99))
    assert tuning.trials["num_workers"].max() > 2 and tuning.edit == "num_workers=2" and "not-compared" in codes(tuning)
    assert "not compared" in tuning.to_code(int(tuning.trials["num_workers"].idxmax()))


def test_pinning_is_tried_only_with_a_gpu(monkeypatch):
    for has_gpu in (False, True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda has_gpu=has_gpu: has_gpu)
        assert scripted(monkeypatch, lambda *_: 1)[0].trials["pin_memory"].any() == has_gpu
