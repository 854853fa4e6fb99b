"""What each column holds, in a sample or in all rows: the numbers of `data.summary()` and the bars of the browser."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.progress import progress
from dsexplore.base.secrets import redact_nested
from dsexplore.base.unicode import writable
from dsexplore.base.units import counted
from dsexplore.data import engine
from dsexplore.data.charts import TOP, Bar, Chart, bar_of, bins_of, histogram, top_chart
from dsexplore.data.formats.base import Column, Keys, Row
from dsexplore.data.formats.batch import joined
from dsexplore.data.sampling import Sample, damage_note
from dsexplore.data.shard import Shard
from dsexplore.data.tally import LABEL_CHARACTERS, Measure, Series, Tally

if TYPE_CHECKING:
    import pandas as pd

    from dsexplore.data.data import Data

FEW_VALUES = 20  # whole numbers with no more distinct values than this are classes
MOST_CLASSES = 100_000  # of one column; the largest public sets of pictures have 22,000
LENGTHS = {"text": "characters", "audio": "seconds", "array": "items", "list": "items"}


@dataclass(frozen=True)
class ColumnSummary:
    """`missing` has the rows that are null, NaN or absent, and `unreadable` those that cannot be decoded."""

    column: Column
    type: str
    bytes_per_row: float
    missing: Bar
    unreadable: Bar
    distinct: int | None
    classes: tuple[Bar, ...]  # most frequent first
    charts: tuple[Chart, ...]


@dataclass(frozen=True)
class Summary:
    """`note` says which rows it is from, and `damage` what kept it from others, by shard."""

    columns: tuple[ColumnSummary, ...]
    rows: int
    note: str
    damage: Mapping[int, DamagedFileError]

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
    if summary.unreadable.rows:
        texts.append(f"{summary.unreadable.rows:,} unreadable")
    missing = summary.missing.rows / max(1, rows)
    size = round(summary.bytes_per_row, 1)
    counts: dict[str, int] = {}
    for bar in summary.classes:  # two may have one name
        counts[bar.label] = counts.get(bar.label, 0) + bar.rows
    return [summary.type, missing, size, summary.distinct, *spread, "; ".join(texts), counts, rows]


def of_sample(data: "Data", sample: Sample, cut: Collection[int] = ()) -> Summary:
    """Each value is dropped once it is measured. `cut` are the shards that a check has found damaged."""
    with engine.database() as database:
        tally = Tally(database, _known_columns(data, None))
        for index, _, row in sample:
            _add_columns(tally, data, data.shards[index], row)
            tally.add_row(row)
        return Summary(_columns_of(tally), tally.rows, sample.note(cut), sample.damage)


def of_all_rows(data: "Data", key: str | None = None, cut: Collection[int] = ()) -> Summary:
    """With a `key`, of that column alone, whose values are then taken for classes. An interrupt keeps the counts."""
    keys = None if key is None else [key]
    damage = {}
    with engine.database() as database, progress("Counting", None, "row", unit_scale=True) as bar:
        tally = Tally(database, _known_columns(data, keys))
        try:
            for index, shard in enumerate(data.shards):
                try:
                    for rows in _add_shard(tally, data, shard, keys):
                        bar.update(rows)
                except DamagedFileError as error:
                    damage[index] = error
            note = f"From all {counted(tally.rows, 'row')}."
            if damage or cut:
                note = f"From {counted(tally.rows, 'row')}. {damage_note(len({*damage, *cut}))}"
        except KeyboardInterrupt:
            stop_after_cell()
            note = f"From about the first {counted(tally.rows, 'row')}. It was interrupted."
        columns = engine.interruptibly(database, lambda: _columns_of(tally, key))
        return Summary(columns, tally.rows, note, damage)


def _add_shard(tally: Tally, data: "Data", shard: Shard, keys: Keys) -> Iterable[int]:
    """Gives the rows of each batch."""
    for batch in joined(shard.batches(keys, keeps_bad=True), 0):
        if batch.is_columnar:
            _add_columns(tally, data, shard, dict.fromkeys(batch.arrays.schema.names))
            tally.add_arrays(batch)
        else:
            for row in batch.rows():
                _add_columns(tally, data, shard, row)
                tally.add_row(row)
        yield len(batch)


def _known_columns(data: "Data", keys: Keys) -> list[Column]:
    with suppress(DamagedFileError):  # which the rows then meet
        return [column for column in data._columns() if keys is None or column.key in keys]
    return []


def _add_columns(tally: Tally, data: "Data", shard: Shard, row: Row) -> None:
    if not row.keys() <= tally.columns.keys():
        described = {column.key: column for column in data._columns([row], shard)}
        tally.columns |= {key: described.get(key, Column(key, key)) for key in row if key not in tally.columns}


class _Plan(NamedTuple):
    """A chart that is to be made."""

    title: str
    measure: Measure
    most: int = 0  # of its values that are listed; a histogram lists none


def _columns_of(tally: Tally, listed_key: str | None = None) -> tuple[ColumnSummary, ...]:
    """All columns share each query, as there may be thousands."""
    series = tally.series()
    own: dict[str, dict[Measure, Series]] = {key: {} for key in tally.columns}
    for measure, counts in series.items():
        if measure.kind == _usual_kind(tally, measure.key):
            own[measure.key][measure] = counts
    plans = {key: _plans(tally, key, own[key], key == listed_key) for key in tally.columns}
    every_plan = [plan for each in plans.values() for plan in each]
    entries = tally.commonest({plan.measure: plan.most for plan in every_plan if plan.most})
    spreads = {plan.measure: spread for plan in every_plan if not plan.most and (spread := series[plan.measure].spread)}
    bins = {measure: bins_of(spread, series[measure].is_whole) for measure, spread in spreads.items()}
    binned = tally.binned({measure: each.starts for measure, each in bins.items()})
    summaries = []
    for key, column in tally.columns.items():
        charts = []
        classes = []
        for title, measure, most in plans[key]:
            if most:
                bars = [bar_of(column, measure, entry) for entry in entries[measure]]
                charts.append(top_chart(title, bars, series[measure]))
                classes = bars if most == MOST_CLASSES else []
            elif measure in bins:
                charts.append(histogram(title, column, measure, bins[measure], binned[measure], spreads[measure]))
        values = series.get(Measure(key, _usual_kind(tally, key), "value"))
        summaries.append(_of_column(tally, column, values.distinct if values else None, classes, charts))
    return tuple(summaries)


def _readable_kinds(tally: Tally, key: str) -> dict[str, int]:
    return {kind: rows for kind, rows in tally.kinds[key].most_common() if kind != "unreadable"}


def _usual_kind(tally: Tally, key: str) -> str:
    return next(iter(_readable_kinds(tally, key)), "null")


def _of_column(
    tally: Tally, column: Column, distinct: int | None, classes: list[Bar], charts: list[Chart]
) -> ColumnSummary:
    key = column.key
    name = engine.name_in_sql(key)
    kind = _usual_kind(tally, key)
    kinds = _readable_kinds(tally, key)
    if len(kinds.keys() - ({"list"} if kind == "array" else set())) > 1:  # an empty list has no numbers
        bars = [Bar(each, rows, f"{name}.value_type = '{each}'") for each, rows in kinds.items()]
        charts.append(top_chart("types", bars, Series(sum(kinds.values()), len(kinds))))
    if classes:
        found = {bar.label for bar in classes}
        classes += [Bar(label, 0, "false") for label in column.class_names if label not in found]
    unreadable = tally.kinds[key]["unreadable"] + tally.bad_rows
    is_missing = f"{name} is null or isnan({name})" if key in tally.with_floats else f"{name} is null"
    return ColumnSummary(
        column,
        column.type or kind,
        tally.sizes[key] / max(1, tally.rows),
        Bar("missing", max(0, tally.rows - unreadable - sum(kinds.values())), is_missing),
        Bar("unreadable", unreadable, f"{name}.value_type = 'unreadable'"),
        distinct,
        tuple(classes),
        tuple(charts),
    )


def _plans(tally: Tally, key: str, series: dict[Measure, Series], is_listed: bool) -> list[_Plan]:
    """For the values of a column's commonest kind."""
    column = tally.columns[key]
    kind = _usual_kind(tally, key)
    value = Measure(key, kind, "value")
    if value not in series:
        return _plans_of_traits(Measure(key, kind, "length"), series)
    if is_listed or _are_classes(column, kind, series[value], key in tally.with_floats):
        return [_Plan("classes" if column.class_names or column.type == "class" else "values", value, MOST_CLASSES)]
    if kind in ("number", "text"):
        return [_Plan(LENGTHS.get(kind, "values"), value)]
    return [_Plan("values", value, TOP)]  # dates and decimals


def _are_classes(column: Column, kind: str, values: Series, has_floats: bool) -> bool:
    if kind == "boolean" or column.type == "class" or (kind == "number" and column.class_names):
        return True
    repeat = 2 * values.distinct <= values.rows
    if kind == "text":
        return repeat and values.spread is not None and values.spread.median <= LABEL_CHARACTERS / 2
    return repeat and kind == "number" and values.distinct <= FEW_VALUES and not has_floats


def _plans_of_traits(length: Measure, series: dict[Measure, Series]) -> list[_Plan]:
    """Lengths, and the traits of media and arrays. Sizes and shapes that vary a lot read better as histograms."""
    varying = {measure.name for measure, counts in series.items() if counts.distinct > TOP}
    plans = []
    if length in series and (length.kind != "array" or "shape" in varying):
        plans.append(_Plan(LENGTHS[length.kind], length))
    for measure in series:
        if measure.name in ("width", "height"):
            plans += [_Plan(measure.name, measure)] if "size" in varying else []
        elif measure != length and not _says_little(measure, series, varying):
            plans.append(_Plan(measure.name, measure, TOP))
    return plans


def _says_little(measure: Measure, series: dict[Measure, Series], varying: set[str]) -> bool:
    """Beside the histograms."""
    if measure.name != "shape":
        return measure.name == "size" and "size" in varying
    lengths = series[measure._replace(name="length")]
    return measure.kind != "array" or ("shape" in varying and lengths.distinct == series[measure].distinct)
