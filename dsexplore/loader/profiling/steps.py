"""The table of a sample's steps, and how a profile shows it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import pandas as pd

from dsexplore.base.units import counted
from dsexplore.loader.profiling.places import COLUMN_PLACES, Place, Places
from dsexplore.loader.profiling.timed import Timed, milliseconds, name_of, where_of
from dsexplore.loader.profiling.walkthrough import Walkthrough
from dsexplore.report.results import Table

if TYPE_CHECKING:
    from dsexplore.loader.cheaper.values import Kind

COLUMNS = ["step", "where", "seconds", "share", "kind", "gives"]
LEAST_SHOWN_SHARE = 0.01
LEAST_SHOWN_SECONDS = 1e-5  # a quicker step would read as taking no time
SHOWN_STEPS = 14  # as many bars as a plot can name
NAME_CHARACTERS = 52


def with_kinds(steps: list[Timed], places: Places, seen: Walkthrough) -> list[Timed]:
    """In a run: the same steps, each with whether it is fixed or random."""
    kinds = _kinds(places, [step.place for step in steps]) if places.collating else {}
    return [step._replace(kind=kinds.get(seen.openers.get(step.place, step.place), "unknown")) for step in steps]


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


def step_time(seconds: float) -> str:
    return milliseconds(seconds) if seconds >= LEAST_SHOWN_SECONDS else f"<{milliseconds(LEAST_SHOWN_SECONDS)}"


def steps_table(steps: pd.DataFrame) -> Table:
    shown = shown_steps(steps)
    title = f"Where the time goes: {milliseconds(steps['seconds'].sum())} a sample"
    if len(shown) < len(steps):
        title += f", with {counted(len(steps) - len(shown), 'quick step')} left out"
    rows = []
    for row in shown.itertuples():
        figures = [f"{row.share:.0%}", step_time(row.seconds).removesuffix(" ms")]
        rows.append([*figures, short_name(row.step), row.kind, row.where, row.gives])
    return Table(title, ["share", "ms", "step", "kind", "where", "gives"], rows, open=True)
