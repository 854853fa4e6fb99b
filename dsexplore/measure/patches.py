"""Wraps methods of other libraries for a while, without importing those libraries."""

import functools
import importlib.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

Method = Callable[..., Any]
Wrapper = Callable[[Method], Method]
ModulePatch = Callable[[ModuleType], None]

_lock = threading.RLock()
# Layers that were undone while another lay on top of them, and the method below each. They pass calls straight on.
_undone: weakref.WeakKeyDictionary[Method, Method] = weakref.WeakKeyDictionary()

if hasattr(os, "register_at_fork"):  # a fork must not inherit the lock from a thread that it does not have
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Layer(NamedTuple):
    owner: type
    name: str
    method: Method
    below: Method


class Patches:
    """Several may wrap one method, in any threads. Once all are undone, in any order, the class is as it was."""

    def __init__(self) -> None:
        self._layers: list[_Layer] = []
        self._awaited: dict[str, ModulePatch] = {}
        self._searching: set[tuple[int, str]] = set()
        self._is_undone = False

    def wrap(self, owner: type, name: str, wrapper: Wrapper) -> None:
        """Replace a method with `wrapper(method)`."""
        with _lock:
            if self._is_undone:  # an import in another thread ended after the block
                return
            below = vars(owner)[name]
            wrapped = wrapper(below)

            @functools.wraps(below)
            def layer(*arguments: object, **options: object) -> object:
                method = below if self._is_undone else wrapped
                return method(*arguments, **options)

            self._layers.append(_Layer(owner, name, layer, below))
            setattr(owner, name, layer)

    def when_imported(self, module: str, patch: ModulePatch) -> None:
        """Call `patch(module)` now, or as soon as the user's code has imported it."""
        if module in sys.modules:
            patch(importlib.import_module(module))  # which waits for a thread that is still importing it
            return
        self._awaited[module] = patch
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        """Python asks this at each import."""
        patch = self._awaited.get(name)
        search = (threading.get_ident(), name)
        if patch is None or search in self._searching:
            return None
        self._searching.add(search)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(search)
        if spec is not None:
            _after_execution(spec.loader, patch)
        return spec

    def undo(self) -> None:
        with _lock:
            self._is_undone = True
            while self._layers:
                owner, name, layer, below = self._layers.pop()
                _undone[layer] = below
                while vars(owner).get(name) in _undone:
                    setattr(owner, name, _undone.pop(vars(owner)[name]))
        self._awaited.clear()
        with suppress(ValueError):
            sys.meta_path.remove(self)


def _after_execution(loader: Any, patch: ModulePatch) -> None:
    execute = loader.exec_module  # which may be that of other patches that wait for the module

    def execute_and_patch(module: ModuleType) -> None:
        vars(loader).pop("exec_module", None)
        execute(module)
        patch(module)

    loader.exec_module = execute_and_patch
