"""WebDataset shards: tar archives whose adjacent members with one key form a sample."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import islice

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.limits import MAX_VALUE_BYTES
from dsexplore.base.units import MIB
from dsexplore.data.formats import tar_reach
from dsexplore.data.formats.base import NO_LIMIT, Column, FileReader, Keys, ReadOptions, Row, Structure
from dsexplore.data.formats.tar_samples import Samples
from dsexplore.data.formats.tar_walk import (
    BLOCK,
    FIELDS,
    Member,
    Stream,
    Zeros,
    cut,
    doubting_fields,
    is_header,
    most_padding,
    walk,
)
from dsexplore.media.values import Unread
from dsexplore.report.findings import Finding
from dsexplore.storage.compression import decompressed, is_compressed
from dsexplore.storage.files import File

# A tar has no schema, so its columns are those of its first members.
COLUMN_MEMBERS = 2000
COLUMN_BYTES = 4 * MIB  # where reaching a header means decompressing or fetching all before it
REQUEST_ROWS = 64  # a service sends so many samples in about the time that a new request takes
# How many zeros at its end no member of these encodings has. Cameras pad a picture with a few.
IMPOSSIBLE_ZEROS = {
    "cls": 4,
    "id": 4,
    "txt": 4,
    "text": 4,
    "json": 4,
    "png": 4,
    "jpg": 4096,
    "jpeg": 4096,
    "flac": 4096,
}
SAMPLE_NAME = re.compile(rb"((?:.*/|)[^.]+)\.([^/]*)", re.DOTALL)
METADATA = re.compile(rb"__[^/]*__($|/)")  # webdataset's own
LITTER = re.compile(rb"(.*/|)\.(_[^/]*|DS_Store)$", re.DOTALL)  # what macOS adds to an archive
NOT_A_SAMPLE = re.compile(METADATA.pattern + b"|" + LITTER.pattern, re.DOTALL)
SLASH = ord("/")
UNDERSCORE = ord("_")


def split_name(name: bytes) -> tuple[bytes, bytes] | None:
    """A member's key and extension as webdataset tells them: the name is split at its last part's first dot."""
    dot = name.find(b".", name.rfind(b"/") + 1)
    if dot > 0 and name[dot - 1] != SLASH and name[0] != UNDERSCORE:  # the usual name
        return name[:dot], name[dot + 1 :].lower()
    match = None if NOT_A_SAMPLE.match(name) else SAMPLE_NAME.fullmatch(name)
    return (match[1], match[2].lower()) if match else None


def _text(name: bytes) -> str:
    return name.decode("utf-8", "backslashreplace")


class TarReader(FileReader):
    kind = "tar"
    needs_size = False
    has_recipe = True
    key_column = "__key__"

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._head = file.head()
        self._compressed = not is_header(self._head) and is_compressed(self._head)
        self._end = None if self._compressed else file.size_bytes  # of the archive, where that is known
        self.can_seek = self._end is not None
        self._starts = array("q")  # of each sample that has been indexed so far

    @staticmethod
    def sniff(file: File, head: bytes) -> bool:
        if is_header(head):
            return True
        if is_compressed(head):
            with decompressed(file, head) as stream:
                return is_header(stream.read(BLOCK))
        # An archive of nothing, as a writer leaves that was closed before its first sample.
        return file.size_bytes in (2 * BLOCK, 20 * BLOCK) and not head.strip(b"\0")

    def _open(self) -> AbstractContextManager[Stream]:
        return decompressed(self.file, self._head) if self._compressed else self.file.open()

    def _walk(self, stream: Stream, position: int) -> Iterator[Member]:
        return walk(stream, self.file.path, position, self._end or NO_LIMIT)

    def columns(self) -> list[Column]:
        extensions: dict[str, None] = {}
        # Damage is reported when the rows reach it.
        with self._open() as stream, suppress(DamagedFileError):
            for name, _, body, size in islice(self._walk(stream, 0), COLUMN_MEMBERS):
                if parts := split_name(name):
                    extensions[_text(parts[1])] = None
                if (self._compressed or not self.file.is_local) and body + size > COLUMN_BYTES and len(extensions) > 1:
                    break
        return self._columns(extensions)

    def columns_of(self, rows: list[Row]) -> list[Column]:
        return self._columns({key: None for row in rows for key in row})

    @staticmethod
    def _columns(extensions: Iterable[str]) -> list[Column]:
        return [Column(name, name, hint=name) for name in extensions]

    def count(self, limit: int = NO_LIMIT) -> int:
        starts = self._starts
        if len(starts) >= limit:
            return len(starts)
        # The last known sample is walked again, as only its members tell where the next one starts.
        first = max(0, len(starts) - 1)
        found = array("q")
        try:
            self._index(starts[first] if first else 0, limit - first, found)
        finally:
            # In one step, and the same from whichever thread: so it needs no lock, which could not go to a child.
            starts[first : first + len(found)] = found
        return first + len(found)

    def _index(self, position: int, wanted: int, found: "array[int]") -> None:
        """Add where each sample starts, from `position` on. What is found before any damage stays."""
        key = None
        extensions = []
        with self._open() as stream:
            for name, start, _, _ in self._walk(stream, position):
                stem, dot, extension = name.partition(b".")
                # `split_name` costs more than all the rest, so the usual name goes without it.
                if not dot or not stem or stem[0] == UNDERSCORE or stem[-1] == SLASH or SLASH in extension:
                    if not (parts := split_name(name)):
                        continue
                    stem, extension = parts
                extension = extension.lower()
                if stem == key and extension not in extensions:
                    extensions.append(extension)
                    continue
                key = stem
                extensions = [extension]
                found.append(start)
                if len(found) >= wanted:
                    break

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        return self._samples(None, start, stop, preview)

    def _rows_with(self, keys: Keys, start: int, stop: int) -> Iterator[Row]:
        return self._samples(keys, start, stop, False)

    @property
    def near_rows(self) -> int:
        return super().near_rows if self.file.is_local else max(super().near_rows, REQUEST_ROWS)

    def _samples(self, keys: Keys, start: int, stop: int, preview: bool) -> Iterator[Row]:
        """A member that is not wanted is None."""
        if start >= stop or (start and self.count(start + 1) <= start):
            return
        left = stop - start
        key = None
        row = Row()
        with self._open() as stream:
            for name, _, body, size in self._walk(stream, self._starts[start] if start else 0):
                if not (parts := split_name(name)):
                    continue
                extension = _text(parts[1])
                if parts[0] != key or extension in row:
                    if row:
                        yield row
                        left -= 1
                        if not left:
                            return
                    key = parts[0]
                    row = {"__key__": _text(key)}
                is_wanted = keys is None or extension in keys
                row[extension] = self._content(stream, body, size, preview) if is_wanted else None
        if row:
            yield row

    def _content(self, stream: Stream, body: int, size: int, preview: bool) -> bytes | Unread:
        """Of the member whose body the stream stands at."""
        if self._end is not None and body + size > self._end:
            raise cut(self.file.path, body)
        if preview and size > MAX_VALUE_BYTES:
            return Unread.too_large(size)
        content = stream.read(size)
        if len(content) < size:
            raise cut(self.file.path, body)
        return content

    def ends_well(self) -> bool:
        size = self._end
        if size is None:  # only reading it all would tell
            return True
        tail = self.file.tail(most_padding(size) + BLOCK)
        zeros = len(tail) - len(tail.rstrip(b"\0"))
        return size % BLOCK == 0 and 2 * BLOCK <= zeros < len(tail)

    def verify(self, found: Structure, deep: bool) -> None:
        samples = Samples()
        end = self._end or NO_LIMIT
        zeros = Zeros(self.file.path, end)
        fields = doubting_fields if deep else FIELDS.unpack
        last = None
        try:
            with self._open() as stream:
                for last in walk(stream, self.file.path, 0, end, True, fields, zeros):
                    name, _, _, size = last
                    if parts := split_name(name):
                        samples.add(_text(parts[0]), _text(parts[1]))
                    elif SAMPLE_NAME.fullmatch(name) and not METADATA.match(name):
                        samples.add_litter(_text(name))
                    if deep:
                        _read_through(stream, size)
            if last and self._is_zeroed(last):
                raise self.file.zeroed()
        except DamagedFileError as error:
            damage, edge = self._located(error)
            reaches_last = last is not None and edge < _body_end(last)
            is_partial = reaches_last or len(samples.extensions) < samples.usual
            found.rows = max(0, samples.count - 1) if is_partial else samples.count
            raise damage from None
        found.rows = samples.count
        found.schema = dict.fromkeys(samples.members, "bytes")
        found.remarks += samples.findings(self.file.path)
        if last:
            found.remarks += self._beyond_webdataset(zeros, _body_end(last), samples.count)

    def _beyond_webdataset(self, zeros: Zeros, members_end: int, samples: int) -> Iterator[Finding]:
        """Why webdataset would not get to the end of the last member, in an archive that is whole."""
        path = self.file.path
        if zeros.first < members_end and (reached := self._samples_before(zeros.first)) < samples:
            yield tar_reach.joined(path, zeros.first, reached, samples)
        if not self._compressed:
            return
        if unread := tar_reach.unread_compression(path, self._head):
            yield unread
        seam = tar_reach.first_stream_bytes(self.file, self._head, zeros.end)
        if seam < min(zeros.first, members_end):
            yield tar_reach.several_streams(path, self._head, self._samples_before(seam), samples)

    def _samples_before(self, position: int) -> int:
        self.count()
        return bisect_left(self._starts, position)

    def _located(self, error: DamagedFileError) -> tuple[DamagedFileError, int]:
        """The damage behind an error, which may be zeros at the file's end, and where it starts among the members."""
        edge = error.offset or 0
        if self._compressed:
            if edge == self.file.size_bytes:  # an offset in the file says nothing of the members
                edge = 0
            return self.file.zeroed() if self.file.ends_in_zeros(64) else error, edge
        if error.code != codes.TRUNCATED and self.file.zeros_from() < edge + BLOCK:
            zeroed = self.file.zeroed()
            return zeroed, zeroed.offset or 0
        return error, edge

    def _is_zeroed(self, last: Member) -> bool:
        """Zeros over the last member leave a valid archive."""
        name, _, body, size = last
        zeros = IMPOSSIBLE_ZEROS.get(_text(name).rpartition(".")[2].lower())
        if not zeros or not size or self._compressed:
            return False
        return self.file.zeros_from() <= body + max(0, size - zeros)


def _body_end(member: Member) -> int:
    _, _, body, size = member
    return body + size


def _read_through(stream: Stream, size: int) -> None:
    for at in range(0, size, 4 * MIB):
        stream.read(min(4 * MIB, size - at))
