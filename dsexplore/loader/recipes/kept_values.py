import enum as _enum
import functools as _functools
import hashlib as _hashlib
import inspect as _inspect
import json as _json
import os as _os
import pathlib as _pathlib
import sys as _sys
import time as _time
from typing import Any as _Any

import numpy as _np
import torch as _torch


def _flat(value: _Any, parts: list[_Any], other: _Any = None) -> _Any:
    """A value as JSON. Its arrays, and all else that can be edited, go to `parts`. `other` describes further types."""
    kind = type(value)
    if kind in (str, int, float, bool, type(None)):
        return value
    if kind in (list, dict, _np.ndarray):
        parts.append(value)
    if kind in (tuple, list, dict, _torch.Size):
        return [kind.__name__, *(_flat(item, parts, other) for item in (value.items() if kind is dict else value))]
    if kind is _np.ndarray and value.dtype.kind in "biufcSU":
        return ["array", len(parts) - 1, value.shape, value.dtype.str, value.strides]
    if kind is _torch.Tensor or (kind.__module__.startswith("torchvision.tv_tensors") and not vars(value)):
        return ["tensor", _flat(value.numpy(), parts), kind.__module__, kind.__name__]
    if kind is bytes or isinstance(value, _np.generic):
        return [
            "bytes" if kind is bytes else "scalar",
            _flat(_np.asarray(memoryview(value) if kind is bytes else value), parts),
        ]
    if isinstance(value, _pathlib.Path):
        return ["path", str(value)]
    if kind.__module__.startswith("PIL.") and hasattr(value, "putpalette"):
        parts.append(value)
        pixels = value.tobytes()
        palette = value.palette and (bytes(value.getpalette(value.palette.mode) or ()), value.palette.mode)
        info = {key: item for key, item in value.info.items() if key != "dpi" or type(item[0]) in (int, float)}
        return ["picture", *(_flat(item, parts) for item in (value.mode, value.size, pixels, palette, info))]
    if other is None:
        raise TypeError(f"a {kind.__name__} cannot be kept")
    return _flat(other(value), parts, other)


def _restored(flat: _Any, memory: _Any, starts: list[int]) -> _Any:
    """The value again, with each array where `starts` has it in `memory`."""
    if type(flat) is not list:
        return flat
    kind = flat[0]
    if kind == "array":
        return _np.ndarray(flat[2], flat[3], memory, starts[flat[1]], flat[4])
    items = [_restored(item, memory, starts) for item in flat[1:]]
    if kind == "tensor":
        return _torch.from_numpy(items[0]).as_subclass(getattr(_sys.modules[items[1]], items[2]))
    if kind == "picture":
        picture = _sys.modules["PIL.Image"].frombytes(*items[:3])
        if items[3]:
            picture.putpalette(*items[3])
        picture.info = items[4]
        return picture
    if kind in ("bytes", "scalar", "path"):
        return _pathlib.Path(items[0]) if kind == "path" else bytes(items[0]) if kind == "bytes" else items[0][()]
    return {"tuple": tuple, "list": list, "dict": dict, "Size": _torch.Size}[kind](items)


def _plain(value: _Any) -> _Any:
    """Describes data that is read, and that need not be restored."""
    if isinstance(value, _enum.Enum | range | slice | _np.dtype | _torch.dtype | _torch.device | type(...)):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if type(value).__name__ in ("Series", "DataFrame"):
        return [str(value.dtypes), value.to_dict(), len(value)]
    if isinstance(value, _np.ndarray):
        return _np.asarray(value) if type(value) is _np.memmap else [repr(value.dtype), value.tolist()]
    raise TypeError(f"a {type(value).__name__} is not plain data")


@_functools.cache
def _source(code: _Any) -> str:
    constants = [each for each in code.co_consts if code.co_name == "<lambda>" and not _inspect.iscode(each)]
    return " ".join(_inspect.getsource(code).split()) + repr(constants)  # lambdas may share a line


def _settings(value: _Any) -> _Any:
    """Describes a function by its source, and a library's transform by its attributes."""
    if hasattr(value, "__code__"):
        return _source(value.__code__)
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    if isinstance(value, dict):
        return list(value.items())
    if not hasattr(value, "__dict__") or isinstance(value, _enum.Enum):
        return _plain(value)
    if isinstance(value, _torch.Tensor):
        return value.detach()
    unsteady = ("params", "seed", "random_generator", "py_random", "_key2func")  # of albumentations
    held = [item for item in vars(value).items() if item[0] not in unsteady]
    return [type(value).__name__, [item for item in held if not isinstance(item[1], dict | set) or item[1]]]


def _mark(value: _Any, other: _Any = None) -> bytes:
    """Equal for values of equal types and content."""
    parts: list[_Any] = []
    digest = _hashlib.sha256(_json.dumps(_flat(value, parts, other)).encode())
    for part in parts:
        if type(part) is _np.ndarray:
            digest.update(_np.ascontiguousarray(part).data)
    return digest.digest()[:16]


def _file(path: _Any) -> _Any:
    """Changes when a file does, or the list of a folder."""
    if not isinstance(path, str | _os.PathLike):
        return path
    status = _os.stat(path or ".")
    if abs(_time.time() - status.st_ctime) < 0.02:
        raise OSError("its next change might get the same time")
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
