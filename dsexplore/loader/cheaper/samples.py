"""Where a reading starts: at a whole sample, or at some statements within one."""

import ast
import dataclasses

from dsexplore.base.aliases import Dataset
from dsexplore.base.usercode import is_user_file
from dsexplore.loader.cheaper.context import Context
from dsexplore.loader.cheaper.definitions import definition_of
from dsexplore.loader.cheaper.ledger import Scope
from dsexplore.loader.cheaper.reader import Reader
from dsexplore.loader.cheaper.trees import expression, load, stored_attributes
from dsexplore.loader.cheaper.values import (
    GIVEN,
    Effects,
    Value,
    is_immutable,
)
from dsexplore.measure.reach import walk


def at_entry(scope: Scope) -> Scope:
    """The same variables, as code that starts here sees them: each is its own source."""
    entry = {}
    for name, value in scope.items():
        tags = frozenset() if is_immutable(value.example) or value.is_constant else frozenset([GIVEN])
        holder = value.holder if value.holder and value.holder.path else None
        items = (
            None if value.items is None else tuple(_entry_item(name, at, each) for at, each in enumerate(value.items))
        )
        entry[name] = dataclasses.replace(
            value, source=load(name), owner=tags, holds=tags, items=items, holder=_outside(holder)
        )
    return entry


def _entry_item(name: str, at: int, item: Value) -> Value:
    source = expression("x[at]", x=load(name), at=ast.Constant(at))
    return dataclasses.replace(at_entry({name: item})[name], source=source, items=None)


def _outside(holder: Value | None) -> Value | None:
    return holder and dataclasses.replace(holder, source=holder.path, holder=_outside(holder.holder))


def first_scope(dataset: Dataset, is_batch: bool) -> Scope:
    """That of the function which makes a sample, or a batch of them."""
    index = Value(load("index"), example=[0] if is_batch else 0)
    return {"self": Value(load("self"), load("self"), dataset, owner=frozenset(["self"])), "index": index}


def first_lines(is_batch: bool) -> list[ast.stmt]:
    return ast.parse("return self.__getitems__(index)" if is_batch else "return self[index]").body


def read_sample(dataset: Dataset, is_batch: bool, context: Context) -> Effects:
    """All that a sample does. It leaves in `context` what changes as the dataset trains."""
    holders = [value for _, value in walk({"dataset": dataset}) if hasattr(value, "__dict__")]
    for value in holders:
        code = getattr(getattr(type(value), "set_epoch", None), "__code__", None)
        if code and is_user_file(code.co_filename) and (definition := definition_of(code)):
            context.moving |= stored_attributes(*definition.body)
    while True:
        known = len(context.moving) + len(context.rebound)
        held = {name: item for holder in holders for name, item in vars(holder).items() if name in context.moving}
        context.moving_objects |= {
            id(value) for _, value in walk(held) if callable(value) and not isinstance(value, type)
        }
        effects = Reader(context).read(first_lines(is_batch), first_scope(dataset, is_batch))
        if len(context.moving) + len(context.rebound) == known:
            return effects
