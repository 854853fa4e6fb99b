"""What all widgets share: their scripts, their static forms, and the threads that serve their clicks."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from dsexplore.base.errors import one_line
from dsexplore.base.secrets import redact_nested
from dsexplore.base.threads import Worker, call_later
from dsexplore.report.markup import STYLE
from dsexplore.widgets import saved
from dsexplore.widgets.lifetime import lifetimes

STATIC = Path(__file__).parent / "static"
View = dict[str, Any]  # plain JSON, for the JavaScript or from it
Answer = tuple[object, list[bytes]]  # to a message with an id: plain JSON, and buffers
SETTLING_SECONDS = 0.3  # a click changes several traits, and the static form follows once


def script(*names: str) -> str:
    """One module from plain files, which share a scope in place of importing each other. The last has `render`."""
    files = ("common", *names, "life")
    return "\n".join((STATIC / f"{name}.js").read_text(encoding="utf-8") for name in files)


class Widget(anywidget.AnyWidget):
    """A click calls one of the methods named in `actions`, so Python can do whatever a click does.

    State and messages can end up in a saved notebook, so their text loses its secrets. A trait that is tagged
    `verbatim` holds HTML or code, which had theirs taken out as they were made.

    It shows as two outputs: a static form, which follows its state, and then the live view, which hides that form.
    It lives while a cell shows it or the user holds it, and closes when it is collected.
    """

    _css = STYLE + (STATIC / "widgets.css").read_text(encoding="utf-8")
    _identity = traitlets.Unicode().tag(sync=True)  # the model's id, which anywidget does not tell a view
    _saved: str | None = None  # the static form in the notebook
    _is_changed = False  # since that was made
    actions: tuple[str, ...] = ()
    busy = traitlets.Bool(False).tag(sync=True)
    error = traitlets.Unicode("").tag(sync=True)

    def __init__(self, **traits: object) -> None:
        super().__init__(**traits)
        self._identity = self.model_id
        self._worker = Worker("dsexplore-widget")  # one, so that clicks keep their order
        self._executors: dict[str, Worker] = {}  # of the actions that should not wait for that one
        self._saving = threading.RLock()
        self.on_msg(type(self)._receive)  # unbound, so that the widget does not hold itself
        lifetimes.add(self)

    def __setattr__(self, name: str, value: object) -> None:
        is_state = not name.startswith("_") and self.has_trait(name) and self.trait_metadata(name, "sync")
        if is_state and not self.trait_metadata(name, "verbatim"):
            value = redact_nested(value)
        super().__setattr__(name, value)

    def send(self, content: object, buffers: list[bytes] | None = None) -> None:
        super().send(redact_nested(content), buffers)

    def _receive(self, message: View, _buffers: object) -> None:
        if message.get("receipt"):
            self.send({"receipt": True})
        if "is_shown" in message:
            lifetimes.hear(self, message["is_shown"])
        if message.get("action") in self.actions:
            self._executor_for(message["action"]).submit(self._serve, getattr(self, message["action"]), message)

    def _executor_for(self, action: str) -> Worker:
        return self._executors.get(action, self._worker)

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

    def _abandon(self) -> None:
        """No cell shows it and no variable names it. End any long work, which would keep it alive."""

    def _is_working(self) -> bool:
        """Whether a thread of its own still holds it."""
        return any(worker.is_running for worker in (self._worker, *self._executors.values()))

    def close(self) -> None:
        """Take it off the page."""
        if self.comm is None:
            return
        if lifetimes.remove(self):
            with self._saving:
                saved.update(self._identity, "", "")
                self._saved = None
        self.layout.close()
        super().close()

    def _ipython_display_(self) -> None:
        if self.comm is None:  # it is closed
            return saved.show(None, self._repr_html_(), redact_nested(repr(self)))
        with self._saving:
            lifetimes.show(self)
            self._saved = ""  # so that a change from now on is noticed
            self._saved = self._static_form()
            saved.show(self._identity, self._saved, redact_nested(repr(self)))
        saved.show_view(*super()._repr_mimebundle_() or ({}, {}))

    @traitlets.observe(traitlets.All)
    def _save_soon(self, _change: object) -> None:
        if self._saved is not None and not self._is_changed and lifetimes.is_shown(self):
            self._is_changed = True
            call_later(SETTLING_SECONDS, self._save)

    def _save(self) -> None:
        """Bring the static form up to date, if a trait has changed."""
        with self._saving:
            if not self._is_changed:
                return
            self._is_changed = False
            if self._saved is not None and (form := self._static_form()) != self._saved:
                self._saved = form
                saved.update(self._identity, form, redact_nested(repr(self)))

    def _static_form(self) -> str:
        return saved.form(self._identity, self._repr_html_(), self.get_state())

    def _repr_html_(self) -> str:
        """What shows where widgets do not run."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: object) -> tuple[View, View]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return {**data, "text/plain": redact_nested(repr(self)), "text/html": self._repr_html_()}, metadata
