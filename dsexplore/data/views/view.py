"""`View`: some rows of a `Data`, in some order."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dsexplore.base.errors import OptionError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.base.progress import progress
from dsexplore.base.secrets import redact_sources
from dsexplore.base.units import counted
from dsexplore.data.data import Data
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.batch import Numbers
from dsexplore.data.layout import Layout, Split
from dsexplore.data.shard import Shard
from dsexplore.data.views.reader import ViewReader
from dsexplore.data.views.sorting import sorted_numbers
from dsexplore.data.views.steps import NO_ROWS, Scan, Search, Sort, Step, Where


@dataclass(frozen=True)
class Picked:
    """What steps have made of a source."""

    steps: tuple[Step, ...]
    numbers: Numbers
    starts: Sequence[int]  # the number of each shard's first row
    looked_at: int  # rows of the source
    is_complete: bool = True


class View(Data):
    """What `where`, `search` and `sort` return. It holds no rows, only their numbers in `source`.

    >>> view = dx.open("train.parquet").where("label = 3").sort("score")
    >>> view.row_numbers, view.head(), view.to_code()
    """

    def __init__(self, source: Data, picked: Picked) -> None:
        picked.numbers.flags.writeable = False
        self.source = source
        self.row_numbers = picked.numbers
        self.is_complete = picked.is_complete  # False after an interrupt
        self._picked = picked
        self._reader = ViewReader(source, picked.starts, picked.numbers)
        part = Split([partial(_shard, source.name, self._reader)], source._layout.features(source.split))
        layout = Layout(source.name, {source.split: part}, source.kind, root=source._layout.root)
        super().__init__(layout, source.split, ReadOptions())
        self.key = source.key
        self.shards[0].known_rows = len(picked.numbers)

    def to_code(self) -> str:
        """A module that gives the same rows without dsexplore: `select_rows(dataset)`."""
        from dsexplore.data.views.export import code_of

        return code_of(self)

    def _again(self, split: str | None, options: ReadOptions) -> "View":
        if split not in (None, self.split) or options != self._options:
            raise OptionError("A view has the split and the options of its source. Open that anew, and make it again.")
        source = self.source._again(None, self.source._options)
        for shard, counted_shard in zip(source.shards, self.source.shards, strict=True):
            shard.known_rows = counted_shard.known_rows
        return View(source, self._picked)

    def _folder_classes(self) -> list[str]:
        return self.source._folder_classes()

    def _description(self) -> str:
        picked = self._picked
        split = f", split {self.split}" if self.split else ""
        rows = counted(picked.looked_at, "row")
        among = rows if picked.is_complete else f"the first {rows}"
        steps = redact_sources(", ".join(map(str, picked.steps)))
        return f"{self.kind}{split}, {len(picked.numbers):,} of {among} {steps}"


def view_of(data: Data, picked: Picked) -> View:
    """For rows by their numbers in `data`, which may itself be a view."""
    if not isinstance(data, View):
        return View(data, picked)
    before = data._picked
    is_complete = before.is_complete and picked.is_complete
    numbers = data.row_numbers[picked.numbers]
    return View(
        data.source, replace(before, steps=before.steps + picked.steps, numbers=numbers, is_complete=is_complete)
    )


def _shard(name: str, reader: ViewReader, _options: ReadOptions) -> Shard:
    return Shard(name, round(reader.row_bytes * reader.count()) if reader.row_bytes else None, lambda: reader)


def filtered(data: Data, step: Where | Search) -> View:
    """After an interrupt it has the rows that were found until then, and says so."""
    if step == Search(""):
        raise OptionError("search() needs some text. For the rows with none, use where(\"column = ''\").")
    scan = _scan_of(data)
    found = [NO_ROWS]
    is_complete = True
    try:
        with _watched(scan, "Searching"):
            found.extend(scan.matches([step]))
    except KeyboardInterrupt:
        stop_after_cell()
        is_complete = False
        warnings.warn(f"Interrupted: the view has only the matches in {counted(scan.rows, 'row')}.", stacklevel=3)
    numbers = np.concatenate(found)
    if isinstance(data, View):
        numbers = data.row_numbers[np.isin(data.row_numbers, numbers, assume_unique=True)]
    _tell_of_passed_rows(scan, "left out")
    return _after(data, step, scan, numbers, is_complete)


def ordered(data: Data, step: Sort) -> View:
    scan = _scan_of(data)
    with _watched(scan, "Sorting"):
        numbers = sorted_numbers(scan, step, np.argsort(data.row_numbers) if isinstance(data, View) else None)
    _tell_of_passed_rows(scan, "put last")
    return _after(data, step, scan, numbers, True)


def _scan_of(data: Data) -> Scan:
    if isinstance(data, View):
        return Scan(data.source, np.sort(data.row_numbers), starts=list(data._picked.starts))
    return Scan(data)


def _after(data: Data, step: Step, scan: Scan, numbers: Numbers, is_complete: bool) -> View:
    if not isinstance(data, View):
        return View(data, Picked((step,), numbers, scan.starts or [0], scan.rows, is_complete))
    before = data._picked
    is_complete &= before.is_complete
    return View(data.source, replace(before, steps=(*before.steps, step), numbers=numbers, is_complete=is_complete))


@contextmanager
def _watched(scan: Scan, description: str) -> Iterator[None]:
    counts = [shard.known_rows for shard in scan.data.shards]
    total = None if None in counts else sum(filter(None, counts))
    with progress(description, total if scan.among is None else len(scan.among), "row", unit_scale=True) as bar:
        scan.on_batch = lambda _: bar.update(scan.rows - bar.n)
        yield


def _tell_of_passed_rows(scan: Scan, fate: str) -> None:
    if note := scan.note_on_passed_rows(fate):
        warnings.warn(note, stacklevel=4)
