"""What tells a row from all others in any order: its file, its shard and key, or its content."""

import math
import os
from collections.abc import Collection
from typing import Literal, NamedTuple

from dsexplore.base.aliases import Dataset, Value
from dsexplore.base.optional import is_instance
from dsexplore.data.formats.base import Reader, Row
from dsexplore.data.formats.objects import ObjectReader
from dsexplore.data.shard import Shard
from dsexplore.integrity.recipes.bad_digest import _bad_digest
from dsexplore.integrity.recipes.bad_samples import _bad_members, _bad_shard
from dsexplore.media.values import is_stored_media

Identity = Literal["files", "samples", "contents"]
# What pandas, and so `datasets`, reads as a null in any column of a CSV file.
PANDAS_NULLS = {"#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A"}
PANDAS_NULLS |= {"NA", "NULL", "NaN", "None", "n/a", "nan", "null"}


class Fingerprint(NamedTuple):
    """What one row is known again by. A value has two digests where `datasets` reads it in another way."""

    key: str | None = None
    files: tuple[tuple[str, str], ...] = ()  # each column of media with its path
    shard: tuple[str, ...] = ()
    members: tuple[tuple[str, str], ...] = ()
    columns: tuple[str, ...] = ()
    rows: frozenset[str] = frozenset()
    values: tuple[tuple[str, frozenset[str]], ...] = ()  # of the columns that were asked for


def identity_of(reader: Reader) -> Identity | None:
    """None for a dataset of the user's own, whose rows have only their numbers."""
    if reader.kind in ("folder", "audio"):
        return "files"
    if reader.kind == "tar":
        return "samples"
    if isinstance(reader, ObjectReader) and reader.runs_user_code:
        if is_instance(reader.source, "webdataset", "DataPipeline"):
            return "samples"
        return "files" if listed_file(reader.source, 0) else None
    return "contents"


def listed_file(dataset: Dataset, row: int) -> str | None:
    """The file of a row in a folder dataset of torchvision, which is not read for that."""
    while is_instance(dataset, "torch.utils.data", "Subset") and row < len(dataset.indices):
        row = int(dataset.indices[row])
        dataset = dataset.dataset
    if is_instance(dataset, "torchvision.datasets", "DatasetFolder") and row < len(dataset) == len(dataset.samples):
        return os.fspath(dataset.samples[row][0])
    return None


def fingerprint_of(row: Row, shard: Shard, columns: Collection[str] = ()) -> Fingerprint | None:
    """`columns` are those that may be at fault. None for a sample that has lost its key on the way."""
    reader = shard.reader
    identity = identity_of(reader)
    if identity == "samples":
        return _of_sample(row, shard.path if reader.kind == "tar" else row.get("__url__"))
    key = row.get("__key__") if reader.key_column else None
    files = tuple((name, value["path"]) for name, value in row.items() if _is_file(value))
    from_csv = identity == "files" or reader.kind == "csv"
    readings = _readings(row, shard, columns, from_csv)
    names = [_as_loaded(name, reader) for name in columns]
    values = tuple((name, frozenset(_bad_digest(each.get(name), from_csv) for each in readings)) for name in names)
    if identity == "files":
        return Fingerprint(key, files, values=values)
    rows = frozenset(_bad_digest(each, from_csv) for each in readings)
    return Fingerprint(key, files, columns=tuple(readings[0]), rows=rows, values=values)


def _of_sample(row: Row, url: object) -> Fingerprint | None:
    key = row.get("__key__")
    if not isinstance(key, str) or not isinstance(url, str):
        return None
    return Fingerprint(key, shard=_bad_shard(url), members=tuple(_bad_members(row).items()))


def _readings(row: Row, shard: Shard, columns: Collection[str], from_csv: bool) -> list[Row]:
    """The row as `datasets` may give it: as it is, and from CSV also with the nulls of pandas."""
    loaded = {_as_loaded(name, shard.reader): value for name, value in row.items()}
    if shard._partition is not None:  # `datasets` makes no columns of folders
        for name in shard._partition.values.keys() - set(columns):
            del loaded[name]
    if not from_csv or not any(map(_is_null_to_pandas, loaded.values())):
        return [loaded]
    return [loaded, {name: None if _is_null_to_pandas(value) else value for name, value in loaded.items()}]


def _is_file(value: Value) -> bool:
    return is_stored_media(value) and not value["bytes"] and bool(value["path"])


def _as_loaded(name: str, reader: Reader) -> str:
    """What `datasets` calls a column."""
    return name.removeprefix("/") if reader.kind == "hdf5" else name


def _is_null_to_pandas(value: Value) -> bool:
    if isinstance(value, str):
        return value in PANDAS_NULLS
    return isinstance(value, float) and math.isnan(value)
