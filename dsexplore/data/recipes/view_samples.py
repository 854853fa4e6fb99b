import copy as _copy
import functools as _functools
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

from dsexplore.data.recipes.view_numbers import _view_by_number

ROW_NUMBERS: list[int] = []
KEYS: dict[str, list[str]] = {}
_VIEW_COUNT: int | None = None


def _view_samples(keys: dict[str, set[str]], samples: _Any) -> _Iterator[_Any]:
    """Shards may repeat each other's keys, so a sample is known by the end of its shard's path too."""
    wanted: dict[str, set[str]] = {}
    for sample in samples:
        url = sample["__url__"]
        if url not in wanted:
            words = [f"/{word}" for word in (url, *url.translate(str.maketrans("?\\'\":", " /  /")).split())]
            wanted[url] = {
                key for name in keys if any(word.endswith(f"/{name}") for word in words) for key in keys[name]
            }
        if sample["__key__"] in wanted[url]:
            yield sample


def select_rows(
    dataset: _Any, _rows: list[int] = ROW_NUMBERS, _keys: dict[str, list[str]] = KEYS, _count: int | None = _VIEW_COUNT
) -> _Any:
    """Those samples of a WebDataset, in its own order; or those rows of the shards as `datasets` loads them."""
    if not hasattr(dataset, "pipeline"):
        return _view_by_number(dataset, _rows, _count)
    stages = list(dataset.pipeline)
    names = [getattr(getattr(stage, "f", stage), "__name__", "") for stage in stages]
    grouping = [at for at, name in enumerate(names) if name.startswith(("group_by_keys", "tarfile_"))]
    # Straight after the samples are put together, nothing has decoded or renamed them yet.
    choose = _functools.partial(_view_samples, {name: set(own) for name, own in _keys.items()})
    stages.insert(grouping[0] + 1 if grouping else len(stages), choose)
    selected = _copy.copy(dataset)
    selected.pipeline = stages
    return selected
