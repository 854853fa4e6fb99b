"""Files behind any fsspec URL: listed, read in small ranges, and with a short message for each way that fails."""

import glob
import os
import re
import tarfile
import time
import uuid
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, TypeAlias, TypeVar, cast

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from dsexplore.base import codes
from dsexplore.base.blame import OWN_FAILURE_FIX, is_own_failure, own_failure
from dsexplore.base.errors import (
    DamagedFileError,
    InternalError,
    MissingDependencyError,
    SourceError,
    StorageError,
    one_line,
)
from dsexplore.base.secrets import redact
from dsexplore.base.units import KIB
from dsexplore.storage import s3, walking, web
from dsexplore.storage.chains import WEB, Chain
from dsexplore.storage.failures import Failure, causes, failure_of
from dsexplore.storage.files import File, StorageOptions
from dsexplore.storage.ranges import RangeStream
from dsexplore.storage.recipes.locating import _locate

STALL_SECONDS = 15.0  # without an answer; a stalled request is made twice
SLOWEST_BYTES = 256 * KIB  # a second, for the time that a large range may take
PAUSES = (0.2, 0.6, 1.8)  # before each new try after a fault that may pass
LISTED_NAMES = 32  # for more, one listing is quicker than a request each
THREADS = 16  # that each wait for the size of a file
T = TypeVar("T")
Info: TypeAlias = dict[str, Any]  # what fsspec knows of a file


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


class Storage:
    """One service, with its options. It holds no connection, so it can go to any process."""

    def __init__(self, url: str, options: StorageOptions | None) -> None:
        self.is_s3 = is_s3(url)
        self.is_web = url.startswith(WEB)
        self.is_hub = url.startswith("hf://")
        self.options = s3.with_endpoint(options or {}) if self.is_s3 else dict(options or {})

    def _connect(self, url: str) -> tuple[AbstractFileSystem, str]:
        options = {"use_listings_cache": False, **self.options}
        if self.is_s3:  # `call` does the retrying, where three layers of it would multiply
            limits = {
                "connect_timeout": STALL_SECONDS,
                "read_timeout": STALL_SECONDS,
                "retries": {"total_max_attempts": 1},
            }
            options["config_kwargs"] = {**limits, **self.options.get("config_kwargs", {})}
        try:
            if self.is_web:
                options["client_kwargs"] = {"timeout": _web_timeout(), **(self.options.get("client_kwargs") or {})}
            filesystem, path = _locate(url, options)
        except ImportError as error:
            raise MissingDependencyError(f"{redact(url)} needs a package that is not installed: {error}") from None
        except (zipfile.BadZipFile, tarfile.ReadError) as error:
            problem = f"is in an archive that cannot be opened ({one_line(error)})"
            raise DamagedFileError(Chain.of(url).shown, problem, "Copy the archive again.") from None
        except (ValueError, TypeError) as error:
            cause = redact(one_line(error), self.options)
            raise SourceError(f"{redact(url)} cannot be opened ({cause}). Check the URL and storage_options.") from None
        if self.is_s3:
            filesystem.retries = 1
        return filesystem, path

    def call(self, url: str, action: Callable[[AbstractFileSystem, str], T], done: str = "read") -> T:
        """`action(filesystem, path)`, tried again after a fault that may pass. An absent file raises as usual.

        `done` is what a message says cannot be done to the file.
        """
        pauses = list(PAUSES)
        while True:
            try:
                return action(*self._connect(url))
            except (SourceError, MissingDependencyError):
                raise
            except Exception as error:
                if is_own_failure(error):
                    problem = f"was not {done}, as {redact(own_failure(error), self.options)}"
                    raise InternalError(Chain.of(url).shown, problem, OWN_FAILURE_FIX, codes.NOT_CHECKED) from None
                failure = self._explain(url, error, done)
            if failure is None:
                raise FileNotFoundError
            if self.is_hub and failure.code == codes.ACCESS_DENIED:
                filesystem, _ = self._connect(url)
                filesystem.invalidate_cache()  # or it would repeat the refusal after the login that is advised
            if failure.code in (codes.ACCESS_DENIED, codes.MISSING_BUCKET) or not pauses:
                raise failure
            time.sleep(pauses.pop(0))
            if failure.code == codes.STALLED:
                pauses.clear()

    def _explain(self, url: str, error: BaseException, done: str) -> StorageError | None:
        """None where the file is absent."""
        name = Chain.of(url).shown
        host = redact(s3.endpoint_of(self.options) or "the server")
        match failure_of(error):
            case Failure.ABSENT:
                return None
            case Failure.NO_KEYS:
                fix = (
                    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass "
                    "storage_options={'anon': True} if it is public."
                )
                return StorageError(name, "needs keys, and none were found", fix, codes.ACCESS_DENIED)
            case Failure.GATED:
                fix = "Ask for access on its page at the Hub, and log in with `hf auth login`."
                return StorageError(name, "is gated", fix, codes.ACCESS_DENIED)
            case Failure.HIDDEN:
                fix = "Check its name. For a private one, log in with `hf auth login`."
                return StorageError(name, "is private or does not exist", fix, codes.ACCESS_DENIED)
            case Failure.DENIED if self.is_hub:
                fix = "Log in again with `hf auth login`, and check any HF_TOKEN, which goes before that."
                return StorageError(name, f"cannot be {done}: the Hub refused the login", fix, codes.ACCESS_DENIED)
            case Failure.DENIED:
                fix = f"Check the keys or the signature, and that they let it be {done}."
                return StorageError(name, f"cannot be {done}: {host} denied access", fix, codes.ACCESS_DENIED)
            case Failure.NO_BUCKET:
                problem = f"is in a bucket that {host} does not have"
                return StorageError(name, problem, "Check its name and the endpoint.", codes.MISSING_BUCKET)
            case Failure.TIMED_OUT:
                problem = f"stalled: {host} sent nothing for {STALL_SECONDS:g} s, twice"
                return StorageError(name, problem, "Check the network and the service.", codes.STALLED)
            case Failure.NO_CONNECTION:
                problem = f"cannot be reached: the connection to {host} failed"
                fix = "Check the endpoint, and that the service is running."
                return StorageError(name, problem, fix, codes.UNREACHABLE)
        problem = f"cannot be {done} ({redact(one_line(causes(error)[-1]), self.options)})"
        return StorageError(name, problem, "Try again, or check the service.", codes.UNREACHABLE)

    def file(self, url: str) -> "RemoteFile":
        """The file at a URL, absent or not."""
        return self._described(url, self._info(url))

    def _described(self, url: str, info: Info | None) -> "RemoteFile":
        return self._file(url, info["size"], _version(info)) if info else self._file(url, None)

    def _file(self, url: str, size: int | None, version: str | None = None) -> "RemoteFile":
        return RemoteFile(Chain.of(url).shown, size or 0, url, self, size is not None, version)

    def _info(self, url: str) -> Info | None:
        with suppress(FileNotFoundError):
            info = self.call(url, lambda filesystem, path: filesystem.info(path, **_within(filesystem, 0)))
            if info["type"] == "file" and info.get("size") is None:
                raise SourceError(f"{redact(url)} does not state its size. Download it, or read it through pipe:curl.")
            return info
        return None

    def _listed(self, url: str, is_folder: bool = False) -> list["RemoteFile"]:
        """The files below a folder, or those that a glob matches, in the order of `datasets`."""
        chain = Chain.of(url)

        def listing(filesystem: AbstractFileSystem, path: str) -> list[RemoteFile]:
            top = path.rstrip("/")
            folder = top if is_folder else re.split(r"[*?[]", path)[0].rpartition("/")[0]
            found = _find(filesystem, path) if is_folder else _glob(filesystem, path)
            if chain.is_web and not found:  # a glob passes over a server that is down
                filesystem.ls(f"{folder}/")
            # Names come without the protocol and the host, which are all that the URL has before its path.
            before = chain.own[: chain.own.rfind(top)] if top in chain.own else f"{chain.own.partition('://')[0]}://"
            shown = chain.at(before + folder).shown.removesuffix("/" if chain.archive else "")
            files = []
            for name, info in sorted(found.items()):
                below = name.removeprefix(folder).lstrip("/")
                if info["type"] == "file" and not walking.is_hidden(below):
                    file = self._file(chain.at(before + name).url, info.get("size") or 0, _version(info))
                    files.append(replace(file, place=(shown, below)) if is_folder else file)
            return files

        with suppress(FileNotFoundError):
            files = self.call(url, listing)
            return self._linked(files) if chain.is_web else files
        return []

    def _linked(self, links: list["RemoteFile"]) -> list["RemoteFile"]:
        """A page of links states no sizes, and also links to itself in other orders."""
        urls = [link.url for link in links if not re.search("/[?#]", link.url)]
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(self.file, urls))

    def expand(self, urls: list[str]) -> list[tuple["RemoteFile", bool]]:
        """The files that URLs stand for, each with whether it was named rather than matched."""
        known: dict[str, RemoteFile] = {}
        first = Chain.of(urls[0])
        if len(urls) > LISTED_NAMES and not first.is_web:
            beside = first.at(first.own.rpartition("/")[0] + "/*")
            with suppress(StorageError):  # keys that may read but not list
                known = {file.url: file for file in self._listed(beside.url)}

        def one(url: str) -> list[tuple[RemoteFile, bool]]:
            if url in known:
                return [(known[url], True)]
            if _is_glob(Chain.of(url)):
                return [(file, False) for file in self._listed(url)]
            info = self._info(url)
            if info and info["type"] == "directory":
                return [(file, False) for file in self._listed(url, is_folder=True)]
            return [(self._described(url, info), True)]

        found = one(urls[0])  # alone, so that a service that is down fails once
        with ThreadPoolExecutor(THREADS) as pool:
            found += [entry for entries in pool.map(one, urls[1:]) for entry in entries]
        if self.is_s3 and not any(file.exists for file, _ in found):  # only a listing tells of a missing bucket
            self.call(urls[0], _list_bucket)
        return found


def _web_timeout() -> object:
    """On silence, and not on the whole answer, whose length is the server's choice."""
    import aiohttp

    return aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)


def _is_glob(chain: Chain) -> bool:
    return glob.has_magic(chain.own.partition("?")[0] if chain.is_web else chain.own)


def _list_bucket(filesystem: AbstractFileSystem, path: str) -> None:
    filesystem.call_s3("list_objects_v2", Bucket=path.partition("/")[0], MaxKeys=1)


def _glob(filesystem: AbstractFileSystem, path: str) -> dict[str, Info]:
    if isinstance(filesystem, LocalFileSystem):
        return _on_disk(walking.matching(path))
    return filesystem.glob(path, detail=True)


def _find(filesystem: AbstractFileSystem, path: str) -> dict[str, Info]:
    """fsspec's own walk, which object stores replace with one request, passes over a folder that it cannot list."""
    if isinstance(filesystem, LocalFileSystem):
        paths = [os.path.join(parent, name) for parent, _, names in walking.walk(path) for name in names]
        return _on_disk(paths)
    if filesystem.async_impl or type(filesystem).find is not AbstractFileSystem.find:
        return filesystem.find(path, detail=True)
    found = {}
    for info in filesystem.ls(path, detail=True):
        if info["type"] != "directory":
            found[info["name"]] = info
        elif info["name"].rstrip("/") != path.rstrip("/"):
            found.update(_find(filesystem, info["name"]))
    return found


def _on_disk(paths: list[str]) -> dict[str, Info]:
    """For `file://`, where fsspec would pass over links."""
    files = (File.at(path) for path in paths if not os.path.isdir(path))
    return {make_path_posix(file.path): {"type": "file", "size": file.size_bytes} for file in files}


def _version(info: Info) -> str | None:
    """What an object store changes with an object's content. Web servers differ in it from mirror to mirror."""
    tag = info.get("ETag") or info.get("etag")
    return str(tag).strip('"') if tag and "url" not in info else None


def _within(filesystem: AbstractFileSystem, size: int) -> dict[str, float]:
    """fsspec can time a request out only where the file system is asynchronous."""
    return {"timeout": STALL_SECONDS + size / SLOWEST_BYTES} if filesystem.async_impl else {}


@dataclass(frozen=True)
class RemoteFile(File):
    """`path` is safe to show, and `url` is what is read."""

    url: str = field(repr=False)
    storage: Storage = field(repr=False, compare=False)
    exists: bool = True
    version: str | None = field(default=None, repr=False, compare=False)
    identity: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False, compare=False)
    is_local = False

    def again(self) -> File:
        with suppress(SourceError):
            return replace(self.storage.file(self.url), path=self.path)
        return self

    def require_unchanged(self) -> None:
        now = self.again()
        is_rewritten = isinstance(now, RemoteFile) and now.version and self.version and now.version != self.version
        if is_rewritten or now.size_bytes != self.size_bytes:
            raise self.changed(now.size_bytes or 0)

    def beside(self, folder: str, name: str) -> File:
        return self.storage.file(Chain.of(self.url).from_shown(f"{folder}/{name}"))

    def open(self, scattered: bool = False) -> BinaryIO:
        if not self.exists:
            raise DamagedFileError(self.path, "does not exist", code=codes.MISSING_SHARD)
        return cast(BinaryIO, RangeStream(self.identity, self.size_bytes, self._fetch, scattered))

    def _fetch(self, start: int, size: int) -> bytes:
        def fetch(filesystem: AbstractFileSystem, path: str) -> bytes:
            if self.storage.is_web:
                return web.fetch(self, filesystem, start, size)
            if self.storage.is_hub:  # which would read 5 MiB beyond each range, and drop them
                return filesystem.cat_file(path, start=start, end=start + size, cache_type="none")
            return filesystem.cat_file(path, start=start, end=start + size, **_within(filesystem, size))

        try:
            data = self.storage.call(self.url, fetch)
        except FileNotFoundError:
            raise DamagedFileError(self.path, "no longer exists", code=codes.MISSING_SHARD) from None
        if len(data) != size:
            self.require_unchanged()
        return data
