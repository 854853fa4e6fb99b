"""Memory and time, batch by batch."""

import pandas as pd
from matplotlib.axes import Axes

from dsexplore.loader.profiling.steps import short_name, shown_steps, step_time
from dsexplore.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    GRID,
    INK,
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

STAGE_COLOURS = (BLUE, ORANGE, GREEN, PINK, GREY)
KIND_COLOURS = {"fixed": BLUE, "random": ORANGE, "unknown": GREY}
STEP_INCHES = 0.22
MARGIN_INCHES = 0.45  # for the legend and the caption of each plot
LABEL_ROOM = 2.6  # times the longest bar, so that the longest name fits beside it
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


def _steps(axes: Axes, steps: pd.DataFrame) -> None:
    """Names stand beside their bars, as on the axis they would squeeze the plots above."""
    steps = steps.reset_index()
    for kind, colour in KIND_COLOURS.items():
        rows = steps[steps["kind"] == kind]
        if len(rows):
            bars = axes.barh(rows.index, rows["seconds"], 0.7, color=colour, alpha=0.85, label=kind)
            labels = [f"{step_time(row.seconds)}   {short_name(row.step)}" for row in rows.itertuples()]
            axes.bar_label(bars, labels, padding=5, color=INK, fontsize=9, parse_math=False)
    legend(axes)
    axes.set(xticks=[], yticks=[], xlim=(0, LABEL_ROOM * steps["seconds"].max()), ylim=(len(steps) - 0.5, -0.5))
    axes.set_xlabel("the steps of one sample, in order")


def plot_batches(
    batches: pd.DataFrame, stages: dict[str, float] | None = None, steps: pd.DataFrame | None = None
) -> Plot:
    """Memory by its parts, the time of each batch, the `stages` of one batch, and the `steps` of one sample."""
    inches = [2.0, 1.3]
    shown = shown_steps(steps) if steps is not None else pd.DataFrame()
    if stages:
        inches.append(0.35)
    if len(shown):
        inches.append(STEP_INCHES * len(shown))
    height = sum(inches) + MARGIN_INCHES * len(inches)
    figure, (memory, times, *below) = canvas(len(inches), height=height, height_ratios=inches)
    memory.sharex(times)
    memory.tick_params(labelbottom=False)
    if stages:
        _stages(below[0], stages)
    if len(shown):
        _steps(below[-1], shown)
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
