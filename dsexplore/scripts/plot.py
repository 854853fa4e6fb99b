"""A script's memory over time, and its waits."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes

from dsexplore.report.canvas import BLUE, GREEN, GREY, GRID, INK, ORANGE, PINK, RED, Plot, byte_unit, canvas, legend
from dsexplore.scripts.tables import OTHER_PROCESSES

RANK_COLOURS = (BLUE, ORANGE, GREEN, PINK)  # more ranks than these share a colour and a name
SHOWN_BARS = 16
BAR_INCHES = 0.24
MARGIN_INCHES = 0.45  # for the legend and the caption of each plot
MINUTES_FROM_SECONDS = 600


def plot_run(memory: pd.DataFrame, worker_memory: pd.DataFrame, loaders: pd.DataFrame) -> Plot:
    """The memory of each rank, that of each worker, and the share of waiting of each loader and rank."""
    bars = loaders.dropna(subset="wait_share").nlargest(SHOWN_BARS, "wait_seconds").sort_values(["name", "rank"])
    inches = [1.8]
    if len(worker_memory):
        inches.append(1.0)
    if len(bars):
        inches.append(BAR_INCHES * len(bars))
    figure, axes = canvas(len(inches), height=sum(inches) + MARGIN_INCHES * len(inches), height_ratios=inches)
    ranks = sorted(set(memory["rank"]) - {OTHER_PROCESSES})
    colours = {**dict(zip(ranks, cycle(RANK_COLOURS), strict=False)), OTHER_PROCESSES: GREY}
    names = {rank: f"rank {rank}" for rank in ranks}
    if len(ranks) > len(RANK_COLOURS):
        colours.update(dict.fromkeys(ranks, BLUE))
        names = dict.fromkeys(ranks, f"each of {len(ranks):,} ranks")
    names[OTHER_PROCESSES] = "other processes, and ranks as they start"
    span = max(memory["seconds"], default=0)
    _lines(axes[0], memory, ["rank", "node"], colours, names, span, "memory")
    if len(memory):
        legend(axes[0])
    if len(worker_memory):
        axes[1].sharex(axes[0])
        axes[0].set_xlabel("")
        _lines(axes[1], worker_memory, ["rank", "node", "loader", "worker"], colours, {}, span, "each worker")
    if len(bars):
        _waits(axes[-1], bars)
    return figure


def _lines(
    axes: Axes,
    memory: pd.DataFrame,
    whose: list[str],
    colours: dict[int, str],
    names: dict[int, str],
    span_seconds: float,
    caption: str,
) -> None:
    scale, unit = byte_unit(max(memory["memory_bytes"], default=0))
    divisor, time_unit = (60, "min") if span_seconds > MINUTES_FROM_SECONDS else (1, "s")
    named = set[str | None]()
    for _, rows in memory.groupby(whose):
        rank = rows["rank"].iloc[0]
        name = names.get(rank)
        axes.plot(
            rows["seconds"] / divisor,
            rows["memory_bytes"] / scale,
            label=None if name in named else name,
            color=colours.get(rank, GREY),
            marker="." if len(rows) == 1 else None,
            alpha=0.85,
        )
        named.add(name)
    axes.set(ylabel=f"{caption} ({unit})", xlabel=f"time since the start ({time_unit})")
    axes.set_ylim(0, 1.1 * max(memory["memory_bytes"], default=0) / scale or 1)
    axes.grid(axis="y", color=GRID)


def _waits(axes: Axes, loaders: pd.DataFrame) -> None:
    """Names stand beside their bars, as on the axis they would squeeze the plots above."""
    places = range(len(loaders))
    waiting = 100 * loaders["wait_share"]
    axes.barh(places, waiting, 0.7, color=RED, alpha=0.85, label="waiting for data")
    rest = axes.barh(places, 100 - waiting, 0.7, left=waiting, color=GREY, alpha=0.5, label="training step")
    labels = [f"{row['wait_share']:.0%}   {row['name']}, rank {row['rank']}" for row in loaders.to_dict("records")]
    axes.bar_label(rest, labels, padding=5, color=INK, fontsize=9, parse_math=False)
    axes.set(xticks=[], yticks=[], xlim=(0, 170), ylim=(len(loaders) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    legend(axes)
