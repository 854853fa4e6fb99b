"""In a child: holds what an exported reader gives for some rows against what h5py itself gives."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsexplore.base.units import MIB
from dsexplore.measure.runner import trial_module
from dsexplore.search.aliases import Payload
from dsexplore.search.comparison import LEAST_SHUFFLED_ROWS, Comparison, Difference, Order, compare
from dsexplore.search.outputs import Batch, Column, Output, Pass, fingerprint

if TYPE_CHECKING:
    import h5py

CACHE_BYTES = 16 * MIB


class Job(NamedTuple):
    """The user's loop over a fixed part of their rows. `run_rows` is as in the recipe of `read_batches`."""

    reads: Sequence[dict[str, Any]]
    rows: np.ndarray
    batch_size: int
    run_rows: int | None
    drop_last: bool


def compare_with_h5py(payload: Payload, job: Job) -> Comparison:
    """Over two epochs, over one in which two parts each give their share, and for `Rows`."""
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"  # before h5py loads
    module = trial_module()  # which also registers the files' filter
    paths = payload["paths"]
    listed: set[int] = set()  # the reads that come as lists

    def batches(**options: int) -> list[Batch]:
        found = []
        for batch in module.read_batches(paths, rows=job.rows, **options):
            listed.update(at for at, values in enumerate(batch) if isinstance(values, list))
            found.append(_batch_of(batch, listed))
        return found

    epochs = [Pass(batches(seed=epoch), epoch=epoch) for epoch in range(2)]
    shares = Pass([*batches(part=0, parts=2), *batches(part=1, parts=2)])
    known = _joined([_batch_of(run, listed) for run in _own_runs(paths, job)])
    own = [_own_epoch(known, job, epoch) for epoch in range(2)]
    whole = compare(Output(own), Output(epochs), _order(job))
    difference = whole.difference or compare(Output(own[:1]), Output([shares]), "any").difference
    rows = module.Rows(paths, rows=np.sort(job.rows))
    samples = [tuple(map(fingerprint, rows[at])) for at in range(len(rows))]
    if not difference and samples != list(zip(*(column.marks for column in known.columns.values()), strict=True)):
        difference = Difference("values", "its Rows gives other values than h5py")
    return Comparison(f"{whole.covered}, in two parts, and through Rows, against h5py", difference)


def _batch_of(batch: Sequence[Any], listed: set[int]) -> Batch:
    """A list stands as an array of objects, whose rows are then marked one by one."""
    return Batch.of(tuple(np.fromiter(each, object) if at in listed else each for at, each in enumerate(batch)))


def _order(job: Job) -> Order:
    if job.run_rows is None:
        return "same"
    if len(job.rows) // job.run_rows < LEAST_SHUFFLED_ROWS:  # so few runs may come in the same order twice
        return "any"
    return "alike"


def _own_runs(paths: Sequence[str], job: Job) -> Iterator[tuple[np.ndarray, ...]]:
    """The rows in rising order, read with the user's own selections. This shares no code with the exported readers."""
    import h5py

    rising = np.sort(job.rows)
    together = 1 + max(read.get("file", 0) for read in job.reads)
    for first in range(0, len(paths), together):
        with ExitStack() as stack:
            group = paths[first : first + together]
            files = [stack.enter_context(h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES)) for path in group]
            arrays = [files[read.get("file", 0)][read["key"]] for read in job.reads]
            views = list(map(_view, arrays, job.reads))
            here, rising = np.split(rising, [np.searchsorted(rising, len(arrays[0]))])
            rising = rising - len(arrays[0])
            for at in range(0, len(here), job.batch_size):
                some = here[at : at + job.batch_size]
                for run in np.split(some, np.flatnonzero(np.diff(some) != 1) + 1):
                    span = slice(int(run[0]), int(run[-1]) + 1)
                    yield tuple(view[(span, *columns)] for view, columns in views)


def _joined(pieces: list[Batch]) -> Batch:
    columns = {
        name: Column(column.kinds, tuple(mark for piece in pieces for mark in piece.columns[name].marks))
        for name, column in pieces[0].columns.items()
    }
    return Batch(sum(piece.size for piece in pieces), columns)


def _view(array: "h5py.Dataset", read: dict[str, Any]) -> tuple["h5py.Dataset", list[int | slice | list[int]]]:
    if "astype" in read:
        array = array.astype(read["astype"])
    if "fields" in read:
        array = array.fields(read["fields"])
    if "asstr" in read:
        array = array.asstr(*read["asstr"])
    return array, [_index(part) for part in read.get("columns", ())]


def _index(part: int | tuple[Any, ...]) -> int | slice | list[int]:
    if isinstance(part, int):
        return part
    return slice(*part[1:]) if part[0] == "slice" else list(part[1])


def _own_epoch(known: Batch, job: Job, epoch: int) -> Pass:
    places = np.argsort(np.argsort(job.rows))
    if job.run_rows:
        places = np.random.default_rng(epoch).permutation(places)
    batches = [_picked(known, places[at : at + job.batch_size]) for at in range(0, len(places), job.batch_size)]
    return Pass([batch for batch in batches if batch.size == job.batch_size or not job.drop_last], epoch=epoch)


def _picked(known: Batch, places: np.ndarray) -> Batch:
    columns = {
        name: Column(column.kinds, tuple(column.marks[place] for place in places.tolist()))
        for name, column in known.columns.items()
    }
    return Batch(len(places), columns)
