import h5py
import numpy as np
import pytest

import dsexplore as dx
from dsexplore.data.formats.hdf5 import Hdf5Reader
from tests.support import finding, run_python, slow, stack

pytestmark = stack

X = np.arange(120, dtype=">f4").reshape(10, 12)


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(4, 12), compression="gzip", shuffle=True).attrs["unit"] = "dB"
        file.update({"y": np.arange(10), "scalar": 3.5, "null": h5py.Empty("f"), "val/x": X[:2], "val/y": [1, 0]})
        file["val/loop"] = file["val"]
        file["dangling"] = h5py.SoftLink("/nowhere")
    return tmp_path / "a.h5"


def test_keys_pick_the_rows(path):
    data = dx.open(path)
    assert data.columns == ["/x", "/y"] and data[3]["y"] == 3 and np.array_equal(data[3]["/x"], X[3])
    info = data.arrays["/x"]
    assert (info.shape, info.dtype, info.chunks, info.compression) == ((10, 12), X.dtype, (4, 12), "gzip")
    assert dx.open(path, key="val").columns == ["/val/x", "/val/y"]
    assert dx.open(path, key=["y", "/x"]).columns == ["/y", "/x"]
    assert list(dx.open(path, key="scalar")) == [{"/scalar": 3.5}]
    assert len(dx.open(path, key="null")) == 0 and list(dx.open(path, key="null").head().columns) == ["/null"]


def test_wrong_keys(path):
    with pytest.raises(dx.OptionError, match=r"no array /dangling.*/val/x"):
        dx.open(path, key="dangling")
    with pytest.raises(dx.OptionError, match="/x has 10, /val/y has 2"):
        dx.open(path, key=["x", "val/y"])


def test_the_tree(path):
    tree = {entry["name"]: entry for entry in dx.explore(path).source["tree"]}
    assert tree["/x"]["facts"] == "float32 (10, 12) · chunks (4, 12) · shuffle + gzip"
    assert tree["/x"]["attributes"] == [["unit", "dB"]] and tree["/dangling"]["facts"] == "→ /nowhere"


def test_a_file_with_no_dataset(tmp_path):
    h5py.File(tmp_path / "e.h5", "w").close()
    browser = dx.explore(tmp_path / "e.h5")
    assert (len(browser.data), browser.data.arrays, browser.page["status"]) == (0, {}, "No rows")
    assert browser.data.head().empty


def test_data_that_lies_in_other_files(path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("a.h5", "x", X.shape)
    with h5py.File(path.parent / "b.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink("a.h5", "/x")
    for key in ("virtual", "linked"):
        assert np.array_equal(dx.open(path.parent / "b.h5", key=key)[9][key], X[9])


def test_a_reader_locks_out_no_writer(path):
    rows = iter(dx.open(path))
    next(rows)
    with h5py.File(path, "a") as file:
        assert dx.open(path)[1]["y"] == 1
        file["z"] = 1


def test_one_bad_chunk_costs_its_own_rows(path):
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"broken")
    unreadable = [text.startswith("unreadable") for text in dx.open(path).head()["/x"]]
    assert unreadable == [False] * 4 + [True] * 4 + [False] * 2


@slow
def test_a_chunk_that_hdf5_would_fill_from_stray_memory(path):
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((4, 0), X[4:8].tobytes(), filter_mask=0b11)
    assert dx.check(path, deep=True).ok
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((4, 0), X[4:7].tobytes(), filter_mask=0b11)
    assert "too small for its values" in finding(dx.check(path, deep=True), "corrupt").message


@slow
def test_a_missing_filter_names_its_package(corpus):
    code = """
        import sys; sys.modules["hdf5plugin"] = None
        import dsexplore as dx
        print(dx.open(sys.argv[1], key="int8_bs8").head().iloc[0, 0])"""
    assert "filter lz4, which is not installed. Run `pip install hdf5plugin`" in run_python(
        code, corpus / "hdf5/lz4_datasets.hdf5"
    )


@pytest.mark.parametrize(("groups", "is_verified"), [(3, True), (300, False)])
def test_a_browser_verifies_only_a_small_file_that_ends_in_zeros(tmp_path, monkeypatch, groups, is_verified):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number in range(groups):
            file.create_group(f"g{number}")
        file["x"] = np.zeros(1000)
    assert (tmp_path / "a.h5").read_bytes().endswith(bytes(64))
    verified = []
    monkeypatch.setattr(Hdf5Reader, "verify", lambda *arguments: verified.append(arguments))
    assert dx.explore(tmp_path / "a.h5").page["rows"] and bool(verified) == is_verified
