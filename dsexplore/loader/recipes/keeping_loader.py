import functools as _functools
import pathlib as _pathlib
import shutil as _shutil
import tempfile as _tempfile
from typing import Any as _Any

from dsexplore.loader.recipes.kept_dataset import _twin
from dsexplore.loader.recipes.kept_lines import _rewritten
from dsexplore.loader.recipes.kept_store import _Store
from dsexplore.loader.recipes.loader import make_loader as _plain_loader

_DISK_BUDGET: int | None = None  # bytes; None is half of the free space
_MEASURED: dict[str, _Any] = {"name": "", "results_per_row": 1.0, "plain_pictures": False, "whole_batches": False}


def cheaper_dataset(
    dataset: _Any,
    disk_budget: int | None = _DISK_BUDGET,
    store_folder: _Any = None,
    _own: _Any = (_rewritten, _Store, _MEASURED),
) -> _Any:
    """The same samples, with their fixed part kept on disk until the run ends. `dataset` stays as it is."""
    rewritten, store_type, measured = _own
    parent = _pathlib.Path(store_folder or _tempfile.gettempdir()).absolute()
    parent.mkdir(parents=True, exist_ok=True)
    budget = _shutil.disk_usage(parent).free // 2 if disk_budget is None else disk_budget
    entries = int(len(dataset) * measured["results_per_row"])
    store = store_type(parent, measured["name"], entries, budget, measured["plain_pictures"])
    whole = type(dataset).__getitems__ if measured["whole_batches"] else None
    again = _functools.partial(cheaper_dataset, disk_budget=budget, store_folder=parent, _own=_own)
    return _twin(dataset, rewritten, store.kept, whole, again)


def make_loader(dataset: _Any, *, _own: tuple[_Any, _Any] = (cheaper_dataset, _plain_loader), **options: _Any) -> _Any:
    """The tuned loader. `options` are `disk_budget`, `store_folder`, and arguments of DataLoader."""
    store_options = {name: options.pop(name) for name in ("disk_budget", "store_folder") if name in options}
    return _own[1](_own[0](dataset, **store_options), **options)
