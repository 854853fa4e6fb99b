"""`dx.check_data`: which files of a source are damaged, and how to load the rest."""

import dataclasses
import os
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.optional import is_instance
from dsexplore.base.secrets import redact
from dsexplore.base.units import counted, listed
from dsexplore.base.usercode import name_of
from dsexplore.data import opening
from dsexplore.data.formats.folder import FolderReader, medium
from dsexplore.data.huggingface import INFO
from dsexplore.data.layout import Layout
from dsexplore.data.selection import without_leftovers
from dsexplore.integrity import loading, series, verdict, webdataset
from dsexplore.integrity.damage import against_metadata, damage_finding, plain_finding
from dsexplore.integrity.files import Examined, Task, examine_all
from dsexplore.integrity.intact import SplitResult
from dsexplore.integrity.manifest import Entry, mismatch, read_manifest, relative
from dsexplore.integrity.rows.check import Scanned, check_rows
from dsexplore.integrity.rows.findings import row_findings
from dsexplore.report.checks import Report, by_severity
from dsexplore.report.findings import Finding
from dsexplore.report.results import remember
from dsexplore.storage.files import File
from dsexplore.storage.walking import UnlistedError


def check_data(
    source: Any,
    *,
    deep: bool = False,
    manifest: str | os.PathLike[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    key: str | Sequence[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    quoted: bool | None = None,
    bad_lines: str | None = None,
) -> Report:
    """Name each damaged file of a source, in every split unless one is given. Local files need no network.

    It reads the structure only. `deep` also verifies the checksums that a format carries, and decodes every row, on
    all cores or on `executor`. `manifest` compares each file with what `dx.write_manifest` recorded. The options from
    `key` on are those of `dx.open`.

    >>> report = dx.check_data("hf_cache", config="cc3m-wds")
    >>> [finding.path for finding in report.findings]
    >>> [(finding.row, finding.key) for finding in dx.check_data("images/", deep=True).findings]
    """
    options = opening.options_of(source).but(key=key, encoding=encoding, delimiter=delimiter, decimal=decimal)
    options = options.but(header=header, skip_rows=skip_rows, quoted=quoted, bad_lines=bad_lines)
    if manifest is not None and not os.path.lexists(os.path.expanduser(str(manifest))):
        raise OptionError(
            f"The manifest {manifest} does not exist. Check its path, or write one with dx.write_manifest."
        )
    layout = opening.layout_on_disk(source, config, storage_options, or_live=deep and manifest is None, in_part=True)
    # A loaded dataset may be shuffled or filtered, so its rows are its own and not those of its files.
    is_loaded = deep and is_instance(source, "datasets", "Dataset", "DatasetDict")
    of_rows = opening.layout_of(source) if is_loaded else opening.with_songs(layout) if deep else layout
    splits = list(layout.by_split) if split is None or is_loaded else [layout.choose(split)]
    findings = [
        plain_finding(each, "warning" if each.code == codes.METADATA_UNUSED else "error") for each in layout.problems
    ]
    strays = layout.left_out if split is None else []
    findings += _notable(layout, deep)
    findings += loading.unfinished(layout)
    entries: dict[str, Entry] | None = None
    try:
        entries = None if manifest is None else read_manifest(os.path.expanduser(manifest), layout)
    except DamagedFileError as error:
        findings.append(plain_finding(error))

    shards = [file for name in splits for file in layout.files(name)]
    tasks = [
        Task(file, deep=deep, hash=relative(file, layout) in entries if entries else False, options=options)
        for file in shards
    ]
    tasks += [
        Task(file, False, deep, hash=relative(file, layout) in (entries or {}))
        for file in _other_files(layout, entries)
    ]
    tasks += [Task(file, hash=relative(file, layout) in (entries or {}), options=options) for file in strays]
    examined = {each.file.path: each for each in examine_all(tasks, executor, "Checking")}
    if entries is not None:
        findings += _compare(list(examined.values()), entries, layout)
    others = (examined[path] for path in dict.fromkeys(task.file.path for task in tasks[len(shards) :]))
    told = {problem.path for problem in layout.problems if problem.code != codes.BAD_METADATA}
    findings += [plain_finding(each.damage) for each in others if each.damage and each.file.path not in told]

    results = {name: _judge(layout, name, [examined[file.path] for file in layout.files(name)]) for name in splits}
    findings += [finding for result in results.values() for finding in result.findings]
    if layout.style in ("folder", "matched", "snapshot", "saved"):
        named = {finding.path for finding in findings}
        findings += [gap for gap in series.gaps([file.path for file in shards]) if gap.path not in named]
    if layout.kind == "hf":
        findings += loading.late_variables()
    scanned = None
    if deep or layout.kind == "folder":
        whole = {each.file.path for result in results.values() for each in result.whole}
        chosen = list(of_rows.by_split) if split is None else [of_rows.choose(split)]
        scanned = check_rows(of_rows, chosen, options, examined, examined.keys() - whole, deep, executor)
        of_each_row = row_findings(scanned)
        findings += [*map(plain_finding, scanned.damage), *_remarks(scanned), *of_each_row]
    covered = verdict.coverage(deep, entries is not None, scanned) + _beyond_coverage(layout, len(strays))
    typed = _as_typed(source, {"config": config, **dataclasses.asdict(options)}, bool(storage_options))
    has_loaded_splits = is_instance(source, "datasets", "DatasetDict") and len(source) > 1 and not layout.splits
    call = verdict.Call(typed, split, options, has_loaded_splits)
    return remember(verdict.report(layout, results, by_severity(findings), covered, scanned, call))


def _notable(layout: Layout, deep: bool) -> list[Finding]:
    """The notes that are findings. The others only go into the coverage.

    A lone split beside other shards may be chance, as `test_tone.wav` is, and is no alarm if they get the same check.
    """
    is_chance = not deep and bool(layout.left_out) and layout.splits in (["test"], ["validation"])
    return [
        note for note in layout.notes if note.severity != "info" and not (is_chance and note.code == codes.LEFT_OUT)
    ]


def _beyond_coverage(layout: Layout, strays: int) -> str:
    """What the source holds beside the rows that were checked, and where other libraries give other rows."""
    sentences = []
    if any(isinstance(problem, UnlistedError) for problem in layout.problems):
        sentences.append("Nor was anything checked in what could not be listed.")
    if left_out := [note.message for note in layout.notes if note.code == codes.LEFT_OUT]:
        extent = f"Only the structure of {counted(strays, 'file')} among them was" if strays else "They were not"
        sentences += [*left_out, f"{extent} checked."]
    if layout.other_configs:
        sentences.append(f"Of the configs, only {layout.config} was checked, and not {listed(layout.other_configs)}.")
    sentences += [note.message for note in layout.notes if note.severity == "info"]
    return "".join(f" {sentence}" for sentence in sentences)


def _as_typed(source: Any, options: dict[str, Any], has_storage_options: bool) -> str:
    """The arguments that open the source again, without any secret."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    words = [repr(path) if path and redact(path) == path else name_of(source, "source")]
    words += [f"{name}={value!r}" for name, value in options.items() if value or value is False]
    return ", ".join(words + ["storage_options=storage_options"] * has_storage_options)


def _remarks(scanned: Scanned) -> list[Finding]:
    """On folders as a whole. Splits that share their metadata each speak of their own files."""
    pieces = [piece for wholes in scanned.wholes.values() for piece in wholes if scanned.layout.kind == "folder"]
    return [
        each for piece in pieces if isinstance(reader := piece.shard.reader, FolderReader) for each in reader.remarks()
    ]


def _other_files(layout: Layout, entries: dict[str, Entry] | None) -> list[File]:
    """What a manifest lists beside the shards, and the other links of a snapshot."""
    if not entries and layout.style != "snapshot":
        return []
    shards = {relative(file, layout) for split in layout.by_split for file in layout.files(split)}
    names = list(entries or [relative(file, layout) for file in without_leftovers(layout.members())])
    members = layout.members() if entries and layout.kind == "folder" else []
    names = list(dict.fromkeys([*names, *(relative(file, layout) for file in members if medium(file.path))]))
    sibling = next((file for split in layout.by_split for file in layout.files(split)), [*members, File("", 0)][0])
    files = [sibling.beside(layout.root, name) for name in names if name not in shards]
    # Opening shows a broken link; the files of other configs are not hashed.
    return (
        files
        if entries
        else [file for file in files if not os.path.exists(file.path) or file.path.endswith((".md", ".json"))]
    )


def _compare(examined: list[Examined], entries: dict[str, Entry], layout: Layout) -> list[Finding]:
    """A manifest has the last word: it finds what the structure hides, and clears what only looked wrong."""
    unlisted = []
    for each in examined:
        if (entry := entries.get(relative(each.file, layout))) is None:
            unlisted.append(each.file.path)
        elif not each.damage and (damage := mismatch(each, entry)):
            each.damage, each.found.rows = damage, each.found.rows * (damage.code == codes.SIZE_MISMATCH)
        elif not each.damage:
            each.found.unfinished = False
            each.found.doubts = []
    fix = "Remove it, or write the manifest again."
    return [
        Finding(codes.NOT_IN_MANIFEST, "warning", f"{path} is not in the manifest.", fix, path) for path in unlisted
    ]


def _judge(layout: Layout, name: str | None, shards: list[Examined]) -> SplitResult:
    split = layout.by_split[name]
    expected: list[int | None] = [*split.part_rows] or [None] * len(shards)
    total = sum(shard.found.rows for shard in shards)
    is_sound = not any(shard.damage for shard in shards)
    # Several shards are not all cut exactly between batches: their writer leaves no marker.
    unmarked = len(shards) > 2 and all(shard.found.unfinished for shard in shards) and not split.part_rows
    adds_up = unmarked or (is_sound and total == split.stated_rows)
    damage = [against_metadata(shard, rows, adds_up) for shard, rows in zip(shards, expected, strict=True)]
    sound = [shard for shard, error in zip(shards, damage, strict=True) if not error]
    usual, is_exact = _usual_rows([shard.found.rows for shard in sound], len(shards), split.stated_rows)

    findings = []
    left_out = 0
    all_known = True
    for shard, error, rows in zip(shards, damage, expected, strict=True):
        if error:
            whole_rows, about = (rows, False) if rows is not None else (usual, not is_exact)
            findings.append(damage_finding(error, shard.found.rows, whole_rows, layout, about))
            left_out += max(shard.found.rows, whole_rows or 0)
            all_known &= not about and whole_rows is not None
        else:
            doubts = (plain_finding(doubt, "warning") for doubt in shard.found.doubts)
            findings += [dataclasses.replace(each, path=shard.file.path) for each in (*doubts, *shard.found.remarks)]
    if archives := [shard for shard in sound if shard.reader and shard.reader.key_column]:
        findings += [*webdataset.uneven(archives), *webdataset.raw_audio(archives)]
    odd = list(series.odd_schemas(sound, layout.kind == "hf", list(split.features)))
    excluded = {finding.path for finding in odd if finding.severity == "error"}
    left_out += sum(shard.found.rows for shard in sound if shard.file.path in excluded)
    if layout.style == "cache" and len(sound) == len(shards) and split.stated_rows not in (None, total):
        path = os.path.join(layout.root, INFO)
        message = f"{path} says that {name} has {split.stated_rows:,} rows, but its whole shards have {total:,}."
        findings.append(
            Finding(codes.ROW_COUNT_MISMATCH, "error", message, "Copy it and the shards from one build.", path)
        )
    whole = [shard for shard in sound if shard.file.path not in excluded]
    return SplitResult(shards, whole, findings + odd, left_out, all_known)


def _usual_rows(counts: list[int], shards: int, stated: int | None) -> tuple[int | None, bool]:
    """The rows of a damaged shard as the whole ones suggest them, and whether the stated total confirms that."""
    usual = round(statistics.median(counts)) if counts else None
    if usual is None or sum(abs(count - usual) > 1 for count in counts) > 1:  # the last is often short
        return None, False
    if stated is not None and shards == len(counts) + 1 and abs(stated - sum(counts) - usual) <= 1:
        return stated - sum(counts), True
    return usual, False
