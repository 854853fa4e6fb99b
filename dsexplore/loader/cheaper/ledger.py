"""Notes what code does as it is read: what it depends on, what it changes, and under which tests."""

import ast
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, MappingView, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dsexplore.base.usercode import Line
from dsexplore.loader.cheaper import known
from dsexplore.loader.cheaper.context import Context, builtin
from dsexplore.loader.cheaper.trees import expression, load, replaced, text, used
from dsexplore.loader.cheaper.values import (
    ABSENT,
    GIVEN,
    NEW,
    Doubt,
    Event,
    Premise,
    Value,
    can_be_key,
    first_item,
    has_data_methods,
    is_immutable,
    is_large,
    literal,
)

Scope = dict[str, Value]


REPEATABLE = (list, tuple, range, np.ndarray, type(ABSENT))  # a key can go over them again


Parts = Sequence[tuple[ast.expr, Value]]  # the operands of a node, each with its value


@dataclass
class Frame:
    """A function that is being read. The outermost is the code that is written, and has no `function`."""

    function: Any = None
    handle: ast.expr | None = None
    line: Line = field(default_factory=lambda: Line("", 0, ""))


class Ledger:
    """`events` has all that the code does."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.events: list[Event] = []
        self.frames = [Frame()]
        self._tests: list[Value] = []  # that hold where it now reads, and what the loops around it go over
        self._loops: dict[int, str] = {}  # the variable of each of those loops, by its place among them
        self._edited = set[str]()  # the tags of what may have been changed in place
        self.written = set[str]()  # and of what surely is
        self._held = defaultdict[str, set[str]](set)  # by a container's tag, the tags of what was put into it
        self._numbers = itertools.count()

    def doubt(self, reason: str, function: object = None) -> None:
        self.events.append(Doubt(reason, self.frames[-1].line, function))

    def new_tag(self) -> frozenset[str]:
        return frozenset([f"{NEW}{next(self._numbers)}"])

    def note_work(self, *inputs: Value) -> None:
        if not any(each.is_drawn for each in (*inputs, *self._tests)):
            self.events.append("work")

    def note_read(self, source: ast.expr) -> None:
        """Under a test, it is read only where that holds, as it may raise elsewhere."""
        for at, test in reversed(list(enumerate(self._tests))):
            if test.source is not None and at in self._loops:
                each = ast.comprehension(ast.Name(self._loops[at], ast.Store()), test.source, [], 0)
                source = ast.ListComp(source, [each]) if self._loops[at] in used(source) else source
            elif test.source is not None:
                source = expression("read if test else None", read=source, test=test.source)
        self.events.append(source)

    def consume(self, value: Value) -> None:
        """The result depends on all of this value, so it goes into the key."""
        if value.is_drawn:
            self.events.append("uses a draw")
        if value.is_picked:
            self.events.append("picked")
        if value.is_opaque:
            self.events.append("opaque")
        if value.source is None:
            return
        example = value.example
        if callable(example):
            self._consume_function(value)
        elif value.is_constant or not used(value.source):
            return
        elif is_large(example):
            self.doubt(f"it reads all of `{text(value.source)}`")
        elif example is ABSENT or can_be_key(example):
            self.note_read(value.source)
        else:
            self.doubt(f"`{text(value.source)}` is a {type(example).__name__}, and not plain data")

    def _consume_function(self, value: Value) -> None:
        """Such as the key of `sorted`, or a type."""
        nature = known.nature_of(value.example)
        if nature == "random":
            self.events.append("draw")
        elif value.path is None or not (nature in ("lookup", "fixed") or isinstance(value.example, type)):
            self.doubt(f"it hands on `{text(value.source or load('a function'))}`")
        elif not value.is_constant:
            self.events.append(Premise(value.path, value.example))

    def forget(self, value: Value) -> Value:
        """The same value, which from here on cannot be told from its source."""
        self.consume(value)
        return dataclasses.replace(value, source=None, path=None, is_constant=False, items=None)

    def edit(self, value: Value) -> None:
        """It is changed in place."""
        self.events.append("edit")
        self._edited |= value.owner
        self.written |= value.owner
        outside = {tag for tag in value.owner if not tag.startswith(NEW)}
        if outside or value.is_opaque:
            self.events.append("edits given")
        self.changes_state(outside - {GIVEN})

    def put_into(self, container: Value, values: Sequence[Value]) -> None:
        for tag in container.owner:
            self._held[tag].update(*(each.tags for each in values))

    def as_it_is(self, value: Value) -> Value:
        """With all that has been put into it, through whichever variable."""
        tags = set(value.tags)
        while more := set().union(*(self._held[tag] for tag in tags)) - tags:
            tags |= more
        return dataclasses.replace(value, holds=value.holds | (tags - value.owner)) if tags != value.tags else value

    def changes_state(self, names: set[str]) -> None:
        if names:
            self.context.moving |= names
            self.doubt(f"it changes `{min(names)}`")

    def spoil(self, values: Sequence[Value]) -> None:
        """They went to code that may change them."""
        self._edited |= {tag for value in values for tag in value.tags if tag.startswith(NEW)}

    def is_edited(self, value: Value) -> bool:
        return value.source is not None and bool(value.tags & self._edited)

    @contextmanager
    def where(self, test: Value, holds: bool = True) -> Iterator[None]:
        if test.source is not None and not holds:
            test = dataclasses.replace(test, source=expression("not test", test=test.source))
        self._tests.append(test)
        yield
        self._tests.pop()

    @contextmanager
    def each_of(self, iterable: Value) -> Iterator[Value]:
        """Any item of a loop. What is read of it within is read of all items, so no source may outlast the block."""
        item = self.element(iterable)
        if iterable.source is not None and not iterable.is_opaque and isinstance(iterable.example, REPEATABLE):
            self._loops[len(self._tests)] = f"_each_{len(self._loops) + 1}"
            item = dataclasses.replace(item, source=load(self._loops[len(self._tests)]))
        with self.where(Value(item.source and iterable.source)):
            yield item
        self._loops.pop(len(self._tests), None)

    def settled(self, test: Value) -> bool | None:
        """The outcome of a test that is the same for every row."""
        if test.path is None:
            return None
        try:
            outcome = bool(test.example)
        except Exception:
            return None
        if not test.is_constant:
            self.events.append(Premise(expression("bool(test)", test=test.path), outcome))
        return outcome

    def moving(self, name: str, value: Value) -> Value:
        self.doubt(f"it reads `{name}`, which changes as it trains")
        is_handle = value.example is None or not has_data_methods(value.example)  # and not a counter or a setting
        return Value(example=value.example, is_drawn=not is_handle, is_opaque=True, owner=value.owner)

    def lookup(self, node: ast.expr, parts: Parts, is_steady: bool = True) -> Value:
        """The result of a cheap operation with no effect. It keeps a source where all its operands have one."""
        values = [value for _, value in parts]
        example = _example(node, parts)
        is_passing = isinstance(example, Iterator | MappingView)  # no key can hold it
        result = Value(example=ABSENT if is_passing else example, is_drawn=any(each.is_drawn for each in values))
        result = dataclasses.replace(result, is_picked=any(each.is_picked for each in values))
        if not is_immutable(example):
            tags = frozenset[str]().union(*(each.tags for each in values))
            result = dataclasses.replace(result, owner=tags, is_opaque=any(each.is_opaque for each in values))
        if is_passing or any(each.source is None for each in values):
            for each in values:
                self.consume(each)
            return result
        source = replaced(node, {id(part): value.source for part, value in parts if value.source})
        if not is_steady or example is ABSENT or any(each.path is None for each in values):
            return dataclasses.replace(result, source=source)
        path = replaced(node, {id(part): value.path for part, value in parts if value.path})
        is_constant = all(each.is_constant for each in values) and not isinstance(example, list | Mapping)
        return dataclasses.replace(result, source=source, path=path, is_constant=is_constant)

    def item_at(self, holder: Value, key: int | str) -> Value:
        node: Any = expression("holder[key]")
        return self.lookup(node, [(node.value, holder), (node.slice, literal(key))])

    def as_new(self, value: Value) -> Value:
        """A new container, which holds what its operands are."""
        if is_immutable(value.example):
            return value
        return dataclasses.replace(value, owner=self.new_tag(), holds=value.tags)

    def merged(self, test: Value, one: Value, other: Value) -> Value:
        """`one` where the test holds, and otherwise `other`."""
        if one is other:
            return one
        source = None
        if test.source and one.source and other.source:
            source = expression("one if test else other", one=one.source, test=test.source, other=other.source)
        else:
            for holds, value in ((True, one), (False, other)):
                with self.where(test, holds):
                    self.consume(value)
        return Value(
            source,
            example=other.example if one.example is None else one.example,
            is_drawn=test.is_drawn or one.is_drawn or other.is_drawn,
            is_picked=source is not None and (test.is_picked or one.is_picked or other.is_picked),
            is_opaque=one.is_opaque or other.is_opaque,
            role=one.role if one.role == other.role else "",
            owner=one.owner | other.owner,
            holds=one.holds | other.holds,
        )

    def consume_test(self, test: Value) -> None:
        is_plain = test.source is None or test.example is ABSENT or isinstance(test.example, bool)
        truth = test if is_plain else self.lookup(node := expression("bool(x)"), _truth_parts(node, test))
        self.consume(truth)

    def element(self, iterable: Value) -> Value:
        """Any of its items."""
        self.consume(iterable)
        example = next(iter(iterable.example), ABSENT) if isinstance(iterable.example, dict) else ABSENT
        example = first_item(iterable.example) if example is ABSENT else example
        owner = frozenset() if is_immutable(example) else iterable.tags
        is_opaque = iterable.is_opaque
        item = Value(example=example, is_drawn=iterable.is_drawn, is_opaque=is_opaque, owner=owner, holder=iterable)
        return dataclasses.replace(item, is_picked=iterable.is_picked)


def _truth_parts(node: Any, test: Value) -> Parts:
    return [(node.func, builtin("bool")), (node.args[0], test)]


def _example(node: ast.expr, parts: Parts) -> Any:
    if any(value.example is ABSENT for _, value in parts):
        return ABSENT
    tree = replaced(node, {id(part): load(f"_{at}") for at, (part, _) in enumerate(parts)})
    examples = {f"_{at}": value.example for at, (_, value) in enumerate(parts)}
    try:
        return eval(text(tree), examples)  # of an operation that is known to have no effect
    except Exception:
        return ABSENT
