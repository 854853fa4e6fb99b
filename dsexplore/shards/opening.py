"""`dx.open`: from whatever the user has to its layout."""

import dataclasses
import inspect
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from dsexplore.errors import OptionError, SourceError, StorageError
from dsexplore.media import stem_names
from dsexplore.optional import is_instance
from dsexplore.secrets import redact
from dsexplore.shards import hub, huggingface, media_folder
from dsexplore.shards.data import Data
from dsexplore.shards.formats.base import ReadOptions
from dsexplore.shards.formats.live import DatasetReader, StreamReader
from dsexplore.shards.formats.objects import reader_for
from dsexplore.shards.formats.song_folder import SongReader
from dsexplore.shards.layout import Layout, Split
from dsexplore.shards.selection import SPLIT_WORDS, data_files, kind_of
from dsexplore.shards.shard import Shard
from dsexplore.sources.files import File
from dsexplore.sources.listing import expand, files_in, not_found, path_order
from dsexplore.sources.urls import NoObjectError, expand_url, is_url
from dsexplore.units import listed


def open(
    source: Any,
    *,
    split: str | None = None,
    key: str | Sequence[str] | None = None,
    config: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    quoted: bool | None = None,
    bad_lines: str | None = None,
) -> Data:
    """Open a file, folder, glob, brace pattern, URL, `pipe:` command, a list of those, a Hub name or a dataset object.

    `split` picks a split, `key` the HDF5 arrays or the JSON list that make the rows, and `config` one dataset of
    several. The rest settle what a text file leaves open, and its error says which one to pass: the `encoding`, the
    `delimiter`, the `decimal` mark, whether there is a `header`, the lines above it (`skip_rows`), whether fields can
    be `quoted`, and whether to "skip" or "pad" `bad_lines`.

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
    )
    if isinstance(source, Data):
        return Data(source._layout, split or source.split, options)
    return Data(layout_of(source, config, storage_options), split, options)


def options_of(source: Any) -> ReadOptions:
    """Data that is open already keeps the options that it was opened with."""
    return source._options if isinstance(source, Data) else ReadOptions()


def layout_of(
    source: Any, config: str | None = None, options: Mapping[str, Any] | None = None, mixed: bool = False
) -> Layout:
    """The splits and files of a source. No shard has to be readable, and with `mixed` they may differ in format."""
    if isinstance(source, Data):
        return source._layout
    if is_instance(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        splits = {str(name): Split([partial(_live_shard, dataset)]) for name, dataset in source.items()}
        return Layout(type(source).__name__, dict(splits.items()), "hf")
    if is_instance(source, "datasets", "Dataset", "IterableDataset"):
        name = str(source.split) if source.split else None
        return Layout(type(source).__name__, {name: Split([partial(_live_shard, source)])}, "hf")
    if isinstance(source, Mapping) and source and all(map(_is_split, source, source.values())):
        return _joined({str(name): layout_of(each, config, options, mixed) for name, each in source.items()})
    if inspect.isgenerator(source) or isinstance(source, map):
        source = _paths_or_samples(source)
    if not (patterns := _patterns(source)):
        return _object_layout(source)
    name = redact(patterns[0]) + (f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else "")
    if any(map(is_url, patterns)):
        return _remote_layout(name, patterns, config, options, mixed)
    if len(patterns) == 1 and not isinstance(source, os.PathLike) and hub.is_name(patterns[0]):
        return _hub_layout(patterns[0], config, options)
    return _local_layout(name, patterns, config, mixed)


def _local_layout(name: str, patterns: list[str], config: str | None, mixed: bool) -> Layout:
    paths = [path for pattern in patterns for path in expand(pattern, len(patterns) == 1)]
    if not any(os.path.lexists(path) for path, _ in paths):
        raise not_found(patterns[0])
    folder = paths[0][0] if len(paths) == 1 and os.path.isdir(paths[0][0]) else None
    if folder and (layout := huggingface.layout_of(folder, config)):
        return layout
    if config is not None:
        raise OptionError(f"config= picks a dataset in a Hugging Face cache, which {name} is not. Leave it out.")
    if folder and (layout := media_folder.of_folder(name, folder)):
        return layout
    files: dict[File, bool] = {}
    for path, named in paths:
        found = dict.fromkeys(files_in(path), False) if os.path.isdir(path) else {File.at(path): named}
        files.update({file: named or files.get(file, False) for file, named in found.items()})
    if not folder and files and (layout := media_folder.of_files(name, _common_folder(files), files)):
        return layout
    chosen = _chosen(files, name, mixed)
    if folder:
        layout = Layout(name, _by_name(chosen, folder), style="folder", root=folder)
        return layout if mixed else with_songs(layout)
    style: Any = "named" if all(files.values()) else "matched"
    return Layout(name, {None: Split(chosen)}, style=style, root=_common_folder(chosen))


def _common_folder(files: Iterable[File]) -> str:
    return os.path.commonpath({os.path.dirname(os.path.abspath(file.path)) for file in files})


def _hub_layout(name: str, config: str | None, options: Mapping[str, Any] | None) -> Layout:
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
        raise SourceError(f"{absent_too}, and on the Hub it {error.problem}. {error.fix}") from None
    except NoObjectError:
        raise SourceError(f"{absent_too} or on the Hub. For a private one, run `hf auth login`.") from None


def _object_layout(source: Any) -> Layout:
    if (reader := reader_for(source)) is None:
        raise SourceError(
            f"A {type(source).__name__} is not a source. Give a path, a glob, a list of those, a DataFrame, "
            "a dataset that can be indexed or iterated, or a dict of splits or of columns of one length."
        )
    part = Split([lambda _: Shard(f"<{reader.description}>", reader.size_bytes, lambda: reader)])
    return Layout(reader.description, {None: part}, reader.kind)


def _joined(layouts: dict[str, Layout]) -> Layout:
    """A source for each split, as in the `data_files` of `load_dataset`."""
    splits = {
        name: each.by_split[each.choose(name if name in each.by_split else None)] for name, each in layouts.items()
    }
    name, kinds = listed((each.name for each in layouts.values()), 3), {each.kind for each in layouts.values()}
    layout = Layout(name, dict(splits.items()), kinds.pop() if len(kinds) == 1 else None)
    if any(each.style == "live" for each in layouts.values()):
        return layout
    roots = [each.root if is_url(each.root) else os.path.abspath(each.root) for each in layouts.values()]
    root = "/".join(os.path.commonprefix([each.replace(os.sep, "/").split("/") for each in roots]))  # noqa: RUF071
    return dataclasses.replace(
        layout,
        style="named",
        root=root or "/",
        members=lambda: [file for each in layouts.values() for file in each.members()],
    )


def _chosen(files: dict[File, bool], name: str, mixed: bool) -> list[File]:
    """All that were named, and the data among those that were matched."""
    matched = [file for file, named in files.items() if not named]
    kept = set(data_files(matched, name, mixed) if matched or not files else [])
    return [file for file, named in files.items() if named or file in kept]


def _by_name(files: list[File], root: str) -> dict[str | None, Split]:
    """Splits, where every file names one and they are not all the same."""
    splits = defaultdict(list)
    for file in files:
        splits[huggingface.split_of(file, root)].append(file)
    return (
        {None: Split(files)}
        if None in splits or len(splits) < 2
        else {name: Split(each) for name, each in splits.items()}
    )


def _remote_layout(
    name: str, patterns: list[str], config: str | None, options: Mapping[str, Any] | None, mixed: bool
) -> Layout:
    if not all(map(is_url, patterns)):
        raise SourceError(f"{name} mixes local paths and URLs. Write each path as file://path.")
    files = dict(found for pattern in patterns for found in expand_url(pattern, options, len(patterns) == 1))
    folders = [file.path.rpartition("/")[0].split("/") for file in files]
    root = "/".join(os.path.commonprefix(folders))  # noqa: RUF071  (of lists, so by whole parts)
    if is_repository := len(patterns) == 1 and hub.REPOSITORY.fullmatch(patterns[0]):
        root = patterns[0].rstrip("/")
    is_listed = config is None and not all(files.values())
    if is_listed and (layout := media_folder.of_files(name, root, files)):
        return layout
    if is_repository:
        return Layout(name, huggingface.repository(list(files), root, config), "hf", "matched", root, config=config)
    chosen = _chosen(files, name, mixed)
    splits: dict[str | None, list[File]] = defaultdict(list)
    has_splits = any(file.path == f"{root}/{huggingface.DICT}" for file in files)  # as `save_to_disk` writes them
    for file in chosen:
        splits[file.path.split("/")[-2] if has_splits else None].append(file)
    is_saved = any(file.path.endswith(f"/{huggingface.STATE}") for file in files)
    by_split = {split: Split(parts) for split, parts in splits.items()}
    return Layout(name, by_split, "hf" if is_saved else None, "named" if all(files.values()) else "matched", root)


def layout_on_disk(source: Any, config: str | None, options: Mapping[str, Any] | None, or_live: bool = False) -> Layout:
    """The layout of the files behind a source, also where that is a loaded dataset. `or_live` takes one with none."""
    layout = source._layout if isinstance(source, Data) else None
    if layout and layout.style != "live":
        return layout_of(layout.root, mixed=True) if layout.style == "folder" else layout
    if is_instance(source, "datasets", "Dataset", "DatasetDict"):
        each = source.values() if isinstance(source, dict) else [source]
        source = list(dict.fromkeys(entry["filename"] for dataset in each for entry in dataset.cache_files)) or source
    layout = layout or layout_of(source, config, options, mixed=True)
    if layout.style == "live" and not or_live:
        raise SourceError(
            f"This {layout.name} has no files on disk. Name the folder or the files that it comes from, "
            "or check its rows with deep=True."
        )
    return layout


def with_songs(layout: Layout) -> Layout:
    """Where folders hold the stems of a song each, a folder is a row."""
    root, files = layout.root, [file for split in layout.by_split for file in layout.files(split)]
    files.sort(key=lambda file: path_order(os.path.dirname(file.path)))
    folders = defaultdict(list)
    for file in files:
        folders[os.path.dirname(file.path)].append(file)
    songs = sum(stem_names.are_one_song(stem_names.of_file(file.path) for file in each) for each in folders.values())
    if layout.style != "folder" or 2 * songs <= len(folders) or kind_of(files) != SongReader.kind:
        return layout

    def shard(folder: str, _options: ReadOptions) -> Shard:
        name = os.path.relpath(folder, root).replace(os.sep, "/")
        reader = SongReader(os.path.basename(os.path.abspath(root)) if name == "." else name, folders[folder])
        return Shard(folder, sum(file.size_bytes or 0 for file in folders[folder]), lambda: reader)

    return dataclasses.replace(layout, by_split={None: Split([partial(shard, folder) for folder in folders])})


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_split(name: Any, source: Any) -> bool:
    """Of an entry in a dict, which may else be a column such as "train_loss"."""
    is_dataset = _is_path(source) or hasattr(source, "columns") or is_instance(source, "datasets", "Dataset")
    return is_dataset or any(str(name).lower() in words.split("|") for words in SPLIT_WORDS.values())


def _paths_or_samples(source: Iterator[Any]) -> Any:
    """`Path.glob` gives its paths one by one, and in no order."""
    first = list(islice(source, 1))
    if first and not isinstance(first[0], os.PathLike):
        return (sample for sample in chain(first, source))
    return sorted([*first, *source], key=lambda path: path_order(str(path)))


def _patterns(source: Any) -> list[str]:
    """The paths and URLs of a source, or none where it is an object."""
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries:
        raise SourceError("The list of files is empty. If a glob made it, check the pattern.")
    return [os.fspath(entry) for entry in entries] if all(map(_is_path, entries)) else []


def _live_shard(dataset: Any, _options: ReadOptions) -> Shard:
    reader = DatasetReader(dataset) if is_instance(dataset, "datasets", "Dataset") else StreamReader(dataset)
    return Shard(f"<{type(dataset).__name__}>", reader.size_bytes, lambda: reader)
