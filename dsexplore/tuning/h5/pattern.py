"""What to read and how the user reads it: from their arguments, or from the rows that a profile saw them read."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from dsexplore.errors import OptionError
from dsexplore.findings import Finding
from dsexplore.profiling.h5.profile import H5Profile
from dsexplore.units import counted

DEFAULT_BATCH_SIZE = 256
NEARLY_ALL = 0.8  # of the reads: workers and new epochs break the order now and then
LOCAL_SHARE = 0.5  # a batch that touches under this share of the chunks that chance would give is a block shuffle


@dataclass(frozen=True)
class Pattern:
    """`run_rows`, `selection`, `cache_bytes` and `reopen` are as in the recipe that replays a pattern."""

    path: str
    keys: Sequence[str] | None
    batch_size: int = DEFAULT_BATCH_SIZE
    shuffle: str = "full"
    selection: str = "list"
    run_rows: int | None = 1
    cache_bytes: int | None = None
    reopen: bool = False
    is_measured: bool = False  # the user's own code reads like this
    notes: list[Finding] = field(default_factory=list)


def pattern_of(profile: H5Profile) -> Pattern:
    """The pattern of the site that took longest, and the other arrays that are read in step with it."""
    table = profile.sites.sort_values("seconds", ascending=False)
    table = table.loc[[bool(profile._sites[at].array.shape) for at in table.index]]
    batched = table[~table["selection"].isin(["all", "columns", "other"])]
    if not len(batched):
        raise OptionError("This profile has no reads of rows. Profile the training loop, or pass the file with keys=.")
    totals, lead = batched.iloc[0], profile._sites[batched.index[0]]
    array, reads = lead.array, totals["reads"]
    if not os.path.isfile(array.file):
        raise OptionError(f"The profile read {array.file}, which is no file on this machine. Pass a local copy.")
    peers = [profile._sites[at].array for at in sorted(batched.index)]
    keys = list(dict.fromkeys(each.key for each in peers if (each.file, each.shape[0]) == (array.file, array.shape[0])))
    rows = totals["rows"] / reads
    by_row = totals["most_rows"] == 1
    batch_size = DEFAULT_BATCH_SIZE if by_row else int(totals["most_rows"])
    is_runs = not by_row and totals["runs"] >= NEARLY_ALL * reads
    cells = math.ceil(array.shape[0] / array.chunks[0]) if array.chunks else None
    run_rows: int | None = 1
    if totals["forward"] >= NEARLY_ALL * reads or (is_runs and _in_order(profile, lead.array.key, array.file)):
        run_rows = None
    elif is_runs:
        run_rows = batch_size
    elif by_row and totals["again"] >= reads / 2 and (cells or 4) >= 4:
        run_rows = max(2, round(reads / max(1, reads - totals["again"])))
    elif cells and not by_row and totals["chunk_rows"] / reads < LOCAL_SHARE * cells * (1 - (1 - 1 / cells) ** rows):
        run_rows = max(2, round(totals["rows"] / totals["chunk_rows"]))
    selection = "row" if by_row else totals["selection"].replace("stride", "slice" if is_runs else "list")
    notes = []
    if others := {each.file for each in peers} - {array.file}:
        message = f"The profile also read {counted(len(others), 'other file')}. This is the one that took longest."
        notes.append(Finding("one-file-tuned", "info", message, "read_batches(path) takes any like it.", array.file))
    shuffle = "none" if run_rows is None else "full" if run_rows == 1 else "block"
    facts = (selection, run_rows, array.cache_bytes or None, bool(totals["opens"] > reads / 2))
    return Pattern(array.file, keys, batch_size, shuffle, *facts, is_measured=True, notes=notes)


def _in_order(profile: H5Profile, key: str, file: str) -> bool:
    """For epochs of so few batches that starting over is a large share of the reads."""
    reads = profile.reads[(profile.reads["key"] == key) & (profile.reads["file"] == file)]
    follows = reads["first_row"] == reads["last_row"].shift() + 1
    return bool((follows | (reads["first_row"] == 0)).mean() >= NEARLY_ALL)
