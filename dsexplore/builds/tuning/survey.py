"""In a child: runs a job with every row converted and then dropped, to learn the rows' sizes and meet their faults."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from dsexplore.base.units import MIB
from dsexplore.builds import Job
from dsexplore.builds.tuning import _internals
from dsexplore.builds.tuning.audio import Clip, clips_of
from dsexplore.builds.tuning.faults import Fault, Witness
from dsexplore.builds.tuning.tap import Enough, only_our_builders, only_our_writers, tap
from dsexplore.measure import child
from dsexplore.measure.meter import own_bytes
from dsexplore.measure.patches import Method, Patches
from dsexplore.search.raised import not_checked, own_mistake

if TYPE_CHECKING:
    from datasets import SplitGenerator
    from datasets.arrow_writer import ArrowWriter

MOST_ROWS = 20_000  # more add nothing to the spread of sizes
MOST_KINDS = 32  # of rows, by their types; a dict with free keys has no end of them
# Allocators take memory in steps, which are larger where the rows are. A rise within a step is no leak.
SMALLEST_STEP_BYTES = 4 * MIB
LARGEST_STEP_BYTES = 24 * MIB
ENTRY_BYTES = 40  # of a number in one of the survey's own lists
LATE_IMPORTS = ("torch", "torchcodec.encoders")  # which `datasets` loads at the first row of audio


class Widening(NamedTuple):
    """Without features, the first batch fixes the types. This is the row that it has to reach, for that column."""

    row: int = 0
    column: str = ""


class _Kind(NamedTuple):
    """The types of a row, and the first row that has them."""

    row: int
    schema: pa.Schema


@dataclass
class Survey:
    """Each list has an entry a row. `spans` has the bytes, or list items, that a column's 32-bit offsets must reach."""

    start_bytes: int  # the process before the job
    held: list[int] = field(default_factory=list)
    spans: dict[str, list[int]] = field(default_factory=dict)
    divisible: set[str] = field(default_factory=set)  # columns that Arrow cuts in two at that limit
    splits: dict[int, str] = field(default_factory=dict)  # by their first row
    stored_bytes: int = 0
    complete: bool = False
    default_size: int = 1000
    row_seconds: float = 0.0
    growth_bytes: float = 0.0  # a row, with no batch held
    widening: Widening = field(default_factory=Widening)
    telling_rows: list[int] = field(default_factory=list)  # in the first batch, the first with each set of types
    faults: list[Fault] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)

    def sort(self, positions: Sequence[int]) -> None:
        """Put rows that were seen in another order into that of the dataset."""
        order = np.argsort(positions[: len(self.held)])
        self.held = [self.held[at] for at in order]
        self.spans = {name: [spans[at] for at in order] for name, spans in self.spans.items()}


def _span(array: pa.Array) -> int:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _span(array.storage)
    if pa.types.is_struct(kind):
        return max(map(_span, array.flatten()), default=0)
    if pa.types.is_list(kind):
        return max(len(array.values), _span(array.values))
    if pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):  # with 64-bit offsets, or with none
        return _span(array.values)
    return array.nbytes if _is_text(kind) else 0


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_string(kind)


def _growth(memory: list[int], survey: Survey) -> float:
    """Bytes a row, if the least memory of each quarter after warm-up is above that of the one before."""
    if len(memory) < 8:
        return 0.0
    own_lists = ENTRY_BYTES * (2 + len(survey.spans)) * np.arange(len(memory))
    floors = [part.min() for part in np.array_split(memory - own_lists, 4)[1:]]
    step = np.clip(4 * max(survey.held), SMALLEST_STEP_BYTES, LARGEST_STEP_BYTES)
    rise = floors[-1] - floors[0]
    return float(2 * rise / len(memory)) if rise >= step and min(np.diff(floors)) > rise / 4 else 0.0


def _last_widening(kinds: Sequence[_Kind]) -> Widening:
    """The last of these rows that widens the type of a column, and that column."""
    widening = Widening()
    schema = kinds[0].schema
    for kind in kinds[1:]:
        try:
            wider = pa.unify_schemas([schema, kind.schema], promote_options="permissive")
        except pa.ArrowException:  # what `datasets` makes of such a mix is left to the comparison
            continue
        if changed := [old.name for old in schema if wider.field(old.name).type != old.type]:
            widening = Widening(kind.row, changed[0])
        schema = wider
    return widening


class _Surveyor:
    def __init__(self, job: Job, seconds: float, rows: int | None, positions: Sequence[int] | None) -> None:
        self.survey = Survey(own_bytes())
        self.witness = Witness(job)
        self.seconds = seconds
        self.rows = rows
        self.positions = positions
        self.memory: list[int] = []  # after each row
        self.writer: ArrowWriter | None = None
        self.table: pa.Table | None = None  # of the row that was just converted
        self.kinds: list[_Kind] = []  # in the first batch
        self.began = time.perf_counter()
        self.first_row_at = self.began

    @property
    def row(self) -> int:
        """The one that is being made, as the user counts."""
        count = len(self.survey.held)
        return self.positions[count] if self.positions else count - max(self.survey.splits, default=0)

    def patch(self) -> None:
        from datasets.arrow_writer import ArrowWriter

        def split(
            original: Method, builder: object, generator: "SplitGenerator", *arguments: object, **options: object
        ) -> None:
            self.survey.splits[len(self.survey.held)] = str(generator.name)
            original(builder, generator, *arguments, **options)

        def whole(original: Method, *arguments: object, **options: object) -> None:
            original(*arguments, **options)
            self.survey.complete = True
            raise Enough

        def keep(_original: Method, _writer: object, table: pa.Table, *_: object, **__: object) -> None:
            self.table = table

        # With nothing written, a writer takes each row for its first, so no row depends on another's types.
        _internals.wrap_table_sink(only_our_writers(keep))
        Patches().wrap(ArrowWriter, "finalize", only_our_writers(lambda *_, **__: (0, 0)))
        _internals.wrap_split_build(only_our_builders(split))
        _internals.wrap_whole_build(only_our_builders(whole))
        self.witness.patch(lambda: self.row)
        tap(self.listen)

    def listen(self, writer: "ArrowWriter", value: object, held: int, write: Callable[[], None]) -> None:
        survey = self.survey
        if writer is not self.writer:
            self.writer = writer
            survey.default_size = writer.writer_batch_size
            writer.writer_batch_size = 1
        self._convert(writer, value, write)
        survey.held.append(held)
        for spans in survey.spans.values():
            if len(spans) < len(survey.held):
                spans.append(0)
        if len(survey.held) == 1:
            survey.clips = clips_of(value, _internals.writer_features(writer))
            self.first_row_at = time.perf_counter()
        self.memory.append(own_bytes())
        self._end_if_enough()
        child.note(self.row)

    def _convert(self, writer: "ArrowWriter", value: object, write: Callable[[], None]) -> None:
        """Have the writer convert a row, measure what it makes of it, and drop that."""
        self.witness.saw(value, None if writer.update_features else _internals.writer_features(writer))
        write()
        if self.table is not None:
            self._measure(self.table, value)
            infers = _internals.writer_features(writer) is None or writer.update_features
            if infers and self.row < self.survey.default_size and len(self.survey.splits) < 2:
                self._note_kind(self.table.schema)
        self.table = None
        self.witness.saw(None, None)

    def _measure(self, table: pa.Table, value: object) -> None:
        survey = self.survey
        survey.stored_bytes += table.nbytes
        for name, column in zip(table.column_names, table.columns, strict=True):
            if span := sum(map(_span, column.chunks)):
                if name not in survey.spans:
                    survey.spans[name] = [0] * len(survey.held)
                survey.spans[name].append(span)
                if _is_text(column.type) and isinstance(value, dict) and not hasattr(value.get(name), "type"):
                    survey.divisible.add(name)

    def _note_kind(self, schema: pa.Schema) -> None:
        for at, kind in enumerate(self.kinds):
            if kind.schema == schema:
                self.kinds[at] = _Kind(min(kind.row, self.row), schema)
                return
        if len(self.kinds) < MOST_KINDS:
            self.kinds.append(_Kind(self.row, schema))

    def _end_if_enough(self) -> None:
        survey = self.survey
        seen = len(survey.held)
        now = time.perf_counter()
        taken = now - self.first_row_at
        survey.row_seconds = taken / (seen - 1) if seen > 1 else now - self.began
        if seen == len(self.positions or ()):
            survey.complete = seen == self.rows
            raise Enough
        # A job that is nearly over is worth more than a forecast.
        is_ending = self.rows is not None and seen <= self.rows and self.rows * survey.row_seconds < 1.5 * self.seconds
        # The first row gives no pace, as it has paid for whatever the job loads.
        is_late = seen > 1 and taken + survey.row_seconds > self.seconds
        if seen >= MOST_ROWS or (is_late and not is_ending):
            raise Enough

    def note_error(self, error: Exception) -> None:
        splits = self.survey.splits
        has_started = bool(splits or self.positions)
        split = splits[max(splits)] if len(splits) > 1 else None
        self.survey.faults.append(self.witness.explain(error, self.row if has_started else None, split))

    def finish(self) -> Survey:
        survey = self.survey
        survey.faults += self.witness.doubts
        survey.growth_bytes = _growth(self.memory, survey)
        kinds = sorted(self.kinds, key=lambda kind: kind.row)
        survey.telling_rows = [kind.row for kind in kinds]
        # In a sample, a kind may first come in a row that was left out.
        if kinds and (survey.complete or not self.positions):
            survey.widening = _last_widening(kinds)
        if self.positions:
            survey.sort(self.positions)
        return survey


def take_survey(
    build: Callable[[], object], job: Job, seconds: float, rows: int | None, positions: Sequence[int] | None = None
) -> Survey:
    """Run `build` for about `seconds` after its first row. `positions` are the dataset's rows that a map goes over."""
    surveyor = _Surveyor(job, seconds, rows, positions)
    absent = [name for name in LATE_IMPORTS if name not in sys.modules]
    surveyor.patch()
    child.note(surveyor.row)
    try:
        build()
    except Enough:
        pass
    except Exception as error:
        if not_checked(error) or own_mistake(error):  # which is no fault of the job
            raise
        surveyor.note_error(error)
    surveyor.survey.imports = [name for name in absent if name in sys.modules]
    return surveyor.finish()
