from typing import Any as _Any

import datasets as _datasets

from dsexplore.integrity.recipes.intact_splits import _intact_splits


def _intact_streams(settings: dict[str, _Any], rows: _Any) -> _Any:
    """For each split, a stream of what `rows` makes of its shards. Workers can share those out."""

    def stream(shards: list[dict[str, _Any]]) -> _Any:
        shards = [{**settings["reading"], **shard} for shard in shards]
        return _datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": shards})

    loaded = _intact_splits(settings, stream)
    return _datasets.IterableDatasetDict(loaded) if isinstance(loaded, dict) else loaded


def _intact_partitioned(row: dict[str, _Any], shard: dict[str, _Any]) -> dict[str, _Any]:
    """A row with the columns that the names of its folders give it."""
    for name, (_, value) in shard.get("partition", {}).items():
        row.setdefault(name, value)
    return row
