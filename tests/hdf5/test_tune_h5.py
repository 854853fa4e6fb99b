import dataclasses
import json
import re
import sys

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

import dsexplore as dx
from dsexplore.hdf5.tuning.plan import H5Plan
from dsexplore.hdf5.tuning.search import H5Search
from tests.hdf5.volumes import Slices, write_scans
from tests.support import MIB, codes, finding, linux_only, run_python, slow, stack

pytestmark = slow
ROWS = 30_000
SECONDS = 240  # the work of each search ends long before
SPEEDS = {"select": 100, "slabs": 200, "mapped": 400, "sweeps": 800, "blocks": 1000, "rows": 2000}


@pytest.fixture(autouse=True)
def any_machine(monkeypatch):
    give_speeds(monkeypatch)


def give_speeds(monkeypatch):
    """Trials are real and short. Their speed is given: by the reader, and three times that in a layout without gzip."""

    def given_speed(plan, trial, outcome):
        assert outcome.value.rows_per_second > 0
        speed = SPEEDS[trial.settings["reader"]]
        layouts = trial.settings.get("layouts")
        if layouts and next(iter(layouts.values())).get("compression") != "gzip":
            speed *= 3
        return dataclasses.replace(judge(plan, trial, outcome), rows_per_second=speed)

    judge = H5Plan.judge
    monkeypatch.setattr(H5Plan, "judge", given_speed)
    monkeypatch.setattr("dsexplore.search.search.SCREEN_SECONDS", 0.02)
    monkeypatch.setattr("dsexplore.search.search.CONFIRM_SECONDS", 0.02)
    monkeypatch.setattr("dsexplore.hdf5.tuning.search.LAYOUT_SECONDS", 0.02)
    monkeypatch.setattr("dsexplore.hdf5.tuning.search.SAMPLE_BYTES", MIB)


def write(path, rows=ROWS, width=100, **layout):
    with h5py.File(path, "w") as file:
        values = np.random.default_rng(0).random((rows, width), "f4") + np.arange(rows, dtype="f4")[:, None]
        file.create_dataset("x", data=values, **{"chunks": (128, width), **layout}).attrs["unit"] = "dB"
        file["y"] = np.arange(rows)
        file["mean"] = np.zeros(width)
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("h5") / "it's $data.h5")


def profile_of(path, batches):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        x = file["x"]
        y = file["y"]
        file["mean"][:]
        for rows in batches:
            mask = np.isin(np.arange(ROWS), rows)
            x[mask], y[mask]
    return profile


IN_ORDER = np.arange(ROWS).reshape(-1, 500)
SHUFFLED = np.random.default_rng(0).permutation(ROWS).reshape(-1, 500)

EPOCH = """
batches = list(read_batches({}))
order = np.concatenate([y for _, y in batches])
assert all((np.abs(x[:, 0] - y - 0.5) <= 0.5).all() for x, y in batches) and sorted(order) == list(range(len(order)))
print(len(order), len(batches[0][0]), (np.diff(order) == 1).all())"""


@pytest.mark.parametrize(("batches", "in_order"), [(SHUFFLED[:3], False), (IN_ORDER[:5], True)])
def test_from_a_profile_to_a_reader(path, batches, in_order):
    before = path.stat().st_mtime_ns, list(path.parent.iterdir())
    tuning = dx.tune(profile_of(path, batches), seconds=SECONDS)
    assert tuning.baseline.settings["selection"] == "mask" and tuning.best.settings["reader"] != "select"
    assert tuning.to_code().endswith(tuning.best.code) and tuning.edit.startswith("for x, y in read_batches(rows=...")
    assert tuning.required == ["rows"] and "against h5py" in tuning.compared and finding(tuning, "rows-required")
    assert run_python(tuning.to_code() + EPOCH.format("rows='all'"), without_dsexplore=True) == f"{ROWS} 500 {in_order}"
    assert (path.stat().st_mtime_ns, list(path.parent.iterdir())) == before and tuning._repr_html_()
    assert json.loads(json.dumps(tuning.to_dict(), allow_nan=False))["shuffle"] == ("none" if in_order else "full")


@stack
def test_held_out_rows_and_the_target_column_stay_out(path):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        x = file["x"].astype("f8")
        for rows in np.random.default_rng(0).permutation(3000).reshape(-1, 60):
            np.stack([x[row, :-1] for row in sorted(rows)])
    tuning = dx.tune(profile, seconds=SECONDS)
    use = """
batches = [x for (x,) in read_batches()]
order = np.concatenate(batches)[:, 0].round(0)
print({(x.shape, x.dtype.name) for x in batches}, order.max() <= 3000, (np.diff(order) < 0).mean().round(1))"""
    assert "rows=range(0, 3000)" in tuning.verdict
    assert run_python(tuning.to_code() + use, without_dsexplore=True) == "{((60, 99), 'float64')} True 0.5"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("rows % run * width]", "rows % run // 2 * width]"),
        ("range(part * size, len", "range(0, len"),
    ],
    ids=["values", "parts"],
)
def test_a_reader_that_gives_other_data_is_not_offered(path, monkeypatch, right, wrong):
    def spoilt(plan, settings):
        return code(plan, settings).replace(right, wrong) if settings["reader"] == "mapped" else code(plan, settings)

    code = H5Plan.code
    monkeypatch.setattr(H5Plan, "code", spoilt)
    monkeypatch.setattr(H5Plan, "stages", lambda plan: [plan._mapped])
    monkeypatch.setattr(H5Search, "_try_layouts", lambda _: None)
    tuning = dx.tune(profile_of(path, SHUFFLED[:3]), rows=np.sort(SHUFFLED[:40], axis=None), seconds=SECONDS)
    assert tuning.best is tuning.baseline and finding(tuning, "other-data")
    assert tuning.trials.query("reader == 'mapped'")["status"].tolist() == ["rejected"]


def test_a_layout_that_pays(tmp_path, system):
    path = write(tmp_path / "packed", 10_000, chunks=(2500, 7), compression="gzip")
    tuning = dx.tune(path, keys=["x", "y"], shuffle="none", seconds=SECONDS)
    assert "relayout" in finding(tuning, "layout-pays").fix and tuning.layouts["layout"][0] == "as it is"
    copy = repr(str(tmp_path / "new.h5"))
    assert (
        run_python(f"{tuning.to_code()}relayout({copy}){EPOCH.format(copy)}", without_dsexplore=True)
        == "10000 256 True"
    )
    with h5py.File(tmp_path / "new.h5") as file:
        assert file["x"].compression != "gzip" and file["x"].attrs["unit"] == "dB" and "mean" in file


@linux_only
def test_data_larger_than_the_budget(tmp_path):
    tuning = dx.tune_h5(write(tmp_path / "large.h5", width=1000), keys="x", memory_budget="100MiB", seconds=SECONDS)
    assert tuning.best.ok and tuning.best.peak_bytes < 100 * MIB and tuning.keys == ["/x"]
    assert tuning.best.extras["cold"] != ("measured-warm" in codes(tuning))
    assert tuning.trials.query("reader == 'blocks'")["status"].ne("ok").all()


def test_bad_input(path, tmp_path):
    with pytest.raises(dx.OptionError, match=r"no array /z\. Pass keys= one of: /mean, /x, /y"):
        dx.tune_h5(path, keys=["z"])
    with pytest.raises(dx.OptionError, match="/x has 30,000, /mean has 100"):
        dx.tune_h5(path, keys=["x", "mean"])
    with pytest.raises(dx.OptionError, match="'full', 'block' or 'none'"):
        dx.tune_h5(path, shuffle="yes")
    with pytest.raises(dx.OptionError, match="row numbers below 30,000"):
        dx.tune_h5(path, rows=range(ROWS + 1))
    with pytest.raises(dx.OptionError, match="no reads of rows"):
        dx.tune(profile_of(path, []))
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(dx.DamagedFileError, match=r"cut\.h5 ends .* early"):
        dx.tune(tmp_path / "cut.h5")
    with h5py.File(tmp_path / "plugin.h5", "w") as file:
        array = file.create_dataset("x", (4,), "u1", chunks=(4,), compression=40_000, allow_unknown_filter=True)
        array.id.write_direct_chunk((0,), b"abcd")
    with pytest.raises(dx.DamagedFileError, match="filter 40000, which is not installed"):
        dx.tune(tmp_path / "plugin.h5")
    if sys.platform != "win32":
        with (
            h5py.File(write(tmp_path / "open.h5", 200), "a"),
            pytest.raises(dx.DamagedFileError, match="locked by a writer"),
        ):
            dx.tune(tmp_path / "open.h5")


@stack
def test_a_plugin_filter_is_imported_by_the_export(tmp_path):
    import hdf5plugin

    tuning = dx.tune(
        write(tmp_path / "zstd.h5", 2000, **hdf5plugin.Zstd()), keys=["x", "y"], shuffle="block", seconds=SECONDS
    )
    assert run_python(tuning.to_code() + EPOCH.format(""), without_dsexplore=True) == "2000 256 False"


def test_from_a_profile_of_many_files_to_rows_and_a_new_folder(tmp_path):
    write_scans(tmp_path / "scans", 6, compression="gzip")
    with dx.profile_h5() as profile:
        list(DataLoader(Slices(tmp_path / "scans"), 4, shuffle=True, collate_fn=len))
    tuning = dx.tune(profile, seconds=SECONDS)
    assert tuning.edit == "rows = Rows()  # then in __getitem__: kspace, reconstruction_rss = rows[i]"
    assert "from 6 files, reading by Rows is 20× as fast as an open for each row" in tuning.verdict.replace(".0×", "×")
    assert tuning.block_gain == pytest.approx(1 / (1 - 0.95 * tuning.block_share)) and "through Rows" in tuning.compared
    call = re.search("Run (.*) from", finding(tuning, "layout-pays").fix)[1]
    use = f"""
os.chdir({str(tmp_path)!r})
{call}
print(len(paths), [(old[0] == new[0]).all() for old, new in zip(Rows(), Rows(paths))].count(True))"""
    assert run_python(tuning.to_code() + use, without_dsexplore=True) == "6 25"
