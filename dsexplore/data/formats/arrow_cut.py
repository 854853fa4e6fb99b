"""Some rows of a large Arrow batch, for the cost of their own bytes.

Mapping the file would do the same, but kills the process if the file shrinks meanwhile. So pyarrow parses the batch
over blank memory, which tells where each buffer lies, and only the parts that the rows need are read.
"""

import io
import mmap
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsexplore.data.formats.arrow_walk import Message

INLINE_BYTES = 12  # a shorter string stands in its view


class _Parts(NamedTuple):
    """What an array is made of, beside the bits that tell its nulls."""

    buffers: list[bytes | NDArray[np.integer]]
    children: list[pa.Array] | None = None


class Hollow(io.RawIOBase):
    """A file in which the body of one message reads as blank memory, which takes no room until it is filled."""

    def __init__(self, stream: BinaryIO, message: Message, read: Callable[[int, int], bytes]) -> None:
        self._stream = stream
        self._message = message
        self._read = read
        self._memory = mmap.mmap(-1, message.end - message.start, access=mmap.ACCESS_COPY)
        self._memory[: message.body - message.start] = read(message.start, message.body - message.start)
        self._blank = pa.py_buffer(self._memory)
        self.seek = stream.seek  # type: ignore[method-assign]
        self.tell = stream.tell  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes | pa.Buffer:
        at = self._stream.tell()
        if not self._message.start <= at <= self._message.end - size:
            return self._stream.read(size)
        self._stream.seek(at + size)
        return self._blank.slice(at - self._message.start, size)

    def rows(self, batch: pa.RecordBatch, start: int, stop: int) -> pa.RecordBatch:
        """Rows of the batch that was read from this file."""
        return pa.RecordBatch.from_arrays([self._cut(each, start, stop) for each in batch.columns], schema=batch.schema)

    def _place(self, buffer: pa.Buffer, start: int, stop: int) -> int:
        """Where bytes of a buffer lie in the message."""
        at = buffer.address - self._blank.address
        if not (0 <= start <= stop <= buffer.size and 0 <= at <= self._blank.size - buffer.size):
            raise ValueError("an offset points outside its buffer")
        return at + start

    def _bytes(self, buffer: pa.Buffer, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        return self._read(self._message.start + self._place(buffer, start, stop), stop - start)

    def _fill(self, buffer: pa.Buffer, start: int, stop: int) -> bytes:
        if content := self._bytes(buffer, start, stop):
            at = self._place(buffer, start, stop)
            self._memory[at : at + len(content)] = content
        return content

    def _bits(self, buffer: pa.Buffer, start: int, stop: int) -> NDArray[np.uint8]:
        stored = np.frombuffer(self._bytes(buffer, start // 8, -(-stop // 8)), "u1")
        return np.packbits(np.unpackbits(stored, bitorder="little")[start % 8 :], bitorder="little")

    def _cut(self, array: pa.Array, start: int, stop: int) -> pa.Array:
        kind = array.type
        if not 0 <= start <= stop <= len(array):
            raise ValueError("an offset points outside its list")
        if start == stop or pa.types.is_null(kind):
            return pa.nulls(stop - start, kind)
        if isinstance(kind, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(kind, self._cut(array.storage, start, stop))
        if pa.types.is_dictionary(kind):  # whose values came in a message of their own
            indices = self._cut(array.indices, start, stop)
            return pa.DictionaryArray.from_arrays(indices, array.dictionary, ordered=kind.ordered, safe=False)
        valid, *own = array.buffers()
        parts = self._parts(array, own, start, stop)
        if parts is None:
            return self._filled(array, start, stop)
        bits = pa.py_buffer(self._bits(valid, start, stop)) if valid else valid
        buffers = [bits, *map(pa.py_buffer, parts.buffers)]
        return pa.Array.from_buffers(kind, stop - start, buffers, children=parts.children)

    def _parts(self, array: pa.Array, own: list[pa.Buffer], start: int, stop: int) -> _Parts | None:
        """Of the rows, for the types whose values lie in the order of the rows."""
        kind = array.type
        if pa.types.is_struct(kind):
            return _Parts([], [self._cut(array.field(index), start, stop) for index in range(kind.num_fields)])
        if pa.types.is_fixed_size_list(kind):
            return _Parts([], [self._cut(array.values, start * kind.list_size, stop * kind.list_size)])
        is_list = isinstance(kind, pa.ListType | pa.LargeListType)
        if is_list or kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
            is_large = isinstance(kind, pa.LargeListType) or kind in (pa.large_string(), pa.large_binary())
            width = 8 if is_large else 4
            offsets = np.frombuffer(self._bytes(own[0], start * width, (stop + 1) * width), f"<i{width}")
            first = int(offsets[0])
            last = int(offsets[-1])
            if is_list:
                return _Parts([offsets - offsets[0]], [self._cut(array.values, first, last)])
            return _Parts([offsets - offsets[0], self._bytes(own[1], first, last)])
        if pa.types.is_boolean(kind):
            return _Parts([self._bits(own[0], start, stop)])
        if pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType):
            return _Parts([self._bytes(own[0], start * kind.bit_width // 8, stop * kind.bit_width // 8)])
        return None

    def _filled(self, array: pa.Array, start: int, stop: int) -> pa.Array:
        """Types whose values may lie anywhere. The views that polars writes say where; rarer types are read whole."""
        valid, *own = array.buffers()
        if array.type not in (pa.string_view(), pa.binary_view()):
            for buffer in filter(None, array.buffers()):
                self._fill(buffer, 0, buffer.size)
            return array.slice(start, stop - start)
        if valid:
            self._fill(valid, start // 8, -(-stop // 8))
        views = np.frombuffer(self._fill(own[0], 16 * start, 16 * stop), "<i4").reshape(-1, 4)
        array = array.slice(start, stop - start)
        for (size, _, index, at), is_valid in zip(views.tolist(), array.is_valid().to_pylist(), strict=True):
            if is_valid and size > INLINE_BYTES:
                self._fill(own[1 + index], at, at + size)
        return array
