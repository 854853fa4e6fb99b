"""What a loader is made of, found without running any of it."""

import mmap
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.base.usercode import is_user_module
from dsexplore.measure.reach import PLAIN, walk

LEAST_HOARD_ITEMS, LEAST_HOARD_BYTES = 10_000, 16 * MIB  # a worker's own start copies about as much
HOARD_PROBES = 200
ORDERING = ("sampler", "batch_sampler")  # the attributes that lead from a loader to what sets its order
EPOCH_NAMES = ("epoch", "current_epoch", "cur_epoch")


def wrapped_loader(thing: Any) -> str | None:
    """The attribute in which a wrapper, such as one that moves batches to a device, holds its one DataLoader."""
    held = getattr(thing, "__dict__", {})
    names = [name for name, value in held.items() if is_instance(value, "torch.utils.data", "DataLoader")]
    return names[0] if len(names) == 1 else None


def parts(thing: Any) -> Iterator[Any]:
    """A loader, and the loaders, datasets and pipeline stages inside it."""
    held = getattr(thing, "__dict__", {})
    wrapped = wrapped_loader(thing)
    if wrapped and "_iterator" not in held:  # Accelerate's wrapper passes for a DataLoader, but does not do the work
        yield from parts(held[wrapped])
        return
    yield thing
    inner = held.get("pipeline", held.get("datasets", [held["dataset"]] if "dataset" in held else []))
    for part in inner if isinstance(inner, list) else []:
        yield from parts(part) if part is not thing else ()


def is_loader(target: Any) -> bool:
    """A torch DataLoader, a WebLoader or a webdataset pipeline."""
    return is_instance(target, "torch.utils.data", "DataLoader") or is_instance(target, "webdataset", "DataPipeline")


def torch_loader(loader: Any) -> Any:
    """The DataLoader that does a loader's work, or None."""
    return next((part for part in parts(loader) if is_instance(part, "torch.utils.data", "DataLoader")), None)


def is_stream(loader: Any) -> bool:
    """Whether its samples have no index."""
    return is_instance(getattr(torch_loader(loader), "dataset", loader), "torch.utils.data", "IterableDataset")


def shard_count(loader: Any) -> int | None:
    """The shards of a WebDataset, or of a stream from `datasets`."""
    lists = [part.urls for part in parts(loader) if type(part).__name__ == "SimpleShardList"]
    dataset = getattr(torch_loader(loader), "dataset", loader)
    return len(lists[0]) if lists else getattr(dataset, "num_shards", None) if is_stream(loader) else None


def sent_to_workers(loader: Any) -> dict[str, Any]:
    """What each worker gets, by the name of its argument."""
    inner = torch_loader(loader)
    names = ("dataset", "collate_fn", "worker_init_fn")
    return {"loader": loader} if inner is None else {name: getattr(inner, name) for name in names}


def orderers(loader: Any) -> list[Any]:
    """The samplers that set a loader's order, however they are nested."""
    found: list[Any] = []
    pending = [torch_loader(loader)]
    while pending:
        held = getattr(pending.pop(), "__dict__", {})
        inner = [held[name] for name in ORDERING if held.get(name) is not None]
        inner = [sampler for sampler in inner if not any(sampler is each for each in found)]
        found += inner
        pending += inner
    return found


def rank_count(loader: Any) -> int:
    """How many ranks share the data, as far as the loader's sampler or stream knows."""
    counts = [getattr(sampler, "num_replicas", 1) for sampler in orderers(loader)]
    counts += [getattr(getattr(part, "_distributed", None), "world_size", 1) for part in parts(loader)]
    return max((count for count in counts if isinstance(count, int)), default=1)


def epoch_holders(loader: Any) -> Iterator[tuple[Any, str]]:
    """The objects that a training loop tells the epoch, each with "set_epoch" or the attribute that it sets."""
    roots = {**sent_to_workers(loader), "loader": loader, "samplers": orderers(loader)}
    for _, value in walk(roots):
        if isinstance(value, type):
            continue
        held = getattr(value, "__dict__", {})
        if hasattr(type(value), "set_epoch"):
            yield value, "set_epoch"
        elif is_user_module(type(value).__module__):
            yield from ((value, name) for name in EPOCH_NAMES if type(held.get(name)) is int)


def needs_new_workers(loader: Any) -> bool:
    """Whether the number of the epoch goes to something of which persistent workers would keep an old copy.

    A stream of `datasets` shares that number with its workers, and a sampler is never in one.
    """
    in_workers = {id(value) for _, value in walk(sent_to_workers(loader))}
    holders = (holder for holder, _ in epoch_holders(loader) if id(holder) in in_workers)
    return not all(is_instance(holder, "datasets", "IterableDataset") for holder in holders)


class Hoard(NamedTuple):
    """A container of many Python objects. `size_bytes` is what a forked worker copies by reading them all."""

    name: str
    items: int
    size_bytes: int


def largest_hoard(loader: Any) -> Hoard | None:
    """The largest that the workers can reach, if it is large enough to matter."""
    hoards = []
    for name, value in walk(sent_to_workers(loader)):
        is_objects = isinstance(value, np.ndarray) and value.dtype == "O" and value.ndim == 1
        if (is_objects or isinstance(value, list | tuple | dict)) and len(value) >= LEAST_HOARD_ITEMS:
            step = len(value) // HOARD_PROBES
            seen = set[int]()
            probes = list(islice(value.values(), HOARD_PROBES) if isinstance(value, dict) else value[::step])
            size = sum(_copied_bytes(probe, seen) for probe in probes) * len(value) // len(probes)
            hoards.append(Hoard(name, len(value), size))
    large = [hoard for hoard in hoards if hoard.size_bytes >= LEAST_HOARD_BYTES]
    return max(large, key=lambda hoard: hoard.size_bytes, default=None)


def _copied_bytes(value: Any, seen: set[int], depth: int = 3) -> int:
    """Only the page with an object's reference count is written to, not the buffer of an array or a long text."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else None
    own = sys.getsizeof(value) if inner is not None or isinstance(value, PLAIN) else type(value).__basicsize__
    inner = getattr(value, "__dict__", {}).values() if inner is None else inner
    below = sum(_copied_bytes(item, seen, depth - 1) for item in islice(inner, 1000)) if depth else 0
    return min(own, mmap.PAGESIZE) + below
