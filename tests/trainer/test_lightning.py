"""Lightning has a Trainer too, which no check takes. Its user has to learn what to give instead."""

import pytest
import torch

import dsexplore as dx
from tests.support import slow, stack

lightning = pytest.importorskip("lightning")
pytestmark = [slow, stack]


class Numbers(lightning.LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(range(64), batch_size=8, shuffle=True)


def lightning_trainer():
    return lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)


@pytest.mark.parametrize("make", [lightning_trainer, Numbers])
def test_it_is_refused_in_a_short_message(make):
    target = make()
    with pytest.raises(dx.DsexploreError, match=type(target).__name__) as caught:
        dx.check(target)
    assert "\n" not in str(caught.value)


def test_the_loader_of_a_data_module_is_checked():
    assert dx.check(Numbers().train_dataloader()).findings == []


@pytest.mark.parametrize("check", [dx.check, dx.check_trainer])
def test_the_two_trainers_are_told_apart(check):
    with pytest.raises(dx.OptionError, match=r"Lightning's.*transformers.*train_dataloader"):
        check(lightning_trainer())
