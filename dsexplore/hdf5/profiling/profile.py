"""The record of a block's h5py reads, and what it shows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.units import MIB, counted, format_bytes, format_seconds
from dsexplore.hdf5.profiling.causes import causes
from dsexplore.hdf5.profiling.log import Site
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

    @cached_property
    def _slowest(self) -> pd.DataFrame:
        return self.sites.sort_values("seconds", ascending=False)

    @cached_property
    def findings(self) -> list[Finding]:  # type: ignore[override]
        """Each cause once, at the site where it took longest."""
        by_code: dict[Code, list[Finding]] = {}
        for site in self._slowest.itertuples():
            for cause in causes(site):
                by_code.setdefault(cause.code, []).append(cause)
        found = []
        for first, *rest in by_code.values():
            more = f" It shows in {counted(len(rest), 'more place')}." if rest else ""
            found.append(replace(first, message=first.message + more))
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
        return (
            f"{counted(self.read_count, 'read')} took {format_seconds(self.sites['seconds'].sum())} in a block of "
            f"{format_seconds(self.seconds)}, and fetched {fetched} the "
            f"{format_bytes(self.sites['requested_bytes'].sum())} that they asked for."
        )

    def plot(self) -> "Plot":
        """Time by line and by kind of selection, the sizes of reads, and the chunks that they touched over time."""
        from dsexplore.hdf5.profiling.plot import plot_reads

        by_line = self.sites.groupby("place")["seconds"].sum()
        by_kind = self.sites.groupby("selection")["seconds"].sum()
        sizes = self.reads["requested_bytes"]
        if self.sites.empty:
            return plot_reads(by_line, by_kind, sizes, self.reads, "", 1, None)
        site = next(self._slowest.itertuples())
        its_reads = self.reads[(self.reads["key"] == site.key) & (self.reads["file"] == site.file)]
        rows = site.shape[0] if site.shape else 1
        chunk_rows = site.chunks[0] if site.chunks else None
        return plot_reads(by_line, by_kind, sizes, its_reads, site.key, rows, chunk_rows)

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
            known = [name for name in ("selection", "chunks", "compression", "cache_bytes") if name in site]
            settings |= {f"{name} of {site['key']}": site[name] for name in known}
        return [Sheet(figures, settings)]

    def _table(self) -> Table | None:
        rows = [
            [
                site.key,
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
        if not self._sites:  # it was loaded
            return [Step("Next, measure readers and layouts of the file:", f"dx.tune({self._slowest.file.iloc[0]!r})")]
        return [Step("Next, measure other readers and layouts:", f"dx.tune({name})")]
