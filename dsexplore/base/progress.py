"""The progress bar of all long work."""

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
    # disable=None keeps bars out of log files; in a notebook it shows them.
    return _bar_type()(
        desc=description, total=total, unit=unit, delay=QUIET_SECONDS, leave=False, disable=None, **options
    )
