"""Folders of images or audio: a row is a file with its class, or a line of the folder's metadata."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsexplore.base import codes
from dsexplore.base.errors import DamagedFileError
from dsexplore.base.extensions import FOLDER_KINDS
from dsexplore.base.units import counted, listed
from dsexplore.data.formats import detect
from dsexplore.data.formats.base import (
    NO_LIMIT,
    BadRow,
    Column,
    FileReader,
    LineRow,
    Reader,
    ReadOptions,
    Row,
    columns_in,
)
from dsexplore.media.audio import Link
from dsexplore.report.findings import Finding
from dsexplore.storage import walking
from dsexplore.storage.files import File

FILE_COLUMNS = ("file_name", "filename", "file name", "file_path", "filepath", "file", "path")
Names: TypeAlias = NDArray[np.bytes_]  # a million Python strings would take several times the memory


def medium(name: str) -> str | None:
    """Whether a file's name is that of an image or of audio."""
    return FOLDER_KINDS.get(name[name.rfind(".") + 1 :].lower()) if "." in name else None


def by_folder(paths: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Each folder of these paths, with the sorted names of its files."""
    folders = defaultdict(list)
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        folders[folder].append(name)
    return list(folders.items())


def file_columns(keys: Sequence[str], column: str) -> dict[str, str]:
    """For each column of file names in metadata, the column of media that it becomes."""
    main = [key for known in FILE_COLUMNS for key in keys if key.lower() == known][:1]
    further = {key: key.removesuffix("_file_name") for key in keys if key.endswith("_file_name")}
    return dict.fromkeys(main, column) | further


@dataclass(frozen=True)
class Root:
    """The folder that names are relative to. One in remote storage comes with its listing."""

    path: str
    remote: Mapping[str, File] | None = None

    def join(self, name: str) -> str:
        return f"{self.path}/{name}" if self.remote else os.path.join(self.path, name.replace("/", os.sep))

    def file(self, name: str) -> File:
        if self.remote:
            return self.remote.get(name) or next(iter(self.remote.values())).beside(self.path, name)
        return File.at(self.join(name))

    def has(self, name: str) -> bool:
        return name in self.remote if self.remote else os.path.isfile(self.join(name))

    def walk(self, problems: walking.Problems) -> Iterator[tuple[str, list[str]]]:
        """Each folder below it, with the sorted names of its files."""
        if self.remote:
            yield from by_folder(self.remote)
            return
        for parent, _, names in walking.walk(self.path, problems):
            yield parent[len(self.path) :].replace(os.sep, "/").strip("/"), names

    @property
    def _on_disk(self) -> str | None:
        return self.path.removeprefix("file://") if not self.remote or self.path.startswith("file://") else None

    def linked(self, folders: Iterable[str]) -> set[str]:
        """Those of its folders that are reached through a link."""
        return set() if self._on_disk is None else walking.linked(self._on_disk, folders)

    def aliases(self, folders: Iterable[str]) -> set[str]:
        """Those that are only a second name of another one among them."""
        return set() if self._on_disk is None else walking.aliases(self._on_disk, folders)

    def value(self, name: str) -> dict[str, str | None]:
        """A file as `datasets` stores one."""
        if self.remote is None:
            return {"bytes": None, "path": self.join(name)}
        file = self.remote.get(name) or File(self.join(name), 0)
        return {"bytes": None, "path": Link(file.path, file.open)}


class FolderReader(Reader):
    """A row for each of `names`. `labels` has the class of each folder."""

    kind = "folder"
    key_column = "__key__"

    def __init__(self, root: Root, names: Names, column: str, labels: Mapping[str, str]) -> None:
        self._root = root
        self._names = names
        self._column = column
        self._labels = labels
        self.description = counted(len(names), f"{column} file")
        self.classes = frozenset(labels.values())
        if labels:
            self.description += f" in {counted(len(self.classes), 'class')}"

    def columns(self) -> list[Column]:
        columns = [Column("__key__", "__key__"), Column(self._column, self._column, self._column.title(), self._column)]
        if self._labels:
            columns.append(Column("label", "label", "class"))
        return columns

    def count(self, limit: int = NO_LIMIT) -> int:
        return len(self._names)

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        for name in map(os.fsdecode, self._names[start:stop]):
            row: Row = {"__key__": name, self._column: self._root.value(name)}
            if self._labels:
                row["label"] = self._labels.get(name.rpartition("/")[0])
            yield row

    def remarks(self) -> Iterator[Finding]:
        """What a check has to say of the folder as a whole."""
        return iter(())


class MetadataReader(FolderReader):
    """The rows of a metadata file. Where that serves several splits, `belongs` picks one's rows by their paths."""

    typed_by_value = True

    def __init__(
        self,
        root: Root,
        names: Names,
        column: str,
        name: str,
        file: File,
        options: ReadOptions,
        belongs: Callable[[list[str]], list[int]] | None,
    ) -> None:
        super().__init__(root, names, column, {})
        self._name = name
        self._file = file
        self._options = options
        self._belongs = belongs
        self.description += f" with {posixpath.basename(name)}"

    @cached_property
    def _table(self) -> FileReader:
        return detect(self._file, self._options)(self._file, self._options)

    @cached_property
    def _file_columns(self) -> dict[str, str]:
        keys = [column.key for column in self._table.columns()]
        if not (found := file_columns(keys, self._column)):
            problem = f"has no column file_name, only {listed(keys) or 'bad lines'}"
            fix = "Give that name to the column of paths, or open the file by itself."
            raise DamagedFileError(self._table.file.path, problem, fix, codes.BAD_METADATA)
        return found

    @cached_property
    def _own_rows(self) -> Sequence[int] | None:
        if self._belongs is None:
            return None
        key = next(iter(self._file_columns))
        return self._belongs([self._relative(row.get(key)) for row in self._table.rows()])

    def _relative(self, stored: object) -> str:
        """A name in the metadata as one below the root."""
        name = "" if stored is None else str(stored).strip().replace("\\", "/")
        if not name:
            return ""
        if os.path.isabs(name) and self._root.remote is None:
            return os.path.relpath(name, self._root.path or ".").replace(os.sep, "/")
        return posixpath.normpath(posixpath.join(posixpath.dirname(self._name), name))

    def _other(self, key: str) -> str:
        """The key of any other column, which may have the name of one of media."""
        return f"{key}.1" if key in self._file_columns.values() else key

    def _columns(self, stored: list[Column]) -> list[Column]:
        hints = {key: self._column if key == self._column else "media" for key in self._file_columns.values()}
        media = [Column(key, key, hint.title(), hint) for key, hint in hints.items()]
        others = [
            Column(self._other(each.key), self._other(each.key), each.type)
            for each in stored
            if each.key not in self._file_columns
        ]
        return [Column("__key__", "__key__"), *media, *others]

    def columns(self) -> list[Column]:
        return self._columns(self._table.columns())

    def columns_of(self, rows: list[Row]) -> list[Column]:
        known = {column.key: column for column in self._first_columns}
        return [*known.values(), *(column for column in columns_in(rows) if column.key not in known)]

    @cached_property
    def _first_columns(self) -> list[Column]:
        return self.columns()

    def count(self, limit: int = NO_LIMIT) -> int:
        self._file_columns  # noqa: B018  (rows without files are not counted)
        return self._table.count(limit) if self._own_rows is None else len(self._own_rows)

    def rows(self, start: int = 0, stop: int = NO_LIMIT, preview: bool = False) -> Iterator[Row]:
        own = self._own_rows
        stored = self._table.rows(start, stop, preview) if own is None else self._table.take(own[start:stop])
        for row in stored:
            yield row if isinstance(row, BadRow) else self._with_media(row)

    def _with_media(self, stored: Row) -> Row:
        names = {column: self._relative(stored.get(key)) for key, column in self._file_columns.items()}
        if outside := [name for name in names.values() if name.split("/")[0] in ("..", "") and name]:
            problem = f"names {outside[0]}, which is outside the folder"
            fix = "Open a folder that holds both."
            error = DamagedFileError(self._table.file.path, problem, fix, codes.BAD_METADATA)
            return BadRow(error, getattr(stored, "line", 0))
        row = {
            "__key__": next(iter(names.values())),
            **{column: self._root.value(name) if name else None for column, name in names.items()},
            **{self._other(key): value for key, value in stored.items() if key not in self._file_columns},
        }
        return LineRow(row, stored.line) if isinstance(stored, LineRow) else row

    def remarks(self) -> Iterator[Finding]:
        named = [os.fsencode(self._relative(row.get(key))) for row in self._table.rows() for key in self._file_columns]
        unlisted = self._names[~np.isin(self._names, named or [b""])]
        if len(unlisted):
            path = self._table.file.path
            examples = ", ".join(map(os.fsdecode, islice(unlisted, 3)))
            message = f"{path} does not list {counted(len(unlisted), 'file')} of its folder, such as {examples}."
            yield Finding.of(codes.NOT_IN_METADATA, message, "They are no rows. Add them, or remove them.", path=path)
