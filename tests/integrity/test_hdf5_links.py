"""HDF5 files whose arrays lie in other files."""

import h5py
import numpy as np
import pytest

import dsexplore as dx
from tests.support import codes, finding

X = np.arange(1, 4001, dtype="f4").reshape(40, 100)


def link(file, name, key="x"):
    file["x"] = h5py.ExternalLink(name, key)


def virtual(file, name, key="x"):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(name, key, X.shape)
    file.create_virtual_dataset("x", layout)


def chain(file, name):
    with h5py.File(file.filename.replace("main", "middle"), "w") as middle:
        middle["group"] = h5py.ExternalLink(name, "/")
    link(file, "middle.h5", "group/x")


def write(folder, refer, name="part.h5"):
    with h5py.File(folder / "part.h5", "w") as file:
        file["x"] = X
    with h5py.File(folder / "main.h5", "w") as file:
        file["y"] = np.arange(40)
        refer(file, name)
    return folder / "main.h5"


def reads_well(path):
    try:
        with h5py.File(path) as file:
            return np.array_equal(file["x"], X)
    except (KeyError, OSError):
        return False


def rename(part):
    with h5py.File(part, "a") as file:
        file.move("x", "z")


DAMAGE = {
    "deleted": lambda part: part.unlink(),
    "renamed": rename,
    "cut": lambda part: part.write_bytes(part.read_bytes()[:9000]),
    "replaced": lambda part: part.write_text("no HDF5"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("refer", [link, virtual, chain])
def test_the_other_file_is_checked_too(tmp_path, refer, damage):
    path = write(tmp_path, refer)
    assert reads_well(path) and codes(dx.check(path, deep=True)) == []
    DAMAGE[damage](tmp_path / "part.h5")
    assert not reads_well(path)
    for deep in (False, True):
        report = dx.check(path, deep=deep)
        assert codes(report) == ["broken-source"] and "part.h5" in report.findings[0].message


@pytest.mark.parametrize(("refer", "variable"), [(link, "HDF5_EXT_PREFIX"), (virtual, "HDF5_VDS_PREFIX")])
def test_files_are_found_where_hdf5_finds_them(tmp_path, monkeypatch, refer, variable):
    path = write(tmp_path, refer, "/moved/away/part.h5")
    assert reads_well(path) and codes(dx.check(path)) == []
    (tmp_path / "store").mkdir()
    (tmp_path / "part.h5").rename(tmp_path / "store/part.h5")
    monkeypatch.setenv(variable, str(tmp_path / "store"))
    assert reads_well(path) and codes(dx.check(path)) == []


def test_a_link_back_to_the_file_itself_and_a_source_inside_it(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["stored"] = X
        virtual(file, ".", "stored")
        file["again"] = h5py.ExternalLink("a.h5", "/")
    assert reads_well(tmp_path / "a.h5") and codes(dx.check(tmp_path / "a.h5")) == []


def test_the_links_of_a_remote_file_are_said_to_be_unchecked(tmp_path):
    report = dx.check(write(tmp_path, link).as_uri())
    assert finding(report, "not-checked").severity == "warning"
    assert report.verdict.startswith("main.h5 could be checked only in part.")


@pytest.mark.parametrize("key", ["/y", "z", "/x", "/group", "y", "/gone/y", "/y/below", "soft"])
def test_a_soft_link_is_reported_where_h5py_cannot_follow_it(tmp_path, key):
    path = write(tmp_path, link)
    with h5py.File(path, "a") as file:
        file["group/z"] = np.arange(40)
        file["group/soft"] = h5py.SoftLink(key)
    report = dx.check(path)
    with h5py.File(path) as file:
        if key in ("/y", "z", "/x", "/group"):
            assert file["group/soft"] and codes(report) == []
        else:
            with pytest.raises((KeyError, RuntimeError)):
                file["group/soft"]
            assert codes(report) == ["broken-source"] and "/group/soft" in report.findings[0].message
