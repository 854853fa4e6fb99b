"""The progress bar of all long work."""

import os
from functools import cache
from typing import Any

from dsexplore.base.secrets import redact_nested

QUIET_SECONDS = 1.5  # shorter work would only make a bar flash


@cache
def _bar_type() -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):
        @property
        def format_dict(self) -> dict[str, Any]:
            return redact_nested(super().format_dict)

    return Bar


def progress(description: str, total: float | None, unit: str, **options: Any) -> Any:
    """A tqdm bar that appears once work turns out to be long, and goes when it ends."""
    # None keeps bars out of log files, and shows them in a notebook. Being passed, it would hide tqdm's own variable.
    disable = True if os.environ.get("TQDM_DISABLE") else None
    return _bar_type()(
        desc=description, total=total, unit=unit, delay=QUIET_SECONDS, leave=False, disable=disable, **options
    )
