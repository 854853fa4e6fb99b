from typing import Any as _Any

_BAD_CAUSE: str = ""


def without_bad_rows(dataset: _Any, _cause: str = _BAD_CAUSE) -> _Any:
    """It raises, as nothing but their numbers is known of some bad rows."""
    raise ValueError(f"without_bad_rows cannot tell which rows are bad: {_cause}")
