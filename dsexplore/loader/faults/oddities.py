"""The fields of a sample or a batch, their figures, and what sets one sample apart from others."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.optional import is_instance

DEEPEST = 4  # levels of a sample that are looked at
MOST_ITEMS = 1024  # of one list or dict
MOST_FIELDS = 8  # a longer tuple of numbers is one value, such as token ids
MASK_NAMES = re.compile(r"mask|bias|pad", re.IGNORECASE)  # of fields in which infinity is meant
ARRAY = "an array"
PAD = "Resize, crop or pad every sample to one shape, or pass a collate_fn that pads, as with pad_sequence."
Path = tuple[object, ...]  # the keys that lead to a field


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def _is_column(value: Sequence[object]) -> bool:
    """Whether a list holds plain values, at any depth, and so is one field."""
    if isinstance(value, tuple) and len(value) <= MOST_FIELDS and not all(type(each) is str for each in value):
        return False
    first = value[0] if value else 0
    return _is_column(first) if isinstance(first, list) else isinstance(first, int | float | str | bytes)


def _members(value: Value, enters_objects: bool) -> Iterator[tuple[object, Value]] | None:
    if isinstance(value, Mapping):
        return iter(value.items())
    if isinstance(value, list | tuple):
        return None if _is_column(value) else enumerate(value)
    is_record = hasattr(value, "__dict__") and not (callable(value) or hasattr(value, "__array_interface__"))
    return iter(vars(value).items()) if enters_objects and is_record and not is_tensor(value) else None


def fields(value: Value, path: Path = (), enters_objects: bool = True) -> Iterator[tuple[Path, Value]]:
    """The arrays, lists and plain values in it."""
    members = _members(value, enters_objects) if len(path) < DEEPEST else None
    if members is None:
        yield path, value
        return
    for key, member in islice(members, MOST_ITEMS):
        yield from fields(member, (*path, key), enters_objects)


def spelled(root: str, path: Path) -> str:
    """Such as `sample['image']`."""
    return root + "".join(f"[{key!r}]" for key in path)


def numbers(value: Value) -> np.ndarray | None:
    """As an array, where it holds numbers."""
    if is_tensor(value):
        if str(value.layout) != "torch.strided" or value.is_nested or value.is_quantized or value.is_meta:
            return None
        is_foreign = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
        return (value.float() if is_foreign else value).numpy(force=True)
    if not isinstance(value, int | float | list | tuple) and not hasattr(value, "__array_interface__"):
        return None
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biufc" else None


def _may_be_fractional(value: Value) -> bool:
    """Without converting it, as a batch may hold a million token ids."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if is_tensor(value):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc")


def non_finite(value: Value, enters_objects: bool = True) -> dict[Path, str]:
    """For each field that has one, the word "NaN" or "infinity"."""
    found = {}
    for path, field in fields(value, (), enters_objects):
        array = numbers(field) if _may_be_fractional(field) else None
        if array is None or np.isfinite(array).all():
            continue
        if np.isnan(array).any():
            found[path] = "NaN"
        elif not MASK_NAMES.search(spelled("", path)):
            found[path] = "infinity"
    return found


class Figures(NamedTuple):
    """Of one field. Those of its values are NaN where it has no finite numbers."""

    kind: str
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    low: float = math.nan
    high: float = math.nan
    mean: float = math.nan

    @property
    def form(self) -> str:
        if self.shape is None:
            return self.kind
        return f"shape {self.shape}" if self.kind == ARRAY else f"length {self.shape[0]:,}"


ABSENT = Figures("nothing")
Described = dict[str, Figures]  # by the name of the field


def _figures(value: Value) -> Figures:
    array = numbers(value)
    kind = "None" if value is None else f"type {type(value).__name__}"
    shape = (len(value),) if isinstance(value, list | tuple) else None
    if array is None:
        return Figures(kind, shape)
    if hasattr(value, "shape") or hasattr(value, "__array_interface__"):
        kind = ARRAY
        shape = array.shape
    finite = np.abs(array) if array.dtype.kind == "c" else array
    finite = finite[np.isfinite(finite)]
    if not finite.size:
        return Figures(kind, shape, str(array.dtype))
    return Figures(
        kind, shape, str(array.dtype), float(finite.min()), float(finite.max()), float(finite.mean(dtype="f8"))
    )


def described(value: Value, root: str = "sample", enters_objects: bool = True) -> Described:
    return {spelled(root, path): _figures(field) for path, field in fields(value, (), enters_objects)}


class Oddity(NamedTuple):
    """What is odd, and the edit that would end that."""

    text: str = ""
    fix: str = ""


def _other_kind(name: str, own: Figures, others: list[Figures]) -> Oddity | None:
    usual, count = Counter(each.kind for each in others).most_common(1)[0]
    if own.kind == usual or 2 * count <= len(others):
        return None
    example = next(each for each in others if each.kind == usual)
    return Oddity(
        f"{name} has {own.form}, where most have {example.form}", "Give every sample the same fields and types."
    )


def _other_shape(name: str, own: Figures, others: list[Figures]) -> Oddity | None:
    """An axis that varies among the others may vary."""
    shapes = [each.shape for each in others if each.shape is not None]
    if own.shape is None or len(set(map(len, shapes))) != 1:
        return None
    axes = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    if len(axes) == len(own.shape) and all(axis in (None, size) for axis, size in zip(axes, own.shape, strict=True)):
        return None
    usual = others[0].form if None not in axes else "shape " + str(tuple(axes)).replace("None", "any")
    return Oddity(f"{name} has {own.form}, where most have {usual}", f"Make the dataset return {name} with {usual}.")


def _no_variety(name: str, own: Figures, others: list[Figures]) -> Oddity | None:
    size = math.prod(own.shape or ())
    if not size and all(math.prod(each.shape or ()) for each in others):
        return Oddity(f"{name} is empty")
    if size > 1 and own.low == own.high and all(each.low < each.high for each in others):
        return Oddity(f"{name} is {own.low:g} throughout, unlike any other")
    return None


def _other_dtype(name: str, own: Figures, others: list[Figures]) -> Oddity | None:
    dtypes = {each.dtype for each in others}
    if own.dtype and len(dtypes) == 1 and own.dtype not in dtypes:
        return Oddity(f"{name} is {own.dtype}, where the others are {dtypes.pop()}")
    return None


def _excesses(name: str, own: Figures, others: list[Figures]) -> Iterator[tuple[float, str]]:
    """How far it lies beyond the others, in their own spans. A whole number counts more, as it may be an index."""
    lows = [each.low for each in others if not math.isnan(each.low)]
    if lows:
        low = min(lows)
        high = max(each.high for each in others if not math.isnan(each.high))
        if "float" in own.dtype and own.low <= 0 <= low and own.low < low:  # which a root or a logarithm cannot take
            yield math.inf, f"{name} goes down to {own.low:g}, where {len(others)} others stay at {low:g} or above"
        excess, value = max((own.high - high, own.high), (low - own.low, own.low))
        if excess > 0:
            text = f"{name} reaches {value:g}, where {len(others)} others lie between {low:g} and {high:g}"
            yield excess / (high - low or 1) + ("int" in own.dtype), text
    longest = max(math.prod(each.shape or ()) for each in others)
    if (size := math.prod(own.shape or ())) > longest:
        yield size / (longest or 1), f"{name} has {own.form}, and so is larger than in {len(others)} others"


def set_apart(own: Described, others: list[Described]) -> Oddity:
    """The plainest way in which it differs from all the others."""
    names = dict.fromkeys([*own, *(others[0] if others else ())])
    compared = [(name, own.get(name, ABSENT), [each.get(name, ABSENT) for each in others]) for name in names if others]
    for test in (_other_kind, _other_shape, _no_variety, _other_dtype):
        for arguments in compared:
            if oddity := test(*arguments):
                return oddity
    excesses = sorted((each for arguments in compared for each in _excesses(*arguments)), reverse=True)
    return Oddity("; ".join(text for _, text in excesses[:2]))


def variety(samples: list[Described]) -> Oddity:
    """The first field whose form differs among samples, none of which is the odd one."""
    for name in dict.fromkeys(name for each in samples for name in each):
        all_figures = [each.get(name, ABSENT) for each in samples]
        forms = list(dict.fromkeys(each.form for each in all_figures))
        if len(forms) > 1:
            has_shapes = all(each.shape is not None for each in all_figures)
            fix = PAD if has_shapes else "Give every sample the same fields and types."
            return Oddity(f"{name} has {forms[0]} in one and {forms[1]} in another", fix)
    return Oddity()
