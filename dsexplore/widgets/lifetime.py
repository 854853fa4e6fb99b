"""Keeps a widget alive while a cell shows it, and no longer. After that only the user's own references count."""

import gc
from typing import Any
from weakref import WeakSet

from dsexplore.base.usercode import cell_request, kernel_shell, name_of
from dsexplore.widgets._internals import forget_output, hold_weakly


class Lifetimes:
    """The kernel knows when a cell runs again or was deleted. Only a view knows when its output is cleared."""

    def __init__(self) -> None:
        self._alive: WeakSet[Any] = WeakSet()
        self._cells: dict[Any, set[str | None]] = {}  # that show each widget; None where the host names no cell
        self._wanted: set[int] = set()  # the widgets that were shown or named at the last look, or are new since
        self._is_due = False
        self._shell: Any = None

    def add(self, widget: Any) -> None:
        hold_weakly(widget, self._after_message)
        self._alive.add(widget)
        self._wanted.add(id(widget))
        if self._shell is None and (shell := kernel_shell()):
            self._shell = shell
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)

    def show(self, widget: Any) -> None:
        """The running cell shows it."""
        self._cells.setdefault(widget, set()).add(cell_request(self._shell).get("cellId"))

    def is_shown(self, widget: Any) -> bool:
        return widget in self._cells

    def hear(self, widget: Any, is_shown: bool) -> None:
        """The page has drawn a view of it, or has lost the last."""
        if is_shown:
            self._cells.setdefault(widget, {None})
        else:
            self._cells.pop(widget, None)
            self._is_due = True

    def remove(self, widget: Any) -> bool:
        """It closes. Returns whether it was shown."""
        self._alive.discard(widget)
        return self._cells.pop(widget, None) is not None

    def _before_cell(self, _info: object) -> None:
        request = cell_request(self._shell)
        gone = {request.get("cellId"), *request.get("deletedCells", ())} - {None}
        for widget, cells in list(self._cells.items()):
            cells -= gone
            if not cells:
                self._cells.pop(widget, None)

    def _after_cell(self, _result: object) -> None:
        for widget in list(self._cells):
            widget._save()  # now, as a notebook that nbconvert runs may end with this cell
        widget = None
        self._sweep()

    def _after_message(self) -> None:
        if self._is_due and self._shell:
            self._sweep()

    def _sweep(self) -> None:
        """A collection takes tenths of a second, so there is one only when a widget has just been dropped."""
        self._is_due = False
        before = self._wanted
        self._wanted = {id(widget) for widget in list(self._alive) if self._is_wanted(widget)}
        if before - self._wanted:
            self._release()
            gc.collect()

    def _is_wanted(self, widget: Any) -> bool:
        return self.is_shown(widget) or bool(name_of(widget, ""))

    def _release(self) -> None:
        for widget in list(self._alive):
            if id(widget) not in self._wanted:
                forget_output(self._shell, widget)
                widget._abandon()
                if widget._is_working():  # so it survives this collection, and needs another
                    self._wanted.add(id(widget))


lifetimes = Lifetimes()
