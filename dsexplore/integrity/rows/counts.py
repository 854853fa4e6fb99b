"""What a pass over rows has seen, in a form that merges in any order, and takes 32 bytes a row beside any sketch."""

import zlib
from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsexplore.base.codes import NOT_CHECKED, NOT_FETCHED, Code
from dsexplore.base.usercode import Line
from dsexplore.integrity.rows.identities import Fingerprint

FOLD = 10  # more findings of one kind fold into one
MOST_VALUES = 200  # of one trait in one column; any further ones count together as `OTHER`
FEW_RUNS = 16  # more are smaller as compressed bits
MOST_CLASSES = 100_000  # a column with more labels holds no classes
UNKNOWN_LINE = -1  # of an example from a batch. It is looked up if the example is shown.
OTHER = "something else"
UNSEEN = (NOT_CHECKED, NOT_FETCHED)  # a row with one of these is neither bad nor known to be sound


class Example(NamedTuple):
    """One row, with all that a finding says of it."""

    row: int
    key: str | None
    path: str
    line: int = 0
    cause: str = ""
    fix: str = ""
    code_line: Line | None = None


class Fault(NamedTuple):
    """One fault in one column. Empty texts count by themselves, as many of them are no error."""

    code: Code
    column: str
    is_empty_text: bool = False


class Trait(NamedTuple):
    """One value of what should agree down a column, such as the mode "L"."""

    name: str
    column: str
    value: Hashable


class Digests(NamedTuple):
    """Of some rising rows. 0 stands for no content, or no label."""

    rows: NDArray[np.int64]
    contents: NDArray[np.uint64]
    labels: NDArray[np.uint64]
    loose: NDArray[np.uint64]  # of the media alone, or else whatever the case and spacing; empty with only one split


@dataclass(slots=True)
class Rows:
    """Every row, with the first few as examples. A scan adds them as runs, and then packs those that are many."""

    count: int = 0
    bounds: "array[int]" = field(default_factory=lambda: array("q"))
    packed: list[tuple[int, bytes]] = field(default_factory=list)  # a first row, and a bit for each from there on
    examples: list[Example] = field(default_factory=list)

    @classmethod
    def of(cls, first: int, places: NDArray[np.int64], examples: list[Example]) -> "Rows":
        """The rows at these rising places after the row `first`."""
        rows = cls(len(places), examples=examples)
        start = int(places[0])
        span = int(places[-1]) + 1 - start
        if span == len(places):
            rows.bounds.extend((first + start, first + start + span))
        else:
            bits = np.zeros(span, bool)
            bits[places - start] = True
            rows.packed.append((first + start, zlib.compress(np.packbits(bits).tobytes(), 1)))
        return rows

    def add(self, row: int) -> None:
        self.count += 1
        bounds = self.bounds
        if bounds and bounds[-1] == row:
            bounds[-1] += 1
        else:
            bounds.extend((row, row + 1))

    def pack(self) -> None:
        """For the runs of one scan, which rise and lie close together."""
        if len(self.bounds) > 2 * FEW_RUNS:
            bounds = np.frombuffer(self.bounds, np.int64)
            lengths = bounds[1:] - bounds[:-1]
            bits = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
            self.packed.append((self.bounds[0], zlib.compress(np.packbits(bits).tobytes(), 1)))
            self.bounds = array("q")

    def merge(self, other: "Rows") -> None:
        self.count += other.count
        self.bounds += other.bounds
        self.packed += other.packed
        if len(self.examples) < FOLD or (other.examples and other.examples[0].row < self.examples[-1].row):
            self.examples = sorted(self.examples + other.examples, key=lambda example: example.row)[:FOLD]

    def numbers(self) -> list[int]:
        rows = [row for run in zip(self.bounds[::2], self.bounds[1::2], strict=True) for row in range(*run)]
        for first, bits in self.packed:
            rows += (first + np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8)))).tolist()
        return rows


@dataclass
class Contents:
    """What rows are compared by. `sketches` and `classes` are gathered only where there are other splits."""

    digests: list[Digests] = field(default_factory=list)
    weight: int = 0  # of all rows together: about how many bytes could have been different
    sketched: "array[int]" = field(default_factory=lambda: array("q"))  # the rows that have a sketch
    sketches: bytearray = field(default_factory=bytearray)
    classes: dict[int, str | int] = field(default_factory=dict)  # labels by their digests
    label_column: str = ""

    def merge(self, other: "Contents") -> None:
        self.digests += other.digests
        self.weight += other.weight
        self.sketched += other.sketched
        self.sketches += other.sketches
        if len(self.classes) < MOST_CLASSES:
            self.classes |= other.classes
        self.label_column = self.label_column or other.label_column

    def in_order(self) -> Digests:
        """Of all rows."""
        parts = sorted((each for each in self.digests if len(each.rows)), key=lambda each: each.rows[0])
        if not parts:
            return Digests(np.zeros(0, np.int64), *np.zeros((3, 0), np.uint64))
        self.digests = [Digests(*map(np.concatenate, zip(*parts, strict=True)))] if len(parts) > 1 else parts
        return self.digests[0]


@dataclass
class RowCounts:
    """The counts of one split, or of a part of it."""

    rows: int = 0
    faults: dict[Fault, Rows] = field(default_factory=dict)
    traits: dict[Trait, Rows] = field(default_factory=dict)
    contents: Contents = field(default_factory=Contents)
    key_hashes: "array[int]" = field(default_factory=lambda: array("q"))  # where two rows can have one key
    sound: dict[int, Fingerprint] = field(default_factory=dict)  # some rows, by which the data is known again
    doubtful: dict[int, Fingerprint] = field(default_factory=dict)  # of a stream, which is read only once
    crashed: set[int] = field(default_factory=set)
    stops: list[str] = field(default_factory=list)  # why rows were left unchecked
    _values: Counter[tuple[str, str]] = field(default_factory=Counter)

    def fault(self, code: Code, column: str, example: Example, is_empty_text: bool = False) -> Rows:
        """Add a row, and give all that have this fault."""
        rows = self.faults.setdefault(Fault(code, column, is_empty_text), Rows())
        rows.add(example.row)
        if len(rows.examples) < FOLD:
            rows.examples.append(example)
        return rows

    def packed(self) -> "RowCounts":
        """Itself, at the end of a scan."""
        for rows in (*self.faults.values(), *self.traits.values()):
            rows.pack()
        return self

    def trait(self, name: str, column: str, value: Hashable) -> Rows:
        """The rows that have this value."""
        rows = self.traits.get((name, column, value))  # type: ignore[call-overload]  # a bare tuple is made faster
        if rows is None:
            self._values[name, column] += 1
            trait = Trait(name, column, value if self._values[name, column] <= MOST_VALUES else OTHER)
            rows = self.traits.setdefault(trait, Rows())
        return rows

    def merge(self, other: "RowCounts") -> None:
        self.rows += other.rows
        self.contents.merge(other.contents)
        self.key_hashes += other.key_hashes
        self.sound |= other.sound
        self.doubtful |= other.doubtful
        self.crashed |= other.crashed
        self.stops += other.stops
        for fault, rows in other.faults.items():
            self.faults.setdefault(fault, Rows()).merge(rows)
        for trait, rows in sorted(other.traits.items(), key=lambda item: -item[1].count):
            self.trait(*trait).merge(rows)
