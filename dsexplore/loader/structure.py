"""What a loader is made of, found without running any of it."""

import mmap
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dsexplore.base.aliases import Loader
from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.base.usercode import is_user_module
from dsexplore.loader._internals import has_own_iterator, rank_share
from dsexplore.measure.reach import PLAIN, walk

Part: TypeAlias = Any  # a loader, a dataset or a stage of a pipeline
Sampler: TypeAlias = Any  # of torch, or the user's own

LEAST_HOARD_ITEMS = 10_000
LEAST_HOARD_BYTES = 16 * MIB  # a worker's own start copies about as much
HOARD_PROBES = 200
MOST_MEMBERS = 1000  # that count toward the size of one probe
DEFAULT_BUFFER = 1000  # samples, of webdataset's shuffle
DEFAULT_BATCH = 20  # and of its batched
ORDERING = ("sampler", "batch_sampler")  # the attributes that lead from a loader to what sets its order
EPOCH_NAMES = ("epoch", "current_epoch", "cur_epoch")


def wrapped_loader(thing: object) -> str | None:
    """The attribute in which a wrapper, such as one that moves batches to a device, holds its one DataLoader."""
    held = getattr(thing, "__dict__", {})
    names = [name for name, value in held.items() if is_instance(value, "torch.utils.data", "DataLoader")]
    return names[0] if len(names) == 1 else None


def parts(thing: object) -> Iterator[Part]:
    """A loader, and the loaders, datasets and pipeline stages inside it. A wrapper is passed over."""
    wrapped = wrapped_loader(thing)
    if wrapped and not has_own_iterator(thing):
        yield from parts(vars(thing)[wrapped])
        return
    yield thing
    for part in _inner_parts(thing):
        if part is not thing:
            yield from parts(part)


def _inner_parts(thing: object) -> list[Part]:
    held = getattr(thing, "__dict__", {})
    for name in ("pipeline", "datasets"):
        if name in held:
            return held[name] if isinstance(held[name], list) else []
    return [held["dataset"]] if "dataset" in held else []


def is_loader(target: object) -> bool:
    """A torch DataLoader, a WebLoader or a webdataset pipeline."""
    return is_instance(target, "torch.utils.data", "DataLoader") or is_instance(target, "webdataset", "DataPipeline")


def torch_loader(loader: Loader) -> Loader:
    """The DataLoader that does a loader's work, or None."""
    return next((part for part in parts(loader) if is_instance(part, "torch.utils.data", "DataLoader")), None)


def is_stream(loader: Loader) -> bool:
    """Whether its samples have no index."""
    return is_instance(getattr(torch_loader(loader), "dataset", loader), "torch.utils.data", "IterableDataset")


def settings_of(loader: Loader) -> dict[str, object]:
    """A loader that Accelerate has prepared has its batch size and its sampler a few levels down."""
    batching = loader
    while getattr(batching, "batch_sampler", None) is not None:
        batching = batching.batch_sampler
    size = getattr(batching, "batch_size", None)
    return {
        "batch_size": size if isinstance(size, int) else None,
        "num_workers": int(loader.num_workers),
        "prefetch_factor": loader.prefetch_factor and int(loader.prefetch_factor),
        "persistent_workers": bool(loader.persistent_workers),
        "pin_memory": bool(loader.pin_memory),
        "drop_last": bool(getattr(batching, "drop_last", False)),
        "sampler": "" if is_stream(loader) else type(getattr(batching, "sampler", batching)).__name__,
    }


def epoch_batches(loader: Loader) -> int | None:
    """The length of a loader that knows it."""
    try:
        return len(loader)
    except (TypeError, RuntimeError):  # the second as from Lightning's CombinedLoader, until its epoch has begun
        return None


def shard_count(loader: Loader) -> int | None:
    """The shards of a WebDataset, or of a stream from `datasets`."""
    for part in parts(loader):
        if type(part).__name__ == "SimpleShardList":
            return len(part.urls)
    if not is_stream(loader):
        return None
    dataset = getattr(torch_loader(loader), "dataset", loader)
    return getattr(dataset, "num_shards", None)


def buffered_batches(loader: Loader) -> int:
    """After how many batches the shuffle buffers of a webdataset pipeline are full."""
    samples = 0
    batch_size = 1
    for part in parts(loader):
        stage = getattr(getattr(part, "f", type(part)), "__name__", "").lower()
        if type(part).__module__.startswith("webdataset"):
            if "shuffle" in stage:
                samples += _size_in(part, "bufsize", DEFAULT_BUFFER) * batch_size
            elif "unbatched" in stage:
                batch_size = 1
            elif "batched" in stage:
                batch_size *= _size_in(part, "batchsize", DEFAULT_BATCH)
    inner = torch_loader(loader)
    batch_size *= getattr(inner, "batch_size", None) or 1
    return samples * max(1, getattr(inner, "num_workers", 0)) // batch_size


def _size_in(stage: Part, name: str, default: int) -> int:
    """The first argument of a webdataset stage, by place or by name. A stage that is a class has it as an attribute."""
    if arguments := getattr(stage, "args", None):
        return arguments[0]
    return getattr(stage, "kw", {}).get(name, getattr(stage, name, default))


def restart_batches(loader: Loader) -> int | None:
    """After how many batches its workers end. None where they persist, or where that is not known."""
    return None if getattr(torch_loader(loader), "persistent_workers", True) else epoch_batches(loader)


def sent_to_workers(loader: Loader) -> dict[str, object]:
    """What each worker gets, by the name of its argument."""
    inner = torch_loader(loader)
    names = ("dataset", "collate_fn", "worker_init_fn")
    return {"loader": loader} if inner is None else {name: getattr(inner, name) for name in names}


def orderers(loader: Loader) -> list[Sampler]:
    """The samplers that set a loader's order, however they are nested."""
    found: list[Sampler] = []
    pending = [torch_loader(loader)]
    while pending:
        held = getattr(pending.pop(), "__dict__", {})
        inner = [held[name] for name in ORDERING if held.get(name) is not None]
        inner = [sampler for sampler in inner if not any(sampler is each for each in found)]
        found += inner
        pending += inner
    return found


def rank_count(loader: Loader) -> int:
    """How many ranks share the data, as far as the loader's sampler or stream knows."""
    counts = [getattr(sampler, "num_replicas", 1) for sampler in orderers(loader)]
    counts += [share.world_size for share in map(rank_share, parts(loader)) if share]
    return max((count for count in counts if isinstance(count, int)), default=1)


def epoch_holders(loader: Loader) -> Iterator[tuple[Part, str]]:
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


def needs_new_workers(loader: Loader) -> bool:
    """Whether the number of the epoch goes to something of which persistent workers would keep an old copy.

    A stream of `datasets` shares that number with its workers, and a sampler is never in one.
    """
    in_workers = {id(value) for _, value in walk(sent_to_workers(loader))}
    holders = (holder for holder, _ in epoch_holders(loader) if id(holder) in in_workers)
    return not all(is_instance(holder, "datasets", "IterableDataset") for holder in holders)


def could_keep_workers(loader: Loader) -> bool:
    """Whether it restarts them each epoch without need. A stream fills its buffers anew in workers that persist too."""
    inner = torch_loader(loader)
    if inner is None or not inner.num_workers or inner.persistent_workers or is_stream(loader):
        return False
    return not needs_new_workers(loader)


class Hoard(NamedTuple):
    """A container of many Python objects. `size_bytes` is what a forked worker copies by reading them all."""

    name: str
    items: int
    size_bytes: int


def largest_hoard(loader: Loader) -> Hoard | None:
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


def _copied_bytes(value: object, seen: set[int], depth: int = 3) -> int:
    """Only the page with an object's reference count is written to, not the buffer of an array or a long text."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    is_built_in = isinstance(value, (dict, list, tuple, *PLAIN))
    own = min(sys.getsizeof(value) if is_built_in else type(value).__basicsize__, mmap.PAGESIZE)
    if not depth:
        return own
    return own + sum(_copied_bytes(member, seen, depth - 1) for member in islice(_members(value), MOST_MEMBERS))


def _members(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    return getattr(value, "__dict__", {}).values()
