"""The columns that a loader reads for nothing, told from the user's code without running it."""

import types
from collections.abc import Iterator, Mapping
from itertools import chain, islice

from dsexplore.base.aliases import Batch, Dataset, Loader
from dsexplore.base.usercode import is_user_file, is_user_module
from dsexplore.loader.profiling.columns import Reading
from dsexplore.loader.structure import sent_to_workers, torch_loader
from dsexplore.measure.reach import FIRST_ITEMS, walk

MOST_NAMES = 2000  # a longer list is one of rows, and not of columns
ALL_COLUMNS = {"values", "items", "keys"}  # code that calls one of these can use a column without naming it


def batch_keys(batch: Batch) -> set[object]:
    """At any depth."""
    if isinstance(batch, Mapping):
        return set(batch).union(*map(batch_keys, batch.values()))
    return set().union(*map(batch_keys, batch[:FIRST_ITEMS])) if isinstance(batch, list | tuple) else set()


def unused_columns(loader: Loader, reading: Reading, keys: set[object]) -> list[str]:
    """Where the user's own code picks the columns by name: those that it does not name, and that no batch has."""
    collate = torch_loader(loader).collate_fn
    module = getattr(getattr(collate, "func", collate), "__module__", "")
    if not (is_user_module(module) or module.startswith("torch.")):
        return []
    named = set(_words(loader, reading.dataset))
    columns = reading.sample.column_names
    if named & ALL_COLUMNS or not named.intersection(columns):
        return []
    return [name for name in columns if name not in named and name not in keys]


def _words(loader: Loader, dataset: Dataset) -> Iterator[str]:
    """The names and the texts in the user's functions and objects. What the dataset itself holds lists every column."""
    listings = {id(value) for _, value in walk(vars(dataset))}
    transform = dataset.format["format_kwargs"]
    listings -= {id(value) for _, value in walk(transform)}
    for _, value in walk({**transform, **sent_to_workers(loader)}):
        if id(value) not in listings:
            yield from (each for each in _held(value) if isinstance(each, str))


def _held(value: object) -> Iterator[object]:
    if isinstance(value, types.FunctionType) and is_user_file(value.__code__.co_filename):
        for word in _code_words(value.__code__):
            yield from (word, value.__globals__.get(word))
        yield from value.__defaults__ or ()
        yield from (value.__kwdefaults__ or {}).values()
        yield from (cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType())
    elif isinstance(value, dict):
        yield from chain.from_iterable(islice(value.items(), MOST_NAMES))
    elif isinstance(value, list | tuple | set | frozenset):
        yield from islice(value, MOST_NAMES)
    elif is_user_module(type(value).__module__):
        yield from getattr(value, "__dict__", {}).values()
        yield from vars(type(value)).values()


def _code_words(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from code.co_varnames  # as where a row is passed by **
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_words(constant)
        else:
            members = constant if isinstance(constant, tuple | frozenset) else [constant]
            yield from (each for each in members if isinstance(each, str))
