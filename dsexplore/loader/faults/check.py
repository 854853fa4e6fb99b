"""`dx.check_loader`: runs a copy of a loader in child processes, and says why it dies, hangs or gives wrong data."""

import dataclasses
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from dsexplore.base import codes
from dsexplore.base.aliases import Loader
from dsexplore.base.errors import NotCheckedError, OptionError
from dsexplore.base.optional import require
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, listed, require_positive
from dsexplore.base.usercode import name_of
from dsexplore.loader.copying import copy_runner
from dsexplore.loader.faults import hazards
from dsexplore.loader.faults._internals import require_names
from dsexplore.loader.faults.failures import Ending
from dsexplore.loader.faults.order import Order
from dsexplore.loader.faults.ranks import Ranks
from dsexplore.loader.faults.several import Checked, check_each
from dsexplore.loader.faults.traces import Epoch, Run, Traces
from dsexplore.loader.frameworks import Loaders
from dsexplore.loader.growth import LEAST_BATCHES, Trend, leak_finding
from dsexplore.loader.structure import parts, restart_batches
from dsexplore.measure.allowance import available_bytes, budget_bytes
from dsexplore.measure.runner import Outcome, Runner
from dsexplore.report.checks import Report, by_severity
from dsexplore.report.findings import Finding
from dsexplore.report.results import Step, remember

RUNS = "dsexplore.loader.faults.runs"
DEFAULT_SECONDS = 30
# A healthy loader is read for this share of `seconds`, or for all but the reserve. The rest tells a hang from a delay.
READING_SHARE = 0.28
RESERVE_SECONDS = 22
GLANCE_SHARE = 0.03  # for a second epoch, and for each look at what the workers yield
REPLAY_SHARE = 0.3  # kept back to find the sample at fault, where a dataset reads a batch in one call
STACK_SECONDS = 0.6  # for a stuck run to write its stacks before it is killed
# torch raises a plain RuntimeError for all of these. The last is a bus error.
SHARED_MEMORY_ERRORS = r"shared memory|No space left|worker \(pid"


class _Check:
    runner: Runner

    def __init__(self, loader: Loader, world_size: int, seconds: float) -> None:
        self.loader = loader
        self.name = name_of(loader, "loader")
        self.seconds = seconds
        self.order = Order(loader, world_size)
        self.split = Ranks(loader, self.order)
        self.ranks = world_size if self.order.is_stream and not self.split.obstacle() else 1  # that each run an epoch
        self.findings: list[Finding] = []
        self.covered = self.order.covered
        self.uncovered = self.order.uncovered
        self.deadline = 0.0

    def _run(self, function: Callable[..., object], seconds: float, **arguments: object) -> Outcome:
        budget = budget_bytes(None)
        outcome = self.runner.run(function, code="", seconds=max(0, seconds), budget_bytes=budget, **arguments)
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        return outcome

    def _watched(self, function: Callable[..., object], share: float, **arguments: object) -> Ending:
        """A run with this share of the time that is left."""
        seconds = share * (self.deadline - time.monotonic())
        traces = Traces(Path(tempfile.mkdtemp(dir=self.runner.scratch)))
        deadline = time.monotonic() + max(seconds - STACK_SECONDS, seconds / 2)
        outcome = self._run(function, seconds, traces=traces, deadline=deadline, **arguments)
        return Ending(outcome, traces, deadline, seconds, self.order.workers, self.order.is_stream, self.name)

    def _failed(self, ending: Ending) -> bool:
        from dsexplore.loader.faults import runs

        if (failure := ending.failure(self.order.world_size)) is None:
            return False
        finding = failure.finding
        if failure.suspects:
            narrow = self._watched(runs.singly, 1, indices=failure.suspects).failure(1)
            if narrow and narrow.finding.code == finding.code and (row := narrow.finding.row) is not None:
                message = f"{finding.message} Read one at a time, it is sample {row} that does this."
                finding = dataclasses.replace(finding, message=message, fix=narrow.finding.fix, row=row)
        self.findings.append(finding)
        return True

    def _memory(self, run: Run) -> Iterator[Finding]:
        yield from run.copying
        first = run.epochs[0]
        growth, needed = run.trend or Trend()
        if growth:
            yield leak_finding(growth, first.count, available_bytes(), 0, restart_batches(self.loader))
        elif needed and not first.whole:
            self.uncovered.append(f"leaks, as memory was still rising: it takes {needed:,} batches to tell")
        elif needed and first.count >= LEAST_BATCHES:
            self.uncovered.append(f"leaks, as memory rose to the end of the epoch: it takes {needed:,} batches to tell")

    def _two_epochs(self) -> Ending:
        """Of the first rank."""
        from dsexplore.loader.faults import runs

        glance = GLANCE_SHARE * self.seconds
        if self.ranks == 1:
            reading = max(READING_SHARE * self.seconds, self.seconds - RESERVE_SECONDS - 3 * glance)
        else:
            reading = 0.6 * self.seconds / self.ranks
        share = 1.0
        if not self.order.is_stream and hasattr(list(parts(self.loader))[-1], "__getitems__"):
            share -= min(REPLAY_SHARE, REPLAY_SHARE * RESERVE_SECONDS / self.seconds)
        budgets = [reading, min(glance, RESERVE_SECONDS)]
        return self._watched(runs.epochs, share, budgets=budgets, rank=0, world_size=self.ranks)

    def _got_through(self, ending: Ending) -> bool:
        """Adds what the first run shows, whether or not it has an epoch to look at."""
        run = ending.run
        traces = ending.traces
        shortage = list(hazards.shared_memory_findings(self.loader, traces, run.length))
        self.findings += hazards.handle_findings(self.loader, run.moved_files, set(traces.hdf5_files.received()))
        self.findings += shortage
        self.findings += hazards.randomness_findings(self.loader, traces, self.name)
        ran_out = shortage and any(re.search(SHARED_MEMORY_ERRORS, epoch.error) for epoch in run.epochs)
        if ran_out or self._failed(ending):
            if not traces.doings():
                self.findings += hazards.unmeasured_handle_findings(self.loader)
            self.uncovered.append("the rest of the epoch, until that is mended")
            return False
        if self.order.workers:
            self.covered += ["inherited files", "shared memory"]
        if traces.draws.received():
            self.covered.append("random generators")
        if not run.epochs:
            self.uncovered.append("the order and the end of the epoch, as the time ran out")
        return bool(run.epochs)

    def _look_at_epochs(self, run: Run) -> None:
        first = run.epochs[0]
        self.covered.insert(0, f"{'a whole epoch of' if first.whole else 'the first'} {counted(first.count, 'batch')}")
        if not first.whole:
            self.uncovered.append("the end of the epoch, which a larger seconds= would reach")
        self.findings += self._memory(run)
        self.findings += self.order.shuffle(first)
        if len(run.epochs) == 2:
            self.findings += self.order.order(*run.epochs)
        if first.whole and not first.count and self.ranks == 1:
            self.findings.append(Finding.of(codes.NO_BATCHES, "The loader yielded no batch.", "Check its source."))

    def _look_at_workers(self) -> None:
        from dsexplore.loader.faults import runs

        left = (self.deadline - time.monotonic()) / self.ranks
        found = self._run(runs.by_worker, left, budget_seconds=min(GLANCE_SHARE * self.seconds, left / 4)).value
        if found and not found[0].error:
            self.findings += self.order.duplicates(*found)
        else:
            self.uncovered.append("what each worker yields")

    def _other_ranks(self, advance: Callable[[], object]) -> Iterator[Epoch]:
        """An epoch of each in turn, until one fails or the time is over."""
        from dsexplore.loader.faults import runs

        for rank in range(1, self.ranks):
            advance()
            share = 1 / (self.ranks - rank)
            budgets = [0.8 * share * (self.deadline - time.monotonic())]
            ending = self._watched(runs.epochs, share, budgets=budgets, rank=rank, world_size=self.ranks)
            if ending.outcome.status == "timed out" or self._failed(ending):
                return
            yield from ending.run.epochs

    def _run_copies(self, advance: Callable[[], object]) -> None:
        self.deadline = time.monotonic() + self.seconds
        ending = self._two_epochs()
        got_through = self._got_through(ending)
        advance()
        if not got_through:
            return
        self._look_at_epochs(ending.run)
        if self.order.is_stream and self.order.workers > 1:
            self._look_at_workers()
        self._look_at_ranks(ending.run.epochs[0], advance)

    def _look_at_ranks(self, first: Epoch, advance: Callable[[], object]) -> None:
        from dsexplore.loader.faults import runs

        world_size = self.order.world_size
        if world_size == 1:
            self.uncovered.append("the ranks of a job on several GPUs, which takes world_size=")
        elif obstacle := self.split.obstacle():
            self.uncovered.append(f"the ranks, as {obstacle}")
        elif self.order.is_stream:
            self._look_at_split()
            others = list(self._other_ranks(advance)) if first.whole else []
            self.findings += self.split.epochs([first, *others])
        elif self.split.reads_all_rows():
            self.findings.append(self.split.unsplit_rows())
        else:
            seconds = min(self.deadline - time.monotonic(), READING_SHARE * self.seconds)  # a sampler may be endless
            outcome = self._run(runs.shares, seconds, world_size=world_size)
            self.findings += self.split.sampled(outcome.value or [])

    def _look_at_split(self) -> None:
        """Of a stream, by the items of two ranks."""
        from dsexplore.loader.faults import runs

        if self.order.resamples:  # each rank draws from all shards, on purpose
            return
        left = (self.deadline - time.monotonic()) / (self.ranks + 2)
        options = {"world_size": self.ranks, "budget_seconds": min(GLANCE_SHARE * self.seconds, left / 4)}
        epochs = [self._run(runs.as_rank, left, rank=rank, **options).value for rank in (0, 1)]
        if all(epoch and not epoch.error for epoch in epochs):
            self.covered.append(f"the {'' if all(epoch.whole for epoch in epochs) else 'first '}items of two ranks")
            self.findings += self.split.streamed(*epochs)
        else:
            self.uncovered.append("whether the ranks read the same rows")

    def run(self, advance: Callable[[], object]) -> None:
        """`advance` is called after each rank."""
        try:
            self.findings += [*self.order.shards(), *hazards.spawn_findings(self.loader)]
            if self.order.workers:
                self.covered.append("pickling for spawned workers")
            if any(finding.severity == "error" for finding in self.findings):  # a run would only die of it
                self.uncovered.append("anything else, until that is mended")
                return
            require_names()
            with copy_runner(self.loader, [RUNS]) as self.runner:
                self._run_copies(advance)
        except (OptionError, NotCheckedError) as error:
            self.findings += hazards.unmeasured_handle_findings(self.loader)
            self.findings.append(Finding.of(codes.NOT_CHECKED, str(error), "Then check it again."))
            self.uncovered.append("anything that needs a run")

    def _options(self) -> str:
        """Those that this check was given, for the next."""
        given = f", world_size={self.order.world_size}" if self.order.world_size > 1 else ""
        return given + (f", seconds={self.seconds:g}" if self.seconds != DEFAULT_SECONDS else "")

    def _step(self, caption: str, code: str) -> Step:
        has_name = bool(name_of(self.loader, ""))
        return Step(f"{caption}:" if has_name else f"{caption}, with it in a variable `{self.name}`:", code)

    def report(self) -> Report:
        findings = by_severity(self.findings)
        faults = [finding.code for finding in findings if finding.severity != "info"]
        step = self._step("After the edit, check it again", f"dx.check({self.name}{self._options()})")
        if faults == [codes.NOT_CHECKED]:
            summary = "The loader could not be checked."
        elif faults:
            summary = f"The loader has {counted(len(faults), 'fault')}: {listed(faults)}."
        else:
            summary = "No fault showed in the loader."
            step = self._step("Next, see where its time goes", f"dx.profile_loader({self.name}).hotspots")
        coverage = f"Checked: {listed(self.covered, 12) or 'that it starts'}."
        if self.uncovered:
            coverage += f" Not checked: {'; '.join(self.uncovered)}."
        return Report(summary, findings, coverage, steps=(step,))


def check_loader(
    loader: Loader, *, world_size: int = 1, seconds: float = DEFAULT_SECONDS, batch_size: int | None = None
) -> Report:
    """Run a copy of a loader in child processes, and say why it dies, hangs or gives wrong data.

    It returns within `seconds` plus start-up. With `world_size`, each rank's epoch is run in turn. Of what holds
    several loaders, as a data module does, it checks each. `batch_size` is for a bare dataset.

    >>> dx.check_loader(loader, world_size=8).findings
    """
    require("torch", "torch")
    require_positive(world_size, "world_size")
    require_positive(seconds, "seconds")
    loaders = Loaders(loader, batch_size)
    return remember(check_each(loaders, lambda each, share: _checked(each, world_size, share), seconds))


def _checked(loader: Loader, world_size: int, seconds: float) -> Checked:
    if isinstance(loader, str | bytes) or not hasattr(loader, "__iter__"):
        raise OptionError(
            f"A {type(loader).__name__} is not a loader. Give a DataLoader, a WebLoader or a pipeline, "
            "or a dataset with batch_size=."
        )
    check = _Check(loader, world_size, seconds)
    with progress("Checking", check.ranks, "run") as bar:
        try:
            check.run(bar.update)
        except KeyboardInterrupt:
            check.findings.append(Finding.of(codes.NOT_CHECKED, "The check was interrupted.", "Run it again."))
            return Checked(check.report(), was_interrupted=True)
    return Checked(check.report(), was_interrupted=False)
