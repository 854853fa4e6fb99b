"""From `dx.tune` to the export. These samples gain over tenfold, so that no machine's noise decides."""

import inspect
import random
import sys
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import dsexplore as dx
from dsexplore.loader.cheaper.forecast import Forecast, Reach, Results, keys_behind
from dsexplore.loader.tuning.cheapening import is_in_memory
from dsexplore.loader.tuning.result import LoaderTuning
from dsexplore.search.result import Trial
from tests.loader.cheaper import files
from tests.loader.cheaper.comparing import epochs, in_a_cell, settle, stored_bytes
from tests.support import slow

ROWS = 24
OPTIONS = {"workers": [0], "epochs": 100, "seconds": 200}


class Photos:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def load(self, index):
        return np.array(Image.open(self.paths[index]).convert("L").resize((40, 30)))

    def __getitem__(self, index):
        pixels = self.load(index)
        left = random.randrange(10)
        return torch.from_numpy(pixels[:, left : left + 30].copy()), index


class Packed(Photos):
    """Its slow call is one that dsexplore does not know."""

    def load(self, index):
        with open(self.paths[index], "rb") as file:
            packed = zlib.compress(file.read() * 4, 9)
        return np.frombuffer(packed, "u1")[:1200].reshape(30, 40).copy()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    found = files.write_pictures(tmp_path_factory.mktemp("photos"), ROWS, size=(1200, 900))
    settle()
    return found


@slow
def test_the_fixed_part_is_kept_foreseen_and_exported(paths, tmp_path):
    loader = DataLoader(Photos(paths), batch_size=4, shuffle=True)
    tuning = dx.tune(loader, **OPTIONS)
    assert tuning.best.settings["cheaper"] == "keep" and "2 epochs" in tuning.compared
    assert tuning.later_epoch_seconds < tuning.first_epoch_seconds and tuning.pays_from_epoch >= 1
    assert "self.load(index)" in tuning.kept[0] and "It pays from epoch" in str(tuning)
    assert set(tuning.trials["cheaper"]) == {"", "keep"} and tuning.to_dict()["disk_bytes"] == tuning.disk_bytes
    transformers = pytest.importorskip("transformers")
    transformers.TrainingArguments(tmp_path / "out", **tuning.training_arguments)

    code = tuning.to_code()
    tuned = in_a_cell(code)["make_loader"](loader.dataset, store_folder=tmp_path)
    assert epochs(tuned) == epochs(loader)
    assert tuning.disk_bytes == pytest.approx(stored_bytes(tmp_path), rel=0.1)
    assert "dsexplore" not in code and "exec(" not in code


@slow
def test_a_small_budget_keeps_what_fits_on_each_rank(paths, tmp_path):
    dataset = Photos(paths)
    sampler = DistributedSampler(dataset, num_replicas=2, rank=0)
    tuning = dx.tune(DataLoader(dataset, batch_size=4, sampler=sampler), **OPTIONS, disk_budget="44KiB")
    assert tuning.kept and tuning.disk_budget_bytes == 44 * 1024 and "each of 2 ranks" in tuning.compared
    cheaper = in_a_cell(tuning.to_code())["cheaper_dataset"](dataset, disk_budget=25_000, store_folder=tmp_path)
    assert epochs(DataLoader(cheaper)) == epochs(DataLoader(dataset))
    assert 10_000 < stored_bytes(tmp_path) < 25_000 < tuning.disk_bytes


@slow
def test_an_unknown_call_is_left_to_the_user_and_the_fix_works(paths):
    loader = DataLoader(Packed(paths[:8]), batch_size=4)
    (finding,) = [each for each in dx.tune(loader, **OPTIONS).findings if each.code == "not-kept"]
    assert "`zlib.compress`" in finding.message and "test_tuning.py, line" in finding.message
    assert "fixed=[zlib.compress]" in finding.fix
    tuning = dx.tune(loader, **OPTIONS, fixed=[zlib.compress])
    assert tuning.kept and epochs(in_a_cell(tuning.to_code())["make_loader"](loader.dataset)) == epochs(loader)


@slow
def test_a_class_without_source_is_told_so(paths):
    names = {"__name__": "__main__", "np": np, "Image": Image}
    exec(inspect.getsource(Photos).replace("random.randrange(10)", "0").replace("torch.from_numpy", ""), names)
    tuning = dx.tune(DataLoader(names["Photos"](paths[:8]), batch_size=4), **OPTIONS)
    assert not tuning.kept and "`__getitem__` has no source to read" in tuning.findings[0].message


@slow
def test_rows_in_memory_are_indexed_once_a_batch():
    loader = DataLoader(TensorDataset(*torch.randn(8, 20_000, 4)), batch_size=500, shuffle=True)
    tuning = dx.tune(loader, **OPTIONS)
    assert (
        tuning.best.settings["cheaper"] == "index" and not tuning.disk_bytes and "kept-samples" not in tuning.to_code()
    )
    assert epochs(in_a_cell(tuning.to_code())["make_loader"](loader.dataset), 2) == epochs(loader, 2)


@pytest.mark.parametrize(
    ("option", "named"),
    [({"epochs": 0}, "epochs=0"), ({"disk_budget": "much"}, "disk_budget"), ({"fixed": [3]}, "fixed=")],
)
def test_a_bad_option_is_named(option, named):
    with pytest.raises(dx.OptionError, match=named):
        dx.tune_loader(DataLoader(range(4)), **option)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no /dev/shm")
def test_a_folder_in_memory_is_told_from_one_on_disk():
    assert is_in_memory("/dev/shm") and not is_in_memory("/proc")


def missed_by_simulation(keys_of_epoch, epochs, room):
    stored = set()
    missed = []
    for _ in range(epochs):
        missed.append(0)
        for key in keys_of_epoch():
            missed[-1] += key not in stored
            if len(stored) < room:
                stored.add(key)
    return missed


@pytest.mark.parametrize("room", [10**6, 600])
@pytest.mark.parametrize(("files_count", "is_drawn"), [(4000, False), (1000, False), (1000, True), (9000, True)])
def test_the_misses_of_each_epoch_are_foreseen_from_a_part(files_count, is_drawn, room):
    chance = random.Random(0)
    rows = 4000

    def keys_of_epoch():
        order = chance.sample(range(rows), rows)
        return [chance.randrange(files_count) if is_drawn else row % files_count for row in order]

    part = keys_of_epoch()[:1000]
    keys = keys_behind(len(set(part)), len(part), len(part), rows, is_drawn)
    forecast = Forecast(Reach(rows, rows), [Results(1, keys, is_drawn, each_bytes=1, each_seconds=1)], room)
    assert forecast.disk_bytes == pytest.approx(files_count, rel=0.25)
    foreseen = forecast.added_seconds(len(set(part[:100])), 100, rows, 3)
    assert foreseen == pytest.approx(missed_by_simulation(keys_of_epoch, 3, room), rel=0.25, abs=20)


@pytest.mark.parametrize(("first", "later", "epoch"), [(9, 1, 1), (12, 1, 2), (30, 5, 6), (12, 11, None)])
def test_it_pays_once_the_later_epochs_have_made_up_for_the_first(first, later, epoch):
    def trial(first, later):
        return Trial({}, 1, 0, "", extras={"first_epoch_seconds": first, "later_epoch_seconds": later})

    assert LoaderTuning((), trial(10, 10), trial(first, later), 0).pays_from_epoch == epoch
