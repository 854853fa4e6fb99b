"""A walk over tar headers that reads no member's body. `tarfile` takes over ten times as long."""

import re
import struct
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol
from zlib import adler32

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import MAX_TAR_HEADER_BYTES
from dsexplore.base.units import KIB, MIB, format_bytes
from dsexplore.data.formats.base import NO_LIMIT

BLOCK = 512
REGULAR = frozenset(b"0\x007")
EXTENDED = frozenset(b"xXLK")
BODILESS = frozenset(b"123456")
PAX = ord("x")
LONG_NAME = ord("L")
LONG_LINK = ord("K")
SPARSE = ord("S")
FIELDS = struct.Struct("100s24x12s12x8sB188xB166x")  # name, size, checksum, type, and the prefix's first byte
# The mode, the owner, the group, the size and the time; and further on the numbers of a device.
USUAL_NUMBERS = re.compile(rb"(?s).{100}([0-7]{7}\0){3}([0-7]{11}\0){2}.{181}(\0{8}|[0-7]{7}\0){2}")
MATTERS = re.compile(rb" (path=|size=|GNU\.sparse)").search
PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")

# The name, where the member's headers start, where its body starts, and the body's size.
# It is a bare tuple, as one is made for every member, and a named one takes several times as long to make.
Member = tuple[bytes, int, int, int]

Fields = tuple[bytes, bytes, bytes, int, int]  # those of `FIELDS`


class Stream(Protocol):
    """All that the walk needs. It only ever seeks forward."""

    def read(self, size: int, /) -> bytes: ...
    def seek(self, position: int, /) -> int: ...


class _Sums(dict[bytes, int]):
    """By checksum field: one plus the sum of a header's bytes, that field's own included."""

    def __missing__(self, field: bytes) -> int:
        try:
            value = 1 + int(field.split(b"\0")[0], 8) - 256 + sum(field)
        except ValueError:
            return -1  # which no sum is
        if len(self) < 2**16:
            self[field] = value
        return value


_SUMS = _Sums()


class _Stated(NamedTuple):
    """What extended headers have said of the member after them."""

    name: bytes | None = None
    size: int | None = None


class Zeros:
    """The zero blocks that a walk has passed: where the `first` one starts, and the `end` of the last run."""

    def __init__(self, path: str, end: int) -> None:
        self._path = path
        self._most_bytes = most_padding(end)
        self.first = NO_LIMIT
        self._start = -1
        self.end = -1

    def add(self, position: int) -> int:
        """Note the block at `position`, and say where it ends."""
        self.first = min(self.first, position)
        if position != self.end:
            self._start = position
        self.end = position + BLOCK
        if self.end - self._start > self._most_bytes:
            problem = f"has zeros in place of its members, from byte {self._start:,}"
            raise DamagedFileError(self._path, problem, code=codes.ZEROED_TAIL, offset=self._start)
        return self.end


def is_header(block: bytes) -> bool:
    """Whether a block carries a tar header's checksum, which old writers summed over signed bytes."""
    try:
        stored = int(block[148:156].split(b"\0")[0], 8)
    except ValueError:
        return False
    rest = block[:148] + block[156:BLOCK]
    return len(block) >= BLOCK and stored - 256 in (sum(rest), sum(memoryview(rest).cast("b")))


def doubting_fields(header: bytes) -> Fields:
    """With no size where any number is unusual, so that the walk has `tarfile` judge the header.

    `tarfile`, and so webdataset, takes a header with a broken time or owner for the end, and says nothing.
    """
    name, digits, checksum, kind, prefixed = FIELDS.unpack(header)
    return name, digits if USUAL_NUMBERS.match(header) else b"", checksum, kind, prefixed


def walk(
    stream: Stream,
    path: str,
    position: int = 0,
    end: int = NO_LIMIT,
    strict: bool = False,
    fields: Callable[[bytes], Fields] = FIELDS.unpack,
    zeros: Zeros | None = None,
) -> Iterator[Member]:
    """The regular members from `position` on. The caller may read each one's body before it asks for the next.

    With `strict`, the archive has to end with its marker.
    `end` is the size of a stream that would seek past it. Zero blocks are skipped, so archives that were joined
    with `cat` read whole. This loop sets the speed of indexing, and so makes few calls.
    """
    read = stream.read
    seek = stream.seek
    sums = _SUMS
    start = position
    stated = None
    zeros = zeros or Zeros(path, end)
    seek(position)
    while len(header := read(BLOCK)) == BLOCK:
        name, digits, checksum, kind, prefixed = fields(header)
        try:
            size = int(digits.rstrip(b"\0"), 8)
        except ValueError:
            size = -1
        # Adler-32's low half is one plus the sum of the bytes, at a tenth of the cost of `sum`.
        if size < 0 or adler32(header) & 0xFFFF != sums[checksum]:
            if not header.strip(b"\0"):
                position = start = zeros.add(position)
                continue
            size = _unusual_size(header, path, position)
        body = position + BLOCK
        if kind in REGULAR:
            name = name.partition(b"\0")[0]
            if prefixed or stated:
                name, size = _in_full(header, name, size, stated)
                stated = None
            yield name, start, body, size
            position = start = body + (size + 511 & -512)
        elif kind in EXTENDED and size <= MAX_TAR_HEADER_BYTES:
            text = read(size)
            if kind != PAX or MATTERS(text):  # webdataset writes one before each member, with nothing but its time
                stated = _extended(kind, text + read(-size % BLOCK), stated, path, position)
            position = body + (size + 511 & -512)
        else:
            position = start = body + _passed_over(kind, size, path, position)
            stated = None
        if position > end or seek(position) < position:
            raise cut(path, body)
    _require_whole(path, header, start, position, zeros.end if strict else position)


def _in_full(header: bytes, name: bytes, size: int, stated: _Stated | None) -> tuple[bytes, int]:
    """A member's name and size, where its own fields are too short for them."""
    if stated and stated.size is not None:
        size = stated.size
    if stated and stated.name:
        return stated.name, size
    if header[345]:  # which `tarfile` takes for a prefix in every dialect
        return header[345:500].partition(b"\0")[0] + b"/" + name, size
    return name, size


def _extended(kind: int, text: bytes, before: _Stated | None, path: str, position: int) -> _Stated | None:
    """What is stated after an extended header. Its text is taken to the end of its block, as in `tarfile`."""
    if kind == LONG_NAME:
        return _Stated(text.partition(b"\0")[0], before.size if before else None)
    if kind != LONG_LINK and len(text) % BLOCK == 0 and MATTERS(text):
        return _pax_fields(text, path, position)
    return before


def _passed_over(kind: int, size: int, path: str, position: int) -> int:
    """The bytes after the header of what is no regular member, such as a folder or a link."""
    if kind in EXTENDED:
        problem = f"has a header of {format_bytes(size)} at byte {position:,}, over the limit of 1 MiB"
        raise DamagedFileError(path, problem, offset=position)
    if kind == SPARSE:
        raise _sparse(path, position)
    return 0 if kind in BODILESS else size + 511 & -512


def _require_whole(path: str, rest: bytes, start: int, position: int, marker_end: int) -> None:
    """The walk has ended at `position`, with `rest` after it and a member's headers begun at `start`."""
    if rest.strip(b"\0") or start != position:
        raise cut(path, position)
    if marker_end != position:
        problem = f"is cut short between two members, at byte {position:,}"
        raise DamagedFileError(path, problem, code=codes.TRUNCATED, offset=position)


def most_padding(size: int) -> int:
    """Two zero blocks end an archive, and more fill its last record: of 10 KiB, unless the size points to another."""
    usual = 10 * KIB
    power_of_two = min(size & -size, 4 * MIB)
    records = [usual]
    if size % usual or power_of_two >= 64 * KIB:
        records.append(power_of_two)
        if size % (126 * BLOCK) == 0:  # the record of tapes
            records.append(126 * BLOCK)
    return BLOCK + max(records)


def cut(path: str, offset: int) -> DamagedFileError:
    """The error for an archive that ends inside a member."""
    return DamagedFileError(
        path, f"is cut short, inside the member at byte {offset:,}", code=codes.TRUNCATED, offset=offset
    )


def _sparse(path: str, position: int) -> DamagedFileError:
    problem = f"holds a sparse member at byte {position:,}"
    return DamagedFileError(path, problem, "Pack it again without `--sparse`.", codes.UNSUPPORTED, position)


def _unusual_size(header: bytes, path: str, position: int) -> int:
    """The size in a header that the quick path did not take, such as that of a member of 8 GiB and more."""
    with suppress(tarfile.HeaderError):
        size = tarfile.TarInfo.frombuf(header, "ascii", "replace").size
        if size >= 0:
            return size
    raise DamagedFileError(path, f"has a broken tar header at byte {position:,}", offset=position)


def _pax_fields(text: bytes, path: str, position: int) -> _Stated:
    fields = {}
    at = 0
    while (match := PAX_RECORD.match(text, at)) and int(match[1]):
        at += int(match[1])
        fields[match[2]] = text[match.end() : at - 1]
    if any(name.startswith(b"GNU.sparse") for name in fields):
        raise _sparse(path, position)
    size = fields.get(b"size", b"")
    return _Stated(fields.get(b"path"), int(size) if size.isdigit() else None)
