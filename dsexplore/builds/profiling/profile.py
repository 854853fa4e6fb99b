"""The record of a block's memory, and what it shows."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import MIB, counted, format_bytes, format_seconds
from dsexplore.report.comparing.sheets import Figure, Sheet, memory_figure
from dsexplore.report.findings import Finding
from dsexplore.report.results import Result, Step, Table

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

LEAST_BATCH_BYTES = 64 * MIB  # a writer that takes less is not worth tuning
FILLING_SHARE = 0.5  # of the rise in memory, for a batch to be named as its cause
FLUSH_COPIES = 2  # about as many as a flush makes of its batch
TABLE_ROWS = 200
GAPS = {
    codes.MEMORY_LIMIT: "the limit ended the block",
    codes.INTERRUPTED: "the block was interrupted",
    codes.BLOCK_ERROR: "the block raised",
    codes.RECORD_INCOMPLETE: "part of the block was not recorded",
}


@dataclass(frozen=True)
class WriterBatch:
    """The largest batch of any Arrow writer. `stored_bytes` is 0 if it was never written."""

    rows: int
    held_bytes: int
    stored_bytes: int
    processes: int  # that held such a batch at about the same time
    tune_cell: str = ""  # that tunes its job, where the job is known
    budgeted_cell: str = ""  # the same, within the limit of the block
    setting: str = "writer_batch_size"  # the argument that sets its size

    @property
    def memory_bytes(self) -> int:
        return self.processes * (self.held_bytes + FLUSH_COPIES * self.stored_bytes)


@dataclass(frozen=True, repr=False, eq=False)
class MemoryProfile(Result):
    """What `dx.profile_memory` leaves. `samples` has a row a moment, `batches` a row a loader batch or writer flush."""

    kind = "memory-profile"
    derived = ("peak_bytes",)
    samples: pd.DataFrame
    batches: pd.DataFrame
    limit_bytes: int | None = None
    writer_batch: WriterBatch | None = None
    notes: tuple[Finding, ...] = ()  # how the block ended

    @property
    def peak_bytes(self) -> int:
        """The most memory seen at any moment."""
        return int(self.samples["memory_bytes"].max())

    @property
    def _rise(self) -> int:
        return self.peak_bytes - int(self.samples["memory_bytes"].iloc[0])

    @property
    def _culprit(self) -> WriterBatch | None:
        batch = self.writer_batch
        least = max(LEAST_BATCH_BYTES, FILLING_SHARE * self._rise)
        return batch if batch and batch.rows > 1 and batch.memory_bytes >= least else None

    @cached_property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        if not (batch := self._culprit):
            return list(self.notes)
        where = f" in each of {batch.processes} processes" if batch.processes > 1 else ""
        writing = "copied them to write them" if batch.stored_bytes else "had not yet written them"
        message = (
            f"The Arrow writer's batch fills memory: it held {counted(batch.rows, 'row')}{where}, about "
            f"{format_bytes(batch.held_bytes)}, and {writing}."
        )
        fix = f"Pass a smaller {batch.setting}=."
        if batch.tune_cell:
            fix += f" {batch.tune_cell} finds one that fits."
        return [*self.notes, Finding.of(codes.WRITER_BATCH, message, fix)]

    @property
    def verdict(self) -> str:
        at = self.samples["seconds"][self.samples["memory_bytes"].idxmax()]
        cause = ", and the Arrow writer's batch is the cause" if self._culprit else ""
        gap = next((GAPS[note.code] for note in self.notes if note.code in GAPS), None)
        opening = f"Not checked in full: {gap}, so its peak may be higher. Memory reached" if gap else "Memory peaks at"
        return (
            f"{opening} {format_bytes(self.peak_bytes)} after {format_seconds(at)}, "
            f"{format_bytes(self._rise)} more than at the start{cause}."
        )

    def plot(self) -> "Plot":
        """Memory over time by main process, workers and shared, with the batches marked."""
        from dsexplore.builds.profiling.plot import plot_timeline

        return plot_timeline(self.samples, self.batches, self.limit_bytes)

    def _sheets(self) -> list[Sheet]:
        """The rise is judged and not the peak, which has all else that the kernel held."""
        figures = [
            memory_figure("rise in memory", self._rise),
            Figure("peak memory", self.peak_bytes, "bytes"),
            Figure("whole time", self.samples["seconds"].max(), "seconds"),
        ]
        batch_rows = self.writer_batch.rows if self.writer_batch else None
        return [Sheet(figures, {"limit in bytes": self.limit_bytes, "rows in the writer's batch": batch_rows})]

    def _table(self) -> Table | None:
        rows = [
            [source, format_seconds(at), f"{rows:,}", format_bytes(size), format_seconds(took), format_bytes(memory)]
            for source, at, rows, size, took, memory in self.batches.head(TABLE_ROWS).itertuples(index=False)
        ]
        title = "Each batch" if len(rows) == len(self.batches) else f"The first {TABLE_ROWS} batches"
        return Table(title, ["from", "at", "rows", "size", "took", "memory"], rows) if rows else None

    def _next_steps(self, name: str) -> list[Step]:
        if (batch := self._culprit) and batch.tune_cell:
            return [Step("Next, see what other batch sizes would need:", batch.budgeted_cell or batch.tune_cell)]
        peak = Step("Next, see the moments of the peak:", f'{name}.samples.nlargest(5, "memory_bytes")')
        if (self.batches["source"] == "loader").any():
            return [Step("To look at the loader alone, batch by batch, pass it to dx.profile_loader.", ""), peak]
        return [peak]
