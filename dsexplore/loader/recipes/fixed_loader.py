import copy as _copy
import functools as _functools
import itertools as _itertools
import os as _os
import random as _random
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import numpy as _np
import torch as _torch

from dsexplore.loader.recipes.copies import _copy_with, _reopen_files, _reseed_worker
from dsexplore.search.recipes.sending import _sendable

_WAY_IN: tuple[str, ...] = ()  # the attributes that lead from your loader to the DataLoader in it
_NEW_SETTINGS: dict[str, _Any] = {}
_LEFT_OUT_ROWS: list[int] = []
_DATASET_ROWS: int | None = None  # of the dataset in which those were found
_RANK_BATCHES: int = 0  # that each rank takes in an epoch
_RANKS: int = 1  # for which that was counted
# Switches. The export has only the branches that they pick, and what those use.
_OPENS_WEB_LOADER: bool = False
_SETS: bool = False
_KEEPS_ORDER: bool = False
_SPLITS_ROWS: bool = False
_SPLITS_DATASETS: bool = False
_SPLITS_SHARDS: bool = False
_SPLITS_ITEMS: bool = False
_SKIPS: bool = False
_DROPS_LAST: bool = False
_BATCHES_ANEW: bool = False
_EVENS_ROWS: bool = False
_EVENS_STREAM: bool = False
_EVENS_WEB_LOADER: bool = False
_REOPENS: bool = False
_RESEEDS: bool = False
_HAS_RANKS: bool = False


def _job() -> tuple[int, int]:
    """The rank of this process, and the number of ranks."""
    if _torch.distributed.is_available() and _torch.distributed.is_initialized():
        return _torch.distributed.get_rank(), _torch.distributed.get_world_size()
    return int(_os.environ.get("RANK", "0")), int(_os.environ.get("WORLD_SIZE", "1"))


class _RankRows(_torch.utils.data.DistributedSampler):
    """It shuffles anew in each epoch, also where nothing calls `set_epoch`."""

    def __iter__(self) -> _Iterator[int]:
        rows = super().__iter__()
        self.epoch += 1
        yield from rows


class _RankItems(_torch.utils.data.IterableDataset):
    def __init__(self, dataset: _Any, rank: int, world_size: int) -> None:
        self.dataset = dataset
        self.share = (rank, None, world_size)

    def __iter__(self) -> _Iterator[_Any]:
        return _itertools.islice(self.dataset, *self.share)


def _split_shards(dataset: _Any) -> _Any:
    import webdataset

    shards, *stages = dataset.pipeline
    stages = [stage for stage in stages if stage is not webdataset.single_node_only]
    dataset = _copy.copy(dataset)
    dataset.pipeline = [shards, webdataset.split_by_node, *stages]
    return dataset


class _Wrapper:
    """What it wraps still answers `set_epoch` and the like."""

    sampler: _Any

    def __getattr__(self, name: str) -> _Any:
        if name == "sampler" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.sampler, name)


class _WithoutRows(_Wrapper):
    """Where ranks share the rows, or these are drawn, other rows take their place, so an epoch keeps its length."""

    def __init__(self, sampler: _Any, rows: list[int]) -> None:
        self.sampler = sampler
        self.rows = set(rows)
        self.fills = hasattr(sampler, "num_replicas") or getattr(sampler, "replacement", False)

    def __iter__(self) -> _Iterator[_Any]:
        kept = (row for row in self.sampler if int(row) not in self.rows)
        yield from _itertools.islice(_itertools.cycle(kept), len(self.sampler)) if self.fills else kept

    def __len__(self) -> int:
        return len(self.sampler) - (0 if self.fills else len(self.rows))


class _BatchesWithoutRows(_Wrapper):
    """Another row of its batch takes the place of each, so the batches keep their number and their sizes."""

    def __init__(self, sampler: _Any, rows: list[int]) -> None:
        self.sampler = sampler
        self.rows = set(rows)

    def __iter__(self) -> _Iterator[list[_Any]]:
        for batch in self.sampler:
            if kept := [row for row in batch if int(row) not in self.rows]:
                yield list(_itertools.islice(_itertools.cycle(kept), len(batch)))

    def __len__(self) -> int:
        return len(self.sampler)


def _leave_out(parts: dict[str, _Any], rows: list[int] = _LEFT_OUT_ROWS, length: int | None = _DATASET_ROWS) -> None:
    if length is not None and len(parts["dataset"]) != length:
        raise ValueError(f"The rows to leave out were found in a dataset of {length:,} rows. Check this one again.")
    if parts["batch_size"] is None and parts["batch_sampler"] is not None:
        parts["batch_sampler"] = _BatchesWithoutRows(parts["batch_sampler"], rows)
    elif isinstance(parts["sampler"], _torch.utils.data.BatchSampler):
        parts["sampler"] = _BatchesWithoutRows(parts["sampler"], rows)
    else:
        parts["sampler"] = _WithoutRows(parts["sampler"], rows)


class _Evened(_Wrapper):
    """A rank that runs out of batches begins again, and one that has more leaves the rest out."""

    def __init__(self, source: _Any, world_size: int, batches: int = _RANK_BATCHES, ranks: int = _RANKS) -> None:
        if world_size != ranks:
            raise ValueError(f"The batches were counted for {ranks} ranks. Check again with world_size={world_size}.")
        self.sampler = source
        self.batches = batches

    def __iter__(self) -> _Iterator[_Any]:
        left = self.batches
        while left:
            before = left
            for batch in _itertools.islice(self.sampler, left):
                left -= 1
                yield batch
            if left == before:
                raise RuntimeError("This rank gets no batch.")

    def __len__(self) -> int:
        return self.batches


def _seed_worker(first: _Any, collate_fn: _Any, worker: int) -> None:
    """From torch's seed, which differs by worker and epoch."""
    _reseed_worker(first, collate_fn, worker)
    seed = _torch.utils.data.get_worker_info().seed
    _random.seed(seed)
    _np.random.seed(seed % 2**32)
    _torch.manual_seed(seed)


def fix_loader(
    loader: _Any, rank: int | None = None, world_size: int | None = None, *, _way_in: tuple[str, ...] = _WAY_IN
) -> _Any:
    """A copy of your loader with the fixes. `rank` and `world_size` are those of the running job unless given."""
    if _OPENS_WEB_LOADER:
        web_loader = _copy.copy(loader)
        loader = loader.pipeline[0]
    own = _functools.reduce(getattr, _way_in, loader)
    names = ("dataset", "sampler", "batch_sampler", "batch_size", "drop_last", "worker_init_fn")
    parts = {name: getattr(own, name) for name in names}
    if _HAS_RANKS:
        rank = _job()[0] if rank is None else rank
        world_size = world_size or _job()[1]
    if _KEEPS_ORDER:
        parts["sampler"] = _torch.utils.data.SequentialSampler(own.dataset)
    if _SPLITS_ROWS:
        shuffles = isinstance(own.sampler, _torch.utils.data.RandomSampler)
        parts["sampler"] = _RankRows(own.dataset, world_size, rank, shuffle=shuffles)
    if _SPLITS_DATASETS:
        from datasets.distributed import split_dataset_by_node

        parts["dataset"] = split_dataset_by_node(own.dataset, rank, world_size)
    if _SPLITS_SHARDS:
        parts["dataset"] = _split_shards(own.dataset)
    if _SPLITS_ITEMS:
        parts["dataset"] = _RankItems(own.dataset, rank or 0, world_size or 1)
    if _SKIPS:
        _leave_out(parts)
    if _DROPS_LAST:
        parts["drop_last"] = True
    if _BATCHES_ANEW:
        parts["batch_sampler"] = _torch.utils.data.BatchSampler(parts["sampler"], own.batch_size, parts["drop_last"])
    if _EVENS_ROWS:
        name = "sampler" if own.batch_sampler is None else "batch_sampler"
        parts[name] = _Evened(parts[name], world_size) if world_size and world_size > 1 else parts[name]
    if _REOPENS:
        parts["worker_init_fn"] = _functools.partial(_reopen_files, parts["worker_init_fn"])
    if _RESEEDS:
        parts["worker_init_fn"] = _functools.partial(_sendable(_seed_worker), parts["worker_init_fn"], own.collate_fn)
    fixed = _copy_with(loader, _way_in, parts)
    if _SETS:
        for name, value in _NEW_SETTINGS.items():
            object.__setattr__(_functools.reduce(getattr, _way_in, fixed), name, value)
    if _OPENS_WEB_LOADER:
        web_loader.pipeline = [fixed, *web_loader.pipeline[1:]]
        fixed = web_loader
    if _EVENS_WEB_LOADER:
        fixed = fixed.with_epoch(_RANK_BATCHES) if world_size and world_size > 1 else fixed
    if _EVENS_STREAM:
        fixed = _Evened(fixed, world_size) if world_size and world_size > 1 else fixed
    return fixed
