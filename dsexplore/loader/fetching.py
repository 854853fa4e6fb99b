"""In a run and its workers: has every DataLoader make its samples through the process's gate."""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils import data

from dsexplore.measure import gate
from dsexplore.measure.shipping import NAMED


def reads_batches(dataset: Any) -> bool:
    """Whether a batch is one call. A Subset only passes that on, so over a plain dataset it is not."""
    kind = type(dataset)
    is_subset = all(
        getattr(kind, name, None) is getattr(data.Subset, name, None) for name in ("__getitem__", "__getitems__")
    )
    return reads_batches(dataset.dataset) if is_subset else bool(getattr(dataset, "__getitems__", None))


class _Gated:
    """Stands for a dataset, or for the iterator of a stream."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._call = gate.own().call
        self.__getitems__ = functools.partial(self._call, source.__getitems__) if reads_batches(source) else None

    def __getitem__(self, index: Any) -> Any:
        return self._call(self._source.__getitem__, index)

    def __next__(self) -> Any:
        return self._call(next, self._source)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


@functools.cache
def finish_samples() -> None:
    """From now on, in this process and those that it forks, no sample is cut short unless it hangs."""
    fetchers = data._utils.fetch
    _gate_fetcher(fetchers._MapDatasetFetcher, "dataset")
    _gate_fetcher(fetchers._IterableDatasetFetcher, "dataset_iter")
    kind = data.dataloader._MultiProcessingDataLoaderIter
    shut_down = kind._shutdown_workers

    def shut_down_gently(iterator: Any) -> None:
        """torch gives a worker a fixed time for its whole batch, and then terminates it."""
        workers = [worker for worker in getattr(iterator, "_workers", ()) if worker._parent_pid == os.getpid()]
        if workers and not iterator._shutdown:
            gate.close_workers([worker.pid for worker in workers])
        shut_down(iterator)

    kind._shutdown_workers = shut_down_gently


def _gate_fetcher(kind: Any, source: str) -> None:
    start = kind.__init__

    def start_gated(fetcher: Any, *arguments: Any) -> None:
        gate.own().call(lambda _: start(fetcher, *arguments), None)  # which calls a stream's `__iter__`
        setattr(fetcher, source, _Gated(getattr(fetcher, source)))
        fetcher.collate_fn = functools.partial(gate.own().call, fetcher.collate_fn)

    kind.__init__ = start_gated


@dataclass
class WorkerStart:
    """A `worker_init_fn` that brings a spawned worker what a forked one inherits, and then calls the user's own."""

    init: Callable[[int], Any] | None
    named: dict[str, Any] = field(default_factory=lambda: NAMED)

    def __call__(self, worker: int) -> None:
        vars(sys.modules["__main__"]).update(self.named)
        finish_samples()
        if self.init:
            gate.own().call(self.init, worker)
