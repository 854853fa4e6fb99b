"""Whether the ranks of a job share the rows, and end their epochs together."""

import math
from collections.abc import Iterator

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.optional import is_instance
from dsexplore.base.units import counted, listed
from dsexplore.base.usercode import name_of
from dsexplore.loader._internals import can_repeat_shares, rank_share
from dsexplore.loader.faults.cuts import looks_cut
from dsexplore.loader.faults.order import SHARED, Order
from dsexplore.loader.faults.traces import Epoch, Share
from dsexplore.loader.structure import orderers
from dsexplore.report.findings import Finding

PLAIN_SAMPLERS = ("SequentialSampler", "RandomSampler", "BatchSampler")
EVENED = "A worker with fewer rows then reads some again, and one with more leaves the rest out."
UNLESS = "Lightning, Accelerate and the Trainer see to that themselves."
# The copy of each rank gets the one dataset that was given, and cannot tell how the job comes by it.
MAY_BE_CUT = "That holds unless your script gives each rank a dataset of its own, which a check cannot see."


class Ranks:
    """Each method adds to the `covered` or `uncovered` of the order."""

    def __init__(self, loader: Loader, order: Order) -> None:
        self._order = order
        self._count = order.world_size
        self._loader = loader
        self._samplers = orderers(loader)
        self._is_unsplit = False
        self.has_one_order = False  # whether two ranks with seeds of their own yield the same items in turn
        self.counts: list[int] = []  # of the batches of each rank, where they are known
        parts = order.parts
        self._is_of_datasets = any(is_instance(part, "datasets", "IterableDataset") for part in parts)
        self._is_of_webdataset = any(is_instance(part, "webdataset", "DataPipeline") for part in parts)

    def obstacle(self) -> str | None:
        """Why a copy cannot play the job's ranks, if it cannot."""
        if type(self._loader).__module__.startswith("accelerate."):
            return "Accelerate splits a loader as it prepares it"
        if self._order.torch_loader is None and not self._order.is_stream:
            return "it holds no DataLoader"
        for sampler in self._samplers:
            if (replicas := getattr(sampler, "num_replicas", self._count)) != self._count:
                return f"its sampler was made for {counted(replicas, 'rank')}"
        if any(hasattr(sampler, "num_replicas") for sampler in self._samplers):
            return None
        for part in self._order.parts:
            if looks_cut(part, self._count):
                return f"its {type(part).__name__} looks made for one of them"
        return None

    def reads_all_rows(self) -> bool:
        """Whether only torch's plain samplers set the order, and take each row. That needs no run."""
        kinds = [type(sampler) for sampler in self._samplers]
        if not all(kind.__module__.startswith("torch.") and kind.__name__ in PLAIN_SAMPLERS for kind in kinds):
            return False
        inner = self._order.torch_loader
        takers = [sampler for sampler in self._samplers if not hasattr(sampler, "batch_size")]
        is_drawn = any(getattr(sampler, "replacement", False) for sampler in takers)
        return not is_drawn and all(len(sampler) == len(inner.dataset) for sampler in takers)

    def unsplit_rows(self) -> Finding:
        """For a dataset with an index, of which each rank takes every row."""
        self._order.covered.append(f"the rows of {self._count} ranks")
        rows = counted(len(self._order.torch_loader.dataset), "row")
        message = f"Nothing in the loader splits the rows, so each of the {self._count} ranks reads all {rows}."
        dataset = name_of(self._order.torch_loader.dataset, "dataset")
        fix = (
            f"Pass sampler=torch.utils.data.DistributedSampler({dataset}) in place of shuffle= or your sampler, "
            f"and call its set_epoch in each epoch. {UNLESS}"
        )
        return Finding.of(codes.NO_RANK_SPLIT, f"{message} {MAY_BE_CUT}", fix)

    def sampled(self, shares: list[Share]) -> Iterator[Finding]:
        """From what the sampler gave as each rank."""
        if len(shares) < self._count:
            self._order.uncovered.append("the ranks, as their samplers did not come to an end")
            return
        inner = self._order.torch_loader
        dropped = (inner.batch_size or 1) - 1 if inner.drop_last else 0
        rows = len(inner.dataset) if hasattr(inner.dataset, "__len__") else math.inf
        is_split = any(share.rows < rows - dropped for share in shares)
        # It has stored the rank of this process, and would store another in the job.
        has_own_rank = any(hasattr(each, "rank") and not hasattr(each, "num_replicas") for each in self._samplers)
        if has_own_rank:
            self._order.uncovered.append("the ranks, as its sampler was made for one of them")
        elif is_split:
            self._order.covered.append(f"what the sampler gives each of {self._count} ranks")
            yield from self._unequal([share.batches for share in shares])
        else:
            yield self.unsplit_rows()

    def streamed(self, first: Epoch, second: Epoch) -> Iterator[Finding]:
        """From the items that a stream yielded as two ranks, each with seeds of its own."""
        items = [[mark for bundle in epoch.bundles for mark in bundle.fingerprints] for epoch in (first, second)]
        one, other = map(set, items)
        self.has_one_order = all(mine == theirs for mine, theirs in zip(*items, strict=False))
        # Equal values prove nothing in a stream that repeats itself.
        is_varied = len(one) > max(1, len(items[0]) / 2)
        if is_varied and other and len(one & other) > SHARED * min(len(one), len(other)):
            yield self._unsplit_stream(f"Nothing splits the stream, so {self._count} ranks read the same rows.")

    def _unsplit_stream(self, message: str) -> Finding:
        self._is_unsplit = True
        edit = "In __iter__, keep a share by torch.distributed.get_rank() and get_world_size()."
        if self._is_of_datasets:
            edit = "Use datasets.distributed.split_dataset_by_node(stream, rank, world_size)."
        elif self._is_of_webdataset:
            edit = "Pass nodesplitter=wds.split_by_node to WebDataset, or put that stage after a pipeline's shards."
        return Finding.of(codes.NO_RANK_SPLIT, f"{message} {MAY_BE_CUT}", f"{edit} {UNLESS}")

    def epochs(self, epochs: list[Epoch]) -> Iterator[Finding]:
        """From an epoch of a stream on each rank."""
        if len(epochs) < self._count or not all(epoch.whole for epoch in epochs):
            self._order.uncovered.append("the ranks' batch counts, as an epoch did not end")
            return
        self._order.covered.append(f"an epoch on each of {self._count} ranks")
        yield from self._unequal([epoch.count for epoch in epochs])
        batches = epochs[0].fingerprints
        if not self._is_unsplit and batches == epochs[1].fingerprints and len(set(batches)) > 1:
            yield self._unsplit_stream("Ranks that start from the same seed yield the same batches.")

    def _unequal(self, counts: list[int]) -> Iterator[Finding]:
        self.counts = counts
        if len(set(counts)) > 1:
            message = f"The ranks get {listed((f'{count:,}' for count in counts), 16)} batches, so the job would hang."
            yield Finding.of(codes.UNEQUAL_RANKS, message, self._evening(counts))

    def _evening(self, counts: list[int]) -> str:
        """The edit after which each rank has as many batches."""
        order = self._order
        if not min(counts):
            return "Split the data so that each rank gets some."
        workers = max(1, order.workers)
        batch_size = getattr(order.torch_loader, "batch_size", None) or 1
        dataset = getattr(order.torch_loader, "dataset", self._loader)
        if rank_share(dataset) and can_repeat_shares():
            # After a split, `take` counts in each worker, and before the examples are dealt out to the ranks.
            rows = math.ceil(max(counts) / min(workers, order.rank_shards or 1)) * batch_size
            rows *= self._count if order.deals_examples else 1
            name = name_of(dataset, "stream")
            edit = f"{name} = {name}.repeat(None).take({rows})"
            return f"After split_dataset_by_node, write `{edit}`. {EVENED}"
        if is_instance(dataset, "webdataset", "DataPipeline"):
            name = name_of(dataset, "dataset")
            edit = f"{name} = {name}.with_epoch({math.ceil(max(counts) / workers) * batch_size})"
            return f"Write `{edit}`, which counts in each worker. {EVENED}"
        name = name_of(self._loader, "loader")
        return f"End each rank's epoch with the shortest: `itertools.islice({name}, {min(counts)})`."
