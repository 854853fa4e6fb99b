"""The objects that the user's dataset can reach, found without running any of it."""

import functools
import logging
import types
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file, is_user_module

MOST_OBJECTS = 5000  # in one walk, which then takes a few milliseconds
FIRST_ITEMS = 32  # of a container: enough for a list of transforms, and the rest of a list of samples is alike
PLAIN = (str, bytes, int, float, type(None), types.ModuleType, logging.Logger)


def walk(roots: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The objects within reach, nearest first, each with a name such as "dataset.transform.rng".

    That includes the variables that the user's own functions refer to.
    """
    pending = deque(roots.items())
    seen = dict[int, Any]()
    while pending and len(seen) < MOST_OBJECTS:
        name, value = pending.popleft()
        # Some proxies hide even their class, and `isinstance` would raise.
        if id(value) not in seen and not isinstance(value, PLAIN) and hasattr(value, "__class__"):
            seen[id(value)] = value  # kept, so that its id is not used again
            yield name, value
            pending += _members(name, value)


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, types.FunctionType):
        yield from _variables(value) if is_user_file(value.__code__.co_filename) else ()
    elif isinstance(value, types.MethodType):
        yield from ((name, value.__self__), (name, value.__func__))
    elif isinstance(value, types.BuiltinMethodType):
        yield name, value.__self__
    elif isinstance(value, functools.partial):
        yield from ((name, value.func), (f"{name}.args", value.args), (f"{name}.keywords", value.keywords))
    elif isinstance(value, dict | list | tuple):
        items = dict.items(value) if isinstance(value, dict) else enumerate(value)
        # Each part of a concatenation may have a generator or an epoch of its own.
        has_datasets = isinstance(value, list) and value and is_instance(value[0], "torch.utils.data", "Dataset")
        most = MOST_OBJECTS if has_datasets else FIRST_ITEMS
        yield from ((f"{name}[{key!r}]", item) for key, item in islice(items, most))
    elif is_instance(value, "pandas", "DataFrame"):
        objects = (at for at, kind in enumerate(value.dtypes) if kind == np.dtype("O"))
        yield from ((f"{name}[{value.columns[at]!r}]", value.iloc[:, at].to_numpy()) for at in objects)
    elif not isinstance(value, type):
        yield from ((f"{name}.{key}", item) for key, item in list(getattr(value, "__dict__", {}).items()))
        for kind in filter(lambda kind: is_user_module(kind.__module__), type(value).__mro__):
            yield from ((f"{name}.{key}", item) for key, item in vars(kind).items())


def _variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            yield name, cell.cell_contents
    for inner in [code, *(each for each in code.co_consts if isinstance(each, types.CodeType))]:
        yield from ((name, function.__globals__[name]) for name in inner.co_names if name in function.__globals__)
