"""The values that enter the fingerprint of a map, each by the name that the user's code has for it."""

import dis
import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

from dsexplore.base.aliases import Value
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file, is_user_module
from dsexplore.search.aliases import Payload

Role = Literal["argument", "attribute", "global", "closure variable", "default", "item", "constant", "code"]

MOST_SLOTS = 3000  # which take some milliseconds to find
MOST_ITEMS = 64  # a larger container is data, and counts as one value
PLAIN = (str, bytes, int, float, type(None))


class Slot(NamedTuple):
    """`holder` is the object, function or container that has `value` under `key`. `parent` is the holder's name."""

    name: str
    role: Role
    value: Value
    holder: Value = None
    key: str = ""
    parent: str = ""


def slots(payload: Payload) -> list[Slot]:
    """Nearest first. Nothing is called but `__getstate__`."""
    function = payload["function"]
    pending = deque([Slot("self" if _is_object(function) else "function", "code", function)])
    pending.append(Slot("fn_kwargs", "code", payload["options"].get("fn_kwargs")))
    found: dict[str, Slot] = {}
    seen = set()
    while pending and len(found) < MOST_SLOTS:
        slot = pending.popleft()
        if not isinstance(slot.value, PLAIN) and id(slot.value) in seen:
            continue
        seen.add(id(slot.value))
        while slot.name in found:  # two functions may each have a variable of that name
            slot = slot._replace(name=f"{slot.name} ")
        found[slot.name] = slot
        with suppress(Exception):  # an object that will not be looked into counts as one value
            pending += [member._replace(parent=slot.name) for member in _members(slot.name, slot.value)]
    return list(found.values())


def _is_object(function: object) -> bool:
    return not isinstance(function, types.FunctionType | types.MethodType | functools.partial)


def _is_copied(thing: Value) -> bool:
    """A function or class that can be imported is hashed by its name alone."""
    found = None if thing.__module__ == "__main__" else sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is not thing


def _members(name: str, value: Value) -> Iterator[Slot]:
    if isinstance(value, types.FunctionType):
        if _is_copied(value):
            yield from _variables(value)
    elif isinstance(value, types.MethodType):
        yield Slot("self" if name == "function" else f"{name}.__self__", "code", value.__self__)
        yield Slot(f"{name}.__func__", "code", value.__func__)
    elif isinstance(value, staticmethod | classmethod | property):
        yield Slot(f"{name}.__func__", "code", value.fget if isinstance(value, property) else value.__func__)
    elif isinstance(value, functools.partial):
        yield Slot(f"{name}.func", "code", value.func)
        yield Slot(f"{name}.args", "code", value.args)
        yield from (Slot(key, "argument", item, value.keywords, key) for key, item in value.keywords.items())
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items if len(value) <= MOST_ITEMS else ():
            yield Slot(f"{name}[{key!r}]", "item", item, value, key if isinstance(key, str) else "")
    elif isinstance(value, type):
        yield from _class_members(name, value)
    else:
        yield from _attributes(name, value)


def _attributes(name: str, value: Value) -> Iterator[Slot]:
    """A module that is not installed is hashed with all its variables."""
    if isinstance(value, types.ModuleType):
        held = vars(value) if is_user_module(value.__name__) else {}
        yield from (Slot(f"{name}.{key}", "global", held[key], value, key) for key in held if not key.startswith("__"))
    elif not isinstance(value, PLAIN) and not is_instance(value, "datasets", "Dataset"):
        yield from (Slot(f"{name}.{key}", "attribute", item, value, key) for key, item in _state(value).items())
        yield from _classes([type(value)])


def _classes(kinds: Iterable[type]) -> Iterator[Slot]:
    return (Slot(kind.__name__, "code", kind) for kind in kinds if _is_copied(kind))


def _class_members(name: str, kind: type) -> Iterator[Slot]:
    if _is_copied(kind):
        own = {key: item for key, item in vars(kind).items() if callable(item) or not key.startswith("__")}
        yield from (Slot(f"{name}.{key}", "attribute", item, kind, key) for key, item in own.items())
        yield from _classes(kind.__bases__)


def _state(value: Value) -> dict[str, Value]:
    """What is pickled of its attributes."""
    kind: Value = type(value)
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return vars(value) if isinstance(value, types.SimpleNamespace) else {}
    state = value.__getstate__() if hasattr(kind, "__getstate__") else getattr(value, "__dict__", None)
    return dict(islice(state.items(), MOST_SLOTS)) if isinstance(state, dict) else {}


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """With those of its lambdas and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def _variables(function: types.FunctionType) -> Iterator[Slot]:
    code = function.__code__
    for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            yield Slot(key, "closure variable", cell.cell_contents, function, key)
    defaults = dict(
        zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    )
    for key, value in {**defaults, **(function.__kwdefaults__ or {})}.items():
        yield Slot(key, "default", value, function, key)
    if is_user_file(code.co_filename):
        for key in dict.fromkeys(_global_names(code)):
            if key in function.__globals__:
                yield Slot(key, "global", function.__globals__[key], function, key)
        for constant in (constant for inner in codes_in(code) for constant in inner.co_consts):
            if isinstance(constant, frozenset):  # which is what `word in {"a", "b"}` compiles to
                yield Slot(f"{{…}} in {function.__name__}", "constant", constant, function)


def _global_names(code: types.CodeType) -> Iterator[str]:
    """`co_names` has the names of attributes too."""
    for inner in codes_in(code):
        yield from (each.argval for each in dis.get_instructions(inner) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
