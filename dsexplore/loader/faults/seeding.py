"""The line of code that seeds a generator anew in each worker."""

import re
from collections.abc import Mapping

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.measure.randomness import RandomGenerator, generators
from dsexplore.measure.reach import walk

SEED = "{seed}"  # where the seed goes in a line


def seeding_lines(roots: Mapping[str, object]) -> dict[str, str]:
    """By the names of `generators`, apart from the global ones."""
    # albumentations hands its generators on to each transform, and has a method that replaces them all.
    owners = [name for name, value in walk(roots) if hasattr(type(value), "set_random_seed")]
    lines = {}
    for name, generator in generators(roots).items():
        path = name.strip("`")
        if owner := next((owner for owner in owners if re.match(re.escape(owner) + r"[.\[]", path)), None):
            lines[name] = f"{owner}.set_random_seed({SEED})"
        elif path != name:
            lines[name] = _in_place(path, generator)
    return lines


def _in_place(path: str, generator: RandomGenerator) -> str:
    """A new generator would not reach whatever else holds this one."""
    if isinstance(generator, np.random.Generator):
        return f"bits = {path}.bit_generator; bits.state = type(bits)({SEED}).state"
    method = "manual_seed" if is_instance(generator, "torch", "Generator") else "seed"
    return f"{path}.{method}({SEED})"
