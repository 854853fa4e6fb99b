from typing import Any as _Any

import h5py as _h5py

from dsexplore.integrity.recipes.intact_splits import _intact_splits

_INTACT: dict[str, _Any] = {}


def load_intact(*, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The whole files, open for reading: a list, or a dict of splits."""
    return _intact_splits(_settings, lambda shards: [_h5py.File(shard["path"], "r") for shard in shards])
