"""Ranges from a web server, which may answer each with the whole file."""

import mmap
import tempfile
import weakref
from typing import TYPE_CHECKING

from fsspec import AbstractFileSystem

from dsexplore.storage.files import File

if TYPE_CHECKING:
    from dsexplore.storage.remote import RemoteFile

KEPT_COPIES = 16  # twice the files that a check reads at once

_copies: dict[str, mmap.mmap] = {}  # by a file's identity


def fetch(file: "RemoteFile", filesystem: AbstractFileSystem, start: int, size: int) -> bytes:
    """An answer with more than the range is kept in a temporary file with no name, and serves the next ranges."""
    copy = _copies.get(file.identity)
    if copy is not None:
        return copy[start : start + size]
    headers = {**filesystem.kwargs["headers"], "Range": f"bytes={start}-{start + size - 1}"}
    with tempfile.SpooledTemporaryFile(max_size=size) as answer:
        filesystem.get_file(file.url, answer, headers=headers)
        length = answer.tell()
        if length <= size:
            answer.seek(0)
            return answer.read()
        if length != file.size_bytes:
            raise file.changed(length)
        answer.flush()
        copy = mmap.mmap(answer.fileno(), 0, access=mmap.ACCESS_READ)  # which threads and forks can share
    _keep(file, copy)
    return copy[start : start + size]


def came_whole(file: File) -> bool:
    """Whether a range of it has just been answered with all of it."""
    return getattr(file, "identity", None) in _copies


def _keep(file: "RemoteFile", copy: mmap.mmap) -> None:
    _copies[file.identity] = copy
    for identity in list(_copies)[:-KEPT_COPIES]:
        _copies.pop(identity, None)
    weakref.finalize(file, _copies.pop, file.identity, None)
