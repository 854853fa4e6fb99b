"""In a worker: finds the sample that a collator has failed on, by trying the collator on fewer."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

DEEPEST = 4  # levels of a sample that are compared
MOST_FIELDS = 8  # a longer list is one value, such as token ids
ABSENT = "nothing"
PAD = "Resize, crop or pad every sample to one shape, or pass a collate_fn that pads, as with pad_sequence."


def fresh(samples: Any) -> Any:
    """Collators often pop keys, which would spoil the samples for a second try."""
    return [dict(each) if type(each) is dict else each for each in samples] if type(samples) is list else samples


def _forms(value: Any, name: str = "sample", depth: int = DEEPEST) -> dict[str, str]:
    if depth and isinstance(value, Mapping):
        items = list(value.items())
    elif depth and isinstance(value, list | tuple) and len(value) <= MOST_FIELDS and not _is_flat(value):
        items = list(enumerate(value))
    elif getattr(value, "shape", None) is not None:
        return {name: f"shape {tuple(value.shape)}"}
    elif isinstance(value, list | tuple):
        return {name: f"length {len(value):,}"}
    else:
        return {name: "None" if value is None else f"type {type(value).__name__}"}
    inner = [_forms(item, f"{name}[{key!r}]", depth - 1) for key, item in items]
    return {name: f"type {type(value).__name__}", **{key: form for each in inner for key, form in each.items()}}


def _is_flat(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def odd_one(collate: Callable[[Any], Any], samples: list[Any], others: list[Any]) -> tuple[int | None, str, str]:
    """The position of the sample at fault, what is odd about it, and a fix. `others` help to say what is usual."""

    def works(chosen: list[Any]) -> bool:
        try:
            collate(fresh(chosen))
        except Exception:
            return False
        return True

    forms = [_forms(sample) for sample in [*samples, *others]]
    names = list(dict.fromkeys(name for each in forms for name in each))
    counts = {name: Counter(each.get(name, ABSENT) for each in forms) for name in names}
    names.sort(key=lambda name: len(counts[name]) > 2)  # a field that always varies is least likely at fault

    def difference(at: int, name: str) -> str:
        own = forms[at].get(name, ABSENT)
        (usual, count) = counts[name].most_common(1)[0]
        beside = f"most have {usual}" if 2 * count > len(forms) else f"another has {usual}, and they vary"
        return f"{name} has {own}, where {beside}" if own != usual else ""

    alone = [works([sample]) for sample in samples]
    if not all(alone) and (any(alone) or any(works([sample]) for sample in others)):
        at = alone.index(False)
        odd = next(filter(None, (difference(at, name) for name in names)), "it fails on this sample alone")
        return at, odd, "Mend that sample, or leave it out of the dataset."
    # A collator that pads takes some differences in its stride, so only one whose removal helps is blamed.
    for fields in [*([name] for name in names), names]:
        odd_ones = {at: text for at in range(len(samples)) for name in fields if (text := difference(at, name))}
        if odd_ones and works([each for at, each in enumerate(samples) if at not in odd_ones] or samples[:1]):
            at, odd = next(iter(odd_ones.items()))
            is_size = " has shape " in odd or " has length " in odd
            return at, odd, PAD if is_size else "Give every sample the same fields and types."
    return None, "", "Return tensors, arrays, numbers or text from the dataset, or mend the collate_fn."
