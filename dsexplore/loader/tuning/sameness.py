"""Whether an exported loader gives the data of the user's own, and what its workers need for that."""

import dataclasses
import functools
from collections import defaultdict

from dsexplore.base.aliases import Loader, TrainingStep
from dsexplore.base.units import listed
from dsexplore.loader.epochs import Timing
from dsexplore.loader.structure import rank_count, sent_to_workers, torch_loader
from dsexplore.loader.tuning.runs import Reading, Seen, read
from dsexplore.measure.randomness import generators
from dsexplore.measure.reach import walk
from dsexplore.search.comparison import CannotCompare, Comparison, Difference, Order, compare
from dsexplore.search.outputs import Output
from dsexplore.search.result import Settings
from dsexplore.search.search import Observe

# Of the search's time, what an epoch of the user's loader may take: if that is the whole of it, and if it is a part.
WHOLE_SHARE = 1 / 24
PART_SHARE = 1 / 80
LEAST_BATCHES = 3  # enough for two workers to differ, and for one of them to go on
LEAST_ROWS = 4  # of a batch that is cut short, which has a multiple of them
MOST_BATCHES = 256  # of an epoch
MOST_ROWS = 8192
MOST_RANKS = 4  # of more, the first three and the last are compared
AGED_BATCHES = 4

FIXES = {
    "draws": (
        "Make the generator in the dataset's __init__, or seed it in a worker_init_fn from get_worker_info().seed, "
        "which differs by worker and epoch. Then tune again."
    ),
    "rows": "In __iter__, have each worker keep its own share, by torch.utils.data.get_worker_info(). Then tune again.",
    "sampler": (
        "A loader with workers calls the sampler's __iter__ twice an epoch. Write that as a generator, with `yield "
        "from`, so that the first call does nothing. Then tune again."
    ),
    "counter": (
        "Each worker would count for itself. Work it out from the index, and from an epoch that your loop passes to "
        "set_epoch. Then tune again."
    ),
    "other": (
        "Have a sample depend on its index, the epoch and random draws alone: not on the worker, and not on a "
        "position, counter or value that earlier samples or steps left behind. Then tune again."
    ),
}


class Sameness:
    """Reads the user's loader once, and holds any number of exports against that."""

    def __init__(
        self,
        loader: Loader,
        step: TrainingStep | None,
        observe: Observe,
        timing: Timing | None,
        seconds: float,
        by_sample: bool,
        repeats: bool,
    ) -> None:
        self._observe = observe
        self._has_workers = bool(torch_loader(loader).num_workers)
        world_size = rank_count(loader)
        ranks = sorted({*range(min(world_size, MOST_RANKS - 1)), world_size - 1})
        batches = _batches_to_read(timing, seconds / len(ranks))
        with_step = not by_sample and _share_objects(step, loader)
        first = Reading(batches, world_size=world_size, by_sample=by_sample, with_step=with_step)
        if repeats:
            first = dataclasses.replace(first, repeats=True, most_rows=_most_rows(timing, seconds / len(ranks)))
        self._readings = [dataclasses.replace(first, rank=rank) for rank in ranks]
        self._workers_failed = False
        try:
            self._own = self._read_own()
        except CannotCompare:
            if not self._has_workers:
                raise
            self._workers_failed = True  # or they broke the budget
            self._own = self._read_own()
        # Later runs read the same indices. A sampler that shuffles when asked for an iterator is asked twice by a
        # loader with workers, and so gives another order from the same seed.
        pairs = zip(self._readings, self._own, strict=True)
        self._readings = [dataclasses.replace(reading, indices=seen.indices) for reading, seen in pairs]

    def _read_own(self, salt: int = 0) -> list[Seen]:
        readings = [
            dataclasses.replace(each, without_workers=self._workers_failed, salt=salt) for each in self._readings
        ]
        return [self._observe(read, reading=reading, is_own=True) for reading in readings]

    @property
    def has_open_files(self) -> bool:
        """Whether forked workers would inherit a file, and with it one position for them all."""
        return any(seen.has_open_files for seen in self._own)

    @property
    def has_lone_generators(self) -> bool:
        """Whether samples draw on a generator that torch does not seed, and that only the main process has had."""
        if self._has_workers and not self._workers_failed:
            return False
        global_names = generators({}).keys()
        return any(name not in global_names for seen in self._own for name in seen.output.draws)

    @functools.cached_property
    def _again(self) -> Output:
        # Where a sample's seed goes by its place, other seeds show which of its columns are random.
        return _joined(self._read_own(salt=1 if self._readings[0].by_sample else 0))

    @functools.cached_property
    def _counter_difference(self) -> Difference | None:
        """A sample may change only after a million others, which no part of an epoch would show."""
        counters = sorted({f"`{name}`" for seen in self._own for name in seen.counters})
        if not counters:
            return None
        young = dataclasses.replace(self._readings[0], batches=AGED_BATCHES, epochs=1, without_workers=True)

        def output(ages: bool) -> Output:
            return self._observe(read, reading=dataclasses.replace(young, ages=ages), is_own=True).output

        try:
            found = compare(output(ages=False), output(ages=True), again=lambda: output(ages=False)).difference
        except CannotCompare:  # it was a position or a size, which has no such values
            return None
        what = f"the samples change with {listed(counters, 3)}, which rises as they are read"
        return Difference("values", what, FIXES["counter"]) if found else None

    def compare(self, settings: Settings, changes_workers: bool) -> Comparison:
        exported = [self._observe(read, settings, reading=reading, is_own=False) for reading in self._readings]
        order: Order = "any" if self._readings[0].by_sample else "same"
        result = compare(_joined(self._own), _joined(exported), order, again=lambda: self._again)
        covered = f"{result.covered}, read without workers" if self._workers_failed else result.covered
        if not result.difference and (reordered := _other_order(self._own, exported)):
            return Comparison(covered, dataclasses.replace(reordered, fix=FIXES["sampler"]))
        if changes_workers and self._counter_difference:
            return Comparison(covered, self._counter_difference)
        if found := result.difference:
            fix = FIXES["rows"] if order == "any" else FIXES.get(found.aspect, FIXES["other"])
            return Comparison(covered, dataclasses.replace(found, fix=fix))
        return Comparison(covered)


def _other_order(own: list[Seen], exported: list[Seen]) -> Difference | None:
    for mine, theirs in zip(own, exported, strict=True):
        if mine.order != theirs.order and (found := compare(mine.order, theirs.order, "alike").difference):
            return dataclasses.replace(found, what=f"the sampler gives other rows, as {found.what}")
    return None


def _share_objects(step: TrainingStep | None, loader: Loader) -> bool:
    in_workers = {id(value) for _, value in walk(sent_to_workers(loader)) if not isinstance(value, type | tuple)}
    return any(id(value) in in_workers for _, value in walk({"step": step}))


def _batches_to_read(timing: Timing | None, seconds: float) -> int:
    if timing is None:
        return LEAST_BATCHES
    per_second = timing.rows_per_second / timing.batch_rows
    most = min(MOST_BATCHES, MOST_ROWS / timing.batch_rows)
    if timing.epoch_batches and timing.epoch_batches <= min(most, per_second * seconds * WHOLE_SHARE):
        return max(LEAST_BATCHES, int(most))
    return max(LEAST_BATCHES, int(min(most, per_second * seconds * PART_SHARE)))


def _most_rows(timing: Timing | None, seconds: float) -> int | None:
    """Of a batch, where a few whole ones would take much of the search's time."""
    if timing is None:
        return None
    rows = timing.rows_per_second * seconds * WHOLE_SHARE / LEAST_BATCHES
    most = max(1, int(rows / LEAST_ROWS)) * LEAST_ROWS
    return most if most < timing.batch_rows else None


def _joined(ranks: list[Seen]) -> Output:
    """Each rank ran in a process of its own with the same seeds, so draws are compared within a rank."""
    draws = defaultdict[str, list[bytes]](list)
    for rank, seen in enumerate(ranks):
        for name, marks in seen.output.draws.items():
            draws[name] += [b"%d%b" % (rank, mark) for mark in marks]
    return Output([each for seen in ranks for each in seen.output.passes], ranks[0].output.length, dict(draws))
