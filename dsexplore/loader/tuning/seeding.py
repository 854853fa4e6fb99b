"""In a run and its workers: seeds each batch by its indices, and finds the counters that rise as batches are made."""

import functools
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch.utils import data

from dsexplore.base.aliases import Batch
from dsexplore.base.usercode import is_user_module
from dsexplore.loader._internals import Index, around_fetch
from dsexplore.loader.draws import Draws
from dsexplore.loader.fetching import WorkerInit
from dsexplore.measure.channel import Channel
from dsexplore.measure.randomness import RandomGenerator, generators, set_seed
from dsexplore.measure.reach import walk
from dsexplore.search.outputs import fingerprint

AGE = 10**6  # batches, that a counter is moved ahead by


class _Number(NamedTuple):
    holder: object
    attribute: str
    value: int


def _numbers(roots: dict[str, object]) -> dict[str, _Number]:
    """The whole numbers in objects of the user's classes, by names such as "dataset.calls"."""
    found = {}
    for name, owner in walk(roots):
        if not is_user_module(type(owner).__module__):
            continue
        for holder in (type(owner), owner):
            for attribute, value in getattr(holder, "__dict__", {}).items():
                if type(value) is int:
                    found[f"{name}.{attribute}"] = _Number(holder, attribute, value)
    return found


class Counters:
    """The numbers that rise in an epoch's first batch. With `ages`, those that rise in the second too then leap."""

    def __init__(self, roots: dict[str, object], ages: bool) -> None:
        self._roots = roots
        self._ages = ages
        self._channel = Channel[set[str]](Path(tempfile.mkdtemp()), "counters")
        self._rising = set[str]()

    def watch(self, fetch: Callable[[], Batch], number: int) -> Batch:
        """Make the batch of this number."""
        if number >= 2:
            return fetch()
        before = _numbers(self._roots)
        batch = fetch()
        after = _numbers(self._roots)
        risen = {name for name in before.keys() & after.keys() if after[name].value > before[name].value}
        if number == 0:
            self._rising = risen
            self._channel.send(risen)
        elif self._ages:
            for name in risen & self._rising:
                holder, attribute, value = after[name]
                setattr(holder, attribute, value + AGE * (value - before[name].value))
        return batch

    def names(self) -> list[str]:
        """Those that any process has seen."""
        return sorted({name for names in self._channel.received() for name in names})


class Seeding:
    """Seeds each batch in the process that makes it. As a `worker_init_fn`, it reaches spawned workers too.

    A stream has no indices, so its batches go by their place: in their worker, or with `by_sample` in any worker.
    """

    def __init__(
        self, roots: dict[str, object], init: WorkerInit | None, *, salt: int, by_sample: bool, ages: bool
    ) -> None:
        self.draws = Draws()
        self.counters = Counters(roots, ages)
        self._roots = roots
        self._init = init
        self._salt = salt
        self._by_sample = by_sample
        self._generators: dict[str, RandomGenerator] = {}
        self._is_installed = False

    def __call__(self, worker: int) -> None:
        if self._init:
            self._init(worker)
        self.install()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_is_installed": False}

    def install(self) -> None:
        if not self._is_installed:
            self._is_installed = True
            around_fetch(self._fetch)

    def _seed(self, number: int, index: Index, has_index: bool) -> int:
        info = data.get_worker_info()
        worker = info.id if info and not self._by_sample else 0
        place = index if has_index else (number, worker)
        return int.from_bytes(fingerprint([place, self._salt])[:4], "little")

    def _fetch(self, fetch: Callable[[], Batch], number: int, index: Index, has_index: bool) -> Batch:
        seeded = functools.partial(self._seeded, fetch, self._seed(number, index, has_index))
        if number == 0:
            self._find_generators()
        batch = self.counters.watch(seeded, number) if has_index else seeded()
        # One that is made on first use has not been seeded. Only a batch with indices can be made again.
        if number == 0 and self._find_generators() and has_index:
            return seeded()
        return batch

    def _find_generators(self) -> bool:
        """Whether there is a new one."""
        known = self._generators
        self._generators = generators(self._roots)
        return not set(map(id, self._generators.values())) <= set(map(id, known.values()))

    def _seeded(self, fetch: Callable[[], Batch], seed: int) -> Batch:
        with self.draws.seeded(self._generators, seed):
            return fetch()


@dataclass
class Reseeding:
    """Seeds each batch by its indices and notes nothing, so that it can be timed. It is a `worker_init_fn` too."""

    roots: dict[str, object]
    init: WorkerInit | None

    def __call__(self, worker: int) -> None:
        if self.init:
            self.init(worker)
        self.install()

    def install(self) -> None:
        found = generators(self.roots).values()

        def seeded(fetch: Callable[[], Batch], _number: int, index: Index, _has_index: bool) -> Batch:
            for generator in found:
                set_seed(generator, zlib.crc32(repr(index).encode()))
            return fetch()

        around_fetch(seeded)
