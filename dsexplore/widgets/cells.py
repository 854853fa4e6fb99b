"""Values as the browser's table and inspector show them: plain JSON, with every text cut to a bound."""

import base64
import json
import re
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from dsexplore.base.aliases import Value
from dsexplore.base.errors import OptionError, one_line
from dsexplore.base.secrets import redact_nested, redact_sources
from dsexplore.base.unicode import writable
from dsexplore.base.units import listed
from dsexplore.data.charts import number_texts
from dsexplore.data.formats.base import BadRow, Column, Node, Row
from dsexplore.media import arrays, audio, images
from dsexplore.media.arrays import Array
from dsexplore.media.tokens import Tokenizer
from dsexplore.media.values import INLINE_NUMBERS, Content, understand
from dsexplore.widgets import reading
from dsexplore.widgets.base import View
from dsexplore.widgets.chats import chat_of
from dsexplore.widgets.tokens import Tokens, tokens_of

CELL_CHARACTERS = 160
CELL_NUMBERS = 8
DETAIL_CHARACTERS = 20_000
SECRET_CHARACTERS = 2000  # looked at beyond a cut, as half of a password would not be recognised
THUMBNAIL_PIXELS = 96
DETAIL_PIXELS = 2048
CLIP_SECONDS = 60  # of a play button; as stereo that is 10 MB in one message
WAVEFORM_BINS = 400
SHOWN_ATTRIBUTES = 50
MOST_TOKENS = 2**21  # more whole numbers are shown as any array is, which takes no copy
EXACT_CHARACTERS = 15  # a float32 that can be written out in so many, as a Unix time can, is not rounded
SINGLE_PRECISION = re.compile(r"\bfloat(32)?\b")  # in a column's type
CONTAINERS = re.compile(r"(\.(npy|json|gz))+$")  # at the end of a tar member's name


def cut(text: str, most: int) -> str:
    """Text of a bounded length that can be sent to a view."""
    is_long = len(text) > most + SECRET_CHARACTERS
    text = redact_sources(text[: most + SECRET_CHARACTERS])
    if is_long or len(text) > most:
        text = text[:most] + "…"
    return writable(text)


class Cells:
    """The views of one row's values. Token ids are judged with the rest of their row, which tells their padding."""

    def __init__(self, row: Row, columns: Sequence[Column], tokenizer: Tokenizer = None) -> None:
        self._row = row
        self._columns = {column.key: column for column in columns}
        self._tokenizer = tokenizer
        self._contents = {column.key: _understand(row.get(column.key), column) for column in columns}
        self._numbers = {
            CONTAINERS.sub("", key): content.value
            for key, content in self._contents.items()
            if _are_whole_numbers(content) and not self._columns[key].class_names
        }

    def briefs(self) -> dict[str, View]:
        """For the table, by key."""
        return {key: _contained(self._brief, key) for key in self._columns}

    def details(self) -> list[View]:
        """For the inspector."""
        if isinstance(self._row, BadRow):
            return [{"name": "unreadable", "kind": "error", "text": cut(str(self._row.error), DETAIL_CHARACTERS)}]
        return [{"name": each.name, "key": key, **_contained(self._detail, key)} for key, each in self._columns.items()]

    def read(self, key: str, first: int = 0, as_stored: bool = False) -> View:
        """A stretch of a value, as `reading.stretch` gives it."""
        if key not in self._columns:
            raise OptionError(f"The row has no column {key!r}. Name one of: {listed(self._columns)}.")
        if tokens := self._tokens(key):
            return tokens.stretch(first)
        content = self._contents[key]
        if content.kind == "json":
            content = _understand(self._row.get(key), self._columns[key], reading.INLINE_NUMBERS)
        return reading.stretch(content, first, as_stored)

    def _tokens(self, key: str) -> Tokens | None:
        """A few numbers that have neither marks nor text read better as a list."""
        name = CONTAINERS.sub("", key)
        content = self._contents[key]
        if name not in self._numbers or self._numbers[name] is not content.value:
            return None
        tokens = tokens_of(name, self._numbers, self._tokenizer)
        return None if tokens is None or (content.kind == "json" and tokens.is_plain) else tokens

    def _brief(self, key: str) -> View:
        content = self._contents[key]
        if tokens := self._tokens(key):
            return tokens.brief()
        if content.kind in ("text", "json") and (chat := chat_of(content.value)):
            return chat.brief()
        return _brief(content)

    def _detail(self, key: str) -> View:
        """Text is its own first stretch. What has a description for its "text" has that stretch as its "content"."""
        content = self._contents[key]
        if content.kind not in ("image", "audio", "array", "binary"):
            return self.read(key)
        view: View = {"kind": content.kind, "text": cut(content.text, DETAIL_CHARACTERS)}
        if content.kind == "audio":
            _add_waveform(view, *clip(content))
        elif content.kind == "image":
            _add_picture(view, content, DETAIL_PIXELS)
        elif len(content.value):
            view["content"] = self.read(key)
        if content.kind == "array" and content.value.size:
            view["text"] += _range(content.value)
            self._draw_array(view, key)
        return view

    def _draw_array(self, view: View, key: str) -> None:
        """Grey levels that are not bytes need a scale, and a line says nothing of token ids."""
        content = self._contents[key]
        pixels = arrays.stored_pixels(content.value)
        if pixels is not None and (pixels.ndim == 3 or pixels.dtype == np.uint8):
            _add_picture(view, content, DETAIL_PIXELS)
        elif (tokens := self._tokens(key)) is None or (tokens.is_plain and not key.endswith("ids")):
            view["plot"] = _plot(content.value)


def cell(value: Value, column: Column) -> View:
    """One value on a line, or as a thumbnail."""
    return _contained(lambda _: _brief(_understand(value, column)), column.key)


def _contained(show: Callable[[str], View], key: str) -> View:
    """One value that cannot be decoded must not take its page with it."""
    try:
        return show(key)
    except Exception as error:
        return {"kind": "error", "text": cut(f"unreadable: {one_line(error)}", CELL_CHARACTERS)}


def _are_whole_numbers(content: Content) -> bool:
    if content.kind == "array":
        return bool(content.value.dtype.kind in "iu" and content.value.size <= MOST_TOKENS)
    is_list = content.kind == "json" and isinstance(content.value, list)
    return is_list and all(type(item) is int for item in content.value)


def _named(value: Value, names: tuple[str, ...]) -> Value:
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim):
        return [_named(item, names) for item in value]
    return names[value] if isinstance(value, int | np.integer) and 0 <= value < len(names) else value


def _narrowed(value: Value) -> Value:
    """Arrow hands over the float32 of 0.1 as 0.10000000149011612."""
    if isinstance(value, list):
        return [_narrowed(item) for item in value]
    if type(value) is dict:
        return {key: _narrowed(item) for key, item in value.items()}
    if not isinstance(value, float | np.float32):
        return value
    number = float(value)
    is_widened = len(repr(number)) > EXACT_CHARACTERS and abs(number) < 2**127 and float(np.float32(number)) == number
    return float(str(np.float32(number))) if is_widened else number


def _understand(value: Value, column: Column, inline_numbers: int = INLINE_NUMBERS) -> Content:
    if column.class_names and value is not None:
        named = _named(value, column.class_names)
        return Content("plain", f"{named} ({value})") if isinstance(named, str) else understand(named)
    if SINGLE_PRECISION.search(column.type) and "double" not in column.type:
        value = _narrowed(value)
    return understand(value, column.hint, inline_numbers)


def _brief(content: Content) -> View:
    text = reading.text_of(content) if content.kind != "json" else _json_line(content.value)
    if content.kind == "array" and content.value.size and arrays.stored_pixels(content.value) is None:
        text += f": {' '.join(map(str, content.value.flat[:CELL_NUMBERS]))}" + " …" * (
            content.value.size > CELL_NUMBERS
        )
    view = {"kind": "null" if content.summary is None else content.kind, "text": cut(text, CELL_CHARACTERS)}
    _add_picture(view, content, THUMBNAIL_PIXELS)
    return view


def _json_line(value: Value) -> str:
    shown = value[:CELL_CHARACTERS] if isinstance(value, list) else value
    return json.dumps(redact_nested(shown), ensure_ascii=False, default=str)


def _picture(content: Content, side: int) -> Image.Image | None:
    if content.kind == "image":
        return images.decode(content.value, side) if callable(content.value) else images.shrink(content.value, side)
    pixels = arrays.stored_pixels(content.value) if content.kind == "array" else None
    if pixels is None:
        return None
    if pixels.ndim == 2 and pixels.dtype == np.uint8 and pixels.max() == 1:  # a mask, which would be all black
        pixels = pixels * np.uint8(255)
    return images.shrink(images.from_pixels(pixels), side)


def _add_picture(view: View, content: Content, side: int) -> None:
    picture = _picture(content, side)
    if picture is not None:
        view["image"] = images.data_uri(picture)


def _add_waveform(view: View, samples: audio.Samples, rate: int) -> None:
    if len(samples):
        _, low, high = arrays.waveform(samples, WAVEFORM_BINS)
        view["waveform"] = np.stack([low, high], 1).astype(float).round(3).tolist()
    if len(samples) >= CLIP_SECONDS * rate:
        view["text"] += f"; this is the first {CLIP_SECONDS} s"


def _plot(array: Array) -> str:
    from dsexplore.widgets.array_plot import plot_array  # and with it matplotlib

    return "data:image/png;base64," + base64.b64encode(plot_array(array)._repr_png_()[0]).decode()


def _range(array: Array) -> str:
    finite = arrays.finite_part(array)
    text = ""
    if finite.size:
        values = np.abs(finite) if finite.dtype.kind == "c" else finite
        ends = [values.min().item(), values.max().item()]
        low, high = number_texts(ends) if values.dtype.kind == "f" else ends
        text = f", {'magnitudes ' * (finite.dtype.kind == 'c')}from {low} to {high}"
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
