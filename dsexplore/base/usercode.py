"""Tells the user's own code from the libraries that it calls, and names its lines."""

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

TRIAL_MODULE = "dsexplore_trial"  # the name under which a child imports the code that it measures
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, PACKAGE)
LIBRARY_PARTS = {"site-packages", "dist-packages", f"{TRIAL_MODULE}.py"}
SHOWN_CHARACTERS = 100

_expressions: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def ipython_shell() -> Any:
    """The running IPython, or None. It is never imported here."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def kernel_shell() -> Any:
    """IPython's shell where a notebook runs this, and else None."""
    return ipython_shell() if hasattr(ipython_shell(), "kernel") else None


def cell_request(shell: Any) -> dict[str, Any]:
    """What the front end has said of the running cell."""
    return (getattr(shell, "parent_header", None) or {}).get("metadata") or {}


def output_name() -> str:
    """While IPython shows the value of a cell: where it keeps that, as "Out[7]". Any loop may overwrite `_`."""
    shell = ipython_shell()
    if not shell:
        return ""
    showing = type(shell.displayhook).compute_format_data.__code__  # no flag tells in every release and front end
    is_shown = any(frame.f_code is showing for frame, _ in traceback.walk_stack(sys._getframe()))
    return f"Out[{shell.displayhook.prompt_count}]" if is_shown else ""


def cell_files() -> list[str]:
    """The names under which `linecache` has the cells that IPython has run, oldest first."""
    shell = ipython_shell()
    return [name for name in list(linecache.cache) if shell and shell.compile.format_code_name(name)]


class Line(NamedTuple):
    """A place in the user's code. Turn it into text in the kernel: no child has the source of a notebook cell."""

    file: str
    number: int
    function: str

    @property
    def place(self) -> str:
        """Such as "train.py, line 12" or "cell [3], line 2"."""
        shell = ipython_shell()
        cell = shell.compile.format_code_name(self.file) if shell else None
        name = f"cell {cell[1].removeprefix('In')}" if cell else os.path.basename(self.file)
        return f"{name}, line {self.number}"

    @property
    def text(self) -> str:
        """The source of the line, where it can be had."""
        return linecache.getline(self.file, self.number).strip()[:SHOWN_CHARACTERS]

    def __str__(self) -> str:
        inside = "" if self.function == "<module>" else f", in {self.function}"
        return self.place + inside + (f": `{self.text}`" if self.text else "")


@cache
def is_user_file(file: str) -> bool:
    """Anything but Python's own library, installed packages and dsexplore. The demo's datasets play the user's part."""
    if file.startswith(PACKAGE + "demo" + os.sep):
        return True
    is_compiled = file.startswith("<frozen") or file.endswith((".pyx", ".pxi"))
    return not (is_compiled or file.startswith(LIBRARY_FOLDERS) or LIBRARY_PARTS & set(file.split(os.sep)))


def is_user_module(name: str) -> bool:
    """A notebook, a script, or a module that is not installed."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(file and is_user_file(file))


def innermost(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    """The first of these frames that is the user's, as `traceback.walk_stack` gives them."""
    for frame, number in frames:
        if is_user_file(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, number, frame.f_code.co_name)
    return None


def name_of(value: object, fallback: str) -> str:
    """The user's variable that holds this value, for a cell that can be run as it is shown."""
    variables = list(vars(sys.modules["__main__"]).items())
    variables += [(expression, held) for held, expression in list(_expressions.items())]
    return next((name for name, held in variables if held is value and not name.startswith("_")), fallback)


def note_expression(value: object, expression: str) -> None:
    """Have `name_of` give this for a value that dsexplore has made, and that no variable holds."""
    with suppress(TypeError):  # a list cannot be referred to weakly, and goes without a name
        _expressions[value] = expression


def root_cause(error: BaseException) -> BaseException:
    """The exception that libraries have wrapped in their own."""
    return root_cause(error.__cause__) if error.__cause__ else error


def raised_at(error: BaseException) -> Line | None:
    """The user's line that is nearest to where the exception, or its cause, was raised."""
    deeper = raised_at(error.__cause__) if error.__cause__ else None
    return deeper or innermost(reversed(list(traceback.walk_tb(error.__traceback__))))
