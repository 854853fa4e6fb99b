"""A part of a shard that is scanned in one go, and what its rows are called by."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dsexplore.data.formats.base import Hint, Row
from dsexplore.data.shard import Shard

KEY_COLUMNS = ("__key__", "id", "key", "uid", "file_name", "name")
KEY_CHARACTERS = 200


@dataclass(frozen=True)
class Piece:
    """The rows from `start` to `stop` of a shard, whose first row has the number `offset` in its split."""

    split: str | None
    shard: Shard
    hints: Mapping[str, Hint]  # from the features of a Hugging Face folder
    offset: int
    start: int
    stop: int
    is_deep: bool  # whether its rows are decoded, and compared with one another
    has_other_splits: bool  # whose rows they are compared with too
    is_plain: bool = False  # whether it is worth trying to count it as arrays


def key_of(row: Row) -> str | None:
    """What a person would call the row by."""
    for name in KEY_COLUMNS:
        if isinstance(key := row.get(name), str | int | np.integer):
            return str(key) if name == "__key__" else str(key)[:KEY_CHARACTERS]
    paths = (value.get("path") for value in row.values() if isinstance(value, dict) and "bytes" in value)
    return next((str(path) for path in paths if path), None)


def key_hash(key: str) -> int:
    return int.from_bytes(
        hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest(), "big", signed=True
    )


def file_of(row: Row, column: str, shard: Shard) -> str:
    """In a folder that is the row's own file."""
    values = [row.get(column), *row.values()] if shard.reader.kind in ("folder", "audio") else []
    return next((str(value["path"]) for value in values if isinstance(value, dict) and "path" in value), shard.path)
