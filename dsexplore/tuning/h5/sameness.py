"""In a child: what h5py itself gives for some rows, and what an exported reader gives for them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from dsexplore.processes.runner import trial_module
from dsexplore.profiling.outputs import Batch, Column, Output, Pass
from dsexplore.units import MIB

CACHE_BYTES = 16 * MIB


def own_rows(payload: dict[str, Any], reads: Sequence[dict[str, Any]], rows: Any, batch_size: int) -> Batch:
    """The rows in rising order, by h5py with the user's own selections. It shares no code with the exported readers."""
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
    import h5py

    pieces = []
    rising = np.sort(rows)
    with ExitStack() as stack:
        files = [stack.enter_context(h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES)) for path in payload["paths"]]
        views = [_view(files[read.get("file", 0)][read["key"]], read) for read in reads]
        for at in range(0, len(rising), batch_size):
            some = rising[at : at + batch_size]
            for run in np.split(some, np.flatnonzero(np.diff(some) != 1) + 1):
                span = slice(int(run[0]), int(run[-1]) + 1)
                pieces.append(Batch.of(tuple(view[(span, *columns)] for view, columns in views)))
    columns = {
        name: Column(column.kinds, tuple(mark for piece in pieces for mark in piece.columns[name].marks))
        for name, column in pieces[0].columns.items()
    }
    return Batch(len(rising), columns)


def _view(array: Any, read: dict[str, Any]) -> tuple[Any, list[Any]]:
    if "astype" in read:
        array = array.astype(read["astype"])
    if "fields" in read:
        array = array.fields(read["fields"])
    if "asstr" in read:
        array = array.asstr(*read["asstr"])
    return array, [_index(part) for part in read.get("columns", ())]


def _index(part: Any) -> Any:
    if isinstance(part, int):
        return part
    return slice(*part[1:]) if part[0] == "slice" else list(part[1])


def own_output(known: Batch, rows: Any, batch_size: int, is_shuffled: bool, drop_last: bool) -> Output:
    """Two epochs of a plain loop over the rows that `own_rows` gave."""
    passes = []
    for epoch in range(2):
        places = np.argsort(np.argsort(rows))
        if is_shuffled:
            places = np.random.default_rng(epoch).permutation(places)
        batches = [_picked(known, places[at : at + batch_size]) for at in range(0, len(places), batch_size)]
        passes.append(Pass([batch for batch in batches if batch.size == batch_size or not drop_last], epoch=epoch))
    return Output(passes)


def _picked(known: Batch, places: Any) -> Batch:
    columns = {
        name: Column(column.kinds, tuple(column.marks[place] for place in places.tolist()))
        for name, column in known.columns.items()
    }
    return Batch(len(places), columns)


def exported_output(payload: dict[str, Any], rows: Any) -> tuple[Output, Output]:
    """Two epochs, and one in which two parts each give their share."""
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
    read_batches = trial_module().read_batches

    def batches(**options: Any) -> list[Batch]:
        return [Batch.of(batch) for batch in read_batches(payload["paths"], rows=rows, **options)]

    epochs = [Pass(batches(seed=epoch), epoch=epoch) for epoch in range(2)]
    shares = Pass([*batches(part=0, parts=2), *batches(part=1, parts=2)])
    return Output(epochs), Output([shares])
