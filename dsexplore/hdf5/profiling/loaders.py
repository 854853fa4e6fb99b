"""Tells which torch DataLoader a read is made for, as single rows do not show their batches."""

import itertools
import sys
import threading
import traceback
import weakref
from typing import Any, NamedTuple

import numpy as np

from dsexplore.measure.patches import Patches


class Loader(NamedTuple):
    """`shuffle` is "none" or "full" where the sampler decides it. `odd_sampler` names one that does something else."""

    batch_size: int | None = None
    drop_last: bool = False
    shuffle: str | None = None
    length: int | None = None  # of an epoch, in samples
    is_iterable: bool = False
    odd_sampler: str = ""


Pass = tuple[Loader | None, int]  # a loader, and a number for each time that it is iterated
NO_PASS: Pass = (None, 0)


class Loaders(threading.local):
    """`current` is the pass that this thread works for, and `fetches` counts the batches that it has begun."""

    current = NO_PASS
    fetches = 0


class LoaderWatch:
    def __init__(self, patches: Patches) -> None:
        self.loaders = Loaders()
        self._patches = patches
        self._passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._turns = itertools.count(1)
        self._iterator_type: Any = ()
        patches.when_imported("torch.utils.data.dataloader", self._patch)

    def _patch(self, module: Any) -> None:
        self._iterator_type = module._BaseDataLoaderIter
        self._patches.wrap(module._BaseDataLoaderIter, "__next__", self._wrapper)
        self._patches.wrap(module._utils.fetch._MapDatasetFetcher, "fetch", self._counter)

    def _counter(self, original: Any) -> Any:
        def fetch(*arguments: Any, **options: Any) -> Any:
            self.loaders.fetches += 1
            return original(*arguments, **options)

        return fetch

    def _wrapper(self, original: Any) -> Any:
        def next_batch(iterator: Any) -> Any:
            before = self.loaders.current
            self.loaders.current = self._pass_of(iterator)
            try:
                return original(iterator)
            finally:
                self.loaders.current = before

        return next_batch

    def starting(self) -> Pass:
        """The pass for which the caller is starting a worker."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), self._iterator_type):
                return self._pass_of(frame.f_locals["self"])
        return self.loaders.current

    def _pass_of(self, iterator: Any) -> Pass:
        if iterator not in self._passes:
            try:
                loader = _describe(iterator)
            except Exception:  # from the user's own __len__, or an iterator of another library
                loader = Loader(odd_sampler="a sampler that could not be examined")
            self._passes[iterator] = (loader, next(self._turns))
        return self._passes[iterator]


def _describe(iterator: Any) -> Loader:
    from torch.utils import data

    sampler = iterator._index_sampler
    loader = Loader(is_iterable=isinstance(iterator._dataset, data.IterableDataset))
    if iterator._auto_collation or isinstance(sampler, data.BatchSampler):
        if not _is_plain(sampler, data.BatchSampler):
            return loader._replace(odd_sampler=type(sampler).__name__)
        loader = loader._replace(batch_size=sampler.batch_size, drop_last=sampler.drop_last)
        sampler = sampler.sampler
    if loader.is_iterable:
        return loader
    if _is_plain(sampler, data.SequentialSampler):
        return loader._replace(shuffle="none", length=len(sampler))
    if _is_plain(sampler, data.RandomSampler):
        if sampler.replacement or len(sampler) != len(sampler.data_source):
            return loader._replace(odd_sampler="a RandomSampler with replacement or num_samples")
        return loader._replace(shuffle="full", length=len(sampler))
    if _is_plain(sampler, data.SubsetRandomSampler):
        return loader._replace(shuffle="full", length=len(sampler))
    if _is_plain(sampler, data.DistributedSampler) or isinstance(sampler, list | range | np.ndarray):
        return loader
    return loader._replace(odd_sampler=type(sampler).__name__)


def _is_plain(sampler: Any, kind: Any) -> bool:
    return isinstance(sampler, kind) and type(sampler).__iter__ is kind.__iter__
