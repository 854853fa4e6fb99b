"""The private names of h5py and torch that recording reads rests on."""

from contextlib import AbstractContextManager
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import h5py

from dsexplore.base.aliases import Dataset
from dsexplore.base.optional import private

Sampler: TypeAlias = Any  # of torch, or anything that yields indices
# Of an h5py.Dataset. The public `id` takes h5py's lock once more, at each read.
handle_number = attrgetter("_id.id")


def require_handle_numbers() -> None:
    """Before the block, as `handle_number` has no time to look."""
    private(h5py.HLObject(h5py.h5t.NATIVE_INT8), "_id")


def h5py_lock() -> AbstractContextManager[object]:
    """Every call of h5py takes it."""
    return private(private(h5py, "_objects"), "phil")


def h5py_dataset_globals() -> dict[str, object]:
    """They tell the frames of the wrappers that `astype`, `fields` and `asstr` return."""
    return vars(private(private(h5py, "_hl"), "dataset"))


def fetcher_class(dataloader: ModuleType) -> type:
    """Its `fetch` makes one batch of a dataset with an index."""
    return private(private(private(dataloader, "_utils"), "fetch"), "_MapDatasetFetcher")


class Iterated(NamedTuple):
    """`sampler` yields what one batch is fetched by."""

    dataset: Dataset
    sampler: Sampler
    makes_batches: bool


def iterated(iterator: object) -> Iterated:
    """What a DataLoader's iterator goes over."""
    return Iterated(*(private(iterator, name) for name in ("_dataset", "_index_sampler", "_auto_collation")))
