"""A plot of memory that grows while a cell runs.

It is plain SVG: matplotlib would take from the block the very time and memory that are being measured.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dsexplore.base.units import format_bytes, format_seconds
from dsexplore.base.usercode import kernel_shell
from dsexplore.measure.patches import Method, Patches
from dsexplore.report.markup import render_html

FRAME_SECONDS = 0.5
POINTS = 300
HEADROOM = 1.08


def _frame(readings: np.ndarray, limit_bytes: int | None) -> str:
    times = readings[:, 0] - readings[0, 0]
    memory = readings[:, 1:4].sum(axis=1)
    starts = np.arange(0, len(times), len(times) // POINTS + 1)
    top = HEADROOM * memory.max()
    if limit_bytes and limit_bytes < 4 * memory.max():  # a distant limit would flatten the rest
        top = max(top, HEADROOM * limit_bytes)
    across = 100 * times[starts] / (times[starts[-1]] or 1)
    up = 100 - 100 * np.maximum.reduceat(memory, starts) / top
    caption = f"{format_bytes(memory[-1])} after {format_seconds(times[-1])}, at most {format_bytes(memory.max())}"
    if limit_bytes:
        caption += f"; the limit is {format_bytes(limit_bytes)}"
    return render_html(
        "live.html",
        caption=caption,
        points=" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, up, strict=True)),
        limit=100 - 100 * limit_bytes / top if limit_bytes and limit_bytes < top else None,
    )


@contextmanager
def live_plot(readings: Callable[[], np.ndarray], limit_bytes: int | None) -> Iterator[None]:
    """In a notebook, shows the watcher's readings until the block ends. Elsewhere it does nothing."""
    shell = kernel_shell()
    if shell is None:
        yield
        return
    from IPython.display import display

    blank = {"text/html": "", "text/plain": ""}
    shown = dict(blank)
    handle = display(shown, raw=True, display_id=True)
    done = threading.Event()

    def draw() -> None:
        while not done.wait(FRAME_SECONDS):
            shown["text/html"] = _frame(readings(), limit_bytes)
            handle.update(dict(shown), raw=True)

    def and_show_again(clear_output: Method) -> Method:
        def clear(*arguments: object, **options: object) -> None:
            clear_output(*arguments, **options)
            handle.display(dict(shown), raw=True)

        return clear

    patches = Patches()
    publisher = next(kind for kind in type(shell.display_pub).__mro__ if "clear_output" in vars(kind))
    patches.wrap(publisher, "clear_output", and_show_again)
    thread = threading.Thread(target=draw, name="dsexplore-live", daemon=True)
    thread.start()
    try:
        yield
    finally:
        patches.undo()
        done.set()
        thread.join()
        handle.update(blank, raw=True)
