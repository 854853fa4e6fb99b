"""Holds an exported shard loader against webdataset's own reading of the same shards."""

import dataclasses
from collections.abc import Sequence
from functools import partial

from dsexplore.base.units import counted
from dsexplore.measure.reach import walk
from dsexplore.measure.stand_ins import FILES
from dsexplore.search.comparison import Comparison, Difference, Order, compare
from dsexplore.search.outputs import Batch, Column, Output, Pass
from dsexplore.search.result import Settings
from dsexplore.search.search import Observe
from dsexplore.streaming.runs import EPOCHS, RANKS, Epochs, Part, Reference, by_export, by_webdataset, on_ranks

STATE_FIX = (
    "Each worker has its own copy of transform, decode and collate_fn. To unlock workers, have them keep nothing from "
    "one sample to the next: open a file where it is read, and draw on np.random or torch's own generator."
)
READING_FIX = "Run dx.check on the shards: it names those that webdataset and the export may read in different ways."


class ShardComparer:
    """Keeps webdataset's output, which is the same for every trial."""

    def __init__(self, part: Part, batch_size: int, decode: list[str] | None, ranks: int) -> None:
        self.part = part
        self.batch_size = batch_size
        self.decode = decode
        self.ranks = ranks
        self._own: dict[Reference, Output] = {}

    def compare(self, observe: Observe, settings: Settings, urls: Sequence[str]) -> Comparison:
        """`urls` are those of the part, as the transport of these settings spells them."""
        found = self._alone(observe, settings, urls)
        if found.difference:
            fix = STATE_FIX if settings["num_workers"] else READING_FIX
            return Comparison(found.covered, dataclasses.replace(found.difference, fix=fix))
        covered = found.covered
        if self.ranks > 1:
            if difference := self._on_ranks(observe, settings, urls):
                return Comparison(covered, dataclasses.replace(difference, fix=READING_FIX))
            covered += f"; and as stored on {RANKS} ranks, with as many batches on each"
        return Comparison(f"{covered}; from the start of {len(urls)} of {counted(self.part.shard_count, 'shard')}")

    def _by_webdataset(self, observe: Observe, reference: Reference) -> Output:
        if reference not in self._own:
            self._own[reference] = observe(
                by_webdataset, part=self.part, reference=reference, batch_size=self.batch_size, decode=self.decode
            )
        return self._own[reference]

    def _alone(self, observe: Observe, settings: Settings, urls: Sequence[str]) -> Comparison:
        shuffles = bool(settings["shuffle_buffer"])
        own = self._by_webdataset(observe, Reference(shuffles=shuffles))
        other = observe(by_export, settings, urls=urls, rows=self.part.rows)
        order: Order = "alike" if shuffles else "same"
        size = self._full_size(own, other, settings["num_workers"])
        # Later epochs, so that whatever the functions draw or count has moved on.
        again = partial(self._by_webdataset, observe, Reference(shuffles=shuffles, skipped_epochs=EPOCHS))
        return compare(_in_batches(own, size), other, order, again)

    def _on_ranks(self, observe: Observe, settings: Settings, urls: Sequence[str]) -> Difference | None:
        """Without the user's functions: they run on each rank as they do on one."""
        own = self._by_webdataset(observe, Reference(is_raw=True))
        by_rank: list[Epochs] = observe(on_ranks, settings, urls=urls, rows=self.part.rows)
        passes = []
        for epoch, batches in enumerate(zip(*by_rank, strict=True)):
            counts = [len(each) for each in batches]
            if len(set(counts)) > 1:
                return Difference("rows", f"the ranks get {' and '.join(map(str, counts))} batches")
            passes.append(Pass(_without_padding(batches, own.passes[epoch].rows), epoch=epoch))
        other = Output(passes)
        size = self._full_size(own, other, RANKS * (settings["num_workers"] + 2))
        return compare(_in_batches(own, size), other, "any").difference

    def _full_size(self, own: Output, other: Output, shares: int) -> int:
        """A part that is dealt out in this many shares may be too small to fill any batch."""
        if min(each.rows for each in own.passes) >= max(1, shares) * self.batch_size:
            return self.batch_size
        largest = max((batch.size for each in other.passes for batch in each.batches), default=1)
        return min(self.batch_size, largest)


def _without_padding(by_rank: Sequence[list[Batch]], rows: int) -> list[Batch]:
    """The batches of both ranks. Single rows that do not divide among them end with one that has come before."""
    batches = [batch for each in by_rank for batch in each]
    if sum(batch.size for batch in batches) == rows + 1:
        for last in (each[-1] for each in by_rank):
            if last.size == 1 and batches.count(last) > 1:
                batches.remove(last)
                break
    return batches


def _in_batches(output: Output, size: int) -> Output:
    """From passes that are each one batch."""

    def cut(whole: Batch, start: int) -> Batch:
        columns = {name: Column(each.kinds, each.marks[start : start + size]) for name, each in whole.columns.items()}
        return Batch(min(size, whole.size - start), columns)

    passes = [
        dataclasses.replace(each, batches=[cut(each.batches[0], start) for start in range(0, each.rows, size)])
        for each in output.passes
    ]
    return dataclasses.replace(output, passes=passes)


def open_file_in(functions: dict[str, object]) -> str | None:
    """The name of a file object that they read from. Workers would share its position, and seldom clash in a trial."""
    for name, value in walk(functions):
        if isinstance(value, FILES) and not value.closed and value.readable() and value.seekable():
            return name
    return None
