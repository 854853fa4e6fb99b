"""A walk over tar headers that reads no member's body. `tarfile` takes over ten times as long."""

import re
import struct
from collections.abc import Iterator
from typing import Protocol
from zlib import adler32

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import MAX_TAR_HEADER_BYTES
from dsexplore.base.units import KIB, MIB, format_bytes

BLOCK = 512
REGULAR = frozenset(b"0\x007")
EXTENDED = frozenset(b"xXLK")
BODILESS = frozenset(b"123456")
LONG_NAME, LONG_LINK, SPARSE = b"LKS"
FIELDS = struct.Struct("100s24x12s12x8sB188xB166x")  # name, size, checksum, type, and the prefix's first byte
MATTERS = re.compile(rb" (path=|size=|GNU\.sparse)").search
PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")

# The name, where the member's headers start, where its body starts, and the body's size.
Member = tuple[bytes, int, int, int]


class Stream(Protocol):
    """All that the walk needs. It only ever seeks forward."""

    def read(self, size: int, /) -> bytes: ...
    def seek(self, position: int, /) -> int: ...


class _Sums(dict[bytes, int]):
    """By checksum field: one plus the sum of a header's bytes, that field's own included."""

    def __missing__(self, field: bytes) -> int:
        value = 1 + int(field.split(b"\0")[0], 8) - 256 + sum(field)
        if len(self) < 2**16:
            self[field] = value
        return value


_SUMS = _Sums()


def is_header(block: bytes) -> bool:
    """Whether a block carries a tar header's checksum, which old writers summed over signed bytes."""
    try:
        stored = int(block[148:156].split(b"\0")[0], 8)
    except ValueError:
        return False
    rest = block[:148] + block[156:BLOCK]
    return len(block) >= BLOCK and stored - 256 in (sum(rest), sum(memoryview(rest).cast("b")))


def walk(
    stream: Stream, path: str, position: int = 0, end: int | None = None, strict: bool = False
) -> Iterator[Member]:
    """The regular members from `position` on. The caller may read each one's body before it asks for the next.

    With `strict`, the archive has to end with its marker.
    `end` is the size of a stream that would seek past it. Zero blocks are skipped, so archives that were joined
    with `cat` read whole. This loop sets the speed of indexing, and so makes few calls.
    """
    read = stream.read
    seek = stream.seek
    fields = FIELDS.unpack
    sums = _SUMS
    start = position
    long_name = None
    long_size = None
    end = 2**62 if end is None else end
    zeros_start = zeros_end = -1
    padding = most_padding(end)
    seek(position)
    while len(header := read(BLOCK)) == BLOCK:
        name, digits, checksum, kind, prefixed = fields(header)
        try:
            # Adler-32's low half is one plus the sum of the bytes, at a tenth of the cost of `sum`.
            size = int(digits.rstrip(b"\0"), 8)
            if adler32(header) & 0xFFFF != sums[checksum] or size < 0:
                raise ValueError
        except ValueError:
            if not header.strip(b"\0"):
                zeros_start = zeros_start if zeros_end == position else position
                position = start = zeros_end = position + BLOCK
                if position - zeros_start > padding:
                    problem = f"has zeros in place of its members, from byte {zeros_start:,}"
                    raise DamagedFileError(path, problem, code=codes.ZEROED_TAIL, offset=zeros_start) from None
                continue
            size = _unusual_size(header, path, position)
        body = position + BLOCK
        if kind in REGULAR:
            if long_name:
                name = long_name
            else:
                name = name.partition(b"\0")[0]
                if prefixed and header[257:263] == b"ustar\0":
                    name = header[345:500].partition(b"\0")[0] + b"/" + name
            if long_size is not None:
                size = long_size
            yield name, start, body, size
            position = start = body + (size + 511 & -512)
            long_name = long_size = None
        elif kind in EXTENDED:
            if size > MAX_TAR_HEADER_BYTES:
                problem = f"has a header of {format_bytes(size)} at byte {position:,}, over the limit of 1 MiB"
                raise DamagedFileError(path, problem, offset=position)
            text = read(size)
            if kind == LONG_NAME:
                long_name = text.partition(b"\0")[0]
            elif kind != LONG_LINK and len(text) == size and MATTERS(text):
                long_name, long_size = _pax_fields(text, path, position)
            position = body + (size + 511 & -512)
        elif kind == SPARSE:
            raise _sparse(path, position)
        else:
            position = start = body + (0 if kind in BODILESS else size + 511 & -512)
            long_name = long_size = None
        if position > end or seek(position) < position:
            raise cut(path, body)
    if header.strip(b"\0") or start != position:
        raise cut(path, position)
    if strict and zeros_end != position:
        problem = f"is cut short between two members, at byte {position:,}"
        raise DamagedFileError(path, problem, code=codes.TRUNCATED, offset=position)


def most_padding(size: int) -> int:
    """Two zero blocks end an archive, and more fill its last record: of 10 KiB, unless the size points to another."""
    power = min(size & -size, 4 * MIB)
    others = [power, 126 * BLOCK * (size % (126 * BLOCK) == 0)] if size % (10 * KIB) or power >= 64 * KIB else []
    return BLOCK + max([10 * KIB, *others])


def cut(path: str, offset: int) -> DamagedFileError:
    """The error for an archive that ends inside a member."""
    return DamagedFileError(
        path, f"is cut short, inside the member at byte {offset:,}", code=codes.TRUNCATED, offset=offset
    )


def _sparse(path: str, position: int) -> DamagedFileError:
    problem = f"holds a sparse member at byte {position:,}"
    return DamagedFileError(path, problem, "Pack it again without `--sparse`.", codes.UNSUPPORTED, position)


def _unusual_size(header: bytes, path: str, position: int) -> int:
    """The size in a header that the quick path did not take."""
    field = header[124:136]
    digits = field.split(b"\0")[0].strip() or b"0"
    if is_header(header) and field[0] == 0x80:  # base 256, for members of 8 GiB and more
        return int.from_bytes(field[1:], "big")
    if is_header(header) and not digits.strip(b"01234567"):
        return int(digits, 8)
    raise DamagedFileError(path, f"has a broken tar header at byte {position:,}", offset=position)


def _pax_fields(text: bytes, path: str, position: int) -> tuple[bytes | None, int | None]:
    fields = {}
    at = 0
    while (match := PAX_RECORD.match(text, at)) and int(match[1]):
        at += int(match[1])
        fields[match[2]] = text[match.end() : at - 1]
    if any(name.startswith(b"GNU.sparse") for name in fields):
        raise _sparse(path, position)
    size = fields.get(b"size", b"")
    return fields.get(b"path"), int(size) if size.isdigit() else None
