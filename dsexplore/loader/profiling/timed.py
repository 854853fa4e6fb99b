"""The steps of a sample with their times and names. A running job imports this, so it does without pandas."""

import re
from typing import TYPE_CHECKING, NamedTuple

from dsexplore.base.secrets import redact
from dsexplore.base.usercode import SHOWN_CHARACTERS
from dsexplore.loader.profiling.clock import Clock
from dsexplore.loader.profiling.places import LOADER_ITSELF, Place

if TYPE_CHECKING:
    from dsexplore.loader.cheaper.values import Kind


class Timed(NamedTuple):
    """A step as the child has measured it. `seconds` are for one sample."""

    place: Place
    seconds: float
    kind: "Kind"
    gives: str


def timed_steps(clock: Clock, sample_seconds: float) -> list[Timed]:
    """Every step that was followed or clocked, in order, and as yet of no known kind."""
    last = [place for place in (clock.places.collating, LOADER_ITSELF) if place]
    order = [*(place for place in clock.seen.order if place not in last), *last]
    total = sum(clock.steps.values()) or 1
    return [
        Timed(place, sample_seconds * clock.steps.get(place, 0) / total, "unknown", clock.seen.gives.get(place, ""))
        for place in order
    ]


def name_of(place: Place) -> str:
    """Call it in the kernel, which has the source of the notebook's cells."""
    if place.name or place.line is None:
        return place.name
    first = place.line
    lines = (first._replace(number=first.number + more).text for more in range(place.more_lines + 1))
    text = re.sub(r"(?<=[(\[{]) |,? (?=[)\]}])", "", " ".join(lines)) if place.more_lines else first.text
    return redact(text)[:SHOWN_CHARACTERS].strip() or f"a line of {first.function}"


def where_of(place: Place) -> str:
    if place.line is None:
        return redact(place.where)
    return place.line.place + ("" if place.line.function == "__getitem__" else f", in {place.line.function}")


def milliseconds(seconds: float) -> str:
    """A step may take far less than the tenth of one that `format_seconds` shows."""
    value = 1000 * seconds
    return f"{value:,.{0 if value >= 10 else 1 if value >= 1 else 2}f} ms"
