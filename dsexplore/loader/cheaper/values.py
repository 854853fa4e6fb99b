"""What is known of a value without running the code, and what a piece of code does."""

import ast
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.base.units import MIB
from dsexplore.base.usercode import Line
from dsexplore.loader.recipes.kept_values import _flat, _plain

Kind = Literal["fixed", "random", "unknown"]
ABSENT: Any = object()  # in place of an example
NEW = "#"  # starts the tag of an object that the sample's own code has made
GIVEN = "given"  # the tag of whatever was there before the statements that are read
MOST_KEY_ITEMS = 4096  # a container that is read whole goes into each key, so it has to be small
MOST_SETTINGS = 5  # in a list that is not one of rows, such as the names of stems
MOST_KEY_BYTES = 4 * MIB
DATA_PACKAGES = {"builtins", "collections", "pathlib", "numpy", "torch", "pandas", "PIL", "h5py"}
SETTINGS_PACKAGES = {"os", "types", "easydict", "addict", "omegaconf", "ml_collections", "yacs", "pyarrow", "scipy"}


@dataclass(frozen=True)
class Value:
    """`source` works it out cheaply from the variables at the start, and `path` from the dataset alone.

    With a `path` it is the same for every row, and `example` is the value itself. Otherwise `example` is that of some
    row, and tells only its type. Tags say what an edit would reach: `owner` has those of the object itself, and
    `holds` those of its items. An attribute's tag is its name.
    """

    source: ast.expr | None = None
    path: ast.expr | None = None
    example: Any = ABSENT
    is_constant: bool = False  # a literal, or a name of a library
    is_drawn: bool = False  # it may be another in the next epoch
    is_picked: bool = False  # it belongs to a row that was drawn, so it comes again together with that row's file
    is_opaque: bool = False  # unknown code gave it, so it may be any object
    role: Literal["", "open file", "fixed step", "random step"] = ""
    owner: frozenset[str] = frozenset()
    holds: frozenset[str] = frozenset()
    items: tuple["Value", ...] | None = None  # of a tuple
    holder: "Value | None" = None  # of which it is an attribute or an item

    @property
    def tags(self) -> frozenset[str]:
        return self.owner | self.holds


def literal(value: Any) -> Value:
    node = ast.Constant(value)
    return Value(node, node, value, is_constant=True)


def package_of(example: object) -> str:
    return str(type(example).__module__).partition(".")[0]


def is_immutable(example: object) -> bool:
    is_path = package_of(example) == "pathlib"
    return is_path or isinstance(example, str | bytes | int | float | np.generic | range | type(None))


def has_data_methods(example: object) -> bool:
    """Whether its methods are those of text, containers, arrays, pictures or tables."""
    if example is ABSENT or is_immutable(example):
        return True
    is_container = isinstance(example, list | tuple | dict | np.ndarray) or is_instance(example, "torch", "Tensor")
    return package_of(example) in DATA_PACKAGES and (is_container or package_of(example) in ("pandas", "PIL", "h5py"))


def can_hold_only_numbers(example: object) -> bool:
    return is_immutable(example) or isinstance(example, np.ndarray) or is_instance(example, "torch", "Tensor")


def is_large(example: Any) -> bool:
    if isinstance(size := getattr(example, "nbytes", None), int):
        return size > MOST_KEY_BYTES
    is_container = isinstance(example, list | tuple | dict | set) or is_instance(example, "pandas", "DataFrame")
    return is_container and len(example) > MOST_KEY_ITEMS


def can_be_key(example: object) -> bool:
    try:
        _flat(example, [], _plain)
    except Exception:
        return False
    return True


def first_item(container: Any) -> Any:
    """An example of what it holds."""
    if isinstance(container, dict):
        container = container.values()
    elif not isinstance(container, list | tuple | range | np.ndarray) or not np.iterable(container):
        return ABSENT
    return next(iter(container), ABSENT)


def as_item_of(container: Value, item: Value) -> Value:
    """What is drawn from a list of rows is picked. What is drawn from a few settings, such as sizes, is not."""
    rows = container.example
    is_of_rows = container.path is not None and isinstance(rows, Sized) and len(rows) > MOST_SETTINGS
    return replace(item, is_drawn=False, is_picked=True) if item.is_drawn and is_of_rows else item


class Premise(NamedTuple):
    """An expression of the dataset, and the value which it has to have for what was read to hold."""

    path: ast.expr
    value: object


class Doubt(NamedTuple):
    """`reason` completes "It is not kept, as". `function` is what is not known, where that is a call."""

    reason: str
    line: Line
    function: object = None


Mark = Literal[
    "work",  # a call that decodes or computes, and that would be the same in the next epoch
    "draw",
    "discarded draw",  # such as a shuffle or a seeding
    "uses a draw",
    "file",
    "picked",  # it reads a file, or another part of a row, that was picked at random
    "unnamed file",  # it reads a file whose path is not known at its start
    "opaque",  # it uses a value that unknown code gave
    "edit",  # in place
    "edits given",
    "file picture",  # it may use what only a picture that was opened from a file has
    "followed",  # it calls a function that was read
]


class Choice(NamedTuple):
    """An item is taken from one of several datasets."""

    datasets: Sequence[object]


Event = Mark | ast.expr | Premise | Doubt | Choice


@dataclass(frozen=True)
class Effects:
    """The events of a piece of code. An expression among them is something that it reads."""

    events: Sequence[Event] = field(default_factory=list)

    def has(self, *marks: Mark) -> bool:
        return any(isinstance(event, str) and event in marks for event in self.events)

    def each(self, kind: Any) -> list[Any]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def kind(self) -> Kind:
        if self.has("draw"):
            return "random"
        return "unknown" if self.each(Doubt) else "fixed"

    @property
    def can_be_kept(self) -> bool:
        return self.kind == "fixed" and not self.has("uses a draw", "unnamed file", "edits given")
