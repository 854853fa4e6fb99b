"""The counts of a column as bars, each with the condition that picks its rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dsexplore.base.aliases import Value
from dsexplore.base.units import counted, listed
from dsexplore.data.engine import name_in_sql, text_in_sql
from dsexplore.data.formats.base import Column
from dsexplore.data.tally import Entry, Measure, Series, Spread

BINS = 12
TOP = 5
LEAST_DIGITS = 4
MOST_DIGITS = 17  # which tell any two floats apart
FACT_NAMES = {"sample rate": "rate"}  # in a condition


@dataclass(frozen=True)
class Bar:
    label: str
    rows: int
    condition: str


@dataclass(frozen=True)
class Chart:
    """A histogram, which has a `spread`, or else bars of the top values."""

    title: str
    bars: tuple[Bar, ...]
    spread: Spread | None = None

    def __str__(self) -> str:
        if self.spread:
            low, median, high = number_texts(self.spread)
            return f"{self.title}: {low} to {high}, median {median}"
        total = sum(bar.rows for bar in self.bars)
        return f"{self.title}: {listed(f'{bar.label} {share_text(bar.rows, total)}' for bar in self.bars)}"


def number_texts(values: Sequence[float]) -> list[str]:
    """Rounded, but with the digits that tell them apart."""
    for digits in range(LEAST_DIGITS, MOST_DIGITS + 1):
        texts = [_rounded(value, digits) for value in values]
        if len(set(texts)) >= len(set(values)):
            break
    return texts


def _rounded(value: float, digits: int) -> str:
    if not 1000 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    places = max(0, digits - len(str(int(abs(value)))))
    return f"{value:,.{places}f}".rstrip("0").rstrip(".") if places else f"{value:,.0f}"


def share_text(count: int, total: int) -> str:
    """Neither a rare value rounds to 0%, nor the others beside it to 100%."""
    share = count / total
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def trait_text(name: str, value: Value) -> str:
    """A trait's value with its unit."""
    if name == "channels":
        return {1: "mono", 2: "stereo"}.get(value) or counted(value, "channel")
    return f"{value / 1000:g} kHz" if name == "sample rate" else str(value)


def bar_of(column: Column, measure: Measure, entry: Entry) -> Bar:
    """For one value of a column, or of one of its traits."""
    name = name_in_sql(column.key)
    label = entry.label or ""
    if measure.name == "size":
        width, height = label.split("×")
        return Bar(label, entry.rows, f"{name}.width = {width} and {name}.height = {height}")
    if measure.name == "shape":
        return Bar(label, entry.rows, f"{name}.shape = [{label.strip('(,)')}]")
    if measure.name == "mode":
        return Bar(label, entry.rows, f"{name}.mode = {text_in_sql(label)}")
    if measure.name != "value":
        fact = FACT_NAMES.get(measure.name, measure.name)
        return Bar(trait_text(measure.name, int(label)), entry.rows, f"{name}.{fact} = {label}")
    if measure.kind == "number":
        return _bar_of_number(column, entry)
    if measure.kind == "boolean":
        return Bar(label, entry.rows, f"{name} = {label.lower()}")
    if entry.is_cut:
        return Bar(f"{label}…", entry.rows, f"starts_with({name}, {text_in_sql(label)})")
    return Bar(label, entry.rows, f"{name} = {text_in_sql(label)}")


def _bar_of_number(column: Column, entry: Entry) -> Bar:
    name = name_in_sql(column.key)
    number = entry.number or 0.0
    text = entry.label or (str(int(number)) if number.is_integer() else repr(number))
    if not (number.is_integer() and 0 <= number < len(column.class_names)):
        return Bar(text, entry.rows, f"{name} = {text}")
    label = column.class_names[int(number)]
    return Bar(label, entry.rows, f"{name} = {text if label.isdigit() else text_in_sql(label)}")


def top_chart(title: str, bars: Sequence[Bar], series: Series) -> Chart:
    """`bars` are the commonest. The rest share the last."""
    ordered = sorted(bars, key=lambda bar: (-bar.rows, bar.label))
    if series.distinct <= TOP:
        return Chart(title, tuple(ordered))
    shown = ordered[: TOP - 1]
    condition = f"not ({' or '.join(bar.condition for bar in shown)})"
    rest = Bar(f"{series.distinct - len(shown):,} others", series.rows - sum(bar.rows for bar in shown), condition)
    return Chart(title, (*shown, rest))


class Bins(NamedTuple):
    """Each goes from its start up to the next. Those of whole numbers have whole ends."""

    starts: list[float]
    end: float  # which the last includes
    is_whole: bool


def bins_of(spread: Spread, is_whole: bool) -> Bins:
    low, _, high = spread
    if is_whole and max(-low, high) < 2**52:
        return Bins(list(range(int(low), int(high) + 1, math.ceil((high - low + 1) / BINS))), int(high), True)
    step = (high - low) / BINS
    if not step:
        return Bins([low], high, False)
    digits = 2 - math.floor(math.log10(step))  # so that a condition reads well
    starts = {round(low + at * step, digits) for at in range(1, BINS)}
    first = round(low, digits)
    last = round(high, digits)
    first = first if first <= low else min(low, round(first - 10.0**-digits, digits))
    last = last if last >= high else max(high, round(last + 10.0**-digits, digits))
    return Bins(sorted({first, *starts}), last, False)


def histogram(title: str, column: Column, measure: Measure, bins: Bins, counts: list[int], spread: Spread) -> Chart:
    subject = _subject(column, measure)
    ends = [*(start - bins.is_whole for start in bins.starts[1:]), bins.end]
    edges = [min(max(edge, spread.least), spread.greatest) for edge in (*bins.starts, *ends)]
    texts = number_texts(edges)
    bars = []
    for at, (start, end, rows) in enumerate(zip(bins.starts, ends, counts, strict=True)):
        is_last = at + 1 == len(bins.starts)
        condition = f"{subject} >= {start} and {subject} < {end}"
        if is_last or bins.is_whole:
            condition = f"{subject} = {start}" if start == end else f"{subject} between {start} and {end}"
        first = texts[at]
        last = texts[len(ends) + at]
        bars.append(Bar(first if first == last else f"{first} to {last}", rows, condition))
    return Chart(title, tuple(bars), spread)


def _subject(column: Column, measure: Measure) -> str:
    """What a histogram counts, in SQL."""
    name = name_in_sql(column.key)
    if measure.kind == "number":
        return name
    if measure.kind == "image":
        return f"{name}.{measure.name}"
    return f"{name}.seconds" if measure.kind == "audio" else f"length({name})"
