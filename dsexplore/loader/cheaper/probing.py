"""In a child: runs one rewrite of a sample on a few rows, for what each of its kept runs costs and saves."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, median
from typing import Any

from dsexplore.base.aliases import Dataset
from dsexplore.base.units import GIB
from dsexplore.loader._internals import Index
from dsexplore.loader.cheaper.rewriting import Rewrite
from dsexplore.loader.recipes import kept_lines
from dsexplore.loader.recipes.kept_dataset import _twin
from dsexplore.loader.recipes.kept_values import _flat, _mark, _plain
from dsexplore.measure import gate
from dsexplore.measure.randomness import generators, set_seed

LEAST_ROWS = 2
LEAST_SAVED = 1.5  # times as long as finding a result, that working it out has to take
MOST_RESULTS = 2**14  # that a probe keeps
MOST_BYTES = 4 * GIB
SLOT_BYTES = 64  # of the store's table, for each result


class _LastKey(BaseException):
    """Ends a sample of which only the keys are wanted. No `except Exception` of the user's catches it."""


@dataclass
class Seen:
    """Of one kept run. `keys` has those of each call, by the seed and then by the row."""

    work_seconds: list[float] = field(default_factory=list)
    found_seconds: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    not_found: int = 0
    keys: dict[int, dict[int, list[bytes]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))

    @property
    def is_drawn(self) -> bool:
        return any(self.keys[0][row] != keys for row, keys in self.keys[1].items())

    @property
    def pays(self) -> bool:
        if len(self.found_seconds) <= self.not_found or not self.work_seconds:
            return False
        return mean(self.work_seconds) > LEAST_SAVED * median(self.found_seconds)


class Probe:
    """`seen` is by the number of each run, and `warm_seconds` is what a sample takes once its results are kept."""

    def __init__(self, dataset: Dataset, rewrite: Rewrite) -> None:
        self.rewrite = rewrite
        self.seen: dict[int, Seen] = defaultdict(Seen)
        self.rows: list[Index] = []
        self.warm_seconds = 0.0
        self.differs = False  # whether a result was another when it was worked out again
        self._generators = generators({"dataset": dataset})
        from dsexplore.loader.recipes.kept_store import _Store  # which Windows cannot import

        self._store = _Store(Path(tempfile.mkdtemp()), "", MOST_RESULTS, MOST_BYTES, rewrite.needs_file_pictures)
        self._store.next_check = float("inf")
        names = dict(vars(kept_lines))
        exec(rewrite.text, names)
        whole = type(dataset).__getitems__ if rewrite.is_batch else None
        self._twin = _twin(dataset, names["_rewritten"], lambda *call: self._kept(*call), whole, None)
        self._kept: Callable[..., object] = self._fill
        self._place = (0, 0)  # the seed, and the number of the row
        self._calls: list[int] = []  # of each row so far
        self._most_calls = 0

    def measure(self, rows: Sequence[Index], seconds: float) -> None:
        """As many of these rows as the time allows: cold, then warm, and then with other seeds."""
        deadline = time.perf_counter() + seconds
        for at, row in enumerate(rows):
            if at >= LEAST_ROWS and time.perf_counter() > deadline:
                break
            self.rows.append(row)
            self._sample(self._fill, 0, at, row)
        self._most_calls = max(self._calls)
        self.warm_seconds = median(self._sample(self._find, 0, at, row) for at, row in enumerate(self.rows))
        self.note_keys(self.rows, 1, seconds / 2)
        self._sample(self._check, 3, 0, self.rows[0])

    def note_keys(self, rows: Sequence[Index], seed: int, seconds: float) -> int:
        """With as little work as can be. It gives the number of rows that it has reached."""
        deadline = time.perf_counter() + seconds
        for at, row in enumerate(rows):
            if at >= LEAST_ROWS and time.perf_counter() > deadline:
                return at
            with suppress(_LastKey):
                self._sample(self._only_key, seed, at, row)
        return len(rows)

    def _sample(self, kept: Callable[..., object], seed: int, at: int, row: Index) -> float:
        self._kept = kept
        self._place = (seed, at)
        self._calls.append(0)
        if at < len(self.rows):
            for generator in self._generators.values():
                set_seed(generator, seed * 2**20 + at)
        began = time.perf_counter()
        gate.own().call(self._twin.__getitems__, [row])
        return time.perf_counter() - began

    def _note_key(self, number: int, reads: Callable[[], list[Any]]) -> None:
        seed, at = self._place
        self._calls[-1] += 1
        with suppress(Exception):  # then it is never found, which shows too
            read = [getattr(each, "_origin", each) for each in reads()]
            self.seen[number].keys[seed][at].append(_mark(read, _plain))

    def _fill(self, number: int, work: Callable[[], object], reads: Callable[[], list[Any]]) -> object:
        seen = self.seen[number]

        def timed() -> object:
            began = time.perf_counter()
            value = work()
            with suppress(TypeError):
                _flat(value, [])  # which loads a picture that was only opened
            seen.work_seconds.append(time.perf_counter() - began)
            return value

        self._note_key(number, reads)
        before = self._stored_bytes()
        value = self._store.kept(number, timed, reads)
        if added := self._stored_bytes() - before:
            seen.sizes.append(added + SLOT_BYTES)
        return value

    def _find(self, number: int, work: Callable[[], object], reads: Callable[[], list[Any]]) -> object:
        seen = self.seen[number]
        before = seen.not_found

        def missed() -> object:
            seen.not_found += 1
            return work()

        began = time.perf_counter()
        value = self._store.kept(number, missed, reads)
        if seen.not_found == before:
            seen.found_seconds.append(time.perf_counter() - began)
        return value

    def _check(self, number: int, work: Callable[[], object], reads: Callable[[], list[Any]]) -> object:
        kept = []
        with suppress(Exception):  # as where it has no key
            kept = self._store.find(_mark(self._store.inputs(number, reads), _plain))
        fresh = work()
        self.differs |= bool(kept) and _mark(kept[0]) != _mark(fresh)
        return fresh

    def _only_key(self, number: int, work: Callable[[], object], reads: Callable[[], list[Any]]) -> object:
        self._note_key(number, reads)
        if self._calls[-1] == self._most_calls and len(set(self._calls[: len(self.rows)])) == 1:
            raise _LastKey
        return self._store.kept(number, work, reads)

    def _stored_bytes(self) -> int:
        return (self._store.folder / "values").stat().st_size

    @property
    def idle(self) -> set[int]:
        """The runs that save nothing, or whose results do not come again."""
        files = {site.number for site in self.rewrite.sites if site.has_drawn_file}
        return {
            number for number, seen in self.seen.items() if not seen.pays or (seen.is_drawn and number not in files)
        }

    @property
    def row_bytes(self) -> float:
        paying = [seen for number, seen in self.seen.items() if number not in self.idle]
        return sum(mean(seen.sizes) * sum(map(len, seen.keys[0].values())) for seen in paying) / len(self.rows)
