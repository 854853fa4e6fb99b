import os as _os
from typing import Any as _Any

import torch as _torch

from dsexplore.search.recipes.reseeding import _reseed


def _reopen_files(then: _Any, worker: int) -> None:
    """Forked workers share the position of each file that was open. This gives a worker positions of its own."""
    import fcntl

    for descriptor in map(int, _os.listdir("/proc/self/fd")):
        path = f"/proc/self/fd/{descriptor}"
        if descriptor > 2 and _os.path.isfile(path):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (_os.O_ACCMODE | _os.O_APPEND)
            if flags in (_os.O_RDONLY, _os.O_RDWR):
                own = _os.open(path, flags)
                _os.lseek(own, _os.lseek(descriptor, 0, _os.SEEK_CUR), _os.SEEK_SET)
                _os.dup2(own, descriptor, inheritable=False)
                _os.close(own)
    if then is not None:
        then(worker)


def _reseed_worker(first: _Any, collate_fn: _Any, worker: int) -> None:
    if first is not None:
        first(worker)
    info = _torch.utils.data.get_worker_info()
    _reseed([info.dataset, collate_fn], info.seed)


def _copy_with(loader: _Any, inner: tuple[str, ...], changes: dict[str, _Any]) -> _Any:
    """Without calling `__init__`, whose arguments only you know."""
    copy = object.__new__(type(loader))
    vars(copy).update(vars(loader))
    if inner:
        vars(copy)[inner[0]] = _copy_with(vars(loader)[inner[0]], inner[1:], changes)
    else:
        vars(copy).update(changes, _iterator=None)
        if vars(copy).get("_initial_iter_for_state_dict"):  # torchdata's loader would wait for that iterator
            copy._initial_iter_for_state_dict = False
    return copy
