"""In a run and its workers: has every DataLoader make its samples through the process's gate."""

import functools
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils import data

from dsexplore.base.aliases import Dataset, Sample
from dsexplore.loader import _internals
from dsexplore.measure import gate
from dsexplore.measure.shipping import NAMED, dumps

WorkerInit = Callable[[int], object]


def reads_batches(dataset: Dataset) -> bool:
    """Whether a batch is one call. A Subset only passes that on, so over a plain dataset it is not."""
    kind = type(dataset)
    is_subset = all(
        getattr(kind, name, None) is getattr(data.Subset, name, None) for name in ("__getitem__", "__getitems__")
    )
    return reads_batches(dataset.dataset) if is_subset else bool(getattr(dataset, "__getitems__", None))


class _Gated:
    """Stands for a dataset, or for the iterator of a stream."""

    def __init__(self, source: Dataset) -> None:
        self._source = source
        self._call = gate.own().call
        self.__getitems__ = functools.partial(self._call, source.__getitems__) if reads_batches(source) else None

    def __getitem__(self, index: object) -> Sample:
        return self._call(self._source.__getitem__, index)

    def __next__(self) -> Sample:
        return self._call(next, self._source)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


@functools.cache
def finish_samples() -> None:
    """From now on, in this process and those that it forks, no sample is cut short unless it hangs."""
    _internals.route_fetchers(lambda function, argument: gate.own().call(function, argument), _Gated)
    # torch gives a worker a fixed time for its whole batch, and then terminates it.
    _internals.before_workers_end(gate.close_workers)


@dataclass
class WorkerStart:
    """A `worker_init_fn` that brings a spawned worker what a forked one inherits, and then calls the user's own."""

    init: WorkerInit | None
    classes: bytes = b""

    def __reduce__(self) -> tuple[type, tuple[WorkerInit | None, bytes]]:
        """By value, as the step's classes are among them, which the user's own workers never have to import."""
        classes = {name: value for name, value in NAMED.items() if isinstance(value, type)}
        return WorkerStart, (self.init, dumps(classes))

    def __call__(self, worker: int) -> None:
        if self.classes:
            vars(sys.modules["__main__"]).update(pickle.loads(self.classes))
        finish_samples()
        if self.init:
            gate.own().call(self.init, worker)
