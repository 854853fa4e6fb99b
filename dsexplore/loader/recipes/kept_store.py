import contextlib as _contextlib
import ctypes as _ctypes
import fcntl as _fcntl
import itertools as _itertools
import json as _json
import mmap as _mmap
import multiprocessing.util as _multiprocessing_util
import os as _os
import pathlib as _pathlib
import random as _random
import shutil as _shutil
import struct as _struct
import sys as _sys
import time as _time
import warnings as _warnings
import weakref as _weakref
from typing import Any as _Any

import numpy as _np
import torch as _torch

from dsexplore.loader.recipes.kept_values import _flat, _mark, _plain, _restored

# Switches. The export has only the branches that they pick, and what those use.
_ORIGINS: bool = True


def _sweep(parent: _pathlib.Path, *own_files: _Any) -> None:
    """Let go of a store, and remove each that no process holds, also those of runs that crashed."""
    for file in own_files:
        _fcntl.flock(file, _fcntl.LOCK_UN)
        file.close()
    for folder in parent.glob("kept-samples-*"):
        with _contextlib.suppress(OSError), open(folder / "table", "r+b") as table:
            _fcntl.flock(table, _fcntl.LOCK_EX | _fcntl.LOCK_NB)
            _shutil.rmtree(folder)


def _generators() -> _Any:
    state: _Any = _np.random.get_state()
    return _random.getstate(), state[1].tobytes(), state[2:], _torch.get_rng_state().numpy().tobytes()


class _Store:
    """Results on disk for all workers and ranks of a node: a file of values, and a hash table of their places."""

    def __init__(self, parent: _pathlib.Path, name: str, entries: int, budget: int, plain_pictures: bool) -> None:
        _sweep(parent)
        self.folder = parent / f"kept-samples-{_mark([name, entries, _sys.prefix, _os.getuid()]).hex()}"
        while not hasattr(self, "values") or not _os.fstat(self.table.fileno()).st_nlink:  # another rank may sweep too
            self.folder.mkdir(0o700, exist_ok=True)
            if self.folder.lstat().st_uid != _os.getuid():
                raise PermissionError(f"{self.folder} belongs to another user. Pass another store_folder=.")
            with _contextlib.suppress(FileNotFoundError):
                self.table: _Any = _os.fdopen(_os.open(self.folder / "table", _os.O_RDWR | _os.O_CREAT, 0o600), "r+b")
                _fcntl.flock(self.table, _fcntl.LOCK_SH)
                self.values = _os.fdopen(_os.open(self.folder / "values", _os.O_RDONLY | _os.O_CREAT, 0o600), "rb")
        _multiprocessing_util.Finalize(self, _sweep, (parent, self.table, self.values), exitpriority=-1)
        self.slots = 2 * entries + 256
        self.room = budget - 32 * (self.slots + 16)
        self.plain_pictures = plain_pictures  # as later lines may use what only an opened file has, such as its format
        self.next_check = 0.0
        self.maps: _Any = _weakref.WeakSet()

    def kept(self, number: int, work: _Any, reads: _Any) -> _Any:
        """What `work()` gives. It runs once for each value of `reads()`, and again now and then as a check."""
        try:
            read = self.inputs(number, reads)
            key = _mark(read, _plain)
            found = self.find(key)
        except Exception:
            return work()
        began = _time.monotonic()
        if found and began < self.next_check:
            return found[0]
        before = _generators()
        value = work()
        try:
            if found and _mark(value) != _mark(found[0]):
                self.table.truncate(0)
                (self.folder / "values").unlink()
                _warnings.warn("A kept sample differs from a fresh one, so nothing is kept from now on.", stacklevel=1)
            elif found:
                self.next_check = began + 100 * (_time.monotonic() - began)
            elif self.room > 0 and _generators() == before and _mark(read, _plain) == key:  # or it drew, or edited
                self.add(key, value)
        except Exception:  # it cannot be kept, and trying may have loaded a picture that was only opened
            return work()
        return value

    def inputs(self, number: int, reads: _Any) -> list[_Any]:
        read = [number, _torch.get_num_threads(), str(_torch.get_default_dtype()), *reads()]
        if _ORIGINS:
            # A picture of `datasets` that nothing has loaded, or a decoder, is known by the bytes that it came from.
            read = [getattr(each, "_origin", each) if getattr(each, "tile", True) else each for each in read]
        if self.plain_pictures and any(hasattr(each, "filename") for each in read):
            raise TypeError("a key would load the picture")
        return read

    def bucket(self, key: bytes) -> tuple[int, bytes]:
        """Where a key's 16 slots start, and what they hold: each a place, a size and a key."""
        start = int.from_bytes(key[:8], "little") % self.slots * 32
        return start, _os.pread(self.table.fileno(), 512, start).ljust(512, b"\0")

    def find(self, key: bytes) -> list[_Any]:
        slots = self.bucket(key)[1]
        if key not in slots:
            return []
        start, size = _struct.unpack_from("<QQ", slots, slots.index(key) - 16)
        memory: _Any = _np.empty(size, "u1")
        # Of a map only what is used gets read, and an edit stays in it. It holds a file open, and those are few.
        if size > 2**18 and len(self.maps) < 256:
            skip = start % _mmap.ALLOCATIONGRANULARITY
            mapped = _mmap.mmap(self.values.fileno(), skip + size, access=_mmap.ACCESS_COPY, offset=start - skip)
            self.maps.add(mapped)
            memory = _np.frombuffer(mapped, "u1", size, skip)
        elif _os.preadv(self.values.fileno(), [memory], start) != size:
            return []
        own_key, flat, starts = _json.loads(memory[_struct.unpack("<Q", memory[-8:])[0] : -8].tobytes())
        return [_restored(flat, memory, starts)] if own_key == key.hex() else []

    def add(self, key: bytes, value: _Any) -> None:
        parts: list[_Any] = []
        flat = _flat(value, parts)
        arrays = [part for part in parts if type(part) is _np.ndarray]
        has_views = any(_itertools.starmap(_np.may_share_memory, _itertools.combinations(arrays, 2)))
        has_file = self.plain_pictures and any(hasattr(part, "filename") for part in parts)
        if has_views or has_file or len(set(map(id, parts))) < len(parts):
            raise TypeError("it would not come back as it is")
        pieces: list[_Any] = []
        starts = []
        for part in parts:  # an array keeps its strides, as they can change what is computed from it
            array = part if type(part) is _np.ndarray and part.size else _np.zeros(())
            ends = [(count - 1) * step for count, step in zip(array.shape, array.strides, strict=True)]
            low = sum(end for end in ends if end < 0)
            span = (_ctypes.c_char * (sum(map(abs, ends)) + array.itemsize)).from_address(array.ctypes.data + low)
            starts.append(sum(map(len, pieces)) - low)
            pieces += [span if array is part else b"", bytes(-len(span) % 64 if array is part else 0)]
        text = _json.dumps([key.hex(), flat, starts]).encode()
        self.write(key, [*pieces, text + b" " * ((56 - len(text)) % 64) + _struct.pack("<Q", sum(map(len, pieces)))])

    def write(self, key: bytes, pieces: list[_Any]) -> None:
        """A value counts only once the table names it, so a process may be killed at any point."""
        size = sum(map(len, pieces))
        try:
            with open(self.folder / "values", "r+b") as values:
                _fcntl.flock(values, _fcntl.LOCK_EX)
                start = values.seek(-(-values.seek(0, _os.SEEK_END) // 64) * 64)
                first, slots = self.bucket(key)
                if start + size > self.room:
                    self.room = 0
                elif key not in slots and (free := [at for at in range(0, 512, 32) if not any(slots[at : at + 32])]):
                    values.writelines(pieces)
                    values.flush()
                    _os.pwrite(self.table.fileno(), _struct.pack("<QQ", start, size) + key, first + free[0])
        except OSError:  # the disk is full, or a check has failed
            self.room = 0
