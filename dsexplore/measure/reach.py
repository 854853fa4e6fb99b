"""The objects that the user's dataset can reach, found without running any of it.

search/recipes/reseeding.py has a walk of its own, and the two differ. That one is exported, so it runs without
dsexplore, and it imports torch. It has to find every generator, so it goes on through modules and through ten times as
many objects. This one names what it finds, and stays within milliseconds, as widgets wait for it.
"""

import functools
import logging
import types
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file, is_user_module

if TYPE_CHECKING:
    import pandas as pd

MOST_OBJECTS = 5000  # in one walk, which then takes a few milliseconds
FIRST_ITEMS = 32  # of a container: enough for a list of transforms, and the rest of a list of samples is alike
PLAIN = (str, bytes, int, float, type(None), types.ModuleType, logging.Logger)
Members = Iterator[tuple[str, object]]


def walk(roots: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    """The objects within reach, nearest first, each with a name such as "dataset.transform.rng".

    That includes the variables that the user's own functions refer to.
    """
    pending = deque(roots.items())
    seen = dict[int, object]()
    while pending and len(seen) < MOST_OBJECTS:
        name, value = pending.popleft()
        # Some proxies hide even their class, and `isinstance` would raise.
        if id(value) not in seen and not isinstance(value, PLAIN) and hasattr(value, "__class__"):
            seen[id(value)] = value  # kept, so that its id is not used again
            yield name, value
            pending += _members(name, value)


def _members(name: str, value: object) -> Members:
    if isinstance(value, types.FunctionType):
        if is_user_file(value.__code__.co_filename):
            yield from _variables(value)
    elif isinstance(value, types.MethodType):
        yield f"{name}.__self__", value.__self__
        yield name, value.__func__
    elif isinstance(value, types.BuiltinMethodType):
        yield f"{name}.__self__", value.__self__
    elif isinstance(value, functools.partial):
        yield name, value.func
        yield f"{name}.args", value.args
        yield f"{name}.keywords", value.keywords
    elif isinstance(value, dict | list | tuple):
        yield from _items(name, value)
    elif is_instance(value, "pandas", "DataFrame"):
        yield from _object_columns(name, cast("pd.DataFrame", value))
    elif not isinstance(value, type):
        yield from _attributes(name, value)


def _items(name: str, container: dict[object, object] | list[object] | tuple[object, ...]) -> Members:
    items = dict.items(container) if isinstance(container, dict) else enumerate(container)
    most = FIRST_ITEMS
    if isinstance(container, list) and container and is_instance(container[0], "torch.utils.data", "Dataset"):
        most = MOST_OBJECTS  # each part of a concatenation may have a generator or an epoch of its own
    for key, item in islice(items, most):
        yield f"{name}[{key!r}]", item


def _object_columns(name: str, frame: "pd.DataFrame") -> Members:
    for at, kind in enumerate(frame.dtypes):
        if kind == np.dtype("O"):
            yield f"{name}[{frame.columns[at]!r}]", frame.iloc[:, at].to_numpy()


def _attributes(name: str, value: object) -> Members:
    """Its own, and those of its classes that the user wrote."""
    for key, item in list(getattr(value, "__dict__", {}).items()):
        yield f"{name}.{key}", item
    for kind in type(value).__mro__:
        if is_user_module(kind.__module__):
            yield from ((f"{name}.{key}", item) for key, item in vars(kind).items())


def _variables(function: types.FunctionType) -> Members:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            yield name, cell.cell_contents
    for inner in [code, *(each for each in code.co_consts if isinstance(each, types.CodeType))]:
        yield from ((name, function.__globals__[name]) for name in inner.co_names if name in function.__globals__)
