"""Edits that may make a Hugging Face dataset quicker to read. Each is timed on a batch, and named only if it pays."""

import sys
from collections.abc import Collection, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsexplore.base import codes
from dsexplore.base.aliases import Dataset
from dsexplore.base.errors import one_line
from dsexplore.base.units import format_seconds, listed
from dsexplore.base.usercode import name_of
from dsexplore.loader._internals import has_indices_mapping
from dsexplore.loader.profiling.columns import Reading, is_list, number_depth, number_type
from dsexplore.report.findings import Finding

if TYPE_CHECKING:
    import pyarrow

ARRAY_DEPTHS = range(2, 6)  # from Array2D to Array5D
SHAPE_ROWS = 64  # from all over the dataset, that have to agree on a shape
LEAST_SHARE = 0.15  # of a batch's or an epoch's time, that an edit has to save
LEAST_SAVING_SECONDS = 0.0005  # a batch; any training step hides less


class Edit(NamedTuple):
    """`cause` goes on with "takes 9 ms a batch, against 1 ms", and then `cured`. `call` is a method of the dataset."""

    code: codes.Code
    cause: str
    cured: str
    words: str
    call: str
    before_seconds: float
    after_seconds: float
    columns: Collection[str] = ()

    def pays(self, making_seconds: float) -> bool:
        return self.before_seconds - self.after_seconds >= max(LEAST_SAVING_SECONDS, LEAST_SHARE * making_seconds)

    def finding(self, dataset: Dataset) -> Finding:
        before = format_seconds(self.before_seconds)
        after = f", against {format_seconds(self.after_seconds)} {self.cured}" if self.cured else ""
        fix = f"{self.words}. Add this to the dataset that the loader is given:\n    .{self.call}"
        if name := name_of(dataset, ""):
            fix = f"{self.words}. Before the loader is made:\n    {name} = {name}.{self.call}"
        return Finding.of(self.code, f"{self.cause} takes {before} a batch{after}.", fix)


def edit_findings(reading: Reading, making_seconds: float, unused: Collection[str] = ()) -> list[Finding]:
    """At most one for each column. `making_seconds` is what a whole batch takes."""
    try:
        return [edit.finding(reading.dataset) for edit in _paying(reading, making_seconds, unused)]
    except Exception as error:  # these are other rows than the loader has read, and one may be broken
        what = "Why the Hugging Face dataset takes its time is not known."
        return [Finding.of(codes.NOT_CHECKED, what, f"Timing its columns raised {one_line(error)}", severity="info")]


def _paying(reading: Reading, making_seconds: float, unused: Collection[str]) -> Iterator[Edit]:
    worthwhile = [name for name, seconds in reading.costs.items() if seconds >= LEAST_SAVING_SECONDS]
    if reading.collates_lists:  # the rest of a batch's time goes on those same lists, number by number
        making_seconds = min(making_seconds, sum(reading.costs.values()) + reading.finding_seconds)
    cured: set[str] = set()
    for edit in chain(
        mapping_edits(reading),
        _dropping_edits(reading, unused),
        *(_array_edits(reading, name) for name in worthwhile),
        _format_edits(reading),
    ):
        if edit.pays(making_seconds) and not cured.intersection(edit.columns):
            cured.update(edit.columns)
            yield edit


def mapping_edits(reading: Reading) -> Iterator[Edit]:
    if has_indices_mapping(reading.dataset):
        flat = sys.modules["datasets"].Dataset(reading.dataset.data, fingerprint="timed").with_format("arrow")
        stored_rows = len(flat)
        yield Edit(
            codes.INDICES_MAPPING,
            "shuffle, select or filter has left an indices mapping. Finding the rows",
            "without",
            "Write the rows in their new order once",
            "flatten_indices()",
            reading.finding_seconds,
            reading.seconds(lambda rows: reading.read(flat, [row % stored_rows for row in rows])),
        )


def _dropping_edits(reading: Reading, unused: Collection[str]) -> Iterator[Edit]:
    if names := [name for name in reading.costs if name in unused]:
        cause = f"{listed(names)}: read for nothing, as your code never names that and no batch has it. Reading it"
        seconds = sum(reading.costs[name] for name in names)
        yield Edit(codes.SLOW_COLUMN, cause, "", "Leave it out", f"remove_columns({names!r})", seconds, 0.0, names)


def _format_call(reading: Reading, names: list[str]) -> str:
    """A format for all columns would turn pictures into tensors, and bring back columns that are hidden."""
    dataset = reading.dataset
    kind = "torch" if reading.has_tensors else "numpy"
    read = reading.sample.column_names
    if len(read) < len(dataset.column_names):
        return f'with_format("{kind}", columns={read!r})'
    if any(map(reading.is_media, read)):
        return f'with_format("{kind}", columns={names!r}, output_all_columns=True)'
    return f'with_format("{kind}")'


def _format_edits(reading: Reading) -> Iterator[Edit]:
    sample = reading.sample
    names = [name for name in reading.costs if number_depth(sample[name].type)]
    if names and reading.has_tensors and reading.dataset.format["type"] is None:
        features = reading.dataset.features
        yield Edit(
            codes.NO_TENSOR_FORMAT,
            f"{listed(names)}: read as Python lists, then turned into tensors. That",
            "with a format",
            "Set a format",
            _format_call(reading, names),
            sum(reading.costs[name] for name in names),
            sum(reading.column_seconds(sample[name], features[name], "torch") for name in names),
            names[:1],  # an edit of the costliest sets a format too
        )


def _array_edits(reading: Reading, name: str) -> Iterator[Edit]:
    """Nested lists are converted list by list, in any format."""
    import datasets
    import pyarrow

    column = reading.sample[name]
    depth = number_depth(column.type)
    if not is_list(column.type) or depth not in ARRAY_DEPTHS:
        return
    spread = np.unique(np.linspace(0, len(reading.dataset) - 1, SHAPE_ROWS).astype(int)).tolist()
    rows = [*column, *reading.dataset.with_format("arrow", columns=[name])[spread][name]]
    shapes = [_shape(row) for row in rows]
    if not all(shapes):
        return
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    dtype = number_type(column.type)
    kind = reading.format_of(name) or ("torch" if reading.has_tensors else "numpy")
    if None in shape[1:]:  # only the first length of an array may differ between rows
        cured = "as one flat list"
        words = f"Its rows differ in shape, so store each flat, and reshape it by {name + '_shape'!r} where it is used"
        flat = f"{{{name!r}: np.array(row[{name!r}], {dtype!r}).ravel(), {name + '_shape'!r}: np.shape(row[{name!r}])}}"
        call = f'with_format(None).map(lambda row: {flat}).with_format("{kind}")'
        stored = pyarrow.chunked_array([pyarrow.array([_numbers(row).to_numpy(False) for row in column])])
        seconds = reading.column_seconds(stored, datasets.Sequence(datasets.Value(dtype)), kind)
    else:
        cured = f"as an Array{depth}D"
        feature = f"datasets.Array{depth}D({shape}, {dtype!r})"
        words = (
            f"Give the .map that makes it features=, with {name!r}: {feature}. Or cast it once, "
            f"if all rows have the shape of the {len(spread)} that were read"
        )
        call = f"cast_column({name!r}, {feature})"
        if reading.format_of(name) is None:
            call += f".{_format_call(reading, [name])}"
        seconds = reading.column_seconds(column, getattr(datasets, f"Array{depth}D")(shape, dtype), kind)
    if reading.dataset.format["type"] == "custom":
        words += ". The format replaces your transform, so call that in collate_fn"
    sizes = "×".join("n" if size is None else str(size) for size in shape)
    cause = f"Column {name!r} is stored as nested lists, {sizes}. Reading it"
    yield Edit(codes.SLOW_COLUMN, cause, cured, words, call, reading.costs[name], seconds, [name])


def _numbers(row: "pyarrow.Scalar") -> "pyarrow.Array":
    values = row.values
    while is_list(values.type):
        values = values.flatten()
    return values


def _shape(row: "pyarrow.Scalar") -> tuple[int, ...]:
    """Empty for a row that is ragged, has gaps, or has no items."""
    values = row.values
    if values is None:
        return ()
    shape = [len(values)]
    while is_list(values.type) and not values.null_count:
        lengths = values.value_lengths().unique().to_pylist()
        if len(lengths) != 1:
            return ()
        shape += lengths
        values = values.flatten()
    return () if values.null_count else tuple(shape)
