import os as _os
from typing import Any as _Any

from dsexplore.data.recipes.view_numbers import _view_by_number

ROW_NUMBERS: list[int] = []
KEYS: list[str] = []
_VIEW_COUNT: int | None = None


def select_rows(
    dataset: _Any, _rows: list[int] = ROW_NUMBERS, _keys: list[str] = KEYS, _count: int | None = _VIEW_COUNT
) -> _Any:
    """Those files of a torchvision ImageFolder, or of the folder as `datasets` loads it."""
    if not hasattr(dataset, "samples"):
        return _view_by_number(dataset, _rows, _count)
    # torchvision has an order of its own, so its files are found by the ends of their paths.
    depths = {key.count("/") + 1 for key in _keys}
    paths = (_os.path.abspath(path).split(_os.sep) for path, _ in dataset.samples)
    places = {"/".join(parts[-depth:]): at for at, parts in enumerate(paths) for depth in depths}
    if absent := [key for key in _keys if key not in places]:
        raise ValueError(f"The dataset lacks {len(absent):,} of the files, such as {absent[0]}.")
    return _view_by_number(dataset, [places[key] for key in _keys], None)
