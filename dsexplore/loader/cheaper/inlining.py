"""Puts the body of a function in place of a call to it, with its variables renamed where they would clash."""

import ast
import copy
from collections.abc import Callable, Mapping

from dsexplore.loader.cheaper.context import Context, place_of
from dsexplore.loader.cheaper.following import Callee
from dsexplore.loader.cheaper.trees import assigned, assignment, blocks, has_return, load, never_ends, replaced, used

SEES_ITS_SCOPE = {"locals", "vars", "globals", "eval", "exec", "dir"}
NOT_MOVED = (ast.ClassDef, ast.AsyncFunctionDef, ast.Match, ast.Nonlocal)
Finish = Callable[[ast.expr], ast.stmt]  # makes the statement that takes the function's result


def inlined(callee: Callee, finish: Finish | None, spare: set[str], context: Context) -> list[ast.stmt] | None:
    """None where that cannot be done. Without `finish` its returns stay. The variables in `spare` may be written to."""
    body = copy.deepcopy(callee.definition.body)
    nodes = [each for statement in body for each in ast.walk(statement)]
    if not _can_move(nodes) or any(value.source is None for value in callee.parameters.values()):
        return None
    if finish and not _finish(body, finish):
        return None
    if finish is None and not never_ends(body):
        body.append(ast.Return(ast.Constant(None)))
    declared = {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
    own = assigned(*callee.definition.body) - declared
    inner = {each.arg for each in nodes if isinstance(each, ast.arg)}
    inner |= assigned(*(each.target for each in nodes if isinstance(each, ast.comprehension)))
    inner |= assigned(*(each for node in nodes if isinstance(node, ast.FunctionDef) for each in node.body))
    opening, meanings = _parameters(callee, own | inner, spare, context)
    free = used(*callee.definition.body) - own - meanings.keys()
    if inner & (free & {*callee.function.__code__.co_freevars, *callee.function.__globals__}):
        return None  # one name would mean two things
    meanings |= {name: load(context.fresh(name)) for name in sorted((own | inner) - meanings.keys())}
    for name in sorted((free | declared) - meanings.keys()):
        is_rebound = name in context.rebound and callee.handle is not None
        meaning = None if is_rebound else context.variable(callee.function, callee.handle, name).source
        meanings[name] = meaning or place_of(callee.function, callee.handle or load(name), name)
    renamer = _Renamer(meanings, {id(each) for each in nodes})
    return opening + [renamer.visit(statement) for statement in body]


def _can_move(nodes: list[ast.AST]) -> bool:
    inner_arguments = {each.arg for each in nodes if isinstance(each, ast.arg)}  # which may get other names
    if inner_arguments & {each.arg for each in nodes if isinstance(each, ast.keyword)}:
        return False
    for node in nodes:
        is_relative = isinstance(node, ast.ImportFrom) and node.level
        is_dotted = isinstance(node, ast.Import) and any("." in each.name and not each.asname for each in node.names)
        sees_scope = isinstance(node, ast.Call) and getattr(node.func, "id", "") in SEES_ITS_SCOPE and not node.args
        is_text = isinstance(node, ast.Name) and node.id in ("eval", "exec")
        if isinstance(node, NOT_MOVED) or is_relative or is_dotted or sees_scope or is_text:
            return False
    return True


def _parameters(
    callee: Callee, written: set[str], spare: set[str], context: Context
) -> tuple[list[ast.stmt], dict[str, ast.expr]]:
    """The assignments that open the body, and what stands for each parameter in it."""
    opening = []
    meanings: dict[str, ast.expr] = {}
    sources = [value.source for value in callee.parameters.values() if value.source]
    for (name, value), source in zip(callee.parameters.items(), sources, strict=True):
        is_alone = sum(bool(used(source) & used(each)) for each in sources) == 1
        is_spare = isinstance(source, ast.Name) and source.id in spare and is_alone
        is_steady = isinstance(source, ast.Name | ast.Constant) or (value.path and _is_place(source))
        if is_spare or (is_steady and name not in written):
            meanings[name] = source
        else:
            meanings[name] = load(variable := context.fresh(name))
            opening.append(assignment(variable, replaced(source, {}), source))
    return opening, meanings


def _is_place(node: ast.expr) -> bool:
    """Such as `self.parts[0].dataset`."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and _is_place(node.value)
    return _is_place(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _finish(block: list[ast.stmt], finish: Finish) -> bool:
    """Replace the return at the end of each way through a block. False if one stands elsewhere."""
    last = block[-1] if block else None
    if any(has_return(each) for each in block[:-1]):
        return False
    if isinstance(last, ast.Return):
        block[-1] = ast.copy_location(finish(last.value or ast.Constant(None)), last)
        return True
    if last is None or not has_return(last):
        if not isinstance(last, ast.Raise):
            block.append(finish(ast.Constant(None)))
        return True
    if isinstance(last, ast.If):
        return _finish(last.body, finish) and _finish(last.orelse, finish)
    is_plain_try = isinstance(last, ast.Try) and not last.orelse and not last.finalbody
    return (isinstance(last, ast.With) or is_plain_try) and all(_finish(each, finish) for each in blocks(last))


class _Renamer(ast.NodeTransformer):
    """Renames in the nodes with these ids, and not in what the caller has put among them."""

    def __init__(self, meanings: Mapping[str, ast.expr], ids: set[int]) -> None:
        self._meanings = meanings
        self._ids = ids

    def _name(self, name: str) -> str:
        return getattr(self._meanings.get(name), "id", name)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if id(node) not in self._ids:
            return node
        meaning = replaced(self._meanings[node.id], {})
        if hasattr(meaning, "ctx"):
            meaning.ctx = node.ctx
        return meaning

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(self._name(node.arg))

    def visit_alias(self, node: ast.alias) -> ast.AST:
        name = self._name(node.asname or node.name)
        return ast.alias(node.name, None if name == node.name else name)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        node.name = node.name and self._name(node.name)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.name = self._name(node.name)
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Pass()
