"""A histogram of each split's lengths in tokens."""

from collections.abc import Sequence

import numpy as np

from dsexplore.integrity.rows.tokens import TokenLengths
from dsexplore.report.canvas import BLUE, GRID, INK, ORANGE, Plot, canvas, whole_ticks

FAR = 2  # a limit so many times the longest row would squeeze the bars, and is not drawn


def plot_lengths(splits: Sequence[TokenLengths]) -> Plot:
    figure, grid = canvas(len(splits), height=0.6 + 1.5 * len(splits), sharex=True)
    for axes, lengths in zip(grid, splits, strict=True):
        limit = lengths.max_length
        colours = [ORANGE if limit and start > limit else BLUE for start in lengths.edges[:-1]]
        starts = np.array(lengths.edges[:-1]) - 0.5
        axes.bar(starts, lengths.counts, 0.92 * np.diff(lengths.edges), align="edge", color=colours)
        axes.set_title(str(lengths), loc="left", color=INK, fontsize=9.5, parse_math=False)
        axes.set_ylabel("rows")
        axes.grid(axis="y", color=GRID)
        axes.margins(y=0.25)
        whole_ticks(axes.xaxis)
        whole_ticks(axes.yaxis)
        if limit and limit < FAR * lengths.longest:
            axes.axvline(limit + 0.5, color=INK, linestyle="--", linewidth=1)
            words = f"  max_length {limit:,} cuts {lengths.truncated_rows:,}"
            axes.text(limit + 0.5, 0.97, words, transform=axes.get_xaxis_transform(), color=INK, fontsize=9, va="top")
    grid[-1].set_xlabel("tokens")
    return figure
