"""The private names of other libraries that the widgets use."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ipywidgets

from dsexplore.base.errors import NotCheckedError
from dsexplore.base.optional import private


def end_workers(iterator: object) -> None:
    """Those of a DataLoader's iterator, now. Any other iterator's end when it is collected, and nothing is claimed."""
    with suppress(NotCheckedError):
        private(iterator, "_shutdown_workers")()


def hold_weakly(widget: Any, after_message: Callable[[], None]) -> None:
    """ipywidgets keeps every widget for the kernel's life, in its registry and as the listener of its comm."""
    with suppress(NotCheckedError):
        handler = weakref.WeakMethod(private(widget, "_handle_msg"))
        private(ipywidgets.widgets.widget, "_instances")[widget.model_id] = weakref.proxy(widget)

        def receive(message: object) -> None:
            if handle := handler():
                handle(message)
            del handle
            after_message()

        widget.comm.on_msg(receive)


def forget_output(shell: Any, value: object) -> None:
    """IPython keeps the value of every cell, as `Out[7]` and `_7`, and the last three as `_`, `__` and `___`."""
    outputs = shell.user_ns.get("_oh", {})
    for number in [number for number, held in list(outputs.items()) if held is value]:
        del outputs[number]
        for names in (shell.user_ns, shell.user_ns_hidden):
            names.pop(f"_{number}", None)
    for name in ("_", "__", "___"):
        if getattr(shell.displayhook, name, None) is value:
            setattr(shell.displayhook, name, "")
            for names in (shell.user_ns, shell.user_ns_hidden):
                if names.get(name) is value:
                    names[name] = ""
    if getattr(shell.last_execution_result, "result", None) is value:
        shell.last_execution_result.result = None
