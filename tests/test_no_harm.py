"""Looking at a loader, measuring it, checking it and tuning it leave the user's files and state as they were."""

import os
import random
import signal
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils import data

import dsexplore as dx
from tests.support import codes, linux_only, slow, stack


def caching(folder, rows=400):
    class Caching:
        def __len__(self):
            return rows

        def __getitem__(self, row):
            if not (path := folder / f"{row}.npy").exists():
                with path.open("wb") as file:
                    time.sleep(0.3)
                    np.save(file, row)
            return np.load(path)

    return Caching()


def assert_whole(folder):
    files = list(folder.iterdir())
    assert files and [np.load(path) for path in files] == [int(path.stem) for path in files]


@slow
@linux_only
def test_workers_finish_the_sample_in_hand(tmp_path):
    dx.check(data.DataLoader(caching(tmp_path), batch_size=8, num_workers=2, shuffle=True), seconds=10)
    assert_whole(tmp_path)


@slow
@linux_only
@pytest.mark.parametrize(
    "call",
    [
        lambda dataset: dx.check(data.DataLoader(dataset, batch_size=32)),
        lambda dataset: dx.check(dataset, deep=True),
        lambda dataset: dx.tune(data.DataLoader(dataset, batch_size=32, num_workers=2), seconds=600),
    ],
    ids=["loader", "rows", "tuner"],
)
def test_an_interrupt_waits_for_the_sample_in_hand(tmp_path, call):
    def interrupt():
        while len(os.listdir(tmp_path)) < 8:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    assert {"not-checked", "interrupted"} & set(codes(call(caching(tmp_path))))
    assert_whole(tmp_path)


class Noisy(data.Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 64

    def __getitem__(self, row):
        return row, self.rng.random() + random.random() + np.random.rand() + float(torch.rand(()))


class NoisyStream(data.IterableDataset):
    def __iter__(self):
        return ((row, random.random()) for row in range(64))


class Turning(data.Sampler):
    """Starts one row later in each epoch."""

    def __init__(self):
        self.rows = list(range(64))

    def __iter__(self):
        self.rows.append(self.rows.pop(0))
        return iter(self.rows)


LOADERS = {
    "shuffled": lambda: data.DataLoader(Noisy(), 8, shuffle=True),
    "generator": lambda: data.DataLoader(Noisy(), 8, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "sampler": lambda: data.DataLoader(Noisy(), 8, sampler=Turning()),
    "stream": lambda: data.DataLoader(NoisyStream(), 8),
}
LOOKS = {
    "profile": lambda loader: dx.profile_loader(loader, batches=3),
    "batches": lambda loader: dx.explore(loader).next_batch(),
    "dataset": lambda loader: dx.explore(loader.dataset).next_page(),
    "head": lambda loader: dx.open(loader.dataset).head(),
}


@stack
@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("name", LOADERS)
def test_a_seeded_run_is_the_same_after_a_look(name, look):
    def run(before):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        loader = LOADERS[name]()
        before(loader)
        return [[field.tolist() for field in batch] for batch in loader]

    assert run(LOOKS[look]) == run(lambda _: None)


@slow
@linux_only
@pytest.mark.parametrize("step", [None, lambda _: None])
def test_an_epoch_with_persistent_workers_goes_on_after_a_profile(step):
    loader, rows = data.DataLoader(range(64), 8, num_workers=2, persistent_workers=True), []
    for batch in loader:
        rows += batch.tolist()
        if len(rows) == 16:
            assert len(dx.profile_loader(loader, step=step).batches) == 8
    assert rows == list(range(64))
