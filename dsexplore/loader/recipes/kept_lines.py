from typing import Any as _Any

from dsexplore.loader.recipes.kept_steps import _last_steps, _numbers, _row_by_row, _rows_of, _unloaded_rows  # noqa: F401
from dsexplore.loader.recipes.kept_values import _file  # noqa: F401


def _rewritten(_kept: _Any, _item: _Any) -> list[_Any]:
    """An export has the user's own lines here."""
    return []
