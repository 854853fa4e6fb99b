"""A tuner's trials, side by side."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from dsexplore.base.units import format_bytes, format_rate
from dsexplore.measure.runner import Status
from dsexplore.report.canvas import BLUE, GREY, GRID, INK, RED, Plot, byte_unit, canvas, labelled_bars


class Bar(NamedTuple):
    label: str
    rows_per_second: float
    peak_bytes: int
    status: Status
    is_best: bool

    @property
    def colour(self) -> str:
        if self.status != "ok":
            return RED
        return BLUE if self.is_best else GREY

    @property
    def length(self) -> float:
        """A trial that did not finish has no speed."""
        return self.rows_per_second if self.rows_per_second > 0 else 0

    @property
    def note(self) -> str:
        parts = []
        if self.length:
            parts.append(format_rate(self.rows_per_second))
        if self.status != "ok":
            parts.append(self.status)
        return ", ".join(parts)


class Ranking(NamedTuple):
    names: Sequence[str]
    values: Sequence[float]
    labels: Sequence[str]
    caption: str


def plot_trials(bars: Sequence[Bar], budget_bytes: int, ranking: Ranking | None = None) -> Plot:
    """Speed on the left, and memory against the budget on the right."""
    heights = [len(bars)]
    mosaic = [["speed", "memory"]]
    if ranking:
        heights.append(len(ranking.names))
        mosaic.append(["ranking", "ranking"])
    height = 0.3 + 0.5 * len(heights) + 0.34 * sum(heights)
    figure, (speed, memory, *below) = canvas(height=height, mosaic=mosaic, width_ratios=[3, 2], height_ratios=heights)
    memory.sharey(speed)
    memory.tick_params(labelleft=False)
    _draw_speeds(speed, bars)
    _draw_peaks(memory, bars, budget_bytes)
    for axes in (speed, memory):
        axes.set_xlim(left=0)
        axes.grid(axis="x", color=GRID)
    if ranking:
        labelled_bars(below[0], *ranking)
    return figure


def _draw_speeds(axes: Axes, bars: Sequence[Bar]) -> None:
    places = range(len(bars))
    drawn = axes.barh(places, [bar.length for bar in bars], 0.65, color=[bar.colour for bar in bars])
    axes.bar_label(drawn, [bar.note for bar in bars], padding=4, color=INK, fontsize=9)
    axes.set_yticks(places, [textwrap.fill(bar.label, 44) for bar in bars], parse_math=False, fontsize=8.5)
    axes.invert_yaxis()
    axes.set(xlabel="rows a second", xticks=[])
    axes.margins(x=0.4)


def _draw_peaks(axes: Axes, bars: Sequence[Bar], budget_bytes: int) -> None:
    highest = max(bar.peak_bytes for bar in bars)
    scale, unit = byte_unit(highest)
    peaks = [bar.peak_bytes / scale for bar in bars]
    drawn = axes.barh(range(len(bars)), peaks, 0.65, color=[bar.colour for bar in bars])
    if budget_bytes < 2 * highest:  # a distant budget would shrink the bars to nothing
        axes.axvline(budget_bytes / scale, color=RED, linestyle="--", linewidth=1)
    else:
        axes.bar_label(drawn, fmt=format_rate, padding=4, color=INK, fontsize=9)
    axes.set_xlabel(f"peak memory ({unit})\nbudget {format_bytes(budget_bytes)}")
    axes.margins(x=0.18)
