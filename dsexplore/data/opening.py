"""`dx.open`: from whatever the user has to its layout."""

import dataclasses
import inspect
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice

from dsexplore.base.aliases import Dataset, Value
from dsexplore.base.errors import DamagedFileError, SourceError, StorageError
from dsexplore.base.optional import is_instance
from dsexplore.base.secrets import redact
from dsexplore.base.spelling import option
from dsexplore.base.units import listed
from dsexplore.data import folders, hub, huggingface, picked
from dsexplore.data.data import Data
from dsexplore.data.formats.base import ReadOptions
from dsexplore.data.formats.folder import Root
from dsexplore.data.formats.live import DatasetReader, StreamReader
from dsexplore.data.formats.objects import reader_for
from dsexplore.data.formats.song_folder import SongReader
from dsexplore.data.layout import Layout, Split
from dsexplore.data.selection import kind_of
from dsexplore.data.shard import Shard
from dsexplore.data.splits import SPLIT_OF_WORD
from dsexplore.songs.folders import are_songs, by_song
from dsexplore.storage.files import File
from dsexplore.storage.listing import expand, files_in, not_found, path_order
from dsexplore.storage.recipes.shard_lists import _split_list
from dsexplore.storage.urls import NoObjectError, expand_url, is_url, told_apart
from dsexplore.storage.walking import UnlistedError

StorageOptions = Mapping[str, object]  # for fsspec


def open(
    source: object,
    *,
    split: str | None = None,
    key: str | Sequence[str] | None = None,
    config: str | None = None,
    storage_options: StorageOptions | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    quoted: bool | None = None,
    bad_lines: str | None = None,
    numbers: str | None = None,
    orient: str | None = None,
) -> Data:
    """Open a file, folder, glob, brace pattern, URL, `pipe:` command, a list of those, a Hub name or a dataset object.

    `split` picks a split, `key` the HDF5 arrays or the JSON list that make the rows, and `config` one dataset of
    several. The rest settle what a text file leaves open, and its error says which one to pass: the `encoding`, the
    `delimiter`, the `decimal` mark, whether there is a `header`, the lines above it (`skip_rows`), whether fields can
    be `quoted`, whether to "skip" or "pad" `bad_lines`, whether `numbers` are "loose" or "strict", and the `orient`
    of a JSON object of objects.

    >>> dx.open("train-{0000..0006}.tar").head()
    >>> dx.open("features.h5", key=["x", "y"])[0]
    >>> dx.open("prices.csv", encoding="cp1252", skip_rows=2).summary()
    """
    options = options_of(source).but(
        key=key,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        quoted=quoted,
        bad_lines=bad_lines,
        numbers=numbers,
        orient=orient,
    )
    if isinstance(source, Data):
        return source._again(split, options)
    layout = layout_of(source, config, storage_options)
    layout.require_listed()
    for problem in layout.problems:
        warnings.warn(str(problem), stacklevel=2)
    for note in layout.notes:
        warnings.warn(f"{note.message} {note.fix}".strip(), stacklevel=2)
    data = Data(layout, split, options)
    for doubt in data._lead.doubts():
        warnings.warn(str(doubt), stacklevel=2)
    return data


def options_of(source: object) -> ReadOptions:
    """Data that is open already keeps the options that it was opened with."""
    return source._options if isinstance(source, Data) else ReadOptions()


def layout_of(
    source: object, config: str | None = None, options: StorageOptions | None = None, mixed: bool = False
) -> Layout:
    """The splits and files of a source. No shard has to be readable, and with `mixed` they may differ in format."""
    if isinstance(source, Data):
        return source._layout
    if is_instance(source, "datasets", "Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict"):
        return _loaded_layout(source)
    if isinstance(source, Mapping) and source and all(map(_is_split, source, source.values())):
        return _joined({str(name): layout_of(each, config, options, mixed) for name, each in source.items()})
    if inspect.isgenerator(source) or isinstance(source, map):
        source = _paths_or_samples(source)
    patterns = _patterns(source)
    if not patterns:
        return _object_layout(source)
    name = redact(patterns[0])
    if len(patterns) > 1:
        name += f" and {len(patterns) - 1:,} more"
    if any(map(is_url, patterns)):
        return _remote_layout(name, patterns, config, options, mixed)
    if len(patterns) == 1 and not isinstance(source, os.PathLike) and hub.is_name(patterns[0]):
        return _hub_layout(patterns[0], config, options)
    return _local_layout(name, patterns, config, mixed)


def _loaded_layout(source: Dataset) -> Layout:
    """Of an object of `datasets`."""
    by_split: dict[str | None, Dataset]
    if isinstance(source, dict):
        by_split = {str(name): dataset for name, dataset in source.items()}
    else:
        by_split = {str(source.split) if source.split else None: source}
    splits = {name: Split([partial(_live_shard, dataset)]) for name, dataset in by_split.items()}
    return Layout(type(source).__name__, splits, "hf")


def _local_layout(name: str, patterns: list[str], config: str | None, mixed: bool) -> Layout:
    problems: list[DamagedFileError] = []
    paths = [path for pattern in patterns for path in expand(pattern, len(patterns) == 1, problems)]
    if not problems and not any(os.path.lexists(path) for path, _ in paths):
        raise not_found(patterns[0])
    if len(paths) == 1 and os.path.isdir(paths[0][0]):
        folder, _ = paths[0]
        layout = huggingface.layout_of(folder, config) or folders.layout_of(name, Root(folder), config, mixed)
        if not mixed:
            layout = with_songs(layout)
    elif config is not None:
        raise folders.no_configs(name)
    else:
        files: list[picked.Found] = []
        for path, named in paths:
            if os.path.isdir(path):
                files += [(file, False) for file in files_in(path, problems)]
            else:
                files.append((File.at(path), named))
        layout = picked.layout_of(name, files, mixed, problems)
    return dataclasses.replace(layout, problems=[*folders.not_shown_by_rows(problems, layout), *layout.problems])


def _hub_layout(name: str, config: str | None, options: StorageOptions | None) -> Layout:
    if layout := hub.cached(name, config):
        return dataclasses.replace(layout, name=name)
    absent = not_found(name)
    if "/" not in name:
        raise absent
    absent_too = f"{absent} Nor is it a dataset in {os.path.dirname(hub.caches()[0])}"
    if hub.is_offline():
        raise SourceError(f"{absent_too}, and offline mode rules out the Hub.")
    try:
        return _remote_layout(name, [f"hf://datasets/{name}"], config, options, False)
    except StorageError as error:
        fix = f"{error.fix} As a path, {absent_too}."
        raise StorageError(error.path, error.problem, fix, error.code) from None
    except NoObjectError:
        raise SourceError(f"{absent_too} or on the Hub. For a private one, run `hf auth login`.") from None


def _object_layout(source: object) -> Layout:
    reader = reader_for(source)
    if reader is None:
        raise SourceError(
            f"A {type(source).__name__} is not a source. Give a path, a glob, a list of those, a DataFrame, "
            "a dataset that can be indexed or iterated, or a dict of splits or of columns of one length."
        )
    part = Split([lambda _: Shard(f"<{reader.description}>", reader.size_bytes, lambda: reader)])
    return Layout(reader.description, {None: part}, reader.kind)


def _joined(layouts: dict[str, Layout]) -> Layout:
    """A source for each split, as in the `data_files` of `load_dataset`."""
    parts = list(layouts.values())
    splits: dict[str | None, Split] = {name: _own_split(name, layout) for name, layout in layouts.items()}
    kinds = {part.kind for part in parts}
    layout = Layout(
        listed((part.name for part in parts), 3),
        splits,
        kinds.pop() if len(kinds) == 1 else None,
        problems=[problem for part in parts for problem in part.problems],
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
    )
    if any(part.style == "live" for part in parts):
        return layout
    return dataclasses.replace(layout, style="named", root=_shared_root(parts), members=partial(_media_files, parts))


def _own_split(name: str, layout: Layout) -> Split:
    """The split of that name, or else the usual one."""
    return layout.by_split[layout.choose(name if name in layout.by_split else None)]


def _shared_root(layouts: list[Layout]) -> str:
    roots = [each.root if is_url(each.root) else os.path.abspath(each.root) for each in layouts]
    return picked.shared_folder(root.replace(os.sep, "/") for root in roots) or "/"


def _media_files(layouts: list[Layout]) -> list[File]:
    return [file for layout in layouts if layout.kind == "folder" for file in layout.members()]


def _remote_layout(
    name: str, patterns: list[str], config: str | None, options: StorageOptions | None, mixed: bool
) -> Layout:
    if not all(map(is_url, patterns)):
        raise SourceError(f"{name} mixes local paths and URLs. Write each path as file://path.")
    try:
        found = [entry for pattern in patterns for entry in expand_url(pattern, options, len(patterns) == 1)]
    except UnlistedError as error:
        return Layout(name, {None: Split([])}, style="matched", root=name, problems=[error])
    found = told_apart(found)
    if _is_saved(found):
        return _saved_layout(name, found, mixed)
    if len(patterns) == 1 and (root := _one_folder([file for file, _ in found])):
        return folders.layout_of(name, root, config, mixed, is_repository=bool(hub.REPOSITORY.fullmatch(patterns[0])))
    if config is not None:
        raise folders.no_configs(name)
    return picked.layout_of(name, found, mixed)


def _one_folder(files: list[File]) -> Root | None:
    """The remote folder whose listing these files are, if so."""
    places = [file.place for file in files if file.place]
    if len(places) < len(files) or len({folder for folder, _ in places}) != 1:
        return None
    return Root(places[0][0], {below: file for (_, below), file in zip(places, files, strict=True)})


def _is_saved(found: list[picked.Found]) -> bool:
    """Whether remote files are what `save_to_disk` writes."""
    names = {file.path.rpartition("/")[2] for file, _ in found}
    return huggingface.STATE in names and any(map(huggingface.SAVED_SHARD.fullmatch, names))


def _saved_layout(name: str, found: list[picked.Found], mixed: bool) -> Layout:
    layout = dataclasses.replace(picked.layout_of(name, found, mixed), kind="hf")
    if not any(file.path == f"{layout.root}/{huggingface.DICT}" for file, _ in found):
        return layout
    splits: dict[str | None, list[File]] = defaultdict(list)
    for file in layout.files(None):
        splits[file.path.split("/")[-2]].append(file)
    return dataclasses.replace(layout, by_split={split: Split(files) for split, files in splits.items()})


def layout_on_disk(
    source: object, config: str | None, options: StorageOptions | None, or_live: bool = False, in_part: bool = False
) -> Layout:
    """The layout of the files behind a source as they are now, also where that is a loaded dataset.

    `or_live` takes a source with no files, and `in_part` one with a folder that cannot be listed.
    """
    if is_instance(source, "datasets", "Dataset", "DatasetDict"):
        source = _cache_files(source) or source
    layout = _as_now(source._layout) if isinstance(source, Data) else layout_of(source, config, options, mixed=True)
    if layout.style == "live" and not or_live:
        raise SourceError(
            f"This {layout.name} has no files on disk. Name the folder or the files that it comes from, "
            f"or check its rows with {option('deep', True)}."
        )
    if not in_part:
        layout.require_listed()
    return layout


def _cache_files(loaded: Dataset) -> list[str]:
    datasets = loaded.values() if isinstance(loaded, dict) else [loaded]
    return list(dict.fromkeys(entry["filename"] for dataset in datasets for entry in dataset.cache_files))


def _as_now(layout: Layout) -> Layout:
    """The files of data that was opened a while ago may have changed."""
    if layout.style == "folder":
        return layout_of(layout.root, layout.config, mixed=True)
    by_split = {}
    for name, split in layout.by_split.items():
        parts = [part.again() if isinstance(part, File) and part.is_local else part for part in split.parts]
        by_split[name] = dataclasses.replace(split, parts=parts)
    return dataclasses.replace(layout, by_split=by_split)


def with_songs(layout: Layout) -> Layout:
    """Where folders hold the stems of a song each, a folder is a row."""
    if layout.style != "folder":
        return layout
    songs = {split: _by_folder(layout.files(split)) for split in layout.by_split}
    if not _are_songs([files for own in songs.values() for files in own.values()]):
        return layout
    by_split = {
        split: Split([partial(_song_shard, layout.root, folder, files) for folder, files in own.items()])
        for split, own in songs.items()
    }
    return dataclasses.replace(layout, by_split=by_split)


def _by_folder(files: list[File]) -> dict[str, list[File]]:
    found = defaultdict(list)
    for file in files:
        found[os.path.dirname(file.path)].append(file)
    return {folder: list(own) for folder, own in by_song(found).items()}


def _are_songs(groups: list[list[File]]) -> bool:
    """Whether most of them are."""
    paths = [[file.path for file in files] for files in groups]
    return are_songs(paths, File.at) and kind_of([file for files in groups for file in files]) == SongReader.kind


def _song_shard(root: str, folder: str, files: list[File], _options: ReadOptions) -> Shard:
    name = os.path.relpath(folder, root).replace(os.sep, "/")
    reader = SongReader(os.path.basename(os.path.abspath(root)) if name == "." else name, files)
    return Shard(folder, sum(file.size_bytes or 0 for file in files), lambda: reader)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_split(name: object, source: object) -> bool:
    """Of an entry in a dict, which may else be a column such as "train_loss"."""
    is_dataset = _is_path(source) or hasattr(source, "columns") or is_instance(source, "datasets", "Dataset")
    return is_dataset or str(name).lower() in SPLIT_OF_WORD


def _paths_or_samples(source: Iterator[object]) -> object:
    """`Path.glob` gives its paths one by one, and in no order."""
    first = list(islice(source, 1))
    if first and not isinstance(first[0], os.PathLike):
        return (sample for sample in chain(first, source))  # a generator again, as messages name the type
    return sorted([*first, *source], key=lambda path: path_order(str(path)))


def _patterns(source: object) -> list[str]:
    """The paths and URLs of a source, or none where it is an object."""
    entries: Sequence[Value] = source if isinstance(source, list | tuple) else [source]
    if not entries:
        raise SourceError("The list of files is empty. If a glob made it, check the pattern.")
    if not all(map(_is_path, entries)):
        return []
    return [pattern for entry in entries for pattern in _split_list(os.fspath(entry))]


def _live_shard(dataset: Dataset, _options: ReadOptions) -> Shard:
    reader = DatasetReader(dataset) if is_instance(dataset, "datasets", "Dataset") else StreamReader(dataset)
    return Shard(f"<{type(dataset).__name__}>", reader.size_bytes, lambda: reader)
