"""The memory of a dataset build by batch size."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from dsexplore.base.units import format_bytes, format_seconds
from dsexplore.report.canvas import BLUE, GREY, GRID, INK, RED, Plot, canvas, labelled_bars, legend

Place = tuple[int, int]  # a batch size and its bytes
STORAGE = {
    "disk_bytes": ("audio on disk, a row", format_bytes),
    "peak_bytes": ("peak at the current batch size", format_bytes),
    "decode_seconds": ("decoding, a row", format_seconds),
}


def plot_forecast(
    curve: Sequence[Place],
    built: Sequence[Place],
    marks: Mapping[str, Place],
    budget_bytes: int,
    lever: str,
    storage: pd.DataFrame,
) -> Plot:
    """The forecast above, and below it the cost of each form in `storage`, if there are any."""
    mosaic = [["curve"] * 3, list(STORAGE)][: 1 + (not storage.empty)]
    figure, (axes, *costs) = canvas(
        height=1.6 + 1.5 * len(mosaic), mosaic=mosaic, height_ratios=[2.4, 1][: len(mosaic)]
    )
    _draw_curve(axes, curve, built, marks, budget_bytes)
    axes.set(xlabel=lever, ylabel="peak memory")
    for panel, (column, (caption, show)) in zip(costs, STORAGE.items(), strict=False):
        labelled_bars(panel, storage["form"], storage[column], map(show, storage[column]), caption)
        panel.tick_params(labelleft=panel is costs[0])
    return figure


def _draw_curve(
    axes: Any, curve: Sequence[Place], built: Sequence[Place], marks: Mapping[str, Place], budget_bytes: int
) -> None:
    axes.loglog(*zip(*curve, strict=True), "--", color=GREY, label="predicted for the whole job")
    if built:
        axes.plot(*zip(*built, strict=True), "o", color=GREY, markersize=5, label="measured in a short build")
    sizes = [size for _, size in (*curve, *built)]
    if budget_bytes < 4 * max(sizes):  # a distant budget would flatten the rest
        axes.axhline(budget_bytes, color=RED, linewidth=1, label=f"budget, {format_bytes(budget_bytes)}")
        sizes.append(budget_bytes)
    for name, place in marks.items():
        axes.plot(*place, "o", color=RED if place[1] > budget_bytes else BLUE, markersize=9)
        side = {"xytext": (8, -14), "ha": "left"} if name == "best" else {"xytext": (-10, 6), "ha": "right"}
        text = f"{name}: {place[0]:,}, {format_bytes(place[1])}"
        axes.annotate(text, place, textcoords="offset points", color=INK, fontsize=9, **side)
    axes.set_ylim(min(sizes) / 1.7, max(sizes) * 1.7)
    ticks = [size for size, _ in curve][:: -1 - len(curve) // 12]
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.yaxis.set_major_locator(LogLocator(2))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda size, _: format_bytes(size).replace(".0 ", " ")))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.grid(axis="y", color=GRID)
    legend(axes)
