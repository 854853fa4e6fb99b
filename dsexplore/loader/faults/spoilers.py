"""Finds the samples that spoil a batch, by putting them into a batch that works.

Samples are swapped and not removed, as a step may need its whole batch, and a collator more than one sample.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from dsexplore.base.aliases import Sample
from dsexplore.loader.faults.traces import Blame

Works = Callable[[list[Sample]], bool]
STAND_INS = 3  # samples that are tried as a whole batch, while no batch has worked
MOST_SPOILERS = 16  # against such a batch; more would say that its one sample is the odd one


class Spoilers(NamedTuple):
    """`places` are in the batch that failed. `mended` is that batch with samples of `healthy` there, and works."""

    blame: Blame
    places: tuple[int, ...] = ()
    healthy: tuple[Sample, ...] = ()
    mended: list[Sample] | None = None


def filled(samples: list[Sample], healthy: list[Sample]) -> list[Sample]:
    return samples + healthy[len(samples) :]


def _search(places: range, suspects: list[Sample], healthy: list[Sample], works: Works) -> Iterator[int]:
    """By halves, so that one among a thousand takes twenty tries."""
    if not places or works(filled([suspects[at] for at in places], healthy)):
        return
    if len(places) == 1:
        yield places[0]
        return
    middle = len(places) // 2
    yield from _search(places[:middle], suspects, healthy, works)
    yield from _search(places[middle:], suspects, healthy, works)


def _confirmed(places: list[int], samples: list[Sample], healthy: list[Sample], works: Works) -> Spoilers | None:
    """If the failure goes with them."""
    mended = [healthy[at % len(healthy)] if at in places else sample for at, sample in enumerate(samples)]
    return Spoilers("rows", tuple(places), tuple(healthy), mended) if places and works(mended) else None


def among_healthy(samples: list[Sample], healthy: list[Sample], works: Works) -> Spoilers:
    """`healthy` is a batch that has worked before."""
    if not works(healthy):
        return Spoilers("history")
    if len(samples) < len(healthy) and works(whole := filled(samples, healthy)):
        return Spoilers("size", healthy=tuple(healthy), mended=whole)
    places = list(_search(range(len(samples)), samples, healthy, works))
    if len(samples) < len(healthy):
        samples = filled(samples, healthy)
    return _confirmed(places, samples, healthy, works) or Spoilers("unknown")


def among_strangers(samples: list[Sample], others: list[Sample], works: Works) -> Spoilers:
    """No batch has worked yet, so one is made of a single sample. `others` help to say which samples are the few."""
    pool = samples + others
    most = min(MOST_SPOILERS, (len(pool) - 1) // 2)
    blame: Blame = "all"
    for sample in [*others, *samples][:STAND_INS]:
        healthy = [sample] * len(samples)
        if not works(healthy):
            continue
        blame = "many"
        places: list[int] = []
        for start in range(0, len(pool), len(samples)):
            for place in _search(range(len(pool))[start : start + len(samples)], pool, healthy, works):
                places.append(place)
                if len(places) > most:
                    break
        own = [place for place in places if place < len(samples)]
        if len(places) <= most and (found := _confirmed(own, samples, healthy, works)):
            return found._replace(healthy=tuple(each for at, each in enumerate(pool) if at not in places))
    return Spoilers(blame)
