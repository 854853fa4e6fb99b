from collections.abc import Iterator

import numpy as np


def _h5_share(order: np.ndarray, size: int, part: int, parts: int) -> Iterator[range | np.ndarray]:
    """One part's pieces of the order. Those of one run of rows are ranges, which spares each read a look at them."""
    is_one_run = len(order) and int(order[-1]) - int(order[0]) < len(order) and (order[1:] > order[:-1]).all()
    for start in range(part * size, len(order), parts * size):
        if is_one_run:
            yield range(int(order[0]) + start, int(order[0]) + min(start + size, len(order)))
        else:
            yield order[start : start + size].astype(np.int64)
