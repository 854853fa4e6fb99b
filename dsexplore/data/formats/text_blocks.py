"""A text file in blocks of whole lines, which pyarrow parses on all cores."""

import io
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from dsexplore.base.limits import MAX_VALUE_BYTES
from dsexplore.base.threads import map_ahead
from dsexplore.base.units import MIB

BLOCK_BYTES = MIB  # one that pyarrow would read differently costs a tenth of a second in Python
# A block costs some calls for each column, so it grows with every so many of those.
BLOCK_COLUMNS = 128
MOST_GROWTH = 16
QUOTED_LINES = 200  # so many lines back, a line break outside quotation marks is looked for
BOM = b"\xef\xbb\xbf"
NEWLINE = ord("\n")
# From a block and its number of lines to its rows, or to None if they may differ from those that Python reads.
Parse: TypeAlias = Callable[[bytes, int], "pa.RecordBatch | None"]


class Parser(Protocol):
    """Each method is a `Parse`."""

    def parse(self, content: bytes, lines: int) -> "pa.RecordBatch | None": ...

    def count(self, content: bytes, lines: int) -> "pa.RecordBatch | None": ...


class Block(NamedTuple):
    content: bytes
    lines: int
    arrays: "pa.RecordBatch | None"

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8", "surrogateescape", newline="")


def cut_into_blocks(read: Callable[[int], bytes], has_quoted_lines: bool, columns: int) -> Iterator[bytes]:
    """Each ends with a line, unless it is the last or has a line that is too long to be read."""
    rest = b""
    size = BLOCK_BYTES * min(MOST_GROWTH, 1 + columns // BLOCK_COLUMNS)
    while piece := read(max(size, len(rest))):
        end = _last_break(rest, piece, has_quoted_lines)
        if not end and len(rest) < MAX_VALUE_BYTES:
            rest += piece
            continue
        end = end or len(piece)
        yield rest + memoryview(piece)[:end]
        rest = piece[end:]
    if rest:
        yield rest


def _last_break(rest: bytes, piece: bytes, has_quoted_lines: bool) -> int:
    """Where the last whole line of `piece` ends, if possible outside quotation marks."""
    last = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
    if not has_quoted_lines or (b'"' not in piece and b'"' not in rest):
        return last
    end = last
    marks = rest.count(b'"') + np.count_nonzero(np.frombuffer(piece, np.uint8, end) == ord('"'))
    for _ in range(QUOTED_LINES):
        if marks % 2 == 0 or not end:
            break
        before = piece.rfind(b"\n", 0, end - 1) + 1
        marks -= piece.count(b'"', before, end)
        end = before
    return end if end and marks % 2 == 0 else last


def parsed(blocks: Iterator[bytes], parse: Parse) -> Generator[Block, None, None]:
    return map_ahead(lambda content: _block(content, parse), blocks, pa.cpu_count())


def _block(content: bytes, parse: Parse) -> Block:
    codes = np.frombuffer(content, np.uint8)
    lines = int(np.count_nonzero(codes == NEWLINE)) + (content[-1:] != b"\n")
    if b"\r" in content:  # which also ends a line by itself
        lines += int(np.count_nonzero((codes[:-1] == ord("\r")) & (codes[1:] != NEWLINE)))
    if b"\0" in content or content.startswith(BOM) or len(content) >= MAX_VALUE_BYTES:
        return Block(content, lines, None)
    try:
        return Block(content, lines, parse(content, lines))
    except pa.ArrowException:
        return Block(content, lines, None)


def as_one_value(content: bytes, kind: pa.DataType) -> pa.Array:
    """A block as an array of one string, without a copy."""
    ends = pa.py_buffer(np.array([0, len(content)], np.int32))
    return pa.Array.from_buffers(kind, 1, [None, ends, pa.py_buffer(content)])
