"""A folder of HDF5 files, a volume or an episode each, which are held against one another."""

import os

import h5py
import numpy as np
import pytest

import dsexplore as dx
from tests.hdf5.volumes import write_scans
from tests.support import codes


def replace(file, key, values):
    del file[key]
    file[key] = values


FAULTS = {
    "it lacks /reconstruction_rss.": lambda file: file.pop("reconstruction_rss"),
    "it lacks the attribute max.": lambda file: file.attrs.pop("max"),
    "it adds /mask.": lambda file: file.create_dataset("mask", (8,), "f4"),
    "/kspace is float32 with 4 axes, not complex64 with 4 axes.": lambda file: replace(
        file, "kspace", file["kspace"][:].real
    ),
    "/reconstruction_rss has 2 rows where /kspace has 3.": lambda file: replace(
        file, "reconstruction_rss", file["reconstruction_rss"][:2]
    ),
}


@pytest.mark.parametrize("deep", [False, True])
def test_rows_and_widths_may_vary(tmp_path, deep):
    write_scans(tmp_path, 9)
    write_scans(tmp_path / "wide", 1, side=20)
    assert codes(dx.check(tmp_path, deep=deep)) == []


@pytest.mark.parametrize("said", FAULTS)
def test_the_file_that_differs_is_named(tmp_path, said):
    path = write_scans(tmp_path, 6)[0]
    with h5py.File(path, "a") as file:
        FAULTS[said](file)
    (found,) = dx.check(tmp_path).findings
    assert (found.code, found.path) == ("schema-mismatch", path) and found.message.endswith(f"5 other files: {said}")


def test_a_test_split_may_lack_the_targets(tmp_path):
    write_scans(tmp_path / "multicoil_train", 5)
    for path in write_scans(tmp_path / "multicoil_test", 2):
        with h5py.File(path, "a") as file:
            del file["reconstruction_rss"]
    assert codes(dx.check(tmp_path)) == [] and codes(dx.check(f"{tmp_path}/*/*.h5")) == ["schema-mismatch"] * 2


def test_episodes_in_folders_of_their_own(tmp_path):
    for number, name in enumerate(["pick", "place", "pour", "push"]):
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "episode.H5", "w") as file:
            for camera in range(1 if name == "pour" else 2):
                file[f"images/camera{camera}"] = np.zeros((5 + number, 4, 4), "u1")
            file.create_dataset("action", (5 + number, 7), "f4").attrs.update({} if name == "push" else {"hz": 50})
    lacks = {os.path.basename(os.path.dirname(each.path)): each.message for each in dx.check(tmp_path).findings}
    assert lacks.keys() == {"pour", "push"}
    assert "lacks /images/camera1." in lacks["pour"] and "lacks the attribute hz of /action." in lacks["push"]


def test_samples_as_groups_and_unrelated_files_are_no_alarm(tmp_path):
    for number in range(5):
        with h5py.File(tmp_path / f"task{number}.h5", "w") as file:
            for demo in range(2 + number):
                file.create_dataset(f"demo_{demo}/action", (3 + demo, 7), "f4").attrs["steps"] = 3
    with h5py.File(tmp_path / "statistics.h5", "w") as file:
        file["mean"] = np.zeros(7)
    assert codes(dx.check(tmp_path)) == []
