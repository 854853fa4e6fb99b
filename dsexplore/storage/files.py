"""One file of a source, and the faults that files of every format share."""

import os
import platform
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple, TypeAlias

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import MIB, format_bytes

BUFFER_BYTES = 16 * 1024  # spans several small tar members, yet wastes little on the header of a large one
HEAD_BYTES = 1024  # holds every format's signature, and a whole Git LFS pointer
StorageOptions: TypeAlias = Mapping[str, Any]  # fsspec's, which differ by the service


class Modified(NamedTuple):
    """When a file was last written. Another machine may have its own copy, with another time."""

    host: str
    time_ns: int


@dataclass(frozen=True)
class File:
    """A file that a source names. It may be absent, or have changed since; reading it then says so."""

    path: str
    size_bytes: int | None
    modified: Modified | None = field(default=None, kw_only=True, repr=False, compare=False)
    # For a file in the listing of a remote folder: that folder, and the path below it.
    place: tuple[str, str] | None = field(default=None, kw_only=True, repr=False, compare=False)
    is_local: ClassVar[bool] = True

    @classmethod
    def at(cls, path: str) -> "File":
        """The local file at `path`."""
        try:
            status = os.stat(path)
        except OSError:
            return cls(path, 0)
        return cls(path, status.st_size, modified=Modified(platform.node(), status.st_mtime_ns))

    def again(self) -> "File":
        """The file as it is now."""
        return File.at(self.path)

    def absolute(self) -> "File":
        """The file by a path that holds in any working directory."""
        return File(os.path.abspath(self.path), self.size_bytes) if self.is_local else self

    def beside(self, folder: str, name: str) -> "File":
        """Another file in the same storage."""
        return File.at(os.path.join(folder, name))

    def open(self, scattered: bool = False) -> BinaryIO:
        """A seekable reader. `scattered` says that reads will be small and far apart, so that nothing reads ahead."""
        try:
            # Opening a named pipe would block for ever.
            status = os.stat(self.path)
            if not stat.S_ISREG(status.st_mode):
                raise DamagedFileError(self.path, "is not a regular file", "Name a data file.", codes.UNREADABLE)
            self._compare(status)
            stream = open(self.path, "rb", buffering=HEAD_BYTES if scattered else BUFFER_BYTES)  # noqa: SIM115
            if scattered and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            return stream
        except FileNotFoundError:
            if os.path.islink(self.path):
                problem = f"is a link to {os.readlink(self.path)}, which does not exist"
                fix = "Copy the link's target too, or copy the folder with `cp -rL`."
                raise DamagedFileError(self.path, problem, fix, codes.BROKEN_LINK) from None
            raise DamagedFileError(self.path, "does not exist", code=codes.MISSING_SHARD) from None
        except OSError as error:
            problem = f"cannot be opened: {error.strerror}"
            raise DamagedFileError(self.path, problem, "Check its permissions.", codes.UNREADABLE) from None

    def require_unchanged(self) -> None:
        """Call it where reading has met the file's end, which may not be the end that it had."""
        if self.modified is None:
            return
        with suppress(OSError):  # a file that was removed while it was open has been read whole
            self._compare(os.stat(self.path))

    def _compare(self, status: os.stat_result) -> None:
        if self.modified is None:
            return
        is_newer = self.modified.time_ns != status.st_mtime_ns and self.modified.host == platform.node()
        if is_newer or status.st_size != self.size_bytes:
            raise self.changed(status.st_size)

    def changed(self, size: int) -> DamagedFileError:
        """The error for a file that is not what it was, and now has this size."""
        lost = (self.size_bytes or 0) - size
        if lost > 0:
            problem = f"has shrunk since it was opened, and ends {format_bytes(lost)} early"
            return DamagedFileError(self.path, problem, "Open it again.", codes.TRUNCATED)
        return DamagedFileError(self.path, "has changed since it was opened", "Open it again.", codes.CHANGED)

    def head(self) -> bytes:
        """The first bytes, unless they show that this is no data file at all."""
        with self.open(scattered=True) as stream:
            head = stream.read(HEAD_BYTES)
        if not head:
            raise DamagedFileError(self.path, "is empty", "Copy or write it again.", codes.EMPTY_FILE, 0)
        if head.startswith(b"version https://git-lfs"):
            problem = "is a Git LFS pointer, not the data"
            raise DamagedFileError(self.path, problem, "Run `git lfs pull` in its repository.", codes.LFS_POINTER, 0)
        if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
            problem = "is a web page or a server's error, not the data"
            fix = "Download it again from a direct link, signed in if the site asks for that."
            raise DamagedFileError(self.path, problem, fix, codes.HTML_PAGE, 0)
        return head

    def tail(self, size: int) -> bytes:
        """The last bytes."""
        with self.open(scattered=True) as stream:
            stream.seek(max(0, (self.size_bytes or 0) - size))
            return stream.read(size)

    def ends_in_zeros(self, count: int) -> bool:
        return self.tail(count) == bytes(count)

    def zeros_from(self) -> int:
        """Where the zeros start that the file ends in, or its size if it ends in none."""
        end = self.size_bytes or 0
        step = HEAD_BYTES
        with self.open() as stream:
            while end:
                start = stream.seek(max(0, end - step))
                if kept := len(stream.read(end - start).rstrip(b"\0")):
                    return start + kept
                end = start
                step = min(4 * step, 4 * MIB)
        return 0

    def zeroed(self) -> DamagedFileError:
        """The error for a copy that reserved its space and never filled it."""
        start = self.zeros_from()
        problem = f"ends in {format_bytes((self.size_bytes or 0) - start)} of zeros, from byte {start:,}"
        return DamagedFileError(self.path, problem, code=codes.ZEROED_TAIL, offset=start)

    def shrunk(self) -> DamagedFileError:
        """The error for a read that ends before the size that the file had."""
        return DamagedFileError(self.path, "has shrunk since it was opened", "Open it again.", codes.TRUNCATED)

    def gone_footer(self) -> DamagedFileError:
        """The error for a format that cannot be read without its end."""
        if self.ends_in_zeros(4):
            return self.zeroed()
        problem = f"is cut short at byte {self.size_bytes:,}: its footer is gone"
        return DamagedFileError(self.path, problem, code=codes.TRUNCATED, offset=self.size_bytes)
