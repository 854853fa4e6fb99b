"""The static form of a widget, which is what a saved notebook shows.

It is an output of its own. In the same output as the live view, Jupyter would prefer the view, and say "model not
found" once the kernel is gone.
"""

from typing import Any

import numpy as np
from IPython.display import display
from PIL import Image, ImageColor

from dsexplore.media import images
from dsexplore.report.markup import render_html

WAVE_HEIGHT = 48
WAVE_COLOUR = "#2f86d0"
WAVE_TOP = 127  # of the player's overview


def form(identity: str, body: str, state: dict[str, Any]) -> str:
    """`body` is the widget's own HTML. The open row and the player, which several widgets have, come from `state`."""
    overview = state.get("overview") or {}
    lanes = [{"name": name, "wave": "", "level": ""} for name in state.get("stems", {}).get("names", ())]
    if overview.get("progress", 0) >= 1:
        for lane, peaks, level in zip(lanes, overview["waveforms"], overview["levels"], strict=False):
            lane.update(wave=_wave(peaks), level=_level(level))
    choices = (state.get("view") or {}).get("choices")
    return render_html(
        "widget.html",
        identity=identity,
        body=body,
        code=choices[state["trial"]] if choices and state.get("trial") is not None else "",
        detail=state.get("detail"),
        lanes=lanes,
        notes=overview.get("notes", ()),
    )


def _level(level: dict[str, float | None]) -> str:
    if level["peak_db"] is None:
        return "silent"
    return f"peak {level['peak_db']:.1f} · RMS {level['rms_db']:.1f} dB".replace("-", "−")


def _wave(peaks: list[int]) -> str:
    """A picture of pairs of least and greatest, on no background."""
    lows, highs = np.rint(np.reshape(peaks, (-1, 2)).T * (WAVE_HEIGHT / 2 / WAVE_TOP))
    heights = np.arange(WAVE_HEIGHT // 2, -WAVE_HEIGHT // 2 - 1, -1)[:, None]
    pixels = np.zeros((len(heights), len(lows), 4), np.uint8)
    pixels[(heights >= lows) & (heights <= highs)] = (*ImageColor.getrgb(WAVE_COLOUR), 255)
    return images.data_uri(Image.fromarray(pixels))


def show(identity: str | None, html: str, text: str) -> None:
    display({"text/html": html, "text/plain": text}, raw=True, display_id=identity)


def update(identity: str, html: str, text: str) -> None:
    display({"text/html": html, "text/plain": text}, raw=True, display_id=identity, update=True)


def show_view(bundle: dict[str, Any], metadata: dict[str, Any]) -> None:
    """Where the view cannot run, its output is blank, as the static form stands above it."""
    view = {kind: value for kind, value in bundle.items() if kind != "text/plain"}
    display({**view, "text/html": ""}, raw=True, metadata=metadata)
