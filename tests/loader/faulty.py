"""Datasets with real faults. They stand in a light module of their own, which child processes import."""

import ctypes
import os
import random
import re
import signal
import threading
import time

import h5py
import numpy as np
import torch
from torch.utils import data


def loader(dataset, workers=2, batch_size=4, **options):
    shuffle = not isinstance(dataset, data.IterableDataset)
    return data.DataLoader(dataset, batch_size, num_workers=workers, **{"shuffle": shuffle, **options})


def line_of(function, offset=1):
    return f"faulty.py, line {function.__code__.co_firstlineno + offset}, in {function.__name__}"


class Pictures:
    """`fault(self)` makes sample 13."""

    def __init__(self, fault=None, rows=32):
        self.fault = fault
        self.rows = rows
        self.lock = None

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        return {"image": self.fault(self) if self.fault and index == 13 else torch.zeros(3, 8, 8), "index": index}

    def of_rows(self, rows):
        return {"image": [self[index]["image"] for index in rows["index"]]}


class PictureStream(data.IterableDataset):
    def __init__(self, fault):
        self.pictures = Pictures(fault)

    def __iter__(self):
        return (self.pictures[index] for index in range(32))


def with_held_lock(dataset):
    """As after a fork while another thread held it."""
    dataset.lock = threading.Lock()
    dataset.lock.acquire()
    return dataset


def wait_for_lock(dataset):
    with dataset.lock:
        return torch.zeros(3, 8, 8)


def backtrack(_):
    return re.match("(a+)+$", "a" * 80 + "b")


def unreadable(_):
    raise OSError("image file is truncated")


def crash(_):
    return ctypes.string_at(0)


def run_out_of_memory(_):
    os.kill(os.getpid(), signal.SIGKILL)


def grey(_):
    return torch.zeros(1, 8, 8)


def nothing(_):
    return None


def pad(samples):
    return torch.nn.utils.rnn.pad_sequence([sample.pop("image") for sample in samples], batch_first=True)


def lazily(samples):
    return (sample for sample in samples)


class Records:
    """Reads a plain file, an HDF5 file, an npz file and a long list, and augments in four ways."""

    def __init__(self, folder, names, opens_early):
        self.folder = folder
        self.names = names
        self.rng = np.random.default_rng(0)
        self.file = self.table = self.archive = None
        if opens_early:
            self.open()
            self.file.read()  # as to build an index

    def open(self):
        self.file = open(self.folder / "rows.bin", "rb")  # noqa: SIM115
        self.table = h5py.File(self.folder / "rows.h5")["x"]
        self.archive = np.load(self.folder / "rows.npz")

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        if self.file is None:
            self.open()
        self.file.seek(index % 64)
        stored = len(self.file.read(1)) + self.table[index % 64] + len(self.names[index])
        stored += self.archive["x"][0] if index % 16 == 0 else 0
        noise = torch.rand(1).item() + np.random.rand() + random.random()
        return stored + noise + self.rng.normal(size=1 + index % 5).sum()


class Forgetful(Records):
    """It pickles, and yet a fork hands its files on."""

    def __getstate__(self):
        return {**vars(self), "file": None, "table": None, "archive": None}


class Stumbling:
    """The first read in each worker fails, as when workers race for an inherited file."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.reads = 0

    def __len__(self):
        return 32

    def __getitem__(self, _):
        self.reads += 1
        if self.reads == 1:
            raise OSError("short read")
        return self.rng.normal()


def reseed(_):
    info = data.get_worker_info()
    info.dataset.rng = np.random.default_rng(info.seed)


def seed_by_worker(worker):
    np.random.seed(worker)


class Careful:
    """Healthy habits that look like faults: seeds by index, a late reseed, a reopened file, a log, shared counters."""

    def __init__(self, folder, counter):
        self.folder = folder
        self.counter = counter
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.rng = random.Random(0)
        self.by_index = random.Random(0)
        self.unused = np.random.default_rng(0)
        self.table = h5py.File(folder / "rows.h5")
        self.file = open(folder / "rows.bin", "rb")  # noqa: SIM115
        self.log = open(folder / "log.txt", "w")  # noqa: SIM115

    def __len__(self):
        return 64

    def __getitem__(self, index):
        if self.pid != os.getpid():
            self.pid = os.getpid()
            self.table = h5py.File(self.folder / "rows.h5")
            self.rng.seed(torch.initial_seed())
        self.by_index.seed(index)
        np.random.seed(index)
        with self.lock:
            self.counter.value += 1
            print(index, file=self.log, flush=True)
        stored = self.table["x"][index] + os.pread(self.file.fileno(), 1, index)[0]
        return stored + self.rng.random() + self.by_index.random() + np.random.rand()


class Noise(data.IterableDataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        info = data.get_worker_info()
        return (index + self.rng.random() for index in range(info.id, 96, info.num_workers))


class Blocks:
    def __init__(self, size=1000, leak=0, warm=0, rows=400, wait=0.002):
        self.size = size
        self.leak = leak
        self.warm = warm
        self.rows = rows
        self.wait = wait
        self.kept = []

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        if self.leak and (not self.warm or len(self.kept) < self.warm):
            self.kept.append(b"x" * self.leak)
        time.sleep(self.wait)
        return torch.ones(self.size, dtype=torch.uint8)


class Names:
    def __init__(self, names):
        self.names = names

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return len(self.names[index])


def long_names():
    return [f"/data/train/{index:080}.jpg" for index in range(200_000)]


def work(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(500))


def fetch():
    threading.Event().wait(0.035)


def decode():
    return [work(0.005) for _ in range(2)]


def slow_collate(samples):
    time.sleep(0.02)
    return data.default_collate(samples)


class Staged:
    """A batch of four waits 140 ms in `fetch` and works 40 ms in `work`; `slow_collate` adds 20 ms."""

    def __len__(self):
        return 400

    def __getitem__(self, index):
        assert data.get_worker_info().dataset.is_ready
        fetch(), decode()
        return torch.zeros(8)


def get_ready(_):
    data.get_worker_info().dataset.is_ready = True


class Products:
    def __init__(self, side=400):
        self.side = side

    def __len__(self):
        return 400

    def __getitem__(self, index):
        square = np.ones((self.side, self.side))
        return float((square @ square)[0, 0])


def limit_threads(count, _):
    import threadpoolctl

    threadpoolctl.threadpool_limits(count)


def start_slowly(_):
    time.sleep(1.5)


class Samples:
    def __init__(self, kib, keeps, rows):
        self.values = kib * 256
        self.keeps = keeps
        self.rows = rows
        self.cache = {}

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        sample = torch.ones(self.values)
        if self.keeps:
            self.cache[index] = sample
        return sample


def normalised(samples):
    return (torch.stack(samples) - 0.5) / 2


class ByRank:
    """A sampler that asks for its rank in each epoch."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        if not torch.distributed.is_initialized():
            return iter(range(self.rows))
        return iter(range(torch.distributed.get_rank(), self.rows, torch.distributed.get_world_size()))


class Mask:
    def __init__(self, rng):
        self.rng = rng


class Masked:
    """It draws on a generator of each kind, none of them an attribute of its own."""

    def __init__(self):
        self.mask = Mask(np.random.RandomState(0))
        self.others = (Mask(random.Random(0)), torch.Generator(), np.random.default_rng(0))

    def __len__(self):
        return 32

    def __getitem__(self, _):
        python, of_torch, of_numpy = self.others
        return self.mask.rng.randint(99) + python.rng.random() + torch.rand((), generator=of_torch) + of_numpy.random()


class Jitter:
    def __init__(self):
        self.rng = random.Random(0)

    def __call__(self, samples):
        return torch.stack(samples) + self.rng.random()


def sparse(samples):
    return torch.stack([sample["image"].to_sparse() for sample in samples])


def jagged(samples):
    rows = [torch.ones(1 + sample["index"]) for sample in samples]
    return torch.nested.nested_tensor(rows, layout=torch.jagged)
