"""`dx.tune_h5`: a fast reader for an HDF5 file, and the layout to store it in."""

import dataclasses
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import h5py
import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.units import listed, require_positive
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.data.formats.base import Node
from dsexplore.data.formats.hdf5 import DEFAULT_NODES, Hdf5Reader
from dsexplore.hdf5.profiling.profile import H5Profile
from dsexplore.hdf5.recipes.h5_batches import _h5_order
from dsexplore.hdf5.tuning.pattern import DEFAULT_BATCH_SIZE, Pattern, Read, is_under, pattern_of
from dsexplore.hdf5.tuning.plan import H5Plan
from dsexplore.hdf5.tuning.result import H5Tuning
from dsexplore.hdf5.tuning.search import H5Search
from dsexplore.measure.allowance import budget_bytes
from dsexplore.report.findings import Finding
from dsexplore.search.search import search

SHUFFLES = ("full", "block", "none")


def _refuse_locked(path: str) -> None:
    """The exported reader opens the file by name, which a writer's lock forbids."""
    with suppress(ImportError, OSError), open(path, "rb") as file:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = "Close it where it is open with mode 'w', 'a' or 'r+', which may be this notebook, and tune again."
            raise DamagedFileError(path, "is locked by a writer", fix, codes.UNREADABLE) from None


def _file_and_keys(source: object) -> tuple[str, Sequence[str]]:
    if isinstance(source, h5py.Group | h5py.Dataset):
        return source.file.filename, [source.name]
    if isinstance(source, Data) and len(source.shards) == 1:
        return source.shards[0].path, source.columns
    if isinstance(source, str | os.PathLike):
        return os.path.expanduser(source), []
    raise OptionError(f"A {type(source).__name__} cannot be tuned here. Pass one HDF5 file, or a profile of its reads.")


def _refuse_absent(path: str, keys: Sequence[str]) -> None:
    """`dx.open` has refused these keys. Where one is absent, its advice would name its own argument, and not ours."""
    if not h5py.is_hdf5(path):
        return
    with h5py.File(path, "r") as file:
        absent = [name for name in (f"/{key.strip('/')}" for key in keys) if file.get(name) is None]
    if absent:
        nodes = opening.open(path).shards[0].tree(DEFAULT_NODES)
        arrays = listed(node.name for node in nodes if node.kind == "array") or "none"
        raise OptionError(f"{path} has no array {absent[0]}. Pass keys= one of: {arrays}.") from None


def _opened(path: str, keys: Sequence[str]) -> tuple[str, list[Node]]:
    """The file's full path, and its arrays under these keys."""
    _refuse_locked(path)
    try:
        data = opening.open(path, key=keys or None)
    except OptionError:
        _refuse_absent(path, keys)
        raise
    if data.kind != "hdf5" or len(data.shards) != 1 or not os.path.isfile(data.shards[0].path):
        raise OptionError(f"{path} is not one HDF5 file on this machine. Pass a single, local file.")
    arrays = cast(Hdf5Reader, data.shards[0].reader).chosen
    if not len(data) or not all(array.shape for array in arrays):
        raise OptionError(f"{path} has no rows to read under {data.columns or 'any key'}. Pass keys= of its arrays.")
    data[0]  # raises for a missing filter
    return os.path.abspath(data.shards[0].path), arrays


def _with_keys(pattern: Pattern, keys: Sequence[str]) -> Pattern:
    """With the reads of just these keys, in their order. An array that the profile did not see is read whole."""
    reads = []
    for key in keys:
        seen = [read for read in pattern.reads if is_under(read.key, [key])]
        reads += seen or [Read(array.name) for array in _opened(pattern.paths[0], [key])[1]]
    return dataclasses.replace(pattern, reads=tuple(dict.fromkeys(reads)) or pattern.reads)


def _arrays(pattern: Pattern) -> list[Node]:
    """One for each read."""
    found: dict[tuple[int, str], Node] = {}
    for number, path in enumerate(pattern.paths):
        keys = list(dict.fromkeys(read.key for read in pattern.reads if read.file == number))
        found |= {(number, array.name): array for array in _opened(path, keys)[1]}
    if len({(array.shape or ())[:1] for array in found.values()}) > 1:
        raise OptionError(f"The arrays of {listed(pattern.paths)} differ in rows. Pass keys= of one length.")
    return [found[read.file, read.key] for read in pattern.reads]


def _with_rows(pattern: Pattern, rows: object, length: int) -> Pattern:
    try:
        numbers = _h5_order(rows, length, None, 0)  # so that both take the same forms
    except (ValueError, TypeError) as error:
        raise OptionError(f"{pattern.paths[0]} cannot be read so: {error}") from None
    if not len(numbers):
        raise OptionError(f"rows= takes none of the {length:,} rows of {pattern.paths[0]}. Give some.")
    notes = [note for note in pattern.notes if note.code != codes.ROWS_REQUIRED]
    if isinstance(rows, str):
        return dataclasses.replace(pattern, rows=rows, notes=notes)
    first = int(numbers[0])
    step = int(numbers[1]) - first if len(numbers) > 1 else 1
    if step > 0 and (np.diff(numbers) == step).all():
        return dataclasses.replace(pattern, rows=range(first, int(numbers[-1]) + 1, step), notes=notes)
    message = f"The {len(numbers):,} row numbers are data, so the exported code does not hold them."
    notes.append(
        Finding.of(codes.ROWS_REQUIRED, message, "Pass the same rows= to read_batches.", path=pattern.paths[0])
    )
    return dataclasses.replace(pattern, rows=numbers, notes=notes)


def _pattern(source: object, keys: Sequence[str], batch_size: int | None, shuffle: str | None) -> Pattern:
    if isinstance(source, H5Profile):
        if source.read_count and not source._sites:
            raise OptionError(
                "A saved profile does not hold the order of its reads, so its loop cannot be tuned. "
                "Profile the loop again, or pass the HDF5 file."
            )
        return _with_keys(pattern_of(source, keys, batch_size, shuffle), keys)
    given_path, its_keys = _file_and_keys(source)
    path, arrays = _opened(given_path, keys or its_keys)
    reads = tuple(Read(array.name) for array in arrays)
    return Pattern((path,), reads, batch_size or DEFAULT_BATCH_SIZE).in_order(shuffle or "full")


def tune_h5(
    source: object,
    *,
    keys: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    shuffle: str | bool | None = None,
    rows: object = None,
    memory_budget: int | str | None = None,
    seconds: float = 60,
) -> H5Tuning:
    """Find the fastest way to read batches from an HDF5 file within a budget, and whether another layout pays.

    `source` is the file, or a `profile_h5` of the user's own reads, which then gives the other arguments as far as
    it shows them. For a file they default to its longest arrays, 256, "full" and "all". `shuffle` is "full", "block" or
    "none". `rows` is "all", a range, a slice, a mask or row numbers.

    >>> tuning = dx.tune_h5("speech.h5", keys=["x", "y"], batch_size=1024, memory_budget="10GB")
    >>> print(tuning.to_code())
    """
    began = time.monotonic()
    if batch_size is not None:
        require_positive(batch_size, "batch_size")
        batch_size = int(batch_size)
    if isinstance(shuffle, bool):
        shuffle = "full" if shuffle else "none"
    if shuffle and shuffle not in SHUFFLES:
        raise OptionError(f"shuffle={shuffle!r} cannot work. Give 'full', 'block' or 'none'.")
    if isinstance(keys, str):
        keys = [keys]
    pattern = _pattern(source, keys or [], batch_size, shuffle)
    arrays = _arrays(pattern)
    if rows is not None:
        pattern = _with_rows(pattern, rows, (arrays[0].shape or (0,))[0])
    budget = budget_bytes(memory_budget)
    plan = H5Plan(pattern, arrays, budget)
    if pattern.drop_last and plan.rows < pattern.batch_size:
        raise OptionError(
            f"The loop drops a short batch, and {plan.rows:,} rows fill none. Pass a smaller batch_size=."
        )
    return cast(H5Tuning, search(plan, budget, seconds, began, H5Search))
