"""What a run offers for a comparison: the job, and each loader over all its ranks."""

import pandas as pd

from dsexplore.base.units import MIB
from dsexplore.report.comparing.sheets import Figure, Pace, Sheet, memory_figure
from dsexplore.scripts.tables import SETTINGS

SAMPLED_BYTES = 48 * MIB  # memory is read now and then, so a short peak may be missed
LEAST_TIME_SHARE = 0.05  # of the loops' time. A loader with less, such as a quick validation's, cannot slow the job


def job_sheet(command: str, ranks: int, peak_bytes: int, wait_share: float | None, seconds: float) -> Sheet:
    """The whole time is not judged, as imports, `seconds=` and the number of epochs decide it."""
    figures = [memory_figure("peak memory", peak_bytes, SAMPLED_BYTES)] if peak_bytes and ranks else []
    if wait_share is not None:
        figures.append(Figure("share of waiting", wait_share, "share"))
    return Sheet([*figures, Figure("whole time", seconds, "seconds")], {"command": command, "ranks": ranks})


def loader_sheets(loaders: pd.DataFrame) -> list[Sheet]:
    """In the order of their lines."""
    loaders = loaders.assign(loop_seconds=(loaders["batch_seconds"] * loaders["batches"]).fillna(0))
    least_seconds = LEAST_TIME_SHARE * loaders.groupby("name")["loop_seconds"].max().sum()
    sheets = []
    for name, rows in loaders.sort_values(["file", "line"], kind="stable").groupby("name", sort=False):
        slowest = rows.sort_values("batch_seconds", ascending=False).iloc[0]
        figures = []
        if slowest["batch_seconds"] > 0:
            speed = _speed(rows, slowest)
            figures.append(speed if slowest["loop_seconds"] >= least_seconds else Figure(*speed[:3]))
            figures.append(Figure("wait for an epoch's first batch", rows["start_seconds"].max(), "seconds"))
        settings = {key: None if pd.isna(slowest[key]) else slowest[key] for key in (*SETTINGS, "dataset")}
        sheets.append(Sheet(figures, settings, str(name), mark=slowest["dataset"]))
    return sheets


def _speed(rows: pd.DataFrame, slowest: "pd.Series[float]") -> Figure:
    """Of all ranks together, which go at the pace of the slowest. A delay of any of them holds up the others."""
    pace = Pace(
        batches=int(slowest["batches"]) - 1,  # the first is not timed
        seconds=slowest["batch_seconds"],
        spread=slowest["batch_seconds_spread"],
        wait_seconds=slowest["wait_share"] * slowest["batch_seconds"],
        workers=int(slowest["num_workers"]),
        delay_seconds=rows["delay_seconds"].sum(),
    )
    return pace.figure(int(rows["batch_size"].sum()))
