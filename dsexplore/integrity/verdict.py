"""The report of a check of data: its verdict, its table, and the code that works round what was found."""

import os
from collections import Counter, defaultdict
from typing import NamedTuple

from dsexplore.base.spelling import option
from dsexplore.base.units import counted, format_bytes, listed
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.layout import Layout
from dsexplore.integrity import intact, loading
from dsexplore.integrity.damage import NOT_DAMAGE
from dsexplore.integrity.intact import SplitResult
from dsexplore.integrity.report import DataReport
from dsexplore.integrity.rows import bad_rows
from dsexplore.integrity.rows.check import Scanned
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.rendering import render
from dsexplore.report.findings import Finding
from dsexplore.report.results import EXPORT, Step, Table


class Call(NamedTuple):
    """How the check was called. `source` is how a cell names what was checked."""

    source: str
    split: str | None
    options: ReadOptions
    has_loaded_splits: bool  # whose files do not tell which split they are of


def coverage(deep: bool, has_manifest: bool, scanned: Scanned | None) -> str:
    """What was checked, and what was not."""
    if deep and scanned is not None:
        return _deep_coverage(has_manifest, scanned)
    if has_manifest:
        return (
            "Checked: each file's structure, and every byte against the manifest. "
            f"Not checked: whether media decode, which {option('deep', True)} finds."
        )
    return (
        "Checked: the structure of each file. "
        f"Not checked: the bytes inside values, which {option('deep', True)} and {option('manifest')} read."
    )


def _deep_coverage(has_manifest: bool, scanned: Scanned) -> str:
    unchecked = ["the frames of videos", "pickled values"]
    if scanned.is_live:
        checked = ["every row, decoded"]
    elif has_manifest:
        checked = ["every byte against the manifest", "every row of the whole files, decoded"]
    else:
        checked = ["every byte", "every row of the whole files, decoded"]
        unchecked.append(f"changed values that still decode, which only {option('manifest')} finds")
    if len(scanned.tallies) > 1:
        checked.append("duplicates across the splits")
    sentences = [f"Checked: {'; '.join(checked)}.", f"Not checked: {'; '.join(unchecked)}."]
    if scanned.uncounted:
        sentences.append("Row numbers pass over the shards that cannot be counted.")
    if not scanned.is_isolated:
        sentences.append("The dataset cannot be sent to a child process, so it ran in this one.")
    return " ".join(sentences)


def report(
    layout: Layout,
    results: dict[str | None, SplitResult],
    findings: list[Finding],
    covered: str,
    scanned: Scanned | None,
    call: Call,
) -> DataReport:
    """`scanned` has the rows, where those were checked."""
    errors = [each for each in findings if each.severity == "error"]
    of_files = [each for each in errors if each.row is None and each.path]
    whole = None
    if of_files and not call.has_loaded_splits:
        whole = intact.plan(layout, results, findings, call.options, scanned)
    code, exported = _code(findings, scanned, whole)
    steps = []
    if exported:
        steps.append(Step(f"Get {', and '.join(exported)} (report.to_code() gives it as text):", EXPORT))
    load_call = None if errors else loading.load_call(layout, call.split)
    if load_call:
        offline = " with HF_HUB_OFFLINE=1 set before Python starts" if "cache_dir=" in load_call else ""
        steps.append(Step(f"Load it{offline}:", load_call))
    has_step = bool(steps) or any(each.row is not None for each in findings)  # the report offers to open those rows
    if not has_step and errors:
        steps.append(Step("After the fix, check it again:", f"dx.check({call.source})"))
    elif not has_step:
        steps.append(Step("Next, look at it:", f"dx.explore({call.source})"))
    has_shards = any(result.shards for result in results.values())
    table = _table(layout, results) if has_shards else _row_table(scanned)
    summary = " ".join(_sentences(results, findings, of_files, scanned))
    return DataReport(summary, findings, covered, code, load_call, table, tuple(steps), scanned)


def _code(findings: list[Finding], scanned: Scanned | None, whole: intact.Intact | None) -> tuple[str, list[str]]:
    """The export, and the words for each part of it that is of use."""
    constants = ""
    recipes = {}
    exported = []
    if whole is not None:
        recipes[whole.recipe] = render(whole.recipe, {"intact": whole.settings})
        exported.append("load_intact(), which loads the whole shards offline")
    if scanned is not None and scanned.errors:
        skipping = bad_rows.export(scanned, findings, None if scanned.is_live else whole)
        constants = skipping.constants + "\n"
        recipes[skipping.recipe] = render(skipping.recipe, skipping.settings)
        if skipping.advice:
            exported.append(skipping.advice)
    return constants + assemble(recipes) if recipes else "", exported


def _sentences(
    results: dict[str | None, SplitResult], findings: list[Finding], of_files: list[Finding], scanned: Scanned | None
) -> list[str]:
    shards = sum(len(result.shards) for result in results.values())
    whole = [shard for result in results.values() for shard in result.whole]
    rows = sum(shard.found.rows for shard in whole)
    checked = counted(sum(tally.rows for tally in scanned.tallies.values()) if scanned else rows, "row")
    errors = [each for each in findings if each.severity == "error"]
    if not errors:
        amount = f"{counted(shards, 'shard')} with {checked}" if shards else checked
        warnings = sum(each.severity == "warning" for each in findings)
        return [f"No damage in {amount}" + (f", but {counted(warnings, 'warning')}." if warnings else ".")]
    sentences = []
    if of_files:
        names = listed(dict.fromkeys(os.path.basename(each.path or "") for each in of_files), 3)
        state = "is at fault" if len(of_files) == 1 else "are at fault"
        sentences.append(f"{names} {'could not be read' if all(e.code in NOT_DAMAGE for e in of_files) else state}.")
    if of_files and shards:
        sentences.append(f"Whole: {len(whole):,} of {counted(shards, 'shard')}, with {counted(rows, 'row')}.")
    if scanned and (count := sum(map(len, scanned.errors.values()))):
        sentences.append(f"{count:,} of {checked} {'has' if count == 1 else 'have'} an error: {_causes(errors)}.")
    if any(each.path is None for each in errors):
        sentences.append(f"The check did not finish: it covered {checked}.")
    return sentences


def _causes(errors: list[Finding]) -> str:
    """How many rows have each code. Two findings of one code can speak of the same row."""
    rows: dict[tuple[str, str | None], set[int]] = defaultdict(set)
    for each in errors:
        rows[each.code, each.split].update(each.rows)
    counts = Counter[str]()
    for (code, _), own in rows.items():
        counts[code] += len(own)
    return listed(f"{count:,} {code}" for code, count in counts.most_common() if count)


def _table(layout: Layout, results: dict[str | None, SplitResult]) -> Table:
    def line(name: str | None, result: SplitResult) -> list[str]:
        counts = len(result.shards), len(result.whole), sum(each.found.rows for each in result.whole)
        size = format_bytes(sum(each.file.size_bytes or 0 for each in result.shards))
        return [name or "all", *(f"{count:,}" for count in counts), size]

    header = ["split", "shards", "whole", "rows in those", "size"]
    lines = [line(*each) for each in results.items()]
    return Table("Each split" if layout.splits else "The shards", header, lines, open=len(results) > 1)


def _row_table(scanned: Scanned | None) -> Table | None:
    if scanned is None or len(scanned.errors) < 2:
        return None
    lines = [
        [name or "all", f"{tally.rows:,}", f"{len(scanned.errors[name]):,}"] for name, tally in scanned.tallies.items()
    ]
    return Table("Each split", ["split", "rows", "with an error"], lines, open=True)
