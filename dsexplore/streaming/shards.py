"""What a tuner finds out about shards before any trial: how large they are, and by which ways they can be read."""

import re
import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from dsexplore.base.errors import OptionError, SourceError
from dsexplore.base.units import MIB
from dsexplore.data import opening
from dsexplore.data.data import Data
from dsexplore.storage import web
from dsexplore.storage.files import File
from dsexplore.storage.remote import Storage
from dsexplore.streaming.urls import StorageOptions, direct_url

Transport = Literal["pipe", "stream", "download"]
Source: TypeAlias = Any  # whatever `dx.open` takes

DOWNLOAD_BYTES = 256 * MIB  # a worker that downloads ahead holds two shards
SIZED_SAMPLES = 2000  # read at the start, for the size of a sample
SIZED_BYTES = 8 * MIB
MEMBER_BYTES = 768  # a tar member's header, and its padding on average


@dataclass(frozen=True)
class Shards:
    """`urls` spells them for each transport, and first for the one that the user typed. The sizes are means."""

    urls: dict[Transport, list[str]]
    options: StorageOptions
    opening_seconds: float
    sample_bytes: float
    shard_bytes: float
    size_is_known: bool  # or else a shard has at least `shard_bytes`

    @property
    def typed_transport(self) -> Transport:
        return next(iter(self.urls))

    @property
    def typed_urls(self) -> list[str]:
        return self.urls[self.typed_transport]

    @property
    def count(self) -> int:
        return len(self.typed_urls)


class _Sizes(NamedTuple):
    sample_bytes: float
    shard_bytes: float
    is_known: bool


class _Direct(NamedTuple):
    """The shards as fsspec reads them. There are no `urls` where only a command can."""

    urls: list[str]
    options: StorageOptions
    shard_bytes: int | None = None  # which the object tells, and its pipe does not


def survey(source: Source, options: StorageOptions | None) -> Shards:
    """Open the source, and read the start of its first shard."""
    data = opening.open(source, storage_options=options)
    if data.kind != "tar":
        raise OptionError(f"{data.name} is {data.kind}, not WebDataset tar. Build a DataLoader for it, and tune that.")
    files = data._layout.files(data.split)
    opening_seconds = _opening_seconds(files)
    sizes = _sizes(data, files)
    typed = [getattr(file, "url", None) or file.absolute().path for file in files]
    urls: dict[Transport, list[str]]
    if typed[0].startswith("pipe:"):
        urls = {"pipe": typed}
        direct = _behind_commands(typed)
    else:
        urls = {"stream": typed}
        direct = _Direct(typed, files[0].storage.options if hasattr(files[0], "storage") else {})
    if direct.shard_bytes:
        sizes = _Sizes(sizes.sample_bytes, direct.shard_bytes, is_known=True)
    if web.came_whole(files[0]):  # a stream needs ranges
        urls = {"download": typed}
    elif direct.urls:
        if not files[0].is_local and sizes.is_known and sizes.shard_bytes <= DOWNLOAD_BYTES:
            urls["download"] = direct.urls
        urls["stream"] = direct.urls
    return Shards(urls, direct.options, opening_seconds, sizes.sample_bytes, sizes.shard_bytes, sizes.is_known)


def _opening_seconds(files: list[File]) -> float:
    for file in files:
        if file.size_bytes == 0:
            file.head()  # says that it is absent or empty
    fresh = files[0].again()
    began = time.perf_counter()
    fresh.head()
    return time.perf_counter() - began


def _sizes(data: Data, files: list[File]) -> _Sizes:
    samples = 0
    read_bytes = 0
    for row in data.shards[0].rows(0, SIZED_SAMPLES):
        samples += 1
        read_bytes += sum(len(value) + MEMBER_BYTES for name, value in row.items() if name != "__key__")
        if read_bytes > SIZED_BYTES:
            break
    if not samples:
        raise OptionError(f"{files[0].path} has no samples. Check it with dx.check.")
    was_read_whole = data.shards[0].known_rows is not None
    known = [file.size_bytes for file in files if file.size_bytes]
    if not known:
        return _Sizes(read_bytes / samples, read_bytes, was_read_whole)
    sample_bytes = (known[0] if was_read_whole else read_bytes) / samples
    return _Sizes(sample_bytes, sum(known) / len(known), is_known=True)


def _behind_commands(commands: list[str]) -> _Direct:
    """The objects that `pipe:` commands fetch from S3, if the first of them can be reached directly."""
    first = direct_url(commands[0])
    if first is None:
        return _Direct([], {})
    urls = [match[0] for command in commands if (match := re.search(r"s3://\S+", command))]
    if len(urls) < len(commands):
        return _Direct([], first.options)
    try:
        return _Direct(urls, first.options, Storage(urls[0], first.options).file(urls[0]).size_bytes)
    except SourceError:
        return _Direct([], first.options)
