"""How well batches are shuffled."""

from collections import Counter
from collections.abc import Hashable, Sequence


def _unlike(groups: Sequence[Hashable]) -> float:
    """The chance that two of them differ."""
    return 1 - sum(count * (count - 1) for count in Counter(groups).values()) / (len(groups) * (len(groups) - 1))


def mixing(batches: Sequence[Sequence[Hashable]], groups: int | None = None) -> float:
    """From 0, where each batch holds one group, to 1, where a batch is as varied as all batches together.

    Where these are only the first batches, `groups` says how many equal groups the whole data has.
    """
    batches = [batch for batch in batches if len(batch) > 1]
    if not batches:
        return 1.0
    overall = 1 - 1 / groups if groups else _unlike([group for batch in batches for group in batch])
    if not overall:
        return 1.0
    return min(1.0, sum(map(_unlike, batches)) / len(batches) / overall)
