import uuid as _uuid
from typing import Any as _Any

import datasets as _datasets
import pyarrow as _pa

from dsexplore.integrity.recipes.intact_splits import _intact_splits

_INTACT: dict[str, _Any] = {}


def _intact_mapped(shard: dict[str, _Any]) -> _Any:
    source = _pa.memory_map(shard["path"])
    if source.read_at(6, 0) == b"ARROW1":
        # `datasets` maps only streams. Without a fingerprint it would hash the whole table.
        dataset = _datasets.Dataset(_pa.ipc.open_file(source).read_all(), fingerprint=_uuid.uuid4().hex)
    else:
        dataset = _datasets.Dataset.from_file(shard["path"])
    for name, (kind, value) in shard.get("partition", {}).items():
        if name not in dataset.column_names:
            column = _pa.repeat(_pa.scalar(value, kind), len(dataset))
            dataset = dataset.add_column(name, column, new_fingerprint=_uuid.uuid4().hex)
    return dataset


def load_intact(*, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The whole shards, mapped where they lie: a Dataset or a DatasetDict, with no network, rebuild or copy."""
    loaded = _intact_splits(_settings, lambda shards: _datasets.concatenate_datasets(list(map(_intact_mapped, shards))))
    return _datasets.DatasetDict(loaded) if isinstance(loaded, dict) else loaded
