import functools as _functools
import zlib as _zlib
from typing import Any as _Any

import numpy as _np
import torch as _torch

from dsexplore.loader.recipes.copies import _copy_with, _reopen_files, _reseed_worker
from dsexplore.search.recipes.reseeding import _within
from dsexplore.search.recipes.sending import _sendable

_NUM_WORKERS: int = 0
_PREFETCH_FACTOR: int | None = None
_PERSISTENT_WORKERS: bool = False
_PIN_MEMORY: bool = False
_UNCHANGED: dict[str, _Any] = {"batch_size": 1}
_REQUIRED: tuple[str, ...] = ()  # objects that the measured loader had, to pass by name
_INNER: tuple[str, ...] = ()  # the attributes that lead from your loader to the DataLoader in it
# Switches. The export has only the branches that they pick, and what those use.
_REOPENS: bool = False
_RESEEDS: bool = False
_WATCHES: bool = False
_COPIES: bool = False


def _change_mark(value: _Any) -> _Any:
    """Something that changes when the value does."""
    if isinstance(value, _torch.Tensor):
        return id(value), 0 if value.is_inference() else value._version
    if isinstance(value, _np.ndarray) and value.flags.writeable and not isinstance(value, _np.memmap):
        return id(value), _zlib.crc32(value.flat[:: value.size // 2**20 + 1].tobytes())
    if isinstance(value, dict | list | set):
        return hash(tuple(map(id, dict.values(value) if isinstance(value, dict) else value)))
    return repr(value) if isinstance(value, str | int | float) else id(value)


class _KeptWorkers(_torch.utils.data.DataLoader):
    """Keeps its workers from epoch to epoch, and still gives what new ones would."""

    _marks: list[_Any] | None = None
    _iterator: _Any

    def __iter__(self) -> _Any:
        marks = [_change_mark(value) for value in _within(self.dataset, self.collate_fn, self.worker_init_fn)]
        is_under_way = self._iterator is not None and self._iterator._rcvd_idx < self._iterator._send_idx
        if marks != self._marks or is_under_way:  # the workers have an old copy of the dataset, or are in use
            self._iterator = None
        elif self._iterator is not None:  # new workers draw a seed, and the shuffle depends on that draw
            _torch.empty((), dtype=_torch.int64).random_(generator=self.generator)
        self._marks = marks
        return super().__iter__()


def make_loader(
    dataset: _Any,
    *,
    num_workers: int = _NUM_WORKERS,
    prefetch_factor: int | None = _PREFETCH_FACTOR,
    persistent_workers: bool = _PERSISTENT_WORKERS,
    pin_memory: bool = _PIN_MEMORY,
    _unchanged: dict[str, _Any] = _UNCHANGED,
    _required: tuple[str, ...] = _REQUIRED,
    **overrides: _Any,
) -> _Any:
    """The tuned loader. `overrides` are arguments of DataLoader."""
    if missing := [name for name in _required if name not in overrides]:
        raise TypeError(f"Pass what the measured loader had: make_loader(dataset, {'=…, '.join(missing)}=…).")
    options: dict[str, _Any] = {"num_workers": num_workers, "pin_memory": pin_memory}
    if num_workers:
        options.update(prefetch_factor=prefetch_factor or 2, persistent_workers=persistent_workers)
    else:  # DataLoader refuses these without workers
        options.update(prefetch_factor=None, persistent_workers=False, timeout=0, multiprocessing_context=None)
    if _COPIES:
        # `loader` is your own, whose class does more than a DataLoader. It stays as it is, and you get a copy.
        loader = overrides.pop("loader")
        own = _functools.reduce(getattr, _INNER, loader)
        if own.dataset is not getattr(dataset, "_unchanged_dataset", dataset) or overrides:
            raise TypeError("The copy keeps the dataset and the other arguments of `loader`. Set them there.")
        options.update(dataset=dataset, worker_init_fn=own.worker_init_fn, collate_fn=own.collate_fn)
    else:
        options = {**_unchanged, **options, **overrides}
        if "sampler" in overrides:
            options.pop("shuffle", None)
    if _REOPENS:
        options["worker_init_fn"] = _functools.partial(_reopen_files, options.get("worker_init_fn"))
    if _RESEEDS:
        functions = options.get("worker_init_fn"), options.get("collate_fn")
        options["worker_init_fn"] = _functools.partial(_sendable(_reseed_worker), *functions)
    if _COPIES:
        return _copy_with(loader, _INNER, options)
    if _WATCHES:
        return _KeptWorkers(dataset, **options)
    return _torch.utils.data.DataLoader(dataset, **options)
