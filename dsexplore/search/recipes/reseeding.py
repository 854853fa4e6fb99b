import collections as _collections
import contextlib as _contextlib
import functools as _functools
import os as _os
import random as _random
import sys as _sys
import types as _types
from typing import Any as _Any

import numpy as _np
import torch as _torch


def _is_your_module(module: _types.ModuleType | None) -> bool:
    file = vars(module).get("__file__") if module else None
    if file is None:
        return getattr(module, "__name__", "") == "__main__"
    return "-packages" not in file and not file.startswith(_os.path.dirname(_os.__file__))


def _used_by(function: _types.FunctionType) -> list[object]:
    named = []
    if _is_your_module(_sys.modules.get(function.__module__)):
        inner = [each for each in function.__code__.co_consts if isinstance(each, _types.CodeType)]
        named = [function.__globals__.get(name) for code in (function.__code__, *inner) for name in code.co_names]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != _types.CellType()]
    return [*named, *cells, function.__defaults__, function.__kwdefaults__]


def _held_by(value: object) -> list[object]:
    if isinstance(value, dict | list | tuple):  # of many items a few, as the rest are alike
        items = list(dict.values(value)) if isinstance(value, dict) else value
        return list(items[:: len(items) // 256 + 1])
    if isinstance(value, _types.FunctionType):
        return _used_by(value)
    if isinstance(value, _types.MethodType | _types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, _functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, _types.ModuleType):
        return list(vars(value).values()) if _is_your_module(value) else []
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if _is_your_module(_sys.modules.get(value.__module__)) else []
    if isinstance(value, _torch.utils.data.ConcatDataset):  # however many it has
        return [*value.datasets, *vars(value).values(), type(value)]
    with _contextlib.suppress(AttributeError):
        return [*object.__getattribute__(value, "__dict__").values(), type(value)]
    return []


def _within(*roots: object) -> list[_Any]:
    """The objects that these hold, nearest first, with the variables that your own functions use."""
    pending = _collections.deque(roots)
    found: list[object] = []
    seen = set[int]()
    while pending and len(seen) < 50_000:
        value = pending.popleft()
        if isinstance(value, str | bytes | int | float | None):
            found.append(value)
        elif id(value) not in seen:
            seen.add(id(value))
            found.append(value)
            pending += _held_by(value)
    return found


def _reseed(roots: list[_Any], seed: object) -> None:
    """Each worker has a copy of every generator, and would draw what the others do. Equal generators stay equal."""

    def fresh(draw: float) -> int:
        return _random.Random(f"{seed} {draw}").getrandbits(32)

    for value in _within(*roots):
        if isinstance(value, _random.Random | _np.random.RandomState):
            value.seed(fresh(value.random()))
        elif isinstance(value, _np.random.Generator):
            kind: _Any = type(value.bit_generator)
            value.bit_generator.state = kind(fresh(value.random())).state
        elif isinstance(value, _torch.Generator):
            value.manual_seed(fresh(value.initial_seed()))
