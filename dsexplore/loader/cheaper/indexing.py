"""Rewrites a sample that only takes a row from arrays in memory, so that it takes all rows of a batch at once."""

import ast
from typing import Any

import numpy as np
import torch

from dsexplore.base.aliases import Dataset
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.flattening import flatten
from dsexplore.loader.cheaper.reader import Reader
from dsexplore.loader.cheaper.samples import first_scope, read_sample
from dsexplore.loader.cheaper.trees import expression, load, replaced, text
from dsexplore.loader.cheaper.values import Premise
from dsexplore.loader.cheaper.writing import Sample, written

# What converts each element by itself, and so gives the same for a row as for a batch.
CONVERTERS = (torch.tensor, torch.as_tensor, torch.from_numpy, np.array, np.asarray)
CONVERTING_METHODS = {
    "float",
    "double",
    "half",
    "long",
    "int",
    "bool",
    "astype",
    "to",
    "type",
    "clone",
    "detach",
    "copy",
}
EXACT_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)
GUARDED = """
_rows = index
try:
    index = _numbers(index)
except (IndexError, TypeError):
    return _row_by_row(self, _rows)
"""


class _NotByRows(Exception):
    """A batch cannot be made in the same way as a row."""


def indexed_at_once(dataset: Dataset) -> str | None:
    """The text of `_rewritten` for a whole batch, or None where the sample does more than that."""
    learner = Context()
    effects = read_sample(dataset, False, learner)
    if effects.kind != "fixed" or any(text(each).startswith("_file(") for each in effects.each(ast.expr)):
        return None
    context = Context()
    flat = flatten(dataset, False, context, "all calls")
    reader = Reader(context)
    reader.read(flat.statements, first_scope(dataset, False))
    batcher = _Batcher(reader)
    try:
        statements = [batcher.statement(each) for each in flat.statements]
    except _NotByRows:
        return None
    guarded: Any = ast.parse(GUARDED).body
    guarded[1].body += statements
    return written([Sample(dataset, context, guarded, flat.premises + batcher.premises)])


class _Batcher:
    def __init__(self, reader: Reader) -> None:
        self.premises: list[Premise] = []
        self._seen = reader.seen
        self._columns = {"index"}  # the variables that have an element for each row
        self._groups = set[str]()  # and those that hold such columns

    def statement(self, node: ast.stmt) -> ast.stmt:
        if isinstance(node, ast.Return) and node.value:
            return ast.Return(self._group(node.value))
        if not isinstance(node, ast.Assign) or not isinstance(target := node.targets[-1], ast.Name):
            raise _NotByRows
        is_group = isinstance(node.value, ast.Tuple | ast.List | ast.Dict)
        value = self._group(node.value) if is_group else self._column(node.value)
        self._columns.discard(target.id)
        (self._groups if is_group else self._columns).add(target.id)
        return replaced(node, {id(node.value): value})

    def _group(self, node: Any) -> ast.expr:
        if isinstance(node, ast.Name) and node.id in self._groups:
            return node
        if isinstance(node, ast.Tuple | ast.List):
            return replaced(node, {id(each): self._group(each) for each in node.elts})
        if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
            return replaced(node, {id(each): self._group(each) for each in node.values})
        if isinstance(node, ast.Call) and text(node.func) == "tuple" and isinstance(node.args[0], ast.GeneratorExp):
            return self._of_each_tensor(node.args[0])
        return self._column(node)

    def _of_each_tensor(self, node: ast.GeneratorExp) -> ast.expr:
        """As a TensorDataset has it."""
        loop, *others = node.generators
        tensors = self._seen[id(loop.iter)][0]
        item = node.elt
        if others or loop.ifs or tensors.path is None or not isinstance(item, ast.Subscript):
            raise _NotByRows
        if text(item.value) != text(loop.target) or not all(map(_is_array, tensors.example)):
            raise _NotByRows
        kinds = expression("[type(each) for each in tensors]", tensors=tensors.path)
        self.premises.append(Premise(kinds, list(map(type, tensors.example))))
        return expression("[_rows_of(each, at) for each in tensors]", at=self._column(item.slice), tensors=loop.iter)

    def _column(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Name) and node.id in self._columns:
            return node
        if isinstance(node, ast.Subscript):
            return self._rows(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, EXACT_OPERATORS) and self._is_constant(node.right):
            if self._is_of_python(node.left):  # whose floats have another width
                raise _NotByRows
            return replaced(node, {id(node.left): self._column(node.left)})
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            raise _NotByRows
        owner = self._seen[id(node.func.value)][0]
        is_converter = owner.is_constant and getattr(owner.example, node.func.attr, None) in CONVERTERS
        if not (node.args if is_converter else node.func.attr in CONVERTING_METHODS):
            raise _NotByRows
        column, *options = node.args if is_converter else [node.func.value, *node.args]
        is_of_types = all(each.arg == "dtype" for each in node.keywords)
        if not is_of_types or not all(map(self._is_constant, [*options, *(each.value for each in node.keywords)])):
            raise _NotByRows
        return replaced(node, {id(column): self._column(column)})

    def _rows(self, node: ast.Subscript) -> ast.expr:
        rows = self._seen[id(node.value)][0]
        at, *rest = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        is_numbers = isinstance(rows.example, list | tuple | range) and all(type(each) is int for each in rows.example)
        if rows.path is None or not (_is_array(rows.example) or is_numbers):
            raise _NotByRows
        if any(text(each) not in (":", "...") for each in rest):
            raise _NotByRows
        self.premises.append(Premise(expression("type(rows)", rows=rows.path), type(rows.example)))
        return ast.Call(load("_rows_of"), [node.value, self._column(at)], [])

    def _is_of_python(self, node: ast.expr) -> bool:
        return type(self._seen[id(node)][0].example) is int

    def _is_constant(self, node: ast.expr) -> bool:
        value = self._seen[id(node)][0]
        return value.is_constant and not _is_array(value.example)


def _is_array(value: Any) -> bool:
    if type(value) is torch.Tensor:
        return value.layout == torch.strided and not value.is_nested and not value.requires_grad
    return type(value) is np.ndarray and value.dtype.kind in "biuf"
