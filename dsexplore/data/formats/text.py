"""What JSON and CSV share: decoded lines with their numbers, and marks from which reading can resume."""

import io
import re
from abc import abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TextIO, TypeVar

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import MAX_VALUE_BYTES
from dsexplore.base.spelling import option
from dsexplore.base.units import KIB, format_bytes
from dsexplore.data.formats.base import NO_LIMIT, BadRow, FileReader, Keys, LineRow, ReadOptions, Row, Structure
from dsexplore.storage.compression import content, is_packed
from dsexplore.storage.files import HEAD_BYTES, File

if TYPE_CHECKING:
    from dsexplore.data.formats.batch import Batch, Numbers
    from dsexplore.data.formats.text_blocks import Parse, Parser

MARK_CHARACTERS = 16 * KIB  # the least between two marks
MARK_SHARE = 10_000  # marks grow apart, so that those of a huge file fit in memory
SCHEMA_ROWS = 1000  # text has no schema, so the first rows stand for one
SCHEMA_CHARACTERS = 256 * KIB
NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # `surrogateescape` turns each byte that does not decode into one of these
RecordT = TypeVar("RecordT")  # a row as a format splits it off, before it is parsed


def or_skip() -> str:
    """How the fix for a bad line ends."""
    return f"or pass {option('bad_lines', 'skip')}"


class Mark(NamedTuple):
    """The start of a row: `skip` characters after the stream's `cookie`."""

    row: int = 0
    line: int = 0  # how many have ended before it
    characters: int = 0
    cookie: int = 0
    skip: int = 0


class Text:
    """A file's text from a mark on, by lines or in pieces."""

    def __init__(self, stream: TextIO, mark: Mark, file: File, encoding: str | None) -> None:
        self._stream = stream
        self.file = file
        self._encoding = encoding or "UTF-8"
        self.line = mark.line
        self.characters = mark.characters
        self.held = 0  # characters that `read` gave and that belong to later rows
        self.fault: DamagedFileError | None = None  # of a line since it was last cleared
        self._reads = deque[tuple[int, int]](maxlen=64)  # where each began: in characters, and as a cookie
        stream.seek(mark.cookie)
        stream.read(mark.skip)

    def __iter__(self) -> Iterator[str]:
        for text in iter(partial(self._stream.readline, MAX_VALUE_BYTES), ""):
            self.line += 1
            self.characters += len(text)
            if "\0" in text or (not text.isascii() and NOT_TEXT.search(text)):
                self.fault = self.not_text(text, self.line)
            if len(text) == MAX_VALUE_BYTES:
                problem = f"has no line break in {format_bytes(len(text))}, on line {self.line:,}"
                raise DamagedFileError(self.file.path, problem, "Write one row a line.", codes.BAD_LINE)
            yield text

    def read(self, size: int) -> str:
        self._reads.append((self.characters, self._stream.tell()))
        text = self._stream.read(size)
        self.characters += len(text)
        return text

    def mark(self, row: int) -> Mark:
        at = self.characters - self.held
        if not self.held:
            return Mark(row, self.line, at, self._stream.tell())
        start, cookie = max((start, cookie) for start, cookie in self._reads if start <= at)
        return Mark(row, self.line, at, cookie, at - start)

    def not_text(self, text: str, line: int) -> DamagedFileError:
        """The error for text with a zero or a byte that does not decode. Zeros at the file's end raise at once."""
        if text.endswith("\0" * 8):
            raise self.file.zeroed()
        byte = ord(next(NOT_TEXT.finditer(text))[0]) & 0xFF
        if byte == 0 and line > 1:  # wide encodings show theirs on the first line
            problem = f"has a zero byte on line {line:,}"
            return DamagedFileError(self.file.path, problem, f"Mend the line, {or_skip()}.", codes.BAD_LINE)
        problem = f"is not {self._encoding} text: line {line:,} has the byte 0x{byte:02x}"
        fix = f'Pass the {option("encoding")} that it was saved in. Windows programs often write "cp1252" or "utf-16".'
        return DamagedFileError(self.file.path, problem, fix, codes.WRONG_ENCODING)


def opening_text(file: File, head: bytes) -> str:
    """The first characters of a file, or nothing where they are no UTF-8 text."""
    if is_packed(file, head):
        with content(file, head) as stream:
            head = stream.read(HEAD_BYTES)
    text = head.decode("utf-8-sig", "surrogateescape")
    return "" if NOT_TEXT.search(text[:-3]) else text


class TextReader(FileReader, Generic[RecordT]):
    """A record that does not parse still counts as a row, so that the rows after it keep their numbers."""

    needs_size = False
    has_recipe = True
    typed_by_value = True
    has_arrays = True
    near_rows = NO_LIMIT
    has_quoted_lines = False  # whether a row can go on in the next line

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._head = file.head()
        self.can_seek = not is_packed(file, self._head) and file.size_bytes is not None
        self._marks: list[Mark] = []

    @abstractmethod
    def _first_mark(self) -> Mark:
        """Where the rows start."""

    @abstractmethod
    def _split(self, text: Text) -> Iterator[tuple[int, RecordT | DamagedFileError]]:
        """Each record with its first line, parsed no further than it takes to find its end."""

    @abstractmethod
    def _parse(self, record: RecordT, line: int) -> Row:
        """A record's row. Raises `DamagedFileError`."""

    @abstractmethod
    def _block_parser(self, keys: Keys) -> "Parser | None":
        """What reads a block of lines as arrays, if the file is of a form that allows it."""

    @property
    def width(self) -> int:
        """The number of its columns, where that is known without reading rows."""
        return 0

    @property
    def last_stray_line(self) -> int:
        """Of those that parse well and are known to be no rows."""
        return 0

    @contextmanager
    def _open(self, mark: Mark) -> Iterator[Text]:
        with content(self.file, self._head) as stream:
            decoded = io.TextIOWrapper(stream, self.options.codec, "surrogateescape", newline="")
            yield Text(decoded, mark, self.file, self.options.encoding)

    def _row(self, record: RecordT | DamagedFileError, line: int) -> Row:
        try:
            return BadRow(record, line) if isinstance(record, DamagedFileError) else self._parse(record, line)
        except DamagedFileError as error:
            return BadRow(error, line)

    def _mark_before(self, row: int) -> Mark:
        self._marks = self._marks or [self._first_mark()]
        return self._marks[bisect_right(self._marks, row, key=lambda mark: mark.row) - 1]

    def records(self, near: int) -> Generator[tuple[int, int, RecordT | DamagedFileError], None, None]:
        """The index, the line and the record of each row, from the last mark before the row `near`."""
        mark = self._mark_before(near)
        row = mark.row
        due = self._marks[-1].characters + MARK_CHARACTERS
        skips = self.options.bad_lines == "skip"
        with self._open(mark) as text:
            for line, record in self._split(text):
                record = text.fault or record
                text.fault = None
                if skips and isinstance(self._row(record, line), BadRow):
                    continue
                yield row, line, record
                row += 1
                if text.characters - text.held > due and row > self._marks[-1].row:
                    self._marks.append(text.mark(row))
                    due = text.characters + max(MARK_CHARACTERS, text.characters // MARK_SHARE)

    def count(self, limit: int = NO_LIMIT) -> int:
        count = self._mark_before(limit).row
        if count >= limit:
            return count
        for row, _, _ in self.records(limit):
            count = row + 1
            if count >= limit:
                break
        return count

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        if start >= stop:
            return
        for at, line, record in self.records(start):
            if at >= start:
                row = self._row(record, line)
                yield LineRow(row, line) if preview and not isinstance(row, BadRow) else row
            if at + 1 >= stop:
                return

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> "Iterator[Batch]":
        parser = self._block_parser(keys) if start < stop else None
        return self._batches(parser.parse if parser else None, keys, start, stop)

    def _batches(self, parse: "Parse | None", keys: Keys, start: int, stop: int) -> "Iterator[Batch]":
        from dsexplore.data.formats.text_batches import in_blocks

        if parse:
            with closing(in_blocks(self, parse, keys, start)) as batches:
                for batch in batches:
                    if batch is None:
                        break
                    if len(wanted := batch.cut(start, stop)):
                        yield wanted
                        start += len(wanted)
                    if start >= stop:
                        return
                else:
                    return
        yield from super().batches(keys, start, stop)

    def rows_at(self, wanted: "Numbers", keys: Keys = None) -> Iterator[Row]:
        return self.take(wanted.tolist())

    def take(self, wanted: Sequence[int]) -> Iterator[Row]:
        left = deque(wanted)
        while left:
            with closing(self.records(left[0])) as records:
                for at, line, record in records:
                    if at == left[0]:
                        row = self._row(record, line)
                        yield row if isinstance(row, BadRow) else LineRow(row, line)
                        left.popleft()
                        if not left or (self.can_seek and self._mark_before(left[0]).row > at):
                            break
                else:
                    return

    def verify(self, found: Structure, deep: bool) -> None:
        if deep and (parser := self._block_parser([])):
            count = parser.parse if self.options.bad_lines == "skip" else parser.count
            for batch in self._batches(count, [], 0, NO_LIMIT):
                found.rows += len(batch)
            return
        if deep:  # which goes on to parse every row, and names each bad one
            for at, _, _ in self.records(0):
                found.rows = at + 1
            return
        for row in self.rows():
            if isinstance(row, BadRow):
                error = row.error
                if error.code == codes.BAD_LINE and self._ends_inside(found.rows):
                    problem = f"is cut short, inside line {row.line:,}"
                    raise DamagedFileError(error.path, problem, code=codes.TRUNCATED, offset=self.file.size_bytes)
                fix = f"{error.fix} {option('deep', True)} names them all."
                raise DamagedFileError(error.path, error.problem, fix, error.code)
            found.rows += 1

    def _ends_inside(self, row: int) -> bool:
        return self.can_seek and self.file.tail(1) not in b"\r\n\0" and self.count(row + 2) == row + 1
