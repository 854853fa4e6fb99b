"""Why reads are slow: the findings of one site, from its totals."""

import math
import os
from collections.abc import Iterator
from typing import Any

from dsexplore.base import codes
from dsexplore.base.units import KIB, MIB, counted, format_bytes, format_seconds
from dsexplore.hdf5.profiling.log import Site
from dsexplore.report.findings import Finding

AMPLIFIED = 3  # reads that fetch this many times their bytes; whole slices of odd chunks stay near 2
LEAST_WASTE_BYTES = 4 * MIB  # a few reads always fetch a few whole chunks
LEAST_READS = 3
LEAST_TINY_READS = 100
TINY_ROWS, TINY_BYTES = 8, 32 * KIB  # below both, h5py's cost for a call is more than that of the data
MOSTLY = 0.5
TUNE = "dx.tune(profile) measures readers that avoid this."


def causes(site: Site, totals: Any) -> Iterator[Finding]:
    """`totals` is the site's row of the table."""
    array = site.array
    reads = totals.reads
    if not array.shape:
        return
    subject = f"{counted(reads, 'read')} of {array.key} in {os.path.basename(array.file)}"
    subject += f" at {site.line}" * bool(site.line)

    def found(code: str, seen: str, fix: str) -> Finding:
        return Finding(code, "warning", f"{seen} {subject} took {format_seconds(totals.seconds)}.", fix, array.file)

    unpacked = totals.fetched_bytes / array.packing
    if unpacked >= AMPLIFIED * totals.requested_bytes and unpacked - totals.requested_bytes >= LEAST_WASTE_BYTES:
        unit = f"whole chunks of {array.chunks}" if array.chunks else "at least 64 KiB at a time"
        seen = (
            f"For {format_bytes(totals.requested_bytes)} that was asked for, HDF5 "
            f"{'unpacked' if array.compression else 'fetched'} {'about ' * (not array.is_counted)}"
            f"{format_bytes(unpacked)}, {unpacked / max(1, totals.requested_bytes):,.0f} times as much, "
            f"as it reads {unit}."
        )
        yield found(codes.READ_AMPLIFICATION, seen, f"Read long runs of rows, and shuffle them in memory. {TUNE}")
        if array.chunks:
            yield from (found(*cause) for cause in _chunk_causes(site, totals, unpacked))
    several = totals.rows >= 2 * reads
    if site.selection in ("mask", "list") and several and reads >= LEAST_READS and totals.runs > MOSTLY * reads:
        seen = f"{totals.runs / reads:.0%} of these {site.selection}s select consecutive rows, one by one."
        yield found(codes.SLICES_WOULD_DO, seen, "Use a slice, array[start:stop], for the same rows.")
    if reads >= LEAST_TINY_READS and totals.rows < TINY_ROWS * reads and totals.requested_bytes < TINY_BYTES * reads:
        size = format_bytes(totals.requested_bytes / reads)
        micros = totals.seconds / reads * 1e6
        seen = f"The average read gets {size} and takes {micros:,.0f} µs."
        yield found(codes.TINY_READS, seen, f"Read a batch or more at a time. {TUNE}")
    if totals.decompress_seconds > MOSTLY * totals.seconds and unpacked >= LEAST_WASTE_BYTES:
        seen = (
            f"About {totals.decompress_seconds / totals.seconds:.0%} of the time goes on {array.compression}, which "
            f"makes the array {array.packing:.0%} of its size."
        )
        yield found("decompression", seen, "Store it unpacked, or with a lighter filter. dx.tune(profile) tries both.")


def _chunk_causes(site: Site, totals: Any, unpacked: float) -> Iterator[tuple[str, str, str]]:
    array = site.array
    reads = totals.reads
    chunks = array.chunks or ()
    chunk_bytes, whole_bytes = (math.prod(shape) * array.item_bytes for shape in (chunks, array.shape))
    wide = totals.chunks_touched / max(1, totals.chunk_rows)
    if site.selection == "columns" or (wide >= 2 and chunks[0] > 2 * totals.rows / max(1, totals.chunk_rows)):
        seen = (
            f"Chunks of {chunks} lie across the reads: each read touches {totals.chunks_touched / reads:,.0f} of them, "
            f"and uses {totals.requested_bytes / (totals.chunks_touched * chunk_bytes):.1%} of what they hold."
        )
        shape = "that are long along the first axis" if site.selection == "columns" else "of whole rows"
        yield codes.CHUNK_GRAIN, seen, f"Store the array in chunks {shape}."
    cache = format_bytes(array.cache_bytes)
    # Reads that stay near each other need one row of chunks, and reads from all over need the whole array.
    is_near = totals.again > MOSTLY * reads and site.selection in ("row", "slice")
    needed = int(wide * chunk_bytes) if is_near else whole_bytes
    if totals.lost > reads / 4:
        seen = f"The array was opened again for {totals.opens / reads:.0%} of the reads, which loses its chunk cache."
        yield codes.CHUNK_CACHE_LOST, seen, f"Open it once, `array = file[{array.key!r}]`, and index that in the loop."
    if needed > array.cache_bytes and (is_near or unpacked > 2 * whole_bytes):
        seen = (
            f"Chunks are fetched again and again: these reads need {format_bytes(needed)} of cache, and have {cache}."
        )
        slots = 100 * math.ceil(needed / chunk_bytes) + 1
        call = f"h5py.File(path, rdcc_nbytes={needed + 2 * chunk_bytes}, rdcc_nslots={slots})"
        fix = f"If memory allows, open it with {call}."
        yield codes.CHUNK_CACHE_SMALL, seen, fix
