"""Images, through Pillow."""

import base64
import io
import re
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, JpegImagePlugin

from dsexplore.base.errors import one_line
from dsexplore.base.limits import MAX_PIXELS
from dsexplore.media.audio import Opener

MARKS = {"JPEG": (b"\xff\xda", b"\xff\xd9"), "PNG": (b"IDAT", b"IEND")}  # before the pixels, and after them
SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|P[1-6]\s+[#0-9]"
    rb"|....ftypavi[fs]|\0\0\0\x0cjP  ",
    re.DOTALL,
)


def looks_like_image(head: bytes) -> bool:
    """Whether bytes start as an image does. Pillow sees no others, as some of its readers run programs."""
    return SIGNATURE.match(head) is not None


def describe(opener: Opener) -> str:
    """Format, size and mode, from the header alone."""
    with opener() as stream, Image.open(stream) as image:
        return f"{image.format} {image.width}×{image.height} {image.mode}"


def header(stream: BinaryIO) -> tuple[tuple[int, int], str]:
    """The size and the mode."""
    with Image.open(stream) as image:
        return image.size, image.mode


class _Jpeg(NamedTuple):
    """A header that Pillow has parsed, and how it went on to decode the file."""

    header: bytes
    size: tuple[int, int]
    mode: str
    draft: tuple[str, tuple[int, int]]
    settings: tuple[Any, ...]


# The pictures of a dataset tend to share their header, and parsing it takes longer than decoding a small one.
_last_jpeg: list[_Jpeg] = []


def verify(data: bytes) -> tuple[tuple[int, int], str, str]:
    """The size, the mode, and why the pixels cannot be decoded, if so. A broken header raises."""
    is_padded = data.endswith(bytes(16))
    for last in _last_jpeg[:]:
        if data.startswith(last.header) and not is_padded:
            with suppress(ValueError, OSError, TypeError):  # the usual way then says what is wrong
                Image.frombytes(*last.draft, data, "jpeg", *last.settings)
                return last.size, last.mode, ""
    with Image.open(stream := io.BytesIO(data)) as image:
        size = image.size
        mode = image.mode
        start = data[: stream.tell()]
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            image.draft("L", (1, 1))  # an eighth of the size, in grey: the decoder still goes through every byte
            settings = (*cast(Any, image.tile[0][3]), *image.decoderconfig)
            _last_jpeg[:] = [_Jpeg(start, size, mode, (image.mode, image.size), settings)] * (image.format == "JPEG")
        try:
            image.load()
        except Exception as error:
            return size, mode, one_line(error)
        # Zeros are valid compressed data, so a copy that stopped half-way can decode to a grey half.
        first, last_mark = MARKS.get(image.format or "", (b"", b""))
        is_zeroed = is_padded and data.rfind(last_mark) < data.rfind(first)
        return size, mode, "it ends in zeros, before its end marker" * is_zeroed


def decode(opener: Opener, side: int) -> Image.Image:
    """The image, upright and no larger than `side` pixels each way."""
    with opener() as stream, Image.open(stream) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        image.draft(None, (side, side))
        ImageOps.exif_transpose(image, in_place=True)
        return shrink(image, side)


def from_pixels(pixels: NDArray[Any]) -> Image.Image:
    """An array of (height, width) or (height, width, 3 or 4). Other types than uint8 are stretched to their range."""
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        pixels = ((values - values.min()) / (np.ptp(values) or 1) * 255).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(pixels))


def shrink(image: Image.Image, side: int) -> Image.Image:
    """A copy that a browser can show, no larger than `side` pixels each way."""
    if image.mode.startswith(("I", "F")):  # depth maps and scans, which a plain conversion would clip to white
        image = from_pixels(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    scale = side / max(side, *image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    # Even to the same mode, `convert` makes a copy at full size.
    return (image if image.mode == mode else image.convert(mode)).resize(size, reducing_gap=2.0)


def data_uri(image: Image.Image) -> str:
    """The image for an `src` attribute: lossless while it is small, as each pixel then shows."""
    buffer = io.BytesIO()
    kind = "png" if image.mode == "RGBA" or max(image.size) <= 64 else "jpeg"
    image.save(buffer, kind, quality=90)
    return f"data:image/{kind};base64," + base64.b64encode(buffer.getvalue()).decode()
