"""What a call into a library depends on, and what it changes. Whatever is not listed is unknown.

Nothing here imports a library or calls one: a live object is looked for among the modules that are loaded. A nature
holds for arguments that are plain data. A function that is passed, as in `sorted(rows, key=f)`, has its own.
"""

import ast
import enum
import inspect
import pathlib
import re
import sys
import types
from typing import Any, Literal

from dsexplore.loader.cheaper import known_arguments as arguments
from dsexplore.loader.cheaper import known_functions as functions
from dsexplore.loader.cheaper import known_methods as methods
from dsexplore.loader.cheaper.known_methods import FILE_PICTURE_NAMES, SMALL_ATTRIBUTES

__all__ = [
    "FILE_PICTURE_NAMES",
    "SMALL_ATTRIBUTES",
    "Nature",
    "copies",
    "holds_settings",
    "nature_of",
    "nature_of_method",
]

Nature = Literal["lookup", "asks", "lists", "reads", "fixed", "changes", "random", "unknown"]

FUNCTIONS: list[tuple[Nature, functions.Table]] = [
    ("random", functions.RANDOM),
    ("changes", functions.CHANGES),
    ("reads", functions.READS),
    ("lists", functions.LISTS),
    ("asks", functions.ASKS),
    ("lookup", functions.LOOKUP),
    ("fixed", functions.FIXED),
    ("fixed", functions.FIXED_AND_NEW),
    ("fixed", functions.FIXED_STEPS),
]
METHODS: list[tuple[Nature, frozenset[str]]] = [
    ("random", methods.RANDOM),
    ("changes", methods.CHANGES),
    ("reads", methods.READS),
    ("lists", methods.LISTS),
    ("asks", methods.ASKS),
    ("lookup", methods.LOOKUP),
    ("fixed", methods.FIXED | methods.FIXED_AND_NEW),
]

# These import a function when it is asked for, and do not keep it under its public name.
LAZY_PACKAGES = ("librosa", "skimage")
TRANSFORM_PACKAGES = (
    "torchvision.transforms",
    "torchaudio.transforms",
    "torch.nn",
    "albumentations",
    "kornia",
    "monai",
)
PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
PLAIN_CONTAINERS = (list, tuple, dict)
DATA_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "pandas": "DataFrame Series", "PIL.Image": "Image"}


def nature_of(function: object, call: ast.Call | None = None) -> Nature:
    """The nature of a call to a library's function, class, bound method or transform.

    Without `call`, it is that of a call which leaves every optional argument out.
    """
    if not callable(function):
        return "unknown"
    for nature, table in FUNCTIONS:
        if name := _name_in(table, function):
            return _with_arguments(nature, name, function, call)
    if _is_ufunc(function):
        return _with_arguments("fixed", "ufunc", function, call)
    if _draws(function):
        return "random"
    if isinstance(function, types.MethodType | types.BuiltinMethodType):
        return _nature_of_bound(function, call)
    return _nature_of_step(function)


def nature_of_method(name: str, call: ast.Call) -> Nature:
    """The nature of a method of plain data whose type is not known."""
    nature = next((nature for nature, names in METHODS if name in names), None)
    if nature is None:
        edits_tensor = name.endswith("_") and name[:-1] in methods.FIXED | methods.FIXED_AND_NEW | {"add"}
        return "changes" if edits_tensor and name != "resize_" else "unknown"
    if nature == "reads":
        return nature if arguments.opens_to_read(arguments.given(["mode"] * (name == "open"), call)) else "unknown"
    if nature == "lists":
        return nature if arguments.lists_one_folder(call) else "unknown"
    if name == "replace" and len(call.args) < 2:  # a path's, which moves the file
        return "unknown"
    if name == "copy" and (call.args or call.keywords):  # a path's writes a file, and a table's may be a view
        return "unknown"
    position = methods.OUT_POSITIONS.get(name)
    parameters = [] if position is None else [*map(str, range(position)), "out"]
    return _with_outputs(nature, arguments.given(parameters, call))


def copies(function_or_method_name: object) -> bool:
    """Whether the result of a call that reads or is fixed shares no memory with an argument or the receiver.

    The copy of a list or a dict is new, and its items are not.
    """
    function = function_or_method_name
    if isinstance(function, str):
        return function in methods.FIXED_AND_NEW or function in methods.READS
    return _is_ufunc(function) or any(_name_in(table, function) for table in (functions.FIXED_AND_NEW, functions.READS))


def holds_settings(value: object) -> bool:
    """Whether `value` is a library's transform whose behaviour lies wholly in its type and in plain attributes."""
    kind = type(value)
    if not _within(_home(kind), TRANSFORM_PACKAGES) or not hasattr(value, "__dict__"):
        return False
    return all(_is_setting(each) for each in vars(value).values())


def _is_setting(value: object) -> bool:
    if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum | pathlib.PurePath | type):
        return True
    if isinstance(value, dict):
        return all(map(_is_setting, [*value, *value.values()]))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_setting, value))
    if _is_instance(value, {"numpy": "ndarray generic dtype", "torch": "Tensor dtype device"}):
        return True
    return holds_settings(value)


def _with_arguments(nature: Nature, name: str, function: Any, call: ast.Call | None) -> Nature:
    """The nature that a listed function has with the arguments of this call."""
    if nature in ("random", "changes", "lookup", "asks"):
        return nature
    if nature == "lists":
        return nature if arguments.lists_one_folder(call) else "unknown"
    bind = arguments.given_to_opencv if name.startswith("cv2.") else arguments.given_to
    given = bind(function, call)
    if nature == "reads":
        writes = arguments.writes_into_one(given) or (name == "numpy.memmap" and "mode" not in given)
        takes_colours = name.startswith(("torchvision.", "imageio."))  # their `mode` is such as "RGB"
        return nature if not writes and (takes_colours or arguments.opens_to_read(given)) else "unknown"
    if "dither" in given and not arguments.is_constant(given["dither"], 0):
        return "random"
    if name == "ufunc" and "where" in given and "out" not in given:  # the rest of the result is left as it was
        return "unknown"
    if re.fullmatch(r"torch\.\w*Tensor", name) and arguments.may_be_sizes(call):
        return "unknown"
    nature = _with_outputs(nature, given)
    return "unknown" if nature == "changes" and isinstance(function, type) else nature


def _with_outputs(nature: Nature, given: arguments.Given) -> Nature:
    if "copy" in given and not arguments.is_constant(given["copy"], True):  # a view, or an edit in place
        return "unknown"
    if nature != "random" and arguments.writes_into_one(given):
        return "changes"
    return nature


def _nature_of_bound(method: Any, call: ast.Call | None) -> Nature:
    owner = method.__self__
    name = method.__name__
    if name in ("__call__", "forward"):
        return _nature_of_step(owner)
    if type(owner) is re.Pattern:
        return "lookup" if name in functions.LOOKUP["re"].split() else "unknown"
    if type(owner) in PLAIN_TYPES + PLAIN_CONTAINERS or isinstance(owner, pathlib.PurePath):
        return nature_of_method(name, call or ast.Call(ast.Name(name), [], []))
    if _is_instance(owner, DATA_CLASSES):
        return nature_of_method(name, call or ast.Call(ast.Name(name), [], []))
    return "unknown"


def _nature_of_step(step: object) -> Nature:
    if not _name_in(functions.FIXED_STEPS, type(step)) or not holds_settings(step):
        return "unknown"
    return "changes" if vars(step).get("inplace") else "fixed"


def _draws(function: Any) -> bool:
    """Whether `function` is, or belongs to, a generator, a clock or a random transform."""
    if isinstance(function, types.MethodType | types.BuiltinMethodType):
        owner = function.__self__
        if function.__name__ in ("now", "today", "utcnow"):
            return True
        return owner is not None and _draws(owner)
    if isinstance(function, types.ModuleType):
        return _within(function.__name__, functions.RANDOM_MODULES)
    defined = function if inspect.isroutine(function) or isinstance(function, type) else type(function)
    module = getattr(defined, "__module__", None) or ""
    name = getattr(defined, "__qualname__", "")
    if _within(module, functions.RANDOM_MODULES) or _name_in(functions.RANDOM, defined):
        return True
    return _within(module, TRANSFORM_PACKAGES) and (name.startswith("Rand") or name.endswith(".get_params"))


def _is_ufunc(function: object) -> bool:
    """Whether `function` is a ufunc of NumPy or SciPy. `np.frompyfunc` and numba make others, from any code."""
    if type(function) is not _loaded("numpy").get("ufunc"):
        return False
    return any(function is each for module in ("numpy", "scipy.special") for each in _loaded(module).values())


def _name_in(table: functions.Table, function: object) -> str | None:
    """The dotted name under which `table` lists `function`."""
    for module, names in table.items():
        found = _loaded(module)
        for name in names.split() if found else ():
            if found.get(name) is function or _is_lazily(module, name, function):
                return f"{module}.{name}"
    return None


def _is_lazily(module: str, name: str, function: object) -> bool:
    if not module.startswith(LAZY_PACKAGES) or getattr(function, "__name__", None) != name:
        return False
    return _within(_home(function), (module,))


def _home(defined: object) -> str:
    """The module that defines a function or a class, if it really holds it."""
    module = getattr(defined, "__module__", None) or ""
    return module if _loaded(module).get(getattr(defined, "__name__", "")) is defined else ""


def _is_instance(value: object, table: functions.Table) -> bool:
    classes = [_loaded(module).get(name) for module, names in table.items() for name in names.split()]
    return any(kind in classes for kind in type(value).__mro__)


def _loaded(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
