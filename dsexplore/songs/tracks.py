"""Where a song's tracks come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from dsexplore.media.audio import Samples


class Track(NamedTuple):
    name: str
    rate: int
    channels: int
    is_lossless: bool = True


class Source(ABC):
    """One or more tracks that are cheapest to read together."""

    tracks: list[Track]
    lengths: list[int]  # in samples, at each track's own rate

    @abstractmethod
    def fill(self, starts: Sequence[int], outs: Sequence[Samples | None]) -> list[int]:
        """Write each track's samples from its start into its array, and say how far each was filled."""

    def notes(self) -> list[str]:
        """What is wrong with the source."""
        return []


class ArraySource(Source):
    def __init__(self, name: str, samples: Samples, rate: int) -> None:
        self._samples = samples
        self.tracks = [Track(name, rate, samples.shape[1])]
        self.lengths = [len(samples)]

    def fill(self, starts: Sequence[int], outs: Sequence[Samples | None]) -> list[int]:
        if (out := outs[0]) is None:
            return [0]
        window = self._samples[starts[0] : starts[0] + len(out)]
        out[: len(window)] = window
        return [len(window)]
