"""In a worker: finds the sample that a collator has failed on, by trying the collator on fewer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dsexplore.base.aliases import Collator, Sample

DEEPEST = 4  # levels of a sample that are compared
MOST_FIELDS = 8  # a longer list is one value, such as token ids
PAD = "Resize, crop or pad every sample to one shape, or pass a collate_fn that pads, as with pad_sequence."


class Oddity(NamedTuple):
    """The position of the sample at fault, what is odd about it, and a fix."""

    at: int | None
    text: str
    fix: str


class _Form(NamedTuple):
    """What a collator sees of one field of a sample."""

    text: str
    is_size: bool = False


ABSENT = _Form("nothing")


def fresh(samples: Sample) -> Sample:
    """Collators often pop keys, which would spoil the samples for a second try."""
    if type(samples) is not list:
        return samples
    return [dict(each) if type(each) is dict else each for each in samples]


def _forms(value: Sample, name: str = "sample", depth: int = DEEPEST) -> dict[str, _Form]:
    if depth and isinstance(value, Mapping):
        items = list(value.items())
    elif depth and isinstance(value, list | tuple) and len(value) <= MOST_FIELDS and not _is_flat(value):
        items = list(enumerate(value))
    else:
        return {name: _form(value)}
    forms = {name: _Form(f"type {type(value).__name__}")}
    for key, item in items:
        forms |= _forms(item, f"{name}[{key!r}]", depth - 1)
    return forms


def _form(value: Sample) -> _Form:
    if getattr(value, "shape", None) is not None:
        return _Form(f"shape {tuple(value.shape)}", is_size=True)
    if isinstance(value, list | tuple):
        return _Form(f"length {len(value):,}", is_size=True)
    return _Form("None" if value is None else f"type {type(value).__name__}")


def _is_flat(values: Sequence[object]) -> bool:
    return all(isinstance(value, int | float) for value in values)


class _Comparison:
    """How each of some samples differs from the usual one."""

    def __init__(self, samples: list[Sample]) -> None:
        self._forms = [_forms(sample) for sample in samples]
        names = dict.fromkeys(name for each in self._forms for name in each)
        self._counts = {name: Counter(each.get(name, ABSENT) for each in self._forms) for name in names}
        # A field that always varies is least likely at fault.
        self.names = sorted(names, key=lambda name: len(self._counts[name]) > 2)

    def oddities(self, at: int, names: Iterable[str]) -> list[Oddity]:
        """One for each of these fields in which this sample differs."""
        found = []
        for name in names:
            own = self._forms[at].get(name, ABSENT)
            usual, count = self._counts[name].most_common(1)[0]
            if own == usual:
                continue
            if 2 * count > len(self._forms):
                text = f"{name} has {own.text}, where most have {usual.text}"
            else:
                text = f"{name} has {own.text}, where another has {usual.text}, and they vary"
            found.append(Oddity(at, text, PAD if own.is_size else "Give every sample the same fields and types."))
        return found


def _works(collate: Collator, samples: list[Sample]) -> bool:
    try:
        collate(fresh(samples))
    except Exception:
        return False
    return True


def odd_one(collate: Collator, samples: list[Sample], others: list[Sample]) -> Oddity:
    """Of the samples that the collator has failed on. `others` help to say what is usual."""
    comparison = _Comparison([*samples, *others])
    alone = [_works(collate, [sample]) for sample in samples]
    if not all(alone) and (any(alone) or any(_works(collate, [sample]) for sample in others)):
        at = alone.index(False)
        oddities = comparison.oddities(at, comparison.names)
        text = oddities[0].text if oddities else "it fails on this sample alone"
        return Oddity(at, text, "Mend that sample, or leave it out of the dataset.")
    return _spoiler(collate, samples, comparison)


def _spoiler(collate: Collator, samples: list[Sample], comparison: _Comparison) -> Oddity:
    """A collator that pads takes some differences in its stride, so only one whose removal helps is blamed."""
    for names in [*([name] for name in comparison.names), comparison.names]:
        oddities = [comparison.oddities(at, names) for at in range(len(samples))]
        usual = [sample for sample, found in zip(samples, oddities, strict=True) if not found]
        if any(oddities) and _works(collate, usual or samples[:1]):
            return next(found[-1] for found in oddities if found)
    return Oddity(None, "", "Return tensors, arrays, numbers or text from the dataset, or mend the collate_fn.")
