"""What a child gets in place of an object that cannot be pickled, or not as it is: what a forked worker would inherit.

Each `_for_…` gives a function and its arguments, as `__reduce__` does, or None where the value is not of its kind.
"""

import io
import mmap
import multiprocessing
import os
import threading
from contextlib import suppress
from multiprocessing import managers, sharedctypes, synchronize
from typing import Any

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.optional import is_instance
from dsexplore.measure._internals import Storage, patched_module, state_without_workers, typed, untyped

FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedRandom, io.BufferedWriter, io.FileIO)
Reduced = tuple[Any, ...] | None


def stand_in(value: Value) -> Reduced:
    """How a child makes its own copy of this value. None where pickling will do."""
    kinds = (_for_file, _for_hdf5, _for_memmap, _for_lock, _for_torch, _for_patched_module)
    return next((reduced for kind in kinds if (reduced := kind(value))), None)


def handle_path(value: Value) -> str | None:
    """The path of a file that is open for reading, or of an HDF5 or npz object. None for anything else."""
    if is_instance(value, "h5py", "File", "Group", "Dataset"):
        return value.file.filename if value.id.valid else None
    if is_instance(value, "numpy.lib.npyio", "NpzFile"):
        return handle_path(value.fid)
    if isinstance(value, FILES) and not value.closed and value.readable():
        name = getattr(value, "name", None)
        return os.path.abspath(name) if isinstance(name, str | os.PathLike) and os.path.isfile(name) else None
    return None


def _for_file(value: Value) -> Reduced:
    if is_instance(value, "numpy.lib.npyio", "NpzFile") and (path := handle_path(value)):
        return np.load, (path, None, value.allow_pickle)
    if not isinstance(value, FILES):
        return None
    is_text = isinstance(value, io.TextIOWrapper)
    options = {"encoding": value.encoding, "errors": value.errors} if isinstance(value, io.TextIOWrapper) else {}
    if path := handle_path(value):
        position = 0
        with suppress(OSError):  # a text file does not say while a loop reads it
            position = value.tell()
        buffering = 0 if isinstance(value, io.FileIO) else -1
        return _reopen, (path, {"mode": "r" if is_text else "rb", "buffering": buffering, **options}, position)
    if value.closed or not value.readable():  # the copy must not write to the user's log
        return _reopen, (os.devnull, {"mode": "w" if is_text else "wb", **options}, None if value.closed else 0)
    return None


def _reopen(path: str, options: dict[str, Any], position: int | None) -> object:
    file = open(path, **options)  # noqa: SIM115 - it is the dataset's to close
    if position is None:
        file.close()
    else:
        file.seek(position)
    return file


def _for_hdf5(value: Value) -> Reduced:
    if not is_instance(value, "h5py", "File", "Group", "Dataset"):
        return None
    file = value.file
    _, slots, cache_bytes, eviction = file.id.get_access_plist().get_cache()
    options = {"rdcc_nslots": slots, "rdcc_nbytes": cache_bytes, "rdcc_w0": eviction}
    if file.driver in ("core", "stdio"):
        options["driver"] = file.driver
    return _reopen_hdf5, (file.filename, options, None if is_instance(value, "h5py", "File") else value.name)


def _reopen_hdf5(filename: str, options: dict[str, object], name: str | None) -> object:
    import h5py

    file = h5py.File(filename, "r", **options)
    return file if name is None else file[name]


def _for_memmap(value: Value) -> Reduced:
    if not isinstance(value, np.ndarray):
        return None
    whole = value
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.filename):
        return None
    if whole.mode == "c" or not value.size:  # the first may hold changes that the file does not
        return None
    if value is not whole:
        start = value.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
        return _view, (whole, type(value), value.shape, value.dtype, start, value.strides)
    mode = "r" if whole.mode == "r" else "c"  # which never writes to the file
    order = "C" if whole.flags.c_contiguous else "F"
    return np.memmap, (whole.filename, whole.dtype, mode, whole.offset, whole.shape, order)


def _view(
    whole: np.ndarray,
    kind: type[np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    start: int,
    strides: tuple[int, ...],
) -> np.ndarray:
    return np.ndarray(shape, dtype, whole.reshape(-1, order="A"), start, strides).view(kind)


def _for_lock(value: Value) -> Reduced:
    module = type(value).__module__
    if module == "_thread":
        if hasattr(value, "locked_lock"):
            return _lock, (value.locked(),)
        makers = {"RLock": (threading.RLock, ()), "_local": (threading.local, ())}
        return makers.get(type(value).__name__)
    if not module.startswith("multiprocessing."):
        return None
    if isinstance(value, synchronize.Lock | synchronize.RLock | synchronize.Event):
        return _shared, (type(value).__name__,)
    if isinstance(value, sharedctypes.Synchronized):
        return _shared, ("Value", type(value.get_obj()), value.value)
    if isinstance(value, sharedctypes.SynchronizedArray):
        return _shared, ("Array", value.get_obj()._type_, value[:])
    if isinstance(value, managers.ListProxy | managers.DictProxy):
        content = value._getvalue()
        return _shared, (type(content).__name__, content)
    return None


def _lock(is_held: bool) -> object:
    lock = threading.Lock()
    if is_held:
        lock.acquire()
    return lock


def _shared(kind: str, *arguments: object) -> object:
    if kind in ("list", "dict"):
        return getattr(multiprocessing.Manager(), kind)(*arguments)
    return getattr(multiprocessing.get_context("spawn"), kind)(*arguments)  # these serve any kind of worker


def _for_patched_module(value: Value) -> Reduced:
    """Only the patches travel. Pickle would take all that the module holds."""
    if not (module := patched_module(value)):
        return None
    patches = {name: item for name, item in vars(value).items() if vars(module).get(name) is not item}
    return type(value), (module,), patches


def _for_torch(value: Value) -> Reduced:
    if is_instance(value, "torch.utils.data", "DataLoader") and (state := state_without_workers(value)):
        return object.__new__, (type(value),), state
    if is_instance(value, "accelerate.state", "GradientState"):  # it has weak references to every used loader
        return type(value), ()
    if is_instance(value, "torch", "Generator"):  # which old releases cannot pickle
        return _generator, (str(value.device), value.get_state().numpy().tobytes())
    # Plain pickle writes a storage again for each tensor that is a view of it.
    if is_instance(value, "torch.storage", "TypedStorage") and _has_bytes(untyped(value)):
        return typed, (untyped(value), value.dtype)
    if is_instance(value, "torch", "UntypedStorage") and _has_bytes(value):
        import torch

        content = torch.empty(0, dtype=torch.uint8).set_(value)
        return _storage, (content.clone().numpy(), value.is_shared())  # NumPy's view would fix the storage's size
    return None


def _has_bytes(storage: Storage) -> bool:
    return storage.device.type == "cpu" and storage.nbytes() > 0


def _generator(device: str, state: bytes) -> object:
    import torch

    return torch.Generator(device).set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _storage(content: np.ndarray, is_shared: bool) -> Storage:
    import torch

    tensor = torch.from_numpy(content)
    return (tensor.share_memory_() if is_shared else tensor).untyped_storage()
