"""WebDataset shards."""

import hashlib
import marshal
import tarfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from dsexplore.base.aliases import Value
from dsexplore.base.units import counted, listed
from dsexplore.packing import stored
from dsexplore.packing.classes import Classes
from dsexplore.packing.packer import Packer, Sample
from dsexplore.packing.samples import Members, Sampler
from dsexplore.packing.sources import Source, UnpackableError
from dsexplore.packing.spool import Chunk, Integers, gathered
from dsexplore.packing.writing import Encode

BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)
BLANK = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)  # the header of a member with no name and no bytes
SIZE_AT = 124
CHECKSUM_AT = 148
BLANK_SUM = int(BLANK[CHECKSUM_AT : CHECKSUM_AT + 6], 8) - sum(b"%011o" % 0)
BLANK_END = BLANK[CHECKSUM_AT + 6 :]
MOST_PLAIN_BYTES = 8**11 - 1
MARK_BYTES = 13  # of the tilde and the number that a repeated key may get
ROW_BYTES = 1000  # what a row takes in memory beside its contents
MARSHAL_VERSION = 2  # the last that always gives the same bytes for the same values


class _Waiting(NamedTuple):
    key_hash: int
    record: bytes
    size_bytes: int
    label: Value
    held_bytes: int  # without the paths of files, so that the order does not depend on where the source lies


class TarPacker(Packer):
    recipe = "packed_tars"

    def __init__(self, classes: Classes) -> None:
        super().__init__(classes)
        self._columns: dict[str, str] = {}  # by member
        self._had_members = False
        self._members = Counter[str]()
        self._hashes = array("q")

    def chunks(self, source: Source) -> Iterator[Chunk]:
        self._had_members = source.has_members
        return map(self._chunk, gathered(self._samples(source), lambda each: each.held_bytes))

    def _samples(self, source: Source) -> Iterator[_Waiting]:
        sampler = Sampler(source, self.classes, self._columns)
        for number, row in source.rows():
            try:
                members = sampler.members(row)
            except UnpackableError as error:
                raise error.in_row(source, number) from None
            yield self._waiting(sampler.key(number, row), members, row.get(self.classes.key))

    def _waiting(self, key: str, members: Members, label: Value) -> _Waiting:
        size = 0
        plain: list[tuple[str, object]] = []
        for name, content in members.items():
            self._members[name] += 1
            size += _header_bytes(key + name) + _padded(
                len(content) if isinstance(content, bytes) else content.size_bytes
            )
            plain.append((name, content if isinstance(content, bytes) else tuple(content)))
        key_hash = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), "big", signed=True)
        record = marshal.dumps((key, len(self._hashes), plain), MARSHAL_VERSION)
        self._hashes.append(key_hash)
        held = sum(len(content) for content in members.values() if isinstance(content, bytes))
        return _Waiting(key_hash, record, size, label, ROW_BYTES + held)

    def _chunk(self, waiting: list[_Waiting]) -> Chunk:
        """It empties `waiting`."""
        hashes, records, sizes, labels, _ = zip(*waiting, strict=True)
        waiting.clear()
        table = pa.table({"hash": pa.array(hashes, pa.int64()), "record": pa.array(records, pa.large_binary())})
        return Chunk(table, np.array(sizes), self.classes.labels(labels))

    @cached_property
    def _repeated(self) -> Integers:
        """The hashes of the keys that several rows have, in rising order."""
        hashes = np.sort(np.frombuffer(self._hashes, np.int64))
        return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])

    def ready(self, piece: pa.Table) -> pa.Table:
        hashes = piece["hash"].to_numpy()
        is_repeated = np.searchsorted(self._repeated, hashes) != np.searchsorted(self._repeated, hashes, "right")
        return pa.table({"record": piece["record"], "is_repeated": is_repeated})

    def encoder(self) -> Encode:
        return _encode

    def room(self, shard_bytes: int, sample: Callable[[float], Sample]) -> float:
        return max(1, shard_bytes - len(END))

    def settings(self) -> dict[str, object]:
        columns = None if self._had_members else dict(sorted(self._columns.items()))
        return {"columns": columns, "class_names": list(self.classes.names)}

    def notes(self) -> Sequence[str]:
        notes = []
        if len(self._repeated):
            keys = counted(len(self._repeated), "key")
            notes.append(f"{keys} would have named several samples, so each of those ends in ~ and a number.")
        if partial := [f"{name} ({count:,})" for name, count in self._members.items() if count < len(self._hashes)]:
            notes.append(
                f"Only some samples have {listed(sorted(partial), 5)}. load_shards() reads them all. "
                "`datasets` needs the same members in each, so pack to Parquet for it."
            )
        return notes


def _padded(size: int) -> int:
    return size + -size % BLOCK


def _header_bytes(name: str) -> int:
    """At most. A name that is long or not ASCII stands in a header of its own."""
    if name.isascii() and len(name) + MARK_BYTES < tarfile.LENGTH_NAME:
        return BLOCK
    return 2 * BLOCK + _padded(len(name.encode()) + 2 * MARK_BYTES)


def _header(name: str, size: int) -> bytes:
    """What `tarfile` gives. A plain one is made here, as that would take half of all the time for small pictures."""
    if not name.isascii() or len(name) > tarfile.LENGTH_NAME or size > MOST_PLAIN_BYTES:
        header = tarfile.TarInfo(name)
        header.size = size
        return header.tobuf(tarfile.PAX_FORMAT, "utf-8")
    own = name.encode()
    digits = b"%011o" % size
    checksum = b"%06o" % (BLANK_SUM + sum(own) + sum(digits))
    return b"".join((own, BLANK[len(own) : SIZE_AT], digits, BLANK[SIZE_AT + 11 : CHECKSUM_AT], checksum, BLANK_END))


def _encode(tables: Iterable[pa.Table], stream: BinaryIO) -> None:
    """With no time and no owner, so that the same rows give the same bytes."""
    for table in tables:
        for record, is_repeated in zip(table["record"], table["is_repeated"].to_pylist(), strict=True):
            key, number, members = marshal.loads(record.as_py())
            if is_repeated:
                key = f"{key}~{number}"
            for name, held in members:
                content = held if isinstance(held, bytes) else stored.read(*held[:2])
                stream.write(_header(f"{key}.{name}", len(content)))
                stream.write(content)
                stream.write(bytes(-len(content) % BLOCK))
    stream.write(END)
