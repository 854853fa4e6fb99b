"""A file's content as a stream, decompressed where its first bytes call for that."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, BinaryIO, Protocol, cast

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, one_line
from dsexplore.base.extensions import FILE_KINDS
from dsexplore.base.limits import require_unpackable
from dsexplore.base.units import MIB
from dsexplore.storage.files import File

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Unpacking(Protocol):
    """What a library of compression opens."""

    def read(self, size: int, /) -> bytes: ...
    def close(self) -> None: ...


def _through_arrow(codec: str) -> Callable[[BinaryIO], Unpacking]:
    def decompress(raw: BinaryIO) -> Unpacking:
        import pyarrow as pa

        return pa.CompressedInputStream(raw, codec)

    return decompress


CODECS: dict[bytes, Callable[[BinaryIO], Unpacking]] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _through_arrow("zstd"),
    b"\x04\x22\x4d\x18": _through_arrow("lz4"),
}
SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$")


def extension(path: str) -> str:
    """In lower case, and from before any suffix of compression: ".csv" for a.CSV.gz."""
    return os.path.splitext(SUFFIX.sub("", path.lower()))[1]


def is_compressed(head: bytes) -> bool:
    """Whether bytes start as a compressed stream does."""
    return head.startswith(tuple(CODECS))


class ForwardStream:
    """Seeks by reading and dropping, and names the file when its compression is damaged."""

    def __init__(self, stream: Unpacking, file: File) -> None:
        self._stream = stream
        self._file = file
        self._position = 0

    def _require(self, position: int) -> None:
        if self._file.size_bytes is not None:
            require_unpackable(self._file.path, "content", self._file.size_bytes, position)

    def read(self, size: int, /) -> bytes:
        parts = []
        try:
            # In steps, so that a size from a damaged header allocates no more than is there.
            while size and (part := self._stream.read(min(size, 16 * MIB))):
                parts.append(part)
                size -= len(part)
                self._position += len(part)
                self._require(self._position)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise self._damage(error) from None
        return b"".join(parts)

    def _damage(self, error: Exception) -> DamagedFileError:
        file = self._file
        # pyarrow raises a bare OSError for any damage, so only its text tells a cut.
        if isinstance(error, EOFError) or "Truncated" in str(error):
            problem = "is cut short, inside compressed data"
            return DamagedFileError(file.path, problem, code=codes.TRUNCATED, offset=file.size_bytes)
        return DamagedFileError(file.path, f"has damaged compressed data ({one_line(error)})")

    def seek(self, position: int, /) -> int:
        self._require(position)
        while self._position < position and self.read(min(position - self._position, MIB)):
            pass
        return self._position


@contextmanager
def decompressed(file: File, head: bytes) -> Iterator[ForwardStream]:
    """The content of a compressed file that starts with `head`."""
    decompress = next(codec for signature, codec in CODECS.items() if head.startswith(signature))
    with file.open() as raw, closing(decompress(raw)) as stream:
        yield ForwardStream(stream, file)


def is_packed(file: File, head: bytes) -> bool:
    """Whether a text is compressed, or is named as a zip archive and is one."""
    return is_compressed(head) or (head.startswith(b"PK\3\4") and file.path.lower().endswith(".zip"))


def _members(archive: zipfile.ZipFile) -> list[str]:
    """Without folders, hidden files and what macOS adds."""
    return [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)]


def content_name(file: File, head: bytes) -> str:
    """The name that tells what a file holds: its own, or in data.zip that of the only member."""
    if extension(file.path)[1:] in FILE_KINDS or is_compressed(head) or not is_packed(file, head):
        return file.path
    with file.open() as raw:
        if not zipfile.is_zipfile(raw):
            raise file.gone_footer()
        with zipfile.ZipFile(raw) as archive:
            names = _members(archive)
    return names[0] if len(names) == 1 else file.path


class _Raw(io.RawIOBase):
    """A forward stream as `io` takes one."""

    def __init__(self, stream: ForwardStream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return self._stream.seek(offset)  # `tell` asks for 0, and a forward stream then stays where it is

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer)
        data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)


@contextmanager
def content(file: File, head: bytes) -> Iterator[BinaryIO]:
    """The bytes of a text, packed or not. A packed one can seek only forward."""
    if is_compressed(head):
        with decompressed(file, head) as stream:
            yield io.BufferedReader(_Raw(stream))
    elif is_packed(file, head):
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            names = _members(archive)
            if len(names) != 1:
                problem = f"is a zip archive of {len(names):,} files"
                raise DamagedFileError(file.path, problem, "Unpack it, and open the folder.", codes.UNSUPPORTED)
            with archive.open(names[0]) as member:
                yield io.BufferedReader(_Raw(ForwardStream(member, file)))
    else:
        with file.open() as raw:
            yield raw if file.is_local else io.BufferedReader(cast(io.RawIOBase, raw))
