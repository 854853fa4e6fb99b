"""Rows on disk between reading and writing, so that they can be shuffled across all shards in little memory.

Each chunk is shuffled as it is stored. Interleaving the chunks at random then gives every order the same chance,
and any stretch of that order is one slice of each chunk.
"""

import hashlib
import mmap
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsexplore.base.units import MIB
from dsexplore.packing.classes import Labels
from dsexplore.packing.folders import writing_scratch

# Rows are held a chunk at a time, a few times over. Chunks grow with a large source, as each stretch of the order
# costs a read of each chunk.
LEAST_CHUNK_BYTES = 8 * MIB
MOST_CHUNK_BYTES = 64 * MIB
CHUNKS = 512
T = TypeVar("T")
Integers: TypeAlias = NDArray[np.int64]


def chunk_bytes(total_bytes: int) -> int:
    """How much to hold at a time, of rows that have this size so far."""
    return min(MOST_CHUNK_BYTES, max(LEAST_CHUNK_BYTES, total_bytes // CHUNKS))


def gathered(items: Iterable[T], weight: Callable[[T], int]) -> Iterator[list[T]]:
    """In lists for a chunk each. Empty each, or it is held while the next is gathered."""
    held: list[T] = []
    held_bytes = 0
    total_bytes = 0
    for item in items:
        held.append(item)
        held_bytes += weight(item)
        if held_bytes > chunk_bytes(total_bytes):
            yield held
            held = []
            total_bytes += held_bytes
            held_bytes = 0
    if held:
        yield held


class Chunk(NamedTuple):
    """Rows that follow one another in the source."""

    table: pa.Table
    sizes: Integers  # what each takes in a shard, before any compression
    labels: Labels
    stamp: bytes = b""  # changes with the files that the table only names


class Order(NamedTuple):
    """The rows in the order in which they are written."""

    slots: Integers  # where each is in the spool
    sizes: Integers
    labels: Labels


class _Stored(NamedTuple):
    offset: int
    size_bytes: int


class Spool:
    """The rows of one split, in a file that has no name, and so is gone after a kill. No `seed` means no shuffle."""

    def __init__(self, seed: int | None) -> None:
        self._random = None if seed is None else np.random.default_rng(seed)
        self._stored: list[_Stored] = []
        self._starts = [0]  # the first slot of each chunk, and the end
        self._sizes: list[Integers] = []
        self._labels: list[Labels] = []
        self.digest = hashlib.sha256()
        with writing_scratch():
            self._file = tempfile.TemporaryFile(prefix="dsx-", buffering=0)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._starts[-1]

    def add(self, chunk: Chunk) -> None:
        count = len(chunk.sizes)
        order = self._random.permutation(count) if self._random else np.arange(count)
        table = chunk.table.take(order)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        content = memoryview(sink.getvalue())
        self.digest.update(b"%d %d " % (zlib.crc32(content), len(content)) + chunk.stamp)
        offset = self._file.tell()
        offset += -offset % mmap.ALLOCATIONGRANULARITY
        self._stored.append(_Stored(offset, len(content)))
        with writing_scratch():
            self._file.seek(offset)
            while content:
                content = content[self._file.write(content) :]
        self._starts.append(len(self) + count)
        self._sizes.append(chunk.sizes[order])
        self._labels.append(chunk.labels[order])

    def order(self) -> Order:
        """Call it once, after the last chunk."""
        slots = np.arange(len(self))
        if self._random:
            chunks = np.repeat(np.arange(len(self._stored), dtype=np.int32), np.diff(self._starts))
            self._random.shuffle(chunks)
            slots[np.argsort(chunks, kind="stable")] = slots.copy()
        sizes = np.concatenate(self._sizes)
        self._sizes.clear()
        return Order(slots, sizes[slots], np.concatenate(self._labels)[slots])

    def pieces(self, rising: Integers) -> Iterator[pa.Table]:
        """The rows in these slots, with a table for each chunk that has some."""
        edges = np.searchsorted(rising, self._starts)
        for index in np.flatnonzero(np.diff(edges)):
            offset, size = self._stored[index]
            # A map for each chunk, as one of the whole file would grow to its size.
            mapped = mmap.mmap(self._file.fileno(), size, offset=offset, access=mmap.ACCESS_READ)
            table = pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()
            yield table.take(rising[edges[index] : edges[index + 1]] - self._starts[index])
