"""The line of each field of a batch, as plain JSON."""

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.units import format_bytes
from dsexplore.media import arrays
from dsexplore.media.batches import Field
from dsexplore.widgets.base import View

LEAST_DIGITS = 4


def summary(field: Field, count: int) -> View:
    """A field's line, over all of its values."""
    numbers = field.numbers()
    finite = arrays.finite_part(numbers)
    has_spread = len(finite) > 1 and finite.dtype.kind == "f"
    return {
        "name": field.name,
        "type": field.type,
        "shape": _shape(field.values),
        "samples": _where(field, count),
        "range": _range(finite.min(), finite.max()) if len(finite) else "",
        "mean": f"{finite.mean(dtype=float):.3g} ± {finite.std(dtype=float):.3g}" if has_spread else "",
        "size": format_bytes(field.size_bytes),
        "problem": f"{len(numbers) - len(finite):,} NaN or infinite" if len(finite) < len(numbers) else "",
    }


def _where(field: Field, count: int) -> str:
    """Said only where the samples are not along the first axis."""
    if field.length != count:
        return "not by sample"
    return f"samples on axis {field.axis}" if field.axis else ""


def _shape(values: Value) -> str:
    if not isinstance(values, list):
        return str(values.shape) if isinstance(values, np.ndarray) else ""
    shapes = sorted({each.shape for each in values if isinstance(each, np.ndarray)})
    text = f"{len(values):,}"
    if shapes:
        text += f" × {shapes[0]}"
    if len(shapes) > 1:
        text += f" to {shapes[-1]}"
    return text


def _range(low: Value, high: Value) -> str:
    """With as many digits as tell its ends apart."""
    if not isinstance(low, np.floating):
        return f"{low} to {high}"
    ends = [f"{end:.{LEAST_DIGITS}g}" for end in (low, high)]
    is_close = low != high and high / 2 - low / 2 < abs(high) / 100
    return f"{low!s} to {high!s}" if is_close else " to ".join(ends)
