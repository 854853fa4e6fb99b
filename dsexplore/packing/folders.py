"""The folder that takes the shards, on a disk or behind a URL. A file in it appears whole or not at all."""

import os
import posixpath
import re
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import BinaryIO

from fsspec import AbstractFileSystem

from dsexplore.base.errors import DsexploreError, OptionError
from dsexplore.base.secrets import redact
from dsexplore.base.units import MIB
from dsexplore.measure.scratch import scratch_folder, swept_after_a_kill
from dsexplore.storage.files import File, StorageOptions
from dsexplore.storage.remote import Storage
from dsexplore.storage.urls import is_url

DRAFT = re.compile(r"(?P<folder>.*/|)\.(?P<name>[^/]+)\.[0-9a-f]{32}\.tmp")
UPLOAD_BYTES = 16 * MIB  # s3fs holds ten parts at a time, and S3 takes 10,000 of them
GO_ON = "The same call then goes on where it stopped."


def _draft_of(path: str) -> str:
    """Hidden, so that no loader takes it for a shard."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name}.{uuid.uuid4().hex}.tmp")


@contextmanager
def writing_scratch() -> Iterator[None]:
    """Words a failure of the temporary folder."""
    try:
        yield
    except OSError as error:
        raise DsexploreError(
            f"The temporary folder {tempfile.tempdir} cannot take the rows: {error.strerror}. "
            f"Free some space there, or set TMPDIR to a larger disk. {GO_ON}"
        ) from None


class Folder(ABC):
    """Names are relative to it. It holds nothing open, so it can go to a worker."""

    has_options = False  # whether fsspec needs any to reach it

    def __init__(self, path: str) -> None:
        self.path = path

    def join(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def shown(self, name: str) -> str:
        return redact(self.join(name))

    def taken(self, name: str) -> OptionError:
        return OptionError(f"{self.shown(name)} exists, and is not overwritten. Name another place, or delete it.")

    @abstractmethod
    def sizes(self, below: str) -> dict[str, int]:
        """Of all that lies directly in one of its folders, which need not exist."""

    @abstractmethod
    def file(self, name: str) -> File: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def create(self, name: str, replace: bool = False) -> AbstractContextManager[BinaryIO]:
        """A stream whose bytes get the name once the block has ended well."""


def folder_at(path: str, options: StorageOptions | None) -> Folder:
    return _RemoteFolder(path, options) if is_url(path) else _LocalFolder(path)


class _LocalFolder(Folder):
    def sizes(self, below: str) -> dict[str, int]:
        try:
            names = [posixpath.join(below, name) for name in os.listdir(self.join(below))]
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise OptionError(f"{self.path} cannot take shards: {error.strerror}. Name another folder.") from None
        return {name: self.file(name).size_bytes or 0 for name in names}

    def file(self, name: str) -> File:
        return File.at(self.join(name))

    def remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self.join(name))

    @contextmanager
    def create(self, name: str, replace: bool = False) -> Iterator[BinaryIO]:
        path = self.join(name)
        draft = _draft_of(name)
        try:
            os.makedirs(posixpath.dirname(path), exist_ok=True)
            with open(self.join(draft), "xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())  # or a power cut could leave the name without its bytes
            if not replace and os.path.lexists(path):
                raise self.taken(name)
            os.replace(self.join(draft), path)
        except OSError as error:
            problem = f"{path} cannot be written: {error.strerror}."
            raise DsexploreError(f"{problem} Check the space and the permissions there. {GO_ON}") from None
        finally:
            self.remove(draft)


class _RemoteFolder(Folder):
    def __init__(self, path: str, options: StorageOptions | None) -> None:
        super().__init__(path)
        self._storage = Storage(path, options)
        self.has_options = bool(self._storage.options)  # which may be s3cmd's

    def sizes(self, below: str) -> dict[str, int]:
        try:
            found = self._storage.call(self.join(below), lambda filesystem, path: filesystem.ls(path, detail=True))
        except FileNotFoundError:
            return {}
        return {posixpath.join(below, posixpath.basename(info["name"])): info.get("size") or 0 for info in found}

    def file(self, name: str) -> File:
        return self._storage.file(self.join(name))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError, DsexploreError):  # keys may be allowed to write, and not to delete
            self._storage.call(self.join(name), lambda filesystem, path: filesystem.rm_file(path), "deleted")

    @contextmanager
    def create(self, name: str, replace: bool = False) -> Iterator[BinaryIO]:
        """Through a temporary file, so that an upload can be tried again."""
        with writing_scratch(), scratch_folder() as scratch, swept_after_a_kill(scratch):
            copy = scratch / "upload"
            with copy.open("wb") as stream:
                yield stream
            if not replace and getattr(self.file(name), "exists", False):
                raise self.taken(name)
            try:
                self._storage.call(self.join(name), partial(self._upload, str(copy)), "written")
            except FileNotFoundError:
                raise OptionError(f"{self.shown(name)} cannot be written, as its folder is absent. Make it.") from None

    def _upload(self, copy: str, filesystem: AbstractFileSystem, path: str) -> None:
        if filesystem.async_impl or self._storage.is_hub:  # an object is there only once its upload is complete
            filesystem.put_file(copy, path, **({"chunksize": UPLOAD_BYTES} if self._storage.is_s3 else {}))
            return
        draft = _draft_of(path)
        filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
        filesystem.put_file(copy, draft)
        filesystem.mv(draft, path)
