"""What each field of a batch is shown as. That is judged by all of its samples, so that they look alike."""

import base64
import re
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from dsexplore.base.aliases import Value
from dsexplore.base.units import listed
from dsexplore.data.formats.base import Column
from dsexplore.media import arrays, images, masks
from dsexplore.media.arrays import Array
from dsexplore.media.audio import Samples
from dsexplore.media.batches import Field, clips_of
from dsexplore.media.tokens import Tokenizer
from dsexplore.media.values import understand
from dsexplore.widgets import cells, reading
from dsexplore.widgets.base import View
from dsexplore.widgets.normalising import Normalize, drawing_of
from dsexplore.widgets.tokens import tokens_of

SHOWN_NUMBERS = 8
SHOWN_CLASSES = 8
SHORT_CHARACTERS = 40  # what a cell surely shows in full
PICTURE_PIXELS = 192
WAVEFORM_BINS = 120
ASSUMED_RATE = 16_000
MOST_UNNAMED_CLASSES = 32  # bytes with more levels are a grey picture
MASK_NAMES = re.compile(r"mask|seg|label", re.IGNORECASE)


class Columns:
    """The views of fields that have a value for each sample. Those in `before` are what transforms were given."""

    def __init__(
        self,
        fields: Sequence[Field],
        before: Collection[str],
        known: Sequence[Normalize],
        tokenizer: Tokenizer,
        has_rate: bool,
    ) -> None:
        self.before = before
        self.fields = fields
        self._tokenizer = tokenizer
        self._sounds = {field.name for field in fields if field.is_sound(has_rate)}
        self._pictures = {
            field.name: found for field in fields if field.name not in self._sounds and (found := field.pictures())
        }
        self._masks: dict[str, tuple[str, bool]] = {}  # the picture that each lies over, and whether it is binary
        for field in reversed(fields):  # of two that pass for a mask, the first is the picture
            if field.name not in self._sounds and (found_mask := self._as_mask(field)):
                self._masks[field.name] = found_mask
                self._pictures.pop(field.name, None)
        self._drawings = {
            name: drawing_of(list(found.values()), [] if name in before else known)
            for name, found in self._pictures.items()
        }

    def how_drawn(self) -> list[str]:
        """For each field whose pictures are not drawn as they are."""
        return [f"{name} is drawn {each.words}" for name, each in self._drawings.items() if each.words]

    def _as_mask(self, field: Field) -> tuple[str, bool] | None:
        is_named_so = bool(MASK_NAMES.search(field.name))
        under = None
        found: set[int] = set()
        for sample, value in field.arrays().items():
            if not value.size:  # a picture with no object
                continue
            classes = masks.classes_of(value)
            if classes is None or min(classes.shape) < arrays.BATCHED_PICTURE.least_side:
                return None
            found.update(np.unique(classes).tolist())
            if not is_named_so and value.dtype != np.int64 and len(found) > MOST_UNNAMED_CLASSES:
                return None
            under = under or self._picture_under(field, sample, classes)
        if not found or not (under or (is_named_so and field.name in self._pictures)):
            return None
        return under or "", found <= {0, 1} or found <= {0, masks.VOID}

    def _picture_under(self, mask: Field, sample: int, classes: Array) -> str | None:
        for name, pictures in self._pictures.items():
            is_peer = name != mask.name and (name in self.before) == (mask.name in self.before)
            if (
                is_peer
                and not MASK_NAMES.search(name)
                and sample in pictures
                and pictures[sample].shape[:2] == classes.shape
            ):
                return name
        return None

    def view(self, field: Field, sample: int, rate: int | None) -> View:
        """One sample's value. With "is_cut", `read` has the whole."""
        value = field.at(sample)
        is_array = isinstance(value, np.ndarray) and value.size > 0
        if is_array and field.name in self._sounds:
            return _sound(clips_of(value), rate)
        if is_array and field.name in self._masks:
            return self._mask(field.name, sample, value)
        if sample in self._pictures.get(field.name, {}):
            image = images.data_uri(self._picture(field.name, sample))
            return {"kind": "image", "text": f"{value.dtype} {value.shape}", "image": image}
        found = tokens_of(field.name, self._row(sample), self._tokenizer) if is_array and value.size > 1 else None
        if found and (value.size > SHOWN_NUMBERS or not found.is_plain):
            return {**found.brief(), "is_cut": True}
        if is_array and value.dtype.kind in arrays.REAL and value.size > 1:
            shown = [*map(str, value.flat[:SHOWN_NUMBERS]), *["…"] * (value.size > SHOWN_NUMBERS)]
            text = f"[{', '.join(shown)}]"
            return {"kind": "json", "text": text, "is_cut": value.size > SHOWN_NUMBERS or len(text) > SHORT_CHARACTERS}
        if isinstance(value, float | np.floating):
            return {"kind": "plain", "text": str(value)}
        view = cells.cell(value, Column(field.name, field.name, hint=field.hint))
        if view["kind"] in ("text", "json") and len(view["text"]) > SHORT_CHARACTERS:
            view["is_cut"] = True
        return view

    def _row(self, sample: int) -> dict[str, Value]:
        return {field.name: field.at(sample) for field in self.fields}

    def _picture(self, name: str, sample: int) -> Image.Image:
        levels = self._drawings[name].levels(self._pictures[name][sample])
        return images.shrink(images.from_pixels(levels), PICTURE_PIXELS)

    def _mask(self, name: str, sample: int, value: Array) -> View:
        under, is_binary = self._masks[name]
        classes = masks.classes_of(value)
        assert classes is not None
        image = Image.fromarray(masks.coloured(classes, is_binary))
        image.thumbnail((PICTURE_PIXELS, PICTURE_PIXELS), Image.Resampling.NEAREST)
        present = np.unique(classes)
        colours = masks.coloured(present[None], is_binary)[0]
        view: View = {
            "kind": "image",
            "text": f"{value.dtype} {value.shape}, with {listed(map(str, present), SHOWN_CLASSES)}",
            "image": images.data_uri(image),
            "classes": [[int(each), f"#{bytes(rgb).hex()}"] for each, rgb in zip(present, colours, strict=True)],
        }
        if sample in self._pictures.get(under, {}):
            view["over"] = images.data_uri(masks.laid_over(classes, is_binary, self._picture(under, sample)))
            view["under"] = under
        return view

    def read(self, field: Field, sample: int, first: int, as_stored: bool) -> View:
        """A stretch of a long value. "next" is where the next one starts, and None at the end."""
        value = field.at(sample)
        if found := tokens_of(field.name, self._row(sample), self._tokenizer):
            return found.stretch(first)
        if isinstance(value, np.ndarray) and value.dtype.kind in arrays.REAL:
            return reading.numbers(value, first)
        return reading.stretch(understand(value, field.hint, reading.INLINE_NUMBERS), first, as_stored)


def _sound(clips: list[Samples], rate: int | None) -> View:
    text = f"{len(clips[0]) / (rate or ASSUMED_RATE):.1f} s {'at' if rate else 'if'} {rate or ASSUMED_RATE:,} Hz"
    if not any(clip.any() for clip in clips):
        text += ", silent"
    envelopes = [arrays.waveform(clip, WAVEFORM_BINS) for clip in clips]
    top = max(1e-6, *(float(np.abs([low, high]).max()) for _, low, high in envelopes))
    waveforms = [_waveform(low / top, high / top) for _, low, high in envelopes]
    return {"kind": "audio", "text": text, "image": waveforms[0], "further": waveforms[1:]}


def _waveform(low: Array, high: Array) -> str:
    bars = "".join(
        f"M{x + 0.5} {-up - 0.02:.2f}V{-down + 0.02:.2f}" for x, (down, up) in enumerate(zip(low, high, strict=True))
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="180" height="36" viewBox="0 -1.05 {len(low)} 2.1" '
        f'preserveAspectRatio="none"><path d="{bars}" stroke="#2f86d0"/></svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def clip(field: Field, sample: int, part: int, rate: int | None) -> tuple[Samples, int]:
    """The start of a value whose view is audio, and its rate. One that would clip is turned down."""
    value = field.at(sample)
    if not isinstance(value, np.ndarray):
        return cells.clip(understand(value, field.hint))
    rate = rate or ASSUMED_RATE
    samples = np.nan_to_num(clips_of(value)[part][: cells.CLIP_SECONDS * rate], posinf=0, neginf=0)
    return samples / max(1, np.abs(samples).max()), rate
