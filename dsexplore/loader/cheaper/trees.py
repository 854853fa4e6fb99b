"""Questions about syntax trees, and small edits of them."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
BLOCKS = ("body", "orelse", "finalbody")


def replaced(node: Node, changes: Mapping[int, ast.AST]) -> Node:
    """A copy, with other nodes in place of those whose ids are given."""
    result: Any = changes.get(id(node))
    if result is not None:
        return result
    fields = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [replaced(each, changes) if isinstance(each, ast.AST) else each for each in value]
        elif isinstance(value, ast.AST):
            value = replaced(value, changes)
        fields[name] = value
    return ast.copy_location(type(node)(**fields), node)


def expression(template: str, **parts: ast.expr) -> ast.expr:
    """Our own text as a tree, with a part in place of each name that is given."""
    tree = ast.parse(template, mode="eval").body
    named = [each for each in ast.walk(tree) if isinstance(each, ast.Name) and each.id in parts]
    return replaced(tree, {id(each): replaced(parts[each.id], {}) for each in named})


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assignment(name: str, value: ast.expr, place: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), place)


def text(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node))


def operands(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions directly in a node, in the order in which Python works them out."""
    children: Sequence[ast.AST | None] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Dict):
        children = [each for pair in zip(node.keys, node.values, strict=True) for each in pair]
    for child in children:
        is_slices = isinstance(child, ast.Tuple) and any(isinstance(each, ast.Slice) for each in child.elts)
        is_format = isinstance(node, ast.FormattedValue) and child is node.format_spec
        if isinstance(child, ast.Slice | ast.Starred | ast.keyword | ast.FormattedValue) or is_slices or is_format:
            assert child is not None
            yield from operands(child)
        elif isinstance(child, ast.expr) and not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield child


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Those directly in a compound statement, which can be edited in place."""
    if not isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try):
        return []
    holders = [statement, *getattr(statement, "handlers", [])]
    return [getattr(holder, name) for holder in holders for name in BLOCKS if getattr(holder, name, None)]


def never_ends(statements: Sequence[ast.stmt]) -> bool:
    """Whether each way through them returns or raises."""
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return never_ends(last.body) and never_ends(last.orelse)
    if isinstance(last, ast.With):
        return never_ends(last.body)
    if isinstance(last, ast.Try):
        return never_ends(last.orelse or last.body) and all(never_ends(each.body) for each in last.handlers)
    return isinstance(last, ast.Return | ast.Raise)


def jumps(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether it can leave its place other than by its end or an exception."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
        return True
    is_loop = isinstance(node, ast.For | ast.While)
    is_own_scope = isinstance(node, ast.FunctionDef)
    return not is_own_scope and any(jumps(child, in_loop or is_loop) for child in ast.iter_child_nodes(node))


def has_return(node: ast.AST) -> bool:
    return jumps(node, in_loop=True)


def used(*nodes: ast.AST) -> set[str]:
    """The variables that may be read."""
    names = set()
    for each in (inner for node in nodes for inner in ast.walk(node)):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store):
            names.add(each.id)
        elif isinstance(each, ast.AugAssign) and isinstance(each.target, ast.Name):
            names.add(each.target.id)
    return names


def assigned(*nodes: ast.AST) -> set[str]:
    """The variables that may be set or deleted. Those of a comprehension are its own."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.ExceptHandler | ast.FunctionDef | ast.ClassDef) and node.name:
            names.add(node.name)
        if not isinstance(node, ast.comprehension | ast.FunctionDef | ast.ClassDef):
            names |= assigned(*ast.iter_child_nodes(node))
    return names


def surely_assigned(statements: Sequence[ast.stmt]) -> set[str]:
    """The variables that are set wherever the statements reach their end."""
    names = set[str]()
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Import | ast.ImportFrom):
            names |= assigned(statement)
        elif isinstance(statement, ast.With):
            names |= assigned(*statement.items) | surely_assigned(statement.body)
        elif isinstance(statement, ast.If):
            ways = [surely_assigned(way) for way in (statement.body, statement.orelse) if not never_ends(way)]
            names |= set.intersection(*ways) if ways else set()
    return names


def live_before(statements: Sequence[ast.stmt], live_after: set[str]) -> set[str]:
    """The variables whose values at the start of the statements may still be read."""
    live = set(live_after)
    for statement in reversed(statements):
        if isinstance(statement, ast.Return | ast.Raise):
            live = used(statement)
        elif isinstance(statement, ast.If):
            live = used(statement.test) | live_before(statement.body, live) | live_before(statement.orelse, live)
        elif isinstance(statement, ast.With):
            live = (live_before(statement.body, live) - assigned(*statement.items)) | used(*statement.items)
        elif isinstance(statement, ast.For):
            live |= (live_before(statement.body, live) - assigned(statement.target)) | used(statement.iter)
            live |= used(*statement.orelse)
        elif isinstance(statement, ast.Try):
            live |= set().union(*(live_before(block, live) for block in blocks(statement)))
            live |= used(*(each.type for each in statement.handlers if each.type))
        elif isinstance(statement, ast.Break | ast.Continue):
            live |= live_after
        else:
            live = (live - surely_assigned([statement])) | used(statement)
    return live


def stored_attributes(*nodes: ast.AST) -> set[str]:
    """The names of the attributes that may be set or deleted."""
    attributes = [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Attribute)]
    return {each.attr for each in attributes if not isinstance(each.ctx, ast.Load)}
