"""In a child: listens to the rows that reach an Arrow writer, and ends the build when it has seen enough.

The user's job runs unchanged. The patches are never undone, as the process ends with its one build.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dsexplore.builds.row_sizes import held_bytes
from dsexplore.measure.meter import own_bytes
from dsexplore.measure.patches import Patches, Wrapper
from dsexplore.measure.system import own_peak_bytes

FOLDER = "dsexplore-build"


class Enough(BaseException):
    """Ends a build, past any `except Exception`."""


def build_folder() -> str:
    """Where the job under trial writes. Any other writer belongs to a dataset that the job itself uses."""
    return os.path.join(tempfile.gettempdir(), FOLDER)


def only_ours(name: str, replacement: Callable[..., Any]) -> Wrapper:
    """Calls `replacement(original, self, ...)` on the writers or builders whose path, `name`, is the job's."""
    return lambda original: (
        lambda self, *arguments, **options: (
            replacement(original, self, *arguments, **options)
            if FOLDER in (getattr(self, name) or "")
            else original(self, *arguments, **options)
        )
    )


def tap(listener: Callable[[Any, Any, int, Callable[[], None]], None]) -> None:
    """Call `listener(writer, value, held_bytes, write)` for each row or batch that is given to a writer."""
    from datasets.arrow_writer import ArrowWriter

    busy = False

    def write(original: Any, writer: Any, *arguments: Any, **options: Any) -> None:
        nonlocal busy
        if busy:  # one of these methods calls the next
            return original(writer, *arguments, **options)
        value = next(iter([*arguments, *options.values()]))
        # A batch has one dict for all its rows.
        held = sum(map(held_bytes, value.values())) if original.__name__ == "write_batch" else held_bytes(value)
        busy = True
        try:
            return listener(writer, value, held, lambda: original(writer, *arguments, **options))
        finally:
            busy = False

    for name in ("write", "write_row", "write_batch", "write_table"):
        Patches().wrap(ArrowWriter, name, only_ours("_path", write))


@dataclass(frozen=True)
class Point:
    """A build of one batch: what its rows held, and the process's memory before and during the flush."""

    rows: int
    held_bytes: int
    filled_bytes: int
    peak_bytes: int
    seconds: float


def build_one_batch(build: Callable[[], Any], rows: int, writes: int) -> Point:
    """Run a build until it has made so many writes, which hold so many rows."""
    count = held = most = filled = 0
    began = time.perf_counter()
    current = None

    def listen(writer: Any, _: Any, size: int, write: Callable[[], None]) -> None:
        nonlocal count, held, most, filled, current, began
        began = time.perf_counter() if not count and writes > 1 else began  # without the start of the build
        held = size + held * (writer is current)  # a new split starts a new batch
        count, most, current = count + 1, max(most, held), writer
        filled = own_bytes() if count == writes else filled
        write()
        if count == writes:
            raise Enough

    tap(listen)
    with suppress(Enough):
        build()
    built = rows if count == writes else max(1, count)
    seconds = (time.perf_counter() - began) * (count / (count - 1) if count > 1 else 1)
    return Point(built, most, filled or own_bytes(), own_peak_bytes(), seconds)
