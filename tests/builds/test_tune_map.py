import dataclasses
import time

import datasets
import pytest

import dsexplore as dx
from dsexplore.builds.tuning import map_search
from dsexplore.builds.tuning.map_plan import MapPlan
from dsexplore.builds.tuning.map_timing import time_map
from tests.builds.jobs import SECONDS
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack

pytestmark = [linux_only, slow, pytest.mark.usefixtures("any_machine", "one_runner")]


@pytest.fixture
def numbers(tmp_path):
    datasets.Dataset.from_dict({"n": range(200)}).save_to_disk(tmp_path / "numbers")
    return datasets.load_from_disk(tmp_path / "numbers")


def test_the_export_fits_and_gives_the_same_rows(numbers, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    options = {"fn_kwargs": {"size": MIB}, "remove_columns": ["n"], "memory_budget": "400MiB", "seconds": SECONDS}
    tuning = dx.tune(numbers, function=lambda row, size: {"blob": bytes([row["n"]]) * size}, **options)
    assert sorted(tmp_path.rglob("*")) == before and tuning.baseline.status == "over budget" and tuning.best.ok
    assert tuning.baseline.settings == {"writer_batch_size": 1000, "num_proc": None}
    assert tuning.compared.startswith("a part of")
    use = f"""
import datasets, re
numbers = datasets.load_from_disk({str(tmp_path / "numbers")!r})
try: map_dataset(numbers, print)
except TypeError as error: assert "fn_kwargs" in str(error)
result = map_dataset(numbers, lambda row, size: {{"blob": bytes([row["n"]]) * size}}, fn_kwargs={{"size": 2**20}})
peak, files = (int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) for name in ("VmHWM", "RssFile"))
print(peak - files < 400 * 1024, result.column_names, [row["blob"][0] for row in result] == list(range(200)))"""
    assert run_python(tuning.to_code() + use, without_dsexplore=True) == "True ['blob'] True"


@stack
def test_workers_win_where_they_are_faster(numbers, monkeypatch):
    def two_pay(plan, trial, outcome):
        return dataclasses.replace(trial, rows_per_second=200 if trial.settings["num_proc"] == 2 else 100)

    monkeypatch.setattr(MapPlan, "judge", two_pay)
    monkeypatch.setattr(map_search, "QUICK_SECONDS", 0)
    monkeypatch.setattr(map_search, "core_count", lambda: 1)
    tuning = dx.tune_map(numbers, lambda row: {"twice": 2 * row["n"]}, seconds=SECONDS)
    assert tuning.best.settings["num_proc"] >= 2 and tuning.best.stage == "confirm" and "as fast" in tuning.verdict
    assert tuning.edit == f"num_proc={tuning.best.settings['num_proc']}" and tuning._repr_html_()


@stack
@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"batched": True, "with_indices": True}], ids=str)
def test_a_slow_start_is_timed_apart_from_the_rows(numbers, options, one_runner):
    def lazy(row, *_, loaded=[]):  # noqa: B006
        if not loaded:
            time.sleep(2)
            loaded.append(True)
        return {"half": row["n"].astype("f4") / 2}

    plan = MapPlan(numbers.with_format("numpy"), lazy, options)
    outcome = one_runner(plan.payload).run(
        time_map, code=plan.code(plan.baseline), seconds=SECONDS, budget_bytes=2**40, rows=4
    )
    assert outcome.value.once_seconds >= 2 > outcome.value.rows_seconds


def test_workers_that_change_the_rows_are_rejected(numbers):
    def centred(batch):
        return {"n": [n - batch["n"][0] for n in batch["n"]]}

    tuning = dx.tune_map(numbers, centred, batched=True, num_proc=12, memory_budget="360MiB", seconds=SECONDS)
    assert tuning.baseline.status == "over budget" and not tuning.edit and set(tuning.trials["batch_size"]) == {1000}
    assert "num_proc=6 was dropped" in finding(tuning, "other-data").message


def test_batch_size_changes_only_where_asked(numbers):
    def widen(batch):
        return {"blob": [bytes([n]) * 2**20 for n in batch["n"]]}

    kept = dx.tune_map(numbers, widen, batched=True, memory_budget="400MiB", seconds=SECONDS)
    assert set(kept.trials["batch_size"]) == {1000} and {"over-budget", "batch-size-kept"} <= set(codes(kept))
    asked = dx.tune_map(numbers, widen, batched=True, batch_size=[20, 500], memory_budget="400MiB", seconds=SECONDS)
    assert asked.best.ok and asked.best.settings["batch_size"] == 20


def test_a_result_that_stays_in_memory():
    dataset = datasets.Dataset.from_dict({"n": range(200)})
    tuning = dx.tune_map(
        dataset, lambda row: {"blob": bytes([row["n"]]) * 2**20}, memory_budget="400MiB", seconds=SECONDS
    )
    assert "cache_file_name" in finding(tuning, "kept-in-memory").fix and not tuning.best.ok


@stack
def test_a_failing_row_is_named_by_its_index(numbers):
    found = finding(dx.tune_map(numbers, lambda row: {"share": 1 / (row["n"] - 77)}, seconds=SECONDS), "job-error")
    assert found.row == 77 and 'row["n"] - 77' in found.message


def test_wrong_calls(numbers):
    calls = {
        "one split": lambda: dx.tune_map(datasets.DatasetDict(train=numbers), print),
        "no argument workers": lambda: dx.tune_map(numbers, print, workers=2),
        "batched=True": lambda: dx.tune_map(numbers, print, batch_size=[1, 2]),
        "function=": lambda: dx.tune(numbers),
    }
    for problem, call in calls.items():
        with pytest.raises(dx.OptionError, match=problem):
            call()
