"""One batch as plain JSON: a line for each field, and a row for each of its first samples."""

import base64
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from dsexplore.base.optional import is_instance
from dsexplore.base.units import format_bytes
from dsexplore.data.formats.base import Column
from dsexplore.measure.payload import payload_bytes
from dsexplore.media import images
from dsexplore.media.values import channels_last, understand
from dsexplore.widgets import cells
from dsexplore.widgets.array_plot import envelope

MOST_FIELDS = 40
MOST_PARTS = 8  # a longer list of arrays is a list of samples or of positions, not of fields
LEAST_SIDE, LEAST_CLIP = 8, 2000  # pixels of a picture, and samples of a sound
SHOWN_NUMBERS = 12
PICTURE_PIXELS = 192
WAVEFORM_BINS = 120
ASSUMED_RATE = 16_000
RATE_NAMES = re.compile(r"sampl(e|ing)_?rate|\b(sr|rate)\b", re.IGNORECASE)
SOUND_NAMES = re.compile(r"audio|wav|speech|input_values|signal|mix|flac|mp3", re.IGNORECASE)


class Field(NamedTuple):
    """`values` is an array or a list, with an item for each sample where the field has one."""

    name: str
    values: Any
    type: str
    size_bytes: int


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")


def _array(value: Any) -> Any:
    if not is_instance(value, "torch", "Tensor"):
        return value
    tensor = value.detach().cpu()
    if tensor.is_nested:
        return [_array(each) for each in tensor.unbind()]
    tensor = tensor.to_dense()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _type(value: Any) -> str:
    return str(value.dtype) if _is_array(value) else type(value).__name__


def _members(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping) and set(value) != {"bytes", "path"}:
        return [(f".{key}", item) for key, item in value.items()]
    if dataclasses.is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "_fields"):
        return [(f".{name}", item) for name, item in zip(value._fields, value, strict=True)]
    return None


def _are_fields(values: Any, size: int | None) -> bool:
    """A collator's list holds either the fields of the batch, which are of one length, or its samples."""
    if not 0 < len(values) <= MOST_PARTS or isinstance(values[0], str | bytes | int | float):
        return False
    lengths = {len(each) for each in values if isinstance(each, list | tuple) or getattr(each, "shape", None)}
    if size and len(values) == size:
        is_ragged = len({(_type(each), getattr(each, "ndim", None)) for each in values}) == 1 and size > 2
        return (lengths == {size} and not is_ragged) or len({_type(each) for each in values}) > 1
    return bool(lengths) and (len(lengths) == 1 or len({_type(each) for each in values}) > 1)


def fields(value: Any, size: int | None, name: str = "") -> Iterator[Field]:
    """The fields of a batch of about `size` samples, however it nests them."""
    members = _members(value)
    is_list = isinstance(value, list | tuple)
    if members is None and is_list and _are_fields(value, size):
        members = [(f"[{at}]", item) for at, item in enumerate(value)]
    if members is not None:
        for key, item in members:
            yield from fields(item, size, name + key)
    elif is_list and len(value) and all(_members(each) or isinstance(each, tuple) for each in value):
        rows = [dict(_members(each) or ((f"[{at}]", item) for at, item in enumerate(each))) for each in value]
        for key in dict.fromkeys(key for row in rows for key in row):
            yield _listed(f"{name}[:]{key}", [row.get(key) for row in rows])
    elif is_list:
        yield _listed(name, value)
    else:
        yield Field(_shown(name), _array(value), _type(value), payload_bytes(value))


def _shown(name: str) -> str:
    return name[1:] if name.startswith(".") else f"batch{name}"


def _listed(name: str, values: Any) -> Field:
    kinds = " or ".join(dict.fromkeys(map(_type, values))) or "nothing"
    return Field(_shown(name), [*map(_array, values)], f"list of {kinds}", payload_bytes(values))


def _shape(values: Any) -> str:
    if not isinstance(values, list):
        return str(values.shape) if isinstance(values, np.ndarray) else ""
    shapes = sorted({each.shape for each in values if isinstance(each, np.ndarray)})
    inner = "" if not shapes else f" × {shapes[0]}" + f" to {shapes[-1]}" * (len(shapes) > 1)
    return f"{len(values):,}{inner}"


def _numbers(values: Any) -> Any:
    items = values if isinstance(values, list) else [values]
    arrays = [np.ravel(each) for each in items if isinstance(each, np.ndarray | np.number | int | float)]
    arrays = [each for each in arrays if each.dtype.kind in "biuf"]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.zeros(0)])


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def summary(field: Field) -> cells.View:
    """A field's line, over all of its values."""
    numbers = _numbers(field.values)
    finite = numbers if np.isfinite(numbers).all() else numbers[np.isfinite(numbers)]
    spread = len(finite) > 1 and finite.dtype.kind == "f"
    return {
        "name": field.name,
        "type": field.type,
        "shape": _shape(field.values),
        "range": f"{_number(finite.min())} to {_number(finite.max())}" if len(finite) else "",
        "mean": f"{finite.mean(dtype=float):.3g} ± {finite.std(dtype=float):.3g}" if spread else "",
        "size": format_bytes(field.size_bytes),
        "problem": f"{len(numbers) - len(finite):,} NaN or infinite" * (len(finite) < len(numbers)),
    }


def length(field: Field) -> int | None:
    """How many samples it may stand for."""
    return len(field.values) if isinstance(field.values, list) or getattr(field.values, "shape", None) else None


def stated_rate(found: list[Field], sample: int) -> int | None:
    """The sample rate that the batch itself gives."""
    rates = (_numbers(field.values) for field in found if RATE_NAMES.search(field.name))
    return next((int(each[min(sample, len(each) - 1)]) for each in rates if len(each) and each.min() >= 1000), None)


def _kind(name: str, value: Any) -> Literal["image", "audio", ""]:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or not value.ndim:
        return ""
    if value.ndim <= 2 and max(value.shape) >= LEAST_CLIP and value.size <= 2 * max(value.shape):
        is_wave = value.dtype.kind == "f" and -1.5 <= value.min() < 0 < value.max() <= 1.5
        return "audio" if is_wave or (SOUND_NAMES.search(name) and "mask" not in name) else ""
    return "" if _pixels(value) is None else "image"


def _pixels(value: Any) -> Any:
    """As (height, width) or (height, width, channels), from either order of channels."""
    for each in (np.moveaxis(value, 0, -1), value) if value.ndim == 3 else [value[..., None]] * (value.ndim == 2):
        if each.shape[2] in (1, 3, 4) and min(each.shape[:2]) >= LEAST_SIDE:
            return each[..., 0] if each.shape[2] == 1 else each
    return None


def _picture(value: Any) -> str:
    """Floats from 0 to 1 show as they are. Others, such as normalised ones, are stretched to their range."""
    pixels = _pixels(value)
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = (pixels * 255).round().astype(np.uint8)
    elif pixels.dtype == np.uint8 and pixels.ndim == 2:  # a mask of a few classes would be black
        pixels = pixels.astype(np.float32)
    return images.data_uri(images.shrink(images.from_pixels(pixels), PICTURE_PIXELS))


def _waveform(samples: Any) -> str:
    _, low, high = envelope(np.nan_to_num(samples, posinf=1, neginf=-1), WAVEFORM_BINS)
    top = max(1e-6, float(np.abs([low, high]).max()))
    bars = "".join(
        f"M{x + 0.5} {-up / top - 0.02:.2f}V{-down / top + 0.02:.2f}"
        for x, (down, up) in enumerate(zip(low.min(1), high.max(1), strict=True))
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="180" height="36" viewBox="0 -1.05 {len(low)} 2.1" '
        f'preserveAspectRatio="none"><path d="{bars}" stroke="#2f86d0"/></svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _column(field: Field) -> Column:
    return Column(field.name, field.name, hint=field.name.rpartition("]")[2].removeprefix("."))


def sample_view(field: Field, sample: int, rate: int | None) -> cells.View:
    """One sample's value of a field."""
    value = field.values[sample]
    if (kind := _kind(field.name, value)) == "image":
        return {"kind": kind, "text": f"{value.dtype} {value.shape}", "image": _picture(value)}
    if kind == "audio":
        samples = channels_last(value)
        seen = f"{len(samples) / (rate or ASSUMED_RATE):.1f} s {'at' if rate else 'if'} {rate or ASSUMED_RATE:,} Hz"
        return {"kind": kind, "text": seen, "image": _waveform(samples)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
        first = ", ".join(map(_number, value.flat[:SHOWN_NUMBERS]))
        return {"kind": "json", "text": f"[{first}{', …' * (value.size > SHOWN_NUMBERS)}]"}
    return cells.cell(value, _column(field))


def sound(field: Field, sample: int, rate: int | None) -> tuple[Any, int]:
    """The start of a value that `sample_view` calls audio, and its rate. One that would clip is turned down."""
    value = field.values[sample]
    if not isinstance(value, np.ndarray):
        return cells.clip(understand(value, _column(field).hint))
    samples = np.nan_to_num(channels_last(value)[: cells.CLIP_SECONDS * (rate or ASSUMED_RATE)], posinf=0, neginf=0)
    return samples / max(1, np.abs(samples).max()), rate or ASSUMED_RATE
