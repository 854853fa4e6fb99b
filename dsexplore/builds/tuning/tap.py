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

    for name in ("write", "write_row", "write_batch", "write_table"):
        Patches().wrap(ArrowWriter, name, only_our_writers(write))


@dataclass(frozen=True)
class Point:
    """A build of one batch: what its rows held, and the process's memory before and during the flush."""

    rows: int
    held_bytes: int
    filled_bytes: int
    peak_bytes: int
    seconds: float

    @property
    def row_seconds(self) -> float:
        return self.seconds / self.rows


class _OneBatch:
    """Follows a build until it has made so many `writes`."""

    def __init__(self, writes: int) -> None:
        self.writes = writes
        self.count = 0
        self.most_held = 0
        self.filled = 0
        self.began = time.perf_counter()
        self._held = 0
        self._writer: ArrowWriter | None = None

    def listen(self, writer: "ArrowWriter", _: Value, held: int, write: Callable[[], None]) -> None:
        if not self.count and self.writes > 1:
            self.began = time.perf_counter()  # without the start of the build
        if writer is not self._writer:  # a new split starts a new batch
            self._writer = writer
            self._held = 0
        self._held += held
        self.most_held = max(self.most_held, self._held)
        self.count += 1
        if self.count == self.writes:
            self.filled = own_bytes()
        write()
        if self.count == self.writes:
            raise Enough


def build_one_batch(build: Callable[[], object], rows: int, writes: int) -> Point:
    """Run a build until it has made so many writes, which hold so many rows."""
    batch = _OneBatch(writes)
    tap(batch.listen)
    with suppress(Enough):
        build()
    seconds = time.perf_counter() - batch.began
    if batch.count > 1:  # the clock started once the first row had been made
        seconds *= batch.count / (batch.count - 1)
    built = rows if batch.count == writes else max(1, batch.count)
    return Point(built, batch.most_held, batch.filled or own_bytes(), own_peak_bytes(), seconds)
