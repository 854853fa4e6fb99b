"""Spreads a sample out into one list of statements, so that its fixed work stands apart from the rest.

A statement that mixes the two is opened: a call gives way to the function's body, a loop over transforms to a line
for each, and an expression to its parts. The result does what the dataset does, in the same order, wherever its
premises hold.
"""

import ast
import copy
import keyword
from dataclasses import dataclass
from typing import Any, Literal

from dsexplore.base.aliases import Dataset
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.inlining import inlined
from dsexplore.loader.cheaper.reader import Reader, loop_parts
from dsexplore.loader.cheaper.samples import at_entry, first_lines, first_scope
from dsexplore.loader.cheaper.trees import (
    assigned,
    assignment,
    blocks,
    expression,
    jumps,
    load,
    never_ends,
    operands,
    replaced,
    text,
    used,
)
from dsexplore.loader.cheaper.values import NEW, Choice, Effects, Premise

MOST_ROUNDS = 80  # each opens every statement one step further
MOST_STATEMENTS = 300  # beyond which no one would read the export
Opening = Literal["mixed work", "all work", "all calls"]  # which statements are opened
WHOLE = (ast.BoolOp, ast.IfExp, ast.Lambda, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp, ast.Compare)


@dataclass(frozen=True)
class Flat:
    """`parts` are the datasets among which it chooses, whose samples come from `_item`."""

    statements: list[ast.stmt]
    premises: list[Premise]
    parts: list[object]


def flatten(dataset: Dataset, is_batch: bool, context: Context, opening: Opening) -> Flat:
    """With "all work", calls that could be kept whole are opened too, so that less than all of them can be kept."""
    flattener = _Flattener(context, opening)
    statements = first_lines(is_batch)
    for _ in range(MOST_ROUNDS):
        flattener.whole = Reader(context)
        flattener.whole.read(statements, first_scope(dataset, is_batch))
        is_long = sum(isinstance(each, ast.stmt) for top in statements for each in ast.walk(top)) > MOST_STATEMENTS
        if is_long or not flattener.open_block(statements, is_in_try=False):
            break
    whole = Reader(context)
    whole.read(statements, first_scope(dataset, is_batch))
    _take_fields_early(statements, whole, context)
    return Flat(statements, flattener.premises, flattener.parts)


def _take_fields_early(block: list[ast.stmt], whole: Reader, context: Context) -> None:
    """Of a row that is used only as in `row["label"]`, take each field at once, so that the rest need not be kept."""
    for at, statement in reversed(list(enumerate(block))):
        if not isinstance(statement, ast.Assign) or id(statement.value) not in whole.seen:
            continue
        name = text(statement.targets[0])
        later = block[at + 1 :]
        row, effects = whole.seen[id(statement.value)]
        is_own_row = effects.kind == "fixed" and effects.has("file") and all(tag.startswith(NEW) for tag in row.owner)
        if not is_own_row or assigned(statement) != {name} or name in assigned(*later):
            continue
        fields = _fields(name, later)
        uses = [each for one in later for each in ast.walk(one) if isinstance(each, ast.Name) and each.id == name]
        if len(set(fields.values())) == len(uses):  # a file may give a new array for each lookup
            variables = {
                key: context.fresh(key if key.isidentifier() and not keyword.iskeyword(key) else "field")
                for key in dict.fromkeys(fields.values())
            }
            changes = {node: load(variables[key]) for node, key in fields.items()}
            taken = [expression("row[key]", row=load(name), key=ast.Constant(key)) for key in variables]
            opening = [assignment(*pair, statement) for pair in zip(variables.values(), taken, strict=True)]
            block[at + 1 :] = [*opening, *(replaced(each, changes) for each in later)]


def _fields(name: str, statements: list[ast.stmt]) -> dict[int, str]:
    """The keys that are surely looked up in a variable, by the id of each such node."""
    found = {}
    pending: list[ast.AST] = list(statements)
    for node in pending:
        is_field = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and text(node.value) == name
        if is_field and isinstance(key := getattr(node.slice, "value", None), str):  # type: ignore[attr-defined]
            found[id(node)] = key
        elif not isinstance(node, WHOLE) and not (isinstance(node, ast.stmt) and blocks(node)):
            pending += ast.iter_child_nodes(node)
    return found if not any(map(jumps, statements[:-1])) else {}


class _Flattener:
    def __init__(self, context: Context, opening: Opening) -> None:
        self.whole = Reader(context)
        self.premises: list[Premise] = []
        self.parts: list[object] = []
        self._context = context
        self._opening = opening
        self._temporary = set[str]()
        self._opened = set[str]()  # so that a function which calls itself is opened once
        self._left = list[ast.stmt]()  # which cannot be opened further

    def open_block(self, block: list[ast.stmt], is_in_try: bool) -> bool:
        """Whether any statement has changed."""
        has_changed = False
        result = []
        for statement in block:
            opened = self._opened_statement(statement, is_in_try)
            has_changed |= opened is not None
            result += [statement] if opened is None else opened
        block[:] = [each for each in result if not isinstance(each, ast.Pass)] or [ast.Pass()]
        return has_changed

    def _opened_statement(self, node: ast.stmt, is_in_try: bool) -> list[ast.stmt] | None:
        if id(node) not in self.whole.scopes or any(node is each for each in self._left):
            return None
        reader = Reader(self._context)
        effects = reader.read([node], at_entry(self.whole.scopes[id(node)]))
        if isinstance(node, ast.If) and (outcome := self._settled(node.test, reader)) is not None:
            return node.body if outcome else node.orelse
        if not self._needs_opening(effects, jumps(node)):
            return None
        if isinstance(node, ast.If) and node.orelse and never_ends(node.body):
            return [ast.If(node.test, node.body, []), *node.orelse]
        if isinstance(node, ast.For) and id(node) in reader.steps and not used(node.iter) & assigned(*node.body):
            return self._unrolled(node, reader)
        if blocks(node):
            is_in_try |= isinstance(node, ast.Try | ast.With)
            changed = [self.open_block(block, is_in_try) for block in blocks(node)]
            return [node] if any(changed) else None
        opened = self._opened_value(node, reader, is_in_try) if getattr(node, "value", None) else None
        if opened is None:
            self._left.append(node)
        return opened

    def _needs_opening(self, effects: Effects, has_jump: bool = False) -> bool:
        is_closed = effects.has("followed") and self._opening != "mixed work"
        is_whole = effects.can_be_kept and not has_jump and not is_closed
        return self._matters(effects) and not is_whole

    def _matters(self, effects: Effects) -> bool:
        return effects.has("followed" if self._opening == "all calls" else "work") or bool(effects.each(Choice))

    def _settled(self, node: ast.expr, reader: Reader) -> bool | None:
        test, effects = reader.seen[id(node)]
        start = len(reader.events)
        outcome = reader.settled(test) if effects.kind == "fixed" else None
        if outcome is not None:
            self.premises += [*effects.each(Premise), *Effects(reader.events[start:]).each(Premise)]
        return outcome

    def _unrolled(self, node: ast.For, reader: Reader) -> list[ast.stmt]:
        counter, target, items = loop_parts(node)
        steps, effects = reader.seen[id(items)]
        assert steps.path is not None and target is not None
        count = reader.steps[id(node)]
        self.premises += [*effects.each(Premise), Premise(expression("len(steps)", steps=steps.path), count)]
        holder = items.value if isinstance(items, ast.Subscript) and _is_from_start(items) else items
        written = holder.elts if isinstance(holder, ast.List | ast.Tuple) else []
        statements = []
        meanings: dict[str, ast.expr] = {}
        for at in range(count):
            item = written[at] if len(written) == count else expression("steps[at]", steps=holder, at=ast.Constant(at))
            meanings = {target: item, **({counter: ast.Constant(at)} if counter else {})}
            for statement in node.body:
                uses = [each for each in ast.walk(statement) if isinstance(each, ast.Name) and each.id in meanings]
                statements.append(replaced(statement, {id(each): copy.deepcopy(meanings[each.id]) for each in uses}))
        return [*statements, *(assignment(name, last, node) for name, last in meanings.items())]

    def _opened_value(self, node: Any, reader: Reader, is_in_try: bool) -> list[ast.stmt] | None:
        top = node.value
        effects = reader.seen[id(top)][1]
        if not self._matters(effects):
            return None
        if isinstance(node, ast.AugAssign):  # its target is read first
            return self._hoisted(node, top) if isinstance(node.target, ast.Name) else None
        if isinstance(top, ast.IfExp):
            ways = [[replaced(node, {id(top): each})] for each in (top.body, top.orelse)]
            return [ast.If(top.test, *ways)]
        if not self._needs_opening(effects) and not isinstance(top, ast.Tuple | ast.Dict | ast.List):
            return self._hoisted(node, top)
        if isinstance(top, ast.ListComp | ast.DictComp):
            return self._as_loop(node, top)
        if isinstance(top, WHOLE):
            return None
        parts = list(operands(top))
        if isinstance(top, ast.Call) and isinstance(top.func, ast.Attribute):
            parts[0] = top.func.value
        if busy := [each for each in parts if not _is_inert(each, reader)]:
            after = reader.seen[id(busy[0])][1]
            earlier = [each for each in parts[: parts.index(busy[0])] if not _is_steady(each, reader)]
            may_change_them = after.has("edit") or after.kind != "fixed"
            return self._hoisted(node, earlier[0] if earlier and may_change_them else busy[0])
        if isinstance(top, ast.Subscript) and (choices := effects.each(Choice)) and id(top) not in reader.callees:
            self.parts += choices[0].datasets
            return [replaced(node, {id(top): expression("_item(part, at)", part=top.value, at=top.slice)})]
        return self._with_body(node, reader, is_in_try) if id(top) in reader.callees else None

    def _hoisted(self, node: ast.stmt, part: ast.expr) -> list[ast.stmt]:
        self._temporary.add(name := self._context.fresh("value"))
        return [assignment(name, part, node), replaced(node, {id(part): load(name)})]

    def _as_loop(self, node: ast.stmt, top: ast.ListComp | ast.DictComp) -> list[ast.stmt] | None:
        loop, *others = top.generators
        if others or loop.is_async or assigned(loop.target) & used(loop.iter):
            return None
        names = {name: self._context.fresh(name) for name in sorted(assigned(loop.target))}
        for each in ast.walk(top):
            if isinstance(each, ast.Name):
                each.id = names.get(each.id, each.id)
            elif isinstance(each, ast.arg):
                each.arg = names.get(each.arg, each.arg)
        made = load(self._context.fresh("values"))
        if isinstance(top, ast.ListComp):
            body: ast.stmt = ast.Expr(expression("made.append(item)", made=made, item=top.elt))
        elif isinstance(top.key, ast.Name):
            body = ast.Assign([ast.Subscript(made, top.key, ast.Store())], top.value)
        else:
            return None
        for test in reversed(loop.ifs):
            body = ast.If(test, [body], [])
        empty = assignment(made.id, expression("[]" if isinstance(top, ast.ListComp) else "{}"), node)
        return [empty, ast.For(loop.target, loop.iter, [body], []), replaced(node, {id(top): load(made.id)})]

    def _with_body(self, node: Any, reader: Reader, is_in_try: bool) -> list[ast.stmt] | None:
        callee = reader.callees[id(node.value)]
        is_getter = callee.function.__name__ == "__getitem__" and callee.handle is not None
        if is_getter and text(callee.premises[0].path) in self._opened:
            return None
        if isinstance(node, ast.Assign) and used(*node.targets):  # its target is worked out after the call
            return self._hoisted(node, node.value)

        def finish(result: ast.expr) -> ast.stmt:
            return replaced(node, {id(node.value): result})

        is_last = isinstance(node, ast.Return)
        unneeded = self.whole.scopes[id(node)].keys() - {"self"} if is_last else assigned(node)
        spare = self._temporary | (set() if is_in_try else unneeded)
        body = inlined(callee, None if is_last else finish, spare, self._context)
        if body is not None:
            self._opened.add(text(callee.premises[0].path))
            self.premises += reader.seen[id(node.value)][1].each(Premise)[: _own_premises(node.value, reader)]
            self._temporary -= used(node.value)
        return body


def _own_premises(call: ast.expr, reader: Reader) -> int:
    """How many premises say which function a call runs. Those of its body follow them."""
    events = reader.seen[id(call)][1].each(Premise)
    last = reader.callees[id(call)].premises[-1]
    return next(at for at, each in enumerate(events) if each is last) + 1


def _is_inert(node: ast.expr, reader: Reader) -> bool:
    """Whether it can be worked out later, or twice, with no difference."""
    if isinstance(node, ast.Name | ast.Constant):
        return True
    value, effects = reader.seen[id(node)]
    return value.source is not None and effects.kind == "fixed" and not effects.has("work", "edit")


def _is_steady(node: ast.expr, reader: Reader) -> bool:
    return isinstance(node, ast.Name | ast.Constant) or reader.seen[id(node)][0].path is not None


def _is_from_start(node: ast.Subscript) -> bool:
    return isinstance(node.slice, ast.Slice) and node.slice.lower is None and node.slice.step is None
