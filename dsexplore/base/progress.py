"""The progress bar of all long work."""

import html
import os
import uuid
from functools import cache
from typing import Any

from dsexplore.base.secrets import redact_nested
from dsexplore.base.threads import Worker
from dsexplore.base.usercode import kernel_shell

QUIET_SECONDS = 1.5  # shorter work would only make a bar flash
FRAME_SECONDS = 0.25  # Jupyter drops messages that come too fast
BAR_MARK = "\0"  # where the bar stands among its words


@cache
def _text_bar() -> Any:
    from tqdm import tqdm

    class TextBar(tqdm):
        @property
        def format_dict(self) -> dict[str, Any]:
            return redact_nested(super().format_dict)

    return TextBar


@cache
def _notebook_bar() -> Any:
    from IPython.display import display

    class NotebookBar(_text_bar()):  # type: ignore[misc]
        """Plain HTML that is blanked at the end. tqdm's own is a widget, which a saved notebook cannot show."""

        _output = ""  # its display id, once it has one

        def display(self, *_: object, **__: object) -> None:
            self._show(_as_html(self))

        def clear(self, *_: object, **__: object) -> None:
            """There is no line to make room on."""

        def close(self) -> None:
            super().close()
            if self._output:
                self._show("")
                self._output = ""

        def _show(self, markup: str) -> None:
            is_new = not self._output
            self._output = self._output or uuid.uuid4().hex
            display({"text/html": markup}, raw=True, display_id=self._output, update=not is_new)

    return NotebookBar


def _as_html(bar: Any) -> str:
    values = bar.format_dict
    layout = (values["bar_format"] or ("{l_bar}{bar}{r_bar}" if bar.total else "")).replace("{bar}", BAR_MARK)
    before, _, after = bar.format_meter(**{**values, "bar_format": layout, "ncols": None}).partition(BAR_MARK)
    share = f' value="{min(1, bar.n / bar.total):.3f}"' if bar.total else ""
    return (
        '<div class="dsx-progress tex2jax_ignore mathjax_ignore" style="font-variant-numeric: tabular-nums">'
        f"{html.escape(before.rstrip('|'))} <progress{share}></progress> {html.escape(after.lstrip('|'))}</div>"
    )


def progress(description: str, total: float | None, unit: str, **options: Any) -> Any:
    """A tqdm bar that appears once work turns out to be long, and goes when it ends, however it ends."""
    options = {"desc": description, "total": total, "unit": unit, "delay": QUIET_SECONDS, "leave": False, **options}
    if os.environ.get("TQDM_DISABLE") or Worker.is_current():  # the work of a click belongs to no cell
        return _text_bar()(disable=True, **options)
    if kernel_shell():
        return _notebook_bar()(gui=True, mininterval=FRAME_SECONDS, **options)
    return _text_bar()(disable=None, **options)  # None keeps bars out of log files
