"""What a tuning takes from a folder of files, and from a profile of a job that mixes them."""

import itertools
import os
import shutil

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import dsexplore as dx
from dsexplore.hdf5.profiling import trace
from dsexplore.hdf5.tuning import tuner
from dsexplore.hdf5.tuning.pattern import pattern_of
from dsexplore.verbs import function_for
from tests.hdf5.volumes import Slices, write_scans
from tests.support import linux_only, slow, stack

KEYS = ["/kspace", "/reconstruction_rss"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mri")
    write_scans(root / "multicoil_train", 24)
    for path in write_scans(root / "multicoil_test", 2):
        with h5py.File(path, "a") as file:
            del file["reconstruction_rss"]
    return root


@pytest.fixture(scope="module")
def train(root):
    return str(root / "multicoil_train")


def files_of(folder):
    return tuple(sorted(os.path.join(folder, name) for name in os.listdir(folder)))


@pytest.fixture
def planned(monkeypatch):
    """The pattern that `dx.tune` would search with."""
    monkeypatch.setattr(tuner, "search", lambda plan, *_: plan.pattern)
    return dx.tune


def keys_of(pattern):
    return [read.key for read in pattern.reads]


def test_a_folder_a_glob_a_list_and_opened_data(train, planned):
    paths = files_of(train)
    for source in (train, f"{train}/*.h5", list(paths), dx.open(train)):
        pattern = planned(source)
        assert (pattern.paths, keys_of(pattern), sum(pattern.lengths)) == (paths, KEYS, 108)
        assert pattern.selection == "row" and pattern.reopen_files and not pattern.notes
    assert planned(paths[::-1]).paths == paths[::-1]


def test_other_folders_go_to_other_tuners(tmp_path):
    (tmp_path / "a.tar").write_bytes(bytes(10240))
    assert {function_for("tune", each).__name__ for each in (tmp_path, f"{tmp_path}/*")} == {"tune_webdataset"}


def test_held_out_splits_stay_out(root, train, planned):
    pattern = planned(root)
    assert pattern.paths == files_of(train) and "multicoil_test" in pattern.notes[0].message


def test_a_key_that_some_files_lack(root, planned):
    pattern = planned(f"{root}/*/*.h5")
    assert keys_of(pattern) == KEYS[:1] and len(pattern.paths) == 26 and "2 files of 26" in pattern.notes[0].message
    with pytest.raises(dx.OptionError, match=r"no array /reconstruction_rss in 2 files of 26: .*multicoil_test"):
        planned(f"{root}/*/*.h5", keys=KEYS)


def test_a_cut_file_is_named(train, tmp_path, planned):
    shutil.copytree(train, tmp_path / "scans")
    os.truncate(cut := files_of(tmp_path / "scans")[3], 3000)
    with pytest.raises(dx.DamagedFileError, match=f"{os.path.basename(cut)} ends .* early"):
        planned(tmp_path / "scans")


def test_episodes_with_nested_groups_and_large_rows(tmp_path, planned, monkeypatch):
    for number in range(3):
        with h5py.File(tmp_path / f"episode_{number}.hdf5", "w") as file:
            file["observations/images/top"] = np.zeros((5 + number, 10, 10), "u1")
            file["observations/qpos"] = file["action"] = np.zeros((5 + number, 0))
            file["compress_len"] = np.zeros(7)  # which has the rows of the largest file by chance
    monkeypatch.setattr(tuner, "DEFAULT_BATCH_BYTES", 1000)
    pattern = planned(tmp_path)
    assert keys_of(pattern) == ["/action", "/observations/images/top", "/observations/qpos"] and pattern.batch_size == 9


def profile_of(dataset, batches, **options):
    loader = DataLoader(dataset, 4, collate_fn=len, generator=torch.Generator().manual_seed(0), **options)
    with dx.profile_h5() as profile:
        list(itertools.islice(loader, batches))
    return profile


@stack
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=[linux_only, slow])])
@pytest.mark.parametrize("batches", [3, 27])
def test_a_loader_that_opens_a_file_for_each_sample(train, workers, batches):
    pattern = pattern_of(profile_of(Slices(train, with_header=True), batches, shuffle=True, num_workers=workers))
    assert (pattern.paths, keys_of(pattern), pattern.rows, pattern.required) == (files_of(train), KEYS, "all", [])
    assert (pattern.batch_size, pattern.shuffle, pattern.selection, pattern.reopen_files) == (4, "full", "row", True)
    fixes = " ".join(note.fix for note in pattern.notes)
    assert "rows.attrs(i)" in fixes and "rows.whole(i, '/ismrmrd_header')" in fixes and 0 < pattern.block_share < 1


def test_files_keep_the_order_of_a_loader_that_does_not_shuffle(train):
    dataset = Slices(train)
    dataset.examples.sort(key=lambda example: example[0], reverse=True)
    pattern = pattern_of(profile_of(dataset, 27))
    assert (pattern.paths, pattern.shuffle, pattern.rows) == (files_of(train)[::-1], "none", "all")
    assert not pattern.by_file and pattern_of(profile_of(dataset, 5)).needs_path


def test_files_and_rows_that_may_be_held_out_are_asked_for(train):
    assert pattern_of(profile_of(Subset(Slices(train), range(90)), 3, shuffle=True)).required == ["path", "rows"]


def test_a_plain_loop_over_a_whole_epoch(train):
    dataset = Slices(train)
    with dx.profile_h5() as profile:
        for index in np.random.default_rng(0).permutation(len(dataset)):
            dataset[index]
    pattern = pattern_of(profile, batch_size=8)
    assert (pattern.paths, pattern.shuffle, pattern.required) == (files_of(train), "full", [])


def test_more_files_than_the_trace_has_room_for(train, monkeypatch):
    monkeypatch.setattr(trace.Trace.add_stream, "__defaults__", (25,))
    pattern = pattern_of(profile_of(Slices(train), 27, shuffle=True))
    assert (pattern.paths, keys_of(pattern), pattern.required) == (files_of(train), KEYS, [])
