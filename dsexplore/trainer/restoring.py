"""Puts back whatever the user's code changes while it is checked.

A copy would not do: a collator reaches its tokenizer, counters and generators through closures and globals. So the
objects that it can reach are recorded, one level each, and restored in place.
"""

import ast
import copy
import dis
import io
import itertools
import operator
import random
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from dsexplore.base.aliases import Value
from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_file
from dsexplore.trainer import _internals
from dsexplore.trainer.arrays import SavedArrays
from dsexplore.trainer.lending import PrivateMaps, lent_container

# Objects of other libraries, such as loggers and connections, may be shared with threads that go on running.
PACKAGES = {"transformers", "datasets", "torch", "torchvision", "peft", "trl", "webdataset", "types", "argparse"}
NUMERICAL = {"sklearn", "scipy", "albumentations", "torchaudio"}  # whose objects hold only values, too
# These keep the time of a check from growing with a dataset that is held in memory.
MOST_OBJECTS = 50_000  # that one dataset, collator or layer leads to
SPARE_ITEMS = 10_000  # that long containers may hand out beyond the rows that are read, before recording stops
ENTERED_ITEMS = 1000  # of a longer container, only the items that are read are entered
THREADING = {"Thread", "ThreadPool", "ThreadPoolExecutor", "submit", "apply_async"}
PLAIN = (str, bytes, int, float, type(None), ModuleType, np.generic)
ABSENT = object()


def is_users(code: object) -> bool:
    """Whether a class or a function is the user's own."""
    name = getattr(code, "__module__", None) or "__main__"
    if name.partition(".")[0] in PACKAGES:  # also when installed from a clone
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    if name == "__main__":
        return True
    return is_user_file(file) if file else name not in sys.modules


@contextmanager
def same_random_state(device: torch.device) -> Iterator[None]:
    """Python, NumPy and torch draw the same numbers after this block as they would have without it."""
    is_seeded_apart = device.type != "cpu" and hasattr(getattr(torch, device.type, None), "get_rng_state")
    options = {"devices": [device.index or 0], "device_type": device.type} if is_seeded_apart else {"devices": []}
    python = random.getstate()
    numpy = np.random.get_state()
    try:
        with torch.random.fork_rng(**options):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class _StandIn(NamedTuple):
    original: object  # held, so that its id is not used again
    lent: object


class Snapshot(ExitStack):
    """On exit, all that was given to `keep` is as it was."""

    def __init__(self) -> None:
        super().__init__()
        self.tokenizers: list[PreTrainedTokenizerBase] = []  # those met on the way
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()  # that the user's functions use
        self._packages = PACKAGES | NUMERICAL
        self._stand_ins: dict[int, _StandIn] = {}  # by the id of the original
        self._maps = PrivateMaps()
        self._items_left = SPARE_ITEMS
        self.arrays = SavedArrays(self)

    def skip(self, *values: object) -> None:
        """Do not record these, nor what only they lead to."""
        self._seen.update({id(value): value for value in values})

    def keep(self, root: object, rows: Collection[int] = ()) -> bool:
        """Record what `root` reaches. False if that includes a generator, which nothing can wind back."""
        self._packages |= {type(root).__module__.partition(".")[0]} - sys.stdlib_module_names
        self._items_left += len(rows)
        is_repeatable = True
        queue = deque([root])
        limit = len(self._seen) + MOST_OBJECTS
        while queue and len(self._seen) < limit:
            value = queue.popleft()
            if not isinstance(value, PLAIN) and id(value) not in self._seen:
                if _is_bare_iterator(value):
                    is_repeatable = False
                    continue
                self.skip(value)
                queue += self._state(value, rows)
                queue += self._attributes(value)
        return is_repeatable

    def keep_model(self, model: torch.nn.Module) -> None:
        """Each layer counts by itself, so that no model is too large, and no library's layer is passed over."""
        layers = list(model.modules())
        self._packages |= {type(layer).__module__.partition(".")[0] for layer in layers}
        for part in [*model.parameters(), *model.buffers(), *reversed(layers)]:
            self.keep(part)

    def allow_for_code(self) -> None:
        """Call it last. It goes by the names in the functions that were met."""
        if self._names & THREADING:
            self.arrays.save_large_tensors()
        # No token can be taken out of a fast tokenizer again, so code that adds some works on a copy.
        if self._names & {"add_tokens", "add_special_tokens"}:
            for tokenizer in self.tokenizers:
                _internals.copy_backend(tokenizer)

    def _state(self, value: object, rows: Collection[int]) -> Iterable[object]:
        """Record what is not in attributes, and give the objects that it leads to."""
        if isinstance(value, dict | list | set | deque | tuple):
            return self._container(value, rows)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, torch.Tensor):
            self.arrays.keep_tensor(value)
        elif isinstance(value, np.ndarray):
            self.arrays.save_array(value)
            if value.dtype == object:
                return [value.ravel().tolist()]
        else:
            self._random_state(value)
            self._hidden_state(value)
        return []

    def _random_state(self, value: object) -> None:
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self.callback(value.setstate, value.getstate())
        elif isinstance(value, np.random.RandomState | torch.Generator):
            self.callback(value.set_state, value.get_state())
        elif isinstance(value, np.random.Generator):
            self.callback(setattr, value.bit_generator, "state", value.bit_generator.state)

    def _hidden_state(self, value: Value) -> None:
        """Of lazy layers, tokenizers and open files."""
        if isinstance(value, torch.nn.modules.lazy.LazyModuleMixin):  # its first call changes its class
            self.callback(setattr, value, "__class__", type(value))
        elif is_instance(value, "tokenizers", "Tokenizer"):
            self.callback(_restore_backend, value, value.truncation, value.padding)
        elif isinstance(value, PreTrainedTokenizerBase):
            self.tokenizers.append(value)
        elif isinstance(value, io.IOBase):
            with suppress(OSError, ValueError):
                if value.readable():
                    self.callback(_rewind, value, value.tell())

    def _attributes(self, value: object) -> Iterable[object]:
        if isinstance(value, type):
            if not is_users(value):
                return []
            saved = {name: item for name, item in vars(value).items() if not name.startswith("__")}
            self.callback(_restore_attributes, value, saved)
            return [*value.__bases__, *(getattr(item, "__func__", item) for item in vars(value).values())]
        kind = type(value)
        if isinstance(value, FunctionType):
            return [vars(value)] if is_users(value) else []
        is_known = is_users(kind) or kind.__module__.partition(".")[0] in self._packages
        if not (is_known or isinstance(value, torch.nn.Module)) or isinstance(value, torch.Tensor):
            return []
        slots = {name: getattr(value, name) for name in getattr(kind, "__slots__", ()) if hasattr(value, name)}
        self.callback(_restore_attributes, value, slots)
        return [kind, getattr(value, "__dict__", None), *slots.values()]

    def _container(self, value: Value, rows: Collection[int]) -> Iterable[object]:
        if type(value).__module__ not in ("builtins", "collections") and not is_users(type(value)):
            return dict.values(value) if isinstance(value, dict) else []  # some load what they hold when asked
        if not isinstance(value, tuple):
            self.callback(_restore_items, value, dict(value) if isinstance(value, dict) else list(value))
        if len(value) > ENTERED_ITEMS:
            return [value[row] for row in rows if row < len(value)] if type(value) in (list, tuple) else []
        if isinstance(value, dict):
            return [self._lent(value, name) for name in list(value)]
        if type(value) is not list:
            return value
        if value and isinstance(value[0], int | float):
            return []
        return [self._lent(value, index) for index in range(len(value))]

    def _function(self, function: FunctionType) -> Iterable[object]:
        reached: list[object] = [function.__defaults__, function.__kwdefaults__]
        package = str(function.__module__).partition(".")[0]
        if not is_users(function) and package not in self._packages:
            return [getattr(function, "__wrapped__", None)]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                self.callback(setattr, cell, "cell_contents", cell.cell_contents)
                cell.cell_contents = self._stand_in(cell.cell_contents)
                reached.append(cell.cell_contents)
        if package not in PACKAGES:
            uses = list(_uses(function.__code__))
            names = {name for name, _ in uses}
            self._names |= names
            found = self._globals(function.__globals__, {name for name, is_global in uses if is_global})
            for module in [each for each in found if isinstance(each, ModuleType)]:
                if is_user_file(vars(module).get("__file__") or "<frozen>"):
                    found += self._globals(vars(module), names)
            reached += found
        return reached

    def _globals(self, space: dict[str, object], names: set[str]) -> list[object]:
        self.callback(_restore_names, space, {name: space.get(name, ABSENT) for name in names})
        return [self._lent(space, name) for name in sorted(names & space.keys())]

    def _lent(self, space: Value, name: object) -> object:
        """The value at this place, after any stand-in has been put there."""
        stand_in = self._stand_in(space[name])
        if stand_in is not space[name]:
            space[name] = stand_in
        return stand_in

    def _stand_in(self, value: object) -> object:
        """What takes the place of a value during the check. For most values that is the value itself."""
        if isinstance(value, PLAIN) or id(value) in self._seen:
            return value
        if id(value) not in self._stand_ins:
            lent = self._copy_to_lend(value)
            if lent is value:
                return value
            self._stand_ins[id(value)] = _StandIn(value, lent)
            if not isinstance(lent, tuple):
                self.skip(lent)
        return self._stand_ins[id(value)].lent

    def _copy_to_lend(self, value: Value) -> object:
        if _is_bare_iterator(value):  # which cannot be wound back
            return _copied_iterator(value)
        if isinstance(value, np.ndarray):
            return self._maps.view(value)
        if is_instance(value, "pandas", "DataFrame", "Series"):
            return value.copy(deep=int(sys.modules["pandas"].__version__.split(".")[0]) < 3)  # 3 copies on a write
        if type(value) in (list, dict) and len(value) > ENTERED_ITEMS:
            first = next(iter(value.values() if isinstance(value, dict) else value))
            if not isinstance(first, PLAIN):
                return lent_container(value, self._keep_handed_out)
        elif type(value) is tuple and len(value) <= ENTERED_ITEMS:
            items = tuple(map(self._stand_in, value))
            if any(map(operator.is_not, items, value)):
                return items
        return value

    def _keep_handed_out(self, item: object) -> None:
        if self._items_left > 0 and id(item) not in self._seen:
            self._items_left -= 1
            self.keep(item)


def _is_bare_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") and not hasattr(value, "__dict__")


def _copied_iterator(iterator: object) -> object:
    """The iterator itself where it cannot be copied, as a generator cannot."""
    if type(iterator) is itertools.count:  # Python 3.14 copies none of itertools, and only its repr has its state
        with suppress(ValueError, SyntaxError):
            arguments = repr(iterator).removeprefix("count(").removesuffix(")")
            return itertools.count(*ast.literal_eval(f"[{arguments}]"))
    with suppress(TypeError):
        return copy.deepcopy(iterator)
    return iterator


def _uses(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Each name in a function, and whether it is a global."""
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasname:
            yield step.argval, step.opname.endswith("_GLOBAL")
        elif isinstance(step.argval, CodeType):
            yield from _uses(step.argval)


def _restore_items(value: Value, saved: Value) -> None:
    is_same = len(value) == len(saved) and all(map(operator.is_, value, saved))
    if is_same and isinstance(value, dict):
        is_same = all(map(operator.is_, value.values(), saved.values()))
    if is_same:
        return
    value.clear()
    if isinstance(value, dict | set):
        value.update(saved)
    else:
        value.extend(saved)


def _restore_names(space: dict[str, object], saved: Mapping[str, object]) -> None:
    for name, value in saved.items():
        if value is ABSENT:
            space.pop(name, None)
        else:
            space[name] = value


def _restore_attributes(owner: object, saved: Mapping[str, object]) -> None:
    now = vars(owner) if isinstance(owner, type) else {name: getattr(owner, name, ABSENT) for name in saved}
    for name, value in saved.items():
        if now.get(name, ABSENT) is not value:
            setattr(owner, name, value)


def _restore_backend(backend: Value, truncation: dict[str, object] | None, padding: dict[str, object] | None) -> None:
    """Each call of a fast tokenizer leaves its options behind, and a checkpoint would save them."""
    if truncation:
        backend.enable_truncation(**truncation)
    else:
        backend.no_truncation()
    if padding:
        backend.enable_padding(**padding)
    else:
        backend.no_padding()


def _rewind(file: io.IOBase, offset: int) -> None:
    if not file.closed:
        file.seek(offset)
