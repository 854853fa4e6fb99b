"""How a batch's pictures are drawn in their true colours: with the loader's own Normalize undone, where it has one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Loader
from dsexplore.loader.structure import sent_to_workers
from dsexplore.measure.reach import walk
from dsexplore.media.arrays import Array, finite_part

# Those of torchvision, albumentations and people's own datasets, and those of transformers' image processors.
ATTRIBUTES = (("mean", "std"), ("image_mean", "image_std"))
OVERSHOOT = 0.02  # beyond black and white, as from rounding to half precision
LEAST_INSIDE = 0.8  # of the values; erasing and noise come after Normalize, and leave the range
LEVEL_TOLERANCE = 0.02  # of one of 255 levels
JUDGED_SIDE = 32  # pixels of each picture, each way


class Normalize(NamedTuple):
    """For each channel or for all, of pixels from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def undone(self, pixels: Array) -> Array:
        """Channels last."""
        return np.asarray(pixels * np.array(self.std) + np.array(self.mean))

    def inside(self, pixels: Array) -> float:
        """The share of the values that it can have made."""
        if not {len(self.mean), len(self.std)} <= {1, pixels.shape[-1]}:
            return 0
        return float((np.abs(self.undone(pixels) - 0.5) <= 0.5 + OVERSHOOT).mean())

    def gives_levels(self, pixels: Array) -> bool:
        """Whether undoing it gives whole levels of 8 bits, which no other mean and std would."""
        if self.inside(pixels) < LEAST_INSIDE:
            return False
        levels = self.undone(pixels) * 255
        return bool((np.abs(levels - levels.round()) < LEVEL_TOLERANCE).mean() >= LEAST_INSIDE)


USUAL = {
    "ImageNet's mean and std": Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CLIP's mean and std": Normalize((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "a mean and std of 0.5": Normalize((0.5,), (0.5,)),
}
FROM_0_TO_1 = Normalize((0,), (1,))
FROM_0_TO_255 = Normalize((0,), (1 / 255,))


class Drawing(NamedTuple):
    """`words` say what was done, and are empty where the pictures show as they are."""

    normalize: Normalize
    words: str = ""

    def levels(self, pixels: Array) -> Array:
        """As uint8."""
        return (np.nan_to_num(self.normalize.undone(pixels)).clip(0, 1) * 255).round().astype(np.uint8)


def drawing_of(pictures: Sequence[Array], known: Sequence[Normalize]) -> Drawing:
    """One for all pictures of a field, so that a dark one stays darker than a bright one. Channels last."""
    if all(each.dtype == np.uint8 for each in pictures):
        return Drawing(FROM_0_TO_255)
    finite = [part for part in map(finite_part, pictures) if part.size]
    low = min((float(each.min()) for each in finite), default=0)
    high = max((float(each.max()) for each in finite), default=0)
    if 0 <= low <= high <= 1:
        return Drawing(FROM_0_TO_1)
    if pictures[0].dtype.kind == "f" and len({each.shape[2:] for each in pictures}) == 1:
        pixels = np.concatenate([_some_pixels(each) for each in pictures])
        fitting = [each for each in known if each.inside(pixels) >= LEAST_INSIDE]
        if len(fitting) > 1:
            fitting = [each for each in fitting if each.gives_levels(pixels)]
        if fitting:
            return Drawing(fitting[0], "with Normalize undone")
        for name, usual in USUAL.items():
            if usual.gives_levels(pixels):
                return Drawing(usual, f"with {name} undone, as its values fit them")
    span = (high - low) or 1
    return Drawing(Normalize((-low / span,), (1 / span,)), f"stretched from {low:.3g} (black) to {high:.3g} (white)")


def _some_pixels(picture: Array) -> Array:
    """As (pixels, channels)."""
    some = picture[:: max(1, picture.shape[0] // JUDGED_SIDE), :: max(1, picture.shape[1] // JUDGED_SIDE)]
    return some.reshape(some.shape[0] * some.shape[1], -1)


def normalizes_of(loader: Loader) -> list[Normalize]:
    """Each mean and std that the loader's dataset or collator holds."""
    found: dict[Normalize, None] = {}
    for _, step in walk(sent_to_workers(loader)):
        held = getattr(step, "__dict__", {})
        if held.get("normalization", "standard") != "standard" or held.get("do_normalize") is False:
            continue
        for mean, std in ATTRIBUTES:
            with suppress(KeyError, TypeError, ValueError, RuntimeError):  # not there, or no numbers
                found[_of_levels(_numbers(held[mean]), _numbers(held[std]))] = None
    return list(found)


def _of_levels(mean: tuple[float, ...], std: tuple[float, ...]) -> Normalize:
    """A mean over 1 is that of pixels from 0 to 255."""
    top = 255 if max(mean) > 1 else 1
    return Normalize(tuple(each / top for each in mean), tuple(each / top for each in std))


def _numbers(values: object) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).ravel().tolist())
