"""Where webdataset ends in a whole archive that we read on. It streams with `tarfile`, which takes less than we do."""

import bz2
import lzma
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from dsexplore.base import codes
from dsexplore.base.units import KIB, counted
from dsexplore.report.findings import Finding
from dsexplore.storage.files import File

PACKED_BYTES = 4 * KIB  # at a time, as they may unpack to many times that


class _Unpacker(Protocol):
    """Of one stream."""

    @property
    def eof(self) -> bool: ...
    def decompress(self, data: bytes, /) -> bytes: ...


class _Codec(NamedTuple):
    program: str
    unpacker: Callable[[], _Unpacker] | None  # None where `tarfile` has none


if sys.version_info >= (3, 14):
    from compression.zstd import ZstdDecompressor
else:
    ZstdDecompressor = None

GZIP = _Codec("gzip", partial(zlib.decompressobj, wbits=31))
CODECS = {
    b"\x1f\x8b": GZIP,
    b"BZ": _Codec("bzip2", bz2.BZ2Decompressor),
    b"\xfd7": _Codec("xz", lzma.LZMADecompressor),
    b"\x28\xb5": _Codec("zstd", ZstdDecompressor),
    b"\x04\x22": _Codec("lz4", None),
}


def unread_compression(path: str, head: bytes) -> Finding | None:
    """For a compressed archive that starts with `head`."""
    codec = CODECS[head[:2]]
    if codec.unpacker:
        return None
    message = f"{path} is compressed with {codec.program}, which webdataset cannot unpack on this Python."
    return Finding.of(codes.UNREAD_COMPRESSION, message, _unpack_it(head), path=path)


def first_stream_bytes(file: File, head: bytes, unpacked_bytes: int) -> int:
    """How much of a compressed file, whose content has this size, lies in its first stream."""
    codec = CODECS[head[:2]]
    if codec.unpacker is None:
        return unpacked_bytes
    # Each stream of gzip ends with its own size, which saves the usual shard a second pass.
    if codec is GZIP and file.size_bytes and int.from_bytes(file.tail(4), "little") == unpacked_bytes % 2**32:
        return unpacked_bytes
    unpacker = codec.unpacker()
    size = 0
    with file.open() as stream:
        while not unpacker.eof and (packed := stream.read(PACKED_BYTES)):
            size += len(unpacker.decompress(packed))
    return size


def several_streams(path: str, head: bytes, reached: int, samples: int) -> Finding:
    """`reached` are the samples that start in the first stream."""
    message = (
        f"{path} is compressed in several streams. webdataset unpacks only the first, "
        f"and ends or raises after at most {reached:,} of {counted(samples, 'sample')}."
    )
    return Finding.of(codes.HIDDEN_SAMPLES, message, _unpack_it(head), path=path)


def joined(path: str, marker: int, reached: int, samples: int) -> Finding:
    """`reached` are the samples before the first block of zeros, which is at the byte `marker`."""
    message = (
        f"{path} goes on after an end marker at byte {marker:,}, as archives do that were joined with `cat`. "
        f"webdataset ends there with no error, after {reached:,} of {counted(samples, 'sample')}."
    )
    fix = "Keep the archives as shards of their own, or join them with `tar --concatenate`."
    return Finding.of(codes.HIDDEN_SAMPLES, message, fix, path=path)


def _unpack_it(head: bytes) -> str:
    return f"Unpack it with `{CODECS[head[:2]].program} -d`, and use the plain tar."
