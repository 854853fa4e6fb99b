import contextlib as _contextlib
import operator as _operator
import warnings as _warnings
from typing import Any as _Any

from dsexplore.loader.recipes.kept_values import _mark, _settings
from dsexplore.search.recipes.sending import _sendable


def _lines_for(dataset: _Any, choices: list[_Any]) -> _Any:
    for mark, relies_on, lines in choices:
        with _contextlib.suppress(Exception):
            if _mark(relies_on(dataset), _settings).hex() == mark:
                return lines


def _twin(dataset: _Any, rewritten: _Any, kept: _Any, otherwise: _Any, again: _Any) -> _Any:
    """A subclass that shares the dataset's attributes. With `otherwise`, the rewritten lines make a whole batch."""
    chosen: dict[int, _Any] = {}  # anew for each batch

    def item(part: _Any, index: _Any, otherwise: _Any = _operator.getitem) -> _Any:
        chosen[id(part)] = lines = chosen.get(id(part)) or _lines_for(part, choices)
        sample = (lines or otherwise)(part, index)
        if not lines and not _lines_for(part, choices):  # a first sample may open what the others use
            message = f"The source or the transforms of this {type(part).__name__} are not those that were measured"
            _warnings.warn(f"{message}, so it runs unchanged. Tune it again.", stacklevel=1)
        return sample

    def rows(_: _Any, indices: _Any) -> _Any:
        chosen.clear()
        return item(dataset, indices, otherwise) if otherwise else [item(dataset, index) for index in indices]

    def row(twin: _Any, index: _Any) -> _Any:
        return dataset[index] if otherwise or isinstance(index, list | slice) else rows(twin, [index])[0]

    choices = rewritten(kept, item)
    members = {"__getitem__": row, "__getitems__": rows, "_unchanged_dataset": dataset, "__del__": lambda _: None}
    members["__reduce_ex__"] = lambda *_: (_sendable(again), (dataset,))  # for a worker that is not forked
    kind = type(dataset)
    twin: _Any = object.__new__(type(kind.__name__, (kind,), {**members, "__module__": kind.__module__}))
    object.__setattr__(twin, "__dict__", vars(dataset))
    return twin
