"""Whether a loader gives each sample once, well shuffled, on every worker."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.optional import is_instance
from dsexplore.base.units import counted
from dsexplore.loader._internals import rank_share
from dsexplore.loader.faults._internals import unsplit_shards
from dsexplore.loader.faults.traces import Epoch, Movement
from dsexplore.loader.structure import is_stream, orderers, parts, shard_count, torch_loader
from dsexplore.report.findings import Finding
from dsexplore.search.mixing import mixing

WEAK_MIXING = 0.7
SHARED = 0.5  # of the distinct items, that two workers or ranks have in common
LEAST_LABELS = 64
SPLIT_BY_WORKER = """In a pipeline, add wds.split_by_worker. In __iter__, keep a share of the rows or files:
    import itertools, torch
    if worker := torch.utils.data.get_worker_info():
        rows = itertools.islice(rows, worker.id, None, worker.num_workers)"""

SHARE_EXACTLY = f"Give each row to exactly one worker, and shuffle only after that. {SPLIT_BY_WORKER}"
PER_WORKER = "with_epoch and take count in each worker. Divide their number by the workers, if it is meant for all."


class Order:
    """Each method adds to `covered` or `uncovered`."""

    def __init__(self, loader: Loader, world_size: int) -> None:
        self.world_size = world_size
        self.parts = list(parts(loader))
        self.torch_loader = torch_loader(loader)
        self.workers: int = getattr(self.torch_loader, "num_workers", 0)
        self.is_stream = is_stream(loader)
        self._loader = loader
        self.resamples = any("Resampled" in type(part).__name__ for part in self.parts)
        self.covered = list[str]()
        self.uncovered = list[str]()

    @property
    def shard_count(self) -> int | None:
        """Of all ranks together."""
        split = next((part for part in self.parts if rank_share(part)), None)
        return shard_count(self._loader) if split is None else unsplit_shards(split)

    @property
    def deals_examples(self) -> bool:
        """Whether each rank of a `datasets` stream reads all shards, and keeps some examples of each."""
        share = next(filter(None, map(rank_share, self.parts)), None)
        if share is None or self.shard_count is None:
            return False
        strategy = getattr(share, "strategy", "auto")
        return strategy != "shards" and (strategy != "auto" or self.shard_count % self.world_size > 0)

    @property
    def rank_shards(self) -> int | None:
        """How many shards the rank with the fewest has."""
        if self.shard_count is None:
            return None
        streams = [part for part in self.parts if is_instance(part, "datasets", "IterableDataset")]
        if streams and (self.deals_examples or not any(map(rank_share, streams))):
            return self.shard_count
        return self.shard_count // self.world_size

    def shards(self) -> Iterator[Finding]:
        count = self.shard_count
        own = self.rank_shards
        if count is None or own is None:
            return
        self.covered.append("the number of shards")
        workers = max(1, self.workers)
        if own >= workers:
            return
        who = counted(workers, "worker")
        if self.world_size > 1:
            who += f" on each of {self.world_size} ranks"
        fewer = f"Set num_workers={own}, or write" if own else "Write"
        problem = f"{counted(count, 'shard')} cannot serve {who}"
        fix = f"{fewer} at least {workers * self.world_size} shards."
        if any(getattr(part, "__name__", "") == "check_empty" for part in self.parts):
            yield Finding.of(codes.TOO_FEW_SHARDS, f"{problem}: webdataset raises for a worker that gets none.", fix)
        else:
            yield Finding.of(codes.TOO_FEW_SHARDS, f"{problem}: some workers get none.", fix, severity="warning")

    def order(self, first: Epoch, second: Epoch) -> Iterator[Finding]:
        sampler = getattr(self.torch_loader, "sampler", None)
        if min(first.count, second.count) < 2 or type(sampler).__name__ == "SequentialSampler":
            return
        self.covered.append("the order of two epochs")
        compared = min(len(first.fingerprints), len(second.fingerprints))
        batches = first.fingerprints[:compared]
        is_varied = len(set(batches)) > max(1, compared / 2)
        if is_varied and batches == second.fingerprints[:compared]:
            message = f"Two epochs gave the same {counted(compared, 'batch')} in the same order."
            fix = (
                "For training, let the seed depend on the epoch; with webdataset, add .shuffle(1000) and no fixed seed."
            )
            yield Finding.of(
                codes.SAME_ORDER, message, fix, severity=None if self._means_to_shuffle(sampler) else "info"
            )

    def lengths(self, first: Epoch, second: Epoch) -> Iterator[Finding]:
        """Batches by length or by chance differ a little in number."""
        is_shorter = second.whole and 2 * second.count < first.count
        if first.count and (is_shorter or (first.whole and second.count > 2 * first.count)):
            counts = [f"{'' if epoch.whole else 'over '}{epoch.count:,}" for epoch in (first, second)]
            message = f"The first epoch has {counts[0]} batches, and the second {counts[1]}."
            fix = "Have each __iter__ of the dataset and the sampler start anew: keep no iterator or position in them."
            yield Finding.of(codes.DEPENDS_ON_SETTING, message, fix, severity="error" if is_shorter else None)

    def _means_to_shuffle(self, sampler: object) -> bool:
        """By the names of its parts, as libraries have no common sign for that."""
        names = " ".join(f"{type(part).__name__} {getattr(part, 'f', '')}" for part in [*self.parts, sampler]).lower()
        return "shuffle" in names or "random" in names or bool(getattr(sampler, "shuffle", False))

    def shuffle(self, epoch: Epoch, movement: Movement | None) -> Iterator[Finding]:
        """By the labels where there are any, as rows that are stored in random order need not move far."""
        labels = [label for batch in epoch.labels for label in batch]
        message = ""
        if len(labels) >= LEAST_LABELS and 2 * len(set(labels)) <= len(labels):
            self.covered.append("the mix of labels in a batch")
            message = _unmixed(labels, epoch)
        elif movement:
            self.covered.append("how far the shuffle moves rows")
            message = _unmoved(movement)
        elif not is_instance(getattr(self.torch_loader, "sampler", None), "torch.utils.data", "RandomSampler"):
            self.uncovered.append(f"the shuffle, as fewer than {LEAST_LABELS} labels or rows could be compared")
        if message:
            yield Finding.of(codes.WEAK_SHUFFLE, message, f"For training: {self._shuffling()}.")

    def _shuffling(self) -> str:
        """A DataLoader refuses shuffle=True beside a sampler."""
        if self.is_stream:
            return "shuffle the shards, use a larger buffer, or write the data in random order"
        samplers = orderers(self._loader)
        for sampler in samplers:
            if getattr(sampler, "shuffle", None) is False:
                return f"pass shuffle=True to the {type(sampler).__name__}"
        if all(type(sampler).__name__ in ("SequentialSampler", "BatchSampler") for sampler in samplers):
            return "pass shuffle=True, in place of any sampler"
        return "have the sampler give its rows in random order"

    def by_workers(self, together: Epoch, alone: Epoch, again: Epoch) -> list[Finding]:
        """What a stream yields in the loader's workers, against two runs with a single one."""
        if duplicates := list(self._duplicates(together, alone)):
            return duplicates
        if self.resamples or not (together.whole and alone.whole and again.whole):
            return []
        many = together.items()
        one = alone.items()
        if (one.total(), len(one)) != (again.items().total(), len(again.items())):
            return []
        # Each worker ends on a short batch or drops a rest, where the stream puts rows together itself.
        slack = 0 if many.keys() <= one.keys() else self.workers
        if abs(many.total() - one.total()) > slack:
            message = f"An epoch has {many.total():,} items with {self.workers} workers, and {one.total():,} with one."
        elif len(one) - len(many) > slack:
            message = (
                f"An epoch has {len(many):,} different items with {self.workers} workers, and {len(one):,} with one."
            )
        else:
            return []
        is_per_worker = any(getattr(part, "nsamples", 0) > 0 or rank_share(part) for part in self.parts)
        if is_per_worker:
            return [Finding.of(codes.DEPENDS_ON_SETTING, message, PER_WORKER, severity="info")]
        return [Finding.of(codes.DEPENDS_ON_SETTING, message, SHARE_EXACTLY)]

    def _duplicates(self, together: Epoch, alone: Epoch) -> Iterator[Finding]:
        streams: dict[int, list[bytes]] = defaultdict(list)
        for bundle in together.bundles:
            streams[bundle.worker] += bundle.fingerprints
        self.covered.append("what each worker yields")
        total = sum(map(len, streams.values()))
        single = sum(len(bundle.fingerprints) for bundle in alone.bundles)
        # Equal values prove nothing. The rows have to multiply, or the dataset never asks which worker it is in.
        if together.whole and alone.whole:
            is_unsplit = total >= 1.5 * single
        else:
            is_unsplit = not any(bundle.has_asked for bundle in together.bundles)
        if is_unsplit and not self.resamples and _overlap(streams[0], streams[1]):
            rows = f": {total:,} items in place of {single:,}" if together.whole and alone.whole else ""
            message = f"Each of the {self.workers} workers yields the same data{rows}."
            yield Finding.of(codes.DUPLICATE_SAMPLES, message, SPLIT_BY_WORKER)


def _unmixed(labels: list[Hashable], epoch: Epoch) -> str:
    if len(set(labels)) == 1 and not epoch.whole:
        return f"The first {len(labels):,} samples all have one label."
    size = max(16, round(len(labels) / len(epoch.labels)))
    score = mixing([labels[at : at + size] for at in range(0, len(labels), size)])
    if score >= WEAK_MIXING:
        return ""
    return f"The labels in a batch are only {score:.0%} as mixed as after a full shuffle: the data is sorted."


def _unmoved(movement: Movement) -> str:
    if movement.mixing >= WEAK_MIXING:
        return ""
    return (
        f"Rows stay near their stored neighbours, so a batch is only {movement.mixing:.0%} as mixed as after a full "
        f"shuffle. Two rows that follow each other were about {movement.distance:,} apart in the epoch before, "
        f"among {movement.rows:,}."
    )


def _overlap(one: list[bytes], other: list[bytes]) -> bool:
    return (Counter(one) & Counter(other)).total() > SHARED * min(len(one), len(other))
