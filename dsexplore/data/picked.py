"""The layout of files that the user has picked with a glob, braces or a list. Their order stays as it was given."""

import os
from collections.abc import Iterable, Sequence

from dsexplore.base.errors import DamagedFileError
from dsexplore.data import media_folder, partitions, selection
from dsexplore.data.formats import kind_by_name
from dsexplore.data.formats.folder import Root, medium
from dsexplore.data.layout import Layout, Split
from dsexplore.data.selection import NoDataError
from dsexplore.data.splits import folder_of
from dsexplore.storage.files import File
from dsexplore.storage.walking import UnlistedError

Found = tuple[File, bool]  # a file, and whether it was named rather than matched


def layout_of(name: str, found: Sequence[Found], mixed: bool, problems: Sequence[DamagedFileError] = ()) -> Layout:
    """`problems` says what could not be listed."""
    files = list(dict.fromkeys(file for file, _ in found))
    is_listed = not all(is_named for _, is_named in found)
    if layout := _of_media(name, files, is_listed):
        return layout
    try:
        chosen = _chosen(name, found, mixed)
    except NoDataError:
        if not any(isinstance(problem, UnlistedError) for problem in problems):
            raise
        return Layout(name, {None: Split([])}, style="matched", root=os.path.dirname(problems[0].path))
    root = _root(chosen if chosen[0].is_local else files)
    # pyarrow gives no partitions to one file that is opened by its name.
    columns = _partitions(root, chosen) if is_listed or len(files) > 1 else {}
    split = Split(chosen, partitions=columns)
    return Layout(name, {None: split}, style="matched" if is_listed else "named", root=root.path)


def _of_media(name: str, files: Sequence[File], is_listed: bool) -> Layout | None:
    if not any(medium(file.path) for file in files) or not (is_listed or files[0].is_local):
        return None
    root = _root(files)
    return media_folder.of_files(name, root, root.remote or {_below(root, file): file for file in files})


def shared_folder(folders: Iterable[str]) -> str:
    """The deepest above all of them. Unlike `commonpath`, it keeps the two slashes of a URL."""
    return "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071  (by whole names)


def _root(files: Sequence[File]) -> Root:
    """The folder that holds all the files."""
    if files[0].is_local:
        return Root(os.path.commonpath([os.path.abspath(folder) for folder in _folders(files)]))
    root = shared_folder({folder_of(file.path) for file in files})
    return Root(root, {file.path[len(root) + 1 :]: file for file in files})


def _folders(files: Iterable[File]) -> dict[str, File]:
    """One file for each of their folders."""
    return {os.path.dirname(file.path): file for file in files}


def _below(root: Root, file: File) -> str:
    path = os.path.abspath(file.path).replace(os.sep, "/") if file.is_local else file.path
    return path[len(root.path) :].lstrip("/")


def _folders_below(root: Root, files: Iterable[File]) -> dict[str, str]:
    return {folder: folder_of(_below(root, file)) for folder, file in _folders(files).items()}


def _chosen(name: str, found: Sequence[Found], mixed: bool) -> list[File]:
    """All that were named, as often as they were, and once each the data among those that were matched."""
    named = {file for file, is_named in found if is_named}
    matched = [file for file in dict.fromkeys(file for file, _ in found) if file not in named]
    kinds = selection.kinds_of(matched, name) if matched or not named else {}
    if not mixed:
        selection.require_one_kind(kinds, name)
    waiting = set(kinds)
    if waiting:
        root = _root(list(kinds))
        below = _folders_below(root, kinds)
        aliases = root.aliases(below.values())
        waiting = {file for file in kinds if not aliases or below[os.path.dirname(file.path)] not in aliases}
    chosen = []
    for file, is_named in found:
        if is_named or file in waiting:
            chosen.append(file)
            waiting.discard(file)
    return chosen


def _partitions(root: Root, files: Sequence[File]) -> dict[str, partitions.Partition]:
    """The folder that they all share may be a partition too."""
    above = root.path.replace(os.sep, "/").split("/")
    shared: list[str] = []
    while above and partitions.is_partition(above[-1]):
        shared.insert(0, above.pop())
    below = {folder: "/".join([*shared, path]) for folder, path in _folders_below(root, files).items()}
    if not any("=" in path for path in below.values()):
        return {}
    tables = (file.path for file in files if kind_by_name(file.path) in partitions.KINDS)
    return partitions.partitions({path: below[os.path.dirname(path)] for path in tables})
