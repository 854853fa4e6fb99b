"""Tells which torch DataLoader a read is made for, as single rows do not show their batches."""

import itertools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from time import perf_counter
from types import ModuleType
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Batch
from dsexplore.base.errors import NotCheckedError
from dsexplore.hdf5.profiling._internals import Sampler, fetcher_class, iterated
from dsexplore.hdf5.profiling.parts import FETCH, NEXT
from dsexplore.measure._internals import iterator_class
from dsexplore.measure.patches import Method, Patches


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
    def __init__(self, patches: Patches, timed: Callable[[str, float], None]) -> None:
        """`timed` hears of the end of each FETCH and NEXT, with the time at which that began."""
        self._timed = timed
        self.loaders = Loaders()
        self.unseen = ""  # why loaders could not be followed
        self._patches = patches
        self._passes: weakref.WeakKeyDictionary[object, Pass] = weakref.WeakKeyDictionary()
        self._turns = itertools.count(1)
        self._iterator_type: type | tuple[()] = ()
        patches.when_imported("torch.utils.data.dataloader", self._patch)

    def _patch(self, module: ModuleType) -> None:
        try:
            iterator = iterator_class(module)
            fetcher = fetcher_class(module)
        except NotCheckedError as error:  # which must not end the user's block
            self.unseen = str(error)
            return
        self._iterator_type = iterator
        self._patches.wrap(iterator, "__next__", self._wrapper)
        self._patches.wrap(fetcher, "fetch", self._counter)

    def _counter(self, original: Method) -> Method:
        def fetch(*arguments: object, **options: object) -> Batch:
            self.loaders.fetches += 1
            began = perf_counter()
            try:
                return original(*arguments, **options)
            finally:
                self._timed(FETCH, began)

        return fetch

    def _wrapper(self, original: Method) -> Method:
        def next_batch(iterator: object) -> Batch:
            before = self.loaders.current
            self.loaders.current = self._pass_of(iterator)
            began = perf_counter()
            try:
                return original(iterator)
            finally:
                self.loaders.current = before
                self._timed(NEXT, began)

        return next_batch

    def starting(self) -> Pass:
        """The pass for which the caller is starting a worker."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), self._iterator_type):
                return self._pass_of(frame.f_locals["self"])
        return self.loaders.current

    def _pass_of(self, iterator: object) -> Pass:
        if iterator not in self._passes:
            try:
                loader = _describe(iterator)
            except Exception:  # from the user's own __len__, or an iterator of another library
                loader = Loader(odd_sampler="a sampler that could not be examined")
            self._passes[iterator] = (loader, next(self._turns))
        return self._passes[iterator]


def _describe(iterator: object) -> Loader:
    from torch.utils import data

    dataset, sampler, makes_batches = iterated(iterator)
    loader = Loader(is_iterable=isinstance(dataset, data.IterableDataset))
    if makes_batches or isinstance(sampler, data.BatchSampler):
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


def _is_plain(sampler: Sampler, kind: type[Sampler]) -> bool:
    return isinstance(sampler, kind) and type(sampler).__iter__ is kind.__iter__
