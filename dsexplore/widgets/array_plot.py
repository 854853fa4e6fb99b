"""One array, as a line or a heatmap."""

import math

import numpy as np

from dsexplore.media.arrays import Array, envelope
from dsexplore.report.canvas import BLUE, GRID, INK, Plot, canvas, whole_ticks

MAX_POINTS = 2000  # along one axis; a screen shows no more
FEW_POINTS = 40  # fewer get a dot each


def plot_array(array: Array) -> Plot:
    """A line for one axis, else a heatmap of the first slice over the last two."""
    array = np.atleast_1d(array.squeeze())
    return _line(array) if array.ndim == 1 else _heatmap(array)


def _real(array: Array) -> Array:
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _line(array: Array) -> Plot:
    figure, (axes,) = canvas(width=4.6, height=2.0)
    whole_ticks(axes.xaxis)
    starts, low, high = envelope(_real(array), MAX_POINTS)
    marker = "." if len(array) < FEW_POINTS else ""
    axes.plot(starts.repeat(2), np.stack([low, high], 1).ravel(), color=BLUE, lw=1, marker=marker)
    axes.grid(axis="y", color=GRID)
    axes.set(xlabel="index", ylabel="value")
    return figure


def _heatmap(array: Array) -> Plot:
    figure, (axes,) = canvas(width=4.6, height=2.8)
    whole_ticks(axes.xaxis)
    first_slice = [0] * (array.ndim - 2)
    plane = array[tuple(first_slice)]
    down, across = (math.ceil(length / MAX_POINTS) for length in plane.shape)
    extent = (-0.5, plane.shape[1] - 0.5, plane.shape[0] - 0.5, -0.5)
    image = axes.imshow(_real(plane[::down, ::across]), aspect="auto", interpolation="nearest", extent=extent)
    whole_ticks(axes.yaxis)
    axes.set(xlabel=f"column of slice {first_slice}" if first_slice else "column", ylabel="row")
    bar = figure.colorbar(image, ax=axes)
    bar.outline.set_visible(False)
    bar.ax.tick_params(colors=INK, labelsize=9, length=0)
    return figure
