from typing import Any as _Any

from dsexplore.data.recipes.view_numbers import _view_by_number

ROW_NUMBERS: list[int] = []
_VIEW_COUNT: int | None = None


def select_rows(dataset: _Any, _rows: list[int] = ROW_NUMBERS, _count: int | None = _VIEW_COUNT) -> _Any:
    """Those rows of a dataset, a table or an array that has all rows in their stored order."""
    return _view_by_number(dataset, _rows, _count)
