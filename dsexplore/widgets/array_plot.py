"""One array, as a line or a heatmap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsexplore.report.canvas import BLUE, GRID, INK, Plot, canvas, whole_ticks

MAX_POINTS = 2000  # along one axis; a screen shows no more


def envelope(values: NDArray[Any], bins: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The starts of up to `bins` stretches of the first axis, with the least and greatest value in each."""
    starts = np.unique(np.linspace(0, len(values), bins, endpoint=False).astype(int))[: len(values)]
    return starts, np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)


def _real(array: NDArray[Any]) -> NDArray[Any]:
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def plot_array(array: NDArray[Any]) -> Plot:
    """A line for one axis, else a heatmap of the first slice over the last two."""
    array = np.atleast_1d(array.squeeze())
    figure, (axes,) = canvas(width=4.6, height=2.0 if array.ndim == 1 else 2.8)
    whole_ticks(axes.xaxis)
    if array.ndim == 1:
        starts, low, high = envelope(_real(array), MAX_POINTS)
        axes.plot(starts.repeat(2), np.stack([low, high], 1).ravel(), color=BLUE, lw=1, marker="." * (len(array) < 40))
        axes.grid(axis="y", color=GRID)
        axes.set(xlabel="index", ylabel="value")
        return figure
    plane = array[(0,) * (array.ndim - 2)]
    down, across = (-(-length // MAX_POINTS) for length in plane.shape)
    extent = (-0.5, plane.shape[1] - 0.5, plane.shape[0] - 0.5, -0.5)
    image = axes.imshow(_real(plane[::down, ::across]), aspect="auto", interpolation="nearest", extent=extent)
    whole_ticks(axes.yaxis)
    axes.set(xlabel="column" + f" of slice {[0] * (array.ndim - 2)}" * (array.ndim > 2), ylabel="row")
    bar = figure.colorbar(image, ax=axes)
    bar.outline.set_visible(False)
    bar.ax.tick_params(colors=INK, labelsize=9, length=0)
    return figure
