"""The part of a job's files that the trials run on, as each trial has to open all that it is given."""

from typing import NamedTuple

import numpy as np

from dsexplore.hdf5.tuning.pattern import Pattern

MOST_FILES = 256  # eight times what a reader keeps open, so it misses nearly as often as on all of them


class Portion(NamedTuple):
    """`lengths` are the rows of its files, and `rows` those of them that the job reads, counted through these files."""

    paths: list[str]
    lengths: list[int]
    rows: range | np.ndarray


def portion_of(pattern: Pattern, file_rows: int, wanted: range | np.ndarray) -> Portion:
    """Files from all over the job, of those that have some of the `wanted` rows."""
    if len(pattern.lengths) <= MOST_FILES:
        return Portion(list(pattern.paths), list(pattern.lengths) or [file_rows], wanted)
    lengths = np.array(pattern.lengths)
    starts = np.cumsum(lengths) - lengths
    rows = np.arange(wanted.start, wanted.stop, wanted.step) if isinstance(wanted, range) else wanted.astype(np.int64)
    owners = np.searchsorted(starts, rows, "right") - 1
    used = np.unique(owners)
    # At random, as even steps may meet only one of several kinds of file that take turns.
    chosen = np.sort(np.random.default_rng(0).permutation(used)[:MOST_FILES])
    shifts = np.zeros(len(lengths), int)
    shifts[chosen] = starts[chosen] - (np.cumsum(lengths[chosen]) - lengths[chosen])
    own = (rows - shifts[owners])[np.isin(owners, chosen)]
    paths = [pattern.paths[number * pattern.together + side] for number in chosen for side in range(pattern.together)]
    return Portion(paths, lengths[chosen].tolist(), range(len(own)) if (own == np.arange(len(own))).all() else own)
