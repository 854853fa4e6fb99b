"""The source of a function as a tree, in the form that is read and moved."""

import ast
import copy
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from dsexplore.loader.cheaper.trees import assigned, has_return, load, never_ends, operands, text, used

PLAIN_CALLS = {"isinstance", "int", "float", "len", "list", "tuple", "min", "max"}


class Definition(NamedTuple):
    """`body` has no docstring, annotation or private name, and nothing follows a branch that returns."""

    arguments: ast.arguments
    body: list[ast.stmt]


@functools.cache
def definition_of(code: CodeType) -> Definition | None:
    """None where the source is gone, or is not that of the code which runs."""
    first_lines = _functions("".join(linecache.getlines(code.co_filename)))
    named = first_lines.get((code.co_name, code.co_firstlineno), [])
    found = [each for each in (_prepared(node, owner) for node, owner in named) if _could_be(each, code)]
    if len(found) != 1 or _binds_late(found[0]):
        return None
    return Definition(found[0].args, _with_returns_last(found[0].body))


@functools.cache
def _functions(text: str) -> dict[tuple[str, int], list[tuple[ast.FunctionDef | ast.Lambda, str]]]:
    """By name and first line, each with the name of its class."""
    found: dict[tuple[str, int], list[tuple[ast.FunctionDef | ast.Lambda, str]]] = {}

    def visit(node: ast.AST, owner: str) -> None:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found.setdefault((node.name, first), []).append((node, owner))
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append((node, owner))
        for child in ast.iter_child_nodes(node):
            visit(child, node.name if isinstance(node, ast.ClassDef) else owner)

    try:
        visit(ast.parse(text), "")
    except SyntaxError:
        return {}
    return found


class _Plain(ast.NodeTransformer):
    """Spells out private names and `super()`, and drops annotations and docstrings."""

    def __init__(self, owner: str, receiver: str) -> None:
        self._owner = owner.lstrip("_")
        self._receiver = receiver

    def _spelled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{self._owner}{name}" if is_private and self._owner else name

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.attr = self._spelled(node.attr)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = self._spelled(node.id)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            node.args = [ast.copy_location(load(name), node) for name in ("__class__", self._receiver)]
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.copy_location(ast.arg(self._spelled(node.arg)), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.copy_location(ast.Pass(), node) if isinstance(node.value, ast.Constant) else self.generic_visit(node)


def _prepared(node: ast.FunctionDef | ast.Lambda, owner: str) -> ast.FunctionDef:
    function = ast.parse("def function(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args = node.args
    function.body = [ast.copy_location(ast.Return(node.body), node)] if isinstance(node, ast.Lambda) else node.body
    receiver = next((each.arg for each in (*node.args.posonlyargs, *node.args.args)), "self")
    return _Plain(owner, receiver).visit(copy.deepcopy(function))


class _WithoutAsserts(ast.NodeTransformer):
    """pytest compiles them in its own way."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)


def _could_be(function: ast.FunctionDef, code: CodeType) -> bool:
    """Bytecode differs with what else a file holds, so only names and constants are compared."""
    module = ast.Module([_WithoutAsserts().visit(copy.deepcopy(function))], [])
    try:
        compiled = compile(ast.fix_missing_locations(module), "", "exec")
    except (SyntaxError, ValueError):  # as for `nonlocal`
        return False
    own = [each for each in compiled.co_consts if isinstance(each, CodeType)][-1]
    return own.co_argcount == code.co_argcount and set(_words(own)) <= set(_words(code))


def _words(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif type(constant) is int and 0 <= constant < 256:  # which Python 3.14 may put into the instruction
            continue
        elif isinstance(constant, int | float | str) and "<locals>" not in str(constant):
            yield repr(constant)


def _binds_late(function: ast.FunctionDef) -> bool:
    """Whether a function within it reads a variable that is set after it is made."""
    nodes = [each for statement in function.body for each in ast.walk(statement)]
    stores = [each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
    arguments = [each for node in nodes if isinstance(node, ast.Call) and not _stores(node) for each in operands(node)]
    for inner in nodes:
        if isinstance(inner, ast.Lambda | ast.FunctionDef) and not any(inner is each for each in arguments):
            free = used(inner) - {each.arg for each in ast.walk(inner.args) if isinstance(each, ast.arg)}
            later = {each.id for each in stores if each.lineno > (inner.end_lineno or 0)}
            loops = [each for each in nodes if isinstance(each, ast.For | ast.While) and inner in ast.walk(each)]
            if free & (later | assigned(*loops)):
                return True
    return False


def _stores(call: ast.Call) -> bool:
    """Whether a function that it is given may be called later: it makes an object, or adds to one."""
    name = text(call.func).rpartition(".")[2]
    return name[:1].isupper() or name in ("append", "insert", "setdefault", "partial", "map", "filter")


def only_stores_settings(definition: Definition) -> bool:
    """Whether an `__init__` calls nothing but built-in functions, and sets attributes of its own object alone."""
    own = definition.arguments.args[0].arg
    for node in (each for statement in definition.body for each in ast.walk(statement)):
        if isinstance(node, ast.Call) and text(node.func) not in PLAIN_CALLS:
            return False
        is_store = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        if isinstance(node, ast.Global) or (is_store and text(node.value) != own):  # type: ignore[attr-defined]
            return False
    return True


def _with_returns_last(statements: list[ast.stmt]) -> list[ast.stmt]:
    """What follows `if …: return` moves into the branches that go on."""
    for at, statement in enumerate(statements):
        if not isinstance(statement, ast.If) or not has_return(statement):
            continue
        rest = statements[at + 1 :]
        for branch in (statement.body, statement.orelse):
            if not never_ends(branch):
                branch += copy.deepcopy(rest)
            branch[:] = _with_returns_last(branch)
        return statements[: at + 1]
    return statements
