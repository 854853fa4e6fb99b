"""Where a run of rows is cut into even parts."""

import math
from itertools import pairwise

import numpy as np

from dsexplore.packing.spool import Integers

TRIED = 2  # cuts a row; with more, each row is a part
GROWTH = 1.02  # of the number of parts, from one try to the next


def even_cuts(sizes: Integers, limit: float) -> list[slice]:
    """Few parts of nearly one size. Only a part of one row is above the limit."""
    edges = np.concatenate([[0], np.cumsum(sizes)])
    count = max(1, math.ceil(edges[-1] / limit))
    while count < TRIED * len(sizes):
        targets = np.linspace(0, edges[-1], count + 1)[1:-1]
        after = np.searchsorted(edges, targets).clip(1)
        nearest = after - (targets - edges[after - 1] < edges[after] - targets)
        cuts = np.unique([0, *nearest, len(sizes)])
        if not np.any((np.diff(edges[cuts]) > limit) & (np.diff(cuts) > 1)):
            return [slice(*each) for each in pairwise(cuts.tolist())]
        count = max(count + 1, int(count * GROWTH))
    return [slice(row, row + 1) for row in range(len(sizes))]
