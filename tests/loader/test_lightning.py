"""Lightning's modules as people write them, in place of a loader."""

import pytest
import torch
from torch.utils import data

import dsexplore as dx
from tests.support import codes, finding, slow, stack

lightning = pytest.importorskip("lightning")
pytestmark = [slow, stack]


class Ragged(data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.zeros(index)


class Numbers(lightning.LightningDataModule):
    def __init__(self, size=4):
        super().__init__()
        self.save_hyperparameters()
        self.sets = {"train": None}
        self.calls = []
        self.collate_fn = self.collate

    def prepare_data(self):
        raise AssertionError("This would download.")

    def setup(self, stage):
        self.calls.append(stage)
        self.hparams.offset = 100
        self.sets["train"], self.sets["val"] = data.random_split(range(32), [24, 8])

    def collate(self, rows):
        return torch.tensor(rows) + self.hparams.offset

    def train_dataloader(self):
        return data.DataLoader(self.sets["train"], self.hparams.size, shuffle=True, collate_fn=self.collate_fn)

    def val_dataloader(self):
        return [data.DataLoader(self.sets["val"], 4), data.DataLoader(Ragged(), 4)]

    def test_dataloader(self):
        return data.DataLoader(self.sets["test"])


def trainer():
    return lightning.Trainer(accelerator="cpu", barebones=True, max_steps=1)


def test_a_data_module_is_set_up_on_a_copy():
    module = Numbers()
    state = torch.get_rng_state()
    profile = dx.profile_loader(module)
    assert len(profile.batches) == 6 and "Left out: 'val', 'test'" in finding(profile, "other-loaders").message
    assert dx.explore(module).batch.min() >= 100
    assert (module.sets, module.calls, dict(module.hparams)) == ({"train": None}, [], {"size": 4})
    assert module.trainer is None and torch.equal(state, torch.get_rng_state())


def test_each_of_its_loaders_is_checked():
    report = dx.check(Numbers(), seconds=600)
    assert [(each.code, each.split) for each in report.findings] == [
        ("collate-error", "val/1"),
        ("not-checked", "test"),
    ]
    assert report.verdict.startswith("Not checked in full: 'test'.") and "'val/0'" in report.coverage


class Model(lightning.LightningModule):
    def __init__(self, file):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.file = file

    def prepare_data(self):
        torch.save(torch.zeros(12, 1), self.file)

    def setup(self, stage):
        self.rows = torch.load(self.file)
        self.head = torch.nn.Linear(1, 1)

    def train_dataloader(self):
        return data.DataLoader(self.rows, 4 // self.trainer.world_size)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_a_model_whose_hooks_need_their_download_and_a_trainer(tmp_path, capfd):
    model = Model(tmp_path / "rows.pt")
    assert len(dx.loader_of(model)) == 3 and capfd.readouterr() == ("", "")
    assert not hasattr(model, "rows") and not hasattr(model, "head") and model._trainer is None
    used = trainer()
    used.fit(model)
    assert len(dx.loader_of(model)) == 3 and dx.loader_of(used) is used.train_dataloader


def test_a_module_from_datasets():
    module = lightning.LightningDataModule.from_datasets(data.TensorDataset(torch.zeros(8)), batch_size=2)
    profile = dx.profile_loader(module)
    assert len(profile.batches) == 4 and "other-loaders" not in codes(profile)


@pytest.mark.parametrize("make", [trainer, lightning.LightningModule, lightning.LightningDataModule])
def test_one_without_loaders_is_refused(make):
    with pytest.raises(dx.OptionError, match="has no loader"):
        dx.check(make())


def test_the_two_trainers_are_told_apart():
    with pytest.raises(dx.OptionError, match=r"Lightning's.*transformers.*dx.check\(datamodule\)"):
        dx.check_trainer(trainer())
