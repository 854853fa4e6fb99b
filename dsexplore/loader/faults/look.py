"""One look at a loader, as it is or with some fixes: its runs, and what they show."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.units import counted
from dsexplore.loader.faults import fixes, hazards, steadiness, suspects
from dsexplore.loader.faults.blaming import Blamed, Wording
from dsexplore.loader.faults.copies import TRIAL_SHARE, Copies
from dsexplore.loader.faults.failures import Ending, Failure
from dsexplore.loader.faults.fixes import Fix
from dsexplore.loader.faults.order import Order
from dsexplore.loader.faults.ranks import Ranks
from dsexplore.loader.faults.traces import Epoch, Readings, Run
from dsexplore.loader.growth import LEAST_BATCHES, Trend, leak_finding
from dsexplore.loader.structure import restart_batches
from dsexplore.measure.allowance import available_bytes
from dsexplore.report.findings import Finding

# A healthy loader is read for this share of `seconds`, or for all but the reserve. The rest tells a hang from a delay.
READING_SHARE = 0.28
RESERVE_SECONDS = 22
GLANCE_SHARE = 0.03  # for a second epoch, and for each look at what the workers yield
INQUIRY_SHARE = 0.4  # of the reserve, that is kept back to find the cause of a hang
FURTHER = 3  # times as many batches as came before a failure show that it has gone
MOST_BAD_SHARE = 0.25  # of the rows that were read; leaving out more would be another dataset
# torch raises a plain RuntimeError for all of these. The last is a bus error.
SHARED_MEMORY_ERRORS = r"shared memory|No space left|worker \(pid"
EPOCH_CODES = {codes.SAMPLE_ERROR, codes.COLLATE_ERROR, codes.NON_FINITE, codes.SHARED_HANDLE}


class Look:
    """`wanted` has the fixes that its findings call for."""

    def __init__(self, copies: Copies, tried: Sequence[Fix] = ()) -> None:
        self._copies = copies
        self._tried = tried
        self._code = fixes.code_of(copies.loader, tried)
        self._loader = fixes.applied(copies.loader, self._code, copies.world_size) if tried else copies.loader
        self._order = Order(self._loader, copies.world_size)
        self._split = Ranks(self._loader, self._order)
        self._wording = Wording(self._order.is_stream, self._order.workers, copies.name)
        self._run = Run()
        self._settled = set[Code]()  # that would have been found
        self._has_stepped_through = False
        self.ranks = copies.world_size if self._order.is_stream and not self._split.obstacle() else 1  # that are run
        self.findings: list[Finding] = []
        self.wanted: list[Fix] = []
        self.failure: Failure | None = None
        self.covered = self._order.covered
        self.uncovered = self._order.uncovered

    @property
    def batches(self) -> int:
        """That came in the first epoch."""
        return self._run.epochs[0].count if self._run.epochs else 0

    @property
    def is_whole(self) -> bool:
        return bool(self._run.epochs) and self._run.epochs[0].whole

    def got_further_than(self, failed: "Look") -> bool:
        """Other settings deal a stream out in another order, so a bad item may only come later."""
        if self.failure or not self.batches or len(self._run.epochs) < len(failed._run.epochs):
            return False
        is_comparable = not (self._order.is_stream and failed.batches)
        return self.is_whole or (is_comparable and self.batches > FURTHER * (failed.batches + 1))

    def is_cured(self, fix: Fix, before: "Look") -> bool:
        """Of a look with that fix."""
        own = [finding for finding in self.findings if finding.code == fix.code]
        if fix.rows:  # a loader that gets further may meet more such rows
            has_run = self.failure.is_explained if self.failure else fix.code in self._settled
            return has_run and all(set(fix.rows).isdisjoint(finding.rows) for finding in own)
        if fix.switch == "drops_last" and not (
            self._has_stepped_through if fix.code == codes.STEP_ERROR else self.is_whole
        ):
            return False
        earlier = sum(finding.code == fix.code for finding in before.findings)
        return fix.code in self._settled and len(own) < max(1, earlier)

    def learn(self, trial: "Look") -> None:
        """What a copy with fixes has met beyond the place where this look ended."""
        known = {finding.code for finding in self.findings}
        rows = {row for finding in self.findings for row in finding.rows}
        for finding in trial.findings:
            if not rows.issuperset(finding.rows) or (self.failure and finding.code not in known):
                self.findings.append(finding)

    def _watched(self, function: Callable[..., object], share: float, **arguments: object) -> Ending:
        return self._copies.watched(function, self._code, share, self._wording, **arguments)

    def _value(self, function: Callable[..., object], seconds: float, **arguments: object) -> Any:
        return self._copies.run(function, self._code, seconds, **arguments).value

    def _failed(self, ending: Ending) -> bool:
        if (failure := ending.failure(self._order.world_size)) is None:
            return False
        if failure.suspects:
            failure = suspects.narrowed(failure, ending.has_batches, self._watched, self.uncovered)
        self.failure = failure
        self._add([Blamed(failure.finding, "rows" if failure.finding.rows else "unknown")], rows_read=None)
        if failure.finding.code == codes.NO_RANK_SPLIT:
            self._want(fixes.splitting(self._loader, has_one_order=False))
        return True

    def _want(self, fix: Fix | None) -> None:
        if fix:
            self.wanted.append(fix)

    def _add(self, found: Iterable[Blamed], rows_read: int | None) -> None:
        for finding, blame in found:
            self.findings.append(finding)
            is_few = rows_read is None or len(finding.rows) <= max(1, MOST_BAD_SHARE * rows_read)
            if blame == "rows" and finding.rows and is_few and not self._order.is_stream:
                self._want(fixes.skipping(finding.code, finding.rows))
            elif blame == "size" and self._order.torch_loader.batch_size:
                self._want(fixes.dropping_last(finding.code))

    def _rows_in(self, run: Run) -> int | None:
        batch_size = getattr(self._order.torch_loader, "batch_size", None)
        return batch_size * run.epochs[0].count if batch_size and run.epochs and run.epochs[0].count else None

    def _memory(self, run: Run) -> Iterator[Finding]:
        yield from run.copying
        first = run.epochs[0]
        growth, needed = run.trend or Trend()
        if growth:
            yield leak_finding(growth, first.count, available_bytes(), 0, restart_batches(self._loader))
        elif needed and not first.whole:
            self.uncovered.append(f"leaks, as memory was still rising: it takes {needed:,} batches to tell")
        elif needed and first.count >= LEAST_BATCHES:
            self.uncovered.append(f"leaks, as memory rose to the end of the epoch: it takes {needed:,} batches to tell")

    @property
    def _glance_seconds(self) -> float:
        return GLANCE_SHARE * self._copies.seconds

    @property
    def _reading_seconds(self) -> float:
        seconds = self._copies.seconds
        if self.ranks > 1:
            reading = 0.6 * seconds / self.ranks
        else:
            reading = max(READING_SHARE * seconds, seconds - RESERVE_SECONDS - 3 * self._glance_seconds)
        if self._tried:
            return min(reading, READING_SHARE * self._copies.left_seconds / self.ranks)
        return reading / 2 if self._copies.has_step else reading

    def read(self) -> bool:
        """Two epochs of the first rank. Whether there is one to look at."""
        from dsexplore.loader.faults import runs

        share = 1 - INQUIRY_SHARE * min(1, RESERVE_SECONDS / self._copies.seconds)
        budgets = [self._reading_seconds, min(self._glance_seconds, RESERVE_SECONDS)]
        ending = self._watched(
            runs.epochs, TRIAL_SHARE if self._tried else share, budgets=budgets, rank=0, world_size=self.ranks
        )
        run = self._run = ending.run
        shortage = list(hazards.shared_memory_findings(self._loader, ending.traces, run.length))
        self._look_at_hazards(ending)
        self.findings += [*shortage, *run.running_out]
        self._add(ending.passed(), self._rows_in(run))
        ran_out = shortage and any(re.search(SHARED_MEMORY_ERRORS, epoch.error) for epoch in run.epochs)
        if ran_out or self._failed(ending):
            if not ending.traces.doings():
                self.findings += hazards.unmeasured_handle_findings(self._loader)
            self.uncovered.append("the rest of the epoch, until that is mended")
            return False
        if self._order.workers:
            self.covered += ["inherited files", "shared memory"]
        if ending.traces.draws.received():
            self.covered.append("random generators")
        if not run.epochs:
            self.uncovered.append("the order and the end of the epoch, as the time ran out")
            return False
        self._settled |= EPOCH_CODES
        return True

    def _look_at_hazards(self, ending: Ending) -> None:
        traces = ending.traces
        moved = ending.run.moved_files
        hdf5 = set(traces.hdf5_files.received())
        self.findings += hazards.handle_findings(self._loader, moved, hdf5)
        if moved - hdf5 and sys.platform == "linux":
            self._want(fixes.REOPENING)
        repeats = list(hazards.randomness_findings(self._loader, traces, self._copies.name))
        self.findings += repeats
        if repeats and self._order.workers:
            self._want(fixes.RESEEDING)
        # The workers of a stream may share one shuffle on purpose, which only a count of its items would show.
        could_repeat = len({(draws.worker, draws.began) for draws in traces.draws.received()}) > 1
        if could_repeat and not (self._order.is_stream and self._order.workers > 1):
            self._settled.add(codes.REPEATED_RANDOMNESS)

    def _look_at_epochs(self, run: Run) -> None:
        first = run.epochs[0]
        self.covered.insert(0, f"{'a whole epoch of' if first.whole else 'the first'} {counted(first.count, 'batch')}")
        if self._order.torch_loader is not None:
            self.covered.append("NaN and infinity")
        if not first.whole:
            self.uncovered.append("the end of the epoch, which a larger seconds= would reach")
        self.findings += self._memory(run)
        self.findings += self._order.shuffle(first, run.movement)
        if len(run.epochs) == 2:
            self.findings += self._order.order(*run.epochs)
            self.findings += self._order.lengths(*run.epochs)
        if first.whole and not first.count and self.ranks == 1:
            self.findings.append(Finding.of(codes.NO_BATCHES, "The loader yielded no batch.", "Check its source."))

    def _look_at_workers(self) -> None:
        from dsexplore.loader.faults import replays

        left = self._copies.left_seconds / self.ranks
        found = self._value(replays.by_worker, left, budget_seconds=min(self._glance_seconds, left / 5))
        if not found or found[0].error:
            self.uncovered.append("what each worker yields")
            return
        self.findings += self._order.by_workers(*found)
        if found[0].whole and found[1].whole:
            self._settled.add(codes.REPEATED_RANDOMNESS)

    def _look_at_rows(self) -> None:
        from dsexplore.loader.faults import replays

        def read(rows: list[int]) -> Readings | None:
            seconds = min(self._copies.left_seconds / 3, READING_SHARE * self._copies.seconds)
            return self._value(replays.rows_again, seconds, rows=rows)

        if readings := read([]):
            self.covered.append(f"{counted(len(readings.first), 'row')} read again")
            self.findings += steadiness.findings(readings, read, self._order.workers)
        else:
            self.uncovered.append("whether a row stays the same when it is read again")

    def _look_at_step(self) -> None:
        from dsexplore.loader.faults import stepping

        budget = min(self._reading_seconds, TRIAL_SHARE * self._copies.left_seconds / 2)
        ending = self._watched(stepping.stepped, TRIAL_SHARE, budget_seconds=budget)
        found = list(ending.step_findings())
        self._add(found, self._rows_in(ending.run))
        epoch = next(iter(ending.run.epochs), Epoch())
        self._has_stepped_through = epoch.whole
        if epoch.count:
            self.covered.append(f"the step on {'all' if epoch.whole else 'the first'} {counted(epoch.count, 'batch')}")
            self._settled.add(codes.STEP_ERROR)
        elif not found:
            self.uncovered.append(f"the step ({ending.outcome.reason or 'no batch came'})")

    def _other_ranks(self) -> Iterator[Epoch]:
        """An epoch of each in turn, until one fails or the time is over."""
        from dsexplore.loader.faults import runs

        for rank in range(1, self.ranks):
            share = 1 / (self.ranks - rank)
            budgets = [0.8 * share * self._copies.left_seconds]
            ending = self._watched(runs.epochs, share, budgets=budgets, rank=rank, world_size=self.ranks)
            if ending.outcome.status == "timed out" or self._failed(ending):
                return
            yield from ending.run.epochs

    def _look_at_ranks(self, first: Epoch) -> None:
        from dsexplore.loader.faults import replays

        world_size = self._order.world_size
        split = self._split
        if world_size == 1:
            self.uncovered.append("the ranks of a job on several GPUs, which takes world_size=")
        elif obstacle := split.obstacle():
            self.uncovered.append(f"the ranks, as {obstacle}")
        elif self._order.is_stream:
            self._look_at_split()
            self.findings += split.epochs([first, *(self._other_ranks() if first.whole else [])])
        elif split.reads_all_rows():
            self.findings.append(split.unsplit_rows())
        else:
            seconds = min(self._copies.left_seconds, READING_SHARE * self._copies.seconds)  # a sampler may be endless
            self.findings += split.sampled(self._value(replays.shares, seconds, world_size=world_size) or [])
        if split.counts:
            self._settled |= {codes.NO_RANK_SPLIT, codes.UNEQUAL_RANKS}
        if any(finding.code == codes.NO_RANK_SPLIT for finding in self.findings):
            self._want(fixes.splitting(self._loader, split.has_one_order))
        elif len(set(split.counts)) > 1 and min(split.counts):
            self._want(fixes.evening(self._loader, split.counts))

    def _look_at_split(self) -> None:
        """Of a stream, by the items of two ranks."""
        from dsexplore.loader.faults import replays

        if self._order.resamples:  # each rank draws from all shards, on purpose
            return
        left = self._copies.left_seconds / (self.ranks + 2)
        options = {"world_size": self.ranks, "budget_seconds": min(self._glance_seconds, left / 4)}
        epochs = [self._value(replays.as_rank, left, rank=rank, **options) for rank in (0, 1)]
        if all(epoch and not epoch.error for epoch in epochs):
            self.covered.append(f"the {'' if all(epoch.whole for epoch in epochs) else 'first '}items of two ranks")
            self.findings += self._split.streamed(*epochs)
            self._settled.add(codes.NO_RANK_SPLIT)
        else:
            self.uncovered.append("whether the ranks read the same rows")

    def look_without_a_run(self) -> None:
        self.findings += [*self._order.shards(), *hazards.spawn_findings(self._loader)]
        if self._order.workers:
            self.covered.append("pickling for spawned workers")

    def run(self) -> None:
        if not self.read():
            return
        self._look_at_epochs(self._run)
        if self._order.is_stream and self._order.workers > 1:
            self._look_at_workers()
        if self._copies.has_step and (not self._tried or any(fix.code == codes.STEP_ERROR for fix in self._tried)):
            self._look_at_step()
        if self._order.torch_loader is not None and not self._order.is_stream and not self._tried:
            self._look_at_rows()
        self._look_at_ranks(self._run.epochs[0])
