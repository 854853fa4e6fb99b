"""A tuner's trials, side by side."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from dsexplore.base.units import format_bytes, format_rate
from dsexplore.report.canvas import BLUE, GREY, GRID, INK, RED, Plot, byte_unit, canvas, labelled_bars


class Bar(NamedTuple):
    label: str
    rows_per_second: float
    peak_bytes: int
    status: str
    is_best: bool


class Ranking(NamedTuple):
    names: Sequence[str]
    values: Sequence[float]
    labels: Sequence[str]
    caption: str


def plot_trials(bars: Sequence[Bar], budget_bytes: int, ranking: Ranking | None = None) -> Plot:
    """Speed on the left, and memory against the budget on the right."""
    heights = [len(bars), len(ranking.names)] if ranking else [len(bars)]
    mosaic = [["speed", "memory"], ["ranking", "ranking"]][: len(heights)]
    height = 0.3 + 0.5 * len(heights) + 0.34 * sum(heights)
    figure, (speed, memory, *below) = canvas(height=height, mosaic=mosaic, width_ratios=[3, 2], height_ratios=heights)
    memory.sharey(speed)
    memory.tick_params(labelleft=False)
    if ranking:
        labelled_bars(below[0], *ranking)
    places = range(len(bars))
    colours = [RED if bar.status != "ok" else BLUE if bar.is_best else GREY for bar in bars]
    peak = max(bar.peak_bytes for bar in bars)
    scale, unit = byte_unit(peak)
    rates = speed.barh(
        places, [bar.rows_per_second if bar.rows_per_second > 0 else 0 for bar in bars], 0.65, color=colours
    )
    peaks = memory.barh(places, [bar.peak_bytes / scale for bar in bars], 0.65, color=colours)
    notes = [
        ", ".join([format_rate(bar.rows_per_second)] * (bar.rows_per_second > 0) + [bar.status] * (bar.status != "ok"))
        for bar in bars
    ]
    speed.bar_label(rates, notes, padding=4, color=INK, fontsize=9)
    speed.set_yticks(places, [textwrap.fill(bar.label, 44) for bar in bars], parse_math=False, fontsize=8.5)
    speed.invert_yaxis()
    speed.set(xlabel="rows a second", xticks=[])
    if budget_bytes < 2 * peak:  # a distant budget would shrink the bars to nothing
        memory.axvline(budget_bytes / scale, color=RED, linestyle="--", linewidth=1)
    else:
        memory.bar_label(peaks, fmt=format_rate, padding=4, color=INK, fontsize=9)
    memory.set_xlabel(f"peak memory ({unit})\nbudget {format_bytes(budget_bytes)}")
    for axes in (speed, memory):
        axes.margins(x=0.4 if axes is speed else 0.18)
        axes.set_xlim(left=0)
        axes.grid(axis="x", color=GRID)
    return figure
