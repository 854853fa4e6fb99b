"""The finding for one damaged shard: where, how many rows, and which file to fetch again."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from dsexplore.base import codes
from dsexplore.base.codes import Severity
from dsexplore.base.errors import USUAL_FIX, DamagedFileError, DsexploreError
from dsexplore.base.units import counted
from dsexplore.data.caches import cache_fix
from dsexplore.data.data import Data
from dsexplore.data.formats.base import FileReader
from dsexplore.data.layout import Layout
from dsexplore.data.shard import naming_failures
from dsexplore.integrity.files import Examined, Task, examine
from dsexplore.integrity.writing import excuse_unfinished
from dsexplore.report.findings import Finding
from dsexplore.storage.files import File

# With these, the rows may all be there.
NOT_DAMAGE = {
    codes.NOT_CHECKED,
    codes.STILL_WRITTEN,
    codes.UNREADABLE,
    codes.MISSING_PLUGIN,
    codes.UNSUPPORTED,
    codes.OVER_LIMIT,
    codes.ACCESS_DENIED,
    codes.MISSING_BUCKET,
    codes.STALLED,
    codes.UNREACHABLE,
    codes.PIPE_FAILED,
    codes.AMBIGUOUS,
    codes.WRONG_ENCODING,
    codes.BAD_LINE,
}


def plain_finding(error: DamagedFileError, severity: Severity | None = None) -> Finding:
    """For a file that has no rows of its own."""
    message = f"{error.path} {error.problem}."
    return Finding.of(error.code, message, error.fix, severity=severity, path=error.path, offset=error.offset)


def against_metadata(examined: Examined, expected: int | None, adds_up: bool = False) -> DamagedFileError | None:
    """A file's damage, once its row count has had its say. A cut between two batches shows in nothing else."""
    file = examined.file
    found = examined.found
    if examined.damage:
        return examined.damage
    if found.unfinished and not adds_up and (expected is None or found.rows < expected):
        problem = f"is cut short between two batches, at byte {file.size_bytes:,}: its end marker is gone"
        return DamagedFileError(file.path, problem, code=codes.TRUNCATED, offset=file.size_bytes)
    if expected is not None and found.rows != expected:
        problem = f"has {counted(found.rows, 'row')}, but the metadata says {expected:,}"
        return DamagedFileError(file.path, problem, code=codes.ROW_COUNT_MISMATCH)
    return None


def damage_finding(
    damage: DamagedFileError, left: int, expected: int | None, layout: Layout, about: bool = False
) -> Finding:
    """`expected` is the file's whole number of rows, by the metadata or, with `about`, by its neighbours."""
    if damage.code in NOT_DAMAGE or damage.code == codes.BROKEN_SOURCE:  # neither tells how many rows are left
        return plain_finding(damage)
    lost = None
    if expected is None or (about and expected < left):
        loss = "; nothing records how many are lost"
    else:
        lost = max(0, expected - left)
        loss = f", and about {lost:,} lost, going by the other shards" if about else f", and {lost:,} lost"
    message = f"{damage.path} {damage.problem}. It has {counted(left, 'row')} left{loss}."
    fix = _fetch(damage.path, layout) if damage.fix == USUAL_FIX or layout.style == "snapshot" else damage.fix
    return Finding.of(damage.code, message, fix, path=damage.path, offset=damage.offset, rows_lost=lost, rows_left=left)


def _fetch(path: str, layout: Layout) -> str:
    name = "it" if path.startswith("pipe:") else Path(os.path.relpath(path, layout.root)).as_posix()
    if fix := cache_fix(path, layout.style):
        return fix
    if layout.style != "snapshot":
        return f"Copy {name} again from where the data came from."
    snapshot = Path(layout.root).absolute()
    repository = snapshot.parents[1].name.removeprefix("datasets--").replace("--", "/")
    words = ["hf", "download", repository, name, "--repo-type", "dataset", "--revision", snapshot.name]
    return f"Fetch {name} again: {shlex.join(words)} --force-download"


def glance(data: Data, index: int) -> Finding | None:
    """For the browser: a shard is examined only if its end looks wrong."""
    split = data._layout.by_split[data.split]
    file = split.parts[index]
    if not isinstance(file, File):
        return None
    with suppress(DsexploreError), naming_failures(file.path):
        reader = data.shards[index].reader
        if not isinstance(reader, FileReader) or reader.ends_well():
            return None
    examined = examine(Task(file))
    excuse_unfinished([examined], [file])
    expected = split.part_rows[index] if split.part_rows else None
    damage = against_metadata(examined, expected, adds_up=examined.found.rows == split.stated_rows)
    if damage is None or damage.code == codes.ROW_COUNT_MISMATCH:
        return None
    return damage_finding(damage, examined.found.rows, expected, data._layout)
