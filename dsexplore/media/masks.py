"""Segmentation masks: their classes, and their colours alone and over a picture."""

import numpy as np
from PIL import Image

from dsexplore.media.arrays import REAL, Array

# Okabe and Ito's, which colour-blind readers tell apart, and four more. Class 0 is black.
COLOURS = np.frombuffer(
    bytes.fromhex("e69f00 56b4e9 009e73 f0e442 0072b2 d55e00 cc79a7 882255 99dd55 7755ee aaffee"), np.uint8
).reshape(-1, 3)
VOID = 255  # and any negative class, which losses skip
VOID_COLOUR = (160, 160, 160)
OPACITY = 0.5


def classes_of(array: Array) -> Array | None:
    """As (height, width), from classes or from a plane of zeros and ones for each class or object. Else None."""
    if array.dtype.kind not in REAL or array.ndim not in (2, 3) or not array.size:
        return None
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and (array == array.round()).all()):
        return None
    if array.ndim == 2:
        return array.astype(np.int64)
    planes = np.moveaxis(array, -1, 0) if array.shape[2] < min(array.shape[:2]) else array
    if len(planes) == 1:
        return planes[0].astype(np.int64)
    if planes.min() < 0 or planes.max() > 1:
        return None
    is_covered = planes.any(axis=0)
    # Planes that cover everything have the background among them.
    return np.where(is_covered, planes.argmax(axis=0) + (not is_covered.all()), 0)


def coloured(classes: Array, is_binary: bool) -> Array:
    """RGB. The one class of a binary mask is white."""
    if is_binary:
        return np.repeat((classes[..., None] != 0).astype(np.uint8) * 255, 3, axis=2)
    colours = COLOURS[(classes - 1) % len(COLOURS)]
    colours[classes == 0] = 0
    colours[(classes == VOID) | (classes < 0)] = VOID_COLOUR
    return np.asarray(colours)


def laid_over(classes: Array, is_binary: bool, picture: Image.Image) -> Image.Image:
    """The picture with each class but 0 in its colour."""
    colours = coloured((classes != 0).astype(int) if is_binary else classes, is_binary=False)
    opacity = ((classes != 0) * round(255 * OPACITY)).astype(np.uint8)
    layer = Image.fromarray(np.dstack([colours, opacity])).resize(picture.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")
