"""What the written arguments of a call say of it: whether it writes into one, or opens a file to write."""

import ast
import inspect
import re
from collections.abc import Callable
from typing import Any

# The arguments of a call, by the name of the parameter. One that `*` or `**` may hide has the value `HIDDEN`.
Given = dict[str, ast.expr]

HIDDEN = ast.Name("hidden")

# Parameters that take an array to write into.
OUTPUTS = ("out", "output", "dst", "distances", "mdict")
# Parameters that, when true, let a function write into its input.
IN_PLACE = ("inplace", "in_place", "overwrite_x", "overwrite_input", "overwrite_data", "overwrite_a")
# Functions of C that have no signature in some releases, and take a mode or an output by position.
PARAMETERS = {
    "concatenate": ["arrays", "axis", "out"],
    "dot": ["a", "b", "out"],
    "array": ["object", "dtype", "copy"],
    "VideoCapture": ["filename"],
    "imread": ["filename", "flags", "out"],
}

READING_MODES = frozenset({None, "r", "rb", "br", "rt", "tr", "c", "readonly", "copyonwrite"})


def given(parameters: list[str], call: ast.Call | None, positional: int | None = None) -> Given:
    """The arguments of `call`, for a function of which the first `positional` parameters can be given by position."""
    if call is None:
        return {}
    found: Given = {}
    by_position = parameters[:positional]
    for position, argument in enumerate(call.args[: len(by_position)]):
        if isinstance(argument, ast.Starred):
            found.update(dict.fromkeys(by_position[position:], HIDDEN))
            break
        found[by_position[position]] = argument
    found.update({keyword.arg: keyword.value for keyword in call.keywords if keyword.arg})
    if any(keyword.arg is None for keyword in call.keywords):
        return dict.fromkeys(parameters, HIDDEN) | found
    return found


def given_to(name: str, function: Callable[..., Any], call: ast.Call | None) -> Given:
    """The arguments of `call` to a live function, which is listed under `name`."""
    if name.startswith("cv2.") and function.__name__ not in PARAMETERS:
        return _given_to_opencv(function, call)
    if type(function).__name__ == "ufunc":
        ufunc: Any = function
        return given([*map(str, range(ufunc.nin)), *["out"] * ufunc.nout], call)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        names = PARAMETERS.get(getattr(function, "__name__", ""), [])
        return given([*names, "out"], call, len(names))
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    found = given([each.name for each in named], call, sum(each.kind != each.KEYWORD_ONLY for each in named))
    if ".distance_transform" in name and "indices" in found:  # elsewhere, indices are read
        found["out"] = found["indices"]
    return found


def _given_to_opencv(function: Callable[..., Any], call: ast.Call | None) -> Given:
    """The arguments of `call` to a function of OpenCV, with whichever it writes into as `out`.

    The signatures are in the docstring, as `resize(src, dsize[, dst[, fx]]) -> dst`.
    """
    signatures = re.findall(r"^\w+\((.*)\) -> (.*)$", function.__doc__ or "", re.MULTILINE)
    found: Given = {} if signatures else {"out": HIDDEN}
    for inputs, outputs in signatures:
        arguments = given(re.findall(r"\w+", inputs), call)
        for name in re.findall(r"\w+", outputs):
            if name in arguments and may_be_array(arguments[name]):
                found["out"] = arguments[name]
    return found


def is_constant(argument: ast.expr, *values: object) -> bool:
    return isinstance(argument, ast.Constant) and argument.value in values


def may_be_array(argument: ast.expr) -> bool:
    """False for a constant, a flag such as `cv2.INTER_AREA`, and a dtype such as `np.float32`."""
    if isinstance(argument, ast.Attribute) and isinstance(argument.value, ast.Name):
        return argument.value.id not in ("cv2", "cv", "np", "numpy")
    if isinstance(argument, ast.UnaryOp):
        return may_be_array(argument.operand)
    return not isinstance(argument, ast.Constant)


def writes_into_one(arguments: Given) -> bool:
    if any(may_be_array(arguments[name]) for name in OUTPUTS if name in arguments):
        return True
    return any(not is_constant(arguments[name], False, None) for name in IN_PLACE if name in arguments)


def opens_to_read(arguments: Given) -> bool:
    modes = [arguments[name] for name in ("mode", "mmap_mode") if name in arguments]
    return all(is_constant(mode, *READING_MODES) for mode in modes)


def lists_one_folder(call: ast.Call | None) -> bool:
    """False where the pattern, as far as it is written in the call, has a wildcard for a folder."""
    if call is None:
        return True
    if any(keyword.arg in (None, "recursive", "root_dir", "dir_fd") for keyword in call.keywords):
        return False
    pieces = [node for node in ast.walk(call) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    if any(re.search(r"\*\*|[*?\[].*[/\\]", str(piece.value)) for piece in pieces):
        return False
    joins = [node for node in ast.walk(call) if isinstance(node, ast.Call) and node is not call]
    folders = [ast.unparse(folder) for join in joins for folder in join.args[:-1]]
    divided = [
        ast.unparse(node.left)
        for node in ast.walk(call)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
    ]
    return not any("*" in folder or "?" in folder for folder in folders + divided)


def may_be_sizes(call: ast.Call | None) -> bool:
    """Whether a constructor such as `torch.FloatTensor` is given sizes, for which it leaves its memory as it was."""
    if call is None or not call.args:
        return False
    first = call.args[0]
    if len(call.args) > 1 or isinstance(first, ast.Constant | ast.Starred):
        return True
    return re.search(r"^len\(|\.size\(\w*\)$|\.shape(\[[^]]*\])?$", ast.unparse(first)) is not None
