"""Where the time of a block that reads through h5py goes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import FuncFormatter, NullLocator

from dsexplore.base.units import format_bytes, format_seconds
from dsexplore.report.canvas import BLUE, GRID, Plot, canvas, labelled_bars, whole_ticks

BARS = 5
# The cells of the map.
MOMENTS = 120
BANDS = 60


def plot_reads(
    parts: Mapping[str, float],
    by_line: "pd.Series[float]",
    by_kind: "pd.Series[float]",
    sizes: "pd.Series[int]",
    reads: pd.DataFrame,
    key: str,
    rows: int,
    chunk_rows: int | None,
    unit: str = "row",  # of `rows`
) -> Plot:
    """Above, the block by part and its reads by line and kind. Below, their sizes, and a map of one array's `reads`."""
    mosaic = [["parts", "line"], ["parts", "kind"], ["sizes", "map"]]
    bars = [min(BARS, max(len(times), 1)) for times in (by_line, by_kind)]
    options: dict[str, Any] = {"height_ratios": [*(0.3 * count for count in bars), 2], "width_ratios": [2, 3]}
    figure, (whole, line, kind, histogram, chart) = canvas(height=3.3 + 0.3 * sum(bars), mosaic=mosaic, **options)
    spent = {part: seconds for part, seconds in parts.items() if seconds}
    labelled_bars(whole, spent, spent.values(), map(format_seconds, spent.values()), "time of the block")
    for axes, times, caption in ((line, by_line, "reading, by line"), (kind, by_kind, "by kind of selection")):
        slowest = times.nlargest(BARS)
        labelled_bars(axes, (name[-32:] for name in slowest.index), slowest, map(format_seconds, slowest), caption)
    if len(sizes):
        powers = np.log2(sizes.clip(lower=1)).astype(int)
        histogram.hist(powers, np.arange(powers.min() - 1, powers.max() + 3), color=BLUE, rwidth=0.9)
        histogram.locator_params(axis="x", integer=True, nbins=3)
        histogram.xaxis.set_major_formatter(FuncFormatter(lambda power, _: format_bytes(2**power).replace(".0 ", " ")))
    histogram.set(xlabel="size of a read", ylabel="reads")
    histogram.grid(axis="y", color=GRID)
    whole_ticks(histogram.yaxis)
    if len(reads):
        _draw_map(chart, reads, rows, chunk_rows or 1)
    unit = "chunk" if chunk_rows else unit
    chart.set(xlabel=f"seconds; {unit}s of {key[-40:]} that were touched", ylabel=unit)
    return figure


def _draw_map(axes: Axes, reads: pd.DataFrame, rows: int, chunk_rows: int) -> None:
    """A read spreads over the chunks from its first row to its last, for as long as it took."""
    cells = max(1, -(-rows // chunk_rows))
    bands = min(BANDS, cells)
    began = reads["at_seconds"].min()
    span = (reads["at_seconds"] + reads["seconds"]).max() - began
    heat = np.zeros((bands, MOMENTS))
    moments_a_second = (MOMENTS - 1e-6) / span
    starts = ((reads["at_seconds"] - began) * moments_a_second).astype(int)
    ends = ((reads["at_seconds"] + reads["seconds"] - began) * moments_a_second).astype(int)
    lows = reads["first_row"].clip(0) // chunk_rows * bands // cells
    highs = reads["last_row"].clip(0) // chunk_rows * bands // cells
    for start, end, low, high, length in zip(starts, ends, lows, highs, reads["rows"], strict=True):
        patch = heat[low : high + 1, start : max(end, start + 1)]
        patch += length / max(1, len(patch))
    if heat.any():
        colours = LinearSegmentedColormap.from_list("heat", [BLUE + "66", BLUE])
        extent = (began, began + span, 0, cells)
        shown = np.ma.masked_equal(heat, 0)
        axes.imshow(shown, colours, Normalize(0), aspect="auto", interpolation="nearest", origin="lower", extent=extent)
    whole_ticks(axes.yaxis)
    axes.yaxis.set_minor_locator(NullLocator())
