"""The private names of other libraries that the widgets use."""

from contextlib import suppress

from dsexplore.base.errors import NotCheckedError
from dsexplore.base.optional import private


def end_workers(iterator: object) -> None:
    """Those of a DataLoader's iterator, now. Any other iterator's end when it is collected, and nothing is claimed."""
    with suppress(NotCheckedError):
        private(iterator, "_shutdown_workers")()
