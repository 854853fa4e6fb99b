"""Whether a dataset was cut for one rank before the loader got it."""

import math
from collections.abc import Iterator

from dsexplore.base.optional import is_instance
from dsexplore.base.usercode import is_user_module
from dsexplore.loader.structure import Part

SIZE_TOLERANCE = 0.1  # rows differ in size, so a share of the bytes only comes near the share of the rows


def looks_cut(part: Part, world_size: int) -> bool:
    """Whether it has stored a rank, or holds one rank's share of a larger whole. Many cuts leave no such sign."""
    if is_user_module(type(part).__module__) and isinstance(getattr(part, "__dict__", {}).get("rank"), int):
        return True
    if any(abs(len(part) * world_size - whole) < world_size for whole in _whole_rows(part)):
        return True
    if not is_instance(part, "datasets", "Dataset"):
        return False
    table = part.data.table  # a slice keeps the buffers of what it was cut from
    return math.isclose(table.nbytes * world_size, table.get_total_buffer_size(), rel_tol=SIZE_TOLERANCE)


def _whole_rows(part: Part) -> Iterator[int]:
    """The lengths of what it may have been taken from."""
    if is_instance(part, "torch.utils.data", "Subset") and hasattr(part.dataset, "__len__"):
        yield len(part.dataset)
    elif is_instance(part, "datasets", "Dataset"):
        yield part.data.num_rows
        if split := (part.info.splits or {}).get(str(part.split)):
            yield split.num_examples
