"""What a check of the rows exports: `BAD_ROWS` for one order that it names, and `without_bad_rows` for any."""

import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.units import listed
from dsexplore.data.formats.csv import CsvReader
from dsexplore.integrity.intact import Intact
from dsexplore.integrity.recipes.bad_songs import _bad_song_steps
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.identifying import Unidentified, identify
from dsexplore.report.exports.rendering import comment, literal
from dsexplore.report.findings import Finding

KEEP = "keep = sorted(set(range(len(dataset))) - set(BAD_ROWS))"
BY_IDENTITY = ("dataset = without_bad_rows(dataset)",)
BY_NUMBER = {
    "hf": (KEEP, "dataset = dataset.select(keep)"),
    "json": (
        "bad = set(BAD_ROWS)",
        "rows = (json.loads(line) for at, line in enumerate(filter(str.strip, file)) if at not in bad)",
    ),
    "csv": ("bad = set(BAD_ROWS)", "rows = (row for at, row in enumerate(records) if at not in bad)"),
    "stream": ("bad = set(BAD_ROWS)", "rows = (row for at, row in enumerate(dataset) if at not in bad)"),
    "frame": (KEEP, "dataset = dataset.iloc[keep]"),
    "indexed": (KEEP, "dataset = torch.utils.data.Subset(dataset, keep)"),
}


class Export(NamedTuple):
    """The constants as text, and the recipe of `without_bad_rows` with its settings."""

    constants: str
    recipe: str
    settings: dict[str, object]
    advice: str = ""  # what the report calls it, where it is of use


def export(scanned: Scanned, findings: Sequence[Finding], intact: Intact | None) -> Export:
    """With `intact`, the numbers are those of the rows that it gives."""
    if any(each.code == codes.NOT_CHECKED and each.severity == "error" for each in findings):
        constants = comment("There is no BAD_ROWS, as some rows were not checked. The findings name those so far.")
        return Export(constants, "bad_unknown", {"bad_cause": "some rows were not checked. The report says why."})
    rows = {split: _numbers(scanned, split, intact) for split in scanned.errors}
    if any(scanned.songs.values()):
        return _of_songs(scanned.songs, _constant("BAD_ROWS", rows))
    if not any(scanned.errors.values()):
        return Export(_constant("BAD_ROWS", rows), "bad_none", {})
    constants = comment(f"BAD_ROWS counts from 0, in {_order(scanned, intact)}. It holds in no other order.")
    constants += _constant("BAD_ROWS", rows)
    repeating = {each.path or "" for each in findings if each.code == codes.REPEATED_KEYS}
    try:
        found = identify(scanned, repeating)
    except Unidentified as error:
        constants += _usage(scanned, intact, can_skip=False)
        return Export(constants, "bad_unknown", {"bad_cause": str(error)}, "BAD_ROWS, and how to skip them")
    if found.keys:
        constants += _constant("BAD_KEYS", found.keys)
    constants += _usage(scanned, intact, can_skip=True)
    advice = "without_bad_rows(dataset), which skips the bad rows"
    return Export(constants, f"bad_{found.identity}", {"bad_marks": found.settings}, advice)


def _of_songs(songs: Mapping[str, bool], numbers: str) -> Export:
    bad = [name for name, is_bad in songs.items() if is_bad]
    sound = {_bad_song_steps(name)[-1] for name, is_bad in songs.items() if not is_bad}
    shared = sorted(sound.intersection(_bad_song_steps(name)[-1] for name in bad))
    usage = _example("To leave the songs out by name:", ["songs = without_bad_rows(songs)  # paths, or a musdb.DB"])
    constants = comment("BAD_ROWS counts the songs with an error from 0, in the order of dx.open.") + numbers + usage
    advice = "BAD_SONGS, and without_bad_rows(songs), which leaves them out"
    return Export(constants, "bad_songs", {"bad_songs": bad, "bad_shared_names": shared}, advice)


def _numbers(scanned: Scanned, split: str | None, intact: Intact | None) -> list[int]:
    """`load_intact()` leaves out the damaged shards, and the lines that do not parse."""
    rows = sorted(scanned.errors[split])
    if intact is None:
        return rows
    unparsed = [row for row in scanned.unparsed(split) if scanned.locate(split, row)[0].shard.path in intact.paths]
    starts = {}
    start = 0
    for piece in scanned.wholes[split]:
        if piece.shard.path in intact.paths:
            starts[piece.offset] = start
            start += piece.stop
    numbers = []
    for row in sorted(set(rows) - set(unparsed)):
        piece, at = scanned.locate(split, row)
        if piece.offset in starts:
            numbers.append(starts[piece.offset] + at - bisect_left(unparsed, row))
    return numbers


def _order(scanned: Scanned, intact: Intact | None) -> str:
    if intact is not None:
        return "the rows of load_intact()"
    if scanned.is_live:
        return "the dataset that was checked, in the order that it had then"
    paths = [piece.shard.path for piece in scanned.wholes[_main(scanned.wholes)]]
    if paths == [scanned.layout.root] and scanned.layout.kind == "folder":
        return "the folder's files by their paths as text, which is the order of `datasets` but not of torchvision"
    order = f"the rows of {listed(map(os.path.basename, paths), 3)}"
    if len(paths) > 1:
        order += ", one file after another"
    if scanned.has_damaged:
        order += ", with the damaged files in their places if their rows can be counted"
    if _kind(scanned) == "csv":
        order += ". Blank lines are no rows, nor are those of nothing but delimiters"
    return order


def _main(by_split: Mapping[str | None, object]) -> str | None:
    """The split that `dx.open` would pick."""
    return "train" if "train" in by_split else next(iter(by_split))


def _kind(scanned: Scanned) -> str:
    """What the user holds the rows in: a format, "stream" or "frame"."""
    pieces = scanned.wholes[_main(scanned.wholes)]
    if pieces:
        with suppress(DamagedFileError):
            reader = pieces[0].shard.reader
            return (reader.skipped_as or reader.kind) if reader.can_count else "stream"
    return "indexed"


def _usage(scanned: Scanned, intact: Intact | None, can_skip: bool) -> str:
    """A comment that shows how to skip the rows."""
    kind = _kind(scanned)
    if kind in ("arrow", "parquet"):
        kind = "hf"
    pieces = scanned.wholes[_main(scanned.wholes)]
    is_one_plain_file = len(pieces) == 1 and scanned.options.bad_lines != "skip"
    is_stream = kind == "tar" or (kind in ("csv", "json") and not is_one_plain_file)
    if intact is not None and intact.is_stream:
        is_stream = True
    if is_stream and can_skip:
        return _example("To skip them, in any order:", BY_IDENTITY)
    lines: Sequence[str] = BY_NUMBER["stream"] if is_stream else BY_NUMBER.get(kind, BY_NUMBER["indexed"])
    if kind == "csv" and not is_stream and isinstance(reader := pieces[0].shard.reader, CsvReader):
        lines = [*reader.plain_reading, *lines]
    if can_skip:
        return _example("without_bad_rows(dataset) skips them in any order. By number, in that order alone:", lines)
    return _example("To skip them:", lines)


def _example(words: str, lines: Sequence[str]) -> str:
    return comment(words) + "".join(f"#     {line}\n" for line in lines)


def _constant(name: str, values: Mapping[str | None, Sequence[object]]) -> str:
    main = _main(values)
    if len(values) == 1:
        return f"{name} = {literal(values[main])}\n"
    return f"{name}_BY_SPLIT = {literal(dict(values))}\n{name} = {name}_BY_SPLIT[{main!r}]\n"
