"""The pictures and arrays inside what a step gives. Nothing here has a picture decoded."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.optional import is_instance
from dsexplore.base.units import listed

CHANNELS = (1, 3, 4)
LEAST_SIDE = 16  # a narrower array is a list of boxes or points
MOST_ITEMS = 4096  # of a list: all the samples of a batch, and not all of a list of tokens
DEPTH = 4
DESCRIBED = 2  # such as a picture and its mask


class Pictures(NamedTuple):
    width: int
    height: int
    number: int = 1

    @property
    def pixels(self) -> int:
        """Of each."""
        return self.width * self.height

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"


def is_picture(value: object) -> bool:
    return is_instance(value, "PIL.Image", "Image")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")


def leaves(value: Value, depth: int = DEPTH) -> Iterator[Value]:
    """The pictures, arrays and tensors."""
    if is_picture(value) or (is_array(value) and value.ndim and not getattr(value, "is_nested", False)):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS):
            if not isinstance(item, int | float | str):
                yield from leaves(item, depth - 1)
    elif depth and isinstance(value, Mapping):  # a tokenizer's result; asking another mapping might read a file
        yield from leaves(getattr(value, "data", None), depth)


def pictures(leaf: Value) -> Pictures | None:
    """An array is taken for pictures with their channels first, last or left out."""
    if is_picture(leaf):
        return Pictures(*leaf.size)
    shape = list(leaf.shape)
    if len(shape) > 2 and shape[-1] in CHANNELS:
        del shape[-1]
    elif len(shape) > 2 and shape[-3] in CHANNELS:
        del shape[-3]
    if len(shape) < 2 or min(shape[-2:]) < LEAST_SIDE:
        return None
    return Pictures(shape[-1], shape[-2], math.prod(shape[:-2]))


def _described(leaf: Value) -> str:
    if is_picture(leaf):
        return f"{leaf.mode} picture {leaf.width}×{leaf.height}"
    return f"{str(leaf.dtype).removeprefix('torch.')} {'×'.join(map(str, leaf.shape))}"


def described(value: Value) -> str:
    """Such as "RGB picture 1200×900" or "float32 3×224×224". Empty for a value that has neither."""
    return listed(dict.fromkeys(map(_described, leaves(value))), DESCRIBED)
