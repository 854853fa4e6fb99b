from typing import Any as _Any

import datasets as _datasets

_FOLDER = "shards"
_SPLIT = "train"
_SHARDS = {"train": ["train-%04d.parquet", 1]}  # the name, and how many there are


def load_shards(
    split: str = _SPLIT,
    *,
    streaming: bool = True,
    folder: str = _FOLDER,
    storage_options: dict[str, _Any] | None = None,
    _shards: dict[str, list[_Any]] = _SHARDS,
) -> _Any:
    """A dataset of `datasets`, in the order of the shards. Its `shuffle` and `set_epoch` give each epoch another."""
    name, count = _shards[split]
    files = [f"{folder}/{name % number}" for number in range(count)]
    return _datasets.load_dataset(
        "parquet", data_files=files, split="train", streaming=streaming, storage_options=storage_options
    )
