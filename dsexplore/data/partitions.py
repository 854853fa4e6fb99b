"""Hive partitions: a folder named `label=3` gives its files' rows the column `label`, as in pyarrow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from dsexplore.data.formats.base import Column

KINDS = ("parquet", "arrow", "csv", "json")  # the formats of `pyarrow.dataset`
NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partition:
    """The columns that a file has from its folders, with their values."""

    columns: list[Column]
    values: dict[str, object]


def is_partition(name: str) -> bool:
    """Whether a folder's name is `key=value`."""
    return name.find("=") > 0


def is_bookkeeping(path: str) -> bool:
    """What pyarrow passes over beside partitions, such as `_temporary/` and `_delta_log/`."""
    return any(name.startswith("_") and not is_partition(name) for name in path.split("/"))


def partitions(folders: Mapping[str, str]) -> dict[str, Partition]:
    """For each file, given with its folder below the root. It is empty where no folder is a partition."""
    texts = {folder: _texts(folder) for folder in dict.fromkeys(folders.values())}
    keys = dict.fromkeys(key for own in texts.values() for key in own)
    if not keys:
        return {}
    columns = []
    values: dict[str, dict[str, object]] = {folder: {} for folder in texts}
    for key in keys:
        kind, typed = _typed([own.get(key) for own in texts.values()])
        columns.append(Column(key, key, kind))
        for folder, value in zip(texts, typed, strict=True):
            values[folder][key] = value
    return {path: Partition(columns, values[folder]) for path, folder in folders.items()}


def _texts(folder: str) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for name in filter(is_partition, folder.split("/")):
        key, _, text = name.partition("=")
        found.setdefault(unquote(key), None if text == NULL else unquote(text))
    return found


def _typed(texts: list[str | None]) -> tuple[str, Sequence[object]]:
    """A column is of whole numbers if all its values are, and else of text."""
    import pyarrow as pa

    try:
        return "int32", pa.array(texts, pa.string()).cast(pa.int32()).to_pylist()
    except (pa.ArrowInvalid, UnicodeEncodeError):
        return "string", texts
