import glob as _glob
import uuid as _uuid
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import datasets as _datasets
import pyarrow as _pa

from dsexplore.integrity.recipes.intact_splits import _intact_splits

_INTACT: dict[str, _Any] = {}


def _intact_parquet_tables(shard: dict[str, _Any], in_parts: bool) -> _Iterator[_Any]:
    """A file's rows, with the columns that the names of its folders give it."""
    # Imported here, as `datasets` hashes a generator with all the globals that it uses.
    import pyarrow as pa
    import pyarrow.parquet as pq

    # As nanoseconds, the year 9999 would wrap round.
    with pq.ParquetFile(shard["path"], coerce_int96_timestamp_unit="us") as file:
        for table in file.iter_batches(256) if in_parts else [file.read()]:
            for name, (kind, value) in shard.get("partition", {}).items():
                if name not in table.schema.names:
                    table = table.append_column(name, pa.repeat(pa.scalar(value, kind), len(table)))
            yield table


def _intact_parquet_rows(shards: list[dict[str, _Any]]) -> _Iterator[dict[str, _Any]]:
    for shard in shards:
        for table in _intact_parquet_tables(shard, in_parts=True):
            yield from table.to_pylist()


def _intact_parquet_stream(shards: list[dict[str, _Any]]) -> _Any:
    if any(shard.get("partition") or shard.get("by_row") for shard in shards):
        return _datasets.IterableDataset.from_generator(_intact_parquet_rows, gen_kwargs={"shards": shards})
    paths = [_glob.escape(shard["path"]) for shard in shards]
    return _datasets.load_dataset("parquet", data_files=paths, split="train", streaming=True)


def _intact_parquet_dataset(shards: list[dict[str, _Any]]) -> _Any:
    tables = [table for shard in shards for table in _intact_parquet_tables(shard, in_parts=False)]
    return _datasets.Dataset(_pa.concat_tables(tables, promote_options="permissive"), fingerprint=_uuid.uuid4().hex)


def load_intact(streaming: bool | None = None, *, _settings: dict[str, _Any] = _INTACT) -> _Any:
    """The whole shards, with no network and no copy on disk: a dataset, or a dict of splits.

    Parquet cannot be mapped. It is decoded into memory, or else streamed, which is the default above 1 GiB.
    """
    if streaming is None:
        streaming = _settings["streaming"]
    loaded = _intact_splits(_settings, _intact_parquet_stream if streaming else _intact_parquet_dataset)
    if not isinstance(loaded, dict):
        return loaded
    return _datasets.IterableDatasetDict(loaded) if streaming else _datasets.DatasetDict(loaded)
