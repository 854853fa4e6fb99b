"""What a picture looks like: whether it is blank, and which others are copies of it at another size or quality."""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16  # of a sketch, which is a picture in grey with a byte a pixel
DRAFT_SIDE = 2 * SIDE  # a JPEG that is decoded any smaller gives another sketch than its whole
PROBED_SIDE = 8  # so few pixels show of nearly every picture that it is not blank
BLANK_LEVELS = 4  # of 255: what a codec or a sensor adds to one colour
# The hashes are made of the coarsest waves of a sketch, so many each way.
WAVES = 8
HASHES = 12  # each is one more chance for a copy to sort beside its original
HASH_BITS = 64
NEIGHBOURS = np.arange(-2, 2)  # around the place at which a hash sorts in
CHUNK_ROWS = 2**14  # so that the floats of a million sketches are never held at once
FINENESS = np.hypot(*np.mgrid[:WAVES, :WAVES]).ravel().astype(np.float32)  # of each wave
# The detail of a copy is within this cosine distance of its original's. The closest of 900 landscapes were at 0.019.
DETAIL_DISTANCE = 0.007
# A texture is spread over so many waves. Resizing changes it more, and two that differ are nowhere near.
TEXTURE_WAVES = 12
TEXTURE_DISTANCE = 0.08
# Nor does any spot differ by more than some levels and a share of the contrast.
WORST_LEVELS = 4
WORST_SHARE = 0.25
LEAST_CONTRAST = 1.0  # in levels; fainter sketches tell nothing
Sketches = NDArray[np.uint8]  # (pictures, SIDE * SIDE)
Indices = NDArray[np.int64]


def _extrema(image: Image.Image) -> list[tuple[float, float]]:
    """Of each band."""
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA")
    if image.mode.startswith("I;"):
        image = image.convert("I")
    extrema = image.getextrema()
    return cast(list[tuple[float, float]], list(extrema) if isinstance(extrema[0], tuple) else [extrema])


def may_be_blank(image: Image.Image) -> bool:
    """A glance that no blank picture fails."""
    if max(image.size) > DRAFT_SIDE:
        image = image.resize((PROBED_SIDE, PROBED_SIDE), Image.Resampling.NEAREST)
    if image.mode == "L":  # most are, and for a small JPEG each microsecond counts
        low, high = cast(tuple[int, int], image.getextrema())
        return high - low <= BLANK_LEVELS
    return bool(_blankness(image, BLANK_LEVELS))


def blankness(image: Image.Image) -> str:
    """How a picture is blank, such as "all black", or nothing. In a mask or a depth map, one level is a difference."""
    is_photo = image.format == "JPEG" or image.mode in ("RGB", "RGBA")
    return _blankness(image, BLANK_LEVELS if is_photo else 0)


def _blankness(image: Image.Image, levels: int) -> str:
    extrema = _extrema(image)
    if image.mode in ("RGBA", "LA", "P", "PA") and extrema[-1][1] == 0:
        return "wholly transparent"
    if any(high - low > levels for low, high in extrema):
        return ""
    colour = _extrema(image.crop((0, 0, 1, 1)).convert("RGB"))
    if all(high <= BLANK_LEVELS for _, high in colour):
        return "all black"
    is_white = not image.mode.startswith(("I", "F")) and all(low >= 255 - BLANK_LEVELS for low, _ in colour)
    return "all white" if is_white else "all of one colour"


def sketch(pixels: Image.Image, width: int, height: int) -> bytes:
    """`pixels` may be a picture of `width` × `height` at a fraction of that size, rounded up."""
    if pixels.mode.startswith(("I", "F")):  # which a plain conversion would clip to white
        values = np.nan_to_num(np.asarray(pixels, np.float32), posinf=0, neginf=0)
        pixels = Image.fromarray(((values - values.min()) / (np.ptp(values) or 1) * 255).astype(np.uint8))
    elif pixels.mode == "P":
        pixels = pixels.convert("RGBA")
    grey = pixels.getchannel("L") if pixels.mode in ("LAB", "La") else pixels.convert("L")
    scale = 2 ** round(math.log2(width / pixels.width))
    box = (0, 0, min(pixels.width, width / scale), min(pixels.height, height / scale))
    return grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box, reducing_gap=4.0).tobytes()


class Copies(NamedTuple):
    """Places among the sketches that were sought, each with the place of its original."""

    own: Indices
    originals: Indices


def find_copies(sought: Sketches, known: Sketches) -> Copies:
    """Each sketch is held against a few dozen others: those beside which one of its perceptual hashes sorts."""
    if not len(sought) or not len(known):
        return Copies(np.zeros(0, np.int64), np.zeros(0, np.int64))
    own = _waves(sought)
    theirs = _waves(known)
    nearest = np.zeros(len(own), np.int64)
    distances = np.full(len(own), np.inf, np.float32)
    for planes in _planes():
        hashes = _hashes(theirs, planes)
        order = np.argsort(hashes, kind="stable")
        places = np.searchsorted(hashes[order], _hashes(own, planes))
        for step in NEIGHBOURS:
            candidates = order[np.clip(places + step, 0, len(order) - 1)]
            difference = own - theirs[candidates]
            distance = np.einsum("ij,ij->i", difference, difference)
            nearest = np.where(distance < distances, candidates, nearest)
            distances = np.minimum(distance, distances)
    is_copy = np.concatenate([_are_alike(own[chunk], theirs[nearest[chunk]]) for chunk in _chunks(len(own))])
    return Copies(np.flatnonzero(is_copy), nearest[is_copy])


def _chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS)]


def _basis() -> NDArray[np.float32]:
    """A column for each wave of the cosine transform."""
    cosines = np.cos(np.outer(np.arange(WAVES), np.arange(SIDE) + 0.5) * np.pi / SIDE)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    return np.kron(cosines, cosines).T.astype(np.float32)


def _waves(sketches: Sketches) -> NDArray[np.float32]:
    return np.concatenate([sketches[chunk] @ _basis() for chunk in _chunks(len(sketches))])


def _planes() -> NDArray[np.float32]:
    """Random directions among the waves, one for each bit. Fine waves count more, as most pictures share the coarse."""
    return np.random.default_rng(0).standard_normal((HASHES, WAVES**2, HASH_BITS), np.float32) * FINENESS[:, None]


def _hashes(waves: NDArray[np.float32], planes: NDArray[np.float32]) -> NDArray[np.uint64]:
    bits = np.concatenate([np.packbits(waves[chunk] @ planes > 0, axis=1) for chunk in _chunks(len(waves))])
    return bits.view(">u8")[:, 0].astype(np.uint64)


def _are_alike(own: NDArray[np.float32], theirs: NDArray[np.float32]) -> NDArray[np.bool_]:
    """By their waves. The worst spot tells two scenes apart that share their background."""
    power = np.maximum(theirs[:, 1:] ** 2, 1e-6)
    contrast = np.sqrt(power.sum(axis=1)) / SIDE
    is_texture = power.sum(axis=1) ** 2 >= TEXTURE_WAVES * (power**2).sum(axis=1)
    distance = 1 - (_detail(own) * _detail(theirs)).sum(axis=1)
    worst = np.abs((own - theirs) @ _basis().T).max(axis=1)
    is_near = distance <= np.where(is_texture, TEXTURE_DISTANCE, DETAIL_DISTANCE)
    return is_near & (worst <= WORST_LEVELS + WORST_SHARE * contrast) & (contrast >= LEAST_CONTRAST)


def _detail(waves: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of length 1, and weighted so that the fine waves of a photograph count as much as the coarse."""
    weighted = waves * FINENESS**1.5
    return weighted / np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), 1e-6)
