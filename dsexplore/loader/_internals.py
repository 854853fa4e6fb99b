"""The private names of torch and `datasets` that this subject uses. One that is gone raises `NotCheckedError`."""

import functools
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, TypeAlias

from dsexplore.base.aliases import Batch, Dataset, Loader
from dsexplore.base.optional import is_instance, private

Index: TypeAlias = Any  # what a sampler gives for one batch
Fetcher: TypeAlias = Any  # torch's, which makes the batches of one epoch in one process
WorkerInfo: TypeAlias = Any  # what `get_worker_info` gives

ITERATOR = "_iterator"  # the attribute in which a DataLoader keeps its workers
ITERATOR_IS_WAITING = "_initial_iter_for_state_dict"  # torchdata's: the next epoch is to use that iterator
INDEX_FETCHER = "_utils.fetch._MapDatasetFetcher"
STREAM_FETCHER = "_utils.fetch._IterableDatasetFetcher"
ANY_ITERATOR = "dataloader._BaseDataLoaderIter"
WORKERS_ITERATOR = "dataloader._MultiProcessingDataLoaderIter"
WORKER_MODULE = "_utils.worker"
PATCHED = (
    f"{INDEX_FETCHER}.fetch",
    f"{STREAM_FETCHER}.fetch",
    f"{ANY_ITERATOR}._next_index",
    f"{WORKERS_ITERATOR}._shutdown_workers",
    f"{WORKER_MODULE}._worker_info",
    f"{WORKER_MODULE}.WorkerInfo",
)


class RankShare(Protocol):
    rank: int
    world_size: int


def _of_torch(path: str) -> Any:
    return functools.reduce(private, path.split("."), import_module("torch.utils.data"))


def require_patched_names() -> None:
    """Call it before a child starts. There, a name that is gone would look like a failure of the user's loader."""
    for path in PATCHED:
        _of_torch(path)


def has_own_iterator(loader: Loader) -> bool:
    """Whether it starts workers itself. Accelerate's wrapper passes for a DataLoader, and does not."""
    return ITERATOR in getattr(loader, "__dict__", {})


def forget_iterator(copy: Loader) -> None:
    """Have the copy of a DataLoader start workers of its own."""
    private(_of_torch("DataLoader")([]), ITERATOR)  # under another name, the copy would go on with the original's
    if has_own_iterator(copy):
        copy.__dict__[ITERATOR] = None
    if ITERATOR_IS_WAITING in vars(copy):
        copy.__dict__[ITERATOR_IS_WAITING] = False


def _has_workers(iterator: object) -> bool:
    if "torch.utils.data" not in sys.modules:
        return False
    return isinstance(iterator, _of_torch(ANY_ITERATOR)) and private(iterator, "_num_workers") > 0


def kept_workers(loader: Loader) -> set[int]:
    """The process ids of the workers that a loader has kept from an earlier epoch."""
    return set(worker_pids(getattr(loader, ITERATOR, None)))


def worker_pids(iterator: object) -> list[int]:
    """In the order of the workers' numbers."""
    return [worker.pid for worker in private(iterator, "_workers")] if _has_workers(iterator) else []


def iterator_and_fetcher_types() -> list[type]:
    """The class whose `__next__` gives every batch, and the two whose `fetch` makes it."""
    return [_of_torch(path) for path in (ANY_ITERATOR, INDEX_FETCHER, STREAM_FETCHER)]


def ready_batches(iterator: object) -> int:
    """How many the workers have made and the loop has not yet taken. 0 for an iterator that is not torch's."""
    if not _has_workers(iterator):
        return 0
    tasks = list(private(iterator, "_task_info").values())
    try:
        queued = private(iterator, "_data_queue").qsize()
    except (NotImplementedError, OSError):  # as on macOS
        return 0
    return queued + sum(len(task) > 1 for task in tasks)  # a task has its batch once that came out of turn


def route_fetchers(call: Callable[[Callable[[Any], Any], Any], Any], stand_in: Callable[[Dataset], Dataset]) -> None:
    """Have each new fetcher start and collate by `call(function, argument)`, and read from `stand_in(source)`."""

    def route(kind: Any, source: str) -> None:
        start = kind.__init__

        def start_routed(fetcher: Fetcher, *arguments: object) -> None:
            call(lambda _: start(fetcher, *arguments), None)  # which calls a stream's `__iter__`
            setattr(fetcher, source, stand_in(private(fetcher, source)))
            fetcher.collate_fn = functools.partial(call, private(fetcher, "collate_fn"))

        kind.__init__ = start_routed

    route(_of_torch(INDEX_FETCHER), "dataset")
    route(_of_torch(STREAM_FETCHER), "dataset_iter")


def around_fetch(wrapper: Callable[[Callable[[], Batch], int, Index, bool], Batch]) -> None:
    """Have each batch made by `wrapper(fetch, number, index, has_index)`. Each process counts anew in each epoch."""

    def wrap(kind: Any, has_index: bool) -> None:
        fetch = private(kind, "fetch")

        def fetch_wrapped(fetcher: Fetcher, index: Index) -> Batch:
            number = getattr(fetcher, "dsexplore_batches", 0)
            fetcher.dsexplore_batches = number + 1
            return wrapper(lambda: fetch(fetcher, index), number, index, has_index)

        kind.fetch = fetch_wrapped

    wrap(_of_torch(INDEX_FETCHER), has_index=True)
    wrap(_of_torch(STREAM_FETCHER), has_index=False)


def around_next_index(wrapper: Callable[[Callable[[], Index]], Index]) -> None:
    """Have every DataLoader take the indices of a batch from `wrapper(ask_sampler)`."""
    kind = _of_torch(ANY_ITERATOR)
    next_index = private(kind, "_next_index")
    kind._next_index = lambda iterator: wrapper(lambda: next_index(iterator))


def before_workers_end(action: Callable[[list[int]], None]) -> None:
    """Have every DataLoader call `action` with the process ids of its workers, before it ends them."""
    kind = _of_torch(WORKERS_ITERATOR)
    shut_down = private(kind, "_shutdown_workers")

    def shut_down_later(iterator: object) -> None:
        started = getattr(iterator, "_workers", ())  # none where its start failed
        pids = [worker.pid for worker in started if private(worker, "_parent_pid") == os.getpid()]
        if pids and not private(iterator, "_shutdown"):
            action(pids)
        shut_down(iterator)

    kind._shutdown_workers = shut_down_later


def set_worker_info(info: WorkerInfo) -> None:
    """What `get_worker_info()` gives in this process from now on."""
    _of_torch(WORKER_MODULE)._worker_info = info


def pose_as_first_worker(dataset: Dataset, workers: int) -> None:
    """Have `get_worker_info()` answer in this process as it does in the first of so many workers."""
    set_worker_info(_of_torch(f"{WORKER_MODULE}.WorkerInfo")(id=0, num_workers=workers, seed=0, dataset=dataset))


def has_set_length(sampler: object) -> bool:
    """Whether a RandomSampler was given `num_samples`. Its public property does not tell."""
    return private(sampler, "_num_samples") is not None


def has_indices_mapping(dataset: Dataset) -> bool:
    """Whether a Hugging Face dataset finds its rows through a table of indices."""
    return private(dataset, "_indices") is not None


def rank_share(part: object) -> RankShare | None:
    """What `datasets.distributed.split_dataset_by_node` has left in a stream."""
    return private(part, "_distributed") if is_instance(part, "datasets", "IterableDataset") else None


def can_repeat_shares() -> bool:
    """In `datasets` 3.6, `repeat` raises after a split, as the repeated stream does not count its shards."""
    return "num_shards" in vars(private(import_module("datasets.iterable_dataset"), "RepeatExamplesIterable"))
