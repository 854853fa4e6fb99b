"""Finds the rows whose key or text holds some words."""

from collections.abc import Iterator, Mapping

import numpy as np

from dsexplore.base.errors import DamagedFileError
from dsexplore.base.extensions import INTEGERS, MEDIA, PICKLES, TEXTS
from dsexplore.data.data import Data
from dsexplore.data.formats.base import Column
from dsexplore.data.shard import Place
from dsexplore.media.values import is_stored_media


def _holds(value: object, words: str, hint: str = "") -> bool:
    """Text matches in part and in any case, and a whole number, which may be a key, only as a whole."""
    if isinstance(value, str):
        return words in value.casefold()
    if isinstance(value, bytes):
        return _bytes_hold(value, words, hint.rpartition(".")[2])
    if isinstance(value, int | np.integer):
        return str(value).casefold() == words
    if isinstance(value, Mapping):
        if is_stored_media(value):  # its folder is the same in every row
            return _holds(str(value["path"] or "").replace("\\", "/").rpartition("/")[2], words)
        return any(_holds(item, words) for item in value.values())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "OSU"):
        return any(_holds(item, words) for item in value if not isinstance(item, int | float))
    return False


def _bytes_hold(data: bytes, words: str, extension: str) -> bool:
    """By the extension alone, as describing each value would parse every header and every JSON member."""
    if extension in INTEGERS:
        return data.strip() == words.encode()
    if extension in MEDIA or extension in PICKLES or (extension not in TEXTS and b"\0" in data[:1024]):
        return False
    return words in data.decode(errors="replace").casefold()


def search(data: Data, text: str, problems: dict[int, str]) -> Iterator[tuple[Place, bool]]:
    """Every row's place, with whether it matches. Where a shard gives out, that goes into `problems`."""
    words = text.strip().casefold()
    for index, shard in enumerate(data.shards):
        columns: dict[str, Column] = {}
        classes: dict[str, set[int]] = {}
        try:
            for at, row in enumerate(shard.rows(preview=True)):
                if not row.keys() <= columns.keys():
                    columns |= {column.key: column for column in data._columns([row], shard)}
                    classes = {
                        key: {label for label, name in enumerate(column.class_names) if words in name.casefold()}
                        for key, column in columns.items()
                    }
                is_found = any(
                    _holds(value, words, columns[key].hint) or (isinstance(value, int) and value in classes[key])
                    for key, value in row.items()
                )
                yield Place(index, at), is_found
        except DamagedFileError as error:
            problems[index] = str(error)
