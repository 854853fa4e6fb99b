"""A series that stays short however long a job runs."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_POINTS = 240  # about as many as a plot has room for


class Thinned(Generic[T]):
    """Keeps one point of each span, which is its heaviest or else its first. When it is full, the spans double."""

    def __init__(self, weight: Callable[[T], float] = lambda _: 0) -> None:
        self._weight = weight
        self._kept: list[T] = []
        self._span = 1  # points
        self._in_span = 0
        self._latest: T | None = None

    def add(self, point: T) -> None:
        self._latest = point
        if not self._in_span and len(self._kept) == MOST_POINTS:
            pairs = zip(self._kept[::2], self._kept[1::2], strict=True)
            self._kept = [max(pair, key=self._weight) for pair in pairs]
            self._span *= 2
        if self._in_span:
            self._kept[-1] = max(self._kept[-1], point, key=self._weight)
        else:
            self._kept.append(point)
        self._in_span = (self._in_span + 1) % self._span

    def points(self) -> list[T]:
        """In order, and always with the very last."""
        if self._latest is None or self._kept[-1] is self._latest:
            return list(self._kept)
        return [*self._kept, self._latest]
