"""The report of a check of data: its verdict, its table, and the code that works round what was found."""

import os
from collections import Counter, defaultdict
from typing import NamedTuple

from dsexplore.base import codes
from dsexplore.base.codes import Code
from dsexplore.base.spelling import option
from dsexplore.base.units import counted, format_bytes, listed
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.layout import Layout
from dsexplore.data.numbering import numbering_of
from dsexplore.integrity import intact, loading
from dsexplore.integrity.damage import NOT_DAMAGE
from dsexplore.integrity.judging import SplitResult
from dsexplore.integrity.report import DataReport
from dsexplore.integrity.rows import bad_rows
from dsexplore.integrity.rows.check import Scanned
from dsexplore.integrity.rows.counts import UNSEEN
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


class _Export(NamedTuple):
    code: str
    parts: list[str]  # the words for each that is of use


def coverage(deep: bool, has_manifest: bool, scanned: Scanned | None, findings: list[Finding]) -> str:
    """What was checked, and what was not."""
    limit = ", except where a finding says otherwise" if any(each.code in UNSEEN for each in findings) else ""
    return f"Checked{limit}: {_reach(deep, has_manifest, scanned)}"


def _reach(deep: bool, has_manifest: bool, scanned: Scanned | None) -> str:
    if deep and scanned is not None:
        return _deep_coverage(has_manifest, scanned)
    if has_manifest:
        return (
            "each file's structure, and every byte against the manifest. "
            f"Not checked: whether media decode, which {option('deep', True)} finds."
        )
    return (
        "the structure of each file. "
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
    checked.append("duplicates across the splits, and within each" if len(scanned.split_counts) > 1 else "duplicates")
    sentences = [f"{'; '.join(checked)}.", f"Not checked: {'; '.join(unchecked)}."]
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
    whole = None
    if _of_files(_faults(findings)) and not call.has_loaded_splits:
        whole = intact.plan(layout, results, findings, call.options, scanned)
    export = _export(findings, scanned, whole)
    load_call = None if errors else loading.load_call(layout, call.split)
    has_shards = any(result.shards for result in results.values())
    return DataReport(
        _summary(results, findings, scanned),
        findings,
        covered,
        export.code,
        load_call=load_call.code if load_call else None,
        evidence=_table(layout, results, scanned) if has_shards else _row_table(scanned),
        steps=tuple(_steps(findings, export, load_call, call.source)),
        numberings=_numberings(errors, scanned),
        _scanned=scanned,
    )


def _numberings(errors: list[Finding], scanned: Scanned | None) -> list[str]:
    """An object or a view has none, as nothing would tell it from another."""
    if scanned is None or scanned.is_live:
        return []
    splits = dict.fromkeys(each.split for each in errors if each.row is not None and each.split in scanned.wholes)
    return [numbering_of(scanned.layout.shards(split, scanned.options), scanned.options) for split in splits]


def _faults(findings: list[Finding]) -> list[Finding]:
    """The errors that are known to be the source's."""
    return [each for each in findings if each.severity == "error" and each.code not in UNSEEN]


def _of_files(errors: list[Finding]) -> list[Finding]:
    return [each for each in errors if each.row is None and each.path]


def _export(findings: list[Finding], scanned: Scanned | None, whole: intact.Intact | None) -> _Export:
    constants = ""
    recipes = {}
    parts = []
    if whole is not None:
        recipes[whole.recipe] = render(whole.recipe, {"intact": whole.settings})
        parts.append("load_intact(), which loads the whole shards offline")
    if scanned is not None and scanned.errors:
        skipping = bad_rows.export(scanned, findings, None if scanned.is_live else whole)
        constants = skipping.constants + "\n"
        recipes[skipping.recipe] = render(skipping.recipe, skipping.settings)
        if skipping.advice:
            parts.append(skipping.advice)
    return _Export(constants + assemble(recipes) if recipes else "", parts)


def _steps(findings: list[Finding], export: _Export, load_call: loading.LoadCall | None, source: str) -> list[Step]:
    steps = []
    if export.parts:
        steps.append(Step(f"Get {', and '.join(export.parts)}", EXPORT))
    if load_call:
        offline = " with HF_HUB_OFFLINE=1 set before Python starts" if load_call.asks_hub else ""
        steps.append(Step(f"Load it{offline}:", f"import datasets\n{load_call.code}"))
    if steps or any(each.row is not None for each in findings):  # the report offers to open those rows
        return steps
    if any(each.severity == "error" for each in findings):
        caption = "After the fix, check it again:" if _faults(findings) else "Check it again:"
        return [Step(caption, f"dx.check({source})")]
    return [Step("Next, look at it:", f"dx.explore({source})")]


def _summary(results: dict[str | None, SplitResult], findings: list[Finding], scanned: Scanned | None) -> str:
    """What was not checked comes first, as it limits all the rest."""
    shards = sum(len(result.shards) for result in results.values())
    whole_rows = sum(result.whole_rows for result in results.values())
    checked = counted(scanned.rows if scanned else whole_rows, "row")
    sentences = _not_checked(findings, scanned)
    faults = _faults(findings)
    if of_files := _of_files(faults):
        sentences += _files_at_fault(of_files)
        if shards:
            sentences.append(_whole_shards(results, shards, None if _are_songs(scanned) else whole_rows))
    if scanned and (count := sum(map(len, scanned.errors.values()))):
        sentences.append(f"{count:,} of {checked} {'has' if count == 1 else 'have'} an error: {_causes(faults)}.")
    if all(each.severity != "error" for each in findings):
        amount = f"{counted(shards, 'shard')} with {checked}" if shards else checked
        sentences.append(_no_damage(findings, f"the rest of {amount}" if sentences else amount))
    return " ".join(sentences)


def _not_checked(findings: list[Finding], scanned: Scanned | None) -> list[str]:
    unchecked = [each for each in findings if each.code == codes.NOT_CHECKED]
    sentences = []
    if files := _of_files([each for each in unchecked if each.severity == "error"]):
        sentences.append(f"{_names(files)} could not be checked.")
    if in_part := _of_files([each for each in unchecked if each.severity != "error"]):
        sentences.append(f"{_names(in_part)} could be checked only in part.")
    if scanned is None:
        return sentences
    if any(each.path is None and each.severity == "error" for each in unchecked):
        sentences.append(f"The check did not finish: it covered {counted(scanned.rows, 'row')}.")
    sentences += [each.message for each in unchecked if each.path is None and each.severity != "error"]
    if rows := scanned.rows_with(codes.NOT_CHECKED):
        sentences.append(f"{counted(rows, 'row')} could not be checked.")
    if rows := scanned.rows_with(codes.NOT_FETCHED):
        sentences.append(f"The media of {counted(rows, 'row')} were not checked.")
    return sentences


def _no_damage(findings: list[Finding], amount: str) -> str:
    if warnings := sum(each.severity == "warning" and each.code not in UNSEEN for each in findings):
        return f"No damage in {amount}, but {counted(warnings, 'warning')}."
    return f"No damage in {amount}."


def _names(findings: list[Finding]) -> str:
    return listed(dict.fromkeys(os.path.basename(each.path or "") for each in findings), 3)


def _files_at_fault(errors: list[Finding]) -> list[str]:
    sentences = []
    if unread := [each for each in errors if each.code in NOT_DAMAGE]:
        sentences.append(f"{_names(unread)} could not be read.")
    if damaged := [each for each in errors if each.code not in NOT_DAMAGE]:
        is_one = len({each.path for each in damaged}) == 1
        sentences.append(f"{_names(damaged)} {'is' if is_one else 'are'} at fault.")
    return sentences


def _are_songs(scanned: Scanned | None) -> bool:
    """A row may then be several files, so the rows that each file counts for itself do not add up to them."""
    return bool(scanned and scanned.songs)


def _whole_shards(results: dict[str | None, SplitResult], shards: int, rows: int | None) -> str:
    whole = sum(len(result.whole) for result in results.values())
    their_rows = "" if rows is None else f", with {counted(rows, 'row')}"
    return f"Whole: {whole:,} of {counted(shards, 'shard')}{their_rows}."


def _causes(errors: list[Finding]) -> str:
    """How many rows have each code. Two findings of one code can speak of the same row."""
    rows: dict[tuple[Code, str | None], set[int]] = defaultdict(set)
    for each in errors:
        rows[each.code, each.split].update(each.rows)
    counts = Counter[Code]()
    for (code, _), own in rows.items():
        counts[code] += len(own)
    return listed(f"{count:,} {code}" for code, count in counts.most_common() if count)


def _table(layout: Layout, results: dict[str | None, SplitResult], scanned: Scanned | None) -> Table:
    def line(name: str | None, result: SplitResult) -> list[str]:
        rows = "" if _are_songs(scanned) else f"{result.whole_rows:,}"
        size = format_bytes(sum(each.file.size_bytes or 0 for each in result.shards))
        return [name or "all", f"{len(result.shards):,}", f"{len(result.whole):,}", rows, size]

    header = ["split", "shards", "whole", "rows in whole shards", "size"]
    lines = [line(*each) for each in results.items()]
    title = "Each split" if layout.splits else "The shards"
    return Table(title, header, lines, open=len(results) > 1).without_empty_columns()


def _row_table(scanned: Scanned | None) -> Table | None:
    if scanned is None or len(scanned.errors) < 2:
        return None
    lines = [
        [name or "all", f"{row_counts.rows:,}", f"{len(scanned.errors[name]):,}"]
        for name, row_counts in scanned.split_counts.items()
    ]
    return Table("Each split", ["split", "rows", "with an error"], lines, open=True)
