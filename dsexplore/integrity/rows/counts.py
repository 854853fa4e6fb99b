"""What a pass over rows has seen, in a form that merges in any order and takes a few bits a row at most."""

import zlib
from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsexplore.base.codes import NOT_CHECKED, NOT_FETCHED, Code
from dsexplore.base.usercode import Line
from dsexplore.integrity.rows.identities import Fingerprint

FOLD = 10  # more findings of one kind fold into one
MOST_VALUES = 200  # of one trait in one column; any further ones count together as `OTHER`
FEW_RUNS = 16  # more are smaller as compressed bits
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


@dataclass(slots=True)
class Rows:
    """Every row, with the first few as examples. A scan adds them as runs, and then packs those that are many."""

    count: int = 0
    bounds: "array[int]" = field(default_factory=lambda: array("q"))
    packed: list[tuple[int, bytes]] = field(default_factory=list)  # a first row, and a bit for each from there on
    examples: list[Example] = field(default_factory=list)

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
        self.examples = sorted(self.examples + other.examples, key=lambda example: example.row)[:FOLD]

    def numbers(self) -> list[int]:
        rows = [row for run in zip(self.bounds[::2], self.bounds[1::2], strict=True) for row in range(*run)]
        for first, bits in self.packed:
            rows += (first + np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8)))).tolist()
        return rows


@dataclass
class RowCounts:
    """The counts of one split, or of a part of it.

    `hashes` has pairs of a row and its digest, where there are other splits to compare with.
    """

    rows: int = 0
    faults: dict[Fault, Rows] = field(default_factory=dict)
    traits: dict[Trait, Rows] = field(default_factory=dict)
    hashes: "array[int]" = field(default_factory=lambda: array("q"))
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
        self.hashes += other.hashes
        self.key_hashes += other.key_hashes
        self.sound |= other.sound
        self.doubtful |= other.doubtful
        self.crashed |= other.crashed
        self.stops += other.stops
        for fault, rows in other.faults.items():
            self.faults.setdefault(fault, Rows()).merge(rows)
        for trait, rows in sorted(other.traits.items(), key=lambda item: -item[1].count):
            self.trait(*trait).merge(rows)
