"""The layout of a folder, whether local, remote or a repository of the Hub: its config, its data and its splits."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError, OptionError
from dsexplore.base.spelling import option
from dsexplore.base.units import listed
from dsexplore.data import card, media_folder, notes, partitions, selection
from dsexplore.data.card import Config
from dsexplore.data.formats import kind_by_name
from dsexplore.data.formats.folder import Root, medium
from dsexplore.data.layout import Layout, Split
from dsexplore.data.selection import NoDataError
from dsexplore.data.splits import Division, folder_of
from dsexplore.storage.files import File
from dsexplore.storage.listing import files_in
from dsexplore.storage.walking import UnlistedError

FEW_CONFIGS = 64  # with more, asking each of them for each file would take long


class _Listing:
    """The files that a config takes, folder by folder. It can be gone through again, and holds none of them."""

    def __init__(self, root: Root, config: Config, configs: list[Config]) -> None:
        self._root = root
        self._config = config
        self._configs = configs
        self.problems: list[DamagedFileError] = []
        self.unclaimed: list[str] = []  # the data that no config takes

    def __iter__(self) -> Iterator[tuple[str, list[str]]]:
        self.problems = []
        self.unclaimed = []
        for folder, names in self._root.walk(self.problems):
            if self._config.takes_all:
                yield folder, names
            else:
                yield folder, [name for name in names if self._takes(_path(folder, name))]

    def _takes(self, path: str) -> bool:
        if self._config.takes(path):
            return True
        may_be_lost = 0 < len(self._configs) <= FEW_CONFIGS and (kind_by_name(path) or medium(path))
        if may_be_lost and not any(config.takes(path) for config in self._configs):
            self.unclaimed.append(path)
        return False


def _path(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def layout_of(name: str, root: Root, config: str | None, mixed: bool = False, is_repository: bool = False) -> Layout:
    """With `mixed`, the files may differ in format. What could not be listed is among the layout's problems."""
    configs, problems = _configs(root)
    chosen = _choose(name, root, configs, config, is_repository)
    listing = _Listing(root, chosen, configs)
    layout = _of_listing(name, root, listing, chosen, mixed)
    problems += _empty_splits(root, chosen, layout)
    unclaimed = [path for path in listing.unclaimed if _is_data(path, is_media=layout.kind == "folder")]
    if is_repository:
        by_split: dict[str | None, Split] = {split or "train": parts for split, parts in layout.by_split.items()}
        layout = dataclasses.replace(layout, by_split=by_split, kind=layout.kind or "hf")
    return dataclasses.replace(
        layout,
        style="folder" if root.remote is None else "matched",
        root=root.path,
        problems=[*problems, *layout.problems, *not_shown_by_rows(listing.problems, layout)],
        notes=[*layout.notes, *notes.left_out(root, unclaimed, kept=unclaimed)],
        config=chosen.name,
        data_dir=chosen.folder.rstrip("/") if chosen.name is None else "",
        other_configs=[other.name or "" for other in configs if other is not chosen],
        members=partial(_members, root),
    )


def _of_listing(name: str, root: Root, listing: _Listing, config: Config, mixed: bool) -> Layout:
    try:
        return media_folder.of_folder(name, root, listing, config) or _of_shards(name, root, listing, config, mixed)
    except NoDataError:
        if config.patterns is None and not any(isinstance(each, UnlistedError) for each in listing.problems):
            raise
        return Layout(name, dict.fromkeys(config.patterns or [None], Split([])))


def _members(root: Root) -> list[File]:
    return files_in(root.path, []) if root.remote is None else list(root.remote.values())


def _empty_splits(root: Root, config: Config, layout: Layout) -> Iterator[DamagedFileError]:
    """As where only a part of a repository was downloaded."""
    for split, patterns in (config.patterns or {}).items():
        if not layout.by_split[split].parts:
            problem = f"puts {listed(patterns, 3)} into the split {split}, but that matches no data file"
            yield DamagedFileError(root.join(card.README), problem, "Copy those files too.", codes.MISSING_SHARD)


def _is_data(path: str, is_media: bool) -> bool:
    if is_media:
        return medium(path) is not None
    return kind_by_name(path) is not None and not selection.is_beside_data(path)


def not_shown_by_rows(problems: list[DamagedFileError], layout: Layout) -> list[DamagedFileError]:
    """A link to nothing that is a shard or a row tells of itself when it is read."""
    shards = {file.path for split in layout.by_split for file in layout.files(split)} if problems else set()
    unique = {problem.path: problem for problem in problems if problem.path not in shards}
    return [problem for path, problem in unique.items() if not (layout.kind == "folder" and medium(path))]


def _configs(root: Root) -> tuple[list[Config], list[DamagedFileError]]:
    try:
        return card.read_configs(root.file(card.README)) if root.has(card.README) else [], []
    except DamagedFileError as error:
        return [], [error]


def _choose(name: str, root: Root, configs: list[Config], wanted: str | None, is_repository: bool) -> Config:
    """In a repository whose card has no configs, a folder serves as one, as `data_dir=` does in `load_dataset`."""
    if configs:
        return card.choose(configs, wanted, name)
    if wanted is None:
        return Config()
    if not is_repository:
        raise no_configs(name)
    for folder in (wanted.strip("/"), f"data/{wanted}"):
        if any(f"{below}/".startswith(f"{folder}/") for below, _ in root.walk([])):
            return Config(folder=f"{folder}/")
    raise OptionError(
        f"{name} has no config {wanted!r}: its README states none. "
        f"Name a folder of it, or leave {option('config')} out."
    )


def no_configs(name: str) -> OptionError:
    """The error for `config=` on a source that has none."""
    return OptionError(
        f"{option('config')} picks a dataset in a Hugging Face cache or a README's configs, "
        f"and {name} has neither. Leave it out."
    )


def _of_shards(name: str, root: Root, listing: _Listing, config: Config, mixed: bool) -> Layout:
    files = {path: root.file(path) for path in _paths(listing, config)}
    kinds, division = _data(name, files, config)
    kept = {split: _once(root, division.paths(split)) for split in division.groups}
    used = [path for own in kept.values() for path in own]
    if not mixed:
        selection.require_one_kind({files[path]: kind for path, kind in kinds.items()}, name)
    columns = partitions.partitions(
        {files[path].path: folder_of(path) for path in used if kinds[path] in partitions.KINDS}
    )
    by_split = {split: Split([files[path] for path in own], partitions=columns) for split, own in kept.items()}
    # A second name of a folder that is in a split is not lost.
    lost = sorted(set(_once(root, [*used, *division.left_out])) - set(used)) if division.left_out else []
    remarks = [
        *notes.of_division(root, division),
        *notes.of_links(root, root.linked(map(folder_of, used))),
        *notes.left_out(root, lost, used),
    ]
    return Layout(name, by_split, notes=remarks, left_out=[files[path] for path in lost])


def _paths(listing: _Listing, config: Config) -> list[str]:
    """Those that are listed, and those that the config says have to be there."""
    paths = {_path(folder, name) for folder, names in listing for name in names} | set(config.named_paths)
    if any(partitions.is_partition(name) for path in paths for name in path.split("/")[:-1]):
        paths = {path for path in paths if not partitions.is_bookkeeping(path)}
    return sorted(paths)


def _data(name: str, files: Mapping[str, File], config: Config) -> tuple[dict[str, str], Division]:
    """The format of each data file, and their splits."""
    found = selection.kinds_of(list(files.values()), name, named=[files[path] for path in config.named_paths])
    kinds = {path: found[file] for path, file in files.items() if file in found}
    division = config.divide(list(kinds), has_classes=set(kinds.values()) == {"audio"})
    absent_splits, tables = _passed_over(files, kinds, division, config)
    if None in division.groups and len(absent_splits) > 1 and len(tables) > len(kinds):  # the others are the strays
        division = config.divide(sorted([*tables, *kinds]))
        return {path: kind_by_name(path) or "" for path in tables}, division
    division.left_out += tables
    return kinds, division


def _passed_over(
    files: Mapping[str, File], kinds: Mapping[str, str], division: Division, config: Config
) -> tuple[list[str], list[str]]:
    """The splits that only files of another format are named after, and those files."""
    others = config.divide([path for path in files if path not in kinds and _is_data(path, is_media=False)])
    absent_splits = [split for split in others.groups if split and split not in division.groups]
    tables = sorted({path for split in absent_splits for path in others.paths(split)})
    if "json" not in kinds.values() and len(tables) <= selection.SETTINGS_FILES:
        tables = [path for path in tables if not selection.is_document(files[path])]
    return absent_splits, tables


def _once(root: Root, paths: list[str]) -> list[str]:
    """Without the files that a link to their folder gives a second time."""
    aliases = root.aliases(map(folder_of, paths))
    return [path for path in paths if folder_of(path) not in aliases]
