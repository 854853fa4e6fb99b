"""The random generators that the user's code draws on, and how to run it without moving them."""

import random
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.measure.reach import walk

T = TypeVar("T")
RandomGenerator: TypeAlias = Any  # of Python, NumPy or torch, or the module that stands for a global one
State: TypeAlias = Any  # of such a generator, in its library's own form
PYTHON_GLOBAL = "Python's global generator"
NUMPY_GLOBAL = "NumPy's global generator"
TORCH_GLOBAL = "torch's global generator"


def generators(roots: Mapping[str, object]) -> dict[str, RandomGenerator]:
    """The global random generators, and those within reach."""
    found = {PYTHON_GLOBAL: random, NUMPY_GLOBAL: np.random}
    if torch := sys.modules.get("torch"):
        found[TORCH_GLOBAL] = torch.default_generator
    known = [random.random.__self__, np.random.rand.__self__, *found.values()]  # type: ignore[attr-defined]
    for name, value in walk(roots):
        if any(value is each for each in known):
            continue
        is_kind = isinstance(value, random.Random | np.random.Generator | np.random.RandomState)
        if (is_kind and not isinstance(value, random.SystemRandom)) or is_instance(value, "torch", "Generator"):
            found[f"`{name}`"] = value
    return found


def state_of(generator: RandomGenerator) -> State:
    """The state of any of `generators`."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_state(generator: RandomGenerator, state: State) -> None:
    """Put back what `state_of` gave."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def set_seed(generator: RandomGenerator, seed: int) -> None:
    """Have any of `generators` give the numbers of this seed."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif is_instance(generator, "torch", "Generator"):
        # The state starts with `initial_seed()`. That stays, as datasets tell one worker or epoch from another by it.
        initial = generator.get_state()[:8]
        state = generator.manual_seed(seed).get_state()
        state[:8] = initial
        generator.set_state(state)
    else:
        generator.seed(seed)


class OwnRandomness:
    """A second state for each generator within reach. Code that draws on those leaves a seeded run as it was."""

    _lock = threading.Lock()
    # By a generator's id: how many are using it, and the user's state. Uses overlap where widgets work in threads.
    _users: ClassVar[Counter[int]] = Counter()
    _kept: ClassVar[dict[int, State]] = {}

    def __init__(self, roots: Mapping[str, object]) -> None:
        is_only_data = all(type(root) in (list, tuple, dict, range, np.ndarray) for root in roots.values())
        self._generators = [] if is_only_data else list(generators(roots).values())
        self._states = [state_of(generator) for generator in self._generators]

    def __reduce__(self) -> tuple[object, ...]:
        return OwnRandomness, ({},)  # a child process has no run of the user's to protect

    @contextmanager
    def swapped(self) -> Iterator[None]:
        """Inside it, the generators have their second states."""
        with self._lock:
            for generator, state in zip(self._generators, self._states, strict=True):
                self._users[id(generator)] += 1
                if id(generator) not in self._kept:
                    self._kept[id(generator)] = state_of(generator)
                    set_state(generator, state)
        try:
            yield
        finally:
            with self._lock:
                self._states = [state_of(generator) for generator in self._generators]
                for generator in self._generators:
                    self._users[id(generator)] -= 1
                    if not self._users[id(generator)]:
                        del self._users[id(generator)]
                        set_state(generator, self._kept.pop(id(generator)))

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        if not self._generators:
            return function(*arguments)
        with self.swapped():
            return function(*arguments)

    def iterate(self, source: Iterable[T]) -> Iterator[T]:
        """Its items. Between two of them the generators are the user's again."""
        iterator = self.call(iter, source)
        while True:
            try:
                item = self.call(next, iterator)
            except StopIteration:
                return
            yield item
