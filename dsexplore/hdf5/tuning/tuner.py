"""`dx.tune_h5`: a fast reader for HDF5 files, and the layout to store them in."""

import dataclasses
import os
import time
from collections.abc import Sequence
from typing import cast

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import OptionError
from dsexplore.base.units import MIB, counted, listed, require_positive
from dsexplore.data.formats.base import Node
from dsexplore.hdf5.profiling.profile import H5Profile
from dsexplore.hdf5.recipes.h5_batches import _h5_order
from dsexplore.hdf5.tuning.files import Arrays, arrays_under, joined_array, length_of, row_bytes, source_of, survey
from dsexplore.hdf5.tuning.pattern import DEFAULT_BATCH_SIZE, Pattern, Read, is_under, pattern_of
from dsexplore.hdf5.tuning.plan import H5Plan
from dsexplore.hdf5.tuning.result import H5Tuning
from dsexplore.hdf5.tuning.search import H5Search
from dsexplore.measure.allowance import budget_bytes
from dsexplore.report.findings import Finding
from dsexplore.search.search import search

DEFAULT_BATCH_BYTES = 64 * MIB  # large rows, such as the slices of a scan, come in smaller batches by default
SHUFFLES = ("full", "block", "none")


def _with_keys(pattern: Pattern, keys: Sequence[str]) -> Pattern:
    """With the reads of just these keys, in their order. An array that the profile did not see is read whole."""
    reads = []
    for key in keys:
        seen = [read for read in pattern.reads if is_under(read.key, [key])]
        reads += seen or [Read(array.name) for array in arrays_under(pattern.paths[0], [key])]
    return dataclasses.replace(pattern, reads=tuple(dict.fromkeys(reads)) or pattern.reads)


def _survey(pattern: Pattern) -> list[Arrays]:
    """For each of the pattern's paths."""
    keys = [[read.key for read in pattern.reads if read.file == side] for side in range(pattern.together)]
    return survey([(path, keys[at % pattern.together]) for at, path in enumerate(pattern.paths)])


def _without_odd_keys(pattern: Pattern, found: list[Arrays], lead: str) -> Pattern:
    """Keys that nobody chose are left out where a file lacks them, or has other rows there than in `lead`."""
    reads = []
    notes = [*pattern.notes]
    for read in pattern.reads:
        odd = [path for path, arrays in zip(pattern.paths, found, strict=True) if _is_odd(arrays, read.key, lead)]
        if not odd or read.key == lead:
            reads.append(read)
            continue
        message = (
            f"{read.key} is left out, as it is absent or has other rows than {lead} in "
            f"{counted(len(odd), 'file')} of {len(found):,}: {listed(odd, 2)}."
        )
        fix = "To have it, pass only the files that have it. dx.check names those that differ."
        notes.append(Finding.of(codes.NOT_IN_BATCHES, message, fix, path=odd[0]))
    return dataclasses.replace(pattern, reads=tuple(reads), notes=notes)


def _is_odd(arrays: Arrays, key: str, lead: str) -> bool:
    return key not in arrays or (lead in arrays and length_of(arrays[key]) != length_of(arrays[lead]))


def _with_arrays(pattern: Pattern, found: list[Arrays]) -> tuple[Pattern, list[Node]]:
    """With the rows of its files, and for each read its arrays as one."""
    columns = []
    for read in pattern.reads:
        paths = pattern.paths[read.file :: pattern.together]
        own = found[read.file :: pattern.together]
        if lacking := [path for path, arrays in zip(paths, own, strict=True) if read.key not in arrays]:
            raise OptionError(
                f"There is no array {read.key} in {counted(len(lacking), 'file')} of {len(paths):,}: "
                f"{listed(lacking, 3)}. Pass only the other files, or keys= that all of them have."
            )
        columns.append([arrays[read.key] for arrays in own])
    for number, arrays in enumerate(zip(*columns, strict=True)):
        if len(set(map(length_of, arrays))) > 1:
            paths = pattern.paths[number * pattern.together :][: pattern.together]
            lengths = listed(f"{array.name} has {length_of(array):,}" for array in arrays)
            raise OptionError(f"The arrays of {listed(paths)} differ in rows: {lengths}. Pass keys= of one length.")
    return dataclasses.replace(pattern, lengths=tuple(map(length_of, columns[0]))), list(map(joined_array, columns))


def _with_rows(pattern: Pattern, rows: object, length: int) -> Pattern:
    name = pattern.paths[0] if pattern.file_count == 1 else f"the {pattern.file_count:,} files"
    try:
        numbers = _h5_order(rows, length, None, 0)  # so that both take the same forms
    except (ValueError, TypeError) as error:
        raise OptionError(f"For {name}, {error}") from None
    if not len(numbers):
        raise OptionError(f"rows= takes none of the {length:,} rows of {name}. Give some.")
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


def _of_profile(
    profile: H5Profile, keys: Sequence[str], batch_size: int | None, shuffle: str | None
) -> tuple[Pattern, list[Node]]:
    if profile.read_count and not profile._sites:
        raise OptionError(
            "A saved profile does not hold the order of its reads, so its loop cannot be tuned. "
            "Profile the loop again, or pass the HDF5 files."
        )
    pattern = _with_keys(pattern_of(profile, keys, batch_size, shuffle), keys)
    return _with_arrays(pattern, _survey(pattern))


def _of_files(
    given: object, keys: Sequence[str], batch_size: int | None, shuffle: str | None
) -> tuple[Pattern, list[Node]]:
    source = source_of(given)
    keys = keys or source.keys
    chosen = arrays_under(max(source.paths, key=os.path.getsize), keys)  # the largest is the least likely to lack one
    pattern = Pattern(tuple(source.paths), tuple(Read(array.name) for array in chosen), notes=[*source.notes])
    found = _survey(pattern)
    if not keys:
        pattern = _without_odd_keys(pattern, found, max(chosen, key=row_bytes).name)
    pattern, arrays = _with_arrays(pattern, found)
    usual_size = max(1, min(DEFAULT_BATCH_SIZE, DEFAULT_BATCH_BYTES // sum(map(row_bytes, arrays))))
    return dataclasses.replace(pattern, batch_size=batch_size or usual_size).in_order(shuffle or "full"), arrays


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
    """Find the fastest way to read rows from HDF5 files within a budget, and whether another layout pays.

    `source` is a file, a folder, a glob or a list, or a `profile_h5` of the user's own reads, which then gives the
    other arguments as far as it shows them. For files they default to the longest arrays, 256 rows or 64 MiB, "full"
    and "all". `shuffle` is "full", "block" or "none". `rows` is "all", a range, a slice, a mask or row numbers, which
    count through all the files.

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
    if isinstance(source, H5Profile):
        pattern, arrays = _of_profile(source, keys or [], batch_size, shuffle)
    else:
        pattern, arrays = _of_files(source, keys or [], batch_size, shuffle)
    if rows is not None:
        pattern = _with_rows(pattern, rows, length_of(arrays[0]))
    budget = budget_bytes(memory_budget)
    plan = H5Plan(pattern, arrays, budget)
    if pattern.drop_last and plan.rows < pattern.batch_size:
        raise OptionError(
            f"The loop drops a short batch, and {plan.rows:,} rows fill none. Pass a smaller batch_size=."
        )
    return cast(H5Tuning, search(plan, budget, seconds, began, H5Search))
