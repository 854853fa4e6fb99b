import pickle as _pickle
import sys as _sys
from typing import Any as _Any


class _ByValue:
    def __init__(self, value: _Any) -> None:
        self.value = value

    def __call__(self, *arguments: _Any) -> _Any:
        return self.value(*arguments)

    def __reduce__(self) -> _Any:
        import cloudpickle

        return _pickle.loads, (cloudpickle.dumps(self.value),)


def _sendable(function: _Any) -> _Any:
    """A worker that is not forked cannot import a notebook's cell, so from there it gets the code itself."""
    module = _sys.modules.get(_sendable.__module__ or "")
    is_in_file = hasattr(module, "__file__") and getattr(module, "_sendable", None) is _sendable
    return function if is_in_file else _ByValue(function)
