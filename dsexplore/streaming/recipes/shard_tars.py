import contextlib as _contextlib
import io as _io
import os as _os
import re as _re
import subprocess as _subprocess
import types as _types
from collections.abc import Iterable as _Iterable
from collections.abc import Iterator as _Iterator
from concurrent.futures import ThreadPoolExecutor as _ThreadPoolExecutor
from typing import Any as _Any

import webdataset as _wds

from dsexplore.storage.recipes.locating import _locate

# The tar header of a file with a short name, of a folder or of PAX records: its size, checksum and type.
_SHARD_HEADER = _re.compile(
    rb"(?!__).{124}(?P<size>[0-7]{11})\0.{12}(?P<sum>[0-7]{6})\0 (?P<type>[05x]).{188}\0.{166}", _re.DOTALL
)
_SHARD_STRAY = _re.compile(r"(^|/)\.(_[^/]*|DS_Store)$")  # what macOS adds to an archive


def _shard_fetch(url: str, options: dict[str, _Any]) -> bytes:
    filesystem, path = _locate(url, options)
    return filesystem.cat_file(path)


@_contextlib.contextmanager
def _shard_open(url: str, options: dict[str, _Any]) -> _Iterator[_Any]:
    if not url.startswith("pipe:"):
        filesystem, path = _locate(url, options)
        with filesystem.open(path, block_size=8 * 2**20) as stream:
            yield stream
        return
    process = _subprocess.Popen(url[5:], shell=True, stdout=_subprocess.PIPE)
    with process:
        yield process.stdout
        process.communicate()
    if process.returncode:
        raise OSError(f"The command for {_shard_name(url)} failed with status {process.returncode}.")


def _shard_name(url: str) -> str:
    """For messages. Of a URL or a command it is only the file's name, as the rest may hold a secret."""
    if "://" not in url and not url.startswith("pipe:"):
        return url
    names = _re.findall(r"[\w.-]+\.(?:tar|tgz)\b", url.partition("?")[0])
    return names[-1] if names else "a shard"


def _shard_members(stream: _Any, name: str) -> _Iterator[dict[str, _Any]]:
    """Cuts out plain members, several times as fast as tarfile. From any other kind on, webdataset reads the rest."""
    taken = stream.read(512)
    while (header := _SHARD_HEADER.match(taken)) or taken == bytes(512):
        if header:
            size = 0 if header["type"] == b"5" else int(header["size"], 8)
            if int(header["sum"], 8) != sum(taken) - sum(taken[148:156]) + 256:
                break
            body = stream.read(size)
            padding = stream.read(-size % 512)
            is_cut = len(body) + len(padding) < size + -size % 512
            if is_cut or (header["type"] == b"x" and _re.search(rb" (path=|size=|GNU\.)", body)):
                taken += body + padding
                break
            if header["type"] == b"0":
                yield {"fname": _os.fsdecode(taken[:100].partition(b"\0")[0]), "data": body, "__url__": name}
        if not (taken := stream.read(512)):
            return
    again = _io.BytesIO(taken)
    rest = _types.SimpleNamespace(read=lambda size: again.read(size) or stream.read(size))
    yield from _wds.tariterators.tar_file_expander([{"url": name, "stream": rest}])


def _shard_read(urls: list[str], job: _Any) -> _Iterator[_Iterable[dict[str, _Any]]]:
    """The samples of each shard in turn."""
    with _ThreadPoolExecutor(1) as pool:
        downloads = (pool.submit(_shard_fetch, url, job.options) for url in urls if job.transport == "download")
        coming = next(downloads, None)
        for url in urls:
            with _io.BytesIO(coming.result()) if coming else _shard_open(url, job.options) as stream:
                coming = next(downloads, None)
                members = _shard_members(stream, _shard_name(url))
                wanted = (each for each in members if each and not _SHARD_STRAY.search(each["fname"]))
                yield _wds.tariterators.group_by_keys(wanted)
