"""In a child: listens to the rows that reach an Arrow writer, and ends the build when it has seen enough.

The user's job runs unchanged. The patches are never undone, as the process ends with its one build.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsexplore.base.aliases import Value
from dsexplore.builds.row_sizes import held_bytes
from dsexplore.builds.tuning import _internals
from dsexplore.measure.meter import own_bytes
from dsexplore.measure.patches import Method, Patches, Wrapper
from dsexplore.measure.system import own_peak_bytes

if TYPE_CHECKING:
    from datasets.arrow_writer import ArrowWriter

FOLDER = "dsexplore-build"
# Of a short build. Later batches peak higher than the first: the last row is still alive while the next is made,
# and the allocator keeps what a flush has freed.
BATCHES = 2
Listener = Callable[["ArrowWriter", Value, int, Callable[[], None]], None]


class Enough(BaseException):
    """Ends a build, past any `except Exception`."""


def build_folder() -> str:
    """Where the job under trial writes. Any other writer belongs to a dataset that the job itself uses."""
    return os.path.join(tempfile.gettempdir(), FOLDER)


def only_our_writers(replacement: Method) -> Wrapper:
    """Calls `replacement(original, writer, ...)` on the job's writers, and leaves all others as they are."""
    return _only_in_build_folder(_internals.writer_path, replacement)


def only_our_builders(replacement: Method) -> Wrapper:
    """Calls `replacement(original, builder, ...)` on the job's builder, and leaves all others as they are."""
    return _only_in_build_folder(_internals.output_folder, replacement)


def _only_in_build_folder(path_of: Callable[[object], str | None], replacement: Method) -> Wrapper:
    def wrapper(original: Method) -> Method:
        def method(owner: object, *arguments: object, **options: object) -> object:
            if FOLDER in (path_of(owner) or ""):
                return replacement(original, owner, *arguments, **options)
            return original(owner, *arguments, **options)

        return method

    return wrapper


def tap(listener: Listener) -> None:
    """Call `listener(writer, value, held_bytes, write)` for each row or batch that is given to a writer."""
    from datasets.arrow_writer import ArrowWriter

    busy = False

    def write(original: Method, writer: ArrowWriter, *arguments: Value, **options: Value) -> None:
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

    def finalize(original: Method, *arguments: object, **options: object) -> object:
        nonlocal busy
        busy = True  # it passes on the rows that wait, which have been heard
        try:
            return original(*arguments, **options)
        finally:
            busy = False

    Patches().wrap(ArrowWriter, "finalize", only_our_writers(finalize))
    for name in ("write", "write_row", "write_batch", "write_table"):
        Patches().wrap(ArrowWriter, name, only_our_writers(write))


@dataclass(frozen=True)
class Point:
    """A short build with batches of `rows`: what a batch held, and the process's memory before the first flush.

    `first_peak_bytes` is the peak up to the end of that flush. `peak_bytes` is that of all the `made_rows`.
    """

    rows: int
    held_bytes: int
    filled_bytes: int
    first_peak_bytes: int
    peak_bytes: int
    made_rows: int
    row_seconds: float


class _ShortBuild:
    """Follows a build for `BATCHES`, of so many `writes` each."""

    def __init__(self, writes: int) -> None:
        self.writes = writes
        self.count = 0
        self.most_held = 0
        self.filled = 0
        self.first_peak = 0
        self.began = time.perf_counter()
        self.first_write_at = self.began
        self._held = 0
        self._writer: ArrowWriter | None = None

    def listen(self, writer: "ArrowWriter", _: Value, held: int, write: Callable[[], None]) -> None:
        if writer is not self._writer or not self.count % self.writes:  # a new split starts a new batch too
            self._writer = writer
            self._held = 0
        self._held += held
        self.most_held = max(self.most_held, self._held)
        self.count += 1
        if self.count == self.writes:
            self.filled = own_bytes()
        write()
        if self.count == 1:
            self.first_write_at = time.perf_counter()
        if self.count == self.writes:
            self.first_peak = own_peak_bytes()
        if self.count == BATCHES * self.writes:
            raise Enough

    def write_seconds(self) -> float:
        """Without the start of the build, which the first write has paid for."""
        if self.count < 2:
            return time.perf_counter() - self.began
        return (time.perf_counter() - self.first_write_at) / (self.count - 1)


def short_build(build: Callable[[], object], rows: int, writes: int) -> Point:
    """Run a build for its first batches. Each has so many rows, which reach the writer in so many writes."""
    seen = _ShortBuild(writes)
    tap(seen.listen)
    with suppress(Enough):
        build()
    made_rows = max(1, seen.count * rows // writes)
    peak = own_peak_bytes()
    return Point(
        rows=min(rows, made_rows),
        held_bytes=seen.most_held,
        filled_bytes=seen.filled or own_bytes(),
        first_peak_bytes=seen.first_peak or peak,
        peak_bytes=peak,
        made_rows=made_rows,
        row_seconds=seen.write_seconds() * writes / rows,
    )
