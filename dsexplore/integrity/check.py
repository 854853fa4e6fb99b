"""`dx.check_data`: which files of a source are damaged, and how to load the rest."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

from dsexplore.base import codes
from dsexplore.base.aliases import Dataset
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.optional import is_instance
from dsexplore.base.secrets import redact
from dsexplore.base.units import counted, listed
from dsexplore.base.usercode import name_of
from dsexplore.data import opening
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.folder import FolderReader, medium
from dsexplore.data.layout import Layout
from dsexplore.data.selection import without_leftovers
from dsexplore.data.views.view import View
from dsexplore.integrity import loading, series, verdict
from dsexplore.integrity.damage import plain_finding
from dsexplore.integrity.files import Examined, Task, examine_all
from dsexplore.integrity.judging import SplitResult, judge
from dsexplore.integrity.manifest import compare, read_manifest, relative
from dsexplore.integrity.rows.check import Scanned, check_rows
from dsexplore.integrity.rows.judging import Judged, judge_rows
from dsexplore.integrity.rows.origins import with_origin
from dsexplore.integrity.rows.tokens import measure_of
from dsexplore.integrity.songs.check import check_songs
from dsexplore.integrity.writing import excuse_unfinished
from dsexplore.media.tokens import Tokenizer
from dsexplore.report.checks import Report, by_severity
from dsexplore.report.findings import Finding
from dsexplore.report.results import remember
from dsexplore.songs.folders import is_below_its_song
from dsexplore.storage.files import File
from dsexplore.storage.manifest import Entry
from dsexplore.storage.urls import expand_url, is_url
from dsexplore.storage.walking import UnlistedError

TYPED_PATHS = 20  # more would bury the suggested cell


def check_data(
    source: Dataset,
    *,
    deep: bool = False,
    tokenizer: Tokenizer = None,
    max_length: int | None = None,
    manifest: str | os.PathLike[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    storage_options: Mapping[str, object] | None = None,
    executor: Executor | None = None,
    key: str | Sequence[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    quoted: bool | None = None,
    bad_lines: str | None = None,
    numbers: str | None = None,
    orient: str | None = None,
) -> Report:
    """Name each damaged file of a source, in every split unless one is given. Local files need no network.

    It reads the structure only. `deep` also verifies the checksums that a format carries, and decodes every row, on
    all cores or on `executor`. `tokenizer` implies `deep`, and counts the rows that `max_length` would cut. `manifest`
    compares each file with what `dx.write_manifest` recorded. The options from `key` on are those of `dx.open`.

    >>> report = dx.check_data("hf_cache", config="cc3m-wds")
    >>> [finding.path for finding in report.findings]
    >>> [(finding.row, finding.key) for finding in dx.check_data("images/", deep=True).findings]
    """
    measure = measure_of(tokenizer, max_length)
    deep = deep or measure is not None
    if isinstance(source, View) and (not deep or manifest is not None):  # a view has no files of its own
        split = split or source.split
        source = source.source
    options = opening.options_of(source).but(key=key, encoding=encoding, delimiter=delimiter, decimal=decimal)
    options = options.but(header=header, skip_rows=skip_rows, quoted=quoted, bad_lines=bad_lines)
    options = options.but(numbers=numbers, orient=orient)
    if manifest is not None and not is_url(str(manifest)) and not os.path.lexists(os.path.expanduser(str(manifest))):
        raise OptionError(
            f"The manifest {manifest} does not exist. Check its path, or write one with dx.write_manifest."
        )
    layout = opening.layout_on_disk(source, config, storage_options, or_live=deep and manifest is None, in_part=True)
    # A loaded dataset may be shuffled or filtered, so its rows are its own and not those of its files.
    is_loaded = deep and is_instance(source, "datasets", "Dataset", "DatasetDict")
    of_rows = layout
    if deep:
        of_rows = opening.layout_of(source) if is_loaded else opening.with_songs(layout)
    findings = [*map(plain_finding, layout.problems), *_notable(layout, deep), *loading.unfinished(layout)]
    entries = _read_entries(manifest, layout, storage_options, findings)
    strays = layout.left_out if split is None else []
    files = _check_files(
        layout, _chosen(layout, None if is_loaded else split), strays, entries, options, deep, executor
    )
    findings += files.findings
    findings += _gaps(layout, files, findings)
    if layout.kind == "hf":
        findings += loading.late_variables()
    scanned = None
    judged = Judged()
    if deep or layout.kind == "folder":
        scanned = check_rows(of_rows, _chosen(of_rows, split), options, files.examined, files.at_fault, deep, executor)
        judged = judge_rows(scanned, measure)
        findings += [*map(plain_finding, scanned.damage), *_remarks(scanned), *judged.findings]
    of_songs = check_songs(scanned, findings, executor) if deep and scanned else ""
    if isinstance(source, View):
        findings = [with_origin(finding, source) for finding in findings]
    covered = verdict.coverage(deep, entries is not None, scanned, findings) + of_songs
    covered += _beyond_coverage(layout, len(strays))
    typed = _as_typed(source, {"config": config, **dataclasses.asdict(options)}, bool(storage_options))
    has_loaded_splits = is_instance(source, "datasets", "DatasetDict") and len(source) > 1 and not layout.splits
    call = verdict.Call(typed, split, options, has_loaded_splits)
    report = verdict.report(layout, files.by_split, by_severity(findings), covered, scanned, call)
    return remember(dataclasses.replace(report, pairs=judged.pairs, token_lengths=judged.token_lengths))


def _chosen(layout: Layout, split: str | None) -> list[str | None]:
    return list(layout.by_split) if split is None else [layout.choose(split)]


def _read_entries(
    manifest: str | os.PathLike[str] | None,
    layout: Layout,
    options: Mapping[str, object] | None,
    findings: list[Finding],
) -> dict[str, Entry] | None:
    """A manifest that cannot be used adds a finding, and the check goes on without it."""
    if manifest is None:
        return None
    try:
        path = os.path.expanduser(manifest)
        return read_manifest(expand_url(path, options)[0][0] if is_url(path) else File.at(path), layout)
    except DamagedFileError as error:
        findings.append(plain_finding(error))
        return None


@dataclasses.dataclass(frozen=True)
class _CheckedFiles:
    examined: dict[str, Examined]  # by path
    by_split: dict[str | None, SplitResult]
    findings: list[Finding]

    @property
    def at_fault(self) -> set[str]:
        """The paths of all but the whole shards."""
        return self.examined.keys() - {each.file.path for result in self.by_split.values() for each in result.whole}


def _check_files(
    layout: Layout,
    splits: list[str | None],
    strays: Sequence[File],
    entries: dict[str, Entry] | None,
    options: ReadOptions,
    deep: bool,
    executor: Executor | None,
) -> _CheckedFiles:
    """`strays` are the shards that are in no split."""

    def is_listed(file: File) -> bool:
        return entries is not None and relative(file, layout) in entries

    shards = [file for name in splits for file in layout.files(name)]
    others = _other_files(layout, entries)
    tasks = [Task(file, deep=deep, hash=is_listed(file), options=options) for file in shards]
    tasks += [Task(file, verify=False, deep=deep, hash=is_listed(file)) for file in others]
    tasks += [Task(file, hash=is_listed(file), options=options) for file in strays]
    results = examine_all(tasks, executor, "Checking")
    excuse_unfinished(results, [task.file for task in tasks])
    examined = {each.file.path: each for each in results}
    findings = [] if entries is None else compare(examined.values(), entries, layout)
    findings += _damage_beside_shards([*others, *strays], examined, layout)
    by_split = {name: judge(layout, name, [examined[file.path] for file in layout.files(name)]) for name in splits}
    for result in by_split.values():
        findings += result.findings
    return _CheckedFiles(examined, by_split, findings)


def _damage_beside_shards(files: list[File], examined: dict[str, Examined], layout: Layout) -> list[Finding]:
    told = {problem.path for problem in layout.problems if problem.code != codes.BAD_METADATA}
    paths = dict.fromkeys(file.path for file in files if file.path not in told)
    return [plain_finding(damage) for path in paths if (damage := examined[path].damage)]


def _gaps(layout: Layout, files: _CheckedFiles, findings: list[Finding]) -> list[Finding]:
    """The absent shards that no finding names yet, where the source is meant to have all of a series."""
    if layout.style not in ("folder", "matched", "snapshot", "saved"):
        return []
    named = {finding.path for finding in findings}
    paths = [shard.file.path for result in files.by_split.values() for shard in result.shards]
    paths = [path for path in paths if not is_below_its_song(path)]  # Slakh skips the numbers of silent stems
    return [gap for gap in series.gaps(paths) if gap.path not in named]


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


def _source_as_typed(source: Dataset) -> str:
    """A path as it is. Anything else by its variable, or else, for a short list of paths, written out."""
    if _is_plain_path(source):
        return repr(os.fspath(source))
    is_short_list = isinstance(source, list | tuple) and len(source) <= TYPED_PATHS and all(map(_is_plain_path, source))
    return name_of(source, repr(list(map(os.fspath, source))) if is_short_list else "source")


def _is_plain_path(source: Dataset) -> bool:
    return isinstance(source, str | os.PathLike) and redact(os.fspath(source)) == os.fspath(source)


def _as_typed(source: Dataset, options: dict[str, object], has_storage_options: bool) -> str:
    """The arguments that open the source again, without any secret."""
    words = [_source_as_typed(source)]
    words += [f"{name}={value!r}" for name, value in options.items() if value or value is False]
    if has_storage_options:
        words.append("storage_options=storage_options")
    return ", ".join(words)


def _remarks(scanned: Scanned) -> list[Finding]:
    """On folders as a whole. Splits that share their metadata each speak of their own files."""
    if scanned.layout.kind != "folder":
        return []
    readers = [piece.shard.reader for piece in scanned.pieces]
    return [each for reader in readers if isinstance(reader, FolderReader) for each in reader.remarks()]


def _other_files(layout: Layout, entries: dict[str, Entry] | None) -> list[File]:
    """What a manifest lists beside the shards, and the other links of a snapshot."""
    if entries:
        members = layout.members() if layout.kind == "folder" else []
        media = [relative(file, layout) for file in members if medium(file.path)]
        return _beside_shards([*entries, *media], layout, members)
    if layout.style != "snapshot":
        return []
    links = _beside_shards([relative(file, layout) for file in without_leftovers(layout.members())], layout, [])
    # Opening shows a broken link; the files of other configs are not hashed.
    return [file for file in links if not os.path.exists(file.path) or file.path.endswith((".md", ".json"))]


def _beside_shards(names: list[str], layout: Layout, members: list[File]) -> list[File]:
    """The files of these relative names that are no shards, on the storage of the source."""
    shards = [file for split in layout.by_split for file in layout.files(split)]
    taken = {relative(file, layout) for file in shards}
    sibling = next(iter(shards or members), File("", 0))
    return [sibling.beside(layout.root, name) for name in dict.fromkeys(names) if name not in taken]
