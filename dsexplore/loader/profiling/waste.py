"""The finding `decode-waste`: far more is decoded than is used. Each edit that it names was timed on the copy."""

import io
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean, median
from typing import NamedTuple

import numpy as np
from PIL import Image

from dsexplore.base import codes
from dsexplore.base.aliases import Batch, Value
from dsexplore.base.usercode import Line
from dsexplore.loader.profiling.clock import Clock
from dsexplore.loader.profiling.places import COLUMN_PLACES, Place, Places
from dsexplore.loader.profiling.shapes import CHANNELS, Pictures, described, is_picture, leaves, pictures
from dsexplore.loader.profiling.timed import milliseconds, name_of
from dsexplore.loader.profiling.walkthrough import Walkthrough
from dsexplore.report.findings import Finding

LEAST_RATIO = 8  # the usual crop of 224×224 from ImageNet's pictures has about 4
LEAST_DECODING_SHARE = 0.25
LEAST_COSTLY_SHARE = 0.15  # of a step that works on the whole picture
LEAST_GAIN = 1.3  # of the part that an edit changes
SHRUNK = 4  # times fewer pixels, from which `draft` can decode a JPEG at half its size
SHRINKING = re.compile(r"resize|rescale|thumbnail|MaxSize|interpolate", re.IGNORECASE)
ROUNDS = 5
KEEPING = "dx.tune tries to decode each file only once, with identical batches."  # by index, so not for a stream


class Gain(NamedTuple):
    before_seconds: float
    after_seconds: float

    def __str__(self) -> str:
        factor = self.before_seconds / self.after_seconds
        return f"{milliseconds(self.after_seconds)} in place of {milliseconds(self.before_seconds)} ({factor:.1f}×)"


class Draft(NamedTuple):
    side: int
    gain: Gain
    is_column: bool  # whether `datasets` decodes the pictures

    @property
    def code(self) -> str:
        if self.is_column:
            head = "load(stored):  # for a column that is cast to datasets.Image(decode=False)"
            source = 'io.BytesIO(stored["bytes"]) if stored["bytes"] else stored["path"]'
        else:
            head = "load(path):  # an ImageFolder takes it as loader=load"
            source = "path"
        return (
            f"    def {head}\n"
            f"        picture = Image.open({source})\n"
            f'        picture.draft("RGB", ({self.side}, {self.side}))\n'
            '        return picture.convert("RGB")'
        )


class Move(NamedTuple):
    """`costly` works on the whole picture, which `shrinking` makes small only afterwards."""

    costly: Place
    share: float
    shrinking: Place
    gain: Gain


@dataclass(frozen=True)
class PictureWaste:
    decoded: Pictures  # a usual one
    used: Pictures
    ratio: float
    decoding_share: float
    draft: Draft | None
    move: Move | None

    def finding(self, is_stream: bool = False) -> Finding:
        message = (
            f"It decodes {self.ratio:.0f} times as many pixels as it uses: pictures such as {self.decoded}, "
            f"for {self.used} in the sample. Decoding takes {self.decoding_share:.0%} of a sample's time."
        )
        fix = "" if is_stream else KEEPING
        if move := self.move:
            message += f" {name_of(move.costly)} works on the whole picture, and takes {move.share:.0%}."
            fix += (
                f" By hand, put {name_of(move.shrinking)} before {name_of(move.costly)}, "
                f"which then takes {move.gain}. That changes the values."
            )
        if draft := self.draft:
            fix += (
                f" {'Or' if move else 'By hand,'} have Pillow decode each JPEG at a smaller size. Decoding and "
                f"shrinking then take {draft.gain}, and the values change a little:\n{draft.code}"
            )
        if not move and not draft:
            fix += " By hand, store the pictures smaller, or in tiles, once. That was not tried."
        return Finding.of(codes.DECODE_WASTE, message, fix.lstrip())


@dataclass(frozen=True)
class SoundWaste:
    decoded_seconds: float  # of a mean clip
    used_seconds: float
    line: Line
    decoding_share: float
    seeking: Gain | None

    def finding(self, is_stream: bool = False) -> Finding:
        message = (
            f"It decodes {self.decoded_seconds / self.used_seconds:.0f} times as much sound as it uses: "
            f"{self.decoded_seconds:.1f} s a clip, for a piece of {self.used_seconds:.1f} s ({self.line}). "
            f"Decoding takes {self.decoding_share:.0%} of a sample's time."
        )
        fix = "" if is_stream else KEEPING
        if self.seeking:
            fix += (
                f" By hand, seek to the piece, which takes {self.seeking} and reads exactly the same values. "
                "A step before the cut, such as resampling or normalising, then sees only the piece:\n"
                "    total = soundfile.info(path).frames  # to choose `start` from\n"
                "    piece, rate = soundfile.read(path, start=start, frames=length)"
            )
        else:
            fix += " By hand, read only the piece, from WAV or FLAC, in which a seek is exact. That was not tried."
        return Finding.of(codes.DECODE_WASTE, message, fix.lstrip())


Waste = PictureWaste | SoundWaste


def waste_not_checked(why: str) -> Finding:
    """The profile itself stands, so this is no error."""
    return Finding.of(codes.NOT_CHECKED, "Whether it decodes more than it uses is not known.", why, severity="info")


def _race(before: Callable[[], object], after: Callable[[], object]) -> Gain | None:
    """In CPU time, which other work on the machine hardly changes. None if the edit does not pay."""
    rounds = [(_cpu_seconds(before), _cpu_seconds(after)) for _ in range(ROUNDS)]
    gain = Gain(*map(median, zip(*rounds, strict=True)))
    return gain if 0 < LEAST_GAIN * gain.after_seconds < gain.before_seconds else None


def _cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def wastes(clock: Clock, batch: Batch) -> list[Waste]:
    """`batch` is the one that was followed."""
    total = sum(clock.steps.values()) or 1
    shares = {place: seconds / total for place, seconds in clock.steps.items()}
    decoding_share = clock.decoding_seconds / total
    pictures = picture_waste(clock.places, clock.seen, batch, shares, decoding_share)
    return [waste for waste in (pictures, sound_waste(clock.seen, decoding_share)) if waste]


def sound_waste(seen: Walkthrough, decoding_share: float) -> SoundWaste | None:
    cuts = seen.cuts
    decoded_seconds = sum(clip.seconds for clip in cuts.clips)
    is_wasted = 0 < LEAST_RATIO * cuts.used_seconds <= decoded_seconds
    if not is_wasted or cuts.line is None or decoding_share < LEAST_DECODING_SHARE:
        return None
    count = len(cuts.clips)
    usual = min(cuts.clips, key=lambda clip: abs(clip.seconds - decoded_seconds / count))
    seeking = None
    if usual.path:
        with suppress(OSError, RuntimeError):  # as for a temporary file that is gone
            seeking = _seeking(usual.path, cuts.used_seconds / count)
    return SoundWaste(decoded_seconds / count, cuts.used_seconds / count, cuts.line, decoding_share, seeking)


def _seeking(path: str, seconds: float) -> Gain | None:
    import soundfile

    whole, rate = soundfile.read(path)
    length = round(seconds * rate)
    start = (len(whole) - length) // 2

    def seek() -> Value:
        soundfile.info(path)
        return soundfile.read(path, start=start, frames=length)[0]

    is_exact = soundfile.info(path).format not in ("MP3", "OGG") and np.array_equal(seek(), whole[start:][:length])
    return _race(lambda: soundfile.read(path), seek) if is_exact else None


def picture_waste(
    places: Places, seen: Walkthrough, batch: Batch, shares: dict[Place, float], decoding_share: float
) -> PictureWaste | None:
    used = [size for size in map(pictures, leaves(batch)) if size]
    used_count = sum(size.number for size in used)
    if not used_count or not seen.pictures:
        return None
    used_pixels = sum(size.pixels * size.number for size in used)
    # A shuffle buffer decodes pictures for later batches, so each that is decoded is taken to be used.
    used_pixels *= max(1, len(seen.pictures) // used_count)
    ratio = sum(picture.size.pixels for picture in seen.pictures) / used_pixels
    if ratio < LEAST_RATIO:
        return None
    mean_pixels = mean(picture.size.pixels for picture in seen.pictures)
    usual = min(seen.pictures, key=lambda picture: abs(picture.size.pixels - mean_pixels))
    at = _shrinking_at(seen)
    draft, move = (None, None) if at is None else _edits(places, seen, at, usual.jpeg, shares)
    wasted_share = decoding_share
    if at is not None and seen.flow[at].place.name:  # a line may do much else, and its time may hold the decoding
        wasted_share += shares.get(seen.flow[at].place, 0)
    if wasted_share < LEAST_DECODING_SHARE and not move:
        return None
    return PictureWaste(usual.size, max(used, key=lambda size: size.pixels), ratio, decoding_share, draft, move)


def _shrinking_at(seen: Walkthrough) -> int | None:
    """The first step of the flow that gives a much smaller picture than was decoded."""
    whole = seen.pictures[0].size
    sizes = (pictures(given.picture) or whole for given in seen.flow)
    return next((at for at, size in enumerate(sizes) if SHRUNK * size.pixels <= whole.pixels), None)


def _edits(
    places: Places, seen: Walkthrough, at: int, jpeg: str | bytes | None, shares: dict[Place, float]
) -> tuple[Draft | None, Move | None]:
    small = pictures(seen.flow[at].picture) or seen.pictures[0].size
    shrinking = seen.flow[at].place
    draft = None
    if jpeg and SHRINKING.search(name_of(shrinking)):
        with suppress(OSError):
            draft = _draft(jpeg, small, is_column=COLUMN_PLACES["Image"] in seen.gives)
    costly = max(range(1, at), key=lambda each: shares.get(seen.flow[each].place, 0), default=None)
    if costly is None or shares.get(place := seen.flow[costly].place, 0) < LEAST_COSTLY_SHARE:
        return draft, None
    earlier = [given.picture for given in seen.flow[:costly]]
    # The latest may be a mask, so one that is like the step's result is more likely what it was given.
    alike = [picture for picture in earlier if described(picture) == described(seen.flow[costly].picture)]
    gain = None
    with suppress(Exception):  # a line is no callable, and a transform may need more than the picture
        gain = _on_less(places.subjects[place], (alike or earlier)[-1], small)
    return draft, Move(place, shares[place], shrinking, gain) if gain else None


def _draft(jpeg: str | bytes, small: Pictures, is_column: bool) -> Draft | None:
    side = min(small.width, small.height)

    def load(is_draft: bool) -> None:
        with Image.open(io.BytesIO(jpeg) if isinstance(jpeg, bytes) else jpeg) as picture:
            if is_draft:
                picture.draft("RGB", (side, side))
            picture.convert("RGB").resize((small.width, small.height), Image.Resampling.BILINEAR)

    gain = _race(lambda: load(is_draft=False), lambda: load(is_draft=True))
    return Draft(side, gain, is_column) if gain else None


def _on_less(transform: Value, whole: Value, small: Pictures) -> Gain | None:
    if is_picture(whole):
        part = whole.crop((0, 0, small.width, small.height))
    elif whole.shape[-1] in CHANNELS:
        part = whole[..., : small.height, : small.width, :]
    else:
        part = whole[..., : small.height, : small.width]
    if type(transform).__module__.startswith("albumentations"):
        return _race(lambda: transform(image=whole, force_apply=True), lambda: transform(image=part, force_apply=True))
    return _race(lambda: transform(whole), lambda: transform(part))
