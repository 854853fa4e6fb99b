"""A copy of a framework's object, on which its hooks can set what they like. Data and weights are shared."""

import argparse
import copy
import types
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_module

DEPTH = 4  # reaches as far as `self.sets["train"].dataset.transform = …`
MOST_MEMBERS = 64  # a longer container holds samples, so it is copied and they are not


def scratch_copy(original: Any) -> Any:
    """A deep copy would double a dataset in memory and the model, and fail on an open file."""
    return _with_own_attributes(original, DEPTH, {})


def _copy(value: Any, depth: int, made: dict[int, Any]) -> Any:
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, types.MethodType) and id(value.__self__) in made:
        return types.MethodType(value.__func__, made[id(value.__self__)])
    if depth < 0:
        return value
    if type(value) in (list, set) or isinstance(value, dict):
        return _with_own_members(value, depth, made)
    return _with_own_attributes(value, depth, made) if _is_set_by_hooks(value) else value


def _is_set_by_hooks(value: object) -> bool:
    """What closes its files when it goes is left alone, as the copy would close the original's."""
    kind = type(value)
    is_plain = hasattr(value, "__dict__") and kind.__new__ is object.__new__ and not getattr(kind, "__slots__", ())
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return True
    if not is_plain or hasattr(kind, "__del__") or is_instance(value, "torch.nn", "Module"):
        return False
    is_of_library = is_instance(value, "torch.utils.data", "Dataset") or is_instance(value, "accelerate", "Accelerator")
    return is_of_library or is_user_module(kind.__module__)


def _with_own_attributes(original: Any, depth: int, made: dict[int, Any]) -> Any:
    """Not by `copy.copy`, as a class may leave much out of what it pickles."""
    kind: Any = type(original)
    double = kind.__new__(kind)
    made[id(original)] = double
    vars(double).update({name: _copy(value, depth - 1, made) for name, value in vars(original).items()})
    return double


def _with_own_members(container: Any, depth: int, made: dict[int, Any]) -> Any:
    double = copy.copy(container)
    made[id(container)] = double
    if len(container) <= MOST_MEMBERS and not isinstance(container, set):
        for key, member in container.items() if isinstance(container, dict) else enumerate(container):
            if (its_copy := _copy(member, depth - 1, made)) is not member:
                double[key] = its_copy
    return double
