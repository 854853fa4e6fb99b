"""Finds a live object in a table of names. Only modules that are loaded are looked at, and none is imported."""

import sys
import types
from typing import Any

# For each module, the names in it, with white space between them.
Table = dict[str, str]

# These import a name when it is first asked for, so it is known by where it was defined.
LAZY_PACKAGES = ("librosa", "skimage", "transformers")
# Packages that define or wrap some functions of another library.
BORROWED_FROM = {"decorator", "numpy", "uarray"}


def name_in(table: Table, function: object) -> str | None:
    """The dotted name under which `table` lists a function or a class, unless a user's own has taken its place."""
    for module, names in table.items():
        found = loaded(module)
        for name in names.split() if found else ():
            if found.get(name) is function or _is_lazily(module, name, function):
                return f"{module}.{name}" if is_from(module, function) else None
    return None


def is_from(module: str, function: object) -> bool:
    """Whether the code that `function` runs is a library's. A patch may bear the name of what it wraps."""
    if isinstance(function, types.FunctionType):
        origin = function.__globals__.get("__name__")
    else:
        origin = (function if isinstance(function, type) else type(function)).__module__
    package = str(origin).partition(".")[0]
    if package in ("functools", "unittest", "__main__"):
        return False
    is_compiled = package.startswith("_cython")
    return is_compiled or package in {module.partition(".")[0], *BORROWED_FROM, *sys.stdlib_module_names}


def home(defined: object) -> str:
    """The module that defines a function or a class, or "" if that does not hold it."""
    module = str(getattr(defined, "__module__", ""))
    return module if loaded(module).get(getattr(defined, "__name__", "")) is defined else ""


def is_instance(value: object, table: Table) -> bool:
    classes = [loaded(module).get(name) for module, names in table.items() for name in names.split()]
    return any(base is each for base in type(value).__mro__ for each in classes)


def is_ufunc(function: object) -> bool:
    """Whether `function` is a ufunc of NumPy or SciPy. `np.frompyfunc` and numba make others, from any code."""
    if type(function) is not loaded("numpy").get("ufunc"):
        return False
    return any(function is each for module in ("numpy", "scipy.special") for each in loaded(module).values())


def loaded(module: str) -> dict[str, Any]:
    """The names that a module holds now. Even `vars` would make one that loads lazily run."""
    found = sys.modules.get(module)
    return object.__getattribute__(found, "__dict__") if isinstance(found, types.ModuleType) else {}


def within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _is_lazily(module: str, name: str, function: object) -> bool:
    if not module.startswith(LAZY_PACKAGES) or not isinstance(function, types.FunctionType | type):
        return False
    return function.__name__ == name and within(home(function), (module,))
