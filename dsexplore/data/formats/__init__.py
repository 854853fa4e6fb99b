"""The formats. Adding one means a new file here and a line in `FORMATS`."""

from collections.abc import Iterator
from importlib import import_module

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.data.formats.base import FileReader, ReadOptions
from dsexplore.storage.compression import extension
from dsexplore.storage.files import File

# In the order of sniffing, sure signatures first. An extension tells the format of text, and of a file too damaged to
# show it.
FORMATS = {
    "tar.TarReader": ".tar .tgz",
    "parquet.ParquetReader": ".parquet",
    "arrow.ArrowReader": ".arrow .feather",
    "npy.NpyReader": ".npy",
    "json.JsonReader": ".json .jsonl .ndjson",
    "csv.CsvReader": ".csv .tsv .tab .psv",
    "hdf5.Hdf5Reader": ".h5 .hdf5",
    "audio.AudioReader": ".wav .flac .mp3 .ogg .opus .m4a",
}
KNOWN = "tar, Arrow, Parquet, HDF5, npy, JSON, CSV or audio"
SIDE_KINDS = ("json", "csv", "npy")  # beside shards of another format, these hold statistics and indices
_KINDS = {end: entry.split(".")[0] for entry, ends in FORMATS.items() for end in ends.split()}


def _readers() -> Iterator[type[FileReader]]:
    for entry in FORMATS:  # one at a time, so that a tar file does not pay for importing h5py
        module, name = entry.split(".")
        yield getattr(import_module(f"{__name__}.{module}"), name)


def kind_by_name(path: str) -> str | None:
    """The format that a file's name promises."""
    return _KINDS.get(extension(path))


def is_named(kind: str, file: File, head: bytes) -> bool:
    """Whether a file has the name of a text format, and no signature that is sniffed later."""
    return kind_by_name(file.path) == kind and not head.startswith((b"\x89HDF", b"RIFF"))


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
    fix = "If it should be, copy it again." + " For a table of text, pass delimiter=." * may_be_text(file)
    raise DamagedFileError(file.path, problem, fix, codes.UNKNOWN_FORMAT, 0)
