"""What frameworks hand out, in place of a loader. Lightning has a file of its own."""

import re
import sys

import datasets
import pytest
import torch
from accelerate import Accelerator
from torch.utils import data

import dsexplore as dx
from dsexplore.loader.tuning.arguments import arguments_of
from dsexplore.verbs import function_for
from tests.support import codes, finding, slow, stack

pytestmark = stack


def rows(count=8):
    return data.TensorDataset(torch.arange(count))


def ragged():
    return data.DataLoader([torch.zeros(size) for size in range(4)], 2)


@pytest.fixture
def user(monkeypatch):
    """Gives values the names that a user would, and returns the namespace in which to run a suggested cell."""

    def hold(**variables):
        for name, value in variables.items():
            monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
        return {"dx": dx, **variables}

    return hold


def test_the_first_is_taken_and_the_note_leads_to_the_next(user):
    loaders = {"val": [data.DataLoader(rows(), 8)], "train": data.DataLoader(rows(), 2), "test": None}
    names = user(loaders=loaders)
    profile = dx.profile_loader(loaders)
    assert len(profile.batches) == 4 and str(profile).endswith("dx.tune(dx.loader_of(loaders, 'train'))")
    call = re.search(r"dx\..*\)", finding(profile, "other-loaders").fix)[0]
    assert eval(call, names) is loaders["val"][0] is dx.loader_of(loaders["val"], 0)
    assert "Left out: 'val/0'" in dx.explore(loaders).page["description"]
    assert "other-loaders" not in codes(dx.profile_loader(loaders["val"]))
    with pytest.raises(dx.OptionError, match=r"no loader 'dev'. Give one of: 'train', 'val/0'"):
        dx.loader_of(loaders, "dev")


def test_a_list_of_batches_is_still_a_loader():
    with pytest.raises(dx.OptionError, match="A NoneType is not a loader"):
        dx.profile_loader(None)
    assert len(dx.profile_loader([[torch.zeros(2)], [torch.zeros(2)]]).batches) == 2


@slow
def test_each_loader_is_checked(user):
    loaders = [data.DataLoader(rows(), 2), ragged()]
    user(loaders=loaders)
    report = dx.check(loaders, seconds=600)
    assert report.verdict == "The loaders have 1 fault: collate-error in '1'." and report.findings[0].split == "1"
    assert report.steps[-1].code == "dx.check(dx.loader_of(loaders, '1'), seconds=300)"


class Plain:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index

    def __call__(self):
        pass


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(8))


def table():
    return datasets.Dataset.from_dict({"a": range(8)})


@pytest.mark.parametrize(
    "make", [rows, Plain, Stream, table, lambda: table().to_iterable_dataset(), lambda: {"a": table(), "b": rows(1)}]
)
def test_a_bare_dataset_with_a_batch_size(make):
    dataset = make()
    assert len(dx.profile_loader(dataset, batch_size=4).batches) == 2
    assert dx.explore(dataset, batch_size=4).page["count"] == 4
    assert function_for("tune", dataset, ["batch_size"]) is dx.tune_loader
    assert function_for("check", dataset, ["batch_size"]) is dx.check_loader


def test_a_batch_size_that_means_something_else():
    assert function_for("tune", table(), ["batch_size", "function"]) is dx.tune_map
    assert function_for("tune", ["a.tar", "b.tar"], ["batch_size"]) is dx.tune_webdataset
    assert function_for("tune", "a.h5", ["batch_size"]) is dx.tune_h5
    with pytest.raises(dx.OptionError, match="a DataLoader has its own"):
        dx.tune(ragged(), batch_size=2)
    with pytest.raises(dx.OptionError, match="a dataset with batch_size="):
        dx.tune(rows())


@pytest.fixture
def trainer(tmp_path):
    import transformers as hf

    class Model(torch.nn.Linear):
        def forward(self, a):
            return {"loss": a.sum()}

    texts = table().add_column("text", ["unused"] * 8)
    arguments = hf.TrainingArguments(tmp_path, per_device_train_batch_size=2, use_cpu=True, report_to=[])
    return hf.Trainer(Model(1, 1), arguments, train_dataset=texts, eval_dataset={"near": texts.select(range(3))})


@slow
def test_a_trainer_gives_its_batches_and_stays_as_it_was(trainer):
    before = dict(vars(trainer))
    state = torch.get_rng_state()
    assert list(dx.explore(trainer).batch) == ["a"] and len(dx.profile_loader(trainer).batches) == 4
    assert len(dx.loader_of(trainer, "eval/near").dataset) == 3
    assert vars(trainer).keys() == before.keys() and all(vars(trainer)[name] is before[name] for name in before)
    assert trainer.accelerator._dataloaders == [] and torch.equal(state, torch.get_rng_state())
    assert function_for("check", trainer) is dx.check_trainer


@slow
def test_the_export_of_a_trainers_tuning_is_called_as_shown(trainer, user):
    names = user(trainer=trainer)
    tuning = dx.tune(trainer, workers=[0], seconds=600)
    assert tuning.baseline.ok and "other-loaders" in codes(tuning)
    exec(tuning.to_code(0), names)
    assert tuning.call.count("dx.loader_of(trainer, 'train')") == 1
    assert sorted(torch.cat([batch["a"] for batch in eval(tuning.call, names)]).tolist()) == list(range(8))


def test_a_loader_that_is_copied_is_made_once_in_the_call(user):
    class Own(data.DataLoader):
        def __len__(self):
            return 1

    loaders = [Own(rows())]
    user(loaders=loaders)
    loader = dx.loader_of(loaders)
    typed = arguments_of(loader).typed(loader)
    assert typed == {"dataset": "(loader := dx.loader_of(loaders)).dataset", "loader": "loader"}


@slow
@pytest.mark.parametrize("make", [rows, Stream])
def test_a_prepared_loader_and_its_accelerator_stay_as_they_were(make):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(data.DataLoader(make(), 2))
    in_use = list(accelerator.gradient_state.dataloader_references)
    assert len(dx.profile_loader(loader, batches=2).batches) == 2
    batches = dx.explore(loader)
    assert batches.page["count"] == 2
    assert accelerator.gradient_state.dataloader_references == in_use and loader.iteration == 0
    assert len(list(loader)) == 4
