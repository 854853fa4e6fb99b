"""Digests by which equal rows are found within one check.

A row's digest is the sum of its values' hashes, each mixed with the name of its column. Nulls and empty texts add
nothing. plain_arrays.py comes to the same sums from arrays. The digests of recipes/bad_digest.py forgive what another
library's reading changes, and cost far more.
"""

import datetime
import decimal
import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from PIL import Image

from dsexplore.base.aliases import Value
from dsexplore.base.unicode import writable
from dsexplore.base.units import MIB
from dsexplore.data.formats.base import Column
from dsexplore.data.measurements import Facts
from dsexplore.integrity.rows import hashing
from dsexplore.integrity.rows.counts import MOST_CLASSES, Contents, Digests
from dsexplore.integrity.rows.hashing import Hashes
from dsexplore.integrity.rows.pieces import Piece
from dsexplore.integrity.rows.roles import Roles, roles_of
from dsexplore.media import images, likeness
from dsexplore.media.arrays import REAL
from dsexplore.media.values import Description, untensored

LISTED_VALUES = 10_000  # a reader gives a shorter list of numbers as an array or not by what lies beside it
HELD_BYTES = 8 * MIB  # of texts that wait to be hashed
MOST_ROLES = 1000  # sets of fields whose roles are remembered
FLOAT_WEIGHT = 4  # a whole number is more often one of a few, and weighs 1
LISTED_BYTES = 8  # of each number in a list, as it is hashed
ESCAPED_SPACE = re.compile(r"\\[nrt]")  # in JSON
PRINTED = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, np.datetime64, np.timedelta64)


@dataclass(eq=False)
class _Cells:
    """Values that wait to be summed, each with the place of its row and the hash of its column's name."""

    places: list[int] = field(default_factory=list)
    names: list[int] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)

    def add(self, place: int, name: str, value: Value) -> None:
        self.places.append(place)
        self.names.append(hashing.of_word(name))
        self.values.append(value)

    def sums(self, hashes: Hashes, rows: int) -> Hashes:
        sums = np.zeros(rows, np.uint64)
        np.add.at(sums, np.array(self.places, np.int64), hashing.mixed(hashes ^ np.array(self.names, np.uint64)))
        return sums


class RowDigests:
    """Takes rows one by one, and hashes their values many at a time."""

    def __init__(self, piece: Piece) -> None:
        self.has_other_splits = piece.has_other_splits
        self._columns: dict[str, Column] = {}
        self._roles: dict[tuple[str, ...], Roles] = {}
        self._contents = Contents()
        self._begin()

    def _begin(self) -> None:
        self._rows: list[int] = []
        self._labels: list[int] = []
        self._have_main: list[bool] = []
        self._held_bytes = 0
        self._numbers = _Cells()  # hashes
        self._hashed = _Cells()  # of large arrays and bytes
        self._hashed_media = _Cells()
        self._lists = _Cells()  # short lists of numbers, as bytes
        self._texts = _Cells()
        self._nested = _Cells()  # as JSON

    def learn(self, columns: list[Column]) -> None:
        self._columns |= {column.key: column for column in columns}

    def roles(self, names: tuple[str, ...]) -> Roles:
        if names not in self._roles:
            if len(self._roles) == MOST_ROLES:
                self._roles.clear()
            self._roles[names] = roles_of([self._columns[name] for name in names])
        return self._roles[names]

    def add(self, number: int, measured: Mapping[str, Facts], is_compared: bool) -> None:
        """Of a row that is not compared, only the label is taken."""
        content, label, main = self.roles(tuple(measured))
        if not is_compared:
            content = ()
        try:
            cells = [(name, *cell) for name in content if (cell := self._cell(measured[name]))]
            self._labels.append(self._label(label, measured[label]) if label else 0)
        except (TypeError, ValueError):  # nothing says what an object of an unknown class holds
            return
        has_main = False
        for name, waiting, value, weight in cells:
            has_main |= name in main and waiting is not self._numbers
            waiting.add(len(self._rows), name, value)
            self._contents.weight += weight
            self._held_bytes += weight
        self._rows.append(number)
        self._have_main.append(has_main)
        if self.has_other_splits:
            self._sketch(number, [measured[name].found for name in content if measured[name].kind == "image"])
        if self._held_bytes > HELD_BYTES:
            self._sum()

    def _cell(self, facts: Facts) -> tuple[_Cells, Value, int] | None:
        """Where a value waits, in what form, and its weight."""
        found = facts.found
        if found and found.stored_bytes == 0:
            return None
        if facts.kind == "text":
            return None if facts.fault else (self._texts, _encodable(facts.value), facts.size_bytes)
        if facts.kind in ("number", "boolean"):
            return self._numbers, hashing.of_number(facts.value), FLOAT_WEIGHT if isinstance(facts.value, float) else 1
        if found is None or facts.kind in ("null", "unreadable") or facts.length == 0:
            return None
        if facts.kind in ("image", "audio", "binary"):
            waiting = self._hashed if found.kind in ("binary", "file") else self._hashed_media
            return waiting, _of_media(found), facts.size_bytes
        if (array := found.array) is not None:
            if array.ndim == 1 and array.size < LISTED_VALUES and array.dtype.kind in REAL:
                return self._lists, array.astype(np.float64).tobytes(), array.size * LISTED_BYTES
            return self._hashed, _plain(array), array.size * LISTED_BYTES
        if isinstance(found.value, PRINTED):
            return self._texts, str(found.value), len(str(found.value))
        text = _encodable(_ENCODER.encode(found.value if found.whole is None else found.whole))
        return self._nested, text, len(text)

    def _label(self, name: str, facts: Facts) -> int:
        self._contents.label_column = name
        if facts.kind in ("text", "number", "boolean"):
            return self.label_digest(facts.value)
        cell = self._cell(facts)
        if cell is None:
            return 0
        return self.label_digest(cell[1]) if cell[0] in (self._lists, self._texts) else hashing.of_word(str(cell[1]))

    def label_digest(self, label: bytes | str | float) -> int:
        """It also notes the label's class."""
        if isinstance(label, bytes):
            return hashing.of_bytes(label)
        if isinstance(label, str):
            digest = hashing.of_word(label) if label.strip() else 0
        else:
            digest = hashing.of_number(label)
        classes = self._contents.classes
        if self.has_other_splits and digest and digest not in classes and len(classes) < MOST_CLASSES:
            if isinstance(label, str):
                classes[digest] = label
            elif isinstance(label, int) or float(label).is_integer():
                classes[digest] = int(label)
        return digest

    def _sketch(self, number: int, pictures: list[Description | None]) -> None:
        """Of a row's first picture."""
        found = pictures[0] if pictures else None
        if found and isinstance(found.header, images.ImageInfo):
            sketch = likeness.sketch(found.pixels or found.value, found.header.width, found.header.height)
            self._contents.sketches += sketch
            self._contents.sketched.append(number)

    def _sum(self) -> None:
        count = len(self._rows)
        hashed = (self._hashed_media, self._numbers, self._hashed)
        media, numbers, arrays = (each.sums(np.array(each.values, np.uint64), count) for each in hashed)
        texts = pa.array(self._texts.values, pa.large_string())
        nested = pa.array(self._nested.values, pa.large_string())
        lists = pa.array(self._lists.values, pa.large_binary())
        of_texts, of_nested, of_lists = hashing.of_strings([texts, nested, lists])
        arrays += self._lists.sums(of_lists, count)
        contents = media + numbers + arrays + self._texts.sums(of_texts, count) + self._nested.sums(of_nested, count)
        loose = np.zeros(0, np.uint64)
        if self.has_other_splits:
            nested = pa.array([ESCAPED_SPACE.sub("", text) for text in self._nested.values], pa.large_string())
            of_texts, of_nested = hashing.of_strings([hashing.loosened(texts), hashing.loosened(nested)])
            loose = arrays + self._texts.sums(of_texts, count) + self._nested.sums(of_nested, count)
            loose += np.where(self._have_main, np.uint64(0), numbers)
            loose = np.where(media != 0, media, loose)
        labels = np.array(self._labels, np.uint64)
        self._contents.digests.append(Digests(np.array(self._rows, np.int64), contents, labels, loose))
        self._begin()

    def hand_in(self, contents: Contents) -> None:
        """Add all so far to these."""
        if self._rows:
            self._sum()
        contents.merge(self._contents)
        self._contents = Contents()


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair."""
    return text if text.isascii() else writable(text)


def _of_media(found: Description) -> int:
    if found.encoded:
        with found.encoded.opener() as stream:
            return hashing.of_stream(stream)
    if found.kind == "audio":
        return hashing.of_array(found.value[0])
    if found.kind == "file":  # which is no media, and was not read
        return hashing.of_bytes(found.value.encode(errors="surrogatepass"))
    return _plain(found.value)


def _plain(value: Value) -> Value:
    """What stands for a value that JSON does not have."""
    value = untensored(value)
    if isinstance(value, bytes):
        return hashing.of_bytes(value)
    if isinstance(value, Image.Image):
        return hashing.of_array(np.asarray(value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        is_listed = value.size < LISTED_VALUES and value.dtype.kind in REAL
        return hashing.of_array(value.astype(np.float64) if is_listed else value)
    if isinstance(value, PRINTED):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(type(value).__name__)


def _nested_part(value: Value) -> Value:
    is_listed = isinstance(value, np.ndarray) and value.size < LISTED_VALUES
    return value.tolist() if is_listed else _plain(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, default=_nested_part)
