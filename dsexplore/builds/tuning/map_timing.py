"""In a child: times a map over some of the rows, with what it pays only once kept apart."""

import inspect
import tempfile
import time
import uuid
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from dsexplore.base.aliases import Dataset, Value
from dsexplore.builds.tuning.map_runs import run_map
from dsexplore.builds.tuning.tap import only_our_writers
from dsexplore.measure.patches import Method, Patches
from dsexplore.search.aliases import Payload

ASIDE = {"num_proc": None, "keep_in_memory": True, "cache_file_name": None, "new_fingerprint": "aside"}


class MapTimes(NamedTuple):
    """`once_seconds` start and end the workers, and load whatever the function loads at its first call."""

    once_seconds: float
    rows_seconds: float


def _first_row(dataset: Dataset) -> Dataset:
    """As a copy, since a slice would take all of its table along to each worker."""
    form = dataset.format
    row = dataset.with_format(None).select([0]).flatten_indices(keep_in_memory=True)
    return row.with_format(form["type"], form["columns"], form["output_all_columns"], **form["format_kwargs"])


class _Timed:
    """Stands for the function. For each share it maps one row aside, and then leaves the share's time in `folder`."""

    def __init__(self, payload: Payload, folder: str) -> None:
        self._function = payload["function"]
        self._row = _first_row(payload["dataset"])
        self._options = {**payload["options"], **ASIDE, "drop_last_batch": False}
        self._folder = folder
        self._has_begun = False

    def __call__(self, *given: Value, **options: object) -> Value:
        if not self._has_begun:
            self._has_begun = True
            self._row.map(self._function, **self._options)
            self._time_until_written()
        return self._function(*given, **options)

    def _time_until_written(self) -> None:
        from datasets.arrow_writer import ArrowWriter

        def finalize(original: Method, *arguments: object, **options: object) -> object:
            totals = original(*arguments, **options)
            Path(self._folder, uuid.uuid4().hex).write_text(str(time.perf_counter() - began))
            patches.undo()
            return totals

        patches = Patches()
        patches.wrap(ArrowWriter, "finalize", only_our_writers(finalize))
        began = time.perf_counter()


def time_map(payload: Payload, rows: int) -> MapTimes:
    """Of the first so many rows."""
    folder = tempfile.mkdtemp()
    if not inspect.iscoroutinefunction(payload["function"]):  # whose event loop cannot run a second map
        payload = {**payload, "function": _Timed(payload, folder)}
    began = time.perf_counter()
    run_map(payload, range(rows), drop_last_batch=False)  # these rows may be fewer than a batch
    seconds = time.perf_counter() - began
    rows_seconds = fmean([float(share.read_text()) for share in Path(folder).iterdir()] or [seconds])
    return MapTimes(seconds - rows_seconds, rows_seconds)
