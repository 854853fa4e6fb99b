"""The memory of a dataset build by batch size."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from dsexplore.base.units import format_bytes, format_seconds
from dsexplore.builds.tuning.result import Peak
from dsexplore.report.canvas import BLUE, GREY, GRID, INK, RED, Plot, canvas, labelled_bars, legend

STORAGE = {
    "disk_bytes": ("audio on disk, a row", format_bytes),
    "peak_bytes": ("peak at the current batch size", format_bytes),
    "decode_seconds": ("decoding, a row", format_seconds),
}


def plot_forecast(
    curve: Sequence[Peak],
    built: Sequence[Peak],
    named: Mapping[str, Peak],
    budget_bytes: int,
    lever: str,
    storage: pd.DataFrame,
) -> Plot:
    """The forecast above, and below it the cost of each form in `storage`, if there are any."""
    mosaic = [["curve"] * len(STORAGE)]
    heights = [2.4]
    if not storage.empty:
        mosaic.append(list(STORAGE))
        heights.append(1)
    figure, (axes, *costs) = canvas(height=1.6 + 1.5 * len(mosaic), mosaic=mosaic, height_ratios=heights)
    _draw_curve(axes, curve, built, named, budget_bytes)
    axes.set(xlabel=lever, ylabel="peak memory")
    for panel, (column, (caption, show)) in zip(costs, STORAGE.items(), strict=False):
        labelled_bars(panel, storage["form"], storage[column], map(show, storage[column]), caption)
        panel.tick_params(labelleft=panel is costs[0])
    return figure


def _draw_curve(
    axes: Axes, curve: Sequence[Peak], built: Sequence[Peak], named: Mapping[str, Peak], budget_bytes: int
) -> None:
    axes.loglog(*zip(*curve, strict=True), "--", color=GREY, label="predicted for the whole job")
    if built:
        axes.plot(*zip(*built, strict=True), "o", color=GREY, markersize=5, label="measured in a short build")
    peaks = [peak.peak_bytes for peak in (*curve, *built)]
    if budget_bytes < 4 * max(peaks):  # a distant budget would flatten the rest
        axes.axhline(budget_bytes, color=RED, linewidth=1, label=f"budget, {format_bytes(budget_bytes)}")
        peaks.append(budget_bytes)
    for name, place in named.items():
        axes.plot(*place, "o", color=RED if place.peak_bytes > budget_bytes else BLUE, markersize=9)
        offset = (8, -14) if name == "best" else (-10, 6)
        side = "left" if name == "best" else "right"
        text = f"{name}: {place.size:,}, {format_bytes(place.peak_bytes)}"
        axes.annotate(text, place, offset, textcoords="offset points", color=INK, fontsize=9, ha=side)
    axes.set_ylim(min(peaks) / 1.7, max(peaks) * 1.7)
    ticks = [size for size, _ in curve][:: -1 - len(curve) // 12]
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.yaxis.set_major_locator(LogLocator(2))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda size, _: format_bytes(size).replace(".0 ", " ")))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.grid(axis="y", color=GRID)
    legend(axes)
