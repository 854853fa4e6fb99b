import bz2 as _bz2
import gzip as _gzip
import io as _io
import lzma as _lzma
import re as _re
import zipfile as _zipfile
from typing import Any as _Any


def _intact_open(path: str) -> _Any:
    """A file's bytes, unpacked where its first bytes call for that."""
    with open(path, "rb") as file:
        head = file.read(512)
    if head[257:262] == b"ustar":  # a tar starts with a name, which can be anything
        return open(path, "rb")
    for signature, opener in ((b"\x1f\x8b\x08", _gzip.open), (b"BZh[1-9]", _bz2.open), (b"\xfd7zXZ\0", _lzma.open)):
        if _re.match(signature, head):
            return opener(path)
    for signature, codec in ((b"\x28\xb5\x2f\xfd", "zstd"), (b"\x04\x22\x4d\x18", "lz4")):
        if head.startswith(signature):
            import pyarrow

            return _io.BufferedReader(pyarrow.input_stream(path, codec))
    if head.startswith(b"PK\3\4") and path.lower().endswith(".zip"):
        with _zipfile.ZipFile(path) as archive:
            names = (name for name in archive.namelist() if not _re.search(r"(^|/)(\.|__MACOSX|$)", name))
            return archive.open(next(names))
    return open(path, "rb")
