import io as _io
import json as _json
from collections.abc import Iterable as _Iterable
from collections.abc import Iterator as _Iterator
from functools import partial as _partial
from typing import Any as _Any

import fsspec as _fsspec
import numpy as _np
import webdataset as _wds
from PIL import Image as _Image
from webdataset import tariterators as _tars

from dsexplore.search.recipes.sending import _sendable

_FOLDER = "shards"
_SPLIT = "train"
_SHARDS = {"train": ["train-%04d.tar", 1]}  # the name, and how many there are
_COLUMNS: dict[str, str] | None = None  # by member; None where the members are those of the source
CLASS_NAMES = ["cat", "dog"]


def _packed_samples(shards: _Iterable[dict[str, _Any]], options: dict[str, _Any]) -> _Iterator[dict[str, _Any]]:
    for shard in shards:
        with _fsspec.open(shard["url"], expand=False, **options) as stream:
            yield from _tars.group_by_keys(_tars.tar_file_expander([{**shard, "stream": stream}]))


def _packed_value(name: str, content: bytes) -> _Any:
    """Sounds and pickles stay bytes."""
    extension = name.rpartition(".")[2]
    if extension in ("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm", "avif"):
        return _Image.open(_io.BytesIO(content))
    if extension == "npy":
        return _np.load(_io.BytesIO(content), allow_pickle=False)
    if extension in ("cls", "id") and content.strip().removeprefix(b"-").isdigit():
        return int(content)
    if extension in ("txt", "text"):
        return content.decode()
    return _json.loads(content) if extension == "json" else content


def _packed_row(sample: dict[str, _Any], columns: dict[str, str] | None) -> dict[str, _Any]:
    values = {name: _packed_value(name, each) for name, each in sample.items() if not name.startswith("__")}
    if columns is None:
        return values
    fields = {}
    if "json" not in columns and values.pop("json", None):
        fields = _json.loads(sample["json"], object_hook=lambda each: values.pop(each.get("__member__", ""), each))
    return {
        **dict.fromkeys(columns.values()),
        **fields,
        **{columns.get(name, name): each for name, each in values.items()},
    }


def load_shards(
    split: str = _SPLIT,
    *,
    shuffle: bool = True,
    folder: str = _FOLDER,
    storage_options: dict[str, _Any] | None = None,
    _shards: dict[str, list[_Any]] = _SHARDS,
    _columns: dict[str, str] | None = _COLUMNS,
) -> _Any:
    """A dataset of dicts for a DataLoader. Each rank and each worker reads shards of its own."""
    name, count = _shards[split]
    urls = [f"{folder}/{name % number}" for number in range(count)]
    return _wds.DataPipeline(
        _wds.SimpleShardList(urls),
        _wds.split_by_node,
        _wds.split_by_worker,
        _wds.shuffle(count, initial=count) if shuffle else None,
        _sendable(_partial(_packed_samples, options=storage_options or {})),
        _wds.shuffle(1000) if shuffle else None,
        _wds.map(_sendable(_partial(_packed_row, columns=_columns))),
    )
