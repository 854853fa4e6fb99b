"""Judges the examined shards of one split: each against the metadata, and all against one another."""

import dataclasses
import os
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.data.caches import INFO
from dsexplore.data.layout import Layout, Split
from dsexplore.integrity import hdf5_folder, row_groups, series, webdataset
from dsexplore.integrity.damage import against_metadata, damage_finding, plain_finding
from dsexplore.integrity.files import Examined
from dsexplore.report.findings import Finding


@dataclass(frozen=True)
class SplitResult:
    """`whole` are the shards with no error, and `rows_left_out` the rows of the others: a guess, unless `is_exact`."""

    shards: list[Examined]
    whole: list[Examined]
    findings: list[Finding]
    rows_left_out: int
    is_exact: bool

    @property
    def whole_rows(self) -> int:
        return _rows(self.whole)


class _FullRows(NamedTuple):
    """The rows that a damaged shard had when it was whole."""

    rows: int | None
    is_exact: bool


class _Judged(NamedTuple):
    shard: Examined
    stated_rows: int | None
    damage: DamagedFileError | None


def judge(layout: Layout, name: str | None, shards: list[Examined]) -> SplitResult:
    split = layout.by_split[name]
    judged = _against_metadata(split, shards)
    sound = [each.shard for each in judged if not each.damage]
    usual = _usual_rows([shard.found.rows for shard in sound], len(shards), split.stated_rows)
    findings = []
    rows_left_out = 0
    is_exact = True
    for shard, stated_rows, damage in judged:
        if not damage:
            findings += _remarks(shard)
            continue
        full = usual if stated_rows is None else _FullRows(stated_rows, is_exact=True)
        findings.append(damage_finding(damage, shard.found.rows, full.rows, layout, about=not full.is_exact))
        rows_left_out += max(shard.found.rows, full.rows or 0)
        is_exact &= full.is_exact
    findings += webdataset.slow_or_large(sound) + row_groups.too_large(sound)
    if len(sound) == len(shards):
        findings += _against_total(layout, name, _rows(shards))
    odd = list(series.odd_schemas(sound, layout.kind == "hf", list(split.features)))
    odd += hdf5_folder.odd_files(sound)
    excluded = {finding.path for finding in odd if finding.severity == "error"}
    whole = [shard for shard in sound if shard.file.path not in excluded]
    rows_left_out += _rows(sound) - _rows(whole)
    return SplitResult(shards, whole, findings + odd, rows_left_out, is_exact)


def _rows(shards: list[Examined]) -> int:
    return sum(shard.found.rows for shard in shards)


def _against_metadata(split: Split, shards: list[Examined]) -> list[_Judged]:
    stated: list[int | None] = [*split.part_rows] or [None] * len(shards)
    # Several shards are not all cut exactly between batches: their writer leaves no marker.
    is_unmarked = len(shards) > 2 and all(shard.found.unfinished for shard in shards) and not split.part_rows
    is_complete = not any(shard.damage for shard in shards) and _rows(shards) == split.stated_rows
    return [
        _Judged(shard, rows, against_metadata(shard, rows, adds_up=is_unmarked or is_complete))
        for shard, rows in zip(shards, stated, strict=True)
    ]


def _usual_rows(counts: list[int], shards: int, stated: int | None) -> _FullRows:
    """As the whole shards suggest them. They are exact where the stated total confirms that."""
    usual = round(statistics.median(counts)) if counts else None
    if usual is None or sum(abs(count - usual) > 1 for count in counts) > 1:  # the last is often short
        return _FullRows(None, is_exact=False)
    if stated is not None and shards == len(counts) + 1 and abs(stated - sum(counts) - usual) <= 1:
        return _FullRows(stated - sum(counts), is_exact=True)
    return _FullRows(usual, is_exact=False)


def _remarks(shard: Examined) -> list[Finding]:
    """On a shard that is whole."""
    doubts = [plain_finding(doubt, severity="warning") for doubt in shard.found.doubts]
    return [dataclasses.replace(each, path=shard.file.path) for each in (*doubts, *shard.found.remarks)]


def _against_total(layout: Layout, name: str | None, rows: int) -> list[Finding]:
    """Only a cache has to agree, as `save_to_disk` may inherit its total from a larger dataset."""
    stated = layout.by_split[name].stated_rows
    if layout.style != "cache" or stated in (None, rows):
        return []
    path = os.path.join(layout.root, INFO)
    message = f"{path} says that {name} has {stated:,} rows, but its whole shards have {rows:,}."
    return [Finding.of(codes.ROW_COUNT_MISMATCH, message, "Copy it and the shards from one build.", path=path)]
