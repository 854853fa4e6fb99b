"""The batches of a text file: pyarrow reads each block that it reads as Python does, and Python reads the others."""

import io
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

from dsexplore.base.errors import DamagedFileError, StorageError
from dsexplore.data.formats.base import BadRow, Keys, Row
from dsexplore.data.formats.batch import Batch, of_rows
from dsexplore.data.formats.text import Mark, Text, TextReader
from dsexplore.data.formats.text_blocks import BOM, Block, Parse, cut_into_blocks, parsed
from dsexplore.storage.compression import content

PLAIN_COOKIES = 2**63  # a larger one also holds the state of a decoder, and a smaller one is a place in the file


def in_blocks(reader: TextReader[Any], parse: Parse, keys: Keys, near: int) -> Generator[Batch | None, None, None]:
    """From some row up to `near`. None says that the rest has to be read row by row, which also explains any damage."""
    try:
        with _opened(reader, near) as (mark, blocks), closing(parsed(blocks, parse)) as results:
            for block in results:
                if block.arrays is not None and mark.line >= reader.last_stray_line:
                    count = len(block.arrays)
                    yield Batch(mark.row, block.arrays, keys)
                elif (rows := _rows_in(reader, block, mark)) is not None:
                    count = len(rows)
                    yield from of_rows(mark.row, rows, keys)
                else:
                    yield None
                    return
                size = len(block.content)
                mark = Mark(mark.row + count, mark.line + block.lines, mark.characters + size, mark.cookie + size)
                if _is_utf8(reader) and mark.cookie < PLAIN_COOKIES and mark.row > reader._marks[-1].row:
                    reader._marks.append(mark)
    except StorageError:
        raise
    except DamagedFileError:
        yield None


def _is_utf8(reader: TextReader[Any]) -> bool:
    return reader.options.codec == "utf-8-sig"


@contextmanager
def _opened(reader: TextReader[Any], near: int) -> Iterator[tuple[Mark, Iterator[bytes]]]:
    """The blocks in UTF-8, after the mark at which they start."""
    mark = reader._mark_before(near)
    if not _is_utf8(reader) or mark.cookie >= PLAIN_COOKIES:
        mark = reader._mark_before(0)
    with content(reader.file, reader._head) as stream:
        if _is_utf8(reader) and mark.cookie < PLAIN_COOKIES:
            stream.seek(mark.cookie)
            blocks = cut_into_blocks(stream.read, reader.has_quoted_lines, reader.width)
            first = next(blocks, b"")
            if not mark.cookie and first.startswith(BOM):
                first = first.removeprefix(BOM)
                mark = mark._replace(cookie=len(BOM))
            yield mark, filter(None, chain([first], blocks))
        else:
            text = io.TextIOWrapper(stream, reader.options.codec, "surrogateescape", newline="")
            text.seek(mark.cookie)
            yield (
                mark,
                cut_into_blocks(lambda size: text.read(size).encode(errors="surrogateescape"), True, reader.width),
            )


def _rows_in(reader: TextReader[Any], block: Block, mark: Mark) -> list[Row] | None:
    """None if its last row may go on in the next block."""
    text = Text(block.text(), Mark(line=mark.line), reader.file, reader.options.encoding)
    rows = []
    is_open = False
    for line, record in reader._split(text):
        is_open = isinstance(record, DamagedFileError) and text.line == mark.line + block.lines
        row = reader._row(text.fault or record, line)
        text.fault = None
        if reader.options.bad_lines != "skip" or not isinstance(row, BadRow):
            rows.append(row)
    return None if is_open else rows
