"""How well a trial's loader mixes the samples of its shards."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from dsexplore.loader.mixing import mixing

MIXED_SAMPLES = 8000


def _positions(rows: int, stretch: int, urls: list[str], _job: Any) -> Iterator[Iterable[dict[str, Any]]]:
    """In place of reading: each sample is only the stretch of the data that it lies in."""
    for url in urls:
        yield ({"__key__": (url, row // stretch), "__url__": url} for row in range(rows))


def _stretches(samples: list[dict[str, Any]]) -> list[Any]:
    return [sample["__key__"] for sample in samples]


def mixing_of(make_loader: Callable[..., Any], rows: int, stretch: int) -> float:
    """The trial's own loader, over positions in place of samples, so that no transform can hide them."""
    loader = make_loader(collate_fn=_stretches)
    loader.samples.read = partial(_positions, rows, stretch)
    job = loader.job
    job.decode = None
    job.transform = None
    found = [each for batch in islice(loader, -(-MIXED_SAMPLES // job.batch_size)) for each in batch]
    size = max(8, job.batch_size)
    batches = [found[at : at + size] for at in range(0, len(found), size)]
    return mixing(batches, groups=len(job.urls) * -(-rows // stretch))
