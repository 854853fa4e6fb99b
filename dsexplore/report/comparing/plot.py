"""Figures before and after, as pairs of bars."""

from collections.abc import Sequence
from typing import NamedTuple

from dsexplore.report.canvas import BLUE, GREEN, GREY, INK, RED, Plot, canvas

COLOURS = {"worse": RED, "better": GREEN}
SHOWN_PAIRS = 12
PAIR_INCHES = 0.55
LONGEST_LINE = 1.4  # of the longer bar. Noise that goes further is cut there
NAME_CHARACTERS = 48


class Pair(NamedTuple):
    """Each sequence has the figure before, and that after."""

    name: str
    values: Sequence[float]
    ranges: Sequence[tuple[float, float]]
    labels: Sequence[str]
    outcome: str


def plot_pairs(pairs: Sequence[Pair]) -> Plot:
    """Each pair has its own scale, as their units differ. Those that changed come first."""
    pairs = sorted(pairs, key=lambda pair: pair.outcome not in COLOURS)[:SHOWN_PAIRS]
    figure, (axes,) = canvas(height=0.4 + PAIR_INCHES * len(pairs))
    for at, pair in enumerate(pairs):
        scale = max(pair.values) or 1
        captions = (f"before: {pair.labels[0]}", f"after: {pair.labels[1]}, {pair.outcome}")
        colours = (GREY, COLOURS.get(pair.outcome, BLUE))
        for side, place in enumerate((at - 0.18, at + 0.18)):
            low, high = (min(end / scale, LONGEST_LINE) for end in pair.ranges[side])
            axes.barh(place, pair.values[side] / scale, 0.32, color=colours[side], alpha=0.45)
            axes.plot([low, high], [place, place], color=INK, marker="|", markersize=6, linewidth=1.2)
            axes.text(high + 0.03, place, captions[side], color=INK, fontsize=9, va="center", parse_math=False)
    axes.set_yticks(range(len(pairs)), [pair.name[:NAME_CHARACTERS] for pair in pairs], parse_math=False)
    caption = "a line spans the noise; two that do not overlap show a change"
    axes.set(xticks=[], xlabel=caption, xlim=(0, LONGEST_LINE + 0.9), ylim=(len(pairs) - 0.5, -0.5))
    return figure
