"""What all readings of one dataset share: what changes as it trains, and the names of the code that is written."""

import ast
import builtins
import itertools
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dsexplore.base.usercode import is_user_module
from dsexplore.loader.cheaper.trees import expression, load
from dsexplore.loader.cheaper.values import Kind, Value, is_immutable
from dsexplore.loader.structure import EPOCH_NAMES

RECIPES = "dsexplore.loader.recipes"
UNSET = Value(is_opaque=True)
OWN_NAMES = {"self", "index", "_kept", "_item", "_file", "_fixed", "_rows"}


@dataclass
class Context:
    """`vouched` has the functions that the user says are fixed."""

    vouched: Sequence[object] = ()
    moving: set[str] = field(default_factory=lambda: set(EPOCH_NAMES))  # attributes and globals that are written to
    moving_objects: set[int] = field(default_factory=set)  # the ids of what those hold
    rebound: set[str] = field(default_factory=set)  # globals that are assigned
    line_kinds: dict[tuple[str, int], Kind] = field(default_factory=dict)
    # The variables that stand for modules, and for the globals of the user's functions.
    outer: dict[str, Value] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=lambda: OWN_NAMES | set(dir(builtins)))
    _aliases: dict[str, str] = field(default_factory=dict)

    def fresh(self, name: str) -> str:
        """A variable that nothing has yet, as like this one as can be."""
        name = name.strip("_") if name.startswith("__") else name
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        found = next(each for each in itertools.chain([name], numbered) if each not in self._taken)
        self._taken.add(found)
        return found

    def module(self, module: types.ModuleType, name: str) -> Value:
        """A library, which the export imports."""
        if module.__name__ not in self._aliases:
            alias = self._aliases[module.__name__] = self.fresh(name)
            package, _, last = module.__name__.rpartition(".")
            is_member = getattr(sys.modules.get(package), last, None) is module
            statement = f"from {package} import {last}" if is_member else f"import {module.__name__}"
            self.imports[alias] = statement if statement.endswith(f" {alias}") else f"{statement} as {alias}"
            self.outer[alias] = Value(load(alias), load(alias), module, is_constant=True)
        return self.outer[self._aliases[module.__name__]]

    def variable(self, function: types.FunctionType, handle: ast.expr | None, name: str) -> Value:
        """What a name means that a function reads and does not set. `handle` leads to the function."""
        free = function.__code__.co_freevars
        try:
            if name in free:
                value = (function.__closure__ or ())[free.index(name)].cell_contents
            else:
                value = function.__globals__[name]
        except (KeyError, ValueError):
            return builtin(name)
        if is_library(value):
            return self.module(value, name)
        if handle is None:  # a model, which uses only what the export defines
            return self.outer.setdefault(name, Value(load(name), load(name), value, is_constant=True))
        path = place_of(function, handle, name)
        if (key := ast.dump(path)) not in self._aliases:
            alias = self._aliases[key] = self.fresh(name)
            is_imported = getattr(value, "__name__", None) == name and _is_librarys(value)
            owner = frozenset() if is_imported or is_immutable(value) else frozenset([name])
            self.outer[alias] = Value(load(alias), path, value, is_constant=is_imported, owner=owner)
        return self.outer[self._aliases[key]]


def place_of(function: types.FunctionType, handle: ast.expr, name: str) -> ast.expr:
    """The expression of one of a function's outer variables."""
    free = function.__code__.co_freevars
    if name in free:
        return expression("f.__closure__[at].cell_contents", f=handle, at=ast.Constant(free.index(name)))
    return expression("f.__globals__[name]", f=handle, name=ast.Constant(name))


def builtin(name: str) -> Value:
    return (
        Value(load(name), load(name), getattr(builtins, name), is_constant=True) if hasattr(builtins, name) else UNSET
    )


def is_library(value: Any) -> bool:
    """Whether it is a module, and not one of the user's."""
    if not isinstance(value, types.ModuleType):
        return False
    return sys.modules.get(value.__name__) is value and not is_user_module(value.__name__)


def _is_librarys(value: object) -> bool:
    return callable(value) and not is_user_module(str(getattr(value, "__module__", "")))
