"""What the rows that wait in an Arrow writer take in memory."""

import math
import sys
from collections.abc import Mapping

from dsexplore.base.aliases import Value

POINTER_BYTES = 8
BLOCK_BYTES = 16  # Python allocates in multiples of this
LOOKED_AT = 32  # items of a long list, which stand for the others
SMALL_INTEGERS = range(-5, 257)  # Python keeps one of each


def held_bytes(value: Value) -> int:
    """About the memory of a value with all that it holds. A float in a list takes 40 bytes, where Arrow needs 4."""
    if isinstance(value, Mapping):
        return sys.getsizeof(value) + sum(map(held_bytes, value.values()))
    if isinstance(value, list | tuple):
        some = value
        if value and isinstance(value[0], int | float):
            some = value[:: len(value) // LOOKED_AT + 1]
        return POINTER_BYTES * len(value) + sum(map(held_bytes, some)) * len(value) // (len(some) or 1)
    if isinstance(size := getattr(value, "nbytes", None), int) and getattr(value, "shape", None) != ():
        return size
    if hasattr(value, "getbands"):  # a Pillow image
        return value.width * value.height * len(value.getbands())
    if value is None or (isinstance(value, int) and value in SMALL_INTEGERS):
        return 0
    return math.ceil(sys.getsizeof(value) / BLOCK_BYTES) * BLOCK_BYTES
