import functools
import glob
import io
import os
import threading
from typing import Any

import h5py

_H5_OPEN_FILES = 32  # at a time, in each process; macOS allows a process 256 descriptors


def _h5_paths(path: Any) -> list[str]:
    """The files of a list, a folder or a glob, or the one that is named."""
    if not isinstance(path, str | os.PathLike):
        paths = list(map(os.fspath, path))
    elif os.path.isdir(path):
        names = glob.glob(os.path.join(glob.escape(os.fspath(path)), "**", "*"), recursive=True)
        paths = sorted(name for name in names if name.lower().endswith((".h5", ".hdf5")) and not os.path.isdir(name))
    elif os.path.exists(path):
        paths = [os.fspath(path)]
    else:
        paths = sorted(glob.glob(os.fspath(path), recursive=True))
    if not paths:
        raise FileNotFoundError(f"There is no HDF5 file at {path}. Pass a file, a folder, a glob or a list.")
    return list(map(os.path.abspath, paths))


def _h5_stamp(file: str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


class _H5Stream(io.FileIO):
    """A file that is read around HDF5, at offsets which hold only while it has this stamp."""

    def __init__(self, path: str, stamp: tuple[int, int]) -> None:
        super().__init__(path)
        self.lock = threading.Lock()
        if _h5_stamp(self.fileno()) != stamp:
            raise OSError(f"{path} has changed since it was first opened. Make the reader again.")

    def fill(self, target: memoryview, offset: int) -> None:
        with self.lock:
            self.seek(offset)
            while target:
                if not (size := self.readinto(target)):
                    raise OSError(f"{self.name} became shorter while it was read. Stop what writes to it.")
                target = target[size:]

    def __del__(self) -> None:
        self.close()


def _h5_open(cache_bytes: int | None, path: str, stamp: tuple[int, int] | None = None) -> Any:
    if stamp:
        return _H5Stream(path, stamp)
    try:
        return h5py.File(path, "r", rdcc_nbytes=cache_bytes, rdcc_nslots=100_003 if cache_bytes else None)
    except OSError as error:
        raise OSError(f"{path} cannot be opened: {error}") from None


class _H5Files:
    """Keeps the files and arrays open that were used last. A worker, forked or spawned, opens its own.

    A file closes once nothing uses it. Each open array holds a chunk cache, so few of them are kept.
    """

    def __init__(self, open_arrays: int, cache_bytes: int | None, open_files: int = _H5_OPEN_FILES) -> None:
        self.arguments = (open_arrays, cache_bytes, open_files)
        self.pid = os.getpid()
        opened = functools.lru_cache(open_files)(functools.partial(_h5_open, cache_bytes))
        self.opened = opened
        self.arrays = functools.lru_cache(open_arrays)(lambda path, key: opened(path)[key])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments

    def close(self) -> None:
        self.arrays.cache_clear()
        self.opened.cache_clear()
        self.pid = os.getpid()

    def own(self) -> "_H5Files":
        if self.pid != os.getpid():
            self.close()
        return self
