import contextlib as _contextlib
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

_SLOT = _struct.Struct("<IQI16s")  # of the store's table: the file, place and size of a value, and its key
_MAPS: _Any = _weakref.WeakSet()  # each holds a file open


def _sweep(parent: _pathlib.Path, own_lock: _Any = None) -> None:
    """Remove the stores that no process uses, also those of runs that crashed."""
    if own_lock:
        _lock(own_lock, "LOCK_UN")  # for forked workers too
        own_lock.close()
    for folder in parent.glob("kept-samples-*"):
        with _contextlib.suppress(OSError), open(folder / "lock", "rb") as lock:
            if not _lock(lock, "LOCK_EX", "LOCK_NB"):
                lock.close()
                _os.remove(lock.name)  # which Windows refuses while it is open elsewhere
            _shutil.rmtree(folder)


def _lock(file: _Any, *flags: str) -> bool:
    if _sys.platform != "win32":
        import fcntl

        fcntl.flock(file, sum(getattr(fcntl, flag) for flag in flags))
    return _sys.platform != "win32"


def _generators() -> _Any:
    numpy_state: _Any = _np.random.get_state()
    return _random.getstate(), numpy_state[1].tobytes(), numpy_state[2:], _torch.get_rng_state().numpy().tobytes()


class _Store:
    """Results on disk, shared by the workers and ranks of a node. Each process appends to a file of its own."""

    def __init__(self, parent: _pathlib.Path, name: str, entries: int, budget: int | None, plain_only: bool) -> None:
        _sweep(parent)
        self.folder = parent / f"kept-samples-{_mark([name, entries, _sys.prefix, _pathlib.Path.home()]).hex()}"
        while True:  # another rank may sweep it away until it is locked
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with _contextlib.suppress(FileNotFoundError):
                lock = open(self.folder / "lock", "ab")  # noqa: SIM115
                if _lock(lock, "LOCK_SH") and self.folder.lstat().st_uid != _os.getuid():
                    raise PermissionError(f"{self.folder} belongs to another user. Pass another store_folder=.")
                if _os.fstat(lock.fileno()).st_nlink:
                    break
        _multiprocessing_util.Finalize(self, _sweep, (parent, lock), exitpriority=0)
        (self.folder / "table").touch()
        self.slots = 2 * entries + 256
        free = _shutil.disk_usage(parent).free
        self.room = (free // 2 if budget is None else budget) - (self.slots + 16) * _SLOT.size
        self.next_check = 0.0
        self.plain_only = plain_only  # later lines may use what only a picture from a file has, such as its format

    def kept(self, number: int, work: _Any, reads: _Any) -> _Any:
        """What `work()` gives. It runs once for each value of `reads()`, and again now and then as a check."""
        try:
            read = [number, _torch.get_num_threads(), _torch.get_default_dtype(), *reads()]
        except Exception:
            return work()
        # A picture of `datasets` that nothing has loaded, or a decoder, is known by the bytes that it came from.
        read = [getattr(each, "_origin", each) if getattr(each, "tile", True) else each for each in read]
        if self.plain_only and any(hasattr(each, "filename") for each in read):
            return work()
        try:
            key = _mark(read, _plain)
            found = self.find(key)
        except Exception:
            return work()
        began = _time.monotonic()
        if found and began < self.next_check:
            return found[0]
        if not found and self.room <= 0:
            return work()
        before = _generators()
        value = work()
        if _generators() != before:
            return value
        try:
            if found:
                self.check(value, found[0], began)
            elif _mark(read, _plain) == key:  # or it has edited what it read
                self.add(key, value)
        except Exception:  # it cannot be kept, and trying may have loaded a picture that was only opened
            return work()
        return value

    def check(self, value: _Any, kept: _Any, began: float) -> None:
        if _mark(value) != _mark(kept):
            (self.folder / "table").unlink(missing_ok=True)
            _warnings.warn("A kept sample differs from a fresh one, so nothing is kept from now on.", stacklevel=1)
        self.next_check = began + 100 * (_time.monotonic() - began)

    def bucket(self, table: _Any, key: bytes) -> tuple[int, list[_Any]]:
        start = int.from_bytes(key[:8], "little") % self.slots * _SLOT.size
        table.seek(start)
        return start, list(_SLOT.iter_unpack(table.read(16 * _SLOT.size).ljust(16 * _SLOT.size, b"\0")))

    def find(self, key: bytes) -> list[_Any]:
        with open(f"{self.folder}/table", "rb", 0) as table:
            slots = [slot for slot in self.bucket(table, key)[1] if slot[3] == key]
        if not slots:
            return []
        writer, start, size, _ = slots[0]
        with open(f"{self.folder}/{writer}.values", "rb", 0) as file:
            if size > 2**20 and len(_MAPS) < 256:  # only what is used gets read, and an edit stays in this process
                skip = start % _mmap.ALLOCATIONGRANULARITY
                mapped = _mmap.mmap(file.fileno(), skip + size, access=_mmap.ACCESS_COPY, offset=start - skip)
                _MAPS.add(mapped)
                memory = _np.frombuffer(mapped, "u1", size, skip)
            else:
                memory = _np.empty(size, "u1")
                file.seek(start)
                file.readinto(memory.data)
        own_key, flat, starts = _json.loads(memory[int(memory[-8:].view("<u8")[0]) : -8].tobytes())
        return [_restored(flat, memory, starts)] if own_key == key.hex() else []

    def add(self, key: bytes, value: _Any) -> None:
        parts: list[_Any] = []
        flat = _flat(value, parts)
        arrays = [part for part in parts if type(part) is _np.ndarray]
        pairs = _itertools.combinations(arrays, 2)
        if len(set(map(id, parts))) < len(parts) or any(_itertools.starmap(_np.may_share_memory, pairs)):
            raise TypeError("an edit of one part would no longer reach the other")
        if self.plain_only and any(hasattr(part, "filename") for part in parts):
            raise TypeError("it would come back as a plain picture")
        pieces: list[_Any] = []
        starts = []
        size = 0
        for part in parts:  # an array keeps its strides, as they can change what is computed from it
            is_array = type(part) is _np.ndarray and part.size
            ends = [(n - 1) * step for n, step in zip(part.shape, part.strides, strict=True)] if is_array else []
            starts.append(size - sum(end for end in ends if end < 0))
            if is_array:
                lowest = _np.flip(part[None], tuple(at + 1 for at, end in enumerate(ends) if end < 0))
                length = -(-sum(map(abs, ends)) // part.itemsize) + 1
                span = _np.lib.stride_tricks.as_strided(lowest, [length], [part.itemsize]).view("u1")
                pieces += [span, bytes(-span.size % 64)]
                size += span.size + len(pieces[-1])
        text = _json.dumps([key.hex(), flat, starts]).encode()
        pieces.append(text + b" " * ((56 - len(text)) % 64) + _struct.pack("<Q", size))
        try:
            self.write(key, pieces, size + len(pieces[-1]))
        except (OSError, _struct.error):  # the disk is full, or the budget is spent
            self.room = 0

    def write(self, key: bytes, pieces: list[_Any], size: int) -> None:
        """A value counts only once the table names it, so a process may be killed at any point."""
        with open(f"{self.folder}/{_os.getpid()}.values", "ab", 0) as file:
            start = file.tell()
            file.truncate(start + size)  # which claims its part of the budget
        with open(file.name, "r+b") as values, open(f"{self.folder}/table", "r+b", 0) as table:
            if sum(each.stat().st_size for each in _os.scandir(self.folder) if "." in each.name) > self.room:
                values.truncate(start)
                raise OSError("over budget")
            values.seek(start)
            values.writelines(pieces)
            values.flush()
            first, slots = self.bucket(table, key)
            if empty := [at for at, slot in enumerate(slots) if not slot[2]]:
                table.seek(first + empty[0] * _SLOT.size)
                table.write(_SLOT.pack(_os.getpid(), start, size, key))
