"""The table of a sample's steps, and how a profile shows it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from dsexplore.base.secrets import redact
from dsexplore.base.units import counted
from dsexplore.base.usercode import SHOWN_CHARACTERS
from dsexplore.loader.profiling.places import COLUMN_PLACES, LOADER_ITSELF, Place, Places
from dsexplore.loader.profiling.walkthrough import Walkthrough
from dsexplore.report.results import Table

if TYPE_CHECKING:
    from dsexplore.loader.cheaper.values import Kind

COLUMNS = ["step", "where", "seconds", "share", "kind", "gives"]
LEAST_SHOWN_SHARE = 0.01
SHOWN_STEPS = 14  # as many bars as a plot can name
NAME_CHARACTERS = 52


class Timed(NamedTuple):
    """A step as the child has measured it. `seconds` are for one sample."""

    place: Place
    seconds: float
    kind: "Kind"
    gives: str


def timed_steps(places: Places, seen: Walkthrough, clocked: dict[Place, float], sample_seconds: float) -> list[Timed]:
    """In a run: every step that was followed or clocked, in order."""
    last = [place for place in (places.collating, LOADER_ITSELF) if place]
    order = [*(place for place in seen.order if place not in last), *last]
    total = sum(clocked.values()) or 1
    kinds = _kinds(places, order) if places.collating else {}
    steps = []
    for place in order:
        kind = kinds.get(seen.openers.get(place, place), "unknown")
        steps.append(Timed(place, sample_seconds * clocked.get(place, 0) / total, kind, seen.gives.get(place, "")))
    return steps


def _kinds(places: Places, order: list[Place]) -> dict[Place, "Kind"]:
    """For a DataLoader only, as the reader imports torch. Where that fails, the times stand without a kind."""
    from dsexplore.loader.cheaper.kinds import kind_of, line_kinds

    kinds: dict[Place, Kind] = dict.fromkeys(COLUMN_PLACES.values(), "fixed")
    lines = {}
    with suppress(Exception):
        lines = line_kinds(places.dataset)
    for place in order:
        if place in places.subjects:
            with suppress(Exception):
                kinds[place] = kind_of(places.subjects[place])
        elif place.line:
            kinds[place] = lines.get((place.line.file, place.line.number), "unknown")
    return kinds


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


def steps_frame(steps: Iterable[Timed]) -> pd.DataFrame:
    steps = list(steps)
    total = sum(step.seconds for step in steps) or 1
    rows = [
        (name_of(step.place), where_of(step.place), step.seconds, step.seconds / total, step.kind, step.gives)
        for step in steps
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def shown_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """Those that take any time to speak of, still in order. A random one is where keeping results has to end."""
    telling = steps[(steps["share"] >= LEAST_SHOWN_SHARE) | (steps["kind"] == "random")]
    return telling.nlargest(SHOWN_STEPS, "share").sort_index()


def short_name(name: str) -> str:
    return name if len(name) <= NAME_CHARACTERS else name[: NAME_CHARACTERS - 1] + "…"


def milliseconds(seconds: float) -> str:
    """A step may take far less than the tenth of one that `format_seconds` shows."""
    value = 1000 * seconds
    return f"{value:,.{0 if value >= 10 else 1 if value >= 1 else 2}f} ms"


def steps_table(steps: pd.DataFrame) -> Table:
    shown = shown_steps(steps)
    title = f"Where the time goes: {milliseconds(steps['seconds'].sum())} a sample"
    if len(shown) < len(steps):
        title += f", with {counted(len(steps) - len(shown), 'quicker step')} left out"
    rows = []
    for row in shown.itertuples():
        figures = [f"{row.share:.0%}", milliseconds(row.seconds).removesuffix(" ms")]
        rows.append([*figures, short_name(row.step), row.kind, row.where, row.gives])
    return Table(title, ["share", "ms", "step", "kind", "where", "gives"], rows, open=True)


def steps_text(steps: pd.DataFrame) -> list[str]:
    table = steps_table(steps)
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    return [table.title, *(f"  {line.rstrip()}" for line in lines)]
