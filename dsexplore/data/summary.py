"""What each column holds, going by a sample: the numbers of `data.summary()` and the bars of the browser."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.secrets import redact_nested
from dsexplore.base.unicode import writable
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
Values = list[tuple[Place, Value]]


@dataclass(frozen=True)
class Bar:
    """Some of the sampled rows."""

    label: str
    places: tuple[Place, ...]


class Spread(NamedTuple):
    least: float
    median: float
    greatest: float


@dataclass(frozen=True)
class Chart:
    """A histogram, which has a `spread`, or else bars of the top values."""

    title: str
    bars: tuple[Bar, ...]
    spread: Spread | None = None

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
        rows = [_line(column, self.rows) for column in self.columns]
        names = [each.column.name for each in self.columns]
        frame = pd.DataFrame(writable(redact_nested(rows)), pd.Index(writable(names), name="column"), header)
        frame.attrs.update(sampled=self.rows, note=self.note)
        return frame.astype({"distinct": "Int64", "min": float, "median": float, "max": float})


def _line(summary: ColumnSummary, rows: int) -> list[object]:
    """A column's line in the frame."""
    spread = next((chart.spread for chart in summary.charts if chart.spread), (None, None, None))
    texts = [str(chart) for chart in summary.charts]
    if summary.unreadable.places:
        texts.append(f"{len(summary.unreadable.places):,} unreadable")
    missing = len(summary.missing.places) / max(1, rows)
    size = round(summary.bytes_per_row, 1)
    return [summary.type, missing, size, summary.distinct, *spread, "; ".join(texts), summary.counts, rows]


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def share_text(count: int, total: int) -> str:
    """Neither a rare value rounds to 0%, nor the others beside it to 100%."""
    share = count / total
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def summarise(sample: Sample, columns_of: Callable[[Row, int], list[Column]], known: Sequence[Column]) -> Summary:
    """`columns_of` gives those of a row in a shard. Each value is dropped once it is measured."""
    columns = {column.key: column for column in known}
    found: dict[str, dict[Place, Facts]] = defaultdict(dict)
    places = []
    bad = set()
    for shard, at, row in sample:
        place = Place(shard, at)
        places.append(place)
        if isinstance(row, BadRow):
            bad.add(place)
        if not row.keys() <= columns.keys():
            columns |= {column.key: column for column in columns_of(row, shard) if column.key not in columns}
        for key, value in row.items():
            facts = facts_of(value, columns[key].hint)
            found[key][place] = facts
            if isinstance(facts.value, str) and len(facts.value) > LABEL_CHARACTERS:
                facts.value = f"{facts.value[:LABEL_CHARACTERS]}…\0{hash(facts.value)}"
    places.sort()
    absent = {place: Facts("unreadable" if place in bad else "null") for place in places}
    each = (_of_column(column, {**absent, **found[key]}) for key, column in columns.items())
    return Summary(tuple(each), len(places), sample.note)


def _is_missing(facts: Facts) -> bool:
    return facts.kind == "null" or (facts.kind == "number" and facts.value != facts.value)


def _of_column(column: Column, found: dict[Place, Facts]) -> ColumnSummary:
    missing = []
    unreadable = []
    present = {}
    for place, facts in found.items():
        if _is_missing(facts):
            missing.append(place)
        elif facts.kind == "unreadable":
            unreadable.append(place)
        else:
            present[place] = facts
    kinds = Counter(facts.kind for facts in present.values())
    kind = max(kinds, key=kinds.__getitem__, default="null")
    usual = _of_usual_kind(column, kind, {place: facts for place, facts in present.items() if facts.kind == kind})
    charts = list(usual.charts)
    if kind == "array":
        del kinds["list"]  # an empty list has no numbers
    if len(kinds) > 1:
        charts.append(_top("types", [(place, facts.kind) for place, facts in present.items()]))
    return ColumnSummary(
        column,
        column.type or kind,
        statistics.fmean([facts.size_bytes for facts in found.values()] or [0]),
        Bar("missing", tuple(missing)),
        Bar("unreadable", tuple(unreadable)),
        usual.distinct,
        usual.counts,
        tuple(charts),
    )


class _Usual(NamedTuple):
    """What is known of the values of a column's commonest kind."""

    distinct: int | None
    counts: dict[str, int]
    charts: list[Chart]


def _of_usual_kind(column: Column, kind: str, found: dict[Place, Facts]) -> _Usual:
    values = [
        (place, facts.value)
        for place, facts in found.items()
        if facts.value is not None and isinstance(facts.value, Hashable)
    ]
    distinct = len({value for _, value in values}) if values else None
    if _are_classes(column, kind, values, distinct or 0):
        return _of_classes(column, values, distinct)
    if kind == "number":
        return _Usual(distinct, {}, _histogram("values", values))
    if kind == "other" and values:  # dates and decimals
        return _Usual(distinct, {}, [_top("values", values)])
    return _Usual(distinct, {}, _measures(kind, found))


def _of_classes(column: Column, values: Values, distinct: int | None) -> _Usual:
    names: dict[Hashable, str] = dict(enumerate(column.class_names))
    labelled = [(place, names.get(value, str(value)).partition("\0")[0]) for place, value in values]
    counts = dict(Counter(label for _, label in labelled).most_common())
    counts |= {name: 0 for name in column.class_names if name not in counts}
    title = "classes" if column.class_names or column.type == "class" else "values"
    return _Usual(distinct, counts, [_top(title, labelled)])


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
    charts = []
    if kind in LENGTHS and (kind != "array" or _vary(traits.get("shape", []))):
        charts += _histogram(LENGTHS[kind], [(place, facts.length) for place, facts in found.items()])
    for name, values in traits.items():
        charts += _of_trait(kind, name, values)
    return charts


def _vary(values: Values) -> bool:
    return len({value for _, value in values}) > TOP


def _of_trait(kind: str, name: str, values: Values) -> list[Chart]:
    if name == "size" and _vary(values):
        widths = [(place, int(size.partition("×")[0])) for place, size in values]
        heights = [(place, int(size.partition("×")[2])) for place, size in values]
        return _histogram("width", widths) + _histogram("height", heights)
    if name == "shape":
        _, first_shape = values[0]
        if kind != "array" or (_vary(values) and len(first_shape) == 1):  # the histogram of lengths says it all
            return []
    return [_top(name, [(place, trait_text(name, value)) for place, value in values])]


def trait_text(name: str, value: Value) -> str:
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
    rest = sorted(place for _, places in ordered[len(shown) :] for place in places)
    if rest:
        bars.append(Bar(f"{len(ordered) - len(shown):,} others", tuple(rest)))
    return Chart(title, tuple(bars))


def _histogram(title: str, values: Values) -> list[Chart]:
    """None where no value is finite. Whole numbers get bins of whole numbers."""
    values = [(place, value) for place, value in values if _fits_a_float(value)]
    if not values:
        return []
    numbers = np.array([value for _, value in values], float)
    low = numbers.min()
    high = numbers.max()
    is_whole = bool(high - low < 2**52 and (numbers == numbers.round()).all())
    gap = 1 if is_whole else 0  # from the end of a bin to the start of the next
    width = (high - low + gap) / BINS
    step = math.ceil(width) if is_whole else (width or 1)
    bins = np.minimum((numbers - low) // step, BINS - 1).astype(int)
    bars = []
    for at in range(bins.max() + 1):
        first = number_text(low + at * step)
        last = number_text(min(high, low + (at + 1) * step - gap))
        places = tuple(values[index][0] for index in np.flatnonzero(bins == at))
        bars.append(Bar(first if first == last else f"{first} to {last}", places))
    return [Chart(title, tuple(bars), Spread(float(low), float(np.median(numbers)), float(high)))]


def _fits_a_float(value: Value) -> bool:
    """With room for a difference of two. A Python integer may be too large to convert."""
    return abs(value if isinstance(value, int) else float(value)) < 2**1000
