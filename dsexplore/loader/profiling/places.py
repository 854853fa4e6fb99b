"""Says at which step of a sample a running frame is. The clock and the walkthrough both ask here."""

import ast
import functools
import linecache
import re
from collections.abc import Iterable, Iterator
from inspect import isgeneratorfunction
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

from dsexplore.base.aliases import Dataset, Value
from dsexplore.base.optional import is_instance
from dsexplore.base.units import listed
from dsexplore.base.usercode import Line, is_user_file, is_user_module
from dsexplore.loader.profiling.stacks import CALL_METHODS, COLLATING, SEQUENCES, own_object
from dsexplore.measure.reach import FIRST_ITEMS, walk

FETCH_METHODS = ("__getitem__", "__getitems__")
TRANSFORM_MODULES = re.compile(r"transforms|mentations|^kornia|^imgaug")
COLUMN_DECODERS = {
    ("datasets.features.image", "decode_example"): "Image",
    ("datasets.features.audio", "decode_example"): "Audio",
    ("datasets.features._torchcodec", "__getitem__"): "Audio",  # where `datasets` 4 and later decodes it
    ("datasets.features.video", "decode_example"): "Video",
}
WRAPPERS = re.compile(r"^dataset(\.dataset\b|\.datasets\[\d+\])*\.")
NAMED_CHOICES = 3  # of a OneOf, so that its name fits a plot


class Place(NamedTuple):
    """A step. A line of the user's has no `name`: its source is its name."""

    name: str
    where: str = ""
    line: Line | None = None
    more_lines: int = 0  # of its statement


LOADER_ITSELF = Place("the loader's own work")
COLUMN_PLACES = {feature: Place(f"decoding {feature} columns", "datasets") for feature in COLUMN_DECODERS.values()}


class Spot(NamedTuple):
    """Where a frame is, and what the frames below it can still change about that."""

    place: Place = LOADER_ITSELF
    has_lines: bool = True  # whether a line of the user's is a step of its own
    is_final: bool = False


@functools.cache
def statements(file: str) -> dict[int, ast.stmt]:
    """The innermost statement of each line, where the source can be had."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the file has been edited since it was imported
        return {}
    found = {}
    for node in ast.walk(tree):  # outer ones first
        if isinstance(node, ast.stmt):
            found.update(dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), node))
    return found


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def is_users(frame: FrameType) -> bool:
    """Not code that a library has generated, as for a dataclass or a decorator."""
    code = frame.f_code
    if code.co_filename.startswith("<"):
        return code.co_name != "__init__" and is_user_module(module_of(frame))
    return is_user_file(code.co_filename)


def _line_place(code: CodeType, number: int | None) -> Place:
    """A statement of several lines is one step."""
    number = number or code.co_firstlineno  # some instructions have no line
    statement = statements(code.co_filename).get(number)
    if statement is None or hasattr(statement, "body") or hasattr(statement, "cases"):
        return Place("", line=Line(code.co_filename, number, code.co_name))
    more_lines = (statement.end_lineno or number) - statement.lineno
    return Place("", line=Line(code.co_filename, statement.lineno, code.co_name), more_lines=more_lines)


def _is_sequence(value: object) -> bool:
    """Not albumentations' OneOf and the like, which choose among their members."""
    return any(kind.__name__.endswith(SEQUENCES) and kind.__name__ != "BaseCompose" for kind in type(value).__mro__)


def _is_library_transform(value: object) -> bool:
    module = type(value).__module__
    if is_user_module(module) or not callable(value):
        return False
    return bool(TRANSFORM_MODULES.search(module)) or is_instance(value, "torch.nn", "Module")


def _is_library_dataset(value: object) -> bool:
    if is_instance(value, "torch.utils.data", "Subset", "ConcatDataset"):
        return False
    return is_instance(value, "torch.utils.data", "Dataset") or is_instance(value, "datasets", "Dataset")


def _function(value: object) -> object:
    while isinstance(value, functools.partial):
        value = value.func
    return getattr(value, "__func__", value)


def _name(value: object) -> str:
    """Such as "Resize", or "OneOf(Blur, Sharpen)" for one that chooses among others."""
    value = _function(value)
    name = str(getattr(value, "__name__", type(value).__name__)).strip("<>")
    members = getattr(value, "transforms", ()) if _is_library_transform(value) else ()
    choices = [_name(each) for each in members if _is_library_transform(each)] if isinstance(members, Iterable) else []
    return f"{name}({listed(choices, NAMED_CHOICES)})" if choices else name


def _members(path: str, value: Value) -> Iterator[tuple[str, object]]:
    """What may be steps inside it: the items of a list of transforms, or the function that loads a file."""
    if isinstance(value, list | tuple) or is_instance(value, "torch.nn", "Sequential", "ModuleList"):
        yield from ((f"{path}[{at}]", member) for at, member in enumerate(islice(value, FIRST_ITEMS)))
    elif "loader" in getattr(value, "__dict__", {}):
        yield f"{path}.loader", value.loader


def _where(path: str) -> str:
    """Such as "transform[2]". It is the same in each part of a concatenation, so that their steps are added up."""
    path = re.sub(r"(?<=\w|\])\.transforms(?=\[)", "", WRAPPERS.sub("", path))
    return re.sub(r"\._modules\['(\w+)'\]", r"[\1]", path)


class Places:
    """The steps of one loader. `subjects` has the callable behind each that is no line."""

    def __init__(self, dataset: Dataset, collate: object | None) -> None:
        self.dataset = dataset
        self.subjects: dict[Place, object] = {}
        self._objects: dict[int, tuple[Place, object]] = {}  # each is held, so that its id is not used again
        self._functions: dict[CodeType, Place] = {}
        self.collating: Place | None = None
        if collate is not None:
            self.collating = Place(COLLATING, _name(collate))
            self.subjects[self.collating] = collate
        reached = list(walk({"dataset": dataset}))
        members = [member for path, value in reached for member in _members(path, value)]
        for path, value in [*members, *(each for each in reached if _is_library_transform(each[1]))]:
            # A generator pulls from the stages before it, so its time is not its own.
            if callable(value) and not (isinstance(value, type) or _is_sequence(value) or isgeneratorfunction(value)):
                self._add(Place(_name(value), _where(path)), value)

    def _add(self, place: Place, value: object) -> None:
        self.subjects.setdefault(place, value)
        function = _function(value)
        if isinstance(code := getattr(function, "__code__", None), CodeType):
            self._functions.setdefault(code, place)
        else:
            self._objects.setdefault(id(function), (place, function))

    def of_stack(self, stack: Iterable[tuple[FrameType, int]]) -> Place:
        """The frames come with their lines, outermost first."""
        spot = Spot()
        for frame, number in stack:
            spot = self.enter(spot, frame, number)
        return spot.place

    def enter(self, outer: Spot, frame: FrameType, number: int) -> Spot:
        """The spot of a frame at a line, given that of its caller."""
        if outer.is_final:
            return outer
        name = frame.f_code.co_name
        if self.collating and name == COLLATING:
            return Spot(self.collating, is_final=True)
        if place := self._functions.get(frame.f_code):
            return Spot(place, has_lines=False, is_final=not is_users(frame))
        if name in CALL_METHODS and (spot := self._of_call(outer, own_object(frame))):
            return spot
        if is_users(frame):
            is_comprehension = name.startswith("<") and name != "<lambda>"
            return Spot(_line_place(frame.f_code, number)) if outer.has_lines and not is_comprehension else outer
        return self._of_library(outer, frame)

    def _of_call(self, outer: Spot, called: object) -> Spot | None:
        if _is_sequence(called):  # its own work counts toward what called it
            return outer
        if id(called) in self._objects:
            place = self._objects[id(called)][0]
        elif _is_library_transform(called):  # made anew for each sample
            place = Place(_name(called), outer.place.where, outer.place.line)
            self.subjects.setdefault(place, called)
        else:
            return None
        return Spot(place, has_lines=False, is_final=not is_user_module(type(called).__module__))

    def _of_library(self, outer: Spot, frame: FrameType) -> Spot:
        name = frame.f_code.co_name
        module = module_of(frame)
        if feature := COLUMN_DECODERS.get((module, name)):
            return Spot(COLUMN_PLACES[feature], is_final=True)
        if name in FETCH_METHODS and _is_library_dataset(dataset := own_object(frame)):
            owner = next(kind for kind in type(dataset).__mro__ if not is_user_module(kind.__module__))
            return Spot(Place(f"{owner.__name__}.__getitem__", module.partition(".")[0]), outer.has_lines)
        # The stages of a pipeline pull from each other, so there the innermost is the one at work.
        if module.startswith("webdataset.") and module != "webdataset.pipeline" and not name.startswith("<"):
            return Spot(Place(module.removeprefix("webdataset."), "webdataset"), outer.has_lines)
        return outer


class Order:
    """Steps in the order in which they first end. One that only some samples have comes after those before it."""

    def __init__(self) -> None:
        self._places: list[Place] = []
        self._reached = 0  # the sample in hand has come this far in the list

    def note(self, place: Place) -> None:
        if place not in self._places:
            self._places.insert(self._reached or len(self._places), place)
        self._reached = max(self._reached, self._places.index(place) + 1)

    def note_alone(self, place: Place) -> None:
        """Where it is not known when samples end: a new step comes after the one that was noted last."""
        self.note(place)
        self._reached = self._places.index(place) + 1

    def next_sample(self) -> None:
        self._reached = 0

    def __iter__(self) -> Iterator[Place]:
        return iter(self._places)
