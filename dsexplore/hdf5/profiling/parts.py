"""Divides the time of a block among opening files, finding objects, reading, and the rest."""

from collections.abc import Sequence
from typing import NamedTuple

OPENING = "opening files"
FINDING = "finding objects"
ATTRIBUTES = "attributes"
READING = "reading"
REST = "the rest"
# The calls of h5py that are timed beside its reads, each with its part.
PART_OF_CALL = {"open": OPENING, "close": OPENING, "lookup": FINDING, "listing": FINDING, "attribute": ATTRIBUTES}
# Of a DataLoader: the making of a batch, and the wait for one.
FETCH = "fetch"
NEXT = "next"


class Tally(NamedTuple):
    """One process. `seconds` is by the kind of call, with READING, and `own_seconds` went on profiling."""

    seconds: dict[str, float]
    own_seconds: float
    span_seconds: float  # from its first call of h5py to its last

    def of(self, part: str) -> float:
        return sum(seconds for call, seconds in self.seconds.items() if PART_OF_CALL.get(call, call) == part)


def block_parts(block_seconds: float, own: Tally, workers: Sequence[Tally]) -> dict[str, float]:
    """Seconds by part, which add up to the block without the profiler's own time.

    Workers run beside the block, so their time counts only as far as the block waited for them. That wait is divided
    as their work was.
    """
    busy = [each.seconds.get(FETCH) or each.span_seconds for each in workers]
    waited = own.seconds[NEXT] - own.seconds.get(FETCH, 0) if NEXT in own.seconds else max(busy, default=0)
    names = (OPENING, FINDING, ATTRIBUTES, READING)
    waited = min(waited, block_seconds - own.own_seconds - sum(map(own.of, names)))
    weight = min(1, max(0, waited) / sum(busy)) if sum(busy) else 0
    parts = {name: own.of(name) + weight * sum(each.of(name) for each in workers) for name in names}
    profiling = own.own_seconds + weight * sum(each.own_seconds for each in workers)
    return {**parts, REST: max(0, block_seconds - profiling - sum(parts.values()))}
