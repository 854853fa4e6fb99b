import builtins
import json
import threading
import time

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader, dataloader

import dsexplore as dx
from dsexplore.hdf5.profiling import log, recorder
from tests.hdf5.h5rows import Rows
from tests.support import codes, finding, linux_only, slow, stack

pytestmark = slow

ROWS = 20_000
LAYOUTS = {
    "x": {"chunks": (512, 220)},
    "flat": {},
    "tall": {"chunks": (ROWS, 4)},
    "packed": {"chunks": (512, 220), "compression": "gzip", "compression_opts": 1},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, values = tmp_path_factory.mktemp("h5") / "data.h5", np.random.default_rng(0).random((ROWS, 220), "f4")
    with h5py.File(path, "w") as file:
        for key, layout in LAYOUTS.items():
            file.create_dataset(key, data=values, **layout)
        file["y"], file["seed"], file["names"] = np.arange(ROWS), 3, ["one", "three"]
    return path


def batches(shuffled, count=8):
    order = np.random.default_rng(0).permutation(ROWS) if shuffled else np.arange(ROWS)
    return order[: 256 * count].reshape(count, 256)


def masks(array, shuffled=True):
    for rows in batches(shuffled):
        array[np.isin(np.arange(ROWS), rows)]


def slices(array):
    for start in range(0, ROWS, 256):
        array[start : start + 256]


def rchar():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


@stack
def test_each_kind_of_read_is_one_read(path):
    methods = dict(vars(h5py.Dataset))
    with h5py.File(path) as file, dx.profile_h5() as profile:
        x = file["x"]
        results = [x[3], x[500:600], x[::100], x[[1, 600]], x[np.arange(ROWS) < 7], x[:, 5], np.asarray(x), x[-1, 2:4]]
        x.read_direct(target := np.empty((4, 220), "f4"), np.s_[8:12])
        results += [target, x.astype("f4")[..., :2], file["seed"][()], x[5:5]]
        assert file["names"].asstr()[:].tolist() == ["one", "three"]
        with pytest.raises(IndexError):
            x[ROWS]
    kinds = "row slice stride list mask columns all row slice columns all slice all"
    assert profile.reads["selection"].tolist() == kinds.split() and profile.read_count == 13
    assert profile.reads["requested_bytes"].tolist()[:12] == [result.nbytes for result in results]
    assert profile.reads["chunks_touched"].tolist()[:7] == [1, 2, 39, 2, 1, 40, 40]
    assert set(profile.reads["file"]) == {str(path)} and "x.read_direct" in profile.reads["line"][8]
    assert dict(vars(h5py.Dataset)) == methods and len(profile.plot().axes) == 5
    assert json.loads(json.dumps(profile.to_dict(), allow_nan=False))["read_count"] == 13


@linux_only
@pytest.mark.parametrize("key", ["x", "flat", "packed"])
@pytest.mark.parametrize("read", [masks, slices])
def test_amplification_is_what_the_system_counts(path, key, read, system):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        before = rchar()
        read(file[key])
        fetched = rchar() - before
    assert profile.amplification == pytest.approx(fetched / profile.reads["requested_bytes"].sum(), rel=0.2)
    assert profile.amplification_is_estimate == (system == "portable") == ("estimated" in profile.verdict)


CASES = {
    "shuffled masks": (lambda file: masks(file["x"]), ["read-amplification", "chunk-cache-small"]),
    "shuffled masks, contiguous": (lambda file: masks(file["flat"]), ["read-amplification"]),
    "masks in order": (lambda file: masks(file["x"], shuffled=False), ["slices-would-do"]),
    "lists in order": (lambda file: [file["flat"][list(rows)] for rows in batches(False)], ["slices-would-do"]),
    "rows": (lambda file: list(file["x"]), ["tiny-reads"]),
    "reopened": (lambda file: [file["x"][at] for at in range(90)], ["read-amplification", "chunk-cache-lost"]),
    "tall chunks": (lambda file: slices(file["tall"]), ["read-amplification", "chunk-grain", "chunk-cache-small"]),
    "columns": (lambda file: file["x"][:, 3], ["read-amplification", "chunk-grain"]),
    "gzip": (lambda file: slices(file["packed"]), ["decompression"]),
    "slices": (lambda file: [slices(file[key]) for key in ("x", "flat", "y")], []),
    "nothing": (lambda file: None, ["no-reads"]),
}


@pytest.mark.parametrize("case", CASES)
def test_findings(path, case, monkeypatch):
    monkeypatch.setattr(recorder, "_seconds_a_stored_byte", lambda array: 1.0)  # all the time of a packed array
    read, expected = CASES[case]
    with h5py.File(path) as file, dx.profile_h5() as profile:
        read(file)
    assert codes(profile) == expected and profile._repr_html_()
    assert all("test_profile_h5.py, line" in each.message for each in profile.findings if each.path)


def test_unpacking_is_timed_for_packed_arrays_alone(path):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        file["packed"][:9], file["x"][:9]
    assert (profile.sites["decompress_seconds"] > 0).tolist() == [True, False]


def test_the_public_fields_are_the_whole_record(path):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        masks(file["x"])
    record = dx.H5Profile(profile.reads, profile.sites, profile.seconds, profile.notes, profile.parts, profile.calls)
    assert record.findings and record.to_dict() == profile.to_dict() and len(record.plot().axes) == 5


def test_a_name_that_a_library_has_dropped(path, monkeypatch):
    monkeypatch.delattr(dataloader, "_BaseDataLoaderIter")
    with h5py.File(path) as file, dx.profile_h5() as profile:
        file["x"][:9]
    assert codes(profile) == ["not-checked"] and profile.read_count == 1
    monkeypatch.delattr(h5py._objects, "phil")
    with pytest.raises(dx.DsexploreError, match="could not be checked"), dx.profile_h5():
        pass


def test_the_cache_that_is_advised_cures_it(path):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        slices(file["tall"])
    call = finding(profile, "chunk-cache-small").fix.partition("with ")[2].rstrip(".")
    with eval(call) as file, dx.profile_h5() as profile:
        slices(file["tall"])
    assert not profile.findings


@pytest.mark.parametrize("method", [pytest.param("fork", marks=linux_only), "spawn"])
def test_workers_are_recorded_also_if_they_live_on(path, method):
    loader = DataLoader(Rows(path, 300), 20, num_workers=2, multiprocessing_context=method, persistent_workers=True)
    with dx.profile_h5() as profile:
        assert len(list(loader)) == 15
    assert profile.read_count == len(profile.reads) == 600 and "h5rows.py" in profile.reads["line"][0]
    assert sorted(profile.reads.query("key == '/y'")["first_row"]) == list(range(300))
    assert len(list(loader)) == 15


def test_many_reads_are_counted_exactly_and_sampled_evenly(path):
    with h5py.File(path) as file, dx.profile_h5() as profile:
        x, y = file["flat"], file["y"]
        for at in range(25_000):
            x[at % ROWS], y[at % ROWS]
    assert profile.read_count == 50_000 and log.MOST_SAMPLES / 3 < len(profile.reads) <= log.MOST_SAMPLES
    assert (profile.reads["key"] == "/y").mean() == pytest.approx(0.5, abs=0.03)
    assert profile.reads["first_row"].lt(5000).mean() == pytest.approx(0.4, abs=0.03)


def test_an_array_a_sample(tmp_path):
    with h5py.File(tmp_path / "many.h5", "w") as file, dx.profile_h5() as profile:
        for at in range(log.MOST_SITES + 50):
            file.create_dataset(str(at), data=[at])[:]
    assert profile.read_count == log.MOST_SITES + 50 and len(profile.sites) == log.MOST_SITES


def test_seconds_end_a_script(shell, path, tmp_path, capsys, monkeypatch):
    has_read = threading.Event()
    wait = recorder.H5Recorder._wait
    monkeypatch.setattr(recorder.H5Recorder, "_wait", lambda *arguments: has_read.wait(200) and wait(*arguments))
    monkeypatch.setattr(builtins, "has_read", has_read, raising=False)
    script = tmp_path / "train.py"
    script.write_text(
        f"import h5py, time\nx = h5py.File({str(path)!r})['x']\nwhile True:\n    x[:9]\n    has_read.set()\n    time.sleep(0.01)"
    )
    profile = shell.run_cell_magic("dsexplore", "h5 --seconds 0.05", f"%run {script}")
    assert codes(profile) == ["stopped"] and "train.py, line 4" in profile.reads["line"][0]
    assert "Traceback" not in capsys.readouterr().out
    with dx.profile_h5(seconds=0.05) as profile:
        time.sleep(600)
    assert codes(profile) == ["stopped", "no-reads"] and profile.verdict.startswith("Not checked: the block ended")
