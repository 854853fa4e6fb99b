"""Why reads are slow: the findings of one site, from its totals."""

import math
import os
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.units import KIB, MIB, counted, format_bytes, format_seconds
from dsexplore.report.findings import Finding

SiteRow: TypeAlias = Any  # of `H5Profile.sites`, added up over its `files`, as `itertuples` gives it
AMPLIFIED = 3  # reads that fetch this many times their bytes; whole slices of odd chunks stay near 2
LEAST_WASTE_BYTES = 4 * MIB  # a few reads always fetch a few whole chunks
LEAST_READS = 3
LEAST_TINY_READS = 100
# Below both, h5py's cost for a call is more than that of the data.
TINY_ROWS = 8
TINY_BYTES = 32 * KIB
MOSTLY = 0.5
TUNE = "dx.tune measures readers that avoid this."


class _Cause(NamedTuple):
    code: Code
    seen: str
    fix: str


def causes(site: SiteRow) -> Iterator[Finding]:
    if not site.shape:
        return
    files = os.path.basename(site.file) if site.files == 1 else counted(site.files, "file")
    subject = f"{counted(site.reads, 'read')} of {site.key} in {files}"
    if site.line:
        subject += f" at {site.line}"
    for cause in chain(_amplification(site), _call_costs(site), _decompression(site)):
        message = f"{cause.seen} {subject} took {format_seconds(site.seconds)}."
        yield Finding.of(cause.code, message, cause.fix, path=site.file)


def _unpacked_bytes(site: SiteRow) -> float:
    """The first read after an open also fetches the index of the chunks, which is no data."""
    touched = site.chunks_touched * math.prod(site.chunks) * site.item_bytes if site.chunks else math.inf
    return min(site.fetched_bytes / site.packing, touched)


def _amplification(site: SiteRow) -> Iterator[_Cause]:
    unpacked = _unpacked_bytes(site)
    if unpacked < AMPLIFIED * site.requested_bytes or unpacked - site.requested_bytes < LEAST_WASTE_BYTES:
        return
    unit = f"whole chunks of {site.chunks}" if site.chunks else "at least 64 KiB at a time"
    verb = "unpacked" if site.compression else "fetched"
    amount = format_bytes(unpacked) if site.is_counted else f"about {format_bytes(unpacked)}"
    seen = (
        f"For {format_bytes(site.requested_bytes)} that was asked for, HDF5 {verb} {amount}, "
        f"{unpacked / max(1, site.requested_bytes):,.0f} times as much, as it reads {unit}."
    )
    yield _Cause(codes.READ_AMPLIFICATION, seen, f"Read long runs of rows, and shuffle them in memory. {TUNE}")
    if site.chunks:
        yield from _chunk_causes(site)


def _call_costs(site: SiteRow) -> Iterator[_Cause]:
    reads = site.reads
    several = site.rows >= 2 * reads
    if site.selection in ("mask", "list") and several and reads >= LEAST_READS and site.runs > MOSTLY * reads:
        seen = f"{site.runs / reads:.0%} of these {site.selection}s select consecutive rows, one by one."
        yield _Cause(codes.SLICES_WOULD_DO, seen, "Use a slice, array[start:stop], for the same rows.")
    if reads >= LEAST_TINY_READS and site.rows < TINY_ROWS * reads and site.requested_bytes < TINY_BYTES * reads:
        size = format_bytes(site.requested_bytes / reads)
        micros = site.seconds / reads * 1e6
        seen = f"The average read gets {size} and takes {micros:,.0f} µs."
        yield _Cause(codes.TINY_READS, seen, f"Read a batch or more at a time. {TUNE}")


def _decompression(site: SiteRow) -> Iterator[_Cause]:
    if site.decompress_seconds > MOSTLY * site.seconds and _unpacked_bytes(site) >= LEAST_WASTE_BYTES:
        seen = (
            f"About {site.decompress_seconds / site.seconds:.0%} of the time goes on {site.compression}, which "
            f"makes the array {site.packing:.0%} of its size."
        )
        fix = "Store it unpacked, or with a lighter filter. dx.tune tries both."
        yield _Cause(codes.DECOMPRESSION, seen, fix)


def _chunk_causes(site: SiteRow) -> Iterator[_Cause]:
    reads = site.reads
    chunk_bytes = math.prod(site.chunks) * site.item_bytes
    whole_bytes = math.prod(site.shape) * site.item_bytes
    wide = site.chunks_touched / max(1, site.chunk_rows)
    if site.selection == "columns" or (wide >= 2 and site.chunks[0] > 2 * site.rows / max(1, site.chunk_rows)):
        seen = (
            f"Chunks of {site.chunks} do not fit the reads: each read touches {site.chunks_touched / reads:,.0f} of "
            f"them, and uses {site.requested_bytes / (site.chunks_touched * chunk_bytes):.1%} of what they hold."
        )
        shape = "that are long along the first axis" if site.selection == "columns" else "of whole rows"
        yield _Cause(codes.CHUNK_GRAIN, seen, f"Store the array in chunks {shape}.")
    if site.lost > reads / 4:
        seen = f"The array was opened again for {site.opens / reads:.0%} of the reads, which loses its chunk cache."
        fix = f"Open it once, `array = file[{site.key!r}]`, and index that in the loop."
        yield _Cause(codes.CHUNK_CACHE_LOST, seen, fix)
    # Reads that stay near each other need one row of chunks, and reads from all over need the whole array.
    is_near = site.again > MOSTLY * reads and site.selection in ("row", "slice")
    needed = int(wide * chunk_bytes) if is_near else whole_bytes
    if needed > site.cache_bytes and (is_near or _unpacked_bytes(site) > 2 * whole_bytes * site.files):
        cache = format_bytes(site.cache_bytes)
        seen = (
            f"Chunks are fetched again and again: these reads need {format_bytes(needed)} of cache, and have {cache}."
        )
        slots = 100 * math.ceil(needed / chunk_bytes) + 1
        call = f"h5py.File(path, rdcc_nbytes={needed + 2 * chunk_bytes}, rdcc_nslots={slots})"
        yield _Cause(codes.CHUNK_CACHE_SMALL, seen, f"If memory allows, open it with {call}.")
