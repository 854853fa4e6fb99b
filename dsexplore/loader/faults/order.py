"""Whether a loader gives each sample once, well shuffled, on every worker and rank."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from dsexplore.base import codes
from dsexplore.base.units import counted, listed
from dsexplore.loader.faults.traces import Epoch
from dsexplore.loader.mixing import mixing
from dsexplore.loader.structure import is_stream, parts, shard_count, torch_loader
from dsexplore.report.findings import Finding

WEAK_MIXING = 0.7
SHARED = 0.5  # of the distinct items, that two workers or ranks have in common
LEAST_LABELS = 64


class Order:
    """Each method adds to `covered` or `uncovered`."""

    def __init__(self, loader: Any, world_size: int) -> None:
        self.world_size = world_size
        self.parts = list(parts(loader))
        self.torch_loader = torch_loader(loader)
        self.workers: int = getattr(self.torch_loader, "num_workers", 0)
        self.is_stream = is_stream(loader)
        self.shard_count = shard_count(loader)
        self.resamples = any("Resampled" in type(part).__name__ for part in self.parts)
        self.covered = list[str]()
        self.uncovered = list[str]()

    def shards(self) -> Iterator[Finding]:
        count = self.shard_count
        lists = any(type(part).__name__ == "SimpleShardList" for part in self.parts)
        readers = max(1, self.workers) * self.world_size
        if count is not None:
            self.covered.append("the number of shards")
        if count is not None and count < readers:
            who = counted(max(1, self.workers), "worker") + f" on each of {self.world_size} ranks" * (
                self.world_size > 1
            )
            outcome = "webdataset raises for a worker that gets none" if lists else "some workers get none"
            fewer = f"Set num_workers={count // self.world_size}, or write" if count >= self.world_size else "Write"
            message = f"{counted(count, 'shard')} cannot serve {who}: {outcome}."
            yield Finding(
                codes.TOO_FEW_SHARDS, "error" if lists else "warning", message, f"{fewer} at least {readers} shards."
            )

    def order(self, first: Epoch, second: Epoch) -> Iterator[Finding]:
        sampler = getattr(self.torch_loader, "sampler", None)
        if min(first.count, second.count) < 2 or type(sampler).__name__ == "SequentialSampler":
            return
        self.covered.append("the order of two epochs")
        compared = min(len(first.marks), len(second.marks))
        if first.marks[:compared] == second.marks[:compared] and len(set(first.marks[:compared])) > max(
            1, compared / 2
        ):
            names = " ".join(
                f"{type(part).__name__} {getattr(part, 'f', '')}" for part in [*self.parts, sampler]
            ).lower()
            is_meant = "shuffle" in names or "random" in names or getattr(sampler, "shuffle", False)
            message = f"Two epochs gave the same {counted(compared, 'batch')} in the same order."
            fix = (
                "For training, let the seed depend on the epoch; with webdataset, add .shuffle(1000) and no fixed seed."
            )
            yield Finding(codes.SAME_ORDER, "warning" if is_meant else "info", message, fix)

    def shuffle(self, epoch: Epoch) -> Iterator[Finding]:
        labels = [label for batch in epoch.labels for label in batch]
        if len(labels) < LEAST_LABELS:
            self.uncovered.append(f"the shuffle, which takes {LEAST_LABELS} integer labels")
            return
        self.covered.append("the mix of labels in a batch")
        size = max(16, round(len(labels) / len(epoch.labels)))
        score = mixing([labels[at : at + size] for at in range(0, len(labels), size)])
        if len(set(labels)) == 1 and not epoch.whole:
            message = f"The first {len(labels):,} samples all have the label {labels[0]}."
        elif score < WEAK_MIXING:
            message = (
                f"The labels in a batch are only {score:.0%} as mixed as after a full shuffle: the data is sorted."
            )
        else:
            return
        fix = (
            "Shuffle the shards, use a larger buffer, or write the data in random order."
            if self.is_stream
            else "Pass shuffle=True."
        )
        yield Finding.of(codes.WEAK_SHUFFLE, message, f"For training: {fix[0].lower()}{fix[1:]}")

    def duplicates(self, together: Epoch, alone: Epoch) -> Iterator[Finding]:
        streams: dict[int, list[bytes]] = defaultdict(list)
        for worker, _, marks in together.marks:
            streams[worker] += marks
        self.covered.append("what each worker yields")
        total = sum(map(len, streams.values()))
        single = sum(len(marks) for _, _, marks in alone.marks)
        # Equal values prove nothing. The rows have to multiply, or the dataset never asks which worker it is in.
        if together.whole and alone.whole:
            is_unsplit = total >= 1.5 * single
        else:
            is_unsplit = not any(asked for _, asked, _ in together.marks)
        if is_unsplit and not self.resamples and _overlap(streams[0], streams[1]):
            rows = f": {total:,} items in place of {single:,}" if together.whole and alone.whole else ""
            fix = "In __iter__, keep a share by torch.utils.data.get_worker_info(), or add wds.split_by_worker."
            yield Finding.of(
                codes.DUPLICATE_SAMPLES, f"Each of the {self.workers} workers yields the same data{rows}.", fix
            )

    def ranks(self, epochs: list[Epoch]) -> Iterator[Finding]:
        if len(epochs) < self.world_size or not all(epoch.whole for epoch in epochs):
            self.uncovered.append("the ranks' batch counts, as an epoch did not end")
            return
        self.covered.append(f"an epoch on each of {self.world_size} ranks")
        if len({epoch.count for epoch in epochs}) > 1:
            message = (
                f"The ranks get {listed((f'{epoch.count:,}' for epoch in epochs), 16)} batches, so the job would hang."
            )
            fix = (
                "End all ranks together, as the loader of dx.tune_webdataset "
                "does, or fix the count with .with_epoch(n)."
            )
            yield Finding.of(codes.UNEQUAL_RANKS, message, fix)
        elif epochs[0].marks == epochs[1].marks and len(set(epochs[0].marks)) > 1:
            fix = "Split the data by rank, unless a Trainer or Accelerate does that for you."
            yield Finding(codes.DUPLICATE_SAMPLES, "warning", "Each rank yields the same batches.", fix)


def _overlap(one: list[bytes], other: list[bytes]) -> bool:
    return (Counter(one) & Counter(other)).total() > SHARED * min(len(one), len(other))
