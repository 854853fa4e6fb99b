"""One batch as plain JSON: a line for each field, and a row for each of its first samples."""

import base64

import numpy as np

from dsexplore.base.aliases import Value
from dsexplore.base.units import format_bytes
from dsexplore.data.formats.base import Column
from dsexplore.media import arrays, images
from dsexplore.media.arrays import Array
from dsexplore.media.audio import Samples
from dsexplore.media.batches import Field
from dsexplore.media.values import channels_last, understand
from dsexplore.widgets import cells
from dsexplore.widgets.base import View
from dsexplore.widgets.normalising import Normalize

SHOWN_NUMBERS = 12
PICTURE_PIXELS = 192
WAVEFORM_BINS = 120
ASSUMED_RATE = 16_000


def summary(field: Field) -> View:
    """A field's line, over all of its values."""
    numbers = field.numbers()
    finite = arrays.finite_part(numbers)
    has_spread = len(finite) > 1 and finite.dtype.kind == "f"
    return {
        "name": field.name,
        "type": field.type,
        "shape": _shape(field.values),
        "range": f"{_number(finite.min())} to {_number(finite.max())}" if len(finite) else "",
        "mean": f"{finite.mean(dtype=float):.3g} ± {finite.std(dtype=float):.3g}" if has_spread else "",
        "size": format_bytes(field.size_bytes),
        "problem": f"{len(numbers) - len(finite):,} NaN or infinite" if len(finite) < len(numbers) else "",
    }


def _shape(values: Value) -> str:
    if not isinstance(values, list):
        return str(values.shape) if isinstance(values, np.ndarray) else ""
    shapes = sorted({each.shape for each in values if isinstance(each, np.ndarray)})
    text = f"{len(values):,}"
    if shapes:
        text += f" × {shapes[0]}"
    if len(shapes) > 1:
        text += f" to {shapes[-1]}"
    return text


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def sample_view(field: Field, sample: int, rate: int | None, normalize: Normalize | None = None) -> View:
    """One sample's value of a field."""
    value = field.values[sample]
    if field.is_sound(sample):
        samples = channels_last(value)
        text = f"{len(samples) / (rate or ASSUMED_RATE):.1f} s {'at' if rate else 'if'} {rate or ASSUMED_RATE:,} Hz"
        return {"kind": "audio", "text": text, "image": _waveform(samples)}
    pixels = field.pixels(sample)
    if pixels is not None:
        text = f"{value.dtype} {value.shape}"
        drawn = ""
        if normalize and (plain := normalize.undone(pixels)) is not None:
            pixels = plain
            drawn = "with Normalize undone"
        elif pixels.dtype.kind == "f" and not is_from_0_to_1(pixels):
            drawn = "stretched to its range"
        return {"kind": "image", "text": text, "image": _picture(pixels), "drawn": drawn}
    if isinstance(value, np.ndarray) and value.dtype.kind in arrays.REAL and value.size > 1:
        shown = [_number(number) for number in value.flat[:SHOWN_NUMBERS]]
        if value.size > SHOWN_NUMBERS:
            shown.append("…")
        return {"kind": "json", "text": f"[{', '.join(shown)}]"}
    return cells.cell(value, Column(field.name, field.name, hint=field.hint))


def is_from_0_to_1(pixels: Array) -> bool:
    """Such floats are taken for plain pixels."""
    return bool(pixels.dtype.kind == "f" and pixels.size and 0 <= pixels.min() <= pixels.max() <= 1)


def _picture(pixels: Array) -> str:
    """Floats from 0 to 1 show as they are. Others are stretched to their range."""
    if is_from_0_to_1(pixels):
        pixels = (pixels * 255).round().astype(np.uint8)
    elif pixels.dtype == np.uint8 and pixels.ndim == 2:  # a mask of a few classes would be black
        pixels = pixels.astype(np.float32)
    return images.data_uri(images.shrink(images.from_pixels(pixels), PICTURE_PIXELS))


def _waveform(samples: Samples) -> str:
    _, low, high = arrays.waveform(samples, WAVEFORM_BINS)
    top = max(1e-6, float(np.abs([low, high]).max()))
    bars = "".join(
        f"M{x + 0.5} {-up / top - 0.02:.2f}V{-down / top + 0.02:.2f}"
        for x, (down, up) in enumerate(zip(low, high, strict=True))
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="180" height="36" viewBox="0 -1.05 {len(low)} 2.1" '
        f'preserveAspectRatio="none"><path d="{bars}" stroke="#2f86d0"/></svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def clip(field: Field, sample: int, rate: int | None) -> tuple[Samples, int]:
    """The start of a value that `sample_view` calls audio, and its rate. One that would clip is turned down."""
    value = field.values[sample]
    if not isinstance(value, np.ndarray):
        return cells.clip(understand(value, field.hint))
    rate = rate or ASSUMED_RATE
    samples = np.nan_to_num(channels_last(value)[: cells.CLIP_SECONDS * rate], posinf=0, neginf=0)
    return samples / max(1, np.abs(samples).max()), rate
