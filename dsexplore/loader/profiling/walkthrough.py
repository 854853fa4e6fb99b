"""Follows one batch line by line, untimed: the order of its steps, what each gives, and what is decoded."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from dsexplore.base.aliases import Batch, Value
from dsexplore.base.errors import one_line
from dsexplore.loader.profiling import decoders
from dsexplore.loader.profiling.cuts import Cuts
from dsexplore.loader.profiling.decoders import Clip, Picture
from dsexplore.loader.profiling.places import LOADER_ITSELF, Order, Place, Places, Spot, is_users, module_of
from dsexplore.loader.profiling.shapes import described, leaves, pictures

FOLLOWED_SECONDS = 1.0  # the later samples of a longer batch are only watched for the pictures that they decode
MOST_SECONDS = 3.0  # and so is the rest of a sample that is still at work by then
LOOKS = 3  # at what a step gives, before it is taken to give no picture or array
PUT_OFF = "decoding, which Image.open puts off"


class Given(NamedTuple):
    """The first picture that a step gave."""

    place: Place
    picture: Value


@dataclass
class _Running:
    """A frame that is being followed."""

    outer: Spot
    spot: Spot
    is_users: bool
    variables: dict[str, Value] | None = None  # as they were before its current line; None before the first


class Walkthrough:
    def __init__(self, places: Places, followed_seconds: float = FOLLOWED_SECONDS) -> None:
        self.order = Order()
        self.gives: dict[Place, str] = {}
        self.flow: list[Given] = []
        self.pictures: list[Picture] = []
        self.cuts = Cuts()
        self.put_off: dict[Place, Place] = {}  # a step that first touches a picture, and the step that decodes it then
        self.openers: dict[Place, Place] = {}  # each such decoding, and the step that opened the picture
        self.failure = ""
        self._places = places
        self._followed_seconds = followed_seconds
        self._running: dict[FrameType, _Running] = {}
        self._opened: dict[int, Place] = {}  # by the id of a picture that is not yet decoded
        self._decoding: list[FrameType] = []
        self._has_counted = False
        self._began = 0.0
        self._is_late = False
        self._looks = Counter[Place]()

    def follow(self, batches: Iterator[Batch]) -> Batch:
        self._began = time.perf_counter()
        sys.settrace(self._trace)
        try:
            batch = next(batches)
        finally:
            sys.settrace(None)
        self._running.clear()
        if self._places.collating:
            self._finish(self._places.collating, batch)
        return batch

    def _trace(self, frame: FrameType, event: str, value: Value) -> Any:
        if self.failure:
            return None
        try:
            if event == "call":
                self._on_call(frame)
            elif event == "line" and frame in self._running:
                self._on_line(frame, self._running[frame])
            elif event == "return" and frame in self._running:
                self._on_return(frame, self._running.pop(frame), value)
        except Exception as error:  # which would otherwise be raised inside the user's code
            self.failure = one_line(error)
        return self._trace if frame in self._running else None

    def _on_call(self, frame: FrameType) -> None:
        is_decoder = decoders.is_decoder(frame)
        self._is_late = self._is_late or time.perf_counter() - self._began > MOST_SECONDS
        if self._is_late and not is_decoder:
            return
        caller = self._running.get(frame.f_back) if frame.f_back else None
        outer = caller.spot if caller else Spot()
        spot = outer if self._is_late else self._places.enter(outer, frame, frame.f_lineno)
        running = _Running(outer, spot, is_users(frame))
        self._running[frame] = running
        frame.f_trace_lines = running.is_users
        if caller and caller.is_users and not running.is_users:
            self.cuts.see(dict(frame.f_locals))
        if is_decoder:
            self._begin_decoding(frame, spot.place)

    def _on_line(self, frame: FrameType, running: _Running) -> None:
        if time.perf_counter() - self._began > MOST_SECONDS:
            self._is_late = True
            frame.f_trace_lines = False
        spot = self._places.enter(running.outer, frame, frame.f_lineno)
        before = running.variables
        running.variables = dict(frame.f_locals)
        if before is not None:
            made = [value for name, value in running.variables.items() if before.get(name) is not value]
            self.cuts.see(made)
            if spot.place != running.spot.place:
                self._finish(running.spot.place, made)
        running.spot = spot
        self.cuts.before_line(frame)

    def _on_return(self, frame: FrameType, running: _Running, value: Value) -> None:
        place = running.spot.place
        if self._decoding and frame is self._decoding[-1]:
            self._end_decoding(frame, value)
        elif frame.f_code.co_name == "open" and module_of(frame) == "PIL.Image":
            self._opened[id(value)] = place
        if running.is_users:
            self.cuts.see(value)
        if place != running.outer.place:
            self._finish(place, value)
            if running.outer.place == LOADER_ITSELF and not self._is_late:
                self._end_sample(value)

    def _end_sample(self, sample: Value) -> None:
        self.cuts.see(sample)
        self.cuts.close()
        self.order.next_sample()
        self._is_late = time.perf_counter() - self._began > self._followed_seconds

    def _finish(self, place: Place, value: Value) -> None:
        self.order.note(place)
        if not self.gives.get(place) and self._looks[place] < LOOKS:
            self._looks[place] += 1
            self.gives[place] = described(value)
            picture = next((leaf for leaf in leaves(value) if pictures(leaf)), None)
            if picture is not None:
                self.flow.append(Given(place, picture))

    def _begin_decoding(self, frame: FrameType, place: Place) -> None:
        """Decoders call each other, and only one of them counts what comes of it."""
        if not self._decoding:
            self._has_counted = False
        self._decoding.append(frame)
        image = decoders.undecoded(frame)
        if image is None or self._has_counted:
            return
        self._has_counted = True
        self.pictures.append(decoders.pillow_picture(image))
        opener = self._opened.pop(id(image), place)
        if opener != place and not self._is_late:
            decoding = Place(PUT_OFF, opener.where, opener.line)
            self.put_off[place] = decoding
            self.openers[decoding] = opener
            self._finish(decoding, image)

    def _end_decoding(self, frame: FrameType, value: Value) -> None:
        self._decoding.pop()
        found = None if self._has_counted else decoders.decoded(frame, value)
        if isinstance(found, Picture):
            self.pictures.append(found)
        elif isinstance(found, Clip) and not self._is_late:
            self.cuts.add(found)
        self._has_counted = self._has_counted or found is not None
