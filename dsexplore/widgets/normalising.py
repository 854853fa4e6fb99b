"""Finds the Normalize among a loader's transforms, so that its pictures can be drawn in their true colours."""

from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Loader
from dsexplore.loader.structure import sent_to_workers
from dsexplore.measure.reach import walk
from dsexplore.media.arrays import Array

LIBRARIES = ("torchvision.", "albumentations.")
OVERSHOOT = 0.02  # beyond black and white, as from rounding to half precision


class Normalize(NamedTuple):
    """For each channel or for all, of pixels from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def undone(self, pixels: Array) -> Array | None:
        """From 0 to 1, channels last. None for what it cannot have made, such as a depth map."""
        channels = pixels.shape[-1] if pixels.ndim == 3 else 1
        if pixels.dtype.kind != "f" or not {len(self.mean), len(self.std)} <= {1, channels}:
            return None
        plain = pixels * np.array(self.std) + np.array(self.mean)
        return plain.clip(0, 1) if -OVERSHOOT <= plain.min() <= plain.max() <= 1 + OVERSHOOT else None


def normalize_of(loader: Loader) -> Normalize | None:
    """None also where there are several that differ, as nothing tells which made a picture."""
    found = set()
    for _, step in walk(sent_to_workers(loader)):
        kind = type(step)
        is_normalize = kind.__name__ == "Normalize" and kind.__module__.startswith(LIBRARIES)
        if is_normalize and getattr(step, "normalization", "standard") == "standard":
            found.add(Normalize(_numbers(step.mean), _numbers(step.std)))
    return found.pop() if len(found) == 1 else None


def _numbers(values: object) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).ravel().tolist())
