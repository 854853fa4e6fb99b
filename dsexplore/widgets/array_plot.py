"""One array, as a line or a heatmap."""

import math

import numpy as np
from matplotlib.colors import LogNorm, Normalize, SymLogNorm

from dsexplore.media.arrays import Array, envelope
from dsexplore.report.canvas import BLUE, GRID, INK, Plot, canvas, whole_ticks

MAX_POINTS = 2000  # along one axis; a screen shows no more
FEW_POINTS = 40  # fewer get a dot each
LOG_RATIO = 100  # of the greatest magnitude to the median, from which a linear scale shows next to nothing
FLOOR_PERCENT = 1  # of the magnitudes lie below a log scale, as one rounding error would else stretch it
MOST_OBLONG = 2.5  # the ratio of the sides up to which a heatmap has square cells


def plot_array(array: Array) -> Plot:
    """A line for one axis, else a heatmap of the first slice over the last two."""
    array = np.atleast_1d(array.squeeze())
    return _line(array) if array.ndim == 1 else _heatmap(array)


def _real(array: Array) -> Array:
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _log_floor(values: Array) -> float | None:
    """The least magnitude on a log scale, where they need one."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not magnitudes.size or magnitudes.max() / LOG_RATIO < np.median(magnitudes):
        return None
    return float(np.percentile(magnitudes, FLOOR_PERCENT if np.nanmin(values) >= 0 else 50))


def _label(array: Array, is_log: bool) -> str:
    return ("magnitude" if array.dtype.kind == "c" else "value") + ", log scale" * is_log


def _line(array: Array) -> Plot:
    figure, (axes,) = canvas(width=4.6, height=2.0)
    whole_ticks(axes.xaxis)
    values = _real(array)
    floor = _log_floor(values)
    if floor and np.nanmin(values) > 0:
        axes.set_yscale("log")
    elif floor:
        axes.set_yscale("symlog", linthresh=floor)
        axes.yaxis.get_major_locator().set_params(numticks=7)
    axes.tick_params(which="minor", length=0)
    starts, low, high = envelope(values, MAX_POINTS)
    marker = "." if len(array) < FEW_POINTS else ""
    axes.plot(starts.repeat(2), np.stack([low, high], 1).ravel(), color=BLUE, lw=1, marker=marker)
    axes.grid(axis="y", color=GRID)
    axes.set(xlabel="index", ylabel=_label(array, bool(floor)))
    return figure


def _colour_scale(values: Array) -> Normalize | None:
    floor = _log_floor(values)
    if floor is None:
        return None
    return LogNorm(floor) if np.nanmin(values) >= 0 else SymLogNorm(floor)


def _heatmap(array: Array) -> Plot:
    first_slice = [0] * (array.ndim - 2)
    plane = array[tuple(first_slice)]
    has_square_cells = max(plane.shape) <= MOST_OBLONG * min(plane.shape)
    width = min(4.6, 1.5 + 2.3 * plane.shape[1] / plane.shape[0]) if has_square_cells else 4.6
    figure, (axes,) = canvas(width=width, height=2.8)
    whole_ticks(axes.xaxis)
    down, across = (math.ceil(length / MAX_POINTS) for length in plane.shape)
    extent = (-0.5, plane.shape[1] - 0.5, plane.shape[0] - 0.5, -0.5)
    values = _real(plane[::down, ::across])
    scale = _colour_scale(values)
    if isinstance(scale, LogNorm) and scale.vmin:
        values = np.maximum(values, scale.vmin)  # a zero would be left blank, as a NaN is
    aspect = "equal" if has_square_cells else "auto"
    image = axes.imshow(values, norm=scale, aspect=aspect, interpolation="nearest", extent=extent)
    whole_ticks(axes.yaxis)
    axes.set(xlabel=f"column of slice {first_slice}" if first_slice else "column", ylabel="row")
    bar = figure.colorbar(image, ax=axes)
    bar.outline.set_visible(False)
    bar.ax.tick_params(which="both", colors=INK, labelsize=9, length=0)
    bar.set_label(_label(array, scale is not None), color=INK, fontsize=9.5)
    return figure
