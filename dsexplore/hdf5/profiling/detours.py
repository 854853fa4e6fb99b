"""Why a block is slow before it reads: the findings on opening files, finding objects and attributes."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import pandas as pd

from dsexplore.base import codes
from dsexplore.base.units import MIB, counted, format_bytes, format_seconds
from dsexplore.hdf5.profiling.parts import ATTRIBUTES, FINDING, OPENING
from dsexplore.report.findings import Finding

CallRow: TypeAlias = Any  # of `H5Profile.calls`, as `itertuples` gives it
NOTABLE_SHARE = 0.2  # of the block
# Fewer are the start of a job, and not its loop.
LEAST_OPENS = 50
LEAST_CALLS = 200
LEAST_LISTINGS = 10
CALLS_AN_OPEN = 50  # no more than these are what one sample needs of its file
LARGE_GROUP_BYTES = MIB  # of names; HDF5's cache of metadata starts at twice that
SLOW_LOOKUP_SECONDS = 500e-6  # ten times that in a small group
SUBGROUP = 'f"{zlib.crc32(name.encode()) % 256:02x}/{name}"'


def detours(calls: pd.DataFrame, shares: Mapping[str, float], reads_rows: bool) -> Iterator[tuple[float, Finding]]:
    """Each with the share of the block that it accounts for. `reads_rows` says that a tuner can take the loop."""
    calls = calls.sort_values("seconds", ascending=False)
    opens = calls[calls["call"] == "open"]
    count = int(opens["calls"].sum())
    anew = 0.0  # the share of what each open has to find again
    for part, examine in ((FINDING, _on_finding), (ATTRIBUTES, _on_attributes)):
        its_calls = calls[calls["part"] == part]
        if its_calls.empty:
            continue
        slowest = next(its_calls.itertuples())
        its_count = int(its_calls["calls"].sum())
        if count >= LEAST_OPENS and its_count <= CALLS_AN_OPEN * count and not _is_in_a_large_group(slowest):
            anew += shares[part]
        elif shares[part] >= NOTABLE_SHARE and (finding := examine(slowest, its_count, shares[part])):
            yield shares[part], finding
    if count >= LEAST_OPENS and shares[OPENING] + anew >= NOTABLE_SHARE:
        yield shares[OPENING] + anew, _on_opening(next(opens.itertuples()), count, shares[OPENING], anew, reads_rows)


def _where(call: CallRow) -> str:
    return f", most of it at {call.line}" if call.line else ""


def _is_in_a_large_group(call: CallRow) -> bool:
    return bool(call.group_bytes >= LARGE_GROUP_BYTES and call.seconds / call.calls >= SLOW_LOOKUP_SECONDS)


def _on_opening(call: CallRow, count: int, share: float, anew: float, reads_rows: bool) -> Finding:
    message = f"Files were opened {count:,} times, which took {share:.0%} of the block{_where(call)}."
    if anew:
        message += f" Finding their arrays and attributes each time took {anew:.0%} more."
    fix = "Keep the last few files open in each worker, or store many samples as rows of one array."
    if reads_rows:
        fix = "dx.tune exports a map-style dataset, Rows, that finds the arrays of each file once."
    return Finding.of(codes.OPEN_PER_SAMPLE, message, fix)


def _on_finding(call: CallRow, count: int, share: float) -> Finding | None:
    group = f"{call.group} in {os.path.basename(call.file)}"
    if call.call == "listing" and call.calls >= LEAST_LISTINGS:
        message = f"Groups such as {group} were listed {call.calls:,} times. Finding took {share:.0%} of the block"
        fix = "List the names once, before the loop, and keep that list."
        return Finding.of(codes.SLOW_LOOKUPS, f"{message}{_where(call)}.", fix, path=call.file or None)
    if call.call == "lookup" and _is_in_a_large_group(call):
        message = (
            f"The group {group} has {counted(call.group_names, 'name')} in one piece of "
            f"{format_bytes(call.group_bytes)}, which HDF5 loads whole. Finding one takes "
            f"{format_seconds(call.seconds / call.calls)}. That is {share:.0%} of the block{_where(call)}."
        )
        fix = (
            f"Spread the names over 256 subgroups, as `{SUBGROUP}` does. Or write the file with "
            '`h5py.File(path, "w", libver="latest")`, whose groups have an index.'
        )
        return Finding.of(codes.LARGE_GROUP, message, fix, path=call.file)
    if count < LEAST_CALLS:
        return None
    message = f"Objects were looked up {count:,} times, which took {share:.0%} of the block{_where(call)}."
    fix = "Look each array up once, and keep it. If each sample has its own array, store them as rows of one."
    return Finding.of(codes.SLOW_LOOKUPS, message, fix, path=call.file or None)


def _on_attributes(call: CallRow, count: int, share: float) -> Finding | None:
    if count < LEAST_CALLS:
        return None
    message = f"Attributes were read {count:,} times, which took {share:.0%} of the block{_where(call)}."
    fix = "Read those of each file once, into a dict. The Rows that dx.tune exports does, in rows.attrs(i)."
    return Finding.of(codes.SLOW_LOOKUPS, message, fix)
