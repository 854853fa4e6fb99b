import functools as _functools
import itertools as _itertools
import random as _random
import types as _types
from collections.abc import Iterable as _Iterable
from typing import Any as _Any

import numpy as _np
import torch as _torch


def _shard_reachable(value: _Any) -> _Iterable[_Any]:
    if isinstance(value, _types.FunctionType):
        codes = [value.__code__, *(each for each in value.__code__.co_consts if isinstance(each, _types.CodeType))]
        named = [value.__globals__.get(name) for code in codes for name in code.co_names]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != _types.CellType()]
        return [*named, *cells, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, _types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, _functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict | list | tuple):
        return _itertools.islice(dict.values(value) if isinstance(value, dict) else value, 100)
    if isinstance(value, type | _types.ModuleType) or not hasattr(value, "__dict__"):
        return []
    return [each for holder in (value, *type(value).__mro__) for each in vars(holder).values()]


def _shard_reseed(functions: list[_Any], seed: str) -> None:
    """Each worker starts with a copy of the generators that the functions hold, and would repeat the others' draws."""
    found = list(functions)
    seen = set(map(id, found))
    for value in _itertools.islice(found, 20_000):  # nearest first, as the list grows
        if isinstance(value, _random.Random):
            value.seed(f"{seed} {value.random()}")
        elif isinstance(value, _np.random.RandomState):
            value.seed(_random.Random(f"{seed} {value.random()}").getrandbits(32))
        elif isinstance(value, _np.random.Generator):
            fresh = _random.Random(f"{seed} {value.random()}").getrandbits(64)
            kind: _Any = type(value.bit_generator)
            value.bit_generator.state = kind(fresh).state
        elif isinstance(value, _torch.Generator):
            value.manual_seed(_random.Random(f"{seed} {value.initial_seed()}").getrandbits(63))
        else:
            new = {id(each): each for each in _shard_reachable(value) if id(each) not in seen}
            seen.update(new)
            found += new.values()
