"""Values as the browser's table and inspector show them: plain JSON, with every text cut to a bound."""

import base64
import json
from collections.abc import Callable
from functools import wraps

import numpy as np
from PIL import Image

from dsexplore.base.aliases import Value
from dsexplore.base.errors import one_line
from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.base.unicode import writable
from dsexplore.data.formats.base import BadRow, Column, Node, Row
from dsexplore.media import arrays, audio, images
from dsexplore.media.arrays import Array
from dsexplore.media.values import Content, understand
from dsexplore.widgets.base import View

CELL_CHARACTERS = 160
DETAIL_CHARACTERS = 20_000
SECRET_CHARACTERS = 2000  # looked at beyond a cut, as half of a password would not be recognised
THUMBNAIL_PIXELS = 96
DETAIL_PIXELS = 2048
CLIP_SECONDS = 60  # of a play button; as stereo that is 10 MB in one message
WAVEFORM_BINS = 400
HEX_BYTES = 128
SHOWN_ATTRIBUTES = 50


def cut(text: str, most: int) -> str:
    """Text of a bounded length that can be sent to a view."""
    is_long = len(text) > most + SECRET_CHARACTERS
    text = redact_sources(text[: most + SECRET_CHARACTERS])
    if is_long or len(text) > most:
        text = text[:most] + "…"
    return writable(text)


def _contained(show: Callable[[Value, Column], View]) -> Callable[[Value, Column], View]:
    """One value that cannot be decoded must not take its page with it."""

    @wraps(show)
    def guarded(value: Value, column: Column) -> View:
        try:
            return show(value, column)
        except Exception as error:
            return {"kind": "error", "text": cut(f"unreadable: {one_line(error)}", CELL_CHARACTERS)}

    return guarded


def _named(value: Value, names: tuple[str, ...]) -> Value:
    if isinstance(value, list | np.ndarray):
        return [_named(item, names) for item in value]
    return names[value] if isinstance(value, int | np.integer) and 0 <= value < len(names) else value


def _understand(value: Value, column: Column) -> Content:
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


def _picture(content: Content, side: int) -> Image.Image | None:
    if content.kind == "image":
        return images.decode(content.value, side) if callable(content.value) else images.shrink(content.value, side)
    pixels = arrays.pixels_of(content.value, arrays.STORED_PICTURE) if content.kind == "array" else None
    return None if pixels is None else images.shrink(images.from_pixels(pixels), side)


def _view(content: Content, text: str, side: int) -> View:
    view = {"kind": "null" if content.summary is None else content.kind, "text": text}
    picture = _picture(content, side)
    if picture is not None:
        view["image"] = images.data_uri(picture)
    return view


@_contained
def cell(value: Value, column: Column) -> View:
    """A value in the table."""
    content = _understand(value, column)
    return _view(content, cut(_text(content), CELL_CHARACTERS), THUMBNAIL_PIXELS)


@_contained
def detail(value: Value, column: Column) -> View:
    """A value in the inspector."""
    content = _understand(value, column)
    is_flat = isinstance(content.value, list) and not any(isinstance(item, list | dict) for item in content.value)
    text = json.dumps(content.value, ensure_ascii=False, default=str) if is_flat else _text(content, indent=2)
    view = _view(content, cut(text, DETAIL_CHARACTERS), DETAIL_PIXELS)
    if content.kind == "audio":
        _add_waveform(view, *clip(content))
    elif content.kind == "array" and content.value.size:
        view["text"] += _range(content.value)
        if "image" not in view:
            view["plot"] = _plot(content.value)
    elif content.kind == "binary":
        view["hex"] = content.value[:HEX_BYTES].hex(" ")
    return view


def _add_waveform(view: View, samples: audio.Samples, rate: int) -> None:
    if len(samples):
        _, low, high = arrays.waveform(samples, WAVEFORM_BINS)
        view["waveform"] = np.stack([low, high], 1).astype(float).round(3).tolist()
    if len(samples) >= CLIP_SECONDS * rate:
        view["text"] += f"; this is the first {CLIP_SECONDS} s"


def _plot(array: Array) -> str:
    from dsexplore.widgets.array_plot import plot_array  # and with it matplotlib

    return "data:image/png;base64," + base64.b64encode(plot_array(array)._repr_png_()[0]).decode()


def details(row: Row, columns: list[Column]) -> list[View]:
    """A row in the inspector."""
    if isinstance(row, BadRow):
        return [{"name": "unreadable", "kind": "error", "text": cut(str(row.error), DETAIL_CHARACTERS)}]
    return [{"name": column.name, **detail(row.get(column.key), column)} for column in columns]


def _range(array: Array) -> str:
    finite = arrays.finite_part(array)
    text = f", from {finite.min():.4g} to {finite.max():.4g}" if finite.size else ""
    if finite.size < array.size:
        text += f", {array.size - finite.size:,} NaN or infinite"
    return text


def clip(content: Content) -> tuple[audio.Samples, int]:
    """The start of an audio value."""
    if callable(content.value):
        return audio.decode_start(content.value, CLIP_SECONDS)
    samples, rate = content.value
    return samples[: CLIP_SECONDS * rate], rate


def _storage_of(array: Node) -> str:
    if array.chunks:
        return f"chunks {array.chunks}"
    return "contiguous" if array.shape else ""


def tree_entry(node: Node) -> View:
    """One line of an HDF5 file's tree."""
    facts = [f"→ {node.target}"] if node.target else []
    if node.kind == "array":
        shape = "no data" if node.shape is None else str(node.shape or "scalar")
        facts = [f"{node.type} {shape}", _storage_of(node), " + ".join(node.filters)]
    attributes = [[name, cell(value, Column(name, name))["text"]] for name, value in (node.attributes or {}).items()]
    return {
        "name": node.name,
        "kind": node.kind,
        "facts": " · ".join(filter(None, facts)),
        "attributes": attributes[:SHOWN_ATTRIBUTES],
    }
