"""The formats. Adding one means a new file here and a line in `FORMATS`, and its names in base/extensions.py."""

import re
from collections.abc import Iterator
from importlib import import_module

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.extensions import FILE_KINDS
from dsexplore.base.spelling import option
from dsexplore.data.formats.base import FileReader, ReadOptions
from dsexplore.storage.compression import content_name, extension
from dsexplore.storage.files import File

# In the order of sniffing, sure signatures first.
FORMATS = (
    "tar.TarReader",
    "parquet.ParquetReader",
    "arrow.ArrowReader",
    "npy.NpyReader",
    "npz.NpzReader",
    "json.JsonReader",
    "csv.CsvReader",
    "hdf5.Hdf5Reader",
    "audio.AudioReader",
)
KNOWN = "tar, Arrow, Parquet, HDF5, npy, npz, JSON, CSV or audio"
SIDE_KINDS = ("json", "csv", "npy", "npz")  # beside shards of another format, these hold statistics and indices
LATER_SIGNATURES = re.compile(rb"\x89HDF|RIFF....WAVE", re.DOTALL)


def _readers() -> Iterator[type[FileReader]]:
    for entry in FORMATS:  # one at a time, so that a tar file does not pay for importing h5py
        module, name = entry.split(".")
        yield getattr(import_module(f"{__name__}.{module}"), name)


def kind_by_name(path: str) -> str | None:
    """The format that a file's name promises."""
    return FILE_KINDS.get(extension(path).removeprefix("."))


def is_named(kind: str, file: File, head: bytes) -> bool:
    """Whether a file has the name of a text format, and no signature that is sniffed later."""
    return kind_by_name(content_name(file, head)) == kind and not LATER_SIGNATURES.match(head)


def may_be_text(file: File) -> bool:
    """Text under the name of a shard is a server's answer, not a table."""
    return kind_by_name(file.path) is None


def detect(file: File, options: ReadOptions | None = None) -> type[FileReader]:
    """The reader for a file, told from its content."""
    head = file.head()
    for reader in _readers():
        is_stated = reader.kind == "csv" and options and options.delimiter and may_be_text(file)
        if is_stated or reader.sniff(file, head):
            if reader.needs_size and file.size_bytes is None:
                problem = f"is {reader.kind}, which cannot be read through a pipe"
                raise DamagedFileError(file.path, problem, "Open its URL, or download it.", codes.UNSUPPORTED)
            return reader
    if not head.strip(b"\0") and not file.zeros_from():
        raise file.zeroed()
    problem = f"is not {KNOWN}: it starts with {head[:16]!r}"
    fix = "If it should be, copy it again."
    if file.path.endswith((".py", ".sh")):
        fix = "dx.profile_script measures a script. To check its data, pass its files or its DataLoader."
    elif may_be_text(file):
        fix += f" For a table of text, pass {option('delimiter')}."
    raise DamagedFileError(file.path, problem, fix, codes.UNKNOWN_FORMAT, 0)
