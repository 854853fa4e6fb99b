"""One look for every plot: no background, and inks that read on both a light and a dark page."""

import io
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dsexplore.base.units import GIB, KIB, MIB

INK = "#7b818a"
GRID = "#7b818a38"
# After Okabe and Ito, whose colours stay apart for colour-blind readers.
BLUE = "#2f86d0"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#e0562d"
PINK = "#cc79a7"
GREY = "#9aa0a6"
MEMORY_PARTS = {
    "main_bytes": ("main process", BLUE),
    "worker_bytes": ("workers", ORANGE),
    "shared_bytes": ("shared", GREEN),
}
SCREEN_DPI = 96


class Plot(Figure):
    """A figure that shows itself in a notebook once, with or without pyplot."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=1.5 * SCREEN_DPI)
        width, height = self.get_size_inches() * SCREEN_DPI
        return buffer.getvalue(), {"width": round(width), "height": round(height)}


def canvas(
    rows: int = 1, columns: int = 1, *, height: float, width: float = 8.4, mosaic: Any = None, **options: Any
) -> tuple[Plot, list[Any]]:
    """A figure and its axes, sized in inches. A `mosaic` of names lays out axes of unequal width."""
    figure = Plot(figsize=(width, height), layout="constrained", facecolor="none")
    if mosaic:
        grid = list(figure.subplot_mosaic(mosaic, **options).values())
    else:
        grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in grid:
        axes.set_facecolor("none")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GRID)
        axes.tick_params(colors=INK, labelsize=9, length=0)
        for label in (axes.xaxis.label, axes.yaxis.label):
            label.set(color=INK, fontsize=9.5, parse_math=False)
    return figure, grid


def legend(axes: Axes) -> None:
    """One line above the axes, where it hides no data."""
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, labelcolor=INK, fontsize=9, borderaxespad=0.1
    )


def labelled_bars(
    axes: Axes, names: Iterable[str], values: Iterable[float], labels: Iterable[str], caption: str
) -> None:
    """Bars from the top down, each with its figure in place of an axis."""
    names = list(names)
    values = list(values)
    bars = axes.barh(range(len(names)), values, 0.65, color=BLUE)
    axes.bar_label(bars, list(labels), padding=4, color=INK, fontsize=9)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    width = 1.45 * max(values, default=0) or 1  # with room for the longest bar's label
    axes.set(xticks=[], xlabel=caption, xlim=(0, width), ylim=(max(1, len(names)) - 0.5, -0.5))


def whole_ticks(axis: Axis) -> None:
    """Ticks for things that are counted."""
    axis.set_major_locator(MaxNLocator(nbins="auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def byte_unit(largest: float) -> tuple[int, str]:
    """The divisor and the name of the unit for an axis of bytes."""
    if largest >= 2 * GIB:
        return GIB, "GiB"
    if largest >= 2 * MIB:
        return MIB, "MiB"
    return KIB, "KiB"
