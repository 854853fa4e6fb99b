import contextlib as _contextlib
import enum as _enum
import hashlib as _hashlib
import inspect as _inspect
import json as _json
import os as _os
import pathlib as _pathlib
import sys as _sys
import time as _time
import tokenize as _tokenize
from typing import Any as _Any

import numpy as _np
import torch as _torch

_SOURCES: dict[_Any, str] = {}


def _flat(value: _Any, parts: list[_Any], other: _Any = None) -> _Any:
    """A value as JSON. All in it that can be edited goes to `parts`, and `other` describes further types."""
    kind = type(value)
    if kind in (str, int, float, bool, type(None)):
        return value
    if kind in (tuple, list, dict, _torch.Size):
        parts += [value] if kind in (list, dict) else []
        return [kind.__name__, *[_flat(item, parts, other) for item in (value.items() if kind is dict else value)]]
    if (kind is _np.ndarray or isinstance(value, _np.generic)) and value.dtype.kind in "biufcSU":
        parts.append(_np.asarray(value))
        return ["array", len(parts) - 1, value.shape, value.dtype.str, value.strides, kind is _np.ndarray]
    if kind is _torch.Tensor or kind.__module__.startswith("torchvision.tv_tensors"):
        options = {name: getattr(item, "name", item) for name, item in vars(value).items()}
        return ["Tensor", _flat(value.numpy(), parts), kind.__module__, kind.__name__, _flat(options, [])]
    if kind is bytes or isinstance(value, _pathlib.Path):
        return ["bytes", _flat(_np.frombuffer(value, "u1"), parts)] if kind is bytes else ["Path", str(value)]
    if kind.__module__.startswith("PIL.") and hasattr(value, "putpalette"):
        parts.append(value)
        info = {key: item for key, item in value.info.items() if key != "dpi" or type(item[0]) in (int, float)}
        palette = value.palette and (bytes(value.getpalette(None) or ()), value.palette.mode)
        return ["Image", *[_flat(item, parts) for item in (value.mode, value.size, value.tobytes(), palette, info)]]
    return _flat(other(value), parts, other)  # a TypeError where there is no `other`


def _restored(flat: _Any, memory: _Any, starts: list[int]) -> _Any:
    if type(flat) is not list:
        return flat
    if flat[0] == "array":
        array = _np.ndarray(flat[2], flat[3], memory, starts[flat[1]], flat[4])
        return array if flat[5] else array[()]
    items = [_restored(item, memory, starts) for item in flat[1:]]
    if flat[0] == "Tensor":
        tensor = _torch.from_numpy(items[0])
        return tensor if items[1] == "torch" else getattr(_sys.modules[items[1]], items[2])(tensor, **items[3])
    if flat[0] == "Image":
        picture = _sys.modules["PIL.Image"].frombytes(*items[:3])
        if items[3]:
            picture.putpalette(*items[3])
        picture.info = items[4]
        return picture
    kind = {"tuple": tuple, "list": list, "dict": dict, "Size": _torch.Size, "bytes": bytes, "Path": _pathlib.Path}
    return kind[flat[0]](items[0] if flat[0] in ("bytes", "Path") else items)


def _plain(value: _Any) -> _Any:
    """Describes data that is only read."""
    if isinstance(value, _enum.Enum | range | slice | _np.dtype | _torch.dtype | _torch.device):
        return repr(value)
    if type(value).__name__ in ("Series", "DataFrame"):
        return [str(value.dtypes), value.to_dict(), len(value)]
    if type(value) in (_np.memmap, _np.ndarray):
        return _np.asarray(value) if type(value) is _np.memmap else [str(value.dtype), value.tolist()]
    if isinstance(value, set | frozenset):
        return sorted(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _source(code: _Any) -> str:
    """Without comments and spacing."""
    if code not in _SOURCES:
        lines = _inspect.getsourcelines(code)[0]
        with _contextlib.suppress(SyntaxError, _tokenize.TokenError):  # a lambda's lines may end inside a bracket
            for token in _tokenize.generate_tokens(iter([*lines, ""]).__next__):
                if token.type == _tokenize.COMMENT:
                    lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
        constants = [each for each in code.co_consts if code.co_name == "<lambda>" and not _inspect.iscode(each)]
        _SOURCES[code] = " ".join(" ".join(lines).split()) + repr(constants)  # lambdas may share a line
    return _SOURCES[code]


def _settings(value: _Any) -> _Any:
    """Describes a function by its source, and a library's transform by its attributes."""
    if callable(value) and hasattr(value, "__name__"):
        return _source(value.__code__) if hasattr(value, "__code__") else value.__name__
    if isinstance(value, dict | _torch.Tensor):
        return dict(value) if isinstance(value, dict) else value.detach()
    if not hasattr(value, "__dict__") or isinstance(value, _enum.Enum):
        return _plain(value)
    unsteady = ("params", "seed", "random_generator", "py_random", "_key2func")  # of albumentations
    held = {name: item for name, item in vars(value).items() if not isinstance(item, dict) or item}
    return [type(value).__name__, {name: item for name, item in held.items() if name not in unsteady}]


def _mark(value: _Any, other: _Any = None) -> bytes:
    """Equal for values of equal types and content."""
    parts: list[_Any] = []
    digest = _hashlib.sha256(_json.dumps(_flat(value, parts, other)).encode())
    for array in [part for part in parts if type(part) is _np.ndarray]:
        digest.update(_np.ascontiguousarray(array).data)
    return digest.digest()[:16]


def _file(path: _Any) -> _Any:
    """Changes when a file does, or the list of a folder."""
    if not isinstance(path, str | _os.PathLike):
        return path
    status = _os.stat(path or ".")
    if abs(_time.time() - status.st_ctime) < 0.02:
        raise OSError("its next change might get the same time")
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
