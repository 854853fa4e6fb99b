"""`dx.tune_map`: batch sizes at which a `Dataset.map` fits in memory, and the `num_proc` at which it is fastest."""

import inspect
import numbers
from typing import Any, cast

from dsexplore.base.aliases import Dataset
from dsexplore.base.errors import OptionError
from dsexplore.base.optional import is_instance
from dsexplore.base.units import listed
from dsexplore.builds.tuning.map_plan import TUNED, MapPlan
from dsexplore.builds.tuning.map_runs import MapFunction
from dsexplore.builds.tuning.map_search import MapSearch
from dsexplore.builds.tuning.result import BuildTuning
from dsexplore.search.result import Settings
from dsexplore.search.search import search


def tune_map(
    dataset: Dataset,
    function: MapFunction,
    *,
    memory_budget: int | str | None = None,
    memory_limit: int | str | None = None,
    seconds: float = 60,
    **map_options: Any,
) -> BuildTuning:
    """Predict the peak memory of `dataset.map(function, **map_options)`, and find settings that fit and are fast.

    It tries `writer_batch_size` and `num_proc`. `batch_size` can change the result, so it is tried only if a list.
    Settings are offered only if they gave the same data as the user's own call on a part of the dataset.
    `memory_budget` is for a fresh process. `memory_limit` is for this one, with all that it holds already.

    >>> dx.tune_map(dataset, tokenize, batched=True, batch_size=[100, 1000], memory_budget="8GiB")
    """
    if not is_instance(dataset, "datasets", "Dataset"):
        fix = 'Pass one split, as in dataset["train"].' if isinstance(dataset, dict) else "Only that writes batches."
        raise OptionError(f"A {type(dataset).__name__} is not a datasets.Dataset. {fix}")
    if not callable(function):
        raise OptionError(f"function= is a {type(function).__name__}. Give the function that you pass to .map.")
    if not len(dataset):
        raise OptionError("The dataset has no rows, so there is nothing to map.")
    plan = MapPlan(dataset, function, _checked_options(dataset, map_options))
    return cast(BuildTuning, search(plan, plan.budget(memory_budget, memory_limit), seconds, kind=MapSearch))


def _checked_options(dataset: Dataset, given: Settings) -> Settings:
    known = list(inspect.signature(dataset.map).parameters)[1:]
    if unknown := [name for name in given if name not in known]:
        raise OptionError(f"Dataset.map has no argument {listed(unknown)}. It takes {listed(known, 30)}.")
    options = dict(given)
    for name in TUNED:
        if isinstance(options.get(name), numbers.Integral):
            options[name] = int(options[name])  # NumPy's numbers have no literal
    sizes = options.get("batch_size")
    if isinstance(sizes, list | tuple | range):
        are_sizes = bool(sizes) and all(isinstance(size, int) and size > 0 for size in sizes)
        if not are_sizes or not options.get("batched"):
            raise OptionError(f"batch_size={sizes!r} cannot work. Give sizes above zero, and batched=True.")
    return options
