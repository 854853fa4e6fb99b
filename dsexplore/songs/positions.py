"""At which sample a decoded frame starts, where timestamps are coarser than samples."""

from fractions import Fraction

import av

ANCHOR_SAMPLES = 16_384  # several in each run-up


class Grid:
    """How one stream's timestamps map to samples."""

    def __init__(self, time_base: Fraction, first: av.AudioFrame) -> None:
        self.time_base = time_base
        self.origin = float(first.pts * time_base) if first.pts else 0.0
        self.first = first.samples
        self.tick = float(time_base * first.rate)  # in samples; Matroska's is a whole millisecond
        self.anchors: dict[int, int] = {}  # where ticks are coarse: a few timestamps a second, with counted positions

    def estimate(self, frame: av.AudioFrame) -> int:
        position = round((float(frame.pts * self.time_base) - self.origin) * frame.rate)
        # Most codecs have frames of one size.
        even = self.first + round((position - self.first) / frame.samples) * frame.samples
        return even if self.tick > 1 and abs(even - position) <= 1.5 * self.tick else position


class Clock:
    """The position of each frame in one pass: counted from the start, or after a seek from a timestamp."""

    def __init__(self, grid: Grid, sought: bool) -> None:
        self._grid = grid
        self._is_counted = not sought
        self._next = None if sought else 0
        self._settling = 2 if sought and grid.tick > 1 else 0  # a decoder's first frames may be trimmed

    def lose_count(self) -> None:
        self._next = None
        self._is_counted = False

    def position(self, frame: av.AudioFrame) -> int | None:
        grid = self._grid
        position = self._next
        if position is None:
            self._settling -= 1
            if frame.pts is None or self._settling >= 0:
                return None
            position = grid.estimate(frame)
        if grid.tick > 1 and frame.pts is not None:
            if frame.pts in grid.anchors:
                position = grid.anchors[frame.pts]
                self._is_counted = True
            elif self._is_counted and position % ANCHOR_SAMPLES < frame.samples:
                grid.anchors[frame.pts] = position
        self._next = position + frame.samples
        return position
