"""Compares a map that is cut up in another way: among other workers, or into other batches for its function.

The part has a share for each worker. Each share begins with the same rows, which shows a function that remembers rows
or repeats its draws, and goes on with rows of its own from all over the dataset, which shows one that numbers what it
meets. A share ends inside a batch, and has more than two.
"""

import io
import os
from collections.abc import Callable, Sequence

import numpy as np

from dsexplore.builds.tuning.map_runs import Watched, watch_shares
from dsexplore.builds.tuning.parts import compare_runs
from dsexplore.measure.reach import walk
from dsexplore.search.aliases import Payload
from dsexplore.search.comparison import Comparison, Difference
from dsexplore.search.outputs import Output
from dsexplore.search.result import Settings
from dsexplore.search.search import Observe

# Of half a share. They are primes, so that rows which are packed into blocks do not happen to fill them.
HALVES = (509, 251, 127, 61, 31, 13, 7, 3, 2, 1)
MOST_ROWS = 4096
WORKERS_FIX = (
    "Make each row's result depend on that row alone, and tune again. Pass with_indices=True, and use the index in "
    "place of a counter and to seed each row's draws, as in np.random.default_rng([seed, index])."
)
BATCHED_WORKERS_FIX = (
    f"{WORKERS_FIX} Workers also end batches elsewhere, so give what spans rows, such as packing or padding, a map of "
    "its own."
)
BATCH_FIX = (
    "The function's result depends on its batch. If that size's result is the one you want, tune with that size alone "
    "in place of the list."
)
FILE_FIX = "Open the file inside the function, and tune again."
DROP_FIX = "Cut the dataset to whole batches with select, leave out drop_last_batch, and tune again."
DROPS_OTHER_ROWS = Difference("rows", "drop_last_batch then drops other rows", DROP_FIX)


def compare_shares(
    observe: Observe,
    own: Settings,
    settings: Settings,
    payload: Payload,
    telling_rows: Sequence[int],
    affords: Callable[[int], bool],
) -> Comparison:
    """`affords` says whether there is the time and the memory for a part of so many rows."""
    rows = len(payload["dataset"])
    workers = max(own["num_proc"] or 1, settings["num_proc"] or 1)
    half = _half_share(rows, workers, affords)
    own_size, size = _batch_sizes(own.get("batch_size"), settings.get("batch_size"), half)
    shares = _shares(rows, workers, half, telling_rows, min(own_size or 1, size or 1))
    open_files = _held_files(payload)

    def watch(is_own: bool, batch_size: int | None) -> Output:
        overrides = {"batch_size": batch_size} if batch_size else {}
        watched: Watched = observe(watch_shares, settings, shares=shares, own=is_own, overrides=overrides)
        open_files.extend(watched.moved_files)
        return watched.output

    comparison = compare_runs(lambda: watch(True, own_size), lambda: watch(False, size), _fix(own_size, size))
    # Workers that share a file's position spoil rows only now and then, so a part cannot be trusted to show it.
    if open_files and (settings["num_proc"] or 1) > (own["num_proc"] or 1):
        return Comparison("", Difference("values", f"workers would share the open file {open_files[0]}", FILE_FIX))
    return comparison


def _half_share(rows: int, workers: int, affords: Callable[[int], bool]) -> int:
    for half in HALVES:
        part_rows = workers * (2 * half + 1)
        if part_rows <= min(rows, MOST_ROWS) and affords(part_rows):
            return half
    return 1


def _fix(own_size: int | None, size: int | None) -> str:
    if own_size != size:
        return BATCH_FIX
    return BATCHED_WORKERS_FIX if size else WORKERS_FIX


def _held_files(payload: Payload) -> list[str]:
    """Those that the function holds open here. `datasets` opens one anew in each worker, and so empties a log."""
    reached = walk({"function": payload["function"], "fn_kwargs": payload["options"].get("fn_kwargs")})
    names = [getattr(value, "name", None) for _, value in reached if isinstance(value, io.IOBase) and not value.closed]
    return [os.fspath(name) for name in names if isinstance(name, str | os.PathLike) and os.path.isfile(name)]


def _batch_sizes(own: int | None, other: int | None, half: int) -> tuple[int | None, int | None]:
    """Where the smaller batch would hold most of a share, it is cut down. One batch on each side would show nothing."""
    if own is None or other is None or min(own, other) <= half:
        return own, other
    if own == other:
        return max(2, half), max(2, half)
    return (half, other) if own < other else (own, half)


def _shares(rows: int, workers: int, half: int, telling_rows: Sequence[int], batch_size: int) -> list[list[int]]:
    first = [position % rows for position in range(half)]
    telling = [position for position in telling_rows if position >= half]
    count = half + 1
    if batch_size > 1 and (half + count + len(telling)) % batch_size == 0:
        count += 1
    spread = np.linspace(min(half, rows - 1), rows - 1, workers * count).round().astype(int)
    return [[*first, *telling, *own.tolist()] for own in np.split(spread, workers)]
