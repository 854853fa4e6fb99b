"""Compares builds on a part: a few rows, which fit in memory even at the user's own batch size."""

import dataclasses
import functools
import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsexplore.base.aliases import Dataset
from dsexplore.base.units import MIB
from dsexplore.builds.tuning.survey import Survey
from dsexplore.builds.tuning.tap import tap
from dsexplore.measure.patches import Method, Patches
from dsexplore.measure.randomness import generators, set_seed
from dsexplore.search.comparison import CannotCompare, Comparison, Difference, compare
from dsexplore.search.outputs import Batch, Column, Output, Pass, fingerprint

if TYPE_CHECKING:
    from datasets.arrow_writer import ArrowWriter

# The most that a part takes from the start of the job.
FIRST_ROWS = 256
FIRST_SECONDS = 0.25
FIRST_BYTES = 16 * MIB
FEATURES_FIX = "Pass features=, so that the first batch does not fix the types, and tune again."


def part_for_types(survey: Survey, size: int) -> list[int]:
    """The first rows, and the first of each kind: together they fix the types as the user's whole first batch does."""
    held = max([1, *survey.held])
    count = min(size, len(survey.held), FIRST_ROWS, FIRST_BYTES / held, FIRST_SECONDS / max(survey.row_seconds, 1e-9))
    return sorted({*range(max(1, int(count))), *survey.telling_rows})


def compare_runs(own: Callable[[], Output], export: Callable[[], Output], fix: str) -> Comparison:
    """`fix` is the edit that would unlock an export that differs."""
    expected = own()
    if not expected.passes[0].rows:
        raise CannotCompare("the part that was tried gives no rows")
    try:
        found = export()
    except CannotCompare as error:
        return Comparison("", Difference("rows", f"it fails on rows that your own call builds ({error})", fix))
    again = functools.cache(own)
    # Values come first, or a counter that starts anew in each worker would be told as a repeated random draw.
    comparison = compare(Output(expected.passes), Output(found.passes), again=again)
    if not comparison.difference:
        comparison = compare(expected, found, again=again)
    if not (difference := comparison.difference):
        return Comparison(f"a part of {comparison.covered}")
    return Comparison("", dataclasses.replace(difference, fix=FEATURES_FIX if difference.aspect == "types" else fix))


def seed_generators(*job: object) -> None:
    """In a child: those that the job can reach, as a user may have done whose dataset is the same at each build."""
    for seed, generator in enumerate(generators({"job": job}).values()):
        set_seed(generator, seed)


def seed_new_generators() -> None:
    """In a child with no workers. On a few rows, a coin that is tossed anew could not be told from a difference."""
    seeds = random.Random(0)

    def seeding(original: Method) -> Method:
        def seed(generator: random.Random, a: object = None, version: int = 2) -> None:
            original(generator, seeds.getrandbits(64) if a is None else a, version)

        return seed

    Patches().wrap(random.Random, "seed", seeding)
    vars(np.random.bit_generator)["randbits"] = random.Random(1).getrandbits  # which `default_rng()` starts from


def end_batches_as_in_whole(part: Sequence[int]) -> None:
    """In a child: the first writer gets these rows of the job only. End its batches where the whole job's end."""
    written = 0

    def listen(writer: "ArrowWriter", _value: object, _held: int, write: Callable[[], None]) -> None:
        nonlocal written
        size = writer.writer_batch_size
        if 0 < written < len(part) and part[written] // size > part[written - 1] // size:
            writer.write_examples_on_file()
            writer.write_rows_on_file()
        written += 1
        write()

    tap(listen)


def output_of(splits: Sequence[Dataset]) -> Output:
    """In a child: the features and the stored values of some datasets. No picture or sound is decoded."""
    return Output([Pass([_batch(split) for split in splits])])


def _batch(dataset: Dataset) -> Batch:
    table = dataset.with_format("arrow")[:]
    columns = {}
    for name, feature in dataset.features.items():
        rows = (chunk.slice(at, 1) for chunk in table[name].chunks for at in range(len(chunk)))
        columns[name] = Column(frozenset([repr(feature)]), tuple(fingerprint(_content(row)) for row in rows))
    return Batch(len(dataset), columns)


def _content(array: pa.Array) -> object:
    """The same for equal values however Arrow lays them out, with no Python object for each number."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _content(array.storage)
    if pa.types.is_struct(kind):
        return [array.is_null().to_numpy(zero_copy_only=False), *map(_content, array.flatten())]
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return [_content(pc.list_value_length(array)), _content(array.flatten())]
    if (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not array.null_count:
        return array.to_numpy()
    return array.to_pylist()
