"""In a run and its workers: makes the user's random code comparable, and notes how varied it would have been.

Random samples cannot be equal under other numbers of workers. So when data is compared, every generator is seeded by
what is being made, and put back after it. Values are then equal wherever the code is right. How varied the real draws
would have been shows in the states that the generators had before they were seeded.
"""

import hashlib
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dsexplore.measure.channel import Channel
from dsexplore.measure.randomness import RandomGenerator, set_seed, set_state, state_of
from dsexplore.search.outputs import fingerprint


class _Use(NamedTuple):
    generator: str
    mark: bytes


class Draws:
    """Make it in the run. Each worker then gets a copy, and `marks` has what they all noted."""

    def __init__(self) -> None:
        self._channel = Channel[_Use](Path(tempfile.mkdtemp()), "draws")
        self._uses = Counter[tuple[str, bytes]]()  # how often this process has drawn from each state of each generator

    @contextmanager
    def seeded(self, generators: Mapping[str, RandomGenerator], seed: int) -> Iterator[None]:
        """Inside it, the generators give the numbers of this seed."""
        real = {name: state_of(generator) for name, generator in generators.items()}
        for generator in generators.values():
            set_seed(generator, seed)
        unused = {name: _as_bytes(state_of(generator)) for name, generator in generators.items()}
        try:
            yield
        finally:
            for name, generator in generators.items():
                if _as_bytes(state_of(generator)) != unused[name]:
                    self._note(name, real[name])
                set_state(generator, real[name])

    def _note(self, name: str, state: object) -> None:
        """As the state is put back, a count of its uses stands for how far it would have moved."""
        digest = hashlib.sha256(_as_bytes(state)).digest()
        self._uses[name, digest] += 1
        self._channel.send(_Use(name, fingerprint([digest, self._uses[name, digest]])))

    def marks(self) -> dict[str, list[bytes]]:
        """For each generator, a mark for each use. Two that are equal would have given the same numbers."""
        marks = defaultdict[str, list[bytes]](list)
        for use in self._channel.received():
            marks[use.generator].append(use.mark)
        return dict(marks)


def _as_bytes(state: object) -> bytes:
    return state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state)
