"""The record of a loader's run, and what it shows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.aliases import Loader, TrainingStep
from dsexplore.base.errors import NotCheckedError, OptionError, safe_cause
from dsexplore.base.units import MIB, counted, format_bytes, format_seconds
from dsexplore.base.usercode import name_of
from dsexplore.loader.growth import NO_SETTLING, Settling, Trend, leak_finding, trend_of
from dsexplore.loader.profiling.causes import DATA_BOUND_SHARE, data_bound_finding
from dsexplore.loader.profiling.columns import columns_table
from dsexplore.loader.profiling.cores import Usage
from dsexplore.loader.profiling.decoders import spends_time_on_media
from dsexplore.loader.profiling.hotspots import Breakdown, break_down
from dsexplore.loader.profiling.stacks import HANDING_OVER
from dsexplore.loader.profiling.steps import steps_table
from dsexplore.loader.profiling.waste import waste_not_checked
from dsexplore.loader.recording import MEMORY_COLUMNS
from dsexplore.report.comparing.sheets import Figure, Pace, Sheet, memory_figure
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html
from dsexplore.report.results import Result, Step, Table

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

FULL_CORES = 0.85  # the rest goes to the main process
LEAST_WAITING = 0.25  # of a loop without a step; below it the profile's own work sets the pace, and workers rest
LEAST_HANDOVER_SECONDS = 0.0003  # of one small tensor; it stands in until the loader's own is measured
TABLE_ROWS = 200
KERNEL_BYTES = 128 * MIB  # by which a kernel may differ from another, for what else it has imported and holds


class _Advice(NamedTuple):
    more_workers_help: bool
    reason: str


@dataclass(frozen=True, repr=False, eq=False)
class LoaderProfile(Result):
    """What `dx.profile_loader` returns. `batches` has a row a batch; `print(profile)` gives the figures as text.

    Its fields are all that it needs to be shown, drawn and saved. Only a first `breakdown` needs the loader.
    """

    kind = "loader-profile"
    derived = ("peak_bytes", "growth_bytes_per_batch", "needed_batches", "wait_share", "more_workers_help")
    batches: pd.DataFrame
    available_bytes: int  # what could still be allocated after the last batch
    queued_batches: int = 0  # how many the workers may prepare ahead
    epoch_batches: int | None = None
    has_step: bool = False
    notes: tuple[Finding, ...] = ()  # what was seen as it ran
    usage: Usage | None = None
    settling: Settling = NO_SETTLING
    workers: int | None = None  # None for what is no DataLoader
    shards: int | None = None
    causes: tuple[Finding, ...] = ()  # of a slow loader, as measured right after the run
    breakdown: Breakdown | None = None  # it takes seconds, so it is filled in when it is first asked for
    restart_batches: int | None = None  # after which the workers end, if they do
    settings: Mapping[str, object] = field(default_factory=dict)  # of its DataLoader
    resources: pd.DataFrame = field(default_factory=pd.DataFrame)  # what else can run out, a row for each and its place
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)  # of a Hugging Face dataset, with what each costs
    _loader: Loader | None = None  # the live one, on a copy of which the hotspots are measured
    _step: TrainingStep | None = None

    def __getstate__(self) -> dict[str, object]:
        self._decoding_findings()  # while there is a loader to measure
        return {**vars(self), "_loader": None, "_step": None}  # a saved profile holds no dataset

    @property
    def loader(self) -> Loader | None:
        """The one that was measured. None in a profile that was saved."""
        return self._loader

    @property
    def training_step(self) -> TrainingStep | None:
        """The `step` that ran with it."""
        return self._step

    @property
    def peak_bytes(self) -> int:
        """The most memory seen after any batch."""
        return int(self.batches["memory_bytes"].max()) if len(self.batches) else 0

    @cached_property
    def _trend(self) -> Trend:
        near_end = self.epoch_batches is None or self.epoch_batches - len(self.batches) < self.queued_batches
        return trend_of(self.batches, self.queued_batches, near_end, self.settling)

    @property
    def growth_bytes_per_batch(self) -> float:
        """How fast memory grows after warm-up, or 0 where no leak showed."""
        return self._trend.growth.bytes_per_batch if self._trend.growth else 0.0

    @property
    def needed_batches(self) -> int | None:
        """Where memory rose and the run was too short to tell a leak from warm-up: the `batches=` that would tell."""
        return self._trend.needed_batches

    @property
    def steady_batches(self) -> pd.DataFrame:
        """Without the first batch, whose wait is start-up."""
        return self.batches.iloc[1:] if len(self.batches) > 1 else self.batches

    @property
    def wait_share(self) -> float | None:
        """The share of the time after start-up that training waits for data. None without a step."""
        wait = self.steady_batches["wait_seconds"].sum()
        step = self.steady_batches["step_seconds"].sum()
        return float(wait / (wait + step)) if self.has_step and len(self.batches) else None

    @property
    def is_hidden_by_step(self) -> bool:
        """Whether the step hides the loader's time, so that no speed-up would show."""
        return self.wait_share is not None and self.wait_share < DATA_BOUND_SHARE

    @property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        findings = list(self.notes)
        if growth := self._trend.growth:
            done = len(self.batches)
            findings.append(leak_finding(growth, done, self.available_bytes, self.queued_batches, self.restart_batches))
        if self.wait_share is not None and not self.is_hidden_by_step:
            wait = self.steady_batches["wait_seconds"].mean()
            step = self.steady_batches["step_seconds"].mean()
            fix = "The profile's `steps` name the slow transform or line, and dx.tune tries other settings."
            findings.append(data_bound_finding(wait, step, fix))
        return [*findings, *self.causes, *self._decoding_findings()]

    def _decoding_findings(self) -> tuple[Finding, ...]:
        """A loader that is slow over pictures or sound is broken down unasked, once."""
        if self.breakdown is None and self._unasked_failure:
            return (waste_not_checked(self._unasked_failure),)
        return self.breakdown.findings if self.breakdown else ()

    @cached_property
    def _unasked_failure(self) -> str:
        has_ended_early = any(note.severity == "error" or note.code == codes.INTERRUPTED for note in self.notes)
        if self._loader is None or self.usage is None or self.is_hidden_by_step or has_ended_early:
            return ""
        try:
            if spends_time_on_media(self._loader, self.usage):
                self._break_down()
        except (OptionError, NotCheckedError) as error:
            return str(error)
        return ""

    @property
    def _shows_steps(self) -> bool:
        self._decoding_findings()  # so that every part of a display agrees, whichever is made first
        return self.breakdown is not None

    def _break_down(self) -> Breakdown:
        if self.breakdown is not None:
            return self.breakdown
        if self._loader is None or not len(self.batches):
            raise OptionError("This profile has no loader with batches to measure. Run dx.profile_loader again.")
        slowest_seconds = self.batches["wait_seconds"].max() * max(1, self.workers or 0)
        try:
            breakdown = break_down(self._loader, slowest_seconds)
        except OptionError as error:
            raise OptionError(
                f"{error} Profile an object that can start again, such as a DataLoader and not a generator, "
                "and pass it to dx.check."
            ) from safe_cause(error)
        object.__setattr__(self, "breakdown", breakdown)
        return breakdown

    @property
    def hotspots(self) -> pd.DataFrame:
        """A row a function, slowest first. A share includes the libraries that it calls, but not your other functions.

        The first use takes a few seconds, as it runs a copy of the loader in a child process.
        """
        return self._break_down().hotspots

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each transform and each of your lines, in the order in which they run. Measured with `hotspots`.

        `seconds` are for one sample, and leave out the steps that a line calls.
        """
        return self._break_down().steps

    @property
    def stages(self) -> dict[str, float]:
        """The seconds that one batch spends in each stage. They are measured together with `hotspots`."""
        stages = self._break_down().stages
        return {stage: seconds for stage, seconds in stages.items() if stage != HANDING_OVER or self.workers}

    @property
    def _advice(self) -> _Advice | None:
        usage = self.usage
        if usage is None or self.workers is None:
            return None
        if self.is_hidden_by_step:
            return _Advice(False, "training hardly waits for data")
        if not self.workers:
            return self._advice_without_workers(usage)
        cores = counted(usage.cores, "core")
        if usage.ranks > 1:
            cores = f"this rank's {usage.cores / usage.ranks:.3g} of {cores}"
        if usage.busy_threads >= FULL_CORES * usage.cores / usage.ranks:
            return _Advice(False, f"these already fill {cores}, so a sample has to get cheaper")
        # Asked second: on full cores the loop's wait is mostly one for a core, and what is left of it is receiving.
        if usage.is_receiving:
            return _Advice(False, "the main process is busy receiving batches, so send fewer and larger tensors")
        if self.shards is not None and self.shards <= self.workers:
            return _Advice(False, f"{counted(self.shards, 'shard')} leave none for another worker")
        if not self.has_step and usage.wait_seconds < LEAST_WAITING * usage.batch_seconds:
            return None
        return _Advice(True, f"these use {usage.busy_threads:.1f} of {cores}")

    def _advice_without_workers(self, usage: Usage) -> _Advice:
        if self.breakdown:
            is_made_sooner = self.breakdown.making_seconds <= self.breakdown.stages.get(HANDING_OVER, 0)
        else:
            is_made_sooner = usage.making_seconds(0) <= LEAST_HANDOVER_SECONDS
        if is_made_sooner:
            return _Advice(False, "a batch is made sooner than a worker could hand it over")
        is_busy = usage.is_receiving or usage.program_cpu_seconds >= FULL_CORES * usage.making_seconds(0)
        if usage.cores <= usage.ranks and is_busy:
            return _Advice(False, "the only core is busy" if usage.ranks == 1 else "the ranks keep every core busy")
        return _Advice(True, "the main process makes every batch itself")

    @property
    def more_workers_help(self) -> bool | None:
        """Whether they can help at all; the verdict says why. None for no DataLoader, or if the run cannot tell."""
        return self._advice.more_workers_help if self._advice else None

    @property
    def verdict(self) -> str:
        if not len(self.batches):
            return "No batch was measured."
        size = self.batches["batch_bytes"].mean()
        wait = self.steady_batches["wait_seconds"].mean()
        trend = f" and grows by {format_bytes(self.growth_bytes_per_batch)} a batch" if self._trend.growth else ""
        verdict = (
            f"Memory peaks at {format_bytes(self.peak_bytes)}{trend} over {counted(len(self.batches), 'batch')} "
            f"of {format_bytes(size)}, with a mean wait of {format_seconds(wait)}."
        )
        if needed := self.needed_batches:
            verdict += f" It was still rising: to tell a leak from warm-up takes batches={needed}"
            verdict += "." if self._can_run_longer else f", and an epoch has only {self.epoch_batches:,}."
        if advice := self._advice:
            verdict += f" More workers {'can' if advice.more_workers_help else 'cannot'} help: {advice.reason}."
        return verdict

    @property
    def _can_run_longer(self) -> bool:
        return self.needed_batches is not None and self.needed_batches <= (self.epoch_batches or self.needed_batches)

    def plot(self) -> "Plot":
        """Memory by its parts, the time of each batch, and `stages` and `steps` where the loader can be copied."""
        if self._loader is not None:
            with suppress(OptionError, NotCheckedError):  # `hotspots` says why
                self._break_down()
        return self._shown_plot()

    def _shown_plot(self) -> "Plot":
        """Showing a quick loader's profile starts no process, so it has steps only once they were asked for."""
        from dsexplore.loader.profiling.plot import plot_batches

        return plot_batches(self.batches, self.stages, self.steps) if self._shows_steps else plot_batches(self.batches)

    def _exhibit_text(self) -> list[str]:
        lines = steps_table(self.steps).lines() if self._shows_steps else []
        return [*lines, *columns_table(self.columns).lines()] if len(self.columns) else lines

    def _exhibit(self) -> str:
        return render_html("table.html", table=columns_table(self.columns)) if len(self.columns) else ""

    def _sheets(self) -> list[Sheet]:
        if not len(self.batches):
            return [Sheet(settings=self.settings)]
        steady = self.steady_batches
        seconds = steady["wait_seconds"] + steady["step_seconds"]
        workers = self.workers or 0
        delay = self.usage.lost_seconds(workers) if self.usage else 0
        pace = Pace(len(steady), seconds.mean(), seconds.std(ddof=0), steady["wait_seconds"].mean(), workers, delay)
        size = self.settings.get("batch_size")
        figures = [
            pace.figure(size if isinstance(size, int) else None),
            memory_figure("peak memory", self.peak_bytes, KERNEL_BYTES),
            memory_figure("memory that the loader adds", self.peak_bytes - self.batches["main_bytes"].iloc[0]),
            Figure("mean wait", pace.wait_seconds, "seconds"),
            Figure("growth a batch", self.growth_bytes_per_batch, "bytes"),
        ]
        if self.wait_share is not None:
            figures.append(Figure("share of waiting", self.wait_share, "share"))
        return [Sheet(figures, {**self.settings, "batches": len(self.batches), "with a step": self.has_step})]

    def _table(self) -> Table:
        if self._shows_steps:
            return steps_table(self.steps)
        shown = self.batches.head(TABLE_ROWS)[["batch", "wait_seconds", "step_seconds", "batch_bytes", *MEMORY_COLUMNS]]
        header = ["batch", "wait", "step", "payload", "memory", "main", "workers", "shared", "mapped files"]
        rows = [
            [str(batch), format_seconds(wait), format_seconds(step), *map(format_bytes, sizes)]
            for batch, wait, step, *sizes in shown.itertuples(index=False)
        ]
        title = "Each batch" if len(shown) == len(self.batches) else f"The first {TABLE_ROWS} batches"
        return Table(title, header, rows)

    def _next_steps(self, name: str) -> list[Step]:
        steps = []
        if self.workers is not None and not self._shows_steps and not self.is_hidden_by_step:
            steps.append(Step("To see which transform or line takes the time:", f"{name}.steps"))
        arguments = name_of(self._loader, f"{name}.loader")
        if self._step is not None:
            arguments += f", step={name_of(self._step, f'{name}.training_step')}"
        can_run_again = self._loader is not None and not isinstance(self._loader, Iterator)
        if can_run_again and self._can_run_longer:
            longer = f"dx.profile_loader({arguments}, batches={self.needed_batches})"
            steps.append(Step("To see whether it leaks:", longer))
        if can_run_again and self.workers is not None:
            steps.append(Step("Next, try other settings:", f"dx.tune({arguments})"))
        return steps or [Step("For the figures of each batch:", f"{name}.batches")]
