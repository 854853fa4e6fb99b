"""Images, through Pillow."""

import base64
import io
import re
from contextlib import suppress
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin

from dsexplore.base.blame import is_own_failure
from dsexplore.base.errors import one_line
from dsexplore.base.limits import MAX_PIXELS
from dsexplore.media import likeness
from dsexplore.media.arrays import Array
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


class ImageInfo(NamedTuple):
    """What the header of an image says."""

    format: str
    width: int
    height: int
    mode: str

    def __str__(self) -> str:
        return f"{self.format} {self.width}×{self.height} {self.mode}"


def _info(image: Image.Image) -> ImageInfo:
    return ImageInfo(image.format or "", image.width, image.height, image.mode)


def probe(stream: BinaryIO) -> ImageInfo:
    """From the header alone."""
    with Image.open(stream) as image:
        return _info(image)


class _Jpeg(NamedTuple):
    """A header that Pillow has parsed, and how it went on to decode the file."""

    header: bytes
    info: ImageInfo
    draft_mode: str
    draft_size: tuple[int, int]
    settings: tuple[object, ...]


# The pictures of a dataset tend to share their header, and parsing it takes longer than decoding a small one.
_last_jpeg: _Jpeg | None = None


class Verified(NamedTuple):
    """`pixels` are those of a JPEG in grey and at a fraction of its size. Without them, `damage` says why."""

    info: ImageInfo
    pixels: Image.Image | None
    damage: str = ""


def verify(data: bytes) -> Verified:
    """Decode all of an image. A broken header raises."""
    is_padded = data.endswith(bytes(16))
    last = _last_jpeg
    if last and data.startswith(last.header) and not is_padded:
        with suppress(ValueError, OSError, TypeError):  # the usual way then says what is wrong
            return Verified(last.info, Image.frombytes(last.draft_mode, last.draft_size, data, "jpeg", *last.settings))
    stream = io.BytesIO(data)
    with Image.open(stream) as image:
        info = _info(image)
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            _draft_and_remember(image, data[: stream.tell()], info)
        try:
            image.load()
        except Exception as error:
            if is_own_failure(error):
                raise
            return Verified(info, None, one_line(error))
    # Zeros are valid compressed data, so a copy that stopped half-way can decode to a grey half.
    if is_padded and info.format in MARKS:
        before_pixels, after_pixels = MARKS[info.format]
        if data.rfind(after_pixels) < data.rfind(before_pixels):
            return Verified(info, None, "it ends in zeros, before its end marker")
    return Verified(info, image)


def _draft_and_remember(image: JpegImagePlugin.JpegImageFile, header: bytes, info: ImageInfo) -> None:
    global _last_jpeg
    # Down to an eighth of the size, in grey: the decoder still goes through every byte.
    image.draft("L", (likeness.DRAFT_SIDE, likeness.DRAFT_SIDE))
    _last_jpeg = None
    if info.format == "JPEG":
        with suppress(AttributeError, LookupError, TypeError):  # Pillow's inner state, which only the shortcut needs
            settings = (*cast(tuple[object, ...], image.tile[0][3]), *image.decoderconfig)
            _last_jpeg = _Jpeg(header, info, image.mode, image.size, settings)


def decode(opener: Opener, side: int) -> Image.Image:
    """The image, upright and no larger than `side` pixels each way."""
    with opener() as stream, Image.open(stream) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        image.draft(None, (side, side))
        ImageOps.exif_transpose(image, in_place=True)
        return shrink(image, side)


def from_pixels(pixels: Array) -> Image.Image:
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
