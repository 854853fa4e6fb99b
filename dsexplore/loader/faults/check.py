"""`dx.check_loader`: runs a copy of a loader in child processes, and says why it dies, hangs or gives wrong data."""

import dataclasses
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.optional import require
from dsexplore.base.progress import progress
from dsexplore.base.units import counted, listed, require_positive
from dsexplore.loader.copying import copy_runner
from dsexplore.loader.faults import hazards
from dsexplore.loader.faults.failures import Ending
from dsexplore.loader.faults.order import Order
from dsexplore.loader.faults.traces import Run, Traces
from dsexplore.loader.profiling.growth import leak_finding
from dsexplore.loader.structure import parts, torch_loader
from dsexplore.measure.allowance import available_bytes, budget_bytes
from dsexplore.measure.runner import Outcome, Runner
from dsexplore.report.checks import Report, by_severity
from dsexplore.report.findings import Finding
from dsexplore.report.results import Step, remember

RUNS = "dsexplore.loader.faults.runs"
# A healthy loader is read for this share of `seconds`, or for all but the reserve. The rest tells a hang from a delay.
READING_SHARE = 0.28
RESERVE_SECONDS = 22
GLANCE_SHARE = 0.03  # for a second epoch, and for each look at what the workers yield
REPLAY_SHARE = 0.3  # kept back to find the sample at fault, where a dataset reads a batch in one call
STACK_SECONDS = 0.6  # for a stuck run to write its stacks before it is killed
BUFFER_FILLS = 4  # a shuffle buffer grows until it is full, which has to be within the first quarter of a run
SHARED_MEMORY_ERRORS = r"shared memory|No space left|worker \(pid"  # the last is a bus error


class _Check:
    runner: Runner

    def __init__(self, loader: Any, world_size: int, seconds: float) -> None:
        self.loader = loader
        self.seconds = seconds
        self.order = Order(loader, world_size)
        self.ranks = world_size if self.order.is_stream else 1
        self.findings: list[Finding] = []
        self.covered = self.order.covered
        self.uncovered = self.order.uncovered
        self.deadline = 0.0

    def _run(self, function: Any, seconds: float, **arguments: Any) -> Outcome:
        outcome = self.runner.run(function, seconds=max(0, seconds), budget_bytes=budget_bytes(None), **arguments)
        if outcome.status == "interrupted":
            raise KeyboardInterrupt
        return outcome

    def _watched(self, function: Any, share: float, **arguments: Any) -> Ending:
        """A run with this share of the time that is left."""
        seconds = share * (self.deadline - time.monotonic())
        folder = Path(tempfile.mkdtemp(dir=self.runner.scratch))
        deadline = time.monotonic() + max(seconds - STACK_SECONDS, seconds / 2)
        outcome = self._run(function, seconds, folder=folder, deadline=deadline, **arguments)
        return Ending(outcome, Traces(folder), deadline, seconds, self.order.workers, self.order.is_stream)

    def _failed(self, ending: Ending) -> bool:
        from dsexplore.loader.faults import runs

        if (failure := ending.failure(self.order.world_size)) is None:
            return False
        finding = failure.finding
        if failure.suspects:
            narrow = self._watched(runs.singly, 1, indices=failure.suspects).failure(1)
            if narrow and narrow.finding.code == finding.code:
                row = narrow.finding.row
                fix = narrow.finding.fix
                message = f"{finding.message} Read one at a time, it is sample {row} that does this."
                finding = finding if row is None else dataclasses.replace(finding, message=message, fix=fix, row=row)
        self.findings.append(finding)
        return True

    def _memory(self, run: Run) -> Iterator[Finding]:
        yield from run.copying
        inner = torch_loader(self.loader)
        count = run.epochs[0].count
        stages = [part for part in parts(self.loader) if "shuffle" in f"{getattr(part, 'f', type(part))}".lower()]
        buffered = sum(getattr(part, "bufsize", None) or (getattr(part, "args", None) or [1000])[0] for part in stages)
        if count * (getattr(inner, "batch_size", None) or 1) < BUFFER_FILLS * buffered * max(1, self.order.workers):
            self.uncovered += ["leaks, as the shuffle buffer was still filling"] * bool(run.growth)
        elif run.growth:
            yield leak_finding(run.growth, count, available_bytes(), 0, run.length)

    def _own_epochs(self) -> Run | None:
        """Two epochs of the first rank, unless they fail."""
        from dsexplore.loader.faults import runs

        reading = max(READING_SHARE * self.seconds, self.seconds - RESERVE_SECONDS - 3 * GLANCE_SHARE * self.seconds)
        reading = reading if self.ranks == 1 else 0.6 * self.seconds / self.ranks
        may_replay = not self.order.is_stream and hasattr(list(parts(self.loader))[-1], "__getitems__")
        share = 1 - may_replay * min(REPLAY_SHARE, REPLAY_SHARE * RESERVE_SECONDS / self.seconds)
        budgets = [reading, min(GLANCE_SHARE * self.seconds, RESERVE_SECONDS)]
        ending = self._watched(runs.epochs, share, budgets=budgets, rank=0, world_size=self.ranks)
        run = ending.run
        traces = ending.traces
        self.findings += hazards.handle_findings(self.loader, run.moved_files, set(traces.left("hdf5")))
        self.findings += (short := list(hazards.shared_memory_findings(self.loader, traces, run.length)))
        self.findings += hazards.randomness_findings(traces, self.order.is_stream)
        ran_out = short and any(re.search(SHARED_MEMORY_ERRORS, epoch.error) for epoch in run.epochs)
        if ran_out or self._failed(ending):
            if not traces.doings():
                self.findings += hazards.unmeasured_handle_findings(self.loader)
            self.uncovered.append("the rest of the epoch, until that is mended")
            return None
        self.covered += ["inherited files", "shared memory"] * bool(self.order.workers)
        self.covered += ["random generators"] * bool(traces.left("draws"))
        if not run.epochs:
            self.uncovered.append("the order and the end of the epoch, as the time ran out")
            return None
        return run

    def _healthy(self, run: Run, bar: Any) -> None:
        from dsexplore.loader.faults import runs

        first = run.epochs[0]
        self.covered.insert(0, f"{'a whole epoch of' if first.whole else 'the first'} {counted(first.count, 'batch')}")
        self.uncovered += ["the end of the epoch, which a larger seconds= would reach"] * (not first.whole)
        self.findings += [*self._memory(run), *self.order.shuffle(first)]
        self.findings += self.order.order(*run.epochs) if len(run.epochs) == 2 else []
        if first.whole and not first.count and self.ranks == 1:
            self.findings.append(Finding.of(codes.NO_BATCHES, "The loader yielded no batch.", "Check its source."))
        if self.order.is_stream and self.order.workers > 1:
            left = (self.deadline - time.monotonic()) / self.ranks
            found = self._run(runs.by_worker, left, budget_seconds=min(GLANCE_SHARE * self.seconds, left / 4)).value
            if found and not found[0].error:
                self.findings += self.order.duplicates(*found)
            else:
                self.uncovered.append("what each worker yields")
        epochs = [first]
        for rank in range(1, self.ranks if first.whole else 1):
            bar.update()
            share = 1 / (self.ranks - rank)
            budgets = [0.8 * share * (self.deadline - time.monotonic())]
            ending = self._watched(runs.epochs, share, budgets=budgets, rank=rank, world_size=self.ranks)
            if ending.outcome.status == "timed out" or self._failed(ending):
                break
            epochs += ending.run.epochs
        if self.ranks > 1:
            self.findings += self.order.ranks(epochs)
        elif self.order.world_size > 1:
            self.uncovered.append("the ranks, which a sampler evens out for a dataset with a length")

    def run(self, bar: Any) -> None:
        self.findings += [*self.order.shards(), *hazards.spawn_findings(self.loader)]
        self.covered += ["pickling for spawned workers"] * bool(self.order.workers)
        if any(finding.severity == "error" for finding in self.findings):  # a run would only die of it
            self.uncovered.append("anything else, until that is mended")
            return
        try:
            with copy_runner(self.loader, [RUNS]) as self.runner:
                self.deadline = time.monotonic() + self.seconds
                run = self._own_epochs()
                bar.update()
                if run:
                    self._healthy(run, bar)
        except OptionError as error:
            self.findings += hazards.unmeasured_handle_findings(self.loader)
            self.findings.append(Finding.of(codes.NOT_CHECKED, str(error), "Then check it again."))
            self.uncovered.append("anything that needs a run")


def check_loader(loader: Any, *, world_size: int = 1, seconds: float = 30) -> Report:
    """Run a copy of a loader in child processes, and say why it dies, hangs or gives wrong data.

    It returns within `seconds` plus start-up. With `world_size`, each rank's epoch is run in turn.

    >>> dx.check_loader(loader, world_size=8).findings
    """
    require("torch", "torch")
    if isinstance(loader, str | bytes) or not hasattr(loader, "__iter__"):
        raise OptionError(f"A {type(loader).__name__} is not a loader. Give a DataLoader, a WebLoader or a pipeline.")
    require_positive(world_size, "world_size")
    require_positive(seconds, "seconds")
    check = _Check(loader, world_size, seconds)
    with progress("Checking", check.ranks, "run") as bar:
        try:
            check.run(bar)
        except KeyboardInterrupt:
            check.findings.append(Finding.of(codes.NOT_CHECKED, "The check was interrupted.", "Run it again."))
    findings = by_severity(check.findings)
    faults = [finding.code for finding in findings if finding.severity != "info"]
    summary = f"The loader has {counted(len(faults), 'fault')}: {listed(faults)}."
    summary = summary if faults else "No fault showed in the loader."
    summary = "The loader could not be checked." if faults == [codes.NOT_CHECKED] else summary
    coverage = f"Checked: {listed(check.covered, 12) or 'that it starts'}."
    coverage += f" Not checked: {'; '.join(check.uncovered)}." * bool(check.uncovered)
    step = Step("Next, see where its time goes:", "dx.profile_loader(loader).hotspots")
    step = Step("After the edit, check it again:", "dx.check(loader)") if faults else step
    return remember(Report(summary, findings, coverage, steps=(step,)))
