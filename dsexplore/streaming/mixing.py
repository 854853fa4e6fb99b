"""How well a trial's loader mixes the samples of its shards."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from dsexplore.base.aliases import Loader, Sample
from dsexplore.search.mixing import mixing

MIXED_SAMPLES = 8000
STRETCHES = 100  # mixing is measured as if the data were sorted into this many classes
LEAST_BATCH_SIZE = 8  # smaller batches say too little


@dataclass(frozen=True)
class _Stretches:
    """The shards, cut into stretches of equal length."""

    shard_rows: int
    rows: int

    def read(self, urls: list[str], _job: object) -> Iterator[Iterable[Sample]]:
        """In place of reading: each sample is only the stretch that it lies in."""
        for url in urls:
            yield ({"__key__": (url, row // self.rows), "__url__": url} for row in range(self.shard_rows))


def _keys(samples: list[Sample]) -> list[Hashable]:
    return [sample["__key__"] for sample in samples]


def mixing_of(make_loader: Callable[..., Loader], shard_rows: int) -> float:
    """The trial's own loader, over positions in place of samples, so that no transform can hide them."""
    loader = make_loader(collate_fn=_keys)
    job = loader.job
    job.decode = None
    job.transform = None
    shards = len(job.urls)
    stretches = _Stretches(shard_rows, max(1, min(shard_rows, shard_rows * shards // STRETCHES)))
    loader.samples.read = stretches.read
    keys = [key for batch in islice(loader, math.ceil(MIXED_SAMPLES / job.batch_size)) for key in batch]
    size = max(LEAST_BATCH_SIZE, job.batch_size)
    batches = [keys[at : at + size] for at in range(0, len(keys), size)]
    return mixing(batches, groups=shards * math.ceil(shard_rows / stretches.rows))
