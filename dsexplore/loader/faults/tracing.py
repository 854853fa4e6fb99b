"""Follows one sample line by line: which files it reads, and at which step it first has NaN or infinity."""

import itertools
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from dsexplore.base.aliases import Sample, Value
from dsexplore.base.usercode import Line, is_user_file
from dsexplore.loader.faults.oddities import Described, described, non_finite
from dsexplore.loader.faults.traces import Origin
from dsexplore.loader.profiling.places import Place, Places, Spot, is_users

LONGEST_PATH = 4096
NAMED_EVENTS = 20_000  # calls and returns of one sample; to look at more would make it seem stuck
USUAL_INPUTS = 16  # that are kept of each step


def _files_among(values: Iterable[Value]) -> list[str]:
    """By their names, as sound and picture libraries open files in C, where Python does not see it."""
    names = [os.fspath(value) for value in values if isinstance(value, str | os.PathLike)]
    names = [name for name in names if isinstance(name, str) and len(name) < LONGEST_PATH and "." in name]
    return [name for name in names if not name.endswith(".py") and is_user_file(name) and os.path.isfile(name)]


def files_at(error: BaseException) -> list[str]:
    """Those that the innermost call which names any had in hand."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if files := _files_among(frame.f_locals.values()):
            return list(dict.fromkeys(files))
    return _files_among([getattr(error, "filename", None)])


@contextmanager
def naming_files(note: Callable[[str], None]) -> Iterator[None]:
    """Notes each file as it first comes into a call's hands, for a process that may not live to be asked.

    Where it gives up, the last note is empty.
    """
    seen = set[str]()
    events = itertools.count()

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if next(events) == NAMED_EVENTS:
            sys.setprofile(before)
            note("")
        elif event in ("call", "c_call"):
            for file in _files_among(frame.f_locals.values()):
                if file not in seen:
                    seen.add(file)
                    note(file)

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(before)


def _arrays(variables: Mapping[str, Value]) -> dict[str, Value]:
    """A plain float may well start at infinity, and a mapping that is no dict may read files."""
    return {
        name: value
        for name, value in variables.items()
        if hasattr(value, "shape") or type(value) in (dict, list, tuple)
    }


def _inputs(variables: Mapping[str, Value]) -> Described:
    found: Described = {}
    for name, value in _arrays(variables).items():
        found |= {f"`{key}`": each for key, each in described(value, name, enters_objects=False).items()}
    return found


@dataclass
class _Running:
    outer: Spot
    spot: Spot
    line: Line | None = None  # the user's, that is running
    inputs: Described = field(default_factory=dict)


class Trace:
    """What comes after the `origin` of a NaN is not followed.

    `given` has the arrays that went into the origin, and `usual` those of the steps that went well. `key` is that of
    the last webdataset sample in hand.
    """

    def __init__(self, places: Places) -> None:
        self.files: dict[str, None] = {}
        self.usual = defaultdict[Origin, list[Described]](list)
        self.given: Described = {}
        self.key = ""
        self.origin: Origin | None = None
        self._places = places
        self._running: dict[FrameType, _Running] = {}

    def follow(self, make: Callable[[], Sample]) -> Sample:
        before = sys.gettrace()
        sys.settrace(self._trace)
        try:
            return make()
        finally:
            sys.settrace(before)
            self._running.clear()

    def _trace(self, frame: FrameType, event: str, value: Value) -> Any:
        if self.origin:
            return None
        with suppress(Exception):  # which would otherwise be raised inside the user's code
            if event == "call":
                self._on_call(frame)
            elif event == "line":
                self._on_line(frame, self._running[frame])
            elif event == "return":
                self._on_return(frame, self._running.pop(frame), value)
        return self._trace

    def _on_call(self, frame: FrameType) -> None:
        caller = self._running.get(frame.f_back) if frame.f_back else None
        outer = caller.spot if caller else Spot()
        running = _Running(outer, self._places.enter(outer, frame, frame.f_lineno))
        self._running[frame] = running
        frame.f_trace_lines = is_users(frame) and not outer.is_final
        self.files.update(dict.fromkeys(_files_among(frame.f_locals.values())))
        if caller and running.spot.place != outer.place and not frame.f_code.co_name.startswith("<"):
            self._finish(caller, frame.f_locals)  # what a step is given was made by its caller
            running.inputs = _inputs(frame.f_locals)

    def _on_line(self, frame: FrameType, running: _Running) -> None:
        variables = frame.f_locals
        self.files.update(dict.fromkeys(_files_among(variables.values())))
        if running.line:
            self._finish(running, variables)
        running.spot = self._places.enter(running.outer, frame, frame.f_lineno)
        running.line = Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        named = set(re.findall(r"\w+", running.line.text))
        running.inputs = _inputs({name: value for name, value in variables.items() if name in named or not named})

    def _on_return(self, frame: FrameType, running: _Running, value: Value) -> None:
        if running.line:
            self._finish(running, {**frame.f_locals, "": value})
        elif running.spot.place != running.outer.place:
            self._finish(running, {"": value})

    def _finish(self, running: _Running, variables: Mapping[str, Value]) -> None:
        step = Origin(_name(running.spot.place), running.line)
        if self.origin:
            return
        arrays = _arrays(variables)
        samples = [each for each in arrays.values() if type(each) is dict and type(each.get("__key__")) is str]
        self.key = samples[0]["__key__"] if samples else self.key
        if non_finite(arrays, enters_objects=False):
            self.origin = step
            self.given = running.inputs
        elif len(self.usual[step]) < USUAL_INPUTS:
            self.usual[step].append(running.inputs)


def _name(place: Place) -> str:
    """Such as "Normalize (transform[2])". A line of the user's has none."""
    return f"{place.name} ({place.where})" if place.name and place.where else place.name
