"""Reads expressions: where each value comes from, and what has to be the same for it to be the same."""

import ast
import dataclasses
import inspect
import types
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file
from dsexplore.loader.cheaper import known
from dsexplore.loader.cheaper.context import UNSET, Context, builtin
from dsexplore.loader.cheaper.ledger import Ledger, Parts, Scope
from dsexplore.loader.cheaper.models import is_table
from dsexplore.loader.cheaper.trees import COMPREHENSIONS, operands, text
from dsexplore.loader.cheaper.values import (
    ABSENT,
    DATA_PACKAGES,
    GIVEN,
    NEW,
    SETTINGS_PACKAGES,
    Effects,
    Value,
    as_item_of,
    first_item,
    is_immutable,
    literal,
    package_of,
)


class ExpressionReader(Ledger, ABC):
    """`seen` has the value and the effects of each outermost expression."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.seen: dict[int, tuple[Value, Effects]] = {}

    @abstractmethod
    def call(self, node: ast.Call, scope: Scope) -> Value: ...

    @abstractmethod
    def item_of_dataset(self, node: ast.expr, holder: Value, index: Value) -> Value: ...

    @abstractmethod
    def property_of(self, node: ast.Attribute, holder: Value) -> Value: ...

    @abstractmethod
    def bind(self, target: ast.expr, value: Value, scope: Scope) -> None: ...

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
        return self.combined(node, parts)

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
        return self.moving(name, value) if is_moving else value

    def combined(self, node: ast.expr, parts: Parts) -> Value:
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
        is_object = example is not ABSENT and not holder.is_constant and not _is_data(example)
        if is_object and (self.context.moving & {name, "self"} or id(example) in self.context.moving_objects):
            return self.moving(name, dataclasses.replace(result, owner=frozenset([name])))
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
            return self.moving(index.example, Value())
        if holder.example is ABSENT and index.is_constant and index.example == "array":  # decodes a sound of `datasets`
            self.consume(holder)
            self.note_work(holder)
            return Value(is_drawn=holder.is_drawn, is_opaque=holder.is_opaque, owner=self.new_tag())
        if holder.is_opaque:
            parts = [(node.value, self.forget(holder)), *parts[1:]]
        result = self.lookup(node, parts)
        if result.example is ABSENT and not isinstance(node.slice, ast.Slice):
            result = dataclasses.replace(result, example=first_item(holder.example))
        is_field = isinstance(index.example, str) and bool(holder.holds)  # of a dict, and so no view of it
        owner = frozenset() if is_immutable(result.example) else holder.holds if is_field else holder.tags
        result = dataclasses.replace(result, owner=owner, is_opaque=holder.is_opaque, holder=holder)
        return (
            result if any(isinstance(each, ast.Slice) for each in ast.walk(node.slice)) else as_item_of(holder, result)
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


def _is_data(example: object) -> bool:
    """Data, as against an object whose attributes are the state of the dataset."""
    package = package_of(example)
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
