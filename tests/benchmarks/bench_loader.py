import itertools
import subprocess
import sys
import time
from functools import partial

import torch
from torch.utils.data import DataLoader

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report, seconds

GRID = [{"num_workers": 0}] + [
    {"num_workers": workers, "prefetch_factor": prefetch, "persistent_workers": persistent}
    for workers, prefetch, persistent in itertools.product((1, 2, 4, 8, 16, 32), (2, 4, 8), (False, True))
]


class Samples:
    def __init__(self, rows, wait=0.0, work=0):
        self.rows, self.wait, self.work = rows, wait, work

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        if self.wait:
            time.sleep(self.wait)
        sum(range(self.work))
        return torch.ones(3, 32, 32), index


def bench_profiling(_):
    def step(_):
        time.sleep(0.02)

    cases = {
        "no workers": (DataLoader(Samples(400, 0.005), 4), None),
        "two workers": (DataLoader(Samples(400, 0.01), 4, num_workers=2), None),
        "two workers and a 20 ms step": (DataLoader(Samples(400), 4, num_workers=2), step),
    }
    for name, (loader, work) in cases.items():

        def plain(loader=loader, work=work):
            for batch in itertools.islice(loader, 50):
                work and work(batch)

        ours, peer = race(partial(dx.profile_loader, loader, step=work), plain)
        report(f"profiling, per cent slower, {name}", 100 * (ours / peer - 1), most=5, detail=ms(ours, peer))


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for index in itertools.count(torch.utils.data.get_worker_info().id, 2):
            yield Samples(0, 0.01)[index]


def bench_checking(_):
    (peer,) = race(partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True), repeats=3)
    for name, dataset in {"a long epoch": Samples(10**6, 0.01), "an endless stream": Stream()}.items():
        began, found = time.perf_counter(), dx.check(DataLoader(dataset, 4, num_workers=2))
        ours = time.perf_counter() - began
        assert found.ok
        report(f"checking {name}, against import torch", ours / peer, most=15, detail=ms(ours, peer))


SQUARE = torch.rand(192, 192)
WORK = {
    "waits": lambda: time.sleep(0.001),
    "loops": lambda: sum(number * number for number in range(20_000)),
    "multiplies": lambda: [SQUARE @ SQUARE for _ in range(4)],
    "counts": lambda: sum(range(50_000)),
}


class Mixed:
    """One kind of work for about 70% of the time, and another for the rest."""

    def __init__(self, kinds):
        self.kinds, units = kinds, race(*(WORK[kind] for kind in kinds), repeats=21)
        self.counts = [round(share * 0.02 / unit) for share, unit in zip((0.7, 0.3), units, strict=True)]

    def __len__(self):
        return 1000

    def work(self, which):
        for _ in range(self.counts[which]):
            WORK[self.kinds[which]]()

    def __getitem__(self, index):
        self.work(0), self.work(1)
        return index


def bench_hotspots(_):
    torch.set_num_threads(1)
    for kinds in [("waits", "counts"), ("multiplies", "counts"), ("loops", "multiplies"), ("multiplies", "loops")]:
        dataset = Mixed(kinds)
        first, second = race(partial(dataset.work, 0), partial(dataset.work, 1), repeats=21)
        top = dx.profile_loader(DataLoader(dataset, 2), batches=5).hotspots.iloc[0]
        share = top.share if top.line == WORK[kinds[0]].__code__.co_firstlineno else 0
        true = first / (first + second)
        name = f"points by which the top share is off, where it {kinds[0]} and the rest {kinds[1]}"
        report(name, 100 * abs(share - true), most=10, detail=f"{share:.0%} against {true:.0%}")


def epochs(make, count=1):
    loader = make()
    for _ in range(count):
        assert sum(len(batch[1]) for batch in loader) == len(loader.dataset)


def bench_tuning(_):
    for name, dataset in {"4 ms waits": Samples(2048, wait=0.004), "CPU-bound": Samples(2048, work=100_000)}.items():
        plain = partial(DataLoader, dataset, 32)
        began, tuning = time.perf_counter(), dx.tune(plain())
        took, module = time.perf_counter() - began, {}
        exec(tuning.best.code, module)
        tuned = partial(module["make_loader"], dataset)
        if dataset.wait:
            ours, peer = race(partial(epochs, tuned), partial(epochs, plain), repeats=1)
            report(f"{name}: a first epoch, times as fast after tuning", peer / ours, least=3, detail=ms(ours, peer))
        # Two epochs a point, the fewest in which persistence can show. The three best run again beside our choice.
        grid = sorted((seconds(partial(epochs, partial(plain, **point), 2)), at) for at, point in enumerate(GRID))
        finalists = [partial(epochs, partial(plain, **GRID[at]), 2) for _, at in grid[:3]]
        ours, *others = race(partial(epochs, tuned, 2), *finalists, repeats=3)
        best = GRID[grid[others.index(min(others))][1]]
        report(
            f"{name}: share of the grid's best speed", min(others) / ours, least=0.9, detail=f"{tuning.edit}; {best}"
        )
        total = sum(time for time, _ in grid)
        report(
            f"{name}: share of the grid's time", took / total, most=0.2, detail=f"{took:.1f} s against {total:.0f} s"
        )
