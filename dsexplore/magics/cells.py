"""Runs the body of `%%dsexplore memory` or `%%dsexplore h5` as IPython runs a cell, inside a profiler."""

import ast
import inspect
from collections.abc import Coroutine
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from dsexplore.base.errors import DsexploreError

CALL = "get_ipython().run_cell_magic('dsexplore', "  # what IPython makes of such a cell


def profile_cell(shell: Any, recorder: AbstractContextManager[Any], name: str, cell: str) -> Any:
    """The profile, which is also kept under `name`. For a cell with `await`, a coroutine that gives it."""
    __tracebackhide__ = True
    running = _run(shell, recorder, name, _compiled(shell, cell))
    return running if _awaits(shell, cell) else _finished(running)


def await_where_needed(shell: Any, lines: list[str]) -> list[str]:
    """An input transformer: a magic cannot await, so the cell has to await the magic."""
    if len(lines) == 1 and lines[0].startswith(CALL):
        _line, cell = ast.literal_eval("(" + lines[0].removeprefix(CALL))
        if _awaits(shell, cell):
            return [f"await {lines[0]}"]
    return lines


def _awaits(shell: Any, cell: str) -> bool:
    return bool(shell.should_run_async(cell, transformed_cell=shell.transform_cell(cell)))


def _compiled(shell: Any, cell: str) -> list[CodeType]:
    """The statements, and then the last expression if it is to be shown."""
    source = "\n" + shell.transform_cell(cell)  # the blank line is the magic's
    file = shell.compile.cache(source, shell.displayhook.prompt_count, source)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0
    tree = ast.parse(source, file)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr) or shell.displayhook.semicolon_at_end_of_expression(source):
        return [compile(tree, file, "exec", flags)]
    tree.body.pop()
    return [compile(tree, file, "exec", flags), compile(ast.Expression(last.value), file, "eval", flags)]


async def _run(shell: Any, recorder: AbstractContextManager[Any], name: str, parts: list[CodeType]) -> Any:
    # Not `run_cell`, whose traceback would keep alive all that a stopped cell held.
    __tracebackhide__ = True
    profile = value = None
    try:
        with recorder as profile:
            shell.user_ns[name] = profile
            for code in parts:
                outcome = eval(code, shell.user_global_ns, shell.user_ns)
                value = await outcome if code.co_flags & inspect.CO_COROUTINE else outcome
    except BaseException as error:
        if profile is not None:
            display(profile)
        elif isinstance(error, DsexploreError):
            raise UsageError(str(error)) from None
        raise
    if value is not None:
        display(value)
    return profile


def _finished(running: Coroutine[Any, None, Any]) -> Any:
    """The result of a coroutine that never waits."""
    __tracebackhide__ = True
    try:
        running.send(None)
    except StopIteration as end:
        return end.value
