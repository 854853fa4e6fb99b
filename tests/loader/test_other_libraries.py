"""Jobs as people write them with torchvision, albumentations, Lightning and torchdata, profiled and tuned."""

import importlib
import itertools
import sys

import pytest
import torch
from torch.utils import data

import dsexplore as dx
from tests.loader.pictures import Augmented, write_pictures
from tests.loader.speeds import let_workers_win
from tests.support import slow, stack

pytestmark = [slow, stack]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Saves an export as a module, where workers that are not forked can find it too."""

    def make_loader_of(code):
        (tmp_path / "exported.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("exported").make_loader

    yield make_loader_of
    sys.modules.pop("exported", None)


def tuned(loader, workers=1):
    with pytest.MonkeyPatch.context() as monkeypatch:
        let_workers_win(monkeypatch, kept_gain=0.5)
        tuning = dx.tune(loader, workers=[workers], seconds=600)
    assert tuning.best.settings["num_workers"] == workers and tuning.compared == "24 rows in each of 2 epochs", tuning
    return tuning


def errors_of(profile):
    return [str(finding) for finding in profile.findings if finding.severity == "error"]


def two_epochs(loader):
    torch.manual_seed(0)
    return [list(loader), list(loader)]


def values(epochs):
    return [[[field.tolist() for field in batch] for batch in epoch] for epoch in epochs]


def unflipped(epochs):
    """Each picture with its mirror image, in an order that does not tell which of the two it was."""
    batches = itertools.chain(*epochs)
    return [
        (images.dtype, labels.tolist(), [sorted([image.tolist(), image.flip(-1).tolist()]) for image in images])
        for images, labels in batches
    ]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_image_folder_of_torchvision(folder, imported, version):
    torchvision = pytest.importorskip("torchvision")
    from torchvision import transforms
    from torchvision.transforms import v2

    if version == "v1":
        transform = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])
    else:
        transform = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)])
    dataset = torchvision.datasets.ImageFolder(folder, transform)
    loader = data.DataLoader(dataset, 4, shuffle=True, generator=torch.Generator())
    profile = dx.profile_loader(loader)
    assert profile.batches["batch_bytes"].tolist() == [4 * (3 * 8 * 8 * 4 + 8)] * 6 and not errors_of(profile)

    exported = imported(tuned(loader).to_code())(dataset, generator=loader.generator)
    loader.generator.manual_seed(1)
    expected = two_epochs(loader)
    loader.generator.manual_seed(1)
    assert unflipped(two_epochs(exported)) == unflipped(expected)


@pytest.fixture(scope="module")
def augmented(folder):
    """A loader and its tuning. The transform has generators of its own, which torch does not seed in a worker."""
    albumentations = pytest.importorskip("albumentations")
    loader = data.DataLoader(Augmented(folder, albumentations.Compose([albumentations.HorizontalFlip()], seed=0)), 4)
    return loader, tuned(loader)


def test_a_transform_of_albumentations_flips_anew_in_each_epoch(augmented, imported):
    loader, tuning = augmented
    profile = dx.profile_loader(loader)
    assert len(profile.batches) == 6 and not errors_of(profile) and "worker_init_fn" in tuning.edit
    found = two_epochs(imported(tuning.to_code())(loader.dataset))
    assert unflipped(found) == unflipped(two_epochs(loader))
    first, second = values(found)
    assert first != second


def test_an_export_that_reseeds_its_workers_runs_in_a_cell(augmented):
    loader, tuning = augmented
    cell = {}
    exec(tuning.to_code(), cell)
    assert unflipped(two_epochs(cell["make_loader"](loader.dataset))) == unflipped(two_epochs(loader))


def rows():
    return data.TensorDataset(torch.arange(48.0).view(24, 2), torch.arange(24))


def test_the_loader_of_a_lightning_data_module(imported):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningDataModule):
        def setup(self, stage):
            self.train, self.held_out = data.random_split(data.ConcatDataset([rows(), rows()]), [24, 24])

        def train_dataloader(self):
            return data.DataLoader(self.train, batch_size=4, shuffle=True)

    module = Module()
    module.setup("fit")
    loader = module.train_dataloader()
    profile = dx.profile_loader(loader)
    assert len(profile.batches) == 6 and not errors_of(profile)
    exported = imported(tuned(loader).to_code())(loader.dataset)
    assert values(two_epochs(exported)) == values(two_epochs(loader))


class Counted(data.DataLoader):
    starts = 0

    def __iter__(self):
        self.starts += 1
        return super().__iter__()


def test_a_combined_loader_is_profiled_whole_and_tuned_by_its_parts():
    utilities = pytest.importorskip("lightning.pytorch.utilities")
    part = Counted(rows(), 4, num_workers=1)
    combined = utilities.CombinedLoader({"a": part, "b": data.DataLoader(rows(), 8)}, "max_size_cycle")
    profile = dx.profile_loader(combined)
    assert len(profile.batches) == 6 and not errors_of(profile) and part.starts == 1
    assert profile.batches["worker_bytes"].max() > 0
    assert dx.loader_of(combined) is part and dx.loader_of(combined, "b").batch_size == 8


@pytest.fixture
def stateful():
    return pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader


@pytest.mark.parametrize("workers", [0, 1])
def test_a_profile_leaves_a_stateful_loader_where_it_was(stateful, workers):
    loader = stateful(rows(), 4, num_workers=workers)
    loader.state_dict()  # as a first checkpoint does, which has the loader make its iterator ahead
    profile = dx.profile_loader(loader)
    assert len(profile.batches) == 6 and not errors_of(profile)
    batches = iter(loader)
    next(batches)
    assert len(dx.profile_loader(loader).batches) == 6 and len(list(batches)) == 5


def test_a_tuned_stateful_loader_still_resumes(stateful, imported):
    loader = stateful(rows(), 4)
    loader.state_dict()
    make_loader = imported(tuned(loader).to_code())
    exported = make_loader(loader.dataset, loader=loader)
    expected = values(two_epochs(loader))
    assert type(exported) is stateful and values(two_epochs(exported)) == expected

    batches = iter(exported)
    next(batches)
    resumed = make_loader(loader.dataset, loader=loader)
    resumed.load_state_dict(exported.state_dict())
    assert values([resumed]) == [expected[0][1:]]


def test_trials_of_a_shuffled_stateful_loader(stateful, monkeypatch):
    let_workers_win(monkeypatch, kept_gain=1, runs_trials=True)
    tuning = dx.tune(stateful(rows(), 4, shuffle=True, num_workers=1), workers=[0], seconds=600)
    assert set(tuning.trials["status"]) == {"ok"} and {0, 1} == set(tuning.trials["num_workers"]), tuning
