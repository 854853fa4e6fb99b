"""The record of a loader's run, and what it shows."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import OptionError, safe_cause
from dsexplore.base.units import counted, format_bytes, format_seconds
from dsexplore.loader.profiling.causes import arrow_findings, thread_findings
from dsexplore.loader.profiling.growth import Settling, growth_per_batch, leak_finding
from dsexplore.loader.profiling.hotspots import HANDING_OVER, Breakdown, break_down
from dsexplore.loader.profiling.recording import MEMORY_COLUMNS, Usage
from dsexplore.loader.structure import shard_count, torch_loader
from dsexplore.report.findings import Finding
from dsexplore.report.results import Result, Step, Table

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

DATA_BOUND_SHARE = 0.1  # below this, even a perfect loader would gain less than runs differ by
FULL_CORES = 0.85  # the rest goes to the main process
LEAST_HANDOVER_SECONDS = 0.0003  # of one small tensor; it stands in until the loader's own is measured
TABLE_ROWS = 200
SHOWN_HOTSPOTS = 8


class Subject:
    """The loader that was profiled, as it was set up then, and what has since been measured on a copy of it."""

    def __init__(self, loader: Any = None, gives_tensors: bool = False) -> None:
        self.loader = loader
        self.gives_tensors = gives_tensors
        self.workers: int | None = getattr(torch_loader(loader), "num_workers", None)
        self.shards = shard_count(loader)
        self.breakdown: Breakdown | None = None
        self.is_on_display = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "loader": None}  # a saved profile holds no dataset


@dataclass(frozen=True, repr=False, eq=False)
class LoaderProfile(Result):
    """What `dx.profile_loader` returns. `batches` has a row a batch; `print(profile)` gives the figures as text."""

    kind = "loader-profile"
    derived = ("peak_bytes", "growth_bytes_per_batch", "wait_share", "more_workers_help")
    batches: pd.DataFrame
    available_bytes: int  # what could still be allocated after the last batch
    queued_batches: int = 0  # how many the workers may prepare ahead
    epoch_batches: int | None = None
    has_step: bool = False
    notes: tuple[Finding, ...] = ()  # what was seen as it ran
    usage: Usage | None = None
    _settling: Settling = field(default_factory=Settling)
    _subject: Subject = field(default_factory=Subject)

    @property
    def peak_bytes(self) -> int:
        """The most memory seen after any batch."""
        return int(self.batches["memory_bytes"].max()) if len(self.batches) else 0

    @cached_property
    def _growth(self) -> tuple[float, str] | None:
        near_end = self.epoch_batches is None or self.epoch_batches - len(self.batches) < self.queued_batches
        return growth_per_batch(self.batches, self.queued_batches, near_end, self._settling)

    @property
    def growth_bytes_per_batch(self) -> float:
        """How fast memory grows after warm-up, or 0 where it holds steady."""
        return self._growth[0] if self._growth else 0.0

    @property
    def _steady(self) -> pd.DataFrame:
        """Without the first batch, whose wait is start-up."""
        return self.batches.iloc[1:] if len(self.batches) > 1 else self.batches

    @property
    def wait_share(self) -> float | None:
        """The share of the time after start-up that training waits for data. None without a step."""
        wait = self._steady["wait_seconds"].sum()
        step = self._steady["step_seconds"].sum()
        return float(wait / (wait + step)) if self.has_step and len(self.batches) else None

    @property
    def _is_hidden(self) -> bool:
        """Whether the step hides the loader's time, so that no speed-up would show."""
        return self.wait_share is not None and self.wait_share < DATA_BOUND_SHARE

    @cached_property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        findings = list(self.notes)
        subject = self._subject
        if self._growth:
            sizes = len(self.batches), self.available_bytes, self.queued_batches, self.epoch_batches
            findings.append(leak_finding(self._growth, *sizes))
        if self.wait_share is not None and not self._is_hidden:
            wait, step = (format_seconds(self._steady[name].mean()) for name in ("wait_seconds", "step_seconds"))
            message = (
                f"Training waits for data {self.wait_share:.0%} of the time: "
                f"{wait} a batch, against {step} for the step."
            )
            fix = "See profile.hotspots for the slow function, or run dx.tune(loader, step=step)."
            findings.append(Finding.of(codes.DATA_BOUND, message, fix))
        if self.usage and subject.workers is not None and not self._is_hidden:
            findings += thread_findings(self.usage, subject.workers)
            making = self.usage.making_seconds(subject.workers)
            if not subject.workers:  # one pause, as for a garbage collection, must not hide a cause
                making = min(making, self._steady["wait_seconds"].median())
            findings += arrow_findings(subject.loader, making, subject.gives_tensors)
        return findings

    def _break_down(self) -> Breakdown:
        subject = self._subject
        if subject.breakdown is None:
            if subject.loader is None or not len(self.batches):
                raise OptionError("This profile has no loader with batches to measure. Run dx.profile_loader again.")
            try:
                slowest = self.batches["wait_seconds"].max() * max(1, subject.workers or 0)
                subject.breakdown = break_down(subject.loader, slowest)
            except OptionError as error:
                raise OptionError(
                    f"{error} Profile an object that can start again, such as a DataLoader and not a generator, "
                    "and see dx.check_loader(loader)."
                ) from safe_cause(error)
        return subject.breakdown

    @property
    def hotspots(self) -> pd.DataFrame:
        """A row a function, slowest first. A share includes the libraries that it calls, but not your other functions.

        The first use takes a few seconds, as it runs a copy of the loader in a child process.
        """
        return self._break_down().hotspots

    @property
    def stages(self) -> dict[str, float]:
        """The seconds that one batch spends in each stage. They are measured together with `hotspots`."""
        stages = self._break_down().stages
        return {stage: seconds for stage, seconds in stages.items() if stage != HANDING_OVER or self._subject.workers}

    @property
    def _workers_help(self) -> tuple[bool | None, str]:
        usage = self.usage
        workers = self._subject.workers
        breakdown = self._subject.breakdown
        if usage is None or workers is None:
            return None, ""
        if self._is_hidden:
            return False, "training hardly waits for data"
        if not workers:
            handover = breakdown.stages.get(HANDING_OVER, 0) if breakdown else LEAST_HANDOVER_SECONDS
            if handover >= (breakdown.making_seconds if breakdown else usage.making_seconds(0)):
                return False, "a batch is made sooner than a worker could hand it over"
            if usage.cores == 1 and usage.is_receiving:
                return False, "the only core is busy"
            return True, "the main process makes every batch itself"
        if usage.is_receiving:
            return False, "the main process is busy receiving batches, so send fewer and larger tensors"
        if usage.busy_threads >= FULL_CORES * usage.cores:
            return False, f"these already fill {counted(usage.cores, 'core')}, so a sample has to get cheaper"
        if self._subject.shards is not None and self._subject.shards <= workers:
            return False, f"{counted(self._subject.shards, 'shard')} leave none for another worker"
        return True, f"these use {usage.busy_threads:.1f} of {counted(usage.cores, 'core')}"

    @property
    def more_workers_help(self) -> bool | None:
        """Whether they can help at all; the verdict says why. None for what is no DataLoader, or too short a run."""
        return self._workers_help[0]

    @property
    def verdict(self) -> str:
        if not len(self.batches):
            return "No batch was measured."
        size = self.batches["batch_bytes"].mean()
        wait = self._steady["wait_seconds"].mean()
        trend = f" and grows by {format_bytes(self.growth_bytes_per_batch)} a batch" if self._growth else ""
        helps, why = self._workers_help
        return (
            f"Memory peaks at {format_bytes(self.peak_bytes)}{trend} over {counted(len(self.batches), 'batch')} "
            f"of {format_bytes(size)}, with a mean wait of {format_seconds(wait)}."
        ) + f" More workers {'can' if helps else 'cannot'} help: {why}." * bool(why)

    def plot(self) -> "Plot":
        """Memory by its parts, the time of each batch, and the `stages` of one, where the loader can be copied."""
        from dsexplore.loader.profiling.plot import plot_batches

        if not self._subject.is_on_display:
            with suppress(OptionError):  # `hotspots` says why
                self._break_down()
        return plot_batches(self.batches, self.stages if self._subject.breakdown else None)

    def _html(self, standalone: bool) -> str:
        """Showing a profile starts no process: it has the stages and hotspots once they were asked for."""
        self._subject.is_on_display = True
        try:
            return super()._html(standalone)
        finally:
            self._subject.is_on_display = False

    def _table(self) -> Table:
        if self._subject.breakdown:
            top = self.hotspots.head(SHOWN_HOTSPOTS)
            rows = [[f"{row.share:.0%}", row.function, row.slowest_line] for row in top[top.share >= 0.01].itertuples()]
            return Table("Where the time goes", ["share", "function", "its slowest line"], rows, open=True)
        shown = self.batches.head(TABLE_ROWS)[["batch", "wait_seconds", "step_seconds", "batch_bytes", *MEMORY_COLUMNS]]
        header = ["batch", "wait", "step", "payload", "memory", "main", "workers", "shared", "mapped files"]
        rows = [
            [str(batch), format_seconds(wait), format_seconds(step), *map(format_bytes, sizes)]
            for batch, wait, step, *sizes in shown.itertuples(index=False)
        ]
        return Table(
            "Each batch" if len(shown) == len(self.batches) else f"The first {TABLE_ROWS} batches", header, rows
        )

    def _next_steps(self, name: str) -> list[Step]:
        steps = [Step("Next, try other settings:", f"dx.tune(loader{', step=step' * self.has_step})")]
        if self._subject.workers is not None and not self._subject.breakdown and not self._is_hidden:
            steps.insert(0, Step("To see which function and which stage take the time:", f"{name}.hotspots"))
        return steps
