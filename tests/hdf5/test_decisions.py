"""What the tuner of HDF5 files decides, on figures that are given."""

import dataclasses
import json
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import dsexplore as dx
from dsexplore.base.units import GIB
from dsexplore.hdf5.tuning import drive
from dsexplore.hdf5.tuning.drive import Speed
from dsexplore.hdf5.tuning.pattern import Pattern, Read
from dsexplore.hdf5.tuning.plan import H5Plan
from dsexplore.hdf5.tuning.portion import portion_of
from dsexplore.hdf5.tuning.result import H5Tuning
from dsexplore.hdf5.tuning.search import H5Search
from dsexplore.search.comparison import Comparison, Difference
from tests.search.given import Answer, GivenBench
from tests.support import codes, finding


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.zeros((2000, 10), "f4"), chunks=(100, 10))
    return str(tmp_path / "a.h5")


def tune(path, readers, layouts=(), spoilt=(), seconds=120, run_seconds=1, cold=False):
    """`readers` has the speeds that differ from 100, and `layouts` the speed and the size of each in its turn."""
    layouts = iter(layouts)

    def answer(settings, function, **arguments):
        if "job" in arguments:
            is_spoilt = settings["reader"] in spoilt
            return Answer(Comparison("all", Difference("values", "they differ") if is_spoilt else None))
        rate, size = next(layouts, (100, 1000)) if "layouts" in settings else (readers.get(settings["reader"], 100), 0)
        return Answer(Speed(rate, True, 0, False, size), run_seconds)

    plan = H5Plan(Pattern((path,), (Read("/x"),)), [dx.open(path).arrays["/x"]], GIB)
    plan.cold = cold
    return GivenBench(answer).tune(plan, H5Search, seconds=seconds)


def test_the_fastest_reader_wins_and_a_weaker_shuffle_is_only_named(path):
    tuning = tune(path, {"mapped": 300, "sweeps": 900, "blocks": 2700})
    assert tuning.best.settings["reader"] == "sweeps" and tuning.layout is None
    assert codes(tuning) == ["block-shuffle-faster"] and "3.0×" in tuning.findings[0].message


def test_of_the_fast_layouts_the_smallest_is_exported(path):
    tuning = tune(path, {}, layouts=[(100, 900), (200, 1000), (120, 100), (180, 500)])
    assert tuning.layout == "64 KiB chunks, lzf" and "1.8×" in finding(tuning, "layout-pays").message
    assert tuning.best is tuning.baseline is tuning.runs[0] and "'compression': 'lzf'" in tuning.to_code()


def test_a_small_gain_is_not_worth_a_copy(path):
    tuning = tune(path, {}, layouts=[(100, 900), (140, 100)])
    assert len(tuning.layouts) == 4 and tuning.layout is None and "relayout" not in tuning.to_code()


def test_slow_readers_leave_time_for_the_layouts(path):
    tuning = tune(path, {"mapped": 300}, seconds=18, run_seconds=3)
    assert "out-of-time" in codes(tuning) and len(tuning.layouts)


def test_a_search_that_ended_at_its_baseline_is_not_checked(path):
    assert tune(path, {"mapped": 900}, seconds=2).verdict.startswith("Not checked: ")
    assert "no reader beats" in tune(path, {}).verdict


def test_a_baseline_that_gives_other_data_is_not_exported(path):
    tuning = tune(path, {}, spoilt=["select"])
    assert tuning.best.status == "rejected" and tuning.layouts.empty and "def " not in tuning.to_code()


@pytest.mark.parametrize("dtype", [h5py.ref_dtype, [("to", h5py.ref_dtype)], h5py.vlen_dtype(h5py.ref_dtype)], ids=str)
def test_a_file_with_references_is_not_copied(path, dtype):
    with h5py.File(path, "a") as file:
        file.create_dataset("group/links", (1,), dtype)
    tuning = tune(path, {})
    assert tuning.layouts.empty and "references" in finding(tuning, "layouts-not-tried").message


@pytest.mark.parametrize(
    ("least_seconds", "burst", "rows"), [(4.5, 1, 30), (4.5, 4, 40), (9, 1, 100), (20, 1, 200)], ids=str
)
def test_a_reader_is_timed_for_whole_bursts_or_epochs(monkeypatch, least_seconds, burst, rows):
    def batches():
        clock.now += 2  # to open the file
        for _ in range(10):
            clock.now += 1
            yield (range(10),)

    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(drive, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    timer = drive._Timer(100, burst, least_seconds, most_seconds=60)
    while not timer.is_done:
        timer.time_epoch(batches())
    assert timer.rows == rows and timer.rows_per_second == pytest.approx(100 / (12 if burst == 1 else 15))


def test_a_result_is_a_plain_record():
    own = dx.Trial({"reader": "select", "selection": "mask", "reopen": True}, 10, 1000, "")
    best = dataclasses.replace(
        own, settings={"reader": "slabs", "read_batches": 4, "cache_bytes": 0}, rows_per_second=50
    )
    tuning = H5Tuning((own, best), own, best, GIB, keys=["/x", "/y"], required=["path"], row_range=(0, 900, 1))
    saved = json.loads(json.dumps(tuning.to_dict()))
    assert saved["edit"] == "for x, y in read_batches(path=..., seed=epoch): ..." and saved["keys"] == ["/x", "/y"]
    assert "rows=range(0, 900), reading by slices of 1,024 rows, no cache is" in saved["verdict"]


@pytest.mark.parametrize(("user_block", "reader"), [(0, "mapped"), (512, "sweeps")])
def test_the_noise_of_a_disk_does_not_pick_sweeps_for_a_file_that_stays_cached(tmp_path, user_block, reader):
    with h5py.File(tmp_path / "b.h5", "w", userblock_size=user_block) as file:
        file["x"] = np.zeros((2000, 10), "f4")
    assert tune(str(tmp_path / "b.h5"), {"mapped": 300, "sweeps": 400}, cold=True).best.settings["reader"] == reader


def test_the_gain_is_given_for_the_whole_block_and_for_rows():
    own = dx.Trial({"reader": "select", "selection": "row", "reopen": True, "reopen_files": True}, 10, 1000, "")
    rows = dataclasses.replace(own, settings={"reader": "rows"}, rows_per_second=20)
    best = dataclasses.replace(own, settings={"reader": "sweeps", "held_batches": 4}, rows_per_second=100)
    tuning = H5Tuning((own, rows, best), own, best, GIB, keys=["/x"], is_measured=True, block_share=0.5)
    assert tuning.block_gain == pytest.approx(1 / 0.55) and "predicted to be 1.8× as fast" in tuning.verdict
    assert "reads 2.0× as fast, which makes the block 1.3× as fast" in tuning.verdict and "Rows()" in str(tuning)
    assert dataclasses.replace(tuning, block_share=None).block_gain is None


@pytest.mark.parametrize(
    "wanted", [range(3000), range(100, 2000, 2), np.arange(3000)[::-3]], ids=["all", "some", "list"]
)
def test_trials_on_some_of_many_files_read_only_the_jobs_rows(wanted):
    lengths = (2, 0, 7) * 333 + (3,)
    places = [(str(file), row) for file, length in enumerate(lengths) for row in range(length)]
    portion = portion_of(Pattern(tuple(map(str, range(1000))), (Read("/x"),), lengths=lengths), 3000, wanted)
    its_places = [
        (path, row) for path, length in zip(portion.paths, portion.lengths, strict=True) for row in range(length)
    ]
    expected = [places[row] for row in wanted if places[row][0] in set(portion.paths)]
    assert len(portion.paths) == 256 and [its_places[row] for row in portion.rows] == expected


def test_sweeps_on_some_of_the_files_are_charged_for_the_passes_over_all(path):
    plan = H5Plan(Pattern((path,) * 1000, (Read("/x"),), 1, lengths=(2,) * 1000), [dx.open(path).arrays["/x"]], GIB)
    trial = dx.Trial({"reader": "sweeps", "held_batches": 600}, 0, 0, "")
    judged = plan.judge(trial, SimpleNamespace(value=Speed(100, True, 0, False, 0)))
    assert (judged.rows_per_second, judged.peak_bytes, judged.predicted) == (25, 600 * 40, True)


def test_a_slow_start_is_not_taken_for_the_pace(monkeypatch):
    def batches():
        clock.now += 50
        for _ in range(100):
            clock.now += 0.5
            yield (range(10),)

    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(drive, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    timer = drive._Timer(1000, 1, 1, most_seconds=2)
    timer.time_epoch(batches())
    assert timer.rows_per_second == pytest.approx(10)
