"""Loaders as people write them, put together from traits. Each is right as it stands."""

import functools
import os
import random
import threading
import zipfile
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils import data

ROWS = 48
LINE_BYTES = 9000  # more than a file's buffer, so that each read moves its position


def write_files(folder):
    (folder / "lines.txt").write_text("".join(f"{row:<{LINE_BYTES - 1}}\n" for row in range(ROWS)))
    with zipfile.ZipFile(folder / "rows.zip", "w") as archive:
        for row in range(ROWS):
            archive.writestr(str(row), f"{row:<{LINE_BYTES}}")
    return folder


@dataclass(frozen=True)
class Traits:
    handle: str = "none"
    generator: str = "none"
    state: str = "none"
    wrapper: str = "none"
    loader: str = "plain"
    order: str = "shuffle"
    workers: int = 0


CHOICES = {
    "handle": ["none", "text", "binary", "lazy", "locked", "zip"],
    "generator": ["none", "numpy", "legacy", "python", "torch", "global", "lazy", "unseeded", "index", "transform"],
    "state": ["none", "set_epoch", "attribute", "swapped", "statistics", "counter", "late counter", "previous"],
    "wrapper": ["none", "subset", "concat", "own"],
    "loader": ["plain", "subclass", "wrapped"],
    "order": ["shuffle", "stored", "generator", "ranks"],
}
GENERATORS = {
    "numpy": lambda: np.random.default_rng(0).random,
    "legacy": lambda: np.random.RandomState(0).rand,
    "python": lambda: functools.partial(random.Random.random, random.Random(0)),
    "torch": lambda: functools.partial(torch.rand, (), dtype=torch.float64, generator=torch.Generator().manual_seed(0)),
}


class Noise:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self):
        return self.rng.random()


class Rows(data.Dataset):
    """A sample has its row, the row that its file gave, what its state added, and a random draw."""

    def __init__(self, folder, traits):
        self.folder = folder
        self.traits = traits
        self.file = None
        self.rng = None
        self.lock = threading.Lock()
        if traits.handle in ("text", "binary", "locked"):
            self.file = open(folder / "lines.txt", "r" if traits.handle == "text" else "rb")  # noqa: SIM115
        elif traits.handle == "zip":
            self.file = zipfile.ZipFile(folder / "rows.zip")
        self.draw = GENERATORS[traits.generator]() if traits.generator in GENERATORS else None
        self.transforms = [Noise()] if traits.generator == "transform" else []
        self.calls = 0
        self.last = 0
        self.settings = {"scale": [0]}
        if traits.state == "attribute":
            self.epoch = 0

    def __len__(self):
        return ROWS

    def _read(self, row):
        if self.traits.handle == "none":
            return row
        if self.traits.handle == "zip":
            return int(self.file.read(str(row)))
        self.file = self.file or open(self.folder / "lines.txt", "rb")  # noqa: SIM115
        with self.lock:
            self.file.seek(row * LINE_BYTES)
            os.sched_yield()
            return int(self.file.readline())

    def _drawn(self, row):
        kind = self.traits.generator
        if kind == "lazy":
            self.rng = self.rng or np.random.default_rng()
        others = {
            "none": lambda: 0,
            "global": lambda: random.random() + np.random.rand() + torch.rand(()),
            "lazy": lambda: self.rng.random(),
            "unseeded": lambda: np.random.default_rng().random(),
            "index": lambda: np.random.default_rng(row).random(),
            "transform": lambda: self.transforms[0](),
        }
        return float((self.draw or others[kind])())

    def _added(self, row):
        kind = self.traits.state
        last = self.last
        if kind in ("statistics", "counter", "late counter"):
            self.calls += 1
        self.last = row if kind == "previous" else 0
        values = {"counter": self.calls, "late counter": self.calls // 5000, "previous": last}
        return values.get(kind, getattr(self, "epoch", self.settings["scale"][0]))

    def __getitem__(self, row):
        return {"row": row, "read": self._read(row), "added": self._added(row), "draw": self._drawn(row)}


class EpochRows(Rows):
    def set_epoch(self, epoch):
        self.settings["scale"][0] = epoch


class Wrapper(data.Dataset):
    def __init__(self, base):
        self.base = base

    def __len__(self):
        return len(self.base)

    def __getitem__(self, row):
        return self.base[row]


class Scaled(data.DataLoader):
    def __init__(self, dataset, scale=1, **options):
        super().__init__(dataset, **options)
        self.scale = scale

    def __iter__(self):
        for batch in super().__iter__():
            yield {**batch, "read": batch["read"] / self.scale}


class OnDevice:
    def __init__(self, loader):
        self.inner = loader

    def __len__(self):
        return len(self.inner)

    def __iter__(self):
        return ({**batch, "read": batch["read"].to(torch.int16)} for batch in self.inner)


class Job:
    def __init__(self, folder, traits):
        self.traits = traits
        self.rows = (EpochRows if traits.state == "set_epoch" else Rows)(folder, traits)
        self.dataset = {
            "none": lambda: self.rows,
            "subset": lambda: data.Subset(self.rows, range(ROWS - 1, 3, -1)),
            "concat": lambda: data.ConcatDataset([data.Subset(self.rows, range(at, ROWS, 2)) for at in (0, 1)]),
            "own": lambda: Wrapper(self.rows),
        }[traits.wrapper]()
        self.objects = {}
        if traits.order == "generator":
            self.objects["generator"] = torch.Generator().manual_seed(5)
        elif traits.order == "ranks":
            self.objects["sampler"] = data.DistributedSampler(self.dataset, 2, 1)
        options = {"batch_size": 5, "num_workers": traits.workers, "shuffle": traits.order in ("shuffle", "generator")}
        if traits.loader == "subclass":
            self.loader = Scaled(self.dataset, scale=255, **options, **self.objects)
        else:
            self.loader = data.DataLoader(self.dataset, **options, **self.objects)
            self.loader = OnDevice(self.loader) if traits.loader == "wrapped" else self.loader

    def exported(self, code):
        module = {}
        exec(code, module)
        return module["make_loader"](
            self.dataset, **(self.objects if self.traits.loader == "plain" else {"loader": self.loader})
        )

    def train(self, loader):
        """Three epochs of a training loop, each as its list of batches."""
        epochs = []
        for epoch in range(3):
            torch.manual_seed(epoch)
            if self.traits.state == "set_epoch":
                self.rows.set_epoch(epoch)
            elif self.traits.state == "attribute":
                self.rows.epoch = epoch
            elif self.traits.state == "swapped":
                self.rows.settings["scale"][0] = epoch
            if self.traits.order == "ranks":
                self.objects["sampler"].set_epoch(epoch)
            epochs.append(list(loader))
        return epochs
