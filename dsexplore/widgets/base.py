"""What all widgets share: their scripts, their static forms, and the thread that serves their clicks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from dsexplore.base.errors import one_line
from dsexplore.base.secrets import redact_nested
from dsexplore.report.markup import STYLE

STATIC = Path(__file__).parent / "static"
View = dict[str, Any]  # plain JSON, for the JavaScript or from it
Answer = tuple[object, list[bytes]]  # to a message with an id: plain JSON, and buffers


def script(*names: str) -> str:
    """One module from plain files, which share a scope in place of importing each other."""
    return "\n".join((STATIC / f"{name}.js").read_text(encoding="utf-8") for name in ("common", *names))


class Widget(anywidget.AnyWidget):
    """A click calls one of the methods named in `actions`, so Python can do whatever a click does.

    State and messages can end up in a saved notebook, so their text loses its secrets. A trait that is tagged
    `verbatim` holds HTML or code, which had theirs taken out as they were made.
    """

    _css = STYLE + (STATIC / "widgets.css").read_text(encoding="utf-8")
    actions: tuple[str, ...] = ()
    busy = traitlets.Bool(False).tag(sync=True)
    error = traitlets.Unicode("").tag(sync=True)

    def __init__(self, **traits: object) -> None:
        super().__init__(**traits)
        self._worker = ThreadPoolExecutor(1, "dsexplore-widget")  # one, so that clicks keep their order
        self.on_msg(self._receive)

    def __setattr__(self, name: str, value: object) -> None:
        is_state = not name.startswith("_") and self.has_trait(name) and self.trait_metadata(name, "sync")
        if is_state and not self.trait_metadata(name, "verbatim"):
            value = redact_nested(value)
        super().__setattr__(name, value)

    def send(self, content: object, buffers: list[bytes] | None = None) -> None:
        super().send(redact_nested(content), buffers)

    def _receive(self, _widget: object, message: View, _buffers: object) -> None:
        if message.get("action") in self.actions:
            self._executor_for(message["action"]).submit(self._serve, getattr(self, message["action"]), message)

    def _executor_for(self, action: str) -> ThreadPoolExecutor:
        return self._worker

    def _serve(self, method: Callable[..., Answer], message: View) -> None:
        """A message with an id wants an answer. Any other changes the widget's state."""
        arguments = message.get("arguments", [])
        if "id" in message:
            try:
                value, buffers = method(*arguments)
                self.send({"id": message["id"], "value": value}, buffers)
            except Exception as error:
                self.send({"id": message["id"], "error": one_line(error)})
            return
        with self.hold_sync():
            self.busy = True
            self.error = ""
        try:
            method(*arguments)
        except Exception as error:  # Jupyter would show it nowhere
            self.error = one_line(error)
        finally:
            self.busy = False

    def _repr_html_(self) -> str:
        """What shows where widgets do not run."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: object) -> tuple[View, View]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return {**data, "text/plain": redact_nested(repr(self)), "text/html": self._repr_html_()}, metadata
