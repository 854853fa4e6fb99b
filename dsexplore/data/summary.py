"""What each column holds, going by a sample: the numbers of `data.summary()` and the bars of the browser."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dsexplore.base import codes
from dsexplore.base.secrets import redact_nested
from dsexplore.base.units import counted, listed
from dsexplore.data.formats.base import BadRow, Column, Row
from dsexplore.data.measurements import Facts, facts_of
from dsexplore.data.sampling import Sample
from dsexplore.data.shard import Place

if TYPE_CHECKING:
    import pandas as pd

BINS = 12
TOP = 5
FEW_VALUES = 20  # whole numbers with no more distinct values than this are classes
LABEL_CHARACTERS = 60  # longer texts are compared by their hash
LENGTHS = {"text": "characters", "audio": "seconds", "array": "items", "list": "items"}
Values = list[tuple[Place, Any]]


@dataclass(frozen=True)
class Bar:
    """Some of the sampled rows."""

    label: str
    places: tuple[Place, ...]


@dataclass(frozen=True)
class Chart:
    """A histogram, whose `spread` is the least, the median and the greatest value; or else bars of the top values."""

    title: str
    bars: tuple[Bar, ...]
    spread: tuple[float, float, float] | None = None

    def __str__(self) -> str:
        if self.spread:
            low, median, high = map(number_text, self.spread)
            return f"{self.title}: {low} to {high}, median {median}"
        total = sum(len(bar.places) for bar in self.bars)
        return f"{self.title}: {listed(f'{bar.label} {share_text(len(bar.places), total)}' for bar in self.bars)}"


@dataclass(frozen=True)
class ColumnSummary:
    """`missing` has the rows that are null, NaN or absent, and `unreadable` those that cannot be decoded."""

    column: Column
    type: str
    bytes_per_row: float
    missing: Bar
    unreadable: Bar
    distinct: int | None
    counts: dict[str, int]  # of each class, most frequent first
    charts: tuple[Chart, ...]


@dataclass(frozen=True)
class Summary:
    """`note` says how large the sample was, and what it was drawn from."""

    columns: tuple[ColumnSummary, ...]
    rows: int
    note: str

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        header = ["type", "missing", "bytes_per_row", "distinct", "min", "median", "max", "values", "counts", "sampled"]
        rows = [
            [
                each.type,
                len(each.missing.places) / max(1, self.rows),
                round(each.bytes_per_row, 1),
                each.distinct,
                *next((chart.spread for chart in each.charts if chart.spread), [None] * 3),
                "; ".join(
                    [
                        *map(str, each.charts),
                        *[f"{len(each.unreadable.places):,} unreadable"] * bool(each.unreadable.places),
                    ]
                ),
                each.counts,
                self.rows,
            ]
            for each in self.columns
        ]
        frame = pd.DataFrame(
            redact_nested(rows), pd.Index([each.column.name for each in self.columns], name="column"), header
        )
        frame.attrs.update(sampled=self.rows, note=self.note)
        return frame.astype({"distinct": "Int64", "min": float, "median": float, "max": float})


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def share_text(count: int, total: int) -> str:
    """Neither a rare value rounds to 0%, nor the others beside it to 100%."""
    share = count / total
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def summarise(sample: Sample, columns_of: Callable[[Row, int], list[Column]], known: Sequence[Column]) -> Summary:
    """`columns_of` gives those of a row in a shard. Each value is dropped once it is measured."""
    columns = {column.key: column for column in known}
    found: dict[str, dict[Place, Facts]] = defaultdict(dict)
    places = []
    bad = set()
    for shard, at, row in sample:
        places.append(place := Place(shard, at))
        if isinstance(row, BadRow):
            bad.add(place)
        if not row.keys() <= columns.keys():
            columns |= {column.key: column for column in columns_of(row, shard) if column.key not in columns}
        for key, value in row.items():
            facts = found[key][place] = facts_of(value, columns[key].hint)
            if isinstance(facts.value, str) and len(facts.value) > LABEL_CHARACTERS:
                facts.value = f"{facts.value[:LABEL_CHARACTERS]}…\0{hash(facts.value)}"
    places.sort()
    absent = {place: Facts(codes.UNREADABLE if place in bad else "null") for place in places}
    each = (_of_column(column, {**absent, **found[key]}) for key, column in columns.items())
    return Summary(tuple(each), len(places), sample.note)


def _is_missing(facts: Facts) -> bool:
    return facts.kind == "null" or (facts.kind == "number" and facts.value != facts.value)


def _of_column(column: Column, found: dict[Place, Facts]) -> ColumnSummary:
    missing = Bar("missing", tuple(place for place, facts in found.items() if _is_missing(facts)))
    unreadable = Bar(codes.UNREADABLE, tuple(place for place, facts in found.items() if facts.kind == codes.UNREADABLE))
    present = {
        place: facts for place, facts in found.items() if facts.kind != codes.UNREADABLE and not _is_missing(facts)
    }
    kinds = Counter(facts.kind for facts in present.values())
    kind = max(kinds, key=kinds.__getitem__, default="null")
    usual = {place: facts for place, facts in present.items() if facts.kind == kind}
    values = [(place, facts.value) for place, facts in usual.items() if isinstance(facts.value, Hashable)]
    values = [each for each in values if each[1] is not None]
    distinct = len({value for _, value in values}) if values else None
    charts = []
    counts = {}
    if _are_classes(column, kind, values, distinct or 0):
        names: dict[Any, str] = dict(enumerate(column.class_names))
        labelled = [(place, names.get(value, str(value)).partition("\0")[0]) for place, value in values]
        counts = dict(Counter(label for _, label in labelled).most_common())
        counts |= {name: 0 for name in column.class_names if name not in counts}
        charts.append(_top("classes" if column.class_names or column.type == "class" else "values", labelled))
    elif kind == "number":
        charts += _histogram("values", values)
    elif kind == "other" and values:  # dates and decimals
        charts.append(_top("values", values))
    else:
        charts += _measures(kind, usual)
    if len(kinds.keys() - {"list"} if kind == "array" else kinds) > 1:  # an empty list has no numbers
        charts.append(_top("types", [(place, facts.kind) for place, facts in present.items()]))
    size = statistics.fmean([facts.size_bytes for facts in found.values()] or [0])
    return ColumnSummary(column, column.type or kind, size, missing, unreadable, distinct, counts, tuple(charts))


def _are_classes(column: Column, kind: str, values: Values, distinct: int) -> bool:
    if not values:
        return False
    if kind == "boolean" or column.type == "class" or (kind == "number" and column.class_names):
        return True
    repeat = 2 * distinct <= len(values)
    if kind == "text":
        return repeat and statistics.median(len(value) for _, value in values) <= LABEL_CHARACTERS / 2
    return repeat and distinct <= FEW_VALUES and all(isinstance(value, int | np.integer) for _, value in values)


def _measures(kind: str, found: dict[Place, Facts]) -> list[Chart]:
    """Lengths, and the traits of media and arrays. Sizes and shapes that vary a lot read better as histograms."""
    traits: dict[str, Values] = defaultdict(list)
    for place, facts in found.items():
        for name, value in facts.traits.items():
            traits[name].append((place, value))
    varies = {name for name, values in traits.items() if len({value for _, value in values}) > TOP}
    charts = []
    if kind in LENGTHS and (kind != "array" or "shape" in varies):
        charts += _histogram(LENGTHS[kind], [(place, facts.length) for place, facts in found.items()])
    for name, values in traits.items():
        if name == "size" and name in varies:
            for side, title in enumerate(("width", "height")):
                charts += _histogram(title, [(place, int(size.split("×")[side])) for place, size in values])
        elif name != "shape" or (kind == "array" and (name not in varies or len(values[0][1]) > 1)):
            charts.append(_top(name, [(place, trait_text(name, value)) for place, value in values]))
    return charts


def trait_text(name: str, value: Any) -> str:
    """A trait's value with its unit."""
    if name == "channels":
        return {1: "mono", 2: "stereo"}.get(value) or counted(value, "channel")
    return f"{value / 1000:g} kHz" if name == "sample rate" else str(value)


def _top(title: str, values: Values) -> Chart:
    groups = defaultdict(list)
    for place, value in values:
        groups[str(value)].append(place)
    ordered = sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    shown = ordered if len(ordered) <= TOP else ordered[: TOP - 1]
    bars = [Bar(label, tuple(places)) for label, places in shown]
    if rest := sorted(place for _, places in ordered[len(shown) :] for place in places):
        bars.append(Bar(f"{len(ordered) - len(shown):,} others", tuple(rest)))
    return Chart(title, tuple(bars))


def _histogram(title: str, values: Values) -> list[Chart]:
    """None where no value is finite. Whole numbers get bins of whole numbers."""
    values = [
        (place, value)
        for place, value in values
        if -(2**1000) < (value if isinstance(value, int) else float(value)) < 2**1000
    ]
    if not values:
        return []
    numbers = np.array([value for _, value in values], float)
    low = numbers.min()
    high = numbers.max()
    is_whole = bool(high - low < 2**52 and (numbers == numbers.round()).all())
    step = math.ceil((high - low + 1) / BINS) if is_whole else (high - low) / BINS or 1
    bins = np.minimum((numbers - low) // step, BINS - 1).astype(int)
    bars = []
    for at in range(bins.max() + 1):
        first = number_text(low + at * step)
        last = number_text(min(high, low + (at + 1) * step - is_whole))
        places = tuple(values[index][0] for index in np.flatnonzero(bins == at))
        bars.append(Bar(first if first == last else f"{first} to {last}", places))
    return [Chart(title, tuple(bars), (float(low), float(np.median(numbers)), float(high)))]
