"""Arrow IPC: streams, as `datasets` writes them, and files, also known as Feather."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby, islice
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, one_line
from dsexplore.base.limits import require_unpackable
from dsexplore.base.units import MIB
from dsexplore.data.formats import arrow_walk
from dsexplore.data.formats.arrow_cut import Hollow
from dsexplore.data.formats.arrow_values import columns_of_schema, invalid_value, rows_of_batch, types_by_column
from dsexplore.data.formats.arrow_walk import BATCH, CONTINUATION, MAGIC, Message
from dsexplore.data.formats.base import (
    CHUNK_ROWS,
    NO_LIMIT,
    Column,
    FileReader,
    Keys,
    ReadOptions,
    Row,
    Structure,
    batch_rows,
    chunk_rows,
)
from dsexplore.data.formats.batch import Batch, of_arrays
from dsexplore.storage.files import File

WHOLE_BYTES = MIB  # of a larger batch, only the rows that are wanted are read


class _Spliced(io.RawIOBase):
    """Chosen messages as a stream of their own, which lets pyarrow start at any batch."""

    def __init__(self, source: BinaryIO | Hollow, messages: list[Message]) -> None:
        self._source = source
        self._left = [range(message.start, message.end) for message in reversed(messages)]

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes | pa.Buffer:
        if not self._left:
            return b""
        span = self._left.pop()
        if size < len(span):
            self._left.append(span[size:])
        self._source.seek(span.start)
        return self._source.read(min(size, len(span)))


class _Cutter(NamedTuple):
    cut: Callable[[int, int], pa.RecordBatch]  # gives the rows of a batch from a start to a stop
    size_bytes: int  # of all its rows


class ArrowReader(FileReader):
    kind = "arrow"
    has_recipe = True
    strict_schema = True
    has_arrays = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._size = file.size_bytes or 0
        head = file.head()
        self._is_file = head.startswith(MAGIC)
        self._marker = CONTINUATION + bytes(4) if head.startswith(CONTINUATION) else bytes(4)
        with file.open(scattered=True) as stream:
            self._footer = arrow_walk.footer_batches(stream, file.path, self._size) if self._is_file else None
        # A file that has lost its footer is read as the stream that it holds.
        after_padding = len(head) - len(head[8:].lstrip(b"\0"))
        self._first = after_padding & ~7 if self._is_file else 0
        # Every thread writes the same into the same places of these, so they need no lock.
        self._preamble: dict[int, Message] = {}  # the schema and the dictionaries, by where they start
        self._batches: list[Message] = []
        self._ends = [0]  # the number of rows before each batch, and after the last

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        is_file = head.startswith(MAGIC) and not head[len(MAGIC) : 8].strip(b"\0")  # and no column named ARROW1
        if is_file or (head.startswith(CONTINUATION) and head[4:8] != CONTINUATION):
            return True
        try:
            with file.open(scattered=True) as stream:
                size = min(file.size_bytes or 0, 16 * MIB)
                message = arrow_walk.read_message(stream, file.path, size, 0) if head[0] % 4 == 0 else None
        except DamagedFileError:
            return False
        return message is not None and message.kind == arrow_walk.SCHEMA

    def _messages(self, stream: BinaryIO, known: int = 0) -> Iterator[Message]:
        """Those after the first `known` batches."""
        if self._footer is None:
            return self._streamed(stream, self._batches[known - 1].end if known else self._first)
        return self._listed(stream, self._footer[known:])

    def _listed(self, stream: BinaryIO, starts: list[int]) -> Iterator[Message]:
        for start in starts:
            message = arrow_walk.read_message(stream, self.file.path, self._size, start)
            if message is None or message.kind != BATCH:
                problem = f"has no batch at byte {start:,}, where its footer puts one"
                raise DamagedFileError(self.file.path, problem, offset=start)
            yield message

    def _streamed(self, stream: BinaryIO, position: int) -> Iterator[Message]:
        try:
            for message in arrow_walk.walk(stream, self.file.path, self._size, position):
                position = message.end
                yield message
        except DamagedFileError as error:
            if error.code == codes.CORRUPT and self.file.ends_in_zeros(8):
                raise self.file.zeroed() from None
            raise
        if self._is_file:
            raise self.file.gone_footer()
        self._refuse_zeros(stream, position)

    def _refuse_zeros(self, stream: BinaryIO, position: int) -> None:
        """They read as the old end marker, so pyarrow would stop at them and say nothing."""
        stream.seek(position)
        end = stream.read(16)
        if end in (b"", self._marker) or end.strip(b"\0"):
            return
        if self.file.zeros_from() <= position:
            raise self.file.zeroed()
        problem = f"has zeros in place of its header at byte {position:,}"
        raise DamagedFileError(self.file.path, problem, offset=position)

    def count(self, limit: int = NO_LIMIT) -> int:
        if self._ends[-1] < limit:
            known = len(self._ends) - 1
            with self.file.open(scattered=True) as stream:
                for message in self._messages(stream, known):
                    if message.kind != BATCH:
                        self._preamble[message.start] = message
                        continue
                    self._batches[known : known + 1] = [message]
                    self._ends[known + 1 : known + 2] = [self._ends[known] + message.rows]
                    known += 1
                    if self._ends[-1] >= limit:
                        break
        return self._ends[-1]

    @property
    def near_rows(self) -> int:
        """A compressed batch is read whole each time."""
        self.count()
        return max([CHUNK_ROWS, *(batch.rows for batch in self._batches if batch.compressed)])

    def schema(self, native: bool = True) -> pa.Schema:
        options = pa.ipc.IpcReadOptions(use_threads=False, ensure_native_endian=native)
        with self.file.open(scattered=True) as stream:
            if self._footer is not None:
                return pa.ipc.open_file(stream, options=options).schema
            first = list(self._preamble.values())[:1] or list(islice(self._messages(stream), 1))
            return pa.ipc.open_stream(_Spliced(stream, first), options=options).schema

    @cached_property
    def _is_native(self) -> bool:
        """Whether its byte order is this machine's. pyarrow would copy any other, and so needs it whole."""
        return self.schema().equals(self.schema(native=False))

    def columns(self) -> list[Column]:
        return columns_of_schema(self.schema())

    def _batch(self, source: BinaryIO | Hollow, index: int) -> pa.RecordBatch:
        # Threads could outlive the file object that they read from.
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if self._footer is not None:
            return pa.ipc.open_file(source, options=options).get_batch(index)
        batch = self._batches[index]
        messages = [message for message in list(self._preamble.values()) if message.start < batch.start]
        return pa.ipc.open_stream(_Spliced(source, [*messages, batch]), options=options).read_next_batch()

    def _whole(self, index: int) -> pa.RecordBatch:
        with self.file.open() as stream:
            message = self._batches[index]
            if message.compressed:
                packed = message.end - message.body
                unpacked = arrow_walk.unpacked_bytes(stream, message)
                require_unpackable(self.file.path, f"a batch at byte {message.start:,}", packed, unpacked)
            batch = self._batch(stream, index)
        batch.validate()  # the lengths of its columns
        return batch

    def _part(self, index: int, start: int, stop: int) -> pa.RecordBatch:
        def read(at: int, size: int) -> bytes:
            stream.seek(at)
            if len(content := stream.read(size)) < size:
                raise self.file.shrunk()
            return content

        with self.file.open(scattered=not self.file.is_local) as stream:
            hollow = Hollow(stream, self._batches[index], read)
            return hollow.rows(self._batch(hollow, index), start, stop)

    def _cutter(self, index: int) -> _Cutter:
        message = self._batches[index]
        if message.end - message.start > WHOLE_BYTES and not message.compressed and self._is_native:
            return _Cutter(partial(self._part, index), message.end - message.start)
        batch = self._whole(index)
        return _Cutter(lambda start, stop: batch.slice(start, stop - start), batch.get_total_buffer_size())

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        for _, arrays in self._pieces(start, stop, chunk_rows):
            yield from rows_of_batch(arrays, preview)

    def batches(self, keys: Keys = None, start: int = 0, stop: int = NO_LIMIT) -> Iterator[Batch]:
        return (of_arrays(at, arrays, keys) for at, arrays in self._pieces(start, stop, batch_rows))

    def _pieces(
        self, start: int, stop: int, rows_at_once: Callable[[int, int], int]
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each after the number of its first row."""
        while start < stop and self.count(start + 1) > start:
            index = bisect_right(self._ends, start) - 1
            first = self._ends[index]
            end = min(stop, self._ends[index + 1])
            cut, size = self._cutter(index)
            step = rows_at_once(size, self._batches[index].rows)
            for at in range(start, end, step):
                yield at, cut(at - first, min(at + step, end) - first)
            start = end

    def take(self, wanted: Sequence[int]) -> Iterator[Row]:
        self.count(max(wanted, default=-1) + 1)
        for index, rows in groupby(wanted, lambda row: bisect_right(self._ends, row) - 1):
            cut = self._cutter(index).cut
            for row in rows:
                yield from rows_of_batch(cut(row - self._ends[index], row - self._ends[index] + 1), True)

    def ends_well(self) -> bool:
        return self._footer is not None if self._is_file else self.file.tail(8) == CONTINUATION + bytes(4)

    def verify(self, found: Structure, deep: bool) -> None:
        try:
            found.rows = self.count()
        except DamagedFileError as error:
            # Zeros that reach into a batch, beyond its padding, have replaced its values.
            edge = (error.offset or 0) + 8 if error.code == codes.ZEROED_TAIL else NO_LIMIT
            found.rows = sum(batch.rows for batch in self._batches if batch.end < edge)
            raise
        found.schema = types_by_column(self.schema())
        end = max((message.end for message in [*self._preamble.values(), *self._batches[-1:]]), default=0)
        found.unfinished = not self._is_file and end == self._size
        if deep:
            for index in range(len(self._batches)):
                found.rows = self._ends[index]
                self._require_valid(index)
        found.rows = self._ends[-1]

    def _require_valid(self, index: int) -> None:
        try:
            reason = next(filter(None, map(invalid_value, self._whole(index).columns)), None)
        except (pa.ArrowException, OSError) as error:
            reason = one_line(error)
        if reason:
            start = self._batches[index].start
            raise DamagedFileError(self.file.path, f"has a broken batch at byte {start:,} ({reason})", offset=start)
