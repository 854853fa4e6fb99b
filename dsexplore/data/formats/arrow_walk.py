"""A walk over the headers of Arrow IPC messages that reads none of their bodies, as pyarrow would."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import MAX_ARROW_HEADER_BYTES
from dsexplore.base.units import format_bytes

MAGIC = b"ARROW1"
CONTINUATION = b"\xff\xff\xff\xff"
SCHEMA = 1
DICTIONARY = 2
BATCH = 3


class Message(NamedTuple):
    kind: int
    start: int
    body: int
    end: int
    rows: int
    compressed: bool


class _Table:
    """A FlatBuffers table. Fields are numbered as in Arrow's Message.fbs and File.fbs."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data = data
        self.at = pointer + self._read("<I", pointer)
        self.slots = self.at - self._read("<i", self.at)

    def _read(self, layout: str, at: int) -> int:
        if at < 0:
            raise struct.error
        return struct.unpack_from(layout, self.data, at)[0]

    def find(self, field: int) -> int | None:
        slot = 4 + 2 * field
        offset = self._read("<H", self.slots + slot) if slot < self._read("<H", self.slots) else 0
        return self.at + offset if offset else None

    def number(self, field: int, layout: str) -> int:
        at = self.find(field)
        return 0 if at is None else self._read(layout, at)

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self.find(field) or -1)

    def firsts(self, field: int, width: int, most: int | None = None) -> list[int]:
        """The first number of each struct in a vector."""
        if (at := self.find(field)) is None:
            return []
        at += self._read("<I", at)
        return [self._read("<q", at + 4 + width * index) for index in range(self._read("<I", at))[:most]]


def read_message(stream: BinaryIO, path: str, size: int, start: int) -> Message | None:
    """The message at `start`, or None at the end of the stream, marked or not."""
    stream.seek(start)
    prefix = stream.read(8)
    skip = 8 if prefix.startswith(CONTINUATION) else 4  # before Arrow 0.15, the length came first
    if not prefix:
        return None
    length = int.from_bytes(prefix[skip - 4 : skip], "little")
    if len(prefix) >= skip and not length:
        return None
    broken = DamagedFileError(path, f"has a broken message header at byte {start:,}", offset=start)
    if length > MAX_ARROW_HEADER_BYTES:
        raise broken
    if start + skip + length > size:
        problem = f"is cut short, inside the header at byte {start:,}"
        raise DamagedFileError(path, problem, code=codes.TRUNCATED, offset=start)
    body = start + skip + length
    try:
        message = _parsed(prefix[skip:] + stream.read(max(0, length - 8 + skip)), start, body)
    except struct.error:
        raise broken from None
    if message.kind not in (SCHEMA, DICTIONARY, BATCH) or message.end < body or message.rows < 0:
        raise broken
    if message.end > size:
        problem = f"ends at least {format_bytes(message.end - size)} early, inside the batch at byte {start:,}"
        raise DamagedFileError(path, problem, code=codes.TRUNCATED, offset=start)
    return message


def _parsed(header: bytes, start: int, body: int) -> Message:
    """Raises `struct.error` where the header is broken."""
    table = _Table(header)
    kind = table.number(1, "<B")
    end = body + table.number(3, "<q")
    if kind != BATCH:
        return Message(kind, start, body, end, rows=0, compressed=False)
    batch = table.table(2)
    rows = batch.number(0, "<q")
    if batch.firsts(1, 16, most=1) not in ([], [rows]):  # the length of its first column
        raise struct.error
    return Message(kind, start, body, end, rows, batch.find(3) is not None)


def unpacked_bytes(stream: BinaryIO, message: Message) -> int:
    """Of a compressed batch, each of whose buffers starts with its own size."""
    stream.seek(message.start)
    header = stream.read(message.body - message.start)
    total = 0
    batch = _Table(header, 8 if header.startswith(CONTINUATION) else 4).table(2)
    for start in sorted({start for start in batch.firsts(2, 16) if 0 <= start < message.end - message.body}):
        stream.seek(message.body + start)
        total += max(0, int.from_bytes(stream.read(8), "little", signed=True))
    return total


def walk(stream: BinaryIO, path: str, size: int, start: int) -> Iterator[Message]:
    """The messages from `start` on."""
    while message := read_message(stream, path, size, start):
        yield message
        start = message.end


def footer_batches(stream: BinaryIO, path: str, size: int) -> list[int] | None:
    """Where the batches start, by the footer of Arrow's file format. None if the footer is gone."""
    stream.seek(max(0, size - 10))
    tail = stream.read(10)
    if not tail.endswith(MAGIC) or size < 20:
        return None
    length = int.from_bytes(tail[:4], "little")
    try:
        if length > min(size - 10, MAX_ARROW_HEADER_BYTES):
            raise struct.error
        stream.seek(size - 10 - length)
        starts = _Table(stream.read(length)).firsts(3, 24)
        if not all(0 < start < size for start in starts):
            raise struct.error
    except struct.error:
        raise DamagedFileError(path, "has a broken footer", offset=size - 10) from None
    return starts
