"""Packages that the user may not have, or may not have imported."""

import sys
from importlib import import_module
from typing import Any

from dsexplore.base.errors import MissingDependencyError, NotCheckedError


def require(module: str, extra: str) -> Any:
    """Import a package, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"This needs {module}, which cannot be imported ({error}). "
            f'Install it, or run `pip install ".[{extra}]"` in a clone of dsexplore.'
        ) from error


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: no instance exists of a class whose module was never loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def private(owner: object, name: str) -> Any:
    """An attribute that its library does not promise. Only a subject's `_internals.py` asks for one."""
    try:
        return getattr(owner, name)
    except AttributeError:
        holder = getattr(owner, "__name__", type(owner).__name__)
        raise NotCheckedError(
            f"This could not be checked, as {holder} has no {name} in this release of its library. "
            "Try a newer dsexplore, or an older release of that library."
        ) from None
