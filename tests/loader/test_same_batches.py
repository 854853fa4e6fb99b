"""An exported loader gives the user's data, or there is no export. Plain loops over both loaders are the judge."""

import ast
import random

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils import data

import dsexplore as dx
from tests.loader.loaders import CHOICES, Job, Traits, write_files
from tests.loader.speeds import let_workers_win
from tests.support import codes, finding, linux_only, run_python, slow

pytestmark = [linux_only, slow]
UNSHAREABLE = ("counter", "late counter", "previous")


@pytest.fixture(autouse=True)
def workers_always_win(monkeypatch):
    let_workers_win(monkeypatch, kept_gain=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("rows"))


def tune(loader, **options):
    return dx.tune(loader, **{"workers": [3], "seconds": 600, **options})


def steady(epochs):
    """All but the draws, with the types."""
    names = ("row", "read", "added")
    return [[[(batch[name].dtype, batch[name].tolist()) for name in names] for batch in epoch] for epoch in epochs]


def distinct_draws(epochs):
    return len({value for epoch in epochs for batch in epoch for value in batch["draw"].tolist()})


def tuned_and_same(folder, traits):
    tuning = tune(Job(folder, traits).loader)
    if tuning.edit:
        own = Job(folder, traits)
        other = Job(folder, traits)
        if not traits.workers:  # a look at a sample opens what is opened on first use
            other.rows._read(0)
            other.rows._drawn(0)
        expected = own.train(own.loader)
        found = other.train(other.exported(tuning.to_code()))
        assert steady(found) == steady(expected) and distinct_draws(found) == distinct_draws(expected)
    else:
        assert "other-data" in codes(tuning) and not ast.parse(tuning.to_code()).body
    return tuning


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.builds(Traits, **{name: st.sampled_from(values) for name, values in CHOICES.items()}))
def test_no_export_of_a_generated_loader_differs(folder, traits):
    assert bool(tuned_and_same(folder, traits).edit) == (traits.state not in UNSHAREABLE)


def test_an_open_file_and_a_generator_are_mended_and_the_bare_edit_is_not_offered(folder):
    tuning = tuned_and_same(folder, Traits(handle="text", generator="numpy", state="swapped"))
    assert tuning.best.settings["persistent_workers"] and tuning.compared == "48 rows in each of 2 epochs"
    assert "worker_init_fn" in tuning.edit and "TrainingArguments" not in str(tuning)
    with pytest.raises(dx.OptionError, match="get_train_dataloader"):
        tuning.training_arguments  # noqa: B018


def test_workers_keep_restarting_for_an_epoch_behind_a_subset(folder):
    tuning = tuned_and_same(folder, Traits(state="set_epoch", wrapper="subset", workers=2))
    assert tuning.edit == "num_workers=3"


def test_a_subclass_is_a_required_argument_and_each_rank_is_compared(folder):
    tuning = tuned_and_same(folder, Traits(loader="subclass", order="ranks", generator="unseeded"))
    assert "each of 2 ranks" in tuning.compared and "'draw' only type and variety" in tuning.compared
    use = "\ntry: make_loader([1])\nexcept TypeError as error: print(error)"
    assert "make_loader(dataset, loader=…)" in run_python(tuning.to_code() + use, without_dsexplore=True)


def test_a_counter_that_matters_only_later_is_named(folder):
    tuning = tuned_and_same(folder, Traits(state="late counter"))
    assert "`dataset.calls`" in finding(tuning, "other-data").message and "no others were shown" in tuning.verdict


def test_a_generator_that_each_worker_would_make_alike_is_not_hidden():
    class Lazy:
        rng = None

        def __len__(self):
            return 40

        def __getitem__(self, row):
            self.rng = self.rng or np.random.default_rng(0)
            return row + self.rng.random()

    tuning = tune(data.DataLoader(Lazy(), 4, shuffle=True))
    assert not tuning.edit and "`dataset.rng`" in finding(tuning, "other-data").message


def test_each_of_many_concatenated_datasets_is_reseeded():
    class Part(data.Dataset):
        def __init__(self, seed):
            self.rng = random.Random(seed)

        def __len__(self):
            return 1

        def __getitem__(self, row):
            return self.rng.random()

    dataset = data.ConcatDataset([Part(seed) for seed in range(300)])
    module = {}
    exec(tune(data.DataLoader(dataset, 100, shuffle=True)).to_code(), module)
    loader = module["make_loader"](dataset, persistent_workers=False)
    assert len({draw for _ in range(2) for batch in loader for draw in batch.tolist()}) == 600


def test_a_step_that_changes_the_dataset_keeps_it_in_the_main_process():
    class Replay:
        level = 0.0

        def __len__(self):
            return 40

        def __getitem__(self, row):
            return row * self.level

    dataset = Replay()

    def step(batch):
        dataset.level += 0.5

    assert not tune(data.DataLoader(dataset, 4), step=step).edit


@pytest.mark.parametrize(
    ("splits", "length", "seen"), [(True, 60, ""), (False, 60, "180 rows in epoch 1"), (False, 10**6, "are new ones")]
)
def test_a_stream_gets_more_workers_only_if_it_shares_itself_out(splits, length, seen):
    class Stream(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            rows = range(info.id, length, info.num_workers) if info and splits else range(length)
            return ((torch.arange(1 + row % 7) + row, random.random()) for row in rows)

    def pad(samples):
        return torch.nn.utils.rnn.pad_sequence([tokens for tokens, _ in samples])

    tuning = tune(data.DataLoader(Stream(), 4, collate_fn=pad))
    assert bool(tuning.edit) == splits
    assert splits or seen in finding(tuning, "other-data").message


@pytest.mark.parametrize("moves_on", [False, True])
def test_a_sampler_that_torch_calls_twice_may_shuffle_but_not_skip(moves_on):
    class Buckets:
        start = 0

        def __len__(self):
            return 10

        def __iter__(self):
            rows = random.sample(range(self.start, self.start + 40), 40)
            if moves_on:
                self.start += 40
            return iter([rows[at : at + 4] for at in range(0, 40, 4)])

    tuning = tune(data.DataLoader(range(400), batch_sampler=Buckets()))
    assert bool(tuning.edit) != moves_on
    assert not moves_on or "yield from" in finding(tuning, "other-data").fix


def test_kept_workers_serve_a_look_in_the_middle_of_an_epoch(folder):
    job = Job(folder, Traits(order="stored"))
    code = tune(job.loader).to_code()
    loader = job.exported(code)
    rows = []
    list(loader)
    workers = loader._iterator
    for batch in loader:
        assert rows or loader._iterator is workers
        rows += batch["row"].tolist()
        if len(rows) == 10:
            next(iter(loader))
    assert rows == list(range(48))
    names = {}
    exec(code, names)
    assert not [name for name in names if name != "make_loader" and not name.startswith("_")]


def test_a_loader_that_holds_its_own_iterator_is_refused():
    class Endless(data.DataLoader):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.iterator = super().__iter__()

    with pytest.raises(dx.OptionError, match="running iterator in `iterator`"):
        tune(Endless(range(9)))
