"""From a survey of the rows and a few short builds to the memory of the whole job, at any batch size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsexplore.base.units import GIB, MIB
from dsexplore.builds.tuning.survey import Survey
from dsexplore.builds.tuning.tap import Point

OFFSET_LIMIT = 2 * GIB  # Arrow's offsets have 32 bits
NOISE_BYTES = 16 * MIB  # builds that differ by less give no slope
USUAL_COPIES = 3.5  # of a batch at its flush; the upper end of what is measured, and used until a slope is
UNKNOWN_BATCHES = 100  # stands for a job of unknown length, whose heaviest batch grows very slowly with this number
MARGIN = 0.12  # of the batch's part of a forecast: the same batch does not always peak as high


class Overflow(NamedTuple):
    """A column that passes Arrow's limit in some batch, and how far its offsets would have to reach."""

    column: str
    reach: float


@dataclass
class Forecast:
    """Memory is a line over the bytes that a batch holds. `rows` is the length of the job, where it is known.

    `surplus_bytes` is what the process that will run the job holds beyond the fresh one that was measured.
    """

    survey: Survey
    survey_peak: int
    rows: int | None
    points: list[Point] = field(default_factory=list)
    surplus_bytes: int = 0

    def batch_rows(self, size: int) -> int:
        """A batch is no longer than the job."""
        return min(size, self.rows or size)

    @property
    def row_seconds(self) -> float:
        """In the latest batch that was built. The survey's batches of one row are slower."""
        return self.points[-1].row_seconds if self.points else self.survey.row_seconds

    def heaviest(self, values: Sequence[int], size: int) -> float:
        """The largest sum over a batch: as seen, and where the survey saw only part of the job, as can be expected."""
        sizes = np.array(values, float)
        size = self.batch_rows(size)
        starts = [start for start in self.survey.splits if 0 < start < len(sizes)]
        seen = max(np.add.reduceat(part, np.arange(0, len(part), size)).max() for part in np.split(sizes, starts))
        if self.survey.complete:
            return float(seen)
        # Sorted data has stretches of heavy rows, which the mean of all would hide.
        stretches = np.array_split(sizes, min(8, len(sizes) // 8) or 1)
        level = max(sizes.mean(), *(part.mean() - 2 * part.std() / math.sqrt(len(part)) for part in stretches))
        spread = math.sqrt(np.mean([part.var() for part in stretches]))
        batches = self.rows / size if self.rows else UNKNOWN_BATCHES
        expected = size * level + spread * math.sqrt(2 * size * math.log(max(1, batches)))
        return float(max(seen, min(expected, size * sizes.max())))

    def held(self, size: int) -> float:
        return self.heaviest(self.survey.held, size)

    def first_batch(self, size: int) -> float:
        """At most about what a short build of this size will hold."""
        held = self.survey.held
        return min(self.held(size), 1.1 * max(sum(held[:size]), size * sum(held) / len(held)))

    def leaked_bytes(self, rows: float) -> int:
        """What the job keeps of so many rows, whatever its batch size."""
        return int(self.survey.growth_bytes * rows)

    @property
    def _survey_bytes(self) -> int:
        """No build takes less than the survey did, which held no batch and saw the most rows."""
        return self.survey_peak - self.leaked_bytes(len(self.survey.held))

    def _on_line(self, held: float, measured: Sequence[tuple[int, int]], usual_slope: float) -> float:
        """The memory where a batch holds so much. `measured` pairs what other batches held with their memory."""
        if not measured:
            return self._survey_bytes + usual_slope * max(0, held - max(self.survey.held))
        across, up = np.array(sorted(measured), float).T
        up = np.maximum.accumulate(up)
        if held <= across[-1]:
            return float(np.interp(held, across, up))
        # Costs that come once make the line steep at first, so the slope is that of its last stretch above the noise.
        below = np.flatnonzero((up <= up[-1] - NOISE_BYTES) & (across < across[-1]))
        slope = max(1.0, (up[-1] - up[below[-1]]) / (across[-1] - across[below[-1]])) if len(below) else usual_slope
        return float(up[-1] + slope * (held - across[-1]))

    def flush_bytes(self, held: float, without_last: bool = False) -> float:
        """The peak of a build whose batch holds so much, without what it leaks."""
        points = self.points[:-1] if without_last else self.points
        # Making a row may set the peak of small batches. That line is flatter than the flush's, which overtakes it.
        first = [(point.held_bytes, point.first_peak_bytes - self.leaked_bytes(point.rows)) for point in points]
        later = [(point.held_bytes, point.peak_bytes - self.leaked_bytes(point.made_rows)) for point in points]
        peaks = [self._on_line(held, measured, USUAL_COPIES) for measured in (first, later)]
        return max(self._survey_bytes, *peaks) + self.surplus_bytes

    def _filled_bytes(self, held: float) -> float:
        """The memory of a build that holds so much, before the flush."""
        filled = [(point.held_bytes, point.filled_bytes - self.leaked_bytes(point.rows)) for point in self.points]
        return self._on_line(held, filled, 1) + self.surplus_bytes

    def with_margin(self, peak_bytes: float) -> float:
        """What the budget has to allow, for a job that is forecast to reach this peak."""
        floor = min((point.peak_bytes for point in self.points), default=self.survey_peak)
        return peak_bytes + MARGIN * max(0, peak_bytes - floor - self.surplus_bytes)

    def peak_bytes(self, size: int) -> int:
        """Of the whole job, in one process."""
        return int(self.flush_bytes(self.held(size))) + self.leaked_bytes(self.rows or len(self.survey.held))

    def overflow(self, size: int) -> Overflow | None:
        """Where several columns overflow, those at which the build fails come first."""
        reaches = {name: self.heaviest(spans, size) for name, spans in self.survey.spans.items()}
        over = [Overflow(name, reach) for name, reach in reaches.items() if reach >= OFFSET_LIMIT]
        return min(over, key=lambda overflow: overflow.column in self.survey.divisible, default=None)

    def runs_out(self, size: int, budget_bytes: int) -> int | None:
        """The row at which memory would pass the budget, if it is among those that can be foreseen."""
        held = self.survey.held
        length = len(held) if self.survey.complete else min(self.rows or math.inf, (len(held) // size + 1) * size)
        sizes = np.concatenate([held, np.full(max(0, int(length) - len(held)), np.mean(held))])
        for start in range(0, len(sizes), size):
            filling = np.cumsum(sizes[start : start + size])
            room = budget_bytes - self.leaked_bytes(start + len(filling))
            if self.flush_bytes(filling[-1]) > room:
                over = (at for at, each in enumerate(filling) if self._filled_bytes(each) > room)
                return start + next(over, len(filling) - 1)
        return None
