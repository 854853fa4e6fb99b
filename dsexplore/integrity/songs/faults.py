"""Judges measured songs. What most songs of a folder have in common is taken to be meant."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.units import counted, listed
from dsexplore.integrity.songs.measuring import Measured
from dsexplore.media import stem_names
from dsexplore.songs import sketches
from dsexplore.songs.song import UNEQUAL_SECONDS
from dsexplore.songs.summing import LOSSY_SUM_DB, Sum
from dsexplore.songs.tracks import Track

LEAST_SONGS = 3  # fewer show no custom
NEARLY_ALL = 0.9  # where the stems vary from song to song, those that so many have are expected
RARE_SHARE = 1 / 3  # a rate or a layout that more songs have is no slip
WORSE_DB = 6  # than the usual song's sum, which lossy songs differ by in any case


@dataclass(frozen=True)
class Entry:
    """A song. `name` is its path below the folder. A stem file's `stems` are known only once it is measured."""

    split: str | None
    row: int
    name: str
    path: str
    stems: frozenset[str]  # in lower case
    measured: Measured
    is_stem_file: bool = False


class Fault(NamedTuple):
    """`cause` follows the song's name. One that `may_be_meant` is a warning, and leaves the song in."""

    code: Code
    song: Entry
    cause: str
    may_be_meant: bool = False


def usual_stems(songs: Sequence[frozenset[str]]) -> frozenset[str]:
    """Those that a song of this folder is expected to have."""
    counts = Counter(name for stems in songs for name in stems)
    most = frozenset(name for name, count in counts.items() if 2 * count > len(songs))
    if 2 * max(Counter(songs).values(), default=0) <= len(songs):  # a number, as in Slakh's S03, names no instrument
        most = frozenset(name for name in most if not name[-1].isdigit())
    is_uniform = 2 * sum(most <= stems for stems in songs) > len(songs)
    if not is_uniform or len(set(songs)) > max(LEAST_SONGS + 1, len(songs) / 2):
        common = frozenset(name for name in most if counts[name] >= NEARLY_ALL * len(songs))
        return common | (most & stem_names.MIXTURES)
    return most


def faults(songs: Sequence[Entry]) -> list[Fault]:
    """All but overlaps. A song that lacks a stem, or has one at another rate, is not also said not to sum."""
    usual = usual_stems([song.stems for song in songs if song.stems])
    found = [*_missing(songs, usual)]
    unequal = [fault for song in songs for fault in _unequal(song, usual)]
    counts = Counter(fault.code for fault in unequal)
    found += [fault._replace(may_be_meant=_is_custom(counts[fault.code], len(songs))) for fault in unequal]
    found += _unlike_the_others(songs, usual)
    explained = {id(fault.song) for fault in found if fault.code in (codes.MISSING_STEM, codes.UNEQUAL_RATES)}
    return [*found, *_sums([song for song in songs if id(song) not in explained])]


def _is_custom(count: int, total: int) -> bool:
    return count >= LEAST_SONGS and 2 * count > total


def _missing(songs: Sequence[Entry], usual: frozenset[str]) -> Iterator[Fault]:
    """The streams of stem files are read by their place, so only their number counts."""
    streams = Counter(len(song.stems) for song in songs if song.is_stem_file and song.stems)
    usual_streams = max(streams, key=lambda count: (streams[count], count), default=0)
    for song in songs:
        absent = usual - song.stems
        if len(songs) < LEAST_SONGS:
            absent |= set(stem_names.absent(list(song.stems)))
        if not song.stems or (song.is_stem_file and len(song.stems) >= usual_streams):
            continue
        if song.is_stem_file:
            cause = f"has {counted(len(song.stems), 'stream')}, where most have {usual_streams}"
            yield Fault(codes.MISSING_STEM, song, cause)
        elif absent:
            names = listed(sorted(absent, key=lambda name: (stem_names.order(name), name)))
            yield Fault(codes.MISSING_STEM, song, f"has no {names}, only {listed(sorted(song.stems))}")


def _used(song: Entry, usual: frozenset[str]) -> list[tuple[Track, int]]:
    """Its tracks with their lengths, without stray files where the other songs show which those are."""
    tracks = list(zip(song.measured.tracks, song.measured.lengths, strict=True))
    expected = [(track, length) for track, length in tracks if track.name.lower() in usual]
    return expected if len(expected) > 1 and not song.is_stem_file else tracks


def _commonest(values: Sequence[int]) -> int:
    """Of equally common ones, the first."""
    return Counter(values).most_common(1)[0][0]


def _unequal(song: Entry, usual: frozenset[str]) -> Iterator[Fault]:
    tracks = _used(song, usual)
    if not tracks:
        return
    rate = _commonest([track.rate for track, _ in tracks])
    if odd := [f"{track.name} at {track.rate:,} Hz" for track, _ in tracks if track.rate != rate]:
        yield Fault(codes.UNEQUAL_RATES, song, f"has {listed(odd)}, and its other stems at {rate:,} Hz")
    channels = _commonest([track.channels for track, _ in tracks])
    if odd := [
        f"{each.name} in {counted(each.channels, 'channel')}" for each, _ in tracks if each.channels != channels
    ]:
        yield Fault(codes.UNEQUAL_CHANNELS, song, f"has {listed(odd)}, and its other stems in {channels}")
    length = _commonest([own for track, own in tracks if track.rate == rate])
    odd = []
    for track, own in tracks:
        gap = round(own * rate / track.rate) - length
        if gap and (track.rate == rate or abs(gap) > UNEQUAL_SECONDS * rate):
            odd.append(f"{track.name} {counted(abs(gap), 'sample')} {'long' if gap > 0 else 'short'}")
    if odd:
        yield Fault(codes.UNEQUAL_STEMS, song, f"has {listed(odd)}, against {counted(length, 'sample')}")


def _unlike_the_others(songs: Sequence[Entry], usual: frozenset[str]) -> Iterator[Fault]:
    """Whole songs at another rate, or with other channels."""
    traits = (
        ("rate", codes.UNEQUAL_RATES, "is at {:,} Hz"),
        ("channels", codes.UNEQUAL_CHANNELS, "has {}-channel stems"),
    )
    for trait, code, words in traits:
        by_value = defaultdict(list)
        for song in songs:
            if len(values := {getattr(track, trait) for track, _ in _used(song, usual)}) == 1:
                by_value[values.pop()].append(song)
        total = sum(map(len, by_value.values()))
        common = max(by_value, key=lambda value: len(by_value[value]), default=0)
        for value in sorted(by_value.keys() - {common}):
            count = len(by_value[common])
            cause = f"{words.format(value)}, against {common:,} in {count:,} of {counted(total, 'song')}"
            yield from (Fault(code, song, cause, total - count > RARE_SHARE * total) for song in by_value[value])


def _sums(songs: Sequence[Entry]) -> Iterator[Fault]:
    """Lossless stems that were decoded from lossy ones are known by the rest of their folder."""
    sums = [(song, total) for song in songs if (total := song.measured.sum)]
    lossless = [total for _, total in sums if total.is_lossless]
    expects_exact = 2 * sum(total.is_exact for total in lossless) >= len(lossless)
    inexact = [(song, total) for song, total in sums if not total.is_exact]
    is_custom = _is_custom(len(inexact), len(sums))
    usual_db = median(total.ratio_db for _, total in inexact) if is_custom else LOSSY_SUM_DB + WORSE_DB
    scaled = sum(total.misfit is not None and not total.misfit.shift for _, total in inexact)
    is_mixed_anew = is_custom and (usual_db < LOSSY_SUM_DB or 2 * scaled > len(sums))  # with gains or effects
    for song, total in inexact:
        is_shifted = total.misfit is not None and total.misfit.shift != 0
        is_far = total.ratio_db < min(LOSSY_SUM_DB, usual_db - WORSE_DB)
        if is_mixed_anew and not is_shifted:
            yield Fault(codes.STEMS_DO_NOT_SUM, song, _no_sum(total), may_be_meant=True)
        elif total.misfit or is_far or (total.is_lossless and expects_exact):
            yield Fault(codes.STEMS_DO_NOT_SUM, song, _no_sum(total))


def _no_sum(total: Sum) -> str:
    reason = f"{total.misfit}, and {total.difference}" if total.misfit else total.difference
    return f"has stems that do not sum to its mixture: {reason}"


def overlaps(songs: Sequence[Entry]) -> Iterator[Fault]:
    """The songs that a split before theirs has too. The training split is the first."""
    by_split = defaultdict(list)
    for song in sorted(songs, key=lambda each: each.split != "train"):
        if song.measured.sketch:
            by_split[song.split].append((song, song.measured.sketch))
    earlier: list[tuple[Entry, sketches.Sketch]] = []
    for own in by_split.values():
        for at, other in sketches.twins([sketch for _, sketch in own], [sketch for _, sketch in earlier]):
            twin, _ = earlier[other]
            yield Fault(codes.SPLIT_OVERLAP, own[at][0], f"sounds the same as {twin.name}, of the split {twin.split}")
        earlier += own
