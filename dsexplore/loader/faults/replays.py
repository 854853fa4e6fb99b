"""In a child process: reads a loader's dataset in other ways, to hold those against the loader's own."""

import itertools
import time
from collections.abc import Callable, Iterator

import torch
from torch.utils import data

from dsexplore.base.aliases import Dataset, Loader, Sample
from dsexplore.loader._internals import WorkerInfo, set_worker_info
from dsexplore.loader.copying import unpacked
from dsexplore.loader.faults.oddities import Described, described, non_finite, set_apart
from dsexplore.loader.faults.runs import fixed, identity, loader_of, one_at_a_time, run_epoch, work_here
from dsexplore.loader.faults.traces import Bundle, Culprit, Epoch, Index, Readings, Share
from dsexplore.loader.faults.tracing import Trace
from dsexplore.loader.faults.watch import plain_index
from dsexplore.loader.fetching import WorkerStart
from dsexplore.loader.probes import start_epoch
from dsexplore.loader.profiling.places import Places
from dsexplore.loader.structure import torch_loader
from dsexplore.loader.tuning.seeding import Reseeding
from dsexplore.search.aliases import Payload

BUNDLE_ITEMS = 256
BUNDLE_SECONDS = 0.1
REREAD_ROWS = 8  # with so many, two runs do not agree by chance on a random flip
MOST_WORKERS = 2


class _WatchedInfo:
    """Stands for a worker's info, and notes whether the dataset asks which worker it is in."""

    def __init__(self, info: WorkerInfo, dataset: Dataset) -> None:
        self.info = info
        self.dataset = dataset
        self.has_asked = False

    def __getattr__(self, name: str) -> object:
        if name == "id":
            self.has_asked = True
        return getattr(self.info, name)


class _Fingerprints(data.IterableDataset):
    """Yields a fingerprint for each item of a dataset, in bundles."""

    def __init__(self, dataset: Dataset, init: Callable[[int], object] | None) -> None:
        self.dataset = dataset
        self.init = init

    def __iter__(self) -> Iterator[Bundle]:
        info = data.get_worker_info()
        watched = _WatchedInfo(info, self.dataset)
        set_worker_info(watched)
        if self.init:
            self.init(info.id)
        fingerprints = []
        sent = time.monotonic()
        for item in self.dataset:
            fingerprints.append(identity(item))
            if len(fingerprints) == BUNDLE_ITEMS or time.monotonic() - sent > BUNDLE_SECONDS:
                yield Bundle(info.id, watched.has_asked, fingerprints)
                fingerprints = []
                sent = time.monotonic()
        yield Bundle(info.id, watched.has_asked, fingerprints)


def _yielded(loader: Loader, workers: int, seconds: float) -> Epoch:
    """What a DataLoader's dataset yields in this many workers."""
    epoch = Epoch()
    end = time.monotonic() + seconds

    def see(bundle: Bundle, _: object) -> bool:
        epoch.bundles.append(bundle)
        return time.monotonic() > end and epoch.count >= 2 * workers

    bundles = data.DataLoader(
        _Fingerprints(loader.dataset, loader.worker_init_fn),
        batch_size=None,
        num_workers=workers,
        collate_fn=_as_it_is,
        worker_init_fn=WorkerStart(None),
        multiprocessing_context=loader.multiprocessing_context,
    )
    return run_epoch(bundles, epoch, see)


def _as_it_is(bundle: Bundle) -> Bundle:
    return bundle


def by_worker(payload: Payload, budget_seconds: float) -> tuple[Epoch, Epoch, Epoch]:
    """What the dataset yields in the loader's workers and, if that ends in time, in a single one.

    Where they differ, the single one runs again, which shows a stream whose length is a matter of chance.
    """
    loader = torch_loader(loader_of(payload))
    together = _yielded(loader, loader.num_workers, budget_seconds)
    alone = _yielded(loader, 1, budget_seconds) if together.whole else Epoch()
    differs = alone.whole and together.items() != alone.items()
    return together, alone, _yielded(loader, 1, budget_seconds) if differs else alone


def as_rank(payload: Payload, rank: int, world_size: int, budget_seconds: float) -> Epoch:
    """What a stream yields on this rank, with another seed than any other has."""
    loader = loader_of(payload, rank, world_size)
    torch.manual_seed(rank)  # from which a worker seeds each global generator
    inner = torch_loader(loader)
    return _yielded(data.DataLoader(loader, batch_size=None) if inner is None else inner, 1, budget_seconds)


def origin_in_stream(payload: Payload) -> Culprit | None:
    """Follows a stream to its first NaN or infinity. None where its step always makes one, and the items have none."""
    loader = loader_of(payload)
    start_epoch(loader, 0)
    work_here(loader)
    dataset = torch_loader(loader).dataset
    trace = Trace(Places(dataset, None))
    item = trace.follow(lambda: next((item for item in dataset if trace.origin), None))
    if trace.origin is None or not (trace.usual[trace.origin] or non_finite(item)):
        return None
    return Culprit(None, True, (), trace.key, set_apart(trace.given, trace.usual[trace.origin]), trace.origin)


def shares(payload: Payload, world_size: int) -> list[Share]:
    """What the sampler gives each rank. No sample is read."""
    loader = unpacked(payload)
    found = []
    for rank in range(world_size):
        inner = torch_loader(fixed(loader, rank, world_size))
        batches = 0
        rows: set[Index] = set()
        for indices in inner.sampler if inner.batch_sampler is None else inner.batch_sampler:
            batches += 1
            plain = plain_index(indices)
            rows.update(map(repr, plain if isinstance(plain, list) else [plain]))
        found.append(Share(batches, len(rows)))
    return found


def _figures_of(samples: Sample) -> Described:
    return described(samples[0] if type(samples) is list and len(samples) == 1 else samples)


def _read(loader: Loader, rows: list[int], **options: object) -> dict[int, Described]:
    return dict(zip(rows, one_at_a_time(loader, rows, collate_fn=_figures_of, **options), strict=True))


def rows_again(payload: Payload, rows: list[int]) -> Readings:
    """Without `rows`, of the sampler's first. The workers go first, as they leave this process's dataset as it is."""
    loader = torch_loader(loader_of(payload))
    batches = map(plain_index, loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
    indices = (index for batch in batches for index in (batch if isinstance(batch, list) else [batch]))
    torch.manual_seed(len(rows))  # whatever follows from a worker's seed then differs between two runs
    rows = rows or list(dict.fromkeys(itertools.islice(indices, REREAD_ROWS)))
    seeding = Reseeding({"dataset": loader.dataset}, WorkerStart(loader.worker_init_fn))
    workers = min(MOST_WORKERS, loader.num_workers)
    in_workers = _read(loader, rows, num_workers=workers, worker_init_fn=seeding) if workers else {}
    seeding.install()
    return Readings(in_workers, _read(loader, rows, num_workers=0), _read(loader, rows, num_workers=0))
