import os
import random
import stat
import types
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

_NUM_WORKERS: int = 0
_PREFETCH_FACTOR: int | None = None
_PERSISTENT_WORKERS: bool = False
_PIN_MEMORY: bool = False
_UNCHANGED: dict[str, Any] = {"batch_size": 1}
_REQUIRED: tuple[str, ...] = ()  # objects that the measured loader had, to pass by name
_INNER: tuple[str, ...] = ()  # the attributes that lead from your loader to the DataLoader in it

# Switches. The export has only the branches that they pick, and what those use.
_REOPENS: bool = False
_RESEEDS: bool = False
_MENDS: bool = False
_WATCHES: bool = False
_COPIES: bool = False


def _is_yours(file: str | None) -> bool:
    return file is not None and "-packages" not in file and not file.startswith(os.path.dirname(os.__file__))


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):  # of many items a few, as the rest are alike
        items = list(value.values()) if isinstance(value, dict) else value
        return list(items[:: len(items) // 256 + 1])
    if isinstance(value, types.FunctionType):
        names = value.__code__.co_names if _is_yours(value.__code__.co_filename) else ()
        return [*(value.__globals__.get(name) for name in names), *(value.__closure__ or ())]
    if isinstance(value, types.ModuleType) and not _is_yours(vars(value).get("__file__")):
        return []
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__]
    held = [*getattr(value, "__dict__", {}).values(), type(value)]
    if isinstance(value, types.MethodType | types.CellType) or type(value).__name__ == "partial":
        for name in ("__self__", "__func__", "cell_contents", "func", "args", "keywords"):
            with suppress(AttributeError, ValueError):
                held.append(getattr(value, name))
    return held


def _within(*roots: Any) -> Iterator[Any]:
    """The objects that these hold, nearest first, with the variables that your own functions use."""
    pending = deque(roots)
    seen = set[int]()
    while pending and len(seen) < 50_000:
        value = pending.popleft()
        if isinstance(value, str | bytes | int | float | None):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            yield value
            pending += _held_by(value)


def _reopen_files() -> None:
    """Forked workers share the position of each file that was open. This gives a worker positions of its own."""
    import fcntl

    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and os.path.exists(path := f"/proc/self/fd/{descriptor}"):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            if flags in (os.O_RDONLY, os.O_RDWR) and stat.S_ISREG(os.fstat(descriptor).st_mode):
                own = os.open(path, flags)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor, inheritable=False)
                os.close(own)


def _reseed(seed: int, *roots: Any) -> None:
    """Each worker has a copy of every generator, and would draw what the others do. Equal generators stay equal."""
    for value in _within(*roots):
        if isinstance(value, np.random.Generator):
            kind: Any = type(value.bit_generator)
            value.bit_generator.state = kind([seed, value.integers(2**31)]).state
        elif isinstance(value, np.random.RandomState):
            value.seed([seed % 2**32, value.randint(2**31)])
        elif isinstance(value, random.Random):
            value.seed(seed + value.getrandbits(62))
        elif isinstance(value, torch.Generator):
            value.manual_seed(seed + int(torch.randint(2**31, (), generator=value)))


class _StartWorker:
    def __init__(self, worker_init_fn: Any, collate_fn: Any) -> None:
        self.worker_init_fn = worker_init_fn
        self.collate_fn = collate_fn

    def __call__(self, worker: int) -> None:
        if _REOPENS:
            _reopen_files()
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker)
        if _RESEEDS:
            info = torch.utils.data.get_worker_info()
            _reseed(info.seed, info.dataset, self.collate_fn)


def _mark(value: Any) -> Any:
    """Something that changes when the value does."""
    if isinstance(value, torch.Tensor):
        return id(value), value.is_inference() or value._version
    if isinstance(value, np.ndarray):
        return id(value), zlib.crc32(value.flat[:: value.size // 2**20 + 1].tobytes()) if value.flags.writeable else 0
    if isinstance(value, dict | list | set):
        return hash(tuple(map(id, value.values() if isinstance(value, dict) else value)))
    return repr(value) if isinstance(value, str | int | float) else id(value)


class _KeptWorkers(DataLoader):
    """Keeps its workers from epoch to epoch, and still gives what new ones would."""

    _marks: list[Any] | None = None
    _iterator: Any

    def __iter__(self) -> Any:
        marks = [_mark(value) for value in _within(self.dataset, self.collate_fn, self.worker_init_fn)]
        is_under_way = self._iterator is not None and self._iterator._rcvd_idx < self._iterator._send_idx
        if marks != self._marks or is_under_way:  # the workers have an old copy of the dataset, or are in use
            self._iterator = None
        elif self._iterator is not None:  # new workers draw a seed, and the shuffle depends on that draw
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        self._marks = marks
        return super().__iter__()


def _copy_with(loader: Any, inner: tuple[str, ...], changes: dict[str, Any]) -> Any:
    """Without calling `__init__`, whose arguments only you know."""
    copy = object.__new__(type(loader))
    vars(copy).update(vars(loader))
    if inner:
        vars(copy)[inner[0]] = _copy_with(vars(loader)[inner[0]], inner[1:], changes)
    else:
        vars(copy).update(changes, _iterator=None)
    return copy


def make_loader(dataset: Any, **overrides: Any) -> Any:
    """The tuned loader. `overrides` are arguments of DataLoader."""
    if missing := [name for name in _REQUIRED if name not in overrides]:
        raise TypeError(f"Pass what the measured loader had: make_loader(dataset, {'=…, '.join(missing)}=…).")
    options: dict[str, Any] = {"num_workers": _NUM_WORKERS, "pin_memory": _PIN_MEMORY}
    if overrides.get("num_workers", _NUM_WORKERS):
        options.update(prefetch_factor=_PREFETCH_FACTOR or 2, persistent_workers=_PERSISTENT_WORKERS)
    else:  # DataLoader refuses these without workers
        options.update(prefetch_factor=None, persistent_workers=False, timeout=0, multiprocessing_context=None)
    if _COPIES:
        # `loader` is your own, whose class does more than a DataLoader. It stays as it is, and you get a copy.
        inner = loader = overrides.pop("loader")
        for name in _INNER:
            inner = vars(inner)[name]
        if inner.dataset is not dataset or overrides.keys() - options.keys():
            raise TypeError("The copy keeps the dataset and the other arguments of `loader`. Set them there.")
        options = {"worker_init_fn": inner.worker_init_fn, "collate_fn": inner.collate_fn, **options, **overrides}
    else:
        options = {**_UNCHANGED, **options, **overrides}
        if "sampler" in overrides:
            options.pop("shuffle", None)
    if _MENDS:
        options["worker_init_fn"] = _StartWorker(options.get("worker_init_fn"), options.get("collate_fn"))
    if _COPIES:
        return _copy_with(loader, _INNER, options)
    if _WATCHES:
        return _KeptWorkers(dataset, **options)
    return DataLoader(dataset, **options)
