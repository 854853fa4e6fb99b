"""What to read and how the user reads it: from their arguments, or from the rows that a profile saw them read."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dsexplore.base import codes
from dsexplore.base.errors import DsexploreError, OptionError
from dsexplore.base.units import counted, listed
from dsexplore.hdf5.profiling.loaders import Loader
from dsexplore.hdf5.profiling.parts import FINDING, OPENING, READING
from dsexplore.hdf5.profiling.profile import EARLY_ENDS, H5Profile
from dsexplore.hdf5.profiling.selections import KINDS
from dsexplore.hdf5.profiling.views import WHOLE_ROWS, View
from dsexplore.hdf5.recipes.h5_files import _h5_paths
from dsexplore.hdf5.tuning.files import length_of, survey
from dsexplore.hdf5.tuning.habits import Habit, habit_of
from dsexplore.hdf5.tuning.loops import USE_THE_LOADER, Loop, Traced, loop_of, visits
from dsexplore.report.findings import Finding

DEFAULT_BATCH_SIZE = 256
GLANCE_BATCHES = 2  # another loop that reads no more is a look at the data, and no job of its own
FOLDER_DEPTH = 2  # how far above a profile's files the folder may be that has the rest of them

Rows = str | range | np.ndarray | None  # "all", some row numbers, or None where they are not known


class Read(NamedTuple):
    """One array of a batch. `file` is its place among the files that are read in step."""

    key: str
    view: View = WHOLE_ROWS
    file: int = 0

    def spelled(self) -> dict[str, Any]:
        """As the exported code takes it."""
        values = {"key": self.key, "file": self.file, **self.view._asdict()}
        return {name: value for name, value in values.items() if value}


@dataclass(frozen=True)
class Pattern:
    """`run_rows`, `selection`, `cache_bytes` and the `reopen`s are as in the recipes that replay a pattern."""

    paths: tuple[str, ...]  # on which the trials run; those that are read in step stand side by side
    reads: tuple[Read, ...] = ()
    batch_size: int = DEFAULT_BATCH_SIZE
    shuffle: str = "full"
    selection: str = "list"
    run_rows: int | None = 1
    cache_bytes: int | None = None
    reopen: bool = False
    reopen_files: bool = False
    rows: Rows = "all"
    in_turn: tuple[str, ...] = ()  # all the files, where the user reads one after another
    by_file: bool = False  # the files of `path` are read in turn, and not as one
    needs_path: bool = False  # as it is not known which files are the user's
    drop_last: bool = False
    reshuffles: bool = True
    is_measured: bool = False  # the user's own code reads like this
    block_share: float | None = None  # of the profiled block, that the loop's opens, look-ups and reads took
    lengths: tuple[int, ...] = ()  # the rows in each file, or in each group of them that is read in step
    notes: list[Finding] = field(default_factory=list)

    @property
    def together(self) -> int:
        """How many files are read in step."""
        return 1 + max((read.file for read in self.reads), default=0)

    @property
    def file_count(self) -> int:
        """Those that are read in step count as one."""
        return len(self.paths) // self.together

    @property
    def is_by_sample(self) -> bool:
        """Whether the job is likely a map-style dataset."""
        return self.selection == "row" or self.file_count > 1

    @property
    def required(self) -> list[str]:
        """The arguments of `read_batches` that have no default."""
        names = []
        if self.needs_path:
            names.append("path")
        if not isinstance(self.rows, str | range):
            names.append("rows")
        return names

    def in_order(self, shuffle: str) -> "Pattern":
        """The plain way to get another order takes the place of the user's own. Over many files that is row by row."""
        if self.file_count > 1:
            plain = replace(self, selection="row", reopen_files=True, shuffle=shuffle, reshuffles=True)
            return replace(plain, run_rows=None if shuffle == "none" else 1, is_measured=False)
        if shuffle == "none":
            return replace(self, shuffle=shuffle, selection="slice", run_rows=None, is_measured=False)
        return replace(self, shuffle=shuffle, selection="list", run_rows=1, reshuffles=True, is_measured=False)


def pattern_of(
    profile: H5Profile, keys: Sequence[str] = (), batch_size: int | None = None, shuffle: str | None = None
) -> Pattern:
    """The pattern of the loop that took longest. The arguments say what the profile cannot, or overrule it."""
    loop = loop_of(profile._trace, (lambda key: is_under(key, keys)) if keys else None)
    lead = loop.lead
    steps = [each for each in loop.steps if not keys or is_under(each.stream.array.key, keys)]
    sides = list(dict.fromkeys(each.files for each in steps or [lead]))
    paths = tuple(path for group in zip(*sides, strict=False) for path in group)
    _refuse_unreadable(steps, paths)
    habit = habit_of(lead, loop.meetings, batch_size)
    _require(habit, lead, batch_size, shuffle)
    reads = [Read(each.stream.array.key, each.stream.view, sides.index(each.files)) for each in steps]
    pattern = _as_measured(Pattern(paths, tuple(dict.fromkeys(reads))), profile, lead, habit, batch_size)
    pattern = replace(pattern, block_share=_block_share(profile, loop))
    if shuffle and shuffle != habit.shuffle:
        pattern = pattern.in_order(shuffle)
    if loop.siblings:
        was_ended = any(note.code in EARLY_ENDS for note in profile.notes)
        pattern = _with_siblings(pattern, loop, habit, was_ended)
    if len(set(map(len, sides))) > 1:
        raise OptionError(f"The loop that reads {lead} takes other arrays from other files. {USE_THE_LOADER}")
    return _with_notes(_with_all_files(_with_other_loops(pattern, loop), lead), loop, profile)


def _block_share(profile: H5Profile, loop: Loop) -> float | None:
    """Opens and look-ups are not told apart by loop, so this one gets the share of them that it has of the reads."""
    shares = profile.shares
    if not shares:
        return None
    its_seconds = sum(each.seconds for each in (*loop.steps, *loop.siblings))
    its_seconds += sum(each.seconds for each in loop.others if loop.has_in_a_sibling(each))
    of_reads = min(1, its_seconds / (profile.sites["seconds"].sum() or 1))
    return float(of_reads * (shares[OPENING] + shares[FINDING] + shares[READING]))


def _with_all_files(pattern: Pattern, lead: Traced) -> Pattern:
    """Part of an epoch meets only some of the files. The rest are known where their rows add up to the sampler's."""
    loader = lead.stream.loader or Loader()
    has_more = bool(loader.batch_size) and (loader.length or 0) > lead.stream.array.shape[0]
    if has_more and not pattern.in_turn and pattern.together == 1:
        for paths in _neighbours(pattern.paths):
            is_in_order = pattern.shuffle != "none" or paths[: len(pattern.paths)] == pattern.paths
            if is_in_order and _rows_in(paths, lead.stream.array.key) == loader.length:
                return replace(pattern, paths=paths, rows="all")
    if (has_more and not pattern.in_turn) or (lead.joined and pattern.rows is None):
        return replace(pattern, needs_path=True)
    return pattern


def _neighbours(seen: Sequence[str]) -> list[tuple[str, ...]]:
    """The files in the folders of those that were seen, and those below the folder that holds them all."""
    folders = set(map(os.path.dirname, seen))
    suffixes = set(map(_suffix, seen))
    choices = []
    with suppress(OSError, ValueError):
        beside = [path for folder in folders for path in _h5_paths(os.path.join(glob.escape(folder), "*"))]
        choices.append(tuple(sorted(path for path in beside if _suffix(path) in suffixes)))
        root = os.path.commonpath(list(folders))
        if len(folders) > 1 and all(each.count(os.sep) - root.count(os.sep) <= FOLDER_DEPTH for each in folders):
            choices.append(tuple(_h5_paths(root)))
    return [paths for paths in dict.fromkeys(choices) if set(paths) > set(seen)]


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _rows_in(paths: Sequence[str], key: str) -> int | None:
    """None where one of the files cannot be read, or lacks the array."""
    with suppress(DsexploreError, OSError, KeyError):
        return sum(length_of(arrays[key]) for arrays in survey([(path, [key]) for path in paths]))
    return None


def _as_measured(pattern: Pattern, profile: H5Profile, lead: Traced, habit: Habit, batch_size: int | None) -> Pattern:
    """With the way in which the loop read its lead."""
    size = batch_size or habit.batch_size or DEFAULT_BATCH_SIZE
    is_a_run_a_batch = habit.shuffle == "block" and habit.run_rows == habit.batch_size
    totals = _totals_of(profile, lead)
    half = max(1, totals["reads"].sum() / 2)
    reopen = bool(totals["opens"].sum() > half)
    opens = profile.calls.loc[profile.calls["call"] == "open", "calls"].sum()
    return replace(
        pattern,
        batch_size=size,
        shuffle=habit.shuffle or "",
        selection=_selection(lead),
        run_rows=size if is_a_run_a_batch else habit.run_rows,
        cache_bytes=lead.stream.array.cache_bytes or None,
        reopen=reopen,
        reopen_files=reopen and bool(opens > max(half, len(lead.reads) / 2)),
        rows="all" if _is_all(habit, lead) else habit.rows,
        drop_last=habit.drop_last,
        reshuffles=habit.reshuffles,
        is_measured=True,
    )


def is_under(key: str, names: Sequence[str]) -> bool:
    """Whether one of the names is this array, or a group that holds it."""
    return any(f"{key}/".startswith(f"/{name.strip('/')}/".replace("//", "/")) for name in names)


def _refuse_unreadable(steps: list[Traced], paths: Sequence[str]) -> None:
    for path in paths:
        if not os.path.isfile(path):
            raise OptionError(f"The profile read {path}, which is no file on this machine. Pass a local copy.")
    for each in steps:
        if obstacle := each.stream.view.obstacle:
            raise OptionError(f"The read of {each} {obstacle}, which no exported reader does. {USE_THE_LOADER}")


def _require(habit: Habit, lead: Traced, batch_size: int | None, shuffle: str | None) -> None:
    doubts = []
    steps = []
    if habit.size_doubt and not batch_size:
        doubts.append(habit.size_doubt)
        steps.append("Pass the rows in a batch to dx.tune as batch_size=.")
    if habit.order_doubt and not shuffle:
        doubts.append(habit.order_doubt)
        steps.append('If an epoch is to have each row once, pass shuffle="full", "block" or "none" to dx.tune.')
        steps.append(USE_THE_LOADER)
    if doubts:
        raise OptionError(f"The reads of {lead} {'. They '.join(doubts)}. {' '.join(steps)}")


def _selection(lead: Traced) -> str:
    if lead.reads["length"].max() == 1:
        return "row"
    kind = KINDS[lead.reads["kind"].mode()[0]]
    return kind if kind in ("mask", "slice") else "list"


def _totals_of(profile: H5Profile, lead: Traced) -> pd.DataFrame:
    """The rows of the profile's `sites` that are the lead's."""
    files = set(lead.files)
    place = (lead.stream.array.key, lead.stream.line)
    return profile.sites[[(site.array.key, site.line) == place and site.array.file in files for site in profile._sites]]


def _is_all(habit: Habit, traced: Traced) -> bool:
    return habit.rows == range(traced.stream.array.shape[0])


def _with_siblings(pattern: Pattern, loop: Loop, habit: Habit, was_ended: bool) -> Pattern:
    """Files that are read in turn are kept if all were read whole, alike and in one order until the block ended."""
    pattern = replace(pattern, by_file=True)
    habits = [habit_of(each, {}, pattern.batch_size) for each in loop.siblings]
    if not all(map(_is_all, [habit, *habits], [loop.lead, *loop.siblings])):
        return replace(pattern, rows=None, needs_path=True)
    visited = visits(loop)
    files = tuple(dict.fromkeys(visited))
    is_steady = len(files) > len(loop.siblings) and visited == list(files) * (len(visited) // len(files))
    is_alike = all(each.shuffle == habit.shuffle and each.batch_size in (habit.batch_size, None) for each in habits)
    if was_ended or not is_steady or not is_alike or len(pattern.paths) > 1:
        return replace(pattern, needs_path=True)
    return replace(pattern, in_turn=files)


def _with_other_loops(pattern: Pattern, loop: Loop) -> Pattern:
    """Which of two loops is the one that trains cannot be told, so what they differ in is left to the user."""
    lead = loop.lead
    loader = lead.stream.loader
    files = {*pattern.paths, *(each.stream.array.file for each in loop.siblings)}
    for each in _other_jobs(pattern, loop):
        if not files.issuperset(each.files) and not _is_told_apart(lead, each):
            pattern = replace(pattern, needs_path=True)
        elif each.stream.array.shape[0] == lead.stream.array.shape[0] and not _has_rows(each, pattern.rows, loader):
            pattern = replace(pattern, rows=None)
    return pattern


def _is_told_apart(lead: Traced, other: Traced) -> bool:
    """Whether two loops are those of DataLoaders over many files, of which the lead's alone shuffles."""
    loaders = (lead.stream.loader or Loader(), other.stream.loader or Loader())
    return bool(lead.joined) and [each.shuffle for each in loaders] == ["full", "none"]


def _other_jobs(pattern: Pattern, loop: Loop) -> list[Traced]:
    others = [each for each in loop.others if not loop.has_in_a_sibling(each)]
    return [each for each in others if len(each.rows) > GLANCE_BATCHES * pattern.batch_size]


def _has_rows(other: Traced, rows: Rows, loader: Loader | None) -> bool:
    """Whether another loop has just these rows."""
    if rows is None:
        return False
    length = other.stream.array.shape[0]
    if isinstance(rows, str):
        return len(other.distinct) == length or (loader is not None and other.stream.loader == loader)
    return np.array_equal(other.distinct, rows)


def _with_notes(pattern: Pattern, loop: Loop, profile: H5Profile) -> Pattern:
    lead = loop.lead
    notes = []
    if others := [each for each in _other_jobs(pattern, loop) if each.stream != lead.stream]:
        message = f"The loop that took longest reads {lead}. Others read {listed(dict.fromkeys(map(str, others)), 3)}."
        fix = "To tune another, profile it alone."
        notes.append(Finding.of(codes.OTHER_LOOPS, message, fix, path=pattern.paths[0]))
    if pattern.needs_path:
        seen = {file for each in (lead, *loop.siblings, *loop.others) for file in each.files} | set(pattern.paths)
        message = f"The profile read {counted(len(seen), 'file')}, and does not show which files make up an epoch."
        fix = "Pass path= to read_batches or Rows: a file, a folder, a glob or a list."
        if pattern.together > 1:
            fix = f"Pass path= to read_batches, as a list like {list(pattern.paths[: pattern.together])!r}."
        notes.append(Finding.of(codes.PATH_REQUIRED, message, fix, path=pattern.paths[0]))
    if profile.calls.loc[profile.calls["call"] == "attribute", "calls"].sum() >= len(lead.reads) > GLANCE_BATCHES:
        message = "The block also reads attributes for each sample, and no batch has those."
        fix = "Take them from the exported Rows, with rows.attrs(i), which reads those of each file once."
        notes.append(Finding.of(codes.NOT_IN_BATCHES, message, fix, severity="info"))
    if keys := list(dict.fromkeys(each.stream.array.key for each in loop.wholes)):
        message = f"The loop also reads all of {listed(keys, 3)} from the file of a sample, and no batch has that."
        fix = f"Take it from the exported Rows, with rows.whole(i, {keys[0]!r})."
        notes.append(Finding.of(codes.NOT_IN_BATCHES, message, fix, severity="info"))
    if pattern.rows is None:
        rows = lead.distinct
        message = (
            f"The profile saw {len(rows):,} of the {counted(lead.stream.array.shape[0], 'row')}, from {rows[0]:,} to "
            f"{rows[-1]:,}, and does not show which rows are held out. The trials ran on all of them."
        )
        fix = 'Pass rows= to read_batches: "all", a range, a mask, or the row numbers.'
        notes.append(Finding.of(codes.ROWS_REQUIRED, message, fix, path=pattern.paths[0]))
    return replace(pattern, notes=notes)
