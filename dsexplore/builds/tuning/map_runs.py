"""In a child: a `Dataset.map` over some of the rows, as the user wrote it or as it is exported."""

import inspect
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from dsexplore.base.aliases import Dataset, Value
from dsexplore.builds.tuning.caches import spare_caches
from dsexplore.builds.tuning.parts import end_batches_as_in_whole, output_of, seed_generators, seed_new_generators
from dsexplore.builds.tuning.tap import build_folder
from dsexplore.measure.runner import trial_module
from dsexplore.search.aliases import Payload
from dsexplore.search.outputs import Output, fingerprint

MapFunction = Callable[..., Any]  # what the user passes to `Dataset.map`


class Watched(NamedTuple):
    """`moved_files` were open before the map, and its function has moved in them."""

    output: Output
    moved_files: list[str]


def run_map(payload: Payload, positions: Sequence[int], own: bool = False, **overrides: object) -> Dataset:
    """The result goes to a cache file of its own."""
    import datasets

    datasets.disable_progress_bars()
    spare_caches()
    os.mkdir(build_folder())
    options = payload["options"]
    function = payload["function"]
    if options.get("with_indices"):
        function = _with_true_indices(function, positions, place=-2 if options.get("with_rank") else -1)
    dataset = payload["dataset"].select(positions, keep_in_memory=True)
    scratch = {"cache_file_name": os.path.join(build_folder(), "map.arrow"), "new_fingerprint": "trial"}
    overrides = {**scratch, "keep_in_memory": False, **overrides}
    if own:
        return dataset.map(function, **{**options, **overrides})
    required = {name: options[name] for name in payload["required"]}
    return trial_module().map_dataset(dataset, function, **{**required, **overrides})


def _with_true_indices(function: MapFunction, positions: Sequence[int], place: int) -> MapFunction:
    """The function gets each row's index in the whole dataset. `place` is where that stands among its arguments."""

    def call(*given: Value, **options: object) -> Value:
        arguments = list(given)
        index = arguments[place]
        arguments[place] = [positions[each] for each in index] if isinstance(index, list) else positions[index]
        return function(*arguments, **options)

    async def wait(*given: Value, **options: object) -> Value:
        return await call(*given, **options)

    return wait if inspect.iscoroutinefunction(function) else call


def watch_types(payload: Payload, part: Sequence[int], own: bool) -> Output:
    """Of rows that stand for the first batch of one process."""
    seed_generators(payload["function"], payload["options"])
    seed_new_generators()
    end_batches_as_in_whole(part)
    return output_of([run_map(payload, part, own, num_proc=None)])


def watch_shares(payload: Payload, shares: Sequence[Sequence[int]], own: bool, overrides: dict[str, object]) -> Watched:
    """Of shares that begin with the same rows."""
    seed_generators(payload["function"], payload["options"])
    part = [position for share in shares for position in share]
    before = _file_offsets()
    output = output_of([run_map(payload, part, own, **overrides)])
    after = _file_offsets()
    moved = [path for (number, path), offset in before.items() if after.get((number, path), offset) != offset]
    if output.passes[0].rows != len(part):
        return Watched(output, moved)
    # Fresh random draws give those same rows other values in each share, and repeated ones do not.
    length = len(shares[0])
    draws = {}
    for name in output.kinds:
        marks = output.passes[0].marks(name)
        starts = range(0, len(part), length)
        draws[f"column {name!r}"] = [fingerprint(marks[start : start + length // 2]) for start in starts]
    return Watched(Output(output.passes, draws=draws), moved)


def _file_offsets() -> dict[tuple[int, str], int]:
    offsets = {}
    for file in psutil.Process().open_files():
        if not file.path.startswith(os.path.realpath(tempfile.gettempdir())):  # the run's own log is there
            with suppress(OSError):  # Windows has no numbers for them, and its workers share none
                offsets[file.fd, file.path] = os.lseek(file.fd, 0, os.SEEK_CUR)
    return offsets
