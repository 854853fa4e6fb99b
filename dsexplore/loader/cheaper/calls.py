"""Reads calls: the user's own functions by their source, and those of libraries by what is known of them."""

import ast
import dataclasses
import inspect
import linecache
import os
from collections.abc import Sequence
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import Line, is_user_file
from dsexplore.loader.cheaper import known, models
from dsexplore.loader.cheaper.context import RECIPES, Context
from dsexplore.loader.cheaper.definitions import only_stores_settings
from dsexplore.loader.cheaper.following import Arguments, Follower
from dsexplore.loader.cheaper.ledger import Parts, Scope
from dsexplore.loader.cheaper.trees import expression, operands, text
from dsexplore.loader.cheaper.values import (
    ABSENT,
    GIVEN,
    NEW,
    Choice,
    Doubt,
    Premise,
    Value,
    as_item_of,
    can_hold_only_numbers,
    first_item,
    has_data_methods,
    is_immutable,
)

PASSING = {"zip", "enumerate", "map", "filter", "reversed", "iter", "items", "keys", "values"}  # give iterators
PICKS_AN_ITEM = {"get", "getattr", "max", "min"}  # where other lookups make a new object


class CallReader(Follower):
    def call(self, node: ast.Call, scope: Scope) -> Value:
        head = node.func.value if isinstance(node.func, ast.Attribute) else node.func
        first = self.value(head, scope)
        parts = [(each, self.value(each, scope)) for each in list(operands(node))[1:]]
        if isinstance(node.func, ast.Attribute) and has_data_methods(first.example):
            name = node.func.attr
            if name in known.FILE_PICTURE_NAMES - {"format"}:
                self.events.append("file picture")
            receiver = self.forget(first) if first.is_opaque else first
            nature = known.nature_of_method(name, node)
            return self._of_nature(nature, name, node, [(head, receiver), *parts], len(parts) + 1)
        function = self.attribute(node.func, first) if isinstance(node.func, ast.Attribute) else first
        return self._apply(node, function, parts)

    def _apply(self, node: ast.Call, function: Value, parts: Parts) -> Value:
        example = function.example
        values = [value for _, value in parts]
        if function.role == "fixed step":
            self.consume(function)
            return self._computed(values, example)
        if function.role == "random step":
            return self._drawn(values)
        if example is super:
            return dataclasses.replace(self.lookup(node, [(node.func, function), *parts]), holder=values[-1])
        if function.is_constant and str(getattr(example, "__module__", "")).startswith(RECIPES):
            return self._of_recipe(example.__name__, values)
        if self._makes_step(node, function, parts):
            return self.as_new(self.lookup(node, [(node.func, function), *parts]))
        if example is not ABSENT and function.path is not None:
            forms = (example, getattr(example, "__func__", example), type(example))  # a method, or a step's class
            is_vouched = any(each is form for each in self.context.vouched for form in forms)
            arguments = None if is_vouched else self.arguments(node, parts)
            if arguments and (result := self.follow(node, function, arguments)):
                return result
            nature = self._nature(node, function, is_vouched)
            if getattr(example, "__name__", "") in known.FILE_PICTURE_NAMES - {"format"}:
                self.events.append("file picture")
            return self._of_nature(nature, example, node, [(node.func, function), *parts], len(parts))
        if example is not ABSENT and not inspect.ismethod(example) and known.nature_of(example, node) == "random":
            return self._drawn(values)
        return self._unknown(text(node.func), None, values, function.holder if inspect.ismethod(example) else None)

    def _makes_step(self, node: ast.Call, kind: Value, parts: Parts) -> bool:
        """Whether it builds a transform that is the same for every row, which is then known as any other."""
        example: Any = kind.example
        is_step = isinstance(example, type) and any("__call__" in vars(each) for each in example.__mro__)
        if not is_step or kind.path is None or not all(value.path for _, value in parts):
            return False
        premises = [Premise(kind.path, example)]
        if not example.__module__.startswith("torchvision.transforms") and example.__init__ is not object.__init__:
            arguments = self.arguments(node, parts)
            start = self.member(kind, "__init__")
            callee = arguments and self.read_by_source(start.example, start, arguments.after(Value()))
            if not callee or not only_stores_settings(callee.definition):
                return False
            premises += callee.premises
        self.events += premises
        return True

    def _nature(self, node: ast.Call, function: Value, is_vouched: bool) -> known.Nature | None:
        """None for what the user vouches for."""
        example = function.example
        nature: known.Nature | None = known.nature_of(example, node)
        if is_instance(example, "albumentations", "BaseCompose"):  # which draws, whatever its steps are
            return "random"
        owner = getattr(example, "__self__", None)
        instance = example if not hasattr(example, "__name__") else owner if inspect.ismethod(example) else None
        if nature not in ("random", "unknown") and instance is not None and not known.holds_settings(instance):
            nature = "unknown"
        if is_vouched:
            nature = None
        if nature != "random" and instance is not None and self._is_moving_step(instance):
            return "unknown"
        if function.is_constant or function.path is None or nature == "unknown":
            return nature
        if nature == "random":  # that it draws is all that counts
            self.events.append(Premise(expression("type(step)", step=function.path), type(example)))
        elif instance is None or nature is not None or known.holds_settings(instance):
            self.events.append(Premise(function.path, example))
            if instance is not None and instance is owner:
                self.events.append(Premise(expression("method.__self__", method=function.path), owner))
        else:
            self.events.append(Premise(expression("type(step)", step=function.path), type(example)))
        return nature

    def _is_moving_step(self, step: object) -> bool:
        settings = getattr(step, "__dict__", {})
        return id(step) in self.context.moving_objects or not self.context.moving.isdisjoint(settings)

    def _of_nature(self, nature: known.Nature | None, what: Any, node: ast.Call, parts: Parts, count: int) -> Value:
        """`what` is a function or a method's name. The last `count` parts are data: its receiver and arguments."""
        values = [value for _, value in parts[len(parts) - count :]]
        name = what if isinstance(what, str) else getattr(what, "__name__", "")
        if nature == "lookup" or (nature == "asks" and all(each.source for each in values)):
            return self._looked_up(name, node, parts, values, is_steady=nature == "lookup")
        if nature in ("reads", "lists") and values:
            return self._of_file(nature, name, values)
        if nature == "fixed":
            return self._computed(values, what)
        if nature == "changes":
            return self._changed(node, parts, values)
        if nature == "random":
            if values and (name == "shuffle" or name.endswith("_") or getattr(what, "inplace", False)):
                self.edit(values[0])
            return self._drawn(values, picks=name == "choice")
        if nature is None:
            return self._vouched_for(values)
        if nature == "asks":
            self.events.append("unnamed file")
            return self._computed(values, what)
        function = None if isinstance(what, str) else parts[0][1]
        if function is None:
            return self._unknown(text(node.func), None, values[1:], values[0])
        return self._unknown(text(node.func), what, values, function.holder if inspect.ismethod(what) else None)

    def _looked_up(self, name: str, node: ast.Call, parts: Parts, values: list[Value], is_steady: bool) -> Value:
        functions = [each for each in values if callable(each.example) and not isinstance(each.example, type)]
        only_inspects = name in ("len", "isinstance", "hasattr", "callable", "type", "bool")
        asks_for = {each.example for each in values[1:2] if isinstance(each.example, str)}
        if name == "type" or (name in ("getattr", "hasattr") and asks_for <= known.FILE_PICTURE_NAMES):
            self.events += ["file picture"] if values[0].example is ABSENT else []
        if name in ("getattr", "hasattr") and values[1].is_constant and values[1].example in self.context.moving:
            return self.moving(values[1].example, Value())
        if name in PASSING or (functions and not only_inspects and name != "getattr"):
            parts = [(part, self.forget(value)) for part, value in parts]
            parts = [(part, dataclasses.replace(value, example=ABSENT)) for part, value in parts]
        result = self.lookup(node, parts, is_steady)
        return result if name in PICKS_AN_ITEM else self.as_new(result)

    def _of_file(self, nature: known.Nature, name: str, values: list[Value]) -> Value:
        file, *others = values
        for each in others:
            self.consume(each)
        is_named = file.source is not None and all(each.source for each in others if nature == "lists")
        if file.role == "open file":
            self.consume(file)
        elif not is_named:
            self.events.append("unnamed file")
        else:
            self.consume(dataclasses.replace(file, is_drawn=False, is_picked=file.is_drawn or file.is_picked))
            self.note_read(expression("_file(path)", path=_watched(nature, name, values, self.context)))
        is_drawn = any(each.is_drawn for each in others) or (file.role == "open file" and file.is_drawn)
        if not is_drawn:
            self.events += ["work", "file"] if nature == "reads" and file.role != "open file" else ["work"]
        return Value(is_drawn=is_drawn, role="open file" if nature == "reads" else "", owner=self.new_tag())

    def _computed(self, values: Sequence[Value], what: Any) -> Value:
        for each in values:
            self.consume(each)
        self.note_work(*values)
        tags = frozenset[str]().union(*(each.tags for each in values))
        holds = frozenset[str]().union(*(each.holds for each in values))
        result = Value(is_drawn=any(each.is_drawn for each in values), owner=self.new_tag(), holds=holds)
        if getattr(what, "__name__", "") == "BytesIO":
            return dataclasses.replace(result, role="open file")
        if isinstance(what, type) and any("__call__" in vars(kind) for kind in what.__mro__):
            return dataclasses.replace(result, role="fixed step")
        if isinstance(what, str) and what == "copy" and not can_hold_only_numbers(values[0].example):
            return dataclasses.replace(result, holds=tags)  # that of a dict or a list has the same items
        copies = what is not ABSENT and known.copies(what)
        return result if copies else dataclasses.replace(result, owner=result.owner | tags)

    def _vouched_for(self, values: Sequence[Value]) -> Value:
        """Its first argument may be a file."""
        example = values[0].example if values else None
        if isinstance(example, str | os.PathLike) and os.path.exists(example):
            return dataclasses.replace(self._of_file("reads", "", list(values)), role="")
        return self._computed(values, ABSENT)

    def _changed(self, node: ast.Call, parts: Parts, values: list[Value]) -> Value:
        """Of a method only the receiver is edited, unless an argument is named as the output."""
        result = self._computed(values, ABSENT) if len(values) < len(parts) else None
        if result is None:
            for each in values:
                self.consume(each)
        is_receiver = result is None and not node.keywords and not text(node.func).endswith(("_direct", "into"))
        for each in values[:1] if is_receiver else values:
            if not is_immutable(each.example):
                self.edit(each)
        if is_receiver:
            self.put_into(values[0], values[1:])
        tags = frozenset[str]().union(*(each.tags for each in values))
        return result or Value(is_drawn=any(each.is_drawn for each in values), owner=tags)

    def _drawn(self, values: Sequence[Value], picks: bool = False) -> Value:
        self.events.append("draw")
        self.spoil(values)
        holder = values[0] if picks and values else None
        example = first_item(holder.example) if holder else ABSENT
        tags = frozenset() if is_immutable(example) else frozenset[str]().union(*(each.tags for each in values))
        is_opaque = any(each.is_opaque for each in values)
        drawn = Value(example=example, is_drawn=True, is_opaque=is_opaque, owner=tags, holder=holder)
        return as_item_of(holder, drawn) if holder else drawn

    def _unknown(self, name: str, function: object, values: Sequence[Value], receiver: Value | None = None) -> Value:
        code = getattr(function, "__code__", None)
        if code and is_user_file(code.co_filename) and not linecache.getlines(code.co_filename):
            line = Line(code.co_filename, code.co_firstlineno, code.co_name)
            self.events.append(Doubt(f"`{code.co_name}` has no source to read, as it is in no file or cell", line))
        else:
            self.doubt(f"`{name}` is not known to depend on its arguments alone", function)
        objects = [each for each in values if not has_data_methods(each.example) and not each.is_constant]
        if receiver and not receiver.is_constant:
            values = [receiver, *values]
            objects += [] if can_hold_only_numbers(receiver.example) else [receiver]
        self.spoil(values)
        if function is not print:
            self.events += ["file picture" for each in values if each.role == "open file"]
            self.context.moving |= {tag for each in objects for tag in each.owner if not tag.startswith(NEW)}
            self.context.moving.discard(GIVEN)
        is_drawn = any(each.is_drawn or not (each.source or each.is_opaque) for each in values)
        return Value(is_drawn=is_drawn, is_opaque=True, owner=frozenset[str]().union(*(each.tags for each in values)))

    def _of_recipe(self, name: str, values: Sequence[Value]) -> Value:
        """What a model calls."""
        if name == "_unloaded_rows":
            self.doubt("it is the batch of `datasets`")
            return Value(owner=self.new_tag(), holds=self.new_tag())
        return Value(role="random step")

    def item_of_dataset(self, node: ast.expr, holder: Value, index: Value) -> Value:
        example = holder.example
        if holder.path is None:
            among = holder.holder.example if holder.holder and holder.holder.path else None
            if isinstance(among, list | tuple | dict):
                self.events.append(Choice(list(among.values() if isinstance(among, dict) else among)))
            self.doubt(f"`{text(node)}` is from another dataset for each row")
            return Value(is_opaque=True, is_drawn=True)
        if models.is_table(example):
            return self._row_of_table(holder, index)
        getter = self.member(holder, "__getitem__")
        found = getter.path and self.follow(node, getter, Arguments([index], {}))
        return found or self._unknown(text(node), getter.example, [index])

    def _row_of_table(self, table: Value, index: Value) -> Value:
        """A fingerprint stands for all its rows, and for their features."""
        assert table.source and table.path
        self.events.append(Premise(expression("t.format['type']", t=table.path), table.example.format["type"]))
        self.note_read(expression("[t._fingerprint, t.format]", t=table.source))
        self.consume(dataclasses.replace(index, is_drawn=False, is_picked=index.is_drawn or index.is_picked))
        self.events += ["work", "file"]
        return Value(owner=self.new_tag())


def _watched(nature: known.Nature, name: str, values: list[Value], context: Context) -> ast.expr:
    """The file or the folder whose change would change the result."""
    sources = [each.source for each in values if each.source]
    if nature == "reads" or name not in ("glob", "iglob"):
        return sources[0]
    module = context.module(os, "os").source
    assert module is not None
    if len(sources) > 1 and not isinstance(values[0].example, str):  # the method of a path
        return expression("os.path.dirname(os.path.join(a, b))", os=module, a=sources[0], b=sources[1])
    return expression("os.path.dirname(pattern)", os=module, pattern=sources[0])
