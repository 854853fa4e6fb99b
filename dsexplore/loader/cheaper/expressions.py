"""Reads expressions: where each value comes from, and what has to be the same for it to be the same."""

import ast
import dataclasses
import inspect
import itertools
import types
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, MappingView, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import Line, is_user_file
from dsexplore.loader.cheaper import known
from dsexplore.loader.cheaper.context import UNSET, Context, builtin
from dsexplore.loader.cheaper.models import is_table
from dsexplore.loader.cheaper.trees import COMPREHENSIONS, expression, load, operands, replaced, text, used
from dsexplore.loader.cheaper.values import (
    ABSENT,
    DATA_PACKAGES,
    GIVEN,
    NEW,
    SETTINGS_PACKAGES,
    Doubt,
    Effects,
    Event,
    Premise,
    Value,
    can_be_key,
    first_item,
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


class ExpressionReader(ABC):
    """`events` has all that the code does. `seen` has the value and the effects of each outermost expression."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.events: list[Event] = []
        self.seen: dict[int, tuple[Value, Effects]] = {}
        self.frames = [Frame()]
        self._tests: list[Value] = []  # that hold where it now reads, and what the loops around it go over
        self._loops: dict[int, str] = {}  # the variable of each of those loops, by its place among them
        self.edited = set[str]()  # the tags of what may have been changed in place
        self._held = defaultdict[str, set[str]](set)  # by a container's tag, the tags of what was put into it
        self._numbers = itertools.count()

    @abstractmethod
    def call(self, node: ast.Call, scope: Scope) -> Value: ...

    @abstractmethod
    def item_of_dataset(self, node: ast.expr, holder: Value, index: Value) -> Value: ...

    @abstractmethod
    def property_of(self, node: ast.Attribute, holder: Value) -> Value: ...

    @abstractmethod
    def bind(self, target: ast.expr, value: Value, scope: Scope) -> None: ...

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
        self.edited |= value.owner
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
        self.edited |= {tag for value in values for tag in value.tags if tag.startswith(NEW)}

    def is_edited(self, value: Value) -> bool:
        return value.source is not None and bool(value.tags & self.edited)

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

    def value(self, node: ast.expr, scope: Scope) -> Value:
        start = len(self.events)
        value = self._value(node, scope)
        if len(self.frames) == 1:
            self.seen[id(node)] = (value, Effects(self.events[start:]))
        return value

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        if isinstance(node, ast.Constant):
            return literal(node.value)
        if isinstance(node, ast.Name):
            return self._variable(node.id, scope)
        if isinstance(node, ast.Call):
            return self.call(node, scope)
        if isinstance(node, ast.IfExp | ast.BoolOp):
            return self._chosen(node, scope) if isinstance(node, ast.IfExp) else self._either(node, scope)
        if isinstance(node, (*COMPREHENSIONS, ast.Lambda)):
            return self._of_inner_scope(node, dict(scope))
        if isinstance(node, ast.NamedExpr):
            self.doubt(f"`{text(node)}` sets a variable within an expression")
            scope[node.target.id] = dataclasses.replace(self.forget(self.value(node.value, scope)), is_opaque=True)
            return scope[node.target.id]
        parts = [(each, self.value(each, scope)) for each in operands(node)]
        if isinstance(node, ast.Attribute):
            return self.attribute(node, parts[0][1])
        if isinstance(node, ast.Subscript):
            return self._item(node, parts)
        return self._combined(node, parts)

    def _variable(self, name: str, scope: Scope) -> Value:
        frame = self.frames[-1]
        if name in scope:
            scope[name] = self.as_it_is(scope[name])
            if self.is_edited(scope[name]):
                scope[name] = self.forget(scope[name])
            return scope[name]
        if frame.function is None:
            value = self.context.outer.get(name) or builtin(name)
        elif name in (*frame.function.__code__.co_varnames, *frame.function.__code__.co_cellvars):
            value = UNSET
        else:
            value = self.context.variable(frame.function, frame.handle, name)
        if value is UNSET:
            self.doubt(f"what `{name}` holds is not known")
        is_moving = (frame.function and name in self.context.rebound) or value.owner & self.context.moving
        return self._moving(name, value) if is_moving else value

    def _moving(self, name: str, value: Value) -> Value:
        self.doubt(f"it reads `{name}`, which changes as it trains")
        return Value(example=value.example, is_drawn=True, is_opaque=True, owner=value.owner)

    def lookup(self, node: ast.expr, parts: Parts, is_steady: bool = True) -> Value:
        """The result of a cheap operation with no effect. It keeps a source where all its operands have one."""
        values = [value for _, value in parts]
        example = _example(node, parts)
        is_passing = isinstance(example, Iterator | MappingView)  # no key can hold it
        result = Value(example=ABSENT if is_passing else example, is_drawn=any(each.is_drawn for each in values))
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

    def _combined(self, node: ast.expr, parts: Parts) -> Value:
        result = self.lookup(node, parts)
        if isinstance(node, ast.Tuple):
            is_plain = not any(isinstance(each, ast.Starred) for each in node.elts)
            items = tuple(value for _, value in parts) if is_plain else None
            return dataclasses.replace(result, owner=frozenset(), holds=result.tags, items=items)
        if isinstance(node, ast.List | ast.Dict | ast.Set):
            return dataclasses.replace(self.as_new(result), is_opaque=False)
        if isinstance(node, ast.JoinedStr | ast.Compare):
            return dataclasses.replace(result, owner=frozenset(), is_opaque=False)
        holds = frozenset[str]().union(*(value.holds for _, value in parts))  # arithmetic copies, and `+` of lists not
        return dataclasses.replace(self.as_new(result), holds=holds)

    def attribute(self, node: ast.Attribute, holder: Value) -> Value:
        example = holder.example
        name = node.attr
        if _runs_users_code(example, name):
            return self.property_of(node, holder)
        if example is ABSENT or is_instance(example, "PIL.Image", "Image"):
            if name in known.FILE_PICTURE_NAMES:
                self.events.append("file picture")
            if holder.is_opaque and name not in known.SMALL_ATTRIBUTES:
                self.doubt(f"`{text(node)}` is of an object that is not known")
        result = self.lookup(node, [(node.value, self.forget(holder) if holder.is_opaque else holder)])
        is_object = example is not ABSENT and not holder.is_constant and not can_be_key_type(example)
        if is_object and (self.context.moving & {name, "self"} or id(example) in self.context.moving_objects):
            return self._moving(name, dataclasses.replace(result, owner=frozenset([name])))
        if name in known.SMALL_ATTRIBUTES and not is_object:
            return dataclasses.replace(result, owner=frozenset(), holder=holder)
        is_state = is_object and result.owner and not any(tag.startswith(NEW) for tag in holder.owner)
        return dataclasses.replace(result, owner=frozenset([name]) if is_state else result.owner, holder=holder)

    def _item(self, node: ast.Subscript, parts: Parts) -> Value:
        holder = parts[0][1]
        index = parts[-1][1]
        if not _is_container(holder.example):
            is_one_index = len(parts) == 2 and parts[1][0] is node.slice
            return self.item_of_dataset(node, holder, index if is_one_index else self.lookup(node.slice, parts[1:]))
        if holder.items and index.is_constant and parts[-1][0] is node.slice and index.example in (0, 1):
            return holder.items[min(index.example, len(holder.items) - 1)]
        if holder.path and isinstance(index.example, str) and index.example in self.context.rebound:
            return self._moving(index.example, Value())
        if holder.example is ABSENT and index.is_constant and index.example == "array":  # decodes a sound of `datasets`
            self.consume(holder)
            self.note_work(holder)
            return Value(is_drawn=holder.is_drawn, is_opaque=holder.is_opaque, owner=holder.tags | self.new_tag())
        if holder.is_opaque:
            parts = [(node.value, self.forget(holder)), *parts[1:]]
        result = self.lookup(node, parts)
        if result.example is ABSENT and not isinstance(node.slice, ast.Slice):
            result = dataclasses.replace(result, example=first_item(holder.example))
        owner = frozenset() if is_immutable(result.example) else holder.tags
        return dataclasses.replace(result, owner=owner, is_opaque=holder.is_opaque, holder=holder)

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
            is_opaque=one.is_opaque or other.is_opaque,
            role=one.role if one.role == other.role else "",
            owner=one.owner | other.owner,
            holds=one.holds | other.holds,
        )

    def _chosen(self, node: ast.IfExp, scope: Scope) -> Value:
        test = self.value(node.test, scope)
        if (outcome := self.settled(test)) is not None:
            return self.value(node.body if outcome else node.orelse, scope)
        if test.source is None or not all(
            isinstance(each, ast.Constant | ast.Name) for each in (node.body, node.orelse)
        ):
            self.consume_test(test)
        with self.where(test):
            one = self.value(node.body, scope)
        with self.where(test, holds=False):
            other = self.value(node.orelse, scope)
        if one.source is None or other.source is None:
            self.consume_test(test)
        return self.merged(test, one, other)

    def consume_test(self, test: Value) -> None:
        is_plain = test.source is None or test.example is ABSENT or isinstance(test.example, bool)
        truth = test if is_plain else self.lookup(node := expression("bool(x)"), _truth_parts(node, test))
        self.consume(truth)

    def _either(self, node: ast.BoolOp, scope: Scope) -> Value:
        """`a and b` is `b if a else a`."""
        goes_on = isinstance(node.op, ast.And)
        first = self.value(node.values[0], scope)
        rest = node.values[1] if len(node.values) == 2 else ast.BoolOp(node.op, node.values[1:])
        if (outcome := self.settled(first)) is not None:
            return self.value(rest, scope) if outcome == goes_on else first
        start = len(self.events)
        with self.where(first, goes_on):
            second = self.value(rest, scope)
        if len(self.events) > start or second.source is None:
            self.consume_test(first)
        return self.merged(first, second, first) if goes_on else self.merged(first, first, second)

    def element(self, iterable: Value) -> Value:
        """Any of its items."""
        self.consume(iterable)
        example = next(iter(iterable.example), ABSENT) if isinstance(iterable.example, dict) else ABSENT
        example = first_item(iterable.example) if example is ABSENT else example
        owner = frozenset() if is_immutable(example) else iterable.tags
        is_opaque = iterable.is_opaque
        return Value(example=example, is_drawn=iterable.is_drawn, is_opaque=is_opaque, owner=owner, holder=iterable)

    def _of_inner_scope(self, node: Any, scope: Scope) -> Value:
        start = len(self.events)
        if isinstance(node, ast.Lambda):
            names = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
            for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
                self.consume(self.value(default, scope))
            self.consume(self.value(node.body, {**scope, **dict.fromkeys(names, Value(owner=frozenset([GIVEN])))}))
            return Value(role="fixed step" if Effects(self.events[start:]).can_be_kept else "")
        with ExitStack() as within:
            for loop in node.generators:
                self.bind(loop.target, within.enter_context(self.each_of(self.value(loop.iter, scope))), scope)
                for condition in loop.ifs:
                    self.consume_test(test := self.value(condition, scope))
                    within.enter_context(self.where(test))
            made = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            values = [self.forget(self.value(each, scope)) for each in made]
        if isinstance(node, ast.SetComp):
            self.doubt("the order of a set differs between processes")
        is_drawn = Effects(self.events[start:]).has("draw", "uses a draw")
        holds = frozenset[str]().union(*(each.tags for each in values))
        return Value(is_drawn=is_drawn, is_opaque=values[-1].is_opaque, owner=self.new_tag(), holds=holds)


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


def can_be_key_type(example: object) -> bool:
    """Data, as against an object whose attributes are the state of the dataset."""
    package = type(example).__module__.partition(".")[0]
    is_array = package in ("numpy", "pandas", "PIL", "pathlib", "h5py") or is_instance(example, "torch", "Tensor")
    return is_array or is_immutable(example) or type(example) in (list, tuple, dict)


def _is_users(function: object) -> bool:
    return isinstance(function, types.FunctionType) and is_user_file(function.__code__.co_filename)


def _runs_users_code(example: object, name: str) -> bool:
    if isinstance(example, super):
        return any(isinstance(vars(kind).get(name), property) for kind in type(example.__self__).__mro__)  # type: ignore[attr-defined]
    if example is ABSENT or isinstance(example, type | types.ModuleType):
        return False
    found = inspect.getattr_static(example, name, ABSENT)
    hook = getattr(type(example), "__getattr__" if found is ABSENT else "__getattribute__", None)
    getter = found.fget if isinstance(found, property) else getattr(type(found), "__get__", None)
    return _is_users(hook) or _is_users(getter)


def _is_container(example: object) -> bool:
    """Whether taking an item from it only looks that up."""
    if example is ABSENT:
        return True
    if is_table(example) or is_instance(example, "torch.utils.data", "Dataset"):
        return False
    if not isinstance(getattr(example, "default_factory", None), type | None):  # a lookup runs it
        return False
    getter = getattr(type(example), "__getitem__", None)
    module = getattr(getter, "__module__", None) or getattr(getter, "__objclass__", type(example)).__module__
    return module.partition(".")[0] in DATA_PACKAGES | SETTINGS_PACKAGES
