"""What no file can make dsexplore go beyond. Each limit lies above what real data needs."""

from typing import Any

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import GIB, MIB, format_bytes

MAX_BRACE_NAMES = 1_000_000  # the largest public sets have a few hundred thousand shards
MAX_TAR_HEADER_BYTES = MIB  # an extended header holds a name and a few attributes
MAX_ARROW_HEADER_BYTES = 256 * MIB  # a schema with 100,000 columns or class names takes a few MiB
MAX_VALUE_BYTES = 256 * MIB  # a preview leaves a larger value unread; ten minutes of float stereo fit
MAX_DOCUMENT_BYTES = GIB  # of one JSON value; COCO's annotations have half of that
MAX_PIXELS = 100_000_000  # about 400 MB decoded
MAX_DEPTH = 100  # of JSON values and HDF5 groups
# Packed data may unpack to this size whatever its ratio, and beyond it by this ratio. gzip reaches 1,030 on zeros.
FREE_UNPACKED_BYTES = GIB
MAX_RATIO = 200


def over_limit(path: str, problem: str, fix: str) -> DamagedFileError:
    """The error for a file that may be whole, but that would take too much to read."""
    return DamagedFileError(path, problem, fix, codes.OVER_LIMIT)


def require_unpackable(path: str, part: str, packed_bytes: int, unpacked_bytes: int) -> None:
    """Refuse a part of a file that would unpack out of all proportion."""
    if unpacked_bytes > max(FREE_UNPACKED_BYTES, MAX_RATIO * packed_bytes):
        problem = (
            f"has {part} that unpacks from {format_bytes(packed_bytes)} to {format_bytes(unpacked_bytes)} or more, "
            f"which is over the limit of {format_bytes(FREE_UNPACKED_BYTES)} or {MAX_RATIO} times"
        )
        raise over_limit(path, problem, "If it is no damage, write it again unpacked or in smaller parts.")


def too_deep(path: str, place: str = "") -> DamagedFileError:
    """The error for values or groups that nest too far."""
    return over_limit(path, f"is nested over the limit of {MAX_DEPTH} levels{place}", "Flatten it.")


def is_too_deep(value: Any) -> bool:
    """Of parsed JSON."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for part in parts for item in part if isinstance(item, (dict, list))]
        if not level:
            return False
    return True
