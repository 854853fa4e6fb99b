"""Memory over time."""

import pandas as pd

from dsexplore.report.canvas import GRID, INK, MEMORY_PARTS, PINK, RED, Plot, byte_unit, canvas, legend

MOST_MARKS = 400  # more would be one solid line
MARKS = {"writer": ("writer flush", "v", PINK), "loader": ("loader batch", "|", INK)}


def plot_timeline(samples: pd.DataFrame, batches: pd.DataFrame, limit_bytes: int | None) -> Plot:
    """The parts of memory stacked, with a mark above each batch."""
    figure, (axes,) = canvas(height=3.2)
    peak = samples["memory_bytes"].max()
    scale, unit = byte_unit(peak)
    parts = [column for column in MEMORY_PARTS if samples[column].max() > peak / 200]
    labels, colours = zip(*(MEMORY_PARTS[column] for column in parts), strict=True)
    axes.stackplot(samples["seconds"].to_numpy(), samples[parts].to_numpy().T / scale, labels=labels, colors=colours)
    for source, (label, marker, colour) in MARKS.items():
        if len(marks := batches[batches["source"] == source]):
            marks = marks.iloc[:: len(marks) // MOST_MARKS + 1]
            heights = (marks["memory_bytes"] + 0.04 * peak) / scale
            axes.plot(marks["seconds"], heights, marker, color=colour, markersize=6, label=label, clip_on=False)
    if limit_bytes and limit_bytes < 3 * peak:  # a distant limit would flatten the rest
        axes.axhline(limit_bytes / scale, color=RED, linestyle="--", linewidth=1, label="limit")
        peak = max(peak, limit_bytes)
    axes.set(xlabel="seconds", ylabel=f"memory ({unit})", ylim=(0, 1.1 * peak / scale))
    axes.margins(x=0)
    axes.grid(axis="y", color=GRID)
    legend(axes)
    return figure
