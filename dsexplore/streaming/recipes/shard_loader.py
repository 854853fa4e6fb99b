import itertools as _itertools
import os as _os
import random as _random
import re as _re
import types as _types
from collections.abc import Iterable as _Iterable
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import fsspec as _fsspec
import fsspec.asyn as _fsspec_asyn
import numpy as _np
import torch as _torch
import torch.distributed as _dist
import webdataset as _wds

from dsexplore.search.recipes.reseeding import _reseed
from dsexplore.search.recipes.sending import _sendable
from dsexplore.storage.recipes.shard_lists import _split_list
from dsexplore.streaming.recipes.shard_ranks import (
    _shard_find_rank,
    _shard_in_step,
    _shard_marked,
    _shard_pack,
    _shard_turns,
)
from dsexplore.streaming.recipes.shard_tars import _shard_read

_SHARDS: list[str] = []
_STORAGE_OPTIONS: dict[str, _Any] = {}  # those that are no secret
_TRANSPORT: str = "stream"  # "stream" reads ranges, "download" fetches the next shard ahead, "pipe" runs each command
_NUM_WORKERS: int = 0
_PREFETCH_FACTOR: int | None = None
_PERSISTENT_WORKERS: bool = False
_BATCH_SIZE: int = 1
_BATCHING: str = "loader"  # in the "pipeline", in the "loader", or after a "webloader" has mixed the workers' samples
_SHUFFLE_BUFFER: int = 0  # samples in each worker; 0 keeps the order
_DECODE: list[str] | None = None
_TUNED_RANKS: int = 1
_REQUIRED: tuple[str, ...] = ()  # what the measured loader was given, to pass by name
_REQUIRED_OPTIONS: dict[str, str] = {}  # of storage, each with the environment variable that will do in its place


def make_loader(
    transform: _Any = None,
    *,
    collate_fn: _Any = None,
    storage_options: dict[str, _Any] | None = None,
    decode: _Any = None,
    shards: str | list[str] | None = None,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    batch_size: int = _BATCH_SIZE,
    shuffle_buffer: int = _SHUFFLE_BUFFER,
    num_workers: int = _NUM_WORKERS,
    prefetch_factor: int | None = _PREFETCH_FACTOR,
    persistent_workers: bool = _PERSISTENT_WORKERS,
    _shards: list[str] = _SHARDS,
    _options: dict[str, _Any] = _STORAGE_OPTIONS,
    _transport: str = _TRANSPORT,
    _batching: str = _BATCHING,
    _decode: list[str] | None = _DECODE,
    _tuned_ranks: int = _TUNED_RANKS,
    _required: tuple[str, ...] = _REQUIRED,
    _required_options: dict[str, str] = _REQUIRED_OPTIONS,
) -> _Iterable[dict[str, _Any]]:
    """Batches as dicts by extension. With several ranks, call it on each, and have all of them iterate."""
    given = {"transform": transform, "collate_fn": collate_fn, "decode": decode, "shards": shards}
    if missing := [name for name in _required if given[name] is None]:
        raise TypeError(f"The measured loader had its own {', '.join(missing)}. Pass that to make_loader by name.")
    if decode is not None and not isinstance(decode, list | tuple):
        decode = [] if decode in (True, "") else [decode]
    job = _types.SimpleNamespace(
        urls=_shard_urls(_shards, shards),
        options=_shard_options(_options, storage_options or {}, _required_options),
        transport=_transport,
        decode=_decode if decode is None else decode,
        transform=transform,
        collate=_ShardCollator() if collate_fn is None else collate_fn,
        batch_size=batch_size,
        batching=_batching,
        shuffle_buffer=shuffle_buffer,
        rank=rank,
        world_size=world_size,
        tuned_ranks=_tuned_ranks,
    )
    workers = {"prefetch_factor": prefetch_factor, "persistent_workers": persistent_workers} if num_workers else {}
    return _ShardLoader(job, seed, num_workers=num_workers, **workers)


def _shard_urls(measured: list[str], given: str | list[str] | None) -> list[str]:
    expand = _wds.shardlists.braceexpand.braceexpand
    if given is None:
        urls = [url for pattern in measured for url in expand(pattern)]
    elif isinstance(given, str):
        urls = [url for entry in _split_list(given) for url in expand(entry, escape=False)]
    else:
        urls = []
        for each in map(str, given):
            urls += expand(each, escape=False) if _re.search(r"\{\d+\.\.\d+\}", each) else [each]
    if not urls:
        raise ValueError("There are no shards to read. Pass their URLs to make_loader as shards=.")
    if not urls[0].startswith("pipe:"):  # imported once here, and not in every worker
        _fsspec.get_filesystem_class(_fsspec.utils.get_protocol(urls[0]))
    return urls


def _shard_options(measured: dict[str, _Any], given: dict[str, _Any], required: dict[str, str]) -> dict[str, _Any]:
    if missing := [name for name, variable in required.items() if name not in given and variable not in _os.environ]:
        variables = [required[name] for name in missing]
        otherwise = f", or set {' and '.join(variables)}" if all(variables) else ""
        raise TypeError(
            f"The measured loader had {', '.join(missing)} among its storage_options. "
            f"Pass those to make_loader by name{otherwise}."
        )
    options = {**measured, **given}
    if "endpoint_url" in (given.get("client_kwargs") or {}):  # s3fs refuses an endpoint that comes by both spellings
        options.pop("endpoint_url", None)
    return options


def _shard_shuffled(samples: _Iterable[_Any], size: int, chance: _random.Random) -> _Iterator[_Any]:
    buffer = []
    for sample in samples:
        buffer.append(sample)
        if len(buffer) > size:
            at = chance.randrange(len(buffer))
            yield buffer[at]
            buffer[at] = buffer[-1]
            buffer.pop()
    yield from chance.sample(buffer, len(buffer))


def _shard_lists(samples: _Iterable[_Any], size: int) -> _Iterator[list[_Any]]:
    samples = iter(samples)
    while batch := list(_itertools.islice(samples, size)):
        yield batch


def _shard_keep_pickles(name: str, content: bytes) -> bytes | None:
    """webdataset would unpickle these, and so run whatever they hold."""
    return content if name.lower().rpartition(".")[2] in ("pth", "pt", "pyd", "pkl", "pickle") else None


def _shard_same(batch: _Any) -> _Any:
    return batch


class _ShardCollator:
    """Stacks arrays and numbers, and lists the rest. Every sample must have the members that the first one has."""

    def __init__(self) -> None:
        self.first: tuple[_Any, set[str]] | None = None

    def check(self, key: _Any, names: _Any) -> None:
        self.first = self.first or (key, set(names))
        first_key, first_names = self.first
        if names == first_names:
            return
        if first_names - names:
            fault = f"{key!r} has no {', '.join(sorted(first_names - names))}, which {first_key!r} has"
        else:
            fault = f"{first_key!r} has no {', '.join(sorted(names - first_names))}, which {key!r} has"
        raise ValueError(
            f"The sample {fault}. Mend its shard, or pass a transform that fills that in or returns None to skip it."
        )

    def __call__(self, samples: list[dict[str, _Any]]) -> dict[str, _Any]:
        for sample in samples:
            self.check(sample.get("__key__", "?"), sample.keys())
        return {name: self._stacked(name, [sample[name] for sample in samples]) for name in samples[0]}

    def _stacked(self, name: str, values: list[_Any]) -> _Any:
        if hasattr(values[0], "getbands"):  # Pillow images, which torch's collator refuses
            values = [_np.array(value) for value in values]
        if not isinstance(values[0], _torch.Tensor | _np.ndarray | _np.number | int | float):
            return values
        if len({_np.shape(value) for value in values}) > 1:
            raise ValueError(f"The values of {name} differ in shape. Pass a collate_fn that pads them.")
        if isinstance(values[0], _np.ndarray):  # which may be read-only, and torch would warn of that
            return _torch.from_numpy(_np.stack(values))
        return _torch.utils.data.default_collate(values)


class _ShardSamples(_torch.utils.data.IterableDataset):
    def __init__(self, job: _Any) -> None:
        self.job = job
        self.read = _shard_read
        self.has_started = False
        # The epoch's seed, the rank, the number of ranks and whether they talk. Persistent workers have to see it.
        self.place = _torch.zeros(4, dtype=_torch.int64, device="cpu").share_memory_()

    def __reduce__(self) -> _Any:
        state = {name: _sendable(value) for name, value in vars(self).items()}
        return _sendable(type(self)), (None,), {**state, "place": self.place}  # which only torch can send as shared

    def _stored(self, worker: int, workers: int) -> _Iterator[dict[str, _Any]]:
        seed, rank, ranks, can_talk = self.place.tolist()
        urls = self.job.urls
        if self.job.shuffle_buffer:
            urls = _random.Random(seed).sample(urls, len(urls))
        if ranks > 1 and not can_talk:
            samples = _itertools.chain.from_iterable(self.read(urls[worker::workers], self.job))
            batch_size = 1 if self.job.batching == "webloader" else self.job.batch_size
            yield from _shard_turns(samples, rank, ranks, batch_size)
            return
        # Shards that do not divide among the ranks are read by all, and each rank keeps its share of their samples.
        whole = len(urls) - len(urls) % ranks
        own = [(url, 0, 1) for url in urls[rank:whole:ranks]]
        mine = (own + [(url, rank, ranks) for url in urls[whole:]])[worker::workers]
        for at, shard in enumerate(self.read([url for url, _, _ in mine], self.job)):
            _, first, stride = mine[at]
            yield from _itertools.islice(shard, first, None, stride)

    def _prepared(self, samples: _Iterable[dict[str, _Any]]) -> _Iterator[_Any]:
        job = self.job
        handlers = [_wds.imagehandler(each) if isinstance(each, str) else each for each in job.decode or []]
        decode = _shard_same if job.decode is None else _wds.Decoder([_shard_keep_pickles, *handlers])
        for stored in samples:
            key = stored["__key__"]
            sample = decode(stored)
            del sample["__url__"]
            if job.transform is None:
                yield sample
            elif (sample := job.transform(sample)) is not None:
                if isinstance(job.collate, _ShardCollator):  # now, as the transform may have dropped the key
                    job.collate.check(key, sample.keys())
                yield sample

    def __iter__(self) -> _Iterator[_Any]:
        job = self.job
        seed, rank, _, can_talk = self.place.tolist()
        info = _torch.utils.data.get_worker_info()
        worker = info.id if info else 0
        workers = info.num_workers if info else 1
        if info and not self.has_started:
            self.has_started = True
            _fsspec_asyn.reset_lock()  # older releases would wait for the event loop of the parent
            _reseed([job.transform, job.collate, job.decode], f"{seed} {rank} {worker}")
        chance = _random.Random(f"{seed} {rank} {worker}")
        samples = self._prepared(_shard_shuffled(self._stored(worker, workers), job.shuffle_buffer, chance))
        if job.batching == "webloader":
            return _shard_lists(samples, job.batch_size)
        samples = _shard_marked(samples) if can_talk else samples
        return samples if job.batching == "loader" else map(self.collate, _shard_lists(samples, job.batch_size))

    def collate(self, samples: list[_Any]) -> _Any:
        *_, can_talk = self.place.tolist()
        return _shard_pack(self.job.collate, samples) if can_talk else self.job.collate(samples)


class _ShardLoader:
    """Each pass is one epoch, with every sample and in a new order. On several ranks it has as many batches on each."""

    def __init__(self, job: _Any, seed: int, **workers: _Any) -> None:
        self.job = job
        self.seed = seed
        self.epoch = 0
        self.samples = _ShardSamples(job)
        self.groups: dict[_Any, _Any] = {}
        self.broadcast: _Any = None
        kind = _wds.WebLoader if job.batching == "webloader" else _torch.utils.data.DataLoader
        self.loader = kind(
            self.samples,
            batch_size=job.batch_size if job.batching == "loader" else None,
            collate_fn=self.samples.collate if job.batching == "loader" else _sendable(_shard_same),
            **workers,
        )

    def _group(self) -> _Any:
        """One of its own, as the training's may be on the GPU, and busy."""
        if _dist.group.WORLD not in self.groups:
            self.groups = {_dist.group.WORLD: _dist.new_group(backend="gloo")}
        return self.groups[_dist.group.WORLD]

    def _agreed(self, seed: int) -> int:
        shared = _torch.tensor(seed, device="cpu")
        # Kept, or a thread of gloo would free it just as workers fork, which can hang them in Python before 3.11.10.
        self.broadcast = _dist.broadcast(shared, 0, self._group(), async_op=True)
        self.broadcast.wait()
        return int(shared)

    def __iter__(self) -> _Iterator[_Any]:
        job = self.job
        rank, ranks, can_talk = _shard_find_rank(job)
        seed = self.seed * 2**20 + self.epoch
        self.epoch += 1
        if can_talk:  # ranks with seeds of their own would deal the shards in different ways
            seed = self._agreed(seed)
        self.samples.place.copy_(_torch.tensor([seed, rank, ranks, can_talk]))
        batches = iter(self.loader)
        if job.batching == "webloader":
            samples = _shard_shuffled(_itertools.chain.from_iterable(batches), job.shuffle_buffer, _random.Random(seed))
            samples = _shard_marked(samples) if can_talk else samples
            batches = map(self.samples.collate, _shard_lists(samples, job.batch_size))
        if can_talk:
            batches = _shard_in_step(batches, job, self._group())
        return self._checked(batches, can_talk) if isinstance(job.collate, _ShardCollator) else batches

    def _checked(self, batches: _Iterator[_Any], can_talk: bool) -> _Iterator[_Any]:
        """A whole shard may lack a member, and neither its worker nor its rank can see that alone."""
        collator = self.job.collate
        for batch in batches:
            collator.check(batch.get("__key__", "?")[0], batch.keys())
            yield batch
        if can_talk and collator.first:
            firsts: list[_Any] = [None for _ in range(_dist.get_world_size())]
            _dist.all_gather_object(firsts, collator.first, self._group())
            for key, names in firsts:
                collator.check(key, names)
