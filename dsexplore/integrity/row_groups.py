"""Parquet files whose row groups are too large to stream."""

import math

from dsexplore.base import codes
from dsexplore.base.units import MIB, counted, format_bytes
from dsexplore.integrity.files import Examined
from dsexplore.report.findings import Finding

LARGE_BYTES = 200 * MIB  # twice what `datasets` aims at when it writes
ADVISED_BYTES = 64 * MIB


def too_large(shards: list[Examined]) -> list[Finding]:
    """One finding for all the shards of a split."""
    large = [each for each in shards if each.found.group_bytes > LARGE_BYTES and each.found.group_rows > 1]
    if not large:
        return []
    worst = max(large, key=lambda each: each.found.group_bytes)
    rows = worst.found.group_rows
    path = worst.file.path
    message = (
        f"{path} has a row group of {counted(rows, 'row')}, which takes {format_bytes(worst.found.group_bytes)}. "
        "A stream of `datasets` reads a whole group at a time, in every worker."
    )
    if len(large) > 1:
        message += f" {len(large):,} files have groups of over {format_bytes(LARGE_BYTES)}."
    fitting = max(1, rows * ADVISED_BYTES // worst.found.group_bytes)
    advised = round(fitting, -int(math.log10(fitting)))
    fix = f"""Write it with row_group_size={advised}. To make such a copy:
    import pyarrow.parquet as pq
    with pq.ParquetFile({path!r}) as old, pq.ParquetWriter("regrouped.parquet", old.schema_arrow) as new:
        for batch in old.iter_batches({advised}):
            new.write_batch(batch)"""
    return [Finding.of(codes.LARGE_ROW_GROUP, message, fix, path=path)]
