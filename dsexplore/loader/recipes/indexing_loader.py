import functools as _functools
from typing import Any as _Any

import torch as _torch

from dsexplore.loader.recipes.kept_dataset import _twin
from dsexplore.loader.recipes.kept_lines import _rewritten
from dsexplore.loader.recipes.kept_steps import _row_by_row
from dsexplore.loader.recipes.loader import make_loader as _plain_loader


def _by_batch(dataset: _Any, rewritten: _Any) -> _Any:
    return _twin(dataset, rewritten, None, _row_by_row, _functools.partial(_by_batch, rewritten=rewritten))


def make_loader(dataset: _Any, *, _own: tuple[_Any, _Any] = (_rewritten, _plain_loader), **options: _Any) -> _Any:
    """The tuned loader, which indexes the dataset once a batch. `options` are arguments of DataLoader."""
    rewritten, plain_loader = _own
    if options.get("collate_fn") or options.get("batch_size", 1) is None:  # these need each row by itself
        return plain_loader(dataset, **options)
    options["collate_fn"] = _torch.utils.data.default_convert
    return plain_loader(_by_batch(dataset, rewritten), **options)
