"""What a pass over rows has seen, in a form that merges in any order and takes a few bits a row at most."""

import zlib
from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dsexplore.base.usercode import Line
from dsexplore.integrity.rows.identities import Mark

FOLD = 10  # more findings of one kind fold into one
MOST_VALUES = 200  # of one trait in one column; any further ones count together as `OTHER`
FEW_RUNS = 16  # more are smaller as compressed bits
OTHER = "something else"


class Example(NamedTuple):
    """One row, with all that a finding says of it."""

    row: int
    key: str | None
    path: str
    line: int = 0
    cause: str = ""
    fix: str = ""
    code_line: Line | None = None


class Topic(NamedTuple):
    """A fault by its code, with no value; or one value of a trait, such as the mode "L"."""

    name: str
    column: str
    value: Hashable = None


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
            lengths: Any = np.diff(np.frombuffer(self.bounds, np.int64))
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
class Tally:
    """Of one split. `hashes` has pairs of a row and its digest, where there are other splits to compare with."""

    rows: int = 0
    faults: dict[Topic, Rows] = field(default_factory=dict)
    traits: dict[Topic, Rows] = field(default_factory=dict)
    hashes: "array[int]" = field(default_factory=lambda: array("q"))
    key_hashes: "array[int]" = field(default_factory=lambda: array("q"))  # where two rows can have one key
    sound: dict[int, Mark] = field(default_factory=dict)  # some rows, by which the data is known again
    marks: dict[int, Mark] = field(default_factory=dict)  # the doubtful rows of a stream, which is read only once
    crashed: set[int] = field(default_factory=set)
    stops: list[str] = field(default_factory=list)  # why rows were left unchecked
    _values: Counter[tuple[str, str]] = field(default_factory=Counter)

    def fault(self, code: str, column: str, example: Example) -> Rows:
        rows = self.faults.setdefault(Topic(code, column), Rows())
        rows.add(example.row)
        if len(rows.examples) < FOLD:
            rows.examples.append(example)
        return rows

    def packed(self) -> "Tally":
        """Itself, at the end of a scan."""
        for rows in (*self.faults.values(), *self.traits.values()):
            rows.pack()
        return self

    def trait(self, name: str, column: str, value: Hashable) -> Rows:
        """The rows that have this value."""
        if (rows := self.traits.get((name, column, value))) is None:  # type: ignore[call-overload]
            self._values[name, column] += 1
            topic = Topic(name, column, value if self._values[name, column] <= MOST_VALUES else OTHER)
            rows = self.traits.setdefault(topic, Rows())
        return rows

    def merge(self, other: "Tally") -> None:
        self.rows += other.rows
        self.hashes += other.hashes
        self.key_hashes += other.key_hashes
        self.sound |= other.sound
        self.marks |= other.marks
        self.crashed |= other.crashed
        self.stops += other.stops
        for topic, rows in other.faults.items():
            self.faults.setdefault(topic, Rows()).merge(rows)
        for topic, rows in sorted(other.traits.items(), key=lambda item: -item[1].count):
            self.trait(*topic).merge(rows)
