"""The record of a script's run, and what it shows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.secrets import HIDDEN
from dsexplore.base.units import counted, format_bytes, format_seconds
from dsexplore.loader.profiling.causes import DATA_BOUND_SHARE, data_bound_finding
from dsexplore.loader.profiling.steps import steps_table
from dsexplore.measure.runner import exit_words, is_signal
from dsexplore.report.checks import by_severity
from dsexplore.report.comparing.sheets import Sheet
from dsexplore.report.findings import Finding
from dsexplore.report.markup import render_html
from dsexplore.report.results import Result, Step, Table
from dsexplore.scripts.sheets import job_sheet, loader_sheets
from dsexplore.scripts.tables import OTHER_PROCESSES, TABLES, empty

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

Ending = Literal["unfinished", "exited", "stopped", "interrupted"]
ENDINGS: tuple[Ending, ...] = ("unfinished", "interrupted", "stopped", "exited")  # of several nodes', the first counts
SLOW_RANK_POINTS = 0.1  # by which two ranks' shares of waiting have to differ
LEAST_COST_SHARE = 0.1  # of the costliest loader's wait, from which another is worth a finding too
BOUNDED_SHARE = 0.9  # of all ranks' waits together, from which their sum sets no useful bound on the gain
SHOWN_ROWS = 64
LEAST_STEP_SECONDS = 1e-9  # a loop with no step at all still has a gain that can be written


@dataclass(frozen=True, repr=False, eq=False)
class ScriptRun(Result):
    """What `dx.profile_script` returns. `scripts/tables.py` has the columns of its tables.

    `command` is only for show, and has no secrets. `exit_status` is below 0 for a signal, and None unless the command
    ended by itself. A record is "unfinished" while its job runs, and stays so if all of it is killed.
    """

    kind = "script_run"
    variable = "run"
    derived = ("wait_share", "most_gain", "slowest_rank", "peak_bytes")
    command: str
    seconds: float
    ending: Ending
    exit_status: int | None
    loaders: pd.DataFrame
    ranks: pd.DataFrame
    epochs: pd.DataFrame
    steps: pd.DataFrame
    memory: pd.DataFrame
    worker_memory: pd.DataFrame
    notes: tuple[Finding, ...] = ()  # what was seen as it ran; `path` is the name of the loader
    escape: str = ""  # why a Python of the job was not followed, and what to do

    @classmethod
    def merged(cls, parts: Sequence["ScriptRun"]) -> "ScriptRun":
        """The records of a job's nodes as one."""
        if len(parts) == 1:
            return parts[0]
        ranks = [rank for part in parts for rank in set(zip(part.ranks["node"], part.ranks["rank"], strict=True))]
        if len(set(ranks)) < len(ranks):
            raise OptionError("They have the same rank on the same node, so they are runs of their own.")
        tables: dict[str, Any] = {name: _joined(name, [getattr(part, name) for part in parts]) for name in TABLES}
        statuses = [part.exit_status for part in parts]
        return cls(
            command=min(parts, key=lambda part: min(part.ranks["rank"], default=len(ranks))).command,
            seconds=max(part.seconds for part in parts),
            ending=min((part.ending for part in parts), key=ENDINGS.index),
            exit_status=next(filter(None, statuses), None if None in statuses else 0),
            notes=tuple(note for part in parts for note in part.notes),
            escape=max(part.escape for part in parts),
            **tables,
        )

    @property
    def _timed_ranks(self) -> pd.DataFrame:
        return self.ranks.dropna(subset="wait_share").sort_values("wait_share", ascending=False, kind="stable")

    @property
    def wait_share(self) -> float | None:
        """The share of its time that the slowest rank waits for any loader. None where no wait was measured."""
        return float(self._timed_ranks["wait_share"].iloc[0]) if len(self._timed_ranks) else None

    @property
    def slowest_rank(self) -> int | None:
        """The one that waits longest for data. The others wait for it in their step."""
        return int(self._timed_ranks["rank"].iloc[0]) if len(self._timed_ranks) else None

    @property
    def most_gain(self) -> float | None:
        """How many times as fast the slowest rank would be if it never waited. Ranks that wait in turns gain more."""
        return None if self.wait_share is None else 1 / max(1 - self.wait_share, LEAST_STEP_SECONDS)

    @property
    def peak_bytes(self) -> int:
        """The most memory that the processes on one node held together."""
        totals = self.memory.groupby(["node", "seconds"])["memory_bytes"].sum()
        return int(totals.max()) if len(totals) else 0

    @property
    def _costliest(self) -> "pd.Series[Any] | None":
        """The row of `loaders` with the longest wait in all."""
        if not len(self.loaders):
            return None
        return self.loaders.sort_values(["wait_seconds", "batches"], ascending=False, kind="stable").iloc[0]

    @property
    def _is_data_bound(self) -> bool:
        return self.wait_share is not None and self.wait_share >= DATA_BOUND_SHARE

    @property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        notes: dict[tuple[str, str | None], Finding] = {}
        for note in self.notes:  # ranks are mostly alike, so one speaks for all
            notes.setdefault((note.code, note.path), note)
        return by_severity([*self._ending_findings(), *self._wait_findings(), *notes.values()])

    def _ending_findings(self) -> Iterator[Finding]:
        if self.ending == "unfinished":
            message = f"The record ends after {format_seconds(self.seconds)}. {self._last_seen()}"
            fix = "The job still runs, or it was killed together with dsexplore, as at a time limit."
            yield Finding.of(codes.RECORD_INCOMPLETE, message, fix)
        if self.ending == "interrupted":
            message = f"The run was interrupted after {format_seconds(self.seconds)}."
            yield Finding.of(codes.INTERRUPTED, message, "Pass seconds= to end it at a set time.")
        if self.exit_status:
            fix = "Its own output says why."
            if is_signal(self.exit_status, "SIGKILL"):
                fix = "The OOM killer and a scheduler's time limit both end a job so. See whether its memory rose."
            message = f"The command {exit_words(self.exit_status)}. {self._last_seen()}"
            yield Finding.of(codes.SCRIPT_FAILED, message, fix)

    def _last_seen(self) -> str:
        if not len(self.ranks):
            return f"It had taken no batch, and its memory had peaked at {format_bytes(self.peak_bytes)}."
        rank = self.ranks.sort_values("last_bytes", ascending=False, kind="stable").iloc[0]
        own = self.loaders[(self.loaders["rank"] == rank["rank"]) & (self.loaders["node"] == rank["node"])]
        last = own.sort_values("last_seconds").iloc[-1]
        return (
            f"Rank {rank['rank']} had taken {counted(int(last['batches']), 'batch')} from {last['name']}, "
            f"and last held {format_bytes(rank['last_bytes'])}."
        )

    def _wait_findings(self) -> Iterator[Finding]:
        if not self._is_data_bound:
            return
        rows = self.loaders[self.loaders["wait_share"] >= DATA_BOUND_SHARE]
        rows = rows[rows["wait_seconds"] >= LEAST_COST_SHARE * self.loaders["wait_seconds"].max()]
        worst = rows.sort_values("wait_seconds", ascending=False, kind="stable").drop_duplicates("name")
        for row in worst.to_dict("records"):
            fix = "The run's `steps` name the slow transform or line, and dx.tune_script tries other settings."
            wait = row["wait_share"] * row["batch_seconds"]
            yield about(data_bound_finding(wait, row["batch_seconds"] - wait, fix), row["name"], row["rank"])
        slowest = self._timed_ranks.iloc[0]
        quickest = self._timed_ranks.iloc[-1]
        if slowest["wait_share"] - quickest["wait_share"] >= SLOW_RANK_POINTS:
            message = (
                f"Rank {slowest['rank']} on {slowest['node']} waits for data {slowest['wait_share']:.0%} of the time, "
                f"and rank {quickest['rank']} on {quickest['node']} only {quickest['wait_share']:.0%}. "
                "Ranks that exchange gradients all go at the pace of the slowest."
            )
            fix = "Compare their rows in the run's `steps`: one may have larger samples, a slower disk or fewer cores."
            yield Finding.of(codes.SLOW_RANK, message, fix)

    @property
    def verdict(self) -> str:
        verdict = " ".join(filter(None, [self._data_verdict(), self.escape]))
        has_gap = any(note.code == codes.NOT_CHECKED and note.severity != "info" for note in self.notes)
        if self.wait_share is not None and (has_gap or self.escape):
            verdict = f"Not all of the job was checked. {verdict}"
        if self.peak_bytes:
            verdict += f" Memory peaks at {format_bytes(self.peak_bytes)}"
            verdict += " on a node." if self.memory["node"].nunique() > 1 else "."
        if self.ending == "unfinished":
            return f"The record ends before the job did. {verdict}"
        return f"The command {exit_words(self.exit_status)}. {verdict}" if self.exit_status else verdict

    def _data_verdict(self) -> str:
        costliest = self._costliest
        if costliest is None:
            return "Not checked: no DataLoader was seen at work."
        if self.wait_share is None or self.most_gain is None:
            return "Not checked: no wait between two batches was measured in the training loop."
        who = (
            f"the slowest of {len(self.ranks):,} ranks, rank {self.slowest_rank},"
            if len(self.ranks) > 1
            else "training"
        )
        waits = f"{who} waits {self.wait_share:.0%} of the time"
        # Where ranks wait in turns, each also stands through the waits of all others, and that reads as its step.
        in_turns = float(self._timed_ranks["wait_share"].sum())
        bound = 1 / max(1 - in_turns, LEAST_STEP_SECONDS)
        if in_turns < DATA_BOUND_SHARE:
            return f"Data is not the bottleneck: {waits}, so a faster loader gains {bound - 1:.0%} at most."
        if not self._is_data_bound:
            more = f"up to {bound - 1:.0%}" if in_turns < BOUNDED_SHARE else "more"
            return (
                f"Data is not the bottleneck of any one rank: {waits}. A faster loader gains "
                f"{self.most_gain - 1:.0%} if the ranks wait at the same time, and {more} if they wait in turns."
            )
        gain = f"at most {self.most_gain:,.1f}× as fast"
        if f"{bound:.1f}" != f"{self.most_gain:.1f}":
            more = f"up to {bound:,.1f}×" if in_turns < BOUNDED_SHARE else "more"
            gain = f"{self.most_gain:,.1f}× as fast, and {more} if the ranks wait in turns"
        where = "most of that for" if self.loaders["name"].nunique() > 1 else "for"
        return f"Data is the bottleneck: {waits}, {where} {costliest['name']}. With no wait it would be {gain}."

    def plot(self) -> "Plot":
        """The memory of each rank and its workers over time, and the share that each loader is waited for."""
        from dsexplore.scripts.plot import plot_run

        return plot_run(self.memory, self.worker_memory, self.loaders)

    def _shown_plot(self) -> "Plot | None":
        return self.plot() if len(self.loaders) or (self.memory["rank"] == OTHER_PROCESSES).sum() > 1 else None

    def _sheets(self) -> list[Sheet]:
        job = job_sheet(self.command, len(self.ranks), self.peak_bytes, self.wait_share, self.seconds)
        return [*loader_sheets(self.loaders), job]

    def _table(self) -> Table | None:
        if not len(self.loaders):
            return None
        shown = self.loaders.sort_values("wait_seconds", ascending=False, kind="stable").head(SHOWN_ROWS).sort_index()
        title = "Each loader and rank"
        if len(shown) < len(self.loaders):
            title = f"The {SHOWN_ROWS} loaders and ranks with the longest waits"
        header = ["loader", "dataset", "rank", "batch size", "workers", "epochs", "batches", "waiting", "epoch's start"]
        return Table(title, header, [_cells(row) for row in shown.to_dict("records")], open=True)

    def _steps_table(self) -> Table | None:
        """Of the costliest loader, on its own rank where that has steps."""
        if (costliest := self._costliest) is None:
            return None
        steps = self.steps[self.steps["loader"] == costliest["name"]]
        if not len(steps):
            return None
        rank = costliest["rank"] if (steps["rank"] == costliest["rank"]).any() else steps["rank"].iloc[0]
        steps = steps[steps["rank"] == rank]
        table = steps_table(steps[steps["node"] == steps["node"].iloc[0]].assign(kind="")).without_empty_columns()
        return replace(table, title=f"{costliest['name']}, rank {rank}. {table.title}", open=self._is_data_bound)

    def _exhibit(self) -> str:
        return render_html("table.html", table=table) if (table := self._steps_table()) else ""

    def _exhibit_text(self) -> list[str]:
        return [line for table in (self._table(), self._steps_table()) if table for line in table.lines()]

    def _next_steps(self, name: str) -> list[Step]:
        if (costliest := self._costliest) is None:
            return [Step("For its memory over time:", f"{name}.memory")]
        caption = "Next, tune the loader that cost the most." if self._is_data_bound else "To tune a loader anyway:"
        if self._is_data_bound:
            caption += " This starts the script again, so read the command first:"
        if HIDDEN in self.command:
            caption = f"{caption.removesuffix(':')}, and put back what {HIDDEN} hides:"
        command, loader = (json.dumps(text, ensure_ascii=False) for text in (self.command, costliest["name"]))
        return [Step(caption, f"dx.tune_script({command}, loader={loader})")]


def about(finding: Finding, loader: str, rank: int) -> Finding:
    """A finding of the loader profiler's, with the loader and the rank that it speaks of."""
    return replace(finding, message=f"{loader}, rank {rank}: {finding.message}", path=loader)


def _joined(name: str, tables: list[pd.DataFrame]) -> pd.DataFrame:
    filled = [table for table in tables if len(table)]
    if not filled:
        return empty(name)
    return pd.concat(filled).sort_values("rank", kind="stable", ignore_index=True)


def _cells(row: dict[Any, Any]) -> list[str]:
    counts = [row[name] for name in ("rank", "batch_size", "num_workers", "epochs", "batches")]
    share = "" if pd.isna(row["wait_share"]) else f"{row['wait_share']:.0%}"
    start = "" if pd.isna(row["start_seconds"]) else format_seconds(row["start_seconds"])
    return [row["name"], row["dataset"], *("" if pd.isna(count) else f"{count:,}" for count in counts), share, start]
