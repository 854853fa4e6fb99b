"""What a bare array may stand for, going by its shape and its numbers."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # of whichever type the data has

NUMERIC = "biufc"  # the kinds of dtype
REAL = "biuf"
LEAST_CLIP = 2000  # samples of a sound


class PictureRule(NamedTuple):
    """The shapes that pass for a picture."""

    least_side: int
    channels: tuple[int, ...]


# A stored matrix is mostly features, and gets a heatmap with a scale. In a batch it is mostly a grey picture or a mask.
STORED_PICTURE = PictureRule(least_side=5, channels=(3, 4))
MOST_OBLONG = 4  # the ratio of the sides of a stored grey picture
BATCHED_PICTURE = PictureRule(least_side=8, channels=(1, 3, 4))


def pixels_of(array: Array, rule: PictureRule) -> Array | None:
    """As (height, width) or (height, width, channels), from either order of channels. None if it is no picture."""
    if array.dtype.kind not in REAL or array.ndim not in (2, 3):
        return None
    orders = [array[..., None]] if array.ndim == 2 else [np.moveaxis(array, 0, -1), array]
    for pixels in orders:
        height, width, channels = pixels.shape
        if channels in rule.channels and min(height, width) >= rule.least_side:
            return pixels[..., 0] if channels == 1 else pixels
    return None


def stored_pixels(array: Array) -> Array | None:
    """`pixels_of` a stored array. It is a grey picture only if it is square, or of bytes and not far from it."""
    pixels = pixels_of(array, STORED_PICTURE)
    if pixels is not None:
        return pixels
    grey = pixels_of(array, BATCHED_PICTURE)
    if grey is None:
        return None
    ratio = max(grey.shape) / min(grey.shape)
    return grey if ratio == 1 or (grey.dtype in (np.uint8, bool) and ratio <= MOST_OBLONG) else None


def is_shaped_like_sound(array: Array) -> bool:
    """Whether it is long, with one channel or two."""
    if array.dtype.kind not in REAL or array.ndim not in (1, 2):
        return False
    length = max(array.shape)
    return length >= LEAST_CLIP and array.size <= 2 * length


def is_wave(array: Array) -> bool:
    """Whether it swings around zero, within about full scale."""
    return array.dtype.kind == "f" and bool(-1.5 <= array.min() < 0 < array.max() <= 1.5)


def finite_part(array: Array) -> Array:
    """Its values that are neither NaN nor infinite. Where that is all, it is not copied."""
    is_finite = np.isfinite(array)
    return array if is_finite.all() else array[is_finite]


class Envelope(NamedTuple):
    """For each stretch of an array's first axis: where it starts, and its least and its greatest value."""

    starts: Array
    low: Array
    high: Array


def envelope(values: Array, bins: int) -> Envelope:
    """Of up to `bins` stretches."""
    starts = np.unique(np.linspace(0, len(values), bins, endpoint=False).astype(int))[: len(values)]
    return Envelope(starts, np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts))


def waveform(samples: Array, bins: int) -> Envelope:
    """The envelope of (samples, channels), over all channels."""
    starts, low, high = envelope(np.nan_to_num(samples, posinf=1, neginf=-1), bins)
    return Envelope(starts, low.min(1), high.max(1))
