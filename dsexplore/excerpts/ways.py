"""The ways to read an excerpt, and the code of each."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from dsexplore.excerpts.finding import Songs
from dsexplore.media import stem_names
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.pruning import prune, prune_switches
from dsexplore.report.exports.rendering import render


class Way(NamedTuple):
    """One that makes a copy has the `bits` of its samples, and the extension and subtype of its files."""

    label: str
    bits: int = 0
    form: tuple[str, str] | None = None


STEMPEG = "stempeg"
SEEK = "seek"
# In the order in which they are tried.
WAYS = {
    STEMPEG: Way("stempeg"),
    SEEK: Way("a seek in the files"),
    "wav-float32": Way("a copy as float32 WAV", 32, ("wav", "FLOAT")),
    "wav-16": Way("a copy as 16-bit WAV", 16, ("wav", "PCM_16")),
    "flac-16": Way("a copy as 16-bit FLAC", 16, ("flac", "PCM_16")),
    "flac-24": Way("a copy as 24-bit FLAC", 24, ("flac", "PCM_24")),
}


def stream_names(names: Sequence[str]) -> list[str]:
    """What training code expects the files of a copy to be called: MUSDB18's files say "Vox", and that "vocals"."""
    plain = [re.sub(r"\W+", "_", name.lower()).strip("_") for name in names]
    plain = ["vocals" if name in stem_names.VOICES else name for name in plain]
    return plain if all(plain) and len(set(plain)) == len(plain) else [f"stream_{at}" for at in range(len(names))]


def code_of(name: str, songs: Songs, streams: list[str], suffixes: Set[str]) -> str:
    """The module of a way. `streams` is empty where the songs are folders, and `suffixes` are those of all files."""
    if name == STEMPEG:
        return render("stems_stempeg", {})
    order = streams or [*sorted(stem_names.MIXTURES), *stem_names.MUSDB[1:]]
    reader = render("stems_reader", {"stem_order": order})
    recipes = {"stems_reader": prune_switches(reader, {"decodes": not suffixes <= {".wav", ".flac"}})}
    if form := WAYS[name].form:
        settings = {"source": str(songs.root), "picked": songs.picked, "endings": songs.endings}
        settings |= {"streams": streams, "format": form}
        recipes["stems_convert"] = render("stems_convert", {f"stem_{key}": value for key, value in settings.items()})
    return prune(assemble(recipes), {})
