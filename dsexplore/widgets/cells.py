"""Values as the browser's table and inspector show them: plain JSON, with every text cut to a bound."""

import base64
import json
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import one_line
from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.data.formats.base import BadRow, Column, Node, Row
from dsexplore.media import audio, images
from dsexplore.media.values import Content, understand

View = dict[str, Any]
CELL_CHARACTERS = 160
DETAIL_CHARACTERS = 20_000
SECRET_CHARACTERS = 2000  # looked at beyond a cut, as half of a password would not be recognised
THUMBNAIL_PIXELS = 96
DETAIL_PIXELS = 2048
CLIP_SECONDS = 60  # of a play button; as stereo that is 10 MB in one message
WAVEFORM_BINS = 400


def cut(text: str, most: int) -> str:
    """Text of a bounded length that can be sent to a view."""
    is_long = len(text) > most + SECRET_CHARACTERS
    text = redact_sources(text[: most + SECRET_CHARACTERS])
    if is_long or len(text) > most:
        text = text[:most] + "…"
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate would break the message


def _contained(show: Callable[[Any, Column], View]) -> Callable[[Any, Column], View]:
    """One value that cannot be decoded must not take its page with it."""

    @wraps(show)
    def guarded(value: Any, column: Column) -> View:
        try:
            return show(value, column)
        except Exception as error:
            return {"kind": "error", "text": cut(f"unreadable: {one_line(error)}", CELL_CHARACTERS)}

    return guarded


def _named(value: Any, names: tuple[str, ...]) -> Any:
    if isinstance(value, list | np.ndarray):
        return [_named(item, names) for item in value]
    return names[value] if isinstance(value, int | np.integer) and 0 <= value < len(names) else value


def _understand(value: Any, column: Column) -> Content:
    if not column.class_names or value is None:
        return understand(value, column.hint)
    named = _named(value, column.class_names)
    return Content("plain", f"{named} ({value})") if isinstance(named, str) else understand(named)


def _text(content: Content, indent: int | None = None) -> str:
    if content.kind == "json":
        value = content.value[:CELL_CHARACTERS] if isinstance(content.value, list) and not indent else content.value
        return json.dumps(redact_nested(value), ensure_ascii=False, indent=indent, default=str)
    value = content.summary
    if isinstance(value, float | np.floating) and not indent:
        return f"{value:.6g}"
    return "null" if value is None else str(value)


def _image(content: Content, side: int) -> str:
    image = images.decode(content.value, side) if callable(content.value) else images.shrink(content.value, side)
    return images.data_uri(image)


def _is_picture(array: Any) -> bool:
    return array.ndim == 3 and min(array.shape[:2]) > 4 and array.shape[2] in (3, 4)


def _pixels(content: Content) -> Any:
    """An array that is shaped like a colour image, channels first or last, as (height, width, channels)."""
    if content.kind != "array" or content.value.ndim != 3 or content.value.dtype.kind == "c":
        return None
    return next(filter(_is_picture, (content.value, np.moveaxis(content.value, 0, -1))), None)


def _view(content: Content, text: str, side: int) -> View:
    view = {"kind": "null" if content.summary is None else content.kind, "text": text}
    if content.kind == "image":
        view["image"] = _image(content, side)
    elif (pixels := _pixels(content)) is not None:
        view["image"] = images.data_uri(images.shrink(images.from_pixels(pixels), side))
    return view


@_contained
def cell(value: Any, column: Column) -> View:
    """A value in the table."""
    content = _understand(value, column)
    return _view(content, cut(_text(content), CELL_CHARACTERS), THUMBNAIL_PIXELS)


@_contained
def detail(value: Any, column: Column) -> View:
    """A value in the inspector."""
    from dsexplore.widgets.array_plot import envelope, plot_array

    content = _understand(value, column)
    is_flat = isinstance(content.value, list) and not any(isinstance(item, list | dict) for item in content.value)
    text = json.dumps(content.value, ensure_ascii=False, default=str) if is_flat else _text(content, indent=2)
    view = _view(content, cut(text, DETAIL_CHARACTERS), DETAIL_PIXELS)
    if content.kind == "audio":
        samples, rate = clip(content)
        if len(samples):
            _, low, high = envelope(np.nan_to_num(samples, posinf=1, neginf=-1), WAVEFORM_BINS)
            view["waveform"] = np.stack([low.min(1), high.max(1)], 1).astype(float).round(3).tolist()
        if len(samples) >= CLIP_SECONDS * rate:
            view["text"] += f"; this is the first {CLIP_SECONDS} s"
    elif content.kind == "array" and content.value.size:
        view["text"] += _range(content.value)
        if "image" not in view:
            view["plot"] = (
                "data:image/png;base64," + base64.b64encode(plot_array(content.value)._repr_png_()[0]).decode()
            )
    elif content.kind == "binary":
        view["hex"] = content.value[:128].hex(" ")
    return view


def details(row: Row, columns: list[Column]) -> list[View]:
    """A row in the inspector."""
    if isinstance(row, BadRow):
        return [{"name": codes.UNREADABLE, "kind": "error", "text": cut(str(row.error), DETAIL_CHARACTERS)}]
    return [{"name": column.name, **detail(row.get(column.key), column)} for column in columns]


def _range(array: Any) -> str:
    finite = array[np.isfinite(array)]
    odd = f", {array.size - finite.size:,} NaN or infinite" * (finite.size < array.size)
    return (f", from {finite.min():.4g} to {finite.max():.4g}" if finite.size else "") + odd


def clip(content: Content) -> tuple[audio.Samples, int]:
    """The start of an audio value."""
    if callable(content.value):
        return audio.decode_start(content.value, CLIP_SECONDS)
    samples, rate = content.value
    return samples[: CLIP_SECONDS * rate], rate


def tree_entry(node: Node) -> View:
    """One line of an HDF5 file's tree."""
    facts = [f"→ {node.target}"] if node.target else []
    if node.kind == "array":
        shape = "no data" if node.shape is None else str(node.shape or "scalar")
        layout = f"chunks {node.chunks}" if node.chunks else "contiguous" * bool(node.shape)
        facts = [f"{node.type} {shape}", layout, " + ".join(node.filters)]
    attributes = [[name, cell(value, Column(name, name))["text"]] for name, value in (node.attributes or {}).items()]
    return {
        "name": node.name,
        "kind": node.kind,
        "facts": " · ".join(filter(None, facts)),
        "attributes": attributes[:50],
    }
