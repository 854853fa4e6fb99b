"""Reads statements, without running any of them."""

import ast
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import Line
from dsexplore.loader.cheaper.calls import CallReader
from dsexplore.loader.cheaper.context import Context, is_library
from dsexplore.loader.cheaper.following import Callee
from dsexplore.loader.cheaper.ledger import Frame, Scope
from dsexplore.loader.cheaper.trees import (
    assigned,
    expression,
    jumps,
    never_ends,
    operands,
    replaced,
    stored_attributes,
    text,
)
from dsexplore.loader.cheaper.values import (
    ABSENT,
    MOST_SETTINGS,
    NEW,
    Effects,
    Kind,
    Premise,
    Value,
    has_data_methods,
    is_immutable,
    literal,
)

RESULT = "#result"  # the variable that a return sets
MOST_STEPS = 64  # of a list of transforms, that are read one by one
KINDS: tuple[Kind, ...] = ("fixed", "unknown", "random")  # of a line that runs several times, the later one counts


class Reader(CallReader):
    """`scopes` has the variables before each outermost statement, and `steps` the number of each loop's transforms."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.scopes: dict[int, Scope] = {}
        self.steps: dict[int, int] = {}
        self._changed_by_loops: list[list[str]] = []

    def read(self, statements: Sequence[ast.stmt], scope: Scope) -> Effects:
        start = len(self.events)
        for statement in statements:
            self._statement(statement, scope)
        return Effects(self.events[start:])

    def run(self, callee: Callee) -> Value:
        scope = dict(callee.parameters)
        self.frames.append(Frame(callee.function, callee.handle, self.frames[-1].line))
        self.read(callee.definition.body, scope)
        result = self._variable(RESULT, scope) if RESULT in scope else literal(None)
        self.frames.pop()
        return result

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        frame = self.frames[-1]
        if frame.function is None:
            self.scopes[id(node)] = {name: self._seen_now(self.as_it_is(value)) for name, value in scope.items()}
        elif frame.handle is not None:
            frame.line = Line(frame.function.__code__.co_filename, node.lineno, frame.function.__name__)
        start = len(self.events)
        if isinstance(node, ast.If):
            self._branches(node, scope)
        elif isinstance(node, ast.For | ast.While):
            self._loop(node, scope)
        elif isinstance(node, ast.With):
            self._with(node, scope)
        elif isinstance(node, ast.Try):
            self._try(node, scope)
        else:
            self._simple(node, scope)
            self._note_kind(node, start)

    def _seen_now(self, value: Value) -> Value:
        return dataclasses.replace(value, source=None, path=None, is_constant=False) if self.is_edited(value) else value

    def _note_kind(self, node: ast.stmt | ast.expr, start: int) -> None:
        function = self.frames[-1].function
        if function is None or self.frames[-1].handle is None:
            return
        effects = Effects(self.events[start:])
        kind = "random" if effects.kind == "fixed" and effects.has("uses a draw") else effects.kind
        kinds = self.context.line_kinds
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            place = (function.__code__.co_filename, number)
            kinds[place] = max(kind, kinds.get(place, kind), key=KINDS.index)

    def _head(self, node: ast.expr, scope: Scope) -> Value:
        start = len(self.events)
        value = self.value(node, scope)
        self._note_kind(node, start)
        return value

    def _simple(self, node: ast.stmt, scope: Scope) -> None:
        if isinstance(node, ast.Assign):
            value = self.value(node.value, scope)
            for target in node.targets:
                self.bind(target, value, scope)
        elif isinstance(node, ast.AugAssign):
            self._augment(node, scope)
        elif isinstance(node, ast.Return):
            value = self.value(node.value, scope) if node.value else literal(None)
            scope[RESULT] = self.merged(Value(), scope[RESULT], value) if RESULT in scope else value
        elif isinstance(node, ast.Expr):
            self._discarded(node.value, scope)
        elif isinstance(node, ast.Assert):
            self.consume_test(self.value(node.test, scope))
        else:
            self._declaration(node, scope)

    def _declaration(self, node: ast.stmt, scope: Scope) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                scope[min(assigned(alias))] = self._imported(node, alias)
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                self.bind(target, Value(), scope)
        elif isinstance(node, ast.Global):
            self.context.rebound |= set(node.names)
            self.doubt(f"it may change `{node.names[0]}`")
        elif isinstance(node, ast.Break | ast.Continue):
            self._forget_all(self._changed_by_loops[-1] if self._changed_by_loops else [], scope)
        elif not isinstance(node, ast.Raise | ast.Pass):  # nothing is kept of an exception
            self.doubt(f"`{text(node).splitlines()[0]}` is not followed")
            self.context.moving |= stored_attributes(node)
            scope.update(dict.fromkeys(assigned(node), Value(is_opaque=True, is_drawn=True)))

    def _imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
        name = min(assigned(alias))
        if isinstance(node, ast.ImportFrom):
            module = None if node.level else sys.modules.get(node.module or "")
            if module and is_library(module):
                return self.member(self.context.module(module, module.__name__.rpartition(".")[2]), alias.name)
        elif is_library(module := sys.modules.get(alias.name if alias.asname else name)):
            assert module is not None
            return self.context.module(module, name)
        self.doubt(f"what `{text(node)}` gives is not known")
        return Value(is_opaque=True)

    def _discarded(self, node: ast.expr, scope: Scope) -> None:
        """A method whose result is not used is called for what it does to its object."""
        start = len(self.events)
        self.value(node, scope)
        if Effects(self.events[start:]).has("draw"):
            self.events.append("discarded draw")
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            return
        if not isinstance(node.func.value, ast.Name) or (holder := scope.get(node.func.value.id)) is None:
            return
        if has_data_methods(holder.example):
            self.edit(holder)
            added = [
                scope[name]
                for name in scope.keys() & {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            ]
            is_drawn = Effects(self.events[start:]).has("draw", "uses a draw")
            self._taint(node.func.value, [*added, Value(is_drawn=is_drawn)], scope)

    def _taint(self, container: ast.expr, values: Sequence[Value], scope: Scope) -> None:
        """A container is drawn or opaque once such a value is in it."""
        while isinstance(container, ast.Subscript | ast.Attribute):
            container = container.value
        if isinstance(container, ast.Name) and (old := scope.get(container.id)) and has_data_methods(old.example):
            scope[container.id] = dataclasses.replace(
                old,
                is_drawn=old.is_drawn or any(each.is_drawn for each in values),
                is_opaque=old.is_opaque or any(each.is_opaque for each in values),
            )

    def bind(self, target: ast.expr, value: Value, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, value, scope)
        elif isinstance(target, ast.Starred):
            self.bind(target.value, self.as_new(value), scope)
        else:
            holder, *indices = (self.value(each, scope) for each in operands(target))
            if isinstance(target, ast.Attribute) and not any(tag.startswith(NEW) for tag in holder.owner):
                self.changes_state({target.attr})
                return
            for each in (value, *indices):
                self.consume(each)
            self.edit(holder)
            self.put_into(holder, [value])
            self._taint(target, [value, *indices], scope)

    def _unpack(self, targets: Sequence[ast.expr], value: Value, scope: Scope) -> None:
        has_rest = any(isinstance(each, ast.Starred) for each in targets)
        is_sequence = value.example is ABSENT or has_data_methods(value.example)
        if value.items and len(value.items) == len(targets) and not has_rest:
            items = list(value.items)
        elif value.source and is_sequence and not (has_rest or value.is_opaque or isinstance(value.example, dict)):
            items = [self.item_at(value, at) for at in range(len(targets))]
        else:
            items = [dataclasses.replace(self.element(value), example=ABSENT, owner=value.tags)] * len(targets)
        for target, item in zip(targets, items, strict=True):
            self.bind(target, item, scope)

    def _augment(self, node: ast.AugAssign, scope: Scope) -> None:
        target: Any = replaced(node.target, {})
        target.ctx = ast.Load()
        old = self.value(target, scope)
        change = self.value(node.value, scope)
        if is_immutable(old.example):
            whole = ast.BinOp(target, node.op, node.value)
            self.bind(node.target, self.combined(whole, [(target, old), (node.value, change)]), scope)
            return
        self.consume(change)
        new = self.forget(old)
        self.edit(old)
        self.bind(node.target, dataclasses.replace(new, is_drawn=old.is_drawn or change.is_drawn), scope)

    def _branches(self, node: ast.If, scope: Scope) -> None:
        test = self._head(node.test, scope)
        if (outcome := self.settled(test)) is not None:
            self.read(node.body if outcome else node.orelse, scope)
            return
        self.consume_test(test)
        ways = []
        for holds, block in ((True, node.body), (False, node.orelse)):
            if not (block and isinstance(block[-1], ast.Raise)):
                ways.append(dict(scope))
                with self.where(test, holds):
                    self.read(block, ways[-1])
        if len(ways) == 2 and never_ends(node.body) and not node.orelse:  # only its result goes on
            self._join(test, {**scope, RESULT: ways[0].get(RESULT, literal(None))}, ways[1], scope)
        elif len(ways) == 2:
            self._join(test, ways[0], ways[1], scope)
        else:
            scope.update(*ways)

    def _join(self, test: Value, one: Scope, other: Scope, scope: Scope) -> None:
        for name in {**one, **other}:
            scope[name] = self.merged(test, one.get(name, literal(None)), other.get(name, literal(None)))

    def _loop(self, node: ast.For | ast.While, scope: Scope) -> None:
        if isinstance(node, ast.For) and self._read_each_step(node, scope):
            return
        iterable = self._head(node.iter, scope) if isinstance(node, ast.For) else None
        changed = sorted(assigned(node) | {RESULT})
        self._changed_by_loops.append(changed)
        self._forget_all(changed, scope)
        before = dict(scope)
        for _ in range(2):  # the second round sees what the first has left
            with self.each_of(iterable or Value()) as item:
                if isinstance(node, ast.For):
                    self.bind(node.target, item, scope)
                else:
                    self.consume_test(self._head(node.test, scope))
                self.read(node.body, scope)
                self._forget_all(changed, scope)
        self._changed_by_loops.pop()
        self.read(node.orelse, scope)
        self._join(Value(is_drawn=item.is_drawn), dict(scope), before, scope)

    def _forget_all(self, names: Sequence[str], scope: Scope) -> None:
        scope.update({name: self.forget(scope[name]) for name in names if name in scope})

    def _read_each_step(self, node: ast.For, scope: Scope) -> bool:
        """Whether it is a loop over transforms or a few settings, and so has been read once for each."""
        counter, target, items = loop_parts(node)
        has_lambda = any(isinstance(each, ast.Lambda | ast.FunctionDef) for each in ast.walk(node))
        if target is None or node.orelse or has_lambda or any(map(jumps, node.body)):
            return False
        start = len(self.events)
        iterable = self._head(items, scope)
        if iterable.path is None or not _is_short(iterable.example) or assigned(node.target) & assigned(*node.body):
            del self.events[start:]
            return False
        count = len(iterable.example)
        if len(self.frames) == 1:
            self.steps[id(node)] = count
        self.events += ["followed", Premise(expression("len(steps)", steps=iterable.path), count)]
        for at in range(count):
            scope[target] = self.item_at(iterable, at)
            scope.update({counter: literal(at)} if counter else {})
            self.read(node.body, scope)
        return True

    def _with(self, node: ast.With, scope: Scope) -> None:
        for item in node.items:
            if text(item.context_expr) == "torch.no_grad()":
                continue
            value = self._head(item.context_expr, scope)
            if value.role != "open file":
                self.doubt(f"what `with {text(item.context_expr)}` does is not known")
            if item.optional_vars:
                self.bind(item.optional_vars, value, scope)
        self.read(node.body, scope)

    def _try(self, node: ast.Try, scope: Scope) -> None:
        self.doubt("it catches an error, which may not come again")
        before = dict(scope)
        self.read([*node.body, *node.orelse], scope)
        usual = dict(scope)
        for handler in node.handlers:
            caught: Scope = {}
            self._join(Value(), before, scope, caught)
            if handler.name:
                caught[handler.name] = Value(is_opaque=True)
            self.read(handler.body, caught)
            if not isinstance(handler.body[-1], ast.Raise | ast.Continue):
                returned = {name: value for name, value in caught.items() if name == RESULT}
                self._join(Value(), dict(scope), {**scope, **returned} if jumps(handler.body[-1]) else caught, scope)
        scope.update({name: dataclasses.replace(scope[name], is_drawn=usual[name].is_drawn) for name in usual})
        self.read(node.finalbody, scope)


def loop_parts(node: ast.For) -> tuple[str | None, str | None, ast.expr]:
    """The variable that counts, if it has one, that of the item, and what it goes over."""
    names = [getattr(each, "id", None) for each in getattr(node.target, "elts", [node.target])]
    items = node.iter
    if isinstance(items, ast.Call) and text(items.func) == "enumerate" and len(items.args) == 1 and not items.keywords:
        return (names[0], names[1], items.args[0]) if len(names) == 2 and all(names) else (None, None, items)
    return None, getattr(node.target, "id", None), items


def _is_short(steps: Any) -> bool:
    if not isinstance(steps, list | tuple | range) and not is_instance(steps, "torch.nn", "Sequential", "ModuleList"):
        return False
    return (len(steps) <= MOST_STEPS and all(map(callable, steps))) or len(steps) <= MOST_SETTINGS
