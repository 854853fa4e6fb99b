from typing import Any as _Any

import numpy as _np

from dsexplore.integrity.recipes.intact_splits import _intact_splits

_INTACT: dict[str, _Any] = {}


def load_intact(*, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The arrays of the whole files, mapped where they lie: a list, or a dict of splits."""
    return _intact_splits(_settings, lambda shards: [_np.load(shard["path"], mmap_mode="r") for shard in shards])
