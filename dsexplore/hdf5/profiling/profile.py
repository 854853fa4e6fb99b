"""The record of what a block did through h5py, and what it shows."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.units import MIB, counted, format_bytes, format_seconds
from dsexplore.hdf5.profiling.causes import causes
from dsexplore.hdf5.profiling.detours import NOTABLE_SHARE, detours
from dsexplore.hdf5.profiling.log import TOTALS, Site
from dsexplore.hdf5.profiling.parts import READING, REST
from dsexplore.hdf5.profiling.trace import Trace
from dsexplore.report.comparing.sheets import Figure, Sheet, around
from dsexplore.report.findings import Finding
from dsexplore.report.results import Result, Step, Table

if TYPE_CHECKING:
    from dsexplore.report.canvas import Plot

TABLE_ROWS = 50
AMPLIFICATION_NOISE = 0.15  # another shuffle meets the chunk cache in other places
PACE_NOISE = 0.4  # the page cache and other work on the machine both move it, and neither is measured
LEAST_JUDGED_SECONDS = 0.25
CALL_COLUMNS = ["part", "call", "line", "calls", "seconds", "file", "group", "group_names", "group_bytes"]
NOTED_OVERHEAD = 0.1  # of the block; the first read of each array takes the profiler longest
LEAST_READS = 10  # a block with fewer is a glance, whose shares say nothing of a job
EARLY_ENDS = {codes.STOPPED, codes.INTERRUPTED, codes.BLOCK_ERROR}


@dataclass(frozen=True, repr=False, eq=False)
class H5Profile(Result):
    """What `dx.profile_h5` leaves. `reads` has a row a read, or a random sample of them; `sites` has exact totals."""

    kind = "h5-profile"
    derived = ("read_count", "amplification", "amplification_is_estimate")
    reads: pd.DataFrame
    sites: pd.DataFrame  # a row for each array, line and kind of selection, with how the array is stored
    seconds: float  # of the whole block
    notes: tuple[Finding, ...] = ()
    parts: dict[str, float] = field(default_factory=dict)  # the seconds of the block, without the profiler's own
    calls: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=CALL_COLUMNS))  # all but reads, by line
    # Only a tuning needs these: the source of each row of `sites`, and the order of the rows that were read.
    _sites: tuple[Site, ...] = ()
    _trace: Trace = field(default_factory=Trace)

    @property
    def read_count(self) -> int:
        """Exact, also where `reads` is a sample."""
        return int(self.sites["reads"].sum())

    @property
    def amplification(self) -> float:
        """Bytes fetched from storage over bytes requested. Compression and HDF5's cache can take it below 1."""
        return float(self.sites["fetched_bytes"].sum() / max(1, self.sites["requested_bytes"].sum()))

    @property
    def amplification_is_estimate(self) -> bool:
        """Whether it comes from a model of HDF5, as the system did not count the bytes."""
        return not self.sites["is_counted"].all()

    @property
    def shares(self) -> dict[str, float]:
        """Of the block, for each of its `parts`, the largest first."""
        total = sum(self.parts.values()) or 1
        return {part: seconds / total for part, seconds in sorted(self.parts.items(), key=lambda item: -item[1])}

    @cached_property
    def _slowest(self) -> pd.DataFrame:
        """`sites`, with one row for what a line reads under one key in any file. The slowest file stands for them."""
        sites = self.sites.sort_values("seconds", ascending=False)
        if sites.empty:
            return sites
        groups = sites.groupby(["key", "line", "selection", "compression"], sort=False)
        totals = {name: groups[name].transform("sum") for name in (*TOTALS, "decompress_seconds")}
        totals |= {"most_rows": groups["most_rows"].transform("max"), "files": groups["file"].transform("nunique")}
        return sites.assign(**totals)[groups.cumcount() == 0].sort_values("seconds", ascending=False)

    @property
    def _reads_rows(self) -> bool:
        """Whether most reads take part of an array, as those of a loop that a tuner can replace do."""
        known = self.sites[self.sites["selection"] != "other"]
        return bool(known.loc[~known["selection"].isin(["all", "columns"]), "reads"].sum() > known["reads"].sum() / 10)

    def _is_minor(self, share: float) -> bool:
        return bool(self.parts) and self.read_count >= LEAST_READS and share < NOTABLE_SHARE

    def _on_reads(self) -> list[Finding]:
        """Each cause once, at the site where it took longest."""
        by_code: dict[Code, list[Finding]] = {}
        for site in self._slowest.itertuples():
            for cause in causes(site):
                by_code.setdefault(cause.code, []).append(cause)
        found = []
        share = self.shares.get(READING, 1)
        for first, *rest in by_code.values():
            more = f" It shows in {counted(len(rest), 'more place')}." if rest else ""
            if self._is_minor(share):
                fix = f"All reading is only {share:.0%} of the block, so look at the larger parts first."
                first = replace(first, severity="info", fix=f"{fix} {first.fix}")
            found.append(replace(first, message=first.message + more))
        return found

    @cached_property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        """Those on the largest part of the block come first."""
        shares = self.shares
        by_share = list(detours(self.calls, shares, self._reads_rows))
        by_share += [(shares.get(READING, 0), finding) for finding in self._on_reads()]
        found = [finding for _, finding in sorted(by_share, key=lambda pair: -pair[0])]
        if not self.read_count:
            fix = "Only h5py is seen, not PyTables or netCDF4. Start DataLoader workers inside the block."
            found.append(Finding.of(codes.NO_READS, "The block made no read through h5py.", fix))
        return [*self.notes, *found]

    @property
    def verdict(self) -> str:
        noted = {note.code for note in self.notes}
        if codes.RECORD_INCOMPLETE in noted:
            return f"Not checked in full: some reads of workers were not recorded. {self._totals()}"
        if not self.read_count and noted & EARLY_ENDS:
            return "Not checked: the block ended early, before any h5py read."
        return self._totals()

    def _totals(self) -> str:
        if not self.read_count:
            return "No h5py read was recorded."
        fetched = f"{self.amplification:,.1f}×"
        if self.amplification_is_estimate:
            fetched = f"an estimated {fetched}"
        requested = format_bytes(self.sites["requested_bytes"].sum())
        reads = f"{counted(self.read_count, 'read')} fetched {fetched} the {requested} that they asked for."
        shares = [f"{share:.0%} on {part}" for part, share in self.shares.items() if share >= 0.005]
        if not shares:
            return reads
        spent = sum(self.parts.values())
        block = f"The code ran for {format_seconds(spent)}"
        if self.seconds - spent > NOTED_OVERHEAD * self.seconds:
            block += f", without the {format_seconds(self.seconds - spent)} that profiling took"
        return f"{block}, and spent {', '.join(shares)}. {reads}"

    def plot(self) -> "Plot":
        """The parts of the block; reads by line, kind and size; and the chunks that they touched over time."""
        from dsexplore.hdf5.profiling.plot import plot_reads

        by_line = self.sites.groupby("place")["seconds"].sum()
        by_kind = self.sites.groupby("selection")["seconds"].sum()
        sizes = self.reads["requested_bytes"]
        if self.sites.empty:
            return plot_reads(self.parts, by_line, by_kind, sizes, self.reads, "", 1, None)
        site = next(self._slowest.itertuples())
        if site.files > 1:
            its_reads = self.reads[self.reads["key"] == site.key]
            numbers, files = pd.factorize(its_reads["file"], sort=True)
            its_reads = its_reads.assign(first_row=numbers, last_row=numbers)
            return plot_reads(self.parts, by_line, by_kind, sizes, its_reads, site.key, len(files), None, "file")
        its_reads = self.reads[(self.reads["key"] == site.key) & (self.reads["file"] == site.file)]
        rows = site.shape[0] if site.shape else 1
        chunk_rows = site.chunks[0] if site.chunks else None
        return plot_reads(self.parts, by_line, by_kind, sizes, its_reads, site.key, rows, chunk_rows)

    def _sheets(self) -> list[Sheet]:
        seconds = self.sites["seconds"].sum()
        figures = [Figure("reads", self.read_count, "count"), Figure("time in reads", seconds, "seconds")]
        if not self.read_count:
            return [Sheet(figures)]
        figures.append(around("amplification", self.amplification, "times", AMPLIFICATION_NOISE, AMPLIFICATION_NOISE))
        mebibytes = max(1, self.sites["requested_bytes"].sum()) / MIB
        least = LEAST_JUDGED_SECONDS / 2 / mebibytes
        figures.append(around("time to read a MiB", seconds / mebibytes, "seconds", PACE_NOISE, least))
        settings: dict[str, object] = {}
        for site in self._slowest.drop_duplicates("key").head(TABLE_ROWS).to_dict("records"):
            if "cache_bytes" in site:  # an early file does not say how an array is stored
                names = ("selection", "chunks", "compression", "cache_bytes")
                settings |= {f"{name} of {site['key']}": site[name] for name in names}
        return [Sheet(figures, settings)]

    def _table(self) -> Table | None:
        rows = [
            [
                site.key if site.files == 1 else f"{site.key} in {site.files:,} files",
                site.selection,
                f"{site.reads:,}",
                format_seconds(site.seconds),
                *map(format_bytes, (site.requested_bytes, site.fetched_bytes)),
                site.line,
            ]
            for site in self._slowest.head(TABLE_ROWS).itertuples()
        ]
        header = ["array", "selection", "reads", "time", "asked for", "fetched", "line"]
        return Table("By array and line", header, rows) if rows else None

    def _next_steps(self, name: str) -> list[Step]:
        if not self.read_count:
            return [
                Step("Profile the code that reads, such as a script:", "%%dsexplore h5 --seconds 30\n%run train.py")
            ]
        shares = self.shares
        if self._is_minor(1 - shares.get(REST, 0)):
            caption = (
                f"h5py takes only {1 - shares[REST]:.0%} of the block. If the rest makes samples, pass the DataLoader "
                "to dx.profile_loader, which times each step. These are the lines that call h5py:"
            )
            return [Step(caption, f"{name}.calls")]
        if not self._reads_rows and self.read_count >= LEAST_READS:  # which no tuner replaces
            largest = next((part for part in shares if part != REST), READING)
            table = "sites" if largest == READING else "calls"
            return [Step(f"Next, see which lines spend the time on {largest}:", f"{name}.{table}")]
        tune = Step("Next, measure other readers and layouts:", f"dx.tune({name})")
        if not self._sites:  # it was loaded
            site = next(self._slowest.itertuples())
            source = site.file if site.files == 1 else os.path.dirname(site.file)
            tune = Step("Next, measure readers and layouts of the data:", f"dx.tune({source!r})")
        if self.read_count >= LEAST_READS and next(iter(shares), "") == REST:
            caption = "The largest part is outside h5py. If it makes samples, pass the DataLoader to dx.profile_loader."
            return [Step(caption, ""), tune]
        return [tune]
