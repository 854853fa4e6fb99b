"""Reads the bad rows again, without decoding them, and gathers what `without_bad_rows` knows them by."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from dsexplore.base import codes
from dsexplore.base.errors import DsexploreError, NotCheckedError
from dsexplore.base.interrupts import stop_after_cell
from dsexplore.data.formats.audio import AudioReader
from dsexplore.data.formats.base import BadRow, Row
from dsexplore.data.formats.csv import CsvReader
from dsexplore.data.formats.live import StreamReader
from dsexplore.data.formats.objects import ObjectReader
from dsexplore.integrity.recipes.bad_digest import _bad_digest, _bad_hash
from dsexplore.integrity.recipes.bad_files import _bad_file_digest, _bad_file_name
from dsexplore.integrity.recipes.bad_samples import _bad_shard
from dsexplore.integrity.rows import _internals
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.identities import Fingerprint, Identity, fingerprint_of, identity_of, listed_file
from dsexplore.integrity.rows.pieces import Piece, key_hash
from dsexplore.media.audio import Link
from dsexplore.media.values import Unread

# More rows than both are quicker read in one go than sought one by one.
SOUGHT_ROWS = 1000
SOUGHT_SHARE = 0.01
# The rows that are read of a stream in search of a known one.
LEAST_PATIENCE = 1000
MOST_PATIENCE = 100_000
DIGESTS_A_LINE = 11
Settings: TypeAlias = dict[str, object]  # of a recipe
BY_NUMBER = "Use BAD_ROWS on the dataset that was checked."


class Unidentified(Exception):
    """Some bad row has nothing but its number. The text says why, and what to do."""


class _Found(NamedTuple):
    """A bad row that was read again, with the column at fault."""

    split: str | None
    piece: Piece
    column: str
    fingerprint: Fingerprint


@dataclass
class Identified:
    """`settings` are those of the recipe for `identity`. `keys` is empty where a key names a sound row too."""

    identity: Identity
    settings: Settings
    keys: dict[str | None, list[str]] = field(default_factory=dict)


def identify(scanned: Scanned, repeating: set[str]) -> Identified:
    """`repeating` has the shards in which a key comes twice. Raises `Unidentified`."""
    try:
        found = [bad for split, rows in scanned.errors.items() for bad in _bad_rows(scanned, split, rows)]
        identity = _identity(scanned, found)
        shared = _shared_keys(scanned, found)
        settings = _in_common(scanned)
        if identity == "files":
            settings |= _of_files(scanned, found, shared)
        elif identity == "samples":
            settings |= _of_samples(scanned, found, repeating)
        else:
            settings |= _of_contents(scanned, found)
    except NotCheckedError as error:
        raise Unidentified(f"the steps of the stream are unknown. {error} {BY_NUMBER}") from None
    except (DsexploreError, OSError) as error:
        raise Unidentified(f"they could not be read again ({error}). Run the check again.") from None
    except KeyboardInterrupt:
        stop_after_cell()
        raise Unidentified("the check was interrupted. Run it again.") from None
    return Identified(identity, settings, {} if shared or scanned.is_live else _keys(scanned, found))


def _keys(scanned: Scanned, found: list[_Found]) -> dict[str | None, list[str]]:
    """By split, and empty where rows have no keys."""
    keys = {
        split: sorted({bad.fingerprint.key for bad in found if bad.split == split and bad.fingerprint.key})
        for split in scanned.errors
    }
    return keys if any(keys.values()) else {}


def _bad_rows(scanned: Scanned, split: str | None, columns: Mapping[int, str]) -> Iterator[_Found]:
    """A line of JSON that does not parse is in no dataset, and so needs no fingerprint."""
    for offset, rows in groupby(sorted(columns), lambda row: scanned.locate(split, row)[0].offset):
        piece = scanned.locate(split, offset)[0]
        wanted = {row - offset: columns[row] for row in rows}
        for column, fingerprint in _fingerprints_in(scanned, piece, wanted):
            yield _Found(split, piece, column, fingerprint)


def _fingerprints_in(scanned: Scanned, piece: Piece, wanted: dict[int, str]) -> Iterator[tuple[str, Fingerprint]]:
    shard = piece.shard
    if shard._file is not None and _is_clip(piece):
        yield "audio", Fingerprint(files=(("audio", Link(shard.path, shard._file.open)),))
        return
    reader = shard.reader
    if reader.runs_user_code:
        for at, column in wanted.items():
            path = listed_file(reader.source, at) if isinstance(reader, ObjectReader) else None
            doubtful = scanned.split_counts[piece.split].doubtful
            fingerprint = Fingerprint(files=((column, path),)) if path else doubtful.get(piece.offset + at)
            if fingerprint is None:
                raise Unidentified(f"row {at:,} of {shard.path} is known only by its number. {BY_NUMBER}")
            yield column, fingerprint
        return
    for at, row in zip(wanted, _read(piece, list(wanted)), strict=False):
        if isinstance(row, BadRow):
            row = _as_pandas_reads(piece, at, row)
        column = _faulty_column(row, wanted[at])
        if row and (fingerprint := fingerprint_of(row, shard, [column])):
            yield column, fingerprint


def _is_clip(piece: Piece) -> bool:
    """A file of audio that is one row. One that is damaged may have no reader."""
    try:
        return isinstance(piece.shard.reader, AudioReader)
    except DsexploreError:
        return piece.stop == 1


def _read(piece: Piece, wanted: list[int]) -> Iterator[Row]:
    shard = piece.shard
    rows = shard.take(wanted)
    if len(wanted) > max(SOUGHT_ROWS, SOUGHT_SHARE * (wanted[-1] - wanted[0])):
        chosen = set(wanted)
        numbered = enumerate(shard.rows(wanted[0], wanted[-1] + 1, preview=True), wanted[0])
        rows = (row for at, row in numbered if at in chosen)
    count = 0
    for count, row in enumerate(rows, 1):
        at = wanted[count - 1]
        is_partial = any(isinstance(value, Unread) and not value.failed for value in row.values())
        yield next(shard.rows(at, at + 1)) if is_partial else row
    if count < len(wanted):
        raise Unidentified(f"{shard.path} has changed during the check. Run the check again.")


def _as_pandas_reads(piece: Piece, at: int, row: BadRow) -> Row:
    """pandas fills a short line with nulls, and takes a repeated header for a row. Nothing loads bad JSON."""
    reader = piece.shard.reader
    if isinstance(reader, CsvReader):
        cells = next(record for number, _, record in reader.records(at) if number == at)
        if isinstance(cells, list):
            keys = [column.key for column in reader.columns()]
            return {key: cell or None for key, cell in zip(keys, [*cells, *[""] * len(keys)], strict=False)}
    is_json = reader.kind == "json" or row.error.path.endswith(".jsonl")
    if row.error.code == codes.WRONG_ENCODING or (is_json and row.error.code == codes.BAD_LINE):
        return {}
    problem = f"{row.error.path} {row.error.problem}, which libraries read in different ways"
    raise Unidentified(f"{problem}. Mend that, and check again.")


def _faulty_column(row: Row, path: str) -> str:
    """The column of a path such as `meta.tags[]`. Where the whole row is at fault, its media, or else its last."""
    if path in row:
        return path
    if outer := [name for name in row if path.startswith((f"{name}.", f"{name}["))]:
        return max(outer, key=len)
    media = (name for name, value in row.items() if isinstance(value, bytes | dict))
    return next(media, next(reversed(row), ""))


def _identity(scanned: Scanned, found: list[_Found]) -> Identity:
    # The files of a loaded image folder are known to torchvision and to a stream too.
    if found and all(bad.column in dict(bad.fingerprint.files) for bad in found) and scanned.is_live:
        return "files"
    places = (scanned.locate(split, row) for split, rows in scanned.errors.items() for row in rows)
    pieces = {id(piece): piece for piece, _ in places}
    identities: set[Identity | None] = {
        "files" if _is_clip(piece) else identity_of(piece.shard.reader) for piece in pieces.values()
    }
    if len(identities) > 1:
        raise Unidentified("they are in files of several formats. Check each format by itself.")
    return identities.pop() or "contents"


def _shared_keys(scanned: Scanned, found: list[_Found]) -> set[tuple[str | None, str]]:
    """The keys that a sound row has too, each with its split."""
    shared = set()
    for split, row_counts in scanned.split_counts.items():
        own = Counter(bad.fingerprint.key for bad in found if bad.split == split and bad.fingerprint.key)
        hashes = {key_hash(key): key for key in own}
        every = np.frombuffer(row_counts.key_hashes, np.int64)
        for digest, count in Counter(every[np.isin(every, list(hashes))].tolist()).items():
            if count > own[hashes[digest]]:
                shared.add((split, hashes[digest]))
    return shared


def _sound(scanned: Scanned, split: str | None) -> list[Fingerprint]:
    errors = scanned.errors[split]
    return [fingerprint for row, fingerprint in sorted(scanned.split_counts[split].sound.items()) if row not in errors]


def _name(split: str | None) -> str:
    return split or "train"


def _lines(digests: Iterable[str]) -> list[str]:
    digests = sorted(set(digests))
    return [" ".join(digests[start : start + DIGESTS_A_LINE]) for start in range(0, len(digests), DIGESTS_A_LINE)]


def _in_common(scanned: Scanned) -> Settings:
    known = sum(len(row_counts.sound) for row_counts in scanned.split_counts.values())
    readers = [piece.shard.reader for piece in scanned.pieces] if scanned.is_live else []
    streams = [reader.dataset for reader in readers if isinstance(reader, StreamReader)]
    return {
        "splits": [_name(split) for split, own in scanned.errors.items() if own],
        "mapped": any(map(_internals.changes_its_rows, streams)),
        # Among twenty times the usual distance between known rows, a stream in any order has one.
        "patience": min(MOST_PATIENCE, LEAST_PATIENCE + 20 * scanned.rows // max(1, known)),
    }


def _absolute(path: str) -> str:
    path = str(path).removeprefix("file://")
    return path if "://" in path else os.path.abspath(path)


def _of_files(scanned: Scanned, found: list[_Found], shared: set[tuple[str | None, str]]) -> Settings:
    """A row with no file is in no dataset."""
    files = []
    for bad in found:
        paths = dict(bad.fingerprint.files)
        path = paths.get(bad.column) or next(iter(paths.values()), None)
        if path is None:
            continue
        values = {}
        if bad.column not in paths and (bad.split, bad.fingerprint.key) in shared:
            values = {name: sorted(digests) for name, digests in bad.fingerprint.values}
        digest = _bad_file_digest(path.opener if isinstance(path, Link) else partial(open, path, "rb"))
        files.append((_absolute(path), digest, values))
    sound = (
        path
        for split in scanned.split_counts
        for fingerprint in _sound(scanned, split)
        for _, path in fingerprint.files
    )
    return {
        "files": files,
        "folder": () if scanned.is_live else (os.path.join(_absolute(scanned.layout.root), ""),),
        "sound": _lines(_bad_hash(_bad_file_name(path)) for path in sound),
    }


def _of_samples(scanned: Scanned, found: list[_Found], repeating: set[str]) -> Settings:
    samples = []
    for bad in found:
        place, _, name = bad.fingerprint.shard
        samples.append(
            (bad.fingerprint.key, place, name, bad.piece.shard.path in repeating, dict(bad.fingerprint.members))
        )
    folders = {_bad_shard(piece.shard.path)[1] for piece in scanned.pieces}
    return {"samples": samples, "folders": sorted(folders | {bad.fingerprint.shard[1] for bad in found})}


def _of_contents(scanned: Scanned, found: list[_Found]) -> Settings:
    sound = {split: _sound(scanned, split) for split in scanned.split_counts}
    columns = _columns(chain((bad.fingerprint for bad in found), *sound.values()))
    rows = _row_digests(bad.fingerprint for bad in found)
    values = _faulty_values(found)
    from_csv = any(piece.shard.reader.kind == "csv" for pieces in scanned.wholes.values() for piece in pieces[:1])
    if from_csv and values and len(columns) > 1:  # pandas makes a row of nulls of a line like ",,", which is no row
        next(iter(values.values())).add(_bad_digest(None))
        rows.add(_bad_digest({}))
    return {
        "from_csv": from_csv,
        "columns": columns,
        "sizes": _sizes(scanned, found),
        "values": {name: _lines(digests) for name, digests in values.items()},
        "rows": _lines(rows),
        "sound": {_name(split): _lines(_row_digests(own)) for split, own in sound.items()},
    }


def _columns(fingerprints: Iterable[Fingerprint]) -> list[str]:
    """Those of all these rows, in the order in which they come."""
    schemas = dict.fromkeys(each.columns for each in fingerprints)
    return list(dict.fromkeys(name for names in schemas for name in names))


def _row_digests(fingerprints: Iterable[Fingerprint]) -> set[str]:
    return {digest for each in fingerprints for digest in each.rows}


def _faulty_values(found: list[_Found]) -> dict[str, set[str]]:
    """Their digests, by column."""
    values: dict[str, set[str]] = defaultdict(set)
    for bad in found:
        for name, digests in bad.fingerprint.values:
            values[name] |= digests
    return values


def _sizes(scanned: Scanned, found: list[_Found]) -> dict[str, tuple[int, int]]:
    """For each split, the rows that a library loads of it, and how many of those are bad."""
    counts = Counter(bad.split for bad in found)
    return {
        _name(split): (row_counts.rows - len(scanned.errors[split]) + counts[split], counts[split])
        for split, row_counts in scanned.split_counts.items()
    }
