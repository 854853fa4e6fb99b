"""Memory and time, batch by batch."""

import pandas as pd
from matplotlib.axes import Axes

from dsexplore.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    GRID,
    MEMORY_PARTS,
    ORANGE,
    PINK,
    RED,
    Plot,
    byte_unit,
    canvas,
    legend,
    whole_ticks,
)

STAGE_COLOURS = (BLUE, ORANGE, GREEN, PINK)
TIME_PARTS = {"step_seconds": ("training step", GREY), "wait_seconds": ("waiting for data", RED)}


def _stack(axes: Axes, batches: pd.DataFrame, parts: dict[str, tuple[str, str]], scale: float, name: str) -> None:
    edges = [*(batches["batch"] - 0.5), len(batches) - 0.5]
    floor = pd.Series(0, index=batches.index)
    for column, (label, colour) in parts.items():
        if len(batches) and batches[column].any():
            top = floor + batches[column] / scale
            axes.stairs(top, edges, baseline=floor, fill=True, color=colour, alpha=0.85, label=label)
            floor = top
    axes.set_ylabel(name)
    axes.set_ylim(bottom=0)
    axes.margins(x=0)
    axes.grid(axis="y", color=GRID)
    if floor.any():
        legend(axes)


def _stages(axes: Axes, stages: dict[str, float]) -> None:
    total = sum(stages.values()) or 1
    left = 0.0
    for (stage, seconds), colour in zip(stages.items(), STAGE_COLOURS, strict=False):
        axes.barh(0, 1000 * seconds, left=left, color=colour, alpha=0.85, label=f"{stage} {seconds / total:.0%}")
        left += 1000 * seconds
    axes.set(yticks=[], xlabel="the work for one batch (ms)")
    axes.margins(x=0)
    legend(axes)


def plot_batches(batches: pd.DataFrame, stages: dict[str, float] | None = None) -> Plot:
    """Memory by its parts, the time of each batch, and the seconds that one batch spends in each of `stages`."""
    ratios = [3, 2, 0.6] if stages else [3, 2]
    figure, (memory, times, *below) = canvas(len(ratios), height=5.2 if stages else 4.2, height_ratios=ratios)
    memory.sharex(times)
    memory.tick_params(labelbottom=False)
    if stages:
        _stages(below[0], stages)
    scale, unit = byte_unit(batches["memory_bytes"].max() if len(batches) else 0)
    _stack(memory, batches, MEMORY_PARTS, scale, f"memory ({unit})")
    _stack(times, batches, TIME_PARTS, 0.001, "time (ms)")
    total = (batches["wait_seconds"] + batches["step_seconds"]) * 1000
    caption = "batch"
    if len(total) > 2 and total.iloc[0] > 3 * total.iloc[1:].max():  # start-up would flatten all the others
        times.set_ylim(0, 1.5 * total.iloc[1:].max())
        caption = f"batch (the first took {total.iloc[0]:,.0f} ms, off the scale)"
    times.set_xlabel(caption)
    whole_ticks(times.xaxis)
    return figure
