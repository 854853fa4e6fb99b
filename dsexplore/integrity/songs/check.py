"""Adds the findings on songs to a deep check, and names the songs that its export leaves out."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.units import counted
from dsexplore.data.formats.song_folder import SongReader
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.pieces import Piece
from dsexplore.integrity.songs.faults import Entry, Fault, faults, overlaps, usual_stems
from dsexplore.integrity.songs.measuring import Job, Measured, measure
from dsexplore.report.findings import Finding
from dsexplore.songs.folders import STEM_FILES, is_stem_file
from dsexplore.songs.gathering import Gathering
from dsexplore.songs.song import Song
from dsexplore.storage.files import File

FOLD = 10  # more songs with one fault share a finding
SHOWN = 3
LEAVE_OUT = "or skip the song with the exported without_bad_rows()."
FIXES = {
    codes.MISSING_STEM: f"Copy the stem, write a silent one if the song has none, {LEAVE_OUT}",
    codes.UNEQUAL_STEMS: f"An excerpt near the end will not stack. Bring the stems to one length, {LEAVE_OUT}",
    codes.UNEQUAL_RATES: f"An offset in samples is another time there. Resample it, {LEAVE_OUT}",
    codes.UNEQUAL_CHANNELS: f"Its excerpts will not stack. Convert it, {LEAVE_OUT}",
    codes.STEMS_DO_NOT_SUM: f"The targets do not match the input. Write the stems again, {LEAVE_OUT}",
    codes.SPLIT_OVERLAP: f"Scores on it flatter the model. Remove it from one split, {LEAVE_OUT}",
    codes.UNDECODABLE: f"Mend it, {LEAVE_OUT}",
    codes.NOT_CHECKED: "Run it again, once any cause is mended.",
}
MEANT = "So many songs are like this that it may be meant, and the export leaves them in."
COVERAGE = " Each song was held against the others, in its stems, lengths, rates and channels, and against its mixture."
SAID_BETTER = (codes.ODD_SAMPLE, codes.SPLIT_OVERLAP)  # of a row, where a finding on its song says the same


class _Row(NamedTuple):
    split: str | None
    row: int
    path: str
    files: Mapping[str, File]  # by the name of their stem
    is_stem_file: bool

    @property
    def stems(self) -> frozenset[str]:
        return frozenset(() if self.is_stem_file else map(str.lower, self.files))


def check_songs(scanned: Scanned, findings: list[Finding], executor: Executor | None) -> str:
    """Where the rows are songs, this changes `findings` and `scanned`, and gives a sentence for the coverage."""
    rows = list(filter(None, map(_row_of, scanned.pieces)))
    if 2 * len(rows) <= len(scanned.pieces) or scanned.failure:
        return ""
    usual = usual_stems([row.stems for row in rows])
    rows = [row for row in rows if len(row.files) > 1 or not usual or row.stems & usual]  # not a stray clip
    songs = _measured(scanned, rows, usual, executor)
    found = [*_unmeasured(songs), *faults(songs), *overlaps(songs)]
    told = {(fault.code == codes.SPLIT_OVERLAP, fault.song.split, fault.song.row) for fault in found}
    findings[:] = [each for each in findings if not _is_said_better(each, told)]
    findings += _findings(found, len(songs))
    for fault in found:
        if not fault.may_be_meant and fault.code not in (codes.SPLIT_OVERLAP, codes.NOT_CHECKED):
            scanned.errors[fault.song.split].setdefault(fault.song.row, "")
    scanned.songs = _which_are_bad(scanned, songs, findings)
    return COVERAGE


def song_at(scanned: Scanned, split: str | None, row: int) -> Song | None:
    """For the player, with the stems that do decode. None where the row is no song, or nothing of it plays."""
    found = _row_of(scanned.locate(split, row)[0]) if scanned.songs else None
    if found is None or row in scanned.split_counts[split].crashed:
        return None
    gathering = Gathering(exact=False)
    for name, file in found.files.items():
        gathering.add_file(file, name)
    notes = [str(problem) for problem in gathering.problems]
    return Song(_name(scanned, found.path), gathering.sources, None, notes) if gathering.sources else None


def _row_of(piece: Piece) -> _Row | None:
    shard = piece.shard
    if shard._file is not None and is_stem_file(shard._file):
        return _Row(piece.split, piece.offset, shard.path, {"audio": shard._file}, is_stem_file=True)
    if shard._file is None and isinstance(shard.reader, SongReader):
        return _Row(piece.split, piece.offset, shard.path, shard.reader.stems, is_stem_file=False)
    return None


def _name(scanned: Scanned, path: str) -> str:
    root = scanned.layout.root
    name = os.path.relpath(path, root or ".").replace(os.sep, "/")
    return os.path.basename(os.path.abspath(path)) if name == "." else name


def _measured(scanned: Scanned, rows: list[_Row], usual: frozenset[str], executor: Executor | None) -> list[Entry]:
    """A song that is known not to decode is held against the others by the names of its stems alone."""
    jobs = {}
    for row in rows:
        if row.row not in scanned.errors[row.split]:
            files = {name: file.absolute() for name, file in row.files.items()}
            extra = frozenset(name for name in files if name.lower() not in usual)
            jobs[row.split, row.row] = Job(files, extra if len(files) - len(extra) > 1 else frozenset())
    results = dict(zip(jobs, measure(list(jobs.values()), executor), strict=True))
    songs = []
    for row in rows:
        measured = results.get((row.split, row.row), Measured())
        stems = row.stems or frozenset(f"{at} {track.name}" for at, track in enumerate(measured.tracks))
        songs.append(Entry(row.split, row.row, _name(scanned, row.path), row.path, stems, measured, row.is_stem_file))
    return songs


def _unmeasured(songs: Sequence[Entry]) -> Iterator[Fault]:
    for song in songs:
        if damage := song.measured.damage:
            yield Fault(codes.UNDECODABLE, song, f"does not decode: {damage.rstrip('.')}")
        if failure := song.measured.failure:
            yield Fault(codes.NOT_CHECKED, song, f"was not held against the others: {failure.rstrip('.')}")


def _is_said_better(finding: Finding, told: set[tuple[bool, str | None, int]]) -> bool:
    is_overlap = finding.code == codes.SPLIT_OVERLAP
    is_told = all((is_overlap, finding.split, row) in told for row in finding.rows)
    return finding.code in SAID_BETTER and bool(finding.rows) and is_told


def _findings(found: Sequence[Fault], total: int) -> Iterator[Finding]:
    groups = defaultdict(list)
    for fault in found:
        groups[fault.code, fault.song.split, fault.may_be_meant].append(fault)
    for (code, _, may_be_meant), group in groups.items():
        if len(group) <= FOLD and not may_be_meant and code != codes.NOT_CHECKED:
            yield from (_finding(_told(fault), [fault]) for fault in group)
            continue
        message = " ".join(map(_told, group[:SHOWN]))
        if len(group) > SHOWN:
            message += f" So it is with {len(group):,} of {counted(total, 'song')}."
        yield _finding(message, group)


def _told(fault: Fault) -> str:
    return f"{fault.song.name} {fault.cause}."


def _finding(message: str, group: Sequence[Fault]) -> Finding:
    code, song, _, may_be_meant = group[0]
    if code == codes.NOT_CHECKED:
        return Finding.of(code, message, FIXES[code], split=song.split)
    rows = tuple(dict.fromkeys(fault.song.row for fault in group))
    place = {"path": song.path, "row": song.row, "key": song.name, "split": song.split, "rows": rows}
    if may_be_meant:
        return Finding.of(code, message, MEANT, severity="warning", **place)
    return Finding.of(code, message, FIXES[code], severity=None, **place)


def _which_are_bad(scanned: Scanned, songs: Sequence[Entry], findings: Sequence[Finding]) -> dict[str, bool]:
    """Also the stem files that are too damaged to be rows."""
    repeated = {(each.split, row) for each in findings if each.code == codes.SPLIT_OVERLAP for row in each.rows}
    names = {song.name: song.row in scanned.errors[song.split] or (song.split, song.row) in repeated for song in songs}
    for finding in findings:
        if finding.severity == "error" and finding.path and finding.path.lower().endswith(STEM_FILES):
            names.setdefault(_name(scanned, finding.path), True)
    return names
