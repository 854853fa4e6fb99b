"""Finds the function that a call runs, and binds its arguments, so that it can be read by its source."""

import ast
import dataclasses
import functools
import inspect
import types
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file
from dsexplore.loader.cheaper import models
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.definitions import Definition, definition_of
from dsexplore.loader.cheaper.expressions import ExpressionReader
from dsexplore.loader.cheaper.ledger import Parts, Scope
from dsexplore.loader.cheaper.trees import expression, load, text
from dsexplore.loader.cheaper.values import (
    Effects,
    Premise,
    Value,
    is_immutable,
    literal,
)

MOST_DEPTH = 16  # of calls within calls


@dataclass(frozen=True)
class Arguments:
    """`spread` has each dict that is passed with `**`."""

    positional: Sequence[Value]
    keywords: Mapping[str, Value]
    spread: Sequence[Value] = ()

    def after(self, *first: Value) -> "Arguments":
        return dataclasses.replace(self, positional=[*first, *self.positional])


@dataclass(frozen=True)
class Callee:
    """A function that is read in place of a call. `handle` leads to it from the dataset, and a model has none."""

    function: types.FunctionType
    handle: ast.expr | None
    definition: Definition
    parameters: Scope
    premises: Sequence[Premise]


class Follower(ExpressionReader):
    """`callees` has what each outermost call runs."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.callees: dict[int, Callee] = {}

    @abstractmethod
    def run(self, callee: Callee) -> Value: ...

    def arguments(self, node: ast.Call, parts: Parts) -> Arguments | None:
        by_node = {id(part): value for part, value in parts}
        positional: list[Value] = []
        for each in node.args:
            values = self._spread(by_node[id(each.value)]) if isinstance(each, ast.Starred) else [by_node[id(each)]]
            if values is None:
                return None
            positional += values
        keywords = {each.arg: by_node[id(each.value)] for each in node.keywords if each.arg}
        spread = [by_node[id(each.value)] for each in node.keywords if not each.arg]
        spread = [each for each in spread if not isinstance(each.path, ast.Dict) or each.path.keys]
        return Arguments(positional, keywords, spread)

    def _spread(self, sequence: Value) -> Sequence[Value] | None:
        if sequence.items is not None or sequence.path is None or not isinstance(sequence.example, list | tuple):
            return sequence.items
        self.events.append(Premise(expression("len(x)", x=sequence.path), len(sequence.example)))
        return [self.item_at(sequence, at) for at in range(len(sequence.example))]

    def member(self, holder: Value, name: str) -> Value:
        node = ast.Attribute(load("holder"), name, ast.Load())
        return dataclasses.replace(self.lookup(node, [(node.value, holder)]), holder=holder)

    def property_of(self, node: ast.Attribute, holder: Value) -> Value:
        found = inspect.getattr_static(holder.example, node.attr, None)
        if holder.path is not None and isinstance(found, property):
            path = ast.Attribute(ast.Attribute(expression("type(x)", x=holder.path), node.attr), "fget")
            if result := self.follow(node, Value(path, path, found.fget), Arguments([holder], {})):
                return result
        self.doubt(f"`{text(node)}` is worked out by code that is not followed")
        return Value(is_opaque=True, is_drawn=holder.is_drawn)

    def follow(self, node: ast.expr, function: Value, arguments: Arguments) -> Value | None:
        """None where it is not to be read by its source."""
        callee = self.callee_of(function, arguments)
        if callee is None:
            return None
        is_again = any(frame.function is callee.function and callee.handle for frame in self.frames[1:])
        if (is_again and _is_same_object(callee, self.frames)) or len(self.frames) > MOST_DEPTH:
            self.doubt("it calls itself")
            return Value(is_opaque=True, is_drawn=True)
        if len(self.frames) == 1:
            self.callees[id(node)] = callee
        start = len(self.events)
        self.events += ["followed", *callee.premises]
        result = self.run(callee)
        if Effects(self.events[start:]).kind == "fixed" or result.source is None:
            return result
        return dataclasses.replace(result, path=None, is_constant=False)

    def callee_of(self, function: Value, arguments: Arguments) -> Callee | None:
        example = function.example
        assert function.path is not None
        if isinstance(example, functools.partial):
            return self.callee_of(*self._unwrapped(function, arguments))
        if inspect.ismethod(example):
            receiver = self._receiver(function)
            name = example.__name__
            if name.startswith("__getitem") and (model := models.model_of_item(example.__self__, example.__func__)):
                return self._modelled(model, receiver, arguments)
            return self.read_by_source(example.__func__, function, arguments.after(receiver))
        if isinstance(example, types.FunctionType):
            return self.read_by_source(example, function, arguments)
        if isinstance(example, type) or not callable(example) or _has_hooks(example):
            return None
        if model := models.model_of_call(example, len(arguments.positional)):
            return self._modelled(model, function, arguments)
        method = self.member(function, "forward" if _is_plain_module(example) else "__call__")
        return self.callee_of(method, arguments) if method.path and inspect.ismethod(method.example) else None

    def _receiver(self, method: Value) -> Value:
        holder = method.holder
        if holder and isinstance(holder.example, super):
            holder = holder.holder
        return holder if holder and holder.example is method.example.__self__ else self.member(method, "__self__")

    def _unwrapped(self, partial: Value, arguments: Arguments) -> tuple[Value, Arguments]:
        assert partial.path is not None
        first = [self.item_at(self.member(partial, "args"), at) for at in range(len(partial.example.args))]
        keywords = {name: self.item_at(self.member(partial, "keywords"), name) for name in partial.example.keywords}
        shape = [len(first), list(keywords)]
        self.events.append(Premise(expression("[len(p.args), list(p.keywords)]", p=partial.path), shape))
        whole = dataclasses.replace(arguments, keywords={**keywords, **arguments.keywords})
        return self.member(partial, "func"), whole.after(*first)

    def _modelled(self, model: Any, receiver: Value, arguments: Arguments) -> Callee | None:
        assert receiver.path is not None
        premises = [Premise(expression("type(x)", x=receiver.path), type(receiver.example))]
        if is_instance(receiver.example, "datasets", "Dataset"):
            form = [receiver.example.format[name] for name in ("type", "output_all_columns")]
            premises.append(
                Premise(expression("[x.format['type'], x.format['output_all_columns']]", x=receiver.path), form)
            )
        if model is models.albumentations_steps:
            count = models.first_albumentations(receiver.example)
            if not count or arguments.spread or arguments.keywords.keys() & models.ARRANGED_BY_COMPOSE:
                return None
            arguments = arguments.after(literal(count))
        return self._bound(model, None, arguments.after(receiver), premises)

    def read_by_source(self, function: Any, value: Value, arguments: Arguments) -> Callee | None:
        if not isinstance(function, types.FunctionType) or value.path is None:
            return None
        receiver = arguments.positional[0].example if arguments.positional and inspect.ismethod(value.example) else None
        is_datasets = is_instance(receiver, "torch.utils.data", "Dataset")
        if not is_user_file(function.__code__.co_filename) and not is_datasets:
            return None
        return self._bound(function, value.path, arguments, [Premise(value.path, function)])

    def _bound(
        self, function: types.FunctionType, handle: ast.expr | None, arguments: Arguments, premises: list[Premise]
    ) -> Callee | None:
        definition = definition_of(function.__code__)
        if definition is None or inspect.isgeneratorfunction(function):
            return None
        takes_all_keywords = definition.arguments.kwarg and not (
            definition.arguments.args or definition.arguments.kwonlyargs
        )
        if arguments.spread and not takes_all_keywords:
            return None
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            given = signature.bind(*arguments.positional, **arguments.keywords).arguments
        except TypeError:
            return None
        parameters = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                parameters[name] = self._gathered(given.get(name, ()), lambda slots: ast.Tuple(slots, ast.Load()))
            elif parameter.kind is parameter.VAR_KEYWORD:
                keys: list[ast.expr | None] = [*map(ast.Constant, given.get(name, {})), *[None] * len(arguments.spread)]
                values = [*given.get(name, {}).values(), *arguments.spread]
                parameters[name] = self._gathered(values, functools.partial(ast.Dict, keys))
            else:
                parameters[name] = given.get(name) or _default(function, handle, name, premises)
        return Callee(function, handle, definition, parameters, premises)

    def _gathered(self, values: Sequence[Value], display: Callable[[list[ast.expr]], ast.expr]) -> Value:
        """The value of `*args` or `**kwargs`."""
        slots: list[ast.expr] = [load("each") for _ in values]
        return self.combined(display(slots), list(zip(slots, values, strict=True)))


def _default(function: types.FunctionType, handle: ast.expr | None, name: str, premises: list[Premise]) -> Value:
    assert handle is not None  # a model has no defaults
    if name in (function.__kwdefaults__ or {}):
        example = (function.__kwdefaults__ or {})[name]
        path = expression("f.__kwdefaults__[name]", f=handle, name=ast.Constant(name))
    else:
        code = function.__code__
        at = code.co_varnames.index(name) - code.co_argcount + len(function.__defaults__ or ())
        example = (function.__defaults__ or ())[at]
        path = expression("f.__defaults__[at]", f=handle, at=ast.Constant(at))
    if type(example) in (str, int, bool, type(None)):
        premises.append(Premise(path, example))
        return literal(example)
    return Value(path, path, example, owner=frozenset() if is_immutable(example) else frozenset([name]))


def _is_same_object(callee: Callee, frames: Sequence[Any]) -> bool:
    """A wrapper may hold another of its own class."""
    return any(frame.handle and callee.handle and text(frame.handle) == text(callee.handle) for frame in frames)


def _is_plain_module(example: object) -> bool:
    return is_instance(example, "torch.nn", "Module") and type(example).__call__.__module__.startswith("torch.nn")


def _has_hooks(example: object) -> bool:
    return bool(getattr(example, "_forward_hooks", None) or getattr(example, "_forward_pre_hooks", None))
