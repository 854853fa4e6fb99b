"""In a child: runs a job with every row converted and then dropped, to learn the rows' sizes and meet their faults."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from dsexplore.base.units import MIB
from dsexplore.builds.tuning.audio import Clip, clips_of
from dsexplore.builds.tuning.faults import Fault, Witness
from dsexplore.builds.tuning.tap import Enough, only_ours, tap
from dsexplore.measure import child
from dsexplore.measure.meter import own_bytes
from dsexplore.measure.patches import Patches

MOST_ROWS = 20_000  # more add nothing to the spread of sizes
MOST_KINDS = 32  # of rows, by their types; a dict with free keys has no end of them
LEAST_GROWTH_BYTES = 48 * MIB  # allocators take memory in steps of several MiB
LATE_IMPORTS = ("torch", "torchcodec.encoders")  # which `datasets` loads at the first row of audio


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
    # Without features, the first batch fixes the types. This is the row and the column that a batch has to reach.
    settled: tuple[int, str] = (0, "")
    telling_rows: list[int] = field(default_factory=list)  # in that batch, the first with each set of types
    faults: list[Fault] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)

    def sort(self, positions: Sequence[int]) -> None:
        """Put rows that were seen in another order into that of the dataset."""
        order = np.argsort(positions[: len(self.held)])
        self.held = [self.held[at] for at in order]
        self.spans = {name: [spans[at] for at in order] for name, spans in self.spans.items()}


def _span(array: Any) -> int:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _span(array.storage)
    if pa.types.is_struct(kind):
        return max(map(_span, array.flatten()), default=0)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return max(len(array.values) * pa.types.is_list(kind), _span(array.values))
    return array.nbytes if _is_text(kind) else 0


def _is_text(kind: Any) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_string(kind)


def _growth(memory: list[int]) -> float:
    """Bytes a row, if the least memory of each quarter after warm-up is above that of the one before."""
    if len(memory) < 8:
        return 0.0
    floors = [part.min() for part in np.array_split(np.array(memory), 4)[1:]]
    rise = floors[-1] - floors[0]
    return 2 * rise / len(memory) if rise >= LEAST_GROWTH_BYTES / 2 and min(np.diff(floors)) > rise / 4 else 0.0


def _settled(kinds: Sequence[tuple[int, Any]]) -> tuple[int, str]:
    """The last of these rows that widens the type of a column, and that column."""
    settled = (0, "")
    schema = kinds[0][1]
    for row, kind in kinds[1:]:
        try:
            wider = pa.unify_schemas([schema, kind], promote_options="permissive")
        except pa.ArrowException:  # what `datasets` makes of such a mix is left to the comparison
            continue
        if changed := [old.name for old in schema if wider.field(old.name).type != old.type]:
            settled = (row, changed[0])
        schema = wider
    return settled


class _Surveyor:
    def __init__(self, job: Any, seconds: float, rows: int | None, positions: Sequence[int] | None) -> None:
        self.survey = Survey(own_bytes())
        self.witness = Witness(job)
        self.seconds = seconds
        self.rows = rows
        self.positions = positions
        self.memory: list[int] = []
        self.writer: Any = None
        self.table: Any = None
        self.kinds: list[tuple[int, Any]] = []  # each schema of a row in the first batch, after its first row
        self.began = self.first = time.perf_counter()

    @property
    def row(self) -> int:
        """The one that is being made, as the user counts."""
        count = len(self.survey.held)
        return self.positions[count] if self.positions else count - max(self.survey.splits, default=0)

    def patch(self) -> None:
        from datasets import GeneratorBasedBuilder
        from datasets.arrow_writer import ArrowWriter

        def split(original: Any, builder: Any, generator: Any, *arguments: Any, **options: Any) -> None:
            self.survey.splits[len(self.survey.held)] = str(generator.name)
            original(builder, generator, *arguments, **options)

        def whole(original: Any, *arguments: Any, **options: Any) -> None:
            original(*arguments, **options)
            self.survey.complete = True
            raise Enough

        def keep(_original: Any, _writer: Any, table: Any, *_: Any, **__: Any) -> None:
            self.table = table

        # With nothing written, a writer takes each row for its first, so no row depends on another's types.
        sink = "_write_table" if hasattr(ArrowWriter, "_write_table") else "write_table"
        Patches().wrap(ArrowWriter, sink, only_ours("_path", keep))
        Patches().wrap(ArrowWriter, "finalize", only_ours("_path", lambda *_, **__: (0, 0)))
        Patches().wrap(GeneratorBasedBuilder, "_prepare_split", only_ours("_output_dir", split))
        Patches().wrap(GeneratorBasedBuilder, "_download_and_prepare", only_ours("_output_dir", whole))
        self.witness.patch(lambda: self.row)
        tap(self.listen)

    def listen(self, writer: Any, value: Any, held: int, write: Callable[[], None]) -> None:
        survey = self.survey
        count = len(self.survey.held)
        if writer is not self.writer:
            self.writer = writer
            survey.default_size = writer.writer_batch_size
            writer.writer_batch_size = 1
        self.witness.saw(value, None if writer.update_features else writer._features)
        write()
        if self.table is not None:
            self.measure(value, infers=writer._features is None or writer.update_features)
        survey.held.append(held)
        for spans in survey.spans.values():
            spans += [0] * (count + 1 - len(spans))
        if not count:
            survey.clips = clips_of(value, writer._features)
            self.first = time.perf_counter()
        self.table = None
        self.witness.saw(None, None)
        self.memory.append(own_bytes())
        now = time.perf_counter()
        survey.row_seconds = (now - self.first) / count if count else now - self.began
        if count + 1 == len(self.positions or ()):
            survey.complete = count + 1 == self.rows
            raise Enough
        # A job that is nearly over is worth more than a forecast.
        ending = self.rows is not None and count < self.rows and self.rows * survey.row_seconds < 1.5 * self.seconds
        if count + 1 >= MOST_ROWS or (now - self.first + survey.row_seconds > self.seconds and not ending):
            raise Enough
        child.note(self.row)

    def measure(self, value: Any, infers: bool) -> None:
        survey = self.survey
        table = self.table
        count = len(self.survey.held)
        survey.stored_bytes += table.nbytes
        for name, column in zip(table.column_names, table.columns, strict=True):
            if span := sum(map(_span, column.chunks)):
                survey.spans.setdefault(name, [0] * count).append(span)
                if _is_text(column.type) and isinstance(value, dict) and not hasattr(value.get(name), "type"):
                    survey.divisible.add(name)
        in_first_batch = self.row < survey.default_size and len(survey.splits) < 2
        if infers and in_first_batch:
            self.note_kind(table.schema)

    def note_kind(self, schema: Any) -> None:
        for at, (row, kind) in enumerate(self.kinds):
            if kind == schema:
                self.kinds[at] = (min(row, self.row), kind)
                return
        if len(self.kinds) < MOST_KINDS:
            self.kinds.append((self.row, schema))


def take_survey(
    build: Callable[[], Any], job: Any, seconds: float, rows: int | None, positions: Sequence[int] | None = None
) -> Survey:
    """Run `build` for about `seconds` after its first row. `positions` are the dataset's rows that a map goes over."""
    surveyor = _Surveyor(job, seconds, rows, positions)
    absent = set(LATE_IMPORTS) - set(sys.modules)
    survey = surveyor.survey
    surveyor.patch()
    child.note(surveyor.row)
    try:
        build()
    except Enough:
        pass
    except Exception as error:
        started = bool(survey.splits or positions)
        split = survey.splits[max(survey.splits)] if len(survey.splits) > 1 else None
        survey.faults.append(surveyor.witness.explain(error, surveyor.row if started else None, split))
    survey.faults += surveyor.witness.doubts
    survey.growth_bytes = _growth(surveyor.memory)
    survey.imports = [name for name in LATE_IMPORTS if name in absent and name in sys.modules]
    kinds = sorted(surveyor.kinds, key=lambda entry: entry[0])
    survey.telling_rows = [row for row, _ in kinds]
    if kinds and (survey.complete or not positions):  # in a sample, a kind may first come in a row that was left out
        survey.settled = _settled(kinds)
    if positions:
        survey.sort(positions)
    return survey
