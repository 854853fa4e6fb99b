"""What a call into a library depends on, and what it changes. Whatever is not listed is unknown.

Nothing here imports a library or calls one: a live object is looked for among the modules that are loaded. A nature
holds for arguments that are plain data. A function that is passed, as in `sorted(rows, key=f)`, has its own.
"""

import ast
import inspect
import re
import types
from typing import Any, Literal

from dsexplore.loader.cheaper import known_arguments as arguments
from dsexplore.loader.cheaper import known_functions as functions
from dsexplore.loader.cheaper import known_methods as methods
from dsexplore.loader.cheaper.known_identity import Table, is_from, is_instance, is_ufunc, name_in, within
from dsexplore.loader.cheaper.known_methods import FILE_PICTURE_NAMES, SMALL_ATTRIBUTES
from dsexplore.loader.cheaper.known_steps import (
    PLAIN_TYPES,
    TRANSFORM_PACKAGES,
    holds_settings,
    nature_of_step,
    settings_of,
)

__all__ = [
    "FILE_PICTURE_NAMES",
    "SMALL_ATTRIBUTES",
    "Nature",
    "copies",
    "holds_settings",
    "nature_of",
    "nature_of_method",
    "settings_of",
]

Nature = Literal["lookup", "asks", "lists", "reads", "fixed", "changes", "random", "unknown"]

FUNCTIONS: list[tuple[Nature, Table]] = [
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

DATA_CLASSES: Table = {
    "builtins": "dict list tuple",
    "pathlib": "PurePath",
    "numpy": "ndarray",
    "torch": "Tensor",
    "pandas": "DataFrame Series",
    "PIL.Image": "Image",
}
# A subclass of those that comes from elsewhere may give any method another meaning.
DATA_PACKAGES = (*DATA_CLASSES, "PIL", "collections")


def nature_of(function: object, call: ast.Call | None = None) -> Nature:
    """The nature of a call to a library's function, class, bound method or transform.

    Without `call`, it is that of a call which leaves every optional argument out.
    """
    if not callable(function):
        return "unknown"
    for nature, table in FUNCTIONS:
        if name := name_in(table, function):
            return _with_arguments(nature, name, function, call)
    if is_ufunc(function):
        return _with_arguments("fixed", "ufunc", function, call)
    if _draws(function):
        return "random"
    if isinstance(function, types.MethodType | types.BuiltinMethodType):
        return _nature_of_bound(function, call)
    return nature_of_step(function)


def nature_of_method(name: str, call: ast.Call) -> Nature:
    """The nature of a method of plain data whose type is not known.

    `picture.resize(size)` is fixed and `array.resize(size)` is not, and only the second returns nothing. So a call
    whose result is thrown away is never to be taken for a fixed one.
    """
    nature = next((nature for nature, names in METHODS if name in names), None)
    if nature is None:
        edits_tensor = name.endswith("_") and name[:-1] in methods.FIXED | methods.FIXED_AND_NEW | {"add"}
        return "changes" if edits_tensor and name != "resize_" else "unknown"
    if nature == "reads":
        return nature if arguments.opens_to_read(arguments.given(["mode"] * (name == "open"), call)) else "unknown"
    if nature == "lists":
        return nature if arguments.lists_one_folder(call) else "unknown"
    if name == "format":  # its keywords are the user's own
        return nature
    position = methods.OUT_POSITIONS.get(name, 0)
    given = arguments.given([*map(str, range(position)), "out"], call, position and position + 1)
    return _with_outputs(_of_namesake(name, call) or nature, given)


def copies(function_or_method_name: object) -> bool:
    """Whether the result of a call that reads or is fixed shares no memory with an argument or the receiver.

    The copy of a list or a dict is new, and its items are not.
    """
    function = function_or_method_name
    if isinstance(function, str):
        return function in methods.FIXED_AND_NEW or function in methods.READS
    return is_ufunc(function) or any(name_in(table, function) for table in (functions.FIXED_AND_NEW, functions.READS))


def _of_namesake(name: str, call: ast.Call) -> Nature | None:
    """The nature of a method that several types have, where the arguments tell that it is not the listed one."""
    first = call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
    keywords = {keyword.arg for keyword in call.keywords}
    if name == "replace" and len(call.args) < 2:  # a path's, which moves the file
        return "unknown"
    if name == "copy" and (call.args or keywords):  # a path's writes a file, and a table's may be a view
        return "unknown"
    if name == "resize" and (isinstance(first, int) or "refcheck" in keywords):  # an array's
        return "changes"
    if name == "partition" and isinstance(first, str):
        return "lookup"
    return None


def _with_arguments(nature: Nature, name: str, function: Any, call: ast.Call | None) -> Nature:
    """The nature that a listed function has with the arguments of this call."""
    if nature in ("random", "changes", "lookup", "asks"):
        return nature
    if nature == "lists":
        return nature if arguments.lists_one_folder(call) else "unknown"
    given = arguments.given_to(name, function, call)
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
    call = call or ast.Call(ast.Name(name), [], [])
    package = str(type(owner).__module__)
    if isinstance(method, types.MethodType) and not _is_own_method(owner, method):
        return "unknown"
    if type(owner) is re.Pattern:
        return "lookup" if name in functions.LOOKUP["re"].split() else "unknown"
    if type(owner) in PLAIN_TYPES or is_instance(owner, DATA_CLASSES):
        return nature_of_method(name, call) if within(package, DATA_PACKAGES) else "unknown"
    return _with_outputs(nature_of_step(owner, name), arguments.given([], call))


def _is_own_method(owner: object, method: types.MethodType) -> bool:
    """Whether `method` came with its owner's class, and was not patched in."""
    return is_from(str(type(owner).__module__), method.__func__)


def _draws(function: Any) -> bool:
    """Whether `function` is, or belongs to, a generator, a clock or a random transform."""
    if isinstance(function, types.MethodType | types.BuiltinMethodType):
        if function.__name__ in ("now", "today", "utcnow"):
            return True
        if function.__self__ is not None:
            return _draws(function.__self__)
    if isinstance(function, types.ModuleType):
        return within(function.__name__, functions.RANDOM_MODULES)
    defined = function if inspect.isroutine(function) or isinstance(function, type) else type(function)
    module = str(getattr(defined, "__module__", ""))
    name = getattr(defined, "__qualname__", "")
    if within(module, functions.RANDOM_MODULES) or name_in(functions.RANDOM, defined):
        return True
    return within(module, TRANSFORM_PACKAGES) and (name.startswith("Rand") or name.endswith(".get_params"))
