"""What stems are called, and which of them contain others."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO

from dsexplore.base.units import MIB

MUSDB = ("mixture", "drums", "bass", "other", "vocals")
MIXTURES = {"mixture", "mix", "mixed", "master", "linear_mixture"}
BACKINGS = {"accompaniment", "instrumental", "no_vocals"}
VOICES = {"vocals", "vocal", "vox", "voice"}
KNOWN = {*MUSDB, *MIXTURES, *BACKINGS, *VOICES, "guitar", "piano"}
# Further names of a song's files. As the name of a column, one of these promises no audio.
PARTS = {
    "drum",
    "kick",
    "snare",
    "percussion",
    "guitars",
    "keys",
    "synth",
    "strings",
    "brass",
    "violin",
    "viola",
    "cello",
}
PARTS |= {"soprano", "alto", "tenor", "lead_vocals", "backing_vocals", "speech", "dialog", "music", "sfx", "effects"}


def of_file(path: str) -> str:
    """A file's name without its extensions."""
    return os.path.splitext(os.path.basename(path))[0].removesuffix(".stem")


def order(name: str) -> int:
    """A sort key: the mixture, then MUSDB's order, then the rest as they were."""
    name = name.lower()
    if name in MIXTURES:
        return 0
    return MUSDB.index(name) if name in MUSDB else len(MUSDB)


def are_one_song(names: Iterable[str]) -> bool:
    """Whether files with these names are the stems of one song, and not clips that share a folder."""
    own = {name.lower() for name in names}
    return len(own & (KNOWN | PARTS)) >= 2 or (len(own) > 2 and not own.isdisjoint(MIXTURES))


def absent(names: Sequence[str]) -> list[str]:
    """The stems that are missing from what is clearly a MUSDB song."""
    present = {name.lower() for name in names}
    is_musdb = present <= set(MUSDB) and len(present) >= 3
    return [name for name in MUSDB if is_musdb and name not in present and name != "mixture"]


def mixture(names: Sequence[str]) -> int | None:
    """The place of the mixture, if it has parts beside it."""
    return next((at for at, name in enumerate(names) if name.lower() in MIXTURES and len(names) > 1), None)


def parts(names: Sequence[str]) -> list[int]:
    """The places of the stems that sum to the whole: no mixture, and no backing track beside its own instruments."""
    rest = [at for at, name in enumerate(names) if name.lower() not in MIXTURES] or [0]
    has_instruments = any(names[at].lower() not in BACKINGS | VOICES for at in rest)
    return [at for at in rest if not (has_instruments and names[at].lower() in BACKINGS)]


def in_mp4(stream: BinaryIO) -> list[str]:
    """The names in a Native Instruments `stem` atom, which FFmpeg skips. They omit the mixture."""
    start = 0
    end = stream.seek(0, os.SEEK_END)
    for wanted in (b"moov", b"udta", b"stem"):
        while True:
            stream.seek(start)
            header = stream.read(16)
            size = int.from_bytes(header[:4], "big")
            skip = 8
            if size == 1:
                size = int.from_bytes(header[8:], "big")
                skip = 16
            if size < skip or start + size > end:
                return []
            if header[4:8] == wanted:
                end = start + size
                start += skip
                break
            start += size
    stream.seek(start)
    with suppress(ValueError, KeyError, TypeError):
        return [str(stem["name"]) for stem in json.loads(stream.read(min(end - start, MIB)).rstrip(b"\0"))["stems"]]
    return []
